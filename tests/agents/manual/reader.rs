//! Someone who types the commands of a page in order, and compares what they print with the page.

use std::collections::VecDeque;
use std::fs;

use serde_json::json;

use super::page::{self, Example};
use super::{output, tools};
use crate::lab::Lab;
use crate::support::Output;

/// What the scripted model does when it is asked for something in plain words.
pub struct Task {
    /// The words of the prompt by which it is known.
    pub title: &'static str,
    /// A shell script that makes the change.
    pub edit: &'static str,
    pub answer: &'static str,
}

pub struct Reader {
    pub lab: Lab,
    unread: VecDeque<Example>,
    /// Where the last block has left the shell.
    folder: String,
    /// Each phrase that the model knows, with its directives.
    phrases: Vec<(String, String)>,
    /// These are reported together, so that one run shows all that a page needs.
    differences: Vec<String>,
}

impl Reader {
    /// `cli` is the agent CLI that cohort starts.
    pub fn new(text: &str, cli: &str) -> Reader {
        let lab = Lab::new();
        tools::provide(&lab);
        // With no settings, which is how a newcomer starts, cohort takes pi.
        if cli != "pi" {
            lab.world.settings(&format!("defaultRuntime = '{cli}'\n"));
        }
        let folder = lab.world.path("project").display().to_string();
        Reader { lab, unread: page::examples(text).into(), folder, phrases: Vec::new(), differences: Vec::new() }
    }

    /// Has the model follow `directives` whenever its prompt has `phrase`.
    pub fn script_reply(&mut self, phrase: &str, directives: &str) {
        self.phrases.push((phrase.to_owned(), directives.to_owned()));
        fs::write(self.lab.world.path("phrases.json"), json!(self.phrases).to_string()).unwrap();
    }

    pub fn script_tasks(&mut self, tasks: &[Task]) {
        for task in tasks {
            let script = self.lab.world.path(&format!("edit-{}", self.phrases.len()));
            fs::write(&script, task.edit).unwrap();
            self.script_reply(task.title, &format!("BASH:sh -e {}\nSAY:{}", script.display(), task.answer));
        }
    }

    /// Runs a script of the test's own, in the folder where the reader is.
    pub fn sh(&self, script: &str) -> Output {
        self.lab.sh(&format!("cd '{}' || exit\n{script}", self.folder))
    }

    /// Runs the next block, which must start with these words and succeed. Returns what it printed.
    #[track_caller]
    pub fn run(&mut self, start: &str) -> String {
        self.run_expecting(start, 0)
    }

    #[track_caller]
    pub fn run_expecting(&mut self, start: &str, code: i32) -> String {
        let example = self.next(start);
        let script = format!("trap 'pwd > \"$WORLD/folder\"' EXIT\n{}", example.commands);
        fs::write(self.lab.world.path("block"), script).unwrap();
        let ended = self.sh(r#"TZ=UTC timeout 120 bash -e "$WORLD/block" 2>&1"#);
        let printed = ended.stdout;
        println!("{}{printed}", example.commands);
        assert_eq!(ended.code, code, "{}printed:\n{printed}", example.commands);
        self.folder = fs::read_to_string(self.lab.world.path("folder")).unwrap().trim_end().to_owned();
        if let Some(shown) = example.output.filter(|shown| !output::matches(shown, &printed)) {
            self.differences.push(format!("{}The page shows:\n{shown}It printed:\n{printed}", example.commands));
        }
        printed
    }

    /// Passes over the next block. Each of its lines must be named by how it starts.
    #[track_caller]
    pub fn skip(&mut self, starts: &[&str]) {
        let example = self.next(starts[0]);
        let lines: Vec<&str> = example.commands.lines().collect();
        let is_named =
            lines.len() == starts.len() && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
        assert!(is_named, "the test would skip more than it names:\n{}", example.commands);
        assert_eq!(example.output, None, "nothing checks the output of a block that is skipped");
    }

    #[track_caller]
    fn next(&mut self, start: &str) -> Example {
        let example = self.unread.pop_front().unwrap_or_else(|| panic!("the page ends before {start:?}"));
        assert!(example.commands.starts_with(start), "expected {start:?}, and the page has:\n{}", example.commands);
        example
    }

    /// The branch has ticked and committed exactly these tasks of `TODO.md`, and the checkout is clean.
    #[track_caller]
    pub fn assert_landed(&self, ids: &str) {
        let ticked = self.sh(r"git show main:TODO.md | sed -n 's/^- \[x\] \(T[0-9]*\).*/\1/p' | xargs").ok();
        let committed = self.sh("git log --format=%B main | sed -n 's/^Cohort-Task: TODO.md#//p' | sort | xargs").ok();
        assert_eq!(ticked, ids);
        assert_eq!(committed, ids);
        assert_eq!(self.sh("git status --short").ok(), "");
    }

    /// Every block has been run or skipped, and has printed what the page shows.
    #[track_caller]
    pub fn finish(self) {
        assert!(self.unread.is_empty(), "the test neither runs nor skips {:#?}", self.unread);
        assert!(self.differences.is_empty(), "{}", self.differences.join("\n"));
    }
}
