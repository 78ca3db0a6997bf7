//! Drives the real binary and real processes. Agents are replayed from recorded transcripts.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod chains;
mod control;
mod costs;
mod crash_points;
mod definitions;
mod examples;
mod faces;
mod groups;
mod housekeeping;
mod pins;
mod power_cuts;
mod processes;
mod queue;
mod reconcile;
mod recovery;
mod starting;
mod storm;
mod trees;
mod worktrees;
