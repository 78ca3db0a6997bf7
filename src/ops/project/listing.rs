//! The settings that hold in a project, each with its value and its source, for `trust` and `doctor`.

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::project::ProjectSandbox;
use crate::model::units;
use crate::settings::project::{Key, Project};

#[derive(Debug, Serialize)]
pub struct Setting {
    pub key: &'static str,
    /// Null where nothing is set and there is no default.
    pub value: Value,
    /// A file, perhaps with a line, or `default`.
    pub source: String,
}

/// All that the project's file sets, its commands first.
pub fn of_file(project: &Project) -> Vec<Setting> {
    let is_set = |key: &Key| project.file.as_ref().is_some_and(|file| file.lines.contains_key(key));
    let setting = |key: Key| Setting { key: key.name(), value: value_in(project, key), source: project.source_of(key) };
    Key::ALL.into_iter().filter(is_set).map(setting).collect()
}

fn value_in(project: &Project, key: Key) -> Value {
    let rules = &project.rules;
    match key {
        Key::Setup => json!(rules.setup),
        Key::Verify => json!(rules.verify),
        Key::Env => json!(rules.env),
        Key::Cache => json!(rules.cache),
        Key::Protect => json!(rules.protect),
        Key::Review => json!(rules.review),
        Key::ParallelChecks => json!(rules.parallel_checks),
        Key::Worktree => json!(rules.defaults.worktree),
        Key::Sandbox => rules.defaults.sandbox.as_ref().map_or(Value::Null, sandbox),
        Key::Runtime => json!(rules.defaults.runtime),
        Key::Retries => json!(rules.defaults.retries),
        Key::Timeout => json!(rules.defaults.timeout.map(units::duration)),
        Key::MaxCost => json!(rules.defaults.max_cost),
    }
}

/// As it is written in the file.
fn sandbox(sandbox: &ProjectSandbox) -> Value {
    let rules = [
        sandbox.write.as_ref().map(|paths| ("write", json!(paths))),
        (!sandbox.hide.is_empty()).then(|| ("hide", json!(sandbox.hide))),
        sandbox.is_offline.then(|| ("network", json!(false))),
    ];
    if rules.iter().all(Option::is_none) { json!(true) } else { rules.into_iter().flatten().collect() }
}

impl Setting {
    /// Its value for a person. No line holds a line feed, and none of the value is left out.
    pub fn lines(&self) -> Vec<String> {
        let plain = |value: &Value| match value {
            Value::String(text) if !text.trim().is_empty() => text.clone(),
            Value::Null => "none".into(),
            other => other.to_string(),
        };
        let text = match &self.value {
            Value::Object(entries) if !entries.is_empty() => {
                entries.iter().map(|(name, value)| format!("{} = {value}\n", name.escape_debug())).collect()
            }
            other => plain(other),
        };
        // A blank line could only push the rest out of view.
        text.lines().filter(|line| !line.trim().is_empty()).map(|line| line.replace('\x1b', "␛")).collect()
    }
}
