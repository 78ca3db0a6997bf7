//! A landing's chores around the user's git hooks. The hooks themselves run as jobs.

use std::io;
use std::path::PathBuf;

use runner::crash;

use super::ticks::TaskLanding;
use super::{Lander, git_in_checkout, reject_all};
use crate::engine::landing::{LeaveOutRequest, StepCandidate};
use crate::judge::protected::Protection;
use crate::model::hooks::{Draft, DraftMerge, DraftWork};
use crate::model::id::StepId;
use crate::model::land::Rejection;
use crate::model::land::{Abandonment, Batch, Candidate, HookSuite, LandingFact};
use crate::model::sandbox::Sandbox;
use crate::model::text;
use crate::model::tick::SubmittedTask;
use crate::store;
use crate::worktree::ProtectedFiles;
use crate::worktree::branch::Line;
use crate::worktree::{self, Git, Tree, hooks, land};

/// How many bytes of the end of a hook's output a concern has.
const SHOWN: u64 = 600;

/// The commits that `line` has after `base`, which `commit` brings in.
pub(super) fn draft(
    candidate: &Candidate,
    task: &TaskLanding,
    line: &Line,
    base: &str,
    commit: &str,
) -> io::Result<DraftWork> {
    let merge = (commit != line.tip).then(|| DraftMerge {
        commit: commit.to_owned(),
        plain_message: task.add_trailer(&format!("Merge branch 'cohort/{}'\n\nCohort-Run: {0}", candidate.run)),
    });
    let message = task.add_trailer(&candidate.message);
    Ok(DraftWork { trailer: task.trailer.clone(), ticked: None, commits: line.commits_after(base)?, message, merge })
}

