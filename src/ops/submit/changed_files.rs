//! Finds out which files have changed since a run, other than by that run itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use runner::durable;

use super::worktrees;
use crate::catalog::chain;
use crate::engine::Engine;
use crate::judge::staleness::{self, Author, Command, Evidence};
use crate::model::Millis;
use crate::model::error::Result;
use crate::model::id::{JobId, StepId};
use crate::model::plan::Plan;
use crate::model::survey::{CommandRecord, Edit, Survey, SurveyLog};
use crate::ops::Context;
use crate::store::{self, RunDir};
use crate::supervisor::confine;
use crate::worktree::Git;
use crate::worktree::survey::{self, Surveyor};

pub struct ChangedFiles {
    pub commands: Vec<Command>,
    pub evidence: Evidence,
    /// For a run with worktrees or a `{diff}`, the files in which those would now differ. `None` if that is not known.
    pub in_checkout: Option<BTreeSet<PathBuf>>,
    /// Nothing is known of the files of a command that began before this.
    pub unknown_until: Millis,
    /// Whether nothing is known of the files of the steps that the run itself had reused.
    pub lacks_reused: bool,
    /// The named folders that had too many files to survey.
    pub unlisted: BTreeSet<PathBuf>,
    definition_files: HashSet<PathBuf>,
}

impl ChangedFiles {
    /// `new` is the plan of the rerun, which was compiled from `definition_files`.
    pub fn find(
        context: &Context,
        run: &RunDir,
        old: &Engine,
        new: &Plan,
        definition_files: &[PathBuf],
    ) -> Result<Self> {
        let mut log = run.survey_log();
        let mut commands = run.commands(old, &context.environ);
        for command in &mut commands {
            let record = log.records(command.part).remove(&command.step);
            command.record = record.filter(|record| command.is_reused || record.began == command.began);
        }
        let mut found = ChangedFiles {
            commands,
            unlisted: log.latest.as_ref().map(|survey| survey.unlisted.clone()).unwrap_or_default(),
            evidence: Evidence::default(),
            in_checkout: None,
            unknown_until: Millis::MAX,
            lacks_reused: !log.covers_reused,
            definition_files: definition_files.iter().filter_map(|path| path.canonicalize().ok()).collect(),
        };
        if let Some(survey) = log.latest.take() {
            with_surveyor(context, old.plan(), |surveyor| found.add_edits(surveyor, old, &survey, log))?;
        }
        let Some(CheckoutChanges { mut others, applied }) = compare_checkout(context, old, new)? else {
            return Ok(found);
        };
        found.evidence.edits.retain(|edit| !applied.contains(&edit.path));
        others.extend(found.edits_behind_trees(old));
        others.retain(|path| !found.is_definition(path));
        Ok(ChangedFiles { in_checkout: Some(others), ..found })
    }

    pub fn is_definition(&self, path: &Path) -> bool {
        let is_agent = path.ancestors().any(|dir| dir.ends_with(".cohort/agents"));
        is_agent
            || path.ends_with(".cohort/config.toml")
            || chain::identify(path).is_some()
            || self.definition_files.contains(path)
    }

    fn add_edits(&mut self, surveyor: &Surveyor, old: &Engine, survey: &Survey, mut log: SurveyLog) {
        // What has changed during a rest is known by its contents, and anything else by its time.
        let tracked = surveyor.tracked(survey);
        let mut times = Surveyor::change_times(survey, &tracked);
        times.retain(|_, at| !log.rests.iter().any(|rest| rest.contains(at)));
        let finished = self.commands.iter().filter(|command| command.began.is_some());
        let named: BTreeSet<&PathBuf> = finished.flat_map(|command| &command.files.named).collect();
        let new = named.into_iter().filter(|path| !survey.files.contains_key(*path) && survey::is_plain_file(path));
        times.extend(new.filter_map(|path| Some((path.clone(), survey::change_time(path)?))));
        // The supervisor writes these once their steps have ended.
        for copy in old.tasks().filter_map(|task| task.last_attempt()?.1.saved_to.as_ref()) {
            times.remove(copy);
        }

        log.end_rest(survey, surveyor.compare(survey, &staleness::patterns(&self.commands)), Millis::MAX);
        self.unknown_until = log.unknown_until;
        self.evidence =
            Evidence { edits: log.edits, folders: survey.folders.keys().cloned().collect(), ..Evidence::default() };
        let writers = old.writers();
        let checkout = old.plan().worktrees.as_ref().map(|trees| &trees.checkout);
        for (path, at) in times.into_iter().filter(|(_, at)| *at > old.plan().submitted_at()) {
            let is_in_checkout = checkout.is_some_and(|top| path.starts_with(top));
            let edit = Edit { path, at };
            match staleness::author(&edit, is_in_checkout, &writers, &self.commands) {
                Author::Other => self.evidence.edits.push(edit),
                Author::Unclear if !is_compiled(&edit.path) => {
                    // A missing file has only the time of its folder, which any new file there changes.
                    if tracked.contains(&edit.path) && edit.path.is_file() && !self.is_definition(&edit.path) {
                        self.evidence.unclear_sources.push(edit.clone());
                    }
                    self.evidence.unclear.push(edit);
                }
                Author::Unclear | Author::Run => {}
            }
        }
    }

