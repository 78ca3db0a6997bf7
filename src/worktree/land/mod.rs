//! Moves a branch to a commit that has been checked, and brings its checkout along.
//!
//! The order is fixed: note the move, lock the checkout's index, swap the ref, update the files and the index,
//! tick the user's backlog, unlock, drop the note. Whoever finds a note asks the branch whether the swap happened, and does the rest.

mod catch_up;
mod target;
pub mod ticks;
mod tree;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use runner::lock::Lock;
use runner::{crash, durable, sync};
use serde::{Deserialize, Serialize};

pub use self::target::{current_branch, find_checkout, upstream_ahead, wants_linear_history};
pub use self::tree::LandingTree;

use self::catch_up::CatchUp;
use super::git::Git;
use super::swap::{dirs_above, uninterrupted};
use crate::model::tick::DueTick;

/// An editor's `git status` holds the index for a moment. A longer wait is the caller's, who can say why it waits.
const BRIEFLY: Duration = Duration::from_secs(1);
/// How long the user's git is waited for in all. `git commit` holds the index for as long as its message takes.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// A `git switch` lets go of the index a moment before it moves HEAD.
pub const SWITCH_ENDS: Duration = Duration::from_millis(200);

pub struct BranchMover<'a> {
    /// Git in the common directory.
    pub git: Git<'a>,
    /// On the [`lock_file`].
    pub lock: &'a Lock,
}

pub enum Moved {
    /// With what the user should know of their checkout.
    Done(Vec<String>),
    /// The branch was no longer where it had been.
    Overtaken,
    /// The caller no longer wanted it, so the branch was left alone.
    Withdrawn,
    /// The checkout has uncommitted changes that the move would overwrite.
    InTheWay(PathBuf, Vec<PathBuf>),
}

#[derive(Serialize, Deserialize)]
struct Move {
    reference: String,
    from: String,
    to: String,
    /// The top of the checkout that has the branch, and its own git directory.
    checkout: Option<(PathBuf, PathBuf)>,
    /// Those of the tasks that it lands.
    #[serde(default)]
    ticks: Vec<DueTick>,
}

/// The file whose lock is the right to land in a repository, whichever state directory the landing is of.
pub fn lock_file(git_dir: &Path) -> PathBuf {
    git_dir.join("cohort-land-turn")
}

