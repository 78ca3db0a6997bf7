//! Sends one short prompt through a runtime, as an ordinary run that is removed afterwards.

use std::path::Path;

use crate::model::Millis;
use crate::model::error::{Error, Result};
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::model::status::Status;
use crate::model::task::Permissions;
use crate::ops::query::wait::{self, Until};
use crate::ops::submit;
use crate::ops::upkeep::housekeeping;
use crate::ops::{Context, Defaults};
use crate::store::RunDir;

const PATIENCE: Millis = 60_000;

/// `dir` is empty, so that no project's instructions are paid for.
pub fn start(context: &Context, runtime: &str, dir: &Path) -> Result<RunDir> {
    let mut context = context.clone();
    // It would try a refused key again for three minutes.
    context.environ.insert("CLAUDE_CODE_MAX_RETRIES".into(), "0".into());
    let defaults = Defaults {
        runtime: Some(runtime.into()),
        permissions: Some(Permissions::ReadOnly),
        timeout: Some(PATIENCE),
        on_slurm: Some(false),
        ..Defaults::default()
    };
    let options = Options { label: Some("doctor".into()), cwd: Some(dir.into()), defaults, ..Options::default() };
    let spec = RunSpec {
        target: Target::Named(runtime.into()),
        tasks: Tasks::Text("Say ok.".into()),
        options,
        origin: Origin::Trial,
    };
    Ok(submit::submit_one(&context, spec)?.run)
}

pub fn finish(context: &Context, run: RunDir) -> Result<Status> {
    let runs = [run];
    // It may have to queue behind other runs.
    let seen = wait::wait(&runs, Until::All, Some(std::time::Duration::from_millis(2 * PATIENCE)), |_| {})?.pop();
    let status = seen.map(|(status, _)| status).ok_or_else(|| Error::new("its run has gone"))?;
    if !status.state.has_ended() {
        crate::ops::control::cancel(context, &runs, false)?;
    }
    housekeeping::remove(context, &runs, housekeeping::Options::default())?;
    Ok(status)
}
