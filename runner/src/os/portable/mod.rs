//! The side for macOS. All of it runs on Linux too, except the few lines for macOS in `native`.

pub mod descriptors;
pub mod files;
pub mod machine;
mod native;
pub mod processes;
pub mod sandbox;
pub mod signals;
