//! The forms that start a saved chain or a backlog: a field for each option of `cohort run` that applies, and
//! the options that they give.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use super::form::{Field, Form, Kind, Manner, field, hidden};
use crate::catalog::scalar;
use crate::model::Millis;
use crate::model::backlog::Split;
use crate::model::error::{Error, Result};
use crate::model::option::SpecOption;
use crate::model::plan::Defaults;
use crate::model::sandbox::Sandbox;
use crate::model::spec::Options;
use crate::model::units;
use crate::model::usage::Budget;
use crate::ops::Context;
use crate::ops::query::definitions::{self, ChainDetails, Listing};
use crate::ops::review::fingerprint;
use crate::web::previews::Preview;
use crate::web::site::Call;

/// Starts the names of the fields that are a chain's inputs.
const INPUT: &str = "input-";

/// The options that are in view. The rest are folded away.
const USUAL: [SpecOption; 3] = [SpecOption::MaxCost, SpecOption::Worktree, SpecOption::Sandbox];
const USUAL_FOR_BACKLOG: [SpecOption; 5] =
    [SpecOption::Land, SpecOption::Pr, SpecOption::Onto, SpecOption::Verify, SpecOption::TotalCost];
/// These have no effect on a single task.
const ONLY_FOR_BACKLOG: [SpecOption; 6] = [
    SpecOption::By,
    SpecOption::InOrder,
    SpecOption::Only,
    SpecOption::Limit,
    SpecOption::Template,
    SpecOption::NoBaseline,
];
/// The agent that a backlog is offered to first.
const USUAL_TARGET: &str = "worker";

pub fn form(chain: &Listing<ChainDetails>, dir: &str) -> Form {
    let inputs = chain.details.inputs.iter().map(|input| {
        let label = input.description.as_ref().map_or(input.name.clone(), |what| format!("{}: {what}", input.name));
        let value = input.default.clone().unwrap_or_default();
        let kind = if value.contains('\n') { Kind::Text } else { Kind::Line };
        Field { value, is_required: input.default.is_none(), ..field(kind, &format!("{INPUT}{}", input.name), &label) }
    });
    let others =
        SpecOption::ALL.iter().copied().filter(|option| !USUAL.contains(option) && !ONLY_FOR_BACKLOG.contains(option));
    let names: Vec<&String> = chain.details.inputs.iter().map(|input| &input.name).collect();
    let form = Form {
        subject: fingerprint(&(dir, &chain.name)),
        folded_fields: others.filter_map(field_of).collect(),
        ..Form::new("", "Start", Manner::Awaited, "").assuming(&(&chain.name, names))
    };
    form.with([directory(dir), hidden("chain", &chain.name), field(Kind::Text, "text", "Task")])
        .with(inputs)
        .with(USUAL.into_iter().filter_map(field_of))
}

fn directory(dir: &str) -> Field {
    Field { value: dir.into(), is_required: true, ..field(Kind::Line, "dir", label(SpecOption::Cwd)) }
}

/// It leads to a preview, and starts nothing itself.
pub fn backlog_form(context: &Context) -> Result<Form> {
    let agents = definitions::agents(context)?.usable.into_iter().map(|agent| (agent.name.clone(), agent.name));
    let chains = definitions::chains(context)?.usable.into_iter().map(|chain| {
        let label = format!("{} (chain)", chain.name);
        (chain.path.map_or(chain.name, |path| path.to_string_lossy().into_owned()), label)
    });
    let targets = Kind::Choice(agents.chain(chains).collect());
    let others = SpecOption::ALL.iter().copied().filter(|option| !USUAL_FOR_BACKLOG.contains(option));
    let inputs = field(Kind::Text, SpecOption::Input.name(), "The chain's inputs, as NAME=VALUE on each line");
    let dir = context.cwd()?.to_string_lossy();
    let form = Form {
        subject: fingerprint(&dir),
        folded_fields: others.filter_map(field_of).chain([inputs]).collect(),
        ..Form::new("", "Preview", Manner::Awaited, "")
    };
    let fields = [
        directory(&dir),
        field(Kind::Line, "each", "File or folder, such as TODO.md"),
        field(Kind::Line, "issues", "Or a search for GitHub issues, such as label:agent"),
        Field { value: USUAL_TARGET.into(), ..field(targets, "target", "Agent or chain") },
    ];
    Ok(form.with(fields).with(USUAL_FOR_BACKLOG.into_iter().filter_map(field_of)))
}

