//! The parts of a batch's page that `report` and `serve` share. `parts.html` draws them.

use super::class;
use crate::model::batch_progress::{BatchProgress, TaskProgress, TaskState};
use crate::model::id::RunId;
use crate::model::status::Status;
use crate::model::work::WorkState;
use crate::model::{text, units};
use crate::ops::Context;
use crate::ops::query::status;
use crate::ui::{batch, next, work};

/// How many of a task's commands are shown.
const COMMANDS_SHOWN: usize = 2;
const CONCERN_SHOWN: usize = 2000;
/// In the order in which they are shown.
const HEADINGS: [&str; 4] = ["Needs you", "Blocked", "At work", "Done"];

pub struct Section {
    pub heading: &'static str,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub work: RunId,
    /// Absent once its runs are removed.
    pub head: Option<RunId>,
    pub name: String,
    pub state: String,
    pub class: &'static str,
    pub commit: String,
    pub concerns: Vec<String>,
    pub cost: String,
    /// Finding it takes git, so that is left to the caller.
    pub size: String,
    pub commands: Vec<String>,
}

/// The sections that have rows. `add_work` fills in the `work` of statuses.
pub fn sections(context: &Context, progress: &BatchProgress, add_work: impl FnOnce(Vec<&mut Status>)) -> Vec<Section> {
    // The row of any other task says all that there is to say.
    let head = |task: &TaskProgress| {
        let has_more = task.state.needs_person() || task.state == TaskState::Complete;
        if has_more { task.head.as_ref().map(|id| status::observed(&context.home.run(id))) } else { None }
    };
    let mut heads: Vec<Option<Status>> = progress.tasks.iter().map(head).collect();
    add_work(heads.iter_mut().flatten().collect());
    let mut sections = HEADINGS.map(|heading| Section { heading, rows: Vec::new() });
    let [needy, blocked, at_work, done] = &mut sections;
    for (task, head) in progress.tasks.iter().zip(&heads) {
        let is_unsettled = head.iter().flat_map(|head| &head.work).any(|work| !work.state.is_settled());
        let needs_person = task.state.needs_person() || is_unsettled;
        let section = match task.state {
            _ if needs_person => &mut *needy,
            TaskState::Blocked => &mut *blocked,
            state if state.is_moving() => &mut *at_work,
            _ => &mut *done,
        };
        let mut row = Row::new(task, head.as_ref());
        if let Some(head) = head.as_ref().filter(|_| needs_person) {
            let all = if task.state == TaskState::Failed { next::commands(head) } else { next::for_actions(head) };
            row.commands = all.iter().take(COMMANDS_SHOWN).map(|(command, _)| format!("cohort {command}")).collect();
        }
        section.rows.push(row);
    }
    sections.into_iter().filter(|section| !section.rows.is_empty()).collect()
}

impl Row {
    fn new(task: &TaskProgress, head: Option<&Status>) -> Row {
        let own = head.and_then(|head| head.work.as_ref()).filter(|work| work.state != WorkState::Working);
        let (tone, state) = match own {
            Some(own) if task.state == TaskState::Complete => work::phrase(own),
            Some(_) | None => (batch::tone(task.state), task.state.word().into()),
        };
        let mut concerns = own.map(work::remarks).unwrap_or_default();
        if concerns.is_empty() {
            concerns.extend(task.why.clone());
        }
        Row {
            work: task.work.clone(),
            head: task.head.clone(),
            name: task.name(),
            state,
            class: class(tone),
            commit: if task.commit.is_some() { task.remark() } else { String::new() },
            concerns: concerns.iter().map(|concern| text::clip(concern, CONCERN_SHOWN)).collect(),
            cost: if task.usage.tokens.total > 0 { units::cost(task.usage.cost()) } else { String::new() },
            size: String::new(),
            commands: Vec::new(),
        }
    }
}
