//! A run's jobs on a Slurm cluster.
//!
//! Only files cross hosts. A job's unique name is synced before `sbatch`, so it can always be found
//! again, and its keeper creates `started` exclusively, so even two jobs run the attempt once.
//!
//! All talk with the controller happens in rounds, on a thread: one query for every job, then the
//! submits and cancels that it shows to be due.

mod client;
mod failure;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use runner::attempt::{Attempt, Exit, Interrupt, Job, Remains};
use runner::{crash, durable};

pub use self::client::PROGRAMS;
use self::client::{Client, Failure, QueueRow};
use self::failure::FailureKind;
use super::interface::{Backend, End, REMOTE_VARIABLE};
use crate::model::backend::SlurmRequest;
use crate::model::id::JobId;
use crate::model::outcome::{Fault, Reason};
use crate::model::status::Remote;
use crate::model::text;
use crate::store::{self, RunDir};

/// How often the jobs' files are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the `exit.json` of an ended job is waited for: a shared filesystem can show it late.
const EXIT_FILE_WAIT: Duration = Duration::from_secs(3);
/// How long the controller has to say whether it ended a job that left an outcome.
const CONFIRM_WAIT: Duration = Duration::from_secs(10);
/// How long a job is retried while it meets only transient failures.
const RETRY_LIMIT: Duration = Duration::from_secs(30 * 60);
const NO_ANSWER: &str = "the controller does not answer";

pub struct Slurm {
    run: RunDir,
    jobs: BTreeMap<JobId, TrackedJob>,
    /// Its observations are by name, since the id of a void job is used again.
    round: Option<JoinHandle<HashMap<String, Observation>>>,
    round_began: Instant,
    next_round: Instant,
    pause: Duration,
}

#[derive(Clone)]
struct TrackedJob {
    attempt: Attempt,
    request: SlurmRequest,
    /// `None` if the supervisor died before naming the job, so that it was never submitted.
    name: Option<String>,
    stopping: bool,
    observation: Observation,
    /// When the round that gave the observation began.
    asked_at: Option<Instant>,
    /// The last thing that the controller said of it.
    row: Option<QueueRow>,
    /// When it was first seen to be over.
    over_since: Option<Instant>,
    /// When its `exit.json` was first seen.
    exited_since: Option<Instant>,
}

/// What the last round learned of a job.
#[derive(Clone, Debug, PartialEq)]
enum Observation {
    NotQueried,
    /// Why there is no news of it, or why it is not submitted yet.
    Delayed(String),
    Listed(QueueRow),
    /// The controller does not know it.
    Unknown,
    Refused(String),
}

fn name_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-name")
}

fn id_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-id")
}

/// Says how the job ended, if Slurm was done with it before it had an outcome.
fn end_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-end")
}

/// Says since when the job has met only transient failures.
fn failing_since_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-doubt")
}

impl Slurm {
    pub fn new(run: &RunDir) -> Slurm {
        let now = Instant::now();
        Slurm {
            run: run.clone(),
            jobs: BTreeMap::new(),
            round: None,
            round_began: now,
            next_round: now,
            pause: FIRST_PAUSE,
        }
    }

    fn query_soon(&mut self) {
        self.next_round = Instant::now();
        self.pause = FIRST_PAUSE;
    }

    fn record(&mut self, mut observations: HashMap<String, Observation>) {
        for job in self.jobs.values_mut() {
            let Some(observation) = job.name.as_ref().and_then(|name| observations.remove(name)) else { continue };
            if let Observation::Listed(row) = &observation {
                job.row = Some(row.clone());
            }
            if job.observation != observation {
                self.pause = FIRST_PAUSE;
                self.next_round = self.next_round.min(Instant::now() + FIRST_PAUSE);
            }
            job.observation = observation;
            job.asked_at = Some(self.round_began);
        }
    }
}

impl Backend for Slurm {
    type Request = SlurmRequest;

    fn adapt(&self, job: &mut Job) {
        job.owner = None;
        job.channel = None;
        job.env.push((REMOTE_VARIABLE.into(), "slurm".into()));
        job.inherit = ["SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES"].map(str::to_owned).into();
    }

    /// Only names the job. The next round submits it.
    fn start(&mut self, id: &JobId) -> io::Result<()> {
        let attempt = &self.run.attempt(id);
        let name = format!("cohort-{}-{}-{}-{:08x}", self.run.id(), id.step, id.leaf(), fastrand::u32(..));
        // The node reads these files, and the job may outlive this host.
        for file in durable::names(attempt.dir())? {
            durable::sync(&attempt.dir().join(file))?;
        }
        crash::around("slurm.name", || durable::replace(&name_file(attempt), name.as_bytes()))?;
        durable::sync_parents(attempt.dir(), 3)
    }

