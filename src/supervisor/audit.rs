//! The look at saved changes for what needs a person, whatever their checks say: at a run's end, and before a choice
//! among the attempts of `--best-of`.

use std::collections::BTreeSet;
use std::io;

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{lasting, persist};
use crate::engine::Unassessed;
use crate::judge::protected::Protection;
use crate::model::best_of::Assessment;
use crate::model::fact::{Audit, Fact};
use crate::model::id::StepId;
use crate::model::secrets::Secrets;
use crate::model::span::{self, Change};
use crate::model::work::{Concern, ConcernKind};
use crate::worktree::{self, Git, ProtectedFiles, Tree, diff, leaks};

struct Auditor {
    protection: Option<Protection>,
    secrets: Secrets,
}

impl Supervisor<'_> {
    fn auditor(&self) -> Auditor {
        Auditor { protection: Protection::of(self.plan.project.protect.as_deref()), secrets: self.secrets.clone() }
    }

    pub(super) fn audit(&mut self) -> io::Result<()> {
        let units = self.engine.complete_units();
        let ends = span::ends(&units);
        let auditor = self.auditor();
        if auditor.protection.is_none() && auditor.secrets.is_empty() {
            return self.record(Fact::Audited(Audit { ends, concerns: Vec::new() }));
        }
        let look = move |tree: &Tree| {
            auditor.concerns(&tree.repository.git, &units.iter().map(|unit| &unit.spans[..]).collect::<Vec<_>>())
        };
        self.add_git_chore(Subject::Checkout, move |tree_ops| {
            let found = tree_ops
                .with_tree(&StepId::RUN, |tree| lasting(crash::around("tree.audit", || persist(|| look(tree)))))?;
            let unread = |error| vec![Concern::new(ConcernKind::Protected, unreadable(&error))];
            Ok(vec![Fact::Audited(Audit { ends, concerns: found.unwrap_or_else(unread) })])
        })
    }

    pub(super) fn assess(&mut self, step: StepId, attempts: Vec<Unassessed>) -> io::Result<()> {
        let auditor = self.auditor();
        let look = move |tree: &Tree, attempt: &Unassessed| {
            let found =
                lasting(crash::around("tree.assess", || persist(|| auditor.assess(&tree.repository.git, attempt))))?;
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

impl Auditor {
    /// Each of `units` is the changes of one tree.
    fn concerns(&self, git: &Git, units: &[&[Change]]) -> io::Result<Vec<Concern>> {
        let mut found = BTreeSet::new();
        for span in units.iter().copied().flatten() {
            found.extend(leaks::new_between(git, &self.secrets, &span.from, &span.to)?);
        }
        let mut concerns = Vec::from_iter(Concern::of_leaks(found));
        if let Some(protection) = &self.protection {
            for spans in units {
                concerns.extend(ProtectedFiles { git: git.clone(), protection, spans }.audit()?);
            }
        }
        Ok(concerns)
    }

    fn assess(&self, git: &Git, Unassessed { attempt, changes, concern }: &Unassessed) -> io::Result<Assessment> {
        let mut assessment = Assessment { attempt: attempt.clone(), files: 0, lines: 0, concern: concern.clone() };
        if changes.is_empty() || worktree::are_nil(git, changes)? {
            return Ok(assessment);
        }
        let size = diff::size(git, changes)?;
        assessment.files = size.files as u64;
        assessment.lines = size.added + size.removed;
        if let Some(found) = self.concerns(git, &[changes])?.first() {
            assessment.concern = Some(found.headline().to_owned());
        }
        Ok(assessment)
    }
}

fn unreadable(error: &io::Error) -> String {
    format!("its changes cannot be read: {error}")
}
