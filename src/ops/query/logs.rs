//! Reads a run's logs as they grow. An agent's events become a transcript.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use runner::durable::optional;

use crate::engine::{Engine, TaskRun};
use crate::model::error::Result;
use crate::model::id::{JobId, Part, StepId};
use crate::model::talk::{Delivery, SHOWN};
use crate::model::task::Call;
use crate::model::text::Secrets;
use crate::ops::query::narrator::Narrator;
use crate::ops::query::result::step_id;
use crate::runtime::lines::Lines;
use crate::runtime::{self, Brief, Parser};
use crate::store::{RunDir, Stamp};

pub enum Piece<'a> {
    /// What follows belongs to this job. A lone job has no heading.
    Heading(&'a str),
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    Transcript(&'a str),
}

pub type Sink<'a> = dyn FnMut(&JobId, Piece) -> io::Result<()> + 'a;

pub struct LogReader {
    run: RunDir,
    within: StepId,
    raw: bool,
    /// Read only this much from the end of each log.
    tail: Option<u64>,
    /// What to hide in the texts that a transcript shortens.
    secrets: Secrets,
    engine: Engine,
    stamp: Option<Stamp>,
    open: Vec<Reading>,
    seen: HashSet<JobId>,
    current: Option<JobId>,
    /// The state in which each step's messages were last shown.
    told: HashMap<(StepId, usize), Delivery>,
}

/// A message to show, at this place in its job's stdout.
struct Remark {
    offset: u64,
    line: String,
}

struct Reading {
    job: JobId,
    heading: String,
    events: Option<(Box<dyn Parser>, Lines)>,
    narrator: Narrator,
    /// How far stdout and stderr have been read.
    offsets: [u64; 2],
}

impl LogReader {
    /// `step` is an id or an `as` name. With `raw`, agents' events come as they were printed.
    pub fn new(run: &RunDir, step: Option<&str>, raw: bool, tail: Option<u64>) -> Result<LogReader> {
        let (stamp, engine) = (run.facts_stamp(), run.load()?);
        let within = step.map_or(Ok(StepId::RUN), |step| step_id(&engine, run, step))?;
        Ok(LogReader {
            run: run.clone(),
            within,
            raw,
            tail,
            secrets: Secrets::default(),
            engine,
            stamp,
            open: Vec::new(),
            seen: HashSet::new(),
            current: None,
            told: HashMap::new(),
        })
    }

    /// Passes on what is new, and says whether there may be more later.
    pub fn poll(&mut self, sink: &mut Sink) -> io::Result<bool> {
        let stamp = self.run.facts_stamp();
        if stamp != self.stamp {
            (self.stamp, self.engine) = (stamp, self.run.load()?);
        }
        let tasks = tasks_shown(&self.engine, &self.within);
        let new = tasks
            .iter()
            .flat_map(|task| task.jobs().map(move |(job, _)| (*task, job)))
            .filter(|(_, job)| !self.seen.contains(job));
        let new: Vec<Reading> = new.map(|(task, job)| self.begin(task, job)).collect();
        let headed = self.seen.len() + new.len() > 1 || tasks.len() > 1;
        let ended = self.engine.task(&self.within).is_some_and(TaskRun::has_ended);
        self.seen.extend(new.iter().map(|reading| reading.job.clone()));

        let mut remarks = self.new_remarks();
        for mut reading in std::mem::take(&mut self.open).into_iter().chain(new) {
            let complete = !self.engine.in_flight().contains_key(&reading.job);
            let (job, heading) = (reading.job.clone(), reading.heading.clone());
            reading.read(
                &self.run,
                &self.secrets,
                complete,
                remarks.remove(&job).unwrap_or_default(),
                &mut |piece| {
                    if self.current.replace(job.clone()).as_ref() != Some(&job) && headed {
                        sink(&job, Piece::Heading(&heading))?;
                    }
                    sink(&job, piece)
                },
            )?;
            self.open.extend((!complete).then_some(reading));
        }
        for (job, remark) in remarks.iter().flat_map(|(job, all)| all.iter().map(move |remark| (job, remark))) {
            sink(job, Piece::Transcript(&remark.line))?;
        }
        Ok(!ended && (self.engine.rest().is_none() || self.run.has_request(self.engine.requests() + 1)))
    }

    /// The messages whose state is news. One that has no place in a transcript comes at the end of its step's.
    fn new_remarks(&mut self) -> BTreeMap<JobId, VecDeque<Remark>> {
        let mut remarks: BTreeMap<JobId, VecDeque<Remark>> = BTreeMap::new();
        for task in self.engine.tasks_within(&self.within).filter(|_| !self.raw) {
            for (number, message) in task.talk.messages.iter().enumerate() {
                if self.told.insert((task.id.clone(), number), message.state) == Some(message.state) {
                    continue;
                }
                let first = JobId { step: task.id.clone(), part: Part::Work, number: 1 };
                let last = task.jobs().next_back().map_or(first, |(job, _)| job.clone());
                let (job, offset) = message.place.clone().unwrap_or((last, u64::MAX));
                let said = self.secrets.clip(message.text.trim_end(), SHOWN).replace('\n', "\n  ");
                let line = format!("» message to step {} ({}): {said}\n", task.id, message.state);
                let all = remarks.entry(job).or_default();
                all.insert(all.partition_point(|earlier| earlier.offset <= offset), Remark { offset, line });
            }
        }
        remarks
    }

    pub fn needs_supervisor(&self) -> bool {
        self.run.facts_stamp() != self.stamp
    }

    fn begin(&self, task: &TaskRun, job: &JobId) -> Reading {
        let runtime =
            task.runtime_of(job).filter(|_| task.spec.agent().is_some() && job.part == Part::Work && !self.raw);
        let runtime = runtime.and_then(|name| self.engine.runtimes().get(name));
        let attempt = self.run.attempt(job);
        let skip =
            |log: &Path| self.tail.zip(log.metadata().ok()).map_or(0, |(tail, log)| log.len().saturating_sub(tail));
        let offsets = [skip(&attempt.stdout()), skip(&attempt.stderr())];
        let part = match job.part {
            Part::Setup => ", set-up".into(),
            Part::Rebuild => ", rebuild".into(),
            Part::Verify => ", verify".into(),
            Part::OldTests => ", old tests".into(),
            Part::Attach => ", attached".into(),
            Part::Work if self.engine.plan().workflow.is_landing() => format!(", {}", role_in_landing(task)),
            Part::Work | Part::Notice if job.number > 1 => format!(", attempt {}", job.number),
            Part::Work | Part::Notice => String::new(),
        };
        let brief = Brief {
            call: task.spec.agent().cloned().unwrap_or_default(),
            is_midway: offsets[0] > 0,
            auth_method: runtime.and_then(|runtime| runtime.auth_method.clone()),
            ..Brief::default()
        };
        Reading {
            job: job.clone(),
            heading: format!("step {}{part}: {}", job.step, self.secrets.gist(&task.spec.title(), 60)),
            events: runtime
                .and_then(|runtime| runtime::cli(&runtime.format))
                .map(|cli| (cli.parser(&brief), Lines::after(offsets[0]))),
            narrator: Narrator::default(),
            offsets,
        }
    }
}

/// The tasks whose logs are those of the step `id`.
///
/// A landing's step has no process itself. The set-ups and checks of a batch are below its first member, and
/// count for all the members.
fn tasks_shown<'a>(engine: &'a Engine, id: &'a StepId) -> Vec<&'a TaskRun> {
    let mut tasks: Vec<&TaskRun> = engine.tasks_within(id).collect();
    if engine.plan().workflow.is_landing() {
        let shared = engine.land_run(id).into_iter().flat_map(|land| &land.suites).filter(|suite| !suite.is_within(id));
        tasks.extend(shared.flat_map(|suite| engine.tasks_within(suite)));
        tasks.sort_by_key(|task| task.started_at());
    }
    tasks
}

/// The jobs that have run for a step of a landing, oldest first, each with a name. Any other run has none.
#[cfg(feature = "web")]
pub fn jobs_of_landing(run: &RunDir, step: &StepId) -> Vec<(JobId, String)> {
    let is_landing = run.plan().is_ok_and(|plan| plan.workflow.is_landing());
    let Some(engine) = is_landing.then(|| run.load().ok()).flatten() else { return Vec::new() };
    let jobs = tasks_shown(&engine, step).into_iter().flat_map(|task| task.jobs().map(move |(job, _)| (task, job)));
    jobs.map(|(task, job)| (job.clone(), format!("{} {}", role_in_landing(task), task.id))).collect()
}

/// What one of the hidden steps of a landing is for.
fn role_in_landing(task: &TaskRun) -> &'static str {
    match task.spec.call {
        Call::Check(_) => "verify",
        Call::SendBack => "send-back",
        Call::Hooks(_) => "hooks",
        _ => "set-up",
    }
}

