//! The look at saved changes for what needs a person, whatever their checks say.

use std::collections::BTreeSet;
use std::io;

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{lasting, persist};
use crate::judge::protected::Protection;
use crate::model::fact::{Audit, Fact};
use crate::model::id::StepId;
use crate::model::secrets::Secrets;
use crate::model::span::{self, Change};
use crate::model::work::{Concern, ConcernKind};
use crate::worktree::{Git, ProtectedFiles, Tree, leaks};

pub(super) struct Auditor {
    protection: Option<Protection>,
    secrets: Secrets,
}

impl Supervisor<'_> {
    pub(super) fn auditor(&self) -> Auditor {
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
}

impl Auditor {
    /// Each of `units` is the changes of one tree.
    pub(super) fn concerns(&self, git: &Git, units: &[&[Change]]) -> io::Result<Vec<Concern>> {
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
}

pub(super) fn unreadable(error: &io::Error) -> String {
    format!("its changes cannot be read: {error}")
}
