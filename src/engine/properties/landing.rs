//! Any landing, under any order of crashes and requests: the branch only ever holds work that has passed every check
//! together, and each piece of work lands once or is left out for a fault of its own. An automatic landing waits
//! for what it has left out, and lands it once that is mended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;

use super::replay::replay;
use super::{config, plans};
use crate::engine::landing::{LandAction, Publication, StepCandidate};
use crate::engine::{Action, Engine, Need, TreeStage, Wait};
use crate::judge::batch;
use crate::model::check::{Check, OldTests};
use crate::model::fact::{Ending, Entry, Fact, Request, Resume, Verdict};
use crate::model::hooks::Refusal;
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::land::{
    Abandonment, Batch, BatchMember, Candidate, Feedback, FeedbackCause, LandOutcome, LandingFact, OldTestsCommit,
    Rejection, Setup, Suite,
};
use crate::model::outcome::{Fault, Reason, Rest, State};
use crate::model::plan::{Plan, Site};
use crate::model::project::ProjectRules;
use crate::model::span::Change;
use crate::model::work::ConcernKind;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Good,
    /// Its run has yet to finish.
    Late,
    Bad,
    /// The check fails on any two of these together.
    Exclusive,
    Conflicting,
    /// The commit hooks refuse it, if there are any.
    Refused,
}

/// A commit is the list of the work in it.
type Commit = BTreeSet<usize>;

struct Simulation {
    /// As it was submitted.
    plan: Arc<Plan>,
    engine: Engine,
    journal: Vec<String>,
    kinds: Vec<Kind>,
    branch: Commit,
    /// What the tree holds, unless a power cut or a lost job may have spoiled it.
    tree: Option<Commit>,
    running: BTreeSet<JobId>,
    passed: BTreeSet<(Commit, String)>,
    repairs: BTreeMap<usize, u32>,
    has_hooks: bool,
    /// The commits that the hooks have accepted, and those that `post-merge` was started for.
    hooked: BTreeSet<Commit>,
    merged: BTreeSet<Commit>,
    /// The work that an automatic landing has set aside, and that has not changed since.
    deferred: BTreeSet<usize>,
    /// The project's file as it is now.
    project: ProjectRules,
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.journal.join("\n"));
        }
    }
}

fn index(step: &StepId) -> usize {
    step.to_string().split('.').next().unwrap().parse::<usize>().unwrap() - 1
}

fn commit(id: &str) -> Commit {
    serde_json::from_str(id).unwrap()
}

const OLD_TESTS: &str = "the old tests";

/// Odd and even work have other set-ups and checks, so a batch may have two suites.
fn candidate(index: usize) -> Candidate {
    let run: RunId = format!("w{index}").parse().unwrap();
    Candidate {
        work: run.clone(),
        recorded_as: run.clone(),
        run,
        is_head: true,
        is_repair: false,
        is_approved: false,
        requests: 0,
        base: String::new(),
        units: Vec::new(),
        ends: Vec::new(),
        message: String::new(),
        redactor: Default::default(),
        setup: (index % 2 == 1).then(|| Setup { script: "set up".into(), timeout: 1 }),
        checks: vec![Check { script: format!("check {}", index % 2), ..Check::default() }],
        sandbox: None,
        ignored: Vec::new(),
        task: None,
        builds_on: Vec::new(),
        stacked_on: Vec::new(),
        notes: Vec::new(),
    }
}

impl Simulation {
    fn new(kinds: Vec<Kind>, plan: Arc<Plan>, has_hooks: bool) -> Simulation {
        Simulation {
            engine: Engine::new(plan.clone()),
            plan,
            journal: Vec::new(),
            kinds,
            branch: Commit::new(),
            tree: None,
            running: BTreeSet::new(),
            passed: BTreeSet::new(),
            repairs: BTreeMap::new(),
            has_hooks,
            hooked: BTreeSet::new(),
            merged: BTreeSet::new(),
            deferred: BTreeSet::new(),
            project: ProjectRules::default(),
        }
    }

    fn is_automatic(&self) -> bool {
        self.plan.workflow.automatic_landing().is_some()
    }

    fn record(&mut self, fact: Fact) {
        let entry = Entry { at: 0, fact };
        self.journal.push(serde_json::to_string(&entry).unwrap());
        self.engine.apply(entry);
    }

    fn crash(&mut self) {
        self.engine = replay(&self.plan, &self.journal, &self.engine, 0);
    }

    fn is_sound(&self, commit: &Commit) -> bool {
        let count = |kind| commit.iter().filter(|&&index| self.kinds[index] == kind).count();
        count(Kind::Bad) == 0 && count(Kind::Exclusive) <= 1 && !self.is_refused(commit)
    }

