//! Writes the copy of an output that `output:` asks for. Its path may be among the user's own files.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::OFlag;
use runner::{crash, durable, os, sandbox, sync};

use super::Supervisor;
use super::prompt::{self, StepError};
use crate::engine::{Engine, Source, TaskRun};
use crate::model::error::Error;
use crate::model::fact::{Ending, Fact, Verdict};
use crate::model::hint::{Verb, hint};
use crate::model::id::{JobId, StepId};
use crate::model::outcome::Fault;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// The step that last wrote each copy.
pub fn writers(engine: &Engine) -> HashMap<PathBuf, StepId> {
    let copy = |task: &TaskRun| Some((task.last_attempt()?.1.saved_to.clone()?, task.id.clone()));
    engine.tasks().filter_map(copy).collect()
}

impl Supervisor<'_> {
    /// Writes the copy that the step's last attempt lacks, or fails the step.
    pub(super) fn copy_again(&mut self, step: StepId) -> io::Result<()> {
        let Some(task) = self.engine.task(&step).cloned() else { return Ok(()) };
        let Some((job, verdict)) = task.last_attempt() else { return Ok(()) };
        let mut verdict = verdict.clone();
        match self.copy_output(&task, job, &mut verdict) {
            Ok(()) => self.record(Fact::Copied { step, path: verdict.saved_to }),
            Err(StepError::Storage(error)) => Err(error),
            Err(StepError::Step(fault)) => {
                let id = self.run.id();
                let error = Error::new(format!("its `output` could not be written: {}", fault.error)).hint(hint![
                    "its answer is kept; once that is mended, ",
                    Verb::Resume.on(id),
                    " writes the file and goes on, and does not run the step again"
                ]);
                let fault = Fault::new(fault.reason, self.secrets.gist(&error.to_string(), 2000));
                self.record(Fact::Refused { step, fault })
            }
        }
    }

    /// Writes the copy, unless an agent has written that file itself.
    pub(super) fn copy_output(&mut self, task: &TaskRun, job: &JobId, verdict: &mut Verdict) -> Result<(), StepError> {
        let output = verdict.output.filter(|_| verdict.ending == Ending::Complete);
        let Some((output, mut path)) = output.zip(self.output_path(task)?) else { return Ok(()) };
        // Only now can it be seen that two items of a fan-out give one path.
        let is_sibling =
            |other: &&StepId| **other != task.id && other.split().map(|id| id.0) == task.id.split().map(|id| id.0);
        if let Some(other) = self.copies.get(&path).filter(is_sibling).filter(|_| task.item.is_some()) {
            let apart = prompt::apart(&path, &task.id);
            if apart != path {
                verdict.notes.push(format!("step {other} has the same `output`, so this one's is {}", apart.display()));
            }
            path = apart;
        }

        let began = verdict.started_at.map(|at| UNIX_EPOCH + Duration::from_millis(at + 1));
        let found = if self.exposed(&path).is_some() { path.symlink_metadata() } else { path.metadata() };
        let modified = found.ok().filter(|found| found.is_file()).and_then(|file| file.modified().ok());
        // After a failure, a new file there is from whoever mended the cause.
        let may_be_agents = task.spec.agent().is_some() && !verdict.lacks_copy;
        if may_be_agents && modified.zip(began).is_some_and(|(modified, began)| modified >= began) {
            sync::these(&path.canonicalize()?.ancestors().take(2).map(Path::to_owned).collect::<Vec<_>>())?;
        } else {
            let is_state =
                path.starts_with(self.run.path()) && !path.components().any(|part| part == Component::ParentDir);
            let umask = if is_state { 0o077 } else { self.plan.umask };
            let fill = |out: &mut BufWriter<File>| self.run.write_output(&Source::Job(job, output), out);
            let writer = format!("{}-{}", self.run.id(), job.step);
            crash::around("supervisor.copy", || match self.exposed(&path) {
                Some((top, inner)) => write_within(top, inner, &writer, umask, fill),
                None => write(&path, &writer, umask, fill),
            })?;
        }
        self.copies.insert(path.clone(), task.id.clone());
        verdict.saved_to = Some(path);
        Ok(())
    }

    /// The outermost folder of `path` that a confined step can write in, and the rest of it.
    fn exposed<'p>(&self, path: &'p Path) -> Option<(&'p Path, &'p Path)> {
        let (confinement, state) = (self.plan.confinement.as_ref()?, sandbox::real(self.run.home().root()));
        let is_exposed =
            |dir: &&Path| dir.canonicalize().is_ok_and(|dir| dir.starts_with(&state) || confinement.is_exposed(&dir));
        let top = path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().find(is_exposed)?;
        Some((top, path.strip_prefix(top).ok()?))
    }
}

/// Does what `> path` would under `umask`, but so that a reader sees the file whole or not at all.
/// `writer` names the caller, to keep its draft apart from any other file.
fn write(
    path: &Path,
    writer: &str,
    umask: u32,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let existing = durable::optional(fs::metadata(path)).map_err(durable::at(path))?;
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // Such as /dev/null. A pipe that nobody reads is an error, and not a wait.
        let device = File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
        let mut out = BufWriter::new(device.map_err(durable::at(path))?);
        return fill(&mut out).and_then(|()| out.flush()).map_err(|error| io::Error::other(durable::at(path)(error)));
    }

    let target = follow_links(path);
    let new_dirs: Vec<&Path> = target.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
    for dir in new_dirs.iter().rev() {
        fs::DirBuilder::new().recursive(true).mode(0o777 & !umask).create(dir).map_err(durable::at(dir))?;
    }
    let draft = target.with_file_name(format!(".cohort-{writer}"));
    durable::remove(&draft)?;
    let file = durable::private().create_new(true).open(&draft).map_err(durable::at(&target))?;
    // Some filesystems have no modes to set.
    let _ = file.set_permissions(existing.map_or(Permissions::from_mode(0o666 & !umask), |found| found.permissions()));
    durable::replace_through(&target, &draft, file, fill)?;
    new_dirs.iter().try_for_each(|dir| durable::sync_parents(dir, 1))
}

/// As [`write`], where a step may have planted links. None is followed, and one at the file's own name is replaced.
fn write_within(
    top: &Path,
    inner: &Path,
    writer: &str,
    umask: u32,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let parts = inner.parent().zip(inner.file_name()).filter(|_| !inner.iter().any(|part| part == ".git"));
    let (folder, name) =
        parts.ok_or_else(|| io::Error::other(format!("{} is no place for it", top.join(inner).display())))?;
    let folder = sandbox::enter(top, folder, 0o777 & !umask)?;
    let within = os::path_of(&folder)?;
    let [draft, target] = [format!(".cohort-{writer}").as_ref(), name].map(|name| within.join(name));
    durable::remove(&draft)?;
    let file = durable::private().create_new(true).open(&draft)?;
    let _ = file.set_permissions(Permissions::from_mode(0o666 & !umask));
    durable::replace_through(&target, &draft, file, fill)
}

/// Where the links at `path` lead, though nothing may be there yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).last().unwrap_or_default()
}