    fn adopt(&mut self, id: &JobId, request: &SlurmRequest) -> Option<File> {
        let attempt = self.run.attempt(id);
        let name = fs::read_to_string(name_file(&attempt)).ok();
        let job = TrackedJob {
            attempt,
            request: request.clone(),
            name,
            stopping: false,
            observation: Observation::NotQueried,
            asked_at: None,
            row: None,
            over_since: None,
            exited_since: None,
        };
        self.jobs.insert(id.clone(), job);
        self.query_soon();
        None
    }

    /// A running keeper ends its tree when it sees the stop file, which `scancel` would not do whole.
    fn stop(&mut self, id: &JobId) -> io::Result<()> {
        if let Some(job) = self.jobs.get_mut(id) {
            job.stopping = true;
            job.attempt.stop_from_afar()?;
            self.query_soon();
        }
        Ok(())
    }

    fn tracks(&self, id: &JobId) -> bool {
        self.jobs.contains_key(id)
    }

    fn tick(&mut self) -> Option<Instant> {
        if let Some(observations) = self.round.take_if(|round| round.is_finished()).and_then(|round| round.join().ok())
        {
            self.record(observations);
            // Its news may end a job.
            return Some(Instant::now());
        }
        if self.jobs.is_empty() {
            return None;
        }
        if self.round.is_none() && self.next_round <= Instant::now() {
            let jobs: Vec<(String, TrackedJob)> =
                self.jobs.values().filter_map(|job| Some((job.name.clone()?, job.clone()))).collect();
            let client = Client::of(&self.run);
            self.round_began = Instant::now();
            self.round = thread::Builder::new().spawn(move || round(&client, &jobs)).ok();
            self.next_round = self.round_began + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        Some(Instant::now() + POLL_INTERVAL)
    }

    fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        let Some(job) = self.jobs.get_mut(id) else { return Ok(None) };
        let had_exited = job.exited_since.is_some();
        let end = job.end()?;
        if end.is_some() {
            self.jobs.remove(id);
        } else if job.exited_since.is_some() && !had_exited {
            self.query_soon();
        }
        Ok(end)
    }

    fn remote(&self, id: &JobId) -> Option<Remote> {
        let job = self.jobs.get(id)?;
        let if_set = |text: &String| Some(text.clone()).filter(|text| !matches!(text.as_str(), "" | "None" | "(null)"));
        let row = job.row.as_ref();
        let node = job.node();
        // The files tell of a start long before a backed-off query does.
        let state = row.map(|row| if row.state == "PENDING" && node.is_some() { "RUNNING" } else { &row.state });
        Some(Remote {
            job_id: row.map(|row| row.id.clone()).or_else(|| fs::read_to_string(id_file(&job.attempt)).ok()),
            state: state.map(str::to_owned),
            node: node.or_else(|| if_set(&row?.node)),
            reason: match &job.observation {
                Observation::Delayed(why) => Some(why.clone()),
                _ if state == Some("PENDING") => row.and_then(|row| if_set(&row.reason)),
                _ => None,
            },
        })
    }
}

