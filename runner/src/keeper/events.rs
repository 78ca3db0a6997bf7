//! The keeper's one place to sleep: output, signals, its bell and its owner's death all enter here.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use rustix::process::WaitOptions;

use super::child::{Child, Output};
use super::feed::Feed;
use crate::attempt::{self, Attempt, Interrupt, Outcome, Owner, Stream};
use crate::bell::{self, Bell};
use crate::channel::Door;
use crate::lock::Claim;
use crate::log::Log;
use crate::os::{self, Signals};
use crate::reap::{self, Reaped};
use crate::watchdog::Watchdog;

/// What a pipe holds, unless its writer enlarges it.
const CHUNK: usize = 64 << 10;
/// The most that a writer without privilege can enlarge a pipe to.
const LARGEST_PIPE: usize = 1 << 20;
/// How often a full disk is tried again, and how often a remote keeper looks for its stop file.
const SLOW_TICK: Duration = Duration::from_millis(500);
/// The most time spent on pipes that something outside the tree keeps filling.
const DRAIN: Duration = Duration::from_millis(250);

pub struct Events {
    signals: Signals,
    bell: Option<Bell>,
    owner: Option<Owner>,
    watchdog: Option<Watchdog>,
    stop_file: Option<PathBuf>,
    waiting_file: PathBuf,
    may_be_waiting: bool,
    feed: Option<Feed>,
    input: Option<std::fs::File>,
    /// What a sandbox has reported of its stdin.
    ignored_input: bool,
    main: Option<i32>,
    reports: Option<UnixStream>,
    door: Option<Door>,
    outcome: Option<Outcome>,
    has_children: bool,
    /// There may be orphans of the attempt that are not this process's children, and they have not been swept.
    may_have_orphans: bool,
    outputs: Vec<Output>,
    buffer: Vec<u8>,
    last_output: Instant,
    last_ring: Instant,
    unannounced: bool,
    interrupt: Option<Interrupt>,
}

/// Those that a keeper blocks, and reads in its own time.
pub fn signals() -> SigSet {
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])
}

impl Events {
    pub fn new(attempt: &Attempt, owner: Option<Owner>, bell: Option<Bell>) -> io::Result<Events> {
        // Blocked before the watchdog's thread exists, so that it inherits the mask.
        let mask = signals();
        mask.thread_block()?;
        Ok(Events {
            signals: Signals::catch(&mask)?,
            bell,
            watchdog: owner.clone().map(Watchdog::begin).transpose()?,
            stop_file: owner.is_none().then(|| attempt.stop_file()),
            waiting_file: attempt.waiting_file(),
            may_be_waiting: false,
            feed: None,
            owner,
            main: None,
            input: None,
            ignored_input: false,
            reports: None,
            door: None,
            outcome: None,
            has_children: false,
            may_have_orphans: false,
            outputs: Vec::new(),
            buffer: vec![0; CHUNK],
            last_output: Instant::now(),
            last_ring: Instant::now(),
            unannounced: false,
            interrupt: None,
        })
    }

    pub fn follow(&mut self, child: Child) {
        self.main = child.reports.is_none().then_some(child.process.pid);
        self.reports = child.reports.inspect(|reports| _ = reports.set_nonblocking(true));
        self.door = child.door;
        self.has_children = true;
        self.may_have_orphans = !os::ADOPTS_ORPHANS;
        self.outputs = child.outputs.into();
        self.feed = child.feed;
        self.input = child.input;
        self.last_output = Instant::now();
        self.unannounced = true;
        // The first ring comes early, for the pid, but not so early that a quick child needs two.
        let early = self.ring_every().saturating_sub(Duration::from_millis(30));
        self.last_ring = Instant::now().checked_sub(early).unwrap_or(self.last_ring);
    }

