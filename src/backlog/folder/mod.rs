//! A folder in which each file is a task: plain specs, or a project of Backlog.md.

mod fields;
pub mod spec;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::entry::{self, Document, Entry, Status};
use super::source::Source;
use super::task::PassedOver;
use super::{markdown, status, text};
use crate::catalog::at;
use crate::model::backlog::Format;
use crate::model::error::Result;

pub fn read(source: &Source) -> Result<Document> {
    let mut reader = Reader { source, bytes: 0 };
    let names = reader.list(source.path)?;
    let has_tasks = names.iter().any(|name| name == "tasks/");
    let absolute = std::path::absolute(source.path)?;
    let root =
        if has_tasks { Some(absolute.as_path()) } else { absolute.parent().filter(|_| absolute.ends_with("tasks")) };
    match root.and_then(|root| Some((root, last_status(source, root)?))) {
        Some((root, done)) => {
            let tasks = if has_tasks { source.path.join("tasks") } else { source.path.to_owned() };
            let project = reader.project(root, &tasks, done)?;
            // A folder may be named as Backlog.md's and be kept by hand.
            let is_by_hand = project.entries.is_empty() && !project.passed_over.is_empty();
            if is_by_hand { reader.specs(&names) } else { Ok(project) }
        }
        None => reader.specs(&names),
    }
}

/// `None` if `root` is no project of Backlog.md.
fn last_status(source: &Source, root: &Path) -> Option<String> {
    let places = [root.join("config.yml"), root.join("config.yaml"), root.with_file_name("backlog.config.yml")];
    let settings = places.iter().filter_map(|path| source.text_of(path, 0).ok());
    let is_its_own = |text: &String| ["statuses", "project_name"].iter().any(|key| fields::find(text, key).is_some());
    match settings.into_iter().find(is_its_own) {
        Some(text) => Some(fields::find(&text, "statuses").and_then(|list| list.list().pop()).unwrap_or("Done".into())),
        None => (root.ends_with("backlog") || root.ends_with(".backlog")).then(|| "Done".into()),
    }
}

/// Sorts `task-2` before `task-10`.
fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let name = name.to_lowercase();
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |part: &[u8]| {
        let digits = part.iter().skip_while(|&&byte| byte == b'0').count();
        (if part[0].is_ascii_digit() { digits } else { usize::MAX }, part[part.len() - digits..].to_vec())
    };
    parts.map(key).collect()
}

/// Whether a file of this name in a folder of tasks is one.
pub fn is_task_file(name: &str) -> bool {
    !name.starts_with('.') && objection(name).is_none()
}

/// Why a name is not that of a task's file.
fn objection(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    match name.rsplit_once('.') {
        _ if name.ends_with('/') => Some("it is a folder"),
        Some(("readme", _)) => Some("it describes the folder"),
        Some((_, "md" | "markdown" | "mdx" | "txt")) => None,
        _ => Some("it is not a Markdown or text file"),
    }
}

/// Backlog.md takes `3`, `task-03` and `BACK-3` for the same task.
fn number_of(id: &str) -> String {
    let id = id.to_lowercase();
    let number = id.rsplit_once('-').map_or(id.as_str(), |(_, number)| number);
    let parts: Option<Vec<u64>> = number.split('.').map(|part| part.parse().ok()).collect();
    match parts {
        Some(parts) if !id.starts_with("draft-") => format!("{parts:?}"),
        _ => id,
    }
}

struct File {
    name: String,
    path: PathBuf,
    text: String,
}

struct Reader<'a> {
    source: &'a Source<'a>,
    /// How many it has read.
    bytes: usize,
}

