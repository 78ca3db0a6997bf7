//! The active and recent runs and all that need a person, kept up to date at little cost for a viewer that looks every second.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::model::batch_progress::BatchProgress;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::plan::Parent;
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::query::overview::{Overview, Scanner, Section};
use crate::ops::query::status;
use crate::ops::upkeep::pools;
use crate::queue::Pool;
use crate::reconcile;
use crate::store::Stamp;

const RECENT: usize = 30;

#[derive(Default)]
pub struct Board {
    statuses: HashMap<RunId, (Option<Stamp>, Status)>,
    active: Option<BTreeSet<RunId>>,
    recent: Vec<RunId>,
    scanner: Scanner,
    pub batches: Vec<BatchProgress>,
    /// The runs that the lines of those stand for.
    folded: HashSet<RunId>,
    /// The runs that need a person, however old.
    pub needy: BTreeSet<RunId>,
    /// Each run with its depth in its tree: running trees first, and newest first.
    pub rows: Vec<(usize, RunId)>,
    pub pools: Vec<Pool>,
}

impl Board {
    /// Reads again only the statuses that have changed, and repairs the runs that should be running.
    ///
    /// The `selected` run stays, so that a dismissal can be taken back.
    pub fn refresh(&mut self, context: &Context, selected: Option<&RunId>) -> Result<()> {
        let home = &context.home;
        let active = Some(BTreeSet::from_iter(home.active()?));
        let mut changed = active != self.active;
        if changed {
            self.recent = status::newest(context)?.take(RECENT).map(|run| run.id().clone()).collect();
            // A run that has just ended stays in view, however old it is.
            self.recent.extend(
                self.statuses
                    .keys()
                    .filter(|id| !active.iter().any(|active| active.contains(id)))
                    .take(RECENT)
                    .cloned(),
            );
            self.active = active;
        }
        let Overview { batches, mut folded, groups } = self.scanner.scan(context, usize::MAX)?;
        folded.retain(|id| Some(id) != selected);
        changed |= folded != self.folded;
        self.folded = folded;
        self.batches = batches;
        let is_needy = |section| !matches!(section, Section::AtWork | Section::Blocked);
        let rows = groups.into_iter().filter(|group| is_needy(group.section)).flat_map(|group| group.rows);
        let needy: BTreeSet<RunId> = rows.map(|row| row.summary.status.run_id).collect();
        changed |= needy != self.needy;
        self.needy = needy;
        let mut known = std::mem::take(&mut self.statuses);
        for id in self.active.iter().flatten().chain(&self.recent).chain(&self.needy).chain(selected) {
            let run = home.run(id);
            let stamp = run.status_stamp();
            if self.statuses.contains_key(id) || stamp.is_none() && !run.exists() {
                continue;
            }
            let entry = known.remove(id).filter(|(seen, _)| *seen == stamp).unwrap_or_else(|| {
                changed = true;
                (stamp, status::observed(&run))
            });
            if entry.1.state == State::Running || entry.1.stale {
                reconcile::repaired(&run);
            }
            self.statuses.insert(id.clone(), entry);
        }
        // The state of an unfinished run's work adds nothing to its row.
        let ended = self.statuses.values_mut().map(|(_, status)| status).filter(|status| status.state.has_ended());
        self.scanner.works.add_to(context, ended);
        if changed || !known.is_empty() {
            self.arrange();
        }
        self.pools = pools::show(context, None)?;
        runner::spawn::reap();
        Ok(())
    }

    /// Gives a run its `work`, which says what can be done with it.
    pub fn add_work(&mut self, context: &Context, id: &RunId) {
        self.scanner.works.add_to(context, self.statuses.get_mut(id).map(|(_, status)| status));
    }

    fn arrange(&mut self) {
        let rank = |state| match state {
            State::Running => 0,
            State::Paused => 1,
            State::Queued => 2,
            State::Complete | State::Failed | State::Cancelled => 3,
        };
        let has_row = |id: &RunId| self.statuses.contains_key(id) && !self.folded.contains(id);
        let mut all: Vec<&Status> = self.statuses().filter(|status| has_row(&status.run_id)).collect();
        // The queue reads in the order that it will start.
        all.sort_by_key(|status| {
            (
                rank(status.state),
                if status.state == State::Queued { status.started_at } else { !status.started_at },
                &status.run_id,
            )
        });
        let mut below: HashMap<Option<&RunId>, Vec<&RunId>> = HashMap::new();
        for status in all.into_iter().rev() {
            let parent = match &status.parent {
                Some(Parent::Run { run_id }) => Some(run_id).filter(|id| has_row(id)),
                Some(Parent::Conversation { .. }) | None => None,
            };
            below.entry(parent).or_default().push(&status.run_id);
        }
        let mut pending: Vec<(usize, &RunId)> = below.remove(&None).into_iter().flatten().map(|id| (0, id)).collect();
        let mut rows = Vec::new();
        while let Some((depth, id)) = pending.pop() {
            rows.push((depth, id.clone()));
            pending.extend(below.remove(&Some(id)).into_iter().flatten().map(|child| (depth + 1, child)));
        }
        self.rows = rows;
    }

    pub fn status(&self, id: &RunId) -> Option<&Status> {
        self.statuses.get(id).map(|(_, status)| status)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.statuses.values().map(|(_, status)| status)
    }
}