impl Reading {
    fn read(
        &mut self,
        run: &RunDir,
        secrets: &Secrets,
        complete: bool,
        mut remarks: VecDeque<Remark>,
        sink: &mut dyn FnMut(Piece) -> io::Result<()>,
    ) -> io::Result<()> {
        let attempt = run.attempt(&self.job);
        match &mut self.events {
            None => copy_new(&attempt.stdout(), &mut self.offsets[0], &mut |bytes| sink(Piece::Stdout(bytes)))?,
            Some((parser, lines)) => {
                let mut outcome = Ok(());
                let mut say = |text: &str| {
                    if outcome.is_ok() {
                        outcome = sink(Piece::Transcript(text));
                    }
                };
                lines.read(&attempt.stdout(), complete, |line, offset| {
                    while let Some(remark) = remarks.pop_front_if(|remark| remark.offset <= offset) {
                        say(&remark.line);
                    }
                    parser.parse(line, &mut |event| {
                        self.narrator.narrate(event, secrets).iter().for_each(|text| say(text))
                    });
                })?;
                outcome?;
            }
        }
        remarks.iter().try_for_each(|remark| sink(Piece::Transcript(&remark.line)))?;
        copy_new(&attempt.stderr(), &mut self.offsets[1], &mut |bytes| sink(Piece::Stderr(bytes)))
    }
}

