//! Where an output comes from. The engine says which files make it up, and never reads them.

use super::Engine;
use super::stage::{Kind, Stage};
use super::task::TaskRun;
use crate::model::fact::{Item, Output};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::StepState;
use crate::model::plan::Expand;
use crate::model::text;

#[derive(Clone, Debug)]
pub enum Source<'a> {
    Text(String),
    Job(&'a JobId, Output),
    /// The ends of a job's stdout and stderr.
    Complaint(&'a JobId),
    /// Each output under a heading.
    Joined(Vec<Member<'a>>),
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
            Source::Text(_) | Source::Complaint(_) => None,
        }
    }
}

impl TaskRun {
    /// What its last attempt produced. An agent that failed has no output: an error is not an answer.
    pub fn output(&self) -> Source<'_> {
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

impl Stage {
    fn members(&self) -> Vec<Member<'_>> {
        self.tasks()
            .iter()
            .map(|task| Member {
                title: text::gist(&task.spec.options.label.clone().unwrap_or_else(|| task.spec.title()), 60),
                item: task.item.as_ref(),
                status: match (task.is_complete(), task.has_ended()) {
                    (true, _) => StepState::Complete,
                    (false, true) => StepState::Failed,
                    (false, false) => StepState::Skipped,
                },
                output: task.handed_on(),
                structured: task.is_structured() && !task.spec.options.file_only,
            })
            .collect()
    }

    /// `None` for gates and loop checks, which pass the output before them through.
    fn output(&self) -> Option<Source<'_>> {
        match &self.kind {
            Kind::Single => self.tasks().first().map(TaskRun::handed_on),
            Kind::Group { group, .. } if group.collect.is_some() => Some(Source::Collected(self.members())),
            Kind::Group { .. } => Some(Source::Joined(self.members())),
            Kind::Gate { .. } | Kind::Until(_) => None,
        }
    }

    /// The step called `name`, and its output.
    fn named(&self, name: &str) -> Option<(&StepId, Source<'_>)> {
        let is = |candidate: &Option<String>| candidate.as_deref() == Some(name);
        match self.group() {
            Some(group) if is(&group.collect) => Some((&self.id, Source::Collected(self.members()))),
            Some(group) if is(&group.name) => Some((&self.id, Source::Joined(self.members()))),
            Some(group) if group.expand.is_some() => None,
            _ => self.tasks().iter().find(|task| is(&task.spec.options.name)).map(|task| (&task.id, task.handed_on())),
        }
    }
}

impl Engine {
    /// The stages before the one that holds `step`, nearest first.
    pub(super) fn stages_before(&self, step: &StepId) -> impl Iterator<Item = &Stage> {
        let own = self.locate(step).map_or_else(|| step.clone(), |(stage, _)| stage);
        self.stages.range(..own).rev().map(|(_, stage)| stage)
    }

    /// `{previous}`. Before any step has an output, it is the task.
    pub fn previous(&self, step: &StepId) -> Source<'_> {
        self.stages_before(step).find_map(Stage::output).unwrap_or_else(|| Source::Text(self.plan.work.task.clone()))
    }

    /// `{outputs.NAME}`. In a loop it is the latest, and empty if there has been none.
    pub fn named(&self, name: &str, step: &StepId) -> Source<'_> {
        self.stages_before(step).find_map(|stage| stage.named(name)).map_or(Source::EMPTY, |(_, source)| source)
    }

    /// The output called `name` itself, even where only its path is handed on.
    pub fn data(&self, name: &str, step: &StepId) -> Source<'_> {
        let found = self.stages_before(step).find_map(|stage| stage.named(name));
        found.map_or(Source::EMPTY, |(id, source)| self.task(id).map_or(source, TaskRun::output))
    }

    /// `{until}`: what the loop's check printed in the round before.
    pub fn until(&self, step: &StepId) -> Source<'_> {
        let check = self
            .stages_before(step)
            .find(|stage| matches!(&stage.kind, Kind::Until(round) if step.is_within(&round.of)));
        let job = check.and_then(|stage| stage.tasks().first()?.records(Part::Work).next_back());
        job.map_or(Source::EMPTY, |record| Source::Complaint(&record.launch.job))
    }

    /// Whether `step` is inside a loop.
    pub fn is_in_loop(&self, step: &StepId) -> bool {
        let stage = self.locate(step).map_or_else(|| step.clone(), |(stage, _)| stage);
        stage.split().is_some_and(|(outer, _)| outer != StepId::RUN)
    }

    /// The fan-out at `step`, or the one that `step` is a task of.
    pub fn fan_out(&self, step: &StepId) -> Option<&Expand> {
        let stage = self.stages.get(step).or_else(|| self.stages.get(&step.split()?.0))?;
        stage.group()?.expand.as_ref()
    }

    /// The output of the last step, or of the step that the run stopped at.
    pub fn final_output(&self) -> Source<'_> {
        let reached = self.stages.values().rev().filter(|stage| {
            stage.is_done()
                || stage.fault.is_some()
                || stage.tasks().iter().any(|task| task.has_ended() || !task.jobs.is_empty())
        });
        let upto = reached.skip_while(|stage| self.current.as_ref().is_some_and(|current| stage.id > *current));
        upto.into_iter().find_map(Stage::output).unwrap_or(Source::EMPTY)
    }

    /// The id and the output of the step that a person calls `selector`: an id or an `as` name.
    pub fn select(&self, selector: &str) -> Option<(StepId, Source<'_>)> {
        let Ok(id) = selector.parse::<StepId>() else {
            let mut named =
                self.stages.values().filter_map(|stage| stage.named(selector).map(|found| (stage.is_done(), found)));
            let first = named.next()?;
            let (_, (id, source)) = named.rfind(|(done, _)| *done).unwrap_or(first);
            return Some((id.clone(), self.task(id).map_or(source, TaskRun::output)));
        };
        if let Some(task) = self.task(&id) {
            return Some((id, task.output()));
        }
        let mut inside = self.stages.values().filter(|stage| id != StepId::RUN && stage.id.is_within(&id)).peekable();
        inside.peek()?;
        let output = inside.rev().find_map(Stage::output).unwrap_or_else(|| self.previous(&id));
        Some((id, output))
    }
}
