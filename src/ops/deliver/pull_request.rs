//! `cohort pr`: pushes a run's branch, and opens or updates its pull request through `gh`.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use runner::{crash, program};
use serde::{Deserialize, Serialize};

use crate::judge::work::Checked;
use crate::model::account::Account;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::plan::Plan;
use crate::model::work::Proposal;
use crate::model::{span, text, units};
use crate::ops::Context;
use crate::ops::deliver::branch;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::query::{result, work};
use crate::store::RunDir;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{Git, REPOSITORY_VARIABLES};

/// GitHub takes 65,536 characters in all.
const PART_LENGTH: usize = 12_000;
const BODY_LENGTH: usize = 60_000;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub draft: bool,
    pub branch: Option<String>,
    /// Without it, the upstream of the checkout's branch, or else the remote's default.
    pub onto: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub url: String,
    pub branch: String,
    pub remote: String,
    /// It was open already.
    pub updated: bool,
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
    let (line, proposal) = update_branch(context, run, &plan, &changes, options)?;
    let record =
        |proposal: Proposal| context.home.update_work(plan.work_id(), |record| record.proposal = Some(proposal));
    record(proposal.clone())?;
    let branch = proposal.branch.clone();

    let mut warnings = Vec::new();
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
    let reference = format!("refs/heads/{branch}");
    crash::around("pr.push", || git.run(&["push", "--quiet", "--", &remote, &format!("{reference}:{reference}")]))
        .map_err(|error| {
            Error::new(format!("the push to {remote} was rejected or failed: {error}"))
                .hint(format!("the work is on the branch {branch}; put that right, and repeat this command"))
        })?;

    let secrets = context.secrets(&context.settings()?);
    let account = Account::of(&plan, run.answer(&plan).as_deref(), &secrets, PART_LENGTH);
    let body = body(context, run, &account, !left_out.is_empty())?;
    let published = crash::around("pr.open", || match gh.find(&branch)? {
        Some(url) => gh.edit(&url, &body).map(|()| (url, true)),
        None => gh
            .create(&branch, options.onto.clone().or(upstream), &account.title, &body, options.draft)
            .map(|url| (url, false)),
    });
    let (url, updated) =
        published.map_err(|error| error.hint(format!("{branch} is pushed; `gh auth status` checks the login")))?;
    record(Proposal { url: Some(url.clone()), is_published: true, ..proposal })?;
    Ok(PullRequest { url, branch, remote, updated, warnings })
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

/// A continuation's work goes on top of the branch of the run before it, so that no push is ever forced.
fn update_branch<'a>(
    context: &'a Context,
    run: &RunDir,
    plan: &'a Plan,
    changes: &Changes,
    options: &Options,
) -> Result<(Line<'a>, Proposal)> {
    let entangled = |Entangled(files), whose: &str| {
        Error::new(format!("the work conflicts with {whose} to {}", text::paths(&files)))
            .hint(hint![Verb::Apply.on(run.id()), " brings it into your files"])
    };
    let (mut line, conflict) = branch::commit(context, run, plan, changes)?;
    conflict.map_or(Ok(()), |files| Err(entangled(files, "your uncommitted or other changes")))?;
    let git = changes.git(context).for_user();
    let earlier = run.work()?.record.proposal;
    let earlier = earlier.filter(|it| options.branch.as_ref().is_none_or(|name| *name == it.branch));
    let name = earlier.as_ref().map(|it| it.branch.clone()).or(options.branch.clone());
    let tip = earlier.as_ref().map(|it| git.resolve(&format!("refs/heads/{}", it.branch))).transpose()?.flatten();
    let (tree, ends) = (git.tree_of(&line.tip)?, span::ends(&changes.units));
    let url = earlier.as_ref().and_then(|earlier| earlier.url.clone());
    let is_published = earlier.as_ref().is_some_and(|earlier| earlier.is_published && earlier.ends == ends);
    let branch = match earlier.zip(tip) {
        Some((earlier, tip)) => {
            line = line.onto(&tip);
            let added = line.add_between(&earlier.tree, &tree, &branch::message(context, run, plan));
            added.map_err(branch::uncommittable)?.map_err(|files| entangled(files, "the branch's other commits"))?;
            if line.tip != tip {
                branch::sync(context, &git)?;
                crash::around("pr.move", || {
                    git.run(&["branch", "--force", "--no-track", "--", &earlier.branch, &line.tip])
                })?;
                branch::sync(context, &git)?;
            }
            earlier.branch
        }
        None => branch::create(context, run, changes, name.as_deref())?.branch,
    };
    Ok((line, Proposal { ends, branch, tree, url, is_published }))
}

fn body(context: &Context, run: &RunDir, account: &Account, saw_uncommitted: bool) -> Result<String> {
    // In a fence, an `@name` notifies nobody and a `fixes #1` closes nothing.
    let fenced = |text: &str| {
        let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        format!("{fence}text\n{text}\n{fence}")
    };
    let secrets = context.secrets(&context.settings()?);
    let engine = run.load()?;
    let scripts: Vec<String> =
        work::checks(run, &engine).iter().take(20).map(|held| secrets.gist(&held.check.script, 300)).collect();
    let scripts = fenced(&scripts.join("\n"));
    let checked = match work::checked(context, run, &engine) {
        Checked::NoCheck => "Unverified: it has no check.".to_owned(),
        Checked::Failed(script) => format!("Unverified: this did not pass.\n\n{}", fenced(&script)),
        Checked::Passed if !saw_uncommitted => format!("Passed on this work:\n\n{scripts}"),
        Checked::Passed | Checked::Outdated(_) => {
            format!("Unverified: not all of these have passed on the files that this branch has.\n\n{scripts}")
        }
    };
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
