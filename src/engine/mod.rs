//! The pure engine: a plan and its facts give the next actions and the status.
//!
//! It reads no clock and no file. A fresh start, a recovery and a resume are all the same thing
//! here: apply the facts so far, then ask what is next.
//!
//! A run is a graph. Its nodes nest, and edges join the nodes of one list. Each node keeps the ready
//! set of those within it, and a fact changes those sets only as far as its effects reach.

mod alternatives;
mod best_of;
mod checks;
mod decide;
pub mod expand;
mod flow;
mod follow;
mod follow_run;
mod graph;
mod history;
mod jobs;
pub mod landing;
mod likeness;
mod names;
mod node;
mod notice;
mod quota;
mod rebuild;
mod requests;
pub mod reuse;
mod review;
mod saved;
mod source;
mod talk;
mod talking;
mod task;
pub mod trees;
mod view;
mod waits;

#[cfg(test)]
mod properties;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

pub use self::alternatives::Unassessed;
pub use self::decide::{Action, Changed, Conflicts, Merge, Need};
pub use self::follow_run::FollowRun;
pub use self::history::Writer;
pub use self::names::Input;
pub use self::node::Choice;
pub use self::source::{Member, Source};
pub use self::talking::Asker;
pub use self::task::TaskRun;
pub use self::trees::{TreeStage, Worktree, spans};
pub use self::view::{Live, Surroundings};
pub use self::waits::{Until, Wait};

use self::graph::Graph;
use self::landing::Landing;
use self::node::{Brake, End, Kind, Node};
use self::notice::Notices;
use self::trees::{Build, Destination, Trees};
use self::waits::Preconditions;
use crate::model::Millis;
use crate::model::announcement::{Announcement, Topic};
use crate::model::fact::{Audit, Change, Ending, Entry, Fact, Launch, Merged, Reuse, ReusedTree, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::land::LandingFact;
use crate::model::outcome::{Class, Fault, Reason, Rest, State};
use crate::model::pin::Runtime;
use crate::model::plan::{Plan, Site};
use crate::model::secrets::Secrets;
use crate::model::usage::{Budget, Charge, Usage};

#[derive(Clone, Debug)]
pub struct Engine {
    plan: Arc<Plan>,
    graph: Graph,
    trees: Trees,
    /// The tasks that wait for a slot, and those whose work in a tree is not saved.
    queued: BTreeSet<StepId>,
    unsaved: BTreeSet<StepId>,
    /// The unfinished tasks that have an open question, and those that have forks to wait for.
    asking: BTreeSet<StepId>,
    awaiting: BTreeSet<StepId>,
    /// Jobs that were launched and not yet judged.
    in_flight: BTreeMap<JobId, Launch>,
    notices: Notices,
    /// It has come to rest, and may be the last of a batch with `--notify-batch` to do so.
    owes_batch_check: bool,
    landing: Landing,
    runtimes: BTreeMap<String, Runtime>,
    site: Site,
    budget: Budget,
    spent: Usage,
    /// What that is made of, oldest first.
    charges: Vec<Charge>,
    checkout: Checkout,
    /// The groups that have merged changes into the checkout, and when.
    checkout_merges: Vec<(StepId, Millis)>,
    audit: Option<Audit>,
    secrets: Secrets,
    /// Some `{diff}` may have to show what was done in the checkout.
    needs_baseline: bool,
    /// For each tree that held unsaved work after a restart, where that was put.
    salvaged: Vec<(StepId, String)>,
    /// The numbers of the requests that were damaged.
    unreadable: Vec<u32>,

    preconditions: Preconditions,
    /// Since when the run has been without a slot.
    queued_since: Option<Millis>,
    queued_ms: Millis,
    /// The number of the request that cancelled it.
    cancelled: Option<u32>,
    cancels_descendants: bool,
    halt: Option<Fault>,
    /// What a rerun asks before new work follows a gate that it has passed for its reused steps.
    unapproved: Option<Fault>,
    abort: Option<Fault>,
    rest: Option<(Rest, Millis)>,
    requests: u32,
}

/// What the run has done in the submitter's own files.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Checkout {
    Untouched,
    /// A step has run there, or a group was merged into it.
    Changed,
    /// Since then the run has rested, and left it as in this commit.
    Left(Option<String>),
}

