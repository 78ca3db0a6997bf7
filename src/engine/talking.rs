//! What talking to a run does to it: steering, questions and their answers, rejections, forks and attaching.

use std::sync::Arc;

use super::node::{Brake, Kind, Node, Progress};
use super::talk::Question;
use super::{Engine, TaskRun};
use crate::model::Millis;
use crate::model::fact::Seat;
use crate::model::id::{RunId, StepId};
use crate::model::outcome::{Fault, Reason, Rest};
use crate::model::talk::{Delivery, QuestionId, Reply, Steer};
use crate::model::task::{Context, Session};

/// What a run is waiting to be told.
#[derive(Clone, Debug, PartialEq)]
pub enum Asker {
    /// An `ask` step.
    Gate(StepId),
    Task(QuestionId),
}

impl Asker {
    pub fn step(&self) -> &StepId {
        match self {
            Asker::Gate(step) | Asker::Task(QuestionId { step, .. }) => step,
        }
    }
}

impl Engine {
    /// Whether a step's agent is at work, or may yet be.
    pub fn can_hear(&self, task: &TaskRun) -> bool {
        let is_over = |node: &Node| node.superseded || node.end().is_some() || node.skipped_by().is_some();
        task.spec.agent().is_some() && !task.has_ended() && !self.graph.upwards(&task.id).any(is_over)
    }

    /// Whether a resume would give a step's agent more to do.
    pub fn would_resume(&self, task: &TaskRun, tolerated: bool) -> bool {
        let stays =
            |node: &Node| node.superseded || node.skipped_by().is_some() || self.graph.stays_passed(node, tolerated);
        task.spec.agent().is_some() && !task.is_complete() && !self.graph.upwards(&task.id).any(stays)
    }

    pub(super) fn steer(&mut self, Steer { steps, text, interrupt }: Steer, at: Millis) {
        let (text, request): (Arc<str>, _) = (text.into(), Some(self.requests));
        for step in steps {
            let Some(task) = self.task(&step) else { continue };
            let (can_hear, was_waiting) = (self.can_hear(task), task.waits_for().is_some());
            self.update(&step, |task| {
                task.talk.tell(text.clone(), interrupt, request);
                if let Some(message) = task.talk.messages.last_mut().filter(|_| !can_hear) {
                    message.state = Delivery::Undelivered;
                }
            });
            if can_hear && was_waiting {
                self.stir(at);
            }
        }
    }

    /// Has a run that is paused for want of something look again. One that was told to pause stays so.
    fn stir(&mut self, at: Millis) {
        if self.halt.is_none() && matches!(self.rest(), Some(Rest::Paused(_))) {
            self.wake(at);
        }
    }

    pub(super) fn ask(&mut self, step: &StepId, text: String, at: Millis) {
        let mut is_new = false;
        self.update(step, |task| is_new = task.running().is_some() && task.talk.ask(text, at));
        if is_new && self.plan.notify.is_some() {
            self.notices.add(None);
        }
    }

    pub(super) fn answer(&mut self, id: &QuestionId, text: String, at: Millis) {
        if !self.questions().any(|(asker, _)| asker == Asker::Task(id.clone())) {
            return;
        }
        self.update_question(id, |question| question.answer = Some(text));
        self.update(&id.step, |task| {
            if task.running().is_none() && task.session().is_some() {
                task.talk.relay(id.number);
            }
        });
        self.stir(at);
    }

    pub(super) fn update_question(&mut self, id: &QuestionId, change: impl FnOnce(&mut Question)) {
        self.update(&id.step, |task| task.talk.questions.get_mut(id.number as usize).map_or((), change));
    }

    /// The open questions, one for each step that has any.
    pub fn questions(&self) -> impl Iterator<Item = (Asker, &str)> {
        let tasks = self.asking.iter().filter_map(|step| {
            let (number, question) = self.task(step)?.talk.open_question()?;
            let is_over = self.graph.upwards(step).any(|node| node.end().is_some());
            (!is_over).then(|| (Asker::Task(QuestionId { step: step.clone(), number }), question.text.as_str()))
        });
        let gates = self.open_gates();
        tasks.chain(gates.filter_map(|gate| Some((Asker::Gate(gate.clone()), self.graph.node(gate).question()?))))
    }

    /// What was answered at an `ask` step.
    pub fn answer_at(&self, gate: &StepId) -> Option<&str> {
        self.graph.get(gate)?.answer()
    }

    /// The gates that wait for a person. None does before a late start: a reply would count as a step that has begun, and
    /// a `finally` could then run on files that are not settled.
    pub(super) fn open_gates(&self) -> impl Iterator<Item = &StepId> {
        self.graph.gates.iter().filter(|gate| self.is_open_gate(gate))
    }

    pub(super) fn is_open_gate(&self, gate: &StepId) -> bool {
        self.graph.gates.contains(gate) && !self.is_yet_to_start()
    }

    /// The gates that wait for a yes.
    pub fn approvals(&self) -> impl Iterator<Item = &StepId> {
        self.open_gates().filter(|gate| self.graph.node(gate).question().is_none())
    }

