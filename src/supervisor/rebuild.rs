//! Runs a set-up again in a tree where it has run before. [`crate::engine`] says when.

use std::fs;
use std::io;
use std::path::PathBuf;

use runner::attempt::{Attempt, Job};
use runner::{crash, durable};

use super::Supervisor;
use super::chores::Subject;
use super::orders::variable;
use super::tree_ops::{Save, TreeOps, lasting, persist};
use crate::engine::TaskRun;
use crate::model::fact::{Ending, Fact, Launch, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason};
use crate::store::{self, RunDir};
use crate::worktree::Tree;
use crate::worktree::redirect::Source;

/// How many bytes of each stream of a failed rebuild its check prints.
const SHOWN: u64 = 8000;

fn removals_file(run: &RunDir, step: &StepId) -> PathBuf {
    run.git_scratch().join(format!("rebuild-{step}"))
}

/// Lists what the rebuild of `step` is to remove first. The `tree` holds the git tree `files`.
pub(super) fn list_removals(run: &RunDir, step: &StepId, tree: &Tree, files: &str, cache: &[String]) -> io::Result<()> {
    fs::write(removals_file(run, step), tree.to_remove_for_rebuild(files, cache)?)
}

impl Supervisor<'_> {
    /// Has a rebuild first undo the last set-up. The job itself does that, since only then is the tree its alone.
    pub(super) fn undo_setup_first(&self, job: &mut Job, task: &TaskRun, attempt: &Attempt) -> io::Result<()> {
        durable::write(&attempt.input(), &fs::read(removals_file(&self.run, &task.id))?)?;
        let mut undo = "xargs -0 rm -rf --; ".to_owned();
        if let Some(edits) = task.tree().and_then(|id| self.engine.tree(&id)?.setup_edits.as_ref()) {
            // This fails if a step has changed the same lines, and the edits then stay.
            undo += &format!("git diff-tree -p --binary {} {} | git apply 2> /dev/null; ", edits.to, edits.from);
        }
        job.argv.last_mut().into_iter().for_each(|script| script.insert_str(0, &undo));
        Ok(())
    }

    /// Has a check only print why the rebuild before it has failed, if that is so.
    pub(super) fn pass_on_failed_rebuild(&self, job: &mut Job, part: Part, task: &TaskRun) {
        let Some((rebuild, fault)) = task.failed_rebuild(part) else { return };
        let printed = store::printed_by(&self.run.attempt(rebuild), SHOWN, &self.secrets);
        job.env
            .push(variable("COHORT_FAILURE", format!("{printed}\nThe check did not run because of {}", fault.error)));
        job.argv = ["sh", "-c", r#"printf '%s\n' "$COHORT_FAILURE" >&2; exit 1"#].map(str::to_owned).into();
    }

    /// Records the verdict of a rebuild, once the tree has the work's `files` again.
    pub(super) fn conclude_rebuild(
        &mut self,
        mut save: Save,
        files: String,
        job: JobId,
        mut verdict: Verdict,
    ) -> io::Result<()> {
        let launch: Option<&Launch> = self.engine.in_flight().get(&job);
        let old_tests = launch.and_then(|launch| launch.old_tests.as_ref()).map(|old| old.tree.clone());
        self.add_git_chore(Subject::Tree(save.tree.clone()), move |tree_ops| {
            match tree_ops.seal_rebuild(&save, &job, old_tests.as_ref().unwrap_or(&files))? {
                // Among what is new beside the old tests there may be files of the work.
                Ok(brought_in) if old_tests.is_none() => save.state.excluded = brought_in,
                Ok(_) => {}
                Err(fault) => verdict.ending.spoil(fault),
            }
            let (tree, excluded) = (save.tree.clone(), save.state.excluded.clone());
            let (saved, put_back) = tree_ops.put_back(save, &files)?;
            if let Err(fault) = put_back {
                verdict.ending.spoil(fault);
            }
            let passed = verdict.ending == Ending::Complete;
            Ok(vec![saved, Fact::TreeRebuilt { tree, excluded, passed, old_tests }, Fact::judged(job, verdict)])
        })
    }
}

impl TreeOps {
    /// Does after a rebuild on the git tree `files` what [`TreeOps::seal`] does after the first set-up.
    fn seal_rebuild(&self, save: &Save, job: &JobId, files: &str) -> io::Result<Result<Vec<String>, Fault>> {
        let script = self.worktrees.setup.as_deref().unwrap_or_default();
        let seal = |tree: &Tree| {
            self.repair(&save.tree, tree, Source::Setup { commit: &save.state.tip, script })?;
            let brought_in = tree.note_rebuild(files, &self.run.attempt(job).job_file())?;
            self.restore_ignored(&save.tree, tree).map(|()| brought_in)
        };
        let sealed =
            self.with_tree(&save.tree, |tree| lasting(crash::around("tree.rebuild", || persist(|| seal(tree)))))?;
        Ok(sealed.map_err(|error| {
            Fault::new(Reason::Spawn, format!("its worktree could not be read after its set-up: {error}"))
        }))
    }
}