impl TrackedJob {
    fn end(&mut self) -> io::Result<Option<End>> {
        let began = match self.attempt.remains()? {
            Remains::Exited(exit) => return self.end_with(exit),
            Remains::Lost => true,
            Remains::Void if self.name.is_none() => return Ok(Some(End::Void)),
            Remains::Void => false,
        };
        let what = match &self.observation {
            Observation::Refused(why) if !began => {
                // Should the job exist after all, it must not run beside a retry.
                self.attempt.stop_from_afar()?;
                return Ok(Some(End::Unstartable(Fault::new(Reason::Spawn, why))));
            }
            Observation::Listed(row) if row.has_ended() && row.node.is_empty() && self.stopping && !began => {
                return Ok(Some(End::Void));
            }
            Observation::Listed(row) if row.state == "NODE_FAIL" => {
                let node = self.node().unwrap_or_else(|| row.node.clone());
                format!("the node {node} of Slurm job {} failed", row.id)
            }
            Observation::Listed(row) if row.has_ended() => format!("Slurm job {} ended as {}", row.id, row.state),
            Observation::Unknown => "Slurm no longer knows the job".into(),
            Observation::NotQueried | Observation::Delayed(_) | Observation::Listed(_) | Observation::Refused(_) => {
                return Ok(None);
            }
        };
        if self.over_since.is_none() && !self.stopping {
            // A failed node's processes may be running still. If they can see this, they stop.
            durable::replace(&end_file(&self.attempt), what.as_bytes())?;
            self.attempt.stop_from_afar()?;
        }
        if self.over_since.get_or_insert_with(Instant::now).elapsed() < EXIT_FILE_WAIT {
            return Ok(None);
        }
        Ok(Some(match &self.observation {
            _ if !began && self.stopping => End::Void,
            // Slurm keeps a record of some jobs that it refuses.
            Observation::Listed(row) if !began && row.state == "FAILED" && row.node.is_empty() => {
                End::Unstartable(Fault::new(Reason::Spawn, format!("{what} without a node ({})", row.reason)))
            }
            Observation::Listed(row) if !began && row.state == "FAILED" => {
                let said = text::gist(&store::tail(&client::log_file(&self.attempt), 1000), 300);
                let dir = self.attempt.dir().display();
                let cause = if said.is_empty() {
                    format!("the node cannot see the state directory ({dir}), which must be on a shared filesystem")
                } else {
                    said
                };
                End::Unstartable(Fault::new(Reason::Spawn, format!("{what} before its keeper started: {cause}")))
            }
            _ if !began => End::Vanished(Fault::new(Reason::Lost, format!("{what}, and no start was recorded"))),
            _ => End::Vanished(Fault::new(
                Reason::Lost,
                format!("{what} and left no outcome; it is not tried again by itself, since it may still be running"),
            )),
        }))
    }

    /// The end of a job that has left an outcome, once it is known whether that is the work's own.
    fn end_with(&mut self, mut exit: Exit) -> io::Result<Option<End>> {
        match exit.interrupt {
            Some(Interrupt::Stop) => {
                if let Some(what) = durable::optional(fs::read_to_string(end_file(&self.attempt)))? {
                    let error = format!("{what}, so the attempt was stopped");
                    return Ok(Some(End::Vanished(Fault::new(Reason::Lost, error))));
                }
            }
            Some(Interrupt::Timeout | Interrupt::Idle | Interrupt::Terminated) => {}
            // Slurm signals a job's innermost processes first, so one that exits with 0 on TERM looks
            // finished to its keeper. Only the controller knows better.
            None => {
                let since = *self.exited_since.get_or_insert_with(Instant::now);
                let fresh = self.asked_at.is_some_and(|at| at >= since);
                match &self.observation {
                    Observation::Listed(row) if row.was_ended_by_slurm() && !self.outlasts_its_work()? => {
                        exit.interrupt = Some(Interrupt::Terminated);
                    }
                    _ if since.elapsed() >= CONFIRM_WAIT => {}
                    Observation::Listed(row) if row.state == "COMPLETING" => return Ok(None),
                    Observation::Listed(row) if row.has_ended() => {}
                    _ if !fresh => return Ok(None),
                    _ => {}
                }
            }
        }
        Ok(Some(End::Exited(Box::new(exit))))
    }

    /// Kept processes hold their job until Slurm ends it, however well the work went.
    fn outlasts_its_work(&self) -> io::Result<bool> {
        durable::read_json::<Job>(&self.attempt.dir().join("job.json")).map(|job| job.keep_processes)
    }

    /// The node on which the job's script has run.
    fn node(&self) -> Option<String> {
        let node = fs::read_to_string(client::node_file(&self.attempt)).ok()?;
        Some(text::gist(&node, 100)).filter(|node| !node.is_empty())
    }
}

fn round(client: &Client, jobs: &[(String, TrackedJob)]) -> HashMap<String, Observation> {
    // An `sbatch` left by a killed supervisor holds its attempt's lock. Its job must be in the answer.
    jobs.iter().filter(|(_, job)| job.is_unsubmitted()).for_each(|(_, job)| drop(job.attempt.wait_for_keeper()));
    let rows = match client.query(&jobs.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>()) {
        Ok(rows) => rows,
        Err(failure) => {
            let failure = failure.context("Slurm cannot be asked");
            return jobs.iter().map(|(name, job)| (name.clone(), job.after_failed_query(failure.clone()))).collect();
        }
    };
    // Each of these makes room under a submit limit when it ends.
    let mut queued = rows.values().any(|row| !row.has_ended() && row.failure_kind().is_none());
    let mut refusals = Vec::new();
    let mut to_cancel = Vec::new();
    let mut observations = HashMap::new();
    for (name, job) in jobs {
        let observation = match rows.get(name) {
            Some(row) => {
                let observation = job.listed(row);
                if matches!(observation, Observation::Refused(_)) || job.stopping && row.state == "PENDING" {
                    to_cancel.push((name, row));
                }
                observation
            }
            None if !job.is_unsubmitted() || job.stopping || job.attempt.started().is_some() => Observation::Unknown,
            None => match submit(client, job, name, &mut refusals) {
                Ok(observation) => {
                    queued = true;
                    job.clear_failing_since();
                    observation
                }
                Err(Failure { kind: FailureKind::Transient, message }) if queued => {
                    job.clear_failing_since();
                    Observation::Delayed(message)
                }
                Err(failure) => job.tolerate(failure),
            },
        };
        observations.insert(name.clone(), observation);
    }
    let cancelled = client.cancel(&to_cancel.iter().map(|(_, row)| row.id.as_str()).collect::<Vec<_>>());
    if cancelled.is_err_and(|failure| failure.kind == FailureKind::Unreachable) {
        // A job that is given up is forgotten, and would stay in the queue.
        observations
            .extend(to_cancel.into_iter().map(|(name, _)| (name.clone(), Observation::Delayed(NO_ANSWER.into()))));
    }
    observations
}