impl Engine {
    pub fn new(plan: Arc<Plan>) -> Engine {
        let mut graph = Graph::new(&plan);
        graph.start();
        graph.settle();
        let tasks = plan.workflow.tasks();
        Engine {
            graph,
            trees: Trees::default(),
            queued: BTreeSet::new(),
            unsaved: BTreeSet::new(),
            asking: BTreeSet::new(),
            awaiting: BTreeSet::new(),
            needs_baseline: plan.worktrees.is_some()
                && tasks.iter().any(|task| task.options.reads_diff)
                && tasks.iter().any(|task| task.options.tree.is_none()),
            in_flight: BTreeMap::new(),
            notices: Notices::default(),
            owes_batch_check: false,
            landing: Landing::default(),
            runtimes: plan.runtimes.clone(),
            site: plan.site.clone(),
            budget: plan.budget,
            spent: Usage::default(),
            charges: Vec::new(),
            checkout: Checkout::Untouched,
            checkout_merges: Vec::new(),
            audit: None,
            secrets: plan.secrets.clone(),
            salvaged: Vec::new(),
            unreadable: Vec::new(),
            preconditions: Preconditions::default(),
            queued_since: Some(plan.submitted_at()),
            queued_ms: 0,
            cancelled: None,
            cancels_descendants: false,
            halt: None,
            unapproved: None,
            abort: None,
            rest: None,
            requests: 0,
            plan: plan.clone(),
        }
    }

    /// All that the run has had, and those of the work that it goes on with or lands.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Takes in the next fact. One that names nothing in the plan changes nothing.
    pub fn apply(&mut self, entry: Entry) {
        let at = entry.at;
        self.graph.revision += 1;
        match entry.fact {
            Fact::Requested(request) => self.take_request(request, at),
            Fact::Released => self.release(),
            Fact::Dependencies { are_met } => self.preconditions.dependencies_are_met = are_met,
            Fact::Started(started) => self.started(*started),
            Fact::Unblocked if self.blocked_by().is_some() => self.wake(at),
            Fact::Unblocked => {}
            Fact::Announced(announcement) => self.notices.add(Some(*announcement)),
            Fact::BatchChecked => self.owes_batch_check = false,
            Fact::Admitted => self.queued_ms += self.queued_since.take().map_or(0, |since| at.saturating_sub(since)),
            Fact::Parked => _ = self.queued_since.get_or_insert(at),
            Fact::Landing(fact) => {
                if let LandingFact::Taken { candidate, .. } = &fact {
                    self.secrets = self.secrets.and(&candidate.redactor.secrets);
                }
                self.take_landing_fact(fact, at)
            }
            Fact::FollowDue => self.update_follower(|follower| follower.is_due = true),
            Fact::Queued { step } => {
                self.graph.begin(&step);
                self.update(&step, |task| task.queue(at));
            }
            Fact::Expanded { stage, items } => {
                if self.graph.expand(&stage, items) {
                    self.graph.open_members(&stage);
                    self.graph.touch(&stage);
                }
            }
            Fact::Decided { step, holds } => {
                let revision = self.revision();
                self.update_node(&step, |node| node.decided = Some((holds, revision)));
                self.graph.touch(&step.condition());
            }
            Fact::Assessed { step, attempts, chosen } => self.graph.assessed(&step, attempts, chosen),
            Fact::Skipped { step } => self.skip(&step),
            Fact::Approved { step } => self.approve(&step),
            Fact::Replied { step, reply } => _ = self.reply(&step, reply),
            Fact::Inherited { step, tree } => self.inherited(&step, tree),
            Fact::Seated(seat) => self.seated(&seat),
            Fact::Delivered { job, message, offset } => {
                self.update(&job.step, |task| task.talk.deliver(message, &job, offset))
            }
            Fact::Relayed(question) => self.update(&question.step, |task| task.talk.relay(question.number)),
            Fact::Awaited { step, fork } => self.await_fork(&step, fork),
            Fact::Woken { step, forks, text } => self.update(&step, |task| task.talk.wake(&forks, text)),
            Fact::Diffed { step } => self.update(&step, |task| task.has_diff = true),
            Fact::Copied { step, path } => {
                self.graph.begin(&step);
                self.update(&step, |task| task.copied(path));
                self.graph.touch(&step);
            }
            Fact::Reused(reuse) => self.reused(*reuse, at),
            Fact::Merged(merged) => self.merged(merged, at),
            Fact::LeftOut { step, members, files } => {
                self.offered(&step, &members);
                self.update_group(&step, |group| group.left_out = Some(files));
            }
            Fact::Conflicted(conflict) => {
                self.graph.touch(&conflict.step);
                self.graph.add_resolver(conflict);
            }
            Fact::Refused { step, fault } => self.refused(&step, fault),
            Fact::Based { stage, commit } => self.update_node(&stage, |node| node.base = Some(commit)),
            Fact::CheckoutLeft { commit } => self.checkout = Checkout::Left(commit),
            Fact::TreeMade { tree, path, commit } => {
                let has_setup = self.plan.setup().is_some();
                self.trees.made(&tree, path, commit, has_setup);
                self.graph.begin(&tree);
                self.update_node(&tree, |node| node.holds_tree = true);
            }
            Fact::TreeReady { tree, commit, excluded, outcome, stamps } => {
                self.update_tree(&tree, |tree| tree.set_up(commit, excluded, outcome, stamps))
            }
            Fact::RebuildDue { tree } => self.update_tree(&tree, |tree| tree.build = Build::Stale),
            Fact::TreeRebuilt { tree, excluded, passed, old_tests } => {
                self.update_tree(&tree, |tree| tree.rebuilt(excluded, passed, old_tests))
            }
            Fact::Saved { step, change, doubt } => self.saved(&step, change, doubt),
            Fact::TreeClosed { tree, kept, salvaged } => {
                self.salvaged.extend(salvaged.map(|place| (tree.clone(), place)));
                self.update_tree(&tree, |tree| tree.stage = kept.map_or(TreeStage::Removed, TreeStage::Kept));
                self.update_node(&tree, |node| node.holds_tree = false);
            }
            Fact::Audited(audit) => self.audit = Some(audit),
            Fact::Secrets(secrets) => self.secrets = self.secrets.and(&secrets),
            Fact::Launched(launch) => self.launched(launch, at),
            Fact::Voided { job } => self.voided(&job),
            Fact::Judged { job, verdict } => self.judged(&job, *verdict, at),
            Fact::Repinned { runtime, pin } => {
                self.runtimes.entry(runtime).and_modify(|runtime| runtime.pin = *pin);
            }
            Fact::Moved { site, restarted } => self.moved(site, restarted),
            Fact::Halted(fault) => {
                if fault.reason == Reason::Approval {
                    self.unapproved = Some(fault.clone());
                }
                self.halt = Some(fault);
            }
            Fact::Aborted(fault) => self.abort(fault),
            Fact::Rested(rest) => self.rested(rest, at),
        }
        self.graph.settle();
        self.advance_landing();
        self.graph.settle();
    }

