//! What is known of a run's worktrees.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::fact::{Change, ReusedTree, SetupOutcome, Stamps};
use crate::model::id::StepId;

/// A worktree, named by the step that owns it or by [`StepId::RUN`].
#[derive(Clone, Debug)]
pub struct Worktree {
    pub path: PathBuf,
    pub stage: TreeStage,
    /// The commits that it was first made from, and last made from.
    pub origin: String,
    pub start: String,
    /// A commit of what the tree held when it was last recorded.
    pub tip: String,
    /// What the set-up command brought in.
    pub excluded: Vec<String>,
    /// What it did to files that were there.
    pub setup_edits: Option<Change>,
    /// Unlike those edits, these outlast the tree on disk.
    pub stamps: Option<Stamps>,
    pub build: Build,
    pub doubt: Option<String>,
    /// The work that was saved from it or merged into it, in the order that it was done.
    pub changes: Vec<(StepId, Change)>,
    /// Where its work stood when earlier runs handed it on, oldest first.
    pub handovers: Vec<String>,
    /// The commit that a continuation or a repair began its turn on.
    pub inherited: Option<String>,
    /// Where its group has put those changes.
    pub merged: Option<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeStage {
    AwaitingSetup,
    Ready,
    /// A power cut may have spoiled it. The number is the revision at which that was found.
    Suspect(u64),
    /// Left on disk, for this reason.
    Kept(String),
    /// It is only its commits.
    Removed,
}

/// What the set-up command has built of the project's own code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Build {
    Nothing,
    /// A build of this tip, or of this git tree of old tests.
    Of(String),
    /// It has failed, a step has been at work since, or the work has changed what it installs.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Tree,
    Checkout,
}

impl Worktree {
    /// Whether it is on disk, and has yet to be closed.
    pub fn is_open(&self) -> bool {
        matches!(self.stage, TreeStage::AwaitingSetup | TreeStage::Ready | TreeStage::Suspect(_))
    }

    pub(super) fn add(&mut self, step: &StepId, change: Change) {
        self.tip = change.to.clone();
        // A step's later save starts where its earlier one did, if nothing came between.
        self.changes.pop_if(|(last_step, last)| last_step == step && last.from == change.from);
        self.changes.push((step.clone(), change));
    }

    /// Its first set-up has left it as in `commit`.
    pub(super) fn set_up(
        &mut self,
        commit: String,
        excluded: Vec<String>,
        outcome: SetupOutcome,
        stamps: Option<Stamps>,
    ) {
        self.stamps = stamps;
        self.stage = TreeStage::Ready;
        self.setup_edits =
            (self.tip != commit).then(|| Change { from: self.tip.clone(), to: commit.clone(), files: 0 });
        self.build = match outcome {
            SetupOutcome::Installed => Build::Nothing,
            SetupOutcome::Built => Build::Of(commit.clone()),
            SetupOutcome::Undone | SetupOutcome::Failed => Build::Stale,
        };
        self.tip = commit;
        self.excluded = excluded;
    }

    pub(super) fn rebuilt(&mut self, excluded: Vec<String>, passed: bool, old_tests: Option<String>) {
        self.excluded = excluded;
        if passed {
            self.build = Build::Of(old_tests.unwrap_or_else(|| self.tip.clone()));
        }
    }

    /// A job begins that may change the build, which git would not show.
    pub(super) fn doubt_build(&mut self) {
        if self.build != Build::Nothing {
            self.build = Build::Stale;
        }
    }

    /// The commit that its one set-up has left, unless that is known to need repeating.
    pub fn installed_on(&self) -> Option<&str> {
        let commit = self.setup_edits.as_ref().map_or(&self.start, |edits| &edits.to);
        (self.build == Build::Nothing).then_some(commit)
    }

    pub fn spans(&self) -> Vec<Change> {
        spans(self.changes.iter().map(|(_, change)| change))
    }
}

/// Joins the changes that follow one another, so that a file made and later deleted is no change.
pub fn spans<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Change> {
    let mut spans: Vec<Change> = Vec::new();
    for change in changes {
        match spans.last_mut() {
            Some(last) if last.to == change.from => last.to = change.to.clone(),
            Some(_) | None => spans.push(change.clone()),
        }
    }
    spans
}

#[derive(Clone, Debug, Default)]
pub struct Trees(pub BTreeMap<StepId, Worktree>);

impl Trees {
    /// The tree's record. A new one starts from `origin`, and is not on disk.
    pub fn recorded(&mut self, id: &StepId, origin: &str) -> &mut Worktree {
        self.0.entry(id.clone()).or_insert_with(|| Worktree {
            path: PathBuf::new(),
            stage: TreeStage::Removed,
            origin: origin.to_owned(),
            start: origin.to_owned(),
            tip: origin.to_owned(),
            excluded: Vec::new(),
            setup_edits: None,
            stamps: None,
            build: Build::Nothing,
            doubt: None,
            changes: Vec::new(),
            handovers: Vec::new(),
            inherited: None,
            merged: None,
        })
    }

    /// Puts another run's saved work into a tree's record, as that of `step`.
    pub fn take_over(&mut self, id: &StepId, step: &StepId, old: &ReusedTree) {
        let tree = self.recorded(id, &old.origin);
        tree.handovers.clone_from(&old.handovers);
        old.changes.iter().for_each(|change| tree.add(step, change.clone()));
        tree.setup_edits = old.setup_edits.clone();
        tree.stamps = old.stamps.clone();
    }

    pub fn made(&mut self, id: &StepId, path: PathBuf, commit: String, has_setup: bool) {
        let stamps = id.and_ancestors().find_map(|outer| self.0.get(&outer)?.stamps.clone());
        let tree = self.recorded(id, &commit);
        tree.stamps = stamps;
        // A tree that was kept is taken up as it stands.
        if matches!(tree.stage, TreeStage::Kept(_)) && tree.tip == commit {
            tree.stage = TreeStage::Ready;
            return;
        }
        tree.path = path;
        tree.stage = if has_setup { TreeStage::AwaitingSetup } else { TreeStage::Ready };
        tree.start = commit.clone();
        tree.tip = commit;
        tree.excluded.clear();
        tree.setup_edits = None;
        tree.build = Build::Nothing;
        tree.doubt = None;
    }
}
