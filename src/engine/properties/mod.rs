//! Any graph, under any order of verdicts, crashes and requests, comes to one settled state. No step
//! starts before its needs or the run's own waits, or runs twice. A `finally` runs once for each ending, and no failure
//! ends green.

mod best_of;
mod checks;
mod follow;
mod landing;
mod plans;
mod rebuild;
mod replay;
mod rerun;
mod talk;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use self::replay::replay;
use super::node::Brake;
use super::{Action, Conflicts, Engine, Merge, Need, Surroundings, TaskRun, TreeStage};
use crate::model::announcement::{Announcement, Topic};
use crate::model::fact::Audit;
use crate::model::fact::{Change, Conflict, Ending, Entry, Fact, Item, Merged, MergedInto, Request, Resume, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Class, Fault, Reason, State, StepState};
use crate::model::plan::{Plan, Site};
use crate::model::span;

/// `GRAPH_CASES` and `GRAPH_SEED` make a longer or another search.
fn config() -> Config {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (cases, rng_seed) = (setting("GRAPH_CASES", 500) as u32, RngSeed::Fixed(setting("GRAPH_SEED", 1)));
    Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() }
}

/// A supervisor and a world, driven by dice.
struct Simulation {
    /// As it was submitted.
    plan: Arc<Plan>,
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
    /// Those whose set-up builds the project.
    builds: BTreeMap<StepId, rebuild::Sources>,
    used: BTreeSet<JobId>,
    /// The lists that have had work since their `finally` last started, and the steps that started it.
    untidy: BTreeSet<StepId>,
    tidiers: BTreeMap<StepId, BTreeSet<StepId>>,
    resumes: usize,
    /// Since the last resume.
    cancels: usize,
    /// The messages that each step's conversation has taken.
    heard: BTreeSet<(StepId, u32)>,
    outside: waits::Outside,
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("plan {}\n{}", json!(self.engine.plan().workflow), self.journal.join("\n"));
        }
    }
}

impl Simulation {
    fn new(plan: Arc<Plan>) -> Simulation {
        Simulation {
            engine: Engine::new(plan.clone()),
            plan,
            journal: Vec::new(),
            now: 0,
            running: BTreeSet::new(),
            finished: BTreeSet::new(),
            worked: BTreeSet::new(),
            unsaved: BTreeMap::new(),
            trees: BTreeMap::new(),
            builds: BTreeMap::new(),
            used: BTreeSet::new(),
            untidy: BTreeSet::new(),
            tidiers: BTreeMap::new(),
            resumes: 0,
            cancels: 0,
            heard: BTreeSet::new(),
            outside: waits::Outside::default(),
        }
    }

    fn record(&mut self, fact: Fact) {
        let entry = Entry { at: self.now, fact };
        self.journal.push(serde_json::to_string(&entry).unwrap());
        self.engine.apply(entry);
    }

    fn crash(&mut self) {
        self.engine = replay(&self.plan, &self.journal, &self.engine, self.now);
    }

