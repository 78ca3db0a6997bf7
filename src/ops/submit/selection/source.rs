//! Reads a backlog, and finds its name, the key of its record, and the repository that its tasks work in.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use runner::digest;
use runner::sandbox::real;
use serde_json::json;

use crate::backlog::{self, Backlog, Task};
use crate::forge::{Gh, Issues};
use crate::model::backlog::{Format, SourceRecord};
use crate::model::error::{Error, Result};
use crate::model::spec::Options;
use crate::model::work::Landed;
use crate::ops::Context;
use crate::ops::submit::{landing, validate};
use crate::store::{Home, StoredWork};
use crate::worktree::case;
use crate::worktree::landed::{Branch, Reverts};
use crate::worktree::{Git, checkout, tasks, trailers};

/// A backlog that has been read.
pub struct Source {
    /// Its path from the top of its repository, or else its file name.
    pub(super) name: String,
    pub(super) backlog: Backlog,
    /// The index of each task, by its id.
    places: HashMap<String, usize>,
    /// What its record is stored under. A plain list has none, unless a key stands for it.
    pub key: Option<String>,
    /// Those of the names that its file has had, latest first, if it has no record yet.
    former_keys: Vec<String>,
    is_tracked: bool,
    /// The top of the checkout that its tasks work in, and the branch that they land on.
    top: Option<PathBuf>,
    pub(super) branch: Option<String>,
    /// The branch that is checked out there.
    pub(super) read_on: Option<String>,
    /// Present if it has come from GitHub: what else is known of its issues.
    pub(super) issues: Option<Issues>,
}

impl Source {
    pub fn read(context: &Context, path: &Path, options: &Options) -> Result<Source> {
        let cwd = validate::directory(context, options.cwd.as_deref())?;
        // A confined caller's directory may be any repository that it has made, so git is not run there.
        let located =
            if context.bounds.is_some() { None } else { checkout::locate(&Git::new(&context.environ, &cwd)).ok() };
        let (top, repository) = located.unzip();
        let is_stdin = path.as_os_str() == "-";
        // A pipe has a name that means something else each time.
        let mut file = (!is_stdin && (path.is_file() || path.is_dir())).then(|| real(path));
        // Where the filesystem ignores case, git knows the file by one spelling only.
        let on_disk = top.as_ref().zip(file.as_ref()).map(|(top, file)| case::on_disk(top, file));
        let respelled = on_disk.filter(|on_disk| Some(on_disk) != file.as_ref());
        file = respelled.clone().or(file);
        let mut backlog = backlog::read(&backlog::Source {
            files: &*context.files,
            path: respelled.as_deref().unwrap_or(path),
            name: &name_of(file.as_deref(), top.as_deref()),
            by: options.by,
            in_order: options.in_order,
        })?;
        // `backlog` and `backlog/tasks` are one source.
        if backlog.format == Format::BacklogMd
            && let Some(folder) = &mut file
            && !folder.join("tasks").is_dir()
        {
            folder.pop();
        }
        let name = name_of(file.as_deref(), top.as_deref());
        let confined_caller = context.bounds.as_ref().map(|_| context.caller());
        if confined_caller.is_some() {
            backlog.tasks.iter_mut().for_each(|task| task.tick = None);
        }
        let is_in_repository = file.as_ref().zip(top.as_ref()).is_some_and(|(file, top)| file.starts_with(top));
        let identity = match backlog.format {
            _ if !backlog.records_done => options.key.as_ref().map(|key| json!({"key": key, "cwd": cwd})),
            // Each export of a tracker has the same issues, under whatever name it is saved.
            Format::Beads => Some(json!([backlog.format])),
            _ if is_in_repository => Some(json!(name)),
            _ => Some(json!([file.as_ref().map(|file| file.to_string_lossy()), backlog.format])),
        };
        let scope = repository.unwrap_or(cwd);
        let key_of = |identity| {
            digest::of_bytes(json!([scope.to_string_lossy(), identity, confined_caller]).to_string().as_bytes())
        };
        let key = identity.map(key_of);
        let git = top.as_ref().map(|top| Git::new(&context.environ, top));
        let is_tracked =
            is_in_repository && git.as_ref().is_some_and(|git| tasks::is_tracked(git, name.as_ref()).unwrap_or(false));
        let mut former_keys = Vec::new();
        if is_tracked
            && backlog.records_done
            && let Some((git, key)) = git.as_ref().zip(key.as_ref())
            && context.home.source(key)?.tasks.is_empty()
        {
            let names = tasks::former_names(git, name.as_ref())?;
            former_keys.extend(names.iter().map(|name| key_of(json!(name.to_string_lossy()))));
        }
        let branch = match &git {
            Some(git) if options.land => Some(landing::branch(git, options.onto.as_deref())?),
            Some(_) | None => None,
        };
        let read_on = git.as_ref().and_then(checkout::branch);
        Ok(Source {
            places: places_in(&backlog),
            read_on,
            name,
            key,
            former_keys,
            is_tracked,
            backlog,
            top,
            branch,
            issues: None,
        })
    }