impl Reader<'_> {
    fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let mut names = self.source.files.list(folder).map_err(runner::durable::at(folder))?;
        entry::check_count(names.len(), folder, 1)?;
        names.retain(|name| !name.starts_with('.'));
        names.sort_by_cached_key(|name| (natural_key(name), name.clone()));
        Ok(names)
    }

    fn file(&mut self, folder: &Path, name: &str) -> Result<File> {
        let path = folder.join(name);
        let text = self.source.text_of(&path, self.bytes)?;
        self.bytes += text.len();
        Ok(File { name: name.into(), path, text: text::with_same_offsets(text.as_bytes()) })
    }

    fn files(&mut self, folder: &Path, names: &[String], document: &mut Document) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for name in names {
            match objection(name) {
                Some(why) => document.passed_over.push(passed_over(name, why)),
                None => files.push(self.file(folder, name)?),
            }
        }
        Ok(files)
    }

    fn specs(&mut self, names: &[String]) -> Result<Document> {
        let mut document = Document::new(Format::Folder, Vec::new());
        let files = self.files(self.source.path, names, &mut document)?;
        let mut words = files.iter().filter_map(|file| Some(&file.text[spec::status_line(&file.text)?.word]));
        document.dialect.done = words.find(|word| status::is_plain_done(word)).map(str::to_owned);
        for File { name, path, text } in files {
            let mut entry = spec::entry(&text, Format::Folder, &document.dialect);
            if entry.title.is_empty() && entry.body.is_empty() {
                document.passed_over.push(passed_over(&name, "it is empty"));
                continue;
            }
            let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem);
            entry.id.get_or_insert_with(|| stem.split_whitespace().collect::<Vec<_>>().join("-"));
            let number = stem.split(['-', '_', ' ']).next().filter(|start| start.parse::<u32>().is_ok());
            entry.aliases = [stem, &name].into_iter().chain(number).map(str::to_owned).collect();
            document.entries.push(Entry { file: Some(path), ..entry });
        }
        Ok(document)
    }

    fn project(&mut self, root: &Path, tasks: &Path, done: String) -> Result<Document> {
        let mut document = Document::new(Format::BacklogMd, Vec::new());
        document.dialect.done = Some(done);
        for File { name, path, text } in self.files(tasks, &self.list(tasks)?, &mut document)? {
            if text.trim_start_matches(text::BOM).starts_with("---") && markdown::front_matter(&text).is_none() {
                return Err(at(&path, 1, "the front matter is never closed").hint("end it with a line of `---`"));
            }
            let has_title =
                markdown::front_matter(&text).is_some_and(|front| fields::find(front.fields, "title").is_some());
            let entry = spec::entry(&text, Format::BacklogMd, &document.dialect);
            if has_title {
                document.entries.push(Entry { file: Some(path), ..entry });
            } else {
                document.passed_over.push(passed_over(&name, "it has no front matter with a title"));
            }
        }
        self.add_awaited(root, &mut document)?;
        let ids = document.entries.iter().filter_map(|entry| entry.id.clone());
        let exact: HashSet<String> = ids.clone().map(|id| id.to_lowercase()).collect();
        let by_number: HashMap<String, String> = ids.map(|id| (number_of(&id), id)).collect();
        for wait in document.entries.iter_mut().flat_map(|entry| &mut entry.waits) {
            if let Some(id) = by_number.get(&number_of(&wait.id)).filter(|_| !exact.contains(&wait.id.to_lowercase())) {
                wait.id = id.clone();
            }
        }
        Ok(document)
    }

    /// Adds the tasks that open ones wait for and that have left `tasks`. A file's name starts with its id.
    fn add_awaited(&mut self, root: &Path, document: &mut Document) -> Result<()> {
        let waits = document.entries.iter().filter(|entry| entry.is_open()).flat_map(|entry| &entry.waits);
        let mut missing: HashSet<String> = waits.map(|wait| number_of(&wait.id)).collect();
        for id in document.entries.iter().filter_map(|entry| entry.id.as_deref()) {
            missing.remove(&number_of(id));
        }
        let archived = Status::Cancelled("archived".into());
        for (folder, status) in
            [("completed", Status::Done), ("archive/tasks", archived), ("drafts", status::held("draft"))]
        {
            let folder = root.join(folder);
            for name in self.list(&folder).unwrap_or_default().iter().filter(|name| objection(name).is_none()) {
                let id = name.split(' ').next().unwrap_or(name).trim_end_matches(".md");
                if missing.remove(&number_of(id)) {
                    let File { path, text, .. } = self.file(&folder, name)?;
                    let entry = spec::entry(&text, Format::BacklogMd, &document.dialect);
                    document.entries.push(Entry {
                        file: Some(path),
                        status: status.clone(),
                        edits: Vec::new(),
                        ..entry
                    });
                }
            }
        }
        Ok(())
    }
}

fn passed_over(name: &str, why: &str) -> PassedOver {
    PassedOver { id: name.into(), title: String::new(), why: why.into() }
}
