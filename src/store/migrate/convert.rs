//! Turns an old plan and its facts into today's. Readers and the migration both use this, so it writes nothing.

use std::sync::Arc;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::old::OldFormat;
use crate::model::FORMAT;
use crate::model::fact::{Ending, Entry, Fact};
use crate::model::id::StepId;
use crate::model::outcome::{Class, Reason};
use crate::model::plan::{Defaults, Plan, Source};
use crate::model::step::Node;
use crate::model::task::{AgentCall, Call, Task, Tree};
use crate::store::{LoadError, RunDir};

/// Today's plan for the `old` one of `run`, whose `schemaVersion` says which format it has.
///
/// It comes as JSON, so that whatever today's types cannot hold can be rewritten before it is parsed.
pub fn plan(run: &RunDir, old: Value) -> Result<Plan, LoadError> {
    let mut plan: Plan = serde_json::from_value(old).map_err(|error| LoadError::corrupt(&run.plan_file(), error))?;
    plan.format = FORMAT;
    let has_definition = plan.fork.is_none() && plan.continues.is_none() && !plan.workflow.is_landing();
    if has_definition && plan.source.is_none() {
        plan.source = Some(infer_source(&plan));
    }
    plan.work = super::work::imported(run, &plan);
    for step in &mut plan.workflow.chain {
        if let Node::Task(task) = &mut step.node
            && let Call::Land(land) = &mut Arc::make_mut(task).call
        {
            land.work = Some(run.home().run(&land.run).work_id(None));
        }
    }
    Ok(plan)
}

/// Rewrites `facts` so that today's engine makes of them what their own release did.
///
/// Their number must stay the same: a stored status is known to be current by how many facts it shows.
pub fn facts(format: OldFormat, facts: &mut [Entry]) {
    match format {
        OldFormat::One => lengthen_quota_waits(facts),
        OldFormat::Two => {}
    }
}

/// Format 1 did not record a run's flags, so what all of its steps agree on is taken for one.
fn infer_source(plan: &Plan) -> Source {
    fn common<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }
    let tasks = plan.workflow.tasks();
    let agents: Vec<&AgentCall> = tasks.iter().copied().filter_map(Task::agent).collect();
    let defaults = Defaults {
        runtime: common(agents.iter().map(|agent| agent.runtime.clone())),
        model: common(agents.iter().map(|agent| agent.model.clone())).flatten(),
        permissions: common(agents.iter().map(|agent| agent.permissions)),
        timeout: common(tasks.iter().map(|task| task.options.timeout)).flatten(),
        idle_timeout: common(tasks.iter().map(|task| task.options.idle_timeout)).flatten(),
        retries: common(tasks.iter().map(|task| task.options.retries)).filter(|&retries| retries > 0),
        pools: common(tasks.iter().map(|task| task.options.pools.clone())).unwrap_or_default(),
        worktree: tasks.iter().any(|task| task.options.tree == Some(Tree::Shared)),
        on_slurm: common(tasks.iter().map(|task| task.options.backend.is_remote())).filter(|&on_slurm| on_slurm),
        ..Defaults::default()
    };
    Source {
        target: plan.workflow.name.clone(),
        defaults,
        worktree_setup: plan.worktrees.as_ref().and_then(|trees| trees.setup.clone()),
        inferred: true,
        ..Source::default()
    }
}

/// A step's attempts that met a rate limit, by their places among the facts.
#[derive(Default)]
struct RateLimited {
    /// Those of the pass through its models that is under way.
    current: Vec<usize>,
    /// Those that led to its last wait.
    waited: Vec<usize>,
}

/// In format 1, `--wait-for-quota` counted all the time since the first wait, and today it counts only the waits.
/// So each wait is recorded as having lasted until the next one began, which makes the two sums equal.
fn lengthen_quota_waits(facts: &mut [Entry]) {
    let mut with_fallback = HashSet::new();
    let mut steps: HashMap<StepId, RateLimited> = HashMap::new();
    let mut wait_ends = HashMap::new();
    for (place, entry) in facts.iter().enumerate() {
        if let Fact::Launched(launch) = &entry.fact {
            if launch.has_fallback {
                with_fallback.insert(&launch.job.step);
            } else {
                with_fallback.remove(&launch.job.step);
            }
        }
        let Fact::Judged { job, verdict } = &entry.fact else { continue };
        let Ending::Failed(fault) = &verdict.ending else { continue };
        if fault.reason != Reason::Provider {
            continue;
        }
        let limited = steps.entry(job.step.clone()).or_default();
        if fault.class == Some(Class::RateLimit) {
            limited.current.push(place);
        }
        if !with_fallback.contains(&job.step) && !limited.current.is_empty() {
            wait_ends.extend(limited.waited.iter().map(|&earlier| (earlier, entry.at)));
            limited.waited = std::mem::take(&mut limited.current);
        }
    }
    for (place, end) in wait_ends {
        if let Fact::Judged { verdict, .. } = &mut facts[place].fact {
            verdict.reset_at = Some(end);
        }
    }
}
