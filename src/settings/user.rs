//! The user's settings, for every project. A repository never supplies these.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::catalog::sandbox::Sandbox;
use crate::catalog::scalar::{Count, Duration, OnSlurm, Size, Text, Words};
use crate::catalog::slurm::SlurmSettings;
use crate::catalog::{OwnFiles, at, line_of, read_text};
use crate::model::Millis;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::limits::Limits;
use crate::model::units;
use crate::model::usage::{Price, Prices};

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Settings {
    #[serde(alias = "default_runtime", alias = "runtime")]
    pub default_runtime: Option<String>,
    pub notify: Option<String>,
    /// Pin a changed runtime again instead of pausing.
    #[serde(alias = "auto_repin")]
    pub auto_repin: bool,
    /// Sync each step's work before its verdict. It is on unless this says otherwise.
    #[serde(alias = "sync_work")]
    pub sync_work: Option<bool>,
    /// Tell every agent that it can put a question to a person.
    #[serde(alias = "may_ask")]
    pub may_ask: bool,
    /// US dollars that all runs together may spend in a local day.
    #[serde(alias = "daily_max_cost")]
    pub daily_max_cost: Option<Dollars>,
    pub backend: Option<OnSlurm>,
    /// Confines every step. A chain may tighten this, and never loosen it.
    pub sandbox: Option<Sandbox>,
    pub runtimes: BTreeMap<String, RuntimeSettings>,
    pub worktree: WorktreeSettings,
    pub slurm: SlurmSettings,
    pub github: GithubSettings,
    limits: LimitSettings,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Dollars(pub f64);

impl TryFrom<serde_json::Value> for Dollars {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Dollars, String> {
        units::parse_dollars(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).map(Dollars)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RuntimeSettings {
    pub command: Option<Words>,
    /// The command of an agent that speaks the Agent Client Protocol.
    pub acp: Option<Words>,
    /// The id of the method by which such an agent authenticates, when it asks to.
    #[serde(alias = "auth_method")]
    pub auth_method: Option<String>,
    pub format: Option<String>,
    /// Give the command the flags of the CLI that `format` names.
    pub flags: Option<bool>,
    /// Whether to use the CLI's live mode, whatever its version.
    pub live: Option<bool>,
    pub env: BTreeMap<String, Text>,
    pub price: Option<Price>,
    pub prices: BTreeMap<String, Price>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WorktreeSettings {
    pub setup: Option<String>,
    #[serde(alias = "setup_timeout")]
    pub setup_timeout: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct GithubSettings {
    /// The apps whose comments, issues and labels count as those of a person with write access.
    pub bots: Vec<String>,
    #[serde(alias = "poll_interval")]
    poll_interval: Option<Duration>,
}

impl GithubSettings {
    /// The time from a change in a pull request to its next poll.
    pub fn poll_interval(&self) -> Millis {
        self.poll_interval.as_ref().map_or(15_000, |time| time.0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct LimitSettings {
    #[serde(alias = "definition_size")]
    definition_size: Option<Size>,
    steps: Option<Count>,
    #[serde(alias = "prompt_size")]
    prompt_size: Option<Size>,
    depth: Option<Count>,
    #[serde(alias = "tree_runs")]
    tree_runs: Option<Count>,
    forks: Option<Count>,
    #[serde(alias = "log_size")]
    log_size: Option<Size>,
    #[serde(alias = "stop_grace")]
    stop_grace: Option<Duration>,
    #[serde(alias = "exit_grace")]
    exit_grace: Option<Duration>,
    #[serde(alias = "attention_after")]
    attention_after: Option<Duration>,
    #[serde(alias = "repeated_calls")]
    repeated_calls: Option<Count>,
    #[serde(alias = "background_wait")]
    background_wait: Option<Duration>,
    #[serde(alias = "login_wait")]
    login_wait: Option<Duration>,
}

impl Settings {
    /// Those of a runtime, which are empty if it has none.
    pub fn prices(&self, runtime: &str) -> Prices {
        let Some(own) = self.runtimes.get(runtime) else { return Prices::new() };
        own.prices.clone().into_iter().chain(own.price.map(|price| (Price::ANY_MODEL.to_owned(), price))).collect()
    }

    /// A missing file gives the defaults.
    pub fn load(path: &Path) -> Result<Settings> {
        if !path.exists() {
            return Ok(Settings::default());
        }
        let text = read_text(&OwnFiles, path, &Limits::default())?;
        // The parser's own report quotes the line, which may hold a secret.
        let settings: Settings = toml::from_str(&text).map_err(|error| {
            at(path, line_of(&text, error.span().map_or(0, |span| span.start)), error.message())
                .hint(hint![Verb::Docs.on("settings"), " lists every setting"])
        })?;
        for (name, runtime) in &settings.runtimes {
            let header = text.find(&format!("runtimes.{name}")).unwrap_or(0);
            runtime
                .check(name)
                .map_err(|error| error.within(format!("{}:{}", path.display(), line_of(&text, header))))?;
        }
        Ok(settings)
    }

    pub fn limits(&self) -> Limits {
        let (set, usual) = (&self.limits, Limits::default());
        let size = |set: &Option<Size>, usual| set.as_ref().map_or(usual, |size| size.0);
        let count = |set: &Option<Count>, usual| set.as_ref().map_or(usual, |count| count.0.into());
        let time = |set: &Option<Duration>, usual| set.as_ref().map_or(usual, |time| time.0);
        Limits {
            definition_size: size(&set.definition_size, usual.definition_size),
            steps: count(&set.steps, usual.steps),
            prompt_size: size(&set.prompt_size, usual.prompt_size),
            depth: count(&set.depth, usual.depth),
            tree_runs: count(&set.tree_runs, usual.tree_runs),
            forks: count(&set.forks, usual.forks),
            log_size: size(&set.log_size, usual.log_size).max(1024),
            stop_grace: time(&set.stop_grace, usual.stop_grace),
            exit_grace: time(&set.exit_grace, usual.exit_grace),
            attention_after: time(&set.attention_after, usual.attention_after),
            repeated_calls: count(&set.repeated_calls, usual.repeated_calls).max(2),
            background_wait: time(&set.background_wait, usual.background_wait),
            login_wait: time(&set.login_wait, usual.login_wait),
        }
    }

    /// Each runtime's own variables, as `(runtime, name, value)`.
    pub fn runtime_variables(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.runtimes
            .iter()
            .flat_map(|(runtime, own)| own.env.iter().map(move |(name, value)| (&**runtime, &**name, &*value.0)))
    }
}

impl RuntimeSettings {
    fn check(&self, name: &str) -> Result<()> {
        let amounts = self.price.iter().chain(self.prices.values());
        let mut amounts = amounts
            .flat_map(|price| [Some(price.input), Some(price.output), price.cache_read, price.cache_write])
            .flatten();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            Err(Error::new(format!("`{name}` cannot name a runtime")).hint("use letters, digits, `-`, `_` and `.`"))
        } else if self.acp.is_some() && (self.command.is_some() || self.format.is_some() || self.flags.is_some()) {
            Err(Error::new(format!("the runtime `{name}` has `acp`, which is its command and its format"))
                .hint("remove `command`, `format` and `flags`"))
        } else if self.command.iter().chain(&self.acp).any(|command| command.0.is_empty()) {
            Err(Error::new(format!("the command of the runtime `{name}` is empty"))
                .hint(r#"write command = ["my-agent", "--headless"]"#))
        } else if let Some(bad) = self.env.keys().find(|variable| !is_variable_name(variable)) {
            Err(Error::new(format!("`{bad}` cannot name a variable")))
        } else if amounts.any(|amount| !(0.0..1e9).contains(&amount)) {
            Err(Error::new(format!("a price of the runtime `{name}` is out of range"))
                .hint("give US dollars for a million tokens"))
        } else {
            Ok(())
        }
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}
