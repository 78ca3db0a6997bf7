//! Takes a runtime's identity, checks it, and runs exactly what was pinned.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use runner::environ::Environ;
use runner::{durable, program};
use serde_json::Value;

use super::digests::Digests;
use super::install::package_file;
use super::shim::{self, Shim};
use super::{Cli, probe};
use crate::model::error::{Error, Result};
use crate::model::pin::{Pin, PinnedFile, Runtime};

/// Pins programs, remembering their digests in `cache`.
pub struct Pinner {
    pub cache: PathBuf,
}

impl Pinner {
    /// Pins what `name` means to a shell with this environment and directory.
    pub fn pin(&self, name: &str, cli: Option<&dyn Cli>, environ: &Environ, cwd: &Path) -> Result<Pin> {
        let program = self.file(program::find(name, environ, cwd).map_err(Error::new)?)?;
        let (interpreter, interpreter_args) = match interpreter(&program.path, environ, cwd)? {
            Some((path, args)) => (Some(self.file(path)?), args),
            None => (None, Vec::new()),
        };
        let package = package_file(&program.path).map(|path| self.file(path)).transpose()?;
        let mut pin = Pin {
            program,
            version: None,
            interpreter,
            interpreter_args,
            package,
            config_dir: cli.and_then(|cli| cli.config_dir(environ)).map(|dir| cwd.join(dir)),
            behind: Vec::new(),
            wrapped_version: None,
            kept: None,
        };
        self.identify(&mut pin, cli.is_some(), environ, cwd);
        Ok(pin)
    }

    /// Finds out what a pin's program really starts in this environment, and which version that is.
    pub fn identify(&self, pin: &mut Pin, is_cli: bool, environ: &Environ, cwd: &Path) {
        let shimmed = self.behind(&pin.program, environ, cwd);
        let is_shim = Shim::of(&pin.program).is_some();
        pin.version = match &shimmed[..] {
            [program, package @ ..] => self.version(program, package.first(), is_cli, environ, cwd),
            [] => self.version(&pin.program, pin.package.as_ref(), is_cli && !is_shim, environ, cwd),
        };
        let is_opaque = shimmed.is_empty() && pin.package.is_none();
        let wraps = is_cli && is_opaque && (is_shim || shim::is_wrapper(&pin.program.path));
        pin.wrapped_version = wraps.then(|| probe::version(process(pin), environ, cwd)).flatten();
        pin.behind = shimmed;
        pin.behind.extend(pin.interpreter.iter().flat_map(|interpreter| self.behind(interpreter, environ, cwd)));
    }

    /// The program that `file` leads to if it is a shim, and then that program's package.
    fn behind(&self, file: &PinnedFile, environ: &Environ, cwd: &Path) -> Vec<PinnedFile> {
        let target = Shim::of(file).and_then(|shim| self.file(shim.target(environ, cwd)?).ok());
        let package = target.as_ref().and_then(|target| self.file(package_file(&target.path)?).ok());
        target.into_iter().chain(package).collect()
    }

    fn version(
        &self,
        program: &PinnedFile,
        package: Option<&PinnedFile>,
        is_cli: bool,
        environ: &Environ,
        cwd: &Path,
    ) -> Option<String> {
        let version = match package {
            Some(package) => durable::read_json::<Value>(&package.path).ok()?["version"].as_str()?.to_owned(),
            // Only a CLI's own binary is asked: a script may do anything with a flag it does not know.
            None if is_cli && program::shebang(&program.path).is_none() => {
                let ask = || Ok(probe::version(Command::new(&program.path), environ, cwd).unwrap_or_default());
                self.digests().cached(&program.sha256, "", ask).ok()?
            }
            None => return None,
        };
        Some(version).filter(|version| !version.is_empty())
    }

    /// Looks a runtime's name up again. Its conversations stay where they are.
    pub fn repin(&self, runtime: &Runtime, environ: &Environ, cwd: &Path) -> Result<Pin> {
        let name = runtime.command.first().map_or("", String::as_str);
        let pin = self.pin(name, super::driven(runtime), environ, cwd)?;
        Ok(Pin { config_dir: runtime.pin.config_dir.clone(), ..pin })
    }

    /// Whether files are as they were pinned, if that can be told without hashing a large one.
    pub fn surely_hold(&self, files: &[PinnedFile]) -> bool {
        files.iter().all(|file| self.digests().if_quick(&file.path).is_some_and(|sum| sum == file.sha256))
    }

