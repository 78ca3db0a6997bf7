//! A run's jobs on a Slurm cluster.
//!
//! Only files cross hosts. A job's unique name is synced before `sbatch`, so it can always be found
//! again, and its keeper creates `started` exclusively, so even two jobs run the attempt once.
//!
//! All talk with the controller happens in rounds, on a thread: one query for every job, then the
//! submits and cancels that it shows to be due.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use runner::attempt::{Attempt, Remains};
use runner::{crash, durable};

use super::End;
use super::slurm::{self, Client, Row, Trouble};
use crate::model::id::JobId;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::Slurm;
use crate::model::status::Remote;
use crate::model::text;
use crate::store::{self, RunDir};

/// How often the jobs' files are looked at.
const LOOK: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the `exit.json` of an ended job is waited for: a shared filesystem can show it late.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Cluster {
    run: RunDir,
    jobs: BTreeMap<JobId, Tracked>,
    round: Option<JoinHandle<Vec<(JobId, Sighting)>>>,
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
    /// The last thing that the controller said of it.
    row: Option<Row>,
    /// When it was first seen to be over.
    over_since: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
enum Sighting {
    Unasked,
    Unreachable,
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

impl Cluster {
    pub fn new(run: &RunDir) -> Cluster {
        Cluster { run: run.clone(), jobs: BTreeMap::new(), round: None, next_round: Instant::now(), pause: FIRST_PAUSE }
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
            row: None,
            over_since: None,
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
        for (id, sighting) in
            self.round.take_if(|round| round.is_finished()).and_then(|round| round.join().ok()).unwrap_or_default()
        {
            let Some(job) = self.jobs.get_mut(&id).filter(|job| job.sighting != sighting) else { continue };
            if let Sighting::Listed(row) = &sighting {
                job.row = Some(row.clone());
            }
            job.sighting = sighting;
            (self.pause, self.next_round) = (FIRST_PAUSE, self.next_round.min(Instant::now() + FIRST_PAUSE));
        }
        if self.jobs.is_empty() {
            return None;
        }
        if self.round.is_none() && self.next_round <= Instant::now() {
            let jobs: Vec<_> = self
                .jobs
                .clone()
                .into_iter()
                .filter(|(_, job)| !matches!(job.sighting, Sighting::Refused(_)))
                .collect();
            let client = Client::of(&self.run);
            self.round = thread::Builder::new().spawn(move || round(&client, &jobs)).ok();
            self.next_round = Instant::now() + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
        Some(Instant::now() + LOOK)
    }

    pub fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        let end = self.jobs.get_mut(id).map_or(Ok(None), Tracked::end)?;
        if end.is_some() {
            self.jobs.remove(id);
        }
        Ok(end)
    }

    pub fn view(&self, id: &JobId) -> Option<Remote> {
        let job = self.jobs.get(id)?;
        let told = |text: &String| Some(text.clone()).filter(|text| !matches!(text.as_str(), "" | "None" | "(null)"));
        let row = job.row.as_ref();
        let pending = row.filter(|row| row.state == "PENDING").and_then(|row| told(&row.reason));
        Some(Remote {
            job_id: row.map(|row| row.id.clone()).or_else(|| fs::read_to_string(id_file(&job.attempt)).ok()),
            state: row.map(|row| row.state.clone()),
            node: fs::read_to_string(slurm::node_file(&job.attempt))
                .ok()
                .map(|node| text::gist(&node, 100))
                .as_ref()
                .and_then(told)
                .or_else(|| told(&row?.node)),
            reason: (job.sighting == Sighting::Unreachable)
                .then(|| "the controller does not answer".to_owned())
                .or(pending),
        })
    }
}

impl Tracked {
    fn end(&mut self) -> io::Result<Option<End>> {
        let remains = self.attempt.remains()?;
        let over = match &self.sighting {
            _ if self.name.is_none() => return Ok(Some(End::Void)),
            Sighting::Refused(why) => return Ok(Some(End::Unstartable(Fault::new(Reason::Spawn, why)))),
            Sighting::Listed(row) if row.has_ended() => match row.state.as_str() {
                "NODE_FAIL" => Some(format!("the node {} of Slurm job {} failed", row.node, row.id)),
                state => Some(format!("Slurm job {} ended as {state}", row.id)),
            },
            Sighting::Unknown => Some("Slurm no longer knows the job".into()),
            Sighting::Unasked | Sighting::Unreachable | Sighting::Listed(_) => None,
        };
        let vanished = |what: &str| {
            let error =
                format!("{what} and left no outcome; it is not tried again by itself, since it may still be running");
            End::Vanished(Fault::new(Reason::Lost, error))
        };
        let what = match (remains, over) {
            // It obeyed the stop file below, so this is no outcome of the work's own.
            (Remains::Exited(exit), Some(what))
                if exit.interrupt.is_some() && self.over_since.is_some() && !self.stopping =>
            {
                return Ok(Some(End::Vanished(Fault::new(
                    Reason::Lost,
                    format!("{what}, so the attempt was stopped"),
                ))));
            }
            (Remains::Exited(exit), _) => return Ok(Some(End::Exited(Box::new(exit)))),
            (_, None) => return Ok(None),
            (_, Some(what)) => what,
        };
        if self.over_since.is_none() {
            // A failed node's processes may be running still. If they can see this, they stop.
            self.attempt.stop_from_afar()?;
        }
        if self.over_since.get_or_insert_with(Instant::now).elapsed() < SETTLE {
            return Ok(None);
        }
        let never_began = self.attempt.started().is_none();
        Ok(Some(match &self.sighting {
            _ if never_began && self.stopping => End::Void,
            Sighting::Listed(row) if never_began && row.state == "FAILED" => {
                let said = text::gist(&store::tail(&slurm::log_file(&self.attempt), 1000), 300);
                let dir = self.attempt.dir().display();
                let cause = if said.is_empty() {
                    format!("the node cannot see the state directory ({dir}), which must be on a shared filesystem")
                } else {
                    said
                };
                End::Unstartable(Fault::new(Reason::Spawn, format!("{what} before its keeper started: {cause}")))
            }
            _ => vanished(&what),
        }))
    }
}

fn round(client: &Client, jobs: &[(JobId, Tracked)]) -> Vec<(JobId, Sighting)> {
    let named: Vec<(&JobId, &Tracked, &str)> =
        jobs.iter().filter_map(|(id, job)| Some((id, job, job.name.as_deref()?))).collect();
    let unsent = |job: &Tracked| !id_file(&job.attempt).exists();
    // An `sbatch` left by a killed supervisor holds its attempt's lock. Its job must be in the answer.
    named.iter().filter(|(_, job, _)| unsent(job)).for_each(|(_, job, _)| drop(job.attempt.wait_for_keeper()));
    let rows = client.query(&named.iter().map(|(.., name)| *name).collect::<Vec<_>>());

    let (mut doomed, mut reachable) = (Vec::new(), true);
    let mut sight = |job: &Tracked, name: &str| match rows.as_ref().map(|rows| rows.get(name)) {
        Err(Trouble::Refused(why)) if unsent(job) && job.row.is_none() && job.attempt.started().is_none() => {
            Sighting::Refused(format!("Slurm cannot be asked: {why}"))
        }
        Err(Trouble::Unreachable | Trouble::Refused(_)) => Sighting::Unreachable,
        Ok(Some(row)) if row.is_hopeless() => {
            doomed.push(row.id.clone());
            Sighting::Refused(format!("no node can meet the request of Slurm job {} ({})", row.id, row.reason))
        }
        Ok(Some(row)) => {
            if unsent(job) {
                let _ = durable::write(&id_file(&job.attempt), row.id.as_bytes());
            }
            doomed.extend((job.stopping && row.state == "PENDING").then(|| row.id.clone()));
            Sighting::Listed(row.clone())
        }
        Ok(None) if !unsent(job) || job.stopping || job.attempt.started().is_some() => Sighting::Unknown,
        Ok(None) if !reachable => Sighting::Unreachable,
        Ok(None) => {
            let sighting = submit(client, job, name);
            reachable = sighting != Sighting::Unreachable;
            sighting
        }
    };
    let sightings = named.iter().map(|&(id, job, name)| (id.clone(), sight(job, name))).collect();
    client.cancel(&doomed.iter().map(String::as_str).collect::<Vec<_>>());
    sightings
}

fn submit(client: &Client, job: &Tracked, name: &str) -> Sighting {
    let Ok(lock) = job.attempt.lock() else { return Sighting::Unasked };
    match client.submit(name, &job.attempt, &job.request, &lock) {
        Ok(id) => {
            let _ = durable::replace(&id_file(&job.attempt), id.as_bytes());
            Sighting::Listed(Row { id, state: "PENDING".into(), node: String::new(), reason: String::new() })
        }
        Err(Trouble::Unreachable) => Sighting::Unreachable,
        Err(Trouble::Refused(why)) => Sighting::Refused(format!("Slurm refused the job: {why}")),
    }
}
