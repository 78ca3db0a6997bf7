//! Gathers what the state of a piece of work depends on. `judge::work` says what follows from it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;

use crate::engine::{Engine, TaskRun};
use crate::judge::work::{self, Capabilities, Checked, Evidence};
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::plan::{Parent, Plan};
use crate::model::span::{self, Change};
use crate::model::text;
use crate::model::work::{Concern, ConcernKind, Ends, Landed, WorkRecord, WorkStatus};
use crate::ops::Context;
use crate::runtime;
use crate::store::{HeldCheck, RunDir, StoredWork};
use crate::worktree::{Git, Lookups};

/// How many characters of an answer or a script a concern shows.
const SHOWN: usize = 300;
/// So many runs' facts are in memory at a time.
const AT_ONCE: usize = 256;

pub struct Inspected {
    pub status: WorkStatus,
    /// See [`is_task`].
    pub is_task: bool,
}

/// What git has said during one look, for each checkout.
struct Repositories<'a> {
    context: &'a Context,
    known: HashMap<PathBuf, Lookups<'a>>,
}

impl<'a> Repositories<'a> {
    fn new(context: &'a Context) -> Repositories<'a> {
        Repositories { context, known: HashMap::new() }
    }

    fn of(&mut self, plan: &Plan) -> Option<&mut Lookups<'a>> {
        let git = git_of(self.context, plan)?;
        Some(self.known.entry(git.dir().to_owned()).or_insert_with(|| Lookups::new(git)))
    }

    fn prefetch<'e>(&mut self, heads: impl Iterator<Item = (&'e StoredWork, &'e Engine)>) {
        let mut questions: HashMap<_, (&Plan, Vec<(String, Change)>)> = HashMap::new();
        for (stored, engine) in heads {
            let plan = engine.plan();
            let Some(trees) = &plan.worktrees else { continue };
            let units = engine.complete_units();
            let is_moot = is_decided(stored, engine.state(), &span::ends(&units));
            let own = &mut questions.entry(&trees.checkout).or_insert((plan, Vec::new())).1;
            for change in span::all(&units) {
                // Comparing old work with today's branch is the costly part.
                let tip = if is_moot { change.from.clone() } else { own_branch(plan) };
                own.push((tip, change));
            }
        }
        for (plan, questions) in questions.into_values() {
            // What this leaves unanswered is asked by itself.
            let _ = self.of(plan).map(|git| git.prefetch(&questions));
        }
    }
}

/// Every piece of work that may need a person, however old: what is marked open, and that of the active runs.
pub fn open(context: &Context) -> Result<Vec<StoredWork>> {
    context.check_home()?;
    let home = &context.home;
    // In this order, a run that ends in between is seen by one of the two.
    let mut ids: BTreeSet<RunId> = home.active()?.iter().map(|id| home.run(id).work_id(None)).collect();
    ids.extend(home.open_work()?);
    Ok(ids.iter().filter_map(|id| home.work(id).ok()).collect())
}

/// `None` for work that has no worktree, or no run left that can be read.
pub fn status(context: &Context, stored: &StoredWork) -> Option<WorkStatus> {
    inspect(context, &[stored]).pop().flatten().map(|found| found.status)
}

/// The concerns about what `run` has done, whatever has become of its work since.
pub fn own_concerns(context: &Context, run: &RunDir) -> Result<Vec<Concern>> {
    let Some(head) = Head::of(run.clone()) else { return Ok(Vec::new()) };
    let mut stored = run.work()?;
    let record = &mut stored.record;
    record.landings.clear();
    record.left_out = None;
    record.dismissal = None;
    if let Some(proposal) = &mut record.proposal {
        proposal.is_published = false;
        proposal.is_merged = false;
    }
    let evidence = Evidence { is_applied: false, ..evidence(&mut Repositories::new(context), &stored, &head) };
    let mut concerns = work::status(&stored.record, &evidence).concerns;
    // The complete steps of a failed run can be proposed too.
    concerns.extend(if head.state == State::Complete { Vec::new() } else { head.engine.concerns_for_review() });
    Ok(concerns)
}

