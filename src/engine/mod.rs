//! The pure engine: a plan and its facts give the next actions and the status.
//!
//! It reads no clock and no file. A fresh start, a recovery and a resume are all the same thing
//! here: apply the facts so far, then ask what is next.
//!
//! A run is a row of stages that follow one another, and a stage holds the tasks that may run side
//! by side. A loop adds the stages of each round as it gets there.

mod decide;
pub mod expand;
mod notice;
mod source;
mod stage;
mod task;
mod view;

#[cfg(test)]
mod properties;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::decide::{Action, Need};
pub use self::source::{Member, Source};
pub use self::task::TaskRun;
pub use self::view::{Live, Surroundings};

use self::notice::Notices;
use self::stage::{Kind, Stage};
use crate::model::Millis;
use crate::model::fact::{Change, Ending, Entry, Fact, Launch, Request, Resume, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason, Rest, State};
use crate::model::pin::Runtime;
use crate::model::plan::{Plan, Site};
use crate::model::usage::{Budget, Usage};

#[derive(Clone, Debug)]
pub struct Engine {
    plan: Arc<Plan>,
    stages: BTreeMap<StepId, Stage>,
    /// The first stage that is not done.
    current: Option<StepId>,
    trees: BTreeMap<StepId, Worktree>,
    /// Jobs that were launched and not yet judged.
    in_flight: BTreeMap<JobId, Launch>,
    notices: Notices,
    runtimes: BTreeMap<String, Runtime>,
    site: Site,
    budget: Budget,
    spent: Usage,
    /// A step has run in the submitter's own checkout, which may therefore have changed.
    checkout_used: bool,
    /// The work saved from the shared tree, in the order that it was done.
    shared_changes: Vec<(StepId, Change)>,
    /// For each tree that held unsaved work after a restart, where that was put.
    salvaged: Vec<(StepId, String)>,
    /// The numbers of the requests that were damaged.
    unreadable: Vec<u32>,

    released: bool,
    /// Since when the run has been without a slot.
    queued_since: Option<Millis>,
    queued_ms: Millis,
    /// The number of the request that cancelled it.
    cancelled: Option<u32>,
    cancels_descendants: bool,
    halt: Option<Fault>,
    abort: Option<Fault>,
    rest: Option<(Rest, Millis)>,
    revision: u64,
    requests: u32,
}

/// A worktree, named by the step that owns it or by [`StepId::RUN`].
#[derive(Clone, Debug)]
pub struct Worktree {
    pub path: PathBuf,
    pub stage: TreeStage,
    /// The commit that it was made from.
    pub start: String,
    /// A commit of what the tree held when it was last recorded.
    pub tip: String,
    /// What the set-up command brought in.
    pub excluded: Vec<String>,
    /// What it did to files that were there.
    pub setup_edits: Option<Change>,
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeStage {
    AwaitingSetup,
    Ready,
    /// A power cut may have spoiled it. The number is the revision at which that was found.
    Suspect(u64),
    /// Left on disk, for this reason.
    Kept(String),
    Removed,
}

impl Engine {
    pub fn new(plan: Arc<Plan>) -> Engine {
        let stages = stage::unroll(&plan.work.chain, &StepId::RUN);
        Engine {
            current: stages.keys().next().cloned(),
            stages,
            trees: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            notices: Notices::default(),
            runtimes: plan.runtimes.clone(),
            site: plan.site.clone(),
            budget: plan.budget,
            spent: Usage::default(),
            checkout_used: false,
            shared_changes: Vec::new(),
            salvaged: Vec::new(),
            unreadable: Vec::new(),
            released: plan.after.is_none(),
            queued_since: Some(plan.submitted_at()),
            queued_ms: 0,
            cancelled: None,
            cancels_descendants: false,
            halt: None,
            abort: None,
            rest: None,
            revision: 0,
            requests: 0,
            plan,
        }
    }

