//! Turns what was asked for into the work of a plan. Whatever can be found wrong before a run
//! starts is found here.

mod agent;
mod best_of;
mod blocks;
pub mod checks;
mod edges;
mod effects;
mod groups;
mod notes;
mod options;
mod outputs;
mod permissions;
mod placeholders;
mod reviewers;
mod reviews;
mod runtimes;
mod sandbox;
mod steps;
mod templates;
mod top_level;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use runner::environ::Environ;

pub use self::agent::Shell;
pub use self::permissions::loosens;
pub use self::reviewers::Reviewer;
pub use self::sandbox::grants;
use crate::catalog::agent::Agent;
use crate::catalog::chain::{self, Chain, Step};
use crate::catalog::scalar::{Flag, Text};
use crate::catalog::{self, Catalog, Found};
use crate::model::error::{Error, ErrorKind, Result, suggest};
use crate::model::hint::{Hint, Verb, hint};
use crate::model::limits::Limit;
use crate::model::pin::Runtime;
use crate::model::plan::{Defaults, Mode, Workflow};
use crate::model::sandbox::Sandbox;
use crate::model::step::{self, Block, Node};
use crate::model::task::{Call, Options, Permissions, Task};
use crate::settings::{Layers, Settings};

/// What compiling needs to know of whoever submits.
pub struct Caller<'a> {
    pub environ: &'a Environ,
    pub settings_file: &'a Path,
    /// Where the digests of programs are remembered.
    pub cache: PathBuf,
    pub catalog: Catalog,
    /// It calls from within a sandbox.
    pub is_confined: bool,
}

impl Caller<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        crate::runtime::variable(self.environ, name)
    }
}

pub struct Compiler<'a> {
    caller: Caller<'a>,
    pub settings: &'a Settings,
    /// What the flags give, with the chain's and then the project's values where they give none.
    defaults: Defaults,
    top_level: top_level::TopLevel,
    ceiling: Option<Permissions>,
    /// The paths that the submitter lets a confined step write.
    granted_paths: BTreeSet<PathBuf>,
    layers: Layers<'a>,
    pub cwd: PathBuf,
    /// Nothing is to run, so a runtime that is not installed is only warned of.
    pub checking: bool,
    /// The flags and the task are an earlier run's, so nobody could take back one that has no effect any more.
    pub is_rerun: bool,
    /// No `{diff}` was asked for: cohort itself offers it to a list of agents.
    pub is_diff_offered: bool,
    /// Pins handed down by the runs above.
    pub inherited: BTreeMap<String, Runtime>,
    pub runtimes: BTreeMap<String, Runtime>,
    pub notes: Vec<String>,
    /// Every note so far, shown or not.
    noted: HashSet<String>,
    /// The notes about unknown keys, which may explain why a step has nothing to do.
    unknown_key_notes: HashSet<String>,
    pub worktree_setup: Option<String>,
    pub sync_work: Option<bool>,
    /// The chain file being resolved.
    pub file: Option<PathBuf>,
    prompts: Vec<String>,
    sandboxes: sandbox::Sandboxes,
    /// That of the latest confined task.
    last_sandbox: Option<Sandbox>,
    /// The files whose `use` has led to it, outermost first.
    users: Vec<PathBuf>,
    /// Every file that a definition was read from.
    pub sources: RefCell<Vec<PathBuf>>,
    /// The lists around the present step within its chain, outermost first.
    lists: Vec<edges::List>,
    /// The names of that chain's inputs.
    inputs: Vec<String>,
    /// How many steps have been compiled.
    compiled: u64,
    /// A template of the present task has `{diff}`.
    reads_diff: bool,
    /// What the fan-outs so far call their items.
    items: Vec<String>,
    /// The one that `--best-of` gives the present attempt.
    attempt_runtime: Option<String>,
    /// The runtime of the last agent step so far.
    previous_runtime: Option<String>,
    /// An agent that was named by its path.
    given_agent: Option<Found<Agent>>,
    has_task: bool,
    /// Some template is given the task.
    reads_task: bool,
    /// An agent so far that can edit, and whose file has given it a worktree of its own.
    isolated: Option<String>,
}

