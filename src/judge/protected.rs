//! Which files do the checking, so that work which changes them is checked without that change too.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// In gitignore's syntax, as a project's `protect` is.
const TESTS: &str = "test/ tests/ Test/ Tests/ spec/ __tests__/ __snapshots__/ testdata/ \
    test_* *_test.* *.test.* *.spec.* tests.py tests.rs test.js test.[cm]js test.ts test-*.js test-*.[cm]js \
    *-test.js *-test.[cm]js";

/// What the usual test runners and linters read, and the files that Python would take for a runner or run at its start.
const CONFIGURATION: &str = "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py \
    .coveragerc pyproject.toml setup.cfg sitecustomize.py usercustomize.py /pytest.py /pytest/ /unittest.py /unittest/ \
    package.json .npmrc .yarnrc .yarnrc.yml jest.config.* jest.setup.* vitest.config.* vitest.setup.* \
    vitest.workspace.* vite.config.* .mocharc* ava.config.* karma.conf.* playwright.config.* cypress.config.* \
    .nycrc* .c8rc* .taprc node.config.json bunfig.toml pnpm-workspace.yaml go.work \
    Cargo.toml **/.cargo/config **/.cargo/config.toml **/.config/nextest.toml .rspec phpunit.xml* \
    .eslintignore .eslintrc* eslint.config.* .prettierignore .flake8 ruff.toml .ruff.toml mypy.ini .pylintrc \
    clippy.toml .golangci.* Makefile makefile GNUmakefile *.mk justfile Justfile .justfile";

const PROJECT_FOLDER: &str = ".cohort";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Test,
    /// It says how the tests are run.
    Configuration,
    /// It is in `.cohort`.
    Project,
}

pub struct Protection {
    protected: Gitignore,
    configuration: Gitignore,
    /// Both lists, for a name in any case.
    in_any_case: [Gitignore; 2],
    /// The project has no list of its own.
    pub is_default: bool,
}

impl Protection {
    /// `None` if the project's list is empty, and so nothing is protected.
    pub fn of(list: Option<&[String]>) -> Option<Protection> {
        let configuration: Vec<&str> = CONFIGURATION.split_whitespace().collect();
        let protected: Vec<&str> = match list {
            Some([]) => return None,
            Some(patterns) => patterns.iter().map(String::as_str).collect(),
            None => TESTS.split_whitespace().chain(configuration.iter().copied()).collect(),
        };
        Some(Protection {
            protected: matcher(&protected, Case::Exact),
            configuration: matcher(&configuration, Case::Exact),
            in_any_case: [matcher(&protected, Case::Any), matcher(&configuration, Case::Any)],
            is_default: list.is_none(),
        })
    }

    /// Whether a runner that found the file `old` would find it as `new`. Runners go by its ending, and by its name.
    pub fn is_still_found(&self, old: &Path, new: &Path) -> bool {
        let language = |path: &Path| match path.extension()?.to_str()? {
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Some("js".to_owned()),
            other => Some(other.to_owned()),
        };
        let has_protected_name =
            |path: &Path| path.file_name().is_some_and(|name| self.exact_kind(name.as_ref()).is_some());
        self.exact_kind(new).is_some()
            && language(old) == language(new)
            && (has_protected_name(new) || !has_protected_name(old))
    }

    /// `None` for a file that is not protected. `path` is relative to the top of the tree.
    ///
    /// A runner opens its configuration by name, so where the filesystem ignores case it takes `Conftest.py` for
    /// `conftest.py`. It finds tests by listing folders, and goes by their exact names.
    pub fn kind(&self, path: &Path) -> Option<Kind> {
        if path.iter().next().is_some_and(|first| first.eq_ignore_ascii_case(PROJECT_FOLDER)) {
            return Some(Kind::Project);
        }
        let is_configuration = || self.in_any_case.iter().all(|patterns| matches(patterns, path));
        self.exact_kind(path).or_else(|| is_configuration().then_some(Kind::Configuration))
    }

    fn exact_kind(&self, path: &Path) -> Option<Kind> {
        if path.starts_with(PROJECT_FOLDER) {
            Some(Kind::Project)
        } else if !matches(&self.protected, path) {
            None
        } else if matches(&self.configuration, path) {
            Some(Kind::Configuration)
        } else {
            Some(Kind::Test)
        }
    }
}

pub(super) fn matches(patterns: &Gitignore, path: &Path) -> bool {
    patterns.matched_path_or_any_parents(path, false).is_ignore()
}

#[derive(PartialEq)]
pub(super) enum Case {
    Exact,
    Any,
}

/// A bad pattern is refused when the project's file is read.
pub(super) fn matcher(patterns: &[&str], case: Case) -> Gitignore {
    let mut builder = GitignoreBuilder::new("");
    let _ = builder.case_insensitive(case == Case::Any);
    patterns.iter().for_each(|pattern| _ = builder.add_line(None, pattern));
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_files_are_protected_and_a_list_replaces_them() {
        let usual = Protection::of(None).unwrap();
        let own = Protection::of(Some(&["checks/**".into(), "Makefile".into(), "!checks/notes".into()])).unwrap();
        let table = [
            ("tests/data/a.json", Some(Kind::Test), None),
            ("pkg/test/a.js", Some(Kind::Test), None),
            ("src/test_a.py", Some(Kind::Test), None),
            ("a_test.go", Some(Kind::Test), None),
            ("src/a.spec.tsx", Some(Kind::Test), None),
            ("src/conftest.py", Some(Kind::Configuration), None),
            ("sub/.cargo/config.toml", Some(Kind::Configuration), None),
            ("pytest.py", Some(Kind::Configuration), None),
            ("Makefile", Some(Kind::Configuration), Some(Kind::Configuration)),
            (".cohort/agents/reviewer.md", Some(Kind::Project), Some(Kind::Project)),
            ("checks/a.sh", None, Some(Kind::Test)),
            ("checks/notes", None, None),
            ("src/Conftest.py", Some(Kind::Configuration), None),
            ("MAKEFILE", Some(Kind::Configuration), Some(Kind::Configuration)),
            (".Cohort/config.toml", Some(Kind::Project), Some(Kind::Project)),
            ("TEST_PLAN.md", None, None),
            ("Tests/AppTests/a.swift", Some(Kind::Test), None),
            ("src/pytest.py", None, None),
            ("src/contest.py", None, None),
            ("src/latest/a.py", None, None),
            ("test", None, None),
        ];
        for (path, by_default, by_list) in table {
            assert_eq!((usual.kind(Path::new(path)), own.kind(Path::new(path))), (by_default, by_list), "{path}");
        }
        assert!(Protection::of(Some(&[])).is_none());
    }
}
