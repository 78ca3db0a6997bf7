//! Makes the commits that bring a request's branch up to date: with the work, its task's tick, and its base.

use super::Proposer;
use super::refusal::{Conflict, Refusal};
use super::start::Start;
use super::unpushed::{self, Unpushed};
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::span::Change;
use crate::model::text;
use crate::model::tick::TaskTrailer;
use crate::model::work::Published;
use crate::ops::deliver::land::prepared::{self, Update};
use crate::ops::deliver::{branch, new_branch};
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{Git, tasks};

impl Proposer<'_> {
    /// Has the last commit of `line` after `base` tick the work's task and name it, as a landing's does.
    pub(super) fn tick(&self, line: &mut Line, base: &str, message: &str) -> Result<()> {
        // The checkout has the attributes that say how the file is stored.
        let git = &self.changes.git_in_checkout(self.context);
        let plan = self.engine.plan();
        let Some(task) = &plan.work.task else { return Ok(()) };
        let tree = match plan.task_file().zip(plan.locator()) {
            Some((file, locator)) => tasks::tick(git, &line.tip, &file.path, &[locator])?,
            None => git.tree_of(&line.tip)?,
        };
        if line.tip == base && tree == git.tree_of(base)? {
            return Ok(());
        }
        line.amend(base, &tree, Some(&TaskTrailer::of(task, &self.redactor)), message).map_err(branch::uncommittable)
    }

    /// A repair may have left a conflict as it was given, and no check need notice that.
    pub(super) fn refuse_markers(&self, line: &Line) -> Result<()> {
        let marked = line.marked(&line.start)?;
        if marked.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("nothing was pushed: the work has conflict markers in {}", text::paths(&marked)))
            .hint(hint![Verb::Continue.on(self.run.id()), " gives its agent another turn"]))
    }

    /// `tip`, with a merge commit that brings in what the base has gained.
    pub(super) fn with_base(
        &self,
        git: &Git,
        line: &Line,
        tip: &str,
        change: &Change,
        message: &str,
    ) -> Result<String> {
        if git.is_ancestor(&change.to, tip)? {
            return Ok(tip.to_owned());
        }
        let mut merged = line.clone().onto(tip);
        let combined = merged.combine(std::slice::from_ref(change), self.engine.plan().locator())?;
        if !combined.conflicts.is_empty() {
            return Err(self.conflict(Entangled(combined.conflicts), "its base's changes"));
        }
        merged.add_merge(&combined.tree, &change.to, message).map_err(branch::uncommittable)?;
        self.tick(&mut merged, tip, message)?;
        Ok(merged.tip)
    }

    /// The branch that the request goes into, if that is known.
    pub(super) fn base(&self) -> Option<String> {
        let known = self
            .earlier
            .as_ref()
            .and_then(|it| it.base.as_ref())
            .or(self.start.as_ref().and_then(|it| it.base.as_ref()));
        self.options.onto.as_ref().or(known).cloned().or_else(|| self.destination.usual_base())
    }

    /// The last commit of the base that `tip` has, if the work of `line` started before that. What the base has done to
    /// the tests since is not the work's doing.
    pub(super) fn later_base(&self, git: &Git, line: &Line, tip: &str) -> Option<String> {
        let shared = git.merge_base(&self.destination.tip_of_base(&self.base()?).ok()?, tip)?;
        (!git.is_ancestor(&shared, &line.start).ok()?).then_some(shared)
    }

    /// For `changes` that do not merge with the tip of `line`.
    fn conflict_refusal(&self, line: &Line, changes: &[Change], is_of_branch: bool, files: Entangled) -> Refusal {
        let error =
            self.conflict(files, if is_of_branch { "the branch's other commits" } else { "its base's changes" });
        let files = line.combine(changes, self.engine.plan().locator()).ok();
        let conflict = files.map(|files| Conflict { onto: line.tip.clone(), is_of_branch, files });
        Refusal { error, conflict: conflict.map(Box::new) }
    }

    pub(super) fn conflict(&self, Entangled(files): Entangled, whose: &str) -> Error {
        Error::new(format!("the work conflicts with {whose} to {}", text::paths(&files)))
            .hint(hint![Verb::Apply.on(self.run.id()), " brings it into your files"])
    }

    /// The commits that bring the work of `line` to the branch, whose local `tip` is absent if that does not exist.
    /// `None` if the branch is to be `line` itself.
    pub(super) fn update_of(
        &self,
        git: &Git,
        line: &Line,
        message: &str,
        tip: Option<&str>,
        below: Option<&Unpushed>,
    ) -> Result<Option<Update>, Refusal> {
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
        if let Some((pushed, has)) = others {
            return self.on_top(git, line, message, &pushed, &has).map(Some);
        }
        match (tip, earlier, &self.start) {
            (Some(tip), Some(earlier), _) => self.on_top(git, line, message, tip, &earlier.committed()).map(Some),
            (Some(tip), None, Some(start)) if !is_made && !git.is_ancestor(&start.commit, tip)? => {
                Err(Error::new(format!("the branch {name} exists, and does not start from the request's base"))
                    .hint("name another with --branch NAME, or delete it")
                    .into())
            }
            (Some(_), None, _) => {
                Ok(new_branch::made_before(git, self.run, line, name)?.map(|tip| Update { from: tip.clone(), to: tip }))
            }
            (None, _, Some(start)) => self.on_start(line, message, start).map(Some),
            (None, _, None) => Ok(None),
        }
    }

    /// The commits of that part of the work which `start` lacks.
    fn on_start(&self, line: &Line, message: &str, start: &Start) -> Result<Update, Refusal> {
        let empty = line.clone().onto(&start.commit).after_hook_edits(start.hook_edits.clone());
        let is_merged =
            |earlier: &[Change]| Ok::<_, Error>(earlier.iter().any(|it| start.merged_ends.contains(&it.to)));
        let spans = self.changes.units.iter().map(|unit| unit.new_to(is_merged)).collect::<Result<Vec<_>>>()?.concat();
        let mut own = empty.clone();
        for span in &spans {
            let added = own.add(span, message).map_err(branch::uncommittable)?;
            added.map_err(|files| self.conflict_refusal(&empty, &spans, false, files))?;
        }
        if own.tip == start.commit {
            return Err(Error::new("nothing was pushed: its base has all of the work already")
                .hint(hint![Verb::Dismiss.on(self.run.id()), " takes it out of view"])
                .into());
        }
        self.tick(&mut own, &start.commit, message)?;
        Ok(Update { from: start.commit.clone(), to: own.tip })
    }

    /// The remote's tip of the branch, if others have changed that, and the work as far as it has it.
    fn pushed_by_others(&self, git: &Git, tip: Option<&str>) -> Result<Option<(String, Published)>> {
        let Some(earlier) = &self.earlier else { return Ok(None) };
        let Some(pushed) = self.destination.remote.tip(&self.branch)? else { return Ok(None) };
        let has_last = earlier.commit.as_ref().is_some_and(|last| git.is_ancestor(last, &pushed).unwrap_or(false));
        // To push on top of the local branch would then bring back what somebody has taken off.
        let was_reset = earlier.is_published && earlier.commit.is_some() && !has_last;
        if !was_reset && tip.map_or(Ok(false), |tip| git.is_ancestor(&pushed, tip))? {
            return Ok(None);
        }
        // Otherwise the last push was rejected, or somebody has rebased the branch.
        Ok(if has_last { Some(earlier.committed()) } else { earlier.published() }.map(|has| (pushed, has)))
    }

    /// One commit on `tip`, with what the work of `line` has gained since it was as the branch `has` it.
    fn on_top(&self, git: &Git, line: &Line, message: &str, tip: &str, has: &Published) -> Result<Update, Refusal> {
        let own = self.engine.plan().work.from_request.as_ref();
        let (since, merges) = match (own, &has.from_request) {
            (Some(own), earlier) if Some(own) != earlier.as_ref() => (git.tree_of(&own.tip)?, own.merges.as_ref()),
            // A rerun lacks what the repairs had taken over from other people, and must not undo that.
            (None, Some(earlier)) => (earlier.own_tree.clone(), None),
            _ => (has.tree.clone(), None),
        };
        let hook_edits = self.earlier.iter().flat_map(|earlier| earlier.hook_edits.clone()).collect();
        let before = line.clone().onto(tip).after_hook_edits(hook_edits);
        let gained = before.between(&since, &git.tree_of(&line.tip)?)?;
        let mut on_top = before.clone();
        let added = on_top.add_change(&gained, message).map_err(branch::uncommittable)?;
        added.map_err(|files| self.conflict_refusal(&before, &[gained], true, files))?;
        if let Some(base) = merges
            && !git.is_ancestor(base, tip)?
        {
            let tree = git.tree_of(&on_top.tip)?;
            on_top = before;
            on_top.add_merge(&tree, base, message).map_err(branch::uncommittable)?;
        }
        if on_top.tip != tip {
            self.tick(&mut on_top, tip, message)?;
        }
        Ok(Update { from: tip.to_owned(), to: on_top.tip })
    }
}