impl<'a> Compiler<'a> {
    pub fn new(caller: Caller<'a>, layers: Layers<'a>, cwd: PathBuf) -> Compiler<'a> {
        let mut compiler = Compiler {
            sandboxes: sandbox::Sandboxes::default(),
            last_sandbox: None,
            caller,
            settings: layers.user,
            defaults: layers.defaults(),
            top_level: top_level::TopLevel::default(),
            ceiling: layers.flags.permissions,
            granted_paths: BTreeSet::new(),
            is_rerun: false,
            is_diff_offered: false,
            layers,
            cwd,
            checking: false,
            inherited: BTreeMap::new(),
            runtimes: BTreeMap::new(),
            notes: Vec::new(),
            noted: HashSet::new(),
            unknown_key_notes: HashSet::new(),
            worktree_setup: None,
            sync_work: None,
            file: None,
            prompts: Vec::new(),
            users: Vec::new(),
            sources: RefCell::default(),
            lists: Vec::new(),
            inputs: Vec::new(),
            compiled: 0,
            reads_diff: false,
            items: Vec::new(),
            attempt_runtime: None,
            previous_runtime: None,
            given_agent: None,
            has_task: false,
            reads_task: false,
            isolated: None,
        };
        compiler.take_floor();
        compiler
    }

    /// One command, taken literally, with `task` on its stdin.
    pub fn command(&mut self, argv: &[String], task: String) -> Result<Workflow> {
        let program = argv.first().ok_or_else(|| Error::new("there is no command after `--`"))?;
        // To pin a program is to read it and maybe to run it, out here.
        let call = match self.caller.is_confined {
            true => {
                Call::Shell(format!("exec {}", shlex::try_join(argv.iter().map(String::as_str)).map_err(Error::new)?))
            }
            false => Call::Pinned { runtime: self.pin_command(program)?, argv: argv.to_vec() },
        };
        self.take_inputs(&Chain::default())?;
        let mut options = self.default_options()?;
        self.give_default_check(&mut options);
        let step = Task { call, input: "{task}".into(), options };
        let name = crate::model::text::clip(&step.title(), crate::model::plan::NAME_LENGTH);
        let all = self.once_or_best_of(|_| Ok(Block { steps: vec![step.clone().into()], ..Block::default() }))?;
        self.workflow(name, task, all.steps, all.finally)
    }

    /// A chain file, an agent file, a saved chain, an agent, a runtime, or a list of the last two.
    pub fn target(&mut self, target: &str, task: String) -> Result<Workflow> {
        let chain = self.find_chain(target)?;
        self.has_task = !task.trim().is_empty();
        self.note_warnings_of(&chain);
        self.worktree_setup = steps::text(&chain.worktree_setup);
        self.sync_work = chain.sync_work.as_ref().map(|flag| flag.0);
        self.sources.get_mut().extend(self.file.clone());
        let inputs = self.take_inputs(&chain)?;
        self.granted_paths = self.floor().map(|floor| floor.write.clone()).unwrap_or_default();
        self.enter_chain(&chain)?;
        let in_tree = self.worktree_of(&chain).unwrap_or(self.defaults.worktree);
        self.defaults.worktree = in_tree;
        let is_copied = self.layers.flags.best_of.is_some();
        let is_last = !is_copied && self.default_check(in_tree).is_none();
        let top = steps::Place { is_last, is_copied, ..steps::Place::top(in_tree) };
        let all = self.once_or_best_of(|compiler| {
            let mut all = compiler.list(&chain.chain, chain.finally.as_deref().unwrap_or_default(), false, top)?;
            compiler.finish_chain(&chain, &mut all, in_tree).map(|()| all)
        })?;
        let workflow =
            self.workflow(chain.name.map_or(target.to_owned(), |name| name.0), task, all.steps, all.finally)?;
        self.check_flags(&workflow)?;
        Ok(Workflow { inputs, ..workflow })
    }

    /// The options of a step that sets none of its own.
    pub fn default_options(&self) -> Result<Options> {
        self.options(&Step::default(), steps::Place::top(self.defaults.worktree))
    }

    pub fn workflow(
        &mut self,
        name: String,
        task: String,
        chain: Vec<step::Step>,
        finally: Vec<step::Step>,
    ) -> Result<Workflow> {
        let steps = chain.iter().chain(&finally).map(step::Step::most_steps).fold(0, u64::saturating_add);
        self.settings.limits().check(Limit::Steps, steps, &format!("a chain of up to {steps} steps"))?;
        let mode = match &chain[..] {
            [step::Step { node: Node::Task(_), .. }] if self.file.is_none() => Mode::Single,
            [step::Step { node: Node::Group(_), .. }] => Mode::Parallel,
            _ => Mode::Chain,
        };
        Ok(Workflow {
            mode,
            name,
            cwd: self.cwd.clone(),
            task,
            chain,
            finally,
            inputs: BTreeMap::new(),
            prompts: std::mem::take(&mut self.prompts),
            wait_for_quota: None,
        })
    }

    fn find_chain(&mut self, target: &str) -> Result<Chain> {
        let path = Path::new(target);
        let found = match chain::identify_any(path) {
            Some(kind) => self.caller.catalog.chain_file(path, kind),
            None if crate::catalog::is_agent_file(path) => {
                let name = self.given_agent.insert(self.caller.catalog.agent_file(path)).name.clone();
                return Ok(Chain { name: Some(Text(name.clone())), ..self.of_agents([&*name]) });
            }
            None if target.contains(',') => return Ok(self.of_agents(target.split(','))),
            None => match self.caller.catalog.chain(target) {
                Some(found) => found.clone(),
                None if self.caller.catalog.agent(target).is_some() || self.is_runtime(target) => {
                    return Ok(self.of_agents([target]));
                }
                None => self.caller.catalog.built_in_chain(target).ok_or_else(|| self.unknown_target(target))?,
            },
        };
        self.file = found.path;
        found.definition.map_err(|error| error.or_hint(hint![Verb::Chains, " lists the saved chains"]))
    }

    /// Each agent after the first is told the task, what the one before said, and what has changed.
    /// A bare runtime has no role to go by, and takes the output before it as its task.
    fn of_agents<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) -> Chain {
        self.is_diff_offered = true;
        let names: Vec<&str> = names.into_iter().map(str::trim).collect();
        // They build on one another's work, so they share the worktree that one of them asks for.
        let is_isolated = |name: &&str| {
            let found = self.given_agent.as_ref().or_else(|| self.caller.catalog.agent(name));
            found.is_some_and(|found| found.definition.as_ref().is_ok_and(|agent| agent.worktree))
        };
        let worktree = names.iter().any(is_isolated).then_some(Flag(true));
        let mut brief = "The overall task:\n{task}\n\nWhat the step before yours reports:\n{previous}".to_owned();
        if self.cwd.ancestors().any(|dir| dir.join(".git").exists()) {
            brief += "\n\nThe changes made so far, if any:\n{diff}";
        }
        let step = |(index, name): (usize, &str)| Step {
            agent: Some(Text(name.to_owned())),
            task: (index > 0 && self.caller.catalog.agent(name).is_some()).then(|| Text(brief.clone())),
            ..Step::default()
        };
        Chain { chain: names.into_iter().enumerate().map(step).collect(), worktree, ..Chain::default() }
    }

    fn unknown_target(&self, target: &str) -> Error {
        let error =
            Error::of_kind(ErrorKind::UnknownTarget, format!("there is no chain, agent or runtime called `{target}`"));
        let first_word = target.split_whitespace().next().unwrap_or(target);
        if runner::program::find(first_word, self.caller.environ, &self.cwd).is_ok() {
            return error.hint(Hint::AsCommand(target.into()));
        }
        let chains = self.caller.catalog.chains().iter().map(|found| found.name.as_str());
        error.hint(suggest(
            target,
            chains.chain(self.agent_names()).chain(self.caller.catalog.built_in_chains().map(|name| -> &str { name })),
        ))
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
        Error { message: self.at(step, key, &error.message).message, ..error }
    }
}
