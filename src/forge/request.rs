//! Finds, opens and edits a pull request.

use serde::Deserialize;
use serde_json::{Value, json};

use super::gh::Gh;
use crate::model::error::{Error, Result};

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PullRequest {
    id: String,
    pub url: String,
    pub state: RequestState,
    pub body: String,
    pub is_draft: bool,
    /// Its branch is in a fork.
    pub is_cross_repository: bool,
    /// The commit that its branch is at.
    pub head_ref_oid: String,
    /// The branch that it merges into.
    pub base_ref_name: Option<String>,
    merge_commit: Option<Commit>,
}

#[derive(Clone, Deserialize)]
struct Commit {
    oid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestState {
    #[default]
    Open,
    Merged,
    Closed,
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

/// The parts of a pull request's address.
pub(super) struct Address<'a> {
    pub host: &'a str,
    pub owner: &'a str,
    pub name: &'a str,
    pub number: u32,
}

impl<'a> Address<'a> {
    pub fn of(url: &'a str) -> Result<Address<'a>> {
        match url.split('/').collect::<Vec<_>>()[..] {
            [_, "", host, owner, name, "pull", number] if let Ok(number) = number.parse() => {
                Ok(Address { host, owner, name, number })
            }
            _ => Err(Error::new(format!("gh gave `{url}`, which is not the address of a pull request"))),
        }
    }

    /// Where the REST API has its repository.
    pub fn repository_path(&self) -> String {
        format!("repos/{}/{}", self.owner, self.name)
    }
}

impl PullRequest {
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// For a merged request, the commit of its base that brought it in.
    pub fn merged_as(&self) -> &str {
        self.merge_commit.as_ref().map_or(&self.head_ref_oid, |commit| &commit.oid)
    }
}

impl Gh<'_> {
    /// The requests, open or not, of every branch that has this name, in any fork.
    pub fn list(&self, branch: &str) -> Result<Vec<PullRequest>> {
        let fields = "--json=id,url,state,body,isDraft,isCrossRepository,headRefOid,baseRefName,mergeCommit";
        let listed =
            self.run(None, &["pr", "list", &format!("--head={branch}"), "--state=all", "--limit=1000", fields], "")?;
        serde_json::from_str(&listed).map_err(|error| Error::new(error).within("gh's list"))
    }

    /// Whether the account that is logged in has opened it. Unlike `pr list --author`, this waits for no search index.
    pub fn is_author_of(&self, request: &PullRequest) -> Result<bool> {
        let host = Address::of(&request.url)?.host;
        let query = "--raw-field=query=query($id: ID!) { node(id: $id) { ... on PullRequest { viewerDidAuthor } } }";
        let id = format!("--raw-field=id={}", request.id);
        Ok(self.run(
            Some(host),
            &["api", "graphql", &format!("--hostname={host}"), query, &id, "--jq=.data.node.viewerDidAuthor"],
            "",
        )? == "true")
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
        let said =
            self.run(None, &["pr", "create", "--body-file=-"].into_iter().chain(own).collect::<Vec<_>>(), body)?;
        Ok(said.lines().next_back().unwrap_or_default().to_owned())
    }

    pub fn set_body(&self, request: &PullRequest, body: &str) -> Result<()> {
        self.edit(request, json!({"body": body}))
    }

    pub fn set_base(&self, request: &PullRequest, base: &str) -> Result<()> {
        self.edit(request, json!({"base": base}))
    }

    /// The `pr edit` of older releases of gh also asks for classic projects, which GitHub no longer has.
    fn edit(&self, request: &PullRequest, fields: Value) -> Result<()> {
        let address = Address::of(&request.url)?;
        let host = format!("--hostname={}", address.host);
        let path = format!("{}/pulls/{}", address.repository_path(), address.number);
        self.run(Some(address.host), &["api", &host, "--method=PATCH", &path, "--input=-"], &fields.to_string())
            .map(drop)
    }
}
