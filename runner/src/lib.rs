//! Runs one process tree to its end, and leaves a true record of how it ended.
//!
//! This crate knows nothing of agents or chains. It is internal to `cohort`: none of its items
//! is a stable interface.

pub mod attempt;
pub mod bell;
pub mod channel;
pub mod crash;
pub mod digest;
pub mod durable;
pub mod environ;
pub mod keeper;
pub mod lock;
pub mod os;
pub mod overflow;
pub mod program;
pub mod reap;
pub mod resources;
pub mod sandbox;
pub mod spawn;
pub mod sync;

mod log;
mod role;
mod sweep;
mod watchdog;

use std::time::{SystemTime, UNIX_EPOCH};

/// The wall clock, in Unix milliseconds.
pub fn now() -> u64 {
    now_nanos() / 1_000_000
}

/// The wall clock, in Unix nanoseconds.
pub fn now_nanos() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}
