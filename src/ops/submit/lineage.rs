//! The ancestors of a new run, with the pins, the limits and the ceiling on permissions that they hand down.

use std::collections::BTreeMap;

use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, Limits};
use crate::model::pin::Runtime;
use crate::model::plan::Ancestor;
use crate::model::secrets::Secrets;
use crate::model::spec::Origin;
use crate::model::task::{Permissions, Task};
use crate::model::total_cap::TotalCap;
use crate::ops::Context;
use crate::settings::Settings;

/// What a new run takes from the runs above it.
pub struct Lineage {
    pub ancestors: Vec<Ancestor>,
    pub runtimes: BTreeMap<String, Runtime>,
    pub limits: Limits,
    pub secrets: Secrets,
    pub max_permissions: Option<Permissions>,
    pub total_caps: Vec<TotalCap>,
}

impl Lineage {
    /// Refuses a run that would be nested too deeply.
    pub fn of(context: &Context, origin: &Origin, settings: &Settings) -> Result<Lineage> {
        let parent = match origin {
            Origin::Fork(fork) => fork.within.clone(),
            // A misfire must be submitted whatever refused the firing.
            Origin::Misfire(_) => None,
            _ => context.own_run().map(|(run, step)| Ancestor { run: run.id().clone(), step }),
        };
        let repeated = origin.rerun().map(|rerun| context.home.run(&rerun.of).plan()).transpose()?;
        let mut lineage = Lineage {
            ancestors: Vec::new(),
            runtimes: BTreeMap::new(),
            limits: settings.limits(),
            secrets: Secrets::default(),
            max_permissions: repeated.and_then(|plan| plan.source?.max_permissions),
            total_caps: Vec::new(),
        };
        let Some(parent) = parent else { return Ok(lineage) };
        let above = context.home.run(&parent.run).plan()?;
        lineage.ancestors = [vec![parent], above.ancestors].concat();
        lineage.total_caps = above.work.total_caps;
        for (levels, ancestor) in (1..).zip(&lineage.ancestors) {
            let Ok(engine) = context.home.run(&ancestor.run).load() else { continue };
            lineage.secrets = lineage.secrets.and(engine.secrets());
            // A step cannot lift the limits of its tree by pointing at other settings.
            let above = engine.plan().limits;
            lineage.limits.depth = lineage.limits.depth.min(above.depth);
            lineage.limits.tree_runs = lineage.limits.tree_runs.min(above.tree_runs);
            let task = ancestor.step.as_ref().and_then(|step| engine.task(step)).map(|task| &*task.spec);
            lineage.max_permissions = lineage.max_permissions.into_iter().chain(engine.plan().ceiling_of(task)).min();
            let agent = task.and_then(Task::agent);
            if let Some((agent, most)) =
                agent.and_then(|agent| Some((agent, agent.max_depth.filter(|&most| levels > most)?)))
            {
                let error = Error::new(format!("the agent {} allows a nesting depth of {most} below it", agent.name));
                return Err(error.hint("raise `maxSubagentDepth` in its file"));
            }
            let used = engine.plan().workflow.tasks().into_iter().filter_map(Task::agent);
            for (name, runtime) in used.filter_map(|agent| engine.runtimes().get_key_value(&agent.runtime)) {
                lineage.runtimes.entry(name.clone()).or_insert_with(|| runtime.clone());
            }
        }
        let depth = lineage.ancestors.len() as u64;
        lineage.limits.check(Limit::Depth, depth, &format!("a run at depth {depth}"))?;
        Ok(lineage)
    }
}
