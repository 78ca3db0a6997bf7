//! What follows a check or a review in a run's worktree.

use std::io;

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{Save, TreeOps, history, lasting, persist};
use crate::engine::TaskRun;

use crate::model::fact::{Ending, Fact, Verdict};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};
use crate::model::text;
use crate::model::work::{Concern, ConcernKind};
use crate::worktree::PutBack;

impl TreeOps {
    /// Undoes what a check or a review has done to `files`. If that fails, the tree is kept and nothing is saved.
    /// `judged` is that job, if its verdict is still to be recorded.
    pub(super) fn put_back(
        &self,
        save: Save,
        files: &str,
        judged: Option<&JobId>,
    ) -> io::Result<(Fact, Result<PutBack, Fault>)> {
        let list = judged.map(|job| self.run.edited_file(job));
        let put_back = self.with_tree(&save.tree, |tree| {
            lasting(crash::around("tree.put-back", || {
                persist(|| tree.put_back(&history(&save.state), files, list.as_deref()))
            }))
        })?;
        Ok(match put_back {
            // A process that an earlier step left running had changed the files before the check began.
            Ok(put_back) if !put_back.is_saved => {
                let (saved, safe) = self.save(save)?;
                (saved, safe.map(|_| put_back))
            }
            Ok(put_back) => (Fact::Saved { step: save.step, change: None, doubt: save.state.doubt }, Ok(put_back)),
            Err(error) => {
                let doubt = format!("what its check did to its worktree could not be undone: {error}");
                let fault = Fault::new(Reason::Storage, &doubt);
                (Fact::Saved { step: save.step, change: None, doubt: Some(doubt) }, Err(fault))
            }
        })
    }
}

impl Supervisor<'_> {
    /// Records the verdict of a job that only judged the work's `files`, once those are as it found them.
    pub(super) fn conclude_check(
        &mut self,
        task: &TaskRun,
        save: Save,
        files: String,
        job: JobId,
        mut verdict: Verdict,
    ) -> io::Result<()> {
        let script = self.secrets.gist(task.spec.check_line().unwrap_or_default(), 200);
        let is_reviewer = task.is_reviewer;
        let can_go_back = task.spec.agent().is_some() && task.has_retry();
        self.add_git_chore(Subject::Tree(save.tree.clone()), move |tree_ops| {
            let (saved, put_back) = tree_ops.put_back(save, &files, Some(&job))?;
            match put_back {
                Err(fault) => verdict.ending.spoil(fault),
                Ok(PutBack { edited, notes, .. }) => {
                    verdict.notes.extend(notes);
                    let edited = (!edited.is_empty() && job.part != Part::OldTests).then(|| text::paths(&edited));
                    match edited {
                        None => {}
                        Some(edited) if is_reviewer || verdict.ending != Ending::Complete => {
                            verdict.notes.push(format!("its changes to {edited} are undone"))
                        }
                        Some(edited) => {
                            let text = format!("`{script}` changed {edited}, so it did not pass on the work as saved");
                            match can_go_back {
                                true => verdict.ending = Ending::Failed(Fault::new(Reason::Verify, text)),
                                false => verdict.concerns.push(Concern::new(ConcernKind::Outdated, text)),
                            }
                        }
                    }
                }
            }
            Ok(vec![saved, Fact::judged(job, verdict)])
        })
    }
}
