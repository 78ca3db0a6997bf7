//! The shape of a chain: which keys go together, and what its templates name.

use std::path::Path;
use std::sync::Arc;

use super::{Compiler, outputs};
use crate::catalog::chain::{self, Parallel, Run, Step};
use crate::catalog::scalar::Text;
use crate::model::error::{Error, Result};
use crate::model::plan::{Call, Expand, Group, Node, Options, Repeat, Task};
use crate::model::template::{self, Piece, Scope};

const KINDS: [&str; 6] = ["agent", "run", "parallel", "expand", "repeat", "approve"];
const TASK_KEYS: [&str; 20] = [
    "task",
    "as",
    "label",
    "phase",
    "cwd",
    "env",
    "timeout",
    "idleTimeout",
    "retries",
    "verify",
    "outputSchema",
    "output",
    "outputMode",
    "count",
    "pool",
    "worktree",
    "continueOnError",
    "keepProcesses",
    "backend",
    "slurm",
];
const AGENT_KEYS: [&str; 10] =
    ["runtime", "model", "fallbackModels", "thinking", "permissions", "args", "reads", "progress", "skills", "context"];
const GROUP_KEYS: [&str; 3] = ["concurrency", "failFast", "collect"];
/// A group takes these on behalf of its tasks.
const SHARED_KEYS: [&str; 11] = [
    "phase",
    "cwd",
    "timeout",
    "idleTimeout",
    "retries",
    "count",
    "pool",
    "worktree",
    "continueOnError",
    "backend",
    "slurm",
];

/// Where a step stands in its chain.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// No step before it has an output.
    pub first: bool,
    in_group: bool,
    pub scope: Scope<'a>,
}

impl Place<'_> {
    pub const TOP: Place<'static> = Place { first: true, in_group: false, scope: Scope { item: None, in_loop: false } };
}

pub fn text(value: &Option<Text>) -> Option<String> {
    value.as_ref().map(|text| text.0.clone())
}

