//! pip, uv and poetry. Each worktree gets a virtualenv of its own, so that none of the user's is changed.

use std::path::Path;

use toml::{Table, Value};

use super::folder::Folder;
use super::toolchain::{Toolchain, quoted};

const PYPROJECT: &str = "pyproject.toml";
const ACTIVATE: &str = ". .venv/bin/activate";
/// What projects call the dependencies of their tests, the narrowest first.
const TEST_NAMES: [&str; 4] = ["test", "tests", "testing", "dev"];

struct Project<'a> {
    folder: &'a Folder,
    pyproject: Value,
    /// The requirements files that the tests need.
    requirements: Vec<String>,
    /// The text of `setup.py` and `setup.cfg`.
    setup_text: String,
}

pub fn find(folder: &Folder) -> Option<Toolchain> {
    let project = Project {
        folder,
        pyproject: Value::Table(folder.text(PYPROJECT).parse::<Table>().unwrap_or_default()),
        requirements: requirements(folder),
        setup_text: folder.text("setup.py") + &folder.text("setup.cfg"),
    };
    let toolchain = if folder.has("uv.lock") {
        project.uv("uv.lock")
    } else if folder.has("poetry.lock") {
        project.poetry("poetry.lock")
    } else if project.at("tool.poetry").is_some() {
        project.poetry(PYPROJECT)
    } else if project.at("tool.uv").is_some() && project.at("project").is_some() {
        project.uv(PYPROJECT)
    } else {
        project.pip()?
    };
    Some(if project.has_tests() { toolchain } else { Toolchain { verify: None, ..toolchain } })
}

/// `requirements.txt`, and the first file that is named for the tests.
fn requirements(folder: &Folder) -> Vec<String> {
    let shapes =
        ["requirements-@.txt", "requirements_@.txt", "@-requirements.txt", "requirements/@.txt", "@/requirements.txt"];
    let mut named = TEST_NAMES.iter().flat_map(|name| shapes.map(|shape| shape.replace('@', name)));
    let main = folder.first_of(&["requirements.txt"]).map(str::to_owned);
    main.into_iter().chain(named.find(|file| folder.has(file))).collect()
}

fn is_test_file(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".py").is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test") || stem == "tests")
}

/// Whether a list of requirements has pytest or a plug-in of it. Tools with such names, as `flake8-pytest`, do not count.
fn names_pytest(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).any(|word| word.starts_with("pytest"))
}

fn has_pytest(requirements: &Value) -> bool {
    names_pytest(&requirements.to_string())
}

