//! An agent step: its definition, overlaid with the run's defaults and then with the step's own keys.

use super::Compiler;
use crate::catalog::agent::Agent;
use crate::catalog::chain::Step;
use crate::catalog::scalar::Origin;
use crate::model::error::{Error, Result, suggest};
use crate::model::hint::{Hint, hint};
use crate::model::option::SpecOption;
use crate::model::pin::Runtime;
use crate::model::task::{AgentCall, Context, Options, Permissions, Tree};
use crate::model::tools;
use crate::runtime::{self, Protocol};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duty {
    Task,
    /// It is read-only and starts afresh, whatever its file or the flags say.
    Review,
}

/// What becomes of the shell of a read-only agent that has no sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Shell {
    Withheld,
    /// The submit sees to it that the shell cannot write.
    Kept,
}

impl Compiler<'_> {
    pub(super) fn agent_call(&mut self, step: &Step, options: &mut Options, duty: Duty) -> Result<AgentCall> {
        let name = step.agent.as_ref().map_or("", |name| &name.0);
        let (agent, home_runtime) = self.definition(name).map_err(|error| self.place(step, "agent", error))?;
        agent.warnings.iter().for_each(|warning| self.note(warning.clone()));
        let defaults = self.layers.flags;

        let is_bare = agent.runtime.as_deref() == Some(name) && agent.prompt.is_empty();
        // One reviewer judges all attempts.
        let of_attempt = if duty == Duty::Task { self.attempt_runtime.clone() } else { None };
        let flag = if is_bare { None } else { of_attempt.or(defaults.runtime.clone()) };
        let named = step.runtime.as_ref().map(|runtime| runtime.0.clone()).or(flag).or(agent.runtime.clone());
        let runtime = self.choose_runtime(named, home_runtime).map_err(|error| self.place(step, "runtime", error))?;

        let mut args = self.limits_of(&agent, &runtime).map_err(|error| self.place(step, "runtime", error))?;
        let is_bound_to_runtime = !args.is_empty();
        let own_args = step.args.as_ref().map_or(&[][..], |words| &words.0);
        let replaces = |word: &&String| agent.claude_limits.iter().any(|limit| flag_in(limit) == flag_in(word));
        if let Some(word) = own_args.iter().find(replaces) {
            let error = format!("`{}` in `args` would replace a limit in the file of {}", flag_in(word), agent.name);
            return Err(self.at(step, "args", error).hint("keep it in one of the two places"));
        }
        args.extend_from_slice(own_args);

        let mut prompt = agent.prompt.clone();
        for skill in step.skills.as_ref().map_or(&agent.skills, |names| &names.0) {
            let (path, text) = self.caller.catalog.skill(skill).map_err(|error| self.place(step, "skills", error))?;
            prompt += &format!("\n\n<skill name=\"{skill}\" path=\"{}\">\n{text}\n</skill>", path.display());
        }
        if step.output.is_none() {
            options.output = agent.output.clone();
        }
        let is_isolated = agent.worktree && step.worktree.is_none() && !defaults.no_worktree && options.tree.is_none();
        if is_isolated {
            options.tree = Some(Tree::Own);
        }
        if agent.timeout.is_some() && step.timeout.is_none() && defaults.timeout.is_none() {
            options.timeout = agent.timeout.filter(|&millis| millis > 0);
        }
        let permissions = self.permissions_of(step, &agent)?;
        let mut call = AgentCall {
            model: step.model.as_ref().map(|model| model.0.clone()).or(defaults.model.clone()).or(agent.model),
            fallback_models: step.fallback_models.as_ref().map_or(agent.fallback_models, |names| names.0.clone()),
            provider: None,
            thinking: step
                .thinking
                .as_ref()
                .map(|level| level.0)
                .or(defaults.thinking.as_deref())
                .or(agent.thinking)
                .map(str::to_owned),
            permissions,
            read_only_sandbox: None,
            is_bound_to_runtime,
            tools: agent.tools,
            args,
            system_prompt: self.store_prompt(prompt.trim()),
            replace_prompt: agent.replace_prompt,
            reads: step.reads.as_ref().map_or(agent.reads, |names| names.0.clone()),
            progress: step.progress.as_ref().map_or(agent.progress, |flag| flag.0),
            context: self.starting_point(step, &agent.name, agent.forks && duty == Duty::Task, &runtime)?,
            max_depth: agent.max_depth,
            may_ask: step.may_ask.as_ref().map_or(defaults.may_ask || self.settings.may_ask, |flag| flag.0),
            name: agent.name,
            runtime: runtime.clone(),
        };
        if duty == Duty::Review {
            call = AgentCall { permissions: Permissions::ReadOnly, progress: false, may_ask: false, ..call };
            self.fit(&mut call, Shell::Withheld)?;
            return Ok(call);
        }
        if is_isolated && call.may_edit() {
            self.isolated = Some(call.name.clone());
        }
        let key = if self.sandbox().is_some_and(|sandbox| sandbox.is_offline) { "sandbox" } else { "model" };
        self.fit(&mut call, Shell::Withheld).map_err(|error| self.place(step, key, error))?;
        if let Some(obstacle) = self.obstacle_to_asking(&call, options).filter(|_| call.may_ask) {
            call.may_ask = false;
            if defaults.may_ask || step.may_ask.is_some() {
                self.note(format!("{}: it is not told how to ask, since {obstacle}", call.name));
            }
        }
        self.previous_runtime = Some(runtime);
        Ok(call)
    }

    /// The arguments for the limits in an agent's file that only one CLI would keep to.
    fn limits_of(&self, agent: &Agent, runtime: &str) -> Result<Vec<String>> {
        let (cli, limit, args) = match (agent.codex_limits.first(), agent.claude_limits.first()) {
            (Some(limit), _) => {
                ("codex", limit.as_str(), agent.codex_limits.iter().map(|limit| format!("--config={limit}")).collect())
            }
            (None, Some(flag)) => {
                let key = if flag_in(flag) == "--max-turns" { "maxTurns" } else { "hooks" };
                ("claude", key, agent.claude_limits.clone())
            }
            (None, None) => return Ok(Vec::new()),
        };
        if self.runtimes.get(runtime).map_or(runtime == cli, |it| it.flags && it.format == cli) {
            return Ok(args);
        }
        Err(Error::new(format!("{runtime} cannot hold `{}` to its `{limit}`", agent.name)).hint(hint![
            "run it with `",
            Hint::OptionValue(SpecOption::Runtime, cli),
            "`, or take that out of its file"
        ]))
    }

    fn obstacle_to_asking(&self, call: &AgentCall, options: &Options) -> Option<&'static str> {
        let cli = self.runtimes.get(&call.runtime).and_then(runtime::driven);
        if options.backend.is_remote() {
            Some("it runs on a cluster")
        } else if cli.is_some() && !tools::have_shell(call.tools.as_deref()) {
            Some("it has no shell")
        } else {
            None
        }
    }

    /// Refuses a name that no agent and no runtime has.
    pub fn check_agent(&self, name: &str) -> Result<()> {
        self.definition(name).map(drop)
    }

    /// A runtime's name stands for an agent with no definition of its own.
    pub(super) fn definition(&self, name: &str) -> Result<(Agent, Option<&'static str>)> {
        let Some(found) = self.given_agent.as_ref().or_else(|| self.caller.catalog.agent(name)) else {
            let unknown = Error::new(format!("there is no agent called `{name}`"));
            let is_prose = name.contains(' ')
                && self.file.as_ref().is_some_and(|file| file.extension().is_some_and(|ending| ending == "md"));
            return match self.is_runtime(name) {
                true => Ok((Agent { name: name.into(), runtime: Some(name.into()), ..Agent::default() }, None)),
                false if is_prose => Err(unknown.hint(
                    "every `##` heading starts a step and names its agent; use `###` for a heading within a task",
                )),
                false => Err(unknown.hint(suggest(name, self.agent_names()))),
            };
        };
        let agent = found.definition.clone()?;
        self.sources.borrow_mut().extend(found.path.clone());
        if agent.disabled {
            let file = found.path.clone().unwrap_or_default();
            return Err(Error::new(format!("the agent `{}` is disabled", agent.name))
                .hint(format!("remove `disabled` from {}", file.display())));
        }
        Ok((agent, found.home_runtime))
    }

    pub fn store_prompt(&mut self, prompt: &str) -> Option<usize> {
        if prompt.is_empty() {
            return None;
        }
        Some(self.prompts.iter().position(|stored| stored == prompt).unwrap_or_else(|| {
            self.prompts.push(prompt.to_owned());
            self.prompts.len() - 1
        }))
    }

    fn starting_point(&mut self, step: &Step, agent: &str, forks_by_default: bool, runtime: &str) -> Result<Context> {
        let asked = step.context.as_ref().map(|context| context.0);
        if asked == Some(Origin::Continue) {
            return match self.runtimes.get(runtime).is_none_or(|runtime| runtime.flags) {
                true => Ok(Context::LastRound),
                false => Err(self
                    .at(
                        step,
                        "context",
                        format!("`context: continue` cannot work: the runtime {runtime} has no conversations"),
                    )
                    .hint("hand the output on with {previous} instead")),
            };
        }
        let obstacle = match &self.previous_runtime {
            None => Some("there is no agent step before this one".to_owned()),
            Some(previous) if previous != runtime => {
                Some(format!("the agent step before runs on {previous}, and this one on {runtime}"))
            }
            Some(_) => self.runtimes.get(runtime).and_then(|it| match runtime::driven(it) {
                None => Some(format!("the runtime {runtime} has no conversations")),
                Some(cli) => matches!(cli.traits().protocol, Protocol::Acp { can_fork: false, .. })
                    .then(|| format!("{runtime} cannot fork a conversation")),
            }),
        };
        match (asked.map(|origin| origin == Origin::Fork), obstacle) {
            (Some(true), Some(obstacle)) => Err(self
                .at(step, "context", format!("`context: fork` cannot work: {obstacle}"))
                .hint("hand the output on with {previous} instead")),
            (None, Some(obstacle)) if forks_by_default => {
                self.note(format!("{agent}: `defaultContext: fork` has no effect: {obstacle}"));
                Ok(Context::Fresh)
            }
            (asked, None) if asked.unwrap_or(forks_by_default) => Ok(Context::Previous),
            _ => Ok(Context::Fresh),
        }
    }

    pub fn check_models(&self, call: &AgentCall) -> Result<()> {
        match call.model.iter().chain(&call.fallback_models).find(|model| model.is_empty() || model.starts_with('-')) {
            Some(bad) => Err(Error::new(format!("`{bad}` is not the name of a model"))
                .hint("pass flags to the agent's CLI with `args`")),
            None => Ok(()),
        }
    }

    /// Fits a call to its runtime, and notes whatever that cannot honour.
    pub fn fit(&mut self, call: &mut AgentCall, shell: Shell) -> Result<()> {
        self.check_models(call)?;
        if self.sandbox().is_some_and(|sandbox| sandbox.is_offline) {
            let error =
                Error::new(format!("`network: false` cannot apply to {}: an agent must reach its provider", call.name));
            return Err(error.hint("set it on the commands alone; `hide` keeps files from an agent"));
        }
        let runtime = self.runtimes.get(&call.runtime);
        let cli = runtime.map_or(runtime::cli(&call.runtime), runtime::driven);
        let notes = match (cli, runtime) {
            (Some(cli), _) => {
                let mut notes = confine(call, cli.traits().sandboxed, self.sandbox().is_some() || shell == Shell::Kept);
                notes.extend(cli.adapt(call, runtime.and_then(|runtime| runtime.pin.config_dir.as_deref())));
                notes
            }
            (None, Some(runtime)) => {
                refuse_unkept_tools(call)?;
                unhonoured(call, runtime).into_iter().collect()
            }
            (None, None) => Vec::new(),
        };
        notes.into_iter().for_each(|note| self.note(format!("{}: {note}", call.name)));
        Ok(())
    }
}

