//! Puts the commits that `pr` is to push on the local branch.

use runner::crash;

use super::start::Start;
use super::unpushed::{self, Unpushed};
use super::{Proposer, Updated, template};
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::land::Checks;
use crate::model::span::Change;
use crate::model::work::Proposal;
use crate::model::{span, text};
use crate::ops::Context;
use crate::ops::deliver::land::prepared::{self, Accepted, Ending, Request, Update};
use crate::ops::deliver::{branch, new_branch, secrets, stack};
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{self, Git};

impl Proposer<'_> {
    /// Makes or moves the local branch, once the hooks and the checks have had their say. `None` if the work went back
    /// to its agent, and so has a new head.
    ///
    /// A continuation's work goes on top of the branch of the run before it, so that no push is ever forced.
    pub(super) fn update_branch(&self) -> Result<Option<Updated>> {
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
            });
        }
        let old_tip = git.resolve(&format!("refs/heads/{name}"))?;
        let update = self.update_of(&git, &line, &message, old_tip.as_deref(), unpushed.as_ref())?;
        let template = template::read(&git, self.start.as_ref().map_or(&line.start, |start| &start.commit))?;
        let pushed = self.destination.remote.lacks(update.as_ref().map_or(&line.tip, |update| &update.to), &[])?;
        secrets::refuse_leaks(context, run, &git, &self.redactor, &pushed)?;

        let goes_on = update.is_some();
        // A check may fail only for want of the commits that are left out, and then even a draft would mislead.
        let checks = if options.draft && unpushed.is_none() { Checks::Report } else { Checks::Require };
        let if_failed = unpushed
            .as_ref()
            .map(|it| hint![format!("it was checked without {}; ", it.description), it.advice.clone()]);
        let request = Request { run, changes, work: &line, update, branch: name, message: &message, checks, if_failed };
        let Ending::Accepted(accepted) = prepared::run(context, &request, &options.landing)? else { return Ok(None) };
        let failure = self.shortfall.as_ref().or(accepted.failure.as_ref());
        if let Some((request, failure)) = self.own_request(&accepted.commit)?.filter(|it| !it.is_draft).zip(failure) {
            let url = request.url;
            return Err(Error::new(format!("nothing was pushed: {url} is not a draft, and {failure}"))
                .hint(format!("mend the work, or make that a draft with `gh pr ready --undo {url}`")));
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

    fn conflict(&self, Entangled(files): Entangled, whose: &str) -> Error {
        Error::new(format!("the work conflicts with {whose} to {}", text::paths(&files)))
            .hint(hint![Verb::Apply.on(self.run.id()), " brings it into your files"])
    }

    /// The commits that bring the work of `line` to the branch, whose local `tip` is absent if that does not exist.
    /// `None` if the branch is to be `line` itself.
    fn update_of(
        &self,
        git: &Git,
        line: &Line,
        message: &str,
        tip: Option<&str>,
        below: Option<&Unpushed>,
    ) -> Result<Option<Update>> {
        let (name, remote) = (&self.branch, &self.destination.remote);
        // After a crash the branch may have moved, and the proposal not say so.
        let is_made = tip.map_or(Ok(false), |tip| prepared::was_accepted(git, self.run, line, tip))?;
        let earlier = self.earlier.as_ref().filter(|_| !is_made);
        // This fetches them, without which commits below them would seem unpushed.
        let others = self.pushed_by_others(git, tip)?;
        if let Some(tip) = tip {
            let made = earlier.map_or(Some(tip), |earlier| earlier.commit.as_deref());
            unpushed::refuse_on_branch(git, remote, name, tip, made, below)?;
        }
        if let Some((pushed, tree)) = others {
            return self.on_top(git, line, message, &pushed, &tree).map(Some);
        }
        match (tip, earlier, &self.start) {
            (Some(tip), Some(earlier), _) => self.on_top(git, line, message, tip, &earlier.tree).map(Some),
            (Some(tip), None, Some(start)) if !is_made && !git.is_ancestor(&start.commit, tip)? => {
                Err(Error::new(format!("the branch {name} exists, and does not start from the request's base"))
                    .hint("name another with --branch NAME, or delete it"))
            }
            (Some(_), None, _) => {
                Ok(new_branch::made_before(git, self.run, line, name)?.map(|tip| Update { from: tip.clone(), to: tip }))
            }
            (None, _, Some(start)) => self.on_start(line, message, start).map(Some),
            (None, _, None) => Ok(None),
        }
    }

    /// The commits of that part of the work which `start` lacks.
    fn on_start(&self, line: &Line, message: &str, start: &Start) -> Result<Update> {
        let mut own = line.clone().onto(&start.commit).after_hook_edits(start.hook_edits.clone());
        let is_merged =
            |earlier: &[Change]| Ok::<_, Error>(earlier.iter().any(|it| start.merged_ends.contains(&it.to)));
        for unit in &self.changes.units {
            for span in unit.new_to(is_merged)? {
                let added = own.add(&span, message).map_err(branch::uncommittable)?;
                added.map_err(|files| self.conflict(files, "its base's changes"))?;
            }
        }
        if own.tip == start.commit {
            return Err(Error::new("nothing was pushed: its base has all of the work already")
                .hint(hint![Verb::Dismiss.on(self.run.id()), " takes it out of view"]));
        }
        Ok(Update { from: start.commit.clone(), to: own.tip })
    }

    /// The remote's tip of the branch, if the local one lacks that, and the git tree of the work as far as it has it.
    fn pushed_by_others(&self, git: &Git, tip: Option<&str>) -> Result<Option<(String, String)>> {
        let Some(earlier) = &self.earlier else { return Ok(None) };
        let Some(pushed) = self.destination.remote.tip(&self.branch)? else { return Ok(None) };
        if tip.map_or(Ok(false), |tip| git.is_ancestor(&pushed, tip))? {
            return Ok(None);
        }
        let has_last = earlier.commit.as_ref().is_some_and(|last| git.is_ancestor(last, &pushed).unwrap_or(false));
        // Otherwise the last push was rejected, or somebody has rebased the branch.
        Ok(if has_last { Some(earlier.tree.clone()) } else { earlier.published().map(|it| it.tree) }
            .map(|tree| (pushed, tree)))
    }

    /// One commit on `tip`, with what the work of `line` has changed since it was the git tree `since`.
    fn on_top(&self, git: &Git, line: &Line, message: &str, tip: &str, since: &str) -> Result<Update> {
        let hook_edits = self.earlier.iter().flat_map(|earlier| earlier.hook_edits.clone()).collect();
        let mut on_top = line.clone().onto(tip).after_hook_edits(hook_edits);
        let added = on_top.add_between(since, &git.tree_of(&line.tip)?, message).map_err(branch::uncommittable)?;
        added.map_err(|files| self.conflict(files, "the branch's other commits"))?;
        Ok(Update { from: tip.to_owned(), to: on_top.tip })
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
        let base = [
            self.options.onto.as_ref(),
            earlier.and_then(|it| it.base.as_ref()),
            start.and_then(|it| it.base.as_ref()),
        ];
        let base = base.into_iter().flatten().next();
        let merged_ends = start.map(|it| &it.merged_ends).or(earlier.map(|it| &it.merged_ends));
        Ok(Proposal {
            is_published: earlier.is_some_and(|earlier| earlier.is_published && earlier.ends == ends),
            earlier: earlier.and_then(Proposal::published),
            base: base.cloned().or_else(|| self.destination.usual_base()),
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

fn move_branch(context: &Context, git: &Git, name: &str, from: &str, to: &str) -> Result<()> {
    if git.resolve(&format!("refs/heads/{name}"))?.as_deref() != Some(from) {
        return Err(Error::new(format!("the branch {name} moved during the checks")).hint("repeat this command"));
    }
    if from != to {
        branch::sync(context, git)?;
        crash::around("pr.move", || git.for_user().run(&["branch", "--force", "--no-track", "--", name, to]))?;
        branch::sync(context, git)?;
    }
    Ok(())
}
