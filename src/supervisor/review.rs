//! What a reviewer is told, and what is made of its answer.

use std::io::{self, Write};

use super::Supervisor;
use super::prompt::StepError;
use crate::engine::{Choice, Source, TaskRun};
use crate::judge::review;
use crate::model::fact::{Ending, Output, Verdict};
use crate::model::id::JobId;
use crate::model::text;
use crate::model::work::{Concern, ConcernKind};

/// How many bytes of its author's answer a reviewer is shown, and of its objection a status.
const ANSWER_SHOWN: u64 = 32 << 10;
const OBJECTION_SHOWN: usize = 2000;

impl Supervisor<'_> {
    /// What comes before the diff in a reviewer's prompt.
    pub(super) fn ask_for_review(&self, author: &TaskRun, out: &mut dyn Write) -> Result<(), StepError> {
        write!(out, "Review a change that another agent has made. The files in the current directory have it.")?;
        for task in self.plan.tasks_so_far() {
            write!(out, "\n\nThe task:\n{task}")?;
        }
        if author.spec.input.trim() != "{task}" {
            write!(out, "\n\nWhat its author was told:\n")?;
            self.render(&author.spec.input, &author.id, out)?;
        }
        let (answer, _) = self.run.read_output(&author.output(), ANSWER_SHOWN)?;
        Ok(write!(out, "\n\nWhat its author reports:\n{}\n\nThe change:\n", String::from_utf8_lossy(&answer))?)
    }

    /// What comes before the diffs in the prompt of the reviewer of `--best-of`.
    pub(super) fn ask_for_choice(&self, choice: &Choice, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "Several agents have made an attempt at one task. Choose the change that should be merged. ")?;
        write!(out, "The files in the current directory are those that each of them started from.")?;
        for task in self.plan.tasks_so_far() {
            write!(out, "\n\nThe task:\n{task}")?;
        }
        for (id, output) in choice.remaining().filter_map(|it| self.engine.select(&it.attempt.to_string())) {
            let (answer, _) = self.run.read_output(&output, ANSWER_SHOWN)?;
            write!(out, "\n\nWhat attempt {id} reports:\n{}", String::from_utf8_lossy(&answer))?;
        }
        writeln!(out)
    }

    /// Adds to the verdict of a reviewer's job its choice, or else its objection, unless it has accepted the change.
    pub(super) fn read_review(&self, reviewer: &TaskRun, job: &JobId, verdict: &mut Verdict) -> io::Result<()> {
        if !reviewer.is_reviewer || verdict.ending != Ending::Complete {
            return Ok(());
        }
        let output = Source::Job(job, verdict.output.unwrap_or(Output::Stdout));
        let (answer, is_cut) = self.run.read_output(&output, self.plan.limits.prompt_size)?;
        let answer = String::from_utf8_lossy(&answer);
        if self.engine.choice_before(reviewer).is_some() {
            verdict.choice = if is_cut { None } else { review::choice(&answer) };
        } else if is_cut || !review::accepts(&answer) {
            let said = self.secrets.clip(answer.trim(), OBJECTION_SHOWN);
            let text = format!("{} objects:\n{}", reviewer.spec.title(), text::printable(&said));
            verdict.concerns.push(Concern::new(ConcernKind::Review, text));
        }
        Ok(())
    }
}
