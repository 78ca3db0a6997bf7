//! Turns what was asked for into the work of a plan. Whatever can be found wrong before a run
//! starts is found here.

mod agent;
mod effects;
mod notes;
mod options;
mod outputs;
mod placeholders;
mod runtimes;
mod script;
mod steps;
mod templates;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use runner::environ::Environ;

use crate::catalog::agent::Agent;
use crate::catalog::chain::{self, Chain, Step};
use crate::catalog::scalar::Text;
use crate::catalog::settings::Settings;
use crate::catalog::{self, Catalog, Found};
use crate::model::Millis;
use crate::model::error::{Error, Result, suggest};
use crate::model::limits::Limit;
use crate::model::pin::Runtime;
use crate::model::plan::{Call, Mode, Node, Options, Permissions, Task, Work};

/// What applies to every step that does not say otherwise.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub permissions: Option<Permissions>,
    pub timeout: Option<Millis>,
    pub idle_timeout: Option<Millis>,
    pub retries: Option<u32>,
    pub pools: Vec<String>,
    pub worktree: bool,
    pub on_slurm: Option<bool>,
}

/// What compiling needs to know of whoever submits.
pub struct Caller<'a> {
    pub environ: &'a Environ,
    pub settings_file: &'a Path,
    /// Where the digests of programs are remembered.
    pub cache: PathBuf,
    pub catalog: Catalog,
}

impl Caller<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        crate::runtime::variable(self.environ, name)
    }
}

