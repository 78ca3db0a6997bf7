//! Finds the project's file that holds for a caller.

pub mod listing;
pub mod trust;

use std::path::{Path, PathBuf};

use runner::sandbox::real;

use crate::model::error::{Error, Result};
use crate::model::plan::Plan;
use crate::model::spec::Origin;
use crate::ops::{Context, Defaults};
use crate::settings::Settings;
use crate::settings::project::{FILE, Key, Project, Surroundings};
use crate::worktree::checkout;

/// The project of a run that is to work in `cwd`, and the refusal of it if its file is not trusted.
pub fn for_submit(
    context: &Context,
    settings: &Settings,
    origin: &Origin,
    cwd: &Path,
) -> Result<(Project, Option<Error>)> {
    // A misfire must be submitted whatever refused the firing, and a runtime's trial is of no project.
    if matches!(origin, Origin::Misfire(_) | Origin::Trial) {
        return Ok((Project::default(), None));
    }
    if let Some(plan) = plan_above(context, matches!(origin, Origin::Repair(_)), cwd)? {
        return Ok((Project { rules: plan.project, file: None }, None));
    }
    let top = checkout::project(cwd);
    let project = read(context, settings, top)?;
    let refusal = trust::state(context, top, &project)?.refusal(top);
    Ok((project, refusal))
}

/// The plan whose project a run in `cwd` takes. A step may have changed the file, and so may the user since they left.
fn plan_above(context: &Context, is_repair: bool, cwd: &Path) -> Result<Option<Plan>> {
    let own = context.own_run().filter(|(_, step)| step.is_some()).map(|(run, _)| run.plan()).transpose()?;
    // A confined caller's directory may be anything that it has made, so nothing is read there.
    if is_repair || context.bounds.is_some() {
        return own.map(Some).ok_or_else(|| Error::new("this step's run was removed"));
    }
    if let Some(owner) = context.home.tree_owner(cwd) {
        return Ok(Some(owner.plan()?));
    }
    let is_of_same_repository = |plan: &Plan| {
        let of_trees = plan.worktrees.as_ref().map(|trees| real(&trees.git_dir));
        of_trees.unwrap_or_else(|| repository(checkout::project(&plan.workflow.cwd)))
            == repository(checkout::project(cwd))
    };
    Ok(own.filter(is_of_same_repository))
}

/// The file of the checkout at `top`, whether or not it is trusted.
pub fn read(context: &Context, settings: &Settings, top: &Path) -> Result<Project> {
    // Some keep their own settings in ~/.cohort.
    if real(&top.join(FILE)) == real(&context.settings_file) {
        return Ok(Project::default());
    }
    let project = Project::load(&Surroundings { top, user: settings, home: context.variable("HOME") })?;
    if let Some(reviewer) = &project.rules.review {
        let defaults = Defaults::default();
        let found = context.compiler(settings, &defaults, top.to_owned()).check_agent(reviewer);
        found.map_err(|error| project.place(Key::Review, error))?;
    }
    Ok(project)
}

/// What a checkout shares with its linked worktrees. A folder that is no repository has its own.
fn repository(top: &Path) -> PathBuf {
    real(&checkout::common_dir(top))
}
