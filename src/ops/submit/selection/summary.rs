//! What a submit has understood of a backlog, for each face to show.

use serde::Serialize;

use super::fate::{Cause, Fate};
use super::source::Source;
use crate::backlog::{State, Task};
use crate::model::backlog::Format;
use crate::ops::submit::tasks::NewTask;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub source: String,
    pub format: Format,
    pub open: usize,
    pub done: usize,
    /// How many of the open tasks wait for others.
    pub waiting: usize,
    pub tasks: Vec<ChosenTask>,
    pub passed_over: Vec<PassedOver>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChosenTask {
    pub id: String,
    pub title: String,
    pub text: String,
    /// The ids of the unfinished tasks that it waits for.
    pub after: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PassedOver {
    pub id: String,
    pub title: String,
    pub cause: Cause,
    pub why: String,
}

impl Source {
    pub(super) fn summary(&self, fates: &[Fate], new: &[NewTask]) -> Summary {
        let all = || self.backlog.tasks.iter().zip(fates);
        let open = || all().filter(|(task, fate)| task.state == State::Open && !matches!(fate, Fate::Settled(..)));
        let waits = |task: &Task| self.awaited(task).any(|other| !matches!(fates[other], Fate::Settled(..)));
        let chosen = all().filter(|(_, fate)| fate.is_chosen()).zip(new).map(|((task, _), new)| ChosenTask {
            id: task.id.clone(),
            title: task.title.clone(),
            text: task.text.clone(),
            after: new.after.iter().map(|(id, _)| id.clone()).collect(),
        });
        let left = all().filter_map(|(task, fate)| {
            let (Fate::Settled(cause, why) | Fate::HasWork(cause, why, _) | Fate::Left(cause, why)) = fate else {
                return None;
            };
            Some(PassedOver { id: task.id.clone(), title: task.title.clone(), cause: *cause, why: why.clone() })
        });
        let no_tasks = self.backlog.passed_over.iter().map(|it| PassedOver {
            id: it.id.clone(),
            title: it.title.clone(),
            cause: Cause::NotATask,
            why: it.why.clone(),
        });
        let untrusted = self.issues.iter().flat_map(|issues| &issues.untrusted).map(|it| PassedOver {
            id: it.id.clone(),
            title: it.title.clone(),
            cause: Cause::Untrusted,
            why: it.why.clone(),
        });
        Summary {
            source: self.name.clone(),
            format: self.backlog.format,
            open: open().count(),
            done: fates.iter().filter(|fate| matches!(fate, Fate::Settled(..))).count(),
            waiting: open().filter(|(task, _)| waits(task)).count(),
            tasks: chosen.collect(),
            passed_over: untrusted.chain(left).chain(no_tasks).collect(),
        }
    }
}
