//! GitHub's CLI, through which a pull request is found, opened and edited.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use runner::environ::Environ;
use serde_json::Value;

use super::{PullRequest, Repository, RepositoryName};
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::worktree::REPOSITORY_VARIABLES;

pub struct Gh<'a> {
    pub environ: &'a Environ,
    pub program: PathBuf,
    pub dir: &'a Path,
}

pub struct NewRequest<'a> {
    pub branch: &'a str,
    /// Present if the branch is in a fork.
    pub fork_owner: Option<&'a str>,
    /// Without one, the repository's default branch.
    pub base: Option<&'a str>,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

impl Gh<'_> {
    fn run(&self, args: &[&str], stdin: &str) -> Result<String> {
        let mut input = tempfile::tempfile()?;
        input.write_all(stdin.as_bytes())?;
        input.rewind()?;
        let mut gh = Command::new(&self.program);
        gh.args(args).current_dir(self.dir).stdin(input).env_clear().envs(self.environ);
        // These two would put colour codes into its JSON.
        for name in REPOSITORY_VARIABLES.into_iter().chain(["GH_FORCE_TTY", "CLICOLOR_FORCE"]) {
            gh.env_remove(name);
        }
        let output = gh.output()?;
        if !output.status.success() {
            let said = text::gist(&String::from_utf8_lossy(&output.stderr), 600);
            return Err(Error::new(format!("gh: {said}")).hint("`gh auth status` checks the login"));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// The one that requests go to. Among several remotes gh chooses, as `gh repo set-default` tells it.
    pub fn repository(&self) -> Result<Repository> {
        // `pr create` obeys this variable, and `repo view` does not.
        let named = self.environ.get(OsStr::new("GH_REPO")).and_then(|name| name.to_str());
        self.view(named.filter(|name| !name.is_empty()))
    }

    /// The repository `name` on the host of `other`.
    pub fn repository_beside(&self, other: &Repository, name: &RepositoryName) -> Result<Repository> {
        let host = other.url.split('/').nth(2).map(|host| format!("{host}/")).unwrap_or_default();
        self.view(Some(&format!("{host}{}/{}", name.owner, name.name)))
    }

    fn view(&self, name: Option<&str>) -> Result<Repository> {
        let args = ["repo", "view", "--json=owner,name,url,parent,defaultBranchRef", "--"];
        let shown = self.run(&args.into_iter().chain(name).collect::<Vec<_>>(), "")?;
        let shown: Value = serde_json::from_str(&shown).map_err(|error| Error::new(error).within("gh's repository"))?;
        let text = |pointer: &str| shown.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let name_at = |at: &str| {
            Some(RepositoryName { owner: text(&format!("{at}/owner/login"))?, name: text(&format!("{at}/name"))? })
        };
        Ok(Repository {
            name: name_at("").ok_or_else(|| Error::new("gh named no repository"))?,
            url: text("/url").unwrap_or_default(),
            parent: name_at("/parent"),
            default_branch: text("/defaultBranchRef/name"),
        })
    }

    /// The requests, open or not, of every branch that has this name, in any fork.
    pub fn list(&self, branch: &str) -> Result<Vec<PullRequest>> {
        let fields = "--json=id,url,state,body,isDraft,isCrossRepository,headRefOid,baseRefName";
        let listed =
            self.run(&["pr", "list", &format!("--head={branch}"), "--state=all", "--limit=1000", fields], "")?;
        serde_json::from_str(&listed).map_err(|error| Error::new(error).within("gh's list"))
    }

    /// Whether the account that is logged in has opened it. Unlike `pr list --author`, this waits for no search index.
    pub fn is_author_of(&self, request: &PullRequest) -> Result<bool> {
        let (host, _) = request.place()?;
        let query = "--raw-field=query=query($id: ID!) { node(id: $id) { ... on PullRequest { viewerDidAuthor } } }";
        let id = format!("--raw-field=id={}", request.id);
        Ok(self.run(&["api", "graphql", &host, query, &id, "--jq=.data.node.viewerDidAuthor"], "")? == "true")
    }

    /// Returns its address.
    pub fn create(
        &self,
        &NewRequest { branch, fork_owner, base, title, body, is_draft }: &NewRequest,
    ) -> Result<String> {
        let owner = fork_owner.map(|owner| format!("{owner}:")).unwrap_or_default();
        let own = [
            Some(format!("--head={owner}{branch}")),
            Some(format!("--title={title}")),
            base.map(|base| format!("--base={base}")),
        ];
        let own = own.iter().flatten().map(String::as_str).chain(is_draft.then_some("--draft"));
        let said = self.run(&["pr", "create", "--body-file=-"].into_iter().chain(own).collect::<Vec<_>>(), body)?;
        Ok(said.lines().next_back().unwrap_or_default().to_owned())
    }

    /// The `pr edit` of older releases of gh also asks for classic projects, which GitHub no longer has.
    pub fn set_body(&self, request: &PullRequest, body: &str) -> Result<()> {
        let (host, path) = request.place()?;
        let json = serde_json::json!({"body": body}).to_string();
        self.run(&["api", &host, "--method=PATCH", &path, "--input=-"], &json).map(drop)
    }
}

impl PullRequest {
    /// The option of `gh api` for its host, and its path there.
    fn place(&self) -> Result<(String, String)> {
        let [_, "", host, owner, repository, "pull", number] = self.url.split('/').collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("gh gave `{}`, which is not the address of a pull request", self.url)));
        };
        Ok((format!("--hostname={host}"), format!("repos/{owner}/{repository}/pulls/{number}")))
    }
}
