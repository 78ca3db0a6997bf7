//! Keeps the files of a large tree that is done with, so that the next one need not write them all again.
//!
//! A spare has only files that git checked out and that nothing has touched since. That is told by their change
//! times, which no program can set, and not by anything that a step could have written. Git then brings it to
//! the next commit, from the index as it was before any step ran.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use runner::lock::Lock;
use runner::sandbox::real;
use runner::{crash, digest, durable, os};
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::setup::BUILD_FILES;
use super::tree::Tree;
use crate::model::plan::Site;

/// A smaller tree is checked out before anyone could notice. This is the index of about 900 files.
const SMALLEST_INDEX: u64 = 64 << 10;
const MOST_FOR_A_REPOSITORY: usize = 4;
/// Whatever the user's settings say, git is to notice a file that is not the one that it wrote.
const STRICT: [&str; 3] = ["core.trustCtime=true", "core.checkStat=default", "core.ignoreStat=false"];

pub struct Spares {
    pub dir: PathBuf,
    pub site: Site,
    pub umask: u32,
}

/// How a tree was made. It lies beside that tree's first index: in the scratch folder, and then in the spare.
#[derive(Serialize, Deserialize)]
struct Origin {
    commit: String,
    /// A digest of all else that decides what a checkout writes.
    settings: String,
    /// Its files are not synced, so a restart spoils them.
    site: Site,
    folders: Attributes,
    /// What a filter wrote may depend on its run, so these are not kept.
    filtered: Vec<OsString>,
}

/// What a folder has besides its entries.
#[derive(PartialEq, Serialize, Deserialize)]
struct Attributes(u32, u32, u32, Option<(usize, u32)>);

impl Attributes {
    fn of(path: &Path, found: &Metadata) -> Attributes {
        Attributes(found.mode(), found.uid(), found.gid(), os::extras(path))
    }
}

fn changed_at(found: &Metadata) -> (i64, i64) {
    (found.ctime(), found.ctime_nsec())
}

/// Where a tree's [`Origin`] and first index wait until it becomes a spare.
/// A new supervisor empties the scratch folder, so only one that has made a tree keeps it.
fn origin_dir(tree: &Tree) -> PathBuf {
    tree.scratch.join("made").join(tree.path.file_name().unwrap_or_default())
}

impl Spares {
    fn places(&self, tree: &Tree) -> impl Iterator<Item = PathBuf> {
        let repository = digest::of_bytes(tree.repository.dir().as_os_str().as_encoded_bytes());
        (0..MOST_FOR_A_REPOSITORY).map(move |number| self.dir.join(format!("{}-{number}", &repository[..16])))
    }

    fn settings(&self, tree: &Tree) -> io::Result<String> {
        let git = &tree.repository.git;
        let listed = git.output(&["config", "-z", "--get-regexp", r"^(core|filter|lfs|attr|index)\."])?.stdout;
        let named = git.run(&["var", "GIT_ATTR_GLOBAL"]).ok().map(PathBuf::from);
        let files = named.into_iter().chain([tree.repository.dir().join("info/attributes")]);
        let mut all: Vec<u8> = files.flat_map(|file| fs::read(file).unwrap_or_default()).chain(listed).collect();
        all.extend(self.umask.to_le_bytes());
        Ok(digest::of_bytes(&all))
    }

    /// Gives a tree that is registered and empty the files of `commit`, if a spare can become those.
    /// After an error, the tree is fit only to be removed.
    pub(super) fn fill(&self, tree: &Tree, commit: &str) -> io::Result<bool> {
        let Some(origin) = self.claim(tree)? else { return Ok(false) };
        let git = tree.git()?;
        // Git would not write again a file whose attributes alone have changed.
        let rules = ["diff-tree", "-r", "--name-only", &origin.commit, commit, "--", ":(glob)**/.gitattributes"];
        if self.site.has_restarted_since(&origin.site)
            || origin.settings != self.settings(tree)?
            || !git.run(&rules)?.is_empty()
        {
            return Err(io::Error::other("the spare was checked out in another way"));
        }
        git.with_settings(&STRICT).run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", commit]).map(|_| true)
    }

    fn claim(&self, tree: &Tree) -> io::Result<Option<Origin>> {
        if !self.places(tree).any(|spare| spare.exists()) {
            return Ok(None);
        }
        // Meanwhile the tree lacks its `.git` file, and would be taken for a leftover.
        let (_lock, own) = (Lock::take(tree.list_lock)?, tree.path.join(".git"));
        let link = fs::read(&own)?;
        fs::remove_file(&own)?;
        let mut origin = None;
        if crash::around("spare.take", || self.places(tree).any(|spare| fs::rename(spare, tree.path).is_ok())) {
            origin = Some(durable::read_json(&own.join("origin"))?);
            durable::copy_tree(&own.join("index"), &tree.git_dir().join("index"))?;
            durable::remove_tree(&own)?;
        }
        fs::write(own, link).map(|()| origin)
    }

