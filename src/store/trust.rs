//! `trust/`: for each repository, the contents of its project's file that the user has trusted.
//!
//! It is in the state directory because no confined step sees that.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use runner::{crash, digest, durable};
use serde::{Deserialize, Serialize};

use super::{Home, QueueLock};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trusted {
    /// Each file that was trusted, with the digest that it had then. Linked worktrees may be on branches that differ.
    pub files: BTreeMap<String, String>,
}

impl Trusted {
    pub fn has(&self, digest: &str) -> bool {
        self.files.values().any(|own| own == digest)
    }
}

impl Home {
    fn trust_file(&self, repository: &Path) -> PathBuf {
        self.root.join("trust").join(digest::of_bytes(repository.as_os_str().as_bytes()))
    }

    /// A record that is damaged trusts nothing.
    pub fn trusted(&self, repository: &Path) -> io::Result<Trusted> {
        let file = self.trust_file(repository);
        let bytes = durable::optional(std::fs::read(&file)).map_err(durable::at(&file))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }

    pub fn set_trusted(&self, _: &QueueLock, repository: &Path, trusted: &Trusted) -> io::Result<()> {
        durable::make_dirs(&self.root.join("trust"))?;
        durable::sync(&self.root)?;
        let bytes = serde_json::to_vec(trusted)?;
        crash::around("trust.write", || durable::replace(&self.trust_file(repository), &bytes))
    }
}
