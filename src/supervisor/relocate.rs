//! Keeps a step in its worktree: a path that led into the submitter's checkout leads into the tree.
//!
//! What the tree lacks, because git ignores it, is still taken from the checkout.

use std::path::{Component, Path, PathBuf};

use crate::model::pin::{Pin, PinnedFile};

pub struct Relocation<'a> {
    pub checkout: &'a Path,
    pub tree: &'a Path,
    /// It may lie within the checkout, and is no part of it.
    pub state: PathBuf,
}

impl Relocation<'_> {
    /// The same place in the tree, whether or not anything is there.
    fn twin(&self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() {
            return None;
        }
        // The checkout may have been reached through a link.
        let outermost_first = path.ancestors().collect::<Vec<_>>().into_iter().rev();
        let real = outermost_first.map_while(|start| Some((start, start.canonicalize().ok()?)));
        let (start, real) = real.into_iter().find(|(_, real)| real.starts_with(self.checkout))?;
        let whole = real.join(path.strip_prefix(start).ok()?);
        let inner = whole.strip_prefix(self.checkout).ok()?;
        let is_foreign = inner.components().any(|part| part == Component::ParentDir)
            || inner.starts_with(".git")
            || self.state.starts_with(self.checkout) && whole.starts_with(&self.state);
        (!is_foreign).then(|| self.tree.join(inner).components().collect())
    }

    fn existing_twin(&self, path: &Path) -> Option<PathBuf> {
        self.twin(path).filter(|twin| twin.exists())
    }

    /// An argument or a variable's value, if it is a path or an `--option=path`.
    pub fn word(&self, word: &str) -> String {
        let start = if word.starts_with('-') { word.find('=').map_or(0, |equals| equals + 1) } else { 0 };
        let (option, path) = word.split_at(start);
        match self.twin(Path::new(path)).filter(|twin| twin.exists() || !Path::new(path).exists()) {
            Some(twin) => format!("{option}{}{}", twin.display(), if path.ends_with('/') { "/" } else { "" }),
            None => word.to_owned(),
        }
    }

    /// A `word` that was filled in from `template`. Only its author's text can make it a path of the checkout.
    pub fn filled(&self, word: &str, template: &str) -> String {
        let own = template.split('{').next().unwrap_or_default();
        let folder = own.find('/').zip(own.rfind('/')).map(|(first, last)| Path::new(&own[first..=last]));
        if word == template || folder.and_then(|folder| self.twin(folder)).is_some() {
            self.word(word)
        } else {
            word.to_owned()
        }
    }

    /// A list such as `PATH`. A folder that the tree lacks so far comes before the checkout's.
    pub fn search_path(&self, list: &str) -> String {
        let relocate = |entry: &str| match self.twin(Path::new(entry)) {
            Some(twin) if twin.exists() => twin.display().to_string(),
            Some(twin) if Path::new(entry).is_dir() && list.contains(':') => format!("{}:{entry}", twin.display()),
            Some(_) | None => entry.to_owned(),
        };
        list.split(':').map(relocate).collect::<Vec<_>>().join(":")
    }

    /// The pin with the tree's copies in place of the checkout's files.
    pub fn pin(&self, pin: &Pin) -> Pin {
        let relocate = |file: &PinnedFile| match self.existing_twin(&file.path) {
            Some(path) => {
                let found_at = self.existing_twin(&file.found_at).unwrap_or_else(|| path.clone());
                PinnedFile { path, found_at, sha256: file.sha256.clone() }
            }
            None => file.clone(),
        };
        Pin {
            program: relocate(&pin.program),
            interpreter: pin.interpreter.as_ref().map(relocate),
            package: pin.package.as_ref().map(relocate),
            ..pin.clone()
        }
    }
}

/// Whether a variable is a list of places to search, by its name.
pub fn is_search_path(name: &str) -> bool {
    name.ends_with("PATH")
}
