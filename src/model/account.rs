//! What to tell others of a piece of work, in a commit or a pull request. It has no secret or local path in it.

use super::backlog::Format;
use super::id::RunId;
use super::plan::Plan;
use super::redactor::Redactor;
use super::{text, trailer};

const SUBJECT_LENGTH: usize = 72;
/// For each part of a commit's message.
const BODY_LENGTH: usize = 2000;

pub struct Account {
    pub title: String,
    /// Oldest first, since a continuation's work is that of its first run too.
    pub tasks: Vec<String>,
    pub answer: Option<String>,
    pub run: RunId,
}

impl Account {
    /// `answer` is what the agent of the run of `plan` said last. Each part is cut to `length`.
    pub fn of(plan: &Plan, answer: Option<&str>, redactor: &Redactor, length: usize) -> Account {
        let tasks = plan.tasks_so_far();
        let first_line = tasks.first().and_then(|task| task.lines().next());
        let of_backlog =
            plan.work.task.as_ref().filter(|task| task.format != Format::Lines).map(|task| task.title.as_str());
        let title = of_backlog.or(plan.label.as_deref()).or(first_line).unwrap_or(&plan.workflow.name);
        let is_issue = plan.work.task.as_ref().is_some_and(|task| task.is_issue);
        let shown =
            |part: &str| if is_issue { escape_keywords(&redacted(redactor, part)) } else { redacted(redactor, part) };
        let tidy = |part: &str| text::clip(&shown(part), length);
        let (run, answer) = match &plan.work.repairs {
            Some(repaired) => (&repaired.run, repaired.answer.as_deref()),
            None => (&plan.run_id, answer),
        };
        Account {
            title: text::gist(&shown(title), SUBJECT_LENGTH),
            tasks: tasks.iter().map(|task| tidy(task)).collect(),
            answer: answer.map(tidy).filter(|answer| !answer.is_empty()),
            run: run.clone(),
        }
    }
}

/// Colour codes go first, since one may lie within a secret.
fn redacted(redactor: &Redactor, part: &str) -> String {
    redactor.apply(&text::printable(part.trim()))
}

/// An issue may say "this also fixes #7" or "maybe fixed: #7", which in a commit's message would close that issue.
/// And with "[skip ci]" in the message, no CI would run.
pub fn escape_keywords(text: &str) -> String {
    const KEYWORDS: [&str; 9] =
        ["close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved"];
    let mut tamed = String::new();
    let mut follows_keyword = false;
    for piece in text.split_inclusive(char::is_whitespace) {
        if follows_keyword && (piece.contains('#') || piece.contains("/issues/")) {
            tamed.push_str("issue ");
        }
        tamed.push_str(piece);
        if !piece.trim().is_empty() {
            let word = piece.trim_end().trim_end_matches(':').rsplit(|c: char| !c.is_alphabetic()).next();
            follows_keyword = word.is_some_and(|word| KEYWORDS.iter().any(|it| it.eq_ignore_ascii_case(word)));
        }
    }
    const SKIPS: [&str; 5] = ["[skip ci]", "[ci skip]", "[no ci]", "[skip actions]", "[actions skip]"];
    let lower_case = tamed.to_ascii_lowercase();
    for (start, skip) in SKIPS.iter().flat_map(|skip| lower_case.match_indices(skip)) {
        tamed.replace_range(start..start + skip.len(), &format!("({})", &skip[1..skip.len() - 1]));
    }
    tamed
}

/// The task says why, and the answer what was done.
pub fn commit_message(plan: &Plan, answer: Option<&str>, redactor: &Redactor) -> String {
    let written = plan.work.repairs.as_ref().and_then(|repaired| repaired.new_message(answer)).map(unfenced);
    let Account { title, tasks, answer, run } = Account::of(plan, answer, redactor, BODY_LENGTH);
    if let Some(written) = written.filter(|written| !written.is_empty()) {
        return with_trailer(&text::clip(&redacted(redactor, written), 4 * BODY_LENGTH), &run);
    }
    let mut parts = vec![title.clone()];
    parts.extend(tasks.into_iter().chain(answer).filter(|part| *part != title));
    parts.push(format!("Cohort-Run: {run}"));
    parts.join("\n\n")
}

/// For a message that a person or an agent has written.
pub fn with_trailer(message: &str, run: &RunId) -> String {
    let lines: Vec<&str> = message.trim().lines().filter(|line| !line.starts_with("Cohort-Run: ")).collect();
    trailer::append(&trailer::without_tasks(&lines.join("\n")), &format!("Cohort-Run: {run}"))
}

/// An agent that is asked for a message alone may still put it in a code block, after a sentence of its own.
fn unfenced(answer: &str) -> &str {
    let inside = answer.split_once("```").and_then(|(_, rest)| rest.split_once('\n')?.1.rsplit_once("```"));
    inside.map_or(answer, |(inside, _)| inside).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_an_issue_close_no_other_and_skip_no_ci() {
        let text = "Fixes #7, (closed:  o/r#8) and a prefix #9; fix it. See #3";
        assert_eq!(escape_keywords(text), "Fixes issue #7, (closed:  issue o/r#8) and a prefix #9; fix it. See #3");
        assert_eq!(escape_keywords("é [Skip CI] and [no ci]"), "é (skip ci) and (no ci)");
    }

    #[test]
    fn an_agents_message_loses_its_fence_and_keeps_its_trailers_together() {
        let table = [
            ("fix: a\r\n", "fix: a\n\nCohort-Run: r"),
            ("Here it is:\n```text\nfix: a\n\nWhy.\n```\n", "fix: a\n\nWhy.\n\nCohort-Run: r"),
            ("fix: a\n\nSigned-off-by: A <a@b>\nCohort-Run: old", "fix: a\n\nSigned-off-by: A <a@b>\nCohort-Run: r"),
        ];
        for (answer, message) in table {
            assert_eq!(with_trailer(unfenced(answer), &"r".parse().unwrap()), message);
        }
    }
}
