//! What to tell others of a piece of work, in a commit or a pull request. It has no secret in it.

use super::id::RunId;
use super::plan::Plan;
use super::text::{self, Secrets};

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
    pub fn of(plan: &Plan, answer: Option<&str>, secrets: &Secrets, length: usize) -> Account {
        let tasks = plan.tasks_so_far();
        let first_line = tasks.first().and_then(|task| task.lines().next());
        let title = secrets.gist(plan.label.as_deref().or(first_line).unwrap_or(&plan.workflow.name), SUBJECT_LENGTH);
        let tidy = |part: &str| text::printable(&text::clip(&secrets.hide(part.trim()), length));
        let (run, answer) = match &plan.work.repairs {
            Some(repaired) => (&repaired.run, repaired.answer.as_deref()),
            None => (&plan.run_id, answer),
        };
        Account {
            title: text::printable(&title),
            tasks: tasks.iter().map(|task| tidy(task)).collect(),
            answer: answer.map(tidy).filter(|answer| !answer.is_empty()),
            run: run.clone(),
        }
    }
}

/// The task says why, and the answer what was done.
pub fn commit_message(plan: &Plan, answer: Option<&str>, secrets: &Secrets) -> String {
    let Account { title, tasks, answer, run } = Account::of(plan, answer, secrets, BODY_LENGTH);
    let mut parts = vec![title.clone()];
    parts.extend(tasks.into_iter().chain(answer).filter(|part| *part != title));
    parts.push(format!("Cohort-Run: {run}"));
    parts.join("\n\n")
}