    /// The files that others changed in the checkout after the run's first worktree was made. Comparing commits misses
    /// them, since a run with steps in the checkout records a commit of it at its end.
    fn edits_behind_trees(&self, old: &Engine) -> Vec<PathBuf> {
        let checkout = old.plan().worktrees.as_ref().map(|trees| &trees.checkout);
        let checkout = checkout.filter(|top| self.evidence.folders.contains(top));
        let first = old.tasks().filter(|task| task.tree().is_some()).filter_map(|task| task.started_at()).min();
        let Some((checkout, first)) = checkout.zip(first) else { return Vec::new() };
        let later = self.evidence.edits.iter().filter(|edit| edit.at > first && edit.path.starts_with(checkout));
        later.map(|edit| edit.path.clone()).collect()
    }
}

/// The log that a rerun of `old` starts with, against which later changes are found for the `reused` steps. Those that
/// may be stale stay so, since they have not seen today's files.
pub fn first_survey(
    context: &Context,
    old: &Engine,
    commands: &[Command],
    reused: &BTreeMap<StepId, JobId>,
    is_doubted: impl Fn(&StepId) -> bool,
) -> Result<Option<SurveyLog>> {
    let Some(scope) = store::survey_scope(old, commands, &context.environ) else { return Ok(None) };
    let survey = with_surveyor(context, old.plan(), |surveyor| surveyor.take(&scope))?;
    let mut log = SurveyLog { latest: Some(survey), covers_reused: true, ..SurveyLog::default() };
    let new_ids: BTreeMap<&StepId, &StepId> = reused.iter().map(|(step, job)| (&job.step, step)).collect();
    for command in commands {
        let Some(&step) = new_ids.get(&command.step) else { continue };
        let record = CommandRecord {
            variables: command.variables.clone(),
            is_doubted: is_doubted(step),
            ..command.record.clone().unwrap_or_default()
        };
        log.records(command.part).insert(step.clone(), record);
    }
    Ok(Some(log))
}

fn with_surveyor<T>(context: &Context, plan: &Plan, work: impl FnOnce(&Surveyor) -> T) -> io::Result<T> {
    // A confined step may have written in the checkout.
    let environ = confine::guarded(plan, &context.home, context.environ.clone())?;
    Ok(work(&Surveyor { environ: &environ, state: context.home.root(), confinement: plan.confinement.as_ref() }))
}

/// Whether the file is a compiled program. Nobody edits one, so the command that was at work has built it.
fn is_compiled(path: &Path) -> bool {
    /// ELF, and Mach-O for one processor and for several.
    const MAGIC_NUMBERS: [&[u8; 4]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
    let mut start = [0; 4];
    durable::open_plain(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && MAGIC_NUMBERS.contains(&&start)
}

#[derive(Default)]
struct CheckoutChanges {
    /// The files that are now as one of the run's worktrees left them, as after `apply` or `land`.
    applied: BTreeSet<PathBuf>,
    others: BTreeSet<PathBuf>,
}

/// Compares the commit that the new run's worktrees would start from with the checkout as the old run last knew it.
fn compare_checkout(context: &Context, old: &Engine, new: &Plan) -> Result<Option<CheckoutChanges>> {
    let Some((before, now)) = old.plan().worktrees.as_ref().zip(new.worktrees.as_ref()) else {
        return Ok(Some(CheckoutChanges::default()));
    };
    if new.source.as_ref().is_some_and(|source| source.base.is_some()) {
        let files = Git::in_repository(&context.environ, &now.git_dir).differing(&before.base, &now.base).ok();
        let others = files.map(|files| files.iter().map(|path| now.checkout.join(path)).collect());
        return Ok(others.map(|others| CheckoutChanges { others, ..CheckoutChanges::default() }));
    }
    // A run that only reads `{diff}` has no base.
    let present = match new.workflow.has_trees() {
        true => now.base.clone(),
        false => worktrees::snapshot(context, new, now, new.recorded_as())?,
    };
    let git = Git::in_repository(&context.environ, &now.git_dir);
    let differing = |commit: &String| -> Option<BTreeSet<PathBuf>> {
        Some(git.differing(commit, &present).ok()?.iter().map(|path| now.checkout.join(path)).collect())
    };
    let known = old.known_checkout().filter(|_| before.git_dir == now.git_dir);
    let Some(mut others) = known.and_then(differing) else { return Ok(None) };
    let mut applied = BTreeSet::new();
    for (_, tree) in old.trees().filter(|(_, tree)| tree.merged.is_none()) {
        for (_, change) in tree.changes.iter().rev() {
            if others.is_empty() {
                break;
            }
            let own = git.differing(&change.from, &change.to).unwrap_or_default();
            let Some(unlike) = differing(&change.to) else { continue };
            let own = own.iter().map(|path| now.checkout.join(path));
            applied.extend(own.filter(|path| !unlike.contains(path) && others.remove(path)));
        }
    }
    Ok(Some(CheckoutChanges { applied, others }))
}