    fn abort(&mut self, fault: Fault) {
        // If it is the `finally` that cannot start, this comes again.
        self.stop(self.abort.is_some());
        self.graph.aborted = true;
        self.abort.get_or_insert(fault);
    }

    fn rested(&mut self, rest: Rest, at: Millis) {
        let reason = rest.fault().map(|fault| fault.reason);
        // A block that has come as far as a gate has been entered.
        if matches!(reason, Some(Reason::Approval | Reason::Question)) {
            let gates: Vec<StepId> = self.open_gates().cloned().collect();
            gates.iter().for_each(|gate| self.graph.touch(gate));
        }
        let is_news = match reason {
            // A task's question had its notice when it was asked.
            Some(Reason::Question) => !self.graph.gates.is_empty(),
            // The work that blocks it has had a notice of its own.
            Some(Reason::Blocked) => false,
            _ if self.follower().is_some() => self.is_news_of_follower(&rest),
            // Such a landing tells of each task that it cannot land, and of itself only if it is in trouble.
            _ if self.plan.workflow.automatic_landing().is_some() => {
                self.abort.is_some() || rest.state() == State::Paused && reason != Some(Reason::Requested)
            }
            // Somebody has given up a task that was only waiting for others.
            _ if rest.state() == State::Cancelled => self.unmet_dependencies().is_none(),
            Some(_) | None => true,
        };
        self.owes_batch_check = self.plan.work.notifies_batch;
        if rest.state().has_ended() {
            let unheard: Vec<StepId> =
                self.tasks().filter(|task| task.talk.is_due()).map(|task| task.id.clone()).collect();
            for step in unheard {
                self.update(&step, |task| {
                    task.talk.close();
                    task.release();
                });
            }
        }
        self.landing_rested();
        self.rest = Some((rest, at));
        self.queued_since = Some(at);
        for step in self.queued.clone() {
            self.update(&step, |task| task.leave_queue(at));
        }
        if self.plan.notify.is_some() && is_news {
            self.notices.add(None);
        }
    }

