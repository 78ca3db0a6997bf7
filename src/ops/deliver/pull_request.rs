//! `cohort pr`: pushes a run's branch, and opens or updates its pull request through `gh`.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use runner::{crash, program};
use serde::{Deserialize, Serialize};

use crate::model::account::Account;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::land::Checks;
use crate::model::plan::Plan;
use crate::model::span::Change;
use crate::model::work::{Concern, ConcernKind, Proposal};
use crate::model::{span, text, units};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::deliver::land::prepared::{self, Accepted, Ending, Request, Update};
use crate::ops::deliver::{branch, new_branch};
use crate::ops::query::{result, work};
use crate::store::RunDir;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{Git, REPOSITORY_VARIABLES};

/// GitHub takes 65,536 characters in all.
const PART_LENGTH: usize = 12_000;
const BODY_LENGTH: usize = 60_000;

#[derive(Clone, Default)]
pub struct Options<'a> {
    /// It is opened as a draft, and also if a check fails.
    pub draft: bool,
    pub branch: Option<String>,
    /// Without it, the upstream of the checkout's branch, or else the remote's default.
    pub onto: Option<String>,
    pub landing: prepared::Options<'a>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub url: String,
    pub branch: String,
    pub remote: String,
    /// It was open already.
    pub updated: bool,
    /// The commit that was pushed.
    pub commit: String,
    /// It has checks, and they passed on that commit.
    pub verified: bool,
    pub warnings: Vec<String>,
}

struct Gh<'a> {
    context: &'a Context,
    program: PathBuf,
    dir: &'a Path,
}

/// It proposes the head of the piece of work that `named` is a run of.
pub fn open(context: &Context, named: &RunDir, options: &Options) -> Result<PullRequest> {
    let work = named.work()?;
    let run = &work.head().map_or(named.clone(), |head| work.run(head));
    if !run.exists() {
        // An earlier run would take the later one's changes off the branch.
        return Err(Error::new(format!(
            "the work of {} went on in the run {}, which is removed",
            named.id(),
            run.id()
        )));
    }
    let (id, state) = (run.id(), result::current(run).state);
    if !state.has_ended() {
        return Err(Error::new(format!("the run {id} is {state}")).hint(hint![Verb::Wait.on(id), " first"]));
    }
    let (plan, changes) = (run.plan()?, changes::select(run, &[])?);
    let git = changes.git_in_checkout(context).for_user();
    let program = program::find("gh", &context.environ, git.dir()).map_err(|missing| {
        Error::new(format!("a pull request is opened with GitHub's CLI, and {missing}"))
            .hint(format!("install it from https://cli.github.com, or push what `cohort apply {id} --branch` makes"))
    })?;
    let (gh, (remote, upstream)) = (Gh { context, program, dir: git.dir() }, destination(&git)?);
    let (line, proposal, accepted) = match update_branch(context, run, &plan, &changes, options)? {
        Updated::Done(line, proposal, accepted) => (line, proposal, accepted),
        Updated::Repaired { branch } => {
            let options = Options { branch: Some(branch), landing: options.landing.after_repair(), ..options.clone() };
            return open(context, named, &options);
        }
    };
    let mut warnings = accepted.notes.clone();
    warnings.extend(accepted.failure.iter().map(|failure| format!("it is unverified: {failure}")));
    let record =
        |proposal: Proposal| context.home.update_work(plan.work_id(), |record| record.proposal = Some(proposal));
    record(proposal.clone())?;
    let branch = proposal.branch.clone();

    if run.id() != named.id() {
        warnings.push(format!("the work of {} is in the run {id}, so that is proposed", named.id()));
    }
    let left_out = line.left_out()?;
    if !left_out.is_empty() {
        warnings.push(format!(
            "the run saw your uncommitted changes to {}, and the branch lacks them",
            text::paths(&left_out)
        ));
    }
    let unpushed: u64 = git.run(&["rev-list", "--count", &line.start, "--not", "--remotes"])?.parse().unwrap_or(0);
    if unpushed > 0 {
        warnings.push(format!(
            "it began on {} that no remote had, and those were pushed too",
            units::count(unpushed, "commit")
        ));
    }
    // The commit is named, since the branch may get others that no check has seen.
    let refspec = format!("{}:refs/heads/{branch}", accepted.commit);
    crash::around("pr.push", || git.run(&["push", "--quiet", "--", &remote, &refspec])).map_err(|error| {
        Error::new(format!("the push to {remote} was rejected or failed: {error}"))
            .hint(format!("the work is on the branch {branch}; put that right, and repeat this command"))
    })?;

    let secrets = context.secrets(&context.settings()?);
    let account = Account::of(&plan, run.answer(&plan).as_deref(), &secrets, PART_LENGTH);
    // What the run's own checks said of its files is outdated by now.
    let mut concerns = work::own_concerns(context, &run.work()?);
    concerns.retain(|concern| !matches!(concern.kind, ConcernKind::Verify | ConcernKind::Outdated));
    let body = body(context, run, &account, &accepted, &concerns)?;
    let published = crash::around("pr.open", || match gh.find(&branch)? {
        Some(url) => gh.edit(&url, &body).map(|()| (url, true)),
        None => gh
            .create(&branch, options.onto.clone().or(upstream), &account.title, &body, options.draft)
            .map(|url| (url, false)),
    });
    let (url, updated) =
        published.map_err(|error| error.hint(format!("{branch} is pushed; `gh auth status` checks the login")))?;
    record(Proposal { url: Some(url.clone()), is_published: true, ..proposal })?;
    let verified = !accepted.checks.is_empty() && accepted.failure.is_none() && concerns.is_empty();
    Ok(PullRequest { url, branch, remote, updated, commit: accepted.commit, verified, warnings })
}

