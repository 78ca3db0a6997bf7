//! Settles the files that a run starts from, once it has a slot and the work that it waits for is done.

use std::io;

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::task_at_start::TaskAtStart;
use super::tree_ops::{TreeOps, lasting, persist};
use crate::engine::Engine;
use crate::model::fact::Fact;
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::Plan;
use crate::model::span::{self, Change};
use crate::model::start::{LateStart, StartFrom, Started};
use crate::model::status::WorktreeStatus;
use crate::model::work::Dependency;
use crate::model::work::{Concern, ConcernKind, StackedRun};
use crate::model::{account, text};
use crate::runtime;
use crate::store::{RunDir, Standing};
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::landed::Branch;
use crate::worktree::{self, Git, Tree};

impl Supervisor<'_> {
    pub(super) fn settle_start(&mut self) -> io::Result<()> {
        let Some(start) = self.engine.pending_start().cloned() else { return Ok(()) };
        let plan = self.plan.clone();
        let ignores_dependencies = self.engine.ignores_dependencies();
        self.add_git_chore(Subject::Checkout, move |tree_ops| {
            let starter = Starter { tree_ops, plan: &plan, start: &start, ignores_dependencies };
            let settled = tree_ops.with_tree(&StepId::RUN, |tree| lasting(persist(|| starter.settle(tree))))?;
            Ok(Vec::from_iter(settled.unwrap_or_else(|error| {
                Some(Fact::Aborted(Fault::new(Reason::Dependency, format!("it could not start: {error}"))))
            })))
        })
    }
}

struct Starter<'a> {
    tree_ops: &'a TreeOps,
    plan: &'a Plan,
    start: &'a LateStart,
    ignores_dependencies: bool,
}

/// A complete run whose changes the new one starts with.
struct Below<'a> {
    dependency: &'a Dependency,
    run: RunDir,
    engine: Engine,
}

