//! Sees that a check would read the checkout in a way that cannot be redirected, or that a set-up would point one of
//! the user's Pythons at a tree. This reads a line's words, and not the scripts that it runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sandbox::real;

use super::{builds, node, python};
use crate::runtime::variable;
use crate::worktree::git::Git;
use crate::worktree::index::with_pathspecs;

/// Stands for the checkout's path while a line is split, since that path may have spaces.
const CHECKOUT_MARK: &str = "\u{1}";
const CARGO_FOLDER_OPTIONS: [&str; 4] =
    ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "--target-dir"];

pub struct Refusal {
    /// It follows "the check `…`" or "the set-up `…`".
    pub cause: String,
    pub hint: String,
}

impl Refusal {
    fn new(cause: impl Into<String>, hint: impl Into<String>) -> Option<Refusal> {
        Some(Refusal { cause: cause.into(), hint: hint.into() })
    }
}

/// A line for the shell that is to run in a worktree.
pub struct ShellLine<'a> {
    /// Git in the checkout, with the environment that the line gets.
    git: Git<'a>,
    state: PathBuf,
    text: &'a str,
    /// Without their quotes, and with the checkout and the home directory filled in.
    words: Vec<String>,
}

impl<'a> ShellLine<'a> {
    pub fn new(git: Git<'a>, state: &Path, text: &'a str) -> ShellLine<'a> {
        let checkout = git.dir().to_string_lossy().into_owned();
        let home = variable(git.environ(), "HOME").unwrap_or("~");
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let mut plain = lines.join("\n").replace(['"', '\'', '\\'], "");
        for name in ["${COHORT_CHECKOUT}", "${COHORT_CHECKOUT:?}", "$COHORT_CHECKOUT", &checkout] {
            plain = plain.replace(name, CHECKOUT_MARK);
        }
        let fill = |word: &str| {
            // As in `-C/path`.
            let start = if word.starts_with('-') { word.find(CHECKOUT_MARK).unwrap_or(0) } else { 0 };
            let word = word[start..].replace(CHECKOUT_MARK, &checkout);
            let below_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|name| word.strip_prefix(name));
            below_home.map(|inner| format!("{home}/{inner}")).unwrap_or(word)
        };
        let words = plain.split(|c: char| c.is_whitespace() || ";|&()<>=:,`".contains(c));
        let words = words.filter(|word| !word.is_empty()).map(fill).collect();
        ShellLine { git, state: real(state), text, words }
    }

    /// Why this cannot be a check.
    pub fn as_check(&self) -> Option<Refusal> {
        self.names_sources()
            .or_else(|| self.shares_cargo_folder())
            .or_else(|| self.drops_python_path())
            .or_else(|| self.installs_into_users_python())
            .or_else(|| self.lies_below_workspaces())
    }

    /// Why this cannot be a set-up.
    pub fn as_setup(&self) -> Option<Refusal> {
        self.installs_into_users_python().or_else(|| self.shares_cargo_folder())
    }

    /// Each folder such as `.venv/bin` that it runs a program from, unless it makes a virtualenv itself.
    pub fn relative_bin_folders(&self) -> Vec<&Path> {
        if self.has(&["-m", "venv"]) || self.has(&["uv", "venv"]) || self.has(&["virtualenv"]) {
            return Vec::new();
        }
        let folders = self.words.iter().filter_map(|word| Path::new(word).parent());
        folders.filter(|folder| folder.is_relative() && folder.ends_with("bin")).collect()
    }

    fn has(&self, words: &[&str]) -> bool {
        self.words.windows(words.len()).any(|found| {
            let program = found[0].rsplit('/').next().unwrap_or_default();
            program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == words[0] && found[1..] == words[1..]
        })
    }

    /// The absolute paths that it names, each as far as it is known before the shell runs.
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let is_plain = |name: &&OsStr| !name.to_string_lossy().contains(['$', '*', '?', '[', '{']);
        let absolute = self.words.iter().map(Path::new).filter(|path| path.is_absolute());
        absolute.map(move |path| path.iter().take_while(is_plain).collect())
    }

    fn named_virtualenvs(&self) -> Vec<PathBuf> {
        let around = |path: PathBuf| path.ancestors().find(|dir| python::is_virtualenv(dir)).map(real);
        self.paths().filter_map(around).collect()
    }

    fn names_sources(&self) -> Option<Refusal> {
        let checkout = self.git.dir();
        let is_state = |path: &Path| self.state.starts_with(checkout) && path.starts_with(&self.state);
        let mut paths = self.paths().filter(|path| !path.ancestors().any(python::is_virtualenv)).map(|it| real(&it));
        let path =
            paths.find(|path| !is_state(path) && path.strip_prefix(checkout).is_ok_and(|it| self.is_code(it)))?;
        let inner = path.strip_prefix(checkout).ok()?;
        let hint = match inner.as_os_str().is_empty() {
            true => "a check starts in the worktree, so leave that path out, or write `.`".into(),
            false => format!("a check starts in the worktree, so write `{}`, from the top of that", inner.display()),
        };
        Refusal::new(format!("names {}, so it would test your checkout and not the work", path.display()), hint)
    }

    /// Whether a path within the checkout has files that the tree has its own of, or what was built from those.
    fn is_code(&self, inner: &Path) -> bool {
        let path = self.git.dir().join(inner);
        let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        let is_listed =
            || self.git.list(&with_pathspecs(&listing, "literal", &[inner.into()])).is_ok_and(|it| !it.is_empty());
        let is_installed = inner.iter().any(|name| name == node::MODULES);
        let mut folders = path.ancestors().take(inner.iter().count());
        inner.as_os_str().is_empty()
            || !is_installed && folders.any(|folder| folder.is_dir() && builds::is_build_folder(folder))
            || path.ends_with(node::MODULES) && node::workspace_link(&self.git, &path).is_some()
            || is_listed()
    }

    fn shares_cargo_folder(&self) -> Option<Refusal> {
        let names_one = |pair: &&[String]| CARGO_FOLDER_OPTIONS.contains(&&*pair[0]) && pair[1].starts_with('/');
        let pair = self.words.windows(2).filter(names_one).find(|pair| !pair[1].contains(['$', '{']))?;
        Refusal::new(
            format!("has every worktree build in {}, where cargo takes another tree's output for fresh", pair[1]),
            format!("leave {} out; `cache = [\"target\"]` in .cohort/config.toml keeps a landing's build", pair[0]),
        )
    }

    /// The words that keep `PYTHONPATH` from a Python.
    fn isolation(&self) -> Option<String> {
        for (index, word) in self.words.iter().enumerate() {
            let program = word.rsplit('/').next().unwrap_or_default();
            let mut options = self.words[index + 1..].iter().take_while(|word| word.starts_with('-'));
            let isolates = |option: &&String| match program {
                "env" => ["-i", "-", "--ignore-environment"].contains(&option.as_str()),
                _ if !python::is_interpreter(program) => false,
                _ => option[1..].chars().take_while(|c| !"-cmWX".contains(*c)).any(|c| c == 'I' || c == 'E'),
            };
            if let Some(option) = options.find(isolates) {
                return Some(format!("{program} {option}"));
            }
        }
        let keeps = self.text.contains("$PYTHONPATH") || self.text.contains("${PYTHONPATH");
        (self.has(&["PYTHONPATH"]) && !keeps).then(|| "PYTHONPATH=".into())
    }

    /// The prefixes of the Pythons that it may run and that rely on `PYTHONPATH`. A virtualenv on `PATH` does not.
    fn unhooked_pythons(&self) -> Vec<PathBuf> {
        let environ = self.git.environ();
        let mut prefixes = self.named_virtualenvs();
        let folders: Vec<&Path> = variable(environ, "PATH").unwrap_or_default().split(':').map(Path::new).collect();
        let first = folders.iter().find(|folder| ["python", "python3"].iter().any(|name| folder.join(name).exists()));
        let prefix = first.and_then(|folder| folder.parent());
        if let Some(prefix) = prefix.filter(|prefix| !python::is_virtualenv(prefix)) {
            let user = variable(environ, "HOME").map(|home| Path::new(home).join(".local"));
            prefixes.extend(variable(environ, "PYTHONUSERBASE").map(PathBuf::from).or(user));
            // Debian's Python installs below /usr/local, and pyenv's are beside its shims.
            prefixes.extend([prefix.to_owned(), prefix.join("local")]);
            let versions = prefix.join("versions");
            prefixes.extend(durable::names(&versions).unwrap_or_default().iter().map(|name| versions.join(name)));
        }
        prefixes
    }

    fn drops_python_path(&self) -> Option<Refusal> {
        let words = self.isolation()?;
        let prefix = self.unhooked_pythons().into_iter().find(|it| python::has_editable_install(it, self.git.dir()))?;
        let instead = match words.ends_with('=') {
            true => "keep what it has, as in `PYTHONPATH=src:$PYTHONPATH`",
            false => "leave that option out",
        };
        Refusal::new(
            format!("has `{words}`, so Python would import your checkout, which is installed in {}", prefix.display()),
            format!("{instead}; or activate a virtualenv, and name its programs without their path"),
        )
    }

    /// pip is also stopped as it starts. uv and poetry are not, so only their words can tell.
    fn installs_into_users_python(&self) -> Option<Refusal> {
        let environ = self.git.environ();
        let names_project =
            self.words.iter().any(|it| ["-e", "--editable", "."].contains(&&**it) || it.starts_with(".["));
        let pip_installs = self.has(&["pip", "install"]) && names_project;
        let installs_into_active = pip_installs || self.has(&["poetry", "install"]) || self.has(&["--active"]);
        let syncs = self.has(&["uv", "sync"]) || self.has(&["uv", "run"]) && !self.has(&["--no-sync"]);
        let is_aimed = self.has(&["ln"]) || self.has(&["UV_PROJECT_ENVIRONMENT"]);
        if let Some(venv) = self.named_virtualenvs().first().filter(|_| installs_into_active || syncs && is_aimed) {
            return Refusal::new(
                format!("would install a worktree into your own virtualenv {}", venv.display()),
                "leave the install out, since an editable one is redirected; or list the virtualenv in \
                 .worktreeinclude, or make one with `python3 -m venv .venv`, and install into that",
            );
        }
        let uv_installs = self.has(&["uv", "pip", "install"]) && names_project;
        let has_virtualenv = variable(environ, "VIRTUAL_ENV").is_some() || self.text.contains("venv");
        let conda =
            variable(environ, "CONDA_PREFIX").filter(|_| variable(environ, "CONDA_DEFAULT_ENV") != Some("base"));
        let is_system = self.has(&["--system"]) || variable(environ, "UV_SYSTEM_PYTHON").is_some_and(|it| it != "0");
        let place = match conda {
            _ if uv_installs && is_system => "the system's Python",
            Some(prefix) if !has_virtualenv && (uv_installs || self.has(&["poetry", "install"])) => prefix,
            Some(_) | None => return None,
        };
        Refusal::new(
            format!("would install a worktree into {place}"),
            "give the worktree a virtualenv of its own, as in `uv venv && uv pip install -e .`",
        )
    }

    /// Node looks for a package in each folder above a file, and nothing can stop that.
    fn lies_below_workspaces(&self) -> Option<Refusal> {
        let above = self.state.ancestors().take_while(|dir| dir.starts_with(self.git.dir()));
        let link = above.into_iter().find_map(|dir| node::workspace_link(&self.git, &dir.join(node::MODULES)))?;
        Refusal::new(
            format!("would run below your checkout, where Node finds the checkout's own {}", link.display()),
            "set COHORT_HOME to a directory outside the checkout",
        )
    }
}
