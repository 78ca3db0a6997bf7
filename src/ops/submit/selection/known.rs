//! Finds the work that earlier submits have given the tasks of a backlog.

use std::collections::HashMap;

use runner::sandbox::real;

use super::source::Source;
use crate::backlog::{Drift, Task};
use crate::model::backlog::{BacklogTask, Format, Locator, StartedTask};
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
    /// The task is a section, and has open boxes that the work was not given.
    pub has_grown: bool,
}

impl Source {
    /// By the index of each task that has had work.
    pub(super) fn known_work(&self, context: &Context, entries: &[StartedTask]) -> Result<HashMap<usize, Known>> {
        // Where two entries fit a task equally well, the later one is its own.
        let locators: Vec<Vec<Locator>> = entries.iter().rev().map(|entry| self.locators_of(entry)).collect();
        let mut found = self.backlog.find_all(&locators.iter().flatten().collect::<Vec<_>>()).into_iter();
        let mut known = HashMap::new();
        for ((number, entry), locators) in entries.iter().enumerate().rev().zip(&locators) {
            let mut places: Vec<(usize, Drift)> = found.by_ref().take(locators.len()).flatten().collect();
            let by_id = self.place_of(&entry.id);
            match &entry.locator {
                None => places.extend(by_id.map(|index| (index, Drift::Same))),
                Some(old) if places.is_empty() && is_plain_spec(old) => {
                    places.extend(by_id.map(|index| (index, Drift::Reworded)))
                }
                Some(_) => {}
            }
            for (index, drift) in places {
                let task = &self.backlog.tasks[index];
                let work = context.home.work(&entry.work)?;
                if drift != Drift::Reworded || self.covers_new_words(context, entry, &work, task) {
                    let boxes = |locator: Option<&Locator>| locator.map_or(0, |it| it.signatures.len());
                    let has_grown = self.backlog.format == Format::Sections
                        && boxes(task.locator()) > boxes(entry.locator.as_ref());
                    known.entry(index).or_insert(Known { entry: number, work, has_grown });
                }
            }
        }
        Ok(known)
    }

    /// A section that is read box by box now has a locator for each.
    fn locators_of(&self, entry: &StartedTask) -> Vec<Locator> {
        match &entry.locator {
            Some(whole) if whole.format == Format::Sections && self.backlog.format != Format::Sections => {
                let boxes = whole.signatures.iter().map(|signature| vec![signature.clone()]);
                boxes.map(|signatures| Locator { signatures, dialect: whole.dialect.clone(), ..*whole }).collect()
            }
            own => Vec::from_iter(own.clone()),
        }
    }

    /// Whether `work` is still that of `task`, which has other words than were submitted. A task that only resembles a
    /// finished one is a new task. Ids are used again, as in each new prd.json.
    fn covers_new_words(&self, context: &Context, entry: &StartedTask, work: &StoredWork, task: &Task) -> bool {
        let Some(old) = &entry.locator else { return true };
        if let Some(landed) = work.record.landings.last() {
            // Such a spec stays open for ever, and the new words may be its own agent's.
            let is_agents = |file| is_plain_spec(old) && self.is_as_landed(context, &real(file), landed);
            let is_approved = |change: &TaskChange| *change == TaskChange::Reworded(self.backlog.wording(old));
            return task.file().is_some_and(is_agents) || work.record.approved_task_changes.iter().any(is_approved);
        }
        let is_done = match query::work::status(context, work) {
            Some(status) => status.state == WorkState::Applied,
            None => matches!(work.standing(None), Standing::Complete(_)),
        };
        if is_done || work.record.replacement == Some(Replacement::DoneByHand) {
            // An agent that has no worktree may have written in the backlog itself.
            let title = |locator: &Locator| locator.signatures.first().map(|first| first.digests.title.clone());
            return is_plain_spec(old) || task.locator().is_none_or(|new| title(new) == title(old));
        }
        task.id == entry.id || work.record.dismissal.is_none() && work.head_run().is_some()
    }
}

fn is_plain_spec(locator: &Locator) -> bool {
    locator.has_no_status && locator.format == Format::Folder
}

/// The entry of a source's record for `task`.
pub fn entry_of(task: &BacklogTask, work: &RunId, read_by: Option<String>) -> StartedTask {
    let locator = task.tick.as_ref().and_then(|tick| tick.locator()).cloned();
    StartedTask { id: task.id.clone(), work: work.clone(), locator, read_by }
}