    /// Takes in the next fact. One that names nothing in the plan changes nothing.
    pub fn apply(&mut self, entry: Entry) {
        let at = entry.at;
        self.revision += 1;
        match entry.fact {
            Fact::Requested(request) => self.take_request(request, at),
            Fact::Released => self.released = true,
            Fact::Admitted => self.queued_ms += self.queued_since.take().map_or(0, |since| at.saturating_sub(since)),
            Fact::Queued { step } => self.update(&step, |task| task.queue(at)),
            Fact::Expanded { stage, items } => {
                self.stages.get_mut(&stage).into_iter().for_each(|stage| stage.expand(&items))
            }
            Fact::Refused { step, fault } => {
                match self.stages.get_mut(&step).filter(|stage| stage.unexpanded().is_some()) {
                    Some(stage) => stage.fault = Some(fault),
                    None => self.update(&step, |task| task.refuse(fault)),
                }
            }
            Fact::Based { stage, commit } => {
                self.stages.entry(stage).and_modify(|stage| stage.base = Some(commit));
            }
            Fact::TreeMade { tree, path, commit } => self.tree_made(tree, path, commit),
            Fact::TreeReady { tree, commit, excluded } => {
                self.update_tree(&tree, |tree| {
                    let edits = Change { from: tree.tip.clone(), to: commit.clone(), files: 0 };
                    tree.setup_edits = (edits.from != edits.to).then_some(edits);
                    (tree.stage, tree.tip, tree.excluded) = (TreeStage::Ready, commit, excluded)
                });
            }
            Fact::Saved { step, change, doubt } => {
                if let Some(tree) = self.task(&step).and_then(TaskRun::tree) {
                    self.shared_changes
                        .extend(change.clone().filter(|_| tree == StepId::RUN).map(|change| (step.clone(), change)));
                    self.update_tree(&tree, |tree| {
                        tree.tip = change.as_ref().map_or_else(|| tree.tip.clone(), |change| change.to.clone());
                        tree.doubt = doubt.or(tree.doubt.take());
                    });
                }
                self.update(&step, |task| task.saved(change));
            }
            Fact::TreeClosed { tree, kept, salvaged } => {
                self.salvaged.extend(salvaged.map(|place| (tree.clone(), place)));
                self.update_tree(&tree, |tree| tree.stage = kept.map_or(TreeStage::Removed, TreeStage::Kept));
                self.update(&tree, |task| task.holds_tree = false);
            }
            Fact::Launched(launch) => self.launched(launch, at),
            Fact::Voided { job } => self.voided(&job),
            Fact::Judged { job, verdict } => self.judged(&job, *verdict, at),
            Fact::Repinned { runtime, pin } => {
                self.runtimes.entry(runtime).and_modify(|runtime| runtime.pin = *pin);
            }
            Fact::Moved { site, restarted } => self.moved(site, restarted),
            Fact::Halted(fault) => self.halt = Some(fault),
            Fact::Aborted(fault) => self.abort = Some(fault),
            Fact::Rested(rest) => self.rested(rest, at),
        }
        self.advance();
    }

    fn take_request(&mut self, request: Request, at: Millis) {
        self.requests += 1;
        let ended = self.state().has_ended();
        match request {
            Request::Cancel | Request::CancelAlone if !ended => {
                self.cancelled.get_or_insert(self.requests);
                self.cancels_descendants = matches!(request, Request::Cancel);
                self.rest = None;
            }
            Request::Pause if self.rest.is_none() => {
                self.halt.get_or_insert(Fault::new(Reason::Requested, "paused on request"));
            }
            Request::Approve(step) if !ended && self.current.as_ref() == Some(&step) => {
                if let Some(Kind::Gate { approved, .. }) = self.stages.get_mut(&step).map(|stage| &mut stage.kind) {
                    *approved = true;
                    self.wake(at);
                }
            }
            Request::Resume(resume) if self.has_work_for(&resume) => self.resume(resume, at),
            Request::Return(returned) => self.update(&returned.step.clone(), |task| task.take_return(returned)),
            Request::Unreadable => self.unreadable.push(self.requests),
            Request::Cancel | Request::CancelAlone | Request::Pause | Request::Approve(_) | Request::Resume(_) => {}
        }
    }

    /// Whether `resume` would do anything. On a complete run, only `--failed` can.
    pub fn has_work_for(&self, resume: &Resume) -> bool {
        self.state() != State::Complete || resume.failed && self.stages.values().any(Stage::has_failures)
    }