    fn moved(&mut self, site: Site, restarted: bool) {
        self.site = site;
        if !restarted {
            return;
        }
        if self.plan.workflow.is_landing() {
            return self.landing_restarted();
        }
        // A job on a cluster goes on through this host's restart, in a tree that is not on its disk.
        let remote =
            self.jobs().filter_map(|job| self.task(&job.step)).filter(|task| task.spec.options.backend.is_remote());
        let spared: Vec<StepId> = remote.filter_map(TaskRun::tree).collect();
        for (id, tree) in &mut self.trees.0 {
            if matches!(tree.stage, TreeStage::AwaitingSetup | TreeStage::Ready) && !spared.contains(id) {
                tree.stage = TreeStage::Suspect(self.graph.revision);
            }
        }
    }

    fn refused(&mut self, step: &StepId, fault: Fault) {
        let is_undecided =
            self.graph.get(step).is_some_and(|node| node.spec.condition.is_some() && node.decided.is_none());
        if is_undecided || self.task(step).is_none() {
            self.update_node(step, |node| node.fault = Some(fault));
        } else {
            self.update(step, |task| task.refuse(fault));
        }
        self.graph.touch(&if is_undecided { step.condition() } else { step.clone() });
    }

    fn reused(&mut self, reuse: Reuse, at: Millis) {
        let step = reuse.step.clone();
        let Some(task) = self.task(&step) else { return };
        match (task.tree(), &reuse.tree) {
            (Some(id), Some(reused)) => self.trees.take_over(&id, &step, reused),
            (Some(_), None) => {}
            (None, _) => self.checkout = Checkout::Changed,
        }
        if reuse.recheck.is_some() {
            self.graph.begin(&step);
        }
        self.update(&step, |task| task.reuse(reuse, at));
        // The old run went on after this check, so a resume had granted it the round.
        let place = step
            .parent()
            .and_then(|round| round.split())
            .filter(|_| step.conditioned().is_none() && self.task(&step).is_some_and(TaskRun::check_failed));
        if let Some((repeat, round)) = place
            && let Some(Node { kind: Kind::Loop(repeat), .. }) = self.graph.get_mut(&repeat)
        {
            repeat.limit = repeat.limit.max(round + 2);
        }
        self.graph.touch(&step);
    }

    fn inherited(&mut self, step: &StepId, tree: ReusedTree) {
        if let Some(id) = self.task(step).and_then(TaskRun::tree) {
            self.trees.take_over(&id, step, &tree);
            self.update_tree(&id, |tree| tree.inherited = Some(tree.tip.clone()));
            self.update(step, |task| task.changes = Some(tree.changes));
        }
    }

    fn saved(&mut self, step: &StepId, change: Option<Change>, doubt: Option<String>) {
        if let Some(tree) = self.task(step).and_then(TaskRun::tree).and_then(|id| self.trees.0.get_mut(&id)) {
            if let Some(change) = &change {
                tree.add(step, change.clone());
            }
            tree.doubt = doubt;
        }
        self.update(step, |task| task.saved(change));
    }

    fn merged(&mut self, Merged { step, members, into }: Merged, at: Millis) {
        let destination = if into.is_some() { Destination::Tree } else { Destination::Checkout };
        let mut has_changes = false;
        for member in &members {
            self.update_tree(member, |tree| {
                tree.merged = Some(destination);
                has_changes |= !tree.changes.is_empty();
            });
        }
        match into {
            Some(into) => {
                let tree = self.trees.recorded(&into.tree, &into.origin);
                into.changes.into_iter().for_each(|change| tree.add(&step, change));
            }
            None if has_changes => {
                self.checkout = Checkout::Changed;
                self.checkout_merges.push((step.clone(), at));
            }
            None => {}
        }
        self.offered(&step, &members);
        self.update_group(&step, |group| {
            group.conflict = None;
            group.has_merged |= has_changes;
        });
    }

    fn offered(&mut self, group: &StepId, members: &[StepId]) {
        members.iter().for_each(|member| self.update_node(member, |member| member.was_offered = true));
        self.graph.touch(group);
    }

