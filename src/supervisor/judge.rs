//! Gives each job its one verdict, from how its process ended and what it printed.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::signal::Signal;
use runner::attempt::{Exit, Interrupt, Outcome};
use runner::{crash, durable};

use super::follow::Followed;
use super::prompt::StepError;
use super::{Supervisor, schema};
use crate::backend::End;
use crate::engine::{Live, Source, TaskRun};
use crate::model::fact::{Activity, Ending, Fact, Output, Verdict};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Class, Fault, Reason};
use crate::model::usage::{Tokens, Usage};
use crate::model::{Millis, text, units};
use crate::store;

/// Keepers in a row that may die before starting their child.
const MOST_VOIDS: u32 = 8;

fn failed(reason: Reason, error: impl std::fmt::Display) -> Ending {
    Ending::Failed(Fault::new(reason, error))
}

/// The failure that `cohort return --failed` states.
fn reported(text: &str) -> Fault {
    Fault::new(Reason::Exit, format!("it reported a failure: {}", text::gist(text, 300)))
}

impl Supervisor<'_> {
    pub(super) fn judge(&mut self, mut followed: Followed, end: End) -> io::Result<()> {
        let job = followed.launch.job.clone();
        let mut verdict =
            Verdict { ended_at: Some(runner::now()), remote: followed.live.remote.take(), ..Verdict::default() };
        verdict.remote.iter_mut().for_each(|remote| (remote.state, remote.reason) = (None, None));
        // A request that was filed before the job ended bears on its verdict.
        self.read_requests()?;
        let mut exit = None;
        verdict.ending = match end {
            End::Void => match self.after_void(&job, followed.is_stopping())? {
                Some(ending) => ending,
                None => return self.record(Fact::Voided { job }),
            },
            End::Unstartable(fault) => Ending::Failed(fault),
            End::Vanished(fault) => Ending::Held(fault),
            End::Lost(swept) => {
                verdict.swept = swept;
                failed(Reason::Lost, "its keeper was killed, or the machine went down, before the outcome was recorded")
            }
            End::Exited(ended) => self.take_exit(&job, exit.insert(ended), &mut verdict),
        };
        self.voids.remove(&job);

        if let Some(task) = self.engine.task(&job.step).filter(|_| job.part != Part::Notice).cloned() {
            if let Some(objection) = &task.objection {
                verdict.ending.spoil(reported(objection));
            }
            match job.part {
                Part::Work => self.judge_work(&task, &mut followed, exit.as_deref(), &mut verdict)?,
                Part::Verify => {
                    blame(&mut verdict.ending, "verify", task.spec.options.verify.as_deref(), Some(Reason::Verify))
                }
                Part::Setup => {
                    let setup = self.plan.worktrees.as_ref().and_then(|trees| trees.setup.as_deref());
                    blame(&mut verdict.ending, "the worktree's set-up", setup, None)
                }
                Part::Notice => {}
            }
            if let Some(cause) = exit.as_ref().and_then(|exit| exit.unsynced.as_ref()) {
                verdict.ending.spoil(Fault::unsynced(cause));
            }
            if matches!(verdict.ending, Ending::Failed(_))
                && exit.is_some_and(|exit| self.was_cancelled_by(exit.ended_at))
            {
                verdict.ending = Ending::Stopped;
            }
        }
        if let Ending::Failed(fault) | Ending::Held(fault) = &mut verdict.ending {
            fault.error = self.secrets.gist(&fault.error, 2000);
        }
        self.watchdogs.finished(self.run.attempt(&job));
        followed.has_ended = true;
        followed.live = Live { activity: verdict.agent.clone(), ..Live::default() };
        self.followed.insert(job.clone(), followed);
        self.conclude(job, verdict)
    }

    /// A cancel reaches a run's children too, so a step that waits for them can fail of it before it is stopped.
    fn was_cancelled_by(&self, time: Millis) -> bool {
        self.engine.cancelled_by().and_then(|request| self.run.request_time(request)).is_some_and(|filed| filed <= time)
    }

    /// A void attempt is done again for free, but not for ever.
    fn after_void(&mut self, job: &JobId, was_stopped: bool) -> io::Result<Option<Ending>> {
        let voids = self.voids.entry(job.clone()).or_default();
        *voids += u32::from(!was_stopped);
        let given_up = *voids > MOST_VOIDS;
        if *voids <= 1 {
            return Ok(None);
        }
        // If it is the disk, this finds out, and the run waits for room.
        let probe = self.run.path().join("probe");
        durable::replace(&probe, &[0; 8192]).and_then(|()| durable::remove(&probe))?;
        std::thread::sleep(Duration::from_millis(50));
        let log = store::tail(&self.run.log_file(), 300);

        Ok(given_up.then(|| {
            failed(Reason::Spawn, format!("the keeper of {job} keeps dying as it starts; runner.log ends: {log}"))
        }))
    }

    /// Copies what `exit` says into `verdict`, and returns the ending that the process alone implies.
    fn take_exit(&self, job: &JobId, exit: &Exit, verdict: &mut Verdict) -> Ending {
        (verdict.started_at, verdict.ended_at, verdict.swept) =
            (Some(exit.started_at), Some(exit.ended_at), exit.swept);
        for (name, stream) in [("stdout", exit.stdout), ("stderr", exit.stderr)] {
            verdict.log_cut |= stream.cut > 0;
            verdict.notes.extend(
                (stream.cut > 0)
                    .then(|| format!("{} were cut from the middle of its {name} log", units::size(stream.cut))),
            );
            verdict.notes.extend(
                (stream.unwritten > 0)
                    .then(|| format!("the disk had no room for {} of its {name}", units::size(stream.unwritten))),
            );
        }
        verdict.notes.extend(
            (exit.unkillable > 0).then(|| format!("{} could not be ended", units::count(exit.unkillable, "process"))),
        );

        let ending = match &exit.outcome {
            Outcome::Code(code) => {
                verdict.exit_code = Some(*code);
                if *code == 0 { Ending::Complete } else { failed(Reason::Exit, format!("exited with code {code}")) }
            }
            Outcome::Signal(number) => {
                verdict.signal = Some(*number);
                let name =
                    Signal::try_from(*number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string());
                let limit = match Signal::try_from(*number) {
                    Ok(Signal::SIGXCPU) => ", at the limit on processor time (`ulimit -t`)",
                    Ok(Signal::SIGXFSZ) => ", at the limit on the size of a file (`ulimit -f`)",
                    Ok(_) | Err(_) => "",
                };
                failed(Reason::Signal, format!("was killed by {name}{limit}"))
            }
            Outcome::NotStarted(cause) => failed(Reason::Spawn, cause),
            Outcome::Changed(path) => Ending::Held(Fault::new(
                Reason::RuntimeChanged,
                format!("on the node, {} is not the file that was pinned", path.display()),
            )),
            Outcome::Unknown => failed(Reason::Lost, "its process could not be ended"),
        };
        let options = self
            .engine
            .task(&job.step)
            .filter(|_| matches!(job.part, Part::Work | Part::Verify))
            .map(|task| &task.spec.options);
        let limit = |set: Option<Millis>| units::duration(set.unwrap_or(exit.ended_at.saturating_sub(exit.started_at)));
        match exit.interrupt {
            None => ending,
            Some(Interrupt::Timeout) => failed(
                Reason::Timeout,
                format!("timed out after {}", limit(options.and_then(|options| options.timeout))),
            ),
            Some(Interrupt::Idle) => failed(
                Reason::Idle,
                format!("printed nothing for {}", limit(options.and_then(|options| options.idle_timeout))),
            ),
            Some(Interrupt::Stop) => Ending::Stopped,
            Some(Interrupt::Terminated) => failed(
                Reason::Signal,
                "its keeper was told to end from outside, as in a shutdown or at a cluster's time limit",
            ),
        }
    }

    fn judge_work(
        &mut self,
        task: &TaskRun,
        followed: &mut Followed,
        exit: Option<&Exit>,
        verdict: &mut Verdict,
    ) -> io::Result<()> {
        let job = followed.launch.job.clone();
        let exit = exit.filter(|exit| !matches!(exit.outcome, Outcome::NotStarted(_) | Outcome::Changed(_)));
        let stdout = exit
            .map(|exit| if exit.stdout.cut + exit.stdout.unwritten > 0 { Output::CutStdout } else { Output::Stdout });
        let mut answer = None;
        if followed.summary.is_some() {
            answer = self.judge_events(followed, exit, verdict)?;
        } else if task.spec.agent().is_some() {
            verdict.agent = Some(Activity {
                usage: Usage::new(Tokens::default(), exit.is_none().then_some(0.0)),
                ..Activity::default()
            });
            verdict.output = stdout.filter(|_| verdict.ending == Ending::Complete);
        } else {
            verdict.output = stdout;
        }
        if exit.is_some_and(|exit| exit.stdout.unwritten > 0)
            && !matches!(verdict.ending, Ending::Stopped)
            && answer.is_none()
        {
            verdict.ending = failed(Reason::Storage, "the disk was full, so part of its output is lost");
        }
        if let Some(returned) = &task.returned {
            let stands = match &verdict.ending {
                Ending::Complete => true,
                // An agent that has returned is ended if it stays, and needs nothing more of its provider.
                Ending::Stopped => task.spec.agent().is_some(),
                Ending::Failed(fault) => fault.reason == Reason::Provider,
                Ending::Held(_) => false,
            };
            if returned.failed {
                verdict.ending = Ending::Failed(reported(&returned.text));
            } else if stands {
                verdict.ending = Ending::Complete;
            }
            answer = Some(returned.text.clone());
        }

        if let Some(schema) = task.spec.options.output_schema.as_ref().filter(|_| verdict.ending == Ending::Complete) {
            if let (None, Some(output), Some(_)) = (&answer, verdict.output, task.spec.agent()) {
                let (bytes, _) = self.run.read_output(&Source::Job(&job, output), self.plan.limits.prompt_size)?;
                answer = Some(String::from_utf8_lossy(&bytes).into_owned());
            }
            let value = match answer.take() {
                Some(text) => schema::find_json(&text)
                    .map(|(json, value)| (Some(json.to_owned()), value))
                    .map_err(|error| Fault::new(Reason::Schema, format!("its output is not JSON: {error}"))),
                None => self
                    .read_json(&Source::Job(&job, verdict.output.unwrap_or(Output::Stdout)), "its output")?
                    .map(|value| (None, value)),
            };
            let mismatch = |error| Fault::new(Reason::Schema, format!("its output does not match the schema: {error}"));
            match value.and_then(|(json, value)| self.validators.check(schema, &value).map(|()| json).map_err(mismatch))
            {
                Ok(json) => answer = json,
                Err(fault) => {
                    (verdict.ending, verdict.output) =
                        (Ending::Failed(fault), verdict.output.filter(|_| task.spec.agent().is_none()))
                }
            }
        }
        if let Some(answer) = answer {
            crash::around("supervisor.answer", || durable::replace(&self.run.answer_file(&job), answer.as_bytes()))?;
            verdict.output = Some(Output::Answer);
        }
        match self.copy_output(task, &job, verdict) {
            Ok(()) => {}
            Err(StepError::Storage(error)) => return Err(error),
            // The work is done and its output is safe, so this is no reason to do it again.
            Err(StepError::Step(fault)) => {
                verdict.notes.push(format!("its output could not be copied: {}", fault.error))
            }
        }
        Ok(())
    }

    /// Lets an agent's events overrule its exit, and returns its answer if it is complete.
    fn judge_events(
        &self,
        followed: &mut Followed,
        exit: Option<&Exit>,
        verdict: &mut Verdict,
    ) -> io::Result<Option<String>> {
        let Some(summary) = &mut followed.summary else { return Ok(None) };
        summary.catch_up(true, &self.secrets)?;
        let activity = Activity { current_tool: None, last_output: None, ..summary.activity() };
        if let Some(file) = activity
            .session
            .as_ref()
            .and_then(|session| session.file.as_ref())
            .filter(|file| file.starts_with(self.run.path()))
        {
            let _ = fs::set_permissions(file, fs::Permissions::from_mode(0o600));
        }
        verdict.agent = Some(activity);
        let Some(exit) = exit else { return Ok(None) };
        if exit.stdout.cut > 0 {
            verdict.notes.push("usage that was reported in the cut part of its log is not counted".into());
        }

        let (finished, retrying) = (summary.sum().finished, summary.sum().retrying.clone());
        let exited_by_itself = exit.interrupt.is_none() && matches!(exit.outcome, Outcome::Code(_));
        let mut answer = None;
        verdict.ending = match (summary.take_outcome(), std::mem::take(&mut verdict.ending)) {
            (Some(Ok(text)), ending) if finished && (ending == Ending::Complete || !exited_by_itself) => {
                verdict.notes.extend(
                    (!exited_by_itself)
                        .then(|| "it gave its final answer but did not exit by itself, so it was ended".to_owned()),
                );
                answer = Some(text);
                Ending::Complete
            }
            (Some(Err(fault)), _)
                if finished && (fault.reason == Reason::Provider || exit.interrupt.is_none()) || exited_by_itself =>
            {
                Ending::Failed(fault)
            }
            (_, Ending::Stopped) => {
                retrying.filter(|_| followed.launch.has_fallback).map_or(Ending::Stopped, Ending::Failed)
            }
            (_, Ending::Complete) => Ending::Failed(Fault::provider(
                Class::CutOff,
                "it exited without a final answer: its events were cut off",
            )),
            (_, Ending::Failed(fault)) if fault.reason == Reason::Exit => {
                let stderr = store::tail(&self.run.attempt(&followed.launch.job).stderr(), 2000);
                let said =
                    stderr.lines().rfind(|line| line.to_lowercase().contains("error")).or(stderr.lines().next_back());
                failed(
                    Reason::Exit,
                    said.map_or(fault.error.clone(), |line| {
                        format!("{}: {}", fault.error, self.secrets.gist(line, 300))
                    }),
                )
            }
            (_, ending) => ending,
        };
        Ok(answer)
    }
}

/// Says that a failure was that of a step's helper `command`, and gives it `reason` if it ran.
fn blame(ending: &mut Ending, role: &str, command: Option<&str>, reason: Option<Reason>) {
    if let Ending::Failed(fault) = ending {
        fault.error = format!("{role} (`{}`): {}", text::gist(command.unwrap_or_default(), 200), fault.error);
        let ran = matches!(fault.reason, Reason::Exit | Reason::Signal | Reason::Timeout | Reason::Idle);
        fault.reason = reason.filter(|_| ran).unwrap_or(fault.reason);
    }
}
