//! Makes a batch: each piece of work becomes commits on top of the one before. No file and no branch changes.
//!
//! Work is judged only against the branch itself. If it does not fit on top of other members, it stays ready for the
//! next batch, since those may yet be left out.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use runner::crash;
use runner::lock::Lock;

use super::ticks::{TaskLanding, TaskVerdict};
use super::{Lander, git_in_checkout, hooks, reject_all};
use crate::engine::landing::StepCandidate;
use crate::judge::batch;
use crate::judge::protected::{Kind, Protection};
use crate::model::hooks::DraftWork;
use crate::model::id::RunId;
use crate::model::land::{Batch, BatchMember, Candidate, Feedback, FeedbackCause, LandOutcome, LandingFact, Rejection};
use crate::model::outcome::Reason;
use crate::model::span::{self, Change};
use crate::model::text;
use crate::model::text::short;
use crate::model::tick::SubmittedTask;
use crate::model::work::Concern;
use crate::model::work::{ConcernKind, Landed};
use crate::supervisor::task_change::Target;
use crate::supervisor::tree_ops::lasting;
use crate::worktree::ProtectedFiles;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::land::{self, BranchMover};
use crate::worktree::landed::Branch;
use crate::worktree::{self, Git, Tree, tasks};

/// What came of one piece of work.
enum Fit<'a> {
    /// With its commits before any merge commit joined them, and the commit that brings them in.
    Added(Line<'a>, String, Box<TaskLanding>),
    /// An earlier landing has put it on the branch, as this commit.
    Landed(String),
    /// It changes nothing.
    Present,
    Rejected(Rejection),
}

struct Merger<'a> {
    lander: &'a Lander<'a>,
    tree: &'a Tree<'a>,
    git: Git<'a>,
    onto: &'a str,
    is_linear: bool,
    has_drivers: bool,
    protection: Option<Protection>,
    /// Where the branch stands.
    tip: String,
    /// The members so far, each with its own commits.
    added: Vec<(BatchMember, &'a Candidate, Line<'a>)>,
    /// Those commits as the hooks are to see them.
    drafts: Vec<(&'a Candidate, DraftWork)>,
}

impl Lander<'_> {
    pub(super) fn merge(
        &self,
        lock: &Lock,
        members: &[StepCandidate],
        landed: &[Arc<Candidate>],
        after_restart: bool,
    ) -> io::Result<Vec<LandingFact>> {
        if let Some(rules) = self.changed_project() {
            return Ok(vec![LandingFact::ProjectChanged(Box::new(rules))]);
        }
        let merge = |tree: &Tree| {
            let began = worktree::recently();
            let onto = self.onto();
            let git = git_in_checkout(tree);
            if after_restart {
                tree.repository.drop_empty_objects()?;
            }
            let mut notes = BranchMover { git: tree.repository.git.clone(), lock }.recover()?;
            let tip = git.resolve(&format!("refs/heads/{onto}"))?;
            let mut merger = Merger {
                lander: self,
                tree,
                onto,
                tip: tip.ok_or_else(|| io::Error::other(format!("the branch {onto} has been deleted")))?,
                is_linear: land::wants_linear_history(&git, onto),
                has_drivers: worktree::has_drivers(&git)?,
                protection: Protection::of(self.plan.project.protect.as_deref()),
                added: Vec::new(),
                drafts: Vec::new(),
                git,
            };
            let mut facts = Vec::new();
            for member in members {
                facts.extend(merger.offer(member, members, std::mem::take(&mut notes))?);
            }
            facts.extend(merger.finish(landed)?.map(|batch| self.merged(tree, batch)).transpose()?);
            tree.repository.sync(began).map(|()| facts)
        };
        self.with_git(merge, |error| reject_all(members.iter().map(|member| &member.step), error))
    }
}

impl<'a> Merger<'a> {
    /// The commit that the next member goes on.
    fn top(&self) -> &str {
        self.added.last().map_or(&self.tip, |(member, ..)| &member.commit)
    }

