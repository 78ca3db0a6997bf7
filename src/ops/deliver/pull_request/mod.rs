//! `cohort pr`: pushes a run's branch, and opens or updates its pull request through `gh`.

pub mod batch;
mod body;
mod commits;
pub mod destination;
pub mod merged;
pub mod refusal;
mod start;
mod template;
mod unpushed;
mod update;

use std::collections::HashSet;

use runner::crash;
use serde::Serialize;

use self::body::Section;
use self::destination::Destination;
use self::refusal::Refusal;
use self::start::{Start, StartFinder};
use crate::engine::Engine;
use crate::forge::{self, Gh, NewRequest, RequestState};
use crate::model::account::Account;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::outcome::{Class, State};
use crate::model::redactor::Redactor;
use crate::model::span;
use crate::model::span::Change;
use crate::model::work::{ConcernKind, Proposal, Role};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::deliver::land::prepared::{self, Accepted};
use crate::ops::deliver::{new_branch, secrets, stack};
use crate::ops::query::{result, work};
use crate::reconcile;
use crate::store::{RunDir, StoredWork};
use crate::worktree::Git;

/// How many characters of each task and of the answer a description has.
const PART_LENGTH: usize = 12_000;

#[derive(Clone, Default)]
pub struct Options<'a> {
    /// It is opened as a draft, and also if a check fails or the run is not finished.
    pub draft: bool,
    /// It is opened as a draft, but only if its checks pass.
    pub opens_as_draft: bool,
    pub branch: Option<String>,
    /// Without it, the branch that the work began on, or else the repository's default.
    pub onto: Option<String>,
    /// The run that has been found fit to be pushed. If the work has gone on since, nothing is.
    pub head: Option<RunId>,
    /// What its base has gained, which is to be merged into the branch. That must have no conflict.
    pub base_merge: Option<Change>,
    pub landing: prepared::Options<'a>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub url: String,
    pub branch: String,
    pub remote: String,
    /// The branch that it goes into. `None` for a default branch whose name is not known.
    pub base: Option<String>,
    /// It was open already.
    pub updated: bool,
    /// It has been merged with all of the work, so nothing was pushed.
    pub merged: bool,
    /// The commit that was pushed.
    pub commit: String,
    /// It has checks, and they passed on that commit.
    pub verified: bool,
    pub warnings: Vec<String>,
}

pub enum Proposed {
    Request(PullRequest),
    /// Nothing was pushed to the branch of this name, since the work went back to its agent and has a new head.
    Repaired {
        branch: String,
    },
}

/// What the steps of one `pr` share.
struct Proposer<'a> {
    context: &'a Context,
    options: &'a Options<'a>,
    run: &'a RunDir,
    engine: &'a Engine,
    changes: &'a Changes,
    redactor: Redactor,
    destination: Destination<'a>,
    gh: Gh<'a>,
    /// What the work's last `pr` made of the same branch.
    earlier: Option<Proposal>,
    start: Option<Start>,
    branch: String,
    /// Present if the run did not do all that it was to.
    shortfall: Option<String>,
}

/// The local branch, ready to be pushed.
struct Updated {
    proposal: Proposal,
    accepted: Accepted,
    template: Option<String>,
    warnings: Vec<String>,
}

/// One run for each piece of work, with each before those that are stacked on it.
pub fn in_order(runs: &[RunDir], options: &Options) -> Result<Vec<RunDir>> {
    let mut seen = HashSet::new();
    let mut runs: Vec<RunDir> = runs.iter().filter(|run| seen.insert(run.work_id(None))).cloned().collect();
    if runs.len() > 1 && (options.branch.is_some() || options.landing.commits.message.is_some()) {
        return Err(Error::new("--branch and --message are for one piece of work").hint("propose each by itself"));
    }
    runs.sort_by_cached_key(|run| run.plan().map_or(0, |plan| plan.work.below.len()));
    Ok(runs)
}

