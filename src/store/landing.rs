//! What landings and pull requests leave in the directories of runs.

use std::io;
use std::path::PathBuf;

use runner::{crash, durable};

use super::RunDir;
use crate::model::id::JobId;
use crate::model::land::{Candidate, Proposal, Report};

impl RunDir {
    /// `key` stands for the branch and the work.
    fn candidate_file(&self, key: &str) -> PathBuf {
        self.path().join(format!("landing-{key}.json"))
    }

    pub fn candidate(&self, key: &str) -> io::Result<Option<Candidate>> {
        durable::optional(durable::read_json(&self.candidate_file(key)))
    }

    /// For any branch.
    pub fn candidates(&self) -> Vec<Candidate> {
        let names = durable::names(self.path()).unwrap_or_default();
        let keys = names.iter().filter_map(|name| name.strip_prefix("landing-")?.strip_suffix(".json"));
        keys.filter_map(|key| self.candidate(key).ok()?).collect()
    }

    /// The caller has its turn at the repository.
    pub fn write_candidate(&self, key: &str, candidate: &Candidate) -> io::Result<()> {
        crash::around("land.candidate", || durable::replace_json(&self.candidate_file(key), candidate))
    }

    fn report_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("report.json")
    }

    pub fn report(&self, job: &JobId) -> Option<Report> {
        durable::read_json(&self.report_file(job)).ok()
    }

    pub fn write_report(&self, job: &JobId, report: &Report) -> io::Result<()> {
        crash::around("land.report", || durable::replace_json(&self.report_file(job), report))
    }

    fn proposal_file(&self) -> PathBuf {
        self.path().join("proposal.json")
    }

    pub fn proposal(&self) -> Option<Proposal> {
        durable::read_json(&self.proposal_file()).ok()
    }

    pub fn write_proposal(&self, proposal: &Proposal) -> io::Result<()> {
        let _only_writer = self.home().lock_queue()?;
        crash::around("pr.record", || durable::replace_json(&self.proposal_file(), proposal))
    }
}
