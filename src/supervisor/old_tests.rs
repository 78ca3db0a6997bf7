//! Finds the old tests of a check, in a run or in a landing.

use std::io;
use std::path::PathBuf;

use crate::judge::protected::Protection;
use crate::model::check::{Check, OldTests};
use crate::model::fact::Change;
use crate::model::land::Batch;
use crate::model::plan::Plan;
use crate::worktree::{ProtectedFiles, Tree, tasks};

pub(super) struct Search {
    protect: Option<Vec<String>>,
    spans: Vec<Change>,
    /// The files in which a landing has ticked tasks, which is no change to the tests wherever they lie.
    backlogs: Vec<PathBuf>,
}

impl Search {
    pub fn in_work(plan: &Plan, spans: Vec<Change>) -> Search {
        Search { protect: plan.project.protect.clone(), spans, backlogs: Vec::new() }
    }

    pub fn in_batch(plan: &Plan, batch: &Batch) -> Search {
        let from = batch.approved.as_ref().unwrap_or(&batch.tip).clone();
        let backlogs = batch.ticks().filter_map(|tick| tick.path.clone()).collect();
        Search { backlogs, ..Search::in_work(plan, vec![Change { from, to: batch.commit.clone(), files: 0 }]) }
    }

    pub fn old_tests(
        &self,
        check: &Check,
        setup: Option<&str>,
        tree: &Tree,
        files: &str,
    ) -> io::Result<Option<OldTests>> {
        let Some(protection) = Protection::of(self.protect.as_deref()) else { return Ok(None) };
        let git = tree.repository.git.clone();
        let mut spans = self.spans.clone();
        if self.backlogs.iter().any(|path| protection.kind(path).is_some()) {
            for span in &mut spans {
                span.from = tasks::with_files_of(&git, &span.from, &span.to, &self.backlogs)?;
            }
        }
        let protected = ProtectedFiles { git, protection: &protection, spans: &spans };
        protected.old_tests(check, setup, files, tree.scratch)
    }
}
