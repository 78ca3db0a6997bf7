//! The user's git hooks, on the commits that `land`, `apply --branch` and `pr` make.

mod branches;
mod landing;
mod managers;

use serde_json::Value;

use crate::support::*;

pub const NO_KEYS: &str = "! git diff --cached | grep PRIVATE-KEY";
/// Puts the staged `.txt` files in capitals and fails if that changed any, as the hooks of pre-commit do.
pub const FORMATTER: &str = r"for file in $(git diff --cached --name-only --diff-filter=d '*.txt'); do sed -i 's/.*/\U&/' $file; done; git diff --quiet";
/// What it prints has the stand-in for an agent answer with a message that it accepts.
const CONVENTIONAL: &str = "head -1 $1 | grep -Eq '^(fix: |Merge )' || { echo DO echo fix: mended; exit 1; }";

/// Writes an executable script in the project.
pub fn script(world: &World, path: &str, body: &str) {
    world.write(&format!("{path}.new"), format!("#!/bin/sh\n{body}\n"));
    // Copied by a child, since a file that another test's fork holds open cannot be executed.
    world.sh(&format!("install {path}.new {path} && rm {path}.new")).ok();
}

pub fn hook(world: &World, name: &str, body: &str) {
    script(world, &format!(".git/hooks/{name}"), body);
}

pub fn work(world: &World, id: &str) -> Value {
    world.cohort(&format!("status {id} --json")).json()["work"].take()
}

/// A finished run of the stand-in for an agent, which does `script`.
pub fn by_agent(world: &World, script: &str, flags: &str) -> String {
    let id = world.run(&format!("live --worktree --label Work {flags} 'DO {script}'"));
    world.wait(&id, 0);
    id
}
