//! The backlogs that have been previewed and not started yet. They are kept only in the server's memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::error::{Error, Result};
use crate::ops::submit::selection::Summary;

/// The oldest makes way for one more than this.
const KEPT: usize = 8;

pub struct Preview {
    /// Those of the form, as it was sent.
    pub fields: BTreeMap<String, String>,
    pub summary: Summary,
    /// A sentence on where the work will go.
    pub destination: String,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Previews(Mutex<VecDeque<(String, Arc<Preview>)>>);

impl Previews {
    /// Returns its id.
    pub fn add(&self, preview: Preview) -> String {
        let id = format!("{:016x}", fastrand::u64(..));
        let mut all = self.all();
        all.push_front((id.clone(), Arc::new(preview)));
        all.truncate(KEPT);
        id
    }

    pub fn get(&self, id: &str) -> Result<Arc<Preview>> {
        self.all().iter().find(|(known, _)| known == id).map(|(_, preview)| preview.clone()).ok_or_else(gone)
    }

    /// Only one caller gets it, so a form that is sent twice starts its tasks once.
    pub fn take(&self, id: &str) -> Result<Arc<Preview>> {
        let mut all = self.all();
        let place = all.iter().position(|(known, _)| known == id);
        place.and_then(|place| all.remove(place)).map(|(_, preview)| preview).ok_or_else(gone)
    }

    fn all(&self) -> MutexGuard<'_, VecDeque<(String, Arc<Preview>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn gone() -> Error {
    Error::new("that preview has been started, or is no longer kept")
        .hint("the Runs page shows what has started, and the Start page makes a new preview")
}
