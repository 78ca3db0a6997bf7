//! What a landing announces of its tasks, and the orders by which any notice is delivered.

use std::{fs, io};

use runner::attempt::{Attempt, Job};
use runner::durable;
use serde_json::json;

use super::Supervisor;
use super::orders::variable;
use super::tree_ops::lasting;
use crate::model::announcement::{Announcement, NoticeTask, Topic};
use crate::model::backlog::Tick;
use crate::model::batch_progress::task_name;
use crate::model::fact::Fact;
use crate::model::id::{JobId, StepId};
use crate::model::land::{LandOutcome, LandingFact};
use crate::model::outcome::{Fault, Reason, State};
use crate::model::plan::Plan;
use crate::model::status::{Notice, Status};
use crate::model::work::{WorkRecord, WorkState};
use crate::model::{Millis, text};
use crate::store::StoredWork;

const TIMEOUT: Millis = 60_000;
const TITLE_SHOWN: usize = 80;
const LONGEST_SUMMARY: usize = 400;

impl Supervisor<'_> {
    /// Records what a landing has to announce because of `fact`. That comes before the fact, so that no crash can lose it.
    pub(super) fn announce_for(&mut self, fact: &Fact) -> io::Result<()> {
        let Fact::Landing(fact @ (LandingFact::Ended { step, .. } | LandingFact::Watches { step, .. })) = fact else {
            return Ok(());
        };
        // Work that cannot be read has its step say so.
        let Ok(Some((work, head))) = lasting(self.work_of_step(step))? else { return Ok(()) };
        let announcements = match fact {
            LandingFact::Ended { outcome: LandOutcome::Landed { .. } | LandOutcome::Present { .. }, .. } => {
                self.of_landed(&work.record, &head)
            }
            LandingFact::Ended { outcome: LandOutcome::LeftOut(fault), .. }
            | LandingFact::Watches { fault: Some(fault), .. } => Vec::from_iter(self.of_not_landed(&head, fault)),
            LandingFact::Watches { fault: None, .. } => Vec::from_iter(self.of_paused_repair(&head)),
            _ => Vec::new(),
        };
        for announcement in announcements {
            if !self.engine.announced().any(|topic| *topic == announcement.topic) {
                self.record(Fact::Announced(Box::new(announcement)))?;
            }
        }
        Ok(())
    }

    /// With the plan of its head.
    fn work_of_step(&self, step: &StepId) -> io::Result<Option<(StoredWork, Plan)>> {
        let Some(land) = self.engine.task(step).and_then(|task| task.spec.land()) else { return Ok(None) };
        let work = self.run.home().work(land.work_id())?;
        let head = work.head_run().map(|head| head.plan_as_submitted()).transpose()?;
        Ok(head.map(|head| (work, head)))
    }

    fn of_landed(&self, record: &WorkRecord, head: &Plan) -> Vec<Announcement> {
        let Some(landed) = record.landings.last() else { return Vec::new() };
        if record.landed_by.as_ref() != Some(self.run.id()) {
            return Vec::new();
        }
        let commit = &landed.commit;
        let summary = format!("{} landed ({}) as {}", head.run_id, name_of(head), commit.get(..10).unwrap_or(commit));
        let mut all = Vec::new();
        if let Some(task) = &head.work.task
            && let Some(Tick::Beads { dir }) = &task.tick
        {
            // bd exits with 0 for an issue that is closed already.
            let argv = ["bd", "close", "--reason", &format!("Landed as {commit}"), "--", &task.id];
            all.push(Announcement {
                topic: Topic::Closed { task: task_of(head), commit: commit.clone() },
                argv: argv.map(str::to_owned).into(),
                cwd: dir.clone(),
                summary: summary.clone(),
            });
        }
        all.extend(head.work.on_landed.as_ref().map(|script| Announcement {
            topic: Topic::Landed { task: task_of(head), commit: commit.clone() },
            argv: Announcement::shell(script),
            cwd: head.workflow.cwd.clone(),
            summary,
        }));
        all
    }

    /// Any other landing ends when it leaves work out, and its own notice says so.
    fn of_not_landed(&self, head: &Plan, fault: &Fault) -> Option<Announcement> {
        self.plan.workflow.automatic_landing()?;
        Some(Announcement {
            topic: Topic::NotLanded { task: task_of(head), reason: fault.reason },
            argv: Announcement::shell(self.plan.notify.as_ref()?),
            cwd: head.workflow.cwd.clone(),
            summary: self
                .secrets
                .gist(&format!("{} did not land ({}): {}", head.run_id, name_of(head), fault.error), LONGEST_SUMMARY),
        })
    }

    /// A repair sends no notice itself.
    fn of_paused_repair(&self, head: &Plan) -> Option<Announcement> {
        head.work.repairs.as_ref()?;
        let repair = self.run.home().run(&head.run_id).load().ok().filter(|it| it.state() == State::Paused)?;
        let fault = repair.rest()?.fault()?;
        self.of_not_landed(head, &Fault::new(fault.reason, format!("its repair is paused: {}", fault.error)))
    }

    pub(super) fn notice_job(&self, id: &JobId, attempt: &Attempt) -> io::Result<Job> {
        let mut job = self.shell_job(id, self.plan.notify.as_deref().unwrap_or_default(), &self.plan.workflow.cwd);
        job.timeout_ms = Some(TIMEOUT);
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

fn task_of(plan: &Plan) -> NoticeTask {
    let run = plan.run_id.clone();
    match &plan.work.task {
        Some(task) => NoticeTask { run, id: task.id.clone(), title: task.title.clone() },
        None => {
            NoticeTask { run, id: plan.work_id().to_string(), title: plan.first_task().cloned().unwrap_or_default() }
        }
    }
}

/// What a summary calls the run.
fn name_of(plan: &Plan) -> String {
    let own = text::gist(plan.label.as_ref().unwrap_or(&plan.workflow.name), TITLE_SHOWN);
    match (&plan.work.task, plan.first_task()) {
        (Some(task), _) => task_name(Some(&task.id), &task.title, TITLE_SHOWN),
        (None, Some(task)) => format!("{own}: {}", text::gist(task, TITLE_SHOWN)),
        (None, None) => own,
    }
}