    fn is_refused(&self, commit: &Commit) -> bool {
        self.has_hooks && commit.iter().any(|&index| self.kinds[index] == Kind::Refused)
    }

    fn act(&mut self) -> bool {
        let decision = self.engine.next(u64::MAX / 2);
        let Some(action) = decision.actions.first().cloned() else { return self.unblock() };
        match action {
            Action::AwaitAdmission => self.record(Fact::Admitted),
            Action::Await(waits) => {
                self.record(Fact::Parked);
                assert_eq!(self.engine.need(0), Need::OtherRuns(waits.clone()), "it keeps a process to wait");
                self.record(match self.changed_work(&waits) {
                    Some(step) => Fact::Landing(LandingFact::WorkChanged { step }),
                    None => Fact::Rested(Rest::Paused(Fault::new(Reason::Blocked, ""))),
                });
            }
            Action::Land(action) => self.land(action).into_iter().for_each(|fact| self.record(Fact::Landing(fact))),
            Action::Launch(launch) => {
                let task = self.engine.task(&launch.job.step).unwrap();
                if task.spec.runs_hooks() && task.tree().is_none() {
                    assert!(self.merged.insert(self.branch.clone()), "post-merge runs twice");
                }
                assert!(self.running.insert(launch.job.clone()));
                self.record(Fact::Launched(launch));
            }
            Action::Stop(job) => self.end(&job, Some(Ending::Stopped)),
            Action::Save(step) => self.record(Fact::Saved { step, change: None, doubt: None }),
            Action::CloseTree(tree) => {
                self.tree = None;
                self.record(Fact::TreeClosed { tree, kept: None, salvaged: None });
            }
            Action::Rest(rest) => {
                assert!(self.running.is_empty());
                self.record(Fact::Rested(rest));
            }
            other => panic!("a landing asks for {other:?}"),
        }
        true
    }

    /// The first of the steps that wait whose work needs no person.
    fn changed_work(&self, waits: &[Wait]) -> Option<StepId> {
        waits.iter().map(|wait| wait.step.clone()).find(|step| !self.deferred.contains(&index(step)))
    }

    /// Says whether the landing was blocked, and some of its work has changed.
    fn unblock(&mut self) -> bool {
        let Need::OtherRuns(waits) = self.engine.need(0) else { return false };
        let needs_supervisor = self.engine.blocked_by().is_some() && self.changed_work(&waits).is_some();
        if needs_supervisor {
            self.record(Fact::Unblocked);
        }
        needs_supervisor
    }

    fn take(&mut self, step: StepId) -> LandingFact {
        let own = index(&step);
        self.deferred.remove(&own);
        if self.kinds[own] != Kind::Late {
            return LandingFact::Taken { candidate: Box::new(candidate(own)), step };
        }
        self.kinds[own] = Kind::Good;
        if self.is_automatic() {
            LandingFact::Watches { step, fault: None }
        } else {
            LandingFact::Awaits { run: candidate(own).run, step }
        }
    }

    /// A person mends one piece of the work that was set aside. Says whether there was any.
    fn mend(&mut self) -> bool {
        self.deferred.pop_first().map(|own| self.kinds[own] = Kind::Good).is_some()
    }

    fn land(&mut self, action: LandAction) -> Vec<LandingFact> {
        match action {
            LandAction::Take(_) if self.engine.plan().project != self.project => {
                vec![LandingFact::ProjectChanged(self.project.clone().into())]
            }
            LandAction::Take(requests) => requests.into_iter().map(|request| self.take(request.step)).collect(),
            LandAction::Merge { members, landed, .. } => {
                assert_eq!(landed.len(), self.branch.len(), "it forgets the checks of what it has landed");
                self.merge(&members, landed.iter().map(|it| (**it).clone()).collect())
            }
            LandAction::CheckOut { commit: id, fresh, .. } => {
                let is_in_use = |job: &JobId| self.engine.task(&job.step).unwrap().tree().is_some();
                assert!(!self.running.iter().any(is_in_use), "the tree changes under a job");
                let exists = self.engine.tree(&StepId::RUN).is_some_and(|tree| tree.stage != TreeStage::Removed);
                assert!(fresh || self.tree.is_some() || !exists, "a spoiled tree is used again");
                self.tree = Some(commit(&id));
                vec![LandingFact::CheckedOut { path: "/tree".into() }]
            }
            LandAction::Recommit { batch, .. } => {
                assert_eq!(self.tree, Some(commit(&batch.commit)), "the hooks' commits are read from a spoiled tree");
                vec![LandingFact::Merged(Box::new(Batch { hooks: None, ..(*batch).clone() }))]
            }
            LandAction::Publish(publication) => self.publish(&publication),
            LandAction::LeaveOut(request) => {
                let own = index(&request.member.step);
                let mut merged = self.branch.clone();
                merged.insert(own);
                assert!(!self.is_sound(&merged) || self.kinds[own] == Kind::Conflicting, "work {own} is not at fault");
                if self.is_automatic() {
                    self.deferred.insert(own);
                    let fault = Some(request.rejection.fault());
                    return vec![LandingFact::Watches { step: request.member.step, fault }];
                }
                let outcome = LandOutcome::LeftOut(request.rejection.fault());
                vec![LandingFact::Ended { step: request.member.step, outcome, notes: Vec::new() }]
            }
        }
    }

