//! Finds the file that a command name stands for, and says why one cannot be started.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::environ::Environ;
use crate::os::{self, System};

/// Looks `name` up as a shell in `cwd` would. The error is a sentence.
pub fn find(name: &str, environ: &Environ, cwd: &Path) -> Result<PathBuf, String> {
    let default = OsString::from("/usr/local/bin:/usr/bin:/bin");
    let path = environ.get(OsStr::new("PATH")).unwrap_or(&default);
    let found = which::which_in(name, Some(path), cwd).map(|found| cwd.join(found));
    found.map_err(|_| match name.contains('/') {
        true if cwd.join(name).exists() => format!("`{name}` is not an executable file"),
        true => format!("`{name}` does not exist in {}", cwd.display()),
        false => format!("`{name}` was not found on PATH"),
    })
}

/// The `#!` line of a script.
pub struct Shebang {
    pub interpreter: String,
    /// All that follows the interpreter.
    pub rest: Option<String>,
}

impl Shebang {
    /// What the kernel gives the interpreter. Linux passes the rest of the line whole, and macOS splits it into words.
    pub fn arguments(&self) -> Vec<String> {
        match os::SYSTEM {
            System::Linux | System::PortableLinux => self.rest.iter().cloned().collect(),
            System::MacOs => self.rest.iter().flat_map(|rest| rest.split_whitespace()).map(str::to_owned).collect(),
        }
    }
}

pub fn shebang(script: &Path) -> Option<Shebang> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let blank = [' ', '\t'];
    let line = str::from_utf8(line).ok()?.trim_matches(blank);
    let (interpreter, rest) = line.split_once(blank).map_or((line, None), |(first, rest)| (first, Some(rest)));
    Some(Shebang { interpreter: interpreter.into(), rest: rest.map(|rest| rest.trim_matches(blank).into()) })
}

/// The sentence for a script whose interpreter does not exist.
pub fn missing_interpreter(script: &Path, interpreter: &str) -> String {
    let cause = if interpreter.ends_with('\r') { " (the script has Windows line endings)" } else { "" };
    format!("the interpreter `{}` of {} was not found{cause}", interpreter.escape_debug(), script.display())
}

pub(crate) fn unenterable(cwd: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("the working directory {} cannot be entered: {cause}", cwd.display()))
}

/// The sentence for a failed `exec` of `program`, whose error number alone often misleads.
pub(crate) fn explain(program: &Path, error: &io::Error) -> String {
    let name = program.display();
    match (error.raw_os_error().map(Errno::from_raw), shebang(program)) {
        (Some(Errno::ENOENT), Some(line)) => missing_interpreter(program, &line.interpreter),
        (Some(Errno::ENOEXEC), None) => format!("{name} is not a program; a script needs a `#!` line"),
        (Some(Errno::E2BIG), _) => {
            format!("the arguments or environment of {name} are too long; pass large text on stdin")
        }
        _ => format!("{name} could not be started: {}", crate::resources::explain(error)),
    }
}
