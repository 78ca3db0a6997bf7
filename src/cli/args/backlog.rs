//! The arguments of `cohort run` that are for a backlog, and for work that lands by itself.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::model::backlog::Split;
use crate::model::units::parse_dollars;

const HEADING: &str = "Backlogs";

// As a doc comment, this would become the help of `run`.
#[derive(Args)]
pub struct Backlog {
    /// Start a run for each open task of a checklist, a tracker's file, a folder or a list; - for stdin
    #[arg(long, value_name = "SOURCE", group = "source", conflicts_with = "task_file", help_heading = HEADING)]
    pub each: Option<PathBuf>,
    /// Start a run for each open GitHub issue that this search finds, such as label:agent
    #[arg(long, value_name = "QUERY", group = "source", allow_hyphen_values = true, conflicts_with = "task_file", help_heading = HEADING)]
    pub issues: Option<String>,
    /// Make a task of each line, or of the open boxes under each heading
    #[arg(long, requires = "source", help_heading = HEADING)]
    pub by: Option<By>,
    /// Have each task wait for the one before it
    #[arg(long, requires = "source", help_heading = HEADING)]
    pub in_order: bool,
    /// Start only these tasks, also if they were dismissed
    #[arg(long, value_name = "ID,…", value_delimiter = ',', requires = "source", help_heading = HEADING)]
    pub only: Vec<String>,
    /// Start at most this many tasks
    #[arg(long, value_name = "N", requires = "source", help_heading = HEADING)]
    pub limit: Option<usize>,
    /// Start the tasks without first trying the project's set-up and check on the starting files
    #[arg(long, help_heading = HEADING)]
    pub no_baseline: bool,
    /// Land each piece of work once it is verified, and tick its task; implies --worktree
    #[arg(long, group = "delivery", help_heading = HEADING)]
    pub land: bool,
    /// Open and follow a pull request for each piece of work once it is verified; implies --worktree
    #[arg(long, group = "delivery", help_heading = HEADING)]
    pub pr: bool,
    /// The branch to land on, which is made if it is missing, or the base of the requests [default: the current one]
    #[arg(long, value_name = "BRANCH", requires = "delivery", help_heading = HEADING)]
    pub onto: Option<String>,
    /// Pause once all the runs together have cost more than this
    #[arg(long, value_name = "USD", value_parser = parse_dollars, help_heading = HEADING)]
    pub total_cost: Option<f64>,
    /// Run this when a task has landed or is merged, with $COHORT_TASK_ID and $COHORT_COMMIT
    #[arg(long, value_name = "SHELL", help_heading = HEADING)]
    pub on_landed: Option<String>,
    /// Run this when none of the work can go on without you, with a digest on stdin
    #[arg(long, value_name = "SHELL", help_heading = HEADING)]
    pub notify_batch: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum By {
    Line,
    Section,
}

impl From<By> for Split {
    fn from(by: By) -> Split {
        match by {
            By::Line => Split::Line,
            By::Section => Split::Section,
        }
    }
}
