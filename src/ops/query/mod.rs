//! Reads runs, their work and their logs.

pub mod batch;
pub mod batch_wait;
#[cfg(feature = "top")]
pub mod board;
pub mod definitions;
pub mod legacy;
pub mod list;
pub mod live_landings;
pub mod logs;
mod narrator;
pub mod overview;
pub mod result;
pub mod status;
pub mod summary;
#[cfg(feature = "web")]
pub mod transcript;
pub mod usage;
pub mod wait;
pub mod work;
pub mod work_cache;
