//! Reads, writes and copies files that a confined step may have replaced. Nothing here follows a link.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use runner::durable;
use runner::sandbox::real;

/// No script and no file of settings is larger.
const LARGEST_TEXT: u64 = 1 << 20;

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Whether the folder `inner` of `top`, and each one between them, is really a folder.
pub fn has_no_link(top: &Path, inner: &Path) -> bool {
    inner.ancestors().all(|dir| dir.as_os_str().is_empty() || is_folder(&top.join(dir)))
}

/// The contents of a plain file, if that is short text.
pub fn read_text(path: &Path) -> Option<String> {
    let file = durable::open_plain(path).ok()?;
    if file.metadata().ok()?.len() > LARGEST_TEXT {
        return None;
    }
    io::read_to_string(file.take(LARGEST_TEXT)).ok()
}

/// Puts a new file at `path`. The old one may be a hard link to one of the user's.
pub fn rewrite(path: &Path, text: &str, permissions: Permissions) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(durable::at(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(permissions)?;
    draft.persist(path).map(drop).map_err(|failure| durable::at(path)(failure.error))
}

/// `text` with `new` wherever it names the path `old` or one below that.
pub fn with_path_replaced(text: &str, old: &str, new: &str) -> String {
    let mut parts = text.split(old);
    let mut replaced = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        let is_other_name = rest.starts_with(|c: char| c.is_alphanumeric() || "-_.".contains(c));
        replaced += if is_other_name { old } else { new };
        replaced += rest;
    }
    replaced
}

/// The rules for a copy out of the checkout.
pub struct Copying<'a> {
    pub checkout: &'a Path,
    /// These are left out.
    pub hidden: &'a [PathBuf],
}

/// Copies a file, a link or a folder with its modes and times. What is at `to` already stays as it is.
pub fn copy(from: &Path, to: &Path, rules: &Copying) -> io::Result<()> {
    let Some(found) = durable::optional(from.symlink_metadata())? else { return Ok(()) };
    if rules.hidden.iter().any(|hidden| from.starts_with(hidden)) {
        return Ok(());
    }
    let copied = if found.is_dir() {
        copy_folder(from, to, rules)
    } else if found.is_symlink() {
        // A relative link that leaves the checkout would lead somewhere else from a tree.
        let target = fs::read_link(from)?;
        let depth = from.strip_prefix(rules.checkout).map_or(usize::MAX, |inner| inner.iter().count());
        let leaves = target.components().take_while(|part| *part == Component::ParentDir).count() >= depth;
        symlink(if leaves { real(from) } else { target }, to)
    } else if found.is_file() {
        copy_file(from, to)
    } else {
        Ok(())
    };
    copied.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

fn copy_folder(from: &Path, to: &Path, rules: &Copying) -> io::Result<()> {
    if !is_folder(to) {
        fs::create_dir(to).map_err(durable::at(to))?;
    }
    for entry in fs::read_dir(from).map_err(durable::at(from))? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name), rules)?;
    }
    Ok(())
}

/// `to` must not exist.
pub fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = durable::open_plain(from)?;
    let found = source.metadata()?;
    let mut copy: File = durable::private().create_new(true).open(to).map_err(durable::at(to))?;
    io::copy(&mut source, &mut copy).map_err(durable::at(to))?;
    copy.set_permissions(Permissions::from_mode(found.permissions().mode() & 0o777))?;
    copy.set_modified(found.modified()?)
}

/// Makes the folders above the file `inner` of `top`. Returns false if something else is in their way.
pub fn make_way(top: &Path, inner: &Path) -> io::Result<bool> {
    let mut folder = top.to_owned();
    for name in inner.parent().into_iter().flatten() {
        folder.push(name);
        match folder.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Ok(false),
            Err(_) => fs::create_dir(&folder).map_err(durable::at(&folder))?,
        }
    }
    Ok(true)
}
