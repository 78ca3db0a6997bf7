//! The checks of a step, and what they say of its files.
//!
//! ```text
//! attempt ─> check ─> old tests, if the work touches protected files ─> review, if it has a reviewer
//! ```
//!
//! A check or a review has its worktree to itself, and the tree is then put back as it was. So a pass speaks for
//! exactly the saved files, and nothing that a check writes is the work's.

use super::graph::Graph;
use super::node::Node;
use crate::model::outcome::Fault;
use crate::model::step;
use std::collections::BTreeMap;

use super::Engine;

use super::task::{JobRecord, Phase, Stage, TaskRun};
use crate::model::fact::{Ending, Launch};
use crate::model::id::{Part, StepId};
use crate::model::outcome::{Reason, Rest};
use crate::model::span;
use crate::model::work::{Concern, ConcernKind};

impl TaskRun {
    /// Whether it is a loop's `until`, whose attempt is a check.
    pub fn is_until(&self) -> bool {
        self.is_check && self.id.conditioned().is_none()
    }

    /// Whether its job of this `part` runs a check.
    pub fn checks_in(&self, part: Part) -> bool {
        match part {
            Part::Verify | Part::OldTests => true,
            Part::Work => self.is_until(),
            Part::Setup | Part::Rebuild | Part::Attach | Part::Notice => false,
        }
    }

    /// Whether its job of this `part` is there to judge the work, and not to change it.
    pub fn judges_in(&self, part: Part) -> bool {
        self.checks_in(part) || part == Part::Rebuild || part == Part::Work && self.is_reviewer
    }

    pub(super) fn is_verifying(&self) -> bool {
        matches!(self.stage, Stage::Check | Stage::OldTests) || self.spec.check().is_some()
    }

    pub(super) fn first_stage_of_check(&self) -> Stage {
        if self.is_check { Stage::Attempt } else { Stage::Check }
    }

    /// From here on its tree may hold the old tests, so it counts as unsaved until that is undone.
    pub(super) fn await_old_tests(&mut self) -> Phase {
        self.stage = Stage::OldTests;
        self.unsaved = self.tree().is_some();
        Phase::Due(None)
    }

    pub(super) fn launch_of_old_tests(&self) -> Option<Launch> {
        let Launch { tree, old_tests, .. } =
            self.last_check().filter(|_| self.stage == Stage::OldTests)?.launch.clone();
        Some(Launch { tree, old_tests, ..Launch::plain(self.next_job(Part::OldTests)) })
    }

    /// Its last job, apart from the old tests that follow a check.
    fn last_check(&self) -> Option<&JobRecord> {
        self.jobs.iter().rfind(|record| !record.launch.is_for_old_tests())
    }

    /// The git tree that its worktree is to be put back to, since its last job only judged the work.
    pub fn judged_files(&self) -> Option<&String> {
        self.jobs.last().filter(|record| self.judges_in(record.launch.job.part))?.launch.tree.as_ref()
    }

    /// The git tree that its check passed on, if that was its last job.
    pub fn verified_tree(&self) -> Option<&String> {
        let JobRecord { launch, verdict, .. } =
            self.last_check().filter(|last| !self.is_reviewer && last.launch.job.part != Part::Rebuild)?;
        let passed = verdict.as_ref().filter(|verdict| verdict.ending == Ending::Complete)?;
        let lacks_old_tests = launch.old_tests.is_some() && self.is_verifying() && !self.is_complete();
        let has_edited = passed.concerns.iter().any(|concern| concern.kind == ConcernKind::Outdated);
        if lacks_old_tests || has_edited { None } else { passed.verified_tree.as_ref().or(launch.tree.as_ref()) }
    }

    /// What its last check and the old tests after that have found, though it passed.
    pub fn check_concerns(&self) -> impl Iterator<Item = &Concern> {
        let start = self.jobs.iter().rposition(|record| !record.launch.is_for_old_tests()).unwrap_or(0);
        let verdicts = self.jobs[start..].iter().flat_map(|record| &record.verdict);
        verdicts.flat_map(|verdict| &verdict.concerns).filter(|concern| concern.kind != ConcernKind::Review)
    }

