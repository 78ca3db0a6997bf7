//! Finds and parses what users write: agents, chains and skills.

pub mod agent;
pub mod chain;
mod chain_md;
mod claude_limits;
mod codex_agent;
mod discover;
mod front_matter;
mod keys;
mod located;
pub mod sandbox;
pub mod scalar;
pub mod slurm;
mod tool_choice;

#[cfg(test)]
mod properties;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub use self::discover::{Catalog, Found, Places, Scope, is_agent_file};

use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, Limits};

/// Reads the files that a caller names, with that caller's rights and in its view of the machine.
pub trait Files: std::fmt::Debug + Send + Sync {
    /// Up to `most` bytes of a file, or for `-` of stdin.
    fn read(&self, path: &Path, most: u64) -> io::Result<Vec<u8>>;

    /// The names of a folder's regular files, and of its folders with a `/` at the end, in no order.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
}

/// For a caller that is this process.
#[derive(Debug)]
pub struct OwnFiles;

impl OwnFiles {
    pub fn shared() -> Arc<dyn Files> {
        Arc::new(OwnFiles)
    }
}

impl Files for OwnFiles {
    fn read(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(most).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.path().is_file() {
                names.push(name);
            } else if entry.path().is_dir() {
                names.push(name + "/");
            }
        }
        Ok(names)
    }
}

/// A definition's text, without a byte order mark and with plain line feeds.
pub fn read_text(files: &dyn Files, path: &Path, limits: &Limits) -> Result<String> {
    let bytes = files.read(path, limits.definition_size.saturating_add(1)).map_err(runner::durable::at(path))?;
    limits.check(Limit::DefinitionSize, bytes.len() as u64, &path.display().to_string())?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        at(path, line, "this is not UTF-8 text").hint("save the file as UTF-8")
    })?;
    if let Some(nul) = text.find('\0') {
        return Err(
            at(path, line_of(&text, nul), "this is not UTF-8 text: it holds a NUL byte").hint("save the file as UTF-8")
        );
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// An error at a line of a file.
pub fn at(path: &Path, line: usize, message: impl std::fmt::Display) -> Error {
    Error::new(format!("{}:{line}: {message}", path.display()))
}

pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// Whether two keys are the same but for letter case, `_` and `-`.
pub fn same_key(a: &str, b: &str) -> bool {
    let letters = |key| str::chars(key).filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase());
    letters(a).eq(letters(b))
}
