//! `status.json`: a view of the facts, for people and programs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backlog::TaskName;
use super::best_of::ChosenBy;
use super::id::{RunId, StepId};
use super::outcome::{Cap, Class, Fault, Reason, State, StepState};
use super::pin::Pin;
use super::plan::{ForkContext, Mode, Parent};
use super::talk::MessageStatus;
use super::text::Secrets;
use super::usage::{Budget, Tokens, Usage};
use super::work::WorkStatus;
use super::{Millis, SCHEMA_VERSION, is_default};

/// The state of a run. Times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub schema_version: u32,
    pub run_id: RunId,
    pub state: State,
    #[serde(flatten)]
    pub cause: Cause,
    pub mode: Mode,
    /// The chain's or the agent's name, or the command line.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// The start of its task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<String>,
    /// The supervisor. Pids are for people: nothing is decided from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<i32>,
    pub cwd: PathBuf,
    /// When the run was submitted.
    pub started_at: Millis,
    pub last_update: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub queued_ms: Millis,
    /// What a queued run waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<String>,
    /// What the run is waiting to be told: the first of its steps' questions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// Present while a cancel or a pause has been asked for, and steps are still at work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: Option<Stopping>,
    pub runtimes: BTreeMap<String, Pin>,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    /// The schedule that fired it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// Its schedule could not submit the runs of a firing, and this run only says why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub misfired: bool,
    /// It tries the project's set-up and check before a list of tasks, and is removed once none of them needs it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: bool,
    /// The task of a backlog that it works on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog_task: Option<TaskName>,
    /// What it shares with all the work that was submitted together with it. It need not name a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<RunId>,
    /// The run that this one was compiled again from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun_of: Option<RunId>,
    /// The run whose agent, conversation and files this one goes on with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continues: Option<RunId>,
    /// The run whose work this one checks again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rechecks: Option<RunId>,
    /// The piece of work whose pull request it follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<RunId>,
    /// The latest run that repeats or continues this one. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded_by: Option<RunId>,
    /// The piece of work that a run with a worktree belongs to. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<WorkStatus>,
    /// It has been taken out of view. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dismissed: bool,
    /// It was compiled from a definition, and so can be rerun. It is filled in together with `work`.
    #[serde(skip)]
    pub has_source: bool,
    /// No later run of its work keeps it from being resumed. It is filled in together with `work`.
    #[serde(skip)]
    pub may_resume: bool,
    /// For a fork, what it was given of its parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Option<ForkContext>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notice: Option<Notice>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// How many facts this status reflects.
    pub revision: u64,
    /// How many requests this status reflects.
    pub requests: u32,
    /// The run should have a supervisor and has none. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale: bool,
    /// Only a later release can carry the run on. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub too_new: bool,
    /// A pi-cohort run. Only in the output of commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub legacy: bool,
    /// The runs below this one. Only in the output of `status`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tree: Option<Descendants>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<GroupStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocks: Vec<BlockStatus>,
    pub steps: Vec<StepStatus>,
}

impl Status {
    /// A status that says no more than it is told, for a run whose plan is not at hand.
    pub fn bare(run_id: RunId, state: State, at: Millis) -> Status {
        Status {
            schema_version: SCHEMA_VERSION,
            run_id,
            state,
            cause: Cause::default(),
            mode: Mode::Single,
            name: String::new(),
            label: None,
            pid: None,
            task: None,
            cwd: PathBuf::new(),
            started_at: at,
            last_update: at,
            ended_at: None,
            queued_ms: 0,
            waiting_for: None,
            runtimes: BTreeMap::new(),
            totals: Usage::default().into(),
            budget: Budget::default(),
            parent: None,
            context: None,
            notice: None,
            notes: Vec::new(),
            revision: 0,
            requests: 0,
            stale: false,
            too_new: false,
            legacy: false,
            tree: None,
            groups: Vec::new(),
            blocks: Vec::new(),
            schedule: None,
            misfired: false,
            follows: None,
            baseline: false,
            backlog_task: None,
            batch: None,
            rerun_of: None,
            continues: None,
            rechecks: None,
            question: None,
            superseded_by: None,
            work: None,
            dismissed: false,
            has_source: false,
            may_resume: false,
            stopping: None,
            steps: Vec::new(),
        }
    }

    /// Takes secrets out of every text that a person, a definition or a step has written.
    pub fn hide(&mut self, secrets: &Secrets) {
        if secrets.is_empty() {
            return;
        }
        let hide = |text: &mut String| *text = secrets.hide(text);
        for step in &mut self.steps {
            let titles = [&mut step.run, &mut step.label, &mut step.key, &mut step.approve, &mut step.ask];
            let said = [&mut step.question, &mut step.rejection, &mut step.cause.error, &mut step.waiting_for];
            titles.into_iter().chain(said).flatten().chain(&mut step.notes).for_each(hide);
            step.messages.iter_mut().map(|message| &mut message.text).for_each(hide);
            step.history.iter_mut().flat_map(|attempt| &mut attempt.cause.error).for_each(hide);
        }
        self.groups.iter_mut().flat_map(|group| [&mut group.label, &mut group.merge_note]).flatten().for_each(hide);
        let own = [&mut self.label, &mut self.task, &mut self.question, &mut self.cause.error];
        own.into_iter().flatten().chain([&mut self.name]).chain(&mut self.notes).for_each(hide);
    }