impl Starter<'_> {
    /// `None` if the run is cancelled instead.
    fn settle(&self, tree: &Tree) -> io::Result<Option<Fact>> {
        let home = self.tree_ops.run.home();
        let began = worktree::recently();
        let git =
            if tree.checkout.exists() { tree.repository.git.at(tree.checkout) } else { tree.repository.git.clone() };
        let reworded = match self.tree_ops.settle_task(&git, self.plan, self.start)? {
            TaskAtStart::AsSubmitted => None,
            TaskAtStart::Reworded(reworded) => Some(reworded),
            TaskAtStart::Dismissed => return Ok(None),
        };
        let mut landed = Vec::new();
        let mut complete = Vec::new();
        let mut merged = Vec::new();
        let mut is_done_by_hand = false;
        for dependency in &self.start.dependencies {
            match home.current_work(&dependency.work)?.standing(self.start.branch()) {
                Standing::Landed(landing) => landed.push((dependency, landing)),
                Standing::Merged(merge) => merged.push((dependency, merge.commit)),
                Standing::Complete(run) if self.start.branch().is_none() => {
                    complete.push(Below { dependency, engine: run.load()?, run })
                }
                Standing::DoneByHand => is_done_by_hand = true,
                Standing::Dropped => {}
                _ if self.ignores_dependencies => {}
                // It has gone on, or was dismissed, while this run waited for a slot.
                _ => return Ok(Some(Fact::Dependencies { are_met: false })),
            }
        }
        let mut started = match &self.start.from {
            StartFrom::Branch(branch) => {
                let tip = git.resolve(&format!("refs/heads/{branch}"))?;
                let base = tip.ok_or_else(|| io::Error::other(format!("the branch {branch} has been deleted")))?;
                Started { base, ..Started::default() }
            }
            StartFrom::MergedWork | StartFrom::NamedWork | StartFrom::Directory => {
                // What has landed or was done by hand since the submit is only on the branch.
                let branch = self.plan.work.branch.as_deref().filter(|_| is_done_by_hand || !landed.is_empty());
                let tip = branch.map(|name| git.resolve(&format!("{name}^{{commit}}"))).transpose()?.flatten();
                let tip = self.with_merges(&git, tip, &merged)?;
                self.stack(&git, tip, complete)?
            }
        };
        for (dependency, commit) in merged.iter().filter(|_| !self.ignores_dependencies) {
            if !git.is_ancestor(commit, &started.base)? {
                return Err(io::Error::other(format!(
                    "{} was merged as {}, which its files would lack; pull that, and resume this run",
                    dependency.name(),
                    text::short(commit),
                )));
            }
        }
        for (dependency, landing) in &landed {
            if (Branch { git: &git, name: landing.branch.as_deref(), tip: &started.base }).has_in_effect(landing)? {
                started.builds_on.push((*dependency).clone());
            } else if !self.ignores_dependencies {
                let id = self.tree_ops.run.id();
                return Err(io::Error::other(format!(
                    "{} has landed as {}, which its files would lack; `cohort resume {id} --ignore-dependencies` starts it regardless",
                    dependency.name(),
                    text::short(&landing.commit),
                )));
            }
        }
        let reference = WorktreeStatus::reference(self.tree_ops.run.id(), &StepId::RUN);
        crash::around("start.base", || tree.repository.publish(&reference, &started.base, began))?;
        Ok(Some(Fact::Started(Box::new(Started { reworded, ..started }))))
    }

    /// `tip`, or the latest commit as which a dependency was merged, if the run would otherwise start without that.
    fn with_merges(
        &self,
        git: &Git,
        mut tip: Option<String>,
        merged: &[(&Dependency, String)],
    ) -> io::Result<Option<String>> {
        for (_, commit) in merged {
            let is_lacking = !git.is_ancestor(commit, tip.as_ref().unwrap_or(&self.tree_ops.worktrees.base))?;
            if is_lacking && git.resolve(&format!("{commit}^{{commit}}"))?.is_some() {
                tip = Some(commit.clone());
            }
        }
        Ok(tip)
    }

    /// Makes commits of each piece of work below, once each, however many of the others hold it. They go on `tip`, or else
    /// on the commit that the run was submitted from.
    fn stack(&self, git: &Git, tip: Option<String>, mut all: Vec<Below>) -> io::Result<Started> {
        let own = Line::begin(git.clone(), self.plan.recorded_as(), &self.tree_ops.worktrees.base)?;
        let work = &self.plan.work;
        let mut started = Started {
            base: tip.clone().unwrap_or(own.start.clone()),
            stacked_on: work.stacked_on.clone(),
            stack_base: Some(work.stack_base.clone().or(tip).unwrap_or(own.start.clone())),
            below: work.below.clone(),
            ..Started::default()
        };
        let is_named = self.start.from == StartFrom::NamedWork;
        if !is_named {
            all.sort_by_key(|below| std::cmp::Reverse(below.engine.plan().work.below.len()));
        }
        for (index, below) in all.iter().enumerate() {
            let plan = below.engine.plan();
            let Some(trees) = plan.worktrees.as_ref().filter(|_| plan.workflow.has_trees()) else { continue };
            let line = Line::begin(git.clone(), plan.recorded_as(), &trees.base)?;
            let bottom = plan.work.stack_base.clone().unwrap_or(line.start.clone());
            // The first one's own base has the commits of all below it, so a long chain is not made again for each link.
            if index == 0 && (is_named || started.stack_base.as_ref() == Some(&bottom)) {
                started.base.clone_from(&line.start);
                started.stack_base = Some(bottom);
                started.below.clone_from(&plan.work.below);
            }
            self.add(git, &mut started, below, line)?;
        }
        if !is_named {
            started.base = own.onto(&started.base).for_backlog(self.plan.task_file()).with_uncommitted()?;
        }
        Ok(started)
    }

    fn add(&self, git: &Git, started: &mut Started, below: &Below, line: Line) -> io::Result<()> {
        let Below { dependency, run, engine } = below;
        let plan = engine.plan();
        let conflict = |Entangled(files)| {
            let name = dependency.name();
            io::Error::other(format!(
                "the work of {name} conflicts with its other starting files in {}",
                text::paths(&files)
            ))
        };
        let users_home = runtime::variable(&self.tree_ops.environ, "HOME");
        let redactor = run.home().redactor(plan, engine.secrets().and(&self.plan.secrets), users_home);
        let mut line = line.onto(&started.base).redacting(&redactor).for_backlog(plan.task_file());
        for lower in &plan.work.below {
            let Some(commits) = &lower.commits else { continue };
            if started.below.iter().any(|known| known.run == lower.run) {
                continue;
            }
            let before = line.tip.clone();
            let message = git.run(&["log", "-1", "--no-show-signature", "--format=%B", &commits.to])?;
            line.add_between(&git.tree_of(&commits.from)?, &git.tree_of(&commits.to)?, &message)?.map_err(conflict)?;
            let commits = Some(Change { from: before, to: line.tip.clone(), files: 0 });
            started.below.push(StackedRun { commits, ..lower.clone() });
        }

        let units = engine.complete_units();
        let ends = span::ends(&units);
        let before = line.tip.clone();
        let mut is_in_base = started.below.iter().any(|known| known.run == *run.id());
        for landed in run.work()?.record.landings.iter().filter(|landed| landed.ends == ends) {
            is_in_base |= git.is_ancestor(&landed.commit, &before)?;
        }
        let message = account::commit_message(plan, run.answer(plan).as_deref(), &redactor);
        let has = |earlier: &[Change]| {
            let ends_known = |last: &Change| started.below.iter().any(|known| known.ends.contains(&last.to));
            Ok::<_, io::Error>(earlier.last().is_some_and(ends_known))
        };
        if !is_in_base {
            for unit in &units {
                for change in unit.new_to(has)? {
                    line.add(&change, &message)?.map_err(conflict)?;
                }
            }
        }

        let mut under = plan.work.stacked_on.clone();
        if line.tip != before {
            under = vec![plan.work_id().clone()];
            let unfinished = engine.unfinished_steps(None).map(|steps| format!("{steps} did not complete"));
            let unfinished = plan.work.unfinished.clone().or(unfinished);
            let mut concerns = engine.concerns_for_review();
            concerns.extend(unfinished.map(|text| Concern::new(ConcernKind::Unfinished, text)));
            started.below.push(StackedRun {
                work: plan.work_id().clone(),
                run: run.id().clone(),
                submitted: plan.work.first.as_ref().map_or(plan.submitted, |first| first.submitted),
                branch: plan.work.branch.clone(),
                base: plan.worktrees.as_ref().map(|trees| trees.base.clone()).unwrap_or_default(),
                ends,
                concerns,
                commits: Some(Change { from: before, to: line.tip.clone(), files: 0 }),
            });
        }
        under.retain(|work| !started.stacked_on.contains(work));
        started.stacked_on.append(&mut under);
        started.secrets = started.secrets.and(engine.secrets());
        started.base = line.tip;
        Ok(())
    }
}
