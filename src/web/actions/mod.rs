//! Carries out the forms. Each file says which forms an address has now, and has the action that returns the address of
//! the page to go to.

pub mod backlog;
pub mod batch;
pub mod review;
pub mod run;
pub mod schedule;
pub mod start;
