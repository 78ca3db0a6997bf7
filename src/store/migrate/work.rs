//! Gives the runs of formats 1 and 2 their pieces of work, once for a state directory.
//!
//! Those formats tied runs together through marks in the earlier run: `superseded`, `handed-on`, `landing-*.json` and
//! `proposal.json`. The import turns the marks into records, and leaves in each later run a `work.json` with what a
//! plan of today would carry. The records are built in `work.new`, whose rename commits the import.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::PathBuf;

use runner::{crash, durable, sync};
use serde::Deserialize;

use crate::engine::Engine;
use crate::model::id::RunId;
use crate::model::outcome::Reason;
use crate::model::plan::Plan;
use crate::model::span;
use crate::model::task::Task;
use crate::model::work::{Concern, ConcernKind, Ends, Landed, LeftOut, Member, Proposal, Role, Work, WorkRecord};
use crate::store::work::Versioned;
use crate::store::{Home, RunDir, work_of_rerun};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldLanding {
    commit: String,
    verified_tree: Option<String>,
}

#[derive(Deserialize)]
struct OldProposal {
    branch: String,
    work: String,
}

fn work_file(run: &RunDir) -> PathBuf {
    run.path().join("work.json")
}

/// What the import has left for the old `plan` of `run`.
pub fn imported(run: &RunDir, plan: &Plan) -> Work {
    durable::read_json(&work_file(run)).unwrap_or_else(|_| {
        let below = plan.source.as_ref().and_then(|source| source.stacked_on.as_ref());
        Work { stacked_on: Vec::from_iter(below.map(|id| run.home().run(id).work_id(None))), ..Work::default() }
    })
}

impl Home {
    pub fn import_work(&self) -> io::Result<()> {
        if self.work_dir().exists() {
            return Ok(());
        }
        let _lock = self.lock_queue()?;
        if self.work_dir().exists() {
            return Ok(());
        }
        let draft = self.root.join("work.new");
        durable::remove_tree(&draft)?;
        durable::make_dirs(&draft.join("open"))?;
        let mut import = Import::default();
        for run in self.runs_with_work()? {
            match run.load() {
                Ok(engine) if engine.plan().workflow.is_landing() => import.add_left_out(&run, engine.plan()),
                Ok(engine) => import.add(&run, &engine)?,
                Err(_) => {}
            }
        }
        for (id, record) in import.records.iter().filter(|(id, record)| **record != WorkRecord::of_first_run(id)) {
            let file = draft.join(format!("{id}.json"));
            durable::write(&file, &serde_json::to_vec(&Versioned::current(record))?)?;
            import.written.push(file);
        }
        import.open.iter().try_for_each(|id| durable::create(&draft.join("open").join(id.as_str())).map(drop))?;
        import.written.extend([draft.join("open"), draft.clone()]);
        sync::these(&import.written)?;
        crash::around("migrate.work", || fs::rename(&draft, self.work_dir()))?;
        durable::sync(&self.root)
    }

    /// The runs that have a worktree, go on from another or land some, oldest first.
    fn runs_with_work(&self) -> io::Result<Vec<RunDir>> {
        let mut runs = Vec::new();
        for run in self.all_runs()?.iter().map(|id| self.run(id)) {
            let Ok(plan) = run.plan() else { continue };
            let is_successor = plan.continues.is_some() || plan.rerun_of.is_some();
            if plan.workflow.has_trees() || plan.workflow.is_landing() || is_successor {
                runs.push((plan.submitted, run));
            }
        }
        runs.sort_by_key(|(submitted, _)| *submitted);
        Ok(runs.into_iter().map(|(_, run)| run).collect())
    }
}

#[derive(Default)]
struct Import {
    records: HashMap<RunId, WorkRecord>,
    /// The work and the ends of each run that has been added.
    runs: HashMap<RunId, (RunId, Ends)>,
    open: BTreeSet<RunId>,
    written: Vec<PathBuf>,
}

