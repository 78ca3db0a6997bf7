//! As little of a pull request as shows that something has happened to it, for many requests in one call.

use std::collections::{BTreeSet, HashMap};

use runner::digest;
use serde_json::{Value, json};

use super::api::parse;
use super::gh::Gh;
use super::request::{Address, PullRequest};
use crate::model::error::Result;
use crate::model::follow::Poll;

/// GitHub gives up on a query that takes it more than ten seconds.
const IN_ONE_CALL: usize = 25;

const FRAGMENTS: &str = "
fragment Ci on Commit {
    statusCheckRollup {
        state
        contexts(first: 1) { checkRunCountsByState { state count } statusContextCountsByState { state count } }
    }
}
fragment Summary on PullRequest {
    id url state updatedAt mergeable headRefOid baseRefName mergeCommit { oid }
    repository { viewerPermission }
    headRef { id }
    baseRef { target { oid ...Ci } }
    commits(last: 1) { nodes { commit { ...Ci } } }
    comments { totalCount }
    reviews { totalCount }
    reviewThreads { totalCount }
}";

pub struct RequestSummary {
    /// It has no description.
    pub request: PullRequest,
    fields: Value,
}

impl RequestSummary {
    pub fn is_conflicting(&self) -> bool {
        self.fields["mergeable"] == "CONFLICTING"
    }

    pub fn has_branch(&self) -> bool {
        !self.fields["headRef"].is_null()
    }

    /// `None` if the base has been deleted.
    pub fn base_commit(&self) -> Option<&str> {
        self.fields["baseRef"]["target"]["oid"].as_str()
    }

    /// Whether any job has been started for its last commit.
    pub fn has_ci(&self) -> bool {
        !self.ci().is_null()
    }

    pub fn has_passed_ci(&self) -> bool {
        self.ci()["state"] == "SUCCESS"
    }

    pub fn has_failed_ci(&self) -> bool {
        matches!(self.ci()["state"].as_str(), Some("FAILURE" | "ERROR"))
    }

    fn ci(&self) -> &Value {
        &self.fields["commits"]["nodes"][0]["commit"]["statusCheckRollup"]
    }

    /// Whether the connection `list` has anything.
    pub(super) fn has_any(&self, list: &str) -> bool {
        self.fields[list]["totalCount"] != 0
    }

    /// What the account that is logged in may do in its repository.
    pub(super) fn viewer_permission(&self) -> &Value {
        &self.fields["repository"]["viewerPermission"]
    }

    /// Each commit to the base moves that, has its CI run, and makes `mergeable` unknown for a while. None of that is news.
    fn news(&self) -> Value {
        let mut news = self.fields.clone();
        let of_base = &self.fields["baseRef"]["target"]["statusCheckRollup"];
        news["baseRef"] = json!([self.base_commit().is_some(), self.has_failed_ci().then_some(of_base)]);
        news["mergeable"] = self.is_conflicting().into();
        news
    }
}

/// Changes when the follower that has `poll` has something to look at.
pub fn fingerprint(poll: &Poll, summaries: &HashMap<String, RequestSummary>) -> String {
    let own = poll.own.as_ref().and_then(|url| summaries.get(url)).map(RequestSummary::news);
    let below: Vec<_> = poll.below.iter().map(|url| summaries.get(url).map(|it| &it.fields["state"])).collect();
    digest::of_bytes(json!([own, below]).to_string().as_bytes())
}

impl Gh<'_> {
    /// By their addresses. A request that GitHub does not show is left out.
    pub fn summaries(&self, urls: &[&String]) -> Result<HashMap<String, RequestSummary>> {
        let urls: BTreeSet<&String> = urls.iter().copied().collect();
        let all = urls.into_iter().map(|url| Ok((url, Address::of(url)?))).collect::<Result<Vec<_>>>()?;
        let mut summaries = HashMap::new();
        for some in all.chunk_by(|(_, one), (_, other)| one.host == other.host).flat_map(|it| it.chunks(IN_ONE_CALL)) {
            let field = |(index, (_, Address { owner, name, number, .. })): (usize, &(_, Address))| {
                let repository = format!("repository(owner: {}, name: {})", json!(owner), json!(name));
                format!("r{index}: {repository} {{ pullRequest(number: {number}) {{ ...Summary }} }}\n")
            };
            let fields: String = some.iter().enumerate().map(field).collect();
            let data =
                self.query(Some(some[0].1.host), &format!("query Summaries {{ {fields} }} {FRAGMENTS}"), json!({}))?;
            for (index, (url, _)) in some.iter().enumerate() {
                let fields = data[format!("r{index}")]["pullRequest"].clone();
                if !fields.is_null() {
                    summaries.insert((*url).clone(), RequestSummary { request: parse(fields.clone())?, fields });
                }
            }
        }
        Ok(summaries)
    }
}