/// As [`status`] for each, with a few git commands for all of them.
pub fn inspect(context: &Context, all: &[&StoredWork]) -> Vec<Option<Inspected>> {
    let mut repositories = Repositories::new(context);
    let mut found = Vec::new();
    for some in all.chunks(AT_ONCE) {
        let heads: Vec<Option<Head>> = some.iter().map(|stored| Head::load(stored)).collect();
        let loaded = some.iter().zip(&heads).filter_map(|(stored, head)| Some((*stored, &head.as_ref()?.engine)));
        repositories.prefetch(loaded);
        found.extend(some.iter().zip(heads).map(|(stored, head)| match head {
            Some(head) => {
                let stored = without_undone_landings(&mut repositories, stored, head.engine.plan());
                let status = work::status(&stored.record, &evidence(&mut repositories, &stored, &head));
                Some(Inspected { status, is_task: is_task(&head.engine) })
            }
            None => left_by_removed_head(stored),
        }));
    }
    found
}

/// The user may have amended a commit, or reset or deleted the branch since.
fn without_undone_landings(repositories: &mut Repositories, stored: &StoredWork, plan: &Plan) -> StoredWork {
    let mut stored = stored.clone();
    if let Some(git) = repositories.of(plan) {
        let as_now = |landed: &Landed| Some(Landed { commit: git.commit_of(landed)?, ..landed.clone() });
        stored.record.landings = stored.record.landings.iter().filter_map(as_now).collect();
    }
    stored
}

struct Head {
    run: RunDir,
    state: State,
    engine: Engine,
}

impl Head {
    fn load(stored: &StoredWork) -> Option<Head> {
        Head::of(stored.head_run()?)
    }

    fn of(run: RunDir) -> Option<Head> {
        let state = run.state()?;
        let engine =
            run.load().ok().filter(|engine| engine.plan().workflow.has_trees() && !engine.plan().is_baseline)?;
        Some(Head { run, state, engine })
    }
}

fn left_by_removed_head(stored: &StoredWork) -> Option<Inspected> {
    let head = stored.head().filter(|head| !stored.run(*head).exists())?;
    let status = stored.record.runs[head].removed.as_ref()?.status.clone()?;
    Some(Inspected { status: WorkStatus { actions: Vec::new(), ..*status }, is_task: false })
}

/// Whether somebody is waiting for what a run with a worktree does: it has changed files, or was asked to.
///
/// What a step has started and has changed nothing is that step's to look after.
pub fn is_task(engine: &Engine) -> bool {
    let plan = engine.plan();
    let is_for_a_step = plan.work.first.is_none() && matches!(plan.parent, Some(Parent::Run { .. }));
    let was_asked = |task: &TaskRun| match task.spec.agent() {
        Some(agent) => agent.may_edit(),
        None => !plan.workflow.task.is_empty(),
    };
    engine.saved_commits().next().is_some()
        || !is_for_a_step && engine.tasks().any(|task| task.tree().is_some() && was_asked(task))
}

/// The checks that the changes of the run's complete steps must pass.
pub fn checks(run: &RunDir, engine: &Engine) -> Vec<HeldCheck> {
    let units = engine.complete_units();
    run.checks(engine, &units.iter().flat_map(|unit| &unit.step_ends).collect::<HashSet<_>>())
}

/// Whether its complete steps have left every file as they found it.
pub fn is_empty(context: &Context, record: &WorkRecord, engine: &Engine) -> bool {
    has_changed_nothing(&mut Repositories::new(context), record, engine)
}

fn has_changed_nothing(repositories: &mut Repositories, record: &WorkRecord, engine: &Engine) -> bool {
    let spans = span::all(&engine.complete_units());
    spans.is_empty()
        || !record.was_delivered()
            && repositories.of(engine.plan()).is_none_or(|git| git.are_nil(&spans).unwrap_or(false))
}

