//! Reads a part of a run's files as they stream past, so that a long run costs no more memory than a short one.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::de::IoRead;
use serde_json::{Map, Value};

use super::RunDir;
use crate::model::status::{Status, StepStatus};

fn open(path: &Path) -> Option<serde_json::Deserializer<IoRead<BufReader<File>>>> {
    File::open(path).ok().map(|file| serde_json::Deserializer::from_reader(BufReader::new(file)))
}

impl RunDir {
    /// The status with only the steps that `keep` chooses, and no groups or blocks.
    pub fn skim_status(&self, keep: impl FnMut(&StepStatus) -> bool) -> Option<Status> {
        open(&self.status_file())?.deserialize_map(Skim(keep)).ok()
    }
}

#[cfg(feature = "web")]
impl RunDir {
    /// The fields of the plan that `T` has.
    pub fn skim_plan<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&mut open(&self.plan_file())?).ok()
    }

    /// The fields of the result that `T` has.
    pub fn skim_result<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&mut open(&self.result_file())?).ok()
    }

    /// A step's jobs, oldest first, found without the facts.
    pub fn jobs_on_disk(&self, step: &crate::model::id::StepId) -> Vec<crate::model::id::JobId> {
        let names = runner::durable::names(&self.step_dir(step)).unwrap_or_default();
        let mut jobs: Vec<_> = names.iter().filter_map(|leaf| crate::model::id::JobId::with_leaf(step, leaf)).collect();
        jobs.sort_by_cached_key(|job| (self.attempt(job).started().map_or(u64::MAX, |it| it.at), job.clone()));
        jobs
    }
}

struct Skim<F>(F);

impl<'de, F: FnMut(&StepStatus) -> bool> Visitor<'de> for Skim<F> {
    type Value = Status;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a status")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Status, A::Error> {
        let (mut rest, mut steps) = (Map::from_iter([("steps".into(), Value::Array(Vec::new()))]), Vec::new());
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "steps" => steps = fields.next_value_seed(Steps(&mut self.0))?,
                "groups" | "blocks" => _ = fields.next_value::<serde::de::IgnoredAny>()?,
                _ => _ = rest.insert(name, fields.next_value()?),
            }
        }
        Ok(Status { steps, ..serde_json::from_value(rest.into()).map_err(A::Error::custom)? })
    }
}

struct Steps<F>(F);

impl<'de, F: FnMut(&StepStatus) -> bool> DeserializeSeed<'de> for Steps<F> {
    type Value = Vec<StepStatus>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Vec<StepStatus>, D::Error> {
        from.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(&StepStatus) -> bool> Visitor<'de> for Steps<F> {
    type Value = Vec<StepStatus>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of steps")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut all: A) -> Result<Vec<StepStatus>, A::Error> {
        let mut kept = Vec::new();
        while let Some(step) = all.next_element()? {
            if (self.0)(&step) {
                kept.push(step);
            }
        }
        Ok(kept)
    }
}