/// The form that starts the preview `id`, if that has a task to start.
pub fn previewed(id: &str, preview: &Preview) -> Option<Form> {
    let tasks = preview.summary.tasks.len();
    let prompt = format!("This starts {}. {}", units::count(tasks as u64, "task"), preview.destination);
    (tasks > 0).then(|| Form::new(&format!("/previews/{id}"), "Start", Manner::Awaited, &prompt))
}

pub fn label(option: SpecOption) -> &'static str {
    match option {
        SpecOption::Label => "A name to show",
        SpecOption::Key => "Key, so that a second start does nothing",
        SpecOption::Cwd => "Directory",
        SpecOption::After => "Runs that must complete first, one on each line",
        SpecOption::By => "What makes a task",
        SpecOption::InOrder => "Each task waits for the one before it",
        SpecOption::Only => "Ids of the only tasks to start, one on each line",
        SpecOption::Limit => "Most tasks to start",
        SpecOption::Template => "Text around each task, with {task} in it",
        SpecOption::Land => "Land the work once it is verified",
        SpecOption::Pr => "Open and follow a pull request once it is verified",
        SpecOption::Onto => "Branch to land on, or the base of the pull requests",
        SpecOption::TotalCost => "Cap for all tasks together, in US dollars",
        SpecOption::OnLanded => "Command for when a task has landed",
        SpecOption::NotifyBatch => "Command for when no task can go on",
        SpecOption::Base => "A ref or a run to start from",
        SpecOption::Notify => "Command for when it ends or pauses",
        SpecOption::MaxCost => "Cap in US dollars",
        SpecOption::MaxTokens => "Most tokens",
        SpecOption::WaitForQuota => "Longest wait for a rate limit",
        SpecOption::WorktreeSetup => "Command that prepares a worktree",
        SpecOption::NoSyncWork => "Do not sync the steps' files",
        SpecOption::NoBaseline => "Do not check the starting files before a list of tasks",
        SpecOption::Runtime => "Runtime",
        SpecOption::Model => "Model",
        SpecOption::Thinking => "Thinking",
        SpecOption::Permissions => "Permissions",
        SpecOption::Timeout => "Timeout",
        SpecOption::IdleTimeout => "Longest silence",
        SpecOption::Retries => "Retries",
        SpecOption::Verify => "Command that checks the work",
        SpecOption::Review => "Agent that must accept the change",
        SpecOption::BestOf => "Attempts to choose the best of: a number, or runtimes such as pi,claude",
        SpecOption::Pool => "Pools, one on each line",
        SpecOption::Worktree => "Work in a worktree",
        SpecOption::NoWorktree => "Work in the directory itself, whatever the project's file says",
        SpecOption::MayAsk => "Agents may ask questions",
        SpecOption::Backend => "Backend",
        SpecOption::Sandbox => "Confine its steps",
        SpecOption::SandboxWrite => "Paths that confined steps may write, one on each line",
        SpecOption::SandboxEnv => "Names of secret variables that confined steps get, one on each line",
        SpecOption::Input => "Inputs",
    }
}

fn field_of(option: SpecOption) -> Option<Field> {
    let kind = match option {
        // The directory and each input have fields of their own.
        SpecOption::Cwd | SpecOption::Input => return None,
        SpecOption::NoSyncWork | SpecOption::Worktree | SpecOption::MayAsk | SpecOption::Sandbox => Kind::Tick,
        SpecOption::NoWorktree | SpecOption::NoBaseline | SpecOption::InOrder => Kind::Tick,
        SpecOption::Land | SpecOption::Pr => Kind::Tick,
        SpecOption::After | SpecOption::Only => Kind::Text,
        SpecOption::By => choice::<Split>(),
        SpecOption::Pool | SpecOption::SandboxWrite | SpecOption::SandboxEnv => Kind::Text,
        SpecOption::Thinking => choice::<scalar::Thinking>(),
        SpecOption::Permissions => choice::<scalar::Permissions>(),
        SpecOption::Backend => choice::<scalar::OnSlurm>(),
        _ => Kind::Line,
    };
    Some(field(kind, option.name(), label(option)))
}

/// A choice among the words that `T` is read from, or of none.
fn choice<T: schemars::JsonSchema>() -> Kind {
    let schema = T::json_schema(&mut schemars::SchemaGenerator::default());
    let words = schema.get("enum").and_then(|words| words.as_array()).into_iter().flatten();
    let words = words.filter_map(|word| word.as_str()).map(|word| (word.to_owned(), word.to_owned()));
    Kind::Choice([(String::new(), "the default".into())].into_iter().chain(words).collect())
}

