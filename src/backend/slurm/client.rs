//! Slurm's commands. They can block for many seconds while the controller is away.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use runner::attempt::Attempt;
use runner::environ::{self, Environ};
use runner::lock::Lock;
use runner::spawn::Role;
use runner::{crash, durable, resources};

use super::failure::{self, FailureKind};
use crate::model::backend::SlurmRequest;
use crate::model::text;
use crate::store::RunDir;
use crate::store::program;

pub const PROGRAMS: [&str; 3] = ["sbatch", "squeue", "scancel"];

/// What `squeue` says of a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueRow {
    pub id: String,
    pub state: String,
    pub node: String,
    pub partitions: String,
    pub reason: String,
}

/// A command that failed, or a reason why a job cannot start.
#[derive(Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

pub struct Client {
    environ: Environ,
    cache: PathBuf,
}

impl QueueRow {
    pub fn has_ended(&self) -> bool {
        let ended = [
            "BOOT_FAIL",
            "CANCELLED",
            "COMPLETED",
            "DEADLINE",
            "FAILED",
            "NODE_FAIL",
            "OUT_OF_MEMORY",
            "PREEMPTED",
            "TIMEOUT",
        ];
        ended.contains(&self.state.as_str())
    }

    /// Slurm signalled it, or would have if it had started.
    pub fn was_ended_by_slurm(&self) -> bool {
        ["CANCELLED", "DEADLINE", "PREEMPTED", "TIMEOUT"].contains(&self.state.as_str())
    }

    /// `None` unless it is pending for a reason that its turn will not cure.
    pub fn failure_kind(&self) -> Option<FailureKind> {
        if self.state == "PENDING" { failure::of_pending(&self.reason, &self.partitions) } else { None }
    }
}

impl Failure {
    fn permanent(message: impl ToString) -> Failure {
        Failure { kind: FailureKind::Permanent, message: message.to_string() }
    }

    /// Says what the message is about.
    pub fn context(self, what: &str) -> Failure {
        Failure { message: format!("{what}: {}", self.message), ..self }
    }
}

impl Client {
    /// The clients get only what they need of the submitter's environment, since the controller
    /// stores what it is sent.
    pub fn of(run: &RunDir) -> Client {
        let mut environ = environ::read(&run.env_file(), None).unwrap_or_default();
        let needed = [
            "PATH",
            "HOME",
            "USER",
            "LD_LIBRARY_PATH",
            "SLURM_CONF",
            "SLURM_CONF_SERVER",
            "SBATCH_ACCOUNT",
            "SBATCH_PARTITION",
            "SBATCH_QOS",
        ];
        environ.retain(|name, _| needed.iter().any(|needed| name == needed));
        Client { environ, cache: run.home().cache() }
    }

