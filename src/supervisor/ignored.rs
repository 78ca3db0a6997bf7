//! Keeps the files that a step writes and git ignores, and puts them back when its tree is made again.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use runner::crash;

use super::tree_ops::{TreeOps, lasting};
use crate::model::id::{JobId, StepId};
use crate::model::ignored::{IgnoredFile, LARGEST_FILE, MOST_FILES, MOST_IN_A_FOLDER, MOST_IN_ALL};
use crate::model::{text, units};
use crate::worktree::{Leftovers, Saved, Tree};

impl TreeOps {
    /// This follows the set-up, which must find the tree as it would a fresh clone.
    pub(super) fn restore_ignored(&self, id: &StepId, tree: &Tree) -> io::Result<()> {
        // A member of a group starts from the tree around it.
        for outer in id.and_ancestors() {
            let files: Vec<PathBuf> = self.run.ignored_in(&outer)?.into_iter().map(|file| file.path).collect();
            tree.restore(&self.run.ignored_dir(&outer), &files)?;
        }
        Ok(())
    }

    /// Keeps the ignored files that `job` wrote, once the rest is `saved`. If that fails, the tree is kept.
    pub(super) fn save_ignored(&self, job: &JobId, id: &StepId, tree: &Tree, saved: &mut Saved) -> io::Result<()> {
        match lasting(self.keep_ignored(job, id, tree))? {
            Ok(notes) => saved.notes.extend(notes),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
            Err(error) => _ = saved.doubt.get_or_insert(format!("its ignored files could not be kept: {error}")),
        }
        Ok(())
    }

    /// Returns notes for the step.
    fn keep_ignored(&self, job: &JobId, id: &StepId, tree: &Tree) -> io::Result<Vec<String>> {
        let began = self.run.attempt(job).job_file();
        if !began.exists() {
            return Ok(Vec::new());
        }
        let earlier = self.run.ignored_in(id)?;
        let kept: BTreeSet<PathBuf> = earlier.iter().map(|file| file.path.clone()).collect();
        let Leftovers { written, unchanged, too_large } = tree.leftovers(&kept, &began)?;
        let new = written.iter().map(|path| IgnoredFile { path: path.clone(), step: job.step.clone() });
        let mut files: Vec<IgnoredFile> =
            earlier.iter().filter(|file| unchanged.contains(&file.path)).cloned().chain(new).collect();
        files.sort_by_cached_key(|file| tree.is_output(&file.path));
        if files != earlier || !written.is_empty() {
            crash::around("tree.ignored", || self.run.keep_ignored(id, &files, tree.path, &written))?;
        }

        let mut notes = Vec::new();
        let own: Vec<PathBuf> = files.into_iter().filter(|file| file.step == job.step).map(|file| file.path).collect();
        if !own.is_empty() {
            notes.push(format!(
                "git ignores {}, which it wrote and which will not land; copies are in {}",
                text::paths(&own),
                self.run.ignored_dir(id).display()
            ));
        }
        if !too_large.is_empty() {
            notes.push(format!(
                "git ignores {}, which it wrote and which is not kept; the limits are {} a file, {MOST_IN_A_FOLDER} \
                 files a folder, and {MOST_FILES} files or {} in all",
                text::paths(&too_large),
                units::size(LARGEST_FILE),
                units::size(MOST_IN_ALL)
            ));
        }
        Ok(notes)
    }
}
