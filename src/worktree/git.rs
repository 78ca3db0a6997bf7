//! Runs the `git` program so that the user's settings cannot change what is recorded.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Output, Stdio};
use std::sync::{Mutex, PoisonError};

use runner::durable;
use runner::environ::Environ;
use runner::lock::Lock;

use crate::model::plan::Worktrees;
use crate::model::text;

/// Variables that point git at a repository other than the one it is run in.
pub const REPOSITORY_VARIABLES: [&str; 12] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_QUARANTINE_PATH",
];

const OTHER_VARIABLES: [&str; 5] =
    ["GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "GIT_DIFF_OPTS"];

/// Git names an object or a ref before its contents are on disk, unless it is told otherwise. A
/// power cut then leaves an empty file, which git refuses to read and never writes again.
const SYNCING: [&str; 2] = ["core.fsync=added,reference", "core.fsyncMethod=batch"];

const SETTINGS: [&str; 12] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "index.sparse=false",
    "safe.bareRepository=all",
];

/// The tree of each commit that has been asked about. Half of a landing's git commands would ask again.
static TREES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
const MOST_TREES: usize = 4096;

/// The one that `git -c` sets. The other way takes `GIT_CONFIG_KEY_0`, which an agent may strip from its
/// shell as a secret, and git does not start with half of such a pair.
pub const SETTINGS_VARIABLE: &str = "GIT_CONFIG_PARAMETERS";

/// The variable that has a step's own git commands sync what they write, given its value so far.
pub fn syncing_variable(value_of: impl FnOnce(&str) -> Option<String>) -> (String, String) {
    let name = SETTINGS_VARIABLE;
    let ours = SYNCING.map(|setting| format!("'{setting}'")).join(" ");
    let value = match value_of(name).filter(|theirs| !theirs.is_empty()) {
        Some(theirs) if theirs.starts_with(&ours) => theirs,
        Some(theirs) => format!("{ours} {theirs}"),
        None => ours,
    };
    (name.to_owned(), value)
}

#[derive(Clone)]
pub struct Git<'a> {
    environ: &'a Environ,
    dir: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    lock: Option<&'a Lock>,
    settings: &'static [&'static str],
    acts_for_user: bool,
    /// `dir` is the common directory of a checkout that git has accepted.
    is_in_repository: bool,
}

impl<'a> Git<'a> {
    pub fn new(environ: &'a Environ, dir: &Path) -> Git<'a> {
        Git {
            environ,
            dir: dir.to_owned(),
            variables: Vec::new(),
            lock: None,
            settings: &[],
            acts_for_user: false,
            is_in_repository: false,
        }
    }

    /// Git in the common directory of a checkout that git has accepted.
    pub fn in_repository(environ: &'a Environ, git_dir: &Path) -> Git<'a> {
        Git::new(environ, git_dir).at_repository(git_dir)
    }

    /// Git in the checkout, which has the merge drivers and perhaps settings of its own, or else in its repository.
    pub fn in_checkout(environ: &'a Environ, trees: &Worktrees) -> Git<'a> {
        if trees.checkout.exists() {
            Git::new(environ, &trees.checkout)
        } else {
            Git::in_repository(environ, &trees.git_dir)
        }
    }

    pub fn at(&self, dir: &Path) -> Git<'a> {
        Git { dir: dir.to_owned(), is_in_repository: false, ..self.clone() }
    }

    /// As [`Git::in_repository`].
    pub fn at_repository(&self, git_dir: &Path) -> Git<'a> {
        Git { is_in_repository: true, ..self.at(git_dir) }
    }

    pub(super) fn with_variable(&self, name: &'static str, value: impl AsRef<OsStr>) -> Git<'a> {
        let mut git = self.clone();
        git.variables.push((name, value.as_ref().to_owned()));
        git
    }

    pub(super) fn with_settings(&self, settings: &'static [&'static str]) -> Git<'a> {
        Git { settings, ..self.clone() }
    }

