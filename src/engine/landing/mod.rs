//! A landing, as the engine runs it.
//!
//! ```text
//! await the work ─> merge ─> set-up, hooks and checks, as ordinary steps ─> publish
//!                     └──── a conflict or a failure: split the batch, or send it back to its agent
//! ```
//!
//! The plan has one step for each piece of work. The steps that do have processes are added below those as the
//! landing goes on: a batch's below its first member, and a send-back below the work that it sends.

mod decide;
mod facts;
mod hooks;
pub(super) mod state;
mod view;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::decide::{LandAction, LeaveOutRequest, Publication, StepCandidate, TakeRequest};
pub use self::state::LandStage;
use crate::model::id::StepId;
use crate::model::land::Batch;

#[derive(Clone, Debug, Default)]
pub struct Landing {
    batch: Option<OpenBatch>,
    /// The one that was merged last, whatever has become of it.
    last_batch: Option<Arc<Batch>>,
    /// The steps whose work is being sent back, and those that are to be left out.
    sending_back: BTreeSet<StepId>,
    rejected: BTreeSet<StepId>,
    /// How many halves of failed batches there have been.
    parts: u32,
    /// How many batches in a row a crash has lost, and how many the branch has moved under.
    losses: u32,
    overtakings: u32,
    /// A job in the tree was cut short, so nothing in it is kept for the next.
    is_tree_spoiled: bool,
    /// The machine has gone down since the last merge.
    has_restarted: bool,
}

#[derive(Clone, Debug)]
struct OpenBatch {
    batch: Arc<Batch>,
    /// How many of its suites have passed.
    passed: usize,
    /// The block that runs the next one, once the tree is ready for it.
    suite: Option<StepId>,
    /// What keeps the branch from moving.
    blocked: Option<String>,
    /// The commit hooks have accepted its draft, and left their version of it in the tree.
    has_passed_hooks: bool,
    post_merge: Option<hooks::PostMerge>,
}

impl OpenBatch {
    fn new(batch: Arc<Batch>) -> OpenBatch {
        OpenBatch { batch, passed: 0, suite: None, blocked: None, has_passed_hooks: false, post_merge: None }
    }

    fn has_passed(&self) -> bool {
        self.batch.hooks.is_none() && self.passed == self.batch.suites.len()
    }

    /// What the tree holds for the next suite.
    fn commit(&self) -> &str {
        let old_tests = self.batch.suites.get(self.passed).and_then(|suite| suite.old_tests.as_ref());
        old_tests.map_or(&self.batch.commit, |old| &old.commit)
    }

    fn steps(&self) -> impl Iterator<Item = &StepId> {
        self.batch.members.iter().map(|member| &member.step)
    }
}