/// Every field is named, so that a new option does not compile until the form gives it.
pub fn options(call: &Call) -> Result<Options> {
    let text = |option: SpecOption| call.text(option.name()).map(|text| text.trim().to_owned());
    let is_on = |option: SpecOption| call.get(option.name()).is_some();
    let lines = |option: SpecOption| -> Vec<String> {
        let text = text(option).unwrap_or_default();
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    };
    let inputs = call.fields.iter().filter_map(|(name, value)| Some((name.strip_prefix(INPUT)?, value)));
    let mut inputs: BTreeMap<String, String> =
        inputs.map(|(name, value)| (name.into(), value.replace("\r\n", "\n"))).collect();
    for line in lines(SpecOption::Input) {
        let (name, value) =
            line.split_once('=').ok_or_else(|| Error::new(format!("the input `{line}` is not NAME=VALUE")))?;
        inputs.insert(name.trim().into(), value.into());
    }
    let write = lines(SpecOption::SandboxWrite).into_iter().map(PathBuf::from).collect();
    let defaults = Defaults {
        runtime: text(SpecOption::Runtime),
        model: text(SpecOption::Model),
        thinking: read::<scalar::Thinking>(call, SpecOption::Thinking)?.map(|level| level.0.into()),
        permissions: read::<scalar::Permissions>(call, SpecOption::Permissions)?.map(|level| level.0),
        timeout: duration(call, SpecOption::Timeout)?,
        idle_timeout: duration(call, SpecOption::IdleTimeout)?,
        retries: read::<scalar::Count>(call, SpecOption::Retries)?.map(|count| count.0),
        verify: text(SpecOption::Verify),
        review: text(SpecOption::Review),
        best_of: read(call, SpecOption::BestOf)?,
        pools: lines(SpecOption::Pool),
        worktree: is_on(SpecOption::Worktree),
        no_worktree: is_on(SpecOption::NoWorktree),
        may_ask: is_on(SpecOption::MayAsk),
        on_slurm: read::<scalar::OnSlurm>(call, SpecOption::Backend)?.map(|backend| backend.0),
        sandbox: Sandbox::of_flags(is_on(SpecOption::Sandbox), write, lines(SpecOption::SandboxEnv)),
        inputs,
    };
    Ok(Options {
        label: text(SpecOption::Label),
        key: text(SpecOption::Key),
        // The caller's context is in the directory that the page has chosen.
        cwd: None,
        after: lines(SpecOption::After),
        base: text(SpecOption::Base),
        notify: text(SpecOption::Notify),
        budget: budget(call)?,
        wait_for_quota: duration(call, SpecOption::WaitForQuota)?,
        worktree_setup: text(SpecOption::WorktreeSetup),
        no_sync_work: is_on(SpecOption::NoSyncWork),
        no_baseline: is_on(SpecOption::NoBaseline),
        by: read(call, SpecOption::By)?,
        in_order: is_on(SpecOption::InOrder),
        only: lines(SpecOption::Only),
        limit: number(call, SpecOption::Limit)?,
        template: text(SpecOption::Template),
        land: is_on(SpecOption::Land),
        pr: is_on(SpecOption::Pr),
        onto: text(SpecOption::Onto),
        total_cost: call.get(SpecOption::TotalCost.name()).map(units::parse_dollars).transpose().map_err(Error::new)?,
        on_landed: text(SpecOption::OnLanded),
        notify_batch: text(SpecOption::NotifyBatch),
        defaults,
    })
}

/// The caps of this form, or of the one that resumes a run.
pub fn budget(call: &Call) -> Result<Budget> {
    let max_cost = call.get(SpecOption::MaxCost.name()).map(units::parse_dollars).transpose().map_err(Error::new)?;
    Ok(Budget { max_cost, max_tokens: number(call, SpecOption::MaxTokens)? })
}

fn read<T: DeserializeOwned>(call: &Call, option: SpecOption) -> Result<Option<T>> {
    let parse =
        |text: &str| serde_json::from_value(text.into()).map_err(|error| Error::new(error).within(label(option)));
    call.get(option.name()).map(parse).transpose()
}

fn number<T: FromStr>(call: &Call, option: SpecOption) -> Result<Option<T>> {
    let refusal = |text| Error::new(format!("`{text}` is not a whole number")).within(label(option));
    call.get(option.name()).map(|text| text.parse().map_err(|_| refusal(text))).transpose()
}

fn duration(call: &Call, option: SpecOption) -> Result<Option<Millis>> {
    Ok(read::<scalar::Duration>(call, option)?.map(|time| time.0))
}
