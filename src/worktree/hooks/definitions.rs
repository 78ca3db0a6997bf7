//! The files that say what the hooks do. Work must not get past a hook by changing one.

use std::io;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sandbox::real;
use serde_json::Value;

use crate::model::hooks::HookFolder;
use crate::worktree::difference::{self, Difference};
use crate::worktree::git::Git;
use crate::worktree::index::with_pathspecs;

/// How the names of the hook managers' own files and folders start, less a leading dot.
const MANAGERS: [&str; 11] = [
    "pre-commit-config.",
    "prek.toml",
    "husky",
    "lintstagedrc",
    "lint-staged.config.",
    "commitlintrc",
    "commitlint.config.",
    "lefthook",
    "simple-git-hooks",
    "overcommit.yml",
    "gitlint",
];

/// Their sections of a `package.json`.
const SECTIONS: [&str; 4] = ["lint-staged", "commitlint", "husky", "simple-git-hooks"];

/// What may come before the name of a script that is not executable itself.
const INTERPRETERS: [&str; 9] = [".", "source", "sh", "bash", "python", "python3", "node", "ruby", "perl"];

/// The definitions that differ between two commits or trees, with the scripts that those of `before` name.
pub fn changed(git: &Git, folder: &HookFolder, before: &str, after: &str) -> io::Result<Vec<PathBuf>> {
    let text = text_of_definitions(git, folder, before)?;
    let words = text.split(|c: char| c.is_whitespace() || "\"'`;&|(),[]".contains(c)).filter(|word| !word.is_empty());
    let words: Vec<&str> = words.collect();
    let is_run = |difference: &Difference| {
        let is_named = |word: &str| Path::new(word).ends_with(&difference.path);
        let is_interpreted = |pair: &[&str]| INTERPRETERS.contains(&pair[0]) && is_named(pair[1]);
        difference.old.is_executable() && words.iter().any(|word| is_named(word))
            || words.windows(2).any(is_interpreted)
    };
    let mut differences = difference::between(git, before, after)?;
    differences.retain(|difference| {
        let path = &difference.path;
        is_definition(folder, path)
            || is_run(difference)
            || path.ends_with("package.json") && changes_a_section(git, difference, &words)
    });
    Ok(differences.into_iter().map(|difference| difference.path).collect())
}

fn is_definition(folder: &HookFolder, path: &Path) -> bool {
    let is_a_managers = |name: &str| MANAGERS.iter().any(|start| name.trim_start_matches('.').starts_with(start));
    // Only a hidden folder is a manager's: `husky/` may be the project's own code.
    let hidden_folders = path.iter().filter_map(|part| part.to_str()).filter(|part| part.starts_with('.'));
    let file = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with("husky"));
    folder.in_tree.as_ref().is_some_and(|inner| path.starts_with(inner) || inner.starts_with(path))
        || hidden_folders.chain(file).any(is_a_managers)
}

/// A script counts if its name is among the `words` of the hooks, as in `npm run lint`.
fn changes_a_section(git: &Git, manifest: &Difference, words: &[&str]) -> bool {
    let [old, new] = [&manifest.old, &manifest.new].map(|entry| read_manifest(git, &entry.object));
    SECTIONS.iter().any(|section| old.get(section) != new.get(section))
        || words.iter().any(|word| old["scripts"].get(word) != new["scripts"].get(word))
}

/// Null if there is no such file, or it is not JSON.
fn read_manifest(git: &Git, object: &str) -> Value {
    let text = git.run(&["cat-file", "blob", object]).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

fn text_of_definitions(git: &Git, folder: &HookFolder, commit: &str) -> io::Result<String> {
    let mut texts = Vec::new();
    for name in ["pre-commit", "commit-msg", "post-merge"] {
        texts.extend(std::fs::read_to_string(folder.path.join(name)));
    }
    let tracked = git.list(&["ls-tree", "-r", "-z", "--name-only", commit])?;
    for path in tracked.iter().filter(|path| is_definition(folder, path)) {
        texts.extend(git.run(&["cat-file", "blob", &format!("{commit}:{}", path.display())]));
    }
    let manifest = read_manifest(git, &format!("{commit}:package.json"));
    texts.extend(SECTIONS.iter().filter_map(|section| manifest.get(section)).map(Value::to_string));
    let text = texts.join("\n");
    Ok(text.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<Vec<_>>().join("\n"))
}

/// The folder to run the hooks from. One in the tree is given what the checkout's has besides tracked files, as
/// husky's `.husky/_`, so the hooks do not depend on a set-up that the work could have changed.
pub fn install(git: &Git, folder: &HookFolder) -> io::Result<PathBuf> {
    let Some(inner) = &folder.in_tree else { return Ok(folder.path.clone()) };
    let own = git.dir().join(inner);
    // A link may lead to the user's own files.
    if real(&own) != own || !folder.path.is_dir() {
        return Ok(own);
    }
    let tracked = git.list(&with_pathspecs(&["ls-files", "-z"], "literal", std::slice::from_ref(inner)))?;
    durable::make_dirs(&own)?;
    for name in durable::names(&folder.path)? {
        if !tracked.iter().any(|path| path.starts_with(inner.join(&name))) {
            let copy = own.join(&name);
            durable::remove(&copy).or_else(|_| durable::remove_tree(&copy))?;
            durable::copy_tree(&folder.path.join(&name), &copy)?;
        }
    }
    Ok(own)
}
