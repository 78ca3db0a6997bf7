//! Runs the `git` program so that the user's settings cannot change what is recorded.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use runner::environ::Environ;
use runner::lock::Lock;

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

const SETTINGS: [&str; 14] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.fsync=committed",
    "core.fsyncMethod=batch",
    "commit.gpgSign=false",
    "gc.auto=0",
    "apply.whitespace=nowarn",
    "apply.ignoreWhitespace=no",
    "safe.bareRepository=all",
];

#[derive(Clone)]
pub struct Git<'a> {
    environ: &'a Environ,
    dir: PathBuf,
    index: Option<PathBuf>,
    lock: Option<&'a Lock>,
    settings: &'static [&'static str],
}

impl<'a> Git<'a> {
    pub fn new(environ: &'a Environ, dir: &Path) -> Git<'a> {
        Git { environ, dir: dir.to_owned(), index: None, lock: None, settings: &[] }
    }

    pub fn at(&self, dir: &Path) -> Git<'a> {
        Git { dir: dir.to_owned(), ..self.clone() }
    }

    /// Works on another index than the tree's own.
    pub fn with_index(&self, index: &Path) -> Git<'a> {
        Git { index: Some(index.to_owned()), ..self.clone() }
    }

    pub fn with_settings(&self, settings: &'static [&'static str]) -> Git<'a> {
        Git { settings, ..self.clone() }
    }

    /// Each command shares `lock`, so one that outlives its caller still keeps others out.
    pub fn holding<'b>(&self, lock: &'b Lock) -> Git<'b>
    where
        'a: 'b,
    {
        Git { lock: Some(lock), ..self.clone() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn command(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Command> {
        let mut git = Command::new("git");
        git.env_clear().envs(self.environ).arg("-C").arg(&self.dir);
        let pathspecs = [
            "GIT_LITERAL_PATHSPECS",
            "GIT_GLOB_PATHSPECS",
            "GIT_NOGLOB_PATHSPECS",
            "GIT_ICASE_PATHSPECS",
            "GIT_DIFF_OPTS",
        ];
        REPOSITORY_VARIABLES.iter().chain(&pathspecs).for_each(|name| _ = git.env_remove(name));
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "cohort").env(format!("GIT_{role}_EMAIL"), "cohort@localhost");
        }
        git.envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")])
            .envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)));
        git.args(SETTINGS.iter().chain(self.settings).flat_map(|setting| ["-c", setting])).args(args);
        git.stdin(self.lock.map_or(Ok(Stdio::null()), |lock| lock.as_fd().try_clone_to_owned().map(Stdio::from))?);
        Ok(git)
    }

    fn finish(mut git: Command) -> io::Result<Vec<u8>> {
        let output = git.output().map_err(|error| io::Error::other(format!("git could not be started: {error}")))?;
        let complaint = text::gist(&String::from_utf8_lossy(&output.stderr), 600);
        match output.status.success() {
            true => Ok(output.stdout),
            false if complaint.contains("No space left") => {
                Err(io::Error::new(io::ErrorKind::StorageFull, format!("git: {complaint}")))
            }
            false => Err(io::Error::other(format!("git: {complaint}"))),
        }
    }

    /// Its stdout, less the final line feed.
    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&Git::finish(self.command(args)?)?).trim_end_matches('\n').to_owned())
    }

    /// The entries that a command with `-z` lists.
    pub fn list(&self, args: &[&str]) -> io::Result<Vec<String>> {
        Ok(self.run(args)?.split('\0').filter(|entry| !entry.is_empty()).map(str::to_owned).collect())
    }

    /// Sends its stdout to a file.
    pub fn run_into(&self, args: &[&str], out: &File) -> io::Result<()> {
        let mut git = self.command(args)?;
        git.stdout(out.try_clone()?);
        Git::finish(git).map(drop)
    }

    pub fn succeeds(&self, args: &[&str]) -> bool {
        self.run(args).is_ok()
    }

    pub fn tree_of(&self, commit: &str) -> io::Result<String> {
        self.run(&["rev-parse", &format!("{commit}^{{tree}}")])
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        older == newer || self.succeeds(&["merge-base", "--is-ancestor", older, newer])
    }
}
