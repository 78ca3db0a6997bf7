//! Worktrees. Nothing here touches the submitter's index, files or branches, except `apply`, `branch` and `land`.

mod apply;
pub mod branch;
pub mod checkout;
mod create;
mod difference;
pub mod drivers;
mod git;
pub mod hooks;
mod index;
pub mod land;
pub mod loan;
mod lookups;
mod merge;
mod record;
mod repository;
mod setup;
mod spare;
mod stash;
mod swap;
mod tree;
mod unsaved;

pub use self::apply::{Applied, Checkout, UNFILTERED};
pub use self::git::{Git, REPOSITORY_VARIABLES, SETTINGS_VARIABLE, syncing_variable};
pub use self::lookups::Lookups;
pub use self::merge::{are_nil, dropped, has as has_changes, has_drivers, has_whole};
pub use self::repository::{Repository, recently};
pub use self::spare::Spares;
pub use self::swap::Recovery;
pub use self::tree::{History, Saved, Sealed, Tree, written_by_commits};
