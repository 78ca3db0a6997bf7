//! What the state directory has besides runs, and that no run needs.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::{crash, durable, os};

use super::{Family, Home, QueueLock, program};
use crate::model::Millis;
use crate::model::id::RunId;
use crate::model::total_cap::TotalCap;

/// A submit's scratch folder in the cache is never in use for this long.
const ABANDONED: Millis = 24 * 3_600_000;

#[derive(Debug, Default)]
pub struct Leftovers {
    /// Of interactive agents whose runs are all gone, and that have been given all their messages.
    pub conversations: Vec<PathBuf>,
    /// The files of each batch whose runs are all gone.
    pub batches: Vec<Vec<PathBuf>>,
    /// The lists of waiters of work that is gone, and that nothing waits for.
    pub waiters: Vec<PathBuf>,
    pub caches: Vec<PathBuf>,
    pub spares: Vec<PathBuf>,
    pub build_caches: Vec<PathBuf>,
}

/// The room that deleting `path` would give back. A file that has another name keeps its own.
pub fn room(path: &Path) -> u64 {
    let (mut pending, mut bytes) = (vec![path.to_owned()], 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        if found.is_dir() || found.nlink() == 1 {
            bytes += found.blocks() * 512;
        }
    }
    bytes
}

fn inside(dir: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(durable::names(dir)?.into_iter().map(|name| dir.join(name)).collect())
}

fn is_older(path: &Path, cutoff: Millis) -> bool {
    path.symlink_metadata().is_ok_and(|found| (found.mtime() as Millis).saturating_mul(1000) <= cutoff)
}

impl Leftovers {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.conversations
            .iter()
            .chain(self.batches.iter().flatten())
            .chain(&self.waiters)
            .chain(&self.caches)
            .chain(&self.spares)
            .chain(&self.build_caches)
    }
}

impl Home {
    /// Conversations and cached files count from `cutoff` back, and the runs that are `gone` as removed.
    pub fn leftovers(&self, cutoff: Millis, gone: impl Fn(&RunId) -> bool) -> io::Result<Leftovers> {
        let mut conversations = Vec::new();
        for dir in inside(&self.root.join("conversations"))? {
            let family = Family::new(self.clone(), dir.clone());
            let delivered = family.delivered()?;
            if family.children()?.iter().all(|child| gone(child.run.id()))
                && family.message_numbers()?.iter().all(|number| delivered.contains(&number.to_string()))
                && inside(&dir)?.iter().all(|part| is_older(part, cutoff))
            {
                conversations.push(dir);
            }
        }
        let remains = |id: &RunId| !gone(id) && (self.run(id).exists() || self.is_active(id));
        let has_run = |id: &RunId| {
            remains(id) || self.work(id).map_or(true, |work| work.record.runs.iter().any(|member| remains(&member.run)))
        };
        let mut batches = self.batches()?;
        batches.retain(|id| self.batch(id).is_ok_and(|batch| batch.is_some_and(|it| !it.run_ids().any(has_run))));
        let batches = batches.iter().map(|id| self.files_of_batch(id)).collect();
        let mut waiters = Vec::new();
        for work in self.awaited_works()? {
            if !has_run(&work) && !self.has_waiter(&work)? {
                waiters.push(self.work_waiters_dir(&work));
            }
        }
        let is_idle = self.active()?.is_empty();
        // A submit may be about to start it.
        let needed_copy = program::folder(&self.cache()).ok().filter(|_| !os::OWN_PROGRAM_OUTLASTS_UPGRADE);
        let mut caches = inside(&self.cache())?;
        caches.retain(|path| match path.file_name().unwrap_or_default().as_encoded_bytes() {
            [b'.', ..] => is_older(path, runner::now().saturating_sub(ABANDONED)),
            // A supervisor, or a cluster's job that is still waiting, may run this.
            name if name.starts_with(program::PREFIX.as_bytes()) => {
                is_idle && is_older(path, cutoff) && needed_copy.as_ref() != Some(path)
            }
            _ => is_older(path, cutoff),
        });
        let mut build_caches = inside(&self.build_caches())?;
        build_caches.retain(|path| is_older(path, cutoff));
        let may_build = |id: &RunId| self.run(id).plan().map_or(true, |plan| plan.confinement.is_some());
        if !build_caches.is_empty() && self.active()?.iter().any(may_build) {
            build_caches.clear();
        }
        Ok(Leftovers { conversations, batches, waiters, caches, spares: inside(&self.spares())?, build_caches })
    }

    /// The record is the last, since the others are found through it.
    fn files_of_batch(&self, id: &RunId) -> Vec<PathBuf> {
        let rest = [self.total_dir(&TotalCap::Batch(id.clone())), self.batch_file(id)];
        self.digest_files(id).into_iter().chain(rest).filter(|path| path.exists()).collect()
    }

    /// Takes them out of view. [`Home::empty_trash`] then deletes them.
    pub fn discard(&self, _: &QueueLock, leftovers: &Leftovers) -> io::Result<()> {
        for path in leftovers.paths() {
            // As with runs, the first folder to go becomes the trash itself.
            let place =
                if self.trash().exists() { self.trash().join(runner::now_nanos().to_string()) } else { self.trash() };
            let discard = || if path.is_dir() { fs::rename(path, place) } else { fs::remove_file(path) };
            durable::optional(crash::around("remove.leftover", discard))?;
        }
        Ok(())
    }
}