/// It proposes the head of the piece of work that `named` is a run of.
pub fn open(context: &Context, named: &RunDir, options: &Options) -> Result<PullRequest> {
    match propose(context, named, options).map_err(|refusal| refusal.error)? {
        Proposed::Request(request) => Ok(request),
        Proposed::Repaired { branch } => {
            let landing = options.landing.after_repair();
            open(context, named, &Options { branch: Some(branch), landing, ..options.clone() })
        }
    }
}

/// The head of a piece of work, which has ended and may be proposed.
struct Head {
    run: RunDir,
    engine: Engine,
    /// What became of it, if it did not do all that it was to.
    shortfall: Option<String>,
}

fn head_of(work: &StoredWork, named: &RunDir, options: &Options) -> Result<Head> {
    let run = work.head().map_or(named.clone(), |head| work.run(head));
    if !run.exists() {
        // An earlier run would take the later one's changes off the branch.
        return Err(Error::new(format!(
            "the work of {} went on in the run {}, which is removed",
            named.id(),
            run.id()
        )));
    }
    let (id, state) = (run.id(), result::current(&run).state);
    if options.head.as_ref().is_some_and(|fit| fit != id) {
        return Err(Error::new(format!("the work has gone on just now, in the run {id}")));
    }
    if !state.has_ended() {
        return Err(Error::new(format!("the run {id} is {state}")).hint(hint![Verb::Wait.on(id), " first"]));
    }
    let engine = run.load()?;
    let shortfall = shortfall(&engine, state);
    if let Some(shortfall) = shortfall.as_ref().filter(|_| !options.draft) {
        return Err(Error::new(format!("the work of the run {id} is not finished: {shortfall}")).hint(hint![
            Verb::Status.on(id),
            format!(" says what it needs, and `cohort pr {id} --draft` proposes it as it is")
        ]));
    }
    Ok(Head { run, engine, shortfall })
}

/// One try of [`open`].
pub fn propose(context: &Context, named: &RunDir, options: &Options) -> Result<Proposed, Refusal> {
    let work = named.work().map_err(Error::from)?;
    let Head { run, engine, shortfall } = head_of(&work, named, options)?;
    let run = &run;
    let id = run.id();
    let changes = changes::select(run, &[])?;
    let git = changes.git_in_checkout(context).for_user();
    let gh = Gh::find(&context.home, &context.environ, git.dir())?;
    let destination = Destination::of(&git, &gh, &engine.plan().work)?;
    let redactor = secrets::redactor(context, run)?;

    let last = work.record.proposal.clone();
    let request = last.as_ref().map(|last| start::request_of(&gh, last)).transpose()?.flatten();
    let mut earlier = last.clone().filter(|it| options.branch.as_ref().is_none_or(|name| *name == it.branch));
    let finder =
        StartFinder { context, gh: &gh, destination: &destination, plan: engine.plan(), onto: options.onto.as_ref() };
    let start = match (last, request) {
        (Some(last), Some(request)) if request.state == RequestState::Merged => {
            let ends = last.pushed_to(&request.head_ref_oid).map(|pushed| pushed.ends).unwrap_or_default();
            let base = request.base_ref_name.as_ref();
            let is_in_branch_below = merged::work_with_branch(context, engine.plan(), base).is_some();
            let goes_elsewhere = is_in_branch_below && (options.branch.is_some() || options.onto.is_some());
            if ends == span::ends(&changes.units) && !goes_elsewhere {
                return Ok(Proposed::Request(note_merged(context, &work, last, request, &git, &destination)?));
            }
            if options.branch.as_ref() == Some(&last.branch) {
                return Err(Error::new(format!("{} is merged, so its branch takes no more", request.url))
                    .hint("leave out --branch, or name another")
                    .into());
            }
            earlier = None;

            Some(finder.after_merge(&last, base, [last.merged_ends.clone(), ends].concat())?)
        }
        (_, Some(request)) if request.state == RequestState::Closed && earlier.is_some() => {
            context.home.update_work(&work.id, |record| record.note_closed(format!("{} was closed", request.url)))?;
            return Err(Error::new(format!("nothing was pushed: {} has been closed", request.url))
                .hint(format!("`gh pr reopen {}` opens it again, and --branch NAME opens another", request.url))
                .into());
        }
        (_, Some(_)) if earlier.is_some() => None,
        (Some(last), _) if !last.merged_ends.is_empty() => {
            Some(finder.after_merge(&last, last.base.as_ref(), last.merged_ends.clone())?)
        }
        _ => finder.on_request_below()?,
    };
    let name = earlier.as_ref().map(|it| it.branch.as_str()).or(options.branch.as_deref());
    let proposer = Proposer {
        branch: new_branch::checked_name(&git, run, name, &redactor)?,
        destination,
        gh,
        start,
        engine: &engine,
        changes: &changes,
        context,
        options,
        run,
        redactor,
        earlier,
        shortfall,
    };
    let Some(mut updated) = proposer.update_branch()? else {
        return Ok(Proposed::Repaired { branch: proposer.branch });
    };
    if id != named.id() {
        updated.warnings.push(format!("the work of {} is in the run {id}, so that is proposed", named.id()));
    }
    Ok(Proposed::Request(proposer.publish(updated)?))
}

