//! A run's jobs on a Slurm cluster.
//!
//! Only files cross hosts. A job's unique name is synced before `sbatch`, so it can always be found
//! again, and its keeper creates `started` exclusively, so even two jobs run the attempt once.
//!
//! All talk with the controller happens in rounds, on a thread: one query for every job, then the
//! submits and cancels that it shows to be due.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use runner::attempt::{Attempt, Exit, Interrupt, Job, Remains};
use runner::{crash, durable};

use super::End;
use super::prospect::Prospect;
use super::slurm::{self, Client, Row, Trouble};
use crate::model::id::JobId;
use crate::model::outcome::{Fault, Reason};
use crate::model::status::Remote;
use crate::model::task::Slurm;
use crate::model::text;
use crate::store::{self, RunDir};

/// How often the jobs' files are looked at.
const LOOK: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the `exit.json` of an ended job is waited for: a shared filesystem can show it late.
const SETTLE: Duration = Duration::from_secs(3);
/// How long the controller has to say whether it ended a job that left an outcome.
const CONFIRM: Duration = Duration::from_secs(10);
/// How long a refusal that may pass is borne with.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const NO_ANSWER: &str = "the controller does not answer";

pub struct Cluster {
    run: RunDir,
    jobs: BTreeMap<JobId, Tracked>,
    /// Its sightings are by name, since the id of a void job is used again.
    round: Option<JoinHandle<HashMap<String, Sighting>>>,
    round_began: Instant,
    next_round: Instant,
    pause: Duration,
}

#[derive(Clone)]
struct Tracked {
    attempt: Attempt,
    request: Slurm,
    /// `None` if the supervisor died before naming the job, so that it was never submitted.
    name: Option<String>,
    stopping: bool,
    sighting: Sighting,
    /// When the round that gave the sighting began.
    asked_at: Option<Instant>,
    /// The last thing that the controller said of it.
    row: Option<Row>,
    /// When it was first seen to be over.
    over_since: Option<Instant>,
    /// When its `exit.json` was first seen.
    exited_since: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
enum Sighting {
    Unasked,
    /// Why there is no news of it, or why it is not submitted yet.
    Delayed(String),
    Listed(Row),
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

/// Says since when it has met nothing but refusals that may pass.
fn doubt_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-doubt")
}

impl Cluster {
    pub fn new(run: &RunDir) -> Cluster {
        let now = Instant::now();
        Cluster {
            run: run.clone(),
            jobs: BTreeMap::new(),
            round: None,
            round_began: now,
            next_round: now,
            pause: FIRST_PAUSE,
        }
    }

    pub fn name_job(&self, id: &JobId, attempt: &Attempt) -> io::Result<()> {
        let name = format!("cohort-{}-{}-{}-{:08x}", self.run.id(), id.step, id.leaf(), fastrand::u32(..));
        // The node reads these files, and the job may outlive this host.
        for file in durable::names(attempt.dir())? {
            durable::sync(&attempt.dir().join(file))?;
        }
        crash::around("slurm.name", || durable::replace(&name_file(attempt), name.as_bytes()))?;
        durable::sync_parents(attempt.dir(), 3)
    }

    pub fn adopt(&mut self, id: &JobId, attempt: Attempt, request: &Slurm) {
        let name = fs::read_to_string(name_file(&attempt)).ok();
        let job = Tracked {
            attempt,
            request: request.clone(),
            name,
            stopping: false,
            sighting: Sighting::Unasked,
            asked_at: None,
            row: None,
            over_since: None,
            exited_since: None,
        };
        self.jobs.insert(id.clone(), job);
        self.hurry();
    }

    /// A running keeper ends its tree when it sees the stop file, which `scancel` would not do whole.
    pub fn stop(&mut self, id: &JobId) -> io::Result<()> {
        if let Some(job) = self.jobs.get_mut(id) {
            job.stopping = true;
            job.attempt.stop_from_afar()?;
            self.hurry();
        }
        Ok(())
    }

    fn hurry(&mut self) {
        (self.next_round, self.pause) = (Instant::now(), FIRST_PAUSE);
    }

    pub fn tick(&mut self) -> Option<Instant> {
        if let Some(sightings) = self.round.take_if(|round| round.is_finished()).and_then(|round| round.join().ok()) {
            self.take_in(sightings);
            // Its news may end a job.
            return Some(Instant::now());
        }
        if self.jobs.is_empty() {
            return None;
        }
        if self.round.is_none() && self.next_round <= Instant::now() {
            let jobs: Vec<(String, Tracked)> =
                self.jobs.values().filter_map(|job| Some((job.name.clone()?, job.clone()))).collect();
            let client = Client::of(&self.run);
            self.round_began = Instant::now();
            self.round = thread::Builder::new().spawn(move || round(&client, &jobs)).ok();
            self.next_round = self.round_began + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        Some(Instant::now() + LOOK)
    }

    fn take_in(&mut self, mut sightings: HashMap<String, Sighting>) {
        for job in self.jobs.values_mut() {
            let Some(sighting) = job.name.as_ref().and_then(|name| sightings.remove(name)) else { continue };
            if let Sighting::Listed(row) = &sighting {
                job.row = Some(row.clone());
            }
            if job.sighting != sighting {
                (self.pause, self.next_round) = (FIRST_PAUSE, self.next_round.min(Instant::now() + FIRST_PAUSE));
            }
            (job.sighting, job.asked_at) = (sighting, Some(self.round_began));
        }
    }

    pub fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        let Some(job) = self.jobs.get_mut(id) else { return Ok(None) };
        let had_exited = job.exited_since.is_some();
        let end = job.end()?;
        if end.is_some() {
            self.jobs.remove(id);
        } else if job.exited_since.is_some() && !had_exited {
            self.hurry();
        }
        Ok(end)
    }

