//! The status that the facts add up to.

use std::collections::HashMap;

use super::node::{End, Kind, Node, Progress};
use super::task::{JobRecord, Pending, Phase, TaskRun};
use super::{Engine, Need, TreeStage};
use crate::model::fact::{Activity, Ending};
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::{Fault, Reason, Rest, State, StepState};
use crate::model::secrets::Secrets;
use crate::model::status::{
    ActivityState, AnswerStatus, AttemptStatus, AttentionReason, BlockStatus, GroupStatus, Remote, SkippedBy, Status,
    StepStatus, Stopping, Totals, WorktreeStatus,
};
use crate::model::step;
use crate::model::talk::{Delivery, Liveness, MessageStatus, SHOWN};
use crate::model::task::{Permissions, Task};
use crate::model::usage::Usage;
use crate::model::{Millis, SCHEMA_VERSION};

/// What is known of a job in flight. None of it is a fact, and all of it can be found again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub pid: Option<i32>,
    pub keeper_pid: Option<i32>,
    pub last_activity_at: Option<Millis>,
    pub activity: Option<Activity>,
    /// What its events show to be wrong. Silence is told by the clock.
    pub attention: Option<AttentionReason>,
    pub remote: Option<Remote>,
}

/// What a status shows besides the facts.
#[derive(Debug, Default)]
pub struct Surroundings<'a> {
    pub now: Millis,
    pub pid: Option<i32>,
    pub live: HashMap<&'a JobId, &'a Live>,
    pub children: Vec<(StepId, RunId)>,
    /// It is a landing, and another has the repository's landing lock.
    pub awaits_other_landing: bool,
    /// For each step whose check waits, the runs that have the repository's turns.
    pub turn_holders: HashMap<StepId, Vec<RunId>>,
}

#[derive(Default)]
struct Rows {
    steps: Vec<StepStatus>,
    groups: Vec<GroupStatus>,
    blocks: Vec<BlockStatus>,
    notes: Vec<String>,
}

impl Engine {
    pub fn status(&self, around: &Surroundings) -> Status {
        let plan = &self.plan;
        let state = self.state();
        let Rows { steps, groups, blocks, notes } = self.rows(around);
        let in_flight: Usage =
            around.live.values().flat_map(|live| &live.activity).map(|activity| activity.usage).sum();
        let waiting_for = || match self.need(around.now) {
            Need::OtherRuns(waits) => self.describe_waits(&waits),
            // It has a process only for a notice.
            Need::Supervisor if !self.in_flight.is_empty() && !self.waits().is_empty() => {
                self.describe_waits(&self.waits())
            }
            Need::Slot | Need::Supervisor | Need::Nothing => "a slot in the pool runs".into(),
        };
        let mut status = Status {
            schema_version: SCHEMA_VERSION,
            run_id: plan.run_id.clone(),
            state,
            cause: self.rest().and_then(Rest::fault).into(),
            mode: plan.workflow.mode,
            name: plan.workflow.name.clone(),
            label: plan.label.clone(),
            task: plan.task_start.clone(),
            pid: around.pid.filter(|_| state == State::Running),
            cwd: plan.workflow.cwd.clone(),
            started_at: plan.submitted_at(),
            last_update: around.now,
            ended_at: self.rest.as_ref().filter(|_| state.has_ended()).map(|&(_, at)| at),
            queued_ms: self.queued_ms,
            waiting_for: (state == State::Queued).then(waiting_for),
            runtimes: self.runtimes.iter().map(|(name, runtime)| (name.clone(), runtime.pin.clone())).collect(),
            totals: Totals {
                failed_steps: steps.iter().filter(|step| step.status == StepState::Failed && !step.alternative).count()
                    as u32,
                swept: steps.iter().map(|step| step.swept).sum(),
                ..(self.spent + in_flight).into()
            },
            budget: self.budget,
            parent: plan.parent.clone(),
            context: plan.fork,
            notice: self.notices.view(&plan.run_id),
            schedule: plan.firing.as_ref().map(|firing| firing.schedule.clone()),
            misfired: plan.firing.as_ref().is_some_and(|firing| firing.misfired),
            baseline: plan.is_baseline,
            backlog_task: plan.work.task.as_ref().map(Into::into),
            batch: plan.work.batch.clone(),
            rerun_of: plan.rerun_of.clone(),
            continues: plan.continues.clone(),
            rechecks: plan.rechecks.clone(),
            follows: plan.workflow.follow().map(|follow| follow.work.clone()),
            question: self.questions().next().map(|(_, question)| self.secrets.clip(question, SHOWN)),
            stopping: match &self.halt {
                _ if self.rest.is_some() => None,
                _ if self.is_cancelled() => Some(Stopping::Cancelling),
                Some(halt) if halt.reason == Reason::Requested => Some(Stopping::Pausing),
                Some(_) | None => None,
            },
            superseded_by: None,
            work: None,
            dismissed: false,
            has_source: false,
            may_resume: false,
            notes: self.notes().into_iter().chain(notes).collect(),
            revision: self.revision(),
            requests: self.requests,
            stale: false,
            too_new: false,
            legacy: false,
            tree: None,
            groups,
            blocks,
            steps,
        };
        status.hide(&self.secrets);
        status
    }

