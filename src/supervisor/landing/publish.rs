//! Ends a step of a landing: moves the branch to a batch that has passed, or leaves work out.
//!
//! The branch is moved first, then each work's record is written, and then come the facts. After a crash the branch
//! says how far that got.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use runner::lock::Lock;

use super::ticks::TaskVerdict;
use super::{Lander, git_in_checkout, reject_all};
use crate::engine::landing::{LeaveOutRequest, Publication};
use crate::model::id::StepId;
use crate::model::land::{Abandonment, Batch, Candidate, LandOutcome, LandingFact, Rejection};
use crate::model::outcome::Reason;
use crate::model::text::Secrets;
use crate::model::text::short;
use crate::model::work::{ConcernKind, Deferral, Landed, LeftOut};
use crate::model::{span, text, units};
use crate::supervisor::task_change::Target;
use crate::supervisor::tree_ops::{TreeOps, lasting};
use crate::worktree::land::{self, BranchMover, Moved, PATIENCE, SWITCH_ENDS};
use crate::worktree::{Git, Tree};

const WITHDRAWN: LandingFact = LandingFact::Abandoned(Abandonment::Withdrawn);

impl Lander<'_> {
    /// Without the `lock`, another landing is at work, and has finished any move that this one left half done.
    pub(super) fn publish(&self, lock: Option<&Lock>, publication: &Publication) -> io::Result<Vec<LandingFact>> {
        let batch = &*publication.batch;
        let publish = |tree: &Tree| {
            let git = &tree.repository.git;
            let mover = lock.map(|lock| BranchMover { git: git.clone(), lock });
            match lasting(self.try_to_publish(tree, mover.as_ref(), publication))? {
                Ok(facts) => Ok(facts),
                Err(error) if self.has_landed(git, batch)? => {
                    let recovered = mover.map_or(Err(error), |mover| mover.recover());
                    let behind = |error| vec![format!("your checkout was not brought up to date: {error}")];
                    self.landed(tree, publication, recovered.unwrap_or_else(behind))
                }
                Err(_) if publication.is_withdrawn => Ok(vec![WITHDRAWN]),
                Err(error) => Err(error),
            }
        };
        let steps = batch.members.iter().map(|member| &member.step);
        self.with_git(publish, |error| [vec![WITHDRAWN], reject_all(steps, error)].concat())
    }

    fn try_to_publish(
        &self,
        tree: &Tree,
        mover: Option<&BranchMover>,
        publication: &Publication,
    ) -> io::Result<Vec<LandingFact>> {
        let batch = &*publication.batch;
        if publication.after_post_merge.is_some() {
            return self.landed(tree, publication, Vec::new());
        }
        let mut notes = mover.map(BranchMover::recover).transpose()?.unwrap_or_default();
        if self.has_landed(&tree.repository.git, batch)? {
            return self.landed(tree, publication, notes);
        }
        let Some(mover) = mover.filter(|_| !publication.is_withdrawn) else { return Ok(vec![WITHDRAWN]) };
        let runs: Vec<String> = publication.members.iter().map(|member| member.candidate.run.to_string()).collect();
        let reason = text::gist(&format!("cohort land {}", runs.join(" ")), 200);
        let give_up_at = Instant::now() + PATIENCE;
        loop {
            for member in &publication.members {
                if !self.is_current(&member.candidate) {
                    return Ok(vec![WITHDRAWN, LandingFact::WorkChanged { step: member.step.clone() }]);
                }
                if let Some(rejection) = self.task_changed_since_merge(tree, batch, &member.candidate)? {
                    let rejected = LandingFact::Rejected { step: member.step.clone(), rejection: rejection.into() };
                    return Ok(vec![WITHDRAWN, rejected]);
                }
            }
            let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
            let ticks = batch.ticks().cloned().collect();
            let is_wanted = || !self.is_cancelled();
            return match mover.move_branch(self.onto(), &batch.tip, &batch.commit, ticks, &reason, &is_wanted) {
                Ok(Moved::Done(more)) => {
                    notes.extend(more);
                    self.landed(tree, publication, notes)
                }
                Ok(Moved::Overtaken) => Ok(vec![LandingFact::Abandoned(Abandonment::Overtaken)]),
                Ok(Moved::Withdrawn) => Ok(vec![WITHDRAWN]),
                Ok(Moved::InTheWay(top, files)) => in_the_way(&tree.repository.git, batch, &top, &files),
                Err(error) if is_busy(&error) && publication.blocked.is_none() => {
                    Ok(vec![LandingFact::Blocked { cause: format!("your git: {error}") }])
                }
                Err(error) if is_busy(&error) && Instant::now() < give_up_at && !self.is_cancelled() => {
                    std::thread::sleep(SWITCH_ENDS);
                    continue;
                }
                Err(error) => Err(error),
            };
        }
    }

    /// The checks may have taken long, and a person may have edited the backlog meanwhile.
    fn task_changed_since_merge(
        &self,
        tree: &Tree,
        batch: &Batch,
        candidate: &Candidate,
    ) -> io::Result<Option<Rejection>> {
        let git = git_in_checkout(tree);
        let target = Target { branch: self.onto(), tip: &batch.tip, start: &candidate.base };
        Ok(match self.task_lander(&git, candidate, target)?.map(|task| task.judge()).transpose()? {
            Some(TaskVerdict::NeedsReview(rejection)) => Some(rejection),
            Some(TaskVerdict::Lands(_)) | None => None,
        })
    }

    fn has_landed(&self, git: &Git, batch: &Batch) -> io::Result<bool> {
        let tip = git.resolve(&format!("refs/heads/{}", self.onto()))?;
        tip.map_or(Ok(false), |tip| git.is_ancestor(&batch.commit, &tip))
    }

    /// `notes` are about the checkout, and go with the last member.
    fn landed(&self, tree: &Tree, publication: &Publication, mut notes: Vec<String>) -> io::Result<Vec<LandingFact>> {
        let batch = &publication.batch;
        let onto = self.onto();
        if let Ok(Some(upstream)) = land::upstream_ahead(&git_in_checkout(tree), onto) {
            let commits = units::count(upstream.ahead_by, "commit");
            notes.push(format!("{} has {commits} that {onto} lacks; `git pull` before you push", upstream.name));
        }
        let mut post_merge_in = None;
        match &publication.after_post_merge {
            Some(earlier) => notes.clone_from(earlier),
            None => post_merge_in = self.post_merge_in(&tree.repository.git, batch, &mut notes),
        }
        let moved = post_merge_in.map(|checkout| LandingFact::Moved { checkout, notes: notes.clone() });
        let mut facts = Vec::new();
        for (member, merged) in publication.members.iter().zip(&batch.members).rev() {
            let candidate = &*member.candidate;
            let verified = !candidate.checks.is_empty();
            let landed = Landed {
                ends: candidate.ends.clone(),
                commit: merged.commit.clone(),
                branch: Some(onto.to_owned()),
                verified,
                hook_edits: merged.hook_edits.clone(),
                tick: merged.tick.clone(),
            };
            if let Err(error) = lasting(self.record_landing(candidate, landed, merged.task_note.clone()))? {
                notes.push(format!("the record of its work could not be written: {error}"));
            }
            let is_named = candidate.run == self.land_at(&member.step)?.run;
            let from = if is_named { String::new() } else { format!(" from the run {}", candidate.run) };
            let summary = format!(
                "landed{from} on {onto} as {}, {}",
                short(&merged.commit),
                how_verified(candidate, self.secrets)
            );
            let outcome = LandOutcome::Landed { summary, verified_tree: verified.then(|| batch.tree.clone()) };
            let notes = [merged.notes.clone(), std::mem::take(&mut notes)].concat();
            facts.push(LandingFact::Ended { step: member.step.clone(), outcome, notes });
        }
        facts.reverse();
        // The steps end when this is asked for again, after the hook.
        Ok(moved.map_or(facts, |moved| vec![moved]))
    }

    pub(super) fn record_landing(
        &self,
        candidate: &Candidate,
        landed: Landed,
        task_note: Option<String>,
    ) -> io::Result<()> {
        self.tree_ops.run.home().update_work(&candidate.work, |record| {
            record.left_out.take_if(|left_out| left_out.ends == landed.ends);
            record.landings.retain(|earlier| *earlier != landed);
            record.landings.push(landed);
            record.task_note = task_note.or(record.task_note.take());
            record.landed_by = Some(self.plan.run_id.clone());
        })
    }

    pub(super) fn leave_out(&self, request: &LeaveOutRequest) -> io::Result<Vec<LandingFact>> {
        let LeaveOutRequest { member, rejection, repairs, sent_by, .. } = request;
        let mut rejection = rejection.clone();
        rejection.concern.text = self.secrets.hide(&rejection.concern.text) + &self.words_of_hooks(request);
        let family = self.tree_ops.run.family();
        let last_repair = sent_by.as_ref().map(|sender| family.child_of(sender)).transpose()?.flatten();
        if let Some(last) = last_repair.filter(|_| *repairs > 0) {
            let times = units::count(u64::from(*repairs), "time");
            rejection.concern.text += &format!("; it went back to its agent {times}, last in the run {}", last.id());
        }
        // The landing's own status says why, also for work whose record cannot be read.
        let is_automatic = self.plan.workflow.automatic_landing().is_some();
        if lasting(self.record_left_out(&member.candidate, &rejection))?.is_ok() && is_automatic {
            return Ok(vec![LandingFact::Watches { step: member.step.clone(), fault: Some(rejection.fault()) }]);
        }
        let outcome = LandOutcome::LeftOut(rejection.fault());
        Ok(vec![LandingFact::Ended { step: member.step.clone(), outcome, notes: Vec::new() }])
    }

    fn record_left_out(&self, candidate: &Candidate, rejection: &Rejection) -> io::Result<()> {
        let lock = self.tree_ops.run.home().lock_queue()?;
        let mut work = self.work(&candidate.work)?;
        let Some(head) = work.head().filter(|_| work.is_head(&candidate.run)) else { return Ok(()) };
        let mut ends = candidate.ends.clone();
        if candidate.is_repair && rejection.discards_repair {
            work.record.reject_repairs(head);
            if let Some(earlier) = work.head_run() {
                ends = span::ends(&earlier.load()?.complete_units());
            }
        }
        work.record.left_out =
            Some(LeftOut { ends, concern: rejection.concern.clone(), task_change: rejection.task_change.clone() });
        if self.plan.workflow.automatic_landing().is_some()
            && let Some(head) = work.head_run()
        {
            let requests = if *head.id() == candidate.run { candidate.requests } else { head.requests_filed() };
            work.record.deferral =
                Some(Deferral { run: head.id().clone(), requests, why: rejection.concern.headline().into() });
        }
        work.save(&lock)
    }
}