pub struct Compiler<'a> {
    caller: Caller<'a>,
    pub settings: &'a Settings,
    defaults: &'a Defaults,
    pub cwd: PathBuf,
    /// Nothing is to run, so a runtime that is not installed is only warned of.
    pub checking: bool,
    /// Pins handed down by the runs above.
    pub inherited: BTreeMap<String, Runtime>,
    pub runtimes: BTreeMap<String, Runtime>,
    pub notes: Vec<String>,
    /// Every note so far, shown or not.
    noted: HashSet<String>,
    pub worktree_setup: Option<String>,
    pub sync_work: Option<bool>,
    /// The chain file being resolved.
    pub file: Option<PathBuf>,
    prompts: Vec<String>,
    /// The outputs that a template may name at this point.
    outputs: Vec<String>,
    /// The outputs that a template may name as well, since a later step of the loop gives them.
    later_outputs: Vec<String>,
    /// What the fan-outs so far call their items.
    items: Vec<String>,
    /// The runtime of the last agent step so far.
    previous_runtime: Option<String>,
    /// An agent that was named by its path.
    given_agent: Option<Found<Agent>>,
    has_task: bool,
    /// Some template is given the task.
    reads_task: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(caller: Caller<'a>, settings: &'a Settings, defaults: &'a Defaults, cwd: PathBuf) -> Compiler<'a> {
        Compiler {
            caller,
            settings,
            defaults,
            cwd,
            checking: false,
            inherited: BTreeMap::new(),
            runtimes: BTreeMap::new(),
            notes: Vec::new(),
            noted: HashSet::new(),
            worktree_setup: None,
            sync_work: None,
            file: None,
            prompts: Vec::new(),
            outputs: Vec::new(),
            later_outputs: Vec::new(),
            items: Vec::new(),
            previous_runtime: None,
            given_agent: None,
            has_task: false,
            reads_task: false,
        }
    }

    /// One command, taken literally, with `task` on its stdin.
    pub fn command(&mut self, argv: &[String], task: String) -> Result<Work> {
        let program = argv.first().ok_or_else(|| Error::new("there is no command after `--`"))?;
        let runtime = self.pin_command(program)?;
        let options = self.default_options()?;
        let step = Task { call: Call::Pinned { runtime, argv: argv.to_vec() }, input: "{task}".into(), options };
        self.work(crate::model::text::clip(&step.title(), 200), task, vec![Node::Task(step.into())])
    }

    /// A chain file, an agent file, a saved chain, an agent, a runtime, or a list of the last two.
    pub fn target(&mut self, target: &str, task: String) -> Result<Work> {
        let chain = self.find_chain(target)?;
        self.has_task = !task.trim().is_empty();
        chain.warnings.iter().for_each(|warning| self.note(warning.clone()));
        self.worktree_setup = chain.worktree_setup.map(|setup| setup.0);
        self.sync_work = chain.sync_work.map(|flag| flag.0);
        let nodes = self.sequence(&chain.chain, steps::Place::TOP)?;
        self.note_idle_flags(&nodes);
        self.work(chain.name.map_or(target.to_owned(), |name| name.0), task, nodes)
    }

    /// The options of a step that sets none of its own.
    pub fn default_options(&self) -> Result<Options> {
        self.options(&Step::default(), false)
    }

    pub fn work(&mut self, name: String, task: String, chain: Vec<Node>) -> Result<Work> {
        let steps = chain.iter().map(Node::most_steps).fold(0, u64::saturating_add);
        self.settings.limits().check(Limit::Steps, steps, &format!("a chain of up to {steps} steps"))?;
        let mode = match &chain[..] {
            [Node::Task(_)] if self.file.is_none() => Mode::Single,
            [Node::Group(_)] => Mode::Parallel,
            _ => Mode::Chain,
        };
        Ok(Work {
            mode,
            name,
            cwd: self.cwd.clone(),
            task,
            chain,
            prompts: std::mem::take(&mut self.prompts),
            wait_for_quota: None,
        })
    }

    fn find_chain(&mut self, target: &str) -> Result<Chain> {
        let of_agents = |names: Vec<&str>| {
            let steps =
                names.into_iter().map(|name| Step { agent: Some(Text(name.trim().to_owned())), ..Step::default() });
            Chain { chain: steps.collect(), ..Chain::default() }
        };
        let path = Path::new(target);
        let ending = path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).unwrap_or_default();
        let format = match ending.as_str() {
            "json" => Some(chain::Format::Json),
            "yaml" | "yml" => Some(chain::Format::Yaml),
            _ => None,
        };
        let plain = format
            .filter(|_| path.exists())
            .map(|format| (path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), format));
        let found = match chain::identify(path).or(plain) {
            Some(kind) => self.caller.catalog.chain_file(path, kind),
            None if ending == "md" => {
                let agent = self.given_agent.insert(self.caller.catalog.agent_file(path));
                return Ok(Chain { name: Some(Text(agent.name.clone())), ..of_agents(vec![&agent.name]) });
            }
            None if target.contains(',') => return Ok(of_agents(target.split(',').collect())),
            None => match self.caller.catalog.chain(target) {
                Some(found) => found.clone(),
                None if self.caller.catalog.agent(target).is_some() || self.is_runtime(target) => {
                    return Ok(of_agents(vec![target]));
                }
                None => return Err(self.unknown_target(target)),
            },
        };
        self.file = found.path;
        found.definition.map_err(|error| {
            if error.hint.is_none() { error.hint("`cohort chains` lists the saved chains") } else { error }
        })
    }

    fn unknown_target(&self, target: &str) -> Error {
        let error = Error::new(format!("there is no chain, agent or runtime called `{target}`"));
        let first_word = target.split_whitespace().next().unwrap_or(target);
        if runner::program::find(first_word, self.caller.environ, &self.cwd).is_ok() {
            return error.hint(format!("to run it as a command, put `--` before it: cohort run -- {target}"));
        }
        let chains = self.caller.catalog.chains().iter().map(|found| found.name.as_str());
        error.hint(suggest(target, chains.chain(self.agent_names())))
    }

    fn agent_names(&self) -> impl Iterator<Item = &str> {
        let agents =
            self.caller.catalog.agents().iter().filter(|found| !found.shadowed).map(|found| found.name.as_str());
        agents.chain(self.runtime_names())
    }

    /// An error at a key of a step.
    fn at(&self, step: &Step, key: &str, message: impl std::fmt::Display) -> Error {
        self.file.as_ref().map_or_else(|| Error::new(&message), |file| catalog::at(file, step.line_of(key), &message))
    }

    /// Places an error from elsewhere at a key of a step.
    fn place(&self, step: &Step, key: &str, error: Error) -> Error {
        Error { hint: error.hint, ..self.at(step, key, error.message) }
    }
}