impl Import {
    fn add(&mut self, run: &RunDir, engine: &Engine) -> io::Result<()> {
        let plan = engine.plan();
        let earlier = plan.continues.as_ref().or(plan.rerun_of.as_ref()).map(|id| run.home().run(id));
        let id = match earlier.and_then(|earlier| Some((earlier.load().ok()?, earlier))) {
            Some((before, earlier)) => self.add_successor(run, engine, &earlier, &before)?,
            None => plan.work_id().clone(),
        };
        if plan.workflow.has_trees() {
            self.open.insert(id.clone());
        }
        let record = self.records.entry(id.clone()).or_insert_with(|| WorkRecord::of_first_run(&id));
        let units = engine.complete_units();
        let ends = span::ends(&units);
        self.runs.insert(run.id().clone(), (id, ends.clone()));
        // A commit was offered before the branch moved, and the steps were marked after that.
        let is_marked = !units.is_empty() && units.iter().all(|unit| run.is_applied(unit));
        for name in durable::names(run.path())?.iter().filter(|name| is_marked && name.starts_with("landing-")) {
            if let Ok(OldLanding { commit, verified_tree }) = durable::read_json(&run.path().join(name)) {
                record.landings.push(Landed {
                    tick: None,
                    branch: None,
                    hook_edits: None,
                    ends: ends.clone(),
                    commit,
                    verified: verified_tree.is_some(),
                });
            }
        }
        if let Ok(OldProposal { branch, work }) = durable::read_json(&run.path().join("proposal.json")) {
            record.proposal = Some(Proposal {
                earlier: None,
                from_request: None,
                base: None,
                start: None,
                unchecked_tip: None,
                is_merged: false,
                merged_ends: Vec::new(),
                hook_edits: Vec::new(),
                as_edited: None,
                commit: None,
                ends,
                branch,
                tree: work,
                url: None,
                is_published: false,
            });
        }
        Ok(())
    }

    /// Only the `landing` itself knew what it had left out. It took the latest run of each piece of work.
    fn add_left_out(&mut self, landing: &RunDir, plan: &Plan) {
        let steps = landing.status().map(|status| status.steps).unwrap_or_default();
        for (land, step) in plan.workflow.tasks().into_iter().filter_map(Task::land).zip(steps) {
            let kind = match step.cause.reason {
                Some(Reason::Verify) => ConcernKind::Verify,
                Some(Reason::Conflict) => ConcernKind::Conflict,
                Some(_) | None => continue,
            };
            let Some(record) = self.runs.get(&land.run).and_then(|(work, _)| self.records.get_mut(work)) else {
                continue;
            };
            let Some((_, ends)) = record.runs.last().and_then(|last| self.runs.get(&last.run)) else { continue };
            let concern = Concern::new(kind, step.cause.error.unwrap_or_default());
            record.left_out = Some(LeftOut { ends: ends.clone(), concern, task_change: None });
        }
    }

    /// Returns the id of the work that `run` belongs to, which is that of `earlier` unless it branched off from that.
    fn add_successor(&mut self, run: &RunDir, engine: &Engine, earlier: &RunDir, before: &Engine) -> io::Result<RunId> {
        let saved: BTreeSet<&String> = before.saved_commits().collect();
        let handed_on: BTreeSet<String> = durable::read_json(&earlier.path().join("handed-on")).unwrap_or_default();
        let own = engine.saved_commits().filter(|commit| saved.contains(commit)).cloned();
        let mut member = Member::new(run.id().clone(), Role::Rerun);
        member.from = Some(earlier.id().clone());
        member.inherits = own.collect();
        let mut work = work_of_rerun(before.plan(), before.spent());
        let is_latest = fs::read_to_string(earlier.path().join("superseded")).is_ok_and(|id| id == run.id().as_str());
        if engine.plan().continues.is_some() {
            member.role = Role::Continuation;
            member.inherits.extend(handed_on.into_iter().filter(|_| is_latest));
            let own_check = engine.tasks().next().and_then(|task| task.spec.options.verify.as_ref());
            let all = earlier.checks(before, &saved.iter().copied().collect()).into_iter().map(|held| held.check);
            let checks = all.filter(|check| Some(&check.script) != own_check).collect();
            let (carried, inputs) = earlier.work_of_continuation(before, None, checks);
            work = Work { unfinished: None, ..carried };
            work.checks.iter_mut().for_each(|check| check.move_paths(&earlier.chain_dir(), &run.chain_dir()));
            run.copy_inputs(&inputs)?;
            self.written.extend(Some(run.path().join("checks")).filter(|_| !inputs.is_empty()));
        }
        let first = before.plan().work_id();
        let id = if is_latest || !engine.has_own_changes(&member.inherits) {
            let record = self.records.entry(first.clone()).or_insert_with(|| WorkRecord::of_first_run(first));
            let place = if is_latest { record.runs.len() } else { 0 };
            record.runs.insert(place, member);
            first.clone()
        } else {
            work.first = None;
            run.id().clone()
        };
        crash::around("migrate.successor", || durable::replace_json(&work_file(run), &work))?;
        Ok(id)
    }
}