/// The remote that `git push` would take, and the branch that the current one follows.
fn destination(git: &Git) -> Result<(String, Option<String>)> {
    let setting = |name: &str| git.run(&["config", "--get", name]).ok().filter(|value| value != ".");
    let own = git.run(&["branch", "--show-current"])?;
    let follows = setting(&format!("branch.{own}.remote"));
    let upstream = follows.as_ref().and_then(|_| setting(&format!("branch.{own}.merge")));
    let chosen = setting(&format!("branch.{own}.pushRemote")).or(setting("remote.pushDefault")).or(follows);
    let remotes = git.run(&["remote"])?;
    let remote = match (chosen, &remotes.lines().collect::<Vec<_>>()[..]) {
        (Some(chosen), _) => chosen,
        (None, [only]) => (*only).to_owned(),
        (None, all) if all.contains(&"origin") => "origin".to_owned(),
        (None, []) => {
            return Err(
                Error::new("the repository has no remote to push to").hint("`git remote add origin URL` adds one")
            );
        }
        (None, _) => {
            return Err(Error::new("the repository has several remotes")
                .hint("choose one with `git config remote.pushDefault NAME`"));
        }
    };
    Ok((remote, upstream.map(|name| name.trim_start_matches("refs/heads/").to_owned())))
}

#[allow(clippy::large_enum_variant, reason = "there is one, on the stack")]
enum Updated<'a> {
    Done(Line<'a>, Proposal, Accepted),
    /// The work went back to its agent, and has a new head.
    Repaired {
        branch: String,
    },
}