    /// Whether it has failed, or has completed without some of its steps.
    pub fn has_failure(&self) -> bool {
        self.state == State::Failed || self.state == State::Complete && self.totals.failed_steps > 0
    }

    /// Whether it has ended before it came to some of its steps.
    pub fn has_steps_not_run(&self) -> bool {
        self.steps.iter().any(|step| step.status == StepState::Skipped && step.skipped_by.is_none() && !step.finally)
    }

    /// Why something that it has announced has not got through.
    pub fn undelivered(&self) -> Option<String> {
        let notice = self.notice.as_ref()?;
        Some(format!("{} has failed: {}", notice.about.as_ref()?, notice.error.as_ref()?))
    }

    /// Whether it waits for an approval, even while other steps run.
    pub fn has_open_gate(&self) -> bool {
        !self.state.has_ended()
            && (self.cause.reason == Some(Reason::Approval) || self.steps.iter().any(StepStatus::is_open_gate))
    }

    /// Whether it is queued or running, or is blocked and so will be woken without a request.
    pub fn goes_on_by_itself(&self) -> bool {
        !self.state.is_at_rest() || self.is_blocked()
    }

    /// Whether it is paused for something that needs a person, and goes on by itself once that has changed.
    pub fn is_blocked(&self) -> bool {
        let follower_waits =
            self.follows.is_some() && self.state == State::Paused && self.cause.reason != Some(Reason::Requested);
        self.cause.reason == Some(Reason::Blocked) || follower_waits
    }

