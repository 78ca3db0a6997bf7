//! Finds the work that earlier submits have given the tasks of a backlog.

use std::collections::HashMap;

use super::source::Source;
use crate::backlog::{Drift, Task};
use crate::model::backlog::{BacklogTask, Format, Locator, StartedTask, Tick};
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::tick::TaskChange;
use crate::model::work::{Replacement, WorkState};
use crate::ops::{Context, query};
use crate::store::{Standing, StoredWork};

/// A task's latest work.
pub struct Known {
    /// Its place among the entries of the source's record.
    pub entry: usize,
    pub work: StoredWork,
}

impl Source {
    /// By the index of each task that has had work.
    pub(super) fn known_work(&self, context: &Context, entries: &[StartedTask]) -> Result<HashMap<usize, Known>> {
        // Where two entries fit a task equally well, the later one is its own.
        let locators: Vec<&Locator> = entries.iter().rev().filter_map(|entry| entry.locator.as_ref()).collect();
        let mut found = self.backlog.find_all(&locators).into_iter();
        let mut known = HashMap::new();
        for (number, entry) in entries.iter().enumerate().rev() {
            let place = match entry.locator {
                Some(_) => found.next().flatten(),
                None => self.place_of(&entry.id).map(|index| (index, Drift::Same)),
            };
            let Some((index, drift)) = place else { continue };
            let work = context.home.work(&entry.work)?;
            if drift != Drift::Reworded || self.covers_new_words(context, entry, &work, &self.backlog.tasks[index]) {
                known.entry(index).or_insert(Known { entry: number, work });
            }
        }
        Ok(known)
    }

    /// Whether `work` is still that of `task`, which has other words than were submitted. A task that only resembles a
    /// finished one is a new task. Ids are used again, as in each new prd.json.
    fn covers_new_words(&self, context: &Context, entry: &StartedTask, work: &StoredWork, task: &Task) -> bool {
        if !work.record.landings.is_empty() {
            let change = |locator| TaskChange::Reworded(self.backlog.wording(locator));
            return work
                .record
                .approved_task_changes
                .iter()
                .any(|it| entry.locator.as_ref().map(change).as_ref() == Some(it));
        }
        let is_done = match query::work::status(context, work) {
            Some(status) => status.state == WorkState::Applied,
            None => matches!(work.standing(None), Standing::Complete(_)),
        };
        if is_done || work.record.replacement == Some(Replacement::DoneByHand) {
            return false;
        }
        task.id == entry.id || work.record.dismissal.is_none() && work.head_run().is_some()
    }
}

/// The entry of a source's record for `task`.
pub fn entry_of(task: &BacklogTask, work: &RunId, read_by: Option<String>) -> StartedTask {
    let locator = match &task.tick {
        // Such a spec stays open for ever, and its agent may have edited it, so only its id says which it is.
        Some(Tick::Edit { locator, .. }) if locator.has_no_status && task.format == Format::Folder => None,
        Some(Tick::Edit { locator, .. }) => Some(locator.clone()),
        Some(Tick::Beads { .. }) | None => None,
    };
    StartedTask { id: task.id.clone(), work: work.clone(), locator, read_by }
}
