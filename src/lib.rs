//! Runs chains of coding agents and commands in the background.
//!
//! The stable interface is the `cohort` program: its commands, exit codes and JSON. This crate
//! exports only that program's entry point.
//!
//! Each module uses only those declared in the groups before its own.

#[cfg(test)]
mod fuzz;

mod model;

mod catalog;
mod engine;
mod judge;
mod runtime;
mod shell;

mod settings;

mod compile;
mod store;

mod backend;
mod backlog;
mod queue;
mod worktree;

mod forge;
mod reconcile;

mod supervisor;

mod ops;

#[cfg(feature = "mcp")]
mod mcp;
mod ui;

#[cfg(feature = "web")]
mod web;

mod cli;

pub use cli::main;