/// What a run's checks say of its last files. Several trees were never checked together.
fn checked_in(repositories: &mut Repositories, run: &RunDir, engine: &Engine) -> Checked {
    let context = repositories.context;
    let checks = checks(run, engine);
    let last_files = match &span::ends(&engine.complete_units())[..] {
        [only] if !checks.is_empty() => repositories.of(engine.plan()).and_then(|git| git.tree_of(only)),
        _ => None,
    };
    let task = |held: &HeldCheck| held.step.as_ref().and_then(|step| engine.task(step));
    let script = |held: &HeldCheck| shown(context, engine, &held.check.script);
    let has_failed = |held: &&HeldCheck| task(held).is_some_and(TaskRun::check_failed);
    let has_passed =
        |held: &&HeldCheck| last_files.is_some() && task(held).and_then(TaskRun::verified_tree) == last_files.as_ref();
    let edits = |held: &HeldCheck| task(held)?.check_concerns().find(|concern| concern.kind == ConcernKind::Outdated);
    let unrun = engine.plan().project.verify.as_ref().filter(|_| !checks.iter().any(|held| held.check.is_project));
    match (checks.iter().find(has_failed), checks.iter().find(|held| !has_passed(held))) {
        (Some(failed), _) => Checked::Failed(script(failed)),
        (None, Some(held)) if let Some(concern) = edits(held) => Checked::Edited(concern.clone()),
        (None, Some(outdated)) => Checked::Outdated(script(outdated)),
        (None, None) if let Some(script) = unrun => Checked::Outdated(shown(context, engine, script)),
        (None, None) if checks.is_empty() => Checked::NoCheck,
        (None, None) => {
            run.unsaved_in_check(engine, |step| !engine.is_alternative(step)).map_or(Checked::Passed, Checked::Edited)
        }
    }
}

/// Whether the answers of git are moot.
fn is_decided(stored: &StoredWork, state: State, ends: &Ends) -> bool {
    let has_landed = state == State::Complete && stored.record.landings.iter().any(|landed| landed.ends == *ends);
    !state.has_ended() || stored.record.dismissal.is_some() || has_landed
}

fn evidence(repositories: &mut Repositories, stored: &StoredWork, head: &Head) -> Evidence {
    let &Head { ref run, state, ref engine } = head;
    let context = repositories.context;
    let plan = engine.plan();
    let mut ends = span::ends(&engine.complete_units());
    let is_decided = is_decided(stored, state, &ends);
    if !is_decided && has_changed_nothing(repositories, &stored.record, engine) {
        ends.clear();
    }
    let is_complete = state == State::Complete;
    let error = || run.status().and_then(|status| status.cause.error).unwrap_or_else(|| format!("it is {state}"));
    let unfinished = || match engine.unfinished_steps(None) {
        Some(steps) => Some(format!("{steps} did not complete")),
        None if stored.record.proposal.as_ref().is_some_and(|proposal| proposal.ends == ends) => None,
        None => plan.work.repairs.as_ref().map(|_| "it is a repair that no landing has accepted yet".into()),
    };
    let answer = || run.answer(plan).map(|answer| shown(context, engine, &answer)).filter(|answer| !answer.is_empty());
    Evidence {
        id: stored.id.clone(),
        task: plan.first_task().cloned(),
        head: run.id().clone(),
        follower: plan.work.follower.clone(),
        state,
        error: matches!(state, State::Failed | State::Cancelled).then(error),
        blocked_by: engine.blocked_by().filter(|_| state == State::Paused).map(|fault| fault.error.clone()),
        has_changes: engine.saved_commits().next().is_some(),
        is_applied: !is_decided && is_applied(repositories, &stored.record, head),
        checked: if is_complete { checked_in(repositories, run, engine) } else { Checked::NoCheck },
        for_review: if is_complete { engine.concerns_for_review() } else { Vec::new() },
        unfinished: if is_complete { plan.work.unfinished.clone().or_else(unfinished) } else { None },
        answer: if is_complete && ends.is_empty() { answer() } else { None },
        capabilities: capabilities(stored, engine),
        ends,
    }
}