impl TreeOps {
    /// Finishes a move of the branch that was cut short. If another landing is at work, that one has seen to it.
    pub fn finish_landing(&self) -> io::Result<()> {
        let recover = |tree: &Tree| match Lock::try_take(&land::lock_file(tree.repository.dir()))? {
            Some(lock) => BranchMover { git: tree.repository.git.clone(), lock: &lock }.recover().map(drop),
            None => Ok(()),
        };
        if let Err(error) = lasting(self.with_tree(&StepId::RUN, recover))? {
            tracing::warn!("the checkout was not brought up to date: {error}");
        }
        Ok(())
    }
}

fn how_verified(candidate: &Candidate, secrets: &Secrets) -> String {
    let scripts: Vec<String> =
        candidate.checks.iter().map(|it| format!("`{}`", secrets.gist(&it.script, 60))).collect();
    match scripts.len() {
        0 => "unverified: it has no check".into(),
        1..=3 => format!("verified by {}", scripts.join(", ")),
        _ => format!("verified by {}, …", scripts[..3].join(", ")),
    }
}

/// Leaves out each member that alone changes one of `files`, which have uncommitted changes in the checkout `top`.
fn in_the_way(git: &Git, batch: &Batch, top: &Path, files: &[PathBuf]) -> io::Result<Vec<LandingFact>> {
    let befores = [&batch.tip].into_iter().chain(batch.members.iter().map(|member| &member.commit));
    let changed = befores.zip(&batch.members).map(|(before, member)| git.differing(before, &member.commit));
    let changed = changed.collect::<io::Result<Vec<_>>>()?;
    let mut blamed: BTreeMap<usize, Vec<PathBuf>> = BTreeMap::new();
    for file in files {
        let touches =
            |index: &usize| changed[*index].iter().any(|path| path.starts_with(file) || file.starts_with(path));
        match (0..changed.len()).filter(touches).collect::<Vec<_>>()[..] {
            [only] => blamed.entry(only).or_default().push(file.clone()),
            // Git may name a conflict after neither side's path.
            _ if changed.len() == 1 => blamed.entry(0).or_default().push(file.clone()),
            _ => {}
        }
    }
    let cause = if blamed.is_empty() { Abandonment::InTheWay } else { Abandonment::Withdrawn };
    let rejections = blamed.into_iter().map(|(index, own)| {
        let named = text::paths(&own);
        let top = top.display();
        let error =
            format!("your uncommitted changes to {named} in {top} are in its way; commit them or put them aside");
        let rejection = Rejection::new(Reason::Conflict, ConcernKind::Uncommitted, error).in_files(&own);
        LandingFact::Rejected { step: batch.members[index].step.clone(), rejection: rejection.into() }
    });
    Ok([LandingFact::Abandoned(cause)].into_iter().chain(rejections).collect())
}
