//! `slurm`, as a chain or the settings write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Count, Duration, Size, Text, Words};
use crate::model::backend::SlurmRequest;

/// What a step asks of the cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmSettings {
    partition: Option<Text>,
    cpus: Option<Count>,
    #[serde(alias = "mem")]
    memory: Option<Size>,
    time: Option<Duration>,
    /// More arguments for `sbatch`.
    args: Option<Words>,
}

impl SlurmSettings {
    /// This request, with `general` filling its gaps.
    pub fn over(&self, general: &SlurmSettings) -> SlurmRequest {
        let (own, general) = (self.clone(), general.clone());
        SlurmRequest {
            partition: own.partition.or(general.partition).map(|text| text.0),
            cpus: own.cpus.or(general.cpus).map(|count| count.0),
            memory: own.memory.or(general.memory).map(|size| size.0),
            time: own.time.or(general.time).map(|time| time.0),
            args: [general.args, own.args].into_iter().flatten().flat_map(|words| words.0).collect(),
        }
    }
}
