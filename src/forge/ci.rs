//! The jobs that CI has run on a commit, and what a failed one printed.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, Read};

use serde_json::{Value, json};

use super::gh::Gh;
use super::request::{Address, PullRequest};
use super::visible;
use crate::judge::follow::{Job, JobState};
use crate::model::error::Result;
use crate::model::text;

/// How many bytes of a log an agent is shown, and how many of one line.
const LOG_SHOWN: usize = 8 << 10;
const LINE_SHOWN: usize = 1000;
const LONGEST_LINE: u64 = 1 << 20;
/// Later releases of gh print no log that has colours without this, and earlier ones refuse it.
const ALLOW_COLOURS: &str = "--allow-escape-sequences";

const JOBS: &str = "query Jobs($owner: String!, $name: String!, $commit: GitObjectID!, $after: String) {
    repository(owner: $owner, name: $name) { object(oid: $commit) { ... on Commit { statusCheckRollup {
        contexts(first: 100, after: $after) {
            pageInfo { hasNextPage endCursor }
            nodes {
                ... on CheckRun {
                    databaseId name status conclusion title summary url: detailsUrl
                    checkSuite { workflowRun { event workflow { name } } }
                }
                ... on StatusContext { context state description targetUrl }
            }
        }
    } } } }
}";

pub struct CiJob {
    pub job: Job,
    /// Present for a job of GitHub Actions, which has a log.
    log_id: Option<u64>,
    /// What its service says of it, and where it has more.
    summary: String,
}

impl CiJob {
    fn of(node: &Value) -> CiJob {
        let workflow = node["checkSuite"]["workflowRun"]["workflow"]["name"].as_str();
        let own = node["name"].as_str().or(node["context"].as_str()).unwrap_or_default();
        let name = workflow.map_or(own.to_owned(), |workflow| format!("{workflow} / {own}"));
        let state = match (node["status"].as_str(), node["conclusion"].as_str().or(node["state"].as_str())) {
            (Some("QUEUED" | "IN_PROGRESS" | "PENDING" | "REQUESTED"), _) => JobState::Running,
            (_, Some("FAILURE" | "ERROR" | "TIMED_OUT" | "STARTUP_FAILURE")) => JobState::Failed,
            (_, Some("SUCCESS")) => JobState::Passed,
            // A status that is pending may wait for a review, and so is not waited for.
            _ => JobState::Other,
        };
        let parts = ["title", "summary", "description", "url", "targetUrl"].map(|field| node[field].as_str());
        CiJob {
            job: Job { name: text::gist(&visible::plain(&name), 200), state },
            log_id: workflow.and(node["databaseId"].as_u64()),
            summary: parts.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        }
    }
}

impl Gh<'_> {
    /// The jobs of `commit` in the repository of `request`. Of a job that was run again, only the last run counts.
    pub fn jobs(&self, request: &PullRequest, commit: &str) -> Result<Vec<CiJob>> {
        let Address { host, owner, name, .. } = Address::of(&request.url)?;
        let variables = json!({"owner": owner, "name": name, "commit": commit});
        let mut nodes: Vec<Value> =
            self.pages(host, JOBS, variables, "/repository/object/statusCheckRollup/contexts")?;
        nodes.sort_by_key(|node| node["databaseId"].as_u64());
        let mut latest = BTreeMap::new();
        for node in &nodes {
            let job = CiJob::of(node);
            latest.insert((job.job.name.clone(), node["checkSuite"]["workflowRun"]["event"].as_str()), job);
        }
        // A workflow may run both for the push and for the request, and then the worse of the two counts.
        let mut jobs: Vec<CiJob> = latest.into_values().collect();
        jobs.sort_by(|one, other| one.job.cmp(&other.job));
        jobs.dedup_by(|later, first| later.job.name == first.job.name);
        Ok(jobs)
    }

    /// The part of a failed job's log that leads up to its error, or else what its service says of it.
    pub fn failure_of(&self, request: &PullRequest, job: &CiJob) -> Result<String> {
        let address = Address::of(&request.url)?;
        if let Some(id) = job.log_id {
            let path = format!("{}/actions/jobs/{id}/logs", address.repository_path());
            let option = self.run(None, &["api", "--help"], "")?.contains(ALLOW_COLOURS).then_some(ALLOW_COLOURS);
            let response =
                self.api(Some(address.host), &option.into_iter().chain([&*path]).collect::<Vec<_>>(), None)?;
            // A log expires.
            if response.is_success() {
                return Ok(excerpt(response.body)?);
            }
        }
        Ok(text::whole_words_of_lines(&visible::markdown(&job.summary), LOG_SHOWN))
    }
}

/// After the last error, a log has only the job's cleaning up.
fn excerpt(mut log: impl BufRead) -> io::Result<String> {
    let mut recent: VecDeque<String> = VecDeque::new();
    let mut size = 0;
    let mut until_error = None;
    let mut bytes = Vec::new();
    while (&mut log).take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
        let whole = visible::plain(String::from_utf8_lossy(&bytes).trim_end());
        bytes.clear();
        let is_time = |word: &str| word.parse::<jiff::Timestamp>().is_ok();
        let line = whole.split_once(' ').filter(|(first, _)| is_time(first)).map_or(&*whole, |(_, rest)| rest);
        let line = if is_time(line) { String::new() } else { text::whole_words_of_lines(line, LINE_SHOWN) };
        let is_error = line.starts_with("##[error]");
        size += line.len() + 1;
        recent.push_back(line);
        while size > LOG_SHOWN {
            size -= recent.pop_front().map_or(size, |line| line.len() + 1);
        }
        if is_error {
            until_error = Some(recent.make_contiguous().join("\n"));
        }
    }
    Ok(until_error.unwrap_or_else(|| recent.make_contiguous().join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_cut_to_what_leads_up_to_its_last_error() {
        let stamped = |line: &str| format!("2026-03-01T10:00:00.1234567Z {line}\r\n");
        let noise = stamped("installing").repeat(5000);
        let failure = ["\x1b[31mFAIL\x1b[0m  adds", "", "##[error]Exit code 1."].map(stamped).concat();
        let shown = excerpt(format!("\u{feff}{noise}{failure}{noise}").as_bytes()).unwrap();
        assert!(
            shown.ends_with("installing\nFAIL  adds\n\n##[error]Exit code 1.") && shown.len() <= LOG_SHOWN,
            "{shown}"
        );
    }
}
