//! The one way to start runs: a [`RunSpec`] and the settings are compiled to plans, which are committed all or none.
//!
//! [`prepare`] checks all that can be checked, and is all that a dry run does. `Prepared::settle` fixes the site and
//! the commit that the worktrees start from. `commit` puts the runs on disk. `rerun`, `continuation` and `fork` make
//! a spec from an earlier run.

mod baseline;
mod batch_writer;
mod caps;
mod changed_files;
mod checkout_reads;
mod commit;
pub mod continuation;
mod continued_agent;
mod dotenv_files;
pub mod followers;
pub mod fork;
mod forked_agent;
mod handover;
mod hidden;
mod key;
pub mod landing;
mod last_checks;
mod layering;
mod lineage;
mod options;
mod outputs;
pub mod pins;
mod plan;
mod prepare;
pub mod read_only;
pub mod recheck;
pub mod rerun;
pub mod sandbox;
mod secrets;
pub mod selection;
mod stale_steps;
mod succession;
mod target;
mod tasks;
mod tighten;
mod validate;
pub mod worktrees;

pub use self::caps::{NamedCap, check_caps};
pub use self::commit::{Seed, Submitted, commit_one};
pub use self::plan::Preview;
pub use self::prepare::{check, prepare, prepare_with};
use self::selection::{BusyTasks, Selection, Source, Summary};
pub use self::validate::{check_backend, directory};
use crate::model::batch::EarlierWork;
use crate::model::error::Result;
use crate::model::spec::{RunSpec, Tasks, wrapped};
use crate::ops::Context;

/// What came of a submit.
#[derive(Default)]
pub struct Submission {
    /// In the order of their tasks. A backlog may have none to start.
    pub runs: Vec<Submitted>,
    /// Present for a backlog.
    pub summary: Option<Summary>,
    pub earlier: EarlierWork,
}

/// What a submit would do.
pub struct DryRun {
    /// That of the first run. If a backlog has no task to start, one stands in for it.
    pub preview: Preview,
    pub summary: Option<Summary>,
}

impl DryRun {
    /// What would run, and for a backlog what was understood of it.
    pub fn outline(&self) -> serde_json::Value {
        let mut outline = self.preview.outline();
        if let (Some(fields), serde_json::Value::Object(more)) =
            (outline.as_object_mut(), serde_json::json!(self.summary))
        {
            fields.extend(more);
        }
        outline
    }
}

/// Starts a run for each of the spec's tasks.
pub fn submit(context: &Context, spec: RunSpec) -> Result<Submission> {
    submit_except(context, spec, &BusyTasks::new())
}

/// As [`submit`], less the `busy` tasks of a plain list.
pub fn submit_except(context: &Context, mut spec: RunSpec, busy: &BusyTasks) -> Result<Submission> {
    let Some(source) = read_source(context, &mut spec)? else {
        let runs = commit::commit(context, prepare(context, spec)?.settle(context)?, None)?;
        return Ok(Submission { runs, ..Submission::default() });
    };
    let reader = stand_in(context, &spec)?.reader();
    context.prepare_home()?;
    let lock = source
        .key
        .as_ref()
        .map(|key| context.home.lock_source(key))
        .transpose()
        .map_err(|error| context.unusable(error))?;
    let Selection { summary, tasks, record, earlier, updates } = source.select(context, &spec.options, reader, busy)?;
    let settled =
        if tasks.is_empty() { None } else { Some(prepare::prepare_selected(context, spec, tasks)?.settle(context)?) };
    updates.apply(&context.home)?;
    let entries =
        source.key.as_deref().zip(lock.as_ref()).map(|(key, lock)| batch_writer::SourceEntries { key, lock, record });
    let runs = settled.map(|settled| commit::commit(context, settled, entries)).transpose()?.unwrap_or_default();
    Ok(Submission { runs, summary: Some(summary), earlier })
}

/// Checks all that can be checked, and changes nothing.
pub fn dry_run(context: &Context, mut spec: RunSpec) -> Result<DryRun> {
    let Some(source) = read_source(context, &mut spec)? else {
        return Ok(DryRun { preview: prepare(context, spec)?.preview(context), summary: None });
    };
    let reader = stand_in(context, &spec)?.reader();
    let Selection { mut summary, tasks, .. } = source.select(context, &spec.options, reader, &BusyTasks::new())?;
    summary.tasks.iter_mut().for_each(|task| task.text = wrapped(spec.options.template.as_deref(), &task.text));
    Ok(DryRun { preview: prepare::prepare_selected(context, spec, tasks)?.preview(context), summary: Some(summary) })
}

/// The spec with one made-up task. So it is checked even if its backlog has nothing to start.
fn stand_in(context: &Context, spec: &RunSpec) -> Result<plan::Prepared> {
    prepare::prepare_selected(context, spec.clone(), Vec::new())
}

fn read_source(context: &Context, spec: &mut RunSpec) -> Result<Option<Source>> {
    options::normalize(context, &spec.tasks, &mut spec.options)?;
    match &spec.tasks {
        Tasks::Each(path) => Source::read(context, path, &spec.options).map(Some),
        Tasks::Issues(search) => Source::of_issues(context, search, &spec.options).map(Some),
        Tasks::Text(_) | Tasks::File(_) | Tasks::List(_) => Ok(None),
    }
}

/// Starts the run of a spec that has one task.
pub fn submit_one(context: &Context, spec: RunSpec) -> Result<Submitted> {
    commit_one(context, prepare(context, spec)?.settle(context)?, Seed::default())
}
