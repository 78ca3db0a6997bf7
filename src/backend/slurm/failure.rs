//! What Slurm's refusals and reasons for pending mean: whether waiting helps.
//!
//! Its commands exit with 1 for nearly everything, so only their words tell. Those are the texts of
//! `slurm_strerror`, which are never translated, and the reason codes of squeue(1).

use self::FailureKind::{Permanent, Transient, Unreachable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The controller gave no answer, and is waited for. A job may have been created all the same.
    Unreachable,
    /// It often passes, but the same words are used for what never does. It is retried for a limited time.
    Transient,
    /// The same request will meet it again.
    Permanent,
}

/// Slurm's words, in which `*` is any text. The first row that matches counts.
const PATTERNS: &[(&str, FailureKind)] = &[
    // The way to the controller.
    ("Unable to contact slurm controller", Unreachable),
    ("backup controller in standby mode", Unreachable),
    ("Socket timed out on send/recv", Unreachable),
    ("Communication * failure", Unreachable),
    ("Message * failure", Unreachable),
    ("Connection refused", Transient),
    ("Connection reset", Transient),
    ("Connection timed out", Transient),
    ("Unexpected missing socket", Transient),
    ("Unexpected message received", Transient),
    ("Rate limit exceeded", Transient),
    ("failed to fetch remote configs", Transient),
    // A restart of munge or of the controller, or else a wrong key or clock.
    ("Zero Bytes were transmitted", Transient),
    ("Protocol authentication error", Transient),
    ("Invalid authentication credential", Transient),
    ("Authentication credential invalid", Transient),
    // A controller that is full or busy, or a partition that is closed.
    ("Resource temporarily unavailable", Transient),
    ("MaxJobCount limit reached", Transient),
    ("Unable to create job record", Transient),
    ("I/O error writing script/environment", Transient),
    ("Requested nodes are busy", Transient),
    ("Requested operation is presently disabled", Transient),
    ("System submissions disabled", Transient),
    ("Required partition not available", Transient),
    ("Required node not available", Transient),
    ("Requested reservation not usable now", Transient),
    // A limit on queued jobs. Sites also set it to 0, to close an account.
    ("SubmitJob", Transient),
    // A limit that the request is beyond by itself.
    ("Max*PerJob", Permanent),
    ("Max*PerNode", Permanent),
    ("QOSMin", Permanent),
    ("MaxMemPerLimit", Permanent),
    ("PartitionConfig", Permanent),
    ("PartitionTimeLimit", Permanent),
    ("BadConstraints", Permanent),
    // What a pending job needs is forbidden or gone.
    ("AccountNotAllowed", Permanent),
    ("QOSNotAllowed", Permanent),
    ("not permitted to use this partition", Permanent),
    ("DependencyNeverSatisfied", Permanent),
    ("ReservationDeleted", Permanent),
    ("Reservation * was deleted", Permanent),
    // The first is also said while nodes are down. The others are said of a job that was valid when it was accepted.
    ("PartitionNodeLimit", Transient),
    ("InvalidAccount", Transient),
    ("InvalidQOS", Transient),
];

/// Last lines whose cause is on a line before them.
const VAGUE: [&str; 2] = [POLICY, "Could not establish a configuration source"];
const POLICY: &str = "Job violates accounting/QOS policy";

/// Classifies a command that failed with this on stderr. A refusal that is not known here is final.
pub fn of_command(stderr: &str) -> FailureKind {
    // The lines before the last are retries that are over, and whatever a site's submit filter has to say.
    let mut lines = stderr.trim_end().lines().rev();
    let last = lines.next().unwrap_or_default();
    if !VAGUE.iter().any(|vague| last.contains(vague)) {
        return look_up(last).unwrap_or(Permanent);
    }
    let is_limit = |word: &str| ["Assoc", "QOS", "Max"].iter().any(|start| word.starts_with(start));
    let names_limit = lines.clone().any(|line| line.split_whitespace().next_back().is_some_and(is_limit));
    let unexplained = if last.contains(POLICY) && !names_limit { Transient } else { Permanent };
    lines.find_map(look_up).unwrap_or(unexplained)
}

/// Classifies a job that is pending for `reason`. `None` if it only waits its turn.
pub fn of_pending(reason: &str, partitions: &str) -> Option<FailureKind> {
    // The reason is that of whichever partition was tried last.
    look_up(reason).map(|kind| if partitions.contains(',') { Transient } else { kind })
}