    fn merge(&self, members: &[StepCandidate], mut works: Vec<Candidate>) -> Vec<LandingFact> {
        let files = Change { from: String::new(), to: String::new(), files: 0 };
        let (mut facts, mut added, mut merged) = (Vec::new(), Vec::new(), self.branch.clone());
        for StepCandidate { step, candidate } in members {
            assert!(!self.deferred.contains(&index(step)), "work that was set aside is merged with no new look");
            if self.kinds[index(step)] != Kind::Conflicting {
                assert!(merged.insert(index(step)), "work lands twice");
                added.push(BatchMember {
                    step: step.clone(),
                    commit: String::new(),
                    hook_edits: None,
                    tick: None,
                    task_note: None,
                    notes: Vec::new(),
                });
                works.push((**candidate).clone());
            } else if added.is_empty() {
                let feedback = Some(Feedback { files: files.clone(), cause: FeedbackCause::Conflict });
                let rejection = Rejection { feedback, ..Rejection::new(Reason::Conflict, ConcernKind::Conflict, "") };
                facts.push(LandingFact::Rejected { step: step.clone(), rejection: rejection.into() });
            }
        }
        let mut batch = Batch {
            tip: String::new(),
            commit: serde_json::to_string(&merged).unwrap(),
            tree: String::new(),
            approved: None,
            hooks: self.has_hooks.then(Default::default),
            suites: batch::suites(works.iter(), None),
            files: Some(files),
            uncommitted: Vec::new(),
            members: added,
        };
        if let Some(suite) = batch.suites.iter().find(|suite| suite.setup.is_some()).cloned() {
            let tests = OldTests { tree: String::new(), files: Vec::new() };
            let old_tests = Some(OldTestsCommit { commit: batch.commit.clone(), tests });
            let checks = vec![Check { script: OLD_TESTS.into(), ..Check::default() }];
            batch.suites.push(Suite { checks, old_tests, ..suite });
        }
        facts.extend((!batch.members.is_empty()).then(|| LandingFact::Merged(batch.into())));
        facts
    }

    fn publish(&mut self, publication: &Publication) -> Vec<LandingFact> {
        if publication.is_withdrawn && publication.after_post_merge.is_none() {
            return vec![LandingFact::Abandoned(Abandonment::Withdrawn)];
        }
        self.branch = commit(&publication.batch.commit);
        for check in self.branch.iter().flat_map(|&index| candidate(index).checks) {
            assert!(self.passed.contains(&(self.branch.clone(), check.script)), "the branch moves unchecked");
        }
        let has_setup = self.branch.iter().any(|&index| candidate(index).setup.is_some());
        assert!(
            !has_setup || self.passed.contains(&(self.branch.clone(), OLD_TESTS.into())),
            "the old tests did not run"
        );
        assert!(!self.has_hooks || self.hooked.contains(&self.branch), "the branch moves past the hooks");
        if self.has_hooks && publication.after_post_merge.is_none() {
            return vec![LandingFact::Moved { checkout: "/checkout".into(), notes: Vec::new() }];
        }
        let outcome = LandOutcome::Landed { summary: String::new(), verified_tree: None };
        let ended =
            |it: &StepCandidate| LandingFact::Ended { step: it.step.clone(), outcome: outcome.clone(), notes: vec![] };
        publication.members.iter().map(ended).collect()
    }

