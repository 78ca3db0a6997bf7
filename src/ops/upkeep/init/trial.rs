//! Tries a project's set-up and check in a worktree, as an ordinary run that is removed afterwards.

use std::path::Path;

use serde::Serialize;

use crate::engine::{Engine, TaskRun};
use crate::model::Millis;
use crate::model::error::{Error, Result};
use crate::model::id::Part;
use crate::model::outcome::State;
use crate::model::project::ProjectRules;
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::model::text;
use crate::model::work::ConcernKind;
use crate::ops::query::wait::{self, Until};
use crate::ops::submit::{self, Submitted};
use crate::ops::upkeep::housekeeping;
use crate::ops::{Context, Defaults};
use crate::store::{self, RunDir};
use crate::worktree::Git;

/// For a project that sets no timeout, so that a test runner that watches for changes does not hold `init` for ever.
const TIMEOUT: Millis = 30 * 60_000;
/// How much of the end of each log of a failed command is shown.
const LOG_SHOWN: u64 = 4 << 10;
/// `uv run` and `cargo test` bring these up to date, as their set-ups do.
const LOCK_FILES: [&str; 2] = ["uv.lock", "Cargo.lock"];

#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Trial {
    Passed {
        duration_ms: Millis,
    },
    SetupFailed {
        error: String,
        output: String,
    },
    CheckFailed {
        error: String,
        output: String,
    },
    /// Its run was refused, or ended for a reason that is not the commands'.
    Incomplete {
        error: String,
    },
}

pub fn start(context: &Context, top: &Path, rules: &ProjectRules) -> Result<Submitted> {
    let timeout = rules.defaults.timeout.or(Some(TIMEOUT));
    let defaults = Defaults { worktree: true, retries: Some(0), timeout, ..Defaults::default() };
    let options = Options {
        label: Some("init".into()),
        cwd: Some(top.into()),
        no_sync_work: true,
        defaults,
        ..Options::default()
    };
    let target = Target::Command(vec!["true".into()]);
    submit::submit_one(
        context,
        RunSpec { target, tasks: Tasks::Text(String::new()), options, origin: Origin::ProjectTrial },
    )
}

pub fn finish(context: &Context, run: &RunDir) -> Result<Trial> {
    let runs = std::slice::from_ref(run);
    let (status, _) =
        wait::wait(runs, Until::All, None, |_| {})?.pop().ok_or_else(|| Error::new("its run has gone"))?;
    let engine = run.load()?;
    let error = status.cause.error.clone().unwrap_or_else(|| format!("its run is {}", status.state));
    let last_job = engine.tasks().filter_map(|task| task.jobs().next_back()).next_back().map(|(job, _)| job);
    let output = last_job.map(|job| store::printed_by(&run.attempt(job), LOG_SHOWN, engine.secrets()));
    let output = output.unwrap_or_default();
    let trial = match (status.state, last_job.map(|job| job.part)) {
        (State::Complete, _) => obstacle_to_landing(context, &engine)?
            .unwrap_or(Trial::Passed { duration_ms: status.last_update.saturating_sub(status.started_at) }),
        (State::Failed, Some(Part::Setup)) => Trial::SetupFailed { error, output },
        (State::Failed, Some(Part::Verify)) => Trial::CheckFailed { error, output },
        _ => Trial::Incomplete { error },
    };
    housekeeping::remove(context, runs, housekeeping::Options { dry_run: false, force: true })?;
    Ok(trial)
}

/// A check that rewrites a tracked file passes in a run, and never in a landing. The set-up may have rewritten that
/// file first, which a landing undoes.
fn obstacle_to_landing(context: &Context, engine: &Engine) -> Result<Option<Trial>> {
    let mut concerns = engine.tasks().flat_map(TaskRun::check_concerns);
    if let Some(edits) = concerns.find(|concern| concern.kind == ConcernKind::Outdated) {
        return Ok(Some(Trial::CheckFailed { error: edits.text.clone(), output: String::new() }));
    }
    let Some(worktrees) = &engine.plan().worktrees else { return Ok(None) };
    let git = Git::new(&context.environ, &worktrees.checkout);
    for edits in engine.trees().filter_map(|(_, tree)| tree.setup_edits.as_ref()) {
        let mut files = git.differing(&edits.from, &edits.to)?;
        files.retain(|file| LOCK_FILES.iter().any(|name| file.ends_with(name)));
        if !files.is_empty() {
            let files = text::paths(&files);
            let error = format!("it rewrites {files}, which is out of date; run it in your checkout, and commit that");
            return Ok(Some(Trial::SetupFailed { error, output: String::new() }));
        }
    }
    Ok(None)
}
