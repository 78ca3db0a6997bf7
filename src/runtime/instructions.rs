//! The instruction files that an agent would read in the checkout, and would not find from a worktree:
//! those that git ignores, and those in the folders above.

use std::fs;
use std::path::{Path, PathBuf};

use super::InTree;

/// Where a CLI looks, in its directory and in each one above.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// It reads the first that exists of each group.
    pub names: &'static [&'static [&'static str]],
    pub above_repository: bool,
}

impl Places {
    pub const NONE: Places = Places { names: &[], above_repository: false };

    /// Their text, outermost first, for the end of a system prompt.
    pub fn left_behind(&self, tree: &InTree, config_dir: &Path) -> String {
        let is_searched = |dir: &&Path| self.above_repository || dir.starts_with(&tree.checkout);
        let mut dirs: Vec<&Path> = tree.origin.ancestors().take_while(is_searched).collect();
        dirs.retain(|dir| !(self.above_repository && tree.top.starts_with(dir)));
        let files = dirs.into_iter().rev().flat_map(|dir| self.in_dir(dir));
        let is_in_tree =
            |file: &Path| file.strip_prefix(&tree.checkout).is_ok_and(|inner| tree.top.join(inner).exists());
        let quote = |file: PathBuf| {
            let (name, text) = (file.file_name()?.display().to_string(), fs::read(&file).ok()?);
            Some(format!(
                "\n\n<instructions file=\"{name}\">\n{}\n</instructions>",
                String::from_utf8_lossy(&text).trim()
            ))
        };
        let files = files.filter(|file| !tree.distrusts_links || file.canonicalize().is_ok_and(|real| real == *file));
        files.filter(|file| !is_in_tree(file) && file.parent() != Some(config_dir)).filter_map(quote).collect()
    }

    fn in_dir(&self, dir: &Path) -> impl Iterator<Item = PathBuf> {
        self.names.iter().filter_map(move |group| group.iter().map(|name| dir.join(name)).find(|file| file.is_file()))
    }
}
