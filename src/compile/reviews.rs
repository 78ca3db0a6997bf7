//! `onReject`: the steps from an agent up to its gate become a loop, with a round for each rejection.

use std::sync::Arc;

use super::Compiler;
use super::steps::text;
use crate::catalog::chain;
use crate::model::error::{Result, suggest};
use crate::model::step::{Node, Repeat, Step};

impl Compiler<'_> {
    /// `steps` are what was compiled from the `written` ones, one for each.
    pub(super) fn fold_reviews(&self, written: &[chain::Step], mut steps: Vec<Step>) -> Result<Vec<Step>> {
        for (index, gate) in written.iter().enumerate() {
            let Some(name) = text(&gate.on_reject) else { continue };
            let end = index - (written.len() - steps.len());
            let Some(start) = steps[..end].iter().position(|step| first_agent(step) == Some(&name)) else {
                let known: Vec<&str> = steps[..end].iter().filter_map(first_agent).collect();
                let hint = match steps[..end].iter().any(|step| step.names().contains(&name.as_str())) {
                    true => "it cannot be a command, or lie within a group, a loop or another gate's round".into(),
                    false if known.is_empty() => "name that step with `as`".into(),
                    false => suggest(&name, known),
                };
                let error = format!("no agent step before this gate in its list is called `{name}`");
                return Err(self.at(gate, "onReject", error).hint(hint));
            };
            if !stands_apart(&steps, start, end) {
                let error = format!("the steps from `{name}` to this gate cannot run again by themselves");
                let hint = format!("each must follow from `{name}` alone, and other steps may need only the gate");
                return Err(self.at(gate, "onReject", error).hint(hint));
            }
            fold(&mut steps, start, end);
        }
        Ok(steps)
    }
}

/// The name of the agent that a step is, or that its rounds start with.
fn first_agent(step: &Step) -> Option<&str> {
    match &step.node {
        Node::Task(task) => task.agent().and(step.name()),
        Node::Repeat(repeat) if repeat.until.is_none() => first_agent(repeat.body.first()?),
        Node::Repeat(_) | Node::Group(_) | Node::Block(_) | Node::Approve(_) | Node::Ask(_) => None,
    }
}

/// Whether edges enter these steps only at `start`, and leave them only at `end`.
fn stands_apart(steps: &[Step], start: usize, end: usize) -> bool {
    steps.iter().enumerate().all(|(index, step)| {
        let needs = step.needs_at(index);
        let inner = needs.iter().filter(|&&need| (start..end).contains(&(need as usize))).count();
        if (start + 1..=end).contains(&index) { inner == needs.len() && inner > 0 } else { inner == 0 }
    })
}

fn fold(steps: &mut Vec<Step>, start: usize, end: usize) {
    let renumber = |step: &mut Step, new: &dyn Fn(u32) -> u32| {
        step.needs = step.needs.as_ref().map(|needs| needs.iter().map(|&need| new(need)).collect());
    };
    let mut body: Vec<Step> = steps.drain(start..=end).collect();
    let needs = body[0].needs.take();
    body.iter_mut().for_each(|step| renumber(step, &|need| need - start as u32));
    steps.insert(start, Step { needs, ..Node::Repeat(Arc::new(Repeat { body, until: None, max: 1 })).into() });
    for step in steps {
        renumber(step, &|need| if need as usize >= end { need - (end - start) as u32 } else { need });
    }
}
