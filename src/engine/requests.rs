//! What people's requests do to a run: cancel, pause, approve, resume and skip.

use super::node::{Brake, Kind, Node};
use super::{Engine, TaskRun, graph};
use crate::model::Millis;
use crate::model::fact::{Request, Resume, Switch};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason, State};
use crate::model::task::AgentCall;

impl Engine {
    /// Stops the run's steps, and `again` those of its `finally` too. Before a late start there are no files for that to run on.
    pub(super) fn stop(&mut self, again: bool) {
        self.halt = None;
        self.graph.brake(&StepId::RUN, if again || self.is_yet_to_start() { Brake::Final } else { Brake::Hard });
    }

    pub(super) fn take_request(&mut self, request: Request, at: Millis) {
        self.requests += 1;
        let ended = self.state().has_ended();
        match request {
            Request::Cancel | Request::CancelAlone if !ended => {
                self.stop(self.is_cancelled());
                self.cancelled.get_or_insert(self.requests);
                self.cancels_descendants = matches!(request, Request::Cancel);
                self.rest = None;
            }
            Request::Pause if self.blocked_by().is_some() => {
                self.wake(at);
                self.halt = Some(Fault::new(Reason::Requested, "paused on request"));
            }
            Request::Pause if self.rest.is_none() && !self.is_cancelled() => {
                self.halt.get_or_insert(Fault::new(Reason::Requested, "paused on request"));
            }
            Request::Approve(step) if !ended && step == StepId::RUN && self.unapproved.is_some() => {
                self.unapproved = None;
                self.wake(at);
            }
            Request::Approve(step) if !ended && self.approvals().any(|gate| *gate == step) => {
                self.approve(&step);
                self.wake(at);
            }
            Request::Resume(resume) if self.has_work_for(&resume) => self.resume(resume, at),
            Request::Return(returned) => self.update(&returned.step.clone(), |task| task.take_return(returned)),
            Request::Steer(steer) => self.steer(steer, at),
            Request::Ask { step, text } => self.ask(&step, text, at),
            Request::Answer { question, text } => self.answer(&question, text, at),
            Request::Heard(question) => self.update_question(&question, |question| question.was_heard = true),
            Request::Reply { gate, reply } if !ended => {
                if self.reply(&gate, reply) {
                    self.wake(at);
                }
            }
            Request::Attach(seat) if !ended => self.attach(&seat, at),
            Request::Reply { .. } | Request::Attach(_) => {}
            Request::Unreadable => self.unreadable.push(self.requests),
            Request::Cancel | Request::CancelAlone | Request::Pause | Request::Approve(_) | Request::Resume(_) => {}
        }
    }

    pub(super) fn approve(&mut self, gate: &StepId) {
        if self.graph.gates.contains(gate) {
            self.update_node(gate, |node| node.kind = Kind::Gate { approved: true });
            self.graph.touch(gate);
        }
    }

    /// Whether `resume` would do anything. On a complete run, only `--failed` and `--choose` can.
    pub fn has_work_for(&self, resume: &Resume) -> bool {
        let has_failed = |node: &Node| node.has_failed() && !self.is_alternative(&node.id);
        self.state() != State::Complete
            || resume.failed && self.graph.nodes().any(has_failed)
            || resume.choose.as_ref().is_some_and(|attempt| self.can_choose(attempt))
    }