fn look_up(said: &str) -> Option<FailureKind> {
    let matches =
        |pattern: &str| pattern.split('*').try_fold(said, |rest, part| Some(rest.split_once(part)?.1)).is_some();
    PATTERNS.iter().find(|(pattern, _)| matches(pattern)).map(|&(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIOLATES: &str = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

    #[test]
    fn a_refused_submit_is_judged_by_its_last_line_and_the_limit_that_it_names() {
        let retried = "Slurm temporarily unable to accept job, sleeping and retrying";
        let no_account = "Invalid account or account/partition combination specified";
        let table = [
            ("", "Unable to contact slurm controller (connect failure)", Unreachable),
            ("", "Socket timed out on send/recv operation", Unreachable),
            ("", "Slurm backup controller in standby mode", Unreachable),
            ("", "Zero Bytes were transmitted or received", Transient),
            ("Munge encode failed", "Protocol authentication error", Transient),
            ("", "Required partition not available (inactive or drain)", Transient),
            ("", "Rate limit exceeded, please retry later", Transient),
            (retried, "Resource temporarily unavailable", Transient),
            ("Slurm job queue full, sleeping and retrying", "Unable to create job record, try again", Transient),
            ("QOSMaxSubmitJobPerUserLimit", VIOLATES, Transient),
            ("AssocMaxSubmitJobLimit", VIOLATES, Transient),
            ("AssocGrpSubmitJobsLimit", VIOLATES, Transient),
            ("MaxSubmitJobsPerAccount", VIOLATES, Transient),
            ("", VIOLATES, Transient),
            ("QOSMaxWallDurationPerJobLimit", VIOLATES, Permanent),
            ("QOSMaxCpuPerUserLimit", VIOLATES, Permanent),
            ("AssocGrpCPUMinutesLimit", VIOLATES, Permanent),
            ("QOSMinGRES", VIOLATES, Permanent),
            ("", no_account, Permanent),
            (retried, no_account, Permanent),
            ("Connection refused: your account is temporarily closed", "Access/permission denied", Permanent),
            ("Your project has timed out", "Unspecified error", Permanent),
            ("", "Invalid qos specification", Permanent),
            ("", "Requested node configuration is not available", Permanent),
            ("", "Incompatible versions of client and server code", Permanent),
        ];
        for (before, last, kind) in table {
            let stderr = format!("sbatch: error: {before}\nsbatch: error: Batch job submission failed: {last}\n");
            assert_eq!(of_command(&stderr), kind, "{stderr}");
        }
    }

    #[test]
    fn the_other_failures_of_the_commands() {
        let unconfigured = "squeue: fatal: Could not establish a configuration source";
        let table = [
            ("slurm_load_jobs error: Unable to contact slurm controller (connect failure)", Unreachable),
            (
                "scancel: error: Kill job error on job id 7: Unable to contact slurm controller (send failure)",
                Unreachable,
            ),
            ("scancel: error: Kill job error on job id 7: Access/permission denied", Permanent),
            (&format!("squeue: error: _fetch_child: failed to fetch remote configs\n{unconfigured}"), Transient),
            (&format!("squeue: error: fetch_config: DNS SRV lookup failed\n{unconfigured}"), Permanent),
            ("squeue: fatal: Unable to process configuration file", Permanent),
            ("", Permanent),
        ];
        for (stderr, kind) in table {
            assert_eq!(of_command(stderr), kind, "{stderr}");
        }
    }

    #[test]
    fn a_pending_job_is_left_to_wait_unless_its_reason_is_known_to_last() {
        let in_turn = "None Priority Resources BeginTime Dependency JobHeldUser JobHeldAdmin Licenses PartitionDown \
            PartitionInactive Reservation ReqNodeNotAvail AssocGrpCpuLimit AssocMaxJobsLimit MaxJobsPerAccount \
            QOSMaxJobsPerUserLimit QOSMaxNodePerUserLimit QOSGrpCPUMinutesLimit";
        let permanent = "PartitionConfig PartitionTimeLimit BadConstraints DependencyNeverSatisfied QOSMinMemory \
            QOSMaxCpuPerJobLimit AssocMaxWallDurationPerJobLimit QOSMaxMemoryPerNode AccountNotAllowed MaxMemPerLimit";
        let transient = "PartitionNodeLimit InvalidAccount InvalidQOS";
        for (reasons, kind) in [(in_turn, None), (permanent, Some(Permanent)), (transient, Some(Transient))] {
            for reason in reasons.split(' ') {
                assert_eq!(of_pending(reason, "main"), kind, "{reason}");
                assert_eq!(of_pending(reason, "short,long"), kind.and(Some(Transient)), "{reason}");
            }
        }
        let down = "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions";
        assert_eq!(of_pending(down, "main"), None);
    }
}
