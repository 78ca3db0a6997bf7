//! A project's file: what it may say, the trust in it, its place among the settings, and `init`.

mod doctor;
mod file;
mod init;
mod layers;
mod trust;

use std::fs;

use serde_json::Value;

use crate::support::*;
use crate::talk::add_live_agent;

const FILE: &str = ".cohort/config.toml";

/// A repository with this file, and the runtime `live`.
fn project(toml: &str) -> World {
    let world = crate::branches::repository();
    add_live_agent(&world, "");
    world.project(toml);
    world
}

fn plan(world: &World, id: &str) -> Value {
    serde_json::from_slice(&fs::read(world.run_file(id, "plan.json")).unwrap()).unwrap()
}

/// Submits a run, waits for it to complete, and returns its id.
#[track_caller]
fn completed(world: &World, arguments: &str) -> String {
    let id = world.cohort(arguments).ok();
    world.wait(&id, 0);
    id
}
