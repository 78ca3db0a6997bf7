//! The open issues that a search finds, in the form that `gh issue list --json` gives them.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::access::Access;
use super::api::parse;
use super::gh::Gh;
use super::repository::Repository;
use super::request::Address;
use super::{visible, vouching};
use crate::backlog;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::outcome::Class;

/// GitHub's search returns no more, however many there are.
const MOST_FOUND: usize = 1000;
const IN_ONE_CALL: usize = 50;

const FIELDS: &str = "number title body url state viewerDidAuthor lastEditedAt
    author { __typename login }
    editor { __typename login }
    labels(first: 100) { nodes { name } }
    timelineItems(last: 100, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT]) { nodes {
        ... on LabeledEvent { createdAt actor { __typename login } label { name } }
        ... on RenamedTitleEvent { createdAt actor { __typename login } }
    } }";
/// An older GitHub Enterprise Server lacks these.
const NEWER_FIELDS: &str = "issueType { name }
    blockedBy(first: 100) { nodes { number state url } }
    closedByPullRequestsReferences(first: 20) { nodes { url state isCrossRepository viewerDidAuthor } }";

#[derive(Default)]
pub struct Issues {
    /// Those that may be worked on.
    pub listed: Vec<Value>,
    pub untrusted: Vec<Untrusted>,
    /// By the id of a task, the address of an open pull request that will close it.
    pub taken: HashMap<String, String>,
}

pub struct Untrusted {
    pub id: String,
    pub title: String,
    pub why: String,
}

fn nodes(connection: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    connection["nodes"].as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Gh<'_> {
    /// The oldest come first, unless the search says how to sort them.
    pub fn issues(&self, repository: &Repository, search: &str, bots: &[String]) -> Result<Issues> {
        let host = repository.host().ok_or_else(|| Error::new("gh named no address for the repository"))?;
        let place = Address { host, owner: &repository.name.owner, name: &repository.name.name, number: 0 };
        let mut numbers = self.search(&place, search)?;
        if !search.contains("sort:") {
            numbers.sort_unstable();
        }
        let found = match self.by_number(&place, &numbers, &format!("... on Issue {{ {FIELDS} {NEWER_FIELDS} }}")) {
            Err(Error { kind: ErrorKind::Forge { class: Class::TooOld, .. }, .. }) => {
                self.by_number(&place, &numbers, &format!("... on Issue {{ {FIELDS} }}"))
            }
            found => found,
        };
        let (viewer_permission, found) = found?;
        let mut access = Access::new(self, &place, &viewer_permission, bots);
        let labels = vouching::labels_in(search);
        let mut issues = Issues::default();
        // The search's index lags, so it may have one that is closed by now.
        for mut issue in found.into_iter().filter(|issue| issue["state"] == "OPEN") {
            let id = format!("#{}", issue["number"]);
            let title = visible::markdown(text(&issue["title"]));
            if let Some(why) = vouching::objection(&parse(issue.clone())?, &labels, &mut access)? {
                issues.untrusted.push(Untrusted { id, title, why });
                continue;
            }
            // A stranger's pull request must not keep an issue from being worked on.
            let counts = |it: &&Value| {
                it["state"] == "OPEN" && (it["isCrossRepository"] == false || it["viewerDidAuthor"] == true)
            };
            let request = nodes(&issue["closedByPullRequestsReferences"]).find(counts);
            issues.taken.extend(request.map(|request| (id, text(&request["url"]).to_owned())));
            issue["title"] = title.into();
            issue["body"] = visible::markdown(text(&issue["body"])).into();
            issues.listed.push(issue);
        }
        self.add_written_blockers(&place, &mut issues.listed)?;
        Ok(issues)
    }

    fn search(&self, Address { host, owner, name, .. }: &Address, search: &str) -> Result<Vec<u64>> {
        let own =
            [format!("--repo={host}/{owner}/{name}"), format!("--search={search}"), format!("--limit={MOST_FOUND}")];
        let args =
            ["issue", "list", "--state=open", "--json=number,url"].into_iter().chain(own.iter().map(String::as_str));
        let listed = self.run(Some(host), &args.collect::<Vec<_>>(), "")?;
        let found: Vec<Value> = serde_json::from_str(&listed).map_err(|error| Error::new(error).within("gh's list"))?;
        if found.len() >= MOST_FOUND {
            return Err(Error::new(format!(
                "the search finds {MOST_FOUND} issues or more, which is past GitHub's limit"
            ))
            .hint("narrow it, as with label:NAME"));
        }
        let own = format!("/{owner}/{name}/issues/").to_lowercase();
        if let Some(other) =
            found.iter().map(|issue| text(&issue["url"])).find(|url| !url.to_lowercase().contains(&own))
        {
            return Err(Error::new(format!("the search finds {other}, which is no issue of {owner}/{name}"))
                .hint("leave `repo:`, `org:` and `is:pr` out of it"));
        }
        let mut seen = BTreeSet::new();
        Ok(found.iter().filter_map(|issue| issue["number"].as_u64()).filter(|number| seen.insert(*number)).collect())
    }

    /// What the account may do in the repository, and these `fields` of each issue or pull request. One that is
    /// missing is null.
    fn by_number(&self, place: &Address, numbers: &[u64], fields: &str) -> Result<(Value, Vec<Value>)> {
        let mut permission = Value::Null;
        let mut found = Vec::new();
        for some in numbers.chunks(IN_ONE_CALL) {
            let each: String =
                some.iter().map(|it| format!("n{it}: issueOrPullRequest(number: {it}) {{ ...F }}\n")).collect();
            let query = format!(
                "query Issues($owner: String!, $name: String!) {{ repository(owner: $owner, name: $name) {{ viewerPermission {each} }} }}
                fragment F on IssueOrPullRequest {{ {fields} }}"
            );
            let data = self.query(Some(place.host), &query, json!({"owner": place.owner, "name": place.name}))?;
            permission = data["repository"]["viewerPermission"].clone();
            found.extend(some.iter().map(|number| data["repository"][format!("n{number}")].clone()));
        }
        Ok((permission, found))
    }

    /// Adds those of `Blocked by #N` to each issue's `blockedBy`, if they are open. The search may not have found them.
    fn add_written_blockers(&self, place: &Address, issues: &mut [Value]) -> Result<()> {
        let written = |issue: &Value| backlog::written_blockers(text(&issue["body"]));
        let numbers: BTreeSet<u64> =
            issues.iter().flat_map(written).filter(|number| i32::try_from(*number).is_ok()).collect();
        let numbers = Vec::from_iter(numbers);
        let (_, found) = self.by_number(place, &numbers, "... on Issue { closed } ... on PullRequest { closed }")?;
        let open: BTreeSet<u64> =
            numbers.into_iter().zip(found).filter(|(_, it)| it["closed"] == false).map(|(number, _)| number).collect();
        for issue in issues {
            let added = written(issue).into_iter().filter(|number| open.contains(number));
            let added = added.map(|number| json!({"number": number, "state": "OPEN"}));
            issue["blockedBy"] = nodes(&issue["blockedBy"]).cloned().chain(added).collect();
        }
        Ok(())
    }
}