    /// Notes that `tree` has just been given the files of `commit`.
    pub(super) fn note(&self, tree: &Tree, commit: &str) -> io::Result<()> {
        let origin_dir = origin_dir(tree);
        let index = tree.git_dir().join("index");
        durable::remove_tree(&origin_dir)?;
        // A folder could hand on to the next run what this system cannot see of it.
        if fs::metadata(&index)?.len() < SMALLEST_INDEX || os::extras(tree.path).is_none() {
            return Ok(());
        }
        let folders = Attributes::of(tree.path, &fs::metadata(tree.path)?);
        let git = tree.git()?;
        let has_filters = git.output(&["config", "--get-regexp", r"^filter\."])?.status.success();
        let filtered =
            if has_filters { git.list(&["ls-files", "-z", "--", ":(exclude,attr:!filter)"])? } else { Vec::new() };
        let filtered = filtered.into_iter().map(Into::into).collect();
        let origin = Origin {
            commit: commit.into(),
            settings: self.settings(tree)?,
            site: self.site.clone(),
            folders,
            filtered,
        };
        durable::make_dirs(&origin_dir)?;
        durable::copy_tree(&index, &origin_dir.join("index"))?;
        durable::write(&origin_dir.join("origin"), &serde_json::to_vec(&origin)?).map(drop)
    }

    /// Makes a spare of a tree that is about to be removed, if there is room. After an error, it is half removed.
    pub fn keep(&self, tree: &Tree) -> io::Result<()> {
        let origin_dir = origin_dir(tree);
        if !origin_dir.join("origin").exists() || !tree.exists() || self.places(tree).all(|spare| spare.exists()) {
            return Ok(());
        }
        let origin: Origin = durable::read_json(&origin_dir.join("origin"))?;
        let mut files = first_files(&tree.repository.git, &origin_dir.join("index"))?;
        origin.filtered.iter().for_each(|file| _ = files.remove(Path::new(file)));
        files.retain(|file| !BUILD_FILES.iter().any(|name| file.ends_with(name)));
        let scrub =
            Scrub { files, made: changed_at(&fs::metadata(origin_dir.join("origin"))?), folders: origin.folders };
        // As in a removal, this goes first.
        fs::remove_file(tree.path.join(".git"))?;
        // Once it is moved, no process can enter it. One that has would go with it into the next run.
        let draft = origin_dir.with_added_extension("files");
        fs::rename(tree.path, &draft)?;
        let is_free = !os::is_occupied(&[real(tree.path), real(&draft)]);
        if is_free && crash::around("spare.scrub", || scrub.folder(&draft, Path::new(""))).unwrap_or(false) {
            fs::rename(origin_dir, draft.join(".git"))?;
            durable::make_dirs(&self.dir)?;
            crash::around("spare.keep", || self.places(tree).any(|spare| fs::rename(&draft, spare).is_ok()));
        }
        durable::remove_tree(&draft)
    }
}

fn first_files(git: &Git, index: &Path) -> io::Result<HashSet<PathBuf>> {
    Ok(git.with_variable("GIT_INDEX_FILE", index).list(&["ls-files", "-z"])?.into_iter().collect())
}

struct Scrub {
    files: HashSet<PathBuf>,
    made: (i64, i64),
    folders: Attributes,
}

impl Scrub {
    /// Deletes all in `path` that is not as git left it. Returns false if nothing of it is to stay.
    fn folder(&self, path: &Path, name: &Path) -> io::Result<bool> {
        // Git's own paths are far shorter. This bounds the recursion.
        if Attributes::of(path, &path.symlink_metadata()?) != self.folders || name.components().count() > 256 {
            return Ok(false);
        }
        let mut has_any = false;
        for entry in fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
            let (name, found) = (name.join(entry.file_name()), entry.metadata()?);
            match found.is_dir() {
                true if self.folder(&entry.path(), &name)? => has_any = true,
                true => durable::remove_tree(&entry.path())?,
                false if changed_at(&found) < self.made && self.files.contains(&name) => has_any = true,
                false => fs::remove_file(entry.path())?,
            }
        }
        File::open(path)?.set_modified(SystemTime::now())?;
        Ok(has_any)
    }
}
