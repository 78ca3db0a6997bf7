//! The settings of a project whose effect depends on what a run turns out to be.

use super::validate::check_budget;
use crate::compile::Compiler;
use crate::model::error::Error;
use crate::model::hint::hint;
use crate::model::option::SpecOption;
use crate::model::plan::Workflow;
use crate::model::spec::RunSpec;
use crate::model::task::{AgentCall, Task};
use crate::model::units;
use crate::model::usage::Budget;
use crate::ops::Context;
use crate::settings::project::Key;
use crate::settings::{Layer, Layered, Layers};

pub fn edits_in_tree(workflow: &Workflow) -> bool {
    workflow.tasks().iter().any(|task| task.options.tree.is_some() && task.agent().is_some_and(AgentCall::may_edit))
}

/// Says why a run that asked for no worktree is refused for want of one.
pub fn blame_worktree(layers: Layers, error: Error) -> Error {
    let advice = error.hint.clone().map_or(String::new(), |hint| format!("{hint}; "));
    let source = layers.project.source_of(Key::Worktree);
    error.hint(hint![advice, format!("{source} asks for a worktree, and "), SpecOption::NoWorktree, " does without"])
}

/// The caps of a run whose flags have `asked` for these.
///
/// A flag that cannot be kept is refused. The project's cap only warns, since a teammate may use another runtime.
pub fn budget(compiler: &mut Compiler, layers: Layers, workflow: &Workflow, asked: Budget) -> Budget {
    let Some(Layered { value: most, layer: Layer::Project }) = layers.max_cost(asked.max_cost) else { return asked };
    let source = layers.project.source_of(Key::MaxCost);
    let cap = Budget { max_cost: Some(most), max_tokens: None };
    let agents = workflow.tasks().into_iter().filter(|task| task.agent().is_some());
    let (counted, uncounted): (Vec<&Task>, Vec<&Task>) =
        agents.partition(|task| check_budget(&[task], &compiler.runtimes, cap).is_ok());
    for name in uncounted.iter().filter_map(|task| task.runtime()) {
        compiler.note(format!(
            "{source}: {name} has no price in the settings or reports no usage, so `maxCost` does not count it"
        ));
    }
    // The runs that a command or a landing submits each get the cap for themselves.
    if counted.is_empty() {
        return asked;
    }
    if let Some(higher) = asked.max_cost {
        let most = units::cost(Some(most));
        let higher = units::cost(Some(higher));
        compiler.note(format!("{source}: `maxCost` holds it to {most}, not {higher}; `cohort resume --max-cost` raises the cap of a run that has paused"));
    }
    Budget { max_cost: Some(most), ..asked }
}

/// The set-up that stands in the place of a flag. A continuation or a recheck names the one that its work had, and if that was
/// just the project's, it takes the project's as it is now, along with its check.
pub fn asked_setup(context: &Context, layers: Layers, spec: &RunSpec) -> Option<String> {
    let asked = spec.options.worktree_setup.clone();
    let Some(predecessor) = spec.origin.predecessor().filter(|_| layers.project.rules.setup.is_some()) else {
        return asked;
    };
    let earlier = context.home.run(predecessor).plan().ok().and_then(|plan| plan.project.setup);
    asked.filter(|setup| *setup != earlier.unwrap_or_default())
}
