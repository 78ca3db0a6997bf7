//! The ignored files that a run's steps wrote: `ignored/<tree>/` has the copies, and `ignored/<tree>.json` lists them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sync::Changes;

use super::RunDir;
use crate::engine::{Engine, TaskRun};
use crate::judge::protected::{Kind, Protection};
use crate::model::id::{JobId, StepId};
use crate::model::ignored::IgnoredFile;
use crate::model::text;
use crate::model::work::{Concern, ConcernKind};

impl RunDir {
    fn ignored_root(&self) -> PathBuf {
        self.path().join("ignored")
    }

    pub fn ignored_dir(&self, tree: &StepId) -> PathBuf {
        self.ignored_root().join(tree.to_string())
    }

    fn ignored_list(&self, tree: &StepId) -> PathBuf {
        self.ignored_root().join(format!("{tree}.json"))
    }

    pub fn ignored_in(&self, tree: &StepId) -> io::Result<Vec<IgnoredFile>> {
        Ok(durable::optional(durable::read_json(&self.ignored_list(tree)))?.unwrap_or_default())
    }

    /// Those that the run's complete steps wrote.
    pub fn ignored_by(&self, engine: &Engine) -> io::Result<Vec<IgnoredFile>> {
        self.ignored_among(engine, |step| !engine.is_alternative(step))
    }

    fn ignored_among(&self, engine: &Engine, counts: impl Fn(&StepId) -> bool) -> io::Result<Vec<IgnoredFile>> {
        let mut files: Vec<IgnoredFile> = self.ignored()?.into_values().flatten().collect();
        files.retain(|file| engine.task(&file.step).is_some_and(TaskRun::is_complete) && counts(&file.step));
        Ok(files)
    }

    /// What may have made the checks pass, and is not among the saved files of the steps that `count`.
    pub fn unsaved_in_check(&self, engine: &Engine, counts: impl Fn(&StepId) -> bool) -> Option<Concern> {
        let files = self.ignored_among(engine, &counts).unwrap_or_default();
        let mut ignored: Vec<PathBuf> = files.into_iter().map(|file| file.path).collect();
        // Most work has none, and `status` would otherwise compile the patterns for each piece.
        if !ignored.is_empty() {
            let protection = Protection::of(engine.plan().project.protect.as_deref());
            ignored.retain(|path| protection.as_ref().is_some_and(|it| it.kind(path) == Some(Kind::Configuration)));
        }
        let text = match engine.trees().filter(|(id, _)| counts(id)).find_map(|(_, tree)| tree.doubt.as_ref()) {
            Some(doubt) => format!("its checks saw files that are not saved: {doubt}"),
            None if ignored.is_empty() => return None,
            None => format!("its checks saw {}, which git ignores", text::paths(&ignored)),
        };
        Some(Concern::new(ConcernKind::Outdated, text))
    }

    /// Those of each tree.
    fn ignored(&self) -> io::Result<BTreeMap<StepId, Vec<IgnoredFile>>> {
        let names = durable::names(&self.ignored_root())?;
        let trees = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok());
        trees.map(|tree| self.ignored_in(&tree).map(|files| (tree, files))).collect()
    }

    /// Makes `files` all that is kept of a tree, durably. `written` are copied from `source`, and the rest are here.
    pub fn keep_ignored(
        &self,
        tree: &StepId,
        files: &[IgnoredFile],
        source: &Path,
        written: &[PathBuf],
    ) -> io::Result<()> {
        let folder = self.ignored_dir(tree);
        let began = runner::now();
        let earlier = self.ignored_in(tree)?;
        for gone in earlier.iter().filter(|old| files.iter().all(|file| file.path != old.path)) {
            // A folder may have taken its place since.
            let _ = fs::remove_file(folder.join(&gone.path));
        }
        durable::make_dirs(&folder)?;
        let draft = folder.with_added_extension("new");
        for file in written {
            let copy = folder.join(file);
            copy.parent().map_or(Ok(()), durable::make_dirs)?;
            durable::remove(&draft)?;
            if source.join(file).is_symlink() {
                continue;
            }
            durable::copy_tree(&source.join(file), &draft)?;
            if copy.is_dir() {
                durable::remove_tree(&copy)?;
            }
            durable::optional(fs::rename(&draft, copy))?;
        }
        Changes { dirs: vec![self.ignored_root()], since: began, shared_in: None }.sync()?;
        durable::replace_json(&self.ignored_list(tree), &files)?;
        durable::sync(self.path())
    }

    /// For a continuation, whose one tree has the work of all of the `old` run's steps but the `alternatives`.
    pub fn inherit_all_ignored(&self, old: &RunDir, step: &StepId, alternatives: &[StepId]) -> io::Result<()> {
        self.inherit_ignored(old, |_, was| (!alternatives.contains(was)).then(|| (StepId::RUN, step.clone())))
    }

    /// For a rerun. `jobs` has the old job of each step that is reused.
    pub(super) fn inherit_reused_ignored(&self, old: &RunDir, jobs: &BTreeMap<StepId, JobId>) -> io::Result<()> {
        self.inherit_ignored(old, |tree, was| {
            let (step, _) = jobs.iter().find(|(_, job)| job.step == *was)?;
            // A tree is named by a step around its users, or by the run.
            let levels = was.and_ancestors().position(|outer| outer == *tree).filter(|_| *tree != StepId::RUN);
            Some((levels.and_then(|levels| step.and_ancestors().nth(levels)).unwrap_or(StepId::RUN), step.clone()))
        })
    }

    /// `place` gives the new tree and step for an old tree and step, if their files are to be taken over.
    fn inherit_ignored(
        &self,
        old: &RunDir,
        place: impl Fn(&StepId, &StepId) -> Option<(StepId, StepId)>,
    ) -> io::Result<()> {
        for (old_tree, old_files) in old.ignored()? {
            let mut taken: BTreeMap<StepId, Vec<IgnoredFile>> = BTreeMap::new();
            for file in old_files {
                if let Some((tree, step)) = place(&old_tree, &file.step) {
                    taken.entry(tree).or_default().push(IgnoredFile { step, ..file });
                }
            }
            for (tree, new) in taken {
                let written: Vec<PathBuf> = new.iter().map(|file| file.path.clone()).collect();
                let mut files = self.ignored_in(&tree)?;
                files.retain(|file| !written.contains(&file.path));
                files.extend(new);
                self.keep_ignored(&tree, &files, &old.ignored_dir(&old_tree), &written)?;
            }
        }
        Ok(())
    }
}