fn note_merged(
    context: &Context,
    work: &StoredWork,
    proposal: Proposal,
    request: forge::PullRequest,
    git: &Git,
    destination: &Destination,
) -> Result<PullRequest> {
    let mut warnings = Vec::new();
    if let Some(merge) = merged::merge_of(context, work, &request)? {
        warnings.extend(
            merge.run.is_none().then(|| "that is the branch of the work below it, so it stays proposed".into()),
        );
        warnings.extend(merged::fetch_and_record(context, work, merge, git, destination)?);
    }
    Ok(PullRequest {
        url: request.url,
        branch: proposal.branch,
        remote: destination.remote.name().to_owned(),
        base: request.base_ref_name,
        updated: false,
        merged: true,
        commit: proposal.commit.unwrap_or(request.head_ref_oid),
        verified: false,
        warnings,
    })
}

/// What became of a run that did not do all that it was to.
fn shortfall(engine: &Engine, state: State) -> Option<String> {
    match state {
        State::Complete => {
            let own = engine.unfinished_steps(None).map(|steps| format!("{steps} did not complete"));
            own.or(engine.plan().work.unfinished.clone())
        }
        State::Failed => Some("its run failed".into()),
        State::Cancelled | State::Queued | State::Running | State::Paused => Some(format!("its run was {state}")),
    }
}

