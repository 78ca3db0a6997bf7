//! `events.jsonl`: the run's story, for people and programs. Nothing is decided from it.

use std::io;

use serde_json::{Value, json};

use super::Supervisor;
use crate::model::fact::{Conflict, Ending, Fact, Request};
use crate::model::id::{JobId, Part, StepId};
use crate::model::land::{LandOutcome, LandingFact};
use crate::model::outcome::Fault;
use crate::model::talk::Reply;

/// An event, and the step that its fact may have ended.
pub struct Subject(Option<(String, Value)>, Option<StepId>);

pub fn subject(fact: &Fact) -> Subject {
    let event = |kind: &str, fields: Value| Some((kind.to_owned(), fields));
    let of_job = |job: &JobId, what: &str, fields: Value| match job.part {
        Part::Notice => {
            event(&format!("notice.{what}"), merge(json!({"notice": job.step, "attempt": job.number}), fields))
        }
        Part::Work => {
            event(&format!("attempt.{what}"), merge(json!({"step": job.step, "attempt": job.number}), fields))
        }
        Part::Setup => event(&format!("setup.{what}"), merge(json!({"step": job.step}), fields)),
        Part::Rebuild => event(&format!("rebuild.{what}"), merge(json!({"step": job.step}), fields)),
        Part::Attach => event(&format!("attach.{what}"), merge(json!({"step": job.step}), fields)),
        Part::OldTests => event(&format!("oldTests.{what}"), merge(json!({"step": job.step}), fields)),
        Part::Verify => event(&format!("verify.{what}"), merge(json!({"step": job.step}), fields)),
    };
    let told = match fact {
        Fact::Requested(request) => event(
            "request",
            json!({"request": match request {
                Request::Cancel | Request::CancelAlone => "cancel",
                Request::Pause => "pause",
                Request::Approve(_) => "approve",
                Request::Resume(_) => "resume",
                Request::Return(_) => "return",
                Request::Steer(_) => "steer",
                Request::Ask { .. } => "ask",
                Request::Answer { .. } | Request::Reply { reply: Reply::Answer(_), .. } => "answer",
                Request::Heard(_) => "heard",
                Request::Reply { reply: Reply::Rejection(_), .. } => "reject",
                Request::Attach(_) => "attach",
                Request::Unreadable => "unreadable",
            }}),
        ),
        Fact::Admitted => event("run.admitted", json!({})),
        Fact::Queued { step } => event("step.queued", json!({"step": step})),
        Fact::Expanded { stage, items } => event("step.expanded", json!({"step": stage, "items": items.len()})),
        Fact::Decided { step, holds } => event("step.decided", json!({"step": step, "holds": holds})),
        Fact::Merged(merged) => event("step.merged", json!({"step": merged.step})),
        Fact::LeftOut { step, .. } | Fact::Conflicted(Conflict { step, .. }) => {
            event("step.conflict", json!({"step": step}))
        }
        Fact::Refused { step, fault } => event("step.failed", merge(json!({"step": step}), json!(fault))),
        Fact::Saved { step, change, .. } => {
            event("step.saved", json!({"step": step, "commit": change.as_ref().map(|change| &change.to)}))
        }
        Fact::Launched(launch) => of_job(&launch.job, "started", json!({"model": launch.model})),
        Fact::Voided { job } => of_job(job, "void", json!({})),
        Fact::Judged { job, verdict } => {
            let (what, fault): (_, Option<&Fault>) = match &verdict.ending {
                Ending::Complete => ("complete", None),
                Ending::Stopped => ("stopped", None),
                Ending::Failed(fault) | Ending::Held(fault) => ("failed", Some(fault)),
            };
            of_job(job, what, merge(json!({"exitCode": verdict.exit_code}), json!(fault)))
        }
        Fact::Repinned { runtime, pin } => match &pin.kept {
            Some(kept) => event("runtime.kept", json!({"runtime": runtime, "path": kept.program.to_string_lossy()})),
            None => event("runtime.repinned", json!({"runtime": runtime, "sha256": pin.program.sha256})),
        },
        Fact::Rested(rest) => event(&format!("run.{}", rest.state()), json!(rest.fault())),
        Fact::Delivered { job, message, .. } => {
            event("message.delivered", json!({"step": job.step, "attempt": job.number, "message": message + 1}))
        }
        Fact::Woken { step, forks, .. } => event("step.woken", json!({"step": step, "forks": forks})),
        Fact::Parked | Fact::Unblocked => event("run.queued", json!({})),
        Fact::Started(started) => event("run.started", json!({"commit": started.base})),
        Fact::Landing(fact) => of_landing(fact).map(|(kind, fields)| (kind.to_owned(), fields)),
        Fact::Released
        | Fact::Announced(_)
        | Fact::BatchChecked
        | Fact::FollowDue
        | Fact::Dependencies { .. }
        | Fact::Replied { .. }
        | Fact::Inherited { .. }
        | Fact::Seated(_)
        | Fact::Relayed(_)
        | Fact::Awaited { .. }
        | Fact::CheckoutLeft { .. }
        | Fact::Reused(_)
        | Fact::Approved { .. }
        | Fact::Audited(_)
        | Fact::Assessed { .. }
        | Fact::Skipped { .. }
        | Fact::Secrets(_)
        | Fact::Diffed { .. }
        | Fact::Copied { .. }
        | Fact::Based { .. }
        | Fact::TreeMade { .. }
        | Fact::TreeReady { .. }
        | Fact::RebuildDue { .. }
        | Fact::TreeRebuilt { .. }
        | Fact::TreeClosed { .. }
        | Fact::Moved { .. }
        | Fact::Halted(_)
        | Fact::Aborted(_) => None,
    };
    let judged =
        if let Fact::Judged { job, .. } = fact { Some(job).filter(|job| job.part != Part::Notice) } else { None };
    Subject(told, judged.map(|job| job.step.clone()))
}

