//! The forms that the pages offer. `pieces.html` draws them, and `actions` carries them out.
//!
//! Every form carries the state that it was drawn for, and is carried out only if it would be drawn for that state again.

pub mod batch;
mod form;
pub mod review;
pub mod run;
pub mod schedule;
pub mod start;
pub mod variables;

pub use self::form::{Form, Kind, Manner, hidden, require_one_of};
