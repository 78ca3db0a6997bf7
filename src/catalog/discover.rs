//! Where definitions are looked for, and which one wins.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::agent::{self, Agent};
use super::chain::{self, Chain};
use super::{Files, codex_agent, front_matter, read_text};
use crate::model::error::{Error, Result};
use crate::model::limits::Limits;

const BUILT_IN: [&str; 4] = [
    include_str!("builtin/scout.md"),
    include_str!("builtin/planner.md"),
    include_str!("builtin/worker.md"),
    include_str!("builtin/reviewer.md"),
];

const BUILT_IN_CHAINS: [(&str, &str); 5] = [
    ("backlog", include_str!("../../fixtures/chains/backlog.chain.yaml")),
    ("fix-lints", include_str!("../../fixtures/chains/fix-lints.chain.yaml")),
    ("review", include_str!("../../fixtures/chains/review.chain.yaml")),
    ("survey", include_str!("../../fixtures/chains/survey.chain.yaml")),
    ("until-green", include_str!("../../fixtures/chains/until-green.chain.yaml")),
];

/// Deep enough for any layout in use, and an end to loops of links.
const DEEPEST: u32 = 4;

const CODEX: &str = "codex";

pub struct Places {
    pub cwd: PathBuf,
    /// The git root, or `cwd` outside git.
    pub project: PathBuf,
    pub home: Option<PathBuf>,
    /// The directory of the settings file.
    pub config_dir: Option<PathBuf>,
    /// `$CODEX_HOME`.
    pub codex_home: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Project,
    User,
    Builtin,
}

#[derive(Clone, Debug)]
pub struct Found<T> {
    /// For a file that could not be read, the name of the file.
    pub name: String,
    pub path: Option<PathBuf>,
    pub scope: Scope,
    /// The runtime whose folder it is in.
    pub home_runtime: Option<&'static str>,
    /// A nearer definition has the same name.
    pub shadowed: bool,
    pub definition: Result<T>,
}

struct Folder {
    path: PathBuf,
    scope: Scope,
    runtime: Option<&'static str>,
}

impl Folder {
    /// Each CLI's folder holds agents in that CLI's format, and cohort's own in both.
    fn holds_agent(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if is_toml(path) {
            return self.runtime == Some(CODEX) || self.path.ends_with(".cohort");
        }
        self.runtime != Some(CODEX)
            && name.ends_with(".md")
            && !name.ends_with(".chain.md")
            && !["readme.md", "agents.md", "claude.md"].contains(&name.as_str())
    }
}

/// Whether a path that a user gives is that of an agent file.
pub fn is_agent_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")) || is_toml(path)
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

/// The definitions that are visible from one directory, nearest first. Files are read when first needed.
pub struct Catalog {
    folders: Vec<Folder>,
    limits: Limits,
    files: Arc<dyn Files>,
    agents: OnceCell<Vec<Found<Agent>>>,
    chains: OnceCell<Vec<Found<Chain>>>,
}

impl Catalog {
    pub fn new(places: &Places, limits: Limits, files: Arc<dyn Files>) -> Catalog {
        let kinds = [
            (".cohort", None),
            (".pi", Some("pi")),
            (".agents", None),
            (".claude", Some("claude")),
            (".codex", Some(CODEX)),
        ];
        let mut folders = Vec::new();
        let in_project = places.cwd.ancestors().take_while(|dir| dir.starts_with(&places.project));
        for dir in in_project.filter(|&dir| places.home.as_deref() != Some(dir)) {
            folders.extend(kinds.map(|(name, runtime)| Folder {
                path: dir.join(name),
                scope: Scope::Project,
                runtime,
            }));
        }
        folders.extend(places.config_dir.clone().map(|path| Folder { path, scope: Scope::User, runtime: None }));
        if let Some(home) = &places.home {
            let kinds = [kinds[0], (".pi/agent", Some("pi")), kinds[1], kinds[2], kinds[3]];
            folders.extend(kinds.map(|(name, runtime)| Folder { path: home.join(name), scope: Scope::User, runtime }));
        }
        let codex_home = places.codex_home.clone().or_else(|| Some(places.home.as_ref()?.join(".codex")));
        folders.extend(codex_home.map(|path| Folder { path, scope: Scope::User, runtime: Some(CODEX) }));
        Catalog { folders, limits, files, agents: OnceCell::new(), chains: OnceCell::new() }
    }

    pub fn text(&self, path: &Path) -> Result<String> {
        read_text(&*self.files, path, &self.limits)
    }

    pub fn agents(&self) -> &[Found<Agent>] {
        self.agents.get_or_init(|| {
            let files = self.files(&["agents"]).filter(|(folder, path)| folder.holds_agent(path));
            let mut found: Vec<_> = files
                .map(|(folder, path)| Found {
                    scope: folder.scope,
                    home_runtime: if is_toml(&path) { Some(CODEX) } else { folder.runtime },
                    ..self.agent_file(&path)
                })
                .collect();
            found.extend(BUILT_IN.map(|text| {
                let definition = agent::parse(Path::new("built-in"), text);
                let name = definition.as_ref().map(|agent| agent.name.clone()).unwrap_or_default();
                Found { name, path: None, scope: Scope::Builtin, home_runtime: None, shadowed: false, definition }
            }));
            mark_shadowed(found)
        })
    }

