//! Which landing, if any, has a piece of work in its hands.

use std::collections::{HashMap, HashSet};

use crate::engine::Engine;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::task::Task;
use crate::reconcile;
use crate::store::{Home, Stamp};

/// The pieces of work that live landings name.
#[derive(Default)]
pub struct LiveLandings {
    /// The active runs whose plans have been read.
    read: HashSet<RunId>,
    by_work: HashMap<RunId, Vec<RunId>>,
    /// Each landing as it was last read, with the stamp that its facts had. One may have thousands of steps.
    engines: HashMap<RunId, (Option<Stamp>, Option<Engine>)>,
}

impl LiveLandings {
    pub fn of(&mut self, home: &Home, work: &RunId) -> Result<Option<RunId>> {
        for id in home.active()? {
            if !self.read.contains(&id)
                && let Ok(plan) = home.run(&id).plan_as_submitted()
            {
                for land in plan.workflow.tasks().into_iter().filter_map(Task::land) {
                    self.by_work.entry(land.work_id().clone()).or_default().push(id.clone());
                }
                self.read.insert(id);
            }
        }
        for id in self.by_work.get(work).into_iter().flatten() {
            let landing = home.run(id);
            let stamp = landing.facts_stamp();
            if self.engines.get(id).is_none_or(|(known, _)| *known != stamp) {
                self.engines.insert(id.clone(), (stamp, landing.load().ok()));
            }
            // An automatic landing needs nothing of work that it only watches, or has done with.
            let is_idle =
                |engine: &Engine| engine.plan().workflow.automatic_landing().is_some() && !engine.is_landing(work);
            if !self.engines[id].1.as_ref().is_some_and(is_idle) && reconcile::outcome(&landing).is_none() {
                return Ok(Some(id.clone()));
            }
        }
        Ok(None)
    }
}