    fn resume(&mut self, resume: Resume, at: Millis) {
        // Going back to an earlier stage is safe only while nothing runs in a later one.
        let go_back = resume.failed && self.rest.is_some();
        let mut rounds = Vec::new();
        for stage in self.stages.values_mut() {
            if go_back || !stage.is_done() {
                rounds.extend(stage.reopen(go_back, resume.model.as_deref()));
            }
        }
        self.stages.extend(rounds);
        self.current = self.stages.keys().next().cloned();
        self.budget = resume.budget.or(self.budget);
        for (name, pin) in resume.pins {
            self.runtimes.entry(name).and_modify(|runtime| runtime.pin = pin);
        }
        // A resume after a failed dependency means "go on without it".
        self.released |= self.abort.take().is_some_and(|fault| fault.reason == Reason::Dependency);
        self.cancelled = None;
        self.wake(at);
    }

    fn wake(&mut self, at: Millis) {
        self.halt = None;
        if self.rest.take().is_some() {
            self.queued_since = Some(at);
        }
    }

    fn rested(&mut self, rest: Rest, at: Millis) {
        self.rest = Some((rest, at));
        self.queued_since = Some(at);
        self.stages.values_mut().for_each(|stage| stage.leave_queue(at));
        if self.plan.notify.is_some() {
            self.notices.add();
        }
    }

    fn moved(&mut self, site: Site, restarted: bool) {
        self.site = site;
        if !restarted {
            return;
        }
        // A job on a cluster goes on through this host's restart, in a tree that is not on its disk.
        let remote =
            self.in_flight.keys().filter(|job| job.part != Part::Notice).filter_map(|job| self.task(&job.step));
        let spared: Vec<StepId> =
            remote.filter(|task| task.spec.options.slurm.is_some()).filter_map(TaskRun::tree).collect();
        for (id, tree) in &mut self.trees {
            if matches!(tree.stage, TreeStage::AwaitingSetup | TreeStage::Ready) && !spared.contains(id) {
                tree.stage = TreeStage::Suspect(self.revision);
            }
        }
    }

    fn tree_made(&mut self, id: StepId, path: PathBuf, tip: String) {
        let has_setup = self.plan.worktrees.as_ref().is_some_and(|worktrees| worktrees.setup.is_some());
        match self.trees.get_mut(&id) {
            // A tree that was kept is taken up as it stands.
            Some(tree) if matches!(tree.stage, TreeStage::Kept(_)) && tree.tip == tip => tree.stage = TreeStage::Ready,
            _ => {
                let stage = if has_setup { TreeStage::AwaitingSetup } else { TreeStage::Ready };
                let start = tip.clone();
                self.trees.insert(
                    id.clone(),
                    Worktree { path, stage, start, tip, excluded: Vec::new(), setup_edits: None, doubt: None },
                );
            }
        }
        self.update(&id, |task| task.holds_tree = true);
    }

    fn launched(&mut self, launch: Launch, at: Millis) {
        let job = launch.job.clone();
        if job.part == Part::Notice {
            self.notices.launched(&job);
        } else if let Some(task) = self.task(&job.step) {
            match task.tree() {
                // The first release knows no suspicion, and may have carried the run on.
                Some(tree) => self.update_tree(&tree, |tree| {
                    if let TreeStage::Suspect(_) = tree.stage {
                        tree.stage = if job.part == Part::Setup { TreeStage::AwaitingSetup } else { TreeStage::Ready };
                    }
                }),
                None => self.checkout_used = true,
            }
            self.update(&job.step, |task| task.launched(launch.clone(), at));
        } else {
            return;
        }
        self.in_flight.insert(job, launch);
    }

    fn voided(&mut self, job: &JobId) {
        match self.in_flight.remove(job).map(|launch| launch.job.part) {
            Some(Part::Notice) => self.notices.voided(job),
            Some(Part::Setup | Part::Work | Part::Verify) => self.update(&job.step, TaskRun::voided),
            None => {}
        }
    }

    fn judged(&mut self, job: &JobId, verdict: Verdict, at: Millis) {
        if self.in_flight.remove(job).is_none() {
            return;
        }
        if job.part == Part::Notice {
            return self.notices.judged(job, &verdict.ending, at);
        }
        if let Ending::Held(fault) = &verdict.ending {
            self.halt = Some(fault.clone());
        }
        self.spent = self.spent + verdict.agent.as_ref().map(|agent| agent.usage).unwrap_or_default();
        let quota_wait = self.plan.work.wait_for_quota;
        self.update(&job.step, |task| task.judged(verdict, at, quota_wait));
        let round = self.stages.get_mut(&job.step).map(Stage::next_round);
        self.stages.extend(round.into_iter().flatten());
    }

