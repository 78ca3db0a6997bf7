//! Starts jobs: checks what each relies on, writes its orders, records it, and starts its keeper.

use std::io;

use runner::{crash, environ};

use super::Supervisor;
use super::prompt::Setback;
use crate::model::fact::{Fact, Launch};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};
use crate::runtime::pin::Pinner;

impl Supervisor {
    pub(super) fn launch(&mut self, launches: Vec<Launch>) -> io::Result<()> {
        let (mut ready, mut checked) = (Vec::new(), Vec::new());
        for launch in launches {
            let job = launch.job.clone();
            if !self.is_fit_to_run(&job, &mut checked)? {
                break;
            }
            let attempt = self.run.attempt(&job);
            // A record of a start means that facts were lost. The attempt still counts, and is judged.
            let begun = attempt.dir().exists() && (attempt.is_kept()? || attempt.started().is_some());
            let prepared =
                if begun { Ok(()) } else { crash::around("supervisor.prepare", || self.prepare(&launch, &attempt)) };
            match prepared {
                Ok(()) => self.record(Fact::Launched(launch.clone())).map(|()| ready.push((launch, begun)))?,
                Err(Setback::Step(fault)) if job.part != Part::Notice => {
                    self.record(Fact::Refused { step: job.step, fault })?
                }
                Err(Setback::Step(fault)) => return Err(io::Error::other(fault.error)),
                Err(Setback::Storage(error)) => return Err(error),
            }
        }
        if !ready.is_empty() {
            self.commit()?;
        }
        for (launch, begun) in ready {
            let slurm = self.slurm_request(&launch.job);
            let lifeline = if begun {
                self.backend.adopt(&launch.job, slurm.as_ref())
            } else {
                self.backend.start(&launch.job, slurm.as_ref())?
            };
            self.watch(launch, lifeline);
        }
        Ok(())
    }

    /// Checks what the job relies on. If that is amiss, it records a fact and returns false.
    fn is_fit_to_run(&mut self, job: &JobId, checked: &mut Vec<String>) -> io::Result<bool> {
        let Some(task) = self.engine.task(&job.step).filter(|_| job.part != Part::Notice) else { return Ok(true) };
        if !self.run.env_file().exists() {
            let fault =
                Fault::new(Reason::Corrupt, format!("its environment, {}, is missing", self.run.env_file().display()));
            return self.record(Fact::Aborted(fault)).map(|()| false);
        }
        if let Some(tree) = task.tree().filter(|tree| !self.tree_exists(tree)) {
            // It is made again from its last save, unless something is left in its place.
            let kept = self.run.home().tree(self.run.id(), &tree).exists().then(|| "its `.git` file is gone".into());
            return self.record(Fact::TreeClosed { tree, kept }).map(|()| false);
        }
        let name =
            task.spec.runtime().filter(|name| job.part == Part::Work && !checked.iter().any(|done| done == name));
        let Some((name, runtime)) = name.and_then(|name| self.engine.runtimes().get_key_value(name)) else {
            return Ok(true);
        };
        let pinner = Pinner { cache: self.run.home().cache() };
        let Some(change) = pinner.change(&runtime.pin) else {
            checked.push(name.clone());
            return Ok(true);
        };
        let repinned = self.plan.auto_repin.then(|| {
            let environ = environ::read(&self.run.env_file(), Some(name)).ok()?;
            pinner.repin(runtime, &environ, &self.plan.work.cwd).ok().filter(|pin| *pin != runtime.pin)
        });
        let fact = match repinned.flatten() {
            Some(pin) => Fact::Repinned { runtime: name.clone(), pin: Box::new(pin) },
            None => Fact::Halted(Fault::new(Reason::RuntimeChanged, format!("the runtime {name} changed: {change}"))),
        };
        self.record(fact).map(|()| false)
    }
}
