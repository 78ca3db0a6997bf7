//! Measures the attempts of `--best-of`, and finds their concerns, before one is chosen.

use std::io;

use runner::crash;

use super::Supervisor;
use super::audit::{Auditor, unreadable};
use super::chores::Subject;
use super::tree_ops::{lasting, persist};
use crate::engine::Unassessed;
use crate::model::best_of::Assessment;
use crate::model::fact::Fact;
use crate::model::id::StepId;
use crate::worktree::{self, Git, Tree, diff};

impl Supervisor<'_> {
    pub(super) fn assess(&mut self, step: StepId, mut attempts: Vec<Unassessed>) -> io::Result<()> {
        for Unassessed { attempt, concern, .. } in attempts.iter_mut().filter(|it| it.concern.is_none()) {
            let is_checked = self.engine.tasks_within(attempt).any(|task| self.engine.is_checked(task));
            let unsaved = self.run.unsaved_in_check(&self.engine, |step| step.is_within(attempt));
            *concern = unsaved.filter(|_| is_checked).map(|it| it.headline().to_owned());
        }
        let auditor = self.auditor();
        let look = move |tree: &Tree, attempt: &Unassessed| {
            let found =
                lasting(crash::around("tree.assess", || persist(|| assess(&auditor, &tree.repository.git, attempt))))?;
            Ok(found.unwrap_or_else(|error| Assessment {
                attempt: attempt.attempt.clone(),
                files: attempt.changes.iter().map(|change| u64::from(change.files)).sum(),
                lines: u64::MAX,
                concern: Some(unreadable(&error)),
            }))
        };
        self.add_git_chore(Subject::Checkout, move |tree_ops| {
            let attempts =
                tree_ops.with_tree(&StepId::RUN, |tree| attempts.iter().map(|it| look(tree, it)).collect())?;
            Ok(vec![Fact::Assessed { step, attempts, chosen: None }])
        })
    }
}

fn assess(
    auditor: &Auditor,
    git: &Git,
    Unassessed { attempt, changes, concern }: &Unassessed,
) -> io::Result<Assessment> {
    let mut assessment = Assessment { attempt: attempt.clone(), files: 0, lines: 0, concern: concern.clone() };
    if changes.is_empty() || worktree::are_nil(git, changes)? {
        return Ok(assessment);
    }
    let size = diff::size(git, changes)?;
    assessment.files = size.files as u64;
    assessment.lines = size.added + size.removed;
    if let Some(found) = auditor.concerns(git, &[changes])?.first() {
        assessment.concern = Some(found.headline().to_owned());
    }
    Ok(assessment)
}
