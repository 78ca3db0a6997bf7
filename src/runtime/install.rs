//! Finds the files that an installed program needs, and lays them out again elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use runner::durable;
use serde_json::Value;

use crate::model::pin::Pin;

/// A copy never takes the last of the disk, which the runs themselves need.
const ROOM_TO_LEAVE: u64 = 256 << 20;

/// Files, folders and links, none of them within another.
pub struct Install {
    parts: Vec<PathBuf>,
    /// A folder that holds them all, and every `node_modules` that they are found through.
    top: PathBuf,
}

impl Install {
    pub fn of(pin: &Pin) -> io::Result<Install> {
        let program = pin.program.path.as_path();
        let all = match pin.package.as_ref().and_then(|manifest| manifest.path.parent()) {
            Some(package) => with_dependencies(package)?,
            None => BTreeSet::from([bundle(program).unwrap_or(program).to_owned()]),
        };
        let is_outermost = |part: &&PathBuf| !part.ancestors().skip(1).any(|above| all.contains(above));
        let parts: Vec<PathBuf> = all.iter().filter(is_outermost).cloned().collect();
        let is_top = |dir: &&Path| {
            !dir.iter().any(|name| name == "node_modules") && parts.iter().all(|part| part.starts_with(dir))
        };
        let top = program.ancestors().skip(1).find(is_top).unwrap_or(Path::new("/")).to_owned();
        Ok(Install { parts, top })
    }

    /// Where one of its files is in a replica.
    pub fn place<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.top).unwrap_or(path)
    }

    /// Makes a replica in `dir`: of hard links where the kernel allows them, and otherwise of copies.
    pub fn replicate(&self, dir: &Path) -> io::Result<()> {
        let mut copied: HashMap<(u64, u64), PathBuf> = HashMap::new();
        for part in &self.parts {
            durable::make_dirs(dir.join(self.place(part)).parent().unwrap_or(dir))?;
            for (from, found) in walk(part)? {
                let (to, inode) = (dir.join(self.place(&from)), (found.dev(), found.ino()));
                if found.is_dir() {
                    durable::make_dirs(&to)?;
                } else if found.is_symlink() {
                    self.link_text(&from).map_or(Ok(()), |text| symlink(text, &to)).map_err(durable::at(&to))?;
                } else if found.is_file() && fs::hard_link(copied.get(&inode).unwrap_or(&from), &to).is_err() {
                    copy(&from, found.len(), &to)?;
                    copied.insert(inode, to);
                }
            }
        }
        Ok(())
    }

    /// A link to one of its own files leads to the replica's. One that leads nowhere is left out.
    fn link_text(&self, link: &Path) -> Option<PathBuf> {
        let target = fs::canonicalize(link).ok()?;
        if !self.parts.iter().any(|part| target.starts_with(part)) {
            return Some(target);
        }
        let to_top: PathBuf = self.place(link).iter().skip(1).map(|_| "..").collect();
        Some(to_top.join(self.place(&target)))
    }
}

fn copy(from: &Path, length: u64, to: &Path) -> io::Result<()> {
    // Writing past `ulimit -f` would kill the submit.
    if length > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(durable::at(to)(io::ErrorKind::FileTooLarge.into()));
    }
    if fs2::available_space(to.parent().unwrap_or(to))? < length + ROOM_TO_LEAVE {
        return Err(durable::at(to)(io::ErrorKind::StorageFull.into()));
    }
    fs::copy(from, to).map(drop).map_err(durable::at(from))
}

/// `top` and all below it, each folder before what it holds. Links are not followed.
pub fn walk(top: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut pending = vec![(top.to_owned(), top.symlink_metadata().map_err(durable::at(top))?)];
    let mut all = Vec::new();
    while let Some((path, found)) = pending.pop() {
        if found.is_dir() {
            let entries = fs::read_dir(&path).map_err(durable::at(&path))?;
            let by_name = entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?))));
            let by_name: BTreeMap<_, _> = by_name.collect::<io::Result<_>>().map_err(durable::at(&path))?;
            pending.extend(by_name.into_iter().map(|(name, found)| (path.join(name), found)));
        }
        all.push((path, found));
    }
    Ok(all)
}

/// The manifest of the installed npm package that holds `program`. pi's entry point is a stub that
/// stays the same across versions, so only this shows an upgrade.
pub fn package_file(program: &Path) -> Option<PathBuf> {
    let is_modules = |dir: Option<&Path>| dir.is_some_and(|dir| dir.ends_with("node_modules"));
    let packages = program.ancestors().filter(|dir| {
        let scope = dir
            .parent()
            .filter(|parent| parent.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@")));
        is_modules(scope.unwrap_or(dir).parent())
    });
    packages.map(|dir| dir.join("package.json")).find(|file| file.is_file())
}

/// The folder of a standalone Codex, whose sandbox and search tools lie beside its `bin`.
fn bundle(program: &Path) -> Option<&Path> {
    program.ancestors().skip(1).take(2).find(|dir| dir.join("codex-package.json").is_file())
}

/// A package and all that it depends on, found as Node finds them: nested, hoisted, or through pnpm's links.
fn with_dependencies(package: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut packages, mut links, mut pending) = (BTreeSet::new(), Vec::new(), vec![package.to_owned()]);
    while let Some(package) = pending.pop() {
        if !packages.insert(package.clone()) {
            continue;
        }
        let manifest: Value = durable::read_json(&package.join("package.json")).unwrap_or_default();
        let lists = ["dependencies", "optionalDependencies", "peerDependencies"].map(|list| manifest[list].as_object());
        let names = lists.into_iter().flatten().flat_map(|list| list.keys());
        for name in names.filter(|name| name.split('/').all(|part| !matches!(part, "" | "." | ".."))) {
            let mut places = package.ancestors().map(|dir| dir.join("node_modules").join(name));
            // One that is not installed is for another platform.
            let Some(place) = places.find(|place| place.is_dir()) else { continue };
            pending.push(fs::canonicalize(&place).map_err(durable::at(&place))?);
            links.push(place);
        }
    }
    packages.extend(links);
    Ok(packages)
}
