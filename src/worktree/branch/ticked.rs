//! Puts a task's tick and trailer into a line of commits, and keeps an agent's own ticks out of it.

use std::io;
use std::path::PathBuf;

use super::Line;
use crate::model::backlog::Locator;
use crate::model::fact::Change;
use crate::model::tick::{TaskFile, TaskTrailer};
use crate::worktree::merge::{self, Merged};
use crate::worktree::{record, tasks};

impl<'a> Line<'a> {
    /// Keeps edits to the tasks of this backlog out of the commits that the steps have made.
    pub fn for_backlog(self, task_file: Option<TaskFile>) -> Line<'a> {
        Line { task_file, ..self }
    }

    /// The part of `whole` that ends at `commit`, less its edits to the tasks.
    pub(super) fn part_until(&self, whole: &Change, commit: &str) -> io::Result<Change> {
        let to = self.with_tasks_of(&whole.from, commit)?.unwrap_or_else(|| commit.to_owned());
        Ok(Change { to, ..whole.clone() })
    }

    /// The git tree of `commit` with the tasks of `before`, unless it has those.
    fn with_tasks_of(&self, before: &str, commit: &str) -> io::Result<Option<String>> {
        let Some(file) = &self.task_file else { return Ok(None) };
        Ok(tasks::restore(&self.git, before, commit, file)?.map(|restored| restored.tree))
    }

    /// The tip's git tree, less the tick that one task has gained since `before`. Other edits to the tasks stay.
    pub(super) fn without_tick(&self, before: &str, task: &Locator) -> io::Result<String> {
        let tree = self.git.tree_of(&self.tip)?;
        let Some((file, open)) = self.task_file.as_ref().zip(self.with_tasks_of(before, &self.tip)?) else {
            return Ok(tree);
        };
        let untick = self.between(&tasks::tick(&self.git, &open, &file.path, &[task])?, &open)?;
        Ok(match merge::merge(&self.git, &tree, &[untick])? {
            Merged::Tree(unticked) => unticked,
            Merged::Conflicts(..) => tree,
        })
    }

    /// The record `files` without the ticks that it has gained since `base`.
    pub fn without_ticks(&self, files: &str, base: &str) -> io::Result<String> {
        let Some(tree) = self.with_tasks_of(base, files)? else { return Ok(files.to_owned()) };
        let head = record::head_of(&self.git, self.run, files)?;
        record::make(&self.git, self.run, &tree, &head, &head, "The work, merged")
    }

    /// The backlog's file, if it has gained ticks since `base` and nothing else.
    pub fn only_ticked_since(&self, base: &str) -> io::Result<Option<PathBuf>> {
        let (Some(file), Some(unticked)) = (&self.task_file, self.with_tasks_of(base, &self.tip)?) else {
            return Ok(None);
        };
        Ok((!self.git.differing(base, &unticked)?.contains(&file.path)).then(|| file.path.clone()))
    }

    /// Gives the last commit after `base` the files `tree`, and `trailer`. If there is none, one is made with `message`.
    pub fn amend(&mut self, base: &str, tree: &str, trailer: Option<&TaskTrailer>, message: &str) -> io::Result<()> {
        let with_trailer = |message: &str| trailer.map_or_else(|| message.to_owned(), |it| it.add_to(message));
        self.tip = if self.tip == base {
            self.write(&self.git.for_user(), tree, &[base], &with_trailer(message))?
        } else {
            let parents = self.git.run(&["rev-parse", &format!("{}^@", self.tip)])?;
            let message = with_trailer(&self.git.message_of(&self.tip)?);
            self.rewrite(&self.tip, tree, &parents.lines().collect::<Vec<_>>(), &message)?
        };
        Ok(())
    }
}
