//! All that needs a person, in the order in which it is reviewed.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::judge::actions;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::model::task::Task;
use crate::ops::Context;
use crate::ops::query::overview::{Group, Overview, Section};
use crate::ops::submit::landing;
use crate::store::Home;
use crate::worktree::{Git, checkout};

/// Concerns come first. What is blocked, proposed or at work needs nobody.
const ORDER: [Section; 6] =
    [Section::NeedsReview, Section::LeftOut, Section::Waiting, Section::Failed, Section::Empty, Section::Ready];

/// Whether the runs of this section are in the queue.
pub fn has(section: Section) -> bool {
    ORDER.contains(&section)
}

/// The overview's groups that are in the queue, less the work that is being landed.
pub fn of(context: &Context, overview: Overview, landings: &mut Landings) -> Result<Vec<Group>> {
    landings.refresh(&context.home)?;
    let mut groups: Vec<Group> = overview.groups.into_iter().filter(|group| has(group.section)).collect();
    groups.sort_by_key(|group| ORDER.iter().position(|section| *section == group.section));
    let rows = groups.iter().flat_map(|group| &group.rows);
    let listed: HashSet<RunId> = rows.map(|row| row.summary.status.run_id.clone()).collect();
    // A continuation that has failed with nothing changed is told of in the item of its work.
    let is_told_by_head = |status: &Status| {
        let head = actions::subject(status);
        *head != status.run_id && listed.contains(head)
    };
    for group in &mut groups {
        group
            .rows
            .retain(|row| landings.holding(&row.summary.status).is_none() && !is_told_by_head(&row.summary.status));
        group.rows.sort_by_key(|row| row.summary.status.work.as_ref().is_some_and(|work| work.verified));
    }
    groups.retain(|group| !group.rows.is_empty());
    Ok(groups)
}

/// The work that each active run lands. An automatic landing only watches its work, and is not among them.
#[derive(Default)]
pub struct Landings {
    known: HashMap<RunId, Vec<RunId>>,
    by_work: HashMap<RunId, RunId>,
}

impl Landings {
    pub fn refresh(&mut self, home: &Home) -> Result<()> {
        let mut before = std::mem::take(&mut self.known);
        self.by_work.clear();
        for id in home.active()? {
            let run = home.run(&id);
            let read = || run.plan_as_submitted().ok().map(|plan| landed_by(&plan));
            let Some(works) = before.remove(&id).or_else(read) else { continue };
            if !works.is_empty() && run.state().is_some_and(|state| !state.is_at_rest()) {
                self.by_work.extend(works.iter().map(|work| (work.clone(), id.clone())));
            }
            self.known.insert(id, works);
        }
        Ok(())
    }

    /// The landing that has a run's work. While the run is at work, that only waits for it.
    pub fn holding(&self, status: &Status) -> Option<&RunId> {
        self.by_work.get(&status.work.as_ref().filter(|_| status.state.has_ended())?.id)
    }
}

fn landed_by(plan: &Plan) -> Vec<RunId> {
    let steps = plan.workflow.tasks().into_iter().filter_map(Task::land);
    steps.filter(|land| land.automatic.is_none()).map(|land| land.work_id().clone()).collect()
}

/// Finds the branch that accepted work lands on, and asks git once for each checkout and branch.
#[derive(Default)]
pub struct Branches(HashMap<(PathBuf, Option<String>), Option<String>>);

impl Branches {
    /// The one that the work was to land on or began on, or if that is no local branch the checkout's.
    pub fn of(&mut self, context: &Context, plan: &Plan) -> Option<String> {
        let trees = plan.worktrees.as_ref()?;
        let own = plan.work.landing.as_ref().map(|landing| &landing.onto).or(plan.work.branch.as_ref());
        let find = || {
            let git = Git::in_checkout(&context.environ, trees);
            let exists = |name: &&String| landing::tip(&git, name).is_ok_and(|tip| tip.is_some());
            own.filter(exists).cloned().or_else(|| checkout::branch(&git))
        };
        self.0.entry((trees.checkout.clone(), own.cloned())).or_insert_with(find).clone()
    }
}
