//! Reads runs, their work and their logs.

#[cfg(feature = "top")]
pub mod board;
pub mod definitions;
#[cfg(feature = "web")]
pub mod glance;
pub mod legacy;
pub mod list;
pub mod logs;
pub mod morning;
pub mod result;
pub mod status;
#[cfg(feature = "web")]
pub mod transcript;
pub mod usage;
pub mod wait;
