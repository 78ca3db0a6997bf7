//! What must be true after a cut. A broken promise is returned, since the control expects one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::chains::{Extra, Files, Place, Step, text};
use crate::support::*;

#[derive(Debug)]
pub enum Finding {
    /// Work that cohort had called complete or applied is missing or wrong.
    LostWork(String),
    /// Any other broken promise.
    Broken(String),
}

pub type Checked<T = ()> = Result<T, Finding>;

impl std::fmt::Display for Finding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Finding::LostWork(what) => write!(formatter, "lost work: {what}"),
            Finding::Broken(what) => write!(formatter, "{what}"),
        }
    }
}

/// The output of a command that must succeed.
pub fn succeeds(world: &World, script: &str) -> Checked<Output> {
    let output = world.sh(script);
    if output.code == 0 { Ok(output) } else { Err(Finding::Broken(format!("`{script}` failed: {output:?}"))) }
}

/// All of a complete step's work is there. `status` is the step's, from when it was first seen complete.
pub fn work_is_whole(world: &World, run: &str, step: &Step, status: &Value) -> Checked {
    let id = step.id;
    let revision = match step.place {
        Place::Checkout => "HEAD".to_owned(),
        Place::Worktree => format!("refs/cohort/{run}/{id}"),
    };
    let files = match step.place {
        Place::Checkout => files_below(&world.path("project"), id),
        Place::Worktree => committed_files(world, &revision, id)?,
    };
    same_files(&format!("step {id}"), &files, &step.files_after())?;
    holds(&world.run_file(run, &format!("chain/{id}.note")), &text(id, "note"))?;

    for extra in step.extras {
        match extra {
            Extra::Commit => {
                let subject = format!("step {id}, attempt {}", status["attempts"]);
                let files = committed_files(world, &format!("{revision}^{{/{subject}}}"), id)?;
                same_files(&format!("the commit of step {id}"), &files, &step.files_after())?;
            }
            Extra::OutputCopy => holds(&world.run_file(run, &format!("chain/{id}.out")), &text(id, "output"))?,
            Extra::Conversation => {
                let unnamed = || Finding::Broken(format!("a step names no conversation: {status}"));
                holds(Path::new(status["sessionFile"].as_str().ok_or_else(unnamed)?), &text(id, "conversation"))?;
            }
        }
    }
    Ok(())
}

/// A step ran once for each attempt at most, only a lost attempt was repeated, and none came after `first_seen`.
pub fn ran_as_recorded(world: &World, run: &str, first_seen: &Value, last_seen: &Value) -> Checked {
    let attempts = last_seen["attempts"].as_u64().unwrap();
    if first_seen["attempts"] != attempts {
        return Err(Finding::Broken(format!("a complete step ran again: {first_seen} became {last_seen}")));
    }
    let mut history = last_seen["history"].as_array().into_iter().flatten();
    if history.any(|attempt| attempt["status"] == "failed" && attempt["reason"] != "lost") {
        return Err(Finding::Broken(format!("an attempt failed: {last_seen}")));
    }
    // These hold even for a mark made just after a cut, since an attempt is on disk before it starts.
    let name = format!("{run}/{} ", last_seen["id"].as_str().unwrap());
    let ran: Vec<u64> = world.marks().iter().filter_map(|mark| mark.strip_prefix(&name)?.parse().ok()).collect();
    if !ran.is_sorted_by(|earlier, later| earlier < later) || ran.last() != Some(&attempts) {
        return Err(Finding::Broken(format!("the attempts {ran:?} ran, but the record is {last_seen}")));
    }
    Ok(())
}

pub fn checkout(world: &World) -> Files {
    files_below(&world.path("project"), "")
}

pub fn checkout_is(world: &World, when: &str, expected: &Files) -> Checked {
    same_files(when, &checkout(world), expected)
}

/// Each file is wholly as it was or wholly as it will be. Temporary files may lie beside them.
pub fn checkout_is_between(world: &World, before: &Files, after: &Files) -> Checked {
    let files = checkout(world);
    for path in before.keys().chain(after.keys()) {
        let found = files.get(path);
        if found != before.get(path) && found != after.get(path) {
            return Err(Finding::LostWork(format!("a cut apply: {path} {}", describe(found))));
        }
    }
    Ok(())
}

pub fn repository_is_sound(world: &World) -> Checked {
    succeeds(world, "git fsck --full")?;
    succeeds(world, "git worktree list")?;
    Ok(())
}

fn holds(path: &Path, expected: &str) -> Checked {
    let found = read(path);
    if found.as_deref() == Some(expected) {
        return Ok(());
    }
    Err(Finding::LostWork(format!("{} {}", path.display(), describe(found.as_ref()))))
}

fn same_files(whose: &str, found: &Files, expected: &Files) -> Checked {
    let paths: BTreeSet<&String> = found.keys().chain(expected.keys()).collect();
    let wrong = paths.into_iter().filter(|path| found.get(*path) != expected.get(*path));
    let wrong: Vec<String> = wrong.map(|path| format!("{path} {}", describe(found.get(path)))).collect();
    if wrong.is_empty() { Ok(()) } else { Err(Finding::LostWork(format!("{whose}: {}", wrong.join(", ")))) }
}

fn describe(contents: Option<&String>) -> String {
    match contents.map(|contents| (contents.len(), contents.lines().next())) {
        None => "is missing".to_owned(),
        Some((_, None)) => "is empty".to_owned(),
        Some((length, Some(line))) => format!("has {length} bytes that begin {:?}", format!("{line:.20}")),
    }
}

fn read(path: &Path) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The files in `folder` of `top`, by their paths from `top`.
fn files_below(top: &Path, folder: &str) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(top.join(folder)).into_iter().flatten().flatten() {
        let path = entry.path();
        let name = path.strip_prefix(top).unwrap().to_str().unwrap();
        if !path.is_dir() {
            files.extend(read(&path).map(|contents| (name.to_owned(), contents)));
        } else if name != ".git" {
            files.extend(files_below(top, name));
        }
    }
    files
}

/// The files in `folder` of a commit.
fn committed_files(world: &World, revision: &str, folder: &str) -> Checked<Files> {
    let copy = tempfile::tempdir_in(world.path("tmp")).unwrap();
    let to = copy.path().display();
    let output = world.sh(&format!("git archive -o {to}/tar '{revision}' {folder} && tar -C {to} -xf {to}/tar"));
    if output.code != 0 {
        return Err(Finding::LostWork(format!("{revision} cannot be read: {}", output.stderr.trim_end())));
    }
    Ok(files_below(copy.path(), folder))
}