    pub fn title(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.name)
    }

    pub fn duration(&self, now: Millis) -> Millis {
        let end = if self.state.is_at_rest() { self.ended_at.unwrap_or(self.last_update) } else { now };
        end.saturating_sub(self.started_at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stopping {
    /// Its steps are being stopped, or its `finally` is running.
    Cancelling,
    /// The steps that are running will finish first.
    Pausing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AnswerStatus {
    pub question: String,
    pub answer: String,
}

/// Why something did not complete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_class: Option<Class>,
    /// The cap that was reached, if the reason is `budget` and cohort itself stopped the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap: Option<Cap>,
    /// The step whose failure the error passes on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_step: Option<StepId>,
}

impl From<Option<Fault>> for Cause {
    fn from(fault: Option<Fault>) -> Cause {
        fault.map_or_else(Cause::default, |fault| Cause {
            reason: Some(fault.reason),
            error: Some(fault.error),
            error_class: fault.class,
            cap: fault.cap,
            error_step: fault.step,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub total_tokens: Tokens,
    /// US dollars, or null when any of it is unknown.
    pub total_cost: Option<f64>,
    /// The known part, when the total is null.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known_cost: f64,
    /// Steps that failed, those under `continueOnError` included.
    #[serde(default)]
    pub failed_steps: u32,
    /// Processes that outlived their step's main process and were ended.
    #[serde(default)]
    pub swept: u32,
}

impl From<Usage> for Totals {
    fn from(usage: Usage) -> Totals {
        let known_cost = if usage.unpriced { usage.known_cost } else { 0.0 };
        Totals { total_tokens: usage.tokens, total_cost: usage.cost(), known_cost, failed_steps: 0, swept: 0 }
    }
}

impl Totals {
    pub fn usage(&self) -> Usage {
        Usage {
            tokens: self.total_tokens,
            known_cost: self.total_cost.unwrap_or(self.known_cost),
            unpriced: self.total_cost.is_none(),
            ..Usage::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepStatus {
    pub id: StepId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<String>,
    /// The question of an approval gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve: Option<String>,
    /// The question of an `ask` step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: Option<String>,
    /// What it is waiting to be told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// The questions that it has had an answer to, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answers: Vec<AnswerStatus>,
    /// This gate sent the work back, with this text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejection: Option<String>,
    /// What its agent has been sent besides its task, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: Vec<MessageStatus>,
    /// Its agent is at work, and takes messages meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub live: bool,
    /// It runs in a sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandboxed: bool,
    /// This command is a loop's `until`. It is complete whatever its exit code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: bool,
    /// The step whose change this agent reviews.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviews: Option<StepId>,
    /// It is of `--best-of`, and not within the attempt that was chosen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alternative: bool,
    /// It is among the steps of a `finally`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finally: bool,
    /// Why it is skipped, unless the run ended before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_by: Option<SkippedBy>,
    /// The run whose finished work it has taken over. That usage is not counted again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reused_from: Option<RunId>,
    pub status: StepState,
    #[serde(flatten)]
    pub cause: Cause,
    #[serde(rename = "as")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<String>,
    /// The key of its fan-out item.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeper_pid: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub duration_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub queued_ms: Option<Millis>,
    /// What it waits for, or the part of it that is running besides the work itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<String>,
    /// When it will be tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempted_models: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: Option<Tokens>,
    /// US dollars. An agent step without it has an unknown cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turns: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub current_tool: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_output: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_activity_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub activity_state: Option<ActivityState>,
    /// Why its `activityState` is `needs_attention`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attention_reason: Option<AttentionReason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub denials: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub swept: u32,
    /// The middle of a log was left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_cut: bool,
    /// A fork that ended without `cohort return`: its last reply is its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub implicit: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<WorktreeStatus>,
    /// The git tree that its `verify` passed on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verified_tree: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slurm: Option<Remote>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub children: Vec<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// Every attempt, for agents and for commands that needed more than one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<AttemptStatus>,
}

impl StepStatus {
    pub fn has_changes(&self) -> bool {
        self.worktree.as_ref().is_some_and(|tree| tree.reference.is_some())
    }

    pub fn needs_attention(&self) -> bool {
        self.activity_state == Some(ActivityState::NeedsAttention)
    }

    pub fn is_open_gate(&self) -> bool {
        self.approve.is_some() && self.status == StepState::Paused
    }

    pub fn is_unfinished_agent(&self) -> bool {
        self.agent.is_some()
            && matches!(self.status, StepState::Pending | StepState::Queued | StepState::Running | StepState::Paused)
    }

    pub fn title(&self) -> &str {
        [&self.label, &self.agent, &self.run, &self.approve, &self.ask]
            .into_iter()
            .flatten()
            .next()
            .map_or("", String::as_str)
    }

    pub fn duration(&self, now: Millis) -> Option<Millis> {
        match self.status {
            StepState::Running => self.started_at.map(|start| now.saturating_sub(start)),
            _ => self.duration_ms,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkippedBy {
    /// Its `if` is false, or that of a step around it.
    Condition,
    /// `resume --skip`.
    Request,
}

/// A block or a sub-chain, whose steps are those below its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BlockStatus {
    pub id: StepId,
    /// Its label, or else its chain's or its own name.
    pub title: String,
    pub status: StepState,
    /// The key of its fan-out item.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActivityState {
    Active,
    /// It may be getting nowhere. `attentionReason` says why.
    NeedsAttention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttentionReason {
    /// It has long printed nothing.
    Silent,
    /// It keeps repeating a tool call that fails.
    RepeatedCall,
    /// It has replied, and a command of its own still runs in the background.
    BackgroundCommand,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptStatus {
    pub attempt: u32,
    pub status: StepState,
    #[serde(flatten)]
    pub cause: Cause,
    pub started_at: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// Present if it is not the one that its step has now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: Option<Tokens>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
}

/// A parallel group or a fan-out, whose tasks are the steps below its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub id: StepId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    pub concurrency: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<String>,
    /// Whether its members' changes reached later steps, once that was tried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged: Option<bool>,
    /// Why they did not. It is among the run's notes too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge_note: Option<String>,
    /// For `--best-of`, the member whose changes are the run's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chosen: Option<StepId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub chosen_by: Option<ChosenBy>,
    pub total: u32,
    pub running: u32,
    pub complete: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeStatus {
    /// Present while the tree exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<PathBuf>,
    /// The git ref that holds the step's changes.
    #[serde(rename = "ref")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    /// Present once the changes are saved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files_changed: Option<u32>,
    /// Why the tree was not removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: Option<String>,
}

/// A job on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remote {
    #[serde(default, skip_serializing_if = "is_default")]
    pub job_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<String>,
    /// Why it is pending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

/// The delivery of the latest notice, or of an earlier one that has not got through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub event_id: String,
    /// What it delivers, such as `--on-landed for task T1`, unless it tells of the run itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: Option<String>,
    pub state: NoticeState,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeState {
    Pending,
    Delivered,
    /// Every try was used.
    Failed,
}

/// The totals cover the run and all of `runs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Descendants {
    /// Depth first.
    pub runs: Vec<Descendant>,
    pub total_tokens: Tokens,
    pub total_cost: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Descendant {
    pub run_id: RunId,
    /// 1 for a child.
    pub depth: u32,
    pub title: String,
    pub state: State,
    pub total_tokens: Tokens,
    pub total_cost: Option<f64>,
}

impl Notice {
    /// The same for every try at delivering a run's `number`th notice.
    pub fn event_id(run: &RunId, number: &StepId) -> String {
        format!("{run}-{number}")
    }
}

impl WorktreeStatus {
    /// The git ref for a step's changes, or with [`StepId::RUN`] for the commit that the run started from.
    pub fn reference(run: &RunId, step: &StepId) -> String {
        format!("{}{step}", WorktreeStatus::references(run))
    }

    /// What the names of all of a run's refs start with.
    pub fn references(run: &RunId) -> String {
        format!("refs/cohort/{run}/")
    }
}
