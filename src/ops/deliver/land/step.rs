//! One step of a landing: merge, check, move the branch. It may be killed anywhere and begun again.

use std::io::Write;
use std::path::PathBuf;

use runner::{crash, digest};

use super::shell::{Failure, Shell};
use super::work;
use crate::model::error::{Error, Result};
use crate::model::fact::Change;
use crate::model::id::{JobId, Part, StepId};
use crate::model::land::{Candidate, Land, Report};
use crate::model::outcome::{Fault, Reason, State};
use crate::model::plan::{Plan, Worktrees};
use crate::model::{text, units};
use crate::ops::Context;
use crate::ops::deliver::branch;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::deliver::checks::{self, Check};
use crate::reconcile::site;
use crate::store::RunDir;
use crate::supervisor::confine;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::land::{LandingTree, Moved, Turn, find_checkout};
use crate::worktree::{self, Git, Repository, Tree};

/// How often the branch may move under a check before the step gives up.
const MOST_MERGES: usize = 10;
/// How often the step begins again because its git was killed.
const MOST_RESTARTS: usize = 3;

struct Step<'a> {
    context: &'a Context,
    landing: &'a RunDir,
    plan: &'a Plan,
    job: &'a JobId,
    land: &'a Land,
    tree: &'a Tree<'a>,
    confined: Option<&'a Plan>,
    log: &'a mut (dyn Write + Send),
    notes: Vec<String>,
}

/// The run that the user asked for.
struct Source {
    run: RunDir,
    changes: Changes,
    checks: Vec<Check>,
    message: String,
    /// Stands for the branch and for its work.
    key: String,
}

enum Outcome {
    /// In a sentence, and with the tree that its checks passed on.
    Landed(String, Option<String>),
    LeftOut(Fault),
    /// It is left out, unless its agent can mend that.
    Rejected(Rejection),
    Overtaken,
}

struct Rejection {
    fault: Fault,
    /// For the agent.
    text: String,
    /// From the branch's tip to the files that it is given.
    files: Change,
}

/// Does the work of the step that is calling. Returns whether the run has landed, and a line that says so.
pub fn perform(context: &Context, log: &mut (dyn Write + Send)) -> Result<(bool, String)> {
    let misplaced = || Error::new("this subcommand is for cohort's own use");
    let Some((landing, Some(step))) = context.own_run() else { return Err(misplaced()) };
    let number = context.variable("COHORT_ATTEMPT").and_then(|number| number.parse().ok()).ok_or_else(misplaced)?;
    let (plan, job) = (landing.plan()?, JobId { step, part: Part::Work, number });
    let land =
        job.step.split().and_then(|(_, index)| plan.workflow.tasks().get(index)?.land()).ok_or_else(misplaced)?;
    let worktrees = plan.worktrees.as_ref().ok_or_else(misplaced)?;
    let (home, scratch) = (&context.home, landing.scratch_dir(&job.step));
    let confined = work::confined(&plan, &home.run(&land.run));
    let environ = confine::guarded(confined.as_ref().unwrap_or(&plan), home, context.environ.clone())?;
    let tree = Tree {
        repository: Repository { git: Git::new(&environ, &worktrees.git_dir), syncs_in: Some(landing.path()) },
        run: landing.id(),
        path: &home.tree(landing.id(), &StepId::RUN),
        checkout: &worktrees.checkout,
        scratch: &scratch,
        list_lock: &home.trees_lock(),
    };
    let mut step = Step {
        context,
        landing: &landing,
        plan: &plan,
        job: &job,
        land,
        tree: &tree,
        confined: confined.as_ref(),
        log,
        notes: Vec::new(),
    };
    let mut outcome = step.see_through();
    for _ in 0..MOST_RESTARTS {
        if outcome.as_ref().is_err_and(Error::is_interruption) {
            outcome = step.see_through();
        }
    }
    let outcome = outcome.unwrap_or_else(|error| Err(Fault::new(Reason::Exit, error)));
    let (line, report) = match outcome {
        Ok((line, verified_tree)) => {
            let notes = [line.clone()].into_iter().chain(step.notes.clone()).collect();
            (line, Report { fault: None, verified_tree, notes })
        }
        Err(fault) => (
            format!("left out: {}", fault.error),
            Report { fault: Some(fault), verified_tree: None, notes: step.notes.clone() },
        ),
    };
    landing.write_report(&job, &report)?;
    let lines = [line].into_iter().chain(step.notes).map(|line| format!("{}: {line}\n", land.run));
    Ok((report.fault.is_none(), text::printable(&lines.collect::<String>())))
}

