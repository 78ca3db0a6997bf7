//! What a new reading of a backlog means for the work that earlier submits have given its tasks.

use std::collections::{HashMap, HashSet};
use std::io;

use super::fate::{Cause, Fate};
use super::known::Known;
use super::source::Source;
use crate::backlog::State;
use crate::model::id::RunId;
use crate::model::outcome::State as RunState;
use crate::model::work::{ConcernKind, Replacement, WorkRecord};
use crate::ops::Context;
use crate::reconcile;
use crate::store::{Home, RunDir, Standing, StoredWork};

#[derive(Default)]
pub struct Updates {
    /// The runs that have not started, and whose tasks have other dependencies now.
    replaced: Vec<RunDir>,
    others: Vec<(RunId, Update)>,
}

enum Update {
    /// A person has marked its task as done. With its last run, if that has not started or has come to nothing.
    DoneByHand(Option<RunDir>),
    /// It has landed on another branch as this commit, which the tasks' own branch has got since.
    Merged { branch: String, commit: String },
    /// Its task is not done, whatever an earlier reading has said.
    Open,
}

/// The first run of `work`, if that is waiting to start.
fn unstarted(work: &StoredWork) -> Option<RunDir> {
    let (run, _) = work.unfinished()?;
    (*run.id() == work.id && run.load().ok()?.is_yet_to_start()).then_some(run)
}

/// The work of each task that the unfinished run of `work` was submitted to wait for, and whether that is done.
fn dependencies_of(home: &Home, work: &StoredWork, in_order: bool) -> Option<HashMap<RunId, bool>> {
    let (run, _) = work.unfinished()?;
    // A command that leaves `--in-order` out says nothing of an order that an earlier one has asked for.
    let start = run.plan_as_submitted().ok()?.start.filter(|start| start.in_order == in_order)?;
    let progress = |work: StoredWork| {
        let standing = work.standing(start.branch());
        (
            work.id,
            matches!(standing, Standing::Landed(_) | Standing::Merged(_) | Standing::DoneByHand | Standing::Dropped),
        )
    };
    let of_tasks = start.dependencies.iter().filter(|dependency| dependency.task.is_some());
    of_tasks.map(|dependency| home.current_work(&dependency.work).ok().map(progress)).collect()
}

impl Source {
    /// By the index of its task, each run that is waiting to start, and for other tasks than its source names now.
    pub(super) fn with_other_dependencies(
        &self,
        home: &Home,
        known: &HashMap<usize, Known>,
        fates: &[Fate],
        in_order: bool,
    ) -> HashMap<usize, RunDir> {
        let is_settled = |index: &usize| matches!(fates[*index], Fate::Settled(..));
        let settled: HashSet<&RunId> =
            known.iter().filter(|(index, _)| is_settled(index)).map(|(_, it)| &it.work.id).collect();
        let has_changed = |&index: &usize| {
            let Some(waited_for) = dependencies_of(home, &known[&index].work, in_order) else { return false };
            let open = self.awaited(&self.backlog.tasks[index]).filter(|other| !is_settled(other));
            let wanted: Option<HashSet<&RunId>> =
                open.map(|other| Some(&known.get(&other).filter(|it| !it.has_grown)?.work.id)).collect();
            let is_same = wanted.is_some_and(|wanted| {
                let is_covered =
                    |(id, is_done): (&RunId, &bool)| *is_done || settled.contains(id) || wanted.contains(id);
                wanted.iter().all(|id| waited_for.contains_key(id)) && waited_for.iter().all(is_covered)
            });
            (!is_same || known[&index].has_grown) && self.speaks_for(&known[&index].work)
        };
        let has_work =
            |index: &usize| matches!(fates[*index], Fate::HasWork(Cause::HasWork, ..) | Fate::Left(Cause::HasWork, _));
        known
            .keys()
            .copied()
            .filter(has_work)
            .filter(has_changed)
            .filter_map(|index| Some((index, unstarted(&known[&index].work)?)))
            .collect()
    }

    pub(super) fn updates(
        &self,
        context: &Context,
        known: &HashMap<usize, Known>,
        fates: &[Fate],
        mut outdated: HashMap<usize, RunDir>,
    ) -> Updates {
        let mut updates = Updates::default();
        for (&index, Known { work, .. }) in known {
            // Even if its task is not to start now, because of what it waits for, it must not start in its old run.
            if let Some(run) = outdated.remove(&index) {
                updates.replaced.push(run);
                continue;
            }
            let update = match (&fates[index], &self.backlog.tasks[index].state) {
                (Fate::Starts { .. }, _) => {
                    updates.replaced.extend(unstarted(work));
                    None
                }
                _ if !work.record.landings.is_empty() => self.merged(context, work),
                _ if work.record.merged.is_some() || !self.speaks_for(work) => None,
                (_, State::Done) if work.record.replacement == Some(Replacement::DoneByHand) => None,
                (_, State::Done) => match (unstarted(work), work.standing(None)) {
                    (Some(run), _) | (None, Standing::Stopped(run, RunState::Failed | RunState::Cancelled)) => {
                        Some(Update::DoneByHand(Some(run)))
                    }
                    // The landing asks a person about work that is under way.
                    (None, Standing::Working) => None,
                    (None, _) => Some(Update::DoneByHand(None)),
                },
                (_, State::Open | State::Held(_)) => Some(Update::Open),
            };
            updates.others.extend(update.map(|update| (work.id.clone(), update)));
        }
        updates
    }

    fn merged(&self, context: &Context, work: &StoredWork) -> Option<Update> {
        let branch = self.branch.clone()?;
        if matches!(work.standing(Some(&branch)), Standing::Landed(_)) {
            return None;
        }
        let landing = work.record.landings.iter().rfind(|landing| self.commit_of(context, landing).is_some())?;
        Some(Update::Merged { branch, commit: landing.commit.clone() })
    }
}

impl Updates {
    /// Lets the earlier work go on as far as the source now allows.
    pub fn apply(self, home: &Home) -> io::Result<()> {
        // These go first, or the updates below could release them.
        for run in &self.replaced {
            reconcile::withdraw(run, "its task was given other dependencies before it had started".into(), None)?;
        }
        let mut withdrawn = self.replaced;
        for (id, update) in &self.others {
            match update {
                Update::DoneByHand(Some(run)) => {
                    let why = "its task was ticked by hand";
                    reconcile::withdraw(run, why.into(), Some(Replacement::DoneByHand))?;
                    withdrawn.push(run.clone());
                }
                Update::DoneByHand(None) => {
                    home.update_work(id, |it| it.replacement = Some(Replacement::DoneByHand))?
                }
                Update::Merged { branch, commit } => home.update_work(id, |it| it.note_merged_into(branch, commit))?,
                Update::Open => home.update_work(id, reopen)?,
            }
        }
        for run in &withdrawn {
            run.ring();
            reconcile::repaired(run);
        }
        self.others.iter().try_for_each(|(id, _)| reconcile::wake_work_waiters(home, id))
    }
}

fn reopen(record: &mut WorkRecord) {
    record.replacement.take_if(|it| matches!(it, Replacement::DoneByHand | Replacement::Dropped));
    // What was in the landing's way was not in the work, and may be gone.
    let kind = record.left_out.as_ref().map(|left_out| left_out.concern.kind);
    if matches!(kind, Some(ConcernKind::Uncommitted | ConcernKind::Setup | ConcernKind::Landing | ConcernKind::Task)) {
        record.deferral = None;
    }
}
