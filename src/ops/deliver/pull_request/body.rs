//! cohort's section of a pull request's description. Two comments mark it, and all around them is a person's.

use std::ops::Range;

use crate::engine::Engine;
use crate::model::account::Account;
use crate::model::backlog::BacklogTask;
use crate::model::id::RunId;
use crate::model::redactor::Redactor;
use crate::model::text::fenced;
use crate::model::work::Concern;
use crate::model::{text, units};
use crate::ops::deliver::land::prepared::Accepted;

/// In characters: the most that GitHub takes, and the most of that for all of the tasks.
const LONGEST_BODY: usize = 65_536;
const TASKS_LENGTH: usize = 30_000;
const MARKER: &str = "<!-- cohort:";

/// All that the section tells of.
pub struct Section<'a> {
    pub engine: &'a Engine,
    pub account: &'a Account,
    pub accepted: &'a Accepted,
    pub concerns: &'a [Concern],
    /// Present if the run did not do all that it was to: what became of it.
    pub shortfall: Option<&'a str>,
    pub redactor: &'a Redactor,
}

fn markers(work: &RunId) -> [String; 2] {
    [format!("{MARKER}begin {work} (cohort rewrites this section) -->"), format!("{MARKER}end {work} -->")]
}

/// Where `body` has the section of `work`. If a person has deleted a marker, what is left counts as their text.
pub fn find_section(body: &str, work: &RunId) -> Option<Range<usize>> {
    let [begin, end] = markers(work);
    let start = body.rfind(&begin)?;
    Some(start..start + body[start..].find(&end)? + end.len())
}

impl Section<'_> {
    /// `body` with this section in place of the earlier one, or else at its end.
    pub fn put_into(&self, body: &str) -> String {
        let (before, after) = match find_section(body, self.engine.plan().work_id()) {
            Some(old) => (body[..old.start].to_owned(), &body[old.end..]),
            None if body.is_empty() => (String::new(), ""),
            None => (format!("{body}\n\n"), ""),
        };
        let task = text::clip(&self.account.tasks.join("\n\n"), TASKS_LENGTH);
        let whole = format!("{before}{}{after}", self.text(&task, self.account.answer.as_deref().unwrap_or_default()));
        if whole.chars().count() <= LONGEST_BODY { whole } else { format!("{before}{}{after}", self.text("", "")) }
    }

    fn text(&self, task: &str, answer: &str) -> String {
        let run = &self.engine.plan().run_id;
        let usage = self.engine.plan().work.spent + self.engine.spent();
        let cost = units::cost(usage.cost());
        let tokens = units::tokens(usage.tokens.total);
        // What tests have printed is not for publishing.
        let concerns =
            self.accepted.failure.iter().map(String::as_str).chain(self.concerns.iter().map(Concern::headline));
        let concerns: Vec<String> = concerns.take(10).map(|concern| self.line(concern, 600)).collect();
        let outcome = self.shortfall.map(|shortfall| format!("**This work is not finished: {shortfall}.**"));
        let parts = [
            ("Outcome", outcome.unwrap_or_default()),
            ("Task", fenced(task)),
            ("Answer", fenced(answer)),
            ("Checks", self.checks()),
            ("Concerns", fenced(&concerns.join("\n\n"))),
            ("Cost", format!("{cost}, {tokens} tokens, in the cohort run `{run}`.")),
        ];
        let parts = parts.into_iter().filter(|(_, text)| !text.is_empty());
        let text: String = parts.map(|(heading, text)| format!("## {heading}\n\n{text}\n\n")).collect();
        let [begin, end] = markers(self.engine.plan().work_id());
        let closing = self.engine.plan().work.task.as_ref().and_then(BacklogTask::closing_line);
        let closing = closing.map(|line| line + "\n\n").unwrap_or_default();
        // A task or an answer that has a marker must not pass for the section's start or end.
        format!("{begin}\n\n{closing}{}{end}", text.replace(MARKER, "<!-- cohort :"))
    }

    fn checks(&self) -> String {
        let Accepted { checks, commit, failure, .. } = self.accepted;
        let scripts: Vec<String> = checks.iter().take(20).map(|script| self.line(script, 300)).collect();
        let scripts = fenced(&scripts.join("\n"));
        match failure {
            Some(_) => format!("Unverified: not all of these passed on {commit}.\n\n{scripts}"),
            None if checks.is_empty() => "Unverified: it has no check.".to_owned(),
            None if !self.concerns.is_empty() || self.shortfall.is_some() => {
                format!("Unverified: these passed on {commit}, but the work has concerns.\n\n{scripts}")
            }
            None => format!("Passed on this work, as of {commit}:\n\n{scripts}"),
        }
    }

    fn line(&self, words: &str, length: usize) -> String {
        text::gist(&self.redactor.apply(&text::printable(words)), length)
    }
}
