//! Any plan, under any order of verdicts, crashes and requests, comes to one settled state, and
//! never starts a finished step again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{Action, Engine, Need, Surroundings, TreeStage};
use crate::model::fact::{Change, Ending, Entry, Fact, Item, Request, Resume, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Class, Fault, Reason, State, StepState};
use crate::model::plan::{AgentCall, Call, Expand, Group, Node, Options, Plan, Repeat, Site, Task, Tree};

fn task() -> impl Strategy<Value = Arc<Task>> {
    let tree = prop::option::weighted(0.3, prop_oneof![Just(Tree::Own), Just(Tree::Shared)]);
    (any::<[bool; 3]>(), 0..3u32, tree).prop_map(|([agent, verify, continue_on_error], retries, tree)| {
        let fallback = AgentCall { fallback_models: vec!["other".into()], ..AgentCall::default() };
        let call = if agent { Call::Agent(Box::new(fallback)) } else { Call::Shell("work".into()) };
        let options =
            Options { verify: verify.then(|| "check".into()), continue_on_error, retries, tree, ..Options::default() };
        Arc::new(Task { call, input: String::new(), options })
    })
}

fn node() -> impl Strategy<Value = Node> {
    let group = (prop::collection::vec(task(), 1..4), 1..4u32, any::<[bool; 2]>()).prop_map(
        |(tasks, concurrency, [fail_fast, fans_out])| {
            let own = |task: &Arc<Task>| {
                Arc::new(Task {
                    options: Options { tree: task.options.tree.map(|_| Tree::Own), ..task.options.clone() },
                    ..(**task).clone()
                })
            };
            let expand = fans_out.then(|| Expand {
                output: "list".into(),
                path: String::new(),
                item: "item".into(),
                key: None,
                max_items: None,
                fail_on_empty: false,
            });
            Node::Group(Arc::new(Group {
                tasks: tasks.iter().map(own).collect(),
                expand,
                concurrency,
                fail_fast,
                label: None,
                name: None,
                collect: None,
            }))
        },
    );
    let leaf = prop_oneof![3 => task().prop_map(Node::Task), 2 => group, 1 => Just(Node::Approve("go?".into()))];
    leaf.prop_recursive(2, 6, 2, |inner| {
        let until =
            Arc::new(Task { call: Call::Shell("until".into()), input: String::new(), options: Options::default() });
        (prop::collection::vec(inner, 1..3), 1..3u32)
            .prop_map(move |(body, max)| Node::Repeat(Arc::new(Repeat { body, until: until.clone(), max })))
    })
}

fn plan(chain: Vec<Node>, notify: bool, setup: bool) -> Arc<Plan> {
    let plan = json!({
        "schemaVersion": 1, "runId": "a", "submitted": 0, "site": {"host": "", "bootId": "", "pidNamespace": 0}, "circle": "", "umask": 0,
        "nice": 0, "rlimits": [], "ancestors": [], "notify": notify.then_some("tell"), "budget": {}, "limits": {}, "autoRepin": false, "runtimes": {}, "notes": [],
        "worktrees": {"checkout": "/", "gitDir": "/", "base": "base", "setup": setup.then_some("set up"), "setupTimeout": 1},
        "work": {"mode": "chain", "name": "", "cwd": "/", "task": "", "chain": chain, "prompts": [], "waitForQuota": 5000},
    });
    Arc::new(serde_json::from_value(plan).unwrap())
}

/// A supervisor and a world, driven by dice.
struct Simulation {
    engine: Engine,
    journal: Vec<String>,
    now: u64,
    /// What the world knows, whatever the engine thinks.
    running: BTreeSet<JobId>,
    finished: BTreeSet<StepId>,
    /// Work that is done and not yet rejected by its check.
    worked: BTreeSet<StepId>,
    unsaved: BTreeMap<StepId, StepId>,
    /// The trees that exist, and whether a power cut may have spoiled each.
    trees: BTreeMap<StepId, bool>,
    used: BTreeSet<JobId>,
}

impl Simulation {
    fn record(&mut self, fact: Fact) {
        let entry = Entry { at: self.now, fact };
        self.journal.push(serde_json::to_string(&entry).unwrap());
        self.engine.apply(entry);
    }

    /// A new supervisor must find the run exactly as the last one had it.
    fn crash(&mut self) {
        let mut engine = Engine::new(self.engine.plan().clone());
        self.journal.iter().for_each(|line| engine.apply(serde_json::from_str(line).unwrap()));
        assert_eq!(engine.status(&Surroundings::default()), self.engine.status(&Surroundings::default()));
        assert_eq!(engine.next(self.now).actions, self.engine.next(self.now).actions);
        self.engine = engine;
    }

