//! A run's changes, a page at a time.

use std::collections::HashSet;
use std::path::Path;

use crate::engine::Engine;
use crate::judge::protected::Protection;
use crate::model::error::Result;
use crate::model::patch::{Patch, Position};
use crate::ops::Context;
use crate::ops::deliver::changes::Changes;
use crate::worktree::diff::{self, ChangedFile};

#[derive(Default)]
pub struct DiffPage {
    /// Every file of the changes. One that several stretches of work have changed comes once for each.
    pub listing: Vec<ListedFile>,
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub start: Position,
    pub patch: Patch,
}

pub struct ListedFile {
    pub name: String,
    pub is_protected: bool,
    /// The steps that changed it, if there are several worktrees.
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub steps: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Window {
    pub start: Position,
    /// About how many bytes the lines may take.
    pub room: usize,
    /// Otherwise a very large file is shown as if it were binary.
    pub reads_large_files: bool,
}

/// `engine` is that of the run which has the `changes`.
pub fn page(context: &Context, engine: &Engine, changes: &Changes, window: Window) -> Result<DiffPage> {
    let git = changes.git(context);
    let git = if window.reads_large_files { git } else { diff::without_large_files(&git) };
    let protection = Protection::of(engine.plan().project.protect.as_deref());
    let named: HashSet<&Path> = engine.changed_protected_files().map(Path::new).collect();
    let is_protected =
        |path: &Path| protection.as_ref().is_some_and(|it| it.kind(path).is_some()) || named.contains(path);

    let mut page = DiffPage { start: window.start, ..DiffPage::default() };
    let mut room = window.room;
    for (unit, span) in changes.units.iter().flat_map(|unit| unit.spans.iter().map(move |span| (unit, span))) {
        let files = diff::files(&git, span)?;
        let offset = page.listing.len();
        page.listing.extend(files.iter().map(|ChangedFile { path, renamed_from }| ListedFile {
            name: path.to_string_lossy().into_owned(),
            is_protected: is_protected(path) || renamed_from.as_deref().is_some_and(is_protected),
            steps: (changes.units.len() > 1).then(|| unit.name()),
        }));
        let start = if window.start.file >= offset { window.start } else { Position { file: offset, row: 0 } };
        let Some(first) = files.get(start.file - offset).filter(|_| page.patch.next.is_none()) else { continue };
        let Patch { mut files, next } = diff::page(&git, span, &first.path, start, room)?;
        // The list has a name as it is, where the patch may quote it.
        files.iter_mut().zip(&page.listing[start.file..]).for_each(|(file, it)| file.name.clone_from(&it.name));
        room = room.saturating_sub(files.iter().flat_map(|file| &file.lines).map(|line| line.text.len()).sum()).max(1);
        page.patch.files.extend(files);
        page.patch.next = next;
    }
    Ok(page)
}
