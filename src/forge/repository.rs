//! A repository on GitHub, and the addresses that git has for one.

use serde_json::Value;

use super::gh::Gh;
use crate::model::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct RepositoryName {
    pub owner: String,
    pub name: String,
}

pub struct Repository {
    /// It outlasts a rename.
    pub id: String,
    pub name: RepositoryName,
    pub url: String,
    /// The one that it is a fork of.
    pub parent: Option<RepositoryName>,
    pub default_branch: Option<String>,
}

impl Repository {
    pub(super) fn host(&self) -> Option<&str> {
        self.url.split('/').nth(2)
    }
}

impl Gh<'_> {
    /// The one that requests go to. Among several remotes gh chooses, as `gh repo set-default` tells it.
    pub fn repository(&self) -> Result<Repository> {
        // `pr create` obeys this variable, and `repo view` does not.
        self.view(self.variable("GH_REPO"))
    }

    /// The repository `name` on the host of `other`.
    pub fn repository_beside(&self, other: &Repository, name: &RepositoryName) -> Result<Repository> {
        let host = other.host().map(|host| format!("{host}/")).unwrap_or_default();
        self.view(Some(&format!("{host}{}/{}", name.owner, name.name)))
    }

    fn view(&self, name: Option<&str>) -> Result<Repository> {
        let args = ["repo", "view", "--json=id,owner,name,url,parent,defaultBranchRef", "--"];
        let shown = self.run(None, &args.into_iter().chain(name).collect::<Vec<_>>(), "")?;
        let shown: Value = serde_json::from_str(&shown).map_err(|error| Error::new(error).within("gh's repository"))?;
        let text = |pointer: &str| shown.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let name_at = |at: &str| {
            Some(RepositoryName { owner: text(&format!("{at}/owner/login"))?, name: text(&format!("{at}/name"))? })
        };
        Ok(Repository {
            id: text("/id").unwrap_or_default(),
            name: name_at("").ok_or_else(|| Error::new("gh named no repository"))?,
            url: text("/url").unwrap_or_default(),
            parent: name_at("/parent"),
            default_branch: text("/defaultBranchRef/name"),
        })
    }
}

impl RepositoryName {
    /// `None` for a path on this machine. The host is left out, since that of an SSH address may be an alias.
    pub fn of_address(address: &str) -> Option<RepositoryName> {
        let (host, path) = match address.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => address.split_once(':').filter(|(host, _)| !host.contains('/'))?,
        };
        let path = path.trim_matches('/');
        let (owner, name) = path.strip_suffix(".git").unwrap_or(path).split_once('/')?;
        (!host.is_empty() && !name.contains('/')).then(|| RepositoryName { owner: owner.into(), name: name.into() })
    }
}

/// GitHub's names have no letter case.
impl PartialEq for RepositoryName {
    fn eq(&self, other: &RepositoryName) -> bool {
        self.owner.eq_ignore_ascii_case(&other.owner) && self.name.eq_ignore_ascii_case(&other.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_names_the_repository_and_a_path_names_none() {
        let expected = Some(RepositoryName { owner: "me".into(), name: "shop".into() });
        let addresses =
            ["https://u:p@github.com/Me/shop/", "git@work:me/shop.git", "ssh://git@ssh.github.com:443/me/shop.git"];
        addresses.iter().for_each(|address| assert_eq!(RepositoryName::of_address(address), expected, "{address}"));
        for path in ["../me/shop", "/me/shop.git", "file:///me/shop", "./a:me/shop"] {
            assert_eq!(RepositoryName::of_address(path), None, "{path}");
        }
    }
}