    /// The open issues that `search` finds in the repository on GitHub. All searches of it share one record.
    pub fn of_issues(context: &Context, search: &str, options: &Options) -> Result<Source> {
        if context.bounds.is_some() {
            return Err(Error::new("GitHub's issues cannot be read from the sandbox that this step is in"));
        }
        let cwd = validate::directory(context, options.cwd.as_deref())?;
        let (top, scope) = checkout::locate(&Git::new(&context.environ, &cwd)).map_err(|error| {
            Error::new(format!("{} has no issues: {error}", cwd.display()))
                .hint("run it in a checkout of their repository")
        })?;
        let gh = Gh::find(&context.home, &context.environ, &top)?;
        let repository = gh.repository()?;
        let mut issues = gh.issues(&repository, search, &context.settings()?.github.bots)?;
        let name = format!("{}/{}", repository.name.owner, repository.name.name);
        let source = backlog::Source {
            files: &*context.files,
            path: Path::new(&name),
            name: &name,
            by: None,
            in_order: options.in_order,
        };
        let backlog = backlog::read_issues(&source, &std::mem::take(&mut issues.listed))?;
        let git = Git::new(&context.environ, &top);
        Ok(Source {
            places: places_in(&backlog),
            key: Some(digest::of_bytes(
                json!([scope.to_string_lossy(), "issues", repository.id]).to_string().as_bytes(),
            )),
            former_keys: Vec::new(),
            is_tracked: false,
            branch: options.land.then(|| landing::branch(&git, options.onto.as_deref())).transpose()?,
            read_on: checkout::branch(&git),
            top: Some(top),
            issues: Some(issues),
            name,
            backlog,
        })
    }

    /// Its record, or else the one that it had before it was renamed.
    pub(super) fn record(&self, home: &Home) -> Result<SourceRecord> {
        for key in self.key.iter().chain(&self.former_keys) {
            let record = home.source(key)?;
            if !record.tasks.is_empty() {
                return Ok(record);
            }
        }
        Ok(SourceRecord::default())
    }

    /// Whether it says what the user wants of `work` now. A tracked file on some other branch does not, nor does
    /// one that `--by` has split in another way.
    pub(super) fn speaks_for(&self, work: &StoredWork) -> bool {
        let Some(plan) = work.head_run().and_then(|head| head.plan_as_submitted().ok()) else { return true };
        let is_split_alike = plan.work.task.as_ref().is_none_or(|task| task.format == self.backlog.format);
        is_split_alike && (!self.is_tracked || plan.work.follows_backlog_on(self.read_on.as_deref()))
    }

    /// The indexes of the done tasks that others wait for, and that are still open on the branch of `--onto`.
    pub(super) fn open_on_branch(&self, context: &Context) -> Result<HashSet<usize>> {
        let (Some(top), Some(branch)) = (&self.top, &self.branch) else { return Ok(HashSet::new()) };
        if !self.is_tracked || self.read_on == self.branch {
            return Ok(HashSet::new());
        }
        let git = Git::new(&context.environ, top);
        let tip = git.resolve(&format!("refs/heads/{branch}"))?;
        let text = tip.map(|tip| tasks::read(&git, &tip, self.name.as_ref())).transpose()?.flatten();
        let mut open = text.map(|text| self.backlog.done_but_open_in(&text)).unwrap_or_default();
        let awaited: HashSet<usize> = self.backlog.tasks.iter().flat_map(|task| self.awaited(task)).collect();
        open.retain(|index| awaited.contains(index));
        Ok(open)
    }

    pub(super) fn place_of(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    /// The indexes of the tasks that `task` waits for.
    pub(super) fn awaited<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = usize> + 'a {
        task.after.iter().filter_map(|id| self.place_of(id))
    }

    /// What the branch that the tasks start from says of them.
    pub(super) fn history(&self, context: &Context) -> Result<History> {
        let (Some(top), Some(_)) = (&self.top, &self.key) else { return Ok(History::default()) };
        let git = Git::new(&context.environ, top);
        let own = self.branch.as_ref().map(|name| git.resolve(&format!("refs/heads/{name}"))).transpose()?.flatten();
        let tip = own.as_deref().unwrap_or("HEAD");
        Ok(History { landed: trailers::landed_tasks(&git, tip, &self.name)?, reverts: Reverts::within(&git, tip)? })
    }

    /// Whether `file` is just as the commit of `landed` has it.
    pub(super) fn is_as_landed(&self, context: &Context, file: &Path, landed: &Landed) -> bool {
        let as_landed = |top: &PathBuf| {
            tasks::read(&Git::new(&context.environ, top), &landed.commit, file.strip_prefix(top).ok()?).ok()?
        };
        self.top.as_ref().and_then(as_landed).is_some_and(|text| fs::read(file).is_ok_and(|own| own == text))
    }

    /// The commit that stands for `landed` on that branch.
    pub(super) fn commit_of(&self, context: &Context, landed: &Landed) -> Option<String> {
        let tip = self.branch.as_ref().map_or("HEAD".into(), |name| format!("refs/heads/{name}"));
        let git = Git::new(&context.environ, self.top.as_ref()?);
        let name = self.branch.as_deref().or(self.read_on.as_deref());
        Branch { git: &git, name, tip: &git.resolve(&tip).ok()?? }.find(landed).ok()?
    }
}

#[derive(Default)]
pub struct History {
    /// The commits that say they have landed a task of the source, by that task's id.
    pub landed: HashMap<String, Vec<trailers::Commit>>,
    pub reverts: Reverts,
}

fn places_in(backlog: &Backlog) -> HashMap<String, usize> {
    backlog.tasks.iter().enumerate().map(|(index, task)| (task.id.clone(), index)).collect()
}

/// `file` is absent for stdin, and `top` outside a repository.
fn name_of(file: Option<&Path>, top: Option<&Path>) -> String {
    let Some(file) = file else { return "stdin".into() };
    match top.and_then(|top| file.strip_prefix(top).ok()) {
        Some(inner) if inner.as_os_str().is_empty() => ".".into(),
        Some(inner) => inner.to_string_lossy().into_owned(),
        None => file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    }
}