    fn notes(&self) -> Vec<String> {
        let salvaged = self.salvaged.iter().map(|(tree, place)| {
            let owner = if *tree == StepId::RUN { "the run".into() } else { format!("step {tree}") };
            format!("after a restart, the worktree of {owner} went back to its last save; what it held is in {place}")
        });
        let unreadable =
            self.unreadable.iter().map(|number| format!("request {number} was damaged, and had no effect"));
        let kept = self.runtimes.iter().filter(|(_, runtime)| runtime.pin.kept.is_some()).map(|(name, _)| {
            format!("{name} was updated or removed, so the run uses a kept copy of the version that it pinned")
        });
        self.plan
            .notes
            .iter()
            .cloned()
            .chain(salvaged)
            .chain(unreadable)
            .chain(kept)
            .chain(self.notices.notes())
            .collect()
    }

    /// The state of a step that has not begun.
    fn unreached(&self) -> StepState {
        if self.state().has_ended() { StepState::Skipped } else { StepState::Pending }
    }

    fn rows(&self, around: &Surroundings) -> Rows {
        let mut rows = Rows::default();
        // The outermost skipped step that the present one is within.
        let mut skipping: Option<(&StepId, SkippedBy)> = None;
        for node in self.graph.nodes().filter(|node| !node.superseded && !node.place.is_helper) {
            skipping =
                skipping.filter(|(outer, _)| node.id.is_within(outer)).or_else(|| Some((&node.id, node.skipped_by()?)));
            let skipped_by = skipping.map(|(_, by)| by);
            let is_asking = node.check.as_ref().is_some_and(|check| check.is_under_way()) && node.decided.is_none();
            let has_own_row = match &node.kind {
                Kind::Task(_) | Kind::Gate { .. } => true,
                Kind::Group(group) if group.members().is_empty() => true,
                Kind::Loop(_) if node.touched > 0 => false,
                Kind::Group(_) | Kind::List(_) | Kind::Loop(_) => is_asking || node.fault.is_some(),
            };
            if has_own_row {
                rows.steps.push(self.row(node, skipped_by, around));
            }
            match &node.kind {
                Kind::Group(group) if !group.members().is_empty() => self.add_group(node, &mut rows),
                Kind::List(_) if self.is_block(node) => rows.blocks.push(BlockStatus {
                    id: node.id.clone(),
                    title: self.secrets.clip(&node.spec.title(), 200),
                    status: skipped_by.map_or_else(|| self.summary_of(node), |_| StepState::Skipped),
                    key: node.place.item.as_ref().map(|item| self.secrets.clip(&item.key, 200)),
                    waiting_for: self.unmet_needs(node),
                }),
                Kind::Task(_) | Kind::Gate { .. } | Kind::Group(_) | Kind::List(_) | Kind::Loop(_) => {}
            }
        }
        rows
    }