impl Compiler<'_> {
    pub(super) fn sequence(&mut self, steps: &[Step], mut place: Place) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for step in steps {
            nodes.push(self.node(step, place)?);
            place.first &= step.approve.is_some();
        }
        Ok(nodes)
    }

    fn node(&mut self, step: &Step, place: Place) -> Result<Node> {
        let copied = step.count.is_some();
        match self.kind(step)? {
            "approve" => {
                let question = text(&step.approve).unwrap_or_default();
                self.allow(step, "an `approve` step", &[&["approve"]])?;
                let shown = |error: Error| error.hint("`cohort result` shows the output that is waiting at a gate");
                self.refuse_placeholders(step, "approve", &question, place.scope).map_err(shown)?;
                Ok(Node::Approve(question))
            }
            "repeat" => self.repeat(step, place),
            "parallel" => self.group(step, place),
            _ if copied => {
                let keys = step
                    .keys
                    .iter()
                    .filter(|(key, _)| key != "as" && !GROUP_KEYS.contains(&key.as_str()))
                    .cloned()
                    .collect();
                let task = self.task(&Step { name: None, keys, ..step.clone() }, Place { in_group: true, ..place })?;
                self.finish_group(step, vec![task.into()], None)
            }
            _ => {
                let task = self.task(step, place)?;
                self.declare(step, "as", task.options.name.as_ref())?;
                Ok(Node::Task(task.into()))
            }
        }
    }

    /// `expand` counts as `parallel`, which it needs.
    fn kind(&self, step: &Step) -> Result<&'static str> {
        let has = [
            step.agent.is_some(),
            step.run.is_some(),
            step.parallel.is_some(),
            step.expand.is_some() && step.parallel.is_none(),
            step.repeat.is_some(),
            step.approve.is_some(),
        ];
        match KINDS.into_iter().zip(has).filter(|(_, has)| *has).map(|(kind, _)| kind).collect::<Vec<_>>()[..] {
            ["expand"] => Err(self
                .at(step, "expand", "`expand` has no task for its items")
                .hint("add one, as in parallel: {agent: reviewer}")),
            [kind] => Ok(kind),
            [] => {
                let slips: String = self
                    .notes
                    .iter()
                    .filter(|note| note.contains("unknown key"))
                    .map(|note| format!("\n{note}"))
                    .collect();
                Err(self
                    .at(step, "", format!("this step has nothing to do{slips}"))
                    .hint(format!("give it one of {}", KINDS.join(", "))))
            }
            [first, second, ..] => Err(self
                .at(step, second, format!("a step cannot have both `{first}` and `{second}`"))
                .hint("make them two steps")),
        }
    }

    fn allow(&self, step: &Step, what: &str, allowed: &[&[&str]]) -> Result<()> {
        match step.keys.iter().find(|(key, _)| !allowed.iter().any(|keys| keys.contains(&key.as_str()))) {
            Some((key, _)) => Err(self
                .at(step, key, format!("`{key}` does not apply to {what}"))
                .hint("docs/chains.md lists the keys of each kind of step")),
            None => Ok(()),
        }
    }

    /// Makes `name` usable in the templates that follow.
    fn declare(&mut self, step: &Step, key: &str, name: Option<&String>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        if !template::is_name(name) || name == "run" {
            return Err(self
                .at(step, key, format!("`{name}` cannot name an output"))
                .hint("use a letter and then letters, digits, `_` and `-`"));
        }
        if self.outputs.contains(name) {
            return Err(self.at(step, key, format!("two outputs are called `{name}`")).hint("rename one of them"));
        }
        self.outputs.push(name.clone());
        Ok(())
    }

    fn repeat(&mut self, step: &Step, place: Place) -> Result<Node> {
        self.allow(step, "a `repeat` step", &[&["repeat", "until", "max", "label", "cwd", "timeout"]])?;
        let missing = |key| {
            self.at(step, "repeat", format!("a loop needs `{key}`"))
                .hint("write {repeat: [steps], until: SHELL, max: N}")
        };
        let until = text(&step.until).ok_or_else(|| missing("until"))?;
        let max = step.max.as_ref().ok_or_else(|| missing("max"))?.0;
        if max == 0 {
            return Err(self
                .at(step, "max", "`max` must be at least 1")
                .hint("it is the most rounds that the loop may run"));
        }
        let steps = step.repeat.as_deref().unwrap_or_default();
        let steps: Vec<Step> = steps
            .iter()
            .map(|inner| Step {
                cwd: inner.cwd.clone().or(step.cwd.clone().filter(|_| inner.approve.is_none())),
                ..inner.clone()
            })
            .collect();
        // A round may name what a later step gave in the round before.
        let outer = self.later_outputs.len();
        self.later_outputs.extend(steps.iter().flat_map(names_in));
        let body = self.sequence(&steps, Place { scope: Scope { in_loop: true, ..place.scope }, ..place })?;
        self.later_outputs.truncate(outer);

        self.note_weak_check(step, "until", &until);
        self.refuse_placeholders(step, "until", &until, place.scope)?;
        let options = Options {
            label: text(&step.label),
            retries: self.defaults.retries.unwrap_or(0),
            ..self.options(step, false)?
        };
        let until = Task { call: Call::Shell(until), input: "{previous}".into(), options };
        let repeat = Repeat { body, until: until.into(), max };
        self.note_blind_until(step, &repeat);
        Ok(Node::Repeat(Arc::new(repeat)))
    }

    fn group(&mut self, step: &Step, place: Place) -> Result<Node> {
        self.allow(step, "a group", &[&["parallel", "expand", "as", "label"], &GROUP_KEYS, &SHARED_KEYS])?;
        let expand = step.expand.as_ref().map(|expand| self.expand(step, expand)).transpose()?;
        let members = match &step.parallel {
            Some(Parallel::Tasks(tasks)) => &tasks[..],
            Some(Parallel::Each(task)) => std::slice::from_ref(&**task),
            None => &[],
        };
        let scope = Scope { item: expand.as_ref().map(|expand| expand.item.as_str()), ..place.scope };
        if let Some(item) = scope.item {
            self.items.push(item.to_owned());
        }
        self.note_overridden(step, members, &SHARED_KEYS);
        let runtime_before = self.previous_runtime.clone();
        let mut tasks = Vec::new();
        for member in members {
            if !matches!(self.kind(member)?, "agent" | "run") {
                return Err(self
                    .at(member, "", "a group holds only `agent` and `run` tasks")
                    .hint("put this step before or after the group"));
            }
            let task = self.task(&shared(member, step), Place { in_group: true, scope, ..place })?;
            self.note_idle_fork(member, &task, runtime_before.as_deref());
            if expand.is_some() && (members.len() > 1 || task.options.count.is_some()) {
                return Err(self
                    .at(step, "parallel", "a fan-out has one task, with no `count`, which each item gets")
                    .hint("write parallel: {agent: reviewer}"));
            }
            if task.options.name.is_some() && (expand.is_some() || task.copies() > 1) {
                return Err(self
                    .at(member, "as", "`as` would name many outputs here")
                    .hint("name them together, with `collect: {as: NAME}` on the group"));
            }
            tasks.push(task);
        }
        let written: Vec<_> = members.iter().map(|member| member.output.as_ref()?.0.as_deref()).collect();
        outputs::keep_apart(&mut tasks, &written, self.caller.variable("HOME").map(Path::new));
        for (member, task) in members.iter().zip(&tasks) {
            self.declare(member, "as", task.options.name.as_ref())?;
        }
        self.finish_group(step, tasks.into_iter().map(Arc::new).collect(), expand)
    }

    fn finish_group(&mut self, step: &Step, tasks: Vec<Arc<Task>>, expand: Option<Expand>) -> Result<Node> {
        let concurrency = step.concurrency.as_ref().map_or(4, |count| count.0);
        if concurrency == 0 {
            return Err(self
                .at(step, "concurrency", "`concurrency` must be at least 1")
                .hint("it is how many tasks run at once"));
        }
        let (name, collect) = (text(&step.name), step.collect.as_ref().map(|collect| collect.name.0.clone()));
        self.declare(step, "as", name.as_ref())?;
        self.declare(step, "collect", collect.as_ref())?;
        let fail_fast = step.fail_fast.as_ref().is_some_and(|flag| flag.0);
        let group = Group { tasks, expand, concurrency, fail_fast, label: text(&step.label), name, collect };
        self.note_idle_group_keys(step, &group);
        Ok(Node::Group(Arc::new(group)))
    }

    fn expand(&self, step: &Step, expand: &chain::Expand) -> Result<Expand> {
        let (output, item) = (expand.from.output.0.clone(), text(&expand.item).unwrap_or("item".into()));
        self.require_output(step, "expand", &output, false)?;
        if !template::is_name(&item) || ["task", "previous", "chain_dir", "outputs", "until"].contains(&item.as_str()) {
            return Err(self
                .at(step, "expand", format!("`{item}` cannot name the item"))
                .hint("choose a name that is not a placeholder already"));
        }
        let (path, key) = (text(&expand.from.path).unwrap_or_default(), text(&expand.key));
        if let Some(bad) = key.iter().chain([&path]).find(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
            return Err(self
                .at(step, "expand", format!("`{bad}` is not a JSON pointer"))
                .hint(format!("did you mean `/{}`?", bad.replace('.', "/"))));
        }
        let (max_items, fail_on_empty) =
            (expand.max_items.as_ref().map(|most| most.0), expand.on_empty.as_ref().is_some_and(|fails| fails.0));
        Ok(Expand { output, path, item, key, max_items, fail_on_empty })
    }

    fn task(&mut self, step: &Step, place: Place) -> Result<Task> {
        let mut options = self.options(step, place.in_group)?;
        // In a loop, the first step's input is the task in the first round and an output after that.
        let input = text(&step.task)
            .unwrap_or_else(|| if place.first && !place.scope.in_loop { "{task}" } else { "{previous}" }.into());
        let call = match &step.run {
            Some(run) => {
                self.allow(step, "a `run` step", &[&["run"], &TASK_KEYS])?;
                self.command_call(step, run, place)?
            }
            None => {
                self.allow(step, "an `agent` step", &[&["agent"], &TASK_KEYS, &AGENT_KEYS])?;
                let call = self.agent_call(step, &mut options)?;
                call.reads.iter().try_for_each(|path| self.check_template(step, "reads", path, place))?;
                self.require_task(step, &input, place)?;
                Call::Agent(Box::new(call))
            }
        };
        self.check_template(step, "task", &input, place)?;
        options.env.values().try_for_each(|value| self.check_template(step, "env", value, place))?;
        options.verify.iter().try_for_each(|script| self.refuse_placeholders(step, "verify", script, place.scope))?;
        if let Some(path) = &options.output {
            self.check_template(step, "output", path, place)?;
            let names_item = template::split(path, place.scope).iter().any(|piece| matches!(piece, Piece::Item(_)));
            let many =
                place.scope.item.is_some() || options.count.is_some_and(|count| count > 1) || step.output.is_none();
            options.output_apart = place.in_group && many && !names_item;
        } else if options.file_only {
            return Err(self
                .at(step, "outputMode", "`outputMode: file-only` needs a file")
                .hint("name one with `output`"));
        }
        let task = Task { call, input, options };
        self.note_idle_task_keys(step, &task, place.scope);
        Ok(task)
    }

    fn command_call(&mut self, step: &Step, run: &Run, place: Place) -> Result<Call> {
        let call = match run {
            Run::Shell(script) => {
                self.refuse_placeholders(step, "run", &script.0, place.scope).map(|()| Call::Shell(script.0.clone()))?
            }
            Run::Argv(words) => {
                words.iter().try_for_each(|word| self.check_template(step, "run", &word.0, place))?;
                Call::Argv(words.iter().map(|word| word.0.clone()).collect())
            }
        };
        let first = match run {
            Run::Shell(script) => Some(script),
            Run::Argv(words) => words.first(),
        };
        match first.is_none_or(|first| first.0.trim().is_empty()) {
            true => {
                Err(self.at(step, "run", "`run` is empty").hint("give a line for the shell, or a list of arguments"))
            }
            false => Ok(call),
        }
    }

    /// An agent with nothing to read would only be found out when its turn came.
    fn require_task(&mut self, step: &Step, input: &str, place: Place) -> Result<()> {
        let pieces = template::split(input, place.scope);
        let is_task = |piece: &Piece| *piece == Piece::Task || place.first && *piece == Piece::Previous;
        if self.has_task || self.checking || !pieces.iter().any(is_task) {
            return Ok(());
        }
        if pieces.iter().all(|piece| is_task(piece) || matches!(piece, Piece::Text(text) if text.trim().is_empty())) {
            return Err(self
                .at(step, "agent", "the agent has no task")
                .hint("give one after the target, or `-` to read it from stdin"));
        }
        self.note("no task was given, so {task} is empty".into());
        Ok(())
    }
}

fn names_in(step: &Step) -> Vec<String> {
    let inner = match &step.parallel {
        Some(Parallel::Tasks(tasks)) => &tasks[..],
        Some(Parallel::Each(_)) | None => step.repeat.as_deref().unwrap_or_default(),
    };
    let own = [text(&step.name), step.collect.as_ref().map(|collect| collect.name.0.clone())];
    own.into_iter().flatten().chain(inner.iter().flat_map(names_in)).collect()
}

/// A group's task, with the group's [`SHARED_KEYS`] where it has none of its own.
fn shared(task: &Step, group: &Step) -> Step {
    let mut task = task.clone();
    macro_rules! inherit {
        ($($field:ident),*) => { $(task.$field = task.$field.take().or_else(|| group.$field.clone());)* };
    }
    inherit!(phase, cwd, timeout, idle_timeout, retries, count, pool, worktree, continue_on_error, backend, slurm);
    task
}
