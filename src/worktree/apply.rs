//! Brings saved changes into the submitter's files, each step's whole or not at all.
//!
//! The merge happens in a scratch index. The files are touched only once it has succeeded, and the
//! real index never is.

use std::fs;
use std::io;

use runner::durable;
use tempfile::TempDir;

use super::{Git, stage_all, write_patch};
use crate::model::fact::Change;

#[derive(Debug, PartialEq)]
pub enum Applied {
    /// These files changed. None did if the checkout had the changes already.
    Files(Vec<String>),
    Conflicts(Vec<String>),
}

pub struct Checkout<'a> {
    git: Git<'a>,
    scratch: TempDir,
    /// The git tree that the files amount to.
    tree: String,
}

impl<'a> Checkout<'a> {
    pub fn open(git: Git<'a>) -> io::Result<Checkout<'a>> {
        let scratch = TempDir::new()?;
        let tree = stage_all(&git, &scratch.path().join("index"), &[])?.run(&["write-tree"])?;
        Ok(Checkout { git, scratch, tree })
    }

    pub fn apply(&mut self, changes: &[Change]) -> io::Result<Applied> {
        let merged = match self.merge(changes)? {
            Ok(merged) => merged,
            Err(conflicts) => return Ok(Applied::Conflicts(conflicts)),
        };
        let files = self.differing(&self.tree, &merged)?;
        if !files.is_empty() {
            // The index does not know of ignored files, so one of those can still be in the way.
            if let Err(error) = self.git.run(&["apply", &self.patch(&self.tree, &merged)?]) {
                let named: Vec<String> =
                    files.into_iter().filter(|file| error.to_string().contains(&format!("error: {file}:"))).collect();
                return if named.is_empty() { Err(error) } else { Ok(Applied::Conflicts(named)) };
            }
        }
        self.tree = merged;
        Ok(Applied::Files(files))
    }

    /// Whether the files have these changes already, by whatever route.
    pub fn contains(&self, changes: &[Change]) -> io::Result<bool> {
        Ok(self.merge(changes)?.is_ok_and(|merged| merged == self.tree))
    }

    /// The tree with the changes merged in, or the files that conflict.
    fn merge(&self, changes: &[Change]) -> io::Result<Result<String, Vec<String>>> {
        let index = self.scratch.path().join("merge");
        let git = self.git.with_index(&index);
        let mut tree = self.tree.clone();
        for change in changes {
            durable::remove(&index)?;
            // This settles every path that only one side changed, or both in the same way.
            git.run(&["read-tree", "-i", "-m", "--aggressive", &change.from, &tree, &change.to])?;
            let unmerged = git.list(&["ls-files", "-z", "--unmerged"])?;
            let entries: Vec<Entry> = unmerged.iter().filter_map(|line| Entry::parse(line)).collect();
            let mut conflicts = Vec::new();
            let mut paths: Vec<&[Entry]> = entries.chunk_by(|a, b| a.path == b.path).collect();
            // Removals go first, since one may make way for a directory of the same name.
            paths.sort_by_key(|sides| sides.len() != 2);
            for sides in paths {
                if !self.merge_file(&git, sides)? {
                    conflicts.push(sides[0].path.to_owned());
                }
            }
            if !conflicts.is_empty() {
                return Ok(Err(conflicts));
            }
            tree = git.run(&["write-tree"])?;
        }
        Ok(Ok(tree))
    }

    /// Merges a file that both sides edited, and says whether that worked.
    fn merge_file(&self, git: &Git, sides: &[Entry]) -> io::Result<bool> {
        let take =
            |side: &Entry| git.succeeds(&["update-index", "--add", "--cacheinfo", side.mode, side.object, side.path]);
        let (base, ours, theirs) = match sides {
            [base, ours, theirs] => (base, ours, theirs),
            // Git leaves these two unsettled when a file and a directory change places.
            [added] if added.stage != "1" => return Ok(take(added)),
            [base, kept] if base.stage == "1" && (base.mode, base.object) == (kept.mode, kept.object) => {
                return Ok(git.succeeds(&["update-index", "--force-remove", "--", base.path]));
            }
            _ => return Ok(false),
        };
        if !sides.iter().all(|side| side.mode.starts_with("100")) {
            return Ok(false);
        }
        let file = |name: &str, side: &Entry| {
            let path = self.scratch.path().join(name);
            git.run_into(&["cat-file", "blob", side.object], &fs::File::create(&path)?)
                .map(|()| path.to_string_lossy().into_owned())
        };
        let result = file("ours", ours)?;
        let object = if ours.object == base.object {
            theirs.object.to_owned()
        } else if theirs.object == base.object
            || git.succeeds(&["merge-file", "--quiet", &result, &file("base", base)?, &file("theirs", theirs)?])
        {
            git.run(&["hash-object", "-w", "--no-filters", &result])?
        } else {
            return Ok(false);
        };
        let mode = if theirs.mode == base.mode { ours.mode } else { theirs.mode };
        Ok(take(&Entry { mode, object: &object, ..*base }))
    }

    fn differing(&self, from: &str, to: &str) -> io::Result<Vec<String>> {
        self.git.list(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to])
    }

    /// Writes a patch, and returns its path.
    fn patch(&self, from: &str, to: &str) -> io::Result<String> {
        let path = self.scratch.path().join("patch");
        write_patch(&self.git, from, to, &durable::create(&path)?)?;
        Ok(path.to_string_lossy().into_owned())
    }
}

/// A line of `ls-files --unmerged`.
struct Entry<'a> {
    mode: &'a str,
    object: &'a str,
    stage: &'a str,
    path: &'a str,
}

impl Entry<'_> {
    fn parse(line: &str) -> Option<Entry<'_>> {
        let (facts, path) = line.split_once('\t')?;
        let mut facts = facts.split(' ');
        Some(Entry { mode: facts.next()?, object: facts.next()?, stage: facts.next()?, path })
    }
}
