//! Takes each commit of a draft through `pre-commit` and `commit-msg`, as `git commit` would.
//!
//! It leaves HEAD at a line of provisional commits, one for each of the draft's, with the files and the message that
//! the hooks accepted. One that changes nothing stands for a commit that is not to be made. Nothing is signed here,
//! since this may run in a sandbox.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::definitions;
use super::invoke::{has, run_hook};
use crate::model::hooks::{Draft, DraftWork, Refusal};
use crate::model::text;
use crate::worktree::difference::{self, Difference};
use crate::worktree::git::Git;
use crate::worktree::index::{Ignoring, Index};
use crate::worktree::tree::own_settings;

/// The shell's exit code for a command that it did not find.
const NOT_FOUND: i32 = 127;
/// And its codes for one that a signal ended.
const KILLED: RangeInclusive<i32> = 129..=192;

type Verdict<T> = io::Result<Result<T, Refusal>>;

struct Committer<'a> {
    git: Git<'a>,
    /// The tree's own index.
    index: Index<'a>,
    index_file: PathBuf,
    message_file: PathBuf,
    scratch: &'a Path,
    draft: &'a Draft,
    /// The last provisional commit.
    head: String,
    /// The draft's commit that `head` has all the changes of.
    accepted: String,
}

/// What a commit is made of.
#[derive(Clone)]
struct Content {
    tree: String,
    message: String,
}

pub fn try_all(git: &Git, draft: &Draft, scratch: &Path) -> io::Result<Option<Refusal>> {
    let git = git.with_settings(own_settings(git.dir()));
    let index_file = git.path(&["--git-path", "index"])?;
    let mut committer = Committer {
        index: Index::at(&git, &index_file, scratch)?,
        message_file: git.path(&["--git-path", "COMMIT_EDITMSG"])?,
        head: draft.base.clone(),
        accepted: draft.base.clone(),
        index_file,
        scratch,
        draft,
        git,
    };
    for work in &draft.works {
        if let Err(refusal) = committer.add_work(work)? {
            return Ok(Some(refusal));
        }
    }
    committer.stage(&committer.head).map(|()| None)
}