impl Project<'_> {
    /// A value of pyproject.toml, by its dotted key.
    fn at(&self, key: &str) -> Option<&Value> {
        key.split('.').try_fold(&self.pyproject, |value, name| value.get(name))
    }

    /// The entry of a table of extras or groups that the tests need.
    fn for_tests(&self, key: &str) -> Option<(&str, &Value)> {
        let table = self.at(key)?.as_table()?;
        let usual = TEST_NAMES.iter().filter_map(|name| table.get_key_value(*name));
        let with_pytest = usual.clone().chain(table).find(|(_, listed)| has_pytest(listed));
        with_pytest.or(usual.clone().next()).map(|(name, listed)| (name.as_str(), listed))
    }

    fn extra(&self) -> Option<(&str, &Value)> {
        self.for_tests("project.optional-dependencies")
    }

    fn group(&self) -> Option<(&str, &Value)> {
        self.for_tests("dependency-groups")
    }

    /// Whether pytest comes with the project's dependencies, its extra, its group, or the lists at `keys`.
    fn brings_pytest(&self, keys: &[&str]) -> bool {
        let chosen = self.extra().into_iter().chain(self.group()).map(|(_, listed)| listed);
        keys.iter().chain(&["project.dependencies"]).filter_map(|key| self.at(key)).chain(chosen).any(has_pytest)
    }

    fn has_tests(&self) -> bool {
        self.at("tool.pytest").is_some()
            || self.folder.has("pytest.ini")
            || self.folder.files.iter().any(|file| is_test_file(file))
    }

    /// Django's own runner, for a project that has not set pytest up.
    fn django(&self, has_pytest: bool) -> Option<&'static str> {
        (!has_pytest && self.folder.has("manage.py")).then_some("python manage.py test")
    }

    fn uv(&self, file: &str) -> Toolchain {
        let mut options = String::new();
        if self.at("tool.uv.workspace").is_some() {
            options += " --all-packages";
        }
        if let Some((extra, _)) = self.extra() {
            options += &format!(" --extra {}", quoted(extra));
        }
        if let Some((group, _)) = self.group().filter(|(name, _)| *name != "dev") {
            options += &format!(" --group {}", quoted(group));
        }
        let has_pytest = self.brings_pytest(&["dependency-groups.dev", "tool.uv.dev-dependencies"]);
        // With `python -m`, a pytest that is elsewhere on PATH cannot stand in for the tree's.
        let pytest = if has_pytest { "python -m pytest" } else { "--with pytest python -m pytest" };
        let verify = format!("uv run{options} {}", self.django(has_pytest).unwrap_or(pytest));
        Toolchain::new("uv", file, Some(&format!("uv sync{options}")), Some(&verify))
    }

    /// poetry installs into the virtualenv that is active, and would otherwise leave one behind for each worktree.
    fn poetry(&self, file: &str) -> Toolchain {
        let mut install = "poetry install".to_owned();
        if let Some((extra, _)) = self.extra().or(self.for_tests("tool.poetry.extras")) {
            install += &format!(" --extras {}", quoted(extra));
        }
        if let Some((group, listed)) = self.for_tests("tool.poetry.group")
            && listed.get("optional").and_then(Value::as_bool) == Some(true)
        {
            install += &format!(" --with {}", quoted(group));
        }
        let has_pytest = self.brings_pytest(&["tool.poetry"]);
        if self.lacks_runner(has_pytest) {
            install += " && pip install pytest";
        }
        self.in_virtualenv("poetry", file, &install, has_pytest)
    }

    fn pip(&self) -> Option<Toolchain> {
        let has_build = self.at("project").or(self.at("build-system")).is_some();
        let package = if has_build { Some(PYPROJECT) } else { self.folder.first_of(&["setup.py"]) };
        let is_own_test = |file: &&Path| {
            is_test_file(file) && ["", "test", "tests"].iter().any(|name| file.parent() == Some(Path::new(name)))
        };
        let own_test = || self.folder.files.iter().map(AsRef::as_ref).find(is_own_test)?.to_str();
        let file = package.or(self.requirements.first().map(String::as_str));
        let file = file.or(self.folder.first_of(&["pytest.ini", "manage.py"])).or_else(own_test)?;

        let mut install = "pip install".to_owned();
        if let Some((group, _)) = self.group() {
            install = format!("pip install 'pip>=25.1' && pip install --group {}", quoted(group));
        }
        if package.is_some() {
            let extra = self.extra().map(|(name, _)| name).or(self.extra_of_setup());
            install += &format!(" -e {}", extra.map_or(".".into(), |extra| quoted(&format!(".[{extra}]"))));
        }
        self.requirements.iter().for_each(|file| install += &format!(" -r {file}"));
        let has_pytest =
            self.brings_pytest(&[]) || self.requirements.iter().any(|it| names_pytest(&self.folder.text(it)));
        if self.lacks_runner(has_pytest) {
            install += " pytest";
        } else if install == "pip install" {
            // Nothing says what `manage.py` needs.
            install += " django";
        }
        Some(self.in_virtualenv("pip", file, &install, has_pytest))
    }

    /// A guess from the words of a program, which is safe because pip only warns of an extra that does not exist.
    fn extra_of_setup(&self) -> Option<&'static str> {
        let (_, extras) = self.setup_text.split_once("extras_require")?;
        let is_key = |name: &&str| {
            [format!("\"{name}\":"), format!("'{name}':"), format!("\n{name} =")].iter().any(|key| extras.contains(key))
        };
        TEST_NAMES.into_iter().find(is_key)
    }

    fn lacks_runner(&self, has_pytest: bool) -> bool {
        !has_pytest && self.django(has_pytest).is_none()
    }

    fn in_virtualenv(&self, tool: &'static str, file: &str, install: &str, has_pytest: bool) -> Toolchain {
        let setup = format!("python3 -m venv .venv && {ACTIVATE} && {install}");
        let verify = format!("{ACTIVATE} && {}", self.django(has_pytest).unwrap_or("python -m pytest"));
        Toolchain::new(tool, file, Some(&setup), Some(&verify))
    }
}
