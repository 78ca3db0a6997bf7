//! `cohort trust`: the user's word that a project's file, as it is now, may run commands in their name.

use std::path::{Path, PathBuf};

use runner::sandbox::real;
use serde::Serialize;

use super::listing::{self, Setting};
use super::{read, repository};
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::sandbox::{CHANNEL_VARIABLE, SANDBOX_VARIABLE};
use crate::ops::Context;
use crate::settings::Settings;
use crate::settings::project::{self, FILE, Project};
use crate::store::Trusted;
use crate::worktree::checkout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// There is no file, so there is nothing to trust.
    Needless,
    Given,
    Missing,
    /// It was given to other contents.
    Outdated,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub file: PathBuf,
    pub trusted: bool,
    /// Whether this call made any difference.
    pub changed: bool,
    /// All that the file sets.
    pub settings: Vec<Setting>,
}

impl Trust {
    /// Why nothing can be submitted from the checkout at `top`.
    pub fn refusal(self, top: &Path) -> Option<Error> {
        let why = match self {
            Trust::Needless | Trust::Given => return None,
            Trust::Missing => "is not trusted, and it can run commands as you",
            Trust::Outdated => "has changed since it was trusted",
        };
        let error = Error::new(format!("{} {why}", top.join(FILE).display()));
        Some(error.hint(hint!["once it has been read, ", Verb::Trust, " there accepts it"]))
    }
}

pub fn state(context: &Context, top: &Path, project: &Project) -> Result<Trust> {
    let Some(file) = &project.file else { return Ok(Trust::Needless) };
    let trusted = context.home.trusted(&repository(top)).map_err(|error| context.unusable(error))?;
    Ok(if trusted.has(&file.digest) {
        Trust::Given
    } else if trusted.files.is_empty() {
        Trust::Missing
    } else {
        Trust::Outdated
    })
}

pub fn give(context: &Context) -> Result<Report> {
    let top = users_checkout(context)?;
    let settings = context.settings()?;
    let project = read(context, &settings, &top)?;
    let Some(file) = &project.file else {
        return Err(
            Error::new(format!("there is no {} to trust", top.join(FILE).display())).hint("`cohort init` writes one")
        );
    };
    let changed = state(context, &top, &project)? != Trust::Given;
    record(context, &settings, &top, file.digest.clone())?;
    Ok(Report { file: file.path.clone(), trusted: true, changed, settings: listing::of_file(&project) })
}

/// It needs no file that can be read, and covers all of the repository's worktrees.
pub fn revoke(context: &Context) -> Result<Report> {
    let top = users_checkout(context)?;
    let repository = repository(&top);
    let changed = !context.home.trusted(&repository)?.files.is_empty();
    if changed {
        context.prepare_home()?;
        context.home.set_trusted(&context.home.lock_queue()?, &repository, &Trusted::default())?;
    }
    Ok(Report { file: top.join(FILE), trusted: false, changed, settings: Vec::new() })
}

/// Trusts the contents with this digest. Earlier contents stay trusted only while the worktree that had them still does.
pub fn record(context: &Context, settings: &Settings, top: &Path, digest: String) -> Result<()> {
    context.prepare_home()?;
    let repository = repository(top);
    let lock = context.home.lock_queue()?;
    let mut trusted = context.home.trusted(&repository)?;
    trusted.files.retain(|file, digest| {
        let text = project::text_of(Path::new(file), &settings.limits());
        text.ok().flatten().is_some_and(|text| project::digest_of(&text) == *digest)
    });
    trusted.files.insert(top.join(FILE).to_string_lossy().into_owned(), digest);
    Ok(context.home.set_trusted(&lock, &repository, &trusted)?)
}

/// The top of the caller's checkout, if the caller is a person in files of their own.
pub fn users_checkout(context: &Context) -> Result<PathBuf> {
    let marks = ["COHORT_RUN_ID", SANDBOX_VARIABLE, CHANNEL_VARIABLE];
    if context.bounds.is_some() || marks.iter().any(|name| context.variable(name).is_some()) {
        return Err(Error::new("a step of a run cannot decide what is trusted")
            .hint("that is for a person to do, in a terminal of their own"));
    }
    let cwd = real(context.cwd()?);
    if let Some(run) = context.home.tree_owner(&cwd) {
        let error = format!("this is a worktree of the run {}, and a project's file is never read from one", run.id());
        return Err(Error::new(error).hint("change to your own checkout"));
    }
    Ok(checkout::project(&cwd).to_owned())
}
