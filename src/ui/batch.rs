//! A batch's tasks, in lines.

use super::line::Tone::{self, Bad, Busy, Caution, Faint, Good, Plain, Strong};
use super::line::{Line, table};
use crate::model::batch_progress::{BatchProgress, TaskProgress, TaskState};

pub fn tone(state: TaskState) -> Tone {
    match state {
        TaskState::Landed | TaskState::Merged | TaskState::Proposed | TaskState::Complete => Good,
        TaskState::DoneByHand | TaskState::Dismissed | TaskState::Removed | TaskState::Waiting => Faint,
        TaskState::Landing | TaskState::Proposing | TaskState::Working => Busy,
        TaskState::Blocked => Plain,
        TaskState::Paused | TaskState::Ready | TaskState::NeedsReview | TaskState::Empty | TaskState::Cancelled => {
            Caution
        }
        TaskState::LeftOut | TaskState::Failed => Bad,
    }
}

/// Its id and its progress.
pub fn headline(progress: &BatchProgress) -> Line {
    vec![Faint.cell(format!("batch {}  ", progress.id)), Strong.cell(progress.line())]
}

/// A line for each task, and then the batch's own.
pub fn draw(progress: &BatchProgress) -> Vec<Line> {
    let row = |task: &TaskProgress| {
        let state = tone(task.state).cell(task.state.word());
        vec![Strong.cell(task.run()), state, Plain.cell(task.name()), Faint.cell(task.remark())]
    };
    let mut lines = table(progress.tasks.iter().map(row).collect());
    lines.push(Strong.line(progress.line()));
    lines
}
