//! Which tasks of a backlog a branch has landed, as the trailers of its commits say.

use std::collections::HashMap;
use std::io;

use super::git::Git;
use crate::model::tick;
use crate::model::trailer::{self, TASK_TRAILER};

#[derive(Clone)]
pub struct Commit {
    pub id: String,
    pub(super) message: String,
}

impl Commit {
    /// Whether it has landed a task of this title.
    pub fn names(&self, title: &str) -> bool {
        tick::names_title(&self.message, title)
    }
}

/// The commits among `revisions` whose messages have `text`, each before its parents.
pub(super) fn commits_with(git: &Git, text: &str, revisions: &[&str]) -> io::Result<Vec<Commit>> {
    let search =
        ["log", "-z", "--topo-order", "--no-show-signature", "--format=%H %B", "--fixed-strings", "--grep", text];
    let found = git.run(&[&search[..], revisions, &["--"]].concat())?;
    let commits = found.split('\0').filter_map(|commit| commit.split_once(' '));
    Ok(commits.map(|(id, message)| Commit { id: id.into(), message: message.into() }).collect())
}

/// The commits of `tip` for each task of `source`.
pub fn landed_tasks(git: &Git, tip: &str, source: &str) -> io::Result<HashMap<String, Vec<Commit>>> {
    let prefix = format!("{TASK_TRAILER}: {source}#");
    let mut landed: HashMap<String, Vec<Commit>> = HashMap::new();
    for commit in commits_with(git, &prefix, &[tip])? {
        for task in trailer::lines(&commit.message).filter_map(|line| line.strip_prefix(&prefix)) {
            landed.entry(task.trim().to_owned()).or_default().push(commit.clone());
        }
    }
    Ok(landed)
}
