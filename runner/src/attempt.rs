//! An attempt's directory: what its keeper is asked to do, what it reports, and how it is reached.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::bell::{self, Bell};
use crate::channel::Channel;
use crate::durable::{self, optional, read_json};
use crate::lock::{self, Claim, Lock};
use crate::os::{self, Process, Stat};
use crate::resources::Resources;
use crate::sandbox::SandboxPolicy;
use crate::spawn::{self, Child, Role};
use crate::sweep::{self, Sweep};
use crate::sync::Changes;

/// Marks every process of an attempt, so that they can be found when its keeper is dead.
pub const TOKEN_VARIABLE: &str = "COHORT_TOKEN";

/// The entry that the processes of the attempt with `token` have in their environment.
pub(crate) fn mark(token: &str) -> String {
    format!("{TOKEN_VARIABLE}={token}")
}

pub(crate) const STOP: u8 = b's';
pub(crate) const DISMISS: u8 = b'd';

/// `job.json`: a keeper's orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The file to execute. Without one, `argv[0]` is looked up.
    pub program: Option<PathBuf>,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub umask: u32,
    /// Ignored on another host, whose scheduler has its own say.
    pub resources: Resources,
    pub env_file: PathBuf,
    pub env_scope: Option<String>,
    /// Variables set over the file's.
    pub env: Vec<(String, String)>,
    /// The keeper's own variables of these names are passed on too. One that ends in `_` is the start of a name.
    pub inherit: Vec<String>,
    pub token: String,
    pub timeout_ms: Option<u64>,
    pub idle_timeout_ms: Option<u64>,
    pub grace_ms: u64,
    pub keep_processes: bool,
    pub log_limit: u64,
    /// Files that must have these SHA-256 digests where the keeper runs.
    pub required: Vec<(PathBuf, String)>,
    /// What must be on disk before `exit.json` is.
    #[serde(default)]
    pub work: Option<Changes>,
    #[serde(default)]
    pub stdin: Stdin,
    /// What the log of stdout has no room for is kept for a reader all the same; see [`crate::overflow`].
    #[serde(default)]
    pub keeps_overflow: bool,
    /// The child starts under this policy, or not at all.
    #[serde(rename = "walls", default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxPolicy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    /// Absent on another host, where locks and FIFOs mean nothing.
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stdin {
    /// [`Attempt::input`] as it is.
    #[default]
    File,
    /// Each whole line of that file as it is added, up to an empty one.
    Feed,
    /// The keeper's terminal, which is the child's stdout and stderr too.
    Terminal,
}

/// Whoever waits for the attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Held while the owner lives.
    pub lock: PathBuf,
    /// Rung when the child starts, prints and ends.
    pub bell: PathBuf,
    /// The least time between two rings for output.
    pub ring_every_ms: u64,
    /// The arguments of the [`Role::Repair`] that runs whenever the lock is free.
    #[serde(rename = "wake")]
    pub repair: Vec<String>,
}

/// How a [`Role::Repair`] exits. Any other code means that it failed and should be tried later.
pub mod repair_code {
    /// Nobody will come back for this attempt.
    pub const UNWANTED: u8 = 0;
    /// There is an owner again.
    pub const OWNED: u8 = 10;
    /// Only a later release can be the owner. The attempt goes on, and its keeper does not linger.
    pub const TOO_NEW: u8 = 11;
}

/// `started`: on disk before the child exists. Without it, nothing ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub at: u64,
    pub boot_id: String,
    pub keeper_pid: i32,
    pub token: String,
}

/// `exit.json`: written last, once the processes have ended and the logs and the work are synced.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub started_at: u64,
    pub ended_at: u64,
    pub outcome: Outcome,
    /// Why the keeper ended the child, if it did.
    pub interrupt: Option<Interrupt>,
    /// How many bytes of stdout had come by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed_before_interrupt: Option<u64>,
    /// Other processes of the tree that had to be ended.
    pub swept: u32,
    /// Processes that outlasted KILL.
    pub unkillable: u32,
    pub stdout: Stream,
    pub stderr: Stream,
    /// The child and its descendants read nothing of a stdin that was a file.
    #[serde(default)]
    pub ignored_input: bool,
    /// Why its work could not be synced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsynced: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Code(i32),
    Signal(i32),
    /// The child could not be started, for this reason.
    NotStarted(String),
    /// A required file is not what it was.
    Changed(PathBuf),
    /// The child outlasted KILL.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Interrupt {
    Timeout,
    Idle,
    /// The owner asked.
    Stop,
    /// Someone sent the keeper TERM, INT or HUP, as a shutdown does.
    Terminated,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    /// All that the child wrote.
    pub bytes: u64,
    /// Left out of the middle of the log, to keep it within its limit.
    pub cut: u64,
    /// Missing from the end of the log, because the disk had no room.
    pub unwritten: u64,
}

/// What an attempt's files say once its keeper is done or dead.
#[derive(Debug)]
pub enum Remains {
    Exited(Exit),
    /// It was started and its outcome is unknown.
    Lost,
    /// Nothing ran.
    Void,
}

#[derive(Clone, Debug)]
pub struct Attempt(PathBuf);