    pub fn view(&self, id: &JobId) -> Option<Remote> {
        let job = self.jobs.get(id)?;
        let told = |text: &String| Some(text.clone()).filter(|text| !matches!(text.as_str(), "" | "None" | "(null)"));
        let row = job.row.as_ref();
        let node = job.node();
        // The files tell of a start long before a backed-off query does.
        let state = row.map(|row| if row.state == "PENDING" && node.is_some() { "RUNNING" } else { &row.state });
        Some(Remote {
            job_id: row.map(|row| row.id.clone()).or_else(|| fs::read_to_string(id_file(&job.attempt)).ok()),
            state: state.map(str::to_owned),
            node: node.or_else(|| told(&row?.node)),
            reason: match &job.sighting {
                Sighting::Delayed(why) => Some(why.clone()),
                _ => row.filter(|_| state == Some("PENDING")).and_then(|row| told(&row.reason)),
            },
        })
    }
}

impl Tracked {
    fn end(&mut self) -> io::Result<Option<End>> {
        let began = match self.attempt.remains()? {
            Remains::Exited(exit) => return self.end_with(exit),
            Remains::Lost => true,
            Remains::Void if self.name.is_none() => return Ok(Some(End::Void)),
            Remains::Void => false,
        };
        let what = match &self.sighting {
            Sighting::Refused(why) if !began => {
                // Should the job exist after all, it must not run beside a retry.
                self.attempt.stop_from_afar()?;
                return Ok(Some(End::Unstartable(Fault::new(Reason::Spawn, why))));
            }
            Sighting::Listed(row) if row.has_ended() && row.node.is_empty() && self.stopping && !began => {
                return Ok(Some(End::Void));
            }
            Sighting::Listed(row) if row.state == "NODE_FAIL" => {
                let node = self.node().unwrap_or_else(|| row.node.clone());
                format!("the node {node} of Slurm job {} failed", row.id)
            }
            Sighting::Listed(row) if row.has_ended() => format!("Slurm job {} ended as {}", row.id, row.state),
            Sighting::Unknown => "Slurm no longer knows the job".into(),
            Sighting::Unasked | Sighting::Delayed(_) | Sighting::Listed(_) | Sighting::Refused(_) => {
                return Ok(None);
            }
        };
        if self.over_since.is_none() && !self.stopping {
            // A failed node's processes may be running still. If they can see this, they stop.
            durable::replace(&end_file(&self.attempt), what.as_bytes())?;
            self.attempt.stop_from_afar()?;
        }
        if self.over_since.get_or_insert_with(Instant::now).elapsed() < SETTLE {
            return Ok(None);
        }
        Ok(Some(match &self.sighting {
            _ if !began && self.stopping => End::Void,
            // Slurm keeps a record of some jobs that it refuses.
            Sighting::Listed(row) if !began && row.state == "FAILED" && row.node.is_empty() => {
                End::Unstartable(Fault::new(Reason::Spawn, format!("{what} without a node ({})", row.reason)))
            }
            Sighting::Listed(row) if !began && row.state == "FAILED" => {
                let said = text::gist(&store::tail(&slurm::log_file(&self.attempt), 1000), 300);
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
                match &self.sighting {
                    Sighting::Listed(row) if row.was_ended_by_slurm() && !self.outlasts_its_work()? => {
                        exit.interrupt = Some(Interrupt::Terminated);
                    }
                    _ if since.elapsed() >= CONFIRM => {}
                    Sighting::Listed(row) if row.state == "COMPLETING" => return Ok(None),
                    Sighting::Listed(row) if row.has_ended() => {}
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
        let node = fs::read_to_string(slurm::node_file(&self.attempt)).ok()?;
        Some(text::gist(&node, 100)).filter(|node| !node.is_empty())
    }
}

fn round(client: &Client, jobs: &[(String, Tracked)]) -> HashMap<String, Sighting> {
    // An `sbatch` left by a killed supervisor holds its attempt's lock. Its job must be in the answer.
    jobs.iter().filter(|(_, job)| job.is_unsent()).for_each(|(_, job)| drop(job.attempt.wait_for_keeper()));
    let rows = match client.query(&jobs.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>()) {
        Ok(rows) => rows,
        Err(trouble) => {
            let trouble = trouble.within("Slurm cannot be asked");
            return jobs.iter().map(|(name, job)| (name.clone(), job.unseen(trouble.clone()))).collect();
        }
    };
    // Each of these makes room under a submit limit when it ends.
    let mut queued = rows.values().any(|row| !row.has_ended() && row.prospect().is_none());
    let mut refusals = Vec::new();
    let mut doomed = Vec::new();
    let mut sightings = HashMap::new();
    for (name, job) in jobs {
        let sighting = match rows.get(name) {
            Some(row) => {
                let sighting = job.listed(row);
                if matches!(sighting, Sighting::Refused(_)) || job.stopping && row.state == "PENDING" {
                    doomed.push((name, row));
                }
                sighting
            }
            None if !job.is_unsent() || job.stopping || job.attempt.started().is_some() => Sighting::Unknown,
            None => match submit(client, job, name, &mut refusals) {
                Ok(sighting) => {
                    queued = true;
                    job.end_doubt();
                    sighting
                }
                Err(Trouble { prospect: Prospect::Doubtful, words }) if queued => {
                    job.end_doubt();
                    Sighting::Delayed(words)
                }
                Err(trouble) => job.bear(trouble),
            },
        };
        sightings.insert(name.clone(), sighting);
    }
    let cancelled = client.cancel(&doomed.iter().map(|(_, row)| row.id.as_str()).collect::<Vec<_>>());
    if cancelled.is_err_and(|trouble| trouble.prospect == Prospect::Away) {
        // A job that is given up is forgotten, and would stay in the queue.
        sightings.extend(doomed.into_iter().map(|(name, _)| (name.clone(), Sighting::Delayed(NO_ANSWER.into()))));
    }
    sightings
}

/// `refusals` are those of this round. They spare the controller the requests that would meet them again.
fn submit<'a>(
    client: &Client,
    job: &'a Tracked,
    name: &str,
    refusals: &mut Vec<(&'a Slurm, Trouble)>,
) -> Result<Sighting, Trouble> {
    let recurs = |(request, trouble): &&(&Slurm, Trouble)| match trouble.prospect {
        Prospect::Away => true,
        Prospect::Doubtful => **request == job.request,
        Prospect::Hopeless => false,
    };
    if let Some((_, trouble)) = refusals.iter().find(recurs) {
        return Err(trouble.clone());
    }
    let Ok(lock) = job.attempt.lock() else { return Ok(Sighting::Unasked) };
    let id = client.submit(name, &job.attempt, &job.request, &lock).map_err(|trouble| {
        let trouble = trouble.within("Slurm refused the job");
        refusals.push((&job.request, trouble.clone()));
        trouble
    })?;
    let _ = durable::replace(&id_file(&job.attempt), id.as_bytes());
    Ok(Sighting::Listed(Row { id, state: "PENDING".into(), ..Row::default() }))
}

/// What a round makes of one job.
impl Tracked {
    fn is_unsent(&self) -> bool {
        !id_file(&self.attempt).exists()
    }

    fn listed(&self, row: &Row) -> Sighting {
        if self.is_unsent() {
            let _ = durable::replace(&id_file(&self.attempt), row.id.as_bytes());
        }
        let Some(prospect) = row.prospect() else {
            self.end_doubt();
            return Sighting::Listed(row.clone());
        };
        let words = format!("no node can meet the request of Slurm job {} ({})", row.id, row.reason);
        match self.bear(Trouble { prospect, words }) {
            refused @ Sighting::Refused(_) => refused,
            Sighting::Unasked | Sighting::Delayed(_) | Sighting::Listed(_) | Sighting::Unknown => {
                Sighting::Listed(row.clone())
            }
        }
    }

    /// The query failed. A job that Slurm has is never given up for that, since it may be running.
    fn unseen(&self, trouble: Trouble) -> Sighting {
        let unheard_of = self.is_unsent() && self.row.is_none() && self.attempt.started().is_none();
        if unheard_of || trouble.prospect == Prospect::Away {
            self.bear(trouble)
        } else {
            Sighting::Delayed(trouble.words)
        }
    }

    fn bear(&self, Trouble { prospect, words }: Trouble) -> Sighting {
        match prospect {
            Prospect::Away => {
                self.end_doubt();
                Sighting::Delayed(NO_ANSWER.into())
            }
            Prospect::Doubtful if self.doubted_for() < PATIENCE => Sighting::Delayed(words),
            Prospect::Doubtful => Sighting::Refused(format!("after {} minutes, {words}", PATIENCE.as_secs() / 60)),
            Prospect::Hopeless => Sighting::Refused(words),
        }
    }

    /// Starts the clock if it is not running. It is a file, so that a new supervisor does not start it again.
    fn doubted_for(&self) -> Duration {
        let file = doubt_file(&self.attempt);
        let Ok(since) = durable::read_json::<u64>(&file) else {
            let _ = durable::replace(&file, runner::now().to_string().as_bytes());
            return Duration::ZERO;
        };
        Duration::from_millis(runner::now().saturating_sub(since))
    }

    fn end_doubt(&self) {
        let _ = fs::remove_file(doubt_file(&self.attempt));
    }
}