    /// Without an `ending`, the job does its work.
    fn end(&mut self, job: &JobId, ending: Option<Ending>) {
        self.running.remove(job);
        let task = self.engine.task(&job.step).unwrap().clone();
        let ending = match (ending, task.tree(), self.tree.clone()) {
            (Some(ending), tree, _) => {
                self.tree.take_if(|_| tree.is_some());
                ending
            }
            (None, None, _) if task.spec.runs_hooks() => Ending::Complete,
            (None, Some(_), Some(commit)) if task.spec.runs_hooks() => {
                if self.is_refused(&commit) {
                    Ending::Failed(Fault::new(Reason::Exit, ""))
                } else {
                    self.hooked.insert(commit);
                    Ending::Complete
                }
            }
            (None, None, _) => {
                *self.repairs.entry(index(&job.step)).or_default() += 1;
                // An agent mends a conflict, and nothing else.
                let kind = &mut self.kinds[index(&job.step)];
                *kind = if *kind == Kind::Conflicting { Kind::Good } else { *kind };
                Ending::Complete
            }
            (None, Some(_), Some(commit)) if job.part == Part::Verify => {
                if self.is_sound(&commit) {
                    self.passed.insert((commit, task.spec.check_line().unwrap().into()));
                    Ending::Complete
                } else {
                    Ending::Failed(Fault::new(Reason::Verify, ""))
                }
            }
            (None, Some(_), _) => Ending::Complete,
        };
        let is_refusal = matches!(&ending, Ending::Failed(fault) if fault.reason == Reason::Exit);
        let exit_code = is_refusal.then_some(Refusal::Files as i32);
        self.record(Fact::judged(job.clone(), Verdict { ending, exit_code, ..Verdict::default() }));
    }

    fn something_happens(&mut self, kind: u8) {
        let lost = || Some(Ending::Failed(Fault::new(Reason::Lost, "")));
        match (kind, self.running.first().cloned()) {
            (0, _) => self.crash(),
            (1, _) => self.record(Fact::Requested(Request::Cancel)),
            (2, _) => self.record(Fact::Requested(Request::Pause)),
            (3 | 4, _) => self.resume(),
            (5, Some(job)) => self.end(&job, lost()),
            (6, _) => {
                self.tree = None;
                self.record(Fact::Moved { site: Site::default(), restarted: true });
                self.running.clone().iter().for_each(|job| self.end(job, lost()));
            }
            (7..=16, Some(job)) => self.end(&job, None),
            (17, _) => _ = self.mend(),
            (18, _) if self.is_automatic() => self.project.verify = Some(self.journal.len().to_string()),
            _ => _ = self.act(),
        }
    }

    fn resume(&mut self) {
        self.record(Fact::Requested(Request::Resume(Resume { failed: true, ..Resume::default() })));
    }

    fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.act() {
                let Some(job) = self.running.first().cloned() else {
                    let is_blocked = self.engine.blocked_by().is_some() && !self.deferred.is_empty();
                    return assert!(is_blocked || self.engine.need(0) == Need::Nothing, "it is stuck");
                };
                self.end(&job, None);
            }
        }
        panic!("it never settles");
    }
}

fn kinds() -> impl Strategy<Value = Vec<Kind>> {
    use Kind::*;
    prop::collection::vec(
        prop::sample::select(vec![Good, Good, Good, Late, Bad, Exclusive, Conflicting, Refused]),
        1..8,
    )
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_branch_holds_only_what_has_passed_and_no_good_work_is_left_out(
        kinds in kinds(),
        retries in 0..3u32,
        alone in prop::bool::weighted(0.2),
        [has_hooks, is_automatic] in any::<[bool; 2]>(),
        history in prop::collection::vec(0..60u8, 0..200),
    ) {
        let steps = plans::landing(kinds.len(), retries, alone, is_automatic);
        let mut landing = Simulation::new(kinds, plans::plan("a", &steps, &[], false, false), has_hooks);
        history.into_iter().for_each(|kind| landing.something_happens(kind));
        landing.settle();
        landing.resume();
        landing.repairs.clear();
        landing.settle();
        landing.crash();
        while landing.mend() {
            prop_assert!(landing.engine.blocked_by().is_some());
            landing.settle();
        }
        prop_assert!(!is_automatic || landing.branch.len() == landing.kinds.len(), "mended work has not landed");

        let Simulation { engine, kinds, branch, repairs, .. } = &landing;
        prop_assert!(landing.is_sound(branch) && repairs.values().all(|&count| count <= retries));
        prop_assert!(kinds.iter().enumerate().all(|(index, kind)| *kind != Kind::Good || branch.contains(&index)));
        prop_assert_eq!(engine.state(), if branch.len() == kinds.len() { State::Complete } else { State::Failed });
        prop_assert!(engine.trees().all(|(_, tree)| tree.stage == TreeStage::Removed));
    }
}
