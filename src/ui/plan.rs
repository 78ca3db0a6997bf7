//! Draws a resolved plan, for `--dry-run` and `check`.

use std::path::Path;

use super::line::Line;
use super::line::Tone::{Faint, Plain, Strong};
use crate::model::plan::{Context, Node, Plan, Task, Tree};
use crate::model::{text, units};

pub fn draw(plan: &Plan, file: Option<&Path>) -> Vec<Line> {
    let from = file.map(|file| format!("  from {}", file.display())).unwrap_or_default();
    let mut lines = vec![
        vec![Strong.cell(text::gist(&plan.work.name, 100)), Faint.cell(from)],
        Faint.line(format!("in {}", plan.work.cwd.display())),
    ];
    nodes(&plan.work.chain, "", "", &mut lines);
    let pins = plan.runtimes.iter().map(|(name, runtime)| {
        let version = runtime.pin.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        format!("pins {name}{version} at {}", runtime.pin.program.path.display())
    });
    let rest = [
        plan.after.as_ref().map(|run| format!("starts after the run {run}")),
        plan.budget.max_cost.map(|cap| format!("pauses past ${cap}")),
        plan.budget.max_tokens.map(|cap| format!("pauses past {cap} tokens")),
        plan.work.wait_for_quota.map(|most| format!("waits up to {} for quota", units::duration(most))),
        plan.worktrees
            .as_ref()
            .and_then(|trees| trees.setup.as_ref())
            .map(|setup| format!("sets each worktree up with: {setup}")),
        plan.notify.as_ref().map(|_| "sends a notice when it ends or pauses".into()),
    ];
    lines.extend(pins.chain(rest.into_iter().flatten()).map(|fact| Faint.line(fact)));
    lines
}

/// The branch that leads to an entry, and what continues below it.
fn branch(indent: &str, last: bool) -> (String, String) {
    (format!("{indent}{}", if last { "└─ " } else { "├─ " }), format!("{indent}{}", if last { "   " } else { "│  " }))
}

fn nodes(chain: &[Node], within: &str, indent: &str, lines: &mut Vec<Line>) {
    for (number, node) in (1..).zip(chain) {
        let (id, (lead, below)) = (format!("{within}{number}"), branch(indent, number == chain.len()));
        let mut heading =
            |what: String| lines.push(vec![Faint.cell(&lead), Strong.cell(format!("{id} ")), Plain.cell(what)]);
        match node {
            Node::Task(one) => task(one, &id, (lead, below), lines),
            Node::Approve(question) => heading(format!("approve: {}", text::gist(question, 100))),
            Node::Repeat(repeat) => {
                heading(format!(
                    "repeat until `{}` succeeds, at most {}",
                    text::gist(&repeat.until.title(), 60),
                    units::count(repeat.max, "round")
                ));
                nodes(&repeat.body, &format!("{id}.n."), &below, lines);
            }
            Node::Group(group) => {
                let kind = group.expand.as_ref().map_or("parallel".into(), |expand| {
                    let most = expand.max_items.map(|most| format!(", at most {most}")).unwrap_or_default();
                    format!("expand: for each {} in {}{}{most}", expand.item, expand.output, expand.path)
                });
                let extras = [
                    group.fail_fast.then(|| "fails fast".into()),
                    group.name.as_ref().map(|name| format!("as {name}")),
                    group.collect.as_ref().map(|name| format!("collected as {name}")),
                ];
                heading(format!(
                    "{kind}, {} at a time{}",
                    group.concurrency,
                    extras.into_iter().flatten().map(|extra: String| format!(", {extra}")).collect::<String>()
                ));
                let mut next = 1;
                for (index, one) in group.tasks.iter().enumerate() {
                    let place = match one.copies() {
                        _ if group.expand.is_some() => format!("{id}.n"),
                        1 => format!("{id}.{next}"),
                        copies => format!("{id}.{next}-{}", next + copies - 1),
                    };
                    next += one.copies();
                    task(one, &place, branch(&below, index + 1 == group.tasks.len()), lines);
                }
            }
        }
    }
}

fn task(task: &Task, id: &str, (lead, below): (String, String), lines: &mut Vec<Line>) {
    let options = &task.options;
    let what = task.agent().map_or(format!("run {}", text::gist(&task.title(), 100)), |agent| {
        format!("agent {} on {}", agent.name, agent.runtime)
    });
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
                .map(|tree| if tree == Tree::Shared { "in the run's worktree" } else { "in its own worktree" }.into()),
            options.continue_on_error.then(|| "continues on error".into()),
            options.keep_processes.then(|| "keeps its processes".into()),
            options.slurm.as_ref().map(|_| "on Slurm".into()),
        ]
        .into_iter()
        .flatten(),
    );
    let label = options.label.as_ref().map(|label| format!("  ({})", text::gist(label, 60))).unwrap_or_default();
    lines.push(vec![Faint.cell(lead), Strong.cell(format!("{id} ")), Plain.cell(what), Faint.cell(label)]);
    lines.extend((!details.is_empty()).then(|| Faint.line(format!("{below}  {}", details.join(", ")))));
    lines.extend(
        (!task.input.trim().is_empty())
            .then(|| Faint.line(format!("{below}  stdin: {}", text::gist(&task.input, 200)))),
    );
}
