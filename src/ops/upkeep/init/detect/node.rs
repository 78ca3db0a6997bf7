//! npm, pnpm and yarn.

use std::path::Path;

use serde_json::Value;

use super::folder::Folder;
use super::toolchain::Toolchain;

const MANIFEST: &str = "package.json";

#[derive(Clone, Copy, PartialEq)]
enum Manager {
    Npm,
    Pnpm,
    YarnClassic,
    /// Yarn 2 and later.
    Yarn,
}

pub fn find(folder: &Folder) -> Option<Toolchain> {
    folder.first_of(&[MANIFEST])?;
    let manifest = read(folder, Path::new(MANIFEST));
    let manager = manager(folder, &manifest);
    let lock = folder.first_of(manager.lock_files());
    let tool = manager.program();
    let verify = match test_script(&manifest) {
        // It would watch for changes.
        Some(script) if script.contains("react-scripts") => Some(format!("CI=true {tool} test")),
        Some(_) => Some(format!("{tool} test")),
        None => has_tested_workspace(folder, &manifest).then(|| manager.test_workspaces().into()),
    };
    Some(Toolchain::new(tool, lock.unwrap_or(MANIFEST), Some(manager.install(lock.is_some())), verify.as_deref()))
}

fn read(folder: &Folder, file: &Path) -> Value {
    serde_json::from_str(&folder.text(file)).unwrap_or_default()
}

/// `npm init` writes one that only fails.
fn test_script(manifest: &Value) -> Option<&str> {
    manifest["scripts"]["test"].as_str().filter(|it| !it.trim().is_empty() && !it.contains("no test specified"))
}

fn has_tested_workspace(folder: &Folder, manifest: &Value) -> bool {
    let has_workspaces = !manifest["workspaces"].is_null() || folder.has("pnpm-workspace.yaml");
    let mut members = folder.files.iter().filter(|file| file.ends_with(MANIFEST));
    has_workspaces && members.any(|file| test_script(&read(folder, file)).is_some())
}

/// `packageManager` decides, and otherwise the lock file, even one that git ignores.
fn manager(folder: &Folder, manifest: &Value) -> Manager {
    let exists = |name: &str| folder.path.join(name).exists();
    match manifest["packageManager"].as_str().and_then(|named| named.split_once('@')) {
        Some(("npm", _)) => Manager::Npm,
        Some(("pnpm", _)) => Manager::Pnpm,
        Some(("yarn", version)) if version.starts_with("1.") => Manager::YarnClassic,
        Some(("yarn", _)) => Manager::Yarn,
        _ if exists("pnpm-lock.yaml") || exists("pnpm-workspace.yaml") => Manager::Pnpm,
        _ if exists(".yarnrc.yml") => Manager::Yarn,
        _ if exists("yarn.lock") => Manager::YarnClassic,
        _ => Manager::Npm,
    }
}

impl Manager {
    fn program(self) -> &'static str {
        match self {
            Manager::Npm => "npm",
            Manager::Pnpm => "pnpm",
            Manager::YarnClassic | Manager::Yarn => "yarn",
        }
    }

    fn lock_files(self) -> &'static [&'static str] {
        match self {
            Manager::Npm => &["npm-shrinkwrap.json", "package-lock.json"],
            Manager::Pnpm => &["pnpm-lock.yaml"],
            Manager::YarnClassic | Manager::Yarn => &["yarn.lock"],
        }
    }

    fn install(self, is_locked: bool) -> &'static str {
        match (self, is_locked) {
            (Manager::Npm, true) => "npm ci",
            (Manager::Npm, false) => "npm install --no-package-lock",
            (Manager::Pnpm, true) => "pnpm install --frozen-lockfile",
            (Manager::Pnpm, false) => "pnpm install",
            (Manager::YarnClassic, true) => "yarn install --frozen-lockfile",
            (Manager::Yarn, true) => "yarn install --immutable",
            (Manager::YarnClassic | Manager::Yarn, false) => "yarn install",
        }
    }

    fn test_workspaces(self) -> &'static str {
        match self {
            Manager::Npm => "npm test --workspaces --if-present",
            Manager::Pnpm => "pnpm --recursive test",
            Manager::YarnClassic => "yarn workspaces run test",
            Manager::Yarn => "yarn workspaces foreach --all run test",
        }
    }
}
