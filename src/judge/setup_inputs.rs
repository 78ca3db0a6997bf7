//! Which of a project's files a set-up reads. Once one of them has changed, what it installed is out of date.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::named_files::NamedFiles;
use super::protected::{Case, matcher, matches};

/// In gitignore's syntax: what the usual package managers read.
const MANIFESTS: &str = "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml \
    pnpm-workspace.yaml bun.lock bun.lockb .npmrc .yarnrc .yarnrc.yml **/patches/*.patch \
    pyproject.toml setup.py setup.cfg uv.toml uv.lock poetry.lock pdm.lock pylock*.toml Pipfile Pipfile.lock \
    *requirements*.txt **/requirements/*.txt constraints*.txt environment.yml pixi.toml pixi.lock .python-version \
    Cargo.toml Cargo.lock go.mod go.sum Gemfile Gemfile.lock *.gemspec composer.json composer.lock mix.exs mix.lock";
/// An install may compile these into a virtualenv or `node_modules`, where it is not taken for a build.
const COMPILED: &str = "*.c *.cc *.cpp *.h *.hpp *.pyx *.pxd *.f90 meson.build CMakeLists.txt *.prisma";
/// These read no file but those that they are given.
const FILE_COMMANDS: &str = "cp rsync ln mv rm mkdir touch chmod cd echo test [ set for true git";
const SHELL_WORDS: &str = "if then elif else fi do done ! { }";

/// Whether the `setup` command names any of the `files` or installs from one. Their paths are relative to the top of the tree.
pub fn reads_any(setup: &str, files: &[PathBuf]) -> bool {
    let line = NamedFiles::of(setup, Path::new(""), &BTreeMap::new());
    let (is_manifest, is_compiled) = (manifests(), one_of(COMPILED));
    // To copy the checkout's packages again would only take away those that a step has installed.
    let installs = !only_copies(setup);
    files.iter().any(|file| {
        line.named.contains(file)
            || line.task_files.contains(file)
            || installs && (is_manifest(file) || is_compiled(file))
    })
}

/// A test for the path of a manifest or a lock file.
pub fn manifests() -> impl Fn(&Path) -> bool {
    one_of(MANIFESTS)
}

fn one_of(patterns: &str) -> impl Fn(&Path) -> bool {
    let patterns = matcher(&Vec::from_iter(patterns.split_whitespace()), Case::Any);
    move |path| matches(&patterns, path)
}

pub fn only_copies(setup: &str) -> bool {
    let is_among = |names: &str, word: &str| names.split(' ').any(|name| name == word);
    let setup = setup.replace(">&", ">");
    let lines = setup.lines().filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines.flat_map(|line| line.split([';', '&', '|', '(', ')']));
    let mut programs =
        commands.filter_map(|command| command.split_whitespace().find(|word| !is_among(SHELL_WORDS, word)));
    programs.all(|program| is_among(FILE_COMMANDS, program))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_install_reads_manifests_and_any_set_up_reads_what_it_names() {
        let table = [
            ("npm ci", "package-lock.json", true),
            ("npm ci", "packages/a/package.json", true),
            ("npm ci", "prisma/schema.prisma", true),
            ("npm ci", "src/index.js", false),
            ("uv sync", "src/shop/_fast.pyx", true),
            ("uv sync", "src/shop/price.py", false),
            ("pip install -r needs.txt", "needs.txt", true),
            ("pip install -r needs.txt", "requirements/base.txt", true),
            ("make setup", "Makefile", true),
            ("cd web && ./install.sh", "web/install.sh", true),
            ("cp .env.example .env", ".env.example", true),
            ("cp -a \"$COHORT_CHECKOUT/node_modules\" . && git submodule update --init", "package.json", false),
            ("# Packages\nif [ -d web ]; then (cd web && cp -a ../x . 2>&1); fi", "web/package.json", false),
            ("cp $COHORT_CHECKOUT/.env . && npm ci", "package.json", true),
        ];
        for (setup, file, is_read) in table {
            assert_eq!(reads_any(setup, &[file.into()]), is_read, "{setup}: {file}");
        }
    }
}