    fn advance(&mut self) {
        if let Some(current) = self.current.take() {
            self.current = self.stages.range(current..).find(|(_, stage)| !stage.is_done()).map(|(id, _)| id.clone());
        }
    }

    /// The stage that holds a step, and the step's place in it.
    fn locate(&self, step: &StepId) -> Option<(StepId, usize)> {
        match self.stages.get(step) {
            Some(stage) => (!matches!(stage.kind, Kind::Group { .. })).then(|| (step.clone(), 0)),
            None => step.split(),
        }
    }

    fn update(&mut self, step: &StepId, change: impl FnOnce(&mut TaskRun)) {
        if let Some((stage, index)) = self.locate(step)
            && let Some(stage) = self.stages.get_mut(&stage)
        {
            stage.update(index, change);
        }
    }

    fn update_tree(&mut self, id: &StepId, change: impl FnOnce(&mut Worktree)) {
        if let Some(tree) = self.trees.get_mut(id) {
            change(tree);
        }
    }

    pub fn task(&self, step: &StepId) -> Option<&TaskRun> {
        let (stage, index) = self.locate(step)?;
        self.stages.get(&stage)?.tasks().get(index)
    }

    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &TaskRun> {
        self.stages.values().flat_map(Stage::tasks)
    }

    /// The task at `id`, or those of the group or loop there.
    pub fn tasks_within<'a>(&'a self, id: &'a StepId) -> impl Iterator<Item = &'a TaskRun> {
        let one = self.task(id);
        let stages = self.stages.range(id..).take_while(move |(stage, _)| one.is_none() && stage.is_within(id));
        one.into_iter().chain(stages.flat_map(|(_, stage)| stage.tasks()))
    }

    pub fn tree(&self, id: &StepId) -> Option<&Worktree> {
        self.trees.get(id)
    }

    pub fn shared_changes(&self) -> &[(StepId, Change)] {
        &self.shared_changes
    }

    pub fn salvaged(&self) -> &[(StepId, String)] {
        &self.salvaged
    }

    pub fn trees(&self) -> impl Iterator<Item = (&StepId, &Worktree)> {
        self.trees.iter()
    }

    /// The directory that a task runs in, or will.
    pub fn directory(&self, task: &TaskRun) -> PathBuf {
        let dir = task.spec.options.cwd.as_ref().unwrap_or(&self.plan.work.cwd);
        match (&self.plan.worktrees, task.tree().and_then(|id| self.trees.get(&id))) {
            (Some(worktrees), Some(tree)) => worktrees.relocate(dir, &tree.path),
            _ => dir.clone(),
        }
    }

    pub fn state(&self) -> State {
        match (&self.rest, self.queued_since) {
            (Some((rest, _)), _) => rest.state(),
            (None, Some(_)) => State::Queued,
            (None, None) => State::Running,
        }
    }

    pub fn rest(&self) -> Option<&Rest> {
        self.rest.as_ref().map(|(rest, _)| rest)
    }

    pub fn cancels_descendants(&self) -> bool {
        self.is_cancelled() && self.cancels_descendants
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_some()
    }

    /// The number of the request that cancelled the run.
    pub fn cancelled_by(&self) -> Option<u32> {
        self.cancelled
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    pub fn is_halted_for_budget(&self) -> bool {
        self.halt.as_ref().is_some_and(|fault| fault.reason == Reason::Budget)
    }

    /// The approval gate that the run stands at.
    pub fn gate(&self) -> Option<&StepId> {
        self.current.as_ref().filter(|id| matches!(self.stages[id].kind, Kind::Gate { .. }))
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn in_flight(&self) -> &BTreeMap<JobId, Launch> {
        &self.in_flight
    }

    pub fn runtimes(&self) -> &BTreeMap<String, Runtime> {
        &self.runtimes
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// What the judged attempts have used.
    pub fn spent(&self) -> Usage {
        self.spent
    }

    /// The number of the latest notice, if the run has rested and sends any.
    pub fn latest_notice(&self) -> Option<StepId> {
        self.notices.latest()
    }

    pub fn has_unsettled_notice(&self) -> bool {
        self.notices.any_unsettled()
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// How many request files have been taken in.
    pub fn requests(&self) -> u32 {
        self.requests
    }
}