    /// Carries out one of the actions that are due, and says whether there was one.
    fn act(&mut self, die: usize) -> bool {
        let decision = self.engine.next(self.now);
        let Some(action) = decision.actions.get(die % decision.actions.len().max(1)).cloned() else {
            return decision.wake_at.map(|at| self.now = at).is_some();
        };
        let fact = match action {
            Action::AwaitDependency(_) => Fact::Released,
            Action::AwaitAdmission => Fact::Admitted,
            Action::Expand(stage) => Fact::Expanded {
                stage,
                items: (0..die % 4).map(|key| Item { key: key.to_string(), value: json!(key) }).collect(),
            },
            Action::Snapshot(stage) => Fact::Based { stage, commit: "later".into() },
            Action::MakeTree { tree, commit, .. } => {
                assert_eq!(self.trees.insert(tree.clone(), false), None, "a tree is made over another");
                Fact::TreeMade { tree, path: "/tree".into(), commit }
            }
            Action::Launch(launch) if die % 7 == 6 && launch.job.part != Part::Notice => {
                Fact::Queued { step: launch.job.step }
            }
            Action::Launch(launch) => {
                self.check_launch(&launch.job);
                Fact::Launched(launch)
            }
            Action::Stop(job) => return self.end(&job, Ending::Stopped),
            Action::Save(step) => {
                self.unsaved.remove(&step);
                Fact::Saved { step, change: Some(Change { from: "a".into(), to: "b".into(), files: 1 }), doubt: None }
            }
            Action::CloseTree(tree) => {
                assert!(!self.unsaved.values().any(|used| *used == tree), "a tree with unsaved work is removed");
                let is_suspect = matches!(self.engine.tree(&tree).unwrap().stage, TreeStage::Suspect(_));
                assert_eq!(self.trees.remove(&tree), Some(is_suspect), "a spoiled tree is not salvaged");
                Fact::TreeClosed { tree, kept: None, salvaged: is_suspect.then(|| "a ref".into()) }
            }
            Action::Rest(rest) => {
                assert!(self.running.iter().all(|job| job.part == Part::Notice), "it rests with a step running");
                assert!(!rest.state().has_ended() || self.unsaved.is_empty(), "it ends with unsaved work");
                Fact::Rested(rest)
            }
        };
        self.record(fact);
        true
    }

    fn check_launch(&mut self, job: &JobId) {
        assert!(self.used.insert(job.clone()), "{job} is launched twice");
        if job.part != Part::Notice {
            let siblings = self.running.iter().filter(|other| other.part != Part::Notice);
            assert!(siblings.clone().all(|other| other.step != job.step), "two jobs of {job} overlap");
            assert!(siblings.count() < 3 && self.engine.state() == State::Running);
            assert!(!self.finished.contains(&job.step), "the finished step {job} starts again");
            assert!(job.part != Part::Work || !self.worked.contains(&job.step), "the work of {job} is done twice");
            let tree = self.engine.task(&job.step).unwrap().tree();
            assert!(tree.iter().all(|tree| self.trees.get(tree) == Some(&false)), "{job} runs in no sound tree");
            let tree = tree.filter(|_| job.part == Part::Work);
            self.unsaved.extend(tree.map(|tree| (job.step.clone(), tree)));
        }
        self.running.insert(job.clone());
    }

    fn end(&mut self, job: &JobId, ending: Ending) -> bool {
        self.running.remove(job);
        let task = self.engine.task(&job.step).filter(|_| job.part != Part::Notice).cloned();
        match (job.part, &ending, task) {
            (Part::Setup, Ending::Complete, Some(task)) => self.record(Fact::TreeReady {
                tree: task.tree().unwrap(),
                commit: "ready".into(),
                excluded: Vec::new(),
            }),
            (Part::Work, Ending::Complete, Some(task)) if task.spec.options.verify.is_some() => {
                _ = self.worked.insert(task.id)
            }
            (Part::Work | Part::Verify, Ending::Complete, _) => _ = self.finished.insert(job.step.clone()),
            (Part::Verify, Ending::Failed(fault), _) if fault.reason == Reason::Verify => {
                _ = self.worked.remove(&job.step)
            }
            _ => {}
        }
        // A supervisor saves a tree with the verdict. The first release's did so afterwards.
        if self.unsaved.contains_key(&job.step) && job.part != Part::Notice && self.journal.len().is_multiple_of(2) {
            self.unsaved.remove(&job.step);
            self.record(Fact::Saved { step: job.step.clone(), change: None, doubt: None });
        }
        self.record(Fact::judged(job.clone(), Verdict { ending, ..Verdict::default() }));
        true
    }

