//! Work that moves, adds or removes a submodule.
//!
//! Git goes by its index for a submodule, and not by the files. So in a tree that is made from saved work, that work
//! must be staged. A set-up or the next save would otherwise undo it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::difference::{self, Difference};
use super::index::Index;
use super::record;
use super::tree::Tree;
use crate::model::fact::Change;
use crate::model::text;

impl Tree<'_> {
    /// Those that any of the `work` has changed.
    pub fn submodules_changed_by(&self, work: &[Change]) -> io::Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for Change { from, to, .. } in work {
            let differences = difference::between(&self.repository.git, from, to)?;
            paths.extend(differences.into_iter().filter(Difference::is_submodule).map(|it| it.path));
        }
        Ok(paths)
    }

    /// Stages the `wanted` submodules as the record `commit` has them.
    pub fn stage_submodules(&self, commit: &str, wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
        let git = self.git()?;
        let head = record::head_of(&git, self.run, commit)?;
        let mut changed = if head == commit { Vec::new() } else { difference::between(&git, &head, commit)? };
        changed.retain(|it| it.is_submodule() && wanted(&it.path) || it.path == Path::new(".gitmodules"));
        if !changed.iter().any(Difference::is_submodule) {
            return Ok(());
        }
        let index = Index::at(&git, &self.git_dir().join("index"), self.scratch)?;
        index.set(changed.iter().map(|it| (&it.path, &it.new)))
    }

    /// Fails, with the kind `InvalidInput`, if a set-up's `edits` have moved a submodule that the `work` has changed.
    /// The commit that it is at now would count as the work's.
    pub fn refuse_moved_submodules(&self, edits: Change, work: &[Change]) -> io::Result<()> {
        if edits.from == edits.to || work.is_empty() {
            return Ok(());
        }
        let moved = Vec::from_iter(&self.submodules_changed_by(&[edits])? & &self.submodules_changed_by(work)?);
        if moved.is_empty() {
            return Ok(());
        }
        let error = format!(
            "its set-up did not check out the work's commit of the submodule {}; if a step made that commit, push it \
             from the worktree that was kept",
            text::paths(&moved)
        );
        Err(io::Error::new(io::ErrorKind::InvalidInput, error))
    }
}