    /// Carries out one of the actions that are due, and says whether there was one.
    fn act(&mut self, die: usize) -> bool {
        let decision = self.engine.next(self.now);
        let Some(action) = decision.actions.get(die % decision.actions.len().max(1)).cloned() else {
            return decision.wake_at.map(|at| self.now = at).is_some() || die.is_multiple_of(3) && self.unblock();
        };
        self.check_waits_are_over(&action);
        let fact = match action {
            Action::Await(waits) => self.end_wait(&waits, die),
            Action::Land(_) => unreachable!("a landing has a simulation of its own"),
            Action::AwaitAdmission | Action::CheckBatch if die % 5 == 4 => Fact::Announced(Box::new(Announcement {
                topic: Topic::Digest { batch: "b".parse().unwrap(), state: State::Complete, text: String::new() },
                argv: Vec::new(),
                cwd: "/".into(),
                summary: String::new(),
            })),
            Action::AwaitAdmission => Fact::Admitted,
            Action::CheckBatch => {
                assert!(self.engine.rest().is_some(), "it looks at its batch before it is at rest");
                Fact::BatchChecked
            }
            Action::Start => self.settle_start(die),
            Action::AwaitForks => {
                let parent = self.engine.parents().find(|task| task.waits_for().is_some()).unwrap();
                Fact::Woken {
                    step: parent.id.clone(),
                    forks: parent.talk.awaited().cloned().collect(),
                    text: "forks".into(),
                }
            }
            Action::Expand(stage) => Fact::Expanded {
                stage,
                items: (0..die % 4).map(|key| Item { key: key.to_string(), value: json!(key) }).collect(),
            },
            Action::Decide(step) if die % 11 == 10 => Fact::Refused { step, fault: Fault::new(Reason::Condition, "") },
            Action::Decide(step) => Fact::Decided { step, holds: die % 3 != 1 },
            Action::Audit => {
                Fact::Audited(Audit { ends: span::ends(&self.engine.complete_units()), concerns: Vec::new() })
            }
            Action::Assess(step, attempts) => best_of::assessed(step, attempts, die),
            Action::LeaveCheckout => Fact::CheckoutLeft { commit: None },
            Action::Diff(step, _) => Fact::Diffed { step },
            Action::Copy(step) if die % 2 == 1 => Fact::Refused { step, fault: Fault::new(Reason::Storage, "") },
            Action::Copy(step) => {
                if self.engine.task(&step).unwrap().spec.options.verify.is_none() {
                    self.finished.insert(step.clone());
                }
                Fact::Copied { step, path: None }
            }
            Action::Refuse(step, fault) => Fact::Refused { step, fault },
            Action::Merge(merge) => self.merge(merge, die % 3 == 1),
            Action::Snapshot(stage) => Fact::Based { stage, commit: "later".into() },
            Action::MakeTree { tree, commit, .. } => {
                assert_eq!(self.trees.insert(tree.clone(), false), None, "a tree is made over another");
                Fact::TreeMade { tree, path: "/tree".into(), commit }
            }
            Action::Launch(launch) if die % 7 == 6 && launch.job.part != Part::Notice => {
                Fact::Queued { step: launch.job.step }
            }
            Action::Launch(launch) if let Some(due) = self.call_for_rebuild(&launch.job, die) => due,
            Action::Launch(mut launch) => {
                self.add_checked_tree(&mut launch, die);
                self.check_launch(&launch.job, self.check_talk(&launch));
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
                assert!(
                    !rest.state().has_ended() || self.untidy.is_empty() || self.cancels > 1,
                    "a `finally` was lost"
                );
                if rest.state() == State::Complete {
                    self.check_silence();
                    self.check_green();
                    self.check_choice();
                    self.check_judged();
                }
                Fact::Rested(rest)
            }
        };
        self.record(fact);
        true
    }

    fn merge(&self, Merge { step, members, into, on_conflict, .. }: Merge, conflicts: bool) -> Fact {
        assert!(into.iter().all(|(tree, _)| self.trees.get(tree) != Some(&true)), "it merges into a spoiled tree");
        match on_conflict {
            _ if !conflicts => {
                let into = into.map(|(tree, origin)| MergedInto { tree, origin, changes: Vec::new() });
                Fact::Merged(Merged { step, members, into })
            }
            Conflicts::LeaveOut => Fact::LeftOut { step, members, files: "file".into() },
            Conflicts::Fail => Fact::Refused { step, fault: Fault::new(Reason::Conflict, "") },
            Conflicts::HandOver => {
                Fact::Conflicted(Conflict { step, members, base: "a".into(), commit: "b".into(), files: Vec::new() })
            }
        }
    }

    /// Each task of a complete run is done, or is excused by something that was asked for.
    fn check_green(&self) {
        let graph = &self.engine.graph;
        for node in graph.nodes().filter(|node| node.task().is_some_and(|task| !task.is_check) && !node.superseded) {
            let mut around = graph.upwards(&node.id);
            let is_excused = around.any(|node| node.skipped_by().is_some() || node.spec.continues_on_error());
            let is_excused = is_excused || self.engine.is_alternative(&node.id);
            assert!(is_excused || self.finished.contains(&node.id), "it is complete without step {}", node.id);
        }
    }