    /// What is no longer as it was pinned, as a sentence.
    pub fn change<'a>(&self, files: impl IntoIterator<Item = &'a PinnedFile>) -> Option<String> {
        files.into_iter().find_map(|file| match self.digests().of_file(&file.path) {
            Ok(sum) if sum == file.sha256 => None,
            Ok(_) => Some(format!("{} has changed since it was pinned", file.path.display())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Some(format!("{} was deleted after it was pinned", file.path.display()))
            }
            Err(error) => Some(format!("the pinned file {} cannot be read: {error}", file.path.display())),
        })
    }

    /// What a shim or a wrapper now starts in place of what was pinned, as a sentence. It runs programs to find out.
    pub fn switch(&self, pin: &Pin, environ: &Environ, cwd: &Path) -> Option<String> {
        let name = pin.program.found_at.display();
        if let Some(was) = &pin.wrapped_version {
            match probe::version(process(pin), environ, cwd) {
                Some(now) if now == *was => {}
                Some(now) => return Some(format!("{name} now starts version {now}, and was pinned at {was}")),
                None => return Some(format!("{name} no longer reports a version, and was pinned at {was}")),
            }
        }
        if pin.behind.is_empty() {
            return None;
        }
        let shims = [&pin.program].into_iter().chain(&pin.interpreter);
        let now: Vec<PinnedFile> = shims.flat_map(|file| self.behind(file, environ, cwd)).collect();
        let has = |files: &[PinnedFile], file: &PinnedFile| files.iter().any(|other| other.path == file.path);
        let Some(was) = pin.behind.iter().find(|was| !has(&now, was)) else { return self.change(&pin.behind) };
        Some(match now.iter().find(|now| !has(&pin.behind, now)) {
            Some(now) => format!("{name} now starts {}, and was pinned at {}", now.path.display(), was.path.display()),
            None => format!("{name} no longer starts {}", was.path.display()),
        })
    }

    fn file(&self, found_at: PathBuf) -> Result<PinnedFile> {
        let path = fs::canonicalize(&found_at).map_err(durable::at(&found_at))?;
        if path.to_str().is_none() || found_at.to_str().is_none() {
            return Err(Error::new(format!("the path {} is not valid UTF-8", path.display())));
        }
        Ok(PinnedFile { sha256: self.digests().of_file(&path)?, path, found_at })
    }

    fn digests(&self) -> Digests<'_> {
        Digests { cache: &self.cache }
    }
}

/// The file to execute and the start of its argument list.
///
/// The real file runs, under the name that it was found by: a Python virtual environment, for one,
/// is known only from that name.
pub fn command(pin: &Pin) -> (PathBuf, Vec<String>) {
    let name = |file: &PinnedFile| {
        let still_leads_there = fs::canonicalize(&file.found_at).is_ok_and(|real| real == file.path);
        // An interpreter opens the name that it is given, so a repointed link must not be passed on.
        let opened = pin.interpreter.is_some() && *file == pin.program;
        (if opened && !still_leads_there { &file.path } else { &file.found_at }).to_string_lossy().into_owned()
    };
    match &pin.interpreter {
        None => (pin.program.path.clone(), vec![name(&pin.program)]),
        Some(interpreter) => (
            interpreter.path.clone(),
            [vec![name(interpreter)], pin.interpreter_args.clone(), vec![name(&pin.program)]].concat(),
        ),
    }
}

/// As [`command`], for a process that is started here and not by a keeper.
pub(super) fn process(pin: &Pin) -> Command {
    let (program, argv) = command(pin);
    let mut process = Command::new(program);
    if let Some((name, args)) = argv.split_first() {
        process.arg0(name).args(args);
    }
    process
}

/// The interpreter of a script and its arguments, seen through `env`.
fn interpreter(script: &Path, environ: &Environ, cwd: &Path) -> Result<Option<(PathBuf, Vec<String>)>> {
    let Some(line) = program::shebang(script) else { return Ok(None) };
    let through_env = line.rest.as_deref().filter(|_| line.interpreter.ends_with("/env")).and_then(|rest| {
        let words = rest.strip_prefix("-S").map_or_else(|| Some(line.arguments()), shlex::split)?;
        let (first, rest) = words.split_first()?;
        // With options or assignments, `env` has work of its own and stays the interpreter.
        (!first.starts_with('-') && !first.contains('=')).then(|| (first.clone(), rest.to_vec()))
    });
    let (name, args) = through_env.unwrap_or_else(|| (line.interpreter.clone(), line.arguments()));
    match program::find(&name, environ, cwd) {
        Ok(path) => Ok(Some((path, args))),
        Err(_) => Err(Error::new(program::missing_interpreter(script, &name))
            .hint("install it, or correct the script's `#!` line")),
    }
}