/// Makes or moves the local branch, once the hooks and the checks have had their say.
///
/// A continuation's work goes on top of the branch of the run before it, so that no push is ever forced.
fn update_branch<'a>(
    context: &'a Context,
    run: &RunDir,
    plan: &'a Plan,
    changes: &Changes,
    options: &Options,
) -> Result<Updated<'a>> {
    let entangled = |Entangled(files), whose: &str| {
        Error::new(format!("the work conflicts with {whose} to {}", text::paths(&files)))
            .hint(hint![Verb::Apply.on(run.id()), " brings it into your files"])
    };
    let message = branch::message(context, run, plan, options.landing.commits.message.as_deref());
    let (mut line, conflict) = branch::commit(context, run, plan, changes, &message)?;
    conflict.map_or(Ok(()), |files| Err(entangled(files, "your uncommitted or other changes")))?;
    let git = changes.git(context);
    let earlier = run.work()?.record.proposal;
    let earlier = earlier.filter(|it| options.branch.as_ref().is_none_or(|name| *name == it.branch));
    let name = earlier.as_ref().map(|it| it.branch.as_str()).or(options.branch.as_deref());
    let name = new_branch::checked_name(&git, run, name)?;
    let tree = git.tree_of(&line.tip)?;
    let ends = span::ends(&changes.units);

    let mut hook_edits = Vec::new();
    let update = match earlier.as_ref().zip(git.resolve(&format!("refs/heads/{name}"))?) {
        Some((earlier, tip)) => {
            hook_edits.clone_from(&earlier.hook_edits);
            let mut on_top = line.clone().onto(&tip).after_hook_edits(hook_edits.clone());
            // After a crash the branch may have moved, and the proposal not say so.
            if !prepared::was_accepted(&git, run, &line, &tip)? {
                let added = on_top.add_between(&earlier.tree, &tree, &message).map_err(branch::uncommittable)?;
                added.map_err(|files| entangled(files, "the branch's other commits"))?;
            }
            Some(Update { from: tip, to: on_top.tip })
        }
        None => new_branch::made_before(&git, run, &line, &name)?.map(|tip| Update { from: tip.clone(), to: tip }),
    };
    let old_tip = update.as_ref().map(|update| update.from.clone());
    let checks = if options.draft { Checks::Report } else { Checks::Require };
    let request = Request { run, changes, work: &line, update, branch: &name, message: &message, checks };
    let accepted = match prepared::run(context, &request, &options.landing)? {
        Ending::Accepted(accepted) => accepted,
        Ending::Repaired(_) => return Ok(Updated::Repaired { branch: name }),
    };
    line.tip.clone_from(&accepted.commit);
    match old_tip {
        None => new_branch::create(context, &git, &line, &name)?,
        Some(old_tip) => move_branch(context, &git, &name, &old_tip, &line.tip)?,
    }

    hook_edits.extend(accepted.hook_edits.clone());
    // The branch may be one that `apply --branch` made, and then the hooks' edits are all that sets it apart.
    let is_edited = git.tree_of(&line.tip)? != tree;
    if is_edited && earlier.is_none() && hook_edits.is_empty() {
        hook_edits.push(Change { from: tree.clone(), to: line.tip.clone(), files: 0 });
    }
    let whole = Change { from: line.start.clone(), to: line.tip.clone(), files: 0 };
    let proposal = Proposal {
        is_published: earlier.as_ref().is_some_and(|earlier| earlier.is_published && earlier.ends == ends),
        url: earlier.and_then(|earlier| earlier.url),
        as_edited: (!hook_edits.is_empty()).then_some(whole),
        branch: name,
        ends,
        tree,
        hook_edits,
    };
    Ok(Updated::Done(line, proposal, accepted))
}

fn move_branch(context: &Context, git: &Git, name: &str, from: &str, to: &str) -> Result<()> {
    if git.resolve(&format!("refs/heads/{name}"))?.as_deref() != Some(from) {
        return Err(Error::new(format!("the branch {name} moved during the checks")).hint("repeat this command"));
    }
    if from != to {
        branch::sync(context, git)?;
        crash::around("pr.move", || git.for_user().run(&["branch", "--force", "--no-track", "--", name, to]))?;
        branch::sync(context, git)?;
    }
    Ok(())
}