    /// A task, a gate, or a node that has no task to speak for it.
    fn row(&self, node: &Node, skipped_by: Option<SkippedBy>, around: &Surroundings) -> StepStatus {
        let mut step = node.task().map_or_else(|| self.stand_in(node), |task| self.step(task, around));
        step.finally = node.place.in_finally;
        step.alternative = self.is_alternative(&node.id);
        if node.end() == Some(&End::Stopped) && step.status != StepState::Skipped && !self.state().has_ended() {
            step.status = if step.attempts > 0 { StepState::Cancelled } else { StepState::Skipped };
            step.waiting_for = None;
        }
        if step.status == StepState::Pending {
            step.waiting_for = self.unmet_needs(node).or(step.waiting_for);
        }
        if let Some(check) = node.check.as_ref().filter(|check| check.running().is_some() || check.is_queued()) {
            let asking = self.step(check, around);
            step.status = asking.status;
            step.pid = asking.pid;
            step.keeper_pid = asking.keeper_pid;
            step.waiting_for = asking.waiting_for.or(Some("its condition".into()));
        }
        if node.is_stale() {
            step.notes.push("a step that it depends on has run again since; `cohort rerun` repeats it".into());
        }
        // A loop that ran out of rounds fails at its last check.
        let last_round = self.graph.parent(node).filter(|_| step.until).and_then(|round| {
            self.graph.parent(round).filter(|repeat| round.id == repeat.id.child(repeat.child_count() - 1))
        });
        if let Some(fault) = node.fault.as_ref().or(last_round.and_then(|repeat| repeat.fault.as_ref())) {
            step.status = StepState::Failed;
            step.cause = Some(fault.clone()).into();
        }
        let has_finished = node.task().is_some_and(TaskRun::has_ended) && !node.skip;
        if skipped_by.is_some()
            && !has_finished
            && (node.end().is_some() || step.status != StepState::Running)
            && !(node.place.in_finally && step.attempts > 0)
        {
            step.status = StepState::Skipped;
            step.cause = None.into();
            step.waiting_for = None;
            step.skipped_by = skipped_by;
            for message in step.messages.iter_mut().filter(|message| message.state == Delivery::Pending) {
                message.state = Delivery::Undelivered;
            }
        }
        step
    }

    /// The steps that a node waits for, if it names any.
    fn unmet_needs(&self, node: &Node) -> Option<String> {
        let parent =
            self.graph.parent(node).filter(|_| node.spec.needs.is_some() && node.progress == Progress::Waiting)?;
        let needs =
            node.needs.iter().map(|&need| self.graph.child(parent, need as usize)).filter(|need| !need.passes());
        let mut ids: Vec<String> = needs.take(6).map(|need| need.id.to_string()).collect();
        if let Some(sixth) = ids.get_mut(5) {
            *sixth = "…".into();
        }
        (!ids.is_empty() && !self.state().has_ended()).then(|| format!("step {}", ids.join(", ")))
    }

    /// The state of a node as a whole.
    fn summary_of(&self, node: &Node) -> StepState {
        match (node.task(), node.end()) {
            (_, Some(End::Skipped)) => StepState::Skipped,
            (_, Some(End::Failed(_))) => StepState::Failed,
            (Some(task), _) if task.running().is_some() => StepState::Running,
            (Some(task), _) if task.is_complete() => StepState::Complete,
            (Some(task), _) if task.has_ended() => StepState::Failed,
            (_, Some(End::Complete)) => StepState::Complete,
            (_, Some(End::Stopped)) if node.touched > 0 => StepState::Cancelled,
            (None, None)
                if self
                    .graph
                    .parent(node)
                    .zip(node.id.split())
                    .is_some_and(|(parent, (_, index))| parent.children.begun.contains(&index)) =>
            {
                if self.state() == State::Paused { StepState::Paused } else { StepState::Running }
            }
            (_, Some(End::Stopped) | None) => self.unreached(),
        }
    }

    fn add_group(&self, node: &Node, rows: &mut Rows) {
        let Some(group) = node.group() else { return };
        let states: Vec<StepState> =
            group.members().map(|index| self.summary_of(self.graph.child(node, index))).collect();
        let count = |state| states.iter().filter(|&&member| member == state).count() as u32;
        let is_dropped = node.skip && self.graph.unmerged(node).next().is_some();
        let unmerged_because = match &group.left_out {
            Some(files) => Some(format!("which conflict in {files}; `merge` on the group chooses what happens")),
            None => is_dropped.then(|| "whose merge was skipped on request".to_owned()),
        };
        let merge_note =
            unmerged_because.map(|why| format!("later steps did not see the changes of step {}, {why}", node.id));
        rows.notes.extend(merge_note.clone().into_iter().chain(self.notes_on_choice(node)));
        let status = GroupStatus {
            id: node.id.clone(),
            label: group.spec.label.clone(),
            concurrency: group.spec.concurrency,
            waiting_for: self.unmet_needs(node),
            merged: if merge_note.is_some() { Some(false) } else { group.has_merged.then_some(true) },
            merge_note,
            chosen: group.choice.chosen.as_ref().map(|(attempt, _)| attempt.clone()),
            chosen_by: group.choice.chosen.as_ref().map(|(_, by)| *by),
            total: states.len() as u32,
            running: count(StepState::Running),
            complete: count(StepState::Complete),
            failed: count(StepState::Failed),
        };
        if status.failed == status.total && node.passes() {
            rows.notes.push(format!("every task of step {} failed, and the run went on without them", node.id));
        }
        rows.groups.push(status);
    }

