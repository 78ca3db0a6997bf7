//! Runs a set-up again in a tree where it has run before. [`crate::engine`] says when.

use std::fs;
use std::io;
use std::path::PathBuf;

use runner::attempt::{Attempt, Job};
use runner::{crash, durable};

use super::Supervisor;
use super::chores::Subject;
use super::orders::variable;
use super::tree_ops::{Save, TreeOps, lasting, persist, unreadable};
use crate::engine::{TaskRun, Worktree};
use crate::model::fact::{Ending, Fact, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason};
use crate::model::text;
use crate::store::{self, RunDir};
use crate::worktree::redirect::Source;
use crate::worktree::{PutBack, Tree};

/// How many bytes of each stream of a failed rebuild its check prints.
const SHOWN: u64 = 8000;
/// Removes the files and folders that stdin names, even those that a tool has made read-only.
const REMOVE_LISTED: &str =
    r#"xargs -0 sh -c 'rm -rf -- "$@" 2> /dev/null || { chmod -Rf -- u+rwx "$@"; rm -rf -- "$@"; }' sh || exit; "#;
/// Otherwise `git submodule update` would take a submodule off the commit that a step has made or chosen there.
const STAGE_SUBMODULES: &str =
    r#"test ! -e .gitmodules || git submodule foreach -q --recursive 'git -C "$toplevel" add -- "$sm_path"'; "#;

fn removals_file(run: &RunDir, step: &StepId) -> PathBuf {
    run.git_scratch().join(format!("rebuild-{step}"))
}

/// Lists what the rebuild of `step` is to remove first, and has it build anew. The `tree` holds the git tree `files`.
pub(super) fn prepare(run: &RunDir, step: &StepId, tree: &Tree, files: &str, cache: &[String]) -> io::Result<()> {
    tree.touch_build_files(files)?;
    fs::write(removals_file(run, step), tree.to_remove_for_rebuild(files, cache)?)
}

impl Supervisor<'_> {
    /// Has a rebuild first undo the last set-up. The job itself does that, since only then is the tree its alone.
    pub(super) fn undo_setup_first(&self, job: &mut Job, task: &TaskRun, attempt: &Attempt) -> io::Result<()> {
        durable::write(&attempt.input(), &fs::read(removals_file(&self.run, &task.id))?)?;
        let mut undo = format!("{REMOVE_LISTED}{STAGE_SUBMODULES}");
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
        let setup = self.plan.setup().unwrap_or_default();
        let failure =
            format!("{printed}\nThe check did not run, since this set-up must pass first: {setup}\n{}", fault.error);
        job.env.push(variable("COHORT_FAILURE", self.secrets.hide(&failure)));
        job.argv = ["sh", "-c", r#"printf '%s\n' "$COHORT_FAILURE" >&2; exit 1"#].map(str::to_owned).into();
    }

    /// Gives such a check the error of that rebuild.
    pub(super) fn blame_rebuild(&self, job: &JobId, verdict: &mut Verdict) {
        let cause = self.engine.task(&job.step).and_then(|task| task.failed_rebuild(job.part));
        if let (Ending::Failed(fault), Some((_, cause))) = (&mut verdict.ending, cause) {
            fault.error.clone_from(&cause.error);
        }
    }

    /// Records the verdict of a rebuild, once the tree has the work's `files` again.
    pub(super) fn conclude_rebuild(
        &mut self,
        mut save: Save,
        files: String,
        job: JobId,
        mut verdict: Verdict,
    ) -> io::Result<()> {
        let old_tests =
            self.engine.in_flight().get(&job).and_then(|launch| Some(launch.old_tests.as_ref()?.tree.clone()));
        self.add_git_chore(Subject::Tree(save.tree.clone()), move |tree_ops| {
            match tree_ops.seal_rebuild(&save, &job, &files, old_tests.as_deref())? {
                Ok(excluded) => save.state.excluded = excluded,
                Err(fault) => verdict.ending.spoil(fault),
            }
            let (tree, state) = (save.tree.clone(), save.state.clone());
            let (saved, put_back) = tree_ops.put_back(save, &files, Some(&job))?;
            match put_back {
                Ok(PutBack { edited, .. }) if old_tests.is_none() => {
                    let outdated = tree_ops.outdated(&tree, &state, edited)?;
                    outdated.into_iter().for_each(|fault| verdict.ending.spoil(fault));
                }
                Ok(_) => {}
                Err(fault) => verdict.ending.spoil(fault),
            }
            let passed = verdict.ending == Ending::Complete;
            let rebuilt = Fact::TreeRebuilt { tree, excluded: state.excluded, passed, old_tests };
            Ok(vec![saved, rebuilt, Fact::judged(job, verdict)])
        })
    }
}

impl TreeOps {
    /// Does after a rebuild what [`TreeOps::seal`] does after the first set-up. Returns all that set-ups have brought in.
    fn seal_rebuild(
        &self,
        save: &Save,
        job: &JobId,
        files: &str,
        old_tests: Option<&str>,
    ) -> io::Result<Result<Vec<String>, Fault>> {
        let script = self.worktrees.setup.as_deref().unwrap_or_default();
        let seal = |tree: &Tree| {
            self.repair(&save.tree, tree, Source::Setup { commit: &save.state.tip, script })?;
            let mut excluded = tree.note_rebuild(files, old_tests, &self.run.attempt(job).job_file())?;
            excluded.extend(save.state.excluded.iter().cloned());
            self.restore_ignored(&save.tree, tree)?;
            Ok(Vec::from_iter(excluded))
        };
        let sealed =
            self.with_tree(&save.tree, |tree| lasting(crash::around("tree.rebuild", || persist(|| seal(tree)))))?;
        Ok(sealed.map_err(unreadable))
    }

    /// The fault of a rebuild that has `edited` generated files which git tracks. The check would see the older copies.
    ///
    /// A file that the first set-up has edited too does not count, since a set-up may stamp it each time.
    fn outdated(&self, id: &StepId, state: &Worktree, mut edited: Vec<PathBuf>) -> io::Result<Option<Fault>> {
        if let Some(first) = state.setup_edits.as_ref().filter(|_| !edited.is_empty()) {
            match self
                .with_tree(id, |tree| lasting(persist(|| tree.repository.git.differing(&first.from, &first.to))))?
            {
                Ok(stamped) => edited.retain(|file| !stamped.contains(file)),
                Err(error) => return Ok(Some(unreadable(error))),
            }
        }
        let files = (!edited.is_empty()).then(|| text::paths(&edited));
        let error = |files| format!("the work's copy of {files} is out of date: the worktree's set-up changes it");
        Ok(files.map(|files| Fault::new(Reason::Verify, error(files))))
    }
}
