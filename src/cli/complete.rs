//! Completions. The shell's script calls this program back, so they know the runs, agents and chains.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory};
use clap_complete::engine::{ArgValueCompleter, CompletionCandidate, PathCompleter, ValueCompleter};
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, Shell};

use super::args::Cli;
use super::manual::PAGES;
use crate::model::error::Result;
use crate::model::text;
use crate::ops::Context;
use crate::ops::query::{definitions, status};
use crate::runtime::CLIS;

const VARIABLE: &str = "COHORT_COMPLETE";
/// Only this many of the newest runs are looked through.
const NEWEST: usize = 200;

pub fn script(shell: Shell, out: &mut dyn Write) -> io::Result<()> {
    let (name, shells) = (shell.to_string(), Shells::builtins());
    let shell =
        shells.completer(&name).ok_or_else(|| io::Error::other(format!("there are no completions for {name}")))?;
    shell.write_registration(VARIABLE, "cohort", "cohort", "cohort", out)
}

/// Answers and exits, if it is a shell's script that calls.
pub fn answer(context: fn() -> Result<Context>) {
    let command = move || {
        let mut root = Cli::command();
        root.build();
        root.mut_subcommands(|command| teach(command, context))
    };
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}

/// Names, each with what it is.
type Source = fn(&Context) -> Result<Vec<(String, String)>>;

fn teach(command: Command, context: fn() -> Result<Context>) -> Command {
    let name = command.get_name().to_owned();
    let teach_argument = |argument: Arg| {
        let (source, takes_files): (Source, bool) = match (name.as_str(), argument.get_id().as_str()) {
            (_, "id" | "ids" | "batch" | "after" | "take_over") | ("fork", "from") => (runs, false),
            (_, "target" | "chain") => (targets, true),
            ("rm" | "pause" | "resume" | "run", "name") => (schedules, false),
            (_, "runtime") => (runtimes, false),
            ("docs", "page") => (|_| Ok(PAGES.map(|(name, _)| (name.into(), String::new())).into()), false),
            _ => return argument,
        };
        argument.add(ArgValueCompleter::new(move |typed: &OsStr| {
            let mut all = candidates(
                context().and_then(|context| source(&context)).unwrap_or_default(),
                &typed.to_string_lossy(),
            );
            all.extend(takes_files.then(|| PathCompleter::file().complete(typed)).into_iter().flatten());
            all
        }))
    };
    // An alias would be offered in place of its command.
    command.visible_alias(None).mut_args(teach_argument).mut_subcommands(|inner| teach(inner, context))
}

/// In a list such as `scout,pl`, it is the last name that is completed.
fn candidates(names: Vec<(String, String)>, typed: &str) -> Vec<CompletionCandidate> {
    let (before, start) = typed.split_at(typed.rfind(',').map_or(0, |comma| comma + 1));
    // A project chooses these names, and a shell would put one on the line unquoted.
    let is_plain = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let fitting = names.into_iter().filter(|(name, _)| name.starts_with(start) && is_plain(name));
    let candidate = |(name, what): (String, String)| {
        CompletionCandidate::new(format!("{before}{name}")).help(Some(text::printable(&text::gist(&what, 60)).into()))
    };
    fitting.map(candidate).collect()
}

fn runs(context: &Context) -> Result<Vec<(String, String)>> {
    let statuses = status::newest(context)?.take(NEWEST).filter_map(|run| run.skim_status(|_| false));
    let described = statuses
        .map(|it| (it.run_id.to_string(), format!("{}: {}", it.state, it.task.as_deref().unwrap_or(it.title()))));
    Ok([("last".into(), "the newest run of this project".into())].into_iter().chain(described).collect())
}

fn targets(context: &Context) -> Result<Vec<(String, String)>> {
    let agents = definitions::agents(context)?.usable.into_iter().map(|agent| (agent.name, agent.description));
    Ok(agents
        .chain(definitions::chains(context)?.usable.into_iter().map(|chain| (chain.name, chain.description)))
        .collect())
}

fn schedules(context: &Context) -> Result<Vec<(String, String)>> {
    Ok(context.home.schedules().names()?.into_iter().map(|name| (name, String::new())).collect())
}

fn runtimes(context: &Context) -> Result<Vec<(String, String)>> {
    let mut names: BTreeSet<String> = context.settings()?.runtimes.into_keys().collect();
    names.extend(CLIS.map(|cli| cli.name().to_owned()));
    Ok(names.into_iter().map(|name| (name, String::new())).collect())
}
