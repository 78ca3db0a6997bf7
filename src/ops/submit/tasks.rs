//! Reads the tasks of a spec: one for each run.

use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, Limits};
use crate::model::spec::Tasks;
use crate::ops::Context;

const MOST_TASKS: usize = 10_000;

/// Returns at least one task.
pub fn read(context: &Context, limits: &Limits, tasks: &Tasks) -> Result<Vec<String>> {
    let texts = match tasks {
        Tasks::Text(text) => vec![text.clone()],
        Tasks::File(file) => vec![context.read_text_within(limits, file, "the task")?],
        Tasks::Each(file) => {
            let place = if file.as_os_str() == "-" { "stdin".into() } else { file.to_string_lossy() };
            lines(&context.read_text_within(limits, file, "the list")?, &place)?
        }
        Tasks::List(texts) if texts.is_empty() => return Err(Error::new("the list has no task")),
        Tasks::List(texts) if texts.len() > MOST_TASKS => {
            return Err(Error::new(format!("the list is past the limit of {MOST_TASKS} tasks")).hint("split it"));
        }
        Tasks::List(texts) => texts.clone(),
    };
    texts.iter().try_for_each(|text| limits.check(Limit::PromptSize, text.len() as u64, "the task"))?;
    Ok(texts)
}

/// The lines of a list that are not blank. `place` names it in errors.
fn lines(list: &str, place: &str) -> Result<Vec<String>> {
    let mut tasks = Vec::new();
    for (number, line) in (1..).zip(list.lines()) {
        if line.contains('\0') {
            return Err(Error::new(format!("{place}:{number}: the line has a NUL byte, as UTF-16 does"))
                .hint("save the list as UTF-8"));
        }
        // Lists that were joined have a mark at each one's start, and old editors end a line with a lone CR.
        let parts = line.split('\r').map(|task| task.trim_start_matches('\u{feff}').trim());
        tasks.extend(parts.filter(|task| !task.is_empty()).map(str::to_owned));
        if tasks.len() > MOST_TASKS {
            return Err(Error::new(format!("{place}:{number}: the list is past the limit of {MOST_TASKS} tasks"))
                .hint("split it"));
        }
    }
    if tasks.is_empty() {
        Err(Error::new(format!("{place} has no task")).hint("write one on each line"))
    } else {
        Ok(tasks)
    }
}
