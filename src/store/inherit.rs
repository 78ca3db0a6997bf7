//! The files that a rerun or a continuation takes over from the run before it, and the marks that it leaves there.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use runner::sync::Changes;
use runner::{crash, durable};

use super::RunDir;
use crate::model::fact::Verdict;
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::State;

fn first_attempt(step: &StepId) -> JobId {
    JobId { step: step.clone(), part: Part::Work, number: 1 }
}

impl RunDir {
    /// Gives each step the logs, the answer and the conversation of an `old` job, and the run a copy of
    /// the chain directory less its `stale` files. All of this run's files are synced when it returns.
    pub fn inherit(&self, old: &RunDir, jobs: &BTreeMap<StepId, JobId>, stale: &HashSet<PathBuf>) -> io::Result<()> {
        for (step, was) in jobs {
            let job = first_attempt(step);
            let (to, from) = (self.attempt(&job), old.attempt(was));
            durable::make_dirs(to.dir())?;
            // None of these is written again, so a link will do.
            let files = [
                (from.stdout(), to.stdout()),
                (from.stderr(), to.stderr()),
                (old.answer_file(was), self.answer_file(&job)),
            ];
            for (from, to) in files {
                durable::optional(fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)))
                    .map_err(durable::at(&from))?;
            }
            durable::copy_tree(&old.sessions_dir(&was.step), &self.sessions_dir(step))?;
        }
        if !jobs.is_empty() {
            durable::copy_tree(&old.chain_dir(), &self.chain_dir())?;
            let inner = stale.iter().filter_map(|file| file.strip_prefix(old.chain_dir()).ok());
            let is_own = |file: &PathBuf| {
                file.canonicalize()
                    .ok()
                    .zip(self.path().canonicalize().ok())
                    .is_some_and(|(file, own)| file.starts_with(own))
            };
            inner.map(|file| self.chain_dir().join(file)).filter(is_own).try_for_each(|file| durable::remove(&file))?;
        }
        self.sync_all()
    }

    /// Gives the run a copy of the `old` one's chain directory. All of its files are synced when it returns.
    pub fn inherit_chain_dir(&self, old: &RunDir) -> io::Result<()> {
        durable::copy_tree(&old.chain_dir(), &self.chain_dir()).and_then(|()| self.sync_all())
    }

    fn sync_all(&self) -> io::Result<()> {
        Changes { dirs: vec![self.path().to_owned()], since: 0, shared_in: None }.sync()
    }

    /// Copies a conversation's file into the run, with its first line changed.
    pub fn copy_conversation(&self, from: &Path, to: &Path, change: impl FnOnce(Vec<u8>) -> Vec<u8>) -> io::Result<()> {
        let (mut source, mut header) = (BufReader::new(durable::open_plain(from)?), Vec::new());
        source.read_until(b'\n', &mut header)?;
        to.parent().map_or(Ok(()), durable::make_dirs)?;
        io::copy(&mut source, &mut durable::write(to, &change(header))?).map(drop)
    }

    fn handed_on_file(&self) -> PathBuf {
        self.path().join("handed-on")
    }

    /// The commits of its saved work that a continuation now has as its own.
    pub fn handed_on(&self) -> HashSet<String> {
        durable::read_json(&self.handed_on_file()).unwrap_or_default()
    }

    pub fn mark_handed_on(&self, commits: Vec<String>) -> io::Result<()> {
        let _only_writer = self.home().lock_queue()?;
        let all: HashSet<String> = self.handed_on().into_iter().chain(commits).collect();
        crash::around("continue.mark", || durable::replace_json(&self.handed_on_file(), &all))
    }

    /// Has a verdict of the `old` run's job name this run's copies of its files.
    pub fn repoint(&self, verdict: &mut Verdict, step: &StepId, old: &RunDir, was: &JobId) {
        let shift = |path: &mut PathBuf, from: PathBuf, to: PathBuf| {
            if let Ok(inner) = path.strip_prefix(from) {
                *path = to.join(inner);
            }
        };
        if let Some(path) = &mut verdict.saved_to {
            shift(path, old.chain_dir(), self.chain_dir());
        }
        if let Some(path) = verdict.agent.as_mut().and_then(|agent| agent.session.as_mut()?.file.as_mut()) {
            shift(path, old.sessions_dir(&was.step), self.sessions_dir(step));
        }
    }

    fn superseded_file(&self) -> PathBuf {
        self.path().join("superseded")
    }

    pub fn mark_superseded(&self, by: &RunId) -> io::Result<()> {
        let _only_writer = self.home().lock_queue()?;
        crash::around("rerun.mark", || durable::replace(&self.superseded_file(), by.as_str().as_bytes()))
    }

    pub fn clear_superseded(&self) -> io::Result<()> {
        crash::around("rerun.unmark", || durable::remove(&self.superseded_file()))
    }

    /// The latest run that repeats or continues this one.
    pub fn superseded_by(&self) -> Option<RunId> {
        fs::read_to_string(self.superseded_file()).ok()?.parse().ok()
    }

    /// The same, unless that run was cancelled and nothing has gone on from it.
    pub fn heir(&self) -> Option<RunDir> {
        let heir = self.home().run(&self.superseded_by()?);
        let is_cancelled = heir.skim_status(|_| false).is_some_and(|status| status.state == State::Cancelled);
        (!is_cancelled || heir.heir().is_some()).then_some(heir)
    }
}
