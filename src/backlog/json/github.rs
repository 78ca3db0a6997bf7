//! What `gh issue list --json` prints. It is only a copy, so it is never ticked.

use std::collections::HashSet;

use super::record::{File, passed_over};
use super::value::Object;
use crate::backlog::entry::{Document, Status, Wait};
use crate::backlog::status;
use crate::model::backlog::Format;

fn id(issue: &Object) -> Option<String> {
    issue.text("number").map(|number| format!("#{number}"))
}

fn is_closed(issue: &Object) -> bool {
    issue.text("state").is_some_and(|state| status::of(&state) == Status::Done)
}

fn is_epic(issue: &Object) -> bool {
    let kinds = ["labels", "issueType"].into_iter().flat_map(|key| issue.objects(key));
    kinds.filter_map(|kind| kind.text("name")).any(|name| name.eq_ignore_ascii_case("epic"))
}

/// The repository part of its address.
fn repository(issue: &Object) -> Option<String> {
    Some(issue.text("url")?.rsplit_once("/issues/")?.0.to_owned())
}

pub fn document(file: &File, issues: &[Object]) -> Document {
    let mut document = Document::new(Format::GithubIssues, Vec::new());
    let listed: HashSet<String> = issues.iter().filter(|issue| !is_epic(issue)).filter_map(id).collect();
    let epics: HashSet<String> =
        issues.iter().filter(|issue| is_epic(issue) && !is_closed(issue)).filter_map(id).collect();
    for issue in issues {
        let mut entry = file.entry(issue, &[("body", "")]);
        entry.id = id(issue);
        if is_epic(issue) || issue.has("pull_request") {
            let why = if is_epic(issue) { "it is an epic" } else { "it is a pull request" };
            document.passed_over.push(passed_over(&entry, why));
            continue;
        }
        // A list of open issues lacks those that are closed.
        entry.waits =
            written_blockers(&entry.body).into_iter().map(|number| Wait::if_known(format!("#{number}"))).collect();
        let mut unlisted = entry.waits.iter().map(|wait| &wait.id).find(|id| epics.contains(*id)).cloned();
        let blockers = issue.objects("blockedBy").into_iter();
        for blocker in blockers.flat_map(|one| if one.has("nodes") { one.objects("nodes") } else { vec![one] }) {
            let Some(id) = id(&blocker).filter(|_| !is_closed(&blocker)) else { continue };
            let is_elsewhere = repository(&blocker).zip(repository(issue)).is_some_and(|(its, own)| its != own);
            if listed.contains(&id) && !is_elsewhere {
                entry.waits.push(Wait::on(id));
            } else if blocker.has("state") {
                unlisted = Some(id);
            }
        }
        if is_closed(issue) {
            entry.status = Status::Done;
        } else if let Some(id) = unlisted {
            entry.status = status::held(&format!("blocked by {id}"));
        }
        document.entries.push(entry);
    }
    document
}

/// The issues in `Blocked by #1, #2 and #3`, or in `Depends on #1`.
pub fn written_blockers(body: &str) -> Vec<u64> {
    let body = body.to_lowercase();
    let mut ids = Vec::new();
    for list in ["blocked by", "depends on"].into_iter().flat_map(|words| body.split(words).skip(1)) {
        let words = list.split(|c: char| c.is_whitespace() || ",:*-.;)".contains(c));
        let number = |word: &str| word.strip_prefix('#')?.parse::<u64>().ok();
        ids.extend(words.filter(|word| !word.is_empty() && *word != "and").map_while(number));
    }
    ids
}