impl Lander<'_> {
    fn runs_hooks(&self) -> bool {
        self.land_at(&StepId::RUN.child(0)).is_ok_and(|land| !land.commits.no_hooks)
    }

    /// The hooks that the `drafted` work must pass on its way onto `base`, if the repository has any.
    ///
    /// `works` is all that is in the merge, also what has landed.
    pub(super) fn hook_suite<'a>(
        &self,
        git: &Git,
        base: &str,
        hooks_from: &str,
        drafted: Vec<(&Candidate, DraftWork)>,
        works: impl Iterator<Item = &'a Candidate>,
    ) -> io::Result<Option<HookSuite>> {
        if !self.runs_hooks() {
            return Ok(None);
        }
        let Some(folder) = hooks::for_commits(git)? else { return Ok(None) };
        let mut suite = HookSuite {
            draft: Draft { base: base.to_owned(), hooks_from: hooks_from.to_owned(), folder, works: Vec::new() },
            setups: Vec::new(),
            sandbox: self.sandbox_of_hooks(works),
        };
        for (candidate, work) in drafted {
            suite.draft.works.push(work);
            if let Some(setup) = candidate.setup.as_ref().filter(|setup| !suite.setups.contains(setup)) {
                suite.setups.push(setup.clone());
            }
        }
        Ok(Some(suite))
    }

    /// As for the checks: any confined work in the landing confines them, and they reach no further than any author.
    fn sandbox_of_hooks<'a>(&self, works: impl Iterator<Item = &'a Candidate>) -> Option<Sandbox> {
        let authors: Vec<&Sandbox> = works.flat_map(|work| &work.sandbox).collect();
        let steps = self.plan.workflow.tasks();
        let first = authors.first().copied().or(steps.iter().find_map(|task| task.options.sandbox.as_ref()))?;
        let mut sandbox = Sandbox { is_read_only: false, ..first.clone() };
        for author in authors {
            sandbox.narrow_to(author);
        }
        Some(sandbox)
    }

    /// Makes the batch again, with the files and the messages that the hooks have left in the tree.
    pub(super) fn recommit(&self, batch: &Batch, members: &[StepCandidate]) -> io::Result<Vec<LandingFact>> {
        let recommit = |tree: &Tree| {
            let began = worktree::recently();
            let mut batch = batch.clone();
            let (Some(suite), Some(first)) = (batch.hooks.take(), members.first()) else {
                return Err(io::Error::other("the batch has no draft"));
            };
            let git = git_in_checkout(tree);
            let task_file = first.candidate.task.as_ref().and_then(SubmittedTask::file);
            let mut line = Line::begin(git.clone(), &first.candidate.recorded_as, &batch.tip)?.for_backlog(task_file);
            let all = crash::around("land.recommit", || line.redo(&suite.draft, tree))?;
            for (member, hooked) in batch.members.iter_mut().zip(all) {
                if batch.approved.as_ref() == Some(&member.commit) {
                    batch.approved = Some(hooked.commit.clone());
                }
                member.commit = hooked.commit;
                member.hook_edits = hooked.edits;
                member.notes.extend(hooked.notes.iter().map(|note| self.secrets.hide(note)));
            }
            if let Some(rejected) = self.audit_hook_edits(&git, &batch, members)? {
                return Ok(vec![LandingFact::Abandoned(Abandonment::Withdrawn), rejected]);
            }
            let unseen = hooks::changed_definitions(&git, &suite.draft.folder, &suite.draft.hooks_from, &line.tip)?;
            let mut before = suite.draft.base.clone();
            for member in batch.members.iter_mut().filter(|_| !unseen.is_empty()) {
                let mut own = git.differing(&before, &member.commit)?;
                own.retain(|path| unseen.contains(path));
                if !own.is_empty() {
                    member.notes.push(format!("the commit hooks ran without its changes to {}", text::paths(&own)));
                }
                before.clone_from(&member.commit);
            }
            // If a check fails, the agent is to see the files that it failed on.
            if let Some(files) = batch.files.as_mut().filter(|files| files.from == suite.draft.base) {
                files.to = line.without_ticks(&line.record_like(&files.to)?, &files.from)?;
            }
            batch.tree = git.tree_of(&line.tip)?;
            batch.commit = line.tip;
            let merged = self.merged(tree, batch)?;
            tree.repository.sync(began).map(|()| vec![merged])
        };
        self.with_git(recommit, |error| {
            let steps = batch.members.iter().map(|member| &member.step);
            let rejections = reject_all(steps, format!("its commits could not be made after the hooks: {error}"));
            [vec![LandingFact::Abandoned(Abandonment::Withdrawn)], rejections].concat()
        })
    }

    /// A hook may run the work's own code, so what it has changed is held to the same rules.
    fn audit_hook_edits(&self, git: &Git, batch: &Batch, members: &[StepCandidate]) -> io::Result<Option<LandingFact>> {
        for (member, taken) in batch.members.iter().zip(members) {
            if let Some(edits) = &member.hook_edits
                && let Some(concern) = self.look_for_secrets(git, &taken.candidate, &edits.from, &edits.to)?
            {
                let rejection = Rejection::for_review(concern).into();
                return Ok(Some(LandingFact::Rejected { step: member.step.clone(), rejection }));
            }
        }
        let Some(protection) = Protection::of(self.plan.project.protect.as_deref()) else { return Ok(None) };
        for (member, _) in batch.members.iter().zip(members).filter(|(_, taken)| !taken.candidate.is_approved) {
            let edits =
                ProtectedFiles { git: git.clone(), protection: &protection, spans: member.hook_edits.as_slice() };
            if let Some(concern) = edits.audit()?.into_iter().next() {
                let rejection = Rejection::for_review(concern).into();
                return Ok(Some(LandingFact::Rejected { step: member.step.clone(), rejection }));
            }
        }
        Ok(None)
    }

    /// The checkout in which `post-merge` is due, now that the branch has moved to `batch`.
    pub(super) fn post_merge_in(&self, git: &Git, batch: &Batch, notes: &mut Vec<String>) -> Option<PathBuf> {
        if !self.runs_hooks() || batch.commit == batch.tip {
            return None;
        }
        let top = land::find_checkout(git, self.onto()).ok()??;
        let git = git.at(&top);
        let folder = hooks::for_post_merge(&git).ok()??;
        if self.plan.confinement.is_some() {
            notes.push("the post-merge hook was not run, since it could run confined work outside its sandbox".into());
            return None;
        }
        let changed = hooks::changed_for_post_merge(&git, &folder, &batch.tip, &batch.commit).ok()?;
        if !changed.is_empty() {
            notes.push(format!("the post-merge hook was not run, since the work changes {}", text::paths(&changed)));
            return None;
        }
        Some(top)
    }

    /// The end of what the hooks printed, for the concern of work that they have kept from landing.
    pub(super) fn words_of_hooks(&self, request: &LeaveOutRequest) -> String {
        let Some(job) = &request.failed_hooks else { return String::new() };
        let printed = store::printed_by(&self.tree_ops.run.attempt(job), SHOWN, self.secrets);
        if printed.is_empty() { printed } else { format!(": {}", text::gist(&printed, usize::MAX)) }
    }
}
