//! What is stored of a schedule.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::model::Millis;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::ops::Context;
use crate::runtime;

/// What each firing submits: a spec without its origin.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// As they were typed, for people.
    pub args: Vec<String>,
    pub target: Target,
    pub tasks: Tasks,
    pub options: Options,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Schedule {
    pub cron: String,
    /// `TZ`, if it was set.
    pub time_zone: Option<String>,
    pub order: Order,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub umask: u32,
    pub settings: PathBuf,
    /// The `notify` that those had, for a firing that finds them unreadable.
    pub notify: Option<String>,

    pub paused: bool,
    pub next: Option<Millis>,
    /// [`Firing::began`](crate::model::plan::Firing::began) of one that may have submitted its runs.
    pub under_way: Option<u64>,
    pub last: Option<Fired>,
    /// The firings since then.
    pub skipped: Option<Skipped>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fired {
    pub at: Millis,
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Skipped {
    pub count: u32,
    /// The latest.
    pub at: Millis,
    /// The run that had not ended.
    pub run_id: RunId,
}

impl Schedule {
    pub fn zone(&self) -> TimeZone {
        runtime::time_zone(self.time_zone.as_deref())
    }

    pub fn advance(&mut self, now: Millis) -> Result<()> {
        self.next = super::times::next(&self.cron, &self.zone(), now)?;
        Ok(())
    }

    /// Whoever added it, as far as that was stored.
    pub fn submitter(&self, reconciler: &Context) -> Context {
        let stored = self.env.iter().map(|(name, value)| (name.into(), value.into()));
        let zone = self.time_zone.iter().map(|zone| ("TZ".into(), zone.into()));
        Context {
            environ: stored.chain(zone).chain([("COHORT_CONFIG".into(), self.settings.clone().into())]).collect(),
            cwd: Some(self.cwd.clone()),
            settings_file: self.settings.clone(),
            umask: self.umask,
            ..reconciler.clone()
        }
    }
}

impl Order {
    pub(super) fn spec(&self, origin: Origin) -> RunSpec {
        RunSpec { target: self.target.clone(), tasks: self.tasks.clone(), options: self.options.clone(), origin }
    }
}
