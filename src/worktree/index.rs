//! A scratch index: the way to read a working tree's files as a git tree without touching its own index.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::durable;
use tempfile::TempDir;

use super::case::Spellings;
use super::git::Git;

/// What running a project's code or its tests leaves behind, and nobody writes as work.
const CACHES: [&str; 10] = [
    "--exclude=__pycache__/",
    "--exclude=.pytest_cache/",
    "--exclude=.mypy_cache/",
    "--exclude=.ruff_cache/",
    "--exclude=.hypothesis/",
    "--exclude=.tox/",
    "--exclude=.nox/",
    "--exclude=.nyc_output/",
    "--exclude=.coverage",
    "--exclude=.eslintcache",
];

/// Which rules say which untracked files are not work.
#[derive(Clone, Copy)]
pub enum Ignoring {
    /// As `git status` does.
    All,
    /// Those rules, and the [`CACHES`] even where none covers them.
    AlsoCaches,
}

/// An entry whose file git may not look at.
pub enum Unseen {
    Submodule(PathBuf),
    /// By `--assume-unchanged`, `--skip-worktree` or a sparse checkout. The file is there.
    Hidden(PathBuf),
    /// Git records where it leads, and not what is written through it.
    Link(PathBuf),
}

/// What a tree or an index has at one path.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub mode: String,
    pub object: String,
}

impl Entry {
    pub fn is_absent(&self) -> bool {
        self.mode == "000000"
    }

    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

pub struct Index<'a> {
    /// Git with this index.
    pub git: Git<'a>,
    dir: TempDir,
}