    fn resume(&mut self, resume: Resume, at: Millis) {
        self.budget = resume.budget.or(self.budget);
        let is_paused_by_baseline = self.halt.as_ref().is_some_and(|fault| fault.reason == Reason::Baseline);
        // A baseline is not kept for a run that has ended.
        self.preconditions.past_baseline |= resume.skip_baseline || is_paused_by_baseline || self.state().has_ended();
        self.preconditions.ignores_dependencies |= resume.ignore_dependencies;
        for (name, pin) in resume.pins {
            self.runtimes.entry(name).and_modify(|runtime| runtime.pin = pin);
        }
        // Going back or skipping is safe only while nothing runs.
        let at_rest = self.rest.is_some();
        for step in resume.skip.iter().filter(|_| at_rest) {
            self.skip(step);
        }
        if let Some(attempt) = resume.choose.filter(|attempt| at_rest && self.can_choose(attempt)) {
            self.graph.choose(&attempt);
        }
        if let Some(switch) = resume.switch.filter(|_| at_rest) {
            self.switch(*switch);
        }
        for (name, prices) in resume.prices {
            self.runtimes.entry(name).and_modify(|runtime| runtime.prices = prices);
        }
        // Steps are never started again beside the `finally` that cleans up after them.
        // Nor are a landing's, beside the checks that are at work below them.
        if !self.graph.is_in_finally() && (at_rest || !self.plan.workflow.is_landing()) {
            self.graph.events.clear();
            self.graph.reopen(&StepId::RUN, resume.failed && at_rest, resume.model.as_deref());
            // A task that had failed has its question and its forks again.
            let talkers = self.tasks().filter(|task| task.talk.has_more());
            talkers.map(|task| task.id.clone()).collect::<Vec<_>>().iter().for_each(|step| self.update(step, |_| {}));
            self.graph.aborted = false;
            self.graph.start();
            // A resume after a failed dependency means "go on without it".
            if self.abort.take().is_some_and(|fault| fault.reason == Reason::Dependency) && self.awaited_run().is_some()
            {
                self.release();
            }
            self.cancelled = None;
        }
        self.retry_watched();
        self.update_follower(|follower| {
            follower.resumes += 1;
            follower.failures = 0;
        });
        self.wake(at);
        resume.message.into_iter().for_each(|message| self.steer(message, at));
    }

    fn switch(&mut self, Switch { name, runtime, calls }: Switch) {
        self.runtimes.entry(name).or_insert(runtime);
        let unfinished = self.tasks().filter(|task| !task.is_complete());
        let switched: Vec<_> =
            unfinished.filter_map(|task| Some((task.id.clone(), graph::switched(&calls, &task.written)?))).collect();
        switched.into_iter().for_each(|(step, spec)| self.update(&step, |task| task.switch(spec)));
        self.graph.switched = calls;
    }

    /// The agents that `resume` would put to work, with the models that it would give them.
    pub fn agents_left(&self, resume: &Resume) -> Vec<AgentCall> {
        let is_skipped = |id: &StepId| resume.skip.iter().any(|skipped| id.is_within(skipped));
        let is_left = |task: &&TaskRun| self.would_resume(task, resume.failed) && !task.is_verifying();
        let mut calls = Vec::new();
        for task in self.tasks().filter(is_left).filter(|task| !is_skipped(&task.id)) {
            let model = resume.model.as_deref().or(task.first_model()).map(str::to_owned);
            calls.extend(task.spec.agent().map(|call| AgentCall { model, ..call.clone() }));
        }
        // A fan-out or a loop has no tasks before it begins.
        let is_to_come = |node: &&Node| node.end().is_none() && self.tasks_within(&node.id).next().is_none();
        for node in self.graph.nodes().filter(is_to_come).filter(|node| !is_skipped(&node.id)) {
            for written in node.spec.tasks() {
                let switched = graph::switched(&self.graph.switched, written);
                calls.extend(switched.as_deref().unwrap_or(written).agent().cloned());
            }
        }
        calls
    }

    /// Whether a step has anything left to skip.
    pub fn can_skip(&self, step: &StepId) -> bool {
        let is_left =
            |node: &Node| !node.passes() && !node.superseded && !node.task().is_some_and(TaskRun::is_complete);
        // While a `finally` is under way nothing is started again, so a skip would only hide the failure.
        let stands = |node: &Node| node.end().is_some() && self.graph.is_in_finally();
        *step != StepId::RUN && self.graph.get(step).is_some_and(|node| is_left(node) && !stands(node))
    }

    pub(super) fn skip(&mut self, step: &StepId) {
        if self.can_skip(step) {
            self.update_node(step, |node| node.skip = true);
            self.graph.touch(&step.condition());
            self.graph.brake(step, Brake::Hard);
        }
    }

    pub(super) fn wake(&mut self, at: Millis) {
        self.halt = self.unapproved.clone();
        if self.rest.take().is_some() {
            self.queued_since = Some(at);
        }
    }
}
