//! Which commits a remote has, as the remote itself says.
//!
//! Remote-tracking refs cannot tell: they may be stale, or be those of a private remote or of the address that git
//! fetches from. This changes none of them.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Seek, Write};

use super::git::Git;

pub struct Remote<'a> {
    git: Git<'a>,
    name: String,
    /// A push goes to each.
    addresses: Vec<Address>,
    /// The repository that this one is a fork of. What that has is published too.
    upstream: Option<Address>,
}

struct Address {
    /// What to call it in a command.
    name: String,
    /// The object of each branch and tag, by the ref's full name.
    refs: BTreeMap<String, String>,
}

impl Address {
    fn ask(git: &Git, name: &str) -> io::Result<Address> {
        let listed = git.run(&["ls-remote", "--refs", "--heads", "--tags", "--", name])?;
        let refs = listed.lines().filter_map(|line| line.split_once('\t'));
        let refs = refs.map(|(object, name)| (name.to_owned(), object.to_owned())).collect();
        Ok(Address { name: name.to_owned(), refs })
    }

    fn has_branch(&self, branch: &str) -> bool {
        self.refs.contains_key(&format!("refs/heads/{branch}"))
    }
}

impl<'a> Remote<'a> {
    /// `name` may also be a URL.
    pub fn ask(git: &Git<'a>, name: &str) -> io::Result<Remote<'a>> {
        let git = git.for_user();
        let fetched_from = git.run(&["remote", "get-url", "--", name]).ok();
        let pushed_to = git.run(&["remote", "get-url", "--push", "--all", "--", name]).unwrap_or(name.to_owned());
        let mut addresses = Vec::new();
        for url in pushed_to.lines() {
            // Its name brings the remote's own settings, and keeps a password in its URL off the command line.
            let name = if Some(url) == fetched_from.as_deref() { name } else { url };
            addresses.push(Address::ask(&git, name)?);
        }
        Ok(Remote { git, name: name.to_owned(), addresses, upstream: None })
    }

    /// `upstream` names the remote of the repository that this one is a fork of.
    pub fn ask_upstream(&mut self, upstream: &str) -> io::Result<()> {
        self.upstream = Some(Address::ask(&self.git, upstream)?);
        Ok(())
    }

    /// The commit that `branch` is at, which is fetched if need be.
    pub fn tip(&self, branch: &str) -> io::Result<Option<String>> {
        self.addresses.first().map_or(Ok(None), |address| self.tip_at(address, branch))
    }

    /// As [`Remote::tip`], in the repository that this one is a fork of.
    pub fn upstream_tip(&self, branch: &str) -> io::Result<Option<String>> {
        let address =
            self.upstream.as_ref().ok_or_else(|| io::Error::other("no remote of that repository can be read"));
        self.tip_at(address?, branch)
    }

    fn tip_at(&self, address: &Address, branch: &str) -> io::Result<Option<String>> {
        let name = format!("refs/heads/{branch}");
        let Some(tip) = address.refs.get(&name) else { return Ok(None) };
        if self.git.resolve(&format!("{tip}^{{commit}}"))?.is_none() {
            self.fetch_objects(address, vec![name])?;
        }
        Ok(Some(tip.clone()))
    }

    pub fn has_branch(&self, branch: &str) -> bool {
        self.addresses.iter().any(|address| address.has_branch(branch))
    }

    /// `None` if that repository has not been asked.
    pub fn upstream_has_branch(&self, branch: &str) -> Option<bool> {
        self.upstream.as_ref().map(|address| address.has_branch(branch))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_branch_at(&self, branch: &str, commit: &str) -> bool {
        let name = format!("refs/heads/{branch}");
        self.addresses.iter().any(|address| address.refs.get(&name).is_some_and(|tip| tip == commit))
    }

    /// The commits that a push of `tip` would publish, less those that any of `except` leads to. The newest come first.
    ///
    /// A branch that has moved to a commit which is not here counts for nothing: see [`Remote::surely_lacks`].
    pub fn lacks(&self, tip: &str, except: &[&str]) -> io::Result<Vec<String>> {
        let mut lacking = Vec::new();
        for address in &self.addresses {
            let known = address
                .refs
                .values()
                .chain(self.upstream.iter().flat_map(|upstream| upstream.refs.values()))
                .map(String::as_str)
                .chain(except.iter().copied())
                .map(|object| format!("^{object}"));
            let listed = self.git.run_from(&["rev-list", "--ignore-missing", tip, "--stdin"], as_input(known)?)?;
            lacking.extend(listed.lines().map(str::to_owned));
        }
        let mut seen = HashSet::new();
        lacking.retain(|commit| seen.insert(commit.clone()));
        Ok(lacking)
    }

    /// As [`Remote::lacks`], after a fetch if that could change the answer.
    pub fn surely_lacks(&self, tip: &str, except: &[&str]) -> io::Result<Vec<String>> {
        if self.lacks(tip, except)?.is_empty() {
            return Ok(Vec::new());
        }
        self.fetch()?;
        self.lacks(tip, except)
    }

    /// Gets the commits of the branches that are also known here and have moved.
    fn fetch(&self) -> io::Result<()> {
        let tracking = format!("refs/remotes/{}/", self.name);
        let listed = self.git.run(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/", &tracking])?;
        let local = listed.lines().filter_map(|line| line.split_once(' '));
        let (names, objects): (HashSet<String>, HashSet<&str>) =
            local.map(|(name, object)| (name.replacen(&tracking, "refs/heads/", 1), object)).unzip();
        for address in self.addresses.iter().chain(&self.upstream) {
            let moved = address.refs.iter().filter(|(name, tip)| names.contains(*name) && !objects.contains(&tip[..]));
            let moved: Vec<String> = moved.map(|(name, _)| name.clone()).collect();
            if !moved.is_empty() {
                self.fetch_objects(address, moved)?;
            }
        }
        Ok(())
    }

    fn fetch_objects(&self, address: &Address, refs: Vec<String>) -> io::Result<()> {
        let only_objects = ["--refmap=", "--no-tags", "--no-prune", "--no-write-fetch-head", "--recurse-submodules=no"];
        let args = [&["fetch", "--quiet", "--no-auto-gc"][..], &only_objects, &["--stdin", "--", &address.name]];
        self.git.run_from(&args.concat(), as_input(refs)?).map(drop)
    }

    /// The latest commit that `tip` leads to and that the remote has, given those that it lacks.
    pub fn last_shared(&self, tip: &str, lacking: &[String]) -> io::Result<Option<String>> {
        let listed = self.git.run(&["rev-list", "--date-order", &format!("--max-count={}", lacking.len() + 1), tip])?;
        let lacking: HashSet<&str> = lacking.iter().map(String::as_str).collect();
        Ok(listed.lines().find(|commit| !lacking.contains(commit)).map(str::to_owned))
    }

    /// Pushes nothing else, whatever the user's settings add to a push.
    pub fn push(&self, commit: &str, branch: &str) -> io::Result<()> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let args = ["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no", "--", &self.name, &refspec];
        self.git.run(&args).map(drop)
    }
}

fn as_input(lines: impl IntoIterator<Item = String>) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(lines.into_iter().map(|line| line + "\n").collect::<String>().as_bytes())?;
    file.rewind()?;
    Ok(file)
}