    /// The row of a gate, of a fan-out with no items, or of a node that is asking or has failed by itself.
    fn stand_in(&self, node: &Node) -> StepStatus {
        let unexpanded = node.group().filter(|group| group.members().is_empty());
        let member = unexpanded.and_then(|group| group.spec.members.first());
        let mut step = match member.map(|member| &member.node) {
            Some(step::Node::Task(task)) => described(task, &self.secrets),
            Some(_) | None => StepStatus {
                label: Some(node.spec.title()),
                name: node.spec.name().map(str::to_owned),
                ..StepStatus::default()
            },
        };
        step.id = node.id.clone();
        step.status = if node.end() == Some(&End::Complete) { StepState::Complete } else { self.unreached() };
        if let Kind::Gate { approved } = node.kind {
            *if node.question().is_some() { &mut step.ask } else { &mut step.approve } = step.label.take();
            step.rejection = node.rejection().map(|text| self.secrets.clip(text, SHOWN));
            step.answers
                .extend(node.question().zip(node.answer()).map(|(question, answer)| self.shown(question, answer)));
            if approved {
                step.status = StepState::Complete;
            } else if self.is_open_gate(&node.id) && self.state() != State::Queued {
                step.status = StepState::Paused;
                step.cause = self.approval_of(node).into();
                step.question = node.question().map(|question| self.secrets.clip(question, SHOWN));
            }
        } else if let Some(group) = unexpanded {
            match (&group.spec.expand, group.members) {
                (Some(expand), None) if step.status == StepState::Pending => {
                    step.waiting_for = Some(format!("the items of {}", expand.output))
                }
                (_, Some(_)) => step.notes.push("the list was empty, so nothing ran".into()),
                (_, None) => {}
            }
        }
        step
    }

    pub(super) fn step(&self, task: &TaskRun, around: &Surroundings) -> StepStatus {
        let live = task.running().and_then(|job| around.live.get(job)).copied();
        let verdicts = || task.jobs.iter().flat_map(|record| &record.verdict);
        let last = task
            .last_attempt()
            .map(|(_, verdict)| verdict)
            .filter(|_| task.running().is_none_or(|job| job.part != Part::Work));
        let started_at = task.started_at();
        let ended_at = verdicts().next_back().and_then(|verdict| verdict.ended_at).filter(|_| task.running().is_none());
        let mut step = StepStatus {
            id: task.id.clone(),
            until: task.is_check,
            reviews: if task.is_reviewer { task.id.parent() } else { None },
            key: task.item.as_ref().map(|item| self.secrets.clip(&item.key, 200)),
            attempts: task.records(if task.spec.check().is_some() { Part::Verify } else { Part::Work }).count() as u32,
            exit_code: last.and_then(|verdict| verdict.exit_code),
            signal: last.and_then(|verdict| verdict.signal),
            pid: live.and_then(|live| live.pid),
            keeper_pid: live.and_then(|live| live.keeper_pid),
            started_at,
            ended_at,
            duration_ms: started_at.zip(ended_at).map(|(start, end)| end.saturating_sub(start)),
            queued_ms: task
                .queued_since
                .map(|since| around.now.saturating_sub(since) + task.queued_ms.unwrap_or(0))
                .or(task.queued_ms),
            last_activity_at: live.and_then(|live| live.last_activity_at),
            swept: verdicts().map(|verdict| verdict.swept).sum(),
            log_cut: last.is_some_and(|verdict| verdict.log_cut),
            implicit: self.plan.fork.is_some() && task.is_complete() && task.returned.is_none(),
            slurm: live.and_then(|live| live.remote.clone()).or_else(|| verdicts().next_back()?.remote.clone()),
            children: around
                .children
                .iter()
                .filter(|(step, _)| step.is_within(&task.id))
                .map(|(_, run)| run.clone())
                .collect(),
            notes: step_notes(task),
            verified_tree: task.verified_tree().cloned(),
            ..described(&task.spec, &self.secrets)
        };
        self.add_state(&mut step, task);
        if step.status == StepState::Queued
            && task.is_queued()
            && let Some(holders) = around.turn_holders.get(&task.id)
        {
            add_turn(&mut step, task, holders);
        }
        self.add_talk(&mut step, task);
        self.add_worktree(&mut step, task);
        if task.spec.agent().is_some() {
            self.add_agent(&mut step, task, live, around.now);
        }
        if task.spec.agent().is_some() || step.attempts > 1 {
            step.history = history(task, live);
        }
        if let Some(land) = &task.land {
            self.add_landing(&mut step, land, around);
        }
        if let Some(follower) = &task.follow {
            self.add_follower(&mut step, task, follower);
        }
        if let Some((from, _)) = task.reused.as_deref() {
            step = StepStatus {
                reused_from: Some(from.clone()),
                attempts: 0,
                started_at: None,
                ended_at: None,
                duration_ms: None,
                tokens: None,
                cost: None,
                history: Vec::new(),
                ..step
            };
        }
        step
    }

