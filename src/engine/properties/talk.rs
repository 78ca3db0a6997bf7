//! What people and forks say in a simulated run, and what must hold of it.

use super::Simulation;
use crate::engine::{Asker, Engine};
use crate::model::fact::{Activity, Ending, Fact, Launch, Request, Seat};
use crate::model::id::{JobId, Part, StepId};
use crate::model::talk::{Delivery, QuestionId, Reply, Steer};
use crate::model::task::Session;

/// The answer to the first open question.
pub fn answer(engine: &Engine) -> Option<Request> {
    Some(match engine.questions().next()?.0 {
        Asker::Gate(gate) => Request::Reply { gate, reply: Reply::Answer("this".into()) },
        Asker::Task(question) => Request::Answer { question, text: "this".into() },
    })
}

impl Simulation {
    pub(super) fn talk(&mut self, kind: u8, die: usize, job: Option<JobId>) {
        let agents: Vec<StepId> =
            self.engine.tasks().filter(|task| task.spec.agent().is_some()).map(|task| task.id.clone()).collect();
        let job = job.filter(|job| job.part != Part::Notice);
        let agent = job.as_ref().map(|job| &job.step).filter(|step| agents.contains(step) && !die.is_multiple_of(4));
        let agent = agent.or(agents.get(die % agents.len().max(1))).cloned();
        match (kind, agent, job) {
            (0, Some(step), _) => self.request(Request::Steer(Steer {
                steps: vec![step],
                text: "more".into(),
                interrupt: die.is_multiple_of(3),
            })),
            (1, _, Some(job)) => self.request(Request::Ask { step: job.step, text: (die % 2).to_string() }),
            (2, _, job) => {
                answer(&self.engine).into_iter().for_each(|answer| self.request(answer));
                if let Some(job) = job.filter(|_| die.is_multiple_of(2)) {
                    self.request(Request::Heard(QuestionId { step: job.step, number: 0 }));
                }
            }
            (3, ..) => {
                if let Some(gate) = self.engine.graph.gates.first().cloned() {
                    self.request(Request::Reply { gate, reply: Reply::Rejection("no".into()) });
                }
            }
            (4, Some(step), Some(job)) if job.step == step => {
                self.record(Fact::Awaited { step, fork: format!("fork{}", self.journal.len()).parse().unwrap() })
            }
            (5, Some(step), _) if self.engine.task(&step).is_some_and(|task| task.session().is_some()) => {
                self.request(Request::Attach(Seat { step, number: 1 }))
            }
            _ => {}
        }
    }

    /// An agent's attempt takes all that went with its prompt, unless it is lost or stopped at once.
    pub(super) fn activity(&mut self, job: &JobId, ending: &Ending) -> Option<Activity> {
        let task = self.engine.task(&job.step).filter(|task| job.part == Part::Work && task.spec.agent().is_some())?;
        let progressed = *ending == Ending::Complete || self.journal.len().is_multiple_of(2);
        let messages = task.running_launch()?.messages.iter().filter(|_| progressed);
        self.heard.extend(messages.map(|&number| (job.step.clone(), number)));
        Some(Activity { session: Some(Session::default()), progressed, ..Activity::default() })
    }

    /// No message is sent twice. Returns whether a message or a person has brought the step back, as nothing else may.
    pub(super) fn check_talk(&self, launch: &Launch) -> bool {
        let step = &launch.job.step;
        for &number in &launch.messages {
            assert!(!self.heard.contains(&(step.clone(), number)), "{} repeats message {number}", launch.job);
        }
        let Some(task) = self.engine.task(step).filter(|_| launch.job.part != Part::Notice) else { return false };
        let mut since_work = task.jobs().rev().take_while(|(job, _)| job.part != Part::Work);
        match launch.job.part {
            Part::Work => !launch.messages.is_empty(),
            Part::Attach => true,
            Part::Setup => task.talk.is_due() || since_work.any(|(job, _)| job.part == Part::Attach),
            Part::Rebuild | Part::Verify | Part::OldTests | Part::Notice => {
                since_work.any(|(job, _)| job.part == Part::Attach)
            }
        }
    }

    /// A complete step has left nothing hanging.
    pub(super) fn check_silence(&self) {
        for task in self.engine.tasks().filter(|task| task.is_complete() && task.spec.agent().is_some()) {
            for (number, message) in (0..).zip(&task.talk.messages) {
                let was_heard = self.heard.contains(&(task.id.clone(), number));
                assert_eq!(message.state, if was_heard { Delivery::Delivered } else { Delivery::Undelivered });
            }
            assert!(task.talk.awaited().next().is_none(), "step {} ended before its forks", task.id);
        }
    }
}