    pub fn chains(&self) -> &[Found<Chain>] {
        self.chains.get_or_init(|| {
            let saved = self.files(&["chains", "agents"]).filter_map(|(folder, path)| {
                Some(Found { scope: folder.scope, ..self.chain_file(&path, chain::identify(&path)?) })
            });
            mark_shadowed(saved.collect())
        })
    }

    /// The chains that come with the program. Whatever else has one's name comes first.
    pub fn built_in_chains(&self) -> impl Iterator<Item = &'static str> {
        BUILT_IN_CHAINS
            .iter()
            .map(|(name, _)| *name)
            .filter(|name| self.chain(name).is_none() && self.agent(name).is_none())
    }

    pub fn built_in_chain(&self, name: &str) -> Option<Found<Chain>> {
        let (name, text) = BUILT_IN_CHAINS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        let definition = chain::parse(Path::new("built-in"), text, name, chain::Format::Yaml, &Limits::default());
        Some(Found {
            name: (*name).into(),
            path: None,
            scope: Scope::Builtin,
            home_runtime: None,
            shadowed: false,
            definition,
        })
    }

    pub fn agent(&self, name: &str) -> Option<&Found<Agent>> {
        lookup(self.agents(), name)
    }

    pub fn chain(&self, name: &str) -> Option<&Found<Chain>> {
        lookup(self.chains(), name)
    }

    pub fn agent_file(&self, path: &Path) -> Found<Agent> {
        let text = self.text(path);
        let parse = if is_toml(path) { codex_agent::parse } else { agent::parse };
        let definition = text.as_ref().map_err(Error::clone).and_then(|text| parse(path, text));
        // A broken file still holds its name, so that another agent does not quietly take its place.
        let claimed = || {
            let text = text.as_ref().ok()?;
            if is_toml(path) {
                return codex_agent::claimed_name(text);
            }
            text.lines().find_map(|line| line.strip_prefix("name:")).map(|name| front_matter::unquote(name.trim()))
        };
        let name = definition.as_ref().ok().map(|agent| agent.name.clone()).or_else(claimed);
        let name = name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        let within = |folder: &str| path.components().any(|part| part.as_os_str() == folder);
        let home_runtime = [(".claude", "claude"), (".pi", "pi")]
            .into_iter()
            .find(|(folder, _)| within(folder))
            .map(|(_, runtime)| runtime);
        let home_runtime = if is_toml(path) { Some(CODEX) } else { home_runtime };
        Found { name, path: Some(path.to_owned()), scope: Scope::Project, home_runtime, shadowed: false, definition }
    }

    pub fn chain_file(&self, path: &Path, (stem, format): (String, chain::Format)) -> Found<Chain> {
        let definition = self.text(path).and_then(|text| chain::parse(path, &text, &stem, format, &self.limits));
        let name = definition.as_ref().ok().and_then(|chain| chain.name.clone()).map_or(stem, |name| name.0);
        Found {
            name,
            path: Some(path.to_owned()),
            scope: Scope::Project,
            home_runtime: None,
            shadowed: false,
            definition,
        }
    }

    /// A skill's file, and its instructions without their front matter.
    pub fn skill(&self, name: &str) -> Result<(PathBuf, String)> {
        let places = self.folders.iter().flat_map(|folder| {
            [format!("{name}/SKILL.md"), format!("{name}.md")].map(|file| folder.path.join("skills").join(file))
        });
        let path = places.into_iter().filter(|_| !name.contains('/') && name != "..").find(|path| path.is_file());
        let path = path.ok_or_else(|| {
            Error::new(format!("there is no skill `{name}`")).hint(format!("put it in .cohort/skills/{name}/SKILL.md"))
        })?;
        let text = self.text(&path)?;
        let body = front_matter::parse(&path, &text, &["name", "description"])?
            .map_or(text.as_str(), |document| document.body);
        Ok((path, body.trim().to_owned()))
    }

    /// The files below these subfolders of every folder. `.agents` also holds files directly.
    fn files<'a>(&'a self, subfolders: &'a [&str]) -> impl Iterator<Item = (&'a Folder, PathBuf)> {
        self.folders.iter().flat_map(move |folder| {
            let mut files = Vec::new();
            subfolders.iter().for_each(|name| walk(&folder.path.join(name), DEEPEST, &mut files));
            if folder.path.ends_with(".agents") {
                walk(&folder.path, 0, &mut files);
            }
            files.into_iter().map(move |file| (folder, file))
        })
    }
}

fn walk(dir: &Path, depth: u32, files: &mut Vec<PathBuf>) {
    let mut names = runner::durable::names(dir).unwrap_or_default();
    names.sort();
    for path in names.iter().filter(|name| !name.starts_with('.') && *name != "node_modules").map(|name| dir.join(name))
    {
        if path.is_file() {
            files.push(path);
        } else if depth > 0 {
            walk(&path, depth - 1, files);
        }
    }
}

fn mark_shadowed<T>(mut found: Vec<Found<T>>) -> Vec<Found<T>> {
    let mut names = HashSet::new();
    found.iter_mut().for_each(|one| one.shadowed = !names.insert(one.name.to_lowercase()));
    found
}

/// By full name, or else by a name without its package that only one definition has.
fn lookup<'a, T>(all: &'a [Found<T>], name: &str) -> Option<&'a Found<T>> {
    all.iter().find(|found| found.name.eq_ignore_ascii_case(name)).or_else(|| {
        let mut short = all
            .iter()
            .filter(|found| !found.shadowed && found.name.rsplit_once('.').is_some_and(|(_, short)| short == name));
        short.next().filter(|_| short.next().is_none())
    })
}
