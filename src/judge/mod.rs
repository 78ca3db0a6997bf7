//! Policy: what the supervisor saw, to what follows from it. Nothing here reads a clock or a file.

pub mod actions;
pub mod batch;
pub mod budget;
pub mod command_files;
pub mod condition;
pub mod follow;
pub mod manifest;
pub mod named_files;
pub mod prompt;
pub mod protected;
pub mod review;
pub mod schema;
pub mod setup_inputs;
pub mod staleness;
pub mod stop;
pub mod stuck;
mod verdict;
pub mod work;

pub use self::verdict::{Events, Observed, ProcessEnd, verdict};
