//! Virtualenvs: one that stands in for the user's, and a copy that still names the place it came from.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sandbox::real;

use super::Redirect;
use crate::worktree::plain::{self, is_folder};

pub const STAND_IN: &str = "venv";
/// The name of the folder that goes on `PYTHONPATH`.
pub const STARTUP: &str = "cohort-python";

const MODULES: [(&str, &str); 2] =
    [("sitecustomize.py", include_str!("sitecustomize.py")), ("cohort_tree.py", include_str!("cohort_tree.py"))];
/// Python reads `.pth` files in the order of their names, and the hook must follow those of editable installs.
const HOOK: &str = "zzz-cohort-tree.pth";
const BASE: &str = "cohort-base.pth";
/// Older kernels read no more of a `#!` line.
const LONGEST_SHEBANG: usize = 127;

pub fn is_virtualenv(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file()
}

/// The folders of packages below a Python's prefix, relative to it. None is reached through a link.
pub fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for lib in ["lib", "lib64"].map(Path::new).into_iter().filter(|lib| is_folder(&prefix.join(lib))) {
        let names = durable::names(&prefix.join(lib)).unwrap_or_default();
        let versions = names.iter().filter(|name| is_interpreter(name)).map(|name| lib.join(name));
        for version in versions.filter(|version| is_folder(&prefix.join(version))) {
            let folders = ["site-packages", "dist-packages"].map(|name| version.join(name));
            found.extend(folders.into_iter().filter(|folder| is_folder(&prefix.join(folder))));
        }
    }
    found
}

pub fn is_interpreter(name: &str) -> bool {
    let version = name.strip_prefix("python").or(name.strip_prefix("pypy"));
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.' || c == 't'))
}

/// Whether the Python at `prefix` has an editable install of something in `checkout`.
pub fn has_editable_install(prefix: &Path, checkout: &Path) -> bool {
    let checkout = checkout.to_string_lossy();
    package_folders(prefix).iter().map(|folder| prefix.join(folder)).any(|folder| {
        let names = durable::names(&folder).unwrap_or_default();
        let mut pointers = names.iter().filter(|name| {
            name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with('_') && name.ends_with(".py")
        });
        pointers.any(|name| {
            let text = plain::read_text(&folder.join(name)).unwrap_or_default();
            plain::with_path_replaced(&text, &checkout, "") != text
        })
    })
}