    fn add_state(&self, step: &mut StepStatus, task: &TaskRun) {
        let last_fault = || match &task.jobs.last()?.verdict.as_ref()?.ending {
            Ending::Failed(fault) | Ending::Held(fault) => Some(fault.clone()),
            Ending::Complete | Ending::Stopped => None,
        };
        let (state, fault) = match (&task.phase, self.rest()) {
            (Phase::Ended(Ok(())), _) => (StepState::Complete, None),
            (Phase::Ended(Err(fault)), _) => (StepState::Failed, Some(fault.clone())),
            (Phase::Running, _) => {
                step.waiting_for = task.running().and_then(|job| match job.part {
                    Part::Setup => Some("the worktree's set-up".into()),
                    Part::Rebuild => Some("a rebuild".into()),
                    Part::Verify => Some("verify".into()),
                    Part::OldTests => Some("the old tests".into()),
                    Part::Attach => Some("the person who is attached".into()),
                    Part::Work | Part::Notice => None,
                });
                (StepState::Running, None)
            }
            (Phase::Waiting | Phase::Due(_), None) if task.is_in_review() => {
                step.waiting_for = Some("its review".into());
                (StepState::Running, None)
            }
            (Phase::Waiting, _) => (self.unreached(), None),
            (Phase::Due(_), Some(_)) if task.jobs.is_empty() => (self.unreached(), None),
            (Phase::Due(_), Some(Rest::Paused(fault))) => (StepState::Paused, Some(fault.clone())),
            (Phase::Due(_), Some(Rest::Cancelled)) => (StepState::Cancelled, Rest::Cancelled.fault()),
            (Phase::Due(_), Some(Rest::Complete | Rest::Failed(_))) => {
                (StepState::Cancelled, Some(Fault::new(Reason::Dependency, "stopped because another step failed")))
            }
            (Phase::Due(_), None) if let Some(wait) = task.waits_for() => {
                step.waiting_for = (wait == Pending::Forks).then(|| "its forks".into());
                (if wait == Pending::Forks { StepState::Running } else { StepState::Paused }, None)
            }
            (Phase::Due(Some(delay)), None) => {
                step.waiting_for = Some(if delay.for_quota { "quota" } else { "a retry" }.into());
                step.retry_at = Some(delay.until);
                (StepState::Queued, last_fault())
            }
            (Phase::Due(None), None) if task.is_queued() => {
                let pools = task.pools();
                step.waiting_for =
                    Some(format!("a slot in the pool{} {}", if pools.len() > 1 { "s" } else { "" }, pools.join(", ")));
                (StepState::Queued, None)
            }
            (Phase::Due(None), None) if self.halt.is_some() && !task.jobs.is_empty() => {
                (StepState::Paused, last_fault())
            }
            (Phase::Due(None), None) => (StepState::Pending, None),
        };
        (step.status, step.cause) = (state, fault.into());
    }

