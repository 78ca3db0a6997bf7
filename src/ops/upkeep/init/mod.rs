//! `cohort init`: the project's file, a first chain, and settings to fill in. It replaces no file.

mod detect;
mod project_file;
pub mod trial;

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use runner::{crash, durable};
use serde::Serialize;

use self::detect::Toolchain;
use self::trial::Trial;
use crate::model::error::Result;
use crate::model::project::ProjectRules;
use crate::ops::Context;
use crate::ops::project::listing::{self, Setting};
use crate::ops::project::{self, trust};
use crate::settings::project::{FILE, digest_of};
use crate::worktree::{Git, checkout};

/// As JSON, a list of its three files.
#[derive(Debug)]
pub struct Report {
    pub chain: Written,
    pub settings: Written,
    pub project: ProjectReport,
}

#[derive(Debug, Serialize)]
pub struct Written {
    pub path: PathBuf,
    /// False if it was there, and is left as it was.
    pub created: bool,
}

#[derive(Debug, Serialize)]
pub struct ProjectReport {
    #[serde(flatten)]
    pub file: Written,
    /// What a new file's commands were made from.
    pub found: Vec<Toolchain>,
    /// All that the file sets.
    pub settings: Vec<Setting>,
    pub trusted: bool,
    pub trial: Option<Trial>,
    #[serde(skip)]
    pub top: PathBuf,
    #[serde(skip)]
    pub rules: ProjectRules,
    /// A worktree can be made of the checkout.
    #[serde(skip)]
    pub has_commit: bool,
}

impl Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        (&self.chain, &self.settings, &self.project).serialize(out)
    }
}

impl ProjectReport {
    pub fn can_be_tried(&self) -> bool {
        self.trusted && self.has_commit && (self.rules.setup.is_some() || self.rules.verify.is_some())
    }
}

/// Runs nothing of the project's. A file that was there already gets no trust from this.
pub fn init(context: &Context) -> Result<Report> {
    let top = trust::users_checkout(context)?;
    let users = context.settings()?;
    let mode = 0o666 & !context.umask;
    let chain = create(&top.join(".cohort/chains/change.chain.yaml"), include_str!("chain.yaml"), mode)?;
    let settings = create(&context.settings_file, include_str!("settings.toml"), 0o600)?;

    let git = Git::new(&context.environ, &top);
    let mut file = Written { path: top.join(FILE), created: false };
    let mut found = Vec::new();
    if file.path.symlink_metadata().is_err() {
        found = detect::toolchains(&git);
        let text = project_file::text(&git, &found);
        // The trust comes first, so that no crash leaves the file without it.
        trust::record(context, &users, &top, digest_of(&text))?;
        file = create(&file.path, &text, mode)?;
    }
    let read = project::read(context, &users, &top)?;
    let project = ProjectReport {
        trusted: trust::state(context, &top, &read)?.refusal(&top).is_none(),
        settings: listing::of_file(&read),
        has_commit: checkout::locate(&git).is_ok(),
        trial: None,
        rules: read.rules,
        file,
        found,
        top,
    };
    Ok(Report { chain, settings, project })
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
