//! An agent file: front matter, then the system prompt.

use std::path::Path;

use serde_json::Value;

use super::front_matter::{self, Field};
use super::keys::{self, Level, READ_ONLY};
use super::scalar::{self, Count, Destination, Flag, Forks, Thinking};
use super::tool_choice::ToolChoice;
use super::{at, same_key};
use crate::model::error::{Result, near_miss};
use crate::model::hint::{Verb, hint};
use crate::model::task::Permissions;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    /// With its package in front, as `package.name`.
    pub name: String,
    pub description: String,
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub fallback_models: Vec<String>,
    pub thinking: Option<&'static str>,
    pub tools: Option<Vec<String>>,
    pub permissions: Option<Permissions>,
    /// Settings that hold it back and that only Codex has, as `key=value`.
    pub codex_limits: Vec<String>,
    pub disabled: bool,
    pub replace_prompt: bool,
    pub skills: Vec<String>,
    pub output: Option<String>,
    pub reads: Vec<String>,
    pub progress: bool,
    pub forks: bool,
    pub max_depth: Option<u32>,
    pub prompt: String,
    /// Keys that cohort does not use.
    pub ignored: Vec<String>,
    pub warnings: Vec<String>,
}

const KEYS: [&str; 22] = [
    "name",
    "description",
    "package",
    "runtime",
    "model",
    "fallbackModels",
    "thinking",
    "effort",
    "tools",
    "allowedTools",
    "disallowedTools",
    "permissions",
    "permissionMode",
    READ_ONLY,
    "disabled",
    "systemPromptMode",
    "skills",
    "output",
    "defaultReads",
    "defaultProgress",
    "defaultContext",
    "maxSubagentDepth",
];

const PERMISSION: &str = "permission";

/// Keys that hold an agent back in other tools, and what does that here.
const FOREIGN_LIMITS: [(&str, &str); 13] = [
    ("maxTurns", "bound the step with `timeout` or --max-tokens"),
    ("maxSteps", "bound the step with `timeout` or --max-tokens"),
    ("steps", "bound the step with `timeout` or --max-tokens"),
    ("maxTokens", "use --max-tokens"),
    ("timeoutMs", "give the step a `timeout`"),
    ("timeoutMins", "give the step a `timeout`"),
    ("maxExecutionTimeMs", "give the step a `timeout`"),
    ("isolation", "give the step `worktree: true`"),
    ("hooks", "put them in the CLI's own settings"),
    ("extensions", "pass the CLI's own flags with the step's `args`"),
    ("sandbox", "use `permissions`"),
    ("sandboxMode", "use `permissions`"),
    ("disable", "did you mean `disabled`?"),
];

pub fn parse(path: &Path, text: &str) -> Result<Agent> {
    let document = front_matter::parse(path, text, &KEYS)?;
    let document = document.ok_or_else(|| {
        at(path, 1, "an agent file starts with front matter")
            .hint("put `---`, `name: NAME` and `---` on its first lines")
    })?;
    let mut draft = Draft::default();
    let mut seen = Vec::new();
    for field in &document.fields {
        // As anything but a map, opencode's `permission` is a slip for ours.
        let is_permission = same_key(field.key, PERMISSION);
        let takes_map = is_permission || same_key(field.key, "tools");
        let map = if takes_map { field.map(path)? } else { None };
        let known = KEYS.into_iter().find(|known| same_key(known, field.key));
        let Some(key) = known.or((is_permission && map.is_some()).then_some(PERMISSION)) else {
            draft.pass_over(path, field)?;
            continue;
        };
        if let Some(lost) = field.indented_key(|key| same_key(key, READ_ONLY) || keys::misses_guard(key)) {
            let warning = at(path, field.line, format!("the indented `{lost}` is taken for part of `{key}`"));
            draft.agent.warnings.push(warning.hint("remove the indentation").to_string());
        }
        if key == READ_ONLY {
            if keys::asks_read_only(path, field.line, &field.scalar().into(), &mut draft.agent.warnings) {
                draft.read_only_at = Some(field.line);
            }
            continue;
        }
        let key = if key == "allowedTools" { "tools" } else { key };
        if seen.contains(&key) {
            return Err(at(path, field.line, format!("`{key}` is given twice")).hint("remove one of them"));
        }
        seen.push(key);
        if matches!(key, "thinking" | "effort") && draft.agent.thinking.is_some() {
            let warning = at(path, field.line, "`thinking` and `effort` are one setting, so only the later counts");
            draft.agent.warnings.push(warning.to_string());
        }
        let taken = match map {
            Some(map) if is_permission => draft.tools.permit(map),
            Some(map) => draft.tools.switch(map),
            None => draft.set(key, field),
        };
        let about = |what| at(path, field.line, format!("`{key}`: {what}"));
        taken.map_err(|error| about(error).hint(hint![Verb::Docs.on("agents"), " describes each key"]))?;
        draft.agent.warnings.extend(draft.tools.notes.drain(..).map(|note| about(note).to_string()));
    }

    let Draft { mut agent, package, mut tools, plans_only, read_only_at } = draft;
    if agent.name.is_empty() {
        agent.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    }
    agent.name = package.map_or(agent.name.clone(), |package| format!("{package}.{}", agent.name));
    agent.tools = tools.finish();
    agent.warnings.extend(tools.notes.iter().map(|note| format!("{}: {note}", path.display())));
    let may_write = agent.permissions.is_some_and(|level| level != Permissions::ReadOnly);
    if let Some(line) = read_only_at {
        if may_write {
            agent.warnings.push(keys::read_only_wins(path, line));
        }
        agent.permissions = Some(Permissions::ReadOnly);
    } else if plans_only && may_write {
        agent.warnings.push(format!("{}: `permissionMode: plan` has no effect beside `permissions`", path.display()));
    } else if plans_only {
        agent.permissions = Some(Permissions::ReadOnly);
    }
    agent.prompt = document.body.trim().to_owned();
    Ok(agent)
}

