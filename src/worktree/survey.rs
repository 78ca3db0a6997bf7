//! Surveys the files that commands may have read. This writes nothing, in the repository or elsewhere.
//!
//! In a checkout, one `git status` says which files differ from HEAD, and only those are hashed. Any other folder is walked.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::digest;
use runner::environ::Environ;

use super::checkout;
use super::git::Git;
use crate::model::Millis;
use crate::model::sandbox::Confinement;
use crate::model::survey::{Basis, Differences, FileState, Pattern, Scope, Survey};

/// The most files that a survey lists of one folder, and of all patterns together.
const MOST_FILES: usize = 5000;
/// A larger file is known by its size and its time, and so is any once this much of its folder has been hashed.
const LARGEST_HASHED: u64 = 1 << 20;
const MOST_HASHED: u64 = 16 << 20;

pub struct Surveyor<'a> {
    pub environ: &'a Environ,
    /// The state directory, which may lie within a folder and is no part of it.
    pub state: &'a Path,
    pub confinement: Option<&'a Confinement>,
}

/// The files that some patterns cover.
#[derive(Default)]
struct Listing {
    files: BTreeSet<PathBuf>,
    /// The folders of the patterns that cover too many.
    unlisted: BTreeSet<PathBuf>,
}

impl Surveyor<'_> {
    pub fn take(&self, scope: &Scope) -> Survey {
        let tops: BTreeSet<PathBuf> = scope.dirs.iter().map(|dir| self.top_of(dir)).collect();
        let mut survey = self.of_folders(tops.iter());
        let mut budget = MOST_HASHED;
        for path in scope.files.iter().filter(|path| is_plain_file(path)) {
            survey.files.insert(stored(path), self.state_of(path, &mut budget));
        }
        let Listing { files, unlisted } = self.list(&scope.patterns, &survey);
        for path in files {
            survey.files.entry(stored(&path)).or_insert_with(|| self.state_of(&path, &mut budget));
        }
        Survey { at: runner::now(), unlisted, ..survey }
    }

    /// A file that one of the `patterns` covers and that `old` lacks is new, and counts as a difference.
    pub fn compare(&self, old: &Survey, patterns: &BTreeSet<Pattern>) -> Differences {
        let mut now = self.of_folders(old.folders.keys());
        let mut found = Differences::default();
        for (top, was) in &old.folders {
            match (was, &now.folders[top]) {
                (Basis::Commit(from), Basis::Commit(to)) => match self.git(top).differing(from, to) {
                    Ok(paths) => found.files.extend(paths.iter().map(|path| stored(&top.join(path)))),
                    // Git has pruned the commit.
                    Err(_) => found.is_partial = true,
                },
                (Basis::Empty, Basis::Empty) => {}
                _ => {
                    found.is_partial = true;
                    now.files.retain(|path, _| !path.starts_with(top));
                }
            }
        }
        found.files.extend(now.files.keys().cloned());
        let listing =
            self.list(patterns.iter().filter(|pattern| !old.unlisted.contains(&stored(&pattern.folder))), old);
        found.files.extend(listing.files.iter().map(|path| stored(path)));
        found.is_partial |= !listing.unlisted.is_empty();
        for (path, was) in &old.files {
            let mut budget = if was.digest.is_some() { LARGEST_HASHED } else { 0 };
            let listed = now.files.remove(path).filter(|state| state.digest.is_some() || was.digest.is_none());
            if listed.unwrap_or_else(|| self.state_of(path, &mut budget)).is_same(was) {
                found.files.remove(path);
            } else {
                found.files.insert(path.clone());
            }
        }
        found
    }

    /// The files that git tracks in the checkouts of a survey.
    pub fn tracked(&self, survey: &Survey) -> BTreeSet<PathBuf> {
        let commits = survey.folders.iter().filter(|(_, basis)| matches!(basis, Basis::Commit(_)));
        let tracked = commits.flat_map(|(top, _)| {
            let paths = self.git(top).list(&["ls-files", "-z"]).unwrap_or_default();
            paths.into_iter().map(move |path| top.join(path))
        });
        tracked.collect()
    }

    /// When each file that a survey covers was last changed, for those that have not changed since.
    pub fn change_times(survey: &Survey, tracked: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Millis> {
        let mut times: BTreeMap<PathBuf, Millis> =
            tracked.iter().filter_map(|path| change_time(path).map(|at| (path.clone(), at))).collect();
        times.extend(survey.files.iter().map(|(path, state)| (path.clone(), state.changed_at)));
        times.retain(|_, at| *at <= survey.at);
        times
    }

    fn list<'p>(&self, patterns: impl IntoIterator<Item = &'p Pattern>, survey: &Survey) -> Listing {
        let mut listing = Listing::default();
        for pattern in patterns {
            match self.covered_by(pattern, survey, MOST_FILES - listing.files.len()) {
                Some(files) => listing.files.extend(files),
                None => _ = listing.unlisted.insert(stored(&pattern.folder)),
            }
        }
        listing
    }

    /// `None` if the pattern covers more than `most` files.
    fn covered_by(&self, pattern: &Pattern, survey: &Survey, most: usize) -> Option<Vec<PathBuf>> {
        let Ok(entries) = fs::read_dir(&pattern.folder) else { return Some(Vec::new()) };
        let is_covered = |path: &PathBuf| {
            pattern.covers(path) && !path.ends_with(".git") && !path.starts_with(self.state) && !is_kernels(path)
        };
        let entries = entries.flatten().map(|entry| entry.path()).filter(is_covered);
        let (dirs, mut files): (Vec<PathBuf>, Vec<PathBuf>) = entries.take(most + 1).partition(|path| path.is_dir());
        if dirs.len() + files.len() > most {
            return None;
        }
        // The survey of a checkout covers its folders of sources. What git ignores within those is mostly caches.
        let top = survey.folders.keys().rfind(|top| pattern.folder.starts_with(top));
        let checkout = top.filter(|top| self.is_checkout(top));
        let is_ignored =
            |dir: &Path| checkout.is_none_or(|top| checkout::is_ignored_dir(&self.git(top), dir).unwrap_or(false));
        let is_all_ignored = !dirs.is_empty() && is_ignored(&pattern.folder);
        for dir in dirs.iter().filter(|dir| is_all_ignored || !pattern.is_whole_folder() && is_ignored(dir)) {
            files.extend(self.walk(dir)?);
            if files.len() > most {
                return None;
            }
        }
        files.retain(|path| is_plain_file(path));
        Some(files)
    }

    fn git(&self, top: &Path) -> Git<'_> {
        Git::new(self.environ, top)
    }

    /// A confined step may have made a repository of its own, with settings that git would act on.
    fn is_checkout(&self, top: &Path) -> bool {
        let is_planted = self.confinement.is_some_and(|confinement| confinement.checkout.as_deref() != Some(top));
        !is_planted && top.join(".git").exists()
    }

    /// The checkout around `dir`, or `dir` itself if git would not see what is in it.
    fn top_of(&self, dir: &Path) -> PathBuf {
        let top = checkout::project(dir);
        let is_seen = self.is_checkout(top) && !checkout::is_ignored_dir(&self.git(top), dir).unwrap_or(false);
        if is_seen { top.to_owned() } else { dir.to_owned() }
    }

    fn of_folders<'p>(&self, tops: impl Iterator<Item = &'p PathBuf>) -> Survey {
        let mut survey = Survey::default();
        for top in tops {
            let of_git = if self.is_checkout(top) { self.status(top).ok() } else { None };
            let listed = of_git.or_else(|| Some((Basis::Empty, self.walk(top)?)));
            let (basis, paths) =
                listed.filter(|(_, paths)| paths.len() <= MOST_FILES).unwrap_or((Basis::Unknown, Vec::new()));
            let mut budget = MOST_HASHED;
            survey.files.extend(paths.iter().map(|path| (stored(path), self.state_of(path, &mut budget))));
            survey.folders.insert(top.clone(), basis);
        }
        survey
    }

    /// HEAD, and the paths that differ from it. Git is kept out of submodules, whose settings are their own.
    fn status(&self, top: &Path) -> io::Result<(Basis, Vec<PathBuf>)> {
        let flags = "status --porcelain=v2 -z --branch --no-ahead-behind --untracked-files=all --no-renames \
                     --ignore-submodules=dirty -- .";
        let state = checkout::state_within(top, self.state);
        let excluded = state.iter().map(|inner| format!(":(exclude,literal){}", inner.display()));
        let args: Vec<String> = flags.split_whitespace().map(str::to_owned).chain(excluded).collect();
        let mut paths = checkout::submodules(&self.git(top));
        let mut head = None;
        for entry in self.git(top).list(&args)? {
            let entry = entry.as_os_str().as_bytes();
            let fields_before_path = match entry.first() {
                Some(b'1') => 8,
                Some(b'u') => 10,
                Some(b'?') => 1,
                _ => {
                    head = head.or(entry.strip_prefix(b"# branch.oid ").map(<[u8]>::to_vec));
                    continue;
                }
            };
            let path = entry.splitn(fields_before_path + 1, |&byte| byte == b' ').last();
            paths.extend(path.map(|path| OsStr::from_bytes(path).into()));
        }
        let head = head.and_then(|id| String::from_utf8(id).ok()).filter(|id| id != "(initial)");
        let head = head.ok_or_else(|| io::Error::other("the repository has no commit yet"))?;
        Ok((Basis::Commit(head), paths.iter().map(|path| top.join(path)).collect()))
    }

    /// The files below `top` that no `.gitignore` there covers. `None` if there are too many.
    fn walk(&self, top: &Path) -> Option<Vec<PathBuf>> {
        let state: Vec<PathBuf> = checkout::state_within(top, self.state).iter().map(|inner| top.join(inner)).collect();
        let mut walk = ignore::WalkBuilder::new(top);
        walk.standard_filters(false).git_ignore(true).require_git(false).sort_by_file_name(OsStr::cmp);
        walk.filter_entry(move |entry| entry.file_name() != ".git" && !state.iter().any(|dir| dir == entry.path()));
        let entries: Vec<_> = walk.build().flatten().take(MOST_FILES + 1).collect();
        if entries.len() > MOST_FILES {
            return None;
        }
        let files = entries.into_iter().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        Some(files.map(ignore::DirEntry::into_path).collect())
    }

    fn state_of(&self, path: &Path, budget: &mut u64) -> FileState {
        let Ok(own) = path.symlink_metadata() else {
            let changed_at = path.ancestors().find_map(change_time).unwrap_or_default();
            return FileState { changed_at, ..FileState::default() };
        };
        if own.is_dir() {
            return self.state_of_repository(path);
        }
        let Some(file) = path.metadata().ok().filter(|_| is_plain_file(path)) else {
            let stamp = format!("-> {}", fs::read_link(path).unwrap_or_default().display());
            return FileState { digest: None, stamp, changed_at: ctime(&own) };
        };
        let mut digest = None;
        if file.len() <= LARGEST_HASHED.min(*budget) {
            *budget -= file.len();
            digest = digest::of_file(path).ok().map(|sum| format!("{sum} {:o}", file.mode() & 0o100));
        }
        FileState { digest, stamp: stamp(&file), changed_at: ctime(&own).max(ctime(&file)) }
    }

    /// A submodule, or any other repository within a checkout, counts as one file.
    fn state_of_repository(&self, top: &Path) -> FileState {
        // A repository that is too large to walk gets a new stamp each time, and so always counts as changed.
        let Some(paths) = self.walk(top) else {
            return FileState { stamp: runner::now_nanos().to_string(), ..FileState::default() };
        };
        let files: Vec<Metadata> = paths.iter().filter_map(|path| path.symlink_metadata().ok()).collect();
        let stamp = digest::of_bytes(format!("{paths:?} {}", files.iter().map(stamp).collect::<String>()).as_bytes());
        FileState { digest: None, stamp, changed_at: files.iter().map(ctime).max().unwrap_or_default() }
    }
}

/// The kernel's own files change by themselves, and reading one may block.
pub fn is_plain_file(path: &Path) -> bool {
    path.is_file() && !is_kernels(path)
}

fn is_kernels(path: &Path) -> bool {
    let is_virtual = |real: PathBuf| runner::os::VIRTUAL_FOLDERS.iter().any(|top| real.starts_with(top));
    let is_stream = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    is_stream || path.canonicalize().is_ok_and(is_virtual)
}

pub fn change_time(path: &Path) -> Option<Millis> {
    path.symlink_metadata().ok().as_ref().map(ctime)
}

/// When the file's inode last changed. A program can set the modification time back, but not this one.
fn ctime(file: &Metadata) -> Millis {
    (file.ctime() as Millis).saturating_mul(1000).saturating_add(file.ctime_nsec() as Millis / 1_000_000)
}

fn stamp(file: &Metadata) -> String {
    format!("{} {} {}.{};", file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}

/// JSON cannot hold a name that is not UTF-8.
fn stored(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}
