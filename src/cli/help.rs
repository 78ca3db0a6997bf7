//! Reads the command line, and helps whoever does not know the commands yet.

use std::fmt::Write;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use super::args::{Cli, Command};

/// Each job, the common ones first: its commands, and an example.
const JOBS: [(&str, &str, &str); 9] = [
    ("Start work", "run init trust schedule", "cohort run --worktree worker 'Add a --verbose flag'"),
    ("See how it goes", "status list logs wait result top serve report usage", "cohort logs --follow"),
    ("Take the work", "review diff land apply pr dismiss", "cohort land last --wait"),
    ("Talk to an agent", "steer continue answer approve reject attach", "cohort continue last 'Also fix the docs'"),
    ("Stop and go on", "cancel pause resume rerun recheck", "cohort resume last"),
    ("Write chains", "chains agents check schema", "cohort check review"),
    ("From inside a step", "fork return ask children inbox send", "cohort fork --wake 'Check the migrations'"),
    ("Look after it", "doctor cron reconcile pool rm gc", "cohort cron --install"),
    ("Read and connect", "docs man completions mcp", "cohort docs chains"),
];

/// Other tools' words for a command.
const OTHER_WORDS: [(&str, &str); 6] = [
    ("cancel", "stop kill abort"),
    ("run", "start submit add exec"),
    ("list", "ls ps"),
    ("rm", "remove delete"),
    ("gc", "clean prune"),
    ("land", "merge"),
];

/// Exits, as clap does, if there is help to print or the line is wrong.
pub fn parse() -> Command {
    let mut error = match Cli::try_parse() {
        Ok(cli) => return cli.command,
        Err(error) => error,
    };
    match (error.kind(), error.get(ContextKind::InvalidSubcommand)) {
        // The list takes time to make, so only a call for help does that.
        (ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, _) => {
            error = grouped(Cli::command()).try_get_matches().err().unwrap_or(error);
        }
        (ErrorKind::InvalidSubcommand, Some(ContextValue::String(typed)))
            if std::env::args_os().nth(1).is_some_and(|first| first == **typed) =>
        {
            if let Some((meant, _)) = OTHER_WORDS.iter().find(|(_, words)| words.split(' ').any(|word| word == typed)) {
                error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(vec![(*meant).into()]));
            }
        }
        _ => {}
    }
    error.exit()
}

/// Has the top-level help list the commands by job.
pub fn grouped(root: clap::Command) -> clap::Command {
    let (heading, mut list) = (*root.get_styles().get_header(), String::new());
    for (job, names, example) in JOBS {
        let _ = writeln!(list, "{heading}{job}:{heading:#}  {example}");
        for command in names.split(' ').filter_map(|name| root.find_subcommand(name)) {
            let _ = writeln!(list, "  {:13}{}", command.get_name(), command.get_about().unwrap_or_default());
        }
        list.push('\n');
    }
    root.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{{options}}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_one_job_and_its_own_example() {
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        for command in root.get_subcommands() {
            let name = command.get_name();
            assert_eq!(
                JOBS.iter().flat_map(|(_, names, _)| names.split(' ')).filter(|it| *it == name).count(),
                1,
                "{name}"
            );
            assert!(command.get_after_help().is_some(), "{name}");
        }
        JOBS.iter().for_each(|(.., example)| {
            assert!(Cli::try_parse_from(shlex::split(example).unwrap()).is_ok(), "{example}")
        });
    }
}
