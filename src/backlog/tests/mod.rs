//! Sources in memory, and short ways to say what they were read as.

mod properties;
mod reading;
mod restoring;
mod ticking;

use std::io;
use std::path::{Path, PathBuf};

use super::{Backlog, Source, State, read};
use crate::catalog::Files;
use crate::model::backlog::{Locator, Split, Tick};
use crate::model::error::Result;

#[derive(Debug)]
struct Disk(Vec<(PathBuf, Vec<u8>)>);

fn absolute(path: impl AsRef<Path>) -> PathBuf {
    std::path::absolute(path).unwrap()
}

impl Files for Disk {
    fn read(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        let path = absolute(path);
        match self.0.iter().find(|(file, _)| file.starts_with(&path)) {
            Some((file, bytes)) if *file == path => Ok(bytes[..bytes.len().min(most as usize)].to_vec()),
            Some(_) => Err(io::ErrorKind::IsADirectory.into()),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let folder = absolute(folder);
        let inside = self.0.iter().filter_map(|(file, _)| file.strip_prefix(&folder).ok()?.to_str());
        let names = inside.filter_map(|path| path.split_inclusive('/').next()).map(str::to_owned);
        Ok(names.collect::<std::collections::HashSet<_>>().into_iter().collect())
    }
}

impl Disk {
    fn of(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Disk {
        Disk(files.iter().map(|(path, bytes)| (absolute(path), bytes.as_ref().to_vec())).collect())
    }

    fn backlog(&self, name: &str, by: Option<Split>, in_order: bool) -> Result<Backlog> {
        read(&Source { files: self, path: Path::new(name), name, by, in_order })
    }
}

fn try_file(name: &str, text: impl AsRef<[u8]>) -> Result<Backlog> {
    Disk::of(&[(name, text)]).backlog(name, None, false)
}

#[track_caller]
fn file(name: &str, text: &str) -> Backlog {
    try_file(name, text).unwrap()
}

fn sections(text: &str) -> Backlog {
    Disk::of(&[("TODO.md", text)]).backlog("TODO.md", Some(Split::Section), false).unwrap()
}

/// The titles in order, each with its state unless that is open, and with the titles that it waits for after `<`.
fn outline(backlog: &Backlog) -> String {
    let title_of = |id: &String| backlog.tasks.iter().find(|task| task.id == *id).unwrap().title.as_str();
    let tasks = backlog.tasks.iter().map(|task| match &task.state {
        State::Open if task.after.is_empty() => task.title.clone(),
        State::Open => format!("{} < {}", task.title, task.after.iter().map(title_of).collect::<Vec<_>>().join(", ")),
        State::Done => format!("{} (done)", task.title),
        State::Held(word) => format!("{} ({word})", task.title),
    });
    tasks.collect::<Vec<_>>().join("; ")
}

fn ids(backlog: &Backlog) -> Vec<&str> {
    backlog.tasks.iter().map(|task| task.id.as_str()).collect()
}

#[track_caller]
fn locator(backlog: &Backlog, index: usize) -> &Locator {
    match &backlog.tasks[index].tick {
        Some(Tick::Edit { locator, .. }) => locator,
        other => panic!("{other:?}"),
    }
}
