//! Drives the real binary and real processes. Agents are replayed from recorded transcripts.

#[path = "../support/mod.rs"]
mod support;

mod acp;
mod agents;
mod apply;
mod backlog;
mod baseline;
mod batches;
mod branches;
mod caps;
mod case;
mod chains;
mod check_lines;
mod continuations;
mod control;
mod costs;
mod crash_points;
mod definitions;
mod endings;
mod examples;
mod faces;
mod first_steps;
mod foreign_agents;
mod formats;
mod github;
mod graphs;
mod groups;
mod guards;
mod hooks;
mod housekeeping;
mod ignored;
mod included;
mod installs;
mod isolation;
mod landing;
mod landing_checks;
mod landing_git;
mod limits;
mod machine;
#[cfg(feature = "mcp")]
mod mcp;
mod merges;
#[cfg(any(feature = "mcp", feature = "web"))]
mod options;
mod overview;
mod pins;
#[cfg(any(feature = "portable", target_os = "macos"))]
mod portable;
mod ports;
#[cfg(target_os = "linux")]
mod power_cuts;
mod processes;
mod project;
mod proposals;
mod queue;
mod reconcile;
mod recovery;
mod releases;
mod reruns;
mod sandbox;
mod schedules;
mod screens;
mod secrets;
mod sources;
mod spares;
mod stale;
mod starting;
mod storm;
mod taking_back;
mod talk;
mod task_graph;
mod trackers;
mod trees;
mod turns;
mod unpushed;
mod usage;
mod verdicts;
#[cfg(feature = "web")]
mod web;
mod work;
mod worktrees;