fn of_landing(fact: &LandingFact) -> Option<(&'static str, Value)> {
    Some(match fact {
        LandingFact::Merged(batch) => {
            let steps: Vec<&StepId> = batch.members.iter().map(|member| &member.step).collect();
            ("batch.merged", json!({"steps": steps, "commit": batch.commit}))
        }
        LandingFact::Rejected { step, rejection } => {
            ("step.rejected", merge(json!({"step": step}), json!(rejection.fault())))
        }
        LandingFact::Ended { step, outcome: LandOutcome::LeftOut(fault), .. } => {
            ("step.failed", merge(json!({"step": step}), json!(fault)))
        }
        LandingFact::Ended { step, .. } => ("step.complete", json!({"step": step})),
        LandingFact::Watches { step, fault: Some(fault) } => {
            ("step.deferred", merge(json!({"step": step}), json!(fault)))
        }
        LandingFact::Watches { fault: None, .. }
        | LandingFact::ProjectChanged(_)
        | LandingFact::Awaits { .. }
        | LandingFact::WorkChanged { .. }
        | LandingFact::Taken { .. }
        | LandingFact::CheckedOut { .. }
        | LandingFact::Blocked { .. }
        | LandingFact::Moved { .. }
        | LandingFact::Abandoned(_) => return None,
    })
}

/// The fields of both objects, less the null ones.
fn merge(first: Value, second: Value) -> Value {
    let fields = [first, second]
        .into_iter()
        .filter_map(|value| if let Value::Object(fields) = value { Some(fields) } else { None });
    fields.flatten().filter(|(_, value)| !value.is_null()).collect()
}

impl Supervisor<'_> {
    /// Call this once the subject's fact has been applied.
    pub(super) fn emit(&mut self, Subject(told, judged): Subject) -> io::Result<()> {
        told.map_or(Ok(()), |(kind, fields)| self.add_event(&kind, fields))?;
        let Some(task) = judged.and_then(|step| self.engine.task(&step)) else { return Ok(()) };
        // A review can end its author's step too.
        let ended = [Some(task), self.engine.author_under(task)].into_iter().flatten().filter(|task| task.has_ended());
        let events: Vec<_> =
            ended.map(|task| (task.is_complete(), merge(json!({"step": task.id}), json!(task.fault())))).collect();
        events.into_iter().try_for_each(|(is_complete, fields)| {
            self.add_event(if is_complete { "step.complete" } else { "step.failed" }, fields)
        })
    }

    pub(super) fn announce(&mut self) -> io::Result<()> {
        if self.journal.has_no_events()? {
            self.add_event("run.submitted", json!({"ts": self.plan.submitted_at()}))?;
        }
        match self.engine.rest() {
            None => self.add_event(
                "supervisor.started",
                json!({"pid": std::process::id(), "adopted": self.engine.in_flight().len()}),
            ),
            Some(_) => Ok(()),
        }
    }

    fn add_event(&mut self, kind: &str, mut fields: Value) -> io::Result<()> {
        if let Some(Value::String(error)) = fields.get_mut("error") {
            *error = self.secrets.hide(error);
        }
        self.journal.add_event(&merge(json!({"ts": runner::now(), "type": kind, "runId": self.run.id()}), fields))
    }
}
