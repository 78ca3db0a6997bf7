//! Chooses the tasks of a backlog that are to start: those that are open, and have had no work yet.

mod fate;
mod source;
mod summary;

use std::collections::{HashMap, HashSet};

use runner::sandbox::real;

pub use self::fate::Cause;
use self::fate::{Fate, awaited};
pub use self::source::Source;
pub use self::summary::{PassedOver, Summary};
use super::tasks::{Awaited, NewTask};
use crate::backlog::{Drift, State, Task};
use crate::model::backlog::{BacklogTask, Locator, SourceRecord, StartedTask, Tick};
use crate::model::error::{Error, Result, suggest};
use crate::model::id::RunId;
use crate::model::spec::RunSpec;
use crate::model::work::{ConcernKind, Replacement};
use crate::ops::Context;
use crate::reconcile;
use crate::store::{Standing, StoredWork};

/// By the id of a task, a run of it that has not ended. A source that has no record cannot know of those itself.
pub type BusyTasks = HashMap<String, RunId>;

pub struct Selection {
    pub summary: Summary,
    pub tasks: Vec<NewTask>,
    /// The source's record, less the tasks that are to start.
    pub record: SourceRecord,
    /// The unsettled work that open tasks have from earlier submits.
    pub earlier: Vec<RunId>,
    /// The work of the tasks that a person has marked as done since.
    done_by_hand: Vec<RunId>,
}

impl Source {
    /// This writes nothing.
    pub fn select(
        &self,
        context: &Context,
        RunSpec { target, options, .. }: &RunSpec,
        busy: &BusyTasks,
    ) -> Result<Selection> {
        let tasks = &self.backlog.tasks;
        let places: HashMap<&str, usize> =
            tasks.iter().enumerate().map(|(index, task)| (task.id.as_str(), index)).collect();
        let only = self.named(&options.only, &places)?;
        let record = self.key.as_ref().map(|key| context.home.source(key)).transpose()?.unwrap_or_default();
        let counts = |entry: &StartedTask| entry.read_by.is_none() || entry.read_by.as_deref() == target.name();
        let (entries, of_other_readers): (Vec<_>, Vec<_>) = record.tasks.into_iter().partition(counts);
        let known = self.match_record(context, &entries, &places)?;
        let landed = self.landed_by_trailer(context)?;

        let mut fates = Vec::new();
        let mut done_by_hand = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let work = known.get(&index).map(|(_, work)| work);
            if task.state == State::Done {
                let is_unlanded = |work: &&StoredWork| {
                    work.record.landings.is_empty()
                        && work.record.replacement.is_none()
                        && !matches!(work.standing(None), Standing::Working)
                };
                done_by_hand.extend(work.filter(is_unlanded).map(|work| work.id.clone()));
            }
            let is_named = only.contains(&index);
            fates.push(match self.fate(context, task, work, &landed, is_named) {
                Fate::Starts { .. } | Fate::Repeated(_) if !only.is_empty() && !is_named => {
                    Fate::Left(Cause::NotChosen, "it is not among --only".into())
                }
                Fate::Starts { .. } if self.key.is_none() && busy.contains_key(&task.id) => {
                    Fate::Left(Cause::HasWork, format!("its last run, {}, has not ended", busy[&task.id]))
                }
                fate => fate,
            });
        }
        self.narrow(&mut fates, &places, &only, options.limit)?;

