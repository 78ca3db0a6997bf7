//! The job that delivers a notice: its command, its variables and its stdin.

use std::{fs, io};

use runner::attempt::{Attempt, Job};
use runner::durable;
use serde_json::json;

use super::Supervisor;
use super::orders::variable;
use crate::model::announcement::{Announcement, NoticeTask, Topic};
use crate::model::batch_progress::task_name;
use crate::model::id::JobId;
use crate::model::outcome::Reason;
use crate::model::plan::Plan;
use crate::model::status::{Notice, Status};
use crate::model::work::WorkState;
use crate::model::{Millis, text};

const TIMEOUT: Millis = 60_000;
const TITLE_SHOWN: usize = 80;
pub(super) const LONGEST_SUMMARY: usize = 400;

impl Supervisor<'_> {
    pub(super) fn notice_job(&self, id: &JobId, attempt: &Attempt) -> io::Result<Job> {
        let mut job = self.shell_job(id, self.plan.notify.as_deref().unwrap_or_default(), &self.plan.workflow.cwd);
        job.timeout_ms = Some(TIMEOUT);
        self.have_git_sync(&mut job, &self.environ);
        job.env.push(variable("COHORT_EVENT_ID", Notice::event_id(self.run.id(), &id.step)));
        let input = match self.engine.announcement(id) {
            Some(announcement) => self.add_announcement(&mut job, announcement)?,
            None => self.add_own_status(&mut job, id)?,
        };
        durable::write(&attempt.input(), &input)?;
        Ok(job)
    }

    /// Returns the job's stdin.
    fn add_own_status(&self, job: &mut Job, id: &JobId) -> io::Result<Vec<u8>> {
        let snapshot = self.run.notice_file(&id.step);
        let status: Status = durable::read_json(&snapshot).unwrap_or_else(|_| self.status());
        let question = || status.question.as_ref().map(|question| format!(": it asks: {question}"));
        let cause = status.cause.error.as_ref().map(|error| format!(": {error}")).or_else(question).unwrap_or_default();
        add_summary(job, &format!("{} {} ({}){cause}", status.run_id, status.state, name_of(&self.plan)));
        add_task(job, &task_of(&self.plan));
        job.env.push(variable("COHORT_STATE", status.state));
        Ok(fs::read(&snapshot).or_else(|_| serde_json::to_vec(&status))?)
    }

    /// Returns the job's stdin.
    fn add_announcement(&self, job: &mut Job, announcement: &Announcement) -> io::Result<Vec<u8>> {
        job.program = None;
        job.argv.clone_from(&announcement.argv);
        job.cwd.clone_from(&announcement.cwd);
        add_summary(job, &announcement.summary);
        let (task, state) = match &announcement.topic {
            Topic::Digest { batch, state, text } => {
                job.env.extend([variable("COHORT_BATCH_ID", batch), variable("COHORT_STATE", state)]);
                return Ok(text.clone().into_bytes());
            }
            Topic::Landed { task, commit } | Topic::Closed { task, commit } => {
                job.env.push(variable("COHORT_COMMIT", commit));
                (task, WorkState::Landed)
            }
            Topic::NotLanded { task, reason: Reason::Review } => (task, WorkState::NeedsReview),
            Topic::NotLanded { task, .. } => (task, WorkState::LeftOut),
        };
        add_task(job, task);
        job.env.extend([variable("COHORT_RUN_ID", &task.run), variable("COHORT_STATE", state)]);
        Ok(match self.run.home().run(&task.run).status() {
            Some(mut status) => {
                status.notes.push(announcement.summary.clone());
                serde_json::to_vec(&status)?
            }
            None => {
                serde_json::to_vec(&json!({"runId": task.run, "task": task.title, "notes": [announcement.summary]}))?
            }
        })
    }
}

fn add_summary(job: &mut Job, summary: &str) {
    job.env.push(variable("COHORT_SUMMARY", text::printable(&text::gist(summary, LONGEST_SUMMARY))));
}

fn add_task(job: &mut Job, task: &NoticeTask) {
    job.env.extend([variable("COHORT_TASK_ID", &task.id), variable("COHORT_TASK_TITLE", text::printable(&task.title))]);
}

pub(super) fn task_of(plan: &Plan) -> NoticeTask {
    let run = plan.run_id.clone();
    match &plan.work.task {
        Some(task) => NoticeTask { run, id: task.id.clone(), title: task.title.clone() },
        None => {
            NoticeTask { run, id: plan.work_id().to_string(), title: plan.first_task().cloned().unwrap_or_default() }
        }
    }
}

/// What a summary calls the run.
pub(super) fn name_of(plan: &Plan) -> String {
    let own = text::gist(plan.label.as_ref().unwrap_or(&plan.workflow.name), TITLE_SHOWN);
    match (&plan.work.task, plan.first_task()) {
        (Some(task), _) => task_name(Some(&task.id), &task.title, TITLE_SHOWN),
        (None, Some(task)) => format!("{own}: {}", text::gist(task, TITLE_SHOWN)),
        (None, None) => own,
    }
}