    fn shown(&self, question: &str, answer: &str) -> AnswerStatus {
        AnswerStatus { question: self.secrets.clip(question, SHOWN), answer: self.secrets.clip(answer, SHOWN) }
    }

    fn add_talk(&self, step: &mut StepStatus, task: &TaskRun) {
        let answered = task.talk.questions.iter().filter_map(|it| Some(self.shown(&it.text, it.answer.as_ref()?)));
        step.answers = answered.collect();
        let shown = task
            .talk
            .messages
            .iter()
            .map(|it| MessageStatus { text: self.secrets.clip(&it.text, SHOWN), state: it.state });
        step.messages = shown.collect();
        step.live = task.running_launch().is_some_and(|launch| launch.liveness == Liveness::Live);
        match task.talk.open_question() {
            Some((_, question)) if task.has_ended() || self.state().has_ended() => step
                .notes
                .push(format!("it ended before its question was answered: {}", self.secrets.gist(&question.text, 200))),
            Some((_, question)) => {
                step.question = Some(self.secrets.clip(&question.text, SHOWN));
                step.waiting_for = Some("an answer".into());
            }
            None => {}
        }
    }

    fn add_worktree(&self, step: &mut StepStatus, task: &TaskRun) {
        let Some(tree) =
            task.tree().and_then(|id| self.tree(&id)).filter(|_| !task.jobs.is_empty() || task.changes.is_some())
        else {
            return;
        };
        let files = task.changes.as_ref().map(|changes| changes.iter().map(|change| change.files).sum());
        let saved = task.changes.as_ref().is_some_and(|changes| !changes.is_empty());
        step.worktree = Some(WorktreeStatus {
            path: (tree.stage != TreeStage::Removed).then(|| tree.path.clone()),
            reference: saved.then(|| WorktreeStatus::reference(&self.plan.run_id, &task.id)),
            files_changed: files,
            kept: match &tree.stage {
                TreeStage::Kept(reason) => Some(reason.clone()),
                TreeStage::AwaitingSetup | TreeStage::Ready | TreeStage::Suspect(_) | TreeStage::Removed => None,
            },
        });
        // Most commands are there to check, and not to change.
        let could_edit = task.spec.agent().is_some_and(|agent| agent.permissions != Permissions::ReadOnly);
        if could_edit && files == Some(0) && tree.doubt.is_none() && task.is_complete() {
            step.notes.push("no changes: it could edit but changed nothing".into());
        }
    }

    fn add_agent(&self, step: &mut StepStatus, task: &TaskRun, live: Option<&Live>, now: Millis) {
        let of_agent = task.records(Part::Work).filter_map(|record| activity(record, live));
        let of_people = task.records(Part::Attach).filter_map(|record| activity(record, None));
        let activities: Vec<&Activity> = of_people.chain(of_agent).collect();
        let usage: Usage = activities.iter().map(|activity| activity.usage).sum();
        let session = activities.iter().rev().find_map(|activity| activity.session.as_ref()).or(task.session());
        step.attempted_models = task.records(Part::Work).filter_map(|record| model(record, live)).collect();
        step.attempted_models.dedup();
        step.model = step.attempted_models.last().cloned().or(task.model().map(str::to_owned));
        step.session_id = session.map(|session| session.id.clone());
        step.session_file = session.and_then(|session| session.file.clone());
        step.tokens = (!activities.is_empty()).then_some(usage.tokens);
        step.cost = usage.cost().filter(|_| !activities.is_empty());
        step.turns = activities.iter().map(|activity| activity.turns).sum();
        step.denials = activities.iter().flat_map(|activity| activity.denials.clone()).collect();
        if let Some(live) = live.filter(|_| task.running().is_some_and(|job| job.part == Part::Work)) {
            step.current_tool = live.activity.as_ref().and_then(|activity| activity.current_tool.clone());
            step.last_output = live.activity.as_ref().and_then(|activity| activity.last_output.clone());
            let silent = step.question.is_none()
                && live.last_activity_at.is_some_and(|at| now.saturating_sub(at) >= self.plan.limits.attention_after);
            step.attention_reason = live.attention.or(silent.then_some(AttentionReason::Silent));
            step.activity_state =
                Some(step.attention_reason.map_or(ActivityState::Active, |_| ActivityState::NeedsAttention));
        }
    }
}

