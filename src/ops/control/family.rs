//! Children, the inbox, and messages between runs.

use serde::Serialize;

use crate::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::limits::Limit;
use crate::model::outcome::State;
use crate::model::plan::Parent;
use crate::model::status::Status;
use crate::model::task::Task;
use crate::model::text;
use crate::ops::Context;
use crate::ops::query::result;
use crate::store::{Child, Message};

/// A longer result or message is delivered as its start and the command for the rest.
const WHOLE: usize = 2000;
const SUMMARY: usize = 600;
/// How many results and messages go into an agent's context at once.
const BATCH: usize = 50;

#[derive(Debug, Serialize)]
pub struct ChildStatus {
    pub ordinal: u32,
    /// Its latest ending has been through the inbox, or goes to its parent's conversation instead.
    pub delivered: bool,
    #[serde(flatten)]
    pub status: Status,
}

/// A resumed run ends again, and that is news again.
fn receipt(status: &Status) -> String {
    format!("{}@{}", status.run_id, status.ended_at.unwrap_or(0))
}

/// A parent's children in order, after repairing them.
pub fn children(context: &Context, parent: &Parent) -> Result<Vec<ChildStatus>> {
    context.check_home()?;
    let family = context.home.family(parent);
    let delivered = family.delivered()?;
    let describe = |child: Child| {
        let status = result::current(&child.run);
        let wakes = || status.context.is_some() && goes_to_conversation(context, parent, &child);
        let is_delivered = status.state.has_ended() && (delivered.contains(&receipt(&status)) || wakes());
        ChildStatus { ordinal: child.ordinal, delivered: is_delivered, status }
    };
    Ok(family.children()?.into_iter().map(describe).collect())
}

