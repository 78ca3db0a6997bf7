//! What cohort needs to know of the user's own settings for Codex.

use std::fs;
use std::path::Path;

use crate::runtime::{Order, has_flag};

const INSTRUCTIONS: &str = "developer_instructions";

#[derive(Default)]
pub struct Config(toml::Table);

impl Config {
    /// Codex itself reports a file that cannot be read.
    pub fn read(dir: &Path) -> Config {
        let file = Some(dir.join("config.toml")).filter(|file| file.is_file());
        Config(
            file.and_then(|file| fs::read_to_string(file).ok()).and_then(|text| text.parse().ok()).unwrap_or_default(),
        )
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn servers(&self) -> Vec<&String> {
        self.0.get("mcp_servers").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys).collect()
    }

    /// The user's developer instructions and then `more`, since setting them replaces the user's. `None`
    /// if theirs may come from a project, a profile or an argument, among which only Codex can choose.
    pub fn instructions_with(&self, more: &str, order: &Order) -> Option<String> {
        let projects = Path::new(order.cwd).ancestors().map(|dir| dir.join(".codex"));
        let mut layers = projects.chain(["/etc/codex".into()]).filter(|dir| dir != order.config_dir);
        let is_contested = layers.any(|dir| Config::read(&dir).0.contains_key(INSTRUCTIONS))
            || self.0.contains_key("profile")
            || has_flag(&order.call.args, &["-p", "--profile"])
            || order.call.args.iter().any(|word| word.contains(INSTRUCTIONS));
        let both = || self.text(INSTRUCTIONS).into_iter().chain([more]).collect::<Vec<_>>().join("\n\n");
        (!is_contested).then(both)
    }
}
