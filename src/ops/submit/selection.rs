//! Chooses the tasks of a backlog that are to start: those that are open, and have had no work yet.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use runner::digest;
use runner::sandbox::real;
use serde::Serialize;
use serde_json::json;

use super::tasks::{Awaited, NewTask};
use super::{landing, validate};
use crate::backlog::{self, Backlog, Drift, State, Task};
use crate::model::backlog::{BacklogTask, Format, Locator, SourceRecord, StartedTask, Tick};
use crate::model::error::{Error, Result, suggest};
use crate::model::hint::hint;
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::spec::{Options, RunSpec};
use crate::model::work::{ConcernKind, Replacement};
use crate::ops::Context;
use crate::reconcile;
use crate::store::{Standing, StoredWork};
use crate::worktree::{Git, checkout, trailers};

/// By the id of a task, a run of it that has not ended. A source that has no record cannot know of those itself.
pub type BusyTasks = HashMap<String, RunId>;

/// A backlog that has been read.
pub struct Source {
    /// Its path from the top of its repository, or else its file name.
    name: String,
    backlog: Backlog,
    /// What its record is stored under. A plain list has none, unless a key stands for it.
    pub key: Option<String>,
    /// The top of the checkout that its tasks work in, and the branch that they land on.
    top: Option<PathBuf>,
    branch: Option<String>,
    /// The branch that is checked out there.
    read_on: Option<String>,
}

/// What a submit has understood of its source.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotATask,
    Done,
    /// Its source says not to start it.
    Held,
    Landed,
    HasWork,
    Dismissed,
    /// A task that it waits for is not to start.
    Waiting,
    /// `--only` or `--limit` leaves it out.
    NotChosen,
}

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

/// What is to become of one task.
enum Fate {
    /// It needs nothing more, so nothing waits for it.
    Settled(Cause, String),
    /// Others can wait for this work of an earlier submit.
    HasWork(Cause, String, RunId),
    /// Nothing that waits for it can start.
    Left(Cause, String),
    Starts {
        replaces: Option<RunId>,
    },
    /// Its key will find this run again.
    Repeated(RunId),
}

impl Source {
    pub fn read(context: &Context, path: &Path, options: &Options) -> Result<Source> {
        let cwd = validate::directory(context, options.cwd.as_deref())?;
        // A confined caller's directory may be any repository that it has made, so git is not run there.
        let located =
            if context.bounds.is_some() { None } else { checkout::locate(&Git::new(&context.environ, &cwd)).ok() };
        let (top, repository) = located.unzip();
        let is_stdin = path.as_os_str() == "-";
        // A pipe has a name that means something else each time.
        let file = (!is_stdin && (path.is_file() || path.is_dir())).then(|| real(path));
        let inner = file.as_ref().zip(top.as_ref()).and_then(|(file, top)| file.strip_prefix(top).ok());
        let name = match (inner, &file) {
            (Some(inner), _) if inner.as_os_str().is_empty() => ".".into(),
            (Some(inner), _) => inner.to_string_lossy().into_owned(),
            (None, Some(file)) => file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            (None, None) => "stdin".into(),
        };
        let files = &*context.files;
        let mut backlog =
            backlog::read(&backlog::Source { files, path, name: &name, by: options.by, in_order: options.in_order })?;
        let confined_caller = context.bounds.as_ref().map(|_| context.caller());
        if confined_caller.is_some() {
            backlog.tasks.iter_mut().for_each(|task| task.tick = None);
        }
        let identity = match (&options.key, inner) {
            (_, Some(_)) if backlog.records_done => Some(json!(name)),
            _ if backlog.records_done => {
                Some(json!([file.as_ref().map(|file| file.to_string_lossy()), backlog.format]))
            }
            (key, _) => key.as_ref().map(|key| json!({"key": key, "cwd": cwd})),
        };
        let scope = repository.unwrap_or(cwd);
        let key = identity.map(|identity| json!([scope.to_string_lossy(), identity, confined_caller]).to_string());
        let branch = match &top {
            Some(top) if options.land => {
                Some(landing::branch(&Git::new(&context.environ, top), options.onto.as_deref())?)
            }
            Some(_) | None => None,
        };
        let read_on = top.as_ref().and_then(|top| checkout::branch(&Git::new(&context.environ, top)));
        Ok(Source { read_on, name, key: key.map(|key| digest::of_bytes(key.as_bytes())), backlog, top, branch })
    }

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

    /// The commits that say they have landed a task of this source, by that task's id.
    fn landed_by_trailer(&self, context: &Context) -> Result<HashMap<String, Vec<trailers::Commit>>> {
        let Some(top) = self.top.as_ref().filter(|_| self.key.is_some()) else { return Ok(HashMap::new()) };
        Ok(trailers::landed_tasks(&Git::new(&context.environ, top), self.branch.as_deref(), &self.name)?)
    }

    /// Whether the branch that the tasks start from has `commit`.
    fn has_commit(&self, context: &Context, commit: &str) -> bool {
        let tip = self.branch.as_ref().map_or("HEAD".into(), |name| format!("refs/heads/{name}"));
        self.top.as_ref().is_some_and(|top| Git::new(&context.environ, top).is_ancestor(commit, &tip).unwrap_or(false))
    }