impl<'a> Index<'a> {
    pub fn empty(git: &Git<'a>, scratch: &Path) -> io::Result<Index<'a>> {
        let dir = tempfile::Builder::new().prefix("index-").tempdir_in(scratch)?;
        Ok(Index { git: git.with_variable("GIT_INDEX_FILE", dir.path().join("index")), dir })
    }

    /// One that is there already. [`Index::file`] does not name it.
    pub fn at(git: &Git<'a>, file: &Path, scratch: &Path) -> io::Result<Index<'a>> {
        Ok(Index { git: git.with_variable("GIT_INDEX_FILE", file), ..Index::empty(git, scratch)? })
    }

    /// A copy of the working tree's own index, which knows what need not be read again.
    pub fn copy(git: &Git<'a>, scratch: &Path) -> io::Result<Index<'a>> {
        let index = Index::empty(git, scratch)?;
        if let Some(mut real) = durable::optional(File::open(git.path(&["--git-path", "index"])?))? {
            let mut copy = durable::create(&index.file())?;
            io::copy(&mut real, &mut copy)?;
            // Git compares this time with the files' to tell which of them it must read again.
            copy.set_modified(real.metadata()?.modified()?)?;
        }
        Ok(index)
    }

    /// The files of a commit or a tree.
    pub fn of(git: &Git<'a>, scratch: &Path, tree: &str) -> io::Result<Index<'a>> {
        let index = Index::empty(git, scratch)?;
        index.git.run(&["read-tree", tree])?;
        Ok(index)
    }

    /// Takes in the whole working tree. Nothing in `left_out` is read, even if it is tracked.
    ///
    /// Returns the repositories that lie in it untracked, which a commit cannot hold.
    pub fn add_all(&self, ignoring: Ignoring, left_out: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        if !left_out.is_empty() {
            let tracked = self.git.list(&with_pathspecs(&["ls-files", "-z"], "literal", left_out))?;
            self.update(&["--force-remove"], &tracked)?;
        }
        self.add_tracked()?;
        let untracked = self.git.list(&with_pathspecs(&listing(ignoring), "exclude,literal", left_out))?;
        let (repositories, files): (Vec<_>, Vec<_>) =
            untracked.into_iter().partition(|path| path.as_os_str().as_bytes().ends_with(b"/"));
        self.update(&["--add", "--remove", "--replace"], &files)?;
        Ok(repositories)
    }

    /// Takes in the renames that changed only the case of a name. Where the filesystem ignores case, git sees none.
    pub fn add_respellings(&self) -> io::Result<()> {
        let Some(mut spellings) = Spellings::of(self.git.dir()) else { return Ok(()) };
        let (old, new): (Vec<_>, Vec<_>) = spellings.renamed(&self.git.list(&["ls-files", "-z"])?).into_iter().unzip();
        self.update(&["--force-remove"], &old)?;
        self.add_existing(&new).map(drop)
    }

    /// `git add --update` would run git in each submodule, under settings that a step may have written.
    fn add_tracked(&self) -> io::Result<()> {
        let listed =
            self.git.list(&["diff-files", "-z", "--name-status", "--ignore-submodules=dirty", "--no-renames"])?;
        let (mut gone, mut changed) = (Vec::new(), Vec::new());
        for [status, path] in listed.as_chunks().0 {
            if status.as_os_str() == "D" { gone.push(path.clone()) } else { changed.push(path.clone()) }
        }
        self.update(&["--force-remove"], &gone)?;
        self.update(&["--add", "--remove", "--replace"], &changed)
    }

    /// Takes in those of `paths` that are files in the working tree, ignored or not, and returns them.
    pub fn add_existing(&self, paths: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let top = self.git.dir();
        let is_dir = |dir: &Path| top.join(dir).symlink_metadata().is_ok_and(|found| found.is_dir());
        let is_file = |path: &&PathBuf| {
            path.ancestors()
                .skip(1)
                .all(|dir| dir.as_os_str().is_empty() || is_dir(dir) && !top.join(dir).join(".git").exists())
                && top.join(path).symlink_metadata().is_ok_and(|found| found.is_file() || found.is_symlink())
        };
        let mut files: Vec<PathBuf> = paths.iter().filter(is_file).cloned().collect();
        let former = self.former_spellings(&files)?;
        files.retain(|file| !former.contains(file));
        self.update(&["--force-remove"], &Vec::from_iter(former))?;
        self.update(&["--add", "--remove", "--replace"], &files).map(|()| files)
    }

    /// Those of `files` that exist only because the filesystem ignores case: the name on disk is another of `files`, or
    /// one that this index has. Taken in too, one file would count as two, and deleting either would delete both.
    fn former_spellings(&self, files: &[PathBuf]) -> io::Result<HashSet<PathBuf>> {
        let Some(mut spellings) = Spellings::of(self.git.dir()) else { return Ok(HashSet::new()) };
        let spelled = files.iter().map(|file| (file, spellings.on_disk(file)));
        let differing: Vec<(&PathBuf, PathBuf)> = spelled.filter(|(file, on_disk)| *file != on_disk).collect();
        let tracked = if differing.is_empty() { Vec::new() } else { self.git.list(&["ls-files", "-z"])? };
        let known: HashSet<&PathBuf> = files.iter().chain(&tracked).collect();
        Ok(differing.iter().filter(|(_, on_disk)| known.contains(on_disk)).map(|(file, _)| (*file).clone()).collect())
    }

    /// Takes in which of `paths` are executable, even where git is told not to believe modes.
    pub fn add_modes(&self, paths: &[PathBuf]) -> io::Result<()> {
        let is_executable = |path: &&PathBuf| {
            self.git.dir().join(path).symlink_metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o100 != 0)
        };
        self.update(&["--chmod=+x"], &paths.iter().filter(is_executable).cloned().collect::<Vec<_>>())
    }

    /// What is neither here nor ignored, with `more` options of `ls-files`.
    pub fn untracked(&self, ignoring: Ignoring, more: &[&str]) -> io::Result<Vec<PathBuf>> {
        self.git.list(&[&listing(ignoring), more].concat())
    }

    /// All that is not here, ignored or not. A folder that has nothing else is one entry.
    pub fn other_entries(&self) -> io::Result<Vec<PathBuf>> {
        let listed = self.git.list(&["ls-files", "-z", "--others", "--directory"])?;
        Ok(listed.iter().map(|entry| entry.components().collect()).collect())
    }

    pub fn unseen(&self) -> io::Result<Vec<Unseen>> {
        // Each entry is `TAG MODE OBJECT STAGE`, a tab and the name.
        let unseen = |entry: &PathBuf| {
            let entry = entry.as_os_str().as_bytes();
            let (facts, name) = entry.split_at(entry.iter().position(|&byte| byte == b'\t')? + 1);
            let name = PathBuf::from(OsStr::from_bytes(name));
            match facts {
                [_, b' ', mode @ ..] if mode.starts_with(b"160000") => Some(Unseen::Submodule(name)),
                [b'H', b' ', mode @ ..] if mode.starts_with(b"120000") => Some(Unseen::Link(name)),
                [b'H' | b'M', ..] => None,
                _ => self.git.dir().join(&name).symlink_metadata().is_ok().then_some(Unseen::Hidden(name)),
            }
        };
        Ok(self.git.list(&["ls-files", "-z", "-v", "--stage"])?.iter().filter_map(unseen).collect())
    }

    /// Has git look at the files that it was told not to.
    pub fn unhide(&self) -> io::Result<()> {
        let hidden = self.unseen()?.into_iter().filter_map(|unseen| match unseen {
            Unseen::Hidden(path) => Some(path),
            Unseen::Submodule(_) | Unseen::Link(_) => None,
        });
        let hidden: Vec<PathBuf> = hidden.collect();
        self.update(&["--no-assume-unchanged"], &hidden)?;
        self.update(&["--no-skip-worktree"], &hidden)
    }

    /// Takes in these files byte for byte, past any filter.
    pub fn add_unfiltered(&self, paths: &[PathBuf]) -> io::Result<()> {
        for path in paths {
            let hash = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new);
            let blob = self.git.run(&[&hash[..], &[path.as_os_str()]].concat())?;
            let add = ["update-index", "--add", "--cacheinfo", "100644", &blob].map(OsStr::new);
            self.git.run(&[&add[..], &[path.as_os_str()]].concat())?;
        }
        Ok(())
    }

    /// Sets each path to its entry. An absent one removes it.
    pub fn set<'e>(&self, entries: impl Iterator<Item = (&'e PathBuf, &'e Entry)>) -> io::Result<()> {
        let (removed, present): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.is_absent());
        let mut list = BufWriter::new(tempfile::tempfile_in(self.dir.path())?);
        for (path, Entry { mode, object }) in removed.into_iter().chain(present) {
            list.write_all(&[format!("{mode} {object}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat())?;
        }
        let mut list = list.into_inner()?;
        list.rewind()?;
        self.git.run_from(&["update-index", "-z", "--index-info"], list).map(drop)
    }

    pub fn file(&self) -> PathBuf {
        self.dir.path().join("index")
    }

    pub fn write_tree(&self) -> io::Result<String> {
        self.git.run(&["write-tree"])
    }

    pub fn update(&self, options: &[&str], paths: &[PathBuf]) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let mut list = tempfile::tempfile_in(self.dir.path())?;
        list.write_all(&super::git::joined(paths))?;
        list.rewind()?;
        self.git.run_from(&[&["update-index"], options, &["-z", "--stdin"]].concat(), list).map(drop)
    }
}

pub fn listing(ignoring: Ignoring) -> Vec<&'static str> {
    let more: &[&str] = match ignoring {
        Ignoring::All => &[],
        Ignoring::AlsoCaches => &CACHES,
    };
    [&["ls-files", "-z", "--others", "--exclude-standard"], more].concat()
}

pub fn with_pathspecs(args: &[&str], magic: &str, paths: &[PathBuf]) -> Vec<OsString> {
    let pathspec = |path: &PathBuf| OsString::from_iter([OsStr::new(&format!(":({magic})")), path.as_os_str()]);
    args.iter().chain(&["--"]).map(OsString::from).chain(paths.iter().map(pathspec)).collect()
}
