//! Looks after the state directory and the installation.

pub mod doctor;
pub mod housekeeping;
pub mod init;
pub mod pools;
pub mod repair;
mod retention;
pub mod trial;
