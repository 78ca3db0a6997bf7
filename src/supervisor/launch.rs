//! Starts jobs: checks what each relies on, writes its orders, records it, and starts its keeper.

use std::collections::BTreeSet;
use std::io;

use runner::{crash, environ};

use super::Supervisor;
use super::chores::Subject;
use super::prompt::StepError;
use crate::model::fact::{Fact, Launch};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};
use crate::model::pin::{Pin, PinnedFile, Runtime};
use crate::model::plan::Plan;
use crate::runtime::kept::Copies;
use crate::runtime::pin::Pinner;
use crate::store::RunDir;

impl Supervisor<'_> {
    pub(super) fn launch(&mut self, mut launches: Vec<Launch>) -> io::Result<()> {
        self.join_totals(&launches)?;
        self.hold_back_for_caps(&mut launches)?;
        let (mut ready, mut checked) = (Vec::new(), std::mem::take(&mut self.pins_checked));
        for mut launch in launches {
            let job = launch.job.clone();
            if !self.is_fit_to_run(&job, &mut checked)? {
                break;
            }
            if !self.add_checked_tree(&mut launch)? {
                continue;
            }
            launch.liveness = self.liveness(&launch)?;
            if job.part == Part::Attach {
                let file = launch.start.session().and_then(|session| session.file.as_ref()?.metadata().ok());
                launch.session_length = file.map_or(0, |file| file.len());
            }
            let attempt = self.run.attempt(&job);
            // A record of a start means that facts were lost. The attempt still counts, and is judged.
            let begun = attempt.dir().exists() && (attempt.is_kept()? || attempt.started().is_some());
            let prepared =
                if begun { Ok(()) } else { crash::around("supervisor.prepare", || self.prepare(&launch, &attempt)) };
            match prepared {
                Ok(()) => self.record(Fact::Launched(launch.clone())).map(|()| ready.push((launch, begun)))?,
                Err(StepError::Step(fault)) if job.part != Part::Notice => {
                    self.record(Fact::Refused { step: job.step, fault })?
                }
                Err(StepError::Step(fault)) => return Err(io::Error::other(fault.error)),
                Err(StepError::Storage(error)) => return Err(error),
            }
        }
        if !ready.is_empty() {
            self.commit()?;
        }
        for (launch, begun) in ready {
            let backend = self.backend_of(&launch.job);
            // The keeper of a person's turn is their own `cohort attach`.
            let lifeline = if begun || launch.job.part == Part::Attach {
                self.backend.adopt(&launch.job, &backend)
            } else {
                self.backend.start(&launch.job, &backend)?
            };
            self.follow(launch, lifeline)?;
        }
        Ok(())
    }

    /// Checks what the job relies on. Returns false if that is amiss, which a fact records, or not known yet.
    fn is_fit_to_run(&mut self, job: &JobId, checked: &mut BTreeSet<String>) -> io::Result<bool> {
        let Some(task) = self.engine.task(&job.step).filter(|_| job.part != Part::Notice) else { return Ok(true) };
        if !self.run.env_file().exists() {
            let fault =
                Fault::new(Reason::Corrupt, format!("its environment, {}, is missing", self.run.env_file().display()));
            return self.record(Fact::Aborted(fault)).map(|()| false);
        }
        if let Some(tree) = task.tree().filter(|tree| !self.tree_exists(tree)) {
            // It is made again from its last save, unless something is left in its place.
            let kept = self.run.home().tree(self.run.id(), &tree).exists().then(|| "its `.git` file is gone".into());
            return self.record(Fact::TreeClosed { tree, kept, salvaged: None }).map(|()| false);
        }
        let name = task
            .spec
            .runtime()
            .filter(|&name| matches!(job.part, Part::Work | Part::Attach) && !checked.contains(name));
        let Some((name, runtime)) = name.and_then(|name| self.engine.runtimes().get_key_value(name)) else {
            return Ok(true);
        };
        // A worktree has its own copy of a file of the checkout, which is the step's to change.
        let in_use = self.relocated(task, &runtime.pin);
        let files: Vec<PinnedFile> =
            runtime.pin.files().filter(|&file| in_use.files().any(|used| used == file)).cloned().collect();
        let (name, runtime) = (name.clone(), runtime.clone());
        let is_slow = files.contains(&runtime.pin.program) && (runtime.pin.is_indirect() || runtime.pin.kept.is_some());
        if !is_slow && (Pinner { cache: self.run.home().cache() }).surely_hold(&files) {
            if files.len() == runtime.pin.files().count() {
                checked.insert(name);
            }
            return Ok(true);
        }
        let (run, plan) = (self.run.clone(), self.plan.clone());
        self.chores.add(Subject::Runtime(name.clone()), move || {
            check_pin(&run, &plan, name, &runtime, &files).map(Vec::from_iter)
        });
        Ok(false)
    }
}

/// The fact that the state of a runtime calls for. `files` are those of its pin that the job would use.
fn check_pin(
    run: &RunDir,
    plan: &Plan,
    name: String,
    runtime: &Runtime,
    files: &[PinnedFile],
) -> io::Result<Option<Fact>> {
    let (pinner, pin) = (Pinner { cache: run.home().cache() }, &runtime.pin);
    let copies = Copies { dir: run.home().kept(), cache: run.home().cache() };
    let (environ, cwd) = (environ::read(&run.env_file(), Some(&name))?, &plan.workflow.cwd);
    let uses_program = files.contains(&pin.program);
    let switch = || uses_program.then(|| pinner.switch(pin, &environ, cwd)).flatten();
    let repinned = || {
        let new = plan.auto_repin.then(|| pinner.repin(runtime, &environ, cwd).ok()).flatten();
        new.filter(|new| Pin { kept: pin.kept.clone(), ..new.clone() } != *pin)
    };
    let kept = || {
        let kept = copies.find(runtime, &environ, cwd).filter(|_| switch().is_none())?;
        Some(Pin { kept: Some(kept), ..pin.clone() })
    };
    let next = match pinner.change(files).or_else(switch) {
        None if uses_program => Ok(Pin { kept: None, ..pin.clone() }),
        None => return Ok(None),
        Some(change) => repinned().or_else(kept).ok_or(change),
    };
    Ok(match next {
        Ok(next) if next == *pin => None,
        Ok(next) => Some(Fact::Repinned { runtime: name, pin: Box::new(next) }),
        Err(change) => {
            Some(Fact::Halted(Fault::new(Reason::RuntimeChanged, format!("the runtime {name} changed: {change}"))))
        }
    })
}
