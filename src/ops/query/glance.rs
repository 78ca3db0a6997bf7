//! Runs as a page shows them several times a second. This writes nothing, and holds no long run's steps whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::outcome::{State, StepState};
use crate::model::plan::Parent;
use crate::model::status::{ActivityState, Status, StepStatus};
use crate::ops::Context;
use crate::ops::query::morning::{self, LATELY, NEWEST, Need, SHOWN, Work};
use crate::ops::query::status;
use crate::store::{RunDir, Stamp};
use crate::worktree::checkout::work_dirs;

/// For each way in which a step can be notable.
const NOTABLE: usize = 12;
/// Of the runs that are getting on by themselves.
const GOING_SHOWN: usize = 50;
/// What git said of a run's work is asked again after this long, though nothing is seen to have changed.
const WORK_LASTS: Duration = Duration::from_secs(300);
/// A longer run's plan is not read just to see whether it is a landing.
const LONGEST_LANDING: usize = 1000;

pub struct Glance {
    /// With only the steps that bear on what it needs and on what can be done with it.
    pub status: Status,
    pub steps: usize,
    pub done: usize,
}

pub fn is_unfinished_agent(step: &StepStatus) -> bool {
    step.agent.is_some()
        && matches!(step.status, StepState::Pending | StepState::Queued | StepState::Running | StepState::Paused)
}

pub fn has_changes(step: &StepStatus) -> bool {
    step.worktree.as_ref().is_some_and(|tree| tree.reference.is_some())
}

/// Shows every step to `visit` as it passes.
pub fn glance(run: &RunDir, mut visit: impl FnMut(&StepStatus)) -> Glance {
    let (mut steps, mut done, mut kept) = (0, 0, [0; 8]);
    let mut keep = |step: &StepStatus| {
        visit(step);
        steps += 1;
        done += usize::from(step.status == StepState::Complete);
        let ways = [
            has_changes(step) && step.status == StepState::Complete,
            has_changes(step),
            step.activity_state == Some(ActivityState::NeedsAttention),
            step.status == StepState::Failed,
            step.question.is_some() || step.approve.is_some() && step.status == StepState::Paused,
            step.agent.is_some() && step.status == StepState::Running,
            is_unfinished_agent(step),
            step.session_id.is_some(),
        ];
        let room = kept.iter_mut().zip(ways).find(|(count, applies)| *applies && **count < NOTABLE);
        room.map(|(count, _)| *count += 1).is_some()
    };
    let mut status = run.skim_status(&mut keep).unwrap_or_else(|| {
        let mut rebuilt = status::observed(run);
        rebuilt.steps.retain(&mut keep);
        rebuilt
    });
    status.superseded_by = run.superseded_by();
    Glance { status, steps, done }
}

/// It should have a supervisor and has had none for a while.
pub fn is_stale(run: &RunDir, status: &Status) -> bool {
    status.state == State::Running && status.last_update + 2000 < runner::now() && !run.is_supervised().unwrap_or(true)
}

/// What [`morning`](morning::morning) finds, kept from one look to the next.
#[derive(Default)]
pub struct Survey(HashMap<RunId, Known>);

struct Known {
    stamps: [Option<Stamp>; 2],
    /// It is one, and has failed.
    is_landing: bool,
    /// `None` for a run that is over and needs nobody.
    glance: Option<Arc<Glance>>,
    /// With when that was found, and the stamp of its checkout's HEAD then.
    work: Option<(Option<Arc<Work>>, Instant, Option<Stamp>)>,
}

#[derive(Default)]
pub struct Found {
    /// By need, and then oldest first.
    pub needy: Vec<(Need, Arc<Glance>, Option<Arc<Work>>)>,
    pub more_needy: usize,
    pub going: Vec<Arc<Glance>>,
    pub more_going: usize,
}

impl Survey {
    pub fn look(&mut self, context: &Context) -> Result<Found> {
        let (home, since) = (&context.home, runner::now().saturating_sub(LATELY));
        let (mut before, mut found) = (std::mem::take(&mut self.0), Found::default());
        let newest = home.history().newest().take(NEWEST).map(|(id, _)| id);
        for id in newest.chain(home.active()?) {
            let run = home.run(&id);
            let stamps = [Stamp::of(run.path()), run.status_stamp()];
            if stamps[0].is_none() || self.0.contains_key(&id) {
                continue;
            }
            let known =
                before.remove(&id).filter(|known| known.stamps == stamps).unwrap_or_else(|| Known::of(&run, stamps));
            let known = self.0.entry(id).or_insert(known);
            let Some(glance) = known.glance.clone().filter(|it| it.status.ended_at.is_none_or(|at| at >= since)) else {
                continue;
            };
            match morning::need(home, &glance.status) {
                None if glance.status.state.has_ended() => {}
                None => found.going.push(glance),
                // Whether a landing is settled depends on other runs.
                Some(Need::Repair) if known.is_landing && morning::is_settled(&run, &glance.status) => {}
                Some(need) if found.needy.iter().filter(|(other, ..)| *other == need).count() == SHOWN => {
                    found.more_needy += 1
                }
                Some(need) => match known.work(context, &run, &glance.status) {
                    None if need == Need::Landing => {}
                    work => found.needy.push((need, glance, work)),
                },
            }
        }
        // The runs of one list have the same time, and are to stay in its order.
        found.needy.reverse();
        found.needy.sort_by_key(|(need, glance, _)| (*need, glance.status.started_at));
        found.going.reverse();
        found.going.sort_by_key(|glance| (glance.status.state != State::Running, glance.status.started_at));
        found.more_going = found.going.len().saturating_sub(GOING_SHOWN);
        found.going.truncate(GOING_SHOWN);
        Ok(found)
    }
}

impl Known {
    fn of(run: &RunDir, stamps: [Option<Stamp>; 2]) -> Known {
        let mut glance = glance(run, |_| {});
        glance.status.runtimes.clear();
        let status = &glance.status;
        let is_settled = || status.state == State::Complete && morning::is_settled(run, status);
        let is_landing = status.state == State::Failed
            && glance.steps <= LONGEST_LANDING
            && run.plan().is_ok_and(|plan| plan.workflow.is_landing());
        // Its heir may yet be cancelled.
        let could_need = status.superseded_by.is_some() || morning::need(run.home(), status).is_some();
        let is_over = status.state.has_ended()
            && (!could_need || matches!(status.parent, Some(Parent::Run { .. })) || is_settled());
        Known { stamps, is_landing, glance: (!is_over).then(|| glance.into()), work: None }
    }

    fn work(&mut self, context: &Context, run: &RunDir, status: &Status) -> Option<Arc<Work>> {
        if !status.steps.iter().any(has_changes) {
            return None;
        }
        let dirs = work_dirs(&status.cwd);
        let head = Stamp::of(&dirs.get(1).map_or_else(|| dirs[0].join(".git"), Clone::clone).join("logs/HEAD"));
        self.work.take_if(|(_, at, seen)| at.elapsed() > WORK_LASTS || *seen != head);
        self.work.get_or_insert_with(|| (morning::work(context, run).map(Arc::new), Instant::now(), head)).0.clone()
    }
}
