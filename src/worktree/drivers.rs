//! Keeps cohort's own git from running what a confined step has written.
//!
//! Hooks are off in any case. But the user's settings may name a filter or a merge driver that is a script in
//! the project, and `PATH` may lead into it. So those drivers get a sandbox too, and those folders are left out.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use runner::attempt::Outcome;
use runner::environ::Environ;
use runner::sandbox::{self, Access, Command, SandboxPolicy, real};
use runner::{durable, os};

use super::git::{self, Git, SETTINGS_VARIABLE};
use crate::model::sandbox::Confinement;

/// The hidden subcommand that runs a driver's command line, with its arguments, in the [`policy`] of its environment.
pub const SUBCOMMAND: &str = "__driver";
const POLICY_VARIABLE: &str = "COHORT_WALLS";
/// For each file that the policy substitutes, since a variable holds no more than 128 KiB.
const LONGEST_TEXT: usize = 16 << 10;
/// Names Git LFS's store, which only its own filter may write.
const LFS_VARIABLE: &str = "COHORT_LFS_STORE";

/// The environment for git in a run with a sandbox. It holds for as long as this process lives.
pub fn guard(
    mut environ: Environ,
    repository: Option<&Path>,
    mut policy: SandboxPolicy,
    confinement: &Confinement,
    state: &Path,
) -> io::Result<Environ> {
    if let Some(path) = environ.get_mut(OsStr::new("PATH")) {
        let is_safe =
            |dir: &Path| dir.is_absolute() && !confinement.is_exposed(dir) && !confinement.is_exposed(&real(dir));
        let safe: Vec<_> =
            std::env::split_paths(path).filter(|dir| is_safe(dir) && !real(dir).starts_with(real(state))).collect();
        *path = std::env::join_paths(safe).map_err(io::Error::other)?;
    }
    let Some(repository) = repository else { return Ok(environ) };
    environ.insert(LFS_VARIABLE.into(), real(&repository.join("lfs")).into());
    let pattern = r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver)$";
    let listed =
        durable::optional(Git::in_repository(&environ, repository).output(&["config", "-z", "--get-regexp", pattern]))?;
    let own_program = quote(&os::own_program_for_others()?.to_string_lossy());
    let mut settings = environ.get(OsStr::new(SETTINGS_VARIABLE)).cloned().unwrap_or_default();
    for entry in listed.iter().flat_map(|listed| git::entries(&listed.stdout)) {
        let entry = String::from_utf8_lossy(entry.as_os_str().as_bytes());
        if let Some((name, command)) =
            entry.split_once('\n').filter(|(_, command)| !command.is_empty() && !command.contains(SUBCOMMAND))
        {
            let separator = if settings.is_empty() { "" } else { " " };
            settings.push(format!("{separator}{}={}", quote(name), quote(&confined(&own_program, name, command))));
        }
    }
    environ.insert(SETTINGS_VARIABLE.into(), settings);
    policy.limit_texts(LONGEST_TEXT);
    environ.insert(POLICY_VARIABLE.into(), serde_json::to_string(&policy)?.into());
    Ok(environ)
}

/// Those that [`guard`] was given.
pub fn policy(environ: &Environ) -> Option<SandboxPolicy> {
    serde_json::from_slice(environ.get(OsStr::new(POLICY_VARIABLE))?.as_bytes()).ok()
}

/// What the run's sandboxes hide. The checkout at `top` shows even within a hidden folder.
pub(super) fn hidden(environ: &Environ, top: &Path) -> Vec<PathBuf> {
    let Some(policy) = policy(environ) else { return Vec::new() };
    policy.paths_with(Access::Hidden).filter(|path| !top.starts_with(path)).cloned().collect()
}

/// Runs a line for the shell, with its arguments, where git has started this process. Returns its exit code.
pub fn run(mut environ: Environ, mut line: impl Iterator<Item = OsString>) -> io::Result<u8> {
    let (mut policy, script) =
        policy(&environ).zip(line.next()).ok_or_else(|| io::Error::other("this subcommand is for cohort's own use"))?;
    let cwd = std::env::current_dir()?;
    // A merge driver leaves its result in a file here. The checkout's own files are not a step's to change.
    let files: Vec<OsString> = line.collect();
    policy.set(&cwd, Access::Read);
    let is_for_merge =
        |name: &&OsString| name.as_bytes().starts_with(b".merge_file_") && !name.as_bytes().contains(&b'/');
    files.iter().filter(is_for_merge).for_each(|name| policy.set(cwd.join(name), Access::Write));
    let is_lfs = ["git-lfs ", "git lfs "].iter().any(|start| script.as_bytes().starts_with(start.as_bytes()));
    if let Some(store) = environ.remove(OsStr::new(LFS_VARIABLE)).filter(|_| is_lfs) {
        policy.set(store, Access::Write);
    }
    environ.remove(OsStr::new(POLICY_VARIABLE));
    let argv = ["sh".into(), "-c".into(), script, "sh".into()].into_iter().chain(files).collect();
    let command =
        Command { program: Some("/bin/sh".into()), argv, environ: environ.into_iter().collect(), cwd, input: None };
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    match sandbox::run(&policy, command, [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].map(Some), None)? {
        Some(Outcome::Code(code)) => Ok(code as u8),
        _ => Err(io::Error::other("a filter or a merge driver was killed")),
    }
}

/// Git quotes what it puts in place of `%f` for one shell only, so that goes to the inner one as an argument.
fn confined(own_program: &str, setting: &str, command: &str) -> String {
    let placeholders = match setting.rsplit('.').next() {
        Some("driver") => "OABLPSXY",
        Some("process") => return format!("{own_program} {SUBCOMMAND} {}", quote(command)),
        _ => "f",
    };
    let (mut script, mut arguments, mut count) = (String::new(), String::new(), 0);
    let mut rest = command.chars().peekable();
    while let Some(next) = rest.next() {
        if next != '%' {
            script.push(next);
        } else if let Some(letter) = rest.next_if(|letter| placeholders.contains(*letter)) {
            count += 1;
            script += &format!("\"${{{count}}}\"");
            arguments += &format!(" %{letter}");
        } else {
            rest.next_if_eq(&'%');
            script += "%%";
        }
    }
    format!("{own_program} {SUBCOMMAND} {}{arguments}", quote(&script))
}

/// Git reads its own variable in only this one of the shell's ways to quote.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_become_arguments() {
        let line = |setting, command| confined("cohort", setting, command).split_once(SUBCOMMAND).unwrap().1.to_owned();
        assert_eq!(line("filter.a.clean", "tidy '5%%' -- %f"), r#" 'tidy '\''5%%'\'' -- "${1}"' %f"#);
        assert_eq!(line("merge.a.driver", "m %A %B %z"), r#" 'm "${1}" "${2}" %%z' %A %B"#);
        assert_eq!(line("filter.a.process", "serve %f"), " 'serve %f'");
    }
}