    /// Returns whether the gate was waiting for such a reply.
    pub(super) fn reply(&mut self, gate: &StepId, reply: Reply) -> bool {
        let secrets = self.secrets.clone();
        let rejected = |text: &str| match text.trim() {
            "" => Fault::new(Reason::Rejected, "it was rejected"),
            text => Fault::new(Reason::Rejected, format!("it was rejected: {}", secrets.gist(text, 500))),
        };
        if let (Reply::Rejection(text), true) = (&reply, *gate == StepId::RUN && self.unapproved.is_some()) {
            self.unapproved = None;
            self.abort(rejected(text));
            return true;
        }
        let Some(node) = self.graph.get(gate).filter(|_| self.is_open_gate(gate)) else { return false };
        match reply {
            Reply::Answer(_) if node.question().is_none() => return false,
            Reply::Rejection(text) if !self.sends_back(gate) => {
                self.update_node(gate, |node| node.fault = Some(rejected(&text)));
                self.graph.touch(gate);
            }
            Reply::Answer(_) | Reply::Rejection(_) => {
                self.update_node(gate, |node| node.reply = Some(Box::new(reply)));
                self.approve(gate);
            }
        }
        true
    }

    /// Whether a rejection at this gate starts another round.
    pub fn sends_back(&self, gate: &StepId) -> bool {
        let round = self.graph.get(gate).and_then(|gate| self.graph.parent(gate));
        round.is_some_and(|round| {
            self.graph.parent(round).is_some_and(Node::is_review) && *gate == round.id.child(round.child_count() - 1)
        })
    }

    /// The steps that have forks to wait for.
    pub fn parents(&self) -> impl Iterator<Item = &TaskRun> {
        self.awaiting.iter().filter_map(|step| self.task(step))
    }

    pub(super) fn await_fork(&mut self, step: &StepId, fork: RunId) {
        self.update(step, |task| task.talk.forks.push((fork, false)));
    }

    /// Why a person cannot take a step's conversation over just now.
    pub fn obstacle_to_attach(&self, task: &TaskRun) -> Option<&'static str> {
        let is_merged = |tree: &StepId| self.graph.get(tree).is_some_and(|owner| owner.was_offered);
        let is_stopping = self.graph.upwards(&task.id).any(|node| node.brake >= Brake::Hard || node.superseded);
        if task.talk.seat.is_some() {
            Some("someone is attached to it")
        } else if task.is_in_review() {
            Some("its change is being reviewed")
        } else if task.is_reviewer && task.has_ended() {
            Some("its review is over")
        } else if is_stopping || self.is_in_finally() && task.has_ended() {
            Some("it is being stopped")
        } else if self.can_hear(task) {
            None
        } else if !task.is_complete() {
            Some("it has failed or was skipped")
        } else if self.rest.is_none() {
            Some("it is complete, and later steps are at work")
        } else {
            task.tree().filter(is_merged).map(|_| "its changes have been merged")
        }
    }

    pub(super) fn attach(&mut self, seat: &Seat, at: Millis) {
        let Some(task) = self.task(&seat.step).filter(|task| self.obstacle_to_attach(task).is_none()) else { return };
        let is_complete = task.is_complete();
        self.update(&seat.step, |task| task.seat(seat.number));
        if is_complete {
            // What follows it waits again, as after a resume.
            for id in seat.step.and_ancestors() {
                self.update_node(&id, |node| node.progress = Progress::Waiting);
            }
            self.graph.events.clear();
            self.graph.reopen(&StepId::RUN, false, None);
            self.graph.start();
        }
        // A pause stands, and the run comes back to it.
        if self.rest.take().is_some() {
            self.queued_since = Some(at);
        }
    }

    pub(super) fn seated(&mut self, seat: &Seat) {
        self.update(&seat.step, |task| {
            if let Some(Context::Continued(session)) = task.spec.agent().map(|agent| agent.context.clone()) {
                task.adopt_conversation(session);
            }
            task.seat(seat.number);
        });
    }

    /// The conversation that a step in a loop last had, in a round before its own.
    pub(super) fn last_round_of(&self, task: &TaskRun) -> Option<Session> {
        let mut path: Vec<&Node> = self.graph.upwards(&task.id).collect();
        path.reverse();
        let mut loops = path.iter().enumerate().rev().filter(|(_, node)| matches!(node.kind, Kind::Loop(_)));
        let found = loops.find_map(|(depth, repeat)| {
            let mut earlier = (0..path.get(depth + 1)?.id.split()?.1).rev();
            earlier.find_map(|round| self.twin(self.graph.child(repeat, round), &path[depth + 2..]))
        });
        found.filter(|twin| twin.spec.runtime() == task.spec.runtime())?.session().cloned()
    }

    /// The task within `node` that stands where the last of `path` does within the node above the first.
    fn twin<'a>(&'a self, node: &'a Node, path: &[&Node]) -> Option<&'a TaskRun> {
        let Some((next, rest)) = path.split_first() else { return node.task().filter(|task| task.session().is_some()) };
        let in_place = self.graph.get(&node.id.child(next.id.split()?.1));
        match &node.kind {
            Kind::Loop(repeat) => {
                (0..repeat.rounds).rev().find_map(|round| self.twin(self.graph.child(node, round), rest))
            }
            Kind::Group(group) if group.spec.expand.is_some() => {
                let key = |member: &Node| member.place.item.as_ref().map(|item| item.key.clone());
                let members = group.members().map(|index| self.graph.child(node, index));
                self.twin(in_place.into_iter().chain(members).find(|member| key(member) == key(next))?, rest)
            }
            Kind::Group(_) | Kind::List(_) | Kind::Task(_) | Kind::Gate { .. } => self.twin(in_place?, rest),
        }
    }
}