    /// Sleeps until something happens or `deadline` passes, and deals with what happened.
    pub fn wait(&mut self, deadline: Option<Instant>) {
        let ring_at = self.unannounced.then(|| self.last_ring + self.ring_every());
        let behind = self.outputs.iter().flat_map(|output| &output.log).any(Log::is_behind);
        let tick = (behind || self.stop_file.is_some()).then(|| Instant::now() + SLOW_TICK);
        let look_at = self.watchdog.as_ref().and_then(Watchdog::look_at);
        let deadline = [deadline, ring_at, tick, look_at].into_iter().flatten().min();

        let pipe = |index: usize| self.outputs.get(index)?.pipe.as_ref().map(File::as_fd);
        let alarm = self.watchdog.as_ref().map(Watchdog::alarm);
        let (reports, door) = (self.reports.as_ref().map(UnixStream::as_fd), self.door.as_ref().map(Door::as_fd));
        let sources =
            [pipe(0), pipe(1), Some(self.signals.as_fd()), self.bell.as_ref().map(Bell::as_fd), alarm, reports, door];
        let mut polled: Vec<PollFd> = sources.iter().flatten().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        polled.extend(self.feed.as_ref().and_then(Feed::busy_pipe).map(|fd| PollFd::new(fd, PollFlags::POLLOUT)));
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.signals.poll(&mut polled, timeout);
        let mut results = polled.iter().map(|fd| fd.any() == Some(true));
        let [stdout, stderr, signal, bell, alarm, report, knock] =
            sources.map(|fd| fd.is_some() && results.next() == Some(true));
        let has_room = results.next() == Some(true);

        // Once output is lost, whoever feeds the child cannot tell when to stop.
        let is_unheard = self.outputs.first().and_then(|stdout| stdout.log.as_ref()).is_some_and(Log::has_dropped);
        self.feed.take_if(|feed| is_unheard || has_room && !feed.pump(&mut self.buffer));
        for (index, ready) in [stdout, stderr].into_iter().enumerate() {
            if ready {
                self.pump(index);
            }
        }
        if behind {
            self.outputs.iter_mut().flat_map(|output| &mut output.log).for_each(Log::flush);
        }
        if signal || report {
            self.read_signals();
        }
        self.door.iter().filter(|_| knock).for_each(Door::answer);
        if bell || self.stop_file.is_some() {
            self.read_requests();
        }
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.attend(alarm);
        }
        self.stop_if_unwanted();
        if ring_at.is_some_and(|at| at <= Instant::now()) {
            self.ring();
        }
    }

    /// Deals with whatever is ready, leaving the pipes alone.
    pub fn attend_to_owner(&mut self) {
        let outputs = std::mem::take(&mut self.outputs);
        self.wait(Some(Instant::now()));
        self.outputs = outputs;
    }

    /// Moves one chunk from a pipe to its log, and says whether there was one.
    fn pump(&mut self, index: usize) -> bool {
        let Some(Output { pipe: slot @ Some(_), log }) = self.outputs.get_mut(index) else { return false };
        let Some(mut pipe) = slot.as_ref() else { return false };
        match pipe.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                log.iter_mut().for_each(|log| log.write(&self.buffer[..count]));
                self.last_output = Instant::now();
                self.unannounced = true;
                return true;
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => *slot = None,
        }
        false
    }

    /// Takes what is left in the pipes.
    pub fn drain(&mut self) {
        for index in 0..self.outputs.len() {
            let until = Instant::now() + DRAIN;
            // This much may be the tree's own output, so it is read however long that takes.
            let mut owed = LARGEST_PIPE / CHUNK;
            while (owed > 0 || Instant::now() < until) && self.pump(index) {
                owed = owed.saturating_sub(1);
            }
        }
        self.read_signals();
    }

    fn read_signals(&mut self) {
        if self.signals.take().iter().any(|&signal| signal != Signal::SIGCHLD) {
            self.interrupt.get_or_insert(Interrupt::Terminated);
        }
        loop {
            match reap::any(WaitOptions::NOHANG) {
                Ok(Some(Reaped { pid, code, signal })) => {
                    if self.main.take_if(|main| *main == pid).is_some() {
                        self.outcome = code.map(Outcome::Code).or(signal.map(Outcome::Signal));
                    }
                    self.watchdog.iter_mut().for_each(|watchdog| watchdog.reaped(Pid::from_raw(pid), code));
                }
                other => break self.has_children = other.is_ok(),
            }
        }
        if let Some(ended) = self.reports.as_ref().and_then(os::sandbox::ending) {
            self.outcome = Some(ended.outcome);
            self.ignored_input = ended.ignored_input;
            self.reports = None;
        }
        self.stop_if_unwanted();
    }

    fn stop_if_unwanted(&mut self) {
        if self.watchdog.take_if(|watchdog| watchdog.is_unwanted()).is_some() {
            self.interrupt.get_or_insert(Interrupt::Stop);
        }
    }

    fn read_requests(&mut self) {
        let notes = self.bell.as_ref().map(Bell::take).unwrap_or_default();
        if notes.contains(&attempt::STOP) || self.stop_file.as_ref().is_some_and(|file| file.exists()) {
            self.interrupt.get_or_insert(Interrupt::Stop);
        }
        if notes.contains(&attempt::DISMISS) {
            self.watchdog = None;
        }
        if !notes.is_empty() {
            self.feed.iter_mut().for_each(Feed::look);
            self.may_be_waiting = true;
        }
    }

    pub fn ring(&mut self) {
        self.owner.iter().for_each(|owner| bell::ring(&owner.bell));
        self.last_ring = Instant::now();
        self.unannounced = false;
    }

    fn ring_every(&self) -> Duration {
        self.owner.as_ref().map_or(SLOW_TICK, |owner| Duration::from_millis(owner.ring_every_ms))
    }

    /// Completes the logs of stdout and stderr.
    pub fn finish_logs(&mut self) -> [Stream; 2] {
        [0, 1].map(|index| {
            self.outputs.get_mut(index).and_then(|output| output.log.as_mut()).map(Log::finish).unwrap_or_default()
        })
    }

    /// Gives up the end of each log that has lost output already, or with `all` of each that is behind.
    pub fn make_room(&mut self, all: bool) {
        let logs = self.outputs.iter_mut().flat_map(|output| &mut output.log);
        logs.filter(|log| log.has_dropped() || all && log.is_behind()).for_each(Log::give_up_end);
    }

    /// Sends further output to other logs, and stops announcing it.
    pub fn redirect(&mut self, open: impl Fn(&str) -> Option<Log>) {
        self.owner = None;
        self.stop_file = None;
        self.door = None;
        for (output, name) in self.outputs.iter_mut().zip(["stdout", "stderr"]) {
            output.log = output.pipe.as_ref().and_then(|_| open(name));
        }
    }

    /// Whether a finished keeper still has a reason to live.
    pub fn is_needed(&self) -> bool {
        let kept_processes = self.may_have_processes() && self.has_open_pipes();
        let is_watchdog = self.watchdog.as_ref().is_some_and(Watchdog::can_bring_owner);
        self.interrupt != Some(Interrupt::Terminated) && (is_watchdog || kept_processes)
    }

    /// Whether it still has an owner, or may get one again.
    pub fn is_watching(&self) -> bool {
        self.watchdog.is_some()
    }

    pub fn interrupt(&self) -> Option<Interrupt> {
        self.interrupt
    }

    pub fn take_interrupt(&mut self) -> Option<Interrupt> {
        self.interrupt.take()
    }

    /// A request that was made before the keeper got this far.
    pub fn take_interrupt_now(&mut self) -> Option<Interrupt> {
        self.read_requests();
        self.take_interrupt()
    }

    pub fn ignored_input(&self) -> bool {
        self.input.as_ref().map_or(self.ignored_input, crate::durable::is_unread)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome.clone()
    }

    /// Whether the child waits for a person, so that its clocks stand still.
    pub fn is_waiting(&mut self) -> bool {
        self.may_be_waiting = self.may_be_waiting && Claim::exists(&self.waiting_file);
        self.may_be_waiting
    }

    /// How many bytes of stdout have come.
    pub fn printed(&self) -> Option<u64> {
        Some(self.outputs.first()?.log.as_ref()?.received())
    }

    pub fn last_output(&self) -> Instant {
        self.last_output
    }

    /// A subreaper with no children has no descendants. Any other keeper has to search for them.
    pub fn may_have_processes(&self) -> bool {
        self.has_children || self.may_have_orphans
    }

    /// Notes that the attempt's orphans have been ended.
    pub fn forget_orphans(&mut self) {
        self.may_have_orphans = false;
    }

    pub fn has_open_pipes(&self) -> bool {
        self.outputs.iter().any(|output| output.pipe.is_some())
    }
}
