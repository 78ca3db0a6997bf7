//! A keeper's watch over its owner: whenever the owner's lock is free, it runs the repair.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::attempt::{Owner, repair_code};
use crate::spawn::{self, Role};
use crate::{crash, durable, lock, os};

const RETRY: Duration = Duration::from_secs(1);
/// The pause between repairs grows to this while owners keep dying young.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Watchdog {
    owner: Owner,
    alarm: PipeReader,
    trigger: PipeWriter,
    repair: Option<Pid>,
    /// How the last repair exited.
    answer: Option<u8>,
    /// When to look at the lock, while no thread sleeps on it.
    look_at: Option<Instant>,
    pause: Duration,
    last_repair: Instant,
    /// Since when no repair could be started, and the owner's directory has been gone.
    stranded_since: Option<Instant>,
}

impl Watchdog {
    pub fn begin(owner: Owner) -> io::Result<Watchdog> {
        let (alarm, trigger) = io::pipe()?;
        let watchdog = Watchdog {
            owner,
            alarm,
            trigger,
            repair: None,
            answer: None,
            look_at: None,
            pause: Duration::ZERO,
            last_repair: Instant::now(),
            stranded_since: None,
        };
        watchdog.arm()?;
        Ok(watchdog)
    }

    /// A lock cannot be polled, so a thread sleeps on it and then makes the alarm readable. The owner's
    /// bell could be polled, but any stranger who opens it would pass for the owner.
    fn arm(&self) -> io::Result<()> {
        let (path, mut trigger) = (self.owner.lock.clone(), self.trigger.try_clone()?);
        let watch = move || {
            let _ = lock::wait_until_free(&path);
            let _ = trigger.write(b".");
        };
        thread::Builder::new().stack_size(64 << 10).spawn(watch).map(drop)
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// When [`Watchdog::attend`] must be called even without an alarm.
    pub fn look_at(&self) -> Option<Instant> {
        self.look_at
    }

    /// Call this after each sleep, saying whether the alarm is readable.
    pub fn attend(&mut self, alarm: bool) {
        if alarm {
            let _ = self.alarm.read(&mut [0]);
            self.start_repair();
        } else if self.look_at.take_if(|at| *at <= Instant::now()).is_some() {
            // The thread is not taken for granted: the limit on processes counts it too.
            if !lock::is_held(&self.owner.lock).unwrap_or(false) {
                self.start_repair();
            } else if self.arm().is_err() {
                self.look_at = Some(Instant::now() + RETRY);
            }
        }
    }

    fn start_repair(&mut self) {
        let died_young = std::mem::replace(&mut self.last_repair, Instant::now()).elapsed() < RETRY;
        self.pause =
            if died_young { (self.pause + Duration::from_millis(5)).min(LONGEST_PAUSE) } else { Duration::ZERO };
        let stderr = io::stderr();
        let stdio = [None, None, Some(stderr.as_fd())];
        let start = || spawn::own_unreaped(&os::own_program()?, Role::Repair, &self.owner.repair, stdio);
        self.repair = crash::around("keeper.repair", start).ok();
        if self.repair.is_none() {
            self.look_at = Some(Instant::now() + RETRY);
        }
        // A copy of this program in the state directory goes with that, and no repair can then say so.
        let is_stranded = self.repair.is_none() && !self.owner.lock.exists();
        self.stranded_since = is_stranded.then(|| self.stranded_since.unwrap_or_else(Instant::now));
    }

    /// Call this for every reaped child, with its exit code if it had one.
    pub fn reaped(&mut self, pid: Pid, code: Option<i32>) {
        if self.repair.take_if(|repair| *repair == pid).is_some() {
            self.answer = code.map(|code| code as u8);
            self.look_at = match self.answer {
                Some(repair_code::UNWANTED) => None,
                Some(repair_code::OWNED) | None => Some(Instant::now() + self.pause),
                Some(_) => Some(Instant::now() + RETRY),
            };
        }
    }

    /// Whether no owner will come back.
    pub fn is_unwanted(&self) -> bool {
        self.answer == Some(repair_code::UNWANTED)
            || self.stranded_since.is_some_and(|since| since.elapsed() > durable::LONGEST_ABSENCE)
    }

    /// Whether the repair is of any use to this owner.
    pub fn can_bring_owner(&self) -> bool {
        self.answer != Some(repair_code::TOO_NEW)
    }
}
