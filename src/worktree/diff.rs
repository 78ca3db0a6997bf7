//! A change as a reader is shown it: with renames, and a page at a time.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::{Git, patch};
use crate::model::patch::{Patch, Position, Size};
use crate::model::span::Change;

const DIFF: [&str; 6] = ["diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color"];

/// Git compares all of a file before it prints its first line, which for one of 40 MB takes a second.
pub fn without_large_files<'a>(git: &Git<'a>) -> Git<'a> {
    git.with_settings(&["core.bigFileThreshold=4m"])
}

pub fn size(git: &Git, changes: &[Change]) -> io::Result<Size> {
    let mut size = Size::default();
    let mut files = HashSet::new();
    for Change { from, to, .. } in changes {
        let listed = git.run(&[&DIFF[..], &["-z", "--numstat", from, to]].concat())?;
        let mut entries = listed.split_terminator('\0');
        while let Some(entry) = entries.next() {
            let mut fields = entry.splitn(3, '\t');
            let mut count = || fields.next().and_then(|count| count.parse::<u64>().ok()).unwrap_or(0);
            size.added += count();
            size.removed += count();
            // The two names of a rename are entries of their own.
            let path = fields.next().filter(|path| !path.is_empty()).or_else(|| entries.nth(1));
            files.extend(path.map(str::to_owned));
        }
    }
    Ok(Size { files: files.len(), ..size })
}

pub struct ChangedFile {
    pub path: PathBuf,
    pub renamed_from: Option<PathBuf>,
}

/// In the order of the diff.
pub fn files(git: &Git, Change { from, to, .. }: &Change) -> io::Result<Vec<ChangedFile>> {
    let mut entries = git.list(&[&DIFF[..], &["-z", "--name-status", from, to]].concat())?.into_iter();
    let mut files = Vec::new();
    while let Some(status) = entries.next() {
        let renamed_from = if status.to_string_lossy().starts_with('R') { entries.next() } else { None };
        files.extend(entries.next().map(|path| ChangedFile { path, renamed_from }));
    }
    Ok(files)
}

/// From `start`, which is in the file `first`. Git is stopped once there is no more room.
pub fn page(git: &Git, change: &Change, first: &Path, start: Position, room: usize) -> io::Result<Patch> {
    let mut args: Vec<OsString> = DIFF.iter().chain(&["-p"]).map(OsString::from).collect();
    args.extend([OsString::from_iter(["--skip-to=".as_ref(), first.as_os_str()]), (&change.from).into()]);
    args.push((&change.to).into());
    git.read_from(&args, |output| patch::read(output, start, room), |patch| patch.next.is_some())
}