    fn check_order(&mut self, job: &JobId) {
        let graph = &self.engine.graph;
        for node in graph.upwards(&job.step) {
            let Some((parent, (_, index))) = graph.parent(node).zip(node.id.split()) else { continue };
            let is_running =
                |step: &StepId| self.running.iter().any(|job| job.part != Part::Notice && job.step.is_within(step));
            // A person's turn at a finished member does not wait for room.
            let was_visited =
                |task: &TaskRun| task.talk.seat.is_some() || task.jobs().any(|(job, _)| job.part == Part::Attach);
            if let Some(group) = parent.group().filter(|_| !self.engine.tasks_within(&parent.id).any(was_visited)) {
                let others = group.members().filter(|&other| other != index && is_running(&parent.id.child(other)));
                assert!(others.count() < group.spec.concurrency as usize, "{job} is one too many for its group");
            }
            let Some(list) = parent.list() else { continue };
            let start = if list.steps().contains(&index) { 0 } else { list.finally.start };
            for need in node.spec.needs_at(index - start).iter().map(|&need| graph.child(parent, start + need as usize))
            {
                let is_tidying = graph.upwards(&job.step).next().is_some_and(|own| own.place.in_finally)
                    && node.brake >= Brake::Hard;
                let is_over = if start > 0 { need.end().is_some() } else { need.passes() || is_tidying };
                assert!(is_over && !is_running(&need.id), "{job} starts before step {}", need.id);
            }
            if start > 0 {
                assert!(
                    !list.steps().any(|step| is_running(&parent.id.child(step))),
                    "{job} runs beside what it tidies"
                );
                self.untidy.remove(&parent.id);
                let tidiers = self.tidiers.entry(parent.id.clone()).or_default();
                tidiers.insert(parent.id.child(start));
                assert!(tidiers.len() <= 1 + self.resumes, "{job} is a second `finally` for one ending");
            } else if !list.finally.is_empty() && job.step != node.id.condition() {
                self.untidy.insert(parent.id.clone());
            }
        }
    }

    fn request(&mut self, request: Request) {
        match &request {
            Request::Cancel => self.cancels += 1,
            Request::Resume(resume) => {
                self.outside.hear(resume);
                self.resumes += 1;
                if self.cancels > 1 {
                    self.untidy.clear();
                }
                self.cancels *= usize::from(self.engine.is_in_finally() || self.engine.rest().is_none());
            }
            _ => {}
        }
        self.record(Fact::Requested(request));
    }

    fn check_launch(&mut self, job: &JobId, is_called_back: bool) {
        assert!(self.used.insert(job.clone()), "{job} is launched twice");
        let announces = |job: &JobId| job.part == Part::Notice && self.engine.announcement(job).is_some();
        assert!(!announces(job) || !self.running.iter().any(announces), "{job} does not wait its turn");
        if job.part != Part::Notice {
            let mut siblings = self.running.iter().filter(|other| other.part != Part::Notice);
            assert!(siblings.all(|other| other.step != job.step), "two jobs of {job} overlap");
            assert!(self.engine.state() == State::Running);
            let is_tidying = self.engine.graph.root().brake != Brake::Off;
            assert!(self.engine.awaited_baseline().is_none() || is_tidying, "{job} starts before the baseline");
            self.check_order(job);
            // A condition is asked again once what it rested on has changed.
            assert!(
                !self.finished.contains(&job.step) || job.step.conditioned().is_some() || is_called_back,
                "the finished step {job} starts again"
            );
            assert!(
                job.part != Part::Work || !self.worked.contains(&job.step) || is_called_back,
                "the work of {job} is done twice"
            );
            let tree = self.engine.task(&job.step).unwrap().tree();
            assert!(tree.iter().all(|tree| self.trees.get(tree) == Some(&false)), "{job} runs in no sound tree");
            self.check_alone(job);
            self.check_built(job);
            let tree = tree.filter(|_| matches!(job.part, Part::Work | Part::Attach));
            self.unsaved.extend(tree.map(|tree| (job.step.clone(), tree)));
        }
        self.running.insert(job.clone());
    }