fn body(
    context: &Context,
    run: &RunDir,
    account: &Account,
    accepted: &Accepted,
    of_work: &[Concern],
) -> Result<String> {
    // In a fence, an `@name` notifies nobody and a `fixes #1` closes nothing.
    let fenced = |text: &str| {
        let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        format!("{fence}text\n{text}\n{fence}")
    };
    let secrets = context.secrets(&context.settings()?);
    let engine = run.load()?;
    let scripts: Vec<String> = accepted.checks.iter().take(20).map(|script| secrets.gist(script, 300)).collect();
    let scripts = fenced(&scripts.join("\n"));
    let commit = &accepted.commit;
    let checked = match &accepted.failure {
        Some(_) => format!("Unverified: not all of these passed on {commit}.\n\n{scripts}"),
        None if accepted.checks.is_empty() => "Unverified: it has no check.".to_owned(),
        None if !of_work.is_empty() => {
            format!("Unverified: these passed on {commit}, but the work has concerns.\n\n{scripts}")
        }
        None => format!("Passed on this work, as of {commit}:\n\n{scripts}"),
    };
    // What tests have printed is not for publishing.
    let concerns = accepted.failure.iter().map(String::as_str).chain(of_work.iter().map(Concern::headline));
    let concerns: Vec<String> = concerns.take(10).map(|text| text::printable(&secrets.gist(text, 600))).collect();
    let usage = engine.plan().work.spent + engine.spent();
    let cost = format!(
        "{}, {} tokens, in the cohort run `{}`.",
        units::cost(usage.cost()),
        units::tokens(usage.tokens.total),
        run.id()
    );
    let task = text::clip(&account.tasks.join("\n\n"), BODY_LENGTH / 2);
    let sections = [
        ("Task", Some(&task).filter(|task| !task.is_empty()).map(|task| fenced(task))),
        ("Answer", account.answer.as_deref().map(fenced)),
        ("Checks", Some(checked)),
        ("Concerns", (!concerns.is_empty()).then(|| fenced(&concerns.join("\n\n")))),
        ("Cost", Some(cost)),
    ];
    let sections = sections.into_iter().filter_map(|(heading, text)| Some(format!("## {heading}\n\n{}\n", text?)));
    Ok(sections.collect::<Vec<_>>().join("\n"))
}

impl Gh<'_> {
    fn run(&self, args: &[&str], stdin: &str) -> Result<String> {
        let mut input = tempfile::tempfile()?;
        input.write_all(stdin.as_bytes())?;
        input.rewind()?;
        let mut gh = Command::new(&self.program);
        gh.args(args).current_dir(self.dir).stdin(input).env_clear().envs(&self.context.environ);
        // These two would put colour codes into its JSON.
        for name in REPOSITORY_VARIABLES.into_iter().chain(["GH_FORCE_TTY", "CLICOLOR_FORCE"]) {
            gh.env_remove(name);
        }
        let output = gh.output()?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
            false => Err(Error::new(format!("gh: {}", text::gist(&String::from_utf8_lossy(&output.stderr), 600)))),
        }
    }

    fn find(&self, branch: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Found {
            url: String,
        }
        let listed = self.run(&["pr", "list", &format!("--head={branch}"), "--state=open", "--json=url"], "")?;
        let found: Vec<Found> = serde_json::from_str(&listed).map_err(|error| Error::new(error).within("gh's list"))?;
        Ok(found.into_iter().next().map(|found| found.url))
    }

    fn create(&self, branch: &str, onto: Option<String>, title: &str, body: &str, draft: bool) -> Result<String> {
        let own = [
            Some(format!("--head={branch}")),
            Some(format!("--title={title}")),
            onto.map(|onto| format!("--base={onto}")),
        ];
        let own = own.iter().flatten().map(String::as_str).chain(draft.then_some("--draft"));
        let said = self.run(&["pr", "create", "--body-file=-"].into_iter().chain(own).collect::<Vec<_>>(), body)?;
        Ok(said.lines().next_back().unwrap_or_default().to_owned())
    }

    /// The `pr edit` of older releases of gh also asks for classic projects, which GitHub no longer has.
    fn edit(&self, url: &str, body: &str) -> Result<()> {
        let [_, "", host, owner, repository, "pull", number] = url.split('/').collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("gh gave `{url}`, which is not the address of a pull request")));
        };
        let path = format!("repos/{owner}/{repository}/pulls/{number}");
        let json = serde_json::json!({"body": body}).to_string();
        self.run(&["api", &format!("--hostname={host}"), "--method=PATCH", &path, "--input=-"], &json).map(drop)
    }
}