impl Proposer<'_> {
    /// The user's open request for the branch that is to get `commit`. It is an error if only another author has one.
    fn own_request(&self, commit: &str) -> Result<Option<forge::PullRequest>> {
        let branch = &self.branch;
        let mut strangers = None;
        for request in self.gh.list(branch)?.into_iter().filter(|request| request.state == RequestState::Open) {
            let is_recorded = self.earlier.as_ref().is_some_and(|earlier| earlier.url.as_ref() == Some(&request.url));
            let has_section = body::find_section(&request.body, self.engine.plan().work_id()).is_some();
            // The remote may be a fork, but any other fork's branch has only the name in common with this one.
            let is_of_branch = !request.is_cross_repository
                || request.head_ref_oid == commit
                || self.destination.remote.has_branch_at(branch, &request.head_ref_oid);
            if is_recorded && has_section || is_of_branch && self.gh.is_author_of(&request)? {
                return Ok(Some(request));
            }
            if !request.is_cross_repository {
                strangers = Some(request.url);
            }
        }
        let Some(url) = strangers else { return Ok(None) };
        Err(Error::new(format!("the branch {branch} is that of {url}, which someone else has opened"))
            .hint("name another with --branch NAME"))
    }

    /// For a branch with no open request. Its own may have been merged or closed just now, and the next `pr` sees which.
    fn refuse_if_ended(&self) -> Result<()> {
        let earlier = self.earlier.as_ref().map(|it| start::request_of(&self.gh, it)).transpose()?.flatten();
        let Some(ended) = earlier.filter(|request| request.state != RequestState::Open) else { return Ok(()) };
        Err(Error::of_forge(Class::Other, format!("{} is no longer open", ended.url)).hint("repeat this command"))
    }

    fn publish(&self, Updated { proposal, accepted, template, mut warnings }: Updated) -> Result<PullRequest> {
        let &Proposer { context, run, engine, ref redactor, ref branch, .. } = self;
        let plan = engine.plan();
        let remote = self.destination.remote.name().to_owned();
        context.home.update_work(plan.work_id(), |record| record.proposal = Some(proposal.clone()))?;
        // The commit is named, since the branch may get others that no check has seen.
        crash::around("pr.push", || self.destination.remote.push(&accepted.commit, branch)).map_err(|error| {
            Error::of_forge(Class::Other, format!("the push to {remote} was rejected or failed: {error}"))
                .hint(format!("the work is on the branch {branch}; put that right, and repeat this command"))
        })?;

        let account = Account::of(plan, run.answer(plan).as_deref(), redactor, PART_LENGTH);
        // What the run's own checks said of its files is outdated by now.
        let mut concerns = work::own_concerns(context, run)?;
        concerns.retain(|concern| !matches!(concern.kind, ConcernKind::Verify | ConcernKind::Outdated));
        let below = stack::concerns_below(context, &plan.work)?;
        warnings.extend(below.iter().map(|concern| format!("it is unverified: {}", concern.headline())));
        concerns.extend(below);
        let shortfall = self.shortfall.as_deref();
        let section =
            Section { engine, account: &account, accepted: &accepted, concerns: &concerns, shortfall, redactor };
        let mut base = proposal.base.clone();
        // It is read again, since a person may have edited it during the push.
        let published = crash::around("pr.open", || match self.own_request(&accepted.commit)? {
            Some(request) => {
                match self.options.onto.as_ref().filter(|onto| Some(*onto) != request.base_ref_name.as_ref()) {
                    Some(onto) => self.gh.set_base(&request, onto)?,
                    None => base.clone_from(&request.base_ref_name),
                }
                self.gh.set_body(&request, &section.put_into(&request.body)).map(|()| (request.url, true))
            }
            None => {
                self.refuse_if_ended()?;
                let request = NewRequest {
                    branch,
                    fork_owner: self.destination.fork_owner.as_deref(),
                    base: base.as_deref(),
                    title: &account.title,
                    body: &section.put_into(template.as_deref().unwrap_or_default()),
                    is_draft: self.options.draft || self.options.opens_as_draft,
                };
                self.gh.create(&request).map(|url| (url, false))
            }
        });
        let (url, updated) = published.map_err(|error| error.within(format!("{branch} is pushed")))?;
        let proposal =
            Proposal { url: Some(url.clone()), is_published: true, earlier: None, base: base.clone(), ..proposal };
        context.home.update_work(plan.work_id(), |record| {
            record.proposal = Some(proposal);
            record.note_open();
            let own = record.runs.iter_mut().find(|member| member.run == *run.id() && member.role == Role::Repair);
            own.into_iter().for_each(|repair| repair.has_stood = true);
        })?;
        reconcile::wake_work_waiters(&context.home, plan.work_id())?;
        let has_passed = !accepted.checks.is_empty() && accepted.failure.is_none();
        let verified = has_passed && concerns.is_empty() && shortfall.is_none();
        Ok(PullRequest {
            url,
            branch: branch.clone(),
            remote,
            base,
            updated,
            merged: false,
            commit: accepted.commit,
            verified,
            warnings,
        })
    }
}
