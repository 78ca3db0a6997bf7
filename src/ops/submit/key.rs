//! `--key`: which earlier run a submit stands for, and whether it asks for the same work.
//!
//! Slots and fingerprints are stored, so the bytes that go into them cannot change for a spec that is possible today.

use std::collections::HashMap;

use runner::digest;
use serde_json::{Value, json};

use super::tasks::NewTask;
use crate::model::id::RunId;
use crate::model::json::canonical;
use crate::model::one_or_many;
use crate::model::plan::{Defaults, Key, Workflow};
use crate::model::spec::{Options, RunSpec, Tasks};
use crate::ops::Context;

/// The keys of one submit's runs.
pub struct Keys {
    /// One for each task, or none without `--key`.
    texts: Vec<String>,
    /// Tells a confined step's keys from everyone else's, so that it neither finds their runs nor takes their keys.
    confined_caller: Option<Value>,
}

impl Keys {
    pub fn new(context: &Context, spec: &RunSpec, tasks: &[NewTask]) -> Keys {
        let is_list = spec.tasks.is_list() && spec.origin.fork().is_none();
        let texts = match &spec.options.key {
            None => Vec::new(),
            Some(_) if tasks.iter().any(|task| !task.is_keyed) => Vec::new(),
            Some(key) if is_list => texts_in_list(key, tasks),
            Some(key) => vec![key.clone(); tasks.len()],
        };
        Keys { texts, confined_caller: context.bounds.as_ref().map(|_| json!(context.caller())) }
    }

    /// The key of the run for the task at `index`, whose workflow is `workflow`.
    pub fn of_run(&self, spec: &RunSpec, index: usize, workflow: &Workflow, after: &[RunId]) -> Option<Key> {
        let text = self.texts.get(index)?;
        if let (Some(fork), Tasks::List(instructions)) = (spec.origin.fork(), &spec.tasks) {
            // A fork's workflow holds its parent's state, which has moved on by the time that the call is repeated.
            let request = json!([instructions, fork.step, fork.brief, fork.worktree]);
            return Some(key(text, &json!([fork.parent, index]), &request));
        }
        let scope = match &self.confined_caller {
            Some(caller) => json!([workflow.cwd, caller]),
            None => json!(workflow.cwd),
        };
        Some(key(text, &scope, &request(&spec.options, workflow, after)))
    }
}

/// A task in a list is known by its text and by which copy of that it is, so the list may grow between two calls.
fn texts_in_list(key: &str, tasks: &[NewTask]) -> Vec<String> {
    let mut copies: HashMap<&String, u32> = HashMap::new();
    let mut texts = Vec::new();
    for NewTask { text: task, copies_passed_over, .. } in tasks {
        let copy = copies.entry(task).or_default();
        *copy += 1;
        let copy = *copy + copies_passed_over;
        texts.push(format!("{key}/{}/{copy}", &digest::of_bytes(task.as_bytes())[..16]));
    }
    texts
}

/// What two submits under one key must agree on. Every option is named, so that a new one has to be placed.
fn request(options: &Options, workflow: &Workflow, after: &[RunId]) -> Value {
    let Options {
        budget,
        base,
        land,
        pr,
        onto,
        // This counts as the runs that it names.
        after: _,
        // These count through the workflow.
        cwd: _,
        wait_for_quota: _,
        template: _,
        by: _,
        defaults:
            Defaults {
                runtime: _,
                model: _,
                thinking: _,
                permissions: _,
                timeout: _,
                idle_timeout: _,
                retries: _,
                verify: _,
                review: _,
                best_of: _,
                pools: _,
                worktree: _,
                no_worktree: _,
                may_ask: _,
                on_slurm: _,
                sandbox: _,
                inputs: _,
            },
        // These may differ between two submits of the same work.
        key: _,
        label: _,
        notify: _,
        worktree_setup: _,
        no_sync_work: _,
        no_baseline: _,
        in_order: _,
        only: _,
        limit: _,
        total_cost: _,
        on_landed: _,
        notify_batch: _,
    } = options;
    let mut parts = vec![json!(workflow), one_or_many::to_json(after), json!(budget)];
    parts.extend(base.as_deref().map(Value::from));
    parts.extend(land.then(|| json!({"landOn": onto})));
    parts.extend(pr.then(|| json!({"proposeTo": onto})));
    parts.into()
}

/// A key is unique within `scope`, and stands for the work that `request` describes.
fn key(text: &str, scope: &Value, request: &Value) -> Key {
    let sum = |value: &Value| digest::of_bytes(canonical(value.clone()).as_bytes());
    Key { text: text.to_owned(), slot: sum(&json!([scope, text])), fingerprint: sum(request) }
}
