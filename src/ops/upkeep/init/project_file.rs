//! The text of a new project's file.

use std::path::Path;

use super::detect::Toolchain;
use crate::worktree::{Git, checkout};

pub fn text(git: &Git, found: &[Toolchain]) -> String {
    let setup = joined(found.iter().filter_map(|it| it.setup.as_deref()));
    let verify = joined(found.iter().filter_map(|it| it.verify.as_deref()));
    let line = |key: &str, value: Option<String>, example: &str| match value {
        Some(value) => format!("{key} = {}", toml::Value::String(value)),
        None => format!("# {key} = \"{example}\""),
    };
    let fill = |template_line: &str| match template_line {
        "SETUP" => line("setup", setup.clone(), "make deps"),
        "VERIFY" => line("verify", verify.clone(), "make test"),
        "WORKTREE" if git.dir().join(".git").exists() => "worktree = true".into(),
        "WORKTREE" => "# worktree = true".into(),
        other => other.to_owned(),
    };
    let mut text: String = include_str!("project.toml").lines().map(|line| fill(line) + "\n").collect();
    if found.iter().any(|it| it.file == "Cargo.toml") && checkout::is_ignored(git, Path::new("target/debug")) {
        text += "\n# Ignored folders that survive between a landing's checks.\ncache = [\"target\"]\n";
    }
    text
}

fn joined<'a>(commands: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(commands.collect::<Vec<_>>().join(" && ")).filter(|line| !line.is_empty())
}
