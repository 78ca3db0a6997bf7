//! Where a task runs, as its plan records it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Millis;

/// The backend that runs a task, with what the task asks of it. A plan stores `null` or the Slurm request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<SlurmRequest>", into = "Option<SlurmRequest>")]
pub enum BackendSpec {
    #[default]
    Local,
    Slurm(SlurmRequest),
}

/// The `slurm` keys of a step, with the settings filling their gaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlurmRequest {
    pub partition: Option<String>,
    pub cpus: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
    pub time: Option<Millis>,
    pub args: Vec<String>,
}

impl BackendSpec {
    /// Whether the task runs on another host, which shares only files with this one.
    pub fn is_remote(&self) -> bool {
        match self {
            BackendSpec::Local => false,
            BackendSpec::Slurm(_) => true,
        }
    }
}

/// The backend's name, as it reads after "runs on".
impl fmt::Display for BackendSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            BackendSpec::Local => "this host",
            BackendSpec::Slurm(_) => "Slurm",
        })
    }
}

impl From<Option<SlurmRequest>> for BackendSpec {
    fn from(stored: Option<SlurmRequest>) -> BackendSpec {
        stored.map_or(BackendSpec::Local, BackendSpec::Slurm)
    }
}

impl From<BackendSpec> for Option<SlurmRequest> {
    fn from(spec: BackendSpec) -> Option<SlurmRequest> {
        match spec {
            BackendSpec::Local => None,
            BackendSpec::Slurm(request) => Some(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::task::Options;

    #[test]
    fn a_plan_stores_the_backend_under_the_key_slurm() {
        let request = json!({"partition": "long", "cpus": 2, "memory": null, "time": null, "args": []});
        let spec = SlurmRequest { partition: Some("long".into()), cpus: Some(2), ..SlurmRequest::default() };
        for (stored, backend) in [(json!(null), BackendSpec::Local), (request, BackendSpec::Slurm(spec))] {
            let options: Options = serde_json::from_value(json!({"slurm": stored})).unwrap();
            assert_eq!(options.backend, backend);
            assert_eq!(json!(options).get("slurm"), Some(&stored));
        }
    }
}
