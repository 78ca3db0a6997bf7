//! The keeper: the one process that sees an attempt from its start to its end.
//!
//! Its order of work is fixed, so each file vouches for all that came before it: sync `started`,
//! spawn, wait, end the tree, drain, sync the work and the logs, publish `exit.json`, unlock, linger.

mod child;
mod events;
mod feed;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::events::Events;
use crate::attempt::{self, Attempt, Exit, Interrupt, Job, Outcome, Started};
use crate::bell::Bell;
use crate::lock::Lock;
use crate::log::Log;
use crate::os::{self, Process, Stat};
use crate::spawn::Handed;
use crate::sweep::{self, Sweep};
use crate::{crash, durable, now, overflow};

/// How long helpers such as a `tee` get to finish by themselves after the main process.
const COURTESY: Duration = Duration::from_millis(100);
const STORAGE_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RESCAN: Duration = Duration::from_secs(1);
/// The names that may be new: `started`, the attempt's directory, and the two above that.
const NEW_NAMES: usize = 4;

/// Keeps the attempt in `dir`. A keeper with an owner was handed its lock and its bell.
pub fn run(dir: PathBuf, handed: Handed) -> io::Result<()> {
    let attempt = Attempt::at(dir);
    let job = attempt.job()?;
    let bell = job.owner.is_some().then(|| Bell::handed_over(handed.stdout));
    let Some(mut events) = keep(&attempt, &job, Lock::handed_over(handed.stdin), bell)? else { return Ok(()) };

    // Kept processes would die of SIGPIPE if nobody read their output.
    events.redirect(|name| Log::create(&attempt.dir().join(format!("kept-{name}.log")), job.log_limit).ok());
    while events.is_needed() {
        events.wait(None);
    }
    events.finish_logs();
    Ok(())
}

/// Keeps an attempt that was [assigned](Attempt::assign_to) to this process, and does not linger.
pub fn run_here(attempt: &Attempt, (lock, bell): (Lock, Bell)) -> io::Result<()> {
    let job = attempt.job()?;
    keep(attempt, &job, lock, Some(bell))?;
    Ok(events::signals().thread_unblock()?)
}

/// `None` if it was stopped before it began.
fn keep(attempt: &Attempt, job: &Job, lock: Lock, bell: Option<Bell>) -> io::Result<Option<Events>> {
    os::adopt_orphans()?;
    let mut events = Events::new(attempt, job.owner.clone(), bell)?;
    if events.take_interrupt_now().is_some() {
        return Ok(None);
    }

    // Before the claim, so that a full disk makes a void attempt and not a failed one.
    let mut stdout = Log::create(&attempt.stdout(), job.log_limit)?;
    if job.keeps_overflow {
        stdout = stdout.with_overflow(overflow::file_of(&attempt.stdout()));
    }
    let logs = [stdout, Log::create(&attempt.stderr(), job.log_limit)?];
    let started_at = now();
    crash::around("keeper.started", || claim(attempt, job, started_at))?;
    let mut exit = Exit {
        started_at,
        ended_at: started_at,
        outcome: Outcome::Unknown,
        interrupt: None,
        printed_before_interrupt: None,
        swept: 0,
        unkillable: 0,
        stdout: Default::default(),
        stderr: Default::default(),
        ignored_input: false,
        unsynced: None,
    };
    match child::start(attempt, job, logs) {
        Ok(child) => {
            let main = child.process;
            events.follow(child);
            exit.interrupt = wait_for_main(&mut events, job);
            exit.printed_before_interrupt = exit.interrupt.and(events.printed());
            if exit.interrupt.is_some() || !job.keep_processes {
                let sweep = end_processes(&mut events, job, main, exit.interrupt.is_none());
                (exit.swept, exit.unkillable) = (sweep.swept(Some(main)), sweep.left());
            }
            events.drain();
            // In a shutdown the child gets its TERM too, and may well exit 0 before the keeper has read its own.
            exit.interrupt = exit.interrupt.or(events.interrupt().filter(|&pending| pending == Interrupt::Terminated));
            exit.outcome = events.outcome().unwrap_or(Outcome::Unknown);
            exit.ignored_input = events.ignored_input();
        }
        Err(outcome) => exit.outcome = outcome,
    }
    exit.ended_at = now();
    if let Some(work) = &job.work {
        exit.unsynced = crash::around("keeper.sync", || work.sync()).err().map(|error| error.to_string());
    }
    crash::around("keeper.exit", || publish(attempt, &mut events, exit))?;
    drop(lock);
    events.ring();
    Ok(Some(events))
}