    fn end(&mut self, job: &JobId, ending: Ending) -> bool {
        self.running.remove(job);
        let task = self.engine.task(&job.step).filter(|_| job.part != Part::Notice).cloned();
        if job.part == Part::Work {
            self.worked.remove(&job.step);
        }
        if matches!(job.part, Part::Work | Part::Verify) {
            self.finished.remove(&job.step);
        }
        let concerns = self.concerns(job, &ending);
        let has_old_tests = task.as_ref().and_then(TaskRun::running_launch).is_some_and(|it| it.old_tests.is_some());
        let lacks_copy = job.part == Part::Work
            && ending == Ending::Complete
            && task.as_ref().is_some_and(|task| !task.is_check && !task.is_reviewer)
            && self.journal.len().is_multiple_of(5);
        match (job.part, &ending, task) {
            _ if lacks_copy => _ = self.worked.insert(job.step.clone()),
            (Part::OldTests, Ending::Complete | Ending::Failed(Fault { reason: Reason::Verify, .. }), _) => {
                _ = self.finished.insert(job.step.clone())
            }
            (Part::Setup | Part::Rebuild, _, Some(task)) => self.end_setup(&task, job.part, &ending),
            (_, Ending::Complete, _) if has_old_tests => {}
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
        let agent = self.activity(job, &ending);
        self.record(Fact::judged(
            job.clone(),
            Verdict { ending, exit_code: Some(1), agent, concerns, lacks_copy, ..Verdict::default() },
        ));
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
        let failed = |reason| Ending::Failed(Fault::new(reason, ""));
        match (kind, job) {
            (0, _) => self.crash(),
            (1, _) => self.request(if die.is_multiple_of(3) { Request::Cancel } else { Request::Pause }),
            (2 | 3, _) => {
                let skip = self
                    .engine
                    .graph
                    .nodes()
                    .filter(|node| !node.place.in_finally)
                    .nth(die / 2 % 40)
                    .map(|node| node.id.clone())
                    .into_iter()
                    .collect();
                let failed = die.is_multiple_of(2);
                let skip_baseline = die.is_multiple_of(5);
                let ignore_dependencies = die.is_multiple_of(7);
                let choose = die.is_multiple_of(3).then(|| StepId::RUN.child(0).child(die / 3 % 3));
                self.request(Request::Resume(Resume {
                    choose,
                    failed,
                    skip,
                    skip_baseline,
                    ignore_dependencies,
                    ..Resume::default()
                }))
            }
            (4, _) => self.engine.gate().cloned().into_iter().for_each(|gate| self.request(Request::Approve(gate))),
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
                _ = self.end(&job, failed(if self.fails_as_a_check(&job) { Reason::Verify } else { Reason::Exit }))
            }
            (12, Some(job)) if job.part == Part::Work => {
                let class = if die.is_multiple_of(4) { Class::Billing } else { Class::RateLimit };
                self.end(&job, Ending::Failed(Fault::provider(class, "")));
            }
            (13, Some(job)) if die.is_multiple_of(4) => _ = self.end(&job, Ending::Held(Fault::new(Reason::Lost, ""))),
            (14, _) if die.is_multiple_of(2) => self.cut_the_power(),
            (15..=20, job) => self.talk(kind - 15, die, job),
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
    #![proptest_config(config())]

    #[test]
    fn any_history_settles_and_repeats_no_finished_step(
        chain in plans::chain(),
        finally in plans::finally(),
        [notify, setup] in any::<[bool; 2]>(),
        awaited in waits::awaited(),
        history in prop::collection::vec((0..36u8, 0..1000usize), 0..250),
    ) {
        let plan = plans::plan("a", &chain, &finally, notify, setup);
        let mut run = Simulation::new(awaited.by(&plan).into());
        history.into_iter().for_each(|(kind, die)| run.something_happens(kind, die));
        run.settle();
        run.crash();

        // From any settled state, resuming and approving lead to the end, with every step really done.
        for _ in 0..300 {
            let resume = Request::Resume(Resume { failed: true, ..Resume::default() });
            let waits = run.engine.rest().and_then(|rest| rest.fault()).is_some_and(|fault| matches!(fault.reason, Reason::Approval | Reason::Question));
            let reply = run.engine.gate().cloned().map(Request::Approve).or_else(|| talk::answer(&run.engine));
            run.request(reply.filter(|_| waits).unwrap_or(resume));
            run.settle();
            if run.engine.state() == State::Complete && run.engine.status(&Surroundings::default()).totals.failed_steps == 0 {
                break;
            }
        }
        let status = run.engine.status(&Surroundings::default());
        let is_skipped = |step: &StepId| run.engine.is_alternative(step) || run.engine.graph.upwards(step).any(|node| node.skipped_by().is_some());
        prop_assert!(status.state == State::Complete && status.steps.iter().all(|step| step.status == StepState::Complete || is_skipped(&step.id)), "{status:#?}");
        let is_done = |step: &StepId| run.engine.task(step).is_none_or(|task| task.is_check) || run.finished.contains(step);
        prop_assert!(status.steps.iter().all(|step| is_skipped(&step.id) || is_done(&step.id)), "a false success");
        prop_assert!(run.engine.trees().all(|(_, tree)| tree.stage == TreeStage::Removed) && !run.engine.has_unsettled_notice());
    }
}
