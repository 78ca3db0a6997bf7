//! The files that a rerun or a continuation takes over from the run before it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sync::Changes;

use super::RunDir;
use crate::engine::reuse::Inheritance;
use crate::model::fact::Fact;
use crate::model::fact::Verdict;
use crate::model::id::{JobId, Part, StepId};

/// A larger output is data, and is taken over as it is.
const LARGEST_REPOINTED: u64 = 16 << 20;

fn first_attempt(step: &StepId) -> JobId {
    JobId { step: step.clone(), part: Part::Work, number: 1 }
}

impl RunDir {
    /// Gives each step the orders, the logs, the answer and the conversation of an `old` job, and the run a copy of
    /// the chain directory less its `stale` files. All of this run's files are synced when it returns.
    pub fn inherit(&self, old: &RunDir, jobs: &BTreeMap<StepId, JobId>, stale: &HashSet<PathBuf>) -> io::Result<()> {
        for (step, was) in jobs {
            let job = first_attempt(step);
            let (to, from) = (self.attempt(&job), old.attempt(was));
            durable::make_dirs(to.dir())?;
            // None of these is written again, so a link will do.
            let files = [
                (from.job_file(), to.job_file()),
                (from.input(), to.input()),
                (from.stdout(), to.stdout()),
                (from.stderr(), to.stderr()),
                (old.answer_file(was), self.answer_file(&job)),
            ];
            for (from, to) in files {
                durable::optional(fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)))
                    .map_err(durable::at(&from))?;
            }
            let answer = self.answer_file(&job);
            self.repoint_output(if answer.exists() { answer } else { to.stdout() }, old)?;
            durable::copy_tree(&old.sessions_dir(&was.step), &self.sessions_dir(step))?;
        }
        self.inherit_reused_ignored(old, jobs)?;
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

    /// Has the paths in an output that lead into the `old` run's chain directory lead into this one's.
    fn repoint_output(&self, file: PathBuf, old: &RunDir) -> io::Result<()> {
        let is_small = file.metadata().is_ok_and(|found| found.len() <= LARGEST_REPOINTED);
        let text = if is_small { fs::read_to_string(&file).ok() } else { None };
        let Some(text) = text.and_then(|text| self.repointed(&text, old)) else { return Ok(()) };
        // It is a link to the old run's file.
        durable::remove(&file)?;
        durable::write(&file, text.as_bytes()).map(drop)
    }

    /// `None` if `text` does not name the `old` run's chain directory.
    fn repointed(&self, text: &str, old: &RunDir) -> Option<String> {
        // This run may still be under its hidden name.
        let (from, to) = (old.chain_dir(), self.home().run(self.id()).chain_dir());
        let (from, to) = from.to_str().zip(to.to_str())?;
        text.contains(from).then(|| text.replace(from, to))
    }

    /// Gives the run a copy of the `old` one's chain directory. All of its files are synced when it returns.
    pub fn inherit_chain_dir(&self, old: &RunDir) -> io::Result<()> {
        durable::copy_tree(&old.chain_dir(), &self.chain_dir()).and_then(|()| self.sync_all())
    }

    /// Syncs every file of the run.
    fn sync_all(&self) -> io::Result<()> {
        Changes { dirs: vec![self.path().to_owned()], since: 0, shared_in: None }.sync()
    }

    /// Syncs every file of these steps.
    pub fn sync_steps<'a>(&self, steps: impl Iterator<Item = &'a StepId>) -> io::Result<()> {
        let dirs = steps.map(|step| self.path().join("steps").join(step.to_string())).collect();
        Changes { dirs, since: 0, shared_in: None }.sync()
    }

    /// Copies a conversation's file into the run, with its first line changed.
    pub fn copy_conversation(&self, from: &Path, to: &Path, change: impl FnOnce(Vec<u8>) -> Vec<u8>) -> io::Result<()> {
        let (mut source, mut header) = (BufReader::new(durable::open_plain(from)?), Vec::new());
        source.read_until(b'\n', &mut header)?;
        to.parent().map_or(Ok(()), durable::make_dirs)?;
        io::copy(&mut source, &mut durable::write(to, &change(header))?).map(drop)
    }

    /// Has the reused steps' verdicts and items name this run's copies of the `old` one's files.
    pub fn repoint_all(&self, Inheritance { facts, jobs, .. }: &mut Inheritance, old: &RunDir) {
        for fact in facts {
            if let Fact::Reused(reuse) = fact
                && let Some(job) = jobs.get(&reuse.step)
            {
                self.repoint(&mut reuse.verdict, &reuse.step, old, job);
            } else if let Fact::Expanded { items, .. } = fact {
                for item in items {
                    let value = self.repointed(&item.value.to_string(), old);
                    item.value = value.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or(item.value.take());
                }
            }
        }
    }

    fn repoint(&self, verdict: &mut Verdict, step: &StepId, old: &RunDir, was: &JobId) {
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
}
