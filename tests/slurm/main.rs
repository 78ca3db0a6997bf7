//! Steps on a real Slurm cluster. Each test starts two nodes of its own with `tests/kit/with-slurm`.
//!
//! This needs root, Slurm's packages, and the agent CLIs of `tests/kit/install-agents` on `PATH`.

mod cluster;
mod crashes;
mod fan_out;
mod nodes;
mod refusals;
mod requests;
mod steps;
#[path = "../support/mod.rs"]
mod support;
