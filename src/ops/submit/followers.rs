//! The followers that `run --pr` submits with its tasks, and the commit that those tasks start from.

use std::path::PathBuf;

use crate::forge::Gh;
use crate::model::error::{Error, Result};
use crate::model::follow::{Follow, USUAL_RETRIES};
use crate::model::hint::hint;
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::plan::{Plan, Workflow, Worktrees};
use crate::model::spec::Options;
use crate::model::task::{Call, Task};
use crate::model::text;
use crate::model::work::Work;
use crate::ops::Context;
use crate::ops::deliver::pull_request::destination::Destination;
use crate::worktree::Git;

pub const IF_UNATTENDED: &str = "a pull request is looked at only while a command shows or awaits its follower";

/// The one-step workflow that follows the work of `task`.
pub fn workflow(follow: Follow, task: &Plan, cwd: PathBuf) -> Workflow {
    let title = task.first_task().or(task.label.as_ref()).unwrap_or(&task.workflow.name);
    let name = format!("follow the pull request of {}: {}", follow.work, text::gist(title, 80));
    let step = Task { call: Call::Follow(Box::new(follow)), input: String::new(), options: Default::default() };
    Workflow::of_steps(name, cwd, vec![step.into()])
}

/// The plan of the follower `id` of the first run `task`. It comes after that in line.
pub fn plan(id: &RunId, task: &Plan, options: &Options) -> Plan {
    let follow = Follow {
        work: task.run_id.clone(),
        named: None,
        retries: options.defaults.retries.unwrap_or(USUAL_RETRIES),
        draft: false,
        branch: None,
        onto: None,
        commits: Default::default(),
    };
    let cwd = task.worktrees.as_ref().map_or(&task.workflow.cwd, |trees| &trees.checkout).clone();
    Plan { worktrees: None, confinement: None, ..task.helper(id.clone(), workflow(follow, task, cwd)) }
}

/// Where the base of the requests stands on GitHub.
pub struct Base {
    pub commit: String,
    /// Present if the checkout has commits that it lacks.
    pub note: Option<String>,
}

/// This also finds out, before any agent is paid, whether requests could be opened at all.
pub fn base(context: &Context, trees: &Worktrees, work: &Work, onto: Option<&String>) -> Result<Base> {
    let git = Git::new(&context.environ, &trees.checkout).for_user();
    let gh = Gh::find(&context.home, &context.environ, &trees.checkout)?;
    let destination = Destination::of(&git, &gh, work)?;
    let unknown =
        || Error::new("the base of the pull requests is not known").hint(hint!["name it with ", SpecOption::Onto]);
    let name = onto.cloned().or_else(|| destination.usual_base()).ok_or_else(unknown)?;
    let commit = destination.tip_of_base(&name)?;
    let is_ahead = onto.is_none() && !git.is_ancestor("HEAD", &commit)?;
    let note = is_ahead
        .then(|| format!("the work starts from {name} as GitHub has it, without the commits that only you have"));
    Ok(Base { commit, note })
}
