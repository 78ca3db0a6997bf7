//! Draws a resolved plan, for `--dry-run` and `check`.

use std::path::Path;

use super::line::Line;
use super::line::Tone::{Faint, Plain, Strong};
use crate::model::plan::Plan;
use crate::model::step::{Condition, Group, Node, OnConflict, Step};
use crate::model::task::{Context, Task, Tree};
use crate::model::{text, units};

pub fn draw(plan: &Plan, file: Option<&Path>) -> Vec<Line> {
    let from = file.map(|file| format!("  from {}", file.display())).unwrap_or_default();
    let mut lines = vec![
        vec![Strong.cell(text::gist(&plan.workflow.name, 100)), Faint.cell(from)],
        Faint.line(format!("in {}", plan.workflow.cwd.display())),
    ];
    lines.extend(
        plan.workflow
            .inputs
            .iter()
            .map(|(name, value)| Faint.line(format!("input {name}: {}", text::gist(value, 100)))),
    );
    list(&plan.workflow.chain, &plan.workflow.finally, "", "", &mut lines);
    let pins = plan.runtimes.iter().map(|(name, runtime)| {
        let version = runtime.pin.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        format!("pins {name}{version} at {}", runtime.pin.program.path.display())
    });
    let rest = [
        (!plan.after.is_empty()).then(|| {
            format!(
                "starts after the run {}",
                plan.after.iter().map(|run| run.as_str()).collect::<Vec<_>>().join(" and the run ")
            )
        }),
        plan.work.landing.as_ref().map(|landing| format!("lands on {} once it is verified", landing.onto)),
        plan.work.follower.as_ref().map(|_| "gets a pull request once it is verified, which is then followed".into()),
        plan.budget.max_cost.map(|cap| format!("pauses past ${cap}")),
        plan.budget.max_tokens.map(|cap| format!("pauses past {cap} tokens")),
        plan.workflow.wait_for_quota.map(|most| format!("waits up to {} for quota", units::duration(most))),
        plan.worktrees
            .as_ref()
            .and_then(|trees| trees.setup.as_ref())
            .map(|setup| format!("sets each worktree up with: {setup}")),
        plan.work.total_caps.last().map(|cap| format!("pauses past {}", cap.name())),
        plan.work.on_landed.as_ref().map(|_| "runs a command once it has landed".into()),
        plan.work.notifies_batch.then(|| "sends a digest when none of its batch can move".into()),
        plan.notify.as_ref().map(|_| "sends a notice when it ends or pauses".into()),
    ];
    lines.extend(pins.chain(rest.into_iter().flatten()).map(|fact| Faint.line(fact)));
    lines
}

/// The branch that leads to an entry, and what continues below it.
fn branch(indent: &str, last: bool) -> (String, String) {
    (format!("{indent}{}", if last { "└─ " } else { "├─ " }), format!("{indent}{}", if last { "   " } else { "│  " }))
}

fn list(steps: &[Step], finally: &[Step], within: &str, indent: &str, lines: &mut Vec<Line>) {
    for (index, one) in steps.iter().chain(finally).enumerate() {
        let start = if index < steps.len() { 0 } else { steps.len() };
        let needs = one.needs.as_ref().map(|needs| {
            let ids: Vec<String> = needs.iter().map(|&need| format!("{within}{}", start + need as usize + 1)).collect();
            if ids.is_empty() { "starts at once".into() } else { format!("needs {}", text::gist(&ids.join(", "), 100)) }
        });
        let edges = (start > 0).then(|| "finally".into()).into_iter().chain(needs).collect();
        step(
            one,
            &format!("{within}{}", index + 1),
            edges,
            branch(indent, index + 1 == steps.len() + finally.len()),
            lines,
        );
    }
}

pub fn condition(step: &Step) -> Option<String> {
    Some(match step.condition.as_deref()? {
        Condition::Expression(expression) => format!("if {}", text::gist(&expression.text, 100)),
        Condition::Command(task) => format!("if `{}` succeeds", text::gist(&task.title(), 100)),
    })
}

/// What kind of step it is, in a line.
pub fn heading(step: &Step) -> String {
    let what = match &step.node {
        Node::Task(task) => match task.agent() {
            Some(agent) => format!("agent {} on {}", agent.name, agent.runtime),
            None => format!("run {}", text::gist(&task.title(), 100)),
        },
        Node::Approve(question) => format!("approve: {}", text::gist(question, 100)),
        Node::Ask(question) => format!("ask: {}", text::gist(question, 100)),
        Node::Repeat(repeat) => match &repeat.until {
            Some(until) => {
                let (check, rounds) = (text::gist(&until.title(), 60), units::count(repeat.max, "round"));
                format!("repeat until `{check}` succeeds, at most {rounds}")
            }
            None => "repeat until approved; a rejection goes to the first step".into(),
        },
        Node::Group(group) => group_heading(group),
        Node::Block(block) => {
            let kind = block.used.as_ref().map_or("block".into(), |used| format!("use {}", used.chain));
            let with = block
                .used
                .iter()
                .flat_map(|used| &used.with)
                .map(|(name, value)| format!(", {name}={}", text::gist(value, 40)));
            let extras = [(block.has_tree, ", in its own worktree"), (block.continue_on_error, ", continues on error")];
            let extras = extras.into_iter().filter(|(has, _)| *has).map(|(_, extra)| extra.to_owned());
            kind + &with.chain(extras).collect::<String>()
        }
    };
    what + &step.name.as_ref().map(|name| format!(", as {name}")).unwrap_or_default()
}