    /// With the user's own identity, signing and hooks.
    pub fn for_user(&self) -> Git<'a> {
        Git { acts_for_user: true, ..self.clone() }
    }

    /// Each command shares `lock`, so one that outlives its caller still keeps others out.
    pub fn holding<'b>(&self, lock: &'b Lock) -> Git<'b>
    where
        'a: 'b,
    {
        Git { lock: Some(lock), ..self.clone() }
    }

    pub(super) fn environ(&self) -> &'a Environ {
        self.environ
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn command(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Command> {
        let mut git = Command::new("git");
        git.env_clear().envs(self.environ).arg("-C").arg(&self.dir);
        for name in REPOSITORY_VARIABLES.iter().chain(&OTHER_VARIABLES) {
            git.env_remove(name);
        }
        if self.is_in_repository {
            // The user's `safe.directory` names the checkout, and git does not take that to cover its `.git`.
            git.arg("-c").arg(OsString::from_iter(["safe.directory=".as_ref(), self.dir.as_os_str()]));
        }
        let (roles, own): (&[&str], &[&str]) =
            if self.acts_for_user { (&[], &[]) } else { (&["AUTHOR", "COMMITTER"], &SETTINGS) };
        for role in roles {
            git.env(format!("GIT_{role}_NAME"), "cohort").env(format!("GIT_{role}_EMAIL"), "cohort@localhost");
        }
        git.envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")]).envs(self.variables.iter().cloned());
        git.args(own.iter().chain(&SYNCING).chain(self.settings).flat_map(|setting| ["-c", setting])).args(args);
        git.stdin(self.lock.map_or(Ok(Stdio::null()), |lock| lock.as_fd().try_clone_to_owned().map(Stdio::from))?);
        Ok(git)
    }

    /// For a command whose exit code is an answer.
    pub(super) fn output(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Output> {
        start(self.command(args)?)
    }

    /// Its stdout, less the final line feed.
    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&finish(self.command(args)?)?).trim_end_matches('\n').to_owned())
    }

    /// What a command with `-z` lists. A file's name need not be UTF-8.
    pub fn list(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Vec<PathBuf>> {
        finish(self.command(args)?).map(|bytes| entries(&bytes))
    }

    pub(super) fn bytes(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Vec<u8>> {
        finish(self.command(args)?)
    }

    /// Sends its stdout to a file.
    pub(super) fn run_into(&self, args: &[&str], out: &File) -> io::Result<()> {
        let mut git = self.command(args)?;
        git.stdout(out.try_clone()?);
        finish(git).map(drop)
    }

    /// Has `read` take its stdout as it comes. If what that makes of it `is_cut_short`, git is ended.
    pub(super) fn read_from<T>(
        &self,
        args: &[impl AsRef<OsStr>],
        read: impl FnOnce(BufReader<ChildStdout>) -> io::Result<T>,
        is_cut_short: impl FnOnce(&T) -> bool,
    ) -> io::Result<T> {
        let mut child = self.command(args)?.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let made = child.stdout.take().ok_or(ErrorKind::BrokenPipe.into()).map(BufReader::new).and_then(read);
        if made.as_ref().map_or(true, is_cut_short) {
            child.kill()?;
            return child.wait().and(made);
        }
        let output = child.wait_with_output()?;
        if output.status.success() { made } else { Err(failure(&output)) }
    }

    /// Takes its stdin from a file, and so does not share the lock.
    pub(super) fn run_from(&self, args: &[impl AsRef<OsStr>], input: File) -> io::Result<String> {
        let mut git = self.command(args)?;
        git.stdin(input);
        Ok(String::from_utf8_lossy(&finish(git)?).trim_end().to_owned())
    }

    /// The object that `name` stands for, if there is one.
    pub fn resolve(&self, name: &str) -> io::Result<Option<String>> {
        let output = self.output(&["rev-parse", "--verify", "--quiet", name])?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned()))
    }

    /// The answer to a question such as `--git-dir`, as an absolute path.
    pub(super) fn path(&self, question: &[&str]) -> io::Result<PathBuf> {
        let bytes = finish(self.command(&[&["rev-parse", "--path-format=absolute"], question].concat())?)?;
        Ok(OsStr::from_bytes(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).into())
    }

    pub fn tree_of(&self, commit: &str) -> io::Result<String> {
        let known = || TREES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tree) = known().get(commit) {
            return Ok(tree.clone());
        }
        let tree = self.run(&["rev-parse", &format!("{commit}^{{tree}}")])?;
        // Only a whole id always names the same object.
        if commit.len() == tree.len() && commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let mut known = known();
            if known.len() >= MOST_TREES {
                known.clear();
            }
            known.insert(commit.to_owned(), tree.clone());
        }
        Ok(tree)
    }

    /// The id of the git tree that has no files.
    pub(super) fn empty_tree(&self) -> io::Result<String> {
        self.run(&["hash-object", "-t", "tree", "/dev/null"])
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> io::Result<bool> {
        Ok(older == newer || self.output(&["merge-base", "--is-ancestor", older, newer])?.status.success())
    }

    /// The latest commit that both have, unless they have none or one of them is not here.
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        self.run(&["merge-base", one, other]).ok()
    }

    /// The commits on the way from `base` to `tip`, oldest first.
    pub fn first_parents(&self, base: &str, tip: &str) -> io::Result<Vec<String>> {
        let listed = self.run(&["rev-list", "--reverse", "--first-parent", tip, "--not", base])?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// The latest of `commit` and its first parents that a branch, a remote's branch or a tag leads to.
    pub fn last_on_a_branch(&self, commit: &str) -> io::Result<String> {
        let others = self.run(&["rev-list", "--first-parent", commit, "--not", "--branches", "--remotes", "--tags"])?;
        let Some(oldest) = others.lines().next_back() else { return Ok(commit.to_owned()) };
        Ok(self.resolve(&format!("{oldest}^"))?.unwrap_or_else(|| commit.to_owned()))
    }

    pub(super) fn message_of(&self, commit: &str) -> io::Result<String> {
        self.run(&["rev-list", "-1", "--no-commit-header", "--encoding=UTF-8", "--format=%B", commit])
    }

    /// Whether any file of `commit` holds `text`.
    pub fn has_text(&self, commit: &str, text: &str) -> io::Result<bool> {
        has_matched(&self.output(&["grep", "--quiet", "--fixed-strings", "-e", text, commit])?)
    }

    /// As [`Git::has_text`], for a line that must not be in an argv.
    pub(super) fn has_secret(&self, commit: &str, secret: &[u8]) -> io::Result<bool> {
        let pattern = tempfile::tempfile()?;
        pattern.write_all_at(secret, 0)?;
        let mut git = self.command(&["grep", "--quiet", "--fixed-strings", "-f", "-", commit])?;
        git.stdin(pattern);
        has_matched(&start(git)?)
    }

    /// Whether a branch, a remote's branch or a tag leads to `commit`.
    pub fn is_on_a_branch(&self, commit: &str) -> io::Result<bool> {
        let places = ["refs/heads", "refs/remotes", "refs/tags"];
        match self.run(&[&["for-each-ref", "--count=1", "--contains", commit], &places[..]].concat()) {
            Ok(found) => Ok(!found.is_empty()),
            // Git has pruned the commit, unless the repository itself is amiss.
            Err(_) => self.run(&["rev-parse", "--git-dir"]).map(|_| false),
        }
    }

    /// The files that differ between two commits or trees.
    pub fn differing(&self, from: &str, to: &str) -> io::Result<Vec<PathBuf>> {
        match from == to {
            true => Ok(Vec::new()),
            false => self.list(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to]),
        }
    }

    pub(super) fn commit(&self, tree: &str, parents: &[&str], message: &str) -> io::Result<String> {
        let mut args = vec!["commit-tree", tree, "-m", message];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        self.run(&args)
    }
}

