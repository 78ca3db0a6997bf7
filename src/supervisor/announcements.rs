//! What a landing or a follower announces of its tasks: that one has landed, or needs a person.

use std::io;

use super::Supervisor;
use super::notices::{LONGEST_SUMMARY, name_of, task_of};
use super::tree_ops::lasting;
use crate::model::announcement::{Announcement, Topic};
use crate::model::backlog::Tick;
use crate::model::fact::Fact;
use crate::model::follow::FollowResult;
use crate::model::id::{JobId, StepId};
use crate::model::land::{LandOutcome, LandingFact};
use crate::model::outcome::{Fault, State};
use crate::model::plan::Plan;
use crate::model::text;
use crate::store::StoredWork;

impl Supervisor<'_> {
    /// Records what a landing has to announce because of `fact`. That comes before the fact, so that no crash can lose it.
    pub(super) fn announce_for(&mut self, fact: &Fact) -> io::Result<()> {
        let (Fact::Landing(LandingFact::Ended { step, .. } | LandingFact::Watches { step, .. })
        | Fact::Judged { job: JobId { step, .. }, .. }) = fact
        else {
            return Ok(());
        };
        // Work that cannot be read has its step say so.
        let Ok(Some((work, head))) = lasting(self.work_of_step(step))? else { return Ok(()) };
        let announcements = match fact {
            Fact::Landing(LandingFact::Ended {
                outcome: LandOutcome::Landed { .. } | LandOutcome::Present { .. },
                ..
            }) => {
                let landed =
                    work.record.landings.last().filter(|_| work.record.landed_by.as_ref() == Some(self.run.id()));
                landed.map(|landed| of_landed(&head, &landed.commit)).unwrap_or_default()
            }
            Fact::Landing(
                LandingFact::Ended { outcome: LandOutcome::LeftOut(fault), .. }
                | LandingFact::Watches { fault: Some(fault), .. },
            ) => Vec::from_iter(self.of_not_landed(&head, fault)),
            Fact::Landing(LandingFact::Watches { fault: None, .. }) => Vec::from_iter(self.of_paused_repair(&head)),
            Fact::Judged { verdict, .. }
                if let Some(FollowResult::Merged { commit, .. }) = verdict.follow.as_deref() =>
            {
                of_landed(&head, commit)
            }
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
        let Some(id) = self.engine.task(step).and_then(|task| task.spec.delivered_work()) else { return Ok(None) };
        let work = self.run.home().work(id)?;
        let head = work.head_run().map(|head| head.plan_as_submitted()).transpose()?;
        Ok(head.map(|head| (work, head)))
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
}

fn of_landed(head: &Plan, commit: &str) -> Vec<Announcement> {
    let summary = format!("{} landed ({}) as {}", head.run_id, name_of(head), text::short(commit));
    let mut all = Vec::new();
    if let Some(task) = &head.work.task
        && let Some(Tick::Beads { dir, .. }) = &task.tick
    {
        // bd exits with 0 for an issue that is closed already.
        let argv = ["bd", "close", "--reason", &format!("Landed as {commit}"), "--", &task.id];
        all.push(Announcement {
            topic: Topic::Closed { task: task_of(head), commit: commit.to_owned() },
            argv: argv.map(str::to_owned).into(),
            cwd: dir.clone(),
            summary: summary.clone(),
        });
    }
    all.extend(head.work.on_landed.as_ref().map(|script| Announcement {
        topic: Topic::Landed { task: task_of(head), commit: commit.to_owned() },
        argv: Announcement::shell(script),
        cwd: head.workflow.cwd.clone(),
        summary,
    }));
    all
}