/// With no `holders`, a turn is free, and the check waits for one of its step's own pools.
fn add_turn(step: &mut StepStatus, task: &TaskRun, holders: &[RunId]) {
    let ids: Vec<&str> = holders.iter().map(RunId::as_str).collect();
    if !ids.is_empty() {
        step.waiting_for = Some(format!("its turn to check, behind run {}", ids.join(", ")));
    } else if task.pools().is_empty() {
        step.waiting_for = Some("its turn to check".into());
    }
}

/// What was noted of each of a step's jobs, once.
fn step_notes(task: &TaskRun) -> Vec<String> {
    let attempts = task.records(Part::Work).count() as u32;
    let mut notes = Vec::new();
    for record in &task.jobs {
        for note in record.verdict.iter().flat_map(|verdict| &verdict.notes) {
            let note = match record.launch.job.part {
                Part::Work if record.launch.job.number < attempts => {
                    format!("attempt {}: {note}", record.launch.job.number)
                }
                Part::Verify => format!("verify: {note}"),
                Part::OldTests => format!("old tests: {note}"),
                Part::Work | Part::Setup | Part::Rebuild | Part::Attach | Part::Notice => note.clone(),
            };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

/// The fields that the plan alone decides.
fn described(spec: &Task, secrets: &Secrets) -> StepStatus {
    StepStatus {
        agent: spec.agent().map(|agent| agent.name.clone()),
        run: spec.agent().is_none().then(|| secrets.clip(&spec.title(), 1000)),
        runtime: spec.agent().map(|agent| agent.runtime.clone()),
        name: spec.options.name.clone(),
        label: spec.options.label.clone(),
        phase: spec.options.phase.clone(),
        sandboxed: spec.options.sandbox.is_some(),
        ..StepStatus::default()
    }
}

fn activity<'a>(record: &'a JobRecord, live: Option<&'a Live>) -> Option<&'a Activity> {
    match &record.verdict {
        Some(verdict) => verdict.agent.as_ref(),
        None => live?.activity.as_ref(),
    }
}

/// The model that answered, which a CLI's loose matching can make another than the one asked for.
fn model(record: &JobRecord, live: Option<&Live>) -> Option<String> {
    activity(record, live).and_then(|activity| activity.model.clone()).or_else(|| record.launch.model.clone())
}

/// An attempt that `verify` rejected has failed, whatever its own process said.
fn history(task: &TaskRun, live: Option<&Live>) -> Vec<AttemptStatus> {
    let mut history: Vec<AttemptStatus> = Vec::new();
    for record in &task.jobs {
        match (record.launch.job.part, record.verdict.as_ref().map(|verdict| &verdict.ending), history.last_mut()) {
            (Part::Work, ..) => {
                let runtime = record.spec.runtime().filter(|&own| Some(own) != task.spec.runtime()).map(str::to_owned);
                history.push(AttemptStatus { runtime, ..attempt(record, live) });
            }
            (Part::Verify, Some(Ending::Failed(fault)), Some(last)) if fault.reason == Reason::Verify => {
                (last.status, last.cause) = (StepState::Failed, Some(fault.clone()).into());
            }
            (Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests | Part::Attach | Part::Notice, ..) => {}
        }
    }
    history
}

fn attempt(record: &JobRecord, live: Option<&Live>) -> AttemptStatus {
    let (status, fault) = match record.verdict.as_ref().map(|verdict| &verdict.ending) {
        None => (StepState::Running, None),
        Some(Ending::Complete) => (StepState::Complete, None),
        Some(Ending::Stopped) => (StepState::Cancelled, None),
        Some(Ending::Failed(fault) | Ending::Held(fault)) => (StepState::Failed, Some(fault.clone())),
    };
    let usage = activity(record, live).map(|activity| activity.usage);
    AttemptStatus {
        attempt: record.launch.job.number,
        status,
        cause: fault.into(),
        started_at: record.at,
        ended_at: record.verdict.as_ref().and_then(|verdict| verdict.ended_at),
        exit_code: record.verdict.as_ref().and_then(|verdict| verdict.exit_code),
        runtime: None,
        model: model(record, live),
        tokens: usage.map(|usage| usage.tokens),
        cost: usage.and_then(|usage| usage.cost()),
    }
}
