//! What each simulation does for a crash.

use std::sync::Arc;

use crate::engine::{Engine, Surroundings};
use crate::model::Millis;
use crate::model::plan::Plan;

/// The engine that a new supervisor makes of `journal`. It must find the run exactly as the `last` one had it.
pub fn replay(plan: &Arc<Plan>, journal: &[String], last: &Engine, now: Millis) -> Engine {
    let mut engine = Engine::new(plan.clone());
    journal.iter().for_each(|line| engine.apply(serde_json::from_str(line).unwrap()));
    assert_eq!(engine.status(&Surroundings::default()), last.status(&Surroundings::default()));
    assert_eq!(engine.next(now).actions, last.next(now).actions);
    assert_eq!(engine.plan().project, last.plan().project);
    engine
}