    /// Whether its check has passed without reading its stdin.
    pub fn check_ignored_input(&self) -> bool {
        let last = self.last_check().and_then(|record| record.verdict.as_ref());
        self.is_complete() && last.is_some_and(|verdict| verdict.ending == Ending::Complete && verdict.ignored_input)
    }

    /// Whether it is an `until` or a condition that has said no.
    pub fn check_failed(&self) -> bool {
        self.is_check
            && self.is_complete()
            && self.last_attempt().is_some_and(|(_, verdict)| verdict.ending != Ending::Complete)
    }

    /// Whether it has failed in its set-up or in its check, and not in its own work.
    pub fn failed_beside_its_work(&self) -> bool {
        let last = self.jobs.last().filter(|_| self.fault().is_some());
        last.is_some_and(|record| {
            matches!(record.launch.job.part, Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests)
        })
    }
}

impl Engine {
    /// Whether what `task` does has a check to pass: its own, that of a loop around it, or one that the work has.
    pub fn is_checked(&self, task: &TaskRun) -> bool {
        let is_loop_with_check =
            |node: &Node| matches!(&node.spec.node, step::Node::Repeat(repeat) if repeat.until.is_some());
        let work_has_one = self.plan.project.verify.is_some() || !self.plan.work.checks.is_empty();
        task.spec.options.verify.is_some()
            || task.tree().is_some() && work_has_one
            || self.graph.upwards(&task.id).any(is_loop_with_check)
    }

    /// Whether the changes that the run is about to complete with have yet to be looked at for protected files.
    pub(super) fn owes_audit(&self) -> bool {
        let ends = span::ends(&self.complete_units());
        !ends.is_empty() && self.audit.as_ref().is_none_or(|audit| audit.ends != ends)
    }

    /// What a person has to approve before the changes of its complete steps can land.
    pub fn concerns_for_review(&self) -> Vec<Concern> {
        let of_audit = self.audit.iter().flat_map(|audit| &audit.concerns);
        of_audit.chain(self.concerns_of_steps(|step| !self.is_alternative(step))).cloned().collect()
    }

    /// What the old tests and the reviewers have against the steps that are `wanted`.
    pub(super) fn concerns_of_steps(&self, wanted: impl Fn(&StepId) -> bool) -> Vec<&Concern> {
        // Of several runs of one check in one tree, the latest has seen the latest files.
        let checked = self.tasks().filter(|task| task.is_complete() && !task.check_failed() && wanted(&task.id));
        let latest: BTreeMap<_, _> = checked
            .filter_map(|task| {
                let options = &task.spec.options;
                let place = (!options.is_project_check).then_some((&options.cwd, &options.env));
                Some(((task.tree()?, task.spec.check_line()?, place), task))
            })
            .collect();
        let of_checks = latest.into_values().flat_map(TaskRun::check_concerns).filter(|concern| concern.needs_review());
        of_checks.chain(self.objections(wanted)).collect()
    }

    /// The protected files that its checks have found changed. A script that a check runs is among them.
    pub fn changed_protected_files(&self) -> impl Iterator<Item = &String> {
        let launches = self.tasks().flat_map(|task| &task.jobs).map(|record| &record.launch);
        launches.flat_map(|launch| &launch.old_tests).flat_map(|old_tests| &old_tests.files)
    }

    /// Whether a check or a set-up is what has failed the run.
    pub fn has_failed_a_check(&self) -> bool {
        matches!(self.rest(), Some(Rest::Failed(fault)) if self.graph.is_of_a_check(fault))
    }
}

impl Graph {
    /// Whether a check or a set-up has caused `fault`.
    pub(super) fn is_of_a_check(&self, fault: &Fault) -> bool {
        let culprit = fault.step.as_ref().and_then(|step| self.task(step));
        fault.reason == Reason::Verify || culprit.is_some_and(TaskRun::failed_beside_its_work)
    }
}