impl<'a> Step<'a> {
    fn git(&self) -> &'a Git<'a> {
        &self.tree.repository.git
    }

    fn say(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.log, "{}", text::printable(&format!("cohort: {line}")));
    }

    fn see_through(&mut self) -> Result<Result<(String, Option<String>), Fault>> {
        if self.job.number > 1 {
            self.tree.repository.drop_empty_objects()?;
        }
        let source = match self.source()? {
            Ok(source) => source,
            Err(fault) => return Ok(Err(fault)),
        };
        loop {
            let rounds = work::rounds(self.landing, &self.job.step)?;
            let mut latest = &source.run;
            for round in &rounds {
                match work::settled(round)? {
                    State::Complete => latest = round,
                    State::Paused => {
                        return Ok(Err(Fault::new(Reason::Dependency, work::unfinished(round, State::Paused))));
                    }
                    State::Failed | State::Cancelled | State::Queued | State::Running => {}
                }
            }
            let Rejection { mut fault, text, files } = match self.take_turn(&source, latest)? {
                Outcome::Landed(line, verified_tree) => {
                    crash::around("land.mark", || mark_landed(&source, &rounds))?;
                    return Ok(Ok((line, verified_tree)));
                }
                Outcome::LeftOut(fault) => return Ok(Err(fault)),
                Outcome::Overtaken => {
                    let error = format!("{} moved during each of {MOST_MERGES} checks", self.land.onto);
                    return Ok(Err(Fault::new(Reason::Conflict, error)));
                }
                Outcome::Rejected(rejection) => rejection,
            };
            if rounds.len() >= self.land.retries as usize {
                if let Some(last) = rounds.last() {
                    let times = units::count(rounds.len() as u64, "time");
                    fault.error += &format!("; it went back to its agent {times}, last in the run {}", last.id());
                }
                return Ok(Err(fault));
            }
            match work::hand_back(self.context, latest, text, files) {
                Ok(round) => self.say(format_args!("{}; its agent tries again in the run {}", fault.error, round.id())),
                Err(error) => {
                    fault.error += &format!("; it could not go back to its agent: {}", error.message);
                    return Ok(Err(fault));
                }
            }
        }
    }

    fn source(&mut self) -> Result<Result<Source, Fault>> {
        let named = self.context.home.run(&self.land.run);
        let (run, state) = loop {
            let run = work::latest(&named);
            let state = work::settled(&run)?;
            if work::latest(&named).id() == run.id() {
                break (run, state);
            }
        };
        if state != State::Complete {
            return Ok(Err(Fault::new(Reason::Dependency, work::unfinished(&run, state).message)));
        }
        let (plan, changes) = (run.plan()?, changes::select(&run, &[])?);
        if !changes.passed_over.is_empty() {
            self.notes.push("the changes of its steps that did not complete were not taken".into());
        }
        let checks = match &self.land.verify {
            Some(script) => {
                let cwd =
                    self.plan.workflow.cwd.strip_prefix(self.tree.checkout).map(PathBuf::from).unwrap_or_default();
                vec![Check { script: script.clone(), cwd, ..Check::default() }]
            }
            None => checks::of(&run),
        };
        let key = digest::of_bytes(format!("{} {:?}", self.land.onto, changes.ends()).as_bytes())[..16].to_owned();
        Ok(Ok(Source { message: branch::message(self.context, &run, &plan), run, changes, checks, key }))
    }

    /// `work` is the source, or a run in which its agent has tried again.
    fn take_turn(&mut self, source: &Source, work: &RunDir) -> Result<Outcome> {
        let turn = match Turn::try_take(self.git().clone())? {
            Some(turn) => turn,
            None => {
                self.say("another landing has its turn at this repository");
                Turn::take(self.git().clone())?
            }
        };
        self.notes.extend(turn.recover()?);
        for _ in 0..MOST_MERGES {
            match self.merge(&turn, source, work)? {
                Outcome::Overtaken => self.say(format_args!("{} has moved, so it is merged again", self.land.onto)),
                outcome @ (Outcome::Landed(..) | Outcome::LeftOut(_) | Outcome::Rejected(_)) => return Ok(outcome),
            }
        }
        Ok(Outcome::Overtaken)
    }

    fn merge(&mut self, turn: &Turn, source: &Source, work: &RunDir) -> Result<Outcome> {
        let (onto, began) = (&self.land.onto, worktree::recently());
        let tip = self.git().resolve(&format!("refs/heads/{onto}"))?;
        let tip = tip.ok_or_else(|| Error::new(format!("the branch {onto} has been deleted")))?;
        if let Some(earlier) = source.run.candidate(&source.key)?
            && self.git().is_ancestor(&earlier.commit, &tip)?
        {
            let from = self.git().run(&["rev-parse", &format!("{}^", earlier.commit)])?;
            if !worktree::has_changes(self.git(), &tip, &[Change { from, to: earlier.commit.clone(), files: 0 }])? {
                self.notes.push("later commits have reverted or changed that, and it is not landed again".into());
            }
            return Ok(self.landed(source, work, earlier));
        }
        find_checkout(self.git(), onto)?;
        let (plan, changes) = (work.plan()?, changes::select(work, &[])?);
        let (Some(worktrees), false) = (&plan.worktrees, changes.units.is_empty()) else {
            return Ok(nothing_new(source, work, "it has no changes, so there was nothing to land".into()));
        };
        let mut line =
            Line::begin(changes.git_in_checkout(self.context), plan.recorded_as(), &worktrees.base)?.onto(&tip);
        if let Some(fault) = self.check_start(&line, &plan, &tip)? {
            return Ok(Outcome::LeftOut(fault));
        }
        let has = |earlier: &[Change]| worktree::has_changes(&changes.git_in_checkout(self.context), &tip, earlier);
        let spans = changes.units.iter().map(|unit| unit.new_to(has)).collect::<Result<Vec<_>, _>>()?.concat();
        for span in &spans {
            let added =
                crash::around("land.commit", || line.add(span, &source.message)).map_err(branch::uncommittable)?;
            if let Err(Entangled(files)) = added {
                let uncommitted = line.left_out()?;
                if files.iter().all(|file| uncommitted.contains(file)) && line.has_as_at_start(&tip, &files)? {
                    let error = format!(
                        "it depends on your uncommitted changes to {}; commit those first",
                        text::paths(&files)
                    );
                    return Ok(Outcome::LeftOut(Fault::new(Reason::Conflict, error)));
                }
                let (marked, files) =
                    Tree { run: plan.recorded_as(), ..self.tree.clone() }.merged(&tip, &spans, "The conflict")?;
                return self.conflict(&files, &tip, marked);
            }
        }
        if self.git().tree_of(&line.tip)? == self.git().tree_of(&tip)? {
            return Ok(nothing_new(source, work, format!("{onto} has its changes already")));
        }
        let marked = line.marked(&tip)?;
        if !marked.is_empty() {
            return self.conflict(&marked, &tip, line.record()?);
        }
        let unjoined = line.clone();
        line.join(&tip, &source.message).map_err(branch::uncommittable)?;
        if let Some((mut fault, text)) = self.check(&source.checks, worktrees, &line.tip)? {
            if let uncommitted @ [_, ..] = &unjoined.left_out()?[..] {
                fault.error += &format!("; the run had seen your uncommitted changes to {}", text::paths(uncommitted));
            }
            return match text {
                Some(text) => self.rejection(fault, text, &tip, unjoined.record()?),
                None => Ok(Outcome::LeftOut(fault)),
            };
        }

        let verified_tree = (!source.checks.is_empty()).then(|| self.git().tree_of(&line.tip)).transpose()?;
        let by = (self.landing.id().clone(), self.job.step.clone());
        let candidate = Candidate { commit: line.tip, by, verified_tree };
        self.tree.repository.sync(began)?;
        source.run.write_candidate(&source.key, &candidate)?;
        Ok(match turn.move_branch(onto, &tip, &candidate.commit, &format!("cohort land {}", source.run.id()))? {
            Moved::Done(notes) => {
                self.notes.extend(notes);
                self.landed(source, work, candidate)
            }
            Moved::Overtaken => Outcome::Overtaken,
            Moved::InTheWay(top, files) => {
                let (files, top) = (text::paths(&files), top.display());
                let error = format!(
                    "your uncommitted changes to {files} in {top} are in its way; commit them or put them aside"
                );
                Outcome::LeftOut(Fault::new(Reason::Conflict, error))
            }
        })
    }

    /// Only a run's own changes are landed, whatever it started from.
    fn check_start(&mut self, line: &Line, plan: &Plan, tip: &str) -> Result<Option<Fault>> {
        if line.has_start()? {
            return Ok(None);
        }
        let (onto, first) = (&self.land.onto, branch::lineage(self.context, plan).pop());
        let below = first.and_then(|plan| plan.source?.stacked_on).map(|id| self.context.home.run(&id));
        match below
            .and_then(|run| changes::select(&run, &[]).ok().map(|changes| (self.has_work(tip, &run, &changes), run)))
        {
            Some((true, _)) => {}
            Some((false, run)) => {
                let error = format!("it is stacked on the run {}, whose work {onto} lacks; land that first", run.id());
                return Ok(Some(Fault::new(Reason::Dependency, error)));
            }
            None => {
                let note = format!(
                    "it began on {}, not all of which {onto} has; only its own changes count",
                    short(&line.start)
                );
                self.notes.retain(|other| *other != note);
                self.notes.push(note);
            }
        }
        Ok(None)
    }

    /// Whether a run's work is on the branch, however it got there.
    fn has_work(&self, tip: &str, run: &RunDir, changes: &Changes) -> bool {
        let mut offered = work::heirs(run).chain([run.clone()]).flat_map(|run| run.candidates());
        let git = changes.git_in_checkout(self.context);
        offered.any(|candidate| git.is_ancestor(&candidate.commit, tip).unwrap_or(false))
            || changes.units.iter().all(|unit| worktree::has_changes(&git, tip, unit.spans()).unwrap_or(false))
    }

    fn landed(&self, source: &Source, work: &RunDir, Candidate { commit, by, verified_tree }: Candidate) -> Outcome {
        let place = format!("on {} as {}", self.land.onto, short(&commit));
        if (&by.0, &by.1) != (self.landing.id(), &self.job.step) {
            return Outcome::Landed(format!("it is already {place}"), None);
        }
        let scripts: Vec<String> =
            source.checks.iter().take(3).map(|it| format!("`{}`", text::gist(&it.script, 60))).collect();
        let how = match verified_tree {
            Some(_) => {
                format!("verified by {}{}", scripts.join(", "), if source.checks.len() > 3 { ", …" } else { "" })
            }
            None => "unverified: it has no check".into(),
        };
        let from = if *work.id() == self.land.run { String::new() } else { format!(" from the run {}", work.id()) };
        Outcome::Landed(format!("landed{from} {place}, {how}"), verified_tree)
    }

    fn conflict(&self, files: &[PathBuf], tip: &str, marked: String) -> Result<Outcome> {
        let onto = &self.land.onto;
        let listed: String = files.iter().take(200).map(|file| format!("\n- {}", file.display())).collect();
        let text = format!(
            "Your change could not be landed: it conflicts with what the branch {onto} has got meanwhile. The files here \
             are now that branch with your change merged in. Settle the conflicts in these, keeping what both sides \
             meant, and leave no conflict markers. One that has none was deleted on one side, or is binary.\n{listed}"
        );
        let fault = Fault::new(Reason::Conflict, format!("it conflicts with {onto} in {}", text::paths(files)));
        self.rejection(fault, text, tip, marked)
    }

    fn rejection(&self, fault: Fault, text: String, tip: &str, files: String) -> Result<Outcome> {
        let count = self.git().differing(tip, &files)?.len() as u32;
        Ok(Outcome::Rejected(Rejection {
            fault,
            text,
            files: Change { from: tip.to_owned(), to: files, files: count },
        }))
    }

    /// Returns why `commit` did not pass, and what to tell its agent unless that could not help.
    fn check(
        &mut self,
        checks: &[Check],
        worktrees: &Worktrees,
        commit: &str,
    ) -> Result<Option<(Fault, Option<String>)>> {
        if checks.is_empty() {
            return Ok(None);
        }
        let mut tree = LandingTree::show(self.tree, commit, site::here(&self.context.home)?)?;
        let failure = self.run_checks(&mut tree, checks, worktrees)?;
        tree.leave()?;
        Ok(failure)
    }

    fn run_checks(
        &mut self,
        tree: &mut LandingTree,
        checks: &[Check],
        worktrees: &Worktrees,
    ) -> Result<Option<(Fault, Option<String>)>> {
        let shell =
            Shell { context: self.context, worktrees, grace: self.plan.limits.stop_grace, confined: self.confined };
        if let Some(script) = &worktrees.setup {
            let set_up = Check { script: script.clone(), timeout: Some(worktrees.setup_timeout), ..Check::default() };
            if let Err(Failure { cause, .. }) = tree.set_up(|top| shell.run(&set_up, top, self.log))? {
                let error = format!("the worktree's set-up (`{}`) {cause}", text::gist(script, 200));
                return Ok(Some((Fault::new(Reason::Exit, error), None)));
            }
            if let edits @ [_, ..] = &tree.undo_edits()?[..] {
                self.say(format_args!(
                    "the set-up's changes to {} are undone, since they would not land",
                    text::paths(edits)
                ));
            }
        }
        let onto = &self.land.onto;
        for check in checks {
            self.say(format_args!("checking with `{}`", text::gist(&check.script, 200)));
            let Failure { cause, printed } = match shell.run(check, tree.path(), self.log)? {
                Err(failure) => failure,
                Ok(()) => match &tree.edited()?[..] {
                    [] => continue,
                    edited => Failure {
                        cause: format!("changed {}, so it did not pass on the files as merged", text::paths(edited)),
                        printed: String::new(),
                    },
                },
            };
            let text = format!(
                "Your change could not be landed. The files here are now the branch {onto} with your change merged in, \
                 and there the check `{}` {cause}. Fix the cause, keeping what the branch's other changes meant. \
                 It printed:\n\n{printed}",
                check.script
            );
            let error = format!("merged with {onto}, its check (`{}`) {cause}", text::gist(&check.script, 200));
            let secrets = self.context.secrets(&self.context.settings().unwrap_or_default());
            return Ok(Some((Fault::new(Reason::Verify, error), Some(secrets.hide(&text)))));
        }
        Ok(None)
    }
}

/// An agent that was sent back may have thrown the change away, and then it has not landed.
fn nothing_new(source: &Source, work: &RunDir, line: String) -> Outcome {
    if work.id() == source.run.id() {
        return Outcome::Landed(line, None);
    }
    let error = format!("it went back to its agent, which kept none of it; `cohort result {}` may say why", work.id());
    Outcome::LeftOut(Fault::new(Reason::Conflict, error))
}

fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

/// The rounds hold nothing that is still wanted, whether or not they led anywhere.
fn mark_landed(source: &Source, rounds: &[RunDir]) -> Result<()> {
    for round in rounds {
        changes::all(round)?.mark_applied()?;
    }
    Ok(source.changes.mark_applied()?)
}
