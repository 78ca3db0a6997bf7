//! A repository on GitHub, and the addresses that git has for one.

#[derive(Clone, Debug)]
pub struct RepositoryName {
    pub owner: String,
    pub name: String,
}

pub struct Repository {
    pub name: RepositoryName,
    pub url: String,
    /// The one that it is a fork of.
    pub parent: Option<RepositoryName>,
    pub default_branch: Option<String>,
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
