//! Takes the commits that `apply --branch` and `pr` have made through the commit hooks and the checks.
//!
//! A landing does that, so that hooks and checks run one way for every command. It moves no branch: the command waits
//! for it, and does so itself.

use runner::crash;

use crate::engine::Engine;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::hint::{Hint, Verb, hint};
use crate::model::hooks::{CommitOptions, Refusal};
use crate::model::id::{RunId, StepId};
use crate::model::land::{Checks, Land, LandOutcome, PreparedCommits};
use crate::model::option::SpecOption;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::{Plan, Worktrees};
use crate::model::span::Change;
use crate::model::spec::{self, CompiledWorkflow, Origin, RunSpec, Target, Tasks};
use crate::model::status::WorktreeStatus;
use crate::model::task::{self, Call, Task};
use crate::ops::deliver::branch;
use crate::ops::deliver::changes::Changes;
use crate::ops::query::wait::{self, Until};
use crate::ops::submit::{self, worktrees};
use crate::ops::{Context, Defaults};
use crate::store::{self, RunDir};
use crate::worktree::branch::Line;
use crate::worktree::{Git, checkout, hooks, ref_lock};

/// How much of the end of each of a failed job's logs an error shows.
const LOG_SHOWN: u64 = 2 << 10;

#[derive(Clone, Default)]
pub struct Options<'a> {
    pub commits: CommitOptions,
    /// How often the work may go back to its agent.
    pub retries: u32,
    /// It is told of each landing that the command is about to wait for.
    pub on_start: Option<&'a dyn Fn(&RunId)>,
}

impl Options<'_> {
    pub fn after_repair(&self) -> Self {
        Options { retries: self.retries.saturating_sub(1), ..self.clone() }
    }
}

pub struct Request<'a> {
    pub run: &'a RunDir,
    pub changes: &'a Changes,
    /// The commits of the work alone, from where it started.
    pub work: &'a Line<'a>,
    /// Present if the branch exists.
    pub update: Option<Update>,
    /// The commit whose tests are the old ones, if the update has a later one of the base than the work started on.
    pub tests_from: Option<String>,
    pub branch: &'a str,
    pub message: &'a str,
    pub checks: Checks,
    /// What to advise if a check fails, in place of the usual.
    pub if_failed: Option<Hint>,
}

/// How a branch that exists is to move. Both commits are the same if it lacks nothing.
pub struct Update {
    pub from: String,
    pub to: String,
}

pub enum Ending {
    Accepted(Accepted),
    /// The work went back to its agent, and this run has it now.
    Repaired(RunDir),
}

#[derive(Default)]
pub struct Accepted {
    /// The last commit, as the hooks have left it.
    pub commit: String,
    pub hook_edits: Option<Change>,
    /// The lines of the checks that were to pass on it.
    pub checks: Vec<String>,
    /// Why they did not. That takes [`Checks::Report`].
    pub failure: Option<String>,
    pub notes: Vec<String>,
}

pub fn run(context: &Context, request: &Request, options: &Options) -> Result<Ending> {
    let plan = request.run.plan()?;
    let trees = repository(context, &plan)?;
    let git = Git::in_checkout(&context.environ, &trees);
    let commits = describe(&git, &plan, request)?;
    if request.checks == Checks::Skip && (options.commits.no_hooks || hooks::for_commits(&git)?.is_none()) {
        return Ok(Ending::Accepted(Accepted { commit: commits.commit, ..Accepted::default() }));
    }
    let requests = request.run.requests_filed();
    let runs = request.run.work()?.record.runs.len();
    branch::sync(context, &git)?;
    let landing = submit(context, &plan, trees, request.branch, commits, options)?;
    options.on_start.iter().for_each(|tell| tell(landing.id()));
    wait::wait(std::slice::from_ref(&landing), Until::All, None, |_| {})?;

    let ending = read(context, &landing, request)?;
    if let Ending::Accepted(accepted) = &ending {
        let id = request.run.id();
        let has_gone_on = request.run.has_request(requests + 1) || request.run.work()?.record.runs.len() > runs;
        if request.checks != Checks::Skip && has_gone_on {
            return Err(Error::new(format!("the work of the run {id} went on during its checks"))
                .hint("repeat this command when it has ended"));
        }
        if accepted.commit == request.work.start {
            return Err(Error::new(format!("the pre-commit hook undid all the changes of the run {id}")));
        }
        let reference = reference(&git, request.run, request.work, &accepted.commit)?;
        ref_lock::drop_stale(&git, &reference)?;
        crash::around("branch.accept", || git.run(&["update-ref", &reference, &accepted.commit]))?;
    }
    Ok(ending)
}

