//! Plan, fact, status and result types. Nothing here does I/O.

pub mod account;
pub mod announcement;
pub mod backend;
pub mod backlog;
pub mod batch;
pub mod batch_progress;
pub mod best_of;
pub mod check;
mod class;
pub mod dotenv;
pub mod error;
pub mod fact;
pub mod follow;
pub mod hint;
pub mod hooks;
pub mod id;
pub mod ignored;
pub mod json;
pub mod land;
pub mod limits;
pub mod one_or_many;
pub mod option;
pub mod outcome;
pub mod patch;
pub mod pin;
pub mod plan;
pub mod pool;
pub mod port;
pub mod project;
pub mod redactor;
pub mod result;
pub mod sandbox;
pub mod secret_names;
pub mod secret_values;
pub mod secrets;
pub mod span;
pub mod spec;
pub mod start;
pub mod status;
pub mod step;
pub mod survey;
pub mod talk;
pub mod task;
pub mod template;
pub mod text;
pub mod tick;
pub mod tools;
pub mod total_cap;
pub mod trailer;
pub mod units;
pub mod url_logins;
pub mod usage;
pub mod variables;
pub mod work;

/// The version of a status and a result. Fields are only ever added to them.
pub const SCHEMA_VERSION: u32 = 1;

/// The format of a run's plan and facts. `store/migrate` converts the earlier ones.
pub const FORMAT: u32 = 3;

/// Unix milliseconds, or a span of them.
pub type Millis = u64;

/// For `skip_serializing_if`.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