/// Records that the attempt began. Creation is exclusive, so of two keepers only one runs it.
fn claim(attempt: &Attempt, job: &Job, at: u64) -> io::Result<()> {
    let started =
        Started { at, boot_id: os::boot_id()?, keeper_pid: std::process::id() as i32, token: job.token.clone() };
    let path = attempt.started_file();
    let mut file = durable::private().create_new(true).open(&path).map_err(durable::at(&path))?;
    let synced = file
        .write_all(&serde_json::to_vec(&started)?)
        .and_then(|()| file.sync_data())
        .map_err(durable::at(&path))
        .and_then(|()| durable::sync_parents(&path, NEW_NAMES));
    if synced.is_err() {
        durable::remove(&path)?;
    }
    synced
}

/// A process that waits for a person may be killed without a word.
const LOOK_AT_WAITER_EVERY: Duration = Duration::from_millis(500);

/// Returns when the main process has ended, or with the reason to end it.
fn wait_for_main(events: &mut Events, job: &Job) -> Option<Interrupt> {
    let after = |from: Instant, limit: Option<u64>| from.checked_add(Duration::from_millis(limit?));
    let (mut timeout, mut last_wait) = (after(Instant::now(), job.timeout_ms), Instant::now());
    loop {
        let idle = |events: &Events, last_wait| after(events.last_output().max(last_wait), job.idle_timeout_ms);
        if events.is_waiting() {
            let began = Instant::now();
            events.wait(Some(began + LOOK_AT_WAITER_EVERY));
            last_wait = Instant::now();
            timeout = timeout.and_then(|timeout| timeout.checked_add(last_wait - began));
        } else {
            events.wait(timeout.into_iter().chain(idle(events, last_wait)).min());
        }
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= Instant::now());
        if events.outcome().is_some() {
            return None;
        } else if let Some(interrupt) = events.take_interrupt() {
            return Some(interrupt);
        } else if passed(timeout) {
            return Some(Interrupt::Timeout);
        } else if passed(idle(events, last_wait)) {
            return Some(Interrupt::Idle);
        }
    }
}

/// Ends every descendant, reading their output all the while.
fn end_processes(events: &mut Events, job: &Job, main: Process, courteous: bool) -> Sweep {
    let until = Instant::now() + COURTESY;
    while courteous && events.may_have_processes() && events.has_open_pipes() && Instant::now() < until {
        events.wait(Some(until));
    }
    let mut sweep = Sweep::new(Duration::from_millis(job.grace_ms));
    let mut empty_scans = 0;
    // A scan can miss a process that forks and exits, so it takes two to be sure that none is left.
    while events.may_have_processes() && empty_scans < 2 {
        let began = Instant::now();
        if sweep.pass(&processes_of(job, main, &sweep)) {
            empty_scans += 1;
            continue;
        }
        empty_scans = 0;
        // Where a scan is slow, the signalled need the time more.
        let until = Instant::now() + (4 * began.elapsed()).clamp(sweep::RESCAN, SLOWEST_RESCAN);
        while events.may_have_processes() && Instant::now() < until {
            events.wait(Some(until));
        }
    }
    if !events.may_have_processes() {
        sweep.pass(&[]);
    }
    events.forget_orphans();
    sweep
}

/// The live processes of the attempt whose main process is or was `main`.
fn processes_of(job: &Job, main: Process, sweep: &Sweep) -> Vec<Process> {
    if os::ADOPTS_ORPHANS {
        return sweep::descendants(|_| true);
    }
    let own = std::process::id().cast_signed();
    // Once the main process and all of its session have ended, a stranger can get its pid and begin a session.
    let is_still_mains = os::stat(main.pid).is_none_or(|now| now.process == main);
    let is_in_session = |found: &Stat| is_still_mains && found.session == main.pid;
    let is_root = |found: &Stat| {
        found.parent == own || is_in_session(found) || found.is_marked || sweep.has_signalled(found.process)
    };
    sweep::below(Some(&attempt::mark(&job.token)), is_root)
}

/// Publishes `exit.json`, waiting if need be for room on the disk, or for its directory to come back.
fn publish(attempt: &Attempt, events: &mut Events, mut exit: Exit) -> io::Result<()> {
    let give_up_at = Instant::now() + durable::LONGEST_ABSENCE;
    loop {
        [exit.stdout, exit.stderr] = events.finish_logs();
        match durable::replace_json(&attempt.exit_file(), &exit) {
            Err(error) if durable::is_transient(&error) => {
                // Output that is incomplete or unwanted anyway is not worth a run that can never end.
                let stopped = exit.interrupt.or(events.interrupt()) == Some(Interrupt::Stop);
                events.make_room(stopped);
            }
            Err(error)
                if error.kind() == ErrorKind::NotFound && events.is_watching() && Instant::now() < give_up_at => {}
            done => return done,
        }
        // Reading on would put kept processes' output after the log's finished tail.
        std::thread::sleep(STORAGE_RETRY);
        events.attend_to_owner();
    }
}
