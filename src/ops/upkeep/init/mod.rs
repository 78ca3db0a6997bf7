//! `cohort init`: a first chain for this project, and settings to fill in. It replaces no file.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use runner::{crash, durable};
use serde::Serialize;

use crate::model::error::Result;
use crate::ops::Context;
use crate::worktree::checkout::project;

/// The file that gives a kind of project away, and its usual test command.
const TESTS: [(&str, &str); 7] = [
    ("Cargo.toml", "cargo test"),
    ("go.mod", "go test ./..."),
    ("package.json", "npm test"),
    ("pyproject.toml", "pytest"),
    ("pom.xml", "mvn test"),
    ("gradlew", "./gradlew test"),
    ("Makefile", "make test"),
];

#[derive(Debug, Serialize)]
pub struct Written {
    pub path: PathBuf,
    /// False if it was there, and is left as it was.
    pub created: bool,
}

pub fn init(context: &Context) -> Result<[Written; 2]> {
    let top = project(context.cwd()?);
    let test = match TESTS.iter().find(|(file, _)| top.join(file).exists()) {
        Some((_, command)) => format!("{{default: {command}, description: the command that must pass}}"),
        None => {
            "{description: the command that must pass}  # add `default: COMMAND`, or give --input test=COMMAND".into()
        }
    };
    let chain = include_str!("chain.yaml").replace("TEST_INPUT", &test);
    Ok([
        create(&top.join(".cohort/chains/change.chain.yaml"), &chain, 0o666 & !context.umask)?,
        create(&context.settings_file, include_str!("settings.toml"), 0o600)?,
    ])
}

fn create(path: &Path, text: &str, mode: u32) -> Result<Written> {
    let (dir, written) = (path.parent().unwrap_or(path), |created| Written { path: path.into(), created });
    if path.symlink_metadata().is_ok() {
        return Ok(written(false));
    }
    fs::create_dir_all(dir).map_err(durable::at(dir))?;
    let mut draft = tempfile::NamedTempFile::new_in(dir).map_err(durable::at(dir))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    draft.as_file().sync_data()?;
    match crash::around("init.write", || draft.persist_noclobber(path)) {
        Ok(_) => Ok(written(true)),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(written(false)),
        Err(failure) => Err(durable::at(path)(failure.error).into()),
    }
}
