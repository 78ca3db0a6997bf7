//! The user's settings, a project's file, and the layers that those make with the flags of a submit.

mod layers;
pub mod project;
mod user;
pub mod written;

pub use self::layers::{Layer, Layered, Layers};
pub use self::user::{GithubSettings, Settings, is_variable_name};
