//! The look at a run's last changes for what needs a person, whatever its checks say.

use std::io;

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{lasting, persist};
use crate::judge::protected::Protection;
use crate::model::fact::{Audit, Fact};
use crate::model::id::StepId;
use crate::model::span;
use crate::model::work::{Concern, ConcernKind};
use crate::worktree::{ProtectedFiles, Tree};

impl Supervisor<'_> {
    pub(super) fn audit(&mut self) -> io::Result<()> {
        let units = self.engine.complete_units();
        let ends = span::ends(&units);
        let Some(protection) = Protection::of(self.plan.project.protect.as_deref()) else {
            return self.record(Fact::Audited(Audit { ends, concerns: Vec::new() }));
        };
        let look = move |tree: &Tree| {
            let mut concerns = Vec::new();
            for unit in &units {
                let git = tree.repository.git.clone();
                concerns.extend(ProtectedFiles { git, protection: &protection, spans: &unit.spans }.audit()?);
            }
            Ok(concerns)
        };
        self.add_git_chore(Subject::Checkout, move |tree_ops| {
            let found = tree_ops
                .with_tree(&StepId::RUN, |tree| lasting(crash::around("tree.audit", || persist(|| look(tree)))))?;
            let unread =
                |error| vec![Concern::new(ConcernKind::Protected, format!("its changes cannot be read: {error}"))];
            Ok(vec![Fact::Audited(Audit { ends, concerns: found.unwrap_or_else(unread) })])
        })
    }
}
