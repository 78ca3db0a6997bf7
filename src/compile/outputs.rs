//! Keeps apart the `output` files of a group's tasks.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::model::task::Task;

const CHAIN_DIR: &str = "{chain_dir}/";

/// Sets `output_apart` on the tasks that would write one file. Each comes with its own `output` key.
pub fn keep_apart(mut tasks: Vec<(&mut Task, Option<&str>)>, home: Option<&Path>) {
    let mut by_file: HashMap<PathBuf, Vec<usize>> = HashMap::new();
    let mut by_spelling: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, (task, written)) in tasks.iter().enumerate() {
        let Some(path) = &task.options.output else { continue };
        if let Some(written) = *written {
            by_spelling.entry(written).or_default().push(index);
        }
        // A relative path that has its folder already leaves the plain one to another task.
        let is_rooted = path.starts_with('/') || path.starts_with("~/") || path.starts_with(CHAIN_DIR);
        if is_rooted || !task.options.output_apart {
            by_file.entry(file(path, home)).or_default().push(index);
        }
    }
    for sharers in by_file.into_values().chain(by_spelling.into_values()) {
        if sharers.len() > 1 {
            for index in sharers {
                tasks[index].0.options.output_apart = true;
            }
        }
    }
}

/// One name for a file however it is spelt: absolute, or relative to the chain directory.
fn file(path: &str, home: Option<&Path>) -> PathBuf {
    let path = match (path.strip_prefix(CHAIN_DIR), path.strip_prefix("~/"), home) {
        (Some(inner), _, _) => PathBuf::from(inner.trim_start_matches('/')),
        (None, Some(inner), Some(home)) => home.join(inner.trim_start_matches('/')),
        (None, _, _) => PathBuf::from(path),
    };
    follow(PathBuf::new(), &path, &mut 40)
}

/// `path` from `file`, through at most `links` links, which need not lead to anything yet.
fn follow(mut file: PathBuf, path: &Path, links: &mut u32) -> PathBuf {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if file.file_name().is_some() => _ = file.pop(),
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => file.push(part),
            Component::Normal(name) => {
                file.push(name);
                if file.is_absolute()
                    && *links > 0
                    && let Ok(target) = fs::read_link(&file)
                {
                    *links -= 1;
                    file.pop();
                    file = follow(file, &target, links);
                }
            }
        }
    }
    file
}
