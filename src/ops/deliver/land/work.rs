//! Which run has the work that a step is to land: the one it names, or one that has gone on from that.

use std::slice;
use std::time::Duration;

use crate::engine::TaskRun;
use crate::model::error::{Error, Result};
use crate::model::fact::{Change, ReusedTree};
use crate::model::id::StepId;
use crate::model::outcome::State;
use crate::model::plan::Plan;
use crate::model::task::{Permissions, Task};
use crate::ops::Context;
use crate::ops::query::wait::{self, Until};
use crate::ops::submit::continuation;
use crate::queue::Queue;
use crate::store::{Line, RunDir};

const LOOK_AT_QUEUE_EVERY: Duration = Duration::from_secs(2);

/// The runs that have repeated or continued it, one after another.
pub fn heirs(run: &RunDir) -> impl Iterator<Item = RunDir> {
    let next = |run: &RunDir| run.heir().filter(RunDir::exists);
    std::iter::successors(next(run), next)
}

pub fn latest(run: &RunDir) -> RunDir {
    heirs(run).last().unwrap_or_else(|| run.clone())
}

/// The plan of a run that `landing` names and that has a sandbox. `own` comes first, if it has one.
pub fn confined(landing: &Plan, own: &RunDir) -> Option<Plan> {
    let named = landing.workflow.tasks().into_iter().filter_map(Task::land).map(|land| own.home().run(&land.run));
    let mut runs =
        [own.clone()].into_iter().chain(named).flat_map(|run| heirs(&run).chain([run.clone()]).collect::<Vec<_>>());
    runs.find_map(|run| run.plan().ok().filter(|plan| plan.confinement.is_some()))
}

pub fn unfinished(run: &RunDir, state: State) -> Error {
    let id = run.id();
    Error::new(format!("the run {id} is {state}, and only complete work is landed"))
        .hint(format!("`cohort status {id}` says what it needs"))
}

/// Waits until a run rests.
pub fn settled(run: &RunDir) -> Result<State> {
    let home = run.home();
    loop {
        if let [(status, true)] = &wait::wait(slice::from_ref(run), Until::All, Some(LOOK_AT_QUEUE_EVERY), |_| {})?[..]
        {
            return Ok(status.state);
        }
        // A child borrows its landing's slot, but another run cannot.
        let (queue, plan) = (Queue::of(home), run.plan()?);
        let is_landing = |id| home.run(id).plan().is_ok_and(|plan| plan.workflow.is_landing());
        let _admissions_wait = home.lock_queue()?;
        if plan.ancestors.is_empty()
            && queue.place(&plan) == Some(Line::Waiting)
            && queue.holders()?.iter().all(is_landing)
            && queue.admissible()?.is_empty()
        {
            return Err(Error::new(format!("the run {} waits for a slot that a landing holds", run.id())));
        }
    }
}

/// The runs in which a step of `landing` has had an agent try again, oldest first.
pub fn rounds(landing: &RunDir, step: &StepId) -> Result<Vec<RunDir>> {
    let own = landing.family().children()?.into_iter().filter(|child| child.step.as_ref() == Some(step));
    // A check may submit runs too.
    Ok(own.map(|child| child.run).filter(|run| run.plan().is_ok_and(|plan| plan.continues.is_some())).collect())
}

/// Has the last agent that could edit go on in its conversation, in a tree whose work so far is `files`.
pub fn hand_back(context: &Context, run: &RunDir, text: String, files: Change) -> Result<RunDir> {
    let engine = run.load()?;
    let is_author = |task: &&TaskRun| {
        task.tree().is_some()
            && task.session().is_some()
            && task.spec.agent().is_some_and(|agent| agent.permissions != Permissions::ReadOnly)
    };
    let author = engine.tasks().rfind(is_author).ok_or_else(|| Error::new("no agent with a conversation wrote it"))?;
    let options = continuation::Options { step: Some(author.id.to_string()), ..Default::default() };
    let tree =
        ReusedTree { origin: files.from.clone(), changes: vec![files], setup_edits: None, handovers: Vec::new() };
    Ok(continuation::prepare(run, text, &options)?.submit_with(context, tree)?.run)
}
