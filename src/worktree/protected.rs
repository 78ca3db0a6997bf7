//! What a piece of work has done to the files that check it. This reads git's objects, and no worktree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use super::case::{CLASH_SUFFIX, folded};
use super::difference::{self, Difference};
use super::git::Git;
use super::index::{Entry, Index};
use super::scripts::{self, Scripts, text_of};
use crate::judge::manifest::Manifest;
use crate::judge::named_files::{NamedFiles, looks_like_a_check};
use crate::judge::protected::{Kind, Protection};
use crate::model::check::{Check, OldTests};
use crate::model::fact::Change;
use crate::model::text;
use crate::model::work::{Concern, ConcernKind};

/// How many files a concern lists.
const MOST_LISTED: usize = 200;

pub struct ProtectedFiles<'a> {
    pub git: Git<'a>,
    pub protection: &'a Protection,
    /// The stretches of the work, in order. What lies between two of them is a set-up's.
    pub spans: &'a [Change],
}

impl ProtectedFiles<'_> {
    /// Each file that the work has changed, from its first state to its last.
    fn differences(&self) -> io::Result<Vec<Difference>> {
        let mut all: BTreeMap<PathBuf, Difference> = BTreeMap::new();
        for span in self.spans {
            for found in difference::between(&self.git, &span.from, &span.to)? {
                let old = all.remove(&found.path).map_or(found.old.clone(), |earlier| earlier.old);
                all.insert(found.path.clone(), Difference { old, ..found });
            }
        }
        Ok(all.into_values().filter(|it| it.old != it.new).collect())
    }

    /// What needs a person whatever a check says: a protected file is gone, a test keeps the others from running,
    /// `.cohort` has changed, or a file that a merge moved aside is still there.
    pub fn audit(&self) -> io::Result<Vec<Concern>> {
        let mut deleted = Vec::new();
        let mut of_project = Vec::new();
        let mut tests = Vec::new();
        let mut moved_aside = Vec::new();
        for Difference { path, new, .. } in self.differences()? {
            if !new.is_absent() && path.to_string_lossy().contains(CLASH_SUFFIX) {
                moved_aside.push(path.clone());
            }
            match self.protection.kind(&path) {
                Some(Kind::Project) => of_project.push(path),
                Some(Kind::Test | Kind::Configuration) if new.is_absent() => deleted.push(path),
                Some(Kind::Test) => tests.push(path),
                Some(Kind::Configuration) | None => {}
            }
        }
        if !deleted.is_empty() {
            let renamed = self.renamed()?;
            deleted.retain(|path| !renamed.contains(path));
        }
        let found = [
            ("it deletes protected files", deleted),
            ("it changes how cohort checks the project", of_project),
            ("it leaves a conflict between names unresolved", moved_aside),
            ("it has a test run alone, with `.only`", self.focused(&tests)?),
        ];
        let concern = |(what, files): (&str, Vec<PathBuf>)| Concern {
            files: listed(&files),
            ..Concern::new(ConcernKind::Protected, format!("{what}: {}", text::paths(&files)))
        };
        Ok(found.into_iter().filter(|(_, files)| !files.is_empty()).map(concern).collect())
    }

    /// Those of `tests` that have gained a test which runs alone, so that no other runs, now or later.
    fn focused(&self, tests: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        const FOCUS: &str = r"-S(^|[^[:alnum:]_.])(it|test|describe|suite|context)\.only[(.]";
        let mut focused = BTreeSet::new();
        for Change { from, to, .. } in self.spans.iter().filter(|_| !tests.is_empty()) {
            let changed =
                self.git.list(&["diff-tree", "-r", "-z", "--name-only", "-M", "--pickaxe-regex", FOCUS, from, to])?;
            for path in changed.into_iter().filter(|path| tests.contains(path)) {
                if text_of(&self.git, &format!("{to}:{}", path.display()))?.is_some_and(|text| text.contains(".only")) {
                    focused.insert(path);
                }
            }
        }
        Ok(focused.into_iter().collect())
    }

    /// The files that have only moved, to a name under which they still count.
    fn renamed(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut renamed = BTreeSet::new();
        for Change { from, to, .. } in self.spans {
            let listed =
                self.git.list(&["diff-tree", "-r", "-z", "--name-status", "-M", "--diff-filter=R", from, to])?;
            let is_protected = |[_, old, new]: &&[PathBuf; 3]| self.protection.is_still_found(old, new);
            renamed.extend(listed.as_chunks().0.iter().filter(is_protected).map(|[_, old, _]| old.clone()));
        }
        Ok(renamed)
    }

    /// The git tree `files` with the protected ones as they were, unless `check` has no need to run on that.
    ///
    /// The scripts of the `setup` before it count too, since they may build the tests or install their runner.
    pub fn old_tests(
        &self,
        check: &Check,
        setup: Option<&str>,
        files: &str,
        scratch: &Path,
    ) -> io::Result<Option<OldTests>> {
        let Some(start) = self.spans.first().map(|first| &first.from) else { return Ok(None) };
        let differences = self.differences()?;
        let line = NamedFiles::of(&check.script, &check.cwd, &check.env);
        let could_be_script = |it: &Difference| {
            !it.old.is_absent() && looks_like_a_check(&it.path) && self.protection.kind(&it.path).is_none()
        };
        let (mut of_check, mut of_setup) = (BTreeSet::new(), BTreeSet::new());
        if self.protection.is_default {
            let (git, is_deep) = (&self.git, differences.iter().any(could_be_script));
            of_check =
                Scripts { git, commit: start, line: &check.script, cwd: &check.cwd, env: &check.env }.find(is_deep)?;
            of_setup = scripts::of_setup(git, start, setup.unwrap_or_default(), is_deep)?;
        }
        let scripts = &of_check | &of_setup;
        let mut restored: Vec<(&PathBuf, Entry)> = Vec::new();
        let mut adds_tests = false;
        for changed in &differences {
            let is_script = scripts.contains(&folded(&changed.path)) && !changed.old.is_absent();
            let kind = if is_script { Some(Kind::Test) } else { self.protection.kind(&changed.path) };
            if !matches!(kind, Some(Kind::Test | Kind::Configuration)) {
                continue;
            }
            adds_tests |= kind == Some(Kind::Test) && changed.old.is_absent();
            if !(changed.old.is_absent() && self.is_asked_for(start, &line, &changed.path)) {
                restored.extend(self.restored(changed)?.map(|entry| (&changed.path, entry)));
            }
        }
        // A project's first tests have nothing to be held against.
        if restored.is_empty() || adds_tests && !self.has_tests(start, &of_check)? {
            return Ok(None);
        }
        let index = Index::of(&self.git, scratch, files)?;
        index.set(restored.iter().map(|(path, entry)| (*path, entry)))?;
        let paths: Vec<PathBuf> = restored.into_iter().map(|(path, _)| path.clone()).collect();
        Ok(Some(OldTests { tree: index.write_tree()?, files: listed(&paths) }))
    }

    /// Whether the check names this new file, or a new folder around it, and so could not run without it.
    fn is_asked_for(&self, start: &str, line: &NamedFiles, path: &Path) -> bool {
        let is_only_task_file = line.task_files.contains(path) && !line.task_files.iter().any(|it| self.has(start, it));
        let mut folders = path.ancestors().skip(1).filter(|folder| line.arguments.contains(*folder));
        line.named.contains(path) || is_only_task_file || folders.any(|folder| !self.has(start, folder))
    }

    fn has(&self, commit: &str, path: &Path) -> bool {
        !matches!(self.git.resolve(&format!("{commit}:{}", path.display())), Ok(None))
    }

    /// What the old tests find at the path, unless that is what the work has there.
    fn restored(&self, changed: &Difference) -> io::Result<Option<Entry>> {
        let Difference { path, old, new } = changed;
        let Some(manifest) = Manifest::at(path).filter(|_| new.is_file() && (old.is_file() || old.is_absent())) else {
            return Ok(Some(old.clone()));
        };
        let before = if old.is_absent() { None } else { text_of(&self.git, &old.object)? };
        let after = text_of(&self.git, &new.object)?.filter(|_| old.is_absent() || before.is_some());
        match after.as_ref().and_then(|after| manifest.with_old_tests(before.as_deref(), after)) {
            None => Ok(Some(old.clone())),
            merged if merged == after => Ok(None),
            Some(merged) => {
                let mut file = tempfile::tempfile()?;
                file.write_all(merged.as_bytes())?;
                file.rewind()?;
                let object = self.git.run_from(&["hash-object", "-w", "--stdin"], file)?;
                Ok(Some(Entry { mode: new.mode.clone(), object }))
            }
        }
    }

    fn has_tests(&self, commit: &str, scripts: &BTreeSet<String>) -> io::Result<bool> {
        let files = self.git.list(&["ls-tree", "-r", "-z", "--name-only", "--full-tree", commit])?;
        // An empty package or a placeholder is not a test yet.
        let is_filler = |path: &Path| ["__init__.py", ".gitkeep", ".keep"].iter().any(|name| path.ends_with(name));
        let is_test = |path: &PathBuf| self.protection.kind(path) == Some(Kind::Test) && !is_filler(path);
        let is_rust = || files.iter().any(|path| path.ends_with("Cargo.toml"));
        Ok(files.iter().any(|path| scripts.contains(&folded(path)) || is_test(path))
            || is_rust() && self.git.has_text(commit, "#[cfg(test)]")?)
    }
}

fn listed(files: &[PathBuf]) -> Vec<String> {
    files.iter().take(MOST_LISTED).map(|file| file.to_string_lossy().into_owned()).collect()
}