    fn launched(&mut self, launch: Launch, at: Millis) {
        let job = launch.job.clone();
        if job.part == Part::Notice {
            self.notices.launched(&job);
        } else if let Some(task) = self.task(&job.step) {
            match task.tree() {
                Some(tree) => self.launched_in(&tree, &job),
                None if self.plan.workflow.is_landing() || task.follow.is_some() => {}
                None => self.checkout = Checkout::Changed,
            }
            self.graph.begin(&job.step);
            self.update(&job.step, |task| task.launched(launch.clone(), at));
            self.graph.touch(&job.step);
        } else {
            return;
        }
        self.in_flight.insert(job, launch);
    }

    fn launched_in(&mut self, tree: &StepId, job: &JobId) {
        if job.part == Part::Rebuild || self.task(&job.step).is_some_and(|task| !task.judges_in(job.part)) {
            self.update_tree(tree, Worktree::doubt_build);
        }
        // Stored facts can have a launch in a suspect tree, which shows that the tree was accepted.
        self.update_tree(tree, |tree| {
            if let TreeStage::Suspect(_) = tree.stage {
                tree.stage = if job.part == Part::Setup { TreeStage::AwaitingSetup } else { TreeStage::Ready };
            }
        });
        if *tree != job.step {
            let others: Vec<StepId> = self.users_of(tree).map(|other| other.step.clone()).collect();
            for step in others.iter().chain(others.first().map(|_| &job.step)) {
                self.update(step, |task| task.overlapped = true);
            }
        }
    }

    fn voided(&mut self, job: &JobId) {
        match self.in_flight.remove(job).map(|launch| launch.job.part) {
            Some(Part::Notice) => self.notices.voided(job),
            Some(Part::Setup | Part::Rebuild | Part::Work | Part::Verify | Part::OldTests | Part::Attach) => {
                self.update(&job.step, TaskRun::voided)
            }
            None => {}
        }
    }

    fn judged(&mut self, job: &JobId, verdict: Verdict, at: Millis) {
        let Some(launch) = self.in_flight.remove(job) else { return };
        if job.part == Part::Notice {
            return self.notices.judged(job, &verdict.ending, at);
        }
        if let Ending::Held(fault) = &verdict.ending {
            self.halt = Some(fault.clone());
        }
        if let Some(agent) = verdict.agent.as_ref().filter(|agent| agent.usage != Usage::default()) {
            let runtime = self.task(&job.step).and_then(|task| task.runtime_of(job)).unwrap_or_default().to_owned();
            let is_default_model = launch.model.is_none();
            let model = agent.model.clone().or(launch.model);
            self.spent = self.spent + agent.usage;
            self.charges.push(Charge { at, job: job.clone(), runtime, model, is_default_model, usage: agent.usage });
        }
        let unpaid = match &verdict.ending {
            Ending::Failed(fault) if fault.class == Some(Class::Billing) => Some(fault.clone()),
            Ending::Failed(_) | Ending::Held(_) | Ending::Complete | Ending::Stopped => None,
        };
        let patience = self.plan.workflow.wait_for_quota;
        // A request that waits for its reviewers is as far as its batch can get.
        self.owes_batch_check |= verdict.follow.is_some() && self.plan.work.notifies_batch;
        self.update(&job.step, |task| task.judged(verdict, at, patience));
        if let Some(fault) = unpaid.filter(|_| self.task(&job.step).is_some_and(TaskRun::is_out_of_models)) {
            self.halt = Some(fault.passed_on_from(&job.step));
        }
        self.graph.touch(&job.step);
    }

    fn update(&mut self, step: &StepId, change: impl FnOnce(&mut TaskRun)) {
        let Some(task) = self.graph.task_mut(step) else { return };
        change(task);
        let sets = [
            (&mut self.queued, task.is_queued()),
            (&mut self.unsaved, task.unsaved),
            (&mut self.asking, !task.has_ended() && task.talk.open_question().is_some()),
            (&mut self.awaiting, !task.has_ended() && task.talk.awaited().next().is_some()),
        ];
        for (set, is_member) in sets {
            if is_member {
                set.insert(step.clone());
            } else {
                set.remove(step);
            }
        }
        self.graph.changed(step);
    }

    fn update_node(&mut self, id: &StepId, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.graph.get_mut(id) {
            change(node);
            self.graph.changed(id);
        }
    }

    fn update_group(&mut self, id: &StepId, change: impl FnOnce(&mut node::GroupRun)) {
        self.update_node(id, |node| {
            if let Kind::Group(group) = &mut node.kind {
                change(group);
            }
        });
    }