#[derive(Default)]
struct Draft {
    agent: Agent,
    package: Option<String>,
    tools: ToolChoice,
    plans_only: bool,
    /// The line of a `readonly: true`.
    read_only_at: Option<usize>,
}

impl Draft {
    fn set(&mut self, key: &str, field: &Field) -> Result<(), String> {
        let agent = &mut self.agent;
        let text = field.scalar();
        let value = Value::from(text.as_str());
        let list = || field.list().into_iter().filter(|item| item != "false").collect();
        match key {
            "description" => agent.description = field.prose(),
            // An empty list of tools is a list, where any other empty key is as if it were absent.
            "tools" => self.tools.list(field)?,
            _ if matches!(text.as_str(), "" | "null" | "~") => {}
            "disallowedTools" => self.tools.disallow(field)?,
            "name" | "package" | "runtime" | "model" if field.list().len() > 1 => {
                return Err(format!("`{text}` is more than one value"));
            }
            "name" => agent.name = text,
            "package" => self.package = Some(text),
            "runtime" => agent.runtime = Some(text),
            "model" => agent.model = Some(text).filter(|model| !model.eq_ignore_ascii_case("inherit")),
            "fallbackModels" => agent.fallback_models = list(),
            "thinking" | "effort" => agent.thinking = Some(Thinking::parse(&value)?.0),
            "permissions" => agent.permissions = Some(scalar::Permissions::parse(&value)?.0),
            "permissionMode" if text.eq_ignore_ascii_case("plan") => self.plans_only = true,
            "permissionMode" => agent
                .warnings
                .push(format!("`permissionMode: {text}` is not used; set `permissions` to read-only, edit or full")),
            "disabled" => agent.disabled = Flag::parse(&value)?.0,
            "systemPromptMode" => {
                agent.replace_prompt = scalar::choose(&value, [("append", false), ("replace", true)])?
            }
            "skills" => agent.skills = list(),
            "output" => agent.output = Destination::parse(&value)?.0,
            "defaultReads" => agent.reads = list(),
            "defaultProgress" => agent.progress = Flag::parse(&value)?.0,
            "defaultContext" => agent.forks = Forks::parse(&value)?.0,
            "maxSubagentDepth" => agent.max_depth = Some(Count::parse(&value)?.0),
            other => return Err(format!("`{other}` is not handled")),
        }
        Ok(())
    }

    /// Other tools' keys are common, and most are harmless. A slip for one of ours is not.
    fn pass_over(&mut self, path: &Path, field: &Field) -> Result<()> {
        let Field { key, line, .. } = *field;
        if ["sandbox", "sandboxMode"].iter().any(|name| same_key(name, key)) && same_key(&field.scalar(), READ_ONLY) {
            self.read_only_at = Some(line);
            return Ok(());
        }
        keys::refuse_near_miss(path, line, key, Level::Agent)?;
        self.agent.ignored.push(key.to_owned());
        if let Some(warning) = keys::misplaced(path, line, key, Level::Agent) {
            self.agent.warnings.push(warning);
        } else if let Some((_, instead)) = FOREIGN_LIMITS.into_iter().find(|(limit, _)| same_key(limit, key)) {
            let warning = at(path, line, format!("`{key}` has no effect in cohort"));
            self.agent.warnings.push(warning.hint(instead).to_string());
        } else if let Some(near) = near_miss(key, KEYS) {
            let warning = at(path, line, format!("unknown key `{key}`"));
            self.agent.warnings.push(warning.hint(format!("did you mean `{near}`?")).to_string());
        }
        Ok(())
    }
}
