//! beads' export, and what `bd ready --json` prints.
//!
//! As in `bd ready`, what blocks an issue also blocks its children. An epic is no task, so a wait for it is a wait for
//! the tasks in it.

use std::collections::{HashMap, HashSet};

use super::record::{File, passed_over};
use super::value::Object;
use crate::backlog::entry::{Document, Entry, Status, Wait};
use crate::backlog::status;
use crate::model::backlog::Format;
use crate::model::error::Result;

const FIELDS: [(&str, &str); 4] =
    [("description", ""), ("design", "Design"), ("acceptance_criteria", "Acceptance criteria"), ("notes", "Notes")];
/// The types that only gather other issues.
const GROUPS: [&str; 3] = ["epic", "milestone", "molecule"];
/// The other types that `bd ready` leaves out.
const NOT_WORK: [&str; 6] = ["gate", "message", "merge-request", "agent", "role", "rig"];
/// The most issues that are visited on the way through epics, for all tasks together.
const MOST_STEPS: usize = 2_000_000;

struct Issue {
    entry: Entry,
    kind: String,
    blockers: Vec<String>,
    parents: Vec<String>,
    /// It is to be done only if that one fails, which no backlog can say.
    fallback_for: Vec<String>,
}

impl Issue {
    fn of(file: &File, record: &Object) -> Issue {
        let mut entry = file.entry(record, &FIELDS);
        entry.priority = record.text("priority").and_then(|number| number.parse().ok()).unwrap_or(2);
        let until = record.text("defer_until").and_then(|time| time.parse::<jiff::Timestamp>().ok());
        entry.status = match record.text("status").map(|word| word.to_lowercase()).as_deref() {
            Some("closed" | "tombstone") => Status::Done,
            Some(word) if word != "open" => status::held(word),
            _ if until.is_some_and(|until| until > jiff::Timestamp::now()) => status::held("deferred"),
            _ => Status::Open,
        };
        let edges = record.objects("dependencies");
        let targets = |kinds: &[&str]| {
            let kind = |edge: &Object| edge.text("type").or_else(|| edge.text("dependency_type")).unwrap_or_default();
            let edges = edges.iter().filter(|edge| kinds.contains(&kind(edge).as_str()));
            edges.filter_map(|edge| edge.text("depends_on_id").or_else(|| edge.text("id"))).collect()
        };
        let is_set = |key: &&str| record.get(key).is_some_and(|flag| flag.0 == "true");
        let flag = ["is_template", "pinned"].into_iter().find(is_set);
        if let Some(flag) = flag
            && entry.is_open()
        {
            entry.status = status::held(flag.trim_start_matches("is_"));
        }
        Issue {
            entry,
            kind: record.text("issue_type").unwrap_or_default(),
            blockers: targets(&["blocks", "waits-for"]),
            parents: targets(&["parent-child"]),
            fallback_for: targets(&["conditional-blocks"]),
        }
    }

    fn is_task(&self) -> bool {
        !GROUPS.contains(&self.kind.as_str()) && !NOT_WORK.contains(&self.kind.as_str())
    }

    fn is_closed(&self) -> bool {
        self.entry.status == Status::Done
    }
}

struct Tracker<'a> {
    by_id: HashMap<&'a str, &'a Issue>,
    children: HashMap<&'a str, Vec<&'a str>>,
    /// It has every issue. A listing lacks closed ones, and `bd ready` gives nothing that an open one blocks.
    is_export: bool,
    steps: usize,
}

pub fn document(file: &File, records: &[Object], is_export: bool) -> Result<Document> {
    let issues: Vec<Issue> = records.iter().map(|record| Issue::of(file, record)).collect();
    let mut tracker = Tracker { by_id: HashMap::new(), children: HashMap::new(), is_export, steps: 0 };
    for issue in &issues {
        let Some(id) = issue.entry.id.as_deref() else { continue };
        tracker.by_id.insert(id, issue);
        issue.parents.iter().for_each(|parent| tracker.children.entry(parent).or_default().push(id));
    }
    let mut document = Document::new(Format::Beads, Vec::new());
    for issue in &issues {
        if issue.is_task() {
            document.entries.push(tracker.entry(issue));
        } else if !issue.is_closed() {
            let article = if issue.kind.starts_with(['a', 'e']) { "an" } else { "a" };
            document.passed_over.push(passed_over(&issue.entry, format!("it is {article} {}", issue.kind)));
        }
        if tracker.steps > MOST_STEPS {
            let error = issue.entry.error(file.place, "the epics of this list have too many dependencies to follow");
            return Err(error.hint("hand over what `bd ready --json --limit 0` prints"));
        }
    }
    Ok(document)
}

impl<'a> Tracker<'a> {
    fn entry(&mut self, issue: &'a Issue) -> Entry {
        let mut entry = issue.entry.clone();
        if !entry.is_open() {
            return entry;
        }
        let mut due: Vec<&str> = Vec::new();
        let mut seen: HashSet<&str> = entry.id.as_deref().into_iter().collect();
        let mut held = None;
        let mut lineage = vec![issue];
        while let Some(member) = lineage.pop() {
            self.steps += 1 + member.blockers.len();
            due.extend(member.blockers.iter().map(String::as_str));
            if matches!(&member.entry.status, Status::Held(word) if word == "deferred") {
                held = Some(member.entry.status.clone());
            }
            let parents = member.parents.iter().filter(|parent| seen.insert(parent));
            lineage.extend(parents.filter_map(|parent| self.open_issue(parent)));
        }
        if let Some(id) = issue.fallback_for.iter().find(|id| self.open_issue(id).is_some()) {
            held = Some(status::held(&format!("due only if {id} fails")));
        }
        let mut waits = Vec::new();
        while let Some(id) = due.pop() {
            self.steps += 1;
            // A task's own epic is not waited for, but a parent that is a task may be.
            if !seen.insert(id) && !self.by_id.get(id).is_some_and(|blocker| blocker.is_task()) {
                continue;
            }
            match (self.by_id.get(id), self.children.get(id)) {
                (Some(blocker), _) if blocker.is_task() => waits.push(Wait::if_known(id)),
                (Some(blocker), _) if blocker.is_closed() => {}
                (Some(epic), Some(children)) => {
                    due.extend(epic.blockers.iter().map(String::as_str).chain(children.clone()))
                }
                (Some(_), None) => held = Some(status::held(&format!("blocked by {id}"))),
                (None, _) if !self.is_export => {}
                (None, _) if id.starts_with("external:") => held = Some(status::held(&format!("blocked by {id}"))),
                (None, _) => waits.push(Wait::on(id)),
            }
        }
        entry.waits = waits;
        entry.status = held.unwrap_or(Status::Open);
        entry
    }

    fn open_issue(&self, id: &str) -> Option<&'a Issue> {
        self.by_id.get(id).copied().filter(|issue| !issue.is_closed())
    }
}