impl BranchMover<'_> {
    fn note_file(&self) -> PathBuf {
        self.git.dir().join("cohort-land-move")
    }

    /// The objects of `to` must be on disk. `is_wanted` is asked just before the branch moves.
    ///
    /// An error of the kind `ResourceBusy` says that the user's git is at work, and nothing has changed.
    pub fn move_branch(
        &self,
        branch: &str,
        from: &str,
        to: &str,
        ticks: Vec<DueTick>,
        reason: &str,
        is_wanted: &dyn Fn() -> bool,
    ) -> io::Result<Moved> {
        // In this order, a switch that ends in between is seen by one of the two.
        let other_lock = target::any_index_lock(&self.git)?;
        let checkout = self.checkout_of(branch)?;
        if let (Some(lock), None) = (&other_lock, &checkout) {
            return Err(target::locked(lock));
        }
        let planned =
            Move { reference: format!("refs/heads/{branch}"), from: from.into(), to: to.into(), checkout, ticks };
        let moved = uninterrupted(|| {
            self.write_note(&planned)?;
            let moved = self.carry_out(&planned, reason, is_wanted);
            if moved.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
                self.drop_ref_locks(&planned)?;
            }
            // After an error the note stays only if there is something left to do.
            if moved.is_ok() || !self.has_happened(&planned)? {
                self.close(&planned)?;
            }
            moved
        })?;
        match moved {
            Moved::Done(notes) if planned.checkout.is_none() => {
                Ok(Moved::Done([notes, self.follow_switch(branch, planned)?].concat()))
            }
            moved => Ok(moved),
        }
    }

    fn checkout_of(&self, branch: &str) -> io::Result<Option<(PathBuf, PathBuf)>> {
        let top = find_checkout(&self.git, branch)?;
        top.map(|top| self.git.at(&top).path(&["--git-dir"]).map(|dir| (top, dir))).transpose()
    }

    fn write_note(&self, planned: &Move) -> io::Result<()> {
        crash::around("land.note", || durable::replace_json(&self.note_file(), planned))
    }

    /// Brings along a checkout that began to switch to the branch just before it moved.
    fn follow_switch(&self, branch: &str, done: Move) -> io::Result<Vec<String>> {
        let give_up_at = Instant::now() + PATIENCE;
        while target::any_index_lock(&self.git)?.is_some() && Instant::now() < give_up_at {
            std::thread::sleep(SWITCH_ENDS * 2);
        }
        match self.checkout_of(branch)? {
            Some(checkout) => self.write_note(&Move { checkout: Some(checkout), ..done }).and_then(|()| self.recover()),
            None => Ok(Vec::new()),
        }
    }

    fn carry_out(&self, planned: &Move, reason: &str, is_wanted: &dyn Fn() -> bool) -> io::Result<Moved> {
        let Some((top, git_dir)) = &planned.checkout else {
            if !is_wanted() {
                return Ok(Moved::Withdrawn);
            }
            if !self.swap(planned, &self.git, reason)? {
                return Ok(Moved::Overtaken);
            }
            return ticks::deliver(&planned.ticks, None).map(Moved::Done);
        };
        self.lock_index(git_dir, BRIEFLY)?;
        if !self.is_checked_out(planned, top, &planned.from)? {
            return Ok(Moved::Overtaken);
        }
        let git = self.git.at(top).holding(self.lock);
        let catch_up = CatchUp::open(git.clone(), git_dir, &planned.from, &planned.to, &planned.ticks)?;
        let update = catch_up.plan()?;
        if !update.in_the_way.is_empty() {
            return Ok(Moved::InTheWay(top.clone(), update.in_the_way));
        }
        if !is_wanted() {
            return Ok(Moved::Withdrawn);
        }
        if !self.swap(planned, &git, reason)? {
            return Ok(Moved::Overtaken);
        }
        catch_up.carry_out(update).map(Moved::Done)
    }

    /// The one compare-and-swap. Returns false if the branch had moved.
    fn swap(&self, planned: &Move, git: &Git, reason: &str) -> io::Result<bool> {
        let Move { reference, from, to, .. } = planned;
        let update = ["update-ref", "-m", reason, reference, to, from];
        match crash::around("land.swap", || git.holding(self.lock).for_user().run(&update)) {
            Ok(_) => self.sync_ref(reference).map(|()| true),
            Err(_) if self.git.resolve(reference)?.is_none_or(|tip| tip != *from && tip != *to) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn sync_ref(&self, reference: &str) -> io::Result<()> {
        sync::these(&dirs_above(self.git.dir(), [reference, "reftable/tables.list"].map(Path::new).into_iter()))
    }

    fn has_happened(&self, planned: &Move) -> io::Result<bool> {
        Ok(self.git.resolve(&planned.reference)?.as_ref() == Some(&planned.to))
    }

    fn is_checked_out(&self, planned: &Move, top: &Path, commit: &str) -> io::Result<bool> {
        let said = self.git.at(top).output(&["rev-parse", "HEAD", "--symbolic-full-name", "HEAD"])?;
        Ok(said.stdout == format!("{commit}\n{}\n", planned.reference).as_bytes())
    }

    /// Keeps the user from committing an index that is behind the branch. The lock is a second name of the note,
    /// which is how it is told from another's after a crash.
    fn lock_index(&self, git_dir: &Path, patience: Duration) -> io::Result<()> {
        let lock = git_dir.join("index.lock");
        let give_up_at = Instant::now() + patience;
        while !self.owns(&lock) {
            match crash::around("land.lock", || fs::hard_link(self.note_file(), &lock)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && Instant::now() < give_up_at => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(target::locked(&lock)),
                linked => linked.map_err(durable::at(&lock))?,
            }
        }
        Ok(())
    }

    fn owns(&self, lock: &Path) -> bool {
        let inode = |path: &Path| path.metadata().ok().map(|file| file.ino());
        inode(lock).is_some_and(|found| Some(found) == inode(&self.note_file()))
    }

    fn close(&self, planned: &Move) -> io::Result<()> {
        if let Some((_, git_dir)) = planned.checkout.as_ref().filter(|(_, dir)| self.owns(&dir.join("index.lock"))) {
            crash::around("land.unlock", || durable::remove(&git_dir.join("index.lock")))?;
            durable::sync(git_dir)?;
        }
        crash::around("land.close", || durable::remove(&self.note_file()))?;
        durable::sync(self.git.dir())
    }

    /// Finishes a move that was cut short, if there is one. Returns what the user should know of their checkout.
    pub fn recover(&self) -> io::Result<Vec<String>> {
        let Some(planned) = durable::optional(durable::read_json::<Move>(&self.note_file()))? else {
            return Ok(Vec::new());
        };
        uninterrupted(|| {
            self.drop_ref_locks(&planned)?;
            self.sync_ref(&planned.reference)?;
            let mut notes = Vec::new();
            if let Some((top, git_dir)) = &planned.checkout
                && self.is_checked_out(&planned, top, &planned.to)?
            {
                self.lock_index(git_dir, PATIENCE)?;
                let git = self.git.at(top).holding(self.lock);
                let catch_up = CatchUp::open(git, git_dir, &planned.from, &planned.to, &planned.ticks)?;
                notes = catch_up.carry_out(catch_up.plan()?)?;
            } else if self.git.is_ancestor(&planned.to, &planned.reference)? {
                notes = ticks::deliver(&planned.ticks, None)?;
            }
            self.close(&planned).map(|()| notes)
        })
    }

    /// Those that the swap's own git left: they are empty or name its commit, and no git holds one for a second.
    fn drop_ref_locks(&self, planned: &Move) -> io::Result<()> {
        let git_dir = planned.checkout.as_ref().map_or(self.git.dir(), |(_, dir)| dir);
        for lock in [self.git.dir().join(format!("{}.lock", planned.reference)), git_dir.join("HEAD.lock")] {
            let is_own = || {
                let text = fs::read_to_string(&lock);
                text.is_ok_and(|text| planned.to.starts_with(text.trim_end_matches(['\n', '\0'])))
            };
            if is_own() {
                std::thread::sleep(Duration::from_secs(1));
            }
            if is_own() {
                durable::remove(&lock)?;
            }
        }
        Ok(())
    }
}