impl Attempt {
    pub fn at(dir: PathBuf) -> Attempt {
        Attempt(dir)
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn job_file(&self) -> PathBuf {
        self.0.join("job.json")
    }

    /// The child's stdin, if the file exists.
    pub fn input(&self) -> PathBuf {
        self.0.join("input")
    }

    pub fn stdout(&self) -> PathBuf {
        self.0.join("stdout.log")
    }

    pub fn stderr(&self) -> PathBuf {
        self.0.join("stderr.log")
    }

    pub(crate) fn started_file(&self) -> PathBuf {
        self.0.join("started")
    }

    pub(crate) fn child_file(&self) -> PathBuf {
        self.0.join("child")
    }

    /// Names the first process of the child's sandbox.
    pub(crate) fn init_file(&self) -> PathBuf {
        self.0.join("init")
    }

    pub(crate) fn exit_file(&self) -> PathBuf {
        self.0.join("exit.json")
    }

    pub(crate) fn stop_file(&self) -> PathBuf {
        self.0.join("stop")
    }

    pub(crate) fn waiting_file(&self) -> PathBuf {
        self.0.join("waiting")
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("lock")
    }

    fn bell_file(&self) -> PathBuf {
        self.0.join("bell")
    }

    pub fn write_job(&self, job: &Job) -> io::Result<()> {
        durable::write(&self.job_file(), &serde_json::to_vec(job)?).map(drop)
    }

    pub fn job(&self) -> io::Result<Job> {
        read_json(&self.job_file())
    }

    /// Starts a keeper on this host. It is born holding the lock and listening to its bell.
    pub fn start_keeper(&self) -> io::Result<Child> {
        let (lock, bell) = self.occupy()?;
        let stderr = io::stderr();
        spawn::own(Role::Keeper, &[&self.0], [Some(lock.as_fd()), Some(bell.as_fd()), Some(stderr.as_fd())])
    }

    /// Takes the attempt's lock and listens to its bell.
    pub fn occupy(&self) -> io::Result<(Lock, Bell)> {
        Ok((self.lock()?, Bell::listen(&self.bell_file())?))
    }

    /// Has the process that occupies `seat` count as this attempt's keeper, from before it knows of the attempt.
    pub fn assign_to(&self, seat: &Attempt) -> io::Result<()> {
        symlink(seat.lock_file(), self.lock_file())?;
        symlink(seat.bell_file(), self.bell_file())
    }

    /// Takes the attempt's lock, for a process that starts a keeper elsewhere.
    pub fn lock(&self) -> io::Result<Lock> {
        Lock::take(&self.lock_file())
    }

    /// Whether a keeper on this host is still at work on the attempt.
    pub fn is_kept(&self) -> io::Result<bool> {
        lock::is_held(&self.lock_file())
    }

    pub fn wait_for_keeper(&self) -> io::Result<()> {
        lock::wait_until_free(&self.lock_file())
    }

    /// `None` if the keeper has exited. Where [`os::REPORTS_CLOSED_FIFO`], the descriptor polls as an error once it does.
    pub fn lifeline(&self) -> Option<File> {
        bell::open_to_ring(&self.bell_file())
    }

    /// Asks a keeper on this host to end the process tree.
    pub fn stop(&self) {
        bell::send(&self.bell_file(), STOP);
    }

    /// Adds whole lines to a [`Stdin::Feed`], in place of any that a killed writer left unfinished.
    pub fn feed(&self, lines: &[u8]) -> io::Result<()> {
        let mut input = durable::private().read(true).append(true).open(self.input())?;
        input.set_len(end_of_lines(&input, 0)?)?;
        input.write_all(lines).map(|()| self.ring())
    }

    /// Stops the attempt's clocks for as long as the caller, who waits for a person, keeps the claim.
    pub fn stop_clocks(&self) -> io::Result<Claim> {
        Claim::make(&self.waiting_file()).inspect(|_| self.ring())
    }

    /// Has a keeper on this host look at its files again.
    pub fn ring(&self) {
        bell::ring(&self.bell_file());
    }

    /// Asks a keeper on another host to end the process tree.
    pub fn stop_from_afar(&self) -> io::Result<()> {
        durable::create(&self.stop_file()).map(drop)
    }

    /// Tells a finished keeper that someone else now watches over the owner.
    pub fn dismiss(&self) {
        bell::send(&self.bell_file(), DISMISS);
    }

    pub fn has_exited(&self) -> bool {
        self.exit_file().exists()
    }

    pub fn started(&self) -> Option<Started> {
        read_json(&self.started_file()).ok()
    }

    pub fn child(&self) -> Option<Process> {
        read_json(&self.child_file()).ok()
    }

    pub fn remains(&self) -> io::Result<Remains> {
        match optional(read_json(&self.exit_file())) {
            Ok(Some(exit)) => Ok(Remains::Exited(exit)),
            Ok(None) if !self.started_file().try_exists()? => Ok(Remains::Void),
            Ok(None) => Ok(Remains::Lost),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Remains::Lost),
            Err(error) => Err(error),
        }
    }

    /// Ends what a dead keeper left running, and returns how many processes that was.
    pub fn end_survivors(&self, grace: Duration) -> u32 {
        let Some(started) = self.started() else { return 0 };
        let this_boot = os::boot_id().is_ok_and(|id| id == started.boot_id);
        let known = [self.child(), read_json(&self.init_file()).ok()].map(|process| process.filter(|_| this_boot));
        let mark = mark(&started.token);
        let mut sweep = Sweep::new(grace);
        loop {
            let is_root = |found: &Stat| {
                found.is_marked || known.contains(&Some(found.process)) || sweep.has_signalled(found.process)
            };
            if sweep.pass(&sweep::below(Some(&mark), is_root)) {
                return sweep.swept(None);
            }
            thread::sleep(sweep::RESCAN);
        }
    }
}

/// The place just after a file's last line feed, or `known` if there is none beyond that.
pub(crate) fn end_of_lines(file: &File, known: u64) -> io::Result<u64> {
    let (mut end, mut block) = (file.metadata()?.len(), [0; 4096]);
    while end > known {
        let start = end.saturating_sub(block.len() as u64).max(known);
        let count = file.read_at(&mut block[..(end - start) as usize], start)?;
        if let Some(index) = block[..count].iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(known)
}
