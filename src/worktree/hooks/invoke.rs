//! Finds one hook, and runs it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::process::{Command, ExitStatus, Stdio};

use crate::model::hooks::HookFolder;
use crate::worktree::git::{Git, REPOSITORY_VARIABLES};

pub fn folder(git: &Git) -> io::Result<HookFolder> {
    // An absolute answer would have its links resolved.
    let path = git.dir().join(git.for_user().run(&["rev-parse", "--git-path", "hooks"])?);
    let is_project_file = |inner: &&Path| {
        let is_below = inner.components().all(|part| matches!(part, Component::Normal(_)));
        is_below && inner.file_name().is_some() && !inner.starts_with(".git") && git.dir().join(".git").exists()
    };
    let inner = path.strip_prefix(git.dir()).ok().filter(is_project_file);
    Ok(HookFolder { in_tree: inner.map(|inner| inner.components().collect()), path })
}

pub fn has(folder: &Path, name: &str) -> bool {
    folder.join(name).metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// A hook gets the user's environment, and none of the settings of cohort's own git.
pub fn run_hook(
    git: &Git,
    folder: &Path,
    name: &str,
    arguments: &[&OsStr],
    variables: &[(&str, OsString)],
) -> io::Result<ExitStatus> {
    let mut command = Command::new("git");
    command.current_dir(git.dir()).env_clear().envs(git.environ()).stdin(Stdio::null());
    for name in REPOSITORY_VARIABLES {
        command.env_remove(name);
    }
    command.envs(variables.iter().cloned());
    // The hook's own git commands would inherit this, so it is set only where git would look elsewhere.
    if self::folder(git)?.path != folder {
        command.arg("-c").arg(OsString::from_iter([OsStr::new("core.hooksPath="), folder.as_os_str()]));
    }
    command.args(["hook", "run", "--ignore-missing", name, "--"]).args(arguments).status()
}
