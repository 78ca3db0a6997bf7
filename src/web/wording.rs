//! Words a hint as the pages' buttons and fields.

use super::forms::start as start_form;
use crate::model::error::Error;
use crate::model::hint::{CommandLine, Face, Verb};
use crate::model::option::SpecOption;

pub struct Buttons;

/// An error, with the field for each flag that its cause names. What is in backticks is a command, or the user's own text.
pub fn error(error: &Error) -> String {
    let worded = error.word(&Buttons);
    let parts = worded.split('`').enumerate();
    let parts = parts
        .map(|(index, part)| if index % 2 == 0 { part.split(' ').map(field_for).collect() } else { vec![part.into()] });
    parts.map(|words: Vec<String>| words.join(" ")).collect::<Vec<_>>().join("`")
}

fn field_for(word: &str) -> String {
    let flag = word.trim_end_matches([',', ';', ':', '.']);
    match SpecOption::ALL.iter().find(|option| flag.strip_prefix("--") == Some(option.name())) {
        Some(&option) => Buttons.option(option, None) + &word[flag.len()..],
        None => word.into(),
    }
}

impl Face for Buttons {
    fn command(&self, verb: Verb, subject: Option<&str>) -> String {
        let run = subject.map_or("the run".into(), |id| format!("the run {id}"));
        let button = match verb {
            Verb::Answer => "Answer",
            Verb::Apply => "Apply",
            Verb::Dismiss => "Dismiss",
            Verb::Restore => "Restore",
            Verb::Approve => "Approve",
            Verb::Cancel => "Cancel",
            Verb::Continue => "Continue",
            Verb::Pause => "Pause",
            Verb::Recheck => "Recheck",
            Verb::Reject => "Reject",
            Verb::Rerun => "Rerun",
            Verb::Resume | Verb::ResumeFailed | Verb::ResumeWithMessage => "Resume",
            Verb::Steer => "Steer",
            Verb::RerunFrom => return "“A step to run again in any case”".into(),
            Verb::RerunReusing => return "“Reuse the steps that may be stale”".into(),
            Verb::FireSchedule => return "“Fire” on the Schedules page".into(),
            Verb::RemoveSchedule => return "“Remove” on the Schedules page".into(),
            Verb::Chains => return "the Start page".into(),
            Verb::List => return "the Runs page".into(),
            Verb::Result | Verb::Status => return format!("the page of {run}"),
            Verb::Wait => return format!("wait for {run}"),
            Verb::RemoveByForce | Verb::Docs | Verb::Fork | Verb::ForkFrom | Verb::Remove | Verb::Trust => {
                return format!("{} in a terminal", CommandLine.command(verb, subject));
            }
        };
        format!("“{button}” on the page of {run}")
    }

    fn option(&self, option: SpecOption, value: Option<&str>) -> String {
        let label = start_form::label(option);
        match value {
            Some(value) => format!("“{value}” as “{label}”"),
            None => format!("“{label}”"),
        }
    }

    fn input(&self, name: &str) -> String {
        format!("the field “{name}”")
    }

    fn step(&self) -> &'static str {
        "“Step”"
    }

    fn interrupt(&self) -> &'static str {
        "“Stop what it is doing first”"
    }

    fn as_command(&self, target: &str) -> String {
        format!("a command is started from a terminal: cohort run -- {target}")
    }

    fn in_shell(&self, line: &str) -> String {
        CommandLine.in_shell(line)
    }
}
