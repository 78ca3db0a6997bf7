//! Decides for each task of a backlog whether it starts, and if not, why.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use serde::Serialize;

use super::source::{History, Source};
use crate::backlog::{State, Task};
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::text::short;
use crate::ops::Context;
use crate::store::{Standing, StoredWork};

/// Why a task is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotATask,
    /// It is an issue that nobody with write access has written or labelled.
    Untrusted,
    Done,
    /// Its source says not to start it.
    Held,
    Landed,
    Reverted,
    HasWork,
    Dismissed,
    /// A task that it waits for is not to start.
    Waiting,
    /// `--only` or `--limit` leaves it out.
    NotChosen,
}

/// What is to become of one task.
pub(super) enum Fate {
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
    pub(super) fn fate(
        &self,
        context: &Context,
        task: &Task,
        work: Option<&StoredWork>,
        history: &History,
        is_named: bool,
    ) -> Fate {
        // A rebase gives a commit another id, and its revert still names the old one.
        let first_id = work.and_then(|work| work.record.landings.first()).map(|landed| landed.commit.as_str());
        let is_reverted =
            |commit: &str| [commit].into_iter().chain(first_id).any(|id| history.reverts.of(id).is_some());
        let has_landed = |commit: &str| match is_reverted(commit) {
            true => Fate::Left(Cause::Reverted, format!("it has landed as {}, which was reverted", short(commit))),
            false => Fate::Settled(Cause::Landed, format!("it has landed as {}", short(commit))),
        };
        match &task.state {
            State::Done => return Fate::Settled(Cause::Done, "it is done".into()),
            State::Held(word) => return Fate::Left(Cause::Held, format!("it is {word}")),
            State::Open => {}
        }
        // An id may be used again for another task, as in each new prd.json.
        if let Some(commit) =
            history.landed.get(&task.id).into_iter().flatten().find(|commit| commit.names(&task.title))
        {
            return has_landed(&commit.id);
        }
        let Some(work) = work else {
            return match self.issues.as_ref().and_then(|issues| issues.taken.get(&task.id)).filter(|_| !is_named) {
                Some(url) => Fate::Left(
                    Cause::HasWork,
                    format!("{url} is to close it; --only {} starts it too", task.id.trim_start_matches('#')),
                ),
                None => Fate::Starts { replaces: None },
            };
        };
        if let Some(commit) = work.record.landings.iter().rev().find_map(|landed| self.commit_of(context, landed)) {
            return has_landed(&commit);
        }
        let id = work.id.clone();
        let is_reopened = work.record.dismissal.as_ref().is_some_and(|dismissal| dismissal.is_withdrawn);
        let is_dismissed = work.record.dismissal.is_some() || work.head_run().is_none();
        match work.standing(self.branch.as_deref()) {
            // Those that wait for it then start from the commit that merged it, which the checkout may lack.
            Standing::Merged(merge) => Fate::HasWork(Cause::Landed, format!("it was merged, as {}", merge.url), id),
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
            _ => {
                let head = work.head_run().and_then(|head| head.plan_as_submitted().ok());
                let is_taken_along =
                    head.is_some_and(|plan| plan.work.landing.is_some_and(|it| Some(it.onto) == self.branch));
                let way_on = match &self.branch {
                    Some(branch) if !is_taken_along => format!("; `cohort land {id}` lands that on {branch}"),
                    Some(_) | None => String::new(),
                };
                Fate::HasWork(Cause::HasWork, format!("it has work already, in the run {id}{way_on}"), id)
            }
        }
    }

    /// Leaves out the tasks that wait for one which will not start, and those past the `limit`.
    pub(super) fn narrow(
        &self,
        fates: &mut [Fate],
        only: &HashSet<usize>,
        limit: Option<usize>,
        is_exempt: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let tasks = &self.backlog.tasks;
        let mut room = limit.unwrap_or(usize::MAX);
        for index in in_order_of_start(self) {
            if !matches!(fates[index], Fate::Starts { .. }) {
                continue;
            }
            let task = &tasks[index];
            let obstacle = self.awaited(task).find_map(|other| match &fates[other] {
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
                None if is_exempt(index) => continue,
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
}

impl Fate {
    pub(super) fn is_chosen(&self) -> bool {
        matches!(self, Fate::Starts { .. } | Fate::Repeated(_))
    }
}

/// The source's own order, but with each open task after all that it waits for.
fn in_order_of_start(source: &Source) -> Vec<usize> {
    let tasks = &source.backlog.tasks;
    let mut unmet = vec![0; tasks.len()];
    let mut dependants = vec![Vec::new(); tasks.len()];
    for (index, task) in tasks.iter().enumerate().filter(|(_, task)| task.state == State::Open) {
        for other in source.awaited(task) {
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