    fn run(&self, program: &str, args: &[OsString], stdin: Stdio) -> Result<String, Failure> {
        let output = Command::new(program).args(args).env_clear().envs(&self.environ).stdin(stdin).output();
        let output = output.map_err(|error| Failure {
            kind: if resources::limit_met(&error).is_some() { FailureKind::Transient } else { FailureKind::Permanent },
            message: format!("`{program}` could not be started: {error}"),
        })?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Some(_) => Err(Failure { kind: failure::of_command(&stderr), message: summarize_stderr(&stderr) }),
            None => Err(Failure {
                kind: FailureKind::Transient,
                message: format!("`{program}` ended by {}", output.status),
            }),
        }
    }

    /// One query for all of `names`. Jobs are matched by name, since a killed controller reuses ids.
    pub fn query(&self, names: &[&str]) -> Result<HashMap<String, QueueRow>, Failure> {
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        let mut args: Vec<OsString> =
            ["--noheader", "--all", "--states=all", "--format=%j|%i|%T|%N|%P|%r"].map(Into::into).into();
        // Past this, the list would not fit in one argument.
        args.push(if names.len() <= 1000 { format!("--name={}", names.join(",")) } else { "--me".into() }.into());
        let mut rows = HashMap::new();
        for line in self.run("squeue", &args, Stdio::null())?.lines() {
            let [name, id, state, node, partitions, reason] = line.trim().splitn(6, '|').collect::<Vec<_>>()[..] else {
                continue;
            };
            // Of two jobs with one name only one gets to run the attempt, and the other ends at once.
            if rows.get(name).is_none_or(QueueRow::has_ended) {
                rows.insert(
                    name.to_owned(),
                    QueueRow {
                        id: id.into(),
                        state: state.into(),
                        node: node.into(),
                        partitions: partitions.into(),
                        reason: reason.into(),
                    },
                );
            }
        }
        Ok(rows)
    }

    /// Returns the job's id. `sbatch` shares `lock`, so one that outlives its supervisor is waited for.
    pub fn submit(
        &self,
        name: &str,
        attempt: &Attempt,
        request: &SlurmRequest,
        lock: &Lock,
    ) -> Result<String, Failure> {
        let log = log_file(attempt);
        durable::append(&log).map_err(Failure::permanent)?;
        let keeper = program::copy(&self.cache).map_err(Failure::permanent)?;
        let quote =
            |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(Failure::permanent);
        // A short job can be over before any query has seen its node.
        let note_node = format!("umask 077; echo \"$SLURMD_NODENAME\" > {}", quote(&node_file(attempt))?);
        let keep = format!("exec {} {} {}", quote(&keeper)?, Role::Keeper.argument(), quote(attempt.dir())?);
        // `--export=NONE` leaves these behind, and an `srun` in the step would then pass nothing on.
        let script = format!("{note_node}; unset SLURM_EXPORT_ENV SLURM_GET_USER_ENV; {keep}");

        let mut args = request.args.clone();
        args.extend(request.partition.iter().map(|partition| format!("--partition={partition}")));
        args.extend(request.cpus.map(|cpus| format!("--cpus-per-task={cpus}")));
        args.extend(request.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        args.extend(request.time.map(|millis| format!("--time={}", millis.div_ceil(60_000))));
        // These come last, so that no extra argument overrides them. A requeued job would run
        // beside its first copy, and `%` is special even in a folder's name.
        args.extend(
            ["--parsable", "--no-requeue", "--export=NONE", "--chdir=/", "--open-mode=append"].map(str::to_owned),
        );
        args.push(format!("--output={}", log.to_string_lossy().replace('%', "%%")));
        args.extend([format!("--job-name={name}"), format!("--wrap={script}")]);

        let stdin = lock.as_fd().try_clone_to_owned().map_err(Failure::permanent)?;
        let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
        let printed = crash::around("slurm.sbatch", || self.run("sbatch", &args, stdin.into()))?;
        // A site's submit filter may print lines of its own first.
        let id = printed.lines().next_back().and_then(|line| line.trim().split(';').next());
        let id = id.filter(|id| id.parse::<u64>().is_ok());
        id.map(str::to_owned).ok_or_else(|| Failure::permanent("`sbatch` printed no job id"))
    }

    pub fn cancel(&self, ids: &[&str]) -> Result<(), Failure> {
        if !ids.is_empty() {
            self.run("scancel", &ids.iter().map(Into::into).collect::<Vec<_>>(), Stdio::null())?;
        }
        Ok(())
    }
}

/// A command's stderr on one line. Its last line is the verdict, which no banner may crowd out.
fn summarize_stderr(stderr: &str) -> String {
    match stderr.trim().rsplit_once('\n') {
        Some((before, last)) => format!("{} {}", text::gist(before, 400), text::gist(last, 200)),
        None => text::gist(stderr, 400),
    }
}

/// Where Slurm puts what the keeper itself prints.
pub fn log_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm.log")
}

pub fn node_file(attempt: &Attempt) -> PathBuf {
    attempt.dir().join("slurm-node")
}
