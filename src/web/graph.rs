//! Lays a run's steps out from left to right, each after those that it needs.

use std::collections::BTreeSet;

use crate::model::id::StepId;
use crate::model::plan::Workflow;
use crate::model::status::StepStatus;
use crate::model::step::{Node, Step};

/// A box, and the room that it takes with the gap after it.
pub const BOX: (usize, usize) = (168, 46);
const CELL: (usize, usize) = (204, 56);

pub struct Graph<'a> {
    pub boxes: Vec<Placed<'a>>,
    /// An SVG path for each.
    pub edges: Vec<String>,
    pub width: usize,
    pub height: usize,
}

pub struct Placed<'a> {
    pub step: &'a StepStatus,
    pub x: usize,
    pub y: usize,
}

/// The steps in an order in which each comes after its needs, with their places in that order.
struct Walk<'a> {
    rows: &'a [StepStatus],
    needs: Vec<(&'a StepStatus, Ends)>,
}

type Ends = BTreeSet<usize>;

/// `rows` are all of the run's.
pub fn lay_out<'a>(workflow: &Workflow, rows: &'a [StepStatus]) -> Graph<'a> {
    let mut walk = Walk { rows, needs: Vec::new() };
    walk.list(&StepId::RUN, &workflow.chain, &workflow.finally, Ends::new());
    // Each step's column and row, and how many steps each column has.
    let (mut cells, mut heights) = (Vec::<(usize, usize)>::new(), Vec::<usize>::new());
    for (_, needs) in &walk.needs {
        let column = needs.iter().map(|&need| cells[need].0 + 1).max().unwrap_or(0);
        heights.resize(heights.len().max(column + 1), 0);
        cells.push((column, heights[column]));
        heights[column] += 1;
    }
    let corner = |index: usize| (cells[index].0 * CELL.0 + 2, cells[index].1 * CELL.1 + 2);
    let mut graph = Graph {
        boxes: Vec::new(),
        edges: Vec::new(),
        width: (heights.len() * CELL.0 + BOX.0 + 4).saturating_sub(CELL.0),
        height: heights.iter().max().unwrap_or(&0) * CELL.1,
    };
    for (index, (step, needs)) in walk.needs.iter().enumerate() {
        let (x, y) = corner(index);
        graph.boxes.push(Placed { step, x, y });
        for (from_x, from_y) in needs.iter().map(|&need| corner(need)) {
            let (from_x, from_y, y, bend) = (from_x + BOX.0, from_y + BOX.1 / 2, y + BOX.1 / 2, (CELL.0 - BOX.0) / 2);
            graph.edges.push(format!(
                "M{from_x} {from_y}H{}C{} {from_y} {} {y} {x} {y}",
                x - 2 * bend,
                x - bend,
                x - bend
            ));
        }
    }
    graph
}

impl Walk<'_> {
    /// The places within `id` that have rows.
    fn children(&self, id: &StepId) -> BTreeSet<usize> {
        let around = self.rows.iter().flat_map(|row| row.id.and_ancestors()).filter_map(|inner| inner.split());
        around.filter(|(parent, _)| parent == id).map(|(_, index)| index).collect()
    }

    /// Adds a step and all within it, and returns those of them that end it.
    fn step(&mut self, id: &StepId, spec: Option<&Step>, mut before: Ends) -> Ends {
        if let Some(row) = self.rows.iter().find(|row| row.id == *id) {
            self.needs.push((row, before));
            before = Ends::from([self.needs.len() - 1]);
        }
        let children = self.children(id);
        match spec.map(|spec| &spec.node) {
            _ if children.is_empty() => before,
            Some(Node::Group(group)) => {
                let copies = group.members.iter().flat_map(|member| (0..member.copies()).map(move |_| member));
                let member =
                    |index| if group.expand.is_some() { group.members.first() } else { copies.clone().nth(index) };
                children
                    .into_iter()
                    .flat_map(|index| self.step(&id.child(index), member(index), before.clone()))
                    .collect()
            }
            Some(Node::Repeat(repeat)) => children
                .into_iter()
                .fold(before, |before, round| self.list(&id.child(round), &repeat.body, &[], before)),
            Some(Node::Block(block)) => self.list(id, &block.steps, &block.finally, before),
            Some(Node::Task(_) | Node::Approve(_) | Node::Ask(_)) | None => self.list(id, &[], &[], before),
        }
    }

    /// What a list has past its own steps, as a loop's check or a `finally`, comes after them all.
    fn list(&mut self, id: &StepId, steps: &[Step], finally: &[Step], before: Ends) -> Ends {
        let mut ends: Vec<Option<Ends>> = vec![None; steps.len()];
        let mut needed = BTreeSet::new();
        // A step may need one that is written after it.
        let is_ready = |index: usize, ends: &[Option<Ends>]| {
            ends[index].is_none() && steps[index].needs_at(index).iter().all(|&need| ends[need as usize].is_some())
        };
        while let Some(index) = (0..steps.len()).find(|&index| is_ready(index, &ends)) {
            let needs = steps[index].needs_at(index);
            let after = needs.iter().flat_map(|&need| ends[need as usize].iter().flatten().copied());
            let after = if needs.is_empty() { before.clone() } else { after.collect() };
            ends[index] = Some(self.step(&id.child(index), Some(&steps[index]), after));
            needed.extend(needs.iter().map(|&need| need as usize));
        }
        let last = ends
            .into_iter()
            .enumerate()
            .filter(|(index, _)| !needed.contains(index))
            .flat_map(|(_, ends)| ends)
            .flatten();
        let last = if steps.is_empty() { before } else { last.collect() };
        let rest = self.children(id).into_iter().filter(|&index| index >= steps.len());
        rest.fold(last, |before, index| self.step(&id.child(index), finally.get(index - steps.len()), before))
    }
}