/// Whether a fork that has ended is put into its parent's conversation, and so not into its inbox.
fn goes_to_conversation(context: &Context, parent: &Parent, child: &Child) -> bool {
    let (Parent::Run { run_id }, Some(step)) = (parent, &child.step) else { return false };
    let takes = |engine: Engine| {
        engine.task(step).is_some_and(|task| {
            task.talk.takes_result_of(child.run.id()) || engine.can_hear(task) && !engine.state().has_ended()
        })
    };
    child.run.plan().is_ok_and(|plan| plan.wakes_parent) && context.home.run(run_id).load().is_ok_and(takes)
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Delivery {
    Result {
        run_id: RunId,
        ordinal: u32,
        label: String,
        state: State,
        error: Option<String>,
        /// A fork's last reply, since it did not call `cohort return`.
        implicit: bool,
        #[serde(flatten)]
        body: Body,
    },
    Message {
        from: Option<RunId>,
        #[serde(flatten)]
        body: Body,
    },
}

#[derive(Debug, Serialize)]
pub struct Body {
    pub text: String,
    /// The command that prints all of it, if `text` is only its start.
    pub rest: Option<String>,
}

impl Body {
    fn new(text: &str, command: String) -> Body {
        match text.trim_end().chars().nth(WHOLE) {
            None => Body { text: text.to_owned(), rest: None },
            Some(_) => Body { text: text::clip(text, SUMMARY), rest: Some(command) },
        }
    }
}

/// Hands the oldest undelivered results and messages to `deliver`, with how many are left, and marks them once that
/// has succeeded. So a crash may repeat a batch, and never loses one.
pub fn inbox(context: &Context, parent: &Parent, deliver: impl FnOnce(&[Delivery], usize) -> Result<()>) -> Result<()> {
    let family = context.home.family(parent);
    let ended: Vec<ChildStatus> = children(context, parent)?
        .into_iter()
        .filter(|child| child.status.state.has_ended() && !child.delivered)
        .collect();
    if ended.is_empty() && family.message_numbers()?.is_empty() {
        return deliver(&[], 0);
    }
    context.prepare_home()?;
    let lock = family.lock_inbox()?;
    let delivered = family.delivered()?;
    let (mut batch, mut receipts) = (Vec::new(), Vec::new());
    let results: Vec<_> = ended.into_iter().filter(|child| !delivered.contains(&receipt(&child.status))).collect();
    let mut numbers = family.message_numbers()?;
    numbers.retain(|number| !delivered.contains(&number.to_string()));
    let waiting = results.len() + numbers.len();
    for ChildStatus { ordinal, status, .. } in results.into_iter().take(BATCH) {
        let output = result::of(&context.home.run(&status.run_id), &status).output;
        receipts.push(receipt(&status));
        batch.push(Delivery::Result {
            ordinal,
            label: text::gist(status.title(), 80),
            state: status.state,
            implicit: status.steps.iter().any(|step| step.implicit),
            body: Body::new(&output, format!("cohort result {}", status.run_id)),
            error: status.cause.error,
            run_id: status.run_id,
        });
    }
    let owner = match parent {
        Parent::Run { run_id } => format!(" {run_id}"),
        Parent::Conversation { .. } => String::new(),
    };
    for number in numbers.into_iter().take(BATCH - batch.len()) {
        let message = family.message(number)?;
        receipts.push(number.to_string());
        batch.push(Delivery::Message {
            from: message.from,
            body: Body::new(&message.text, format!("cohort inbox{owner} --message {number}")),
        });
    }
    deliver(&batch, waiting - batch.len())?;
    if receipts.is_empty() { Ok(()) } else { Ok(family.mark_delivered(&lock, receipts)?) }
}

/// One message whole, delivered or not.
pub fn message(context: &Context, parent: &Parent, number: u32) -> Result<String> {
    let message = runner::durable::optional(context.home.family(parent).message(number))?;
    message.map(|message| message.text).ok_or_else(|| Error::new(format!("there is no message {number} in this inbox")))
}

/// Leaves `text` in the inbox of the run `to`, or with `parent` in that of the caller's parent. Returns a warning
/// if nobody is likely to read it.
pub fn send(context: &Context, to: &str, text: String) -> Result<Option<String>> {
    let own = context.own_run().map(|(run, _)| run);
    let recipient = match to {
        "parent" => own
            .as_ref()
            .and_then(|run| run.plan().ok()?.parent)
            .ok_or_else(|| Error::new("the caller has no parent").hint("name a run by its id"))?,
        id => context.parent(Some(id))?,
    };
    context.settings()?.limits().check(Limit::PromptSize, text.len() as u64, "the message")?;
    context.prepare_home()?;
    if matches!(&recipient, Parent::Run { run_id } if !context.home.run(run_id).exists()) {
        return Err(Error::new("the parent run was removed"));
    }
    let family = context.home.family(&recipient);
    family.post(&family.lock_inbox()?, &Message { at: runner::now(), from: own.map(|run| run.id().clone()), text })?;
    Ok(match recipient {
        Parent::Run { run_id } => context.home.run(&run_id).load().ok().and_then(|engine| unread(&engine)),
        Parent::Conversation { .. } => None,
    })
}

/// An agent reads an inbox only if it was told of one. A command may do anything.
fn unread(engine: &Engine) -> Option<String> {
    let (workflow, id) = (&engine.plan().workflow, &engine.plan().run_id);
    if engine.state().has_ended() {
        return Some(format!(
            "the run {id} has ended, so none of its steps will read its inbox; `cohort steer` reaches an agent at work, and `cohort continue {id} TEXT` one that has finished"
        ));
    }
    let agents: Vec<&Task> = workflow.tasks().into_iter().filter(|task| task.agent().is_some()).collect();
    let mut told = workflow.prompts.iter().chain([&workflow.task]).chain(agents.iter().map(|task| &task.input));
    let is_command_at_work = engine.tasks().any(|task| task.spec.agent().is_none() && task.running().is_some());
    (!agents.is_empty() && !is_command_at_work && !told.any(|text| text.contains("inbox"))).then(|| {
        format!("no agent of the run {id} was told to read its inbox; `cohort steer {id} TEXT` reaches one at work")
    })
}
