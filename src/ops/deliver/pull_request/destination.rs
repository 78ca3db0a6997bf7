//! Where a piece of work is pushed, and the repository and the branch that its request goes into.

use crate::forge::{Gh, RepositoryName};
use crate::model::error::{Error, Result};
use crate::model::outcome::Class;
use crate::model::work::Work;
use crate::worktree::Git;
use crate::worktree::remote::Remote;

pub struct Destination<'a> {
    pub remote: Remote<'a>,
    /// Present if the request goes into another repository than the remote's.
    pub fork_owner: Option<String>,
    /// The branch that the work began on, as the remote calls it.
    began_on: Option<String>,
    default_branch: Option<String>,
}

impl<'a> Destination<'a> {
    pub fn of(git: &Git<'a>, gh: &Gh, work: &Work) -> Result<Destination<'a>> {
        let remotes = git.run(&["remote"])?;
        let remotes: Vec<&str> = remotes.lines().collect();
        let of_stack = work.below.first().and_then(|lowest| lowest.branch.as_deref());
        let own = of_stack.or(work.branch.as_deref()).unwrap_or_default();
        let name = push_remote(git, own, &remotes)?;
        let mut remote = Remote::ask(git, &name).map_err(|error| {
            Error::of_forge(Class::Other, format!("nothing was pushed: {name} cannot be read: {error}"))
        })?;

        let pushed_to = repository_of(git, &name, true);
        let repository = pushed_to.is_some().then(|| gh.repository()).transpose()?;
        let mut fork_owner = None;
        if let Some((own, target)) = pushed_to.zip(repository.as_ref()).filter(|(own, target)| *own != target.name) {
            let upstream = remotes.iter().find(|name| repository_of(git, name, false).as_ref() == Some(&target.name));
            let is_fork = gh.repository_beside(target, &own)?.parent.as_ref() == Some(&target.name);
            // Only a fork shares the other's commits. If that cannot be read, fewer count as published.
            let _ = upstream.filter(|_| is_fork).map(|upstream| remote.ask_upstream(upstream));
            // Otherwise the remote has the old name of a repository that was renamed or transferred.
            fork_owner = (is_fork || upstream.is_some()).then_some(own.owner);
        }
        Ok(Destination {
            fork_owner,
            began_on: name_on_remote(git, own, &remotes)?,
            default_branch: repository.and_then(|repository| repository.default_branch),
            remote,
        })
    }

    /// Whether the repository that the request goes into has `branch`. One that cannot be asked is taken to.
    pub fn has_base(&self, branch: &str) -> bool {
        match self.fork_owner {
            Some(_) => self.remote.upstream_has_branch(branch).unwrap_or(true),
            None => self.remote.has_branch(branch),
        }
    }

    /// The branch that the work began on, or else the default one if that is known.
    pub fn usual_base(&self) -> Option<String> {
        self.began_on.clone().filter(|branch| self.has_base(branch)).or(self.default_branch.clone())
    }

    /// The commit that `branch` is at, in the repository that the request goes into.
    pub fn tip_of_base(&self, branch: &str) -> Result<String> {
        let tip = if self.fork_owner.is_some() { self.remote.upstream_tip(branch) } else { self.remote.tip(branch) };
        let tip = tip
            .map_err(|error| Error::of_forge(Class::Other, format!("the base {branch} cannot be fetched: {error}")))?;
        tip.ok_or_else(|| Error::new(format!("the remote has no branch {branch}")).hint("name the base with --onto"))
    }
}

fn setting(git: &Git, name: &str) -> Option<String> {
    git.run(&["config", "--get", name]).ok().filter(|value| value != ".")
}

/// The one that `git push` would take on the branch `own`.
fn push_remote(git: &Git, own: &str, remotes: &[&str]) -> Result<String> {
    let names = [format!("branch.{own}.pushRemote"), "remote.pushDefault".into(), format!("branch.{own}.remote")];
    match (names.iter().find_map(|name| setting(git, name)), remotes) {
        (Some(chosen), _) => Ok(chosen),
        (None, [only]) => Ok((*only).to_owned()),
        (None, all) if all.contains(&"origin") => Ok("origin".to_owned()),
        (None, []) => {
            Err(Error::new("the repository has no remote to push to").hint("`git remote add origin URL` adds one"))
        }
        (None, _) => Err(Error::new("the repository has several remotes")
            .hint("choose one with `git config remote.pushDefault NAME`")),
    }
}

/// `own` may be a local branch, or such as `origin/release`.
fn name_on_remote(git: &Git, own: &str, remotes: &[&str]) -> Result<Option<String>> {
    if setting(git, &format!("branch.{own}.remote")).is_some() {
        let followed = setting(git, &format!("branch.{own}.merge"));
        return Ok(followed.map(|name| name.trim_start_matches("refs/heads/").to_owned()));
    }
    let is_local = git.resolve(&format!("refs/heads/{own}"))?.is_some();
    let of_remote = remotes.iter().find_map(|remote| own.strip_prefix(remote)?.strip_prefix('/'));
    Ok(Some(of_remote.filter(|_| !is_local).unwrap_or(own).to_owned()).filter(|name| !name.is_empty()))
}

/// `remote` may also be a URL. Its address counts as git expands it, or else as it is written.
fn repository_of(git: &Git, remote: &str, for_push: bool) -> Option<RepositoryName> {
    let expanded = |options: &[&str]| git.run(&[&["remote", "get-url"], options, &["--", remote]].concat()).ok();
    let pushed_to = if for_push { expanded(&["--push"]) } else { None };
    let addresses = [pushed_to, expanded(&[]), setting(git, &format!("remote.{remote}.url")), Some(remote.into())];
    addresses.iter().flatten().find_map(|address| RepositoryName::of_address(address))
}
