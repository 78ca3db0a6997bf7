//! What Slurm's refusals and reasons for pending mean: whether waiting helps.
//!
//! Its commands exit with 1 for nearly everything, so only their words tell. Those are the texts of
//! `slurm_strerror`, which are never translated, and the reason codes of squeue(1).

use self::Prospect::{Away, Doubtful, Hopeless};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// The controller gave no answer, and is waited for. A job may have been created all the same.
    Away,
    /// It often passes, but the same words are used for what never does. It is waited for, for a time.
    Doubtful,
    /// The same request will meet it again.
    Hopeless,
}

/// Slurm's words, in which `*` is any text. The first row that matches counts.
const SIGNS: &[(&str, Prospect)] = &[
    // The way to the controller.
    ("Unable to contact slurm controller", Away),
    ("backup controller in standby mode", Away),
    ("Socket timed out on send/recv", Away),
    ("Communication * failure", Away),
    ("Message * failure", Away),
    ("Connection refused", Doubtful),
    ("Connection reset", Doubtful),
    ("Connection timed out", Doubtful),
    ("Unexpected missing socket", Doubtful),
    ("Unexpected message received", Doubtful),
    ("Rate limit exceeded", Doubtful),
    ("failed to fetch remote configs", Doubtful),
    // A restart of munge or of the controller, or else a wrong key or clock.
    ("Zero Bytes were transmitted", Doubtful),
    ("Protocol authentication error", Doubtful),
    ("Invalid authentication credential", Doubtful),
    ("Authentication credential invalid", Doubtful),
    // A controller that is full or busy, or a partition that is closed.
    ("Resource temporarily unavailable", Doubtful),
    ("MaxJobCount limit reached", Doubtful),
    ("Unable to create job record", Doubtful),
    ("I/O error writing script/environment", Doubtful),
    ("Requested nodes are busy", Doubtful),
    ("Requested operation is presently disabled", Doubtful),
    ("System submissions disabled", Doubtful),
    ("Required partition not available", Doubtful),
    ("Required node not available", Doubtful),
    ("Requested reservation not usable now", Doubtful),
    // A limit on queued jobs. Sites also set it to 0, to close an account.
    ("SubmitJob", Doubtful),
    // A limit that the request is beyond by itself.
    ("Max*PerJob", Hopeless),
    ("Max*PerNode", Hopeless),
    ("QOSMin", Hopeless),
    ("MaxMemPerLimit", Hopeless),
    ("PartitionConfig", Hopeless),
    ("PartitionTimeLimit", Hopeless),
    ("BadConstraints", Hopeless),
    // What a pending job needs is forbidden or gone.
    ("AccountNotAllowed", Hopeless),
    ("QOSNotAllowed", Hopeless),
    ("not permitted to use this partition", Hopeless),
    ("DependencyNeverSatisfied", Hopeless),
    ("ReservationDeleted", Hopeless),
    ("Reservation * was deleted", Hopeless),
    // The first is also said while nodes are down. The others are said of a job that was valid when it was accepted.
    ("PartitionNodeLimit", Doubtful),
    ("InvalidAccount", Doubtful),
    ("InvalidQOS", Doubtful),
];

/// Last lines whose cause is on a line before them.
const VAGUE: [&str; 2] = [POLICY, "Could not establish a configuration source"];
const POLICY: &str = "Job violates accounting/QOS policy";

/// Of a command that failed with this on stderr. A refusal that is not known here is final.
pub fn of_failure(stderr: &str) -> Prospect {
    // The lines before the last are retries that are over, and whatever a site's submit filter has to say.
    let mut lines = stderr.trim_end().lines().rev();
    let last = lines.next().unwrap_or_default();
    if !VAGUE.iter().any(|vague| last.contains(vague)) {
        return look_up(last).unwrap_or(Hopeless);
    }
    let is_limit = |word: &str| ["Assoc", "QOS", "Max"].iter().any(|start| word.starts_with(start));
    let names_limit = lines.clone().any(|line| line.split_whitespace().next_back().is_some_and(is_limit));
    let unexplained = if last.contains(POLICY) && !names_limit { Doubtful } else { Hopeless };
    lines.find_map(look_up).unwrap_or(unexplained)
}

/// Of a job that is pending for `reason`, or `None` if it only waits its turn.
pub fn of_pending(reason: &str, partitions: &str) -> Option<Prospect> {
    // The reason is that of whichever partition was tried last.
    look_up(reason).map(|prospect| if partitions.contains(',') { Doubtful } else { prospect })
}