    fn fate(
        &self,
        context: &Context,
        task: &Task,
        work: Option<&StoredWork>,
        landed: &HashMap<String, Vec<trailers::Commit>>,
        is_named: bool,
    ) -> Fate {
        let has_landed = |commit: &str| Fate::Settled(Cause::Landed, format!("it has landed as {}", short(commit)));
        match &task.state {
            State::Done => return Fate::Settled(Cause::Done, "it is done".into()),
            State::Held(word) => return Fate::Left(Cause::Held, format!("it is {word}")),
            State::Open => {}
        }
        // An id may be used again for another task, as in each new prd.json.
        if let Some(commit) = landed.get(&task.id).into_iter().flatten().find(|commit| commit.names(&task.title)) {
            return has_landed(&commit.id);
        }
        let Some(work) = work else { return Fate::Starts { replaces: None } };
        if let Some(landing) = work.record.landings.iter().rfind(|landing| self.has_commit(context, &landing.commit)) {
            return has_landed(&landing.commit);
        }
        let id = work.id.clone();
        let is_reopened = work.record.dismissal.as_ref().is_some_and(|dismissal| dismissal.is_for_closed_task);
        let is_dismissed = work.record.dismissal.is_some() || work.head_run().is_none();
        match work.standing(self.branch.as_deref()) {
            _ if is_dismissed && is_named || is_reopened => Fate::Starts { replaces: Some(id) },
            Standing::Landed(landing) => {
                let way_on = if is_dismissed {
                    format!("--only {} starts it again", task.id)
                } else {
                    format!("`cohort land {id}` lands it again")
                };
                Fate::Left(
                    Cause::HasWork,
                    format!("it has landed as {}, which the branch lacks now; {way_on}", short(&landing.commit)),
                )
            }
            _ if !self.backlog.records_done && work.version().has_run(&id) => Fate::Repeated(id),
            _ if is_dismissed => {
                let why = format!("its work {id} was dismissed or removed; --only {} starts it again", task.id);
                Fate::HasWork(Cause::Dismissed, why, id)
            }
            _ => Fate::HasWork(Cause::HasWork, format!("it has work already, in the run {id}"), id),
        }
    }

    /// Leaves out the tasks that wait for one which will not start, and those past the `limit`.
    fn narrow(
        &self,
        fates: &mut [Fate],
        places: &HashMap<&str, usize>,
        only: &HashSet<usize>,
        limit: Option<usize>,
    ) -> Result<()> {
        let tasks = &self.backlog.tasks;
        let mut room = limit.unwrap_or(usize::MAX);
        for index in in_order_of_start(tasks, places) {
            if !matches!(fates[index], Fate::Starts { .. }) {
                continue;
            }
            let task = &tasks[index];
            let obstacle = awaited(task, places).find_map(|other| match &fates[other] {
                Fate::Left(cause, why) => Some((&tasks[other].id, *cause, why)),
                _ => None,
            });
            fates[index] = match obstacle {
                Some((other, Cause::NotChosen, _)) if only.contains(&index) && room > 0 => {
                    return Err(Error::new(format!(
                        "the task {} waits for {other}, which is open and has no work",
                        task.id
                    ))
                    .hint(hint![format!("add {other} to "), SpecOption::Only]));
                }
                _ if room == 0 => Fate::Left(Cause::NotChosen, "it is past --limit".into()),
                Some((other, ..)) => Fate::Left(Cause::Waiting, format!("it waits for {other}, which is not to start")),
                None => {
                    room -= 1;
                    continue;
                }
            };
        }
        Ok(())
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

    fn summary(&self, fates: &[Fate], places: &HashMap<&str, usize>, new: &[NewTask]) -> Summary {
        let all = || self.backlog.tasks.iter().zip(fates);
        let open = || all().filter(|(task, fate)| task.state == State::Open && !matches!(fate, Fate::Settled(..)));
        let waits = |task: &Task| awaited(task, places).any(|other| !matches!(fates[other], Fate::Settled(..)));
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
        Summary {
            source: self.name.clone(),
            format: self.backlog.format,
            open: open().count(),
            done: fates.iter().filter(|fate| matches!(fate, Fate::Settled(..))).count(),
            waiting: open().filter(|(task, _)| waits(task)).count(),
            tasks: chosen.collect(),
            passed_over: left.chain(no_tasks).collect(),
        }
    }
}

impl Fate {
    fn is_chosen(&self) -> bool {
        matches!(self, Fate::Starts { .. } | Fate::Repeated(_))
    }
}

fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

fn awaited<'a>(task: &'a Task, places: &'a HashMap<&str, usize>) -> impl Iterator<Item = usize> + 'a {
    task.after.iter().filter_map(|id| places.get(id.as_str()).copied())
}

/// The source's own order, but with each open task after all that it waits for.
fn in_order_of_start(tasks: &[Task], places: &HashMap<&str, usize>) -> Vec<usize> {
    let mut unmet = vec![0; tasks.len()];
    let mut dependants = vec![Vec::new(); tasks.len()];
    for (index, task) in tasks.iter().enumerate().filter(|(_, task)| task.state == State::Open) {
        for other in awaited(task, places) {
            unmet[index] += 1;
            dependants[other].push(index);
        }
    }
    let mut ready: BinaryHeap<Reverse<usize>> =
        (0..tasks.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &dependant in &dependants[index] {
            unmet[dependant] -= 1;
            if unmet[dependant] == 0 {
                ready.push(Reverse(dependant));
            }
        }
    }
    order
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
