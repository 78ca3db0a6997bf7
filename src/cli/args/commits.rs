//! The options of the commands that make commits.

use clap::Args;

use crate::model::hooks::CommitOptions;

#[derive(Args)]
pub struct Commits {
    /// The commit's message [default: the task and the answer]
    #[arg(short, long, value_name = "TEXT", value_parser = parse_message)]
    message: Option<String>,
    /// Do not run the repository's pre-commit, commit-msg and post-merge hooks
    #[arg(long)]
    no_hooks: bool,
}

impl Commits {
    pub fn options(&self) -> CommitOptions {
        CommitOptions { message: self.message.clone(), no_hooks: self.no_hooks }
    }
}

fn parse_message(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a commit needs a message") } else { Ok(text.to_owned()) }
}
