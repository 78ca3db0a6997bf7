//! All that a person is shown of one item of the queue, but its diff.

use super::queue::{Branches, Landings};
use super::{Shown, version};
use crate::engine::{Engine, Source, TaskRun};
use crate::judge::actions;
use crate::model::best_of::ChosenBy;
use crate::model::error::Result;
use crate::model::id::{Part, RunId, StepId};
use crate::model::outcome::State;
use crate::model::span;
use crate::model::status::Status;
use crate::model::step::Step;
use crate::model::text;
use crate::model::usage::Usage;
use crate::model::work::{Comment, Concern, Landed, WorkAction, WorkState};
use crate::ops::Context;
use crate::ops::query::work;
use crate::store::RunDir;
use crate::worktree::Git;

/// How many bytes of an agent's answer are shown, and how many characters of a task.
const ANSWER_SHOWN: u64 = 16 << 10;
const TASK_SHOWN: usize = 64 << 10;

pub struct Item {
    pub shown: Shown,
    pub status: Status,
    /// `None` if its facts cannot be read.
    pub engine: Option<Engine>,
    /// What people have asked of its work, oldest first.
    pub tasks: Vec<String>,
    pub answer: String,
    pub checks: Vec<CheckResult>,
    /// By all the runs of its work.
    pub spent: Usage,
    /// Those that are yet to be sent.
    pub comments: Vec<Comment>,
    /// The last run of its work and its error, if that has failed and changed nothing.
    pub failed_turn: Option<(RunId, String)>,
    /// The last time that earlier changes of its work have landed.
    pub landed_before: Option<Landed>,
    pub attempts: Vec<Attempt>,
    /// Several attempts have changes, and none is chosen. So there is no one diff, and no one author.
    pub is_undecided: bool,
    /// The landing that has its work now.
    pub landing: Option<RunId>,
    /// The one that it would land on.
    pub branch: Option<String>,
    pub accept: Option<Accept>,
    pub send_back: Option<SendBack>,
    pub can_dismiss: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Accept {
    /// Its concerns are approved, and it lands on this branch.
    Land(String),
    /// Its concerns are approved, and its follower pushes it.
    Propose,
    PassGate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendBack {
    /// The comments go to its agent, which takes another turn.
    Continue,
    /// The same, but with no comment a landing has the agent mend what left the work out.
    ContinueOrRepair,
    RejectGate,
}

pub struct CheckResult {
    pub what: String,
    pub outcome: CheckOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckOutcome {
    Passed,
    Failed,
    /// It has not run on these files.
    NotRun,
}

/// One attempt of `--best-of`.
pub struct Attempt {
    pub step: StepId,
    pub title: String,
    pub chosen_by: Option<ChosenBy>,
    pub dropped: Option<String>,
    pub is_complete: bool,
    pub can_choose: bool,
    pub spent: Usage,
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub answer: String,
}

impl Item {
    /// `status` is that of `run`, as [`status_of`](super::status_of) gives it.
    pub fn read(context: &Context, run: &RunDir, status: Status, landings: &mut Landings) -> Result<Item> {
        landings.refresh(&context.home)?;
        let work = run.work()?;
        let engine = run.load().ok();
        let landing = landings.holding(&status).cloned();
        let is_open = actions::subject(&status) == run.id() && landing.is_none();
        let last = work.record.runs.last().map(|last| context.home.run(&last.run));
        let failed_turn = last.filter(|last| last.id() != actions::subject(&status)).and_then(|last| last.status());
        let failed_turn = failed_turn.filter(|turn| turn.state == State::Failed);
        let offered = match &status.work {
            _ if is_open => actions::of(&status),
            Some(work) if matches!(work.state, WorkState::Landed | WorkState::Applied) && !status.dismissed => {
                let is_own = failed_turn.as_ref().is_some_and(|turn| turn.run_id == *run.id());
                if is_own { vec![WorkAction::Continue, WorkAction::Dismiss] } else { Vec::new() }
            }
            Some(_) | None => Vec::new(),
        };
        let is_undecided = engine.as_ref().is_some_and(|engine| engine.undecided_attempts().len() > 1);
        let branch = engine.as_ref().and_then(|engine| Branches::default().of(context, engine.plan()));

        let mut item = Item {
            shown: Shown { run: run.clone(), version: version(&status) },
            tasks: Vec::new(),
            answer: String::new(),
            checks: Vec::new(),
            spent: status.totals.usage(),
            comments: work.unsent_comments(),
            failed_turn: failed_turn
                .filter(|_| status.work.is_some())
                .map(|turn| (turn.run_id, turn.cause.error.unwrap_or_default())),
            landed_before: work
                .record
                .landings
                .last()
                .filter(|_| status.work.as_ref().is_some_and(|it| !it.state.is_settled()))
                .cloned(),
            attempts: Vec::new(),
            is_undecided,
            accept: if needs_review(&status) && is_open && work.live_follower().is_some() {
                Some(Accept::Propose)
            } else if can_land(&status) && is_open {
                branch.clone().map(Accept::Land)
            } else {
                gate(&status, &offered)
            },
            send_back: send_back(&offered).filter(|way| !is_undecided || *way == SendBack::RejectGate),
            can_dismiss: offered.contains(&WorkAction::Dismiss),
            landing,
            branch,
            status,
            engine: None,
        };
        if let Some(engine) = &engine {
            let may_choose = is_open && !work.record.was_delivered() && item.can_dismiss;
            item.tasks = tasks(engine);
            item.answer = answer(run, engine, &engine.author().map_or_else(|| engine.final_output(), TaskRun::output));
            item.checks = checks(context, run, engine);
            item.spent = item.spent + engine.plan().work.spent;
            item.attempts = attempts(run, engine, may_choose);
        }
        Ok(Item { engine, ..item })
    }

    /// Whether its lines can be commented on.
    pub fn takes_comments(&self) -> bool {
        self.status.work.is_some() && matches!(self.send_back, Some(SendBack::Continue | SendBack::ContinueOrRepair))
    }

    /// Whether it can be sent back with no more words.
    pub fn has_feedback(&self) -> bool {
        self.takes_comments() && !self.comments.is_empty() || self.send_back == Some(SendBack::ContinueOrRepair)
    }
}

/// Whether it can land, once its concerns are approved.
pub fn can_land(status: &Status) -> bool {
    needs_review(status) || can_land_as_it_is(status)
}

pub fn needs_review(status: &Status) -> bool {
    status.work.as_ref().is_some_and(|work| work.head == status.run_id && work.state == WorkState::NeedsReview)
}

pub fn can_land_as_it_is(status: &Status) -> bool {
    *actions::subject(status) == status.run_id && actions::of(status).contains(&WorkAction::Land)
}

fn gate(status: &Status, offered: &[WorkAction]) -> Option<Accept> {
    (status.has_open_gate() && offered.contains(&WorkAction::Approve)).then_some(Accept::PassGate)
}

fn send_back(offered: &[WorkAction]) -> Option<SendBack> {
    let ways = [
        (WorkAction::Reject, SendBack::RejectGate),
        (WorkAction::SendBack, SendBack::ContinueOrRepair),
        (WorkAction::Continue, SendBack::Continue),
    ];
    ways.into_iter().find(|(action, _)| offered.contains(action)).map(|(_, way)| way)
}

/// All that people have asked of a run's work, with no secret in it.
pub fn tasks(engine: &Engine) -> Vec<String> {
    engine.plan().tasks_so_far().into_iter().map(|task| engine.secrets().clip(task, TASK_SHOWN)).collect()
}

fn answer(run: &RunDir, engine: &Engine, output: &Source) -> String {
    let (bytes, is_cut) = run.read_output(output, ANSWER_SHOWN + engine.secrets().longest() as u64).unwrap_or_default();
    let start = engine.secrets().hide_part(&bytes, 0..bytes.len().min(ANSWER_SHOWN as usize));
    text::trim_lines(&start).to_owned() + if is_cut { "…" } else { "" }
}

fn checks(context: &Context, run: &RunDir, engine: &Engine) -> Vec<CheckResult> {
    let Some(trees) = &engine.plan().worktrees else { return Vec::new() };
    let git = Git::in_repository(&context.environ, &trees.git_dir);
    let complete = engine.complete_units();
    let ends = span::ends(&complete);
    let last_files = if let [only] = &ends[..] { git.tree_of(only).ok() } else { None };
    let held =
        if ends.is_empty() { run.checks(engine, &engine.saved_commits().collect()) } else { work::checks(run, engine) };
    let mut results = Vec::new();
    for held in held {
        let task = held.step.as_ref().and_then(|step| engine.task(step));
        let what = format!("`{}`", engine.secrets().gist(&held.check.script, 300));
        let outcome = match task {
            Some(task) if task.check_failed() || task.failed_beside_its_work() => CheckOutcome::Failed,
            Some(task) if last_files.is_some() && task.verified_tree() == last_files.as_ref() => CheckOutcome::Passed,
            Some(_) | None => CheckOutcome::NotRun,
        };
        let old_tests = task.and_then(of_old_tests).filter(|_| outcome == CheckOutcome::Passed);
        results.push(CheckResult { what: what.clone(), outcome });
        results.extend(old_tests.map(|outcome| CheckResult { what: format!("{what} with the old tests"), outcome }));
    }
    let reviewed = engine.author().filter(|author| author.is_complete());
    if let Some((author, reviewer)) = reviewed.and_then(|it| Some((it, it.spec.options.review.as_ref()?))) {
        let outcome = if author.objection().is_some() { CheckOutcome::Failed } else { CheckOutcome::Passed };
        results.push(CheckResult { what: format!("the review by {}", reviewer.title()), outcome });
    }
    results
}

fn of_old_tests(task: &TaskRun) -> Option<CheckOutcome> {
    if task.check_concerns().any(Concern::needs_review) {
        return Some(CheckOutcome::Failed);
    }
    task.jobs().next_back().filter(|(job, _)| job.part == Part::OldTests).map(|_| CheckOutcome::Passed)
}

fn attempts(run: &RunDir, engine: &Engine, may_choose: bool) -> Vec<Attempt> {
    let id = StepId::RUN.child(0);
    let Some((group, choice)) = engine.group(&id).zip(engine.choice(&id)) else { return Vec::new() };
    // A recheck has only the chosen one.
    if engine.plan().rechecks.is_some()
        && (0..group.members.len()).any(|index| engine.is_skipped_attempt(&id.child(index)))
    {
        return Vec::new();
    }
    let attempt = |(index, written): (usize, &Step)| {
        let step = id.child(index);
        let charges = engine.charges().iter().filter(|charge| charge.job.step.is_within(&step));
        let output = engine.select(&step.to_string()).map(|(_, output)| output);
        Attempt {
            title: written.title(),
            chosen_by: choice.chosen.as_ref().filter(|(chosen, _)| *chosen == step).map(|(_, by)| *by),
            dropped: engine.why_dropped(&step).map(|why| engine.secrets().hide(&why)),
            is_complete: engine.is_complete(&step),
            can_choose: may_choose && engine.can_choose(&step),
            spent: charges.map(|charge| charge.usage).sum(),
            answer: output.map(|output| answer(run, engine, &output)).unwrap_or_default(),
            step,
        }
    };
    group.members.iter().enumerate().map(attempt).collect()
}
