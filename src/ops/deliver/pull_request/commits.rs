//! Puts the commits that `pr` is to push on the local branch.

use runner::crash;

use super::refusal::Refusal;
use super::unpushed::{self, Unpushed};
use super::{Proposer, Updated, template};
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::land::Checks;
use crate::model::span::Change;
use crate::model::work::Proposal;
use crate::model::{span, text};
use crate::ops::Context;
use crate::ops::deliver::land::prepared::{self, Accepted, Ending, Request};
use crate::ops::deliver::{branch, new_branch, secrets, stack};
use crate::worktree::branch::Line;
use crate::worktree::{self, Git, land, ref_lock};

impl Proposer<'_> {
    /// Makes or moves the local branch, once the hooks and the checks have had their say. `None` if the work went back
    /// to its agent, and so has a new head.
    ///
    /// A continuation's work goes on top of the branch of the run before it, so that no push is ever forced.
    pub(super) fn update_branch(&self) -> Result<Option<Updated>, Refusal> {
        let &Proposer { context, options, run, changes, branch: ref name, .. } = self;
        let git = changes.git(context);
        let plan = self.engine.plan();
        let message = branch::message(run, plan, &self.redactor, options.landing.commits.message.as_deref());
        let mut line = branch::begin(context, plan, changes, &self.redactor)?;
        for stacked in stack::up_to(context, run)? {
            unpushed::refuse_merged_in(context, &git, &self.destination.remote, &stacked)?;
        }
        let unpushed = Unpushed::leave_out(&git, &self.destination.remote, plan, &mut line)?;
        let uncommitted = line.left_out()?;
        if let Some(entangled) = branch::commit(&mut line, run, changes, &message)? {
            return Err(match unpushed {
                Some(unpushed) if !entangled.0.iter().all(|file| uncommitted.contains(file)) => {
                    unpushed.conflict(entangled)
                }
                Some(_) | None => self.conflict(entangled, "your uncommitted or other changes"),
            }
            .into());
        }
        let start = line.start.clone();
        self.tick(&mut line, &start, &message)?;
        self.refuse_markers(&line)?;
        let old_tip = git.resolve(&format!("refs/heads/{name}"))?;
        let mut update = self.update_of(&git, &line, &message, old_tip.as_deref(), unpushed.as_ref())?;
        if let Some((update, change)) = update.as_mut().zip(options.base_merge.as_ref()) {
            update.to = self.with_base(&git, &line, &update.to, change, &message)?;
        }
        let tests_from = update.as_ref().and_then(|update| self.later_base(&git, &line, &update.to));
        let template = template::read(&git, self.start.as_ref().map_or(&line.start, |start| &start.commit))?;
        let pushed = self.destination.remote.lacks(update.as_ref().map_or(&line.tip, |update| &update.to), &[])?;
        secrets::refuse_leaks(context, run, &git, &self.redactor, &pushed)?;

        let goes_on = update.is_some();
        // A check may fail only for want of the commits that are left out, and then even a draft would mislead.
        let checks = if options.draft && unpushed.is_none() { Checks::Report } else { Checks::Require };
        let if_failed = unpushed
            .as_ref()
            .map(|it| hint![format!("it was checked without {}; ", it.description), it.advice.clone()]);
        let request = Request {
            run,
            changes,
            work: &line,
            update,
            tests_from,
            branch: name,
            message: &message,
            checks,
            if_failed,
        };
        let Ending::Accepted(accepted) = prepared::run(context, &request, &options.landing)? else { return Ok(None) };
        let failure = self.shortfall.as_ref().or(accepted.failure.as_ref());
        let open = self.own_request(&accepted.commit)?;
        if open.is_none() {
            self.refuse_if_ended()?;
        }
        if let Some((request, failure)) = open.filter(|it| !it.is_draft).zip(failure) {
            let url = request.url;
            return Err(Error::new(format!("nothing was pushed: {url} is not a draft, and {failure}"))
                .hint(format!("mend the work, or make that a draft with `gh pr ready --undo {url}`"))
                .into());
        }
        let proposal = self.proposal(&git, &line, &accepted, goes_on)?;
        let work = [Change { from: line.start.clone(), to: line.tip.clone(), files: 0 }];
        let is_rewritten = old_tip.as_ref().is_some_and(|old| !git.is_ancestor(old, &accepted.commit).unwrap_or(true));
        let lacks_work = is_rewritten && !worktree::has_whole(&git, &accepted.commit, &work)?;
        line.tip.clone_from(&accepted.commit);
        match old_tip {
            None => new_branch::create(context, &git, &line, name)?,
            Some(old_tip) => move_branch(context, &git, name, &old_tip, &line.tip)?,
        }

        let mut warnings = accepted.notes.clone();
        warnings.extend(failure.map(|failure| format!("it is unverified: {failure}")));
        warnings.extend(
            lacks_work.then(|| format!("somebody has rewritten {name}, and has changed or dropped a part of the work")),
        );
        if !uncommitted.is_empty() {
            let files = text::paths(&uncommitted);
            warnings.push(format!("the run saw your uncommitted changes to {files}, and the branch lacks them"));
        }
        warnings
            .extend(unpushed.map(|it| format!("the work began on {}, and the branch is without them", it.description)));
        Ok(Some(Updated { proposal, accepted, template, warnings }))
    }

    /// `line` has the work alone, and `goes_on` says that the branch has commits besides.
    fn proposal(&self, git: &Git, line: &Line, accepted: &Accepted, goes_on: bool) -> Result<Proposal> {
        let earlier = self.earlier.as_ref();
        let tree = git.tree_of(&line.tip)?;
        let ends = span::ends(&self.changes.units);
        let commit = accepted.commit.clone();
        let mut hook_edits = match earlier {
            Some(earlier) if goes_on => earlier.hook_edits.clone(),
            Some(_) | None => Vec::new(),
        };
        hook_edits.extend(accepted.hook_edits.clone());
        // The branch may be one that `apply --branch` made, and then the hooks' edits are all that sets it apart.
        if git.tree_of(&commit)? != tree && earlier.is_none() && self.start.is_none() && hook_edits.is_empty() {
            hook_edits.push(Change { from: tree.clone(), to: commit.clone(), files: 0 });
        }
        let whole = Change { from: line.start.clone(), to: commit.clone(), files: 0 };
        let start = self.start.as_ref();
        let merged_ends = start.map(|it| &it.merged_ends).or(earlier.map(|it| &it.merged_ends));
        Ok(Proposal {
            is_published: earlier.is_some_and(|earlier| earlier.is_published && earlier.ends == ends),
            earlier: earlier.and_then(Proposal::published),
            base: self.base(),
            from_request: self.engine.plan().work.from_request.clone(),
            start: start.map(|it| it.commit.clone()).or_else(|| earlier?.start.clone()),
            unchecked_tip: None,
            is_merged: false,
            merged_ends: merged_ends.cloned().unwrap_or_default(),
            url: earlier.and_then(|earlier| earlier.url.clone()),
            as_edited: (!hook_edits.is_empty()).then_some(whole),
            branch: self.branch.clone(),
            commit: Some(commit),
            ends,
            tree,
            hook_edits,
        })
    }
}

/// A compare-and-swap, so that no commit of the user's is overwritten.
fn move_branch(context: &Context, git: &Git, name: &str, from: &str, to: &str) -> Result<()> {
    let reference = format!("refs/heads/{name}");
    ref_lock::drop_stale(git, &reference)?;
    let has_moved = || git.resolve(&reference).map(|tip| tip.as_deref() != Some(from));
    let moved = || Error::new(format!("the branch {name} moved during the checks")).hint("repeat this command");
    if from == to {
        return if has_moved()? { Err(moved()) } else { Ok(()) };
    }
    branch::sync(context, git)?;
    if let Some(top) = land::find_checkout(git, name)? {
        return Err(Error::new(format!("the branch {name} is checked out in {}", top.display()))
            .hint("switch to another branch there, and repeat this command"));
    }
    let update = ["update-ref", "-m", "cohort pr", &reference, to, from];
    match crash::around("pr.move", || git.for_user().run(&update)) {
        Ok(_) => branch::sync(context, git),
        Err(_) if has_moved()? => Err(moved()),
        Err(error) => Err(error.into()),
    }
}
