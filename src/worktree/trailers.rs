//! Which tasks of a backlog a branch has landed, as the trailers of its commits say.

use std::collections::HashMap;
use std::io;

use super::git::Git;
use crate::model::tick;
use crate::model::trailer::TASK_TRAILER;

pub struct Commit {
    pub id: String,
    message: String,
}

impl Commit {
    /// Whether it has landed a task of this title.
    pub fn names(&self, title: &str) -> bool {
        tick::names_title(&self.message, title)
    }
}

/// The commits for each task of `source`, on `branch` if that exists, and otherwise on HEAD.
pub fn landed_tasks(git: &Git, branch: Option<&str>, source: &str) -> io::Result<HashMap<String, Vec<Commit>>> {
    let prefix = format!("{TASK_TRAILER}: {source}#");
    let tip = branch.map(|name| git.resolve(&format!("refs/heads/{name}"))).transpose()?.flatten();
    let search = ["log", "-z", "--no-show-signature", "--format=%H %B", "--fixed-strings", "--grep", &prefix];
    let found = git.run(&[&search[..], &[tip.as_deref().unwrap_or("HEAD"), "--"]].concat())?;
    let mut landed: HashMap<String, Vec<Commit>> = HashMap::new();
    for (id, message) in found.split('\0').filter_map(|commit| commit.split_once(' ')) {
        // An agent's answer is in the message too, and must not speak for another task.
        let last_paragraph = message.trim_end().rsplit("\n\n").next().unwrap_or_default();
        for task in last_paragraph.lines().filter_map(|line| line.strip_prefix(&prefix)) {
            landed.entry(task.trim().to_owned()).or_default().push(Commit { id: id.into(), message: message.into() });
        }
    }
    Ok(landed)
}