fn copy_new(log: &Path, offset: &mut u64, sink: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let Some(mut file) = optional(File::open(log))? else { return Ok(()) };
    let new = file.metadata()?.len().saturating_sub(*offset);
    file.seek(SeekFrom::Start(*offset))?;
    let (mut file, mut buffer) = (file.take(new), vec![0; new.min(1 << 16) as usize]);
    while let count @ 1.. = file.read(&mut buffer)? {
        *offset += count as u64;
        sink(&buffer[..count])?;
    }
    Ok(())
}

impl LogReader {
    /// Appends what is new to `text`, and keeps only its last `most` bytes.
    pub fn append_to(&mut self, text: &mut String, most: usize) -> io::Result<bool> {
        self.poll(&mut |_, piece| {
            match piece {
                Piece::Heading(heading) => {
                    *text +=
                        &format!("{}── {heading} ──\n", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })
                }
                Piece::Stdout(bytes) | Piece::Stderr(bytes) => *text += &String::from_utf8_lossy(bytes),
                Piece::Transcript(lines) => *text += lines,
            }
            text.drain(..text.ceil_char_boundary(text.len().saturating_sub(most)));
            Ok(())
        })
    }

    /// Starts over on another step of the same run, without reading its facts again.
    pub fn turn_to(&mut self, step: StepId) {
        (self.within, self.open, self.seen, self.current) = (step, Vec::new(), HashSet::new(), None);
        self.told.clear();
    }

    /// The last `most` bytes of a step's transcript with no secret in them, and whether it has more.
    pub fn excerpt(&mut self, step: StepId, most: usize) -> io::Result<(String, bool)> {
        self.turn_to(step);
        self.secrets = self.engine.secrets().clone();
        let mut text = String::new();
        self.append_to(&mut text, most + self.secrets.longest())?;
        let start = text.ceil_char_boundary(text.len().saturating_sub(most));
        Ok((self.secrets.hide_part(text.as_bytes(), start..text.len()), text.len() + 4 > most))
    }
}