/// For a run that did not complete, that takes the changes of its unfinished steps too.
fn is_applied(repositories: &mut Repositories, record: &WorkRecord, Head { run, state, engine }: &Head) -> bool {
    let is_complete = *state == State::Complete;
    let units = if is_complete { engine.complete_units() } else { engine.units(|_| true) };
    if units.is_empty() {
        return is_complete && engine.has_merged_into_checkout();
    }
    if units.iter().all(|unit| run.is_applied(unit)) {
        return true;
    }
    let plan = engine.plan();
    let Some((git, trees)) = repositories.of(plan).zip(plan.worktrees.as_ref()) else { return false };
    let tip = own_branch(plan);
    let proposal = record.proposal.as_ref().filter(|proposal| proposal.ends == span::ends(&units));
    if proposal.and_then(|proposal| proposal.as_edited.clone()).is_some_and(|edited| git.has_whole(&tip, &[edited])) {
        return true;
    }
    let mut has = |earlier: &[Change]| {
        Ok::<_, Infallible>(
            record.landings.iter().any(|landed| landed.ends_with(earlier)) || git.has_whole(&tip, earlier),
        )
    };
    let new: Vec<Change> = units.iter().flat_map(|unit| unit.new_to(&mut has)).flatten().collect();
    // A continuation may have added nothing to what the branch has.
    let has_changed = git.are_nil(&new) == Some(false) || git.are_nil(&span::all(&units)) == Some(false);
    has_changed
        && git.has_whole(&tip, &new)
        && git.has_gained(&tip, plan.recorded_as(), &trees.base, &new).unwrap_or(false)
}

/// Where a person may have merged the work by hand. Another branch may have the same change, and this one still lack it.
fn own_branch(plan: &Plan) -> String {
    plan.work.branch.as_ref().map_or("HEAD".into(), |name| format!("refs/heads/{name}"))
}

fn capabilities(stored: &StoredWork, engine: &Engine) -> Capabilities {
    let plan = engine.plan();
    let can_go_on = |task: &&TaskRun| {
        let cli = task.spec.runtime().and_then(|name| engine.runtimes().get(name)).and_then(runtime::driven);
        let has_begun = task.started_at().is_some() || task.session().is_some();
        task.spec.agent().is_some() && !task.is_reviewer && has_begun && cli.is_some_and(|cli| !cli.traits().is_acp())
    };
    Capabilities {
        has_question: engine.questions().next().is_some(),
        has_gate: engine.approvals().next().is_some(),
        has_listener: engine.tasks().any(|task| engine.can_hear(task)),
        has_conversation: engine.tasks().any(|task| can_go_on(&task)),
        has_author: engine.author().filter(can_go_on).is_some(),
        has_source: plan.source.is_some(),
        has_failed_a_check: engine.has_failed_a_check(),
        has_failed_step: engine.unfinished_steps(None).is_some(),
        may_resume: stored.obstacle_to_resume(&plan.run_id).is_none(),
    }
}

/// In the checkout, which has the merge drivers, unless that is gone.
fn git_of<'a>(context: &'a Context, plan: &Plan) -> Option<Git<'a>> {
    let trees = plan.worktrees.as_ref()?;
    Some(Git::in_checkout(&context.environ, trees))
}

/// A run of an earlier release has stored no secrets, so the caller's are hidden too.
fn shown(context: &Context, engine: &Engine, words: &str) -> String {
    let secrets = engine.secrets().and(&context.secrets(&context.settings().unwrap_or_default()));
    text::printable(&secrets.gist(words, SHOWN))
}
