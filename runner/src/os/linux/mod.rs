//! The side for Linux, which keeps every guarantee in full.

pub mod descriptors;
pub mod files;
pub mod machine;
pub mod processes;
pub mod sandbox;
pub mod signals;
