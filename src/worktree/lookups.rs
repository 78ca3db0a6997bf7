//! Questions about saved changes, put to git for many runs at once and remembered.
//!
//! A view of 200 runs would otherwise start git some 2,000 times.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Seek, Write};

use super::branch::Line;
use super::git::Git;
use super::landed::Branch;
use super::merge;
use crate::model::fact::Change;
use crate::model::id::RunId;
use crate::model::work::Landed;

/// Two git trees.
type Pair = (String, String);

/// It remembers where branches stood, so it serves one look at a repository and no more.
pub struct Lookups<'a> {
    git: Git<'a>,
    /// The git tree of each commit or branch. `None` if there is no such thing.
    trees: HashMap<String, Option<String>>,
    differing: HashMap<Pair, HashSet<String>>,
    /// The latest commits of all branches, once they have been asked for.
    recent: Option<HashSet<String>>,
}

impl<'a> Lookups<'a> {
    pub fn new(git: Git<'a>) -> Lookups<'a> {
        Lookups { git, trees: HashMap::new(), differing: HashMap::new(), recent: None }
    }

    /// Fetches, with two commands, what it takes to ask whether each change is on the branch beside it.
    pub fn prefetch(&mut self, questions: &[(String, Change)]) -> io::Result<()> {
        self.fetch_trees(
            questions.iter().flat_map(|(tip, change)| [tip, &change.from, &change.to]).map(String::as_str),
        )?;
        let pairs = questions.iter().flat_map(|(tip, change)| [(&change.from, &change.to), (&change.from, tip)]);
        let pairs: Vec<Pair> = pairs.filter_map(|(from, to)| self.tree_of(from).zip(self.tree_of(to))).collect();
        self.fetch_differing(pairs)
    }

    pub fn tree_of(&mut self, name: &str) -> Option<String> {
        match self.fetch_trees([name]) {
            Ok(()) => self.trees.get(name)?.clone(),
            // This way needs no temporary file.
            Err(_) => self.git.tree_of(name).ok(),
        }
    }

    /// The commit that stands for `landed` now, unless every branch has lost it. A repository that cannot be read says
    /// nothing against it.
    pub fn commit_of(&mut self, landed: &Landed) -> Option<String> {
        let list = || self.git.run(&["rev-list", "--branches", "--max-count=2000"]).unwrap_or_default();
        let recent = self.recent.get_or_insert_with(|| list().lines().map(str::to_owned).collect());
        if recent.contains(&landed.commit) || self.git.is_on_a_branch(&landed.commit).unwrap_or(true) {
            return Some(landed.commit.clone());
        }
        let find = |name: Option<&str>| {
            let tip = self.git.resolve(&name.map_or("HEAD".into(), |name| format!("refs/heads/{name}"))).ok()??;
            Branch { git: &self.git, name, tip: &tip }.find(landed).ok()?
        };
        find(landed.branch.as_deref()).or_else(|| find(None))
    }

    /// Whether `tip`, which has `changes`, has got them since the record `base` of the run `recorded_as`. An older
    /// commit has every change that takes something back.
    pub fn has_gained(&self, tip: &str, recorded_as: &RunId, base: &str, changes: &[Change]) -> io::Result<bool> {
        let line = Line::begin(self.git.clone(), recorded_as, base)?.onto(tip);
        let undoes_uncommitted = !line.left_out()?.is_empty() && merge::has(&self.git, &line.start, changes)?;
        Ok(!undoes_uncommitted && line.has_start()?)
    }

    /// Whether `changes` leave every file as they found it. `None` if git does not have them.
    pub fn are_nil(&mut self, changes: &[Change]) -> Option<bool> {
        for change in changes {
            if self.tree_of(&change.from)? != self.tree_of(&change.to)? {
                return Some(false);
            }
        }
        Some(true)
    }

    /// As [`merge::has_whole`], which it calls only where the names of the changed files do not tell.
    pub fn has_whole(&mut self, tip: &str, changes: &[Change]) -> bool {
        let Some(tree) = self.tree_of(tip) else { return false };
        let by_names = if let [only] = changes { self.has_by_names(tip, only) } else { None };
        by_names.unwrap_or_else(|| merge::has_whole(&self.git, &tree, changes).unwrap_or(false))
    }

    fn has_by_names(&mut self, tip: &str, change: &Change) -> Option<bool> {
        let changed = self.differing(&change.from, &change.to)?.clone();
        if !changed.is_subset(self.differing(&change.from, tip)?) {
            // One of its files is still as it was before.
            return Some(false);
        }
        changed.is_disjoint(self.differing(&change.to, tip)?).then_some(true)
    }

    fn differing(&mut self, from: &str, to: &str) -> Option<&HashSet<String>> {
        let pair = (self.tree_of(from)?, self.tree_of(to)?);
        self.fetch_differing(vec![pair.clone()]).ok()?;
        self.differing.get(&pair)
    }

    fn fetch_trees<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) -> io::Result<()> {
        let new: BTreeSet<&str> = names.into_iter().filter(|name| !self.trees.contains_key(*name)).collect();
        let lines = new.iter().map(|name| format!("{name}^{{tree}}\n")).collect();
        let answers = self.ask(&["cat-file", "--batch-check=%(objectname)"], lines)?;
        for (name, answer) in new.into_iter().zip(answers.lines()) {
            // What git lacks is answered with the question and the word "missing".
            self.trees.insert(name.to_owned(), (!answer.contains(' ')).then(|| answer.to_owned()));
        }
        Ok(())
    }

    /// For each pair git repeats the line, and then gives `:MODES AND IDS\0PATH\0` for each file.
    fn fetch_differing(&mut self, pairs: Vec<Pair>) -> io::Result<()> {
        let new: BTreeSet<Pair> = pairs.into_iter().filter(|pair| !self.differing.contains_key(pair)).collect();
        let lines = new.iter().map(|(from, to)| format!("{from} {to}\n")).collect();
        let answers = self.ask(&["diff-tree", "--stdin", "-r", "-z", "--no-renames"], lines)?;
        let mut rest = answers.as_str();
        for (from, to) in new {
            let Some(entries) = rest.strip_prefix(&format!("{from} {to}")) else { break };
            rest = entries.trim_start_matches('\n');
            let mut files = HashSet::new();
            while let Some((path, after)) =
                rest.strip_prefix(':').and_then(|it| it.split_once('\0')?.1.split_once('\0'))
            {
                files.insert(path.to_owned());
                rest = after;
            }
            self.differing.insert((from, to), files);
        }
        Ok(())
    }

    fn ask(&self, args: &[&str], lines: String) -> io::Result<String> {
        if lines.is_empty() {
            return Ok(String::new());
        }
        let mut input = tempfile::tempfile()?;
        input.write_all(lines.as_bytes())?;
        input.rewind()?;
        self.git.run_from(args, input)
    }
}
