//! What is said to one step and by it: messages, questions, its forks' results, and a person at its terminal.

use std::sync::Arc;

use crate::model::id::{JobId, RunId};
use crate::model::talk::Delivery;

#[derive(Clone, Debug, Default)]
pub struct Talk {
    pub messages: Vec<Message>,
    pub questions: Vec<Question>,
    /// Those that it started with `--wake`, and whether each has ended and been put into a message.
    pub forks: Vec<(RunId, bool)>,
    /// The `cohort attach` that has its conversation, or waits for it.
    pub seat: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub text: Arc<str>,
    pub interrupt: bool,
    pub state: Delivery,
    /// The number of the request that it came in, unless cohort wrote it.
    pub request: Option<u32>,
    /// The job, and the byte of its stdout, at which it entered the conversation.
    pub place: Option<(JobId, u64)>,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub text: String,
    pub asked_at: u64,
    pub answer: Option<String>,
    /// `cohort ask` has printed the answer.
    pub was_heard: bool,
    /// The message that carries the answer.
    relay: Option<usize>,
}

impl Talk {
    pub(super) fn tell(&mut self, text: Arc<str>, interrupt: bool, request: Option<u32>) {
        self.messages.push(Message { text, interrupt, state: Delivery::Pending, request, place: None });
    }

    /// Each with its number.
    pub fn pending(&self) -> impl Iterator<Item = (u32, &Message)> {
        (0..).zip(&self.messages).filter(|(_, message)| message.state == Delivery::Pending)
    }

    pub(super) fn deliver(&mut self, number: u32, job: &JobId, offset: u64) {
        if let Some(message) = self.messages.get_mut(number as usize).filter(|it| it.state == Delivery::Pending) {
            message.state = Delivery::Delivered;
            message.place = Some((job.clone(), offset));
        }
    }

    /// Nothing more will reach the step.
    pub(super) fn close(&mut self) {
        self.seat = None;
        for message in self.messages.iter_mut().filter(|message| message.state == Delivery::Pending) {
            message.state = Delivery::Undelivered;
        }
    }

    /// What people said to a step that stopped may be out of date, but it cannot go on without an answer,
    /// a rejection or its forks' results.
    pub(super) fn reopen(&mut self) {
        for message in self.messages.iter_mut().filter(|it| it.state == Delivery::Undelivered && it.request.is_none()) {
            message.state = Delivery::Pending;
        }
    }

    /// Whether a fork's result is in the conversation, or on its way there.
    pub fn takes_result_of(&self, fork: &RunId) -> bool {
        self.forks.iter().any(|(own, is_told)| own == fork && *is_told)
            && self.messages.iter().all(|it| it.request.is_some() || it.state != Delivery::Undelivered)
    }

    /// A question that is asked again before its answer has arrived is the same question.
    pub(super) fn ask(&mut self, text: String, at: u64) -> bool {
        let has_arrived = |question: &Question| {
            question.was_heard || question.relay.is_some_and(|relay| self.messages[relay].state != Delivery::Pending)
        };
        let is_new = self.questions.iter().all(|question| question.text != text || has_arrived(question));
        if is_new {
            self.questions.push(Question { text, asked_at: at, answer: None, was_heard: false, relay: None });
        }
        is_new
    }

    /// The oldest that has no answer, with its number.
    pub fn open_question(&self) -> Option<(u32, &Question)> {
        (0..).zip(&self.questions).find(|(_, question)| question.answer.is_none())
    }

    /// The questions whose answers are not known to be on their way.
    pub fn unheard(&self) -> impl Iterator<Item = (u32, &Question)> {
        (0..).zip(&self.questions).filter(|(_, it)| it.answer.is_some() && !it.was_heard && it.relay.is_none())
    }

    pub(super) fn relay(&mut self, number: u32) {
        let Some(question) = self.questions.get_mut(number as usize).filter(|it| it.relay.is_none()) else { return };
        let Some(answer) = &question.answer else { return };
        let text = format!("You asked: {}\n\nThe answer:\n{answer}", question.text);
        question.relay = Some(self.messages.len());
        self.tell(text.into(), false, None);
    }

    pub(super) fn relay_unheard(&mut self) {
        self.unheard().map(|(number, _)| number).collect::<Vec<_>>().into_iter().for_each(|number| self.relay(number));
    }

    pub fn awaited(&self) -> impl Iterator<Item = &RunId> {
        self.forks.iter().filter(|(_, is_told)| !is_told).map(|(fork, _)| fork)
    }

    pub(super) fn wake(&mut self, forks: &[RunId], text: String) {
        self.forks.iter_mut().for_each(|(fork, is_told)| *is_told |= forks.contains(fork));
        self.tell(text.into(), false, None);
    }

    /// Whether something is ready for its conversation.
    pub(super) fn is_due(&self) -> bool {
        self.seat.is_some() || self.pending().next().is_some()
    }

    /// Whether something is ready, or is bound to come.
    pub(super) fn has_more(&self) -> bool {
        self.is_due() || self.open_question().is_some() || self.awaited().next().is_some()
    }
}
