//! Workspace links: the entries of `node_modules` that lead to a package among the project's own sources.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sandbox::real;

use super::Redirect;
use crate::worktree::checkout;
use crate::worktree::git::Git;
use crate::worktree::plain::{self, is_folder};

pub const MODULES: &str = "node_modules";

/// The links in `node_modules`, or in one of its folders, wherever npm, pnpm or yarn puts any.
fn links_in(folder: &Path) -> Vec<PathBuf> {
    let mut links = Vec::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if kind.is_symlink() {
                links.push(entry.path());
            } else if kind.is_dir() && (name.starts_with('@') || [MODULES, ".bin", ".pnpm", ".store"].contains(&&*name))
            {
                pending.push(entry.path());
            } else if kind.is_dir() && is_folder(&entry.path().join(MODULES)) {
                pending.push(entry.path().join(MODULES));
            }
        }
    }
    links
}

fn is_installed(checkout: &Path, path: &Path) -> bool {
    path.strip_prefix(checkout).is_ok_and(|inner| inner.iter().any(|name| name == MODULES))
}

/// Whether a real path is among the sources of the checkout that `git` is in. A folder that git ignores is not.
fn is_source(git: &Git, path: &Path) -> bool {
    path.starts_with(git.dir()) && !is_installed(git.dir(), path) && !(path.is_dir() && checkout::is_ignored(git, path))
}

/// The first link in `folder` that leads to the sources of the checkout that `git` is in.
pub fn workspace_link(git: &Git, folder: &Path) -> Option<PathBuf> {
    links_in(folder).into_iter().find(|link| is_source(git, &real(link)))
}

impl Redirect<'_> {
    /// Has the workspace links of one of the tree's `node_modules` lead to the tree. Returns whether it took a copy.
    ///
    /// A link to the checkout's folder becomes a copy if that folder has workspace links. Node resolves imports from
    /// where a package really is, so links to single packages would still reach the checkout's workspaces.
    pub(super) fn adopt_modules(&self, modules: &Path) -> io::Result<bool> {
        let mut has_copied = false;
        let mut pending = if modules.is_symlink() { vec![modules.to_owned()] } else { links_in(modules) };
        while let Some(link) = pending.pop() {
            let target = real(&link);
            let Some(twin) = self.twin(&target) else { continue };
            if link != modules && is_source(&self.git, &target) {
                fs::remove_file(&link)?;
                symlink(twin, &link)?;
            } else if is_installed(self.checkout(), &target) && workspace_link(&self.git, &target).is_some() {
                fs::remove_file(&link)?;
                plain::copy(&target, &link, &self.copying())?;
                pending.extend(links_in(&link).into_iter().filter(|inner| !target.starts_with(real(inner))));
                has_copied = true;
            }
        }
        self.adopt_commands(modules).map(|()| has_copied)
    }

    /// pnpm's commands are scripts that set `NODE_PATH` to the place where they were installed.
    fn adopt_commands(&self, modules: &Path) -> io::Result<()> {
        let folder = modules.join(".bin");
        if !is_folder(modules) || !is_folder(&folder) {
            return Ok(());
        }
        let old = self.checkout().to_string_lossy();
        let new = self.tree.to_string_lossy();
        for script in durable::names(&folder)?.iter().map(|name| folder.join(name)) {
            let Some(text) = plain::read_text(&script).filter(|text| !text.contains(&*new)) else { continue };
            let moved = plain::with_path_replaced(&text, &old, &new);
            if moved != text {
                plain::rewrite(&script, &moved, fs::metadata(&script)?.permissions())?;
            }
        }
        Ok(())
    }

    /// What to have in `NODE_PATH` in place of `named`, if that has workspace links.
    pub(super) fn modules_for(&self, named: &Path) -> io::Result<Option<PathBuf>> {
        let original = real(named);
        let stand_in = self.stand_in("modules", &original);
        let is_needed = || !self.is_own(&original) && workspace_link(&self.git, &original).is_some();
        if !named.is_absolute() || !stand_in.exists() && !is_needed() {
            return Ok(None);
        }
        self.provide(&stand_in, |draft| self.link_packages(&original, draft))?;
        Ok(Some(stand_in))
    }

    fn link_packages(&self, from: &Path, to: &Path) -> io::Result<()> {
        for name in durable::names(from)? {
            let target = real(&from.join(&name));
            if name.starts_with('@') && target.is_dir() {
                fs::create_dir(to.join(&name))?;
                self.link_packages(&target, &to.join(&name))?;
            } else {
                let twin = self.twin(&target).filter(|_| is_source(&self.git, &target));
                symlink(twin.unwrap_or(target), to.join(&name))?;
            }
        }
        Ok(())
    }
}
