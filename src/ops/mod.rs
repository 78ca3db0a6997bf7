//! The library's operations. They never print, and take what they know of the caller from a [`Context`].

pub mod attach;
#[cfg(feature = "top")]
pub mod board;
pub mod branch;
pub mod changes;
pub mod checks;
pub mod continuation;
pub mod control;
pub mod cron;
pub mod definitions;
pub mod doctor;
pub mod each;
pub mod family;
pub mod fork;
#[cfg(feature = "web")]
pub mod glance;
pub mod housekeeping;
pub mod init;
pub mod land;
pub mod list;
pub mod logs;
pub mod morning;
mod pins;
pub mod pools;
pub mod pull_request;
pub mod repair;
pub mod rerun;
pub mod result;
pub mod resume;
mod sandbox;
pub mod schedule;
pub mod status;
pub mod submit;
pub mod talk;
#[cfg(feature = "web")]
pub mod transcript;
mod trial;
pub mod usage;
pub mod wait;

mod context;
mod legacy;
mod worktrees;

pub use self::context::Context;
pub use crate::model::plan::Defaults;
