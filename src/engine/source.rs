//! Where an output comes from. The engine says which files make it up, and never reads them.

use super::Engine;
use super::names::{Named, Point};
use super::node::{End, Kind, Node};
use super::task::TaskRun;
use crate::model::fact::{Item, Output};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::StepState;
use crate::model::text;

#[derive(Clone, Debug)]
pub enum Source<'a> {
    Text(String),
    Job(&'a JobId, Output),
    /// The ends of a job's stdout and stderr.
    Complaint(&'a JobId),
    /// Each output under a heading.
    Joined(Vec<Member<'a>>),
    /// One after another.
    Series(Vec<Source<'a>>),
    /// A JSON array.
    Collected(Vec<Member<'a>>),
}

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub title: String,
    pub item: Option<&'a Item>,
    pub status: StepState,
    pub output: Source<'a>,
    /// The output passed a schema.
    pub structured: bool,
}

impl Source<'_> {
    const EMPTY: Self = Source::Text(String::new());

    /// A job whose output has its middle missing.
    pub fn cut(&self) -> Option<&JobId> {
        match self {
            Source::Job(job, output) => (*output == Output::CutStdout).then_some(job),
            Source::Joined(members) | Source::Collected(members) => {
                members.iter().find_map(|member| member.output.cut())
            }
            Source::Series(parts) => parts.iter().find_map(Source::cut),
            Source::Text(_) | Source::Complaint(_) => None,
        }
    }
}

impl TaskRun {
    /// What its last attempt produced. An agent that failed has no output: an error is not an answer.
    pub fn output(&self) -> Source<'_> {
        if let Some((land, spec)) = self.land.as_ref().filter(|land| land.outcome().is_some()).zip(self.spec.land()) {
            let lines: String = land.lines().iter().map(|line| format!("{}: {line}\n", spec.run)).collect();
            return Source::Text(text::printable(&lines));
        }
        if let Some(summary) = self.follow.as_ref().and_then(|follower| follower.summary()) {
            return Source::Text(format!("{summary}\n"));
        }
        let output = self.last_attempt().and_then(|(job, verdict)| Some(Source::Job(job, verdict.output?)));
        output.unwrap_or(Source::EMPTY)
    }

    /// What later steps get.
    fn handed_on(&self) -> Source<'_> {
        match self.last_attempt().and_then(|(_, verdict)| verdict.saved_to.as_ref()) {
            Some(path) if self.spec.options.file_only => Source::Text(format!("Output saved to: {}", path.display())),
            _ => self.output(),
        }
    }

    pub fn is_structured(&self) -> bool {
        self.is_complete() && self.spec.options.output_schema.is_some()
    }
}

/// What a condition sees of a step.
pub struct Seen<'a> {
    pub status: StepState,
    pub exit_code: Option<i32>,
    pub output: Source<'a>,
    /// The output is JSON, or would be if there were one.
    pub is_json: bool,
}

impl Engine {
    /// How a step stands for those after it.
    fn state_of(&self, node: &Node) -> StepState {
        match (node.task(), node.end()) {
            (Some(task), _) if task.is_complete() => StepState::Complete,
            (_, Some(End::Failed(_))) => StepState::Failed,
            _ if self.graph.upwards(&node.id).any(|node| node.skipped_by().is_some()) => StepState::Skipped,
            (Some(task), _) if task.has_ended() => StepState::Failed,
            (_, Some(End::Complete)) => StepState::Complete,
            (_, Some(End::Stopped)) if node.touched > 0 && self.is_cancelled() => StepState::Cancelled,
            (_, Some(End::Stopped | End::Skipped) | None) => StepState::Skipped,
        }
    }

    fn member<'a>(&'a self, node: &'a Node) -> Member<'a> {
        let status = self.state_of(node);
        Member {
            title: text::gist(&node.spec.title(), 60),
            item: node.place.item.as_deref().filter(|_| {
                self.graph.parent(node).and_then(Node::group).is_some_and(|group| group.spec.expand.is_some())
            }),
            status,
            output: self.own_output(node),
            structured: status == StepState::Complete
                && self.is_json(node)
                && self.last_task(node).is_none_or(|task| task.is_structured() && !task.spec.options.file_only),
        }
    }

    fn members<'a>(&'a self, node: &'a Node) -> Vec<Member<'a>> {
        let members = node.group().map_or(0..0, |group| group.members());
        members.map(|index| self.member(self.graph.child(node, index))).collect()
    }

    /// The one task or group that a step's output comes from.
    fn giver<'a>(&'a self, node: &'a Node) -> Option<&'a Node> {
        match (&node.kind, &self.givers(Point::After(node))[..]) {
            (Kind::Task(_) | Kind::Group(_), _) => Some(node),
            (Kind::List(_) | Kind::Loop(_) | Kind::Gate { .. }, [only]) if node.skipped_by().is_none() => Some(only),
            (Kind::List(_) | Kind::Loop(_) | Kind::Gate { .. }, _) => None,
        }
    }

    fn last_task<'a>(&'a self, node: &'a Node) -> Option<&'a TaskRun> {
        self.giver(node)?.task()
    }

    fn is_json(&self, node: &Node) -> bool {
        self.giver(node).is_some_and(|giver| match &giver.kind {
            Kind::Task(task) => task.spec.options.output_schema.is_some(),
            Kind::Group(group) => group.spec.collect.is_some() && giver.id != node.id,
            Kind::List(_) | Kind::Loop(_) | Kind::Gate { .. } => false,
        })
    }

