//! Worktrees. Nothing here touches the submitter's index, files or branches, except `apply`.

mod apply;
mod git;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::lock::Lock;

pub use self::apply::{Applied, Checkout};
pub use self::git::{Git, REPOSITORY_VARIABLES};
use crate::model::fact::Change;

/// Up to this many, what a set-up command brought in is listed file by file, so that a step can
/// still add files of its own beside them.
const LISTED_SINGLY: usize = 200;

/// The top of the checkout around git's directory, and the repository's common directory.
pub fn locate(git: &Git) -> io::Result<(PathBuf, PathBuf)> {
    let top = git.run(&["rev-parse", "--show-toplevel"])?;
    git.run(&["rev-parse", "--verify", "HEAD^{commit}"])
        .map_err(|_| io::Error::other("the repository has no commit yet"))?;
    Ok((top.into(), git.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?.into()))
}

/// A commit of HEAD plus the uncommitted and untracked changes. `index` is a scratch file.
pub fn snapshot(git: &Git, index: &Path) -> io::Result<String> {
    let tree = stage_all(git, index, &[])?.run(&["write-tree"])?;
    durable::remove(index)?;
    let head = git.run(&["rev-parse", "HEAD"])?;
    if git.tree_of(&head)? == tree {
        Ok(head)
    } else {
        git.run(&["commit-tree", &tree, "-p", &head, "-m", "Uncommitted changes"])
    }
}

/// Stages the whole working tree, less `excluded`, in a copy of its index.
fn stage_all<'a>(git: &Git<'a>, index: &Path, excluded: &[String]) -> io::Result<Git<'a>> {
    let real = PathBuf::from(git.run(&["rev-parse", "--path-format=absolute", "--git-path", "index"])?);
    durable::remove(index)?;
    durable::remove(&index.with_added_extension("lock"))?;
    if let Some(mut real) = durable::optional(File::open(real))? {
        let mut copy = durable::create(index)?;
        io::copy(&mut real, &mut copy)?;
        // Git compares this time with the files' to tell which of them it must read again.
        copy.set_modified(real.metadata()?.modified()?)?;
    }
    let scratch = git.with_index(index);
    let run = |args: &[&str], magic: Option<&str>| {
        let paths = magic.into_iter().flat_map(|magic| excluded.iter().map(move |path| format!(":({magic}){path}")));
        scratch.run(&args.iter().map(|&arg| arg.to_owned()).chain(paths).collect::<Vec<_>>())
    };
    // Git refuses to exclude a path that the step has since told it to ignore.
    run(&["add", "--all", "--", "."], Some("exclude,literal")).or_else(|_| run(&["add", "--all"], None))?;
    if !excluded.is_empty() {
        // The step may have committed them.
        run(&["rm", "--cached", "-r", "--force", "--quiet", "--ignore-unmatch", "--"], Some("literal"))?;
    }
    Ok(scratch)
}

/// One of a run's worktrees.
pub struct Tree<'a> {
    /// Git in the repository's common directory.
    pub repository: Git<'a>,
    pub path: &'a Path,
    /// A scratch file.
    pub index: &'a Path,
    /// Serialises changes to the repository's list of worktrees.
    pub list_lock: &'a Path,
}

pub struct Saved {
    pub change: Option<Change>,
    /// Why the tree may hold work that the commit does not.
    pub doubt: Option<String>,
}

/// Lists what git would not add. Only the project's own rules say what is not work, and not the
/// user's global ones or those in `info/exclude`.
const UNTRACKED: [&str; 4] = ["ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"];
/// A tree is whole and on the state directory's filesystem, whatever is true of the user's checkout.
const OWN_TREE: [&str; 3] = ["core.sparseCheckout=false", "core.fileMode=true", "core.symlinks=true"];

impl<'a> Tree<'a> {
    pub fn exists(&self) -> bool {
        self.path.join(".git").is_file()
    }

