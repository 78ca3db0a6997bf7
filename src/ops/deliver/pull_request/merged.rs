//! Records that the pull request of a piece of work has been merged.

use runner::crash;

use super::destination::Destination;
use crate::forge::PullRequest;
use crate::model::backlog::Tick;
use crate::model::error::Result;
use crate::model::plan::Plan;
use crate::model::span::{self, Change};
use crate::model::tick::DueTick;
use crate::model::work::{Merge, WorkRecord};
use crate::ops::Context;
use crate::reconcile;
use crate::store::StoredWork;
use crate::worktree::land::ticks;
use crate::worktree::{self, Git, tasks};

/// The work below that of `plan` whose request has the branch `base`.
pub fn work_with_branch(context: &Context, plan: &Plan, base: Option<&String>) -> Option<StoredWork> {
    let has_it = |record: &WorkRecord| {
        let mut branches = record.proposal.iter().map(|it| &it.branch).chain(record.merged.iter().map(|it| &it.branch));
        branches.any(|branch| Some(branch) == base)
    };
    let mut below = plan.work.below.iter().filter_map(|run| context.home.work(&run.work).ok());
    below.find(|work| has_it(&work.record))
}

/// What it means for `work` that its `request` is merged.
///
/// Work that is merged into the branch of the work below it is not done, since that may never be merged with it.
pub fn merge_of(context: &Context, work: &StoredWork, request: &PullRequest) -> Result<Option<Merge>> {
    let Some(proposal) = &work.record.proposal else { return Ok(None) };
    let head = work.head_run().map(|head| head.load()).transpose()?;
    let pushed = proposal.pushed_to(&request.head_ref_oid).map(|pushed| pushed.ends);
    let done = head.filter(|head| {
        let is_whole = head.state().has_ended() && pushed == Some(span::ends(&head.complete_units()));
        is_whole && work_with_branch(context, head.plan(), request.base_ref_name.as_ref()).is_none()
    });
    Ok(Some(Merge {
        url: request.url.clone(),
        branch: proposal.branch.clone(),
        head: request.head_ref_oid.clone(),
        base: request.base_ref_name.clone(),
        commit: request.merged_as().to_owned(),
        run: done.map(|head| head.plan().run_id.clone()),
        is_altered: false,
    }))
}

/// As [`record`]. It first fetches the merge, since the tasks that wait for the work start from that.
pub fn fetch_and_record(
    context: &Context,
    work: &StoredWork,
    mut merge: Merge,
    git: &Git,
    destination: &Destination,
) -> Result<Vec<String>> {
    let base = merge.base.as_ref().filter(|base| destination.has_base(base));
    let failure = base.and_then(|base| destination.tip_of_base(base).err());
    let pushed = work.record.proposal.as_ref().and_then(|proposal| proposal.pushed_to(&merge.head)?.commit);
    if let Some(to) = pushed.filter(|pushed| merge.run.is_some() && *pushed != merge.head)
        && let Some(from) = git.merge_base(&to, &merge.commit)
    {
        merge.is_altered = !worktree::has_whole(git, &merge.commit, &[Change { from, to, files: 0 }])?;
    }
    let mut notes = Vec::from_iter(merge.is_altered.then(|| format!("{} is merged{}", merge.url, merge.caveat())));
    notes.extend(record(context, work, merge)?);
    notes.extend(failure.map(|error| error.to_string()));
    Ok(notes)
}

/// Returns what the user should know.
pub fn record(context: &Context, work: &StoredWork, merge: Merge) -> Result<Vec<String>> {
    let done = merge.run.as_ref().map(|run| context.home.run(run).plan()).transpose()?;
    let notes = done.map(|plan| tick_untracked(context, &plan)).transpose()?.unwrap_or_default();
    let mark = |record: &mut WorkRecord| {
        if let Some(proposal) = record.proposal.as_mut().filter(|it| Some(&**it) == work.record.proposal.as_ref()) {
            match merge.run {
                Some(_) => proposal.note_merged(&merge.head),
                None => proposal.is_merged = false,
            }
        }
        record.note_open();
        record.merged = Some(merge);
    };
    crash::around("pr.merged", || context.home.update_work(&work.id, mark))?;
    reconcile::wake_work_waiters(&context.home, &work.id)?;
    Ok(notes)
}

/// A file that git tracks gets its tick with the request's commit.
fn tick_untracked(context: &Context, plan: &Plan) -> Result<Vec<String>> {
    let Some(submitted) = plan.submitted_task() else { return Ok(Vec::new()) };
    let Some(Tick::Edit { file, locator }) = submitted.task.tick.clone() else { return Ok(Vec::new()) };
    let git = Git::new(&context.environ, &submitted.checkout);
    if submitted.file().is_some_and(|own| tasks::is_tracked(&git, &own.path).unwrap_or(true)) {
        return Ok(Vec::new());
    }
    Ok(ticks::deliver(&[DueTick { path: None, untracked: Some(file), locator }], None)?)
}