impl Redirect<'_> {
    /// The folder of the modules that each Python loads as it starts.
    pub(super) fn python_startup(&self) -> io::Result<PathBuf> {
        let folder = self.support.join(STARTUP);
        self.provide(&folder, |draft| {
            let paths = [&self.tree, &self.repository, &self.state].map(|path| path.as_os_str().as_bytes());
            durable::write(&draft.join("paths"), &paths.join(&0))?;
            MODULES.iter().try_for_each(|(name, text)| durable::write(&draft.join(name), text.as_bytes()).map(drop))
        })?;
        Ok(folder)
    }

    /// The virtualenv to use in place of `named`: the tree's own at the same place, or else a stand-in.
    pub(super) fn virtualenv_for(&self, named: &Path) -> io::Result<Option<PathBuf>> {
        let original = real(named);
        if !named.is_absolute() || !is_virtualenv(&original) || self.is_own(&original) || self.is_hidden(&original) {
            return Ok(None);
        }
        if let Some(twin) = self.twin(&original).filter(|twin| is_folder(twin) && is_virtualenv(twin)) {
            return Ok(Some(twin));
        }
        let stand_in = self.stand_in(STAND_IN, &original);
        self.provide(&stand_in, |draft| self.layer_over(&original, draft, &stand_in))?;
        Ok(Some(stand_in))
    }

    /// Gives the tree a stand-in around `bin`, if it has nothing there and the checkout has a virtualenv.
    pub fn supply_virtualenv(&self, bin: &Path) -> io::Result<()> {
        let Some(place) = bin.parent().map(real) else { return Ok(()) };
        let Ok(inner) = place.strip_prefix(&self.tree) else { return Ok(()) };
        let original = real(&self.checkout().join(inner));
        let is_free = place.symlink_metadata().is_err() && place.parent().is_some_and(is_folder);
        if !is_free || inner.iter().any(|name| name == "..") || !is_virtualenv(&original) || self.is_hidden(&original) {
            return Ok(());
        }
        self.provide(&place, |draft| self.layer_over(&original, draft, &place))
    }

    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Makes a virtualenv in the empty folder `draft`, for use at `place`. It sees the packages and has the commands
    /// of `original`, and what is installed into it leaves that one alone.
    pub(super) fn layer_over(&self, original: &Path, draft: &Path, place: &Path) -> io::Result<()> {
        fs::write(draft.join("pyvenv.cfg"), plain::read_text(&original.join("pyvenv.cfg")).unwrap_or_default())?;
        fs::write(draft.join(".gitignore"), "*\n")?;
        if original.join("lib64").is_symlink() {
            symlink("lib", draft.join("lib64"))?;
        }
        for folder in package_folders(original) {
            fs::create_dir_all(draft.join(&folder))?;
            // The plain line lets pip take the folder out again, for a build in isolation.
            let base = original.join(&folder);
            let lines = format!("{}\nimport site; site.addsitedir({})\n", base.display(), literal(&base));
            fs::write(draft.join(&folder).join(BASE), lines)?;
        }
        self.add_hook(draft)?;
        // Jupyter, for one, looks for its files below the prefix.
        for data in ["share", "etc"].into_iter().filter(|data| is_folder(&original.join(data))) {
            link_files(&original.join(data), &draft.join(data))?;
        }
        fs::create_dir(draft.join("bin"))?;
        let old = named_place(original);
        for name in commands(original)? {
            let from = original.join("bin").join(&name);
            let to = draft.join("bin").join(&name);
            let script = if self.is_hidden(&from) { None } else { moved_script(&from, old.as_deref(), place) };
            match script {
                Some(text) => plain::rewrite(&to, &text, fs::metadata(&from)?.permissions())?,
                None => symlink(from, to)?,
            }
        }
        Ok(())
    }

    /// Has a virtualenv that was copied into the tree use itself and the tree. Any other is left as it is.
    pub(super) fn adopt_virtualenv(&self, venv: &Path) -> io::Result<()> {
        let old = named_place(venv);
        if old.as_ref().is_some_and(|old| real(Path::new(old)) == venv) {
            return Ok(());
        }
        self.add_hook(venv)?;
        // `activate` goes last, since it says whether this has been done.
        let mut names = commands(venv)?;
        names.sort_by_key(|name| name == "activate");
        for script in names.iter().map(|name| venv.join("bin").join(name)) {
            if let Some(text) = moved_script(&script, old.as_deref(), venv) {
                plain::rewrite(&script, &text, fs::metadata(&script)?.permissions())?;
            }
        }
        Ok(())
    }

    /// Unlike `PYTHONPATH`, this also holds under `python -I`, and where a script sets that variable anew.
    fn add_hook(&self, venv: &Path) -> io::Result<()> {
        let folder = literal(&self.python_startup()?);
        let line = format!(
            "import sys; sys.path.insert(0, {folder}); import cohort_tree; del sys.path[0]; cohort_tree.install({folder})\n"
        );
        for packages in package_folders(venv) {
            plain::rewrite(&venv.join(packages).join(HOOK), &line, fs::Permissions::from_mode(0o644))?;
        }
        Ok(())
    }
}

/// A path as Python source. A JSON string is one.
fn literal(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}

fn commands(venv: &Path) -> io::Result<Vec<String>> {
    if is_folder(&venv.join("bin")) { durable::names(&venv.join("bin")) } else { Ok(Vec::new()) }
}

fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for name in durable::names(from)? {
        let link = if is_folder(&from.join(&name)) { link_files } else { |from: &Path, to: &Path| symlink(from, to) };
        link(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Where a virtualenv's `activate` says that it is.
fn named_place(venv: &Path) -> Option<String> {
    let script = is_folder(&venv.join("bin")).then(|| plain::read_text(&venv.join("bin/activate")))??;
    let values = script.lines().filter_map(|line| line.split_once("VIRTUAL_ENV=")).map(|(_, value)| value);
    values.filter_map(|value| shlex::split(value)?.into_iter().next()).find(|path| path.starts_with('/'))
}

/// The text of a script in `bin` for a virtualenv at `place`, if it names the `old` one or its Python.
fn moved_script(script: &Path, old: Option<&str>, place: &Path) -> Option<String> {
    let text = plain::read_text(script)?;
    let name = script.file_name()?.to_str()?;
    if name.to_lowercase().starts_with("activate") {
        return Some(plain::with_path_replaced(&text, old?, place.to_str()?));
    }
    let (first, rest) = text.strip_prefix("#!")?.split_once('\n')?;
    // pip and uv write this form where a `#!` line could not hold the path.
    let (argument, body) = match rest.strip_prefix("'''exec' ") {
        Some(rest) => ("", rest.splitn(3, '\n').nth(2)?),
        None => {
            let (program, argument) = first.trim().split_once(' ').unwrap_or((first.trim(), ""));
            is_interpreter(Path::new(program).file_name()?.to_str()?).then_some((argument, rest))?
        }
    };
    let python = format!("{}/bin/python", place.to_str()?);
    let line = format!("#!{python} {argument}");
    if line.len() <= LONGEST_SHEBANG && !python.contains(char::is_whitespace) {
        return Some(format!("{}\n{body}", line.trim_end()));
    }
    let python = shlex::try_quote(&python).ok()?;
    Some(format!("#!/bin/sh\n'''exec' {python} {argument} \"$0\" \"$@\"\n' '''\n{body}"))
}
