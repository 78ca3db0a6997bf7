//! Takes a runtime's identity, checks it, and runs exactly what was pinned.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use runner::environ::Environ;
use runner::{digest, durable, program};
use serde_json::Value;

use super::Cli;
use crate::model::error::{Error, Result};
use crate::model::pin::{Pin, PinnedFile, Runtime};

/// A smaller file is hashed about as soon as its cache entry is read, even with no SHA instructions.
const WORTH_CACHING: u64 = 8 << 10;
const QUICK_TO_HASH: u64 = 1 << 20;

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
        let version = match &package {
            Some(package) => durable::read_json::<Value>(&package.path)
                .ok()
                .and_then(|json| json["version"].as_str().map(str::to_owned)),
            // Only a CLI's own binary is asked: a script may do anything with a flag it does not know.
            None if cli.is_some() && interpreter.is_none() => {
                self.cached(&program.sha256, "", || Ok(ask_version(&program.path, environ))).ok()
            }
            None => None,
        };
        let config_dir = cli.and_then(|cli| cli.config_dir(environ)).map(|dir| cwd.join(dir));
        Ok(Pin {
            program,
            version: version.filter(|version| !version.is_empty()),
            interpreter,
            interpreter_args,
            package,
            config_dir,
        })
    }

    /// Looks a runtime's name up again. Its conversations stay where they are.
    pub fn repin(&self, runtime: &Runtime, environ: &Environ, cwd: &Path) -> Result<Pin> {
        let name = runtime.command.first().map_or("", String::as_str);
        let pin = self.pin(name, super::cli(&runtime.format).filter(|_| runtime.flags), environ, cwd)?;
        Ok(Pin { config_dir: runtime.pin.config_dir.clone(), ..pin })
    }

    /// Whether files are as they were pinned, if that can be told without hashing a large one.
    pub fn surely_hold(&self, files: &[PinnedFile]) -> bool {
        let hash_small = |path: &Path| match fs::metadata(path)?.size() {
            ..=QUICK_TO_HASH => digest::of_file(path),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        };
        files.iter().all(|file| self.digest_by(&file.path, hash_small).is_ok_and(|sum| sum == file.sha256))
    }

    /// What is no longer as it was pinned, as a sentence.
    pub fn change<'a>(&self, files: impl IntoIterator<Item = &'a PinnedFile>) -> Option<String> {
        files.into_iter().find_map(|file| match self.digest(&file.path) {
            Ok(sum) if sum == file.sha256 => None,
            Ok(_) => Some(format!("{} has changed since it was pinned", file.path.display())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Some(format!("{} was deleted after it was pinned", file.path.display()))
            }
            Err(error) => Some(format!("the pinned file {} cannot be read: {error}", file.path.display())),
        })
    }

    fn file(&self, found_at: PathBuf) -> Result<PinnedFile> {
        let path = fs::canonicalize(&found_at).map_err(durable::at(&found_at))?;
        if path.to_str().is_none() || found_at.to_str().is_none() {
            return Err(Error::new(format!("the path {} is not valid UTF-8", path.display())));
        }
        Ok(PinnedFile { sha256: self.digest(&path)?, path, found_at })
    }

    fn digest(&self, path: &Path) -> io::Result<String> {
        self.digest_by(path, digest::of_file)
    }

    fn digest_by(&self, path: &Path, hash: impl Fn(&Path) -> io::Result<String>) -> io::Result<String> {
        let file = fs::metadata(path)?;
        // A file changed this recently could change again within the same tick of its clock.
        let settled = (file.ctime() as u64).saturating_add(2) <= runner::now() / 1000;
        if file.size() < WORTH_CACHING || !settled {
            return hash(path);
        }
        let stamp =
            format!("{} {}.{} {}.{} ", file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        self.cached(&format!("{}-{}", file.dev(), file.ino()), &stamp, || hash(path))
    }

    /// The value under `key` if it was stored with this `stamp`, or else a new one.
    fn cached(&self, key: &str, stamp: &str, compute: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
        let entry = self.cache.join(key);
        let stored = fs::read_to_string(&entry).unwrap_or_default();
        if let Some(value) = stored.strip_prefix(stamp).and_then(|rest| rest.strip_suffix('\n')) {
            return Ok(value.to_owned());
        }
        let value = compute()?;
        // The cache only saves time, so a failure to write it is no error.
        if let Ok(mut draft) = tempfile::NamedTempFile::new_in(&self.cache)
            && writeln!(draft, "{stamp}{value}").is_ok()
        {
            let _ = draft.persist(entry);
        }
        Ok(value)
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

/// The interpreter of a script and its arguments, seen through `env`.
fn interpreter(script: &Path, environ: &Environ, cwd: &Path) -> Result<Option<(PathBuf, Vec<String>)>> {
    let Some(line) = program::shebang(script) else { return Ok(None) };
    let through_env = line.argument.as_deref().filter(|_| line.interpreter.ends_with("/env")).and_then(|argument| {
        let words = argument.strip_prefix("-S").map_or_else(|| Some(vec![argument.to_owned()]), shlex::split)?;
        let (first, rest) = words.split_first()?;
        // With options or assignments, `env` has work of its own and stays the interpreter.
        (!first.starts_with('-') && !first.contains('=')).then(|| (first.clone(), rest.to_vec()))
    });
    let (name, args) = through_env.unwrap_or((line.interpreter, line.argument.into_iter().collect()));
    match program::find(&name, environ, cwd) {
        Ok(path) => Ok(Some((path, args))),
        Err(_) => Err(Error::new(program::missing_interpreter(script, &name))
            .hint("install it, or correct the script's `#!` line")),
    }
}

/// The manifest of the installed npm package that holds `program`. pi's entry point is a stub that
/// stays the same across versions, so only this shows an upgrade.
fn package_file(program: &Path) -> Option<PathBuf> {
    let is_modules = |dir: Option<&Path>| dir.is_some_and(|dir| dir.ends_with("node_modules"));
    let packages = program.ancestors().filter(|dir| {
        let scope = dir
            .parent()
            .filter(|parent| parent.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@")));
        is_modules(scope.unwrap_or(dir).parent())
    });
    packages.map(|dir| dir.join("package.json")).find(|file| file.is_file())
}

/// The first word of `--version` that starts with a digit. Empty if there is none in time.
fn ask_version(program: &Path, environ: &Environ) -> String {
    let mut command = Command::new(program);
    command
        .arg("--version")
        .env_clear()
        .envs(environ)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let Ok(mut child) = command.spawn() else { return String::new() };
    let (sender, receiver) = mpsc::channel();
    if let Some(stdout) = child.stdout.take() {
        thread::spawn(move || sender.send(io::read_to_string(stdout.take(1024))));
    }
    let said = receiver.recv_timeout(Duration::from_secs(5)).ok().and_then(Result::ok).unwrap_or_default();
    let _ = child.kill();
    let _ = child.wait();
    said.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit())).unwrap_or_default().to_owned()
}
