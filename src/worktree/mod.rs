//! Worktrees. Nothing here touches the submitter's index, files or branches, except `apply`.

mod apply;
pub mod branch;
pub mod checkout;
mod git;
mod index;
mod merge;
mod record;
mod repository;
mod setup;
mod stash;
mod swap;
mod tree;
mod unsaved;

pub use self::apply::{Applied, Checkout, UNFILTERED};
pub use self::git::{Git, REPOSITORY_VARIABLES, syncing_variable};
pub use self::repository::{Repository, recently};
pub use self::swap::Recovery;
pub use self::tree::{History, Saved, Sealed, Tree, written_by_commits};
