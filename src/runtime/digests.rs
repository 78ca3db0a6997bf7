//! The digests of files and of trees, remembered for as long as those are left alone.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use runner::{digest, durable};

use super::install;
use crate::model::Millis;

/// A smaller file is hashed about as soon as its cache entry is read, even with no SHA instructions.
const WORTH_CACHING: u64 = 8 << 10;
const QUICK_TO_HASH: u64 = 1 << 20;
/// More than one step of a filesystem's clock: one that counts whole seconds, and any other.
const COARSE_TICK: Millis = 2000;
const FINE_TICK: Millis = 50;

pub struct Digests<'a> {
    pub cache: &'a Path,
}

impl Digests<'_> {
    pub fn of_file(&self, path: &Path) -> io::Result<String> {
        self.by(path, digest::of_file)
    }

    /// As [`Digests::of_file`], unless that means hashing a large file.
    pub fn if_quick(&self, path: &Path) -> Option<String> {
        let hash_small = |path: &Path| match fs::metadata(path)?.size() {
            ..=QUICK_TO_HASH => digest::of_file(path),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        };
        self.by(path, hash_small).ok()
    }

    /// Covers the name of everything below `top`, the contents of each file and the text of each link.
    pub fn of_tree(&self, top: &Path) -> io::Result<String> {
        let entries = install::walk(top)?;
        if !entries.iter().all(|(_, found)| is_settled(found)) {
            return self.hash_tree(top, &entries);
        }
        let stamps: String = entries.iter().map(|(_, found)| stamp(found)).collect();
        let key = key(&fs::metadata(top)?);
        self.cached(&key, &format!("{} ", digest::of_bytes(stamps.as_bytes())), || self.hash_tree(top, &entries))
    }

    /// As [`Digests::of_tree`], for one that was just made. A new hard link dates the file that it leads
    /// to, and only a digest that is taken a tick later spares the next submit from taking it again.
    pub fn of_new_tree(&self, top: &Path) -> io::Result<String> {
        thread::sleep(Duration::from_millis(FINE_TICK));
        self.of_tree(top)
    }

    fn hash_tree(&self, top: &Path, entries: &[(PathBuf, Metadata)]) -> io::Result<String> {
        let mut listing = Vec::new();
        for (path, found) in entries {
            let contents = if found.is_symlink() {
                fs::read_link(path).map_err(durable::at(path))?.into_os_string()
            } else if !found.is_file() {
                Default::default()
            } else if found.size() <= QUICK_TO_HASH {
                digest::of_file(path)?.into()
            } else {
                self.of_file(path)?.into()
            };
            let name = path.strip_prefix(top).unwrap_or(path).as_os_str();
            listing.extend([name.as_encoded_bytes(), b"\0", contents.as_encoded_bytes(), b"\0"].concat());
        }
        Ok(digest::of_bytes(&listing))
    }

    fn by(&self, path: &Path, hash: impl Fn(&Path) -> io::Result<String>) -> io::Result<String> {
        let file = fs::metadata(path)?;
        if file.size() < WORTH_CACHING || !is_settled(&file) {
            return hash(path);
        }
        self.cached(&key(&file), &stamp(&file), || hash(path))
    }

    /// The value under `key` if it was stored with this `stamp`, or else a new one.
    pub fn cached(&self, key: &str, stamp: &str, compute: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
        let entry = self.cache.join(key);
        let stored = fs::read_to_string(&entry).unwrap_or_default();
        if let Some(value) = stored.strip_prefix(stamp).and_then(|rest| rest.strip_suffix('\n')) {
            return Ok(value.to_owned());
        }
        let value = compute()?;
        // The cache only saves time, so a failure to write it is no error.
        if let Ok(mut draft) = tempfile::NamedTempFile::new_in(self.cache)
            && writeln!(draft, "{stamp}{value}").is_ok()
        {
            let _ = draft.persist(entry);
        }
        Ok(value)
    }
}

/// A file that has just changed could change again within the same tick of its clock.
fn is_settled(file: &Metadata) -> bool {
    let changed = (file.ctime() as u64).saturating_mul(1000).saturating_add(file.ctime_nsec() as u64 / 1_000_000);
    changed.saturating_add(if file.ctime_nsec() == 0 { COARSE_TICK } else { FINE_TICK }) <= runner::now()
}

fn key(file: &Metadata) -> String {
    format!("{}-{}", file.dev(), file.ino())
}

fn stamp(file: &Metadata) -> String {
    format!("{} {}.{} {}.{} ", file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec())
}