/// Read-only means no tool that can write. Only a sandbox makes a shell safe.
fn confine(call: &mut AgentCall, has_own_sandbox: bool, is_confined: bool) -> Vec<String> {
    if call.permissions != Permissions::ReadOnly || has_own_sandbox {
        return Vec::new();
    }
    let tools = call.tools.get_or_insert_with(|| tools::READING.map(str::to_owned).into());
    let lost: Vec<String> = tools
        .extract_if(.., |tool| tools::can_edit(tool) && !(is_confined && tools::base(tool) == tools::SHELL))
        .collect();
    (!lost.is_empty()).then(|| format!("it is read-only, so it does not get {}", lost.join(", "))).into_iter().collect()
}

fn flag_in(word: &str) -> &str {
    word.split('=').next().unwrap_or(word)
}

/// A runtime that runs as written has its own tools. A sandbox can keep it from writing, but not from one way to write.
fn refuse_unkept_tools(call: &AgentCall) -> Result<()> {
    let Some(listed) = call.tools.as_deref().filter(|_| call.may_edit()) else { return Ok(()) };
    if tools::have_shell(Some(listed)) {
        return Ok(());
    }
    let AgentCall { name, runtime, .. } = call;
    Err(Error::new(format!("the runtime {runtime} runs as written, so cohort cannot keep {name} to its `tools`"))
        .hint("choose another runtime, or give the agent `permissions: read-only`"))
}

fn unhonoured(call: &AgentCall, runtime: &Runtime) -> Option<String> {
    let asked = [
        ("tools", call.tools.is_some()),
        ("thinking", call.thinking.is_some()),
        (
            "model (it is in $COHORT_MODEL)",
            !runtime.takes_model() && (call.model.is_some() || !call.fallback_models.is_empty()),
        ),
    ];
    let lost: Vec<&str> = asked.into_iter().filter(|(_, asked)| *asked).map(|(key, _)| key).collect();
    (!lost.is_empty())
        .then(|| format!("the runtime {} runs as written, so cohort cannot set its {}", call.runtime, lost.join(", ")))
}
