//! Which changes a follower does not push until a person has approved them.

use std::path::PathBuf;
use std::slice;

use super::state::{Follower, Next};
use crate::judge;
use crate::judge::protected::Protection;
use crate::model::error::Result;
use crate::model::outcome::{Fault, Reason};
use crate::model::span::{self, Change};
use crate::model::text;
use crate::model::work::{Concern, ConcernKind, FromRequest, LeftOut};
use crate::ops::deliver::branch;
use crate::ops::query::work;
use crate::worktree::ProtectedFiles;

/// What says how CI runs. To edit it is the easiest way to make CI pass, and it runs with the repository's secrets.
const CI_FILES: [&str; 7] =
    [".github", ".circleci", ".buildkite", ".gitlab-ci.yml", ".travis.yml", "azure-pipelines.yml", "Jenkinsfile"];

fn about(what: &str, files: &[PathBuf]) -> Option<Concern> {
    let concern = Concern::new(ConcernKind::Protected, format!("{what}, in {}", text::paths(files)));
    (!files.is_empty()).then(|| Concern { files: branch::names(files), ..concern })
}

impl Follower<'_> {
    /// Present if the head needs a person before it is pushed.
    pub(super) fn hold_for_review(&self) -> Result<Option<Next>> {
        let id = self.head.id();
        let record = &self.work.record;
        if work::is_empty(self.context, record, &self.engine) {
            return Ok(Some(Next::pause(Fault::new(Reason::Blocked, format!("the run {id} has changed nothing")))));
        }
        let ends = self.ends();
        let obstacle = judge::work::obstacle(record, id, &ends, &self.engine.concerns_for_review());
        if let Some(concern) = obstacle.filter(Concern::needs_review) {
            let error =
                format!("the run {id} needs review: {}; `cohort approve {id}` lets it be pushed", concern.headline());
            return Ok(Some(Next::pause(Fault::new(Reason::Review, error))));
        }
        if record.is_approved(id, &ends) {
            return Ok(None);
        }
        for span in span::all(&self.engine.complete_units()) {
            if let Some(concern) = self.concern_in(&span)? {
                self.update_work(|record| record.left_out = Some(LeftOut { ends, concern, task_change: None }))?;
                return Ok(Some(Next::Again));
            }
        }
        Ok(None)
    }

    /// A run answers only for what the request does not have yet.
    fn concern_in(&self, span: &Change) -> Result<Option<Concern>> {
        const OF_CI: &str = "it changes how CI runs";
        let git = self.git()?;
        let is_of_ci = |file: &PathBuf| CI_FILES.iter().any(|place| file.starts_with(place));
        let published = self.work.record.proposal.as_ref().and_then(|proposal| proposal.published());
        let Some(request) = &self.plan().work.from_request else {
            let since = published.and_then(|published| git.differing(&published.tree, &span.to).ok());
            let mut files = git.differing(&span.from, &span.to)?;
            files.retain(|file| is_of_ci(file) && since.as_ref().is_none_or(|since| since.contains(file)));
            return Ok(about(OF_CI, &files));
        };
        let of_same_repair = published.filter(|published| published.from_request.as_ref() == Some(request));
        let given = of_same_repair.map_or_else(|| request.files.clone(), |published| published.tree);
        let mut files = git.differing(&given, &span.to)?;
        files.retain(is_of_ci);
        match about(OF_CI, &files) {
            None => self.concern_in_tests(request, &span.from, Change { from: given, ..span.clone() }),
            found => Ok(found),
        }
    }

    /// The old tests are those of the `base`, so they do not guard the ones that only the branch has.
    fn concern_in_tests(&self, request: &FromRequest, base: &str, edits: Change) -> Result<Option<Concern>> {
        let Some(protection) = Protection::of(self.plan().project.protect.as_deref()) else { return Ok(None) };
        let git = self.git()?;
        let protected = ProtectedFiles { git: git.clone(), protection: &protection, spans: slice::from_ref(&edits) };
        if let Some(concern) = protected.audit()?.into_iter().next() {
            return Ok(Some(concern));
        }
        let not_ours = ["log", "-z", "--format=", "--name-only", "--invert-grep", "--grep=^Cohort-Run: "];
        let by_others = git.list(&[&not_ours[..], &[&request.tip, "--not", base, "--"]].concat())?;
        // A commit that an agent made itself has no trailer either.
        let unlike_the_work = git.differing(&request.own_tree, &request.files)?;
        let mut files = git.differing(&edits.from, &edits.to)?;
        files.retain(|file| {
            protection.kind(file).is_some() && by_others.contains(file) && unlike_the_work.contains(file)
        });
        Ok(about("it changes tests that others have pushed", &files))
    }
}
