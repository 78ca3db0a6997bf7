//! Works out from a repository's files how it is set up and tested. Nothing of the project is run here.

mod folder;
mod node;
mod python;
mod toolchain;

use std::collections::BTreeSet;

use self::folder::Folder;
pub use self::toolchain::Toolchain;
use crate::worktree::Git;

/// Folders whose projects are not the one that the repository is for.
const ASIDE: [&str; 8] = ["doc", "docs", "example", "examples", "fixtures", "node_modules", "third_party", "vendor"];
/// A repository with more projects side by side is a collection, which no one check speaks for.
const MOST_PROJECTS: usize = 8;

/// In the order in which their commands are to run. `git` is at the top of the checkout.
pub fn toolchains(git: &Git) -> Vec<Toolchain> {
    let top = Folder::of_checkout(git);
    let mut found = in_folder(&top);
    if !found.iter().any(has_tests) {
        found.extend(one_level_down(&top));
    }
    if top.has(".gitmodules") {
        found.insert(0, Toolchain::new("git", ".gitmodules", Some("git submodule update --init --recursive"), None));
    }
    found
}

fn has_tests(toolchain: &Toolchain) -> bool {
    toolchain.verify.is_some()
}

/// A language's own test command comes before `make`, whose targets often rely on a shell that has been prepared.
fn in_folder(folder: &Folder) -> Vec<Toolchain> {
    let languages = [cargo, go, java, node::find, python::find];
    let mut found: Vec<Toolchain> = languages.iter().filter_map(|find| find(folder)).collect();
    if found.iter().any(has_tests) {
        // Such as a package.json that only names a formatter.
        found.retain(has_tests);
    } else {
        found.extend(make(folder));
    }
    found
}

/// As in a repository with a `backend` and a `frontend`.
fn one_level_down(top: &Folder) -> Vec<Toolchain> {
    let in_folders = top.files.iter().filter(|file| file.iter().count() == 2);
    let names: BTreeSet<&str> = in_folders.filter_map(|file| file.parent()?.to_str()).collect();
    let mut found = Vec::new();
    for name in names.into_iter().filter(|name| !name.starts_with('.') && !ASIDE.contains(name)) {
        found.extend(in_folder(&top.inner(name)).into_iter().filter(has_tests).map(|it| it.within(name)));
        if found.len() > MOST_PROJECTS {
            return Vec::new();
        }
    }
    found
}

fn cargo(folder: &Folder) -> Option<Toolchain> {
    let file = folder.first_of(&["Cargo.toml"])?;
    Some(Toolchain::new("cargo", file, Some("cargo fetch"), Some("cargo test --workspace")))
}

fn go(folder: &Folder) -> Option<Toolchain> {
    let file = folder.first_of(&["go.work", "go.mod"])?;
    // `./...` stops at the edge of a module.
    let verify = if file == "go.work" { "go test $(go list -m -f '{{.Path}}/...')" } else { "go test ./..." };
    Some(Toolchain::new("go", file, Some("go mod download"), Some(verify)))
}

fn java(folder: &Folder) -> Option<Toolchain> {
    let ways =
        [("maven", "mvnw", "./mvnw test"), ("maven", "pom.xml", "mvn test"), ("gradle", "gradlew", "./gradlew test")];
    let (tool, file, verify) = ways.into_iter().find(|(_, file, _)| folder.has(file))?;
    Some(Toolchain::new(tool, file, None, Some(verify)))
}

fn make(folder: &Folder) -> Option<Toolchain> {
    let file = folder.first_of(&["GNUmakefile", "makefile", "Makefile"])?;
    let text = folder.text(file);
    let rules = text.lines().filter(|line| !line.starts_with(['\t', '#'])).filter_map(|line| line.split_once(':'));
    let rules =
        rules.filter(|(before, after)| !before.contains('=') && !after.trim_start_matches(':').starts_with('='));
    let targets: BTreeSet<&str> = rules.flat_map(|(targets, _)| targets.split_whitespace()).collect();
    let verify =
        ["test", "tests", "check"].into_iter().find(|name| targets.contains(name)).map(|it| format!("make {it}"));
    Some(Toolchain::new("make", file, None, verify.as_deref()))
}