    fn branch(&self) -> Branch<'_> {
        Branch { git: &self.git, name: Some(self.onto), tip: &self.tip }
    }

    /// Adds `member` to the batch, or puts it off, or returns the fact that settles it.
    fn offer(
        &mut self,
        member: &'a StepCandidate,
        all: &[StepCandidate],
        mut notes: Vec<String>,
    ) -> io::Result<Option<LandingFact>> {
        let step = member.step.clone();
        let candidate = &*member.candidate;
        if !self.lander.is_current(candidate) {
            return Ok(Some(LandingFact::WorkChanged { step }));
        }
        let mut below = all.iter().filter(|other| candidate.stacked_on.contains(&other.candidate.work));
        if below.any(|below| !self.added.iter().any(|(added, ..)| added.step == below.step)) {
            return Ok(None);
        }
        // The old tests of a batch are those of its last approved member, so no other work may come before that.
        if candidate.is_approved && self.added.iter().any(|(_, earlier, _)| !earlier.is_approved) {
            return Ok(None);
        }
        let fit = match lasting(self.fit(candidate, &mut notes))? {
            Ok(fit) => fit,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                let error = format!("its commits could not be made: {error}");
                Fit::Rejected(Rejection::new(Reason::Exit, ConcernKind::Landing, error))
            }
        };
        let onto = self.onto;
        let summary = match fit {
            Fit::Added(line, ..) if !self.added.is_empty() && self.changes_how_checks_run(candidate, &line)? => {
                return Ok(None);
            }
            Fit::Added(line, commit, task) => {
                let draft = hooks::draft(candidate, &task, &line, self.top(), &commit)?;
                self.drafts.push((candidate, DraftWork { ticked: line.only_ticked_since(&self.tip)?, ..draft }));
                notes.extend(task.note.clone());
                let member =
                    BatchMember { step, commit, hook_edits: None, tick: task.tick, task_note: task.note, notes };
                self.added.push((member, candidate, line));
                return Ok(None);
            }
            Fit::Landed(commit) => {
                let home = self.lander.tree_ops.run.home();
                home.update_work(&candidate.work, |record| record.note_merged_into(onto, &commit))?;
                format!("it is already on {onto} as {}", short(&commit))
            }
            Fit::Present | Fit::Rejected(_) if !self.added.is_empty() => return Ok(None),
            Fit::Rejected(rejection) => return Ok(Some(LandingFact::Rejected { step, rejection: rejection.into() })),
            Fit::Present => {
                let landed = Landed {
                    ends: candidate.ends.clone(),
                    commit: self.tip.clone(),
                    branch: Some(onto.to_owned()),
                    verified: false,
                    hook_edits: None,
                    tick: None,
                };
                self.lander.record_landing(candidate, landed, None)?;
                format!("{onto} has its changes already")
            }
        };
        Ok(Some(LandingFact::Ended { step, outcome: LandOutcome::Present { summary }, notes }))
    }

    fn fit(&self, candidate: &'a Candidate, notes: &mut Vec<String>) -> io::Result<Fit<'a>> {
        let landings = self.landings_of(&candidate.work)?;
        let task_file = candidate.task.as_ref().and_then(SubmittedTask::file);
        // Work that has landed once is not landed again, even if someone has reverted it.
        if let Some(landed) = landings.iter().rfind(|landed| landed.ends == candidate.ends) {
            let spans: Vec<Change> = match &landed.hook_edits {
                Some(edits) => {
                    // Its tick is no part of its changes, and the next box may have been ticked since.
                    let from = format!("{}^", edits.to);
                    let backlog = Vec::from_iter(task_file.map(|file| file.path));
                    vec![Change { to: tasks::with_files_of(&self.git, &edits.to, &from, &backlog)?, from, files: 0 }]
                }
                None => span::all(&candidate.units),
            };
            if !worktree::has_changes(&self.git, &self.tip, &spans)? {
                notes.push("later commits have reverted or changed that, and it is not landed again".into());
            }
            return Ok(Fit::Landed(landed.commit.clone()));
        }
        let top = self.top();
        let mut line =
            Line::begin(self.git.clone(), &candidate.recorded_as, &candidate.base)?.onto(top).for_backlog(task_file);
        line = line.after_hook_edits(self.hook_edits_before(candidate, &landings)?).redacting(&candidate.redactor);
        if let Some(rejection) = self.check_start(candidate, &line, notes)? {
            return Ok(Fit::Rejected(rejection));
        }
        let has = |earlier: &[Change]| {
            Ok(landings.iter().any(|landed| landed.ends_with(earlier)) || worktree::has_whole(&self.git, top, earlier)?)
        };
        let spans = candidate.units.iter().map(|unit| unit.new_to(has)).collect::<io::Result<Vec<_>>>()?.concat();
        for span in &spans {
            if let Err(Entangled(files)) = crash::around("land.commit", || line.add(span, &candidate.message))? {
                return self.entangled(candidate, &line, &spans, &files).map(Fit::Rejected);
            }
        }
        if let Some(rejection) = self.check_result(candidate, &line, &spans)? {
            return Ok(Fit::Rejected(rejection));
        }
        let start = line.start.clone();
        let task = self.lander.task_lander(
            &self.git,
            candidate,
            Target { branch: self.onto, tip: &self.tip, start: &start },
        )?;
        if self.git.tree_of(&line.tip)? == self.git.tree_of(top)? {
            match &task {
                _ if candidate.is_repair => return Ok(Fit::Rejected(kept_none(candidate))),
                // Someone has brought its changes in by hand, and its task is yet to be ticked.
                Some(task) if task.is_due()? => line = line.onto(top),
                Some(_) | None => return Ok(Fit::Present),
            }
        }
        if let Some(concern) = self.audit(candidate, &line)? {
            return Ok(Fit::Rejected(Rejection::for_review(concern)));
        }
        if let Some(task) = &task
            && let Some(rejection) = task.doubt(self.lander, &line.tip, top)?
        {
            return Ok(Fit::Rejected(rejection));
        }
        let task = match task.map(|task| task.judge()).transpose()? {
            None => TaskLanding::default(),
            Some(TaskVerdict::Lands(task)) => task,
            Some(TaskVerdict::NeedsReview(rejection)) => return Ok(Fit::Rejected(rejection)),
        };
        task.amend(&self.git, &mut line, top, &candidate.message, self.is_linear)?;
        let mut joined = line.clone();
        if !self.is_linear {
            joined.join(top, &task.add_trailer(&candidate.message))?;
        }
        Ok(Fit::Added(line, joined.tip, task.into()))
    }

    /// Such work could keep the new tests of earlier members from running, so it waits until those are the old tests.
    fn changes_how_checks_run(&self, candidate: &Candidate, line: &Line) -> io::Result<bool> {
        let Some(protection) = self.protection.as_ref().filter(|_| !candidate.is_approved) else { return Ok(false) };
        let spans = [Change { from: self.top().to_owned(), to: line.tip.clone(), files: 0 }];
        let protected = ProtectedFiles { git: self.git.clone(), protection, spans: &spans };
        let mut seen = HashSet::new();
        for work in self.added.iter().map(|(_, earlier, _)| *earlier).chain([candidate]) {
            let setup = work.setup.as_ref().map(|setup| setup.script.as_str());
            for check in work.checks.iter().filter(|check| seen.insert((setup, &check.script, &check.cwd))) {
                let old = protected.old_tests(check, setup, &line.tip, self.tree.scratch)?;
                if old.iter().flat_map(|old| &old.files).any(|file| protection.kind(file.as_ref()) != Some(Kind::Test))
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// What needs a person in the work as it is merged, by what the project protects now.
    fn audit(&self, candidate: &Candidate, line: &Line) -> io::Result<Option<Concern>> {
        if let Some(concern) = self.lander.look_for_secrets(&self.git, candidate, self.top(), &line.tip)? {
            return Ok(Some(concern));
        }
        let Some(protection) = self.protection.as_ref().filter(|_| !candidate.is_approved) else { return Ok(None) };
        let spans = [Change { from: self.top().to_owned(), to: line.tip.clone(), files: 0 }];
        Ok(ProtectedFiles { git: self.git.clone(), protection, spans: &spans }.audit()?.into_iter().next())
    }

    /// What hooks did to the work that it is stacked on, and to its own `landings`.
    fn hook_edits_before(&self, candidate: &Candidate, landings: &[Landed]) -> io::Result<Vec<Change>> {
        let below = candidate.stacked_on.iter().map(|below| self.landings_of(below)).collect::<io::Result<Vec<_>>>()?;
        Ok(below.iter().flatten().chain(landings).filter_map(|landed| landed.hook_edits.clone()).collect())
    }

    /// The times that the work has landed on this branch.
    fn landings_of(&self, work: &RunId) -> io::Result<Vec<Landed>> {
        let mut own = Vec::new();
        for landed in self.lander.work(work)?.record.landings {
            if self.branch().find(&landed)?.is_some() {
                own.push(landed);
            }
        }
        Ok(own)
    }

    /// Only a run's own changes are landed, whatever it started from.
    fn check_start(
        &self,
        candidate: &Candidate,
        line: &Line,
        notes: &mut Vec<String>,
    ) -> io::Result<Option<Rejection>> {
        let is_in_batch = |work: &&RunId| self.added.iter().any(|(_, added, _)| added.work == **work);
        let outside: Vec<&RunId> = candidate.stacked_on.iter().filter(|work| !is_in_batch(work)).collect();
        if outside.is_empty() && !candidate.stacked_on.is_empty() || line.has_start()? {
            return Ok(None);
        }
        let onto = self.onto;
        if outside.is_empty() {
            let start = short(&line.start);
            notes.push(format!("it began on {start}, not all of which {onto} has; only its own changes count"));
        }
        let mut lacking = Vec::new();
        for work in outside {
            if self.landings_of(work)?.is_empty() {
                lacking.push(work);
            }
        }
        let Some(below) = lacking.first() else { return Ok(None) };
        let advice = match self.lander.work(below)?.head_run() {
            Some(_) => "land that first",
            None => "that is removed, so take both as a branch with `cohort apply --branch`",
        };
        let error = format!("it is stacked on the run {below}, whose work {onto} lacks; {advice}");
        Ok(Some(Rejection::new(Reason::Dependency, ConcernKind::Dependency, error)))
    }

    /// For `spans` that git cannot merge in `files`.
    fn entangled(
        &self,
        candidate: &Candidate,
        line: &Line,
        spans: &[Change],
        files: &[PathBuf],
    ) -> io::Result<Rejection> {
        let uncommitted = line.left_out()?;
        if files.iter().all(|file| uncommitted.contains(file)) && line.has_as_at_start(self.top(), files)? {
            let error = format!("it depends on your uncommitted changes to {}; commit those first", text::paths(files));
            return Ok(Rejection::new(Reason::Conflict, ConcernKind::Uncommitted, error).in_files(files));
        }
        let tree = Tree { run: &candidate.recorded_as, ..self.tree.clone() };
        let (marked, files) = tree.merged(self.top(), spans, "The conflict")?;
        self.conflict(&files, marked)
    }

    /// Git has merged it, but a conflict may still be in the result, or some of the work may not.
    fn check_result(&self, candidate: &Candidate, line: &Line, spans: &[Change]) -> io::Result<Option<Rejection>> {
        let marked = line.marked(self.top())?;
        if !marked.is_empty() {
            let rejection = self.conflict(&marked, line.record()?)?;
            return Ok(Some(Rejection { discards_repair: candidate.is_repair, ..rejection }));
        }
        let dropped =
            if self.has_drivers { worktree::dropped(&self.git, self.top(), &line.tip, spans)? } else { vec![] };
        if dropped.is_empty() {
            return Ok(None);
        }
        let onto = self.onto;
        let files = text::paths(&dropped);
        let error = format!("it conflicts with {onto} in {files}, where a merge driver would drop its changes");
        let feedback = Feedback { files: self.change_to(line.record()?)?, cause: FeedbackCause::Dropped };
        let rejection = Rejection::new(Reason::Conflict, ConcernKind::Conflict, error).in_files(&dropped);
        Ok(Some(Rejection { feedback: Some(feedback), ..rejection }))
    }

    /// `marked` is a record that has conflict markers in `files`.
    fn conflict(&self, files: &[PathBuf], marked: String) -> io::Result<Rejection> {
        let error = format!("it conflicts with {} in {}", self.onto, text::paths(files));
        let feedback = Feedback { files: self.change_to(marked)?, cause: FeedbackCause::Conflict };
        let rejection = Rejection::new(Reason::Conflict, ConcernKind::Conflict, error).in_files(files);
        Ok(Rejection { feedback: Some(feedback), ..rejection })
    }

    fn change_to(&self, to: String) -> io::Result<Change> {
        Ok(Change { files: self.git.differing(&self.tip, &to)?.len() as u32, from: self.tip.clone(), to })
    }

    /// `landed` is what this landing has landed before.
    fn finish(mut self, landed: &[Arc<Candidate>]) -> io::Result<Option<Batch>> {
        let (files, uncommitted) = match &self.added[..] {
            [] => return Ok(None),
            [(_, _, line)] => {
                (Some(self.change_to(line.without_ticks(&line.record()?, &self.tip)?)?), line.left_out()?)
            }
            _ => (None, Vec::new()),
        };
        let works = landed.iter().map(|it| &**it).chain(self.added.iter().map(|(_, candidate, _)| *candidate));
        let drafts = std::mem::take(&mut self.drafts);
        let hooks = self.lander.hook_suite(&self.git, &self.tip, &self.tip, drafts, works.clone())?;
        let steps = self.lander.plan.workflow.tasks();
        let suites = batch::suites(works, steps.iter().find_map(|task| task.options.sandbox.as_ref()));
        Ok(Some(Batch {
            commit: self.top().to_owned(),
            tree: self.git.tree_of(self.top())?,
            approved: self
                .added
                .iter()
                .rfind(|(_, candidate, _)| candidate.is_approved)
                .map(|(it, ..)| it.commit.clone()),
            tip: self.tip,
            members: self.added.into_iter().map(|(member, ..)| member).collect(),
            hooks,
            suites,
            files,
            uncommitted,
        }))
    }
}

/// An agent that was sent back may have thrown the change away, and then it has not landed.
pub(super) fn kept_none(repair: &Candidate) -> Rejection {
    let error =
        format!("it went back to its agent, which kept none of it; the answer of the run {} may say why", repair.run);
    Rejection { discards_repair: true, ..Rejection::new(Reason::Conflict, ConcernKind::Conflict, error) }
}