/// Whether `commit` is what a landing once made of `work`. The hooks need not make the same of it twice.
pub fn was_accepted(git: &Git, run: &RunDir, work: &Line, commit: &str) -> Result<bool> {
    Ok(git.resolve(&reference(git, run, work, commit)?)?.is_some())
}

fn reference(git: &Git, run: &RunDir, work: &Line, commit: &str) -> Result<String> {
    Ok(format!("{}accepted-{}-{commit}", WorktreeStatus::references(run.id()), git.tree_of(&work.tip)?))
}

/// With the checkout that the work was submitted from, or the caller's if that is gone.
fn repository(context: &Context, plan: &Plan) -> Result<Worktrees> {
    let own = plan.worktrees.as_ref().ok_or_else(|| Error::new(format!("the run {} used no worktree", plan.run_id)))?;
    let callers = || {
        let (top, git_dir) = checkout::locate(&Git::new(&context.environ, context.cwd.as_ref()?)).ok()?;
        (git_dir == own.git_dir).then_some(top)
    };
    let other = if own.checkout.exists() { None } else { callers() };
    Ok(worktrees::of(other.unwrap_or_else(|| own.checkout.clone()), own.git_dir.clone()))
}

fn describe(git: &Git, plan: &Plan, request: &Request) -> Result<PreparedCommits> {
    let work = request.work;
    // `--base` has made commits of the work below, and no hook has seen those either.
    let bottom = if !plan.work.stacked_on.is_empty() { git.last_on_a_branch(&work.start)? } else { work.start.clone() };
    let (base, commit) = request.update.as_ref().map_or((&bottom, &work.tip), |update| (&update.from, &update.to));
    let files = git.differing(&work.start, &work.tip)?.len() as u32;
    Ok(PreparedCommits {
        base: base.clone(),
        commit: commit.clone(),
        hooks_from: bottom.clone(),
        work: Change { from: work.start.clone(), to: work.record()?, files },
        tests_from: request.tests_from.clone(),
        units: request.changes.units.clone(),
        uncommitted: work.left_out()?,
        message: request.message.to_owned(),
        checks: request.checks,
    })
}

fn submit(
    context: &Context,
    plan: &Plan,
    trees: Worktrees,
    branch: &str,
    commits: PreparedCommits,
    options: &Options,
) -> Result<RunDir> {
    let id = &plan.run_id;
    let checkout = trees.checkout.clone();
    if !checkout.exists() {
        return Err(Error::new(format!("{} is gone, and hooks and checks need a checkout", checkout.display()))
            .hint("run this command in another checkout of the repository"));
    }
    let land = Land {
        requests: None,
        run: id.clone(),
        work: Some(plan.work_id().clone()).filter(|work| work != id),
        onto: branch.to_owned(),
        verify: None,
        // The command makes the commits of a repair, and starts another landing for those.
        retries: options.retries.min(1),
        exact: true,
        alone: true,
        only_verified: false,
        commits: options.commits.clone(),
        prepared: Some(Box::new(commits)),
        automatic: None,
    };
    let (sandbox, confinement) = plan.confined().map(|confined| (confined.sandbox, confined.confinement)).unzip();
    let step = task::Options { label: Some(id.to_string()), sandbox, continue_on_error: true, ..Default::default() };
    let steps = vec![Task { call: Call::Land(Box::new(land)), input: String::new(), options: step }.into()];
    let settings = context.settings()?;
    let defaults = Defaults::default();
    let name = format!("check {id} for {branch}");
    let compiled = CompiledWorkflow {
        workflow: context.compiler(&settings, &defaults, checkout).workflow(name, String::new(), steps, Vec::new())?,
        runtimes: Default::default(),
        worktrees: Some(trees),
        confinement,
        notes: Vec::new(),
    };
    let spec = RunSpec {
        target: Target::Compiled(Box::new(compiled)),
        tasks: Tasks::Text(String::new()),
        // Somebody is waiting for it, so it sends no notice.
        options: spec::Options { notify: Some(String::new()), no_sync_work: true, ..Default::default() },
        origin: Origin::Delivery,
    };
    Ok(submit::submit_one(context, spec)?.run)
}

