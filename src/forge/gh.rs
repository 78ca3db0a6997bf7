//! Runs GitHub's CLI.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use runner::environ::Environ;
use runner::{digest, program};

use crate::model::error::{Error, Result};
use crate::model::outcome::Class;
use crate::model::text;
use crate::store::Home;
use crate::worktree::REPOSITORY_VARIABLES;

/// The oldest release that the tests use.
const OLDEST: [u32; 2] = [2, 23];
/// gh itself waits for ever on a connection that has gone silent.
const TIMEOUT: Duration = Duration::from_secs(120);
const NEEDS_LOGIN: i32 = 4;

pub struct Gh<'a> {
    /// Where the rate limits are kept.
    pub(super) home: &'a Home,
    pub(super) account: String,
    environ: &'a Environ,
    program: PathBuf,
    dir: &'a Path,
}

/// A call that has ended.
pub(super) struct Call {
    pub code: Option<i32>,
    pub stdout: File,
    /// The gist of its stderr.
    pub said: String,
}

/// A digest of what decides as whom gh acts, given these variables.
pub fn account(environ: &Environ) -> String {
    let tokens = ["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
    let names = tokens.into_iter().chain(["GH_HOST", "GH_CONFIG_DIR", "XDG_CONFIG_HOME", "HOME"]);
    let values: Vec<_> = names.map(|name| environ.get(OsStr::new(name))).collect();
    digest::of_bytes(format!("{values:?}").as_bytes())
}

impl<'a> Gh<'a> {
    pub fn find(home: &'a Home, environ: &'a Environ, dir: &'a Path) -> Result<Gh<'a>> {
        let program = program::find("gh", environ, dir).map_err(|missing| {
            Error::of_forge(Class::NotInstalled, format!("GitHub is reached through its CLI, and {missing}"))
                .hint("install it from https://cli.github.com")
        })?;
        Ok(Gh { home, account: account(environ), environ, program, dir })
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environ.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub(super) fn call(&self, args: &[&str], stdin: &str) -> Result<Call> {
        let mut input = tempfile::tempfile()?;
        input.write_all(stdin.as_bytes())?;
        input.rewind()?;
        let mut stdout = tempfile::tempfile()?;
        let mut stderr = tempfile::tempfile()?;
        let mut gh = Command::new(&self.program);
        gh.args(args).current_dir(self.dir).env_clear().envs(self.environ);
        // `gh pr create` runs `git status`, which would rewrite the user's index with no sync. A power cut then empties it.
        gh.env("GIT_OPTIONAL_LOCKS", "0");
        gh.stdin(input).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        // These two would put colour codes into its JSON.
        for name in REPOSITORY_VARIABLES.into_iter().chain(["GH_FORCE_TTY", "CLICOLOR_FORCE"]) {
            gh.env_remove(name);
        }
        let mut child = gh.spawn()?;
        let began = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if began.elapsed() > TIMEOUT {
                child.kill().and_then(|()| child.wait())?;
                return Err(Error::of_forge(Class::ServerError, "GitHub did not answer in time"));
            }
            std::thread::sleep((began.elapsed() / 10).max(Duration::from_millis(2)));
        };
        stdout.rewind()?;
        stderr.rewind()?;
        Ok(Call { code: status.code(), stdout, said: text::gist(&text::printable(&read_text(stderr)?), 600) })
    }

    /// Why a `call` has failed, if that is for gh's login or its age.
    pub(super) fn cause_in_gh(&self, call: &Call) -> Option<Error> {
        if call.code == Some(NEEDS_LOGIN) {
            return Some(Error::of_forge(Class::Authentication, "gh is not logged in").hint("run `gh auth login`"));
        }
        self.too_old()
    }

    pub fn too_old(&self) -> Option<Error> {
        let printed = read_text(self.call(&["--version"], "").ok()?.stdout).ok()?;
        let version = printed.strip_prefix("gh version ")?.split_whitespace().next()?;
        let numbers: Vec<u32> = version.split('.').take(2).map(str::parse).collect::<Result<_, _>>().ok()?;
        let [major, minor] = OLDEST;
        (numbers[..] < OLDEST[..]).then(|| {
            Error::of_forge(
                Class::TooOld,
                format!("gh {version} is too old, since this needs {major}.{minor} or later"),
            )
            .hint("install a current one from https://cli.github.com")
        })
    }
}

pub(super) fn read_text(mut reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
