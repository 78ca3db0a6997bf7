//! Takes finished work to where it is wanted: the checkout, a branch or a pull request.

pub mod branch;
pub mod changes;
pub mod checks;
pub mod land;
pub mod pull_request;
