//! A plan as a Mermaid flowchart.

use std::fmt::Write;

use super::plan::{condition, heading};
use crate::model::plan::Workflow;
use crate::model::step::{Node, Step};
use crate::model::text;

pub fn draw(workflow: &Workflow) -> String {
    let mut chart = String::from("flowchart TD\n");
    list(&workflow.chain, &workflow.finally, "s", 1, &mut chart);
    chart
}

fn line(depth: usize, text: impl std::fmt::Display, chart: &mut String) {
    let _ = writeln!(chart, "{}{text}", "  ".repeat(depth));
}

/// A label in quotes, in which nothing is markup.
fn quoted(label: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " .,:-_/=!?'()".contains(c);
    let escape = |c: char| if is_plain(c) { c.to_string() } else { format!("#{};", c as u32) };
    format!("\"{}\"", text::gist(label, 100).chars().map(escape).collect::<String>())
}

fn list(steps: &[Step], finally: &[Step], prefix: &str, depth: usize, chart: &mut String) {
    let id = |index: usize| format!("{prefix}_{}", index + 1);
    let mut is_last = vec![true; steps.len()];
    for (index, one) in steps.iter().enumerate() {
        step(one, &id(index), depth, chart);
    }
    for (index, one) in steps.iter().enumerate() {
        for &need in one.needs_at(index).iter() {
            is_last[need as usize] = false;
            line(depth, format_args!("{} --> {}", id(need as usize), id(index)), chart);
        }
    }
    if !finally.is_empty() {
        let own = format!("{prefix}_finally");
        line(depth, format_args!("subgraph {own} [\"finally\"]"), chart);
        list(finally, &[], &own, depth + 1, chart);
        line(depth, "end", chart);
        for index in (0..steps.len()).filter(|&index| is_last[index]) {
            line(depth, format_args!("{} -.-> {own}", id(index)), chart);
        }
    }
}

fn step(one: &Step, id: &str, depth: usize, chart: &mut String) {
    let what = match &one.node {
        Node::Task(_) => one.name().map_or_else(|| one.title(), |name| format!("{name}: {}", one.title())),
        Node::Approve(_) | Node::Ask(_) | Node::Group(_) | Node::Repeat(_) | Node::Block(_) => heading(one),
    };
    let copies = if one.copies() > 1 { format!(", {} copies", one.copies()) } else { String::new() };
    let label = quoted(&format!("{what}{copies}{}", condition(one).map(|it| format!(" ({it})")).unwrap_or_default()));
    match &one.node {
        Node::Task(_) => return line(depth, format_args!("{id}[{label}]"), chart),
        Node::Approve(_) | Node::Ask(_) => return line(depth, format_args!("{id}{{{label}}}"), chart),
        Node::Group(_) | Node::Repeat(_) | Node::Block(_) => {
            line(depth, format_args!("subgraph {id} [{label}]"), chart)
        }
    }
    match &one.node {
        Node::Group(group) => (1..)
            .zip(&group.members)
            .for_each(|(number, member)| step(member, &format!("{id}_{number}"), depth + 1, chart)),
        Node::Repeat(repeat) => list(&repeat.body, &[], id, depth + 1, chart),
        Node::Block(block) => list(&block.steps, &block.finally, id, depth + 1, chart),
        Node::Task(_) | Node::Approve(_) | Node::Ask(_) => {}
    }
    line(depth, "end", chart);
}
