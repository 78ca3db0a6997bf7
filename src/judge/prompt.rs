//! What an agent's prompt holds, and when an answer goes to it as a message.

use crate::model::Millis;
use crate::model::fact::{Launch, Start};
use crate::model::task::Context;

/// The parts of a prompt, in their order. The attempt's messages come last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    /// The system prompt, where a runtime has no other way to take it.
    pub role: bool,
    pub task: bool,
    /// A request to finish what was cut short.
    pub carry_on: bool,
}

/// What is known of the step besides its launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// It is a round that came of a rejection.
    pub follows_up: bool,
    /// Its agent has answered, and is only called back for something more.
    pub has_answered: bool,
}

pub fn parts(launch: &Launch, context: &Context, standing: Standing) -> Parts {
    match launch.start {
        Start::Fresh => Parts { role: true, task: true, carry_on: false },
        Start::Fork(_) if standing.follows_up => Parts::default(),
        Start::Fork(_) => {
            let is_own = matches!(context, Context::LastRound | Context::Continued(_));
            Parts { role: !is_own, task: true, carry_on: false }
        }
        Start::Resume(_) => {
            let needs_supervisor = launch.feedback.is_some() || standing.has_answered && !launch.messages.is_empty();
            Parts { carry_on: !needs_supervisor, ..Parts::default() }
        }
    }
}

/// Whether an answer is to be sent as a message, since the agent's `cohort ask` may print to nobody.
/// `patience` is how long its model is sure to wait for a command.
pub fn must_relay(is_in_tool: bool, waited: Millis, patience: Option<Millis>) -> bool {
    !is_in_tool || patience.is_some_and(|patience| waited >= patience)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::id::{JobId, Part, StepId};
    use crate::model::task::Session;

    #[test]
    fn no_conversation_gets_its_task_twice_or_an_empty_prompt() {
        let (fork, resume) = (Start::Fork(Session::default()), Start::Resume(Session::default()));
        let usual = Standing::default();
        let (rejected, answered) = (Standing { follows_up: true, ..usual }, Standing { has_answered: true, ..usual });
        let table = [
            (Start::Fresh, Context::LastRound, rejected, 1, [true, true, false]),
            (fork.clone(), Context::Previous, usual, 0, [true, true, false]),
            (fork.clone(), Context::LastRound, usual, 0, [false, true, false]),
            (fork, Context::Fresh, rejected, 1, [false, false, false]),
            (resume.clone(), Context::Fresh, usual, 1, [false, false, true]),
            (resume.clone(), Context::Fresh, answered, 1, [false, false, false]),
            (resume, Context::Fresh, answered, 0, [false, false, true]),
        ];
        for (row, (start, context, standing, messages, [role, task, carry_on])) in table.into_iter().enumerate() {
            let job = JobId { step: StepId::RUN, part: Part::Work, number: 1 };
            let launch = Launch { start, messages: (0..messages).collect(), ..Launch::plain(job) };
            assert_eq!(parts(&launch, &context, standing), Parts { role, task, carry_on }, "row {row}");
        }
    }

    #[test]
    fn an_answer_is_relayed_unless_its_tool_call_surely_waits() {
        let table =
            [(true, 5, None, false), (false, 5, None, true), (true, 5, Some(9), false), (true, 9, Some(9), true)];
        for (is_in_tool, waited, patience, expected) in table {
            assert_eq!(must_relay(is_in_tool, waited, patience), expected);
        }
    }
}
