//! Keys that are equal for two steps, of one run or of two, only if the work of one can stand for the other's.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::json;

use super::node::{Kind, Node};
use super::{Engine, TaskRun};
use crate::model::id::StepId;
use crate::model::step::Condition;
use crate::model::task::{AgentCall, Call, Options, Task};
use crate::model::template;

fn hash(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}

fn items_key(engine: &Engine, step: &StepId) -> String {
    json!(engine.items(step).iter().map(|(_, item)| &item.value).collect::<Vec<_>>()).to_string()
}

pub fn condition_key(engine: &Engine, node: &Node) -> Option<u64> {
    let own = match node.spec.condition.as_deref()? {
        Condition::Command(_) => task_key(engine, node.check.as_deref()?),
        Condition::Expression(expression) => {
            let names: Vec<_> = expression
                .outputs
                .iter()
                .chain(&expression.steps)
                .map(|name| engine.name_key(name, &node.id))
                .collect();
            let inputs: Vec<_> = expression.inputs.iter().map(|name| engine.input_key(name, &node.id)).collect();
            hash((&expression.text, names, inputs, items_key(engine, &node.id)))
        }
    };
    Some(hash(("if", node.before.lineage, own)))
}

pub fn own_key(engine: &Engine, node: &Node) -> Option<u64> {
    let own = match &node.kind {
        Kind::Task(task) => task_key(engine, task),
        Kind::Gate { .. } => hash(("gate", node.spec.title(), node.question())),
        Kind::Group(group) => {
            let expand = group.spec.expand.as_ref();
            let list = expand
                .map(|it| (engine.name_key(&it.output, &node.id), &it.path, &it.key, it.max_items, it.fail_on_empty));
            hash(("group", list))
        }
        Kind::List(_) | Kind::Loop(_) => return None,
    };
    Some(hash((node.before.lineage, own)))
}

/// All that bears on what a task does. Its name, its limits and its place in a queue do not.
fn task_key(engine: &Engine, task: &TaskRun) -> u64 {
    let (Task { call, input, options }, plan) = (&*task.written, &engine.plan);
    let mut templates: Vec<&String> = [input].into_iter().chain(options.env.values()).chain(&options.output).collect();
    let call = match call {
        Call::Shell(script) => json!({"shell": script}),
        Call::Check(_) | Call::Land(_) | Call::SendBack | Call::Follow(_) | Call::Hooks(_) => json!(call),
        Call::Argv(words) => {
            templates.extend(words);
            json!({"words": words.len()})
        }
        Call::Pinned { runtime, argv } => {
            json!({"argv": argv, "program": plan.runtimes.get(runtime).map(|it| &it.pin.program.sha256)})
        }
        Call::Agent(agent) => {
            templates.extend(&agent.reads);
            let prompt = agent.system_prompt.and_then(|index| plan.workflow.prompts.get(index));
            let agent = AgentCall {
                system_prompt: None,
                fallback_models: Vec::new(),
                provider: None,
                read_only_sandbox: None,
                is_bound_to_runtime: false,
                ..(**agent).clone()
            };
            json!({"agent": agent, "prompt": prompt})
        }
    };
    let Options { cwd, env, verify, output_schema, file_only, tree, keep_processes, sandbox, .. } = options;
    let setup = tree.and(plan.worktrees.as_ref()).map(|trees| &trees.setup);
    let dir = cwd.as_ref().unwrap_or(&plan.workflow.cwd);
    let definition = json!([
        call,
        dir,
        env.keys().collect::<Vec<_>>(),
        verify,
        output_schema,
        file_only,
        tree,
        setup,
        keep_processes,
        sandbox
    ]);
    let definition = crate::model::json::canonical(definition);

    // A command may run a script that reads any input from its variable. An agent is not told of those.
    let may_read = |name: &&str| task.spec.agent().is_none() || definition.contains(&template::input_variable(name));
    let inputs = engine.inputs(&task.id).into_keys().filter(may_read);
    let inputs: Vec<_> = inputs.map(|name| (name, engine.input_key(name, &task.id))).collect();
    let templates: Vec<u64> = templates.iter().map(|template| engine.key_of(template, &task.id)).collect();
    // The old tests and the review are part of what a complete step has passed.
    let protect = verify.as_ref().and(tree.as_ref()).map(|_| &plan.project.protect);
    let reviewer = options
        .review
        .as_ref()
        .and_then(|review| review.agent())
        .map(|agent| (&agent.name, agent.system_prompt.and_then(|index| plan.workflow.prompts.get(index))));
    hash((
        definition,
        protect,
        reviewer,
        templates,
        inputs,
        items_key(engine, &task.id),
        task.is_check,
        &plan.project.env,
    ))
}
