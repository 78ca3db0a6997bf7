//! What a user can do. These operations never print, and take what they know of the caller from a [`Context`].

mod context;
pub mod control;
pub mod cron;
pub mod deliver;
pub mod project;
pub mod query;
pub mod review;
pub mod schedule;
pub mod submit;
pub mod upkeep;

pub use self::context::Context;
pub use crate::model::plan::Defaults;