fn look_up(said: &str) -> Option<Prospect> {
    let matches = |sign: &str| sign.split('*').try_fold(said, |rest, part| Some(rest.split_once(part)?.1)).is_some();
    SIGNS.iter().find(|(sign, _)| matches(sign)).map(|&(_, prospect)| prospect)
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
            ("", "Unable to contact slurm controller (connect failure)", Away),
            ("", "Socket timed out on send/recv operation", Away),
            ("", "Slurm backup controller in standby mode", Away),
            ("", "Zero Bytes were transmitted or received", Doubtful),
            ("Munge encode failed", "Protocol authentication error", Doubtful),
            ("", "Required partition not available (inactive or drain)", Doubtful),
            ("", "Rate limit exceeded, please retry later", Doubtful),
            (retried, "Resource temporarily unavailable", Doubtful),
            ("Slurm job queue full, sleeping and retrying", "Unable to create job record, try again", Doubtful),
            ("QOSMaxSubmitJobPerUserLimit", VIOLATES, Doubtful),
            ("AssocMaxSubmitJobLimit", VIOLATES, Doubtful),
            ("AssocGrpSubmitJobsLimit", VIOLATES, Doubtful),
            ("MaxSubmitJobsPerAccount", VIOLATES, Doubtful),
            ("", VIOLATES, Doubtful),
            ("QOSMaxWallDurationPerJobLimit", VIOLATES, Hopeless),
            ("QOSMaxCpuPerUserLimit", VIOLATES, Hopeless),
            ("AssocGrpCPUMinutesLimit", VIOLATES, Hopeless),
            ("QOSMinGRES", VIOLATES, Hopeless),
            ("", no_account, Hopeless),
            (retried, no_account, Hopeless),
            ("Connection refused: your account is temporarily closed", "Access/permission denied", Hopeless),
            ("Your project has timed out", "Unspecified error", Hopeless),
            ("", "Invalid qos specification", Hopeless),
            ("", "Requested node configuration is not available", Hopeless),
            ("", "Incompatible versions of client and server code", Hopeless),
        ];
        for (before, last, prospect) in table {
            let stderr = format!("sbatch: error: {before}\nsbatch: error: Batch job submission failed: {last}\n");
            assert_eq!(of_failure(&stderr), prospect, "{stderr}");
        }
    }

    #[test]
    fn the_other_failures_of_the_commands() {
        let unconfigured = "squeue: fatal: Could not establish a configuration source";
        let table = [
            ("slurm_load_jobs error: Unable to contact slurm controller (connect failure)", Away),
            ("scancel: error: Kill job error on job id 7: Unable to contact slurm controller (send failure)", Away),
            ("scancel: error: Kill job error on job id 7: Access/permission denied", Hopeless),
            (&format!("squeue: error: _fetch_child: failed to fetch remote configs\n{unconfigured}"), Doubtful),
            (&format!("squeue: error: fetch_config: DNS SRV lookup failed\n{unconfigured}"), Hopeless),
            ("squeue: fatal: Unable to process configuration file", Hopeless),
            ("", Hopeless),
        ];
        for (stderr, prospect) in table {
            assert_eq!(of_failure(stderr), prospect, "{stderr}");
        }
    }

    #[test]
    fn a_pending_job_is_left_to_wait_unless_its_reason_is_known_to_last() {
        let in_turn = "None Priority Resources BeginTime Dependency JobHeldUser JobHeldAdmin Licenses PartitionDown \
            PartitionInactive Reservation ReqNodeNotAvail AssocGrpCpuLimit AssocMaxJobsLimit MaxJobsPerAccount \
            QOSMaxJobsPerUserLimit QOSMaxNodePerUserLimit QOSGrpCPUMinutesLimit";
        let hopeless = "PartitionConfig PartitionTimeLimit BadConstraints DependencyNeverSatisfied QOSMinMemory \
            QOSMaxCpuPerJobLimit AssocMaxWallDurationPerJobLimit QOSMaxMemoryPerNode AccountNotAllowed MaxMemPerLimit";
        let doubtful = "PartitionNodeLimit InvalidAccount InvalidQOS";
        for (reasons, prospect) in [(in_turn, None), (hopeless, Some(Hopeless)), (doubtful, Some(Doubtful))] {
            for reason in reasons.split(' ') {
                assert_eq!(of_pending(reason, "main"), prospect, "{reason}");
                assert_eq!(of_pending(reason, "short,long"), prospect.and(Some(Doubtful)), "{reason}");
            }
        }
        let down = "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions";
        assert_eq!(of_pending(down, "main"), None);
    }
}
