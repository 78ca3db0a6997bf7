//! What a submit checks of a branch that work is to land on, and the landing that `run --land` submits with its tasks.

use std::path::Path;

use runner::crash;

use super::tasks::NewTask;
use crate::model::backlog::Tick;
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::id::RunId;
use crate::model::land::{Automatic, Land};
use crate::model::option::SpecOption;
use crate::model::plan::{Plan, Workflow, Worktrees};
use crate::model::project::ProjectRules;
use crate::model::step::Step;
use crate::model::task::{self, Call, Task};
use crate::model::{text, units};
use crate::ops::Context;
use crate::ops::deliver::branch::{self, uncommittable};
use crate::worktree::{Git, land, ref_lock, version};

/// The status of a landing has a step for each task, and is written as each one lands.
const MOST_TASKS: usize = 2000;

/// The landing that the runs of a submit are to have.
pub struct Planned {
    pub id: RunId,
    pub onto: String,
    /// Where the branch stands, or is to be made.
    pub tip: String,
    is_new: bool,
}

/// The name of the branch that was `asked` for, or else of the current one.
pub fn branch(git: &Git, asked: Option<&str>) -> Result<String> {
    version::check(git).map_err(|error| Error::from(error).hint("install a current git"))?;
    match asked {
        Some(name) => branch::without_clash(git, name.trim_start_matches("refs/heads/")),
        None => land::current_branch(git)?.ok_or_else(|| {
            Error::new("HEAD is detached, so there is no branch to land on")
                .hint(hint!["switch to one, or name it with ", SpecOption::Onto])
        }),
    }
}

pub fn tip(git: &Git, branch: &str) -> Result<Option<String>> {
    Ok(git.run(&["show-ref", "--verify", "--hash", &format!("refs/heads/{branch}")]).ok())
}

pub fn require_landable(git: &Git, git_dir: &Path, onto: &str) -> Result<()> {
    land::find_checkout(&git.at_repository(git_dir), onto)?;
    git.for_user().run(&["var", "GIT_COMMITTER_IDENT"]).map(drop).map_err(uncommittable)
}

/// What was checked there could not be pushed, and what can be pushed would not have been checked.
pub fn refuse_behind_upstream(git: &Git, onto: &str) -> Result<()> {
    let Some(upstream) = land::upstream_ahead(git, onto)? else { return Ok(()) };
    let commits = units::count(upstream.ahead_by, "commit");
    Err(Error::new(format!(
        "{onto} is behind {} by {commits}, so what landed on it could not be pushed",
        upstream.name
    ))
    .hint(format!("run `git pull` on {onto} first")))
}

/// Refuses work that could never land, or be proposed, by itself.
pub fn require_check(workflow: &Workflow, project: &ProjectRules, tasks: usize) -> Result<()> {
    if tasks > MOST_TASKS {
        return Err(Error::new(format!("{tasks} tasks are past the limit of {MOST_TASKS} for one landing"))
            .hint(hint!["start some of them with ", SpecOption::Limit, ", and repeat the command"]));
    }
    if !workflow.has_trees() {
        return Err(Error::new("no step has a worktree, so there is nothing to land"));
    }
    let mut has_check = project.verify.is_some();
    let mut find = |task: &mut Task, is_until: bool| {
        has_check |= task.options.tree.is_some() && (is_until || task.options.verify.is_some());
    };
    workflow.chain.clone().iter_mut().for_each(|step| step.change_tasks(&mut find));
    if has_check {
        return Ok(());
    }
    Err(Error::new("work is landed or proposed by itself only once it is verified, and this has no check").hint(hint![
        "give one with ",
        SpecOption::Verify,
        ", or have `cohort init` find the project's"
    ]))
}

/// Without `bd`, a task of beads would land and stay open.
pub fn require_tracker(context: &Context, tasks: &[NewTask]) -> Result<()> {
    let mut ticks = tasks.iter().filter_map(|task| task.of_backlog.as_ref()?.tick.as_ref());
    let Some(Tick::Beads { dir, .. }) = ticks.next() else { return Ok(()) };
    runner::program::find("bd", &context.environ, dir).map(drop).map_err(|_| {
        Error::new("a task of beads is closed with `bd` once it has landed, and that is not on PATH")
            .hint("install beads, or add its folder to PATH")
    })
}

impl Planned {
    pub fn new(context: &Context, id: RunId, trees: &Worktrees, asked: Option<&str>) -> Result<Planned> {
        let git = Git::new(&context.environ, &trees.checkout);
        let onto = branch(&git, asked)?;
        if onto.starts_with('-')
            || onto == "HEAD"
            || git.run(&["check-ref-format", &format!("refs/heads/{onto}")]).is_err()
        {
            return Err(Error::new(format!("`{onto}` cannot name a branch")));
        }
        require_landable(&git, &trees.git_dir, &onto)?;
        let Some(tip) = tip(&git, &onto)? else {
            return Ok(Planned { id, onto, tip: git.run(&["rev-parse", "HEAD"])?, is_new: true });
        };
        refuse_behind_upstream(&git, &onto)?;
        Ok(Planned { id, onto, tip, is_new: false })
    }

    pub fn make_branch(&self, context: &Context, trees: &Worktrees) -> Result<()> {
        let git = Git::new(&context.environ, &trees.checkout);
        if self.is_new && tip(&git, &self.onto)?.is_none() {
            ref_lock::drop_stale(&git, &format!("refs/heads/{}", self.onto))?;
            crash::around("submit.branch", || {
                git.for_user().run(&["branch", "--no-track", "--", &self.onto, &self.tip])
            })?;
            crate::ops::deliver::branch::sync(context, &git.at_repository(&trees.git_dir))?;
        }
        Ok(())
    }

    /// The step that lands the work of `task`.
    pub fn step(&self, context: &Context, task: &Plan) -> Step {
        let steps = task.workflow.tasks();
        let land = Land {
            requests: None,
            run: task.run_id.clone(),
            work: None,
            onto: self.onto.clone(),
            verify: None,
            retries: steps.iter().rfind(|step| step.is_editing_agent()).map_or(0, |author| author.options.retries),
            exact: false,
            alone: false,
            only_verified: true,
            commits: Default::default(),
            prepared: None,
            automatic: Some(Automatic { settings: context.settings_file.to_string_lossy().as_ref().into() }),
        };
        let title = task.first_task().or(task.label.as_ref()).unwrap_or(&task.workflow.name);
        let options = task::Options {
            label: Some(format!("{} {}", task.run_id, text::gist(title, 80))),
            sandbox: task.confined().map(|confined| confined.sandbox),
            continue_on_error: true,
            ..Default::default()
        };
        // No step waits for the one before it.
        Step {
            needs: Some([].into()),
            ..Task { call: Call::Land(Box::new(land)), input: String::new(), options }.into()
        }
    }

    /// The plan of the landing. `first` is that of the first task, before which it has its place in line.
    pub fn plan(&self, first: &Plan, steps: Vec<Step>) -> Plan {
        let name = format!("land {} on {}", units::count(steps.len() as u64, "task"), self.onto);
        let workflow = Workflow::of_steps(name, first.workflow.cwd.clone(), steps);
        let trees = first.worktrees.clone();
        Plan {
            submitted: first.submitted - 2,
            worktrees: trees.map(|trees| super::worktrees::of(trees.checkout, trees.git_dir)),
            ..first.helper(self.id.clone(), workflow)
        }
    }
}
