//! The tasks of a spec: one for each run.

use crate::backlog::MOST_TASKS;
use crate::model::backlog::BacklogTask;
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::limits::{Limit, Limits};
use crate::model::spec::{Options, PLACEHOLDER, Tasks, wrapped};
use crate::ops::Context;

#[derive(Clone, Debug)]
pub struct NewTask {
    pub text: String,
    pub of_backlog: Option<BacklogTask>,
    /// The tasks that it waits for, each with its id.
    pub after: Vec<(String, Awaited)>,
    /// The run that it was given under the same key.
    pub existing: Option<RunId>,
    /// The dismissed work that it is started again in place of.
    pub replaces: Option<RunId>,
    /// `--key` applies to it. A source that records what is done needs none.
    pub is_keyed: bool,
    /// How many earlier tasks of its source have the same text, and are not part of this submit.
    pub copies_passed_over: u32,
}

#[derive(Clone, Debug)]
pub enum Awaited {
    /// The index of a task of the same submit.
    Task(usize),
    Work(RunId),
}

impl NewTask {
    fn of(text: String) -> NewTask {
        NewTask {
            text,
            of_backlog: None,
            after: Vec::new(),
            existing: None,
            replaces: None,
            is_keyed: true,
            copies_passed_over: 0,
        }
    }
}

/// Returns at least one task. `selected` are those that were chosen from a backlog. With none, one stands in for them.
pub fn read(
    context: &Context,
    limits: &Limits,
    tasks: &Tasks,
    options: &Options,
    selected: Vec<NewTask>,
) -> Result<Vec<NewTask>> {
    let mut all = match tasks {
        Tasks::Text(text) => vec![NewTask::of(text.clone())],
        Tasks::File(file) => vec![NewTask::of(context.read_text_within(limits, file, "the task")?)],
        Tasks::Each(_) | Tasks::Issues(_) if selected.is_empty() => vec![NewTask::of("a task".into())],
        Tasks::Each(_) | Tasks::Issues(_) => selected,
        Tasks::List(texts) if texts.is_empty() => return Err(Error::new("the list has no task")),
        Tasks::List(texts) if texts.len() > MOST_TASKS => {
            return Err(Error::new(format!("the list is past the limit of {MOST_TASKS} tasks")).hint("split it"));
        }
        Tasks::List(texts) => texts.iter().cloned().map(NewTask::of).collect(),
    };
    for task in &mut all {
        task.text = wrapped(options.template.as_deref(), &task.text);
        limits.check(Limit::PromptSize, task.text.len() as u64, "the task")?;
    }
    Ok(all)
}

pub fn check_template(template: &str) -> Result<()> {
    if template.contains(PLACEHOLDER) {
        return Ok(());
    }
    Err(Error::new(format!("the list gives the tasks, so the text after the target must have {PLACEHOLDER} in it"))
        .hint(format!("write it as 'Fix this, with a test: {PLACEHOLDER}'")))
}