    fn git(&self) -> io::Result<Git<'a>> {
        // Without this file, git would go up and find some other repository.
        self.exists()
            .then(|| self.repository.at(self.path).with_settings(&OWN_TREE))
            .ok_or_else(|| io::Error::other("its `.git` file is gone"))
    }

    /// Checks `commit` out, detached, so that no branch is made. Whatever is at the path goes.
    pub fn make(&self, commit: &str) -> io::Result<()> {
        self.remove()?;
        let add = ["worktree", "add", "--quiet", "--detach", "--no-checkout"].map(OsStr::new);
        let lock = Lock::take(self.list_lock)?;
        self.repository
            .with_settings(&OWN_TREE)
            .holding(&lock)
            .run(&[&add[..], &[self.path.as_os_str(), commit.as_ref()]].concat())?;
        drop(lock);
        self.git()?.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"]).map(drop)
    }

    /// After the set-up command: a commit to measure the step's work from, and the paths to leave out of it.
    pub fn seal(&self, tip: &str) -> io::Result<(String, Vec<String>)> {
        let git = self.git()?;
        let mut excluded = git.list(&UNTRACKED)?;
        if excluded.len() > LISTED_SINGLY {
            let is_bulk = |entry: &String| {
                excluded.iter().filter(|file| file.starts_with(entry)).nth(LISTED_SINGLY / 10).is_some()
            };
            let bulk: Vec<String> = git
                .list(&[&UNTRACKED[..], &["--directory", "--no-empty-directory"]].concat())?
                .into_iter()
                .filter(is_bulk)
                .collect();
            excluded.retain(|file| !bulk.iter().any(|dir| file.starts_with(dir)));
            excluded.extend(bulk);
        }
        let commit = self.record(tip, &excluded, "Set up the worktree")?.0;
        Ok((commit.unwrap_or_else(|| tip.to_owned()), excluded))
    }

    /// Saves all that has happened since `tip` under `reference`, as a change that starts at `from`.
    pub fn save(
        &self,
        from: &str,
        tip: &str,
        excluded: &[String],
        reference: &str,
        message: &str,
    ) -> io::Result<Saved> {
        let (commit, doubt) = self.record(tip, excluded, message)?;
        let Some(to) = commit else { return Ok(Saved { change: None, doubt }) };
        self.repository.run(&["update-ref", reference, &to])?;
        let files =
            self.repository.list(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, &to])?.len() as u32;
        Ok(Saved { change: Some(Change { from: from.to_owned(), to, files }), doubt })
    }

    /// A commit of the tree that descends from both `tip` and HEAD, unless `tip` is that already.
    fn record(&self, tip: &str, excluded: &[String], message: &str) -> io::Result<(Option<String>, Option<String>)> {
        let git = self.git()?;
        let staged = stage_all(&git, self.index, excluded)?;
        let mut personal = staged.list(&UNTRACKED)?;
        personal.retain(|file| !excluded.iter().any(|left_out| Path::new(file).starts_with(left_out)));
        for files in personal.chunks(500) {
            staged.run(
                &["--literal-pathspecs", "add", "--force", "--"]
                    .into_iter()
                    .chain(files.iter().map(String::as_str))
                    .collect::<Vec<_>>(),
            )?;
        }
        let tree = staged.run(&["write-tree"])?;
        let doubt = staged.list(&["ls-files", "-z", "-v", "--stage"])?.iter().find_map(|entry| self.doubt(entry));
        durable::remove(self.index)?;

        let head = git.run(&["rev-parse", "HEAD"])?;
        let parents = match (git.is_ancestor(&head, tip), git.is_ancestor(tip, &head)) {
            (true, _) => vec![tip],
            (false, true) => vec![head.as_str()],
            (false, false) => vec![head.as_str(), tip],
        };
        let commit = match parents[..] {
            [only] if git.tree_of(only)? == tree => only.to_owned(),
            _ => git.run(
                &["commit-tree", &tree, "-m", message]
                    .into_iter()
                    .chain(parents.iter().flat_map(|parent| ["-p", parent]))
                    .collect::<Vec<_>>(),
            )?,
        };
        Ok(((commit != tip).then_some(commit), doubt))
    }

    /// Why an index entry, as `ls-files -v --stage` gives it, may hide work from git.
    fn doubt(&self, entry: &str) -> Option<String> {
        let (facts, name) = entry.split_once('\t')?;
        if facts.get(2..8) == Some("160000") {
            fs::read_dir(self.path.join(name))
                .is_ok_and(|mut entries| entries.next().is_some())
                .then(|| format!("{name} is a repository of its own, which a commit cannot hold"))
        } else {
            (!facts.starts_with('H') && self.path.join(name).exists())
                .then(|| format!("git was told not to look at {name}"))
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        let existed = self.path.exists();
        // This file goes first, so that a removal cut short does not look like a tree.
        let _ = fs::remove_file(self.path.join(".git"));
        durable::remove_tree(self.path)?;
        if existed || self.is_registered() {
            let lock = Lock::take(self.list_lock)?;
            let remove = ["worktree", "remove", "--force", "--force"].map(OsStr::new);
            // It fails if the tree was never registered, or the repository is gone.
            let _ = self.repository.holding(&lock).run(&[&remove[..], &[self.path.as_os_str()]].concat());
        }
        Ok(())
    }

    fn is_registered(&self) -> bool {
        self.path.file_name().is_some_and(|name| self.repository.dir().join("worktrees").join(name).exists())
    }
}

/// Writes a change as a patch that `git apply` takes, binary files included.
pub fn write_patch(git: &Git, from: &str, to: &str, out: &File) -> io::Result<()> {
    git.run_into(
        &[
            "diff-tree",
            "-r",
            "-p",
            "--binary",
            "--full-index",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
            from,
            to,
        ],
        out,
    )
}

/// Deletes the refs whose names start with `prefix`.
pub fn delete_refs(git: &Git, prefix: &str) -> io::Result<()> {
    git.run(&["for-each-ref", "--format=%(refname)", prefix])?
        .lines()
        .try_for_each(|name| git.run(&["update-ref", "-d", name]).map(drop))
}
