//! Takes finished work to where it is wanted: the checkout, a branch or a pull request.

pub mod branch;
pub mod changes;
pub mod comparison;
mod conflict;
pub mod follow;
#[cfg(any(feature = "top", feature = "web"))]
pub mod from_anywhere;
pub mod land;
pub mod new_branch;
pub mod pull_request;
mod secrets;
mod stack;