/// What the `landing` has come to.
fn read(context: &Context, landing: &RunDir, request: &Request) -> Result<Ending> {
    let engine = landing.load()?;
    let progress = engine.land_run(&StepId::RUN.child(0));
    let fault = match progress.and_then(|progress| progress.outcome()) {
        Some(LandOutcome::Repaired { run }) => return Ok(Ending::Repaired(context.home.run(run))),
        Some(LandOutcome::Accepted { .. }) => None,
        Some(LandOutcome::LeftOut(fault)) => Some(fault),
        Some(LandOutcome::Landed { .. } | LandOutcome::Present { .. } | LandOutcome::Dismissed) | None => {
            let id = landing.id();
            return Err(Error::new(format!("the run {id}, which had the hooks and the checks, is {}", engine.state()))
                .hint("repeat this command"));
        }
    };
    let past_hooks = engine.last_batch().filter(|batch| batch.hooks.is_none());
    let Some(batch) = past_hooks.filter(|_| fault.is_none() || request.checks == Checks::Report) else {
        return Err(refusal(landing, &engine, request, fault));
    };
    let checks = batch.suites.iter().filter(|suite| suite.old_tests.is_none()).flat_map(|suite| &suite.checks);
    Ok(Ending::Accepted(Accepted {
        commit: batch.commit.clone(),
        hook_edits: batch.members.iter().find_map(|member| member.hook_edits.clone()),
        checks: checks.map(|check| check.script.clone()).collect(),
        failure: fault.map(|fault| fault.error.clone()),
        notes: batch.members.iter().flat_map(|member| member.notes.clone()).collect(),
    }))
}

fn refusal(landing: &RunDir, engine: &Engine, request: &Request, fault: Option<&Fault>) -> Error {
    let job = engine.land_run(&StepId::RUN.child(0)).and_then(|progress| progress.failed_job.as_ref());
    let failed = job.and_then(|job| engine.task(&job.step));
    let outcome = if request.checks == Checks::Skip { "no branch was made" } else { "nothing was pushed" };
    let mut message = format!("{outcome}: {}", fault.map_or("", |fault| &fault.error));
    // The words of a hook are in its fault.
    if let Some(job) = job.filter(|_| failed.is_some_and(|task| !task.spec.runs_hooks())) {
        message = format!("{message}\n{}", store::printed_by(&landing.attempt(job), LOG_SHOWN, engine.secrets()));
    }
    let code = failed.filter(|task| task.spec.runs_hooks()).and_then(|task| task.last_attempt()?.1.exit_code);
    let id = request.run.id();
    let command =
        if request.checks == Checks::Skip { format!("cohort apply {id} --branch") } else { format!("cohort pr {id}") };
    let send_back = hint![SpecOption::Retries, " sends it back to its agent, and "];
    let advice = match code.and_then(Refusal::from_code) {
        _ if fault.is_some_and(|fault| fault.reason == Reason::Review) => {
            hint!["look at it, and ", Verb::Approve.on(id)]
        }
        Some(Refusal::Files) => hint![send_back, format!("`{command} --no-hooks` skips the hooks")],
        Some(Refusal::Message) => hint![send_back, format!("`{command} --message TEXT` gives it another message")],
        _ if engine.last_batch().is_none_or(|batch| batch.hooks.is_some()) => {
            hint![format!("put that right and try again, or skip the hooks with `{command} --no-hooks`")]
        }
        _ if let Some(advice) = &request.if_failed => advice.clone(),
        _ => hint![send_back, format!("`{command} --draft` proposes it as it is")],
    };
    let is_check = fault.is_some_and(|fault| fault.reason == Reason::Verify);
    Error::of_kind(if is_check { ErrorKind::CheckFailed } else { ErrorKind::Refused }, message.trim_end()).hint(hint![
        advice,
        "; ",
        Verb::Status.on(landing.id()),
        " has more"
    ])
}