    fn update_tree(&mut self, id: &StepId, change: impl FnOnce(&mut Worktree)) {
        if let Some(tree) = self.trees.0.get_mut(id) {
            change(tree);
        }
    }

    pub fn task(&self, step: &StepId) -> Option<&TaskRun> {
        self.graph.task(step)
    }

    /// Conditions too.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &TaskRun> {
        self.graph.nodes().flat_map(tasks_of)
    }

    /// The tasks of the step at `id`, and of all within it.
    pub fn tasks_within<'a>(&'a self, id: &'a StepId) -> impl Iterator<Item = &'a TaskRun> {
        let condition = id.conditioned().and_then(|_| self.task(id));
        condition.into_iter().chain(self.graph.within(id).flat_map(tasks_of))
    }

    /// How many tasks and gates the run has so far.
    pub fn step_count(&self) -> u64 {
        self.graph.steps
    }

    /// Whether the work at `id` is finished: a task's, a block's, or a group's merge.
    pub fn is_complete(&self, id: &StepId) -> bool {
        match self.task(id) {
            Some(task) => task.is_complete(),
            None => self.graph.get(id).is_some_and(|node| {
                node.end() == Some(&End::Complete) || node.group().is_some_and(|group| group.has_merged)
            }),
        }
    }

    /// Whether the step `later` began only when `earlier` was over.
    pub fn follows(&self, later: &StepId, earlier: &StepId) -> bool {
        let (later, earlier) = (self.graph.upwards(later).next(), self.graph.upwards(earlier).next());
        later
            .zip(earlier)
            .is_some_and(|(later, earlier)| earlier.end().is_some() && earlier.touched <= later.before.revision)
    }

    pub fn tree(&self, id: &StepId) -> Option<&Worktree> {
        self.trees.0.get(id)
    }

    /// A commit of the checkout as the run last knew it.
    pub fn known_checkout(&self) -> Option<&String> {
        match &self.checkout {
            Checkout::Left(commit) => commit.as_ref(),
            Checkout::Untouched | Checkout::Changed => self.plan.worktrees.as_ref().map(|trees| &trees.base),
        }
    }

    pub fn salvaged(&self) -> &[(StepId, String)] {
        &self.salvaged
    }

    pub fn trees(&self) -> impl Iterator<Item = (&StepId, &Worktree)> {
        self.trees.0.iter()
    }

    /// The directory that a task runs in, or will.
    pub fn directory(&self, task: &TaskRun) -> PathBuf {
        let dir = task.spec.options.cwd.as_ref().unwrap_or(&self.plan.workflow.cwd);
        match (&self.plan.worktrees, task.tree().and_then(|id| self.tree(&id))) {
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

    /// The first gate that waits for approval. The run itself may.
    pub fn gate(&self) -> Option<&StepId> {
        if self.unapproved.is_some() { Some(&self.graph.root().id) } else { self.approvals().next() }
    }

    /// Whether the steps of some `finally` are under way.
    pub fn is_in_finally(&self) -> bool {
        self.graph.is_in_finally()
    }

    /// Whether a cancel has stopped all of the run's work, with no `finally` going on.
    pub fn is_winding_up(&self) -> bool {
        self.is_cancelled() && (self.graph.root().brake == Brake::Final || !self.is_in_finally())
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

    pub fn abort_fault(&self) -> Option<&Fault> {
        self.abort.as_ref()
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// The number of the latest notice, if the run has rested and sends any.
    pub fn latest_notice(&self) -> Option<StepId> {
        self.notices.latest()
    }

    pub fn has_unsettled_notice(&self) -> bool {
        self.owes_batch_check || self.notices.any_unsettled()
    }

    pub fn has_untried_landed_notice(&self) -> bool {
        self.notices.any_landed_untried()
    }

    /// What the notice `job` delivers, unless that tells of the run itself.
    pub fn announcement(&self, job: &JobId) -> Option<&Announcement> {
        self.notices.announcement(job)
    }

    /// What the run has announced, oldest first.
    pub fn announced(&self) -> impl Iterator<Item = &Topic> {
        self.notices.topics()
    }

    pub fn revision(&self) -> u64 {
        self.graph.revision
    }

    /// How many request files have been taken in.
    pub fn requests(&self) -> u32 {
        self.requests
    }
}

fn tasks_of(node: &Node) -> impl DoubleEndedIterator<Item = &TaskRun> {
    node.check.as_deref().into_iter().chain(node.task())
}