    fn cut_the_power(&mut self) {
        self.trees.values_mut().for_each(|spoiled| *spoiled = true);
        self.crash();
        self.record(Fact::Moved { site: Site::default(), restarted: true });
        for job in self.running.clone() {
            self.end(&job, Ending::Failed(Fault::new(Reason::Lost, "")));
        }
    }

    fn something_happens(&mut self, kind: u8, die: usize) {
        let job = self.running.iter().nth(die % self.running.len().max(1)).cloned();
        let request = |request| Fact::Requested(request);
        let failed = |reason| Ending::Failed(Fault::new(reason, ""));
        match (kind, job) {
            (0, _) => self.crash(),
            (1, _) => self.record(request(if die.is_multiple_of(3) { Request::Cancel } else { Request::Pause })),
            (2 | 3, _) => {
                self.record(request(Request::Resume(Resume { failed: die.is_multiple_of(2), ..Resume::default() })))
            }
            (4, _) => {
                self.engine.gate().cloned().into_iter().for_each(|gate| self.record(request(Request::Approve(gate))))
            }
            (5, _) if self.engine.state() == State::Running => {
                self.record(Fact::Halted(Fault::new(Reason::Budget, "")))
            }
            (6, Some(job)) => {
                self.running.remove(&job);
                self.used.remove(&job);
                self.record(Fact::Voided { job });
            }
            (7..=9, Some(job)) => _ = self.end(&job, Ending::Complete),
            (10, Some(job)) => _ = self.end(&job, failed(Reason::Lost)),
            (11, Some(job)) => {
                _ = self.end(&job, failed(if job.part == Part::Verify { Reason::Verify } else { Reason::Exit }))
            }
            (12, Some(job)) if job.part == Part::Work => {
                _ = self.end(&job, Ending::Failed(Fault::provider(Class::RateLimit, "")))
            }
            (13, Some(job)) if die.is_multiple_of(4) => _ = self.end(&job, Ending::Held(Fault::new(Reason::Lost, ""))),
            (14, _) if die.is_multiple_of(2) => self.cut_the_power(),
            _ => _ = self.act(die),
        }
    }

    /// Lets every job succeed until there is nothing to do.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.act(0) && !self.running.first().cloned().is_some_and(|job| self.end(&job, Ending::Complete)) {
                assert!(self.engine.state().is_at_rest() && self.engine.need(self.now) == Need::Nothing, "it is stuck");
                return;
            }
        }
        panic!("it never settles");
    }
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_history_settles_and_repeats_no_finished_step(
        chain in prop::collection::vec(node(), 1..4),
        [notify, setup] in any::<[bool; 2]>(),
        history in prop::collection::vec((0..28u8, 0..1000usize), 0..150),
    ) {
        let engine = Engine::new(plan(chain, notify, setup));
        let (running, finished, worked, unsaved, trees, used) = Default::default();
        let mut run = Simulation { engine, journal: Vec::new(), now: 0, running, finished, worked, unsaved, trees, used };
        history.into_iter().for_each(|(kind, die)| run.something_happens(kind, die));
        run.settle();
        run.crash();

        // From any settled state, resuming and approving lead to the end, with every step really done.
        for _ in 0..100 {
            let resume = Request::Resume(Resume { failed: true, ..Resume::default() });
            let waits = run.engine.rest().and_then(|rest| rest.fault()).is_some_and(|fault| fault.reason == Reason::Approval);
            run.record(Fact::Requested(run.engine.gate().filter(|_| waits).cloned().map_or(resume, Request::Approve)));
            run.settle();
            if run.engine.state() == State::Complete && run.engine.tasks().all(|task| task.is_complete()) {
                break;
            }
        }
        let status = run.engine.status(&Surroundings::default());
        prop_assert!(status.state == State::Complete && status.steps.iter().all(|step| step.status == StepState::Complete));
        prop_assert!(run.engine.tasks().all(|task| task.is_check || run.finished.contains(&task.id)), "a false success");
        prop_assert!(run.engine.trees().all(|(_, tree)| tree.stage == TreeStage::Removed) && !run.engine.has_unsettled_notice());
    }
}