        let started: HashSet<usize> =
            known.iter().filter(|(index, _)| fates[**index].is_chosen()).map(|(_, (entry, _))| *entry).collect();
        let kept = entries.into_iter().enumerate().filter(|(entry, _)| !started.contains(entry));
        let record = SourceRecord { tasks: kept.map(|(_, entry)| entry).chain(of_other_readers).collect() };
        let earlier = fates.iter().filter_map(|fate| match fate {
            Fate::HasWork(Cause::HasWork, _, work) => Some(work.clone()),
            _ => None,
        });
        let new = self.new_tasks(&fates, &places);
        Ok(Selection {
            summary: self.summary(&fates, &places, &new),
            tasks: new,
            record,
            earlier: earlier.collect(),
            done_by_hand,
        })
    }

    /// The indexes of the tasks that `--only` names.
    fn named(&self, ids: &[String], places: &HashMap<&str, usize>) -> Result<HashSet<usize>> {
        let tasks = &self.backlog.tasks;
        let find = |id: &String| {
            let loosely = || {
                tasks
                    .iter()
                    .position(|task| task.id.trim_start_matches('#').eq_ignore_ascii_case(id.trim_start_matches('#')))
            };
            places.get(id.as_str()).copied().or_else(loosely).ok_or_else(|| {
                Error::new(format!("{} has no task `{id}`", self.name))
                    .hint(suggest(id, tasks.iter().map(|task| task.id.as_str())))
            })
        };
        ids.iter().map(find).collect()
    }

    /// For each task that has had work: its entry in the record, and that work.
    fn match_record(
        &self,
        context: &Context,
        entries: &[StartedTask],
        places: &HashMap<&str, usize>,
    ) -> Result<HashMap<usize, (usize, StoredWork)>> {
        let locators: Vec<&Locator> = entries.iter().filter_map(|entry| entry.locator.as_ref()).collect();
        let mut found = self.backlog.find_all(&locators).into_iter();
        let mut known = HashMap::new();
        for (number, entry) in entries.iter().enumerate() {
            let place = match entry.locator {
                Some(_) => found.next().flatten(),
                None => places.get(entry.id.as_str()).map(|&index| (index, Drift::Same)),
            };
            let Some((index, drift)) = place else { continue };
            let work = context.home.work(&entry.work)?;
            // A task that only resembles a finished one is a new task.
            let is_finished =
                !work.record.landings.is_empty() || work.record.dismissal.is_some() || work.head_run().is_none();
            if !(drift == Drift::Reworded && is_finished && self.backlog.tasks[index].id != entry.id) {
                known.insert(index, (number, work));
            }
        }
        Ok(known)
    }

    fn new_tasks(&self, fates: &[Fate], places: &HashMap<&str, usize>) -> Vec<NewTask> {
        let tasks = &self.backlog.tasks;
        let chosen: Vec<usize> = (0..tasks.len()).filter(|&index| fates[index].is_chosen()).collect();
        let wait = |other: usize| match &fates[other] {
            Fate::HasWork(_, _, work) => Some((tasks[other].id.clone(), Awaited::Work(work.clone()))),
            _ => Some((tasks[other].id.clone(), Awaited::Task(chosen.binary_search(&other).ok()?))),
        };
        let new = |&index: &usize| {
            let task = &tasks[index];
            let Task { id, title, text, tick, .. } = task.clone();
            NewTask {
                text,
                of_backlog: Some(BacklogTask {
                    source: self.name.clone(),
                    format: self.backlog.format,
                    id,
                    title,
                    tick: tick.map(past_links),
                    read_on: self.read_on.clone(),
                }),
                after: awaited(task, places).filter_map(wait).collect(),
                existing: if let Fate::Repeated(run) = &fates[index] { Some(run.clone()) } else { None },
                replaces: if let Fate::Starts { replaces } = &fates[index] { replaces.clone() } else { None },
                is_keyed: !self.backlog.records_done,
            }
        };
        chosen.iter().map(new).collect()
    }
}

impl Selection {
    /// Lets the earlier work go on as far as this reading of the source allows.
    pub fn update_earlier_work(&self, context: &Context) -> Result<()> {
        let home = &context.home;
        for id in &self.done_by_hand {
            home.update_work(id, |record| record.replacement = Some(Replacement::DoneByHand))?;
        }
        for id in &self.earlier {
            home.update_work(id, |record| {
                // The box is open again.
                record.replacement.take_if(|it| *it == Replacement::DoneByHand);
                // What was in the landing's way was not in the work, and may be gone.
                let kind = record.left_out.as_ref().map(|left_out| left_out.concern.kind);
                record.deferral.take_if(|_| matches!(kind, Some(ConcernKind::Uncommitted | ConcernKind::Landing)));
            })?;
        }
        Ok(self.done_by_hand.iter().chain(&self.earlier).try_for_each(|id| reconcile::wake_work_followers(home, id))?)
    }
}

/// A link may lead into the repository or out of it, and it is the file at its end that gets the tick.
fn past_links(tick: Tick) -> Tick {
    match tick {
        Tick::Edit { file, locator } => Tick::Edit { file: real(&file), locator },
        Tick::Beads { dir } => Tick::Beads { dir: real(&dir) },
    }
}

/// The entry of a source's record for `task`.
pub fn entry_of(task: &BacklogTask, work: &RunId, read_by: Option<String>) -> StartedTask {
    let locator = match &task.tick {
        Some(Tick::Edit { locator, .. }) => Some(locator.clone()),
        Some(Tick::Beads { .. }) | None => None,
    };
    StartedTask { id: task.id.clone(), work: work.clone(), locator, read_by }
}
