//! Chooses the tasks of a backlog that are to start: those that are open, and have had no work yet.

mod fate;
mod known;
mod source;
mod summary;
mod updates;

use std::collections::{HashMap, HashSet};

use runner::sandbox::real;

pub use self::fate::Cause;
use self::fate::Fate;
pub use self::known::entry_of;
pub use self::source::Source;
pub use self::summary::{PassedOver, Summary};
use self::updates::Updates;
use super::tasks::{Awaited, NewTask};
use crate::backlog::Task;
use crate::model::backlog::{BacklogTask, SourceRecord, StartedTask, Tick};
use crate::model::batch::EarlierWork;
use crate::model::error::{Error, Result, suggest};
use crate::model::id::RunId;
use crate::model::spec::Options;
use crate::ops::Context;

/// By the id of a task, a run of it that has not ended. A source that has no record cannot know of those itself.
pub type BusyTasks = HashMap<String, RunId>;

pub struct Selection {
    pub summary: Summary,
    pub tasks: Vec<NewTask>,
    /// The source's record, less the tasks that are to start.
    pub record: SourceRecord,
    pub earlier: EarlierWork,
    pub updates: Updates,
}

impl Source {
    /// This writes nothing. `reader` is the name of the target, if that can only read.
    pub fn select(
        &self,
        context: &Context,
        options: &Options,
        reader: Option<String>,
        busy: &BusyTasks,
    ) -> Result<Selection> {
        let only = self.named(&options.only)?;
        let record = self.record(&context.home)?;
        let counts = |entry: &StartedTask| entry.read_by.is_none() || entry.read_by == reader;
        let (entries, of_other_readers): (Vec<_>, Vec<_>) = record.tasks.into_iter().partition(counts);
        let known = self.known_work(context, &entries)?;
        let history = self.history(context)?;
        let undone = self.open_on_branch(context)?;
        let is_left_out = |index: usize| !only.is_empty() && !only.contains(&index);

        let mut fates = Vec::new();
        for (index, task) in self.backlog.tasks.iter().enumerate() {
            let own = known.get(&index);
            fates.push(match self.fate(context, task, own.map(|own| &own.work), &history, only.contains(&index)) {
                Fate::HasWork(Cause::HasWork, why, _) if own.is_some_and(|own| own.has_grown) => {
                    Fate::Left(Cause::HasWork, format!("{why}; its new boxes start once that is done"))
                }
                Fate::Settled(Cause::Done, _) if undone.contains(&index) => {
                    let branch = self.branch.as_deref().unwrap_or_default();
                    Fate::Left(Cause::Held, format!("it is done here, and open on {branch}"))
                }
                Fate::Starts { .. } | Fate::Repeated(_) if is_left_out(index) => {
                    Fate::Left(Cause::NotChosen, "it is not among --only".into())
                }
                Fate::Starts { .. } if self.key.is_none() && busy.contains_key(&task.id) => {
                    Fate::Left(Cause::HasWork, format!("its last run, {}, has not ended", busy[&task.id]))
                }
                fate => fate,
            });
        }
        // A reader's submit leaves the runs of agents that edit as they are.
        let outdated = match reader {
            None => self.with_other_dependencies(&context.home, &known, &fates, options.in_order),
            Some(_) => HashMap::new(),
        };
        // These have been chosen before, so neither `--only` nor `--limit` applies to them.
        for index in outdated.keys() {
            fates[*index] = Fate::Starts { replaces: Some(known[index].work.id.clone()) };
        }
        self.narrow(&mut fates, &only, options.limit, |index| outdated.contains_key(&index))?;

        let started: HashSet<usize> =
            known.iter().filter(|(index, _)| fates[**index].is_chosen()).map(|(_, known)| known.entry).collect();
        let kept = entries.into_iter().enumerate().filter(|(entry, _)| !started.contains(entry));
        let earlier = fates.iter().enumerate().filter_map(|(index, fate)| match fate {
            Fate::HasWork(Cause::HasWork, ..) | Fate::Left(Cause::HasWork, _) => {
                Some(known.get(&index)?.work.id.clone())
            }
            _ => None,
        });
        let tasks = self.new_tasks(&fates);
        Ok(Selection {
            summary: self.summary(&fates, &tasks),
            tasks,
            record: SourceRecord { tasks: kept.map(|(_, entry)| entry).chain(of_other_readers).collect() },
            earlier: EarlierWork {
                works: earlier.collect(),
                wanted_on: self.branch.clone(),
                has_stuck_task: fates
                    .iter()
                    .any(|fate| matches!(fate, Fate::Left(Cause::Waiting | Cause::Reverted, _))),
            },
            updates: self.updates(context, &known, &fates, outdated),
        })
    }

    /// The indexes of the tasks that `--only` names.
    fn named(&self, ids: &[String]) -> Result<HashSet<usize>> {
        let tasks = &self.backlog.tasks;
        let find = |id: &String| {
            let is_meant =
                |task: &Task| task.id.trim_start_matches('#').eq_ignore_ascii_case(id.trim_start_matches('#'));
            self.place_of(id).or_else(|| tasks.iter().position(is_meant)).ok_or_else(|| {
                Error::new(format!("{} has no task `{id}`", self.name))
                    .hint(suggest(id, tasks.iter().map(|task| task.id.as_str())))
            })
        };
        ids.iter().map(find).collect()
    }

    fn new_tasks(&self, fates: &[Fate]) -> Vec<NewTask> {
        let tasks = &self.backlog.tasks;
        let chosen: Vec<usize> = (0..tasks.len()).filter(|&index| fates[index].is_chosen()).collect();
        let wait = |other: usize| match &fates[other] {
            Fate::HasWork(_, _, work) => Some((tasks[other].id.clone(), Awaited::Work(work.clone()))),
            _ => Some((tasks[other].id.clone(), Awaited::Task(chosen.binary_search(&other).ok()?))),
        };
        let mut passed_over: HashMap<&str, u32> = HashMap::new();
        let mut new = Vec::new();
        for (task, fate) in tasks.iter().zip(fates) {
            let copies = passed_over.entry(&task.text).or_default();
            if !fate.is_chosen() {
                *copies += 1;
                continue;
            }
            let Task { id, title, text, tick, .. } = task.clone();
            new.push(NewTask {
                text,
                of_backlog: Some(BacklogTask {
                    source: self.name.clone(),
                    format: self.backlog.format,
                    id,
                    title,
                    tick: tick.map(past_links),
                    read_on: self.read_on.clone(),
                    is_issue: self.issues.is_some(),
                }),
                after: self.awaited(task).filter_map(wait).collect(),
                existing: if let Fate::Repeated(run) = fate { Some(run.clone()) } else { None },
                replaces: if let Fate::Starts { replaces } = fate { replaces.clone() } else { None },
                is_keyed: !self.backlog.records_done,
                copies_passed_over: *copies,
            });
        }
        new
    }
}

/// A link may lead into the repository or out of it, and it is the file at its end that gets the tick.
fn past_links(tick: Tick) -> Tick {
    match tick {
        Tick::Edit { file, locator } => Tick::Edit { file: real(&file), locator },
        Tick::Beads { dir, file } => Tick::Beads { dir: real(&dir), file: real(&file) },
    }
}