impl Committer<'_> {
    /// A refused commit goes in with the next, which may mend it. Only the last one's refusal stands.
    fn add_work(&mut self, work: &DraftWork) -> Verdict<()> {
        let mut made = 0;
        for commit in &work.commits {
            let is_last = Some(commit) == work.commits.last();
            let before = self.git.tree_of(&self.head)?;
            match self.try_commit(commit, work.ticked.as_ref(), is_last.then_some(&work.message))? {
                Ok(content) => {
                    made += usize::from(content.tree != before);
                    self.advance(&content)?;
                    self.accepted.clone_from(commit);
                }
                Err(refusal) if is_last => return Ok(Err(refusal)),
                Err(_) => self.advance(&Content { tree: before, message: self.git.message_of(commit)? })?,
            }
        }
        let Some(merge) = &work.merge else { return Ok(Ok(())) };
        let mut content = Content { tree: self.git.tree_of(&self.head)?, message: work.message.clone() };
        if made > 1 {
            let old_hooks = self.changed_definitions(&content.tree)?;
            content.message =
                match self.try_messages(&merge.commit, &content, Some(&merge.plain_message), &old_hooks)? {
                    Ok(message) => message,
                    Err(refusal) => return Ok(Err(refusal)),
                };
        }
        self.advance(&content).map(Ok)
    }

    fn advance(&mut self, content: &Content) -> io::Result<()> {
        fs::write(&self.message_file, &content.message)?;
        let args = ["commit-tree", &content.tree, "-p", &self.head];
        self.head = self.git.run_from(&args, File::open(&self.message_file)?)?;
        Ok(())
    }

    /// Where the work has changed the hooks, they run as they were. The work's own version never runs.
    fn try_commit(&self, commit: &str, ticked: Option<&PathBuf>, other_message: Option<&String>) -> Verdict<Content> {
        // A file that this commit changes loses an earlier one's formatting, and gets it again.
        let changes = difference::between(&self.git, &self.accepted, commit)?;
        let tree = self.with_changes(&self.head, &changes)?;
        let mut content = Content { tree, message: self.git.message_of(commit)? };
        let old_hooks = self.changed_definitions(&content.tree)?;
        let is_old_hook = |path: &PathBuf| old_hooks.contains(path);
        let is_ticked = |path: &PathBuf| Some(path) == ticked;

        let mut shown = self.with_files(&content.tree, &self.draft.hooks_from, is_old_hook)?;
        if ticked.is_some() {
            shown = self.with_files(&shown, &self.head, is_ticked)?;
        }
        content.tree = match self.pre_commit(commit, &shown)? {
            Ok(edited) => self.with_files(&edited, &content.tree, |path| is_old_hook(path) || is_ticked(path))?,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if content.tree == self.git.tree_of(&self.head)? {
            return Ok(Ok(content));
        }
        let message = self.try_messages(commit, &content, other_message, &old_hooks)?;
        Ok(message.map(|message| Content { message, ..content }))
    }

    fn changed_definitions(&self, tree: &str) -> io::Result<Vec<PathBuf>> {
        definitions::changed(&self.git, &self.draft.folder, &self.draft.hooks_from, tree)
    }

    /// Returns `tree` with the hook's edits. A hook that edits files and fails is run once more, with those staged.
    fn pre_commit(&self, commit: &str, tree: &str) -> Verdict<String> {
        let own = self.git.differing(&self.head, tree)?;
        if own.is_empty() {
            return Ok(Ok(tree.to_owned()));
        }
        self.stage(tree)?;
        let folder = definitions::install(&self.git, &self.draft.folder)?;
        let from_setup = self.index.untracked(Ignoring::All, &["--directory", "--no-empty-directory"])?;
        let run = || {
            let verdict = self.run(&folder, "pre-commit", &[], commit, Refusal::Files)?;
            let mut edited = self.git.list(&["diff-files", "-z", "--name-only", "--ignore-submodules"])?;
            // A hook that passes may have formatted the whole project, and has staged what it wants of the rest.
            edited.retain(|path| verdict.is_err() || own.contains(path));
            self.index.update(&["--remove"], &edited)?;
            // `git add --all` in a hook takes in what the set-up made, too.
            let is_from_setup = |path: &PathBuf| from_setup.iter().any(|made| path.starts_with(made));
            io::Result::Ok((verdict, self.with_files(&self.index.write_tree()?, tree, is_from_setup)?))
        };
        let (verdict, edited) = match run()? {
            (Err(_), edited) if edited != tree => run()?,
            first => first,
        };
        Ok(verdict.map(|()| edited))
    }

    /// Returns the first message that is accepted, with the hook's edits.
    fn try_messages(
        &self,
        commit: &str,
        content: &Content,
        other: Option<&String>,
        old_hooks: &[PathBuf],
    ) -> Verdict<String> {
        let with_old_hooks = self.with_files(&content.tree, &self.draft.hooks_from, |path| old_hooks.contains(path))?;
        let try_one = |message: &str| self.commit_msg(commit, &with_old_hooks, message);
        match (try_one(&content.message)?, other) {
            (Err(Refusal::Message), Some(other)) if other.trim_end() != content.message.trim_end() => try_one(other),
            (verdict, _) => Ok(verdict),
        }
    }

    fn commit_msg(&self, commit: &str, tree: &str, message: &str) -> Verdict<String> {
        self.stage(tree)?;
        let folder = definitions::install(&self.git, &self.draft.folder)?;
        let written = format!("{}\n", message.trim_end());
        fs::write(&self.message_file, &written)?;
        let verdict = self.run(&folder, "commit-msg", &[self.message_file.as_os_str()], commit, Refusal::Message)?;
        if verdict.is_err() || fs::read(&self.message_file)? == written.as_bytes() {
            return Ok(verdict.map(|()| written));
        }
        let edited = self.git.run_from(&["stripspace"], File::open(&self.message_file)?)?;
        Ok(if edited.is_empty() { Err(Refusal::Message) } else { Ok(edited + "\n") })
    }

    /// Runs a hook with the variables that `git commit` sets, for the draft's `commit`.
    fn run(&self, folder: &Path, name: &str, arguments: &[&OsStr], commit: &str, refusal: Refusal) -> Verdict<()> {
        if !has(folder, name) {
            return Ok(Ok(()));
        }
        let shown = self.git.run(&["rev-list", "-1", "--no-commit-header", "--format=%an%n%ae%n%aI%n%s", commit])?;
        let mut lines = shown.lines();
        let mut variables = vec![("GIT_INDEX_FILE", self.index_file.clone().into()), ("GIT_EDITOR", ":".into())];
        let author = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"];
        variables.extend(author.into_iter().zip(lines.by_ref().map(OsString::from)));
        writeln!(io::stderr(), "{name}, for \"{}\":", text::gist(lines.next().unwrap_or_default(), 72))?;
        Ok(match run_hook(&self.git, folder, name, arguments, &variables)?.code() {
            Some(0) => Ok(()),
            Some(NOT_FOUND) => Err(Refusal::MissingProgram),
            Some(code) if !KILLED.contains(&code) => Err(refusal),
            Some(_) | None => return Err(io::Error::new(io::ErrorKind::Interrupted, format!("{name} was killed"))),
        })
    }

    /// Has HEAD at the last provisional commit, and `tree` in the index and the files.
    fn stage(&self, tree: &str) -> io::Result<()> {
        self.git.run(&["update-ref", "--no-deref", "HEAD", &self.head])?;
        self.git.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", tree]).map(drop)
    }

    /// `tree` with the chosen paths as `source` has them.
    fn with_files(&self, tree: &str, source: &str, is_chosen: impl Fn(&PathBuf) -> bool) -> io::Result<String> {
        let mut changes = difference::between(&self.git, tree, source)?;
        changes.retain(|change| is_chosen(&change.path));
        self.with_changes(tree, &changes)
    }

    fn with_changes(&self, tree: &str, changes: &[Difference]) -> io::Result<String> {
        difference::apply(&self.git, self.scratch, tree, changes)
    }
}