    /// What a step hands on. That of a skipped step is empty, and so is that of one that has not begun.
    fn own_output<'a>(&'a self, node: &'a Node) -> Source<'a> {
        match &node.kind {
            _ if node.skipped_by().is_some() => Source::EMPTY,
            Kind::Task(task) => task.handed_on(),
            Kind::Gate { .. } if node.question().is_some() => {
                Source::Text(node.answer().unwrap_or_default().to_owned())
            }
            Kind::Group(group) if let Some((chosen, _)) = &group.choice.chosen => {
                self.own_output(self.graph.node(chosen))
            }
            Kind::Group(group) if group.spec.collect.is_some() => Source::Collected(self.members(node)),
            Kind::Group(_) => Source::Joined(self.members(node)),
            Kind::List(_) | Kind::Loop(_) if node.touched == 0 => Source::EMPTY,
            Kind::List(_) | Kind::Loop(_) | Kind::Gate { .. } => {
                self.output_at(Point::After(node)).unwrap_or_else(|| self.task_text())
            }
        }
    }

    fn output_at<'a>(&'a self, point: Point<'a>) -> Option<Source<'a>> {
        match &self.givers(point)[..] {
            [] => None,
            [only] => Some(self.own_output(only)),
            several => Some(Source::Joined(several.iter().map(|giver| self.member(giver)).collect())),
        }
    }

    fn task_text(&self) -> Source<'_> {
        Source::Text(self.plan.workflow.task.clone())
    }

    /// `{previous}`. Before any step has an output, it is the task.
    pub fn previous(&self, step: &StepId) -> Source<'_> {
        let node = self.graph.upwards(step).next();
        node.and_then(|node| self.output_at(Point::Before(node))).unwrap_or_else(|| self.task_text())
    }

    fn output_named<'a>(&'a self, Named { node, collected }: Named<'a>) -> Source<'a> {
        match &node.kind {
            Kind::Group(_) if !collected && node.skipped_by().is_none() => Source::Joined(self.members(node)),
            Kind::Group(_) | Kind::Task(_) | Kind::List(_) | Kind::Loop(_) | Kind::Gate { .. } => self.own_output(node),
        }
    }

    /// The output itself, even where only its path is handed on.
    fn data_named<'a>(&'a self, named: Named<'a>) -> Source<'a> {
        match self.last_task(named.node).filter(|_| named.node.skipped_by().is_none() && named.node.touched > 0) {
            Some(task) => task.output(),
            None => self.output_named(named),
        }
    }

    /// `{outputs.NAME}`. In a loop it is the latest, and empty if there has been none.
    pub fn named(&self, name: &str, step: &StepId) -> Source<'_> {
        self.lookup(name, step).map_or(Source::EMPTY, |named| self.output_named(named))
    }

    /// The step called `name`, for one that reads its output as data.
    pub fn seen(&self, name: &str, step: &StepId) -> Seen<'_> {
        let Some(named) = self.lookup(name, step) else {
            return Seen { status: StepState::Pending, exit_code: None, output: Source::EMPTY, is_json: false };
        };
        let status = self.state_of(named.node);
        let last = self.last_task(named.node).and_then(TaskRun::last_attempt).filter(|_| status != StepState::Skipped);
        Seen {
            status,
            exit_code: last.and_then(|(_, verdict)| verdict.exit_code),
            output: self.data_named(named),
            is_json: named.collected || self.is_json(named.node),
        }
    }

    /// `{until}`: what the loop's check printed in the round before.
    pub fn until(&self, step: &StepId) -> Source<'_> {
        let job = || {
            let (repeat, index) = self.round_of(step)?.id.split()?;
            let round = self.graph.get(&repeat.child(index.checked_sub(1)?))?;
            self.graph.child(round, round.list()?.steps().last()?).task()?.records(Part::Work).next_back()
        };
        job().map_or(Source::EMPTY, |record| Source::Complaint(&record.launch.job))
    }

    /// The output of the last step, or of the step that the run stopped at. A `finally` does not count.
    pub fn final_output(&self) -> Source<'_> {
        if self.plan.workflow.is_landing() {
            return Source::Series(self.tasks().filter(|task| task.land.is_some()).map(TaskRun::output).collect());
        }
        self.output_at(Point::After(self.graph.root())).unwrap_or(Source::EMPTY)
    }

    /// The id and the output of the step that a person calls `selector`: an id or an `as` name.
    pub fn select(&self, selector: &str) -> Option<(StepId, Source<'_>)> {
        let named = match selector.parse::<StepId>() {
            Ok(id) if id.conditioned().is_some() => return self.task(&id).map(|task| (id, task.output())),
            Ok(id) => {
                let node = self.graph.get(&id).filter(|_| id != StepId::RUN)?;
                Named { node, collected: node.group().is_some_and(|group| group.spec.collect.is_some()) }
            }
            Err(_) => {
                let collects =
                    |node: &Node| node.group().is_some_and(|group| group.spec.collect.as_deref() == Some(selector));
                let nodes = || {
                    self.graph
                        .nodes()
                        .filter(|node| !node.superseded && (node.spec.name() == Some(selector) || collects(node)))
                };
                // The run's own name comes before one inside a block.
                let blocks =
                    |node: &Node| self.graph.upwards(&node.id).skip(1).filter(|outer| self.is_block(outer)).count();
                let outermost = nodes().map(blocks).min()?;
                let nodes = || nodes().filter(|node| blocks(node) == outermost && !self.is_alternative(&node.id));
                let node = nodes().rfind(|node| node.touched > 0).or_else(|| nodes().next())?;
                Named { node, collected: collects(node) }
            }
        };
        Some((named.node.id.clone(), self.data_named(named)))
    }

    /// Whether a list was written as a block, and is neither the run nor a round.
    pub(super) fn is_block(&self, node: &Node) -> bool {
        node.list().is_some() && self.graph.parent(node).is_some_and(|parent| !matches!(parent.kind, Kind::Loop(_)))
    }
}
