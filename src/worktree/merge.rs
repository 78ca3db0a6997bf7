//! Has git merge saved changes into a tree. This touches no file and no index.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use super::difference::{self, Difference};
use super::git::{self, Git};
use super::{case, version};
use crate::model::fact::Change;

pub enum Merged {
    Tree(String),
    /// The tree has markers in these files.
    Conflicts(String, Vec<PathBuf>),
}

/// The files in which `change` could still be made to `tree`, line by line and whatever a merge driver would say.
pub fn lacking(git: &Git, tree: &str, change: &Change) -> io::Result<Vec<PathBuf>> {
    let (merged, conflicts) = match merge_one(&without_drivers(git)?, tree, change)? {
        Merged::Tree(merged) => (merged, HashSet::new()),
        Merged::Conflicts(merged, conflicts) => (merged, conflicts.into_iter().collect()),
    };
    Ok(git.differing(tree, &merged)?.into_iter().filter(|path| !conflicts.contains(path)).collect())
}

fn without_drivers<'a>(git: &Git<'a>) -> io::Result<Git<'a>> {
    let no_attributes = git.empty_tree()?;
    // Before 2.40, git reads attributes only from the files around it.
    Ok(git.at_repository(&git.path(&["--git-common-dir"])?).with_variable("GIT_ATTR_SOURCE", no_attributes))
}

pub fn has_drivers(git: &Git) -> io::Result<bool> {
    Ok(git.output(&["config", "--get-regexp", r"^merge\..*\.driver$"])?.status.success())
}

/// The files that `changes` would change in the commit `before`, or conflict in, and that a merge driver has
/// left as they were in the commit `after`.
pub fn dropped(git: &Git, before: &str, after: &str, changes: &[Change]) -> io::Result<Vec<PathBuf>> {
    let plain = without_drivers(git)?;
    let mut tree = git.tree_of(before)?;
    let mut wanted = BTreeSet::new();
    for change in changes {
        tree = match merge_one(&plain, &tree, change)? {
            Merged::Tree(tree) => tree,
            Merged::Conflicts(tree, files) => {
                wanted.extend(files);
                tree
            }
        };
    }
    wanted.extend(git.differing(before, &tree)?);
    git.differing(before, after)?.iter().for_each(|changed| _ = wanted.remove(changed));
    Ok(wanted.into_iter().collect())
}

/// Whether `changes` leave every file as they found it.
pub fn are_nil(git: &Git, changes: &[Change]) -> io::Result<bool> {
    for change in changes {
        if git.tree_of(&change.from)? != git.tree_of(&change.to)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// As [`has`], but not by the word of a merge driver that keeps the commit's side.
pub fn has_whole(git: &Git, commit: &str, changes: &[Change]) -> io::Result<bool> {
    Ok(has(git, commit, changes)? && (!has_drivers(git)? || dropped(git, commit, commit, changes)?.is_empty()))
}

/// `git` is in the checkout, whose attributes name the merge drivers.
pub fn merge(git: &Git, tree: &str, changes: &[Change]) -> io::Result<Merged> {
    let mut merged = tree.to_owned();
    for change in changes {
        match merge_one(git, &merged, change)? {
            Merged::Tree(next) => merged = next,
            Merged::Conflicts(next, files) => {
                let (next, clashing) = move_clashes_aside(git, tree, next)?;
                return Ok(Merged::Conflicts(next, [files, clashing].concat()));
            }
        }
    }
    let (merged, clashing) = move_clashes_aside(git, tree, merged)?;
    Ok(if clashing.is_empty() { Merged::Tree(merged) } else { Merged::Conflicts(merged, clashing) })
}

/// Where the filesystem ignores case, a new file or folder conflicts with one of `ours` that has its name in another case. It is
/// moved aside, as git moves a file that is in a folder's way, so that whoever resolves the conflict finds both.
///
/// Returns the git tree, and the new paths of what was moved.
fn move_clashes_aside(git: &Git, ours: &str, merged: String) -> io::Result<(String, Vec<PathBuf>)> {
    if merged == ours || !case::is_ignored(git.dir()) {
        return Ok((merged, Vec::new()));
    }
    let differences = difference::between(git, ours, &merged)?;
    let mut added: HashMap<&PathBuf, &Difference> =
        differences.iter().filter(|it| it.old.is_absent()).map(|it| (&it.path, it)).collect();
    let clashes = if added.is_empty() { Vec::new() } else { case::clashes(git, &merged)? };
    let mut moves = Vec::new();
    let mut moved = Vec::new();
    // A file's outermost clash comes last.
    for clash in clashes.iter().rev() {
        let is_ours = || git.resolve(&format!("{ours}:{}", clash.part.display())).map(|found| found.is_some());
        if !added.contains_key(&clash.file) || clash.is_of_folders && is_ours()? {
            continue;
        }
        let Some(Difference { path, old: absent, new }) = added.remove(&clash.file) else { continue };
        let mut aside = clash.part.clone();
        aside.as_mut_os_string().push(case::CLASH_SUFFIX);
        aside.extend(path.iter().skip(clash.part.iter().count()));
        moved.push(aside.clone());
        moves.push(Difference { path: path.clone(), old: new.clone(), new: absent.clone() });
        moves.push(Difference { path: aside, old: absent.clone(), new: new.clone() });
    }
    Ok((difference::apply(git, &std::env::temp_dir(), &merged, &moves)?, moved))
}

/// Whether a commit has these changes already.
pub fn has(git: &Git, commit: &str, changes: &[Change]) -> io::Result<bool> {
    let tree = git.tree_of(commit)?;
    Ok(matches!(merge(git, &tree, changes)?, Merged::Tree(merged) if merged == tree))
}

fn merge_one(git: &Git, ours: &str, change: &Change) -> io::Result<Merged> {
    let (base, theirs) = (git.tree_of(&change.from)?, git.tree_of(&change.to)?);
    if ours == base || ours == theirs {
        return Ok(Merged::Tree(theirs));
    }
    // As children of one commit, the two sides have it as their base, whatever their real histories are.
    let side = |tree: &str| git.commit(tree, &[&change.from], "One side of a merge");
    let output = git.output(&[
        // One side is a person's files, and an untracked one should not follow a folder that the other side moved.
        "-c",
        "merge.directoryRenames=false",
        "merge-tree",
        "--write-tree",
        "-z",
        "--name-only",
        "--no-messages",
        &side(ours)?,
        &side(&theirs)?,
    ])?;
    match (output.status.code(), &git::entries(&output.stdout)[..]) {
        (Some(0), [tree]) => Ok(Merged::Tree(tree.to_string_lossy().into_owned())),
        (Some(1), [tree, files @ ..]) => Ok(Merged::Conflicts(tree.to_string_lossy().into_owned(), files.to_vec())),
        _ => Err(version::check(git).err().unwrap_or_else(|| git::failure(&output))),
    }
}
