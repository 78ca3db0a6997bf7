//! Reads the source of a submitted task again, as it is now.

use std::path::Path;

use super::read::{Backlog, read};
use super::source::Source;
use super::task::{Drift, State};
use crate::catalog::Files;
use crate::model::backlog::{BacklogTask, Format, Locator, Split, Tick};
use crate::model::plan::{Plan, TASK_SHOWN};
use crate::model::spec;
use crate::model::start::Reworded;

pub struct Reread<'a> {
    backlog: Backlog,
    plan: &'a Plan,
    old: &'a BacklogTask,
    file: &'a Path,
    locator: &'a Locator,
}

impl<'a> Reread<'a> {
    /// `old` is the task of `plan`. `None` if its source could not be submitted as it is now.
    pub fn of(files: &dyn Files, plan: &'a Plan, old: &'a BacklogTask) -> Option<Reread<'a>> {
        let Some(Tick::Edit { file, locator }) = &old.tick else { return None };
        let path = if old.format.is_folder() { file.parent()? } else { file };
        let inner = plan.worktrees.as_ref().and_then(|trees| path.strip_prefix(&trees.checkout).ok());
        let name = inner.map_or(old.source.as_str().into(), Path::to_string_lossy);
        let by = (old.format == Format::Sections).then_some(Split::Section);
        let backlog = read(&Source { files, path, name: &name, by, in_order: false }).ok()?;
        Some(Reread { backlog, plan, old, file, locator })
    }

    fn found(&self) -> Option<(usize, Drift)> {
        self.backlog.find_all(&[self.locator]).pop()?
    }

    /// Whether the task is cancelled or gone, so that others need not wait for it. A source in which an open task still
    /// names a deleted one cannot be read.
    pub fn is_dropped(&self) -> bool {
        let tasks = &self.backlog.tasks;
        let task =
            self.found().map(|(index, _)| &tasks[index]).or_else(|| tasks.iter().find(|it| it.id == self.old.id));
        task.is_none_or(|task| task.state == State::Done)
    }

    /// Present if the task is open, and has other words.
    pub fn reworded(&self) -> Option<Reworded> {
        let (index, Drift::Reworded) = self.found()? else { return None };
        let new = &self.backlog.tasks[index];
        let Some(Tick::Edit { locator, .. }) = new.tick.clone() else { return None };
        Some(Reworded {
            text: spec::wrapped(self.plan.work.template.as_deref(), &new.text),
            task: BacklogTask {
                id: new.id.clone(),
                title: self.plan.secrets.gist(&new.title, TASK_SHOWN),
                tick: Some(Tick::Edit { file: self.file.to_owned(), locator }),
                ..self.old.clone()
            },
        })
    }
}