fn group_heading(group: &Group) -> String {
    let kind = group.expand.as_ref().map_or("parallel".into(), |expand| {
        let most = expand.max_items.map(|most| format!(", at most {most}")).unwrap_or_default();
        format!("expand: for each {} in {}{}{most}", expand.item, expand.output, expand.path)
    });
    let extras = [
        group.fail_fast.then(|| "fails fast".into()),
        group.best_of.as_ref().map(|_| match group.reviewer() {
            Some(reviewer) => format!("{} chooses one", reviewer.title()),
            None => "the smallest change wins".into(),
        }),
        group.name.as_ref().map(|name| format!("as {name}")),
        group.collect.as_ref().map(|name| format!("collected as {name}")),
        group.merge.as_ref().map(|merge| match &merge.on_conflict {
            OnConflict::LeaveOut => "merged if nothing conflicts".into(),
            OnConflict::Fail => "merged".into(),
            OnConflict::Resolve(task) => format!("merged, with conflicts to {}", task.title()),
        }),
    ];
    let extras: String = extras.into_iter().flatten().map(|extra: String| format!(", {extra}")).collect();
    format!("{kind}, {} at a time{extras}", group.concurrency)
}

fn step(one: &Step, id: &str, mut edges: Vec<String>, (lead, below): (String, String), lines: &mut Vec<Line>) {
    edges.extend(condition(one));
    let label = one
        .label()
        .filter(|_| !matches!(one.node, Node::Group(_)))
        .map(|label| format!("  ({})", text::gist(label, 60)));
    lines.push(vec![
        Faint.cell(lead),
        Strong.cell(format!("{id} ")),
        Plain.cell(heading(one)),
        Faint.cell(label.unwrap_or_default()),
    ]);
    lines.extend((!edges.is_empty()).then(|| vec![Faint.cell(format!("{below}  ")), Plain.cell(edges.join(", "))]));
    match &one.node {
        Node::Task(one) => task(one, &below, lines),
        Node::Approve(_) | Node::Ask(_) => {}
        Node::Repeat(repeat) => list(&repeat.body, &[], &format!("{id}.n."), &below, lines),
        Node::Block(block) => list(&block.steps, &block.finally, &format!("{id}."), &below, lines),
        Node::Group(group) => {
            let mut next = 1;
            for (index, member) in group.members.iter().enumerate() {
                let place = match member.copies() {
                    _ if group.expand.is_some() => format!("{id}.n"),
                    1 => format!("{id}.{next}"),
                    copies => format!("{id}.{next}-{}", next + copies - 1),
                };
                next += member.copies();
                step(member, &place, Vec::new(), branch(&below, index + 1 == group.members.len()), lines);
            }
        }
    }
}

fn task(task: &Task, below: &str, lines: &mut Vec<Line>) {
    let options = &task.options;
    let mut details = Vec::new();
    if let Some(agent) = task.agent() {
        details.extend(agent.model.iter().map(|model| format!("model {model}")));
        details.extend(
            (!agent.fallback_models.is_empty()).then(|| format!("falls back to {}", agent.fallback_models.join(", "))),
        );
        details.extend(agent.thinking.iter().map(|level| format!("thinking {level}")));
        details.push(agent.permissions.to_string());
        details.extend(agent.tools.iter().map(|tools| format!("tools [{}]", tools.join(" "))));
        details.extend((!agent.reads.is_empty()).then(|| format!("reads {}", agent.reads.join(" "))));
        details.extend(matches!(agent.context, Context::Previous).then(|| "forks the previous agent step".into()));
        details.extend(matches!(agent.context, Context::LastRound).then(|| "continues its last round".into()));
        details.extend(agent.may_ask.then(|| "may ask".into()));
    }
    details.extend(
        [
            options.name.as_ref().map(|name| format!("as {name}")),
            options.cwd.as_ref().map(|cwd| format!("in {}", cwd.display())),
            (!options.env.is_empty())
                .then(|| format!("sets {}", options.env.keys().cloned().collect::<Vec<_>>().join(" "))),
            options.timeout.map(|limit| format!("timeout {}", units::duration(limit))),
            options.idle_timeout.map(|limit| format!("idle timeout {}", units::duration(limit))),
            (options.retries > 0).then(|| format!("retries {}", options.retries)),
            options.verify.as_ref().map(|command| format!("verify `{}`", text::gist(command, 60))),
            options.output_schema.as_ref().map(|_| "has a schema".into()),
            options.output.as_ref().map(|file| format!("output {file}")),
            (!options.pools.is_empty()).then(|| format!("pool {}", options.pools.join(" "))),
            options
                .tree
                .map(|tree| if tree == Tree::Shared { "in the shared worktree" } else { "in its own worktree" }.into()),
            options.sandbox.as_ref().map(|_| "sandboxed".into()),
            options.continue_on_error.then(|| "continues on error".into()),
            options.keep_processes.then(|| "keeps its processes".into()),
            options.backend.is_remote().then(|| format!("on {}", options.backend)),
        ]
        .into_iter()
        .flatten(),
    );
    lines.extend((!details.is_empty()).then(|| Faint.line(format!("{below}  {}", details.join(", ")))));
    lines.extend(
        (!task.input.trim().is_empty())
            .then(|| Faint.line(format!("{below}  stdin: {}", text::gist(&task.input, 200)))),
    );
}
