//! The arguments of `cohort pr`.

use clap::Args;

use super::Format;
use super::commits::Commits;
use super::selection::Selection;
use super::submit::Foreground;
use crate::model::Millis;
use crate::model::units::{parse_dollars, parse_duration};
use crate::model::usage::Budget;
use crate::ops::deliver::follow;

#[derive(Args)]
pub struct Pr {
    #[command(flatten)]
    pub selection: Selection,
    /// Open it as a draft, and push it even if a check or the run has failed
    #[arg(long)]
    pub draft: bool,
    /// The branch to make and push [default: cohort/ID]
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// The branch to merge into [default: the one that the work began on]
    #[arg(long, value_name = "BRANCH")]
    pub onto: Option<String>,
    #[command(flatten)]
    pub commits: Commits,
    /// Start a run that opens it, and has the agent see to failed CI jobs, comments and conflicts until it is merged
    #[arg(long)]
    pub follow: bool,
    /// Send the work back to its agent at most this many times [default: 0, or 3 with --follow]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// Pause once the agent's further work on a request has cost more than this
    #[arg(long, value_name = "USD", value_parser = parse_dollars, requires = "follow")]
    max_cost: Option<f64>,
    /// Stay attached until the request is merged or closed, or needs you
    #[arg(short, long, requires = "follow")]
    wait: bool,
    /// As --wait, but past this time print the id, leave the run going and exit 124
    #[arg(long, value_name = "DUR", value_parser = parse_duration, requires = "follow")]
    detach_after: Option<Millis>,
    /// Print no progress
    #[arg(short, long, requires = "follow")]
    quiet: bool,
    #[command(flatten)]
    pub format: Format,
}

impl Pr {
    pub fn follow_options(&self) -> follow::Options {
        follow::Options {
            draft: self.draft,
            branch: self.branch.clone(),
            onto: self.onto.clone(),
            commits: self.commits.options(),
            retries: self.retries,
            budget: Budget { max_cost: self.max_cost, max_tokens: None },
        }
    }

    pub fn foreground(&self) -> Foreground {
        Foreground { wait: self.wait, detach_after: self.detach_after, quiet: self.quiet, format: self.format }
    }
}
