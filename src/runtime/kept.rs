//! Keeps a copy of each pinned agent CLI, for the runs that outlive its installation.
//!
//! A copy is named for the digests in its pin, so runs share it. It is made as a draft and renamed
//! into view, with a seal that has the digest of all its files. Those are mostly hard links, which an
//! overwrite in place reaches, so nothing is run from a copy that no longer fits its seal.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use runner::environ::Environ;
use runner::lock::Lock;
use runner::{crash, digest, durable};
use serde::{Deserialize, Serialize};

use super::digests::Digests;
use super::install::Install;
use super::pin::{self, Pinner};
use super::probe;
use super::shim::Shim;
use crate::model::pin::{Kept, Pin, Runtime};

const NAME_LENGTH: usize = 32;
const FILES: &str = "files";
const SEAL: &str = "seal.json";

pub struct Copies {
    pub dir: PathBuf,
    pub cache: PathBuf,
}

/// No copy is removed while this is held. It covers the time until the pins are on disk, where `gc` finds them.
pub struct Hold(#[expect(dead_code, reason = "held until dropped")] File);

#[derive(Serialize, Deserialize)]
struct Seal {
    /// Relative to the copy's files.
    #[serde(flatten)]
    places: Kept,
    sha256: String,
}

/// The name of the copy that would serve `pin`.
pub fn name(pin: &Pin) -> String {
    let package = pin.package.as_ref().map_or("", |package| &package.sha256);
    digest::of_bytes(format!("{} {package}", pin.program.sha256).as_bytes())[..NAME_LENGTH].to_owned()
}

/// Only an agent CLI as its makers ship it is kept. Whoever changes a script of their own means the change.
pub fn is_wanted(runtime: &Runtime) -> bool {
    let pin = &runtime.pin;
    runtime.flags && (pin.package.is_some() || pin.interpreter.is_none()) && Shim::of(&pin.program).is_none()
}

impl Copies {
    pub fn hold(&self) -> io::Result<Hold> {
        durable::make_dirs(&self.dir)?;
        let path = self.removal_lock();
        let file = durable::private().read(true).open(&path).map_err(durable::at(&path))?;
        file.lock_shared().map_err(durable::at(&path))?;
        Ok(Hold(file))
    }

    /// Makes the copy for `pin`, unless it is there.
    pub fn keep(&self, _: &Hold, pin: &Pin) -> io::Result<()> {
        let (copy, draft) = (self.dir.join(name(pin)), self.draft());
        if copy.join(SEAL).exists() {
            return Ok(());
        }
        let _only_maker = Lock::take(&self.dir.join("draft.lock"))?;
        if copy.join(SEAL).exists() {
            return Ok(());
        }
        durable::remove_tree(&draft)?;
        if let Err(error) = crash::around("kept.draft", || self.fill(&draft, pin)) {
            let _ = durable::remove_tree(&draft);
            return Err(error);
        }
        // One that has lost its seal may be in the way.
        durable::remove_tree(&copy)?;
        crash::around("kept.rename", || fs::rename(&draft, &copy)).map_err(durable::at(&copy))?;
        durable::sync_parents(&copy, 2)
    }

    fn fill(&self, draft: &Path, pin: &Pin) -> io::Result<()> {
        let (install, files) = (Install::of(pin)?, draft.join(FILES));
        install.replicate(&files)?;
        let places = Kept {
            program: install.place(&pin.program.path).to_owned(),
            package: pin.package.as_ref().map(|package| install.place(&package.path).to_owned()),
        };
        let sha256 = Digests { cache: &self.cache }.of_new_tree(&files)?;
        // An update may have come since the pin was taken.
        let drafted = Pin { kept: Some(places.within(&files)), ..pin.clone() }.as_kept();
        if self.pinner().change([&drafted.program].into_iter().chain(&drafted.package)).is_some() {
            return Err(io::Error::other("it has changed since it was pinned"));
        }
        let seal = durable::write(&draft.join(SEAL), &serde_json::to_vec(&Seal { places, sha256 })?)?;
        // One call for what may be thousands of files.
        runner::os::sync_filesystem(&seal).map_err(durable::at(draft))
    }

    /// Where the runtime's files are in its copy, if there is one that is whole and that starts.
    pub fn find(&self, runtime: &Runtime, environ: &Environ, cwd: &Path) -> Option<Kept> {
        let copy = Some(self.dir.join(name(&runtime.pin))).filter(|_| runtime.flags)?;
        let (seal, files) = (durable::read_json::<Seal>(&copy.join(SEAL)).ok()?, copy.join(FILES));
        if (Digests { cache: &self.cache }).of_tree(&files).ok()? != seal.sha256 {
            // The next submit that has these files makes it anew.
            let _ = durable::remove(&copy.join(SEAL));
            return None;
        }
        let kept = seal.places.within(&files);
        let pin = Pin { kept: Some(kept.clone()), ..runtime.pin.clone() }.as_kept();
        // A program may need more than was kept, and a state directory may be mounted `noexec`.
        let starts = || probe::ask(pin::process(&pin).arg("--version"), environ, cwd).is_some();
        let is_tried = runtime.pin.kept.as_ref() == Some(&kept);
        (self.pinner().change(pin.files()).is_none() && (is_tried || starts())).then_some(kept)
    }

    /// The names of the copies that there are.
    pub fn names(&self) -> io::Result<BTreeSet<String>> {
        Ok(durable::names(&self.dir)?.into_iter().filter(|name| name.len() == NAME_LENGTH).collect())
    }

    pub fn has_draft(&self) -> bool {
        self.draft().exists()
    }

    /// Removes the copies that `choose` names, and what a killed process left. Nobody has a [`Hold`] meanwhile.
    pub fn remove(&self, choose: impl FnOnce() -> io::Result<BTreeSet<String>>) -> io::Result<usize> {
        let (_no_holds, draft) = (Lock::take(&self.removal_lock())?, self.draft());
        durable::remove_tree(&draft)?;
        let names = choose()?;
        for copy in names.iter().map(|name| self.dir.join(name)) {
            crash::around("kept.remove", || fs::rename(&copy, &draft)).map_err(durable::at(&copy))?;
            // After a power cut, half a copy must not be back in view.
            durable::sync(&self.dir)?;
            durable::remove_tree(&draft)?;
        }
        Ok(names.len())
    }

    /// A copy on its way into view or out of it.
    fn draft(&self) -> PathBuf {
        self.dir.join("draft")
    }

    fn removal_lock(&self) -> PathBuf {
        self.dir.join("lock")
    }

    fn pinner(&self) -> Pinner {
        Pinner { cache: self.cache.clone() }
    }
}
