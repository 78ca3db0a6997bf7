//! Build folders. cargo and make judge by times alone, so output that was built from other files can pass for fresh.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use runner::durable;
use runner::environ::Environ;
use runner::sandbox::real;

use super::Redirect;
use crate::runtime::variable;
use crate::worktree::checkout;
use crate::worktree::git::Git;
use crate::worktree::plain::{self, is_folder};

pub const TARGET: &str = "target";
pub const BUILD_FOLDERS: [&str; 7] = [TARGET, "build", "_build", ".build", "dist", "out", "obj"];
const MARKERS: [&str; 3] = [".rustc_info.json", "CMakeCache.txt", "build.ninja"];

/// Cargo's settings for where it builds: the key in `[build]`, and the variables that override it, strongest first.
const CARGO_FOLDERS: [(&str, &[&str]); 2] =
    [("target-dir", &["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"]), ("build-dir", &["CARGO_BUILD_BUILD_DIR"])];

/// Whether a folder holds a build's output, by its name or by what is in it.
pub fn is_build_folder(path: &Path) -> bool {
    let is_named = path.file_name().is_some_and(|name| BUILD_FOLDERS.iter().any(|usual| name == *usual));
    is_named || MARKERS.iter().any(|marker| path.join(marker).exists())
}

/// Whether a copied file or folder could be what some build makes. Settings and keys are not.
pub fn may_be_output(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_setting = name.starts_with('.')
        || name.split(['.', '-', '_']).any(|part| ["env", "local", "secrets", "pem", "key", "crt"].contains(&part));
    is_build_folder(path) || !is_setting && name != "__pycache__"
}

/// The sources that a CMake build folder was configured for.
pub fn cmake_sources(folder: &Path) -> Option<PathBuf> {
    let cache = plain::read_text(&folder.join("CMakeCache.txt"))?;
    cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL=")).map(PathBuf::from)
}

/// Makes the `wanted` files of `commit` newer than anything else in the tree that `git` is in.
pub fn touch_sources(git: &Git, commit: &str, wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
    let now = SystemTime::now();
    let mut folders: HashMap<PathBuf, bool> = HashMap::new();
    for file in git.list(&["ls-tree", "-r", "-z", "--name-only", commit])?.into_iter().filter(|file| wanted(file)) {
        let parent = file.parent().unwrap_or(Path::new(""));
        if *folders.entry(parent.to_owned()).or_insert_with(|| plain::has_no_link(git.dir(), parent))
            && let Ok(opened) = durable::open_plain(&git.dir().join(&file))
        {
            opened.set_modified(now)?;
        }
    }
    // Otherwise each later git would read all of them again. Its exit code says whether any file has changed.
    git.output(&["update-index", "-q", "--ignore-submodules", "--refresh"]).map(drop)
}

impl Redirect<'_> {
    /// The variables that give the tree a build folder of its own, where cargo in `cwd` would share one.
    pub(super) fn cargo_variables(&self, environ: &Environ, cwd: &Path) -> io::Result<Vec<(String, PathBuf)>> {
        let cwd = real(cwd);
        let configs = self.cargo_configs(environ, &cwd);
        let mut variables = Vec::new();
        for (key, names) in CARGO_FOLDERS {
            let set = names.iter().filter_map(|name| variable(environ, name)).find(|value| !value.is_empty());
            let configured =
                || configs.iter().find_map(|(base, config)| Some((base, config.get("build")?.get(key)?.as_str()?)));
            let Some((base, value)) = set.map(|value| (&cwd, value)).or_else(configured) else { continue };
            let is_apart = value.contains("{workspace-path-hash}") || value.starts_with("{workspace-root}");
            let is_shared = value.starts_with("{cargo-cache-home}") || !self.is_own(&real(&base.join(value)));
            if is_shared && !is_apart {
                variables.push((names[0].to_owned(), self.own_target()?));
            }
        }
        Ok(variables)
    }

    /// Cargo's settings, strongest first, each with the folder that its paths start from.
    fn cargo_configs(&self, environ: &Environ, cwd: &Path) -> Vec<(PathBuf, toml::Table)> {
        let usual_home = || variable(environ, "HOME").map(|home| Path::new(home).join(".cargo"));
        let home = variable(environ, "CARGO_HOME").map(PathBuf::from).or_else(usual_home);
        let read = |folder: PathBuf| {
            let file = ["config", "config.toml"].map(|name| folder.join(name)).into_iter().find(|it| it.is_file())?;
            // The user's own settings may be a link. One that a step has made is not followed.
            let file = if folder.starts_with(&self.tree) { file } else { real(&file) };
            Some((folder.parent()?.to_owned(), plain::read_text(&file)?.parse().ok()?))
        };
        cwd.ancestors().map(|dir| dir.join(".cargo")).chain(home).filter_map(read).collect()
    }

    /// The usual place is best, since a project's `cache` can name it. But it must not become the step's work.
    fn own_target(&self) -> io::Result<PathBuf> {
        let usual = self.tree.join(TARGET);
        if !usual.is_symlink() && checkout::is_ignored(&self.git, &Path::new(TARGET).join("debug")) {
            return Ok(usual);
        }
        let own = self.support.join(TARGET);
        self.provide(&own, |_| Ok(())).map(|()| own)
    }

    /// Puts an empty folder in place of a link to a build folder that others use too. Returns whether it did.
    pub(super) fn unshare_build_folder(&self, link: &Path) -> io::Result<bool> {
        let target = real(link);
        let is_shared = is_folder(&target) && !self.is_own(&target) && is_build_folder(link);
        if is_shared {
            fs::remove_file(link)?;
            fs::create_dir(link)?;
        }
        Ok(is_shared)
    }
}