/// `refusals` are those of this round. They spare the controller the requests that would meet them again.
fn submit<'a>(
    client: &Client,
    job: &'a TrackedJob,
    name: &str,
    refusals: &mut Vec<(&'a SlurmRequest, Failure)>,
) -> Result<Observation, Failure> {
    let recurs = |(request, failure): &&(&SlurmRequest, Failure)| match failure.kind {
        FailureKind::Unreachable => true,
        FailureKind::Transient => **request == job.request,
        FailureKind::Permanent => false,
    };
    if let Some((_, failure)) = refusals.iter().find(recurs) {
        return Err(failure.clone());
    }
    let Ok(lock) = job.attempt.lock() else { return Ok(Observation::NotQueried) };
    let id = client.submit(name, &job.attempt, &job.request, &lock).map_err(|failure| {
        let failure = failure.context("Slurm refused the job");
        refusals.push((&job.request, failure.clone()));
        failure
    })?;
    let _ = durable::replace(&id_file(&job.attempt), id.as_bytes());
    Ok(Observation::Listed(QueueRow { id, state: "PENDING".into(), ..QueueRow::default() }))
}

/// What a round makes of one job.
impl TrackedJob {
    fn is_unsubmitted(&self) -> bool {
        !id_file(&self.attempt).exists()
    }

    fn listed(&self, row: &QueueRow) -> Observation {
        if self.is_unsubmitted() {
            let _ = durable::replace(&id_file(&self.attempt), row.id.as_bytes());
        }
        let Some(kind) = row.failure_kind() else {
            self.clear_failing_since();
            return Observation::Listed(row.clone());
        };
        let message = format!("no node can meet the request of Slurm job {} ({})", row.id, row.reason);
        match self.tolerate(Failure { kind, message }) {
            refused @ Observation::Refused(_) => refused,
            Observation::NotQueried | Observation::Delayed(_) | Observation::Listed(_) | Observation::Unknown => {
                Observation::Listed(row.clone())
            }
        }
    }

    /// The query failed. A job that Slurm has is never given up for that, since it may be running.
    fn after_failed_query(&self, failure: Failure) -> Observation {
        let unheard_of = self.is_unsubmitted() && self.row.is_none() && self.attempt.started().is_none();
        if unheard_of || failure.kind == FailureKind::Unreachable {
            self.tolerate(failure)
        } else {
            Observation::Delayed(failure.message)
        }
    }

    fn tolerate(&self, Failure { kind, message }: Failure) -> Observation {
        match kind {
            FailureKind::Unreachable => {
                self.clear_failing_since();
                Observation::Delayed(NO_ANSWER.into())
            }
            FailureKind::Transient if self.failing_for() < RETRY_LIMIT => Observation::Delayed(message),
            FailureKind::Transient => {
                Observation::Refused(format!("after {} minutes, {message}", RETRY_LIMIT.as_secs() / 60))
            }
            FailureKind::Permanent => Observation::Refused(message),
        }
    }

    /// Starts the clock if it is not running. It is a file, so that a new supervisor does not start it again.
    fn failing_for(&self) -> Duration {
        let file = failing_since_file(&self.attempt);
        let Ok(since) = durable::read_json::<u64>(&file) else {
            let _ = durable::replace(&file, runner::now().to_string().as_bytes());
            return Duration::ZERO;
        };
        Duration::from_millis(runner::now().saturating_sub(since))
    }

    fn clear_failing_since(&self) {
        let _ = fs::remove_file(failing_since_file(&self.attempt));
    }
}
