//! What a simulated run waits for before its first step, and that it begins nothing until all of that is over.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::Simulation;
use crate::engine::node::Brake;
use crate::engine::{Action, Need, Until, Wait};
use crate::model::fact::{Fact, Resume};
use crate::model::id::{Part, RunId};
use crate::model::outcome::{Fault, Reason, Rest};
use crate::model::plan::Plan;
use crate::model::start::{LateStart, StartFrom, Started};
use crate::model::work::Dependency;

/// What a plan is to wait for.
#[derive(Clone, Debug)]
pub struct Awaited {
    after: Vec<RunId>,
    baseline: Option<RunId>,
    start: Option<LateStart>,
}

/// What the world knows of those waits, whatever the engine thinks.
#[derive(Default)]
pub struct Outside {
    /// The runs of `--after` that are complete, or that a person has said to go on without.
    passed: BTreeSet<RunId>,
    /// The one that has failed since the last resume.
    failed: Option<RunId>,
    dependencies_are_met: bool,
    ignores_dependencies: bool,
    has_base: bool,
}

pub fn awaited() -> impl Strategy<Value = Awaited> {
    let from = vec![StartFrom::Branch("main".into()), StartFrom::MergedWork, StartFrom::Directory];
    let start = (0..3usize, prop::sample::select(from)).prop_map(|(count, from)| LateStart {
        in_order: false,
        dependencies: ids("work", count).into_iter().map(|work| Dependency { work, task: None }).collect(),
        from,
    });
    let after = prop::sample::select(vec![0, 0, 0, 1, 3]);
    (after, any::<bool>(), prop::option::of(start)).prop_map(|(after, has_baseline, start)| Awaited {
        after: ids("after", after),
        baseline: has_baseline.then(|| "b".parse().unwrap()),
        start,
    })
}

fn ids(prefix: &str, count: usize) -> Vec<RunId> {
    (0..count).map(|number| format!("{prefix}{number}").parse().unwrap()).collect()
}

impl Awaited {
    pub fn by(self, plan: &Plan) -> Plan {
        let Awaited { after, baseline, start } = self;
        Plan { after, baseline, start, ..plan.clone() }
    }
}

impl Outside {
    pub fn hear(&mut self, resume: &Resume) {
        self.passed.extend(self.failed.take());
        self.ignores_dependencies |= resume.ignore_dependencies;
    }
}

impl Simulation {
    /// With a `die` of 0, the wait ends well.
    pub(super) fn end_wait(&mut self, waits: &[Wait], die: usize) -> Fact {
        let Wait { run, until, .. } = &waits[0];
        match (until, die % 4) {
            (Until::Ended, 1) => {
                self.outside.failed = Some(run.clone());
                Fact::Aborted(Fault::new(Reason::Dependency, ""))
            }
            (Until::Ended, _) => {
                self.outside.passed.insert(run.clone());
                Fact::Released
            }
            (Until::Rested, 1 | 3) => Fact::Halted(Fault::new(Reason::Baseline, "")),
            (Until::Rested, _) => Fact::Released,
            (Until::WorkChanged, 1 | 2) => Fact::Rested(Rest::Paused(Fault::new(Reason::Blocked, ""))),
            (Until::WorkChanged, 3) => Fact::Parked,
            (Until::WorkChanged, _) => {
                assert_eq!(waits.len(), self.plan.start.as_ref().unwrap().dependencies.len(), "a dependency is missed");
                self.outside.dependencies_are_met = true;
                Fact::Dependencies { are_met: true }
            }
        }
    }

    /// Says whether the run was blocked, with nothing else to do.
    pub(super) fn unblock(&mut self) -> bool {
        if self.engine.blocked_by().is_none() || !self.running.is_empty() {
            return false;
        }
        let need = self.engine.need(self.now);
        assert!(matches!(&need, Need::OtherRuns(waits) if !waits.is_empty()), "nothing would unblock it: {need:?}");
        self.record(Fact::Unblocked);
        true
    }

    pub(super) fn settle_start(&mut self, die: usize) -> Fact {
        assert!(!self.outside.has_base, "its base is settled twice");
        match die % 5 {
            1 if self.plan.has_dependencies() && !self.outside.ignores_dependencies => {
                self.outside.dependencies_are_met = false;
                Fact::Dependencies { are_met: false }
            }
            2 => Fact::Aborted(Fault::new(Reason::Dependency, "")),
            _ => {
                self.outside.has_base = true;
                Fact::Started(Box::new(Started { base: "settled".into(), ..Started::default() }))
            }
        }
    }

    /// Not even a `finally` may come before a late start, since its tree would be kept for the steps that a resume starts.
    pub(super) fn check_waits_are_over(&self, action: &Action) {
        let begins = match action {
            Action::Launch(launch) => launch.job.part != Part::Notice,
            Action::Start | Action::MakeTree { .. } | Action::Snapshot(_) | Action::Merge(_) => true,
            Action::Expand(_) | Action::Decide(_) | Action::Diff(..) => true,
            _ => false,
        };
        if !begins {
            return;
        }
        let outside = &self.outside;
        // A first gate can be passed during `--after`, and is then tidied up after.
        let is_tidying = self.engine.graph.root().brake != Brake::Off;
        let is_after = self.plan.after.iter().all(|run| outside.passed.contains(run));
        assert!(is_after || is_tidying, "{action:?} comes before --after");
        let may_start = !self.plan.has_dependencies() || outside.dependencies_are_met || outside.ignores_dependencies;
        assert!(may_start, "{action:?} comes before the dependencies");
        if self.plan.start.as_ref().is_some_and(|start| start.from != StartFrom::Directory) {
            assert!(outside.has_base || *action == Action::Start, "{action:?} comes before the base is settled");
            let submitted = &self.plan.worktrees.as_ref().unwrap().base;
            assert!(!matches!(action, Action::MakeTree { commit, .. } if commit == submitted), "a tree is stale");
        }
    }
}
