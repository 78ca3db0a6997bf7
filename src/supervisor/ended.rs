//! Gathers what is known of a job that has ended, has it judged, and stores its output.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use runner::sandbox::is_within;
use runner::{crash, durable, overflow};

use super::Supervisor;
use super::follow::Followed;
use super::prompt::StepError;
use crate::backend::End;
use crate::engine::{Live, Source, TaskRun};
use crate::judge::{self, Events, Observed, ProcessEnd};
use crate::model::fact::Launch;
use crate::model::fact::{Activity, Ending, Fact, Output, Verdict};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Cap, Class, Fault, Reason};
use crate::model::status::Remote;
use crate::model::task::Call;
use crate::model::text;
use crate::model::work::{Concern, ConcernKind};
use crate::runtime::summary::Summary;
use crate::runtime::{self, Brief, reset};
use crate::store;

/// Keepers in a row that may die before starting their child.
const MOST_VOIDS: u32 = 8;
/// How many bytes of each stream of the old tests a concern shows.
const OLD_TESTS_SHOWN: u64 = 1500;

impl Supervisor<'_> {
    pub(super) fn judge(&mut self, mut followed: Followed, end: End) -> io::Result<()> {
        let job = followed.launch.job.clone();
        // A request that was filed before the job ended bears on its verdict.
        self.read_requests()?;
        self.find_forks()?;
        let end = match end {
            End::Void => match self.after_void(&job, followed.is_stopping())? {
                Some(fault) => ProcessEnd::Unstartable(fault),
                None => return self.record(Fact::Voided { job }),
            },
            End::Exited(exit) => ProcessEnd::Exited(exit),
            End::Lost(swept) => ProcessEnd::Lost(swept),
            End::Unstartable(fault) => ProcessEnd::Unstartable(fault),
            End::Vanished(fault) => ProcessEnd::Vanished(fault),
        };
        self.voids.remove(&job);

        let task = self.engine.task(&job.step).filter(|_| job.part != Part::Notice).cloned();
        let observed = Observed {
            part: job.part,
            task: task.as_ref().map(|task| &*task.spec),
            setup: self.plan.setup(),
            end,
            events: self.final_events(&mut followed)?,
            returned: task.as_ref().and_then(|task| task.returned_by(job.part)),
            cancelled_at: self.engine.cancelled_by().and_then(|request| self.run.request_time(request)),
            now: runner::now(),
        };
        let (mut verdict, answer) = judge::verdict(observed, &self.secrets);
        verdict.remote = followed.live.remote.take().map(|remote| Remote { state: None, reason: None, ..remote });
        match task {
            Some(task) if job.part == Part::Work => {
                self.store_output(&task, &job, answer, &mut verdict)?;
                self.read_review(&task, &job, &mut verdict)?;
                self.write_off(&followed.launch, &mut verdict);
                self.read_follow_result(&task, &job, &mut verdict);
            }
            Some(task) if job.part == Part::Attach => verdict.agent = self.used_by_person(&task, &followed.launch),
            Some(_) | None => {}
        }
        self.blame_rebuild(&job, &mut verdict);
        self.read_old_tests(&followed.launch, &mut verdict);
        if followed.must_report && verdict.ending == Ending::Stopped {
            verdict.notes.push("it was stopped so that a cap would learn what it had used".into());
        }
        self.read_limit(&mut verdict);
        if let Ending::Failed(fault) | Ending::Held(fault) = &mut verdict.ending {
            fault.error = self.secrets.gist(&fault.error, 2000);
            // A CLI that stops itself at what was left does not know of which cap.
            if fault.reason == Reason::Budget && self.caps.is_total_tightest() {
                fault.cap.get_or_insert(Cap::Total);
            }
        }
        self.point_to_grant(&job, &mut verdict);
        self.point_to_setup(&job, &mut verdict);

        self.note_deliveries(&followed)?;
        if job.part != Part::Attach {
            self.watchdogs.finished(self.run.attempt(&job));
        }
        followed.has_ended = true;
        followed.live = Live { activity: verdict.agent.clone(), ..Live::default() };
        self.followed.insert(job.clone(), followed);
        // Its last report may be the one that passes a cap, or that shows its cost to be unknown.
        if verdict.agent.is_some() {
            self.enforce_caps()?;
        }
        self.conclude(job, verdict)
    }

    fn read_follow_result(&self, task: &TaskRun, job: &JobId, verdict: &mut Verdict) {
        if task.spec.follow().is_none() || verdict.ending != Ending::Complete {
            return;
        }
        match self.run.follow_result(job) {
            Ok(result) => verdict.follow = Some(Box::new(result)),
            Err(error) => verdict.ending.spoil(Fault::new(Reason::Lost, format!("its result is lost: {error}"))),
        }
    }

    /// A terminal interface prints no events, so this goes by the conversation's file.
    fn used_by_person(&self, task: &TaskRun, launch: &Launch) -> Option<Activity> {
        let runtime = self.engine.runtimes().get(task.spec.runtime()?)?;
        let brief = Brief { model: launch.model.clone(), ..Brief::default() };
        let sessions = self.run.sessions_dir(&task.id);
        let summary = Summary::new(runtime, brief, self.run.attempt(&launch.job), self.plan.limits.log_size, sessions)?;
        summary.of_person(launch.start.session()?, launch.session_length, &self.secrets)
    }

    /// If the job has failed on the old tests, a person is to see what it printed.
    fn read_old_tests(&self, launch: &Launch, verdict: &mut Verdict) {
        let job = &launch.job;
        let (Ending::Failed(fault), Some(task)) = (&verdict.ending, self.engine.task(&job.step)) else { return };
        let script = match (&task.spec.call, fault.reason) {
            (_, Reason::Verify) => task.spec.check_line().unwrap_or_default(),
            // A landing's set-up may compile the tests.
            (Call::Shell(setup), Reason::Exit) => setup,
            _ => return,
        };
        let checked_out = || self.engine.old_tests_under_check(&job.step).map(|old| &old.tests);
        let Some(old) = launch.old_tests.as_deref().filter(|_| job.part == Part::OldTests).or_else(checked_out) else {
            return;
        };
        let text = format!(
            "`{}` fails with the protected files as they were: {}\n{}",
            self.secrets.gist(script, 200),
            text::paths(&old.files.iter().map(Into::into).collect::<Vec<_>>()),
            store::printed_by(&self.run.attempt(&launch.job), OLD_TESTS_SHOWN, &self.secrets),
        );
        let concern = Concern::new(ConcernKind::Protected, text::printable(text.trim_end()));
        verdict.concerns.push(Concern { files: old.files.clone(), ..concern });
    }

    /// Notes when a rate limit will pass.
    fn read_limit(&self, verdict: &mut Verdict) {
        let Ending::Failed(fault) = &verdict.ending else { return };
        if let (Some(Class::RateLimit), Some(now)) = (fault.class, verdict.ended_at) {
            let zone = runtime::time_zone(runtime::variable(&self.environ, "TZ"));
            verdict.reset_at = reset::time(&fault.error, now, &zone);
        }
    }

    /// A void attempt is done again for free, but not for ever.
    fn after_void(&mut self, job: &JobId, was_stopped: bool) -> io::Result<Option<Fault>> {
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
            Fault::new(Reason::Spawn, format!("the keeper of {job} keeps dying as it starts; runner.log ends: {log}"))
        }))
    }

    fn final_events(&self, followed: &mut Followed) -> io::Result<Option<Events>> {
        let Some(summary) = &mut followed.summary else { return Ok(None) };
        summary.catch_up(true, &self.secrets)?;
        let (activity, attempt) = (summary.activity(), self.run.attempt(&followed.launch.job));
        let file = activity.session.as_ref().and_then(|session| session.file.as_ref());
        if let Some(file) = file.filter(|file| is_within(file, self.run.path())) {
            let _ = durable::open_plain(file).and_then(|file| file.set_permissions(fs::Permissions::from_mode(0o600)));
        }
        let stderr = store::tail_without(&self.secrets, &attempt.stderr(), 2000);
        let retrying = summary.sum().retrying.clone().filter(|_| followed.launch.has_fallback);
        let outcome = summary.outcome(&stderr, || self.environ_of(&followed.launch))?;
        Ok(Some(Events {
            activity,
            finished: summary.sum().finished,
            is_exit_excused: summary.sum().is_exit_excused,
            finished_at: summary.sum().finished_at,
            ended_for: followed.stuck.take().or(retrying),
            outcome,
            misreading: summary.misreading(),
            is_whole: overflow::exists(&attempt.stdout()),
            stderr,
        }))
    }

    /// Checks the output against its schema, and writes the answer and the copy.
    fn store_output(
        &mut self,
        task: &TaskRun,
        job: &JobId,
        mut answer: Option<String>,
        verdict: &mut Verdict,
    ) -> io::Result<()> {
        let is_agent = task.spec.agent().is_some();
        if let Some(schema) = task.spec.options.output_schema.as_ref().filter(|_| verdict.ending == Ending::Complete) {
            let stdout = Source::Job(job, verdict.output.unwrap_or(Output::Stdout));
            if is_agent && answer.is_none() {
                let (bytes, _) = self.run.read_output(&stdout, self.plan.limits.prompt_size)?;
                answer = Some(String::from_utf8_lossy(&bytes).into_owned());
            }
            let checked = match answer.take() {
                Some(text) => self.validators.check_answer(schema, &text).map(|json| Some(json.to_owned())),
                None => self
                    .read_bounded(&stdout, "its output")?
                    .and_then(|output| self.validators.check_output(schema, &output).map(|()| None)),
            };
            match checked {
                Ok(json) => answer = json,
                Err(fault) => {
                    verdict.ending = Ending::Failed(fault);
                    verdict.output = verdict.output.filter(|_| !is_agent);
                }
            }
        }
        if let Some(answer) = answer {
            crash::around("supervisor.answer", || durable::replace(&self.run.answer_file(job), answer.as_bytes()))?;
            verdict.output = Some(Output::Answer);
        }
        match self.copy_output(task, job, verdict) {
            Ok(()) => {}
            Err(StepError::Storage(error)) => return Err(error),
            // The work is done and its output is safe, so the engine asks for the copy alone.
            Err(StepError::Step(_)) => verdict.lacks_copy = true,
        }
        Ok(())
    }
}