fn start(mut git: Command) -> io::Result<Output> {
    let output = git.output().map_err(durable::at(Path::new("git could not be started")))?;
    match output.status.signal() {
        // That is no answer, to whatever was asked.
        Some(number) => Err(io::Error::new(ErrorKind::Interrupted, format!("git was killed by signal {number}"))),
        None => Ok(output),
    }
}

fn finish(git: Command) -> io::Result<Vec<u8>> {
    let output = start(git)?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(&output)) }
}

fn has_matched(grep: &Output) -> io::Result<bool> {
    match grep.status.code() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        _ => Err(failure(grep)),
    }
}

/// What a command that failed had to say. It has no other way to tell of a full disk.
pub(super) fn failure(output: &Output) -> io::Error {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let kind = if stderr.contains("No space left") { ErrorKind::StorageFull } else { ErrorKind::Other };
    let complaint = if stderr.trim().is_empty() { output.status.to_string() } else { text::gist(&stderr, 600) };
    io::Error::new(kind, format!("git: {complaint}"))
}

/// The inverse of [`entries`].
pub(super) fn joined<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).collect::<Vec<_>>().concat()
}

pub(super) fn entries(listed: &[u8]) -> Vec<PathBuf> {
    listed
        .split(|&byte| byte == 0)
        .filter(|entry| !entry.is_empty())
        .map(|entry| OsStr::from_bytes(entry).into())
        .collect()
}
