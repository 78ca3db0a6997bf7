//! The command line. `docs/cli.md` and the manual page are generated from it.

mod backlog;
mod commits;
mod pr;
mod schedule;
mod selection;
mod submit;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::commits::Commits;
pub use self::pr::Pr;
pub use self::schedule::Schedule;
pub use self::selection::Selection;
pub use self::submit::{Caps, Continue, Foreground, Fork, ForkContext, Land, Recheck, Rerun, Run};
use crate::model::Millis;
use crate::model::outcome::State;
use crate::model::units::parse_duration;
use crate::ops::query::usage::By;

macro_rules! examples {
    ($($line:literal),*) => { concat!("Examples:", $("\n  ", $line),*) };
}

/// Run chains of coding agents and commands in the background.
///
/// The outcome on disk is true after any crash, finished work never runs twice, and nothing is left
/// running. An ID is a full run id, a unique prefix, or `last`.
#[derive(Parser)]
#[command(name = "cohort", version, after_help = "`cohort COMMAND --help` has its flags and more examples.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

// Deferred, so that a call builds the arguments of its own command only.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start a command, an agent or a chain, and print its id
    #[command(override_usage = "cohort run [OPTIONS] -- CMD [ARG...]\n       cohort run [OPTIONS] TARGET [TASK]", after_help = examples!(
        "cohort run -- make test", "cohort run scout 'Where is the retry logic?'", "git diff | cohort run --wait reviewer -",
        "cohort run --each TODO.md --land --verify 'make test' worker",
        "cohort run --max-cost 5 --worktree fix.chain.yaml 'Fix the flaky test'"
    ))]
    Run(Box<Run>),

    /// Show one run, or without an id what needs you and what is at work
    ///
    /// Without an id, --json prints the unfinished runs; `list --attention --json` has those that need you.
    #[command(after_help = examples!("cohort status", "cohort status k3f --json"))]
    Status {
        id: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// List runs, newest first, without changing anything
    #[command(visible_alias = "jobs", after_help = examples!("cohort list", "cohort list --state failed -n 5"))]
    List {
        /// Every run, pi-cohort's included
        #[arg(short, long)]
        all: bool,
        /// Only runs that are queued, running, paused, complete, failed or cancelled
        #[arg(long, value_name = "S", value_parser = parse_word::<State>)]
        state: Option<State>,
        /// Only runs of this project
        #[arg(long)]
        here: bool,
        /// Only runs submitted within this time, such as 12h
        #[arg(long, value_name = "DUR", value_parser = parse_duration)]
        since: Option<Millis>,
        /// Only runs that have ended with changes which are in neither the checkout nor a branch
        #[arg(long)]
        unapplied: bool,
        /// Only runs that need you: paused, asking, stuck or failed, and work that is not landed, applied or dismissed
        #[arg(long)]
        attention: bool,
        /// How many to show [default: 20]
        #[arg(short, value_name = "N")]
        n: Option<usize>,
        #[command(flatten)]
        format: Format,
    },

    /// Wait for runs to end or pause
    ///
    /// Exits 0 for complete, 1 failed, 3 paused, 4 cancelled and 124 not finished yet; for several
    /// runs, the highest. Without an id it waits for every queued and running run.
    ///
    /// With --batch it returns once none of that work can move without you, landings included. It then exits 0 if
    /// all is done, 1 if any task has failed, and otherwise 3.
    #[command(after_help = examples!("cohort wait last", "cohort wait --batch", "cohort wait --children --any --timeout 10m"))]
    Wait {
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Wait for all the work that was submitted together with this run, or with the last one
        #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last", conflicts_with_all = ["ids", "any", "children"])]
        batch: Option<String>,
        /// Return when the first has
        #[arg(long)]
        any: bool,
        /// Wait for the children of the runs, or of the caller
        #[arg(long)]
        children: bool,
        /// Give up after this long
        #[arg(long, value_name = "DUR", value_parser = parse_duration)]
        timeout: Option<Millis>,
        #[command(flatten)]
        format: Format,
    },

    /// Print a run's whole final output, and exit as `wait` does
    #[command(after_help = examples!("cohort result last", "cohort result k3f --step 2.7"))]
    Result {
        #[arg(default_value = "last")]
        id: String,
        /// A step's id or its `as` name
        #[arg(long, value_name = "S")]
        step: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Print what a run's steps printed; for agents, as a transcript
    #[command(after_help = examples!("cohort logs last --follow", "cohort logs k3f --step plan --raw"))]
    Logs {
        #[arg(default_value = "last")]
        id: String,
        /// A step's id or its `as` name
        #[arg(long, value_name = "S")]
        step: Option<String>,
        /// Go on until the run, or the step, has ended
        #[arg(short, long)]
        follow: bool,
        /// Print agents' events as they came
        #[arg(long)]
        raw: bool,
        #[command(flatten)]
        format: Format,
    },

    /// End runs and everything they started
    #[command(after_help = examples!("cohort cancel last", "cohort cancel --batch", "cohort cancel k3f p7w --keep-children"))]
    Cancel {
        #[command(flatten)]
        selection: Selection,
        /// Leave the runs that they submitted
        #[arg(long)]
        keep_children: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Let the running steps finish, and start no more
    #[command(after_help = examples!("cohort pause last"))]
    Pause(One),

    /// Accept work that needs review, or pass the gate that a run is paused at
    #[command(after_help = examples!("cohort approve k3f"))]
    Approve(One),

    /// Say no at the gate that a run is paused at
    ///
    /// With `onReject` the text goes back to that agent. Without it the run fails.
    #[command(after_help = examples!("cohort reject k3f 'Keep the old flag working'"))]
    Reject {
        id: String,
        /// The gate, if several are open [default: the first]
        #[arg(long, value_name = "S")]
        step: Option<String>,
        /// The reason, or - for stdin
        #[arg(allow_hyphen_values = true)]
        text: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Send a message to an agent at work
    ///
    /// Returns once the message is on disk. `status` shows when it is delivered.
    #[command(after_help = examples!("cohort steer last 'Leave the parser alone'", "cohort steer k3f --step 2.1 --interrupt 'Stop: wrong branch'"))]
    Steer {
        #[command(flatten)]
        said: Said,
        /// Stop what the agent is doing first
        #[arg(long)]
        interrupt: bool,
    },

    /// Give the agent of a run that has ended one more turn, in a new run
    ///
    /// It has that agent's conversation, files, tools and check.
    #[command(after_help = examples!("cohort continue last 'Nearly right; also fix the docs'", "cohort continue k3f --step fix --wait 'Add a test'"))]
    Continue(Box<Continue>),

    /// From inside a step, put a question to a person, wait, and print the answer
    #[command(after_help = examples!("version=$(cohort ask 'Which version is this release?')"))]
    Ask {
        /// The question, or - for stdin
        #[arg(allow_hyphen_values = true)]
        question: String,
        #[command(flatten)]
        format: Format,
    },

    /// Answer a run's question
    #[command(after_help = examples!("cohort answer last 'Use Postgres'"))]
    Answer(Said),

    /// Take a step's conversation over in its agent's own terminal interface
    ///
    /// An agent at work is stopped first, and carries on when you leave. For a run that has ended, what
    /// you do is saved as a new run that continues it, and that run's id is printed.
    #[command(after_help = examples!("cohort attach last", "cohort attach k3f --step fix"))]
    Attach {
        id: String,
        /// A step's id or its `as` name; without one, the agent at work, or else the last
        #[arg(long, value_name = "S")]
        step: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Carry a run on from its first unfinished step
    #[command(after_help = examples!("cohort resume last", "cohort resume --batch", "cohort resume k3f --failed --model sonnet", "cohort resume k3f --max-cost 10", "cohort resume k3f --runtime codex -m 'The tests need a database'"))]
    Resume {
        #[command(flatten)]
        selection: Selection,
        /// Look the runtimes up again, and accept them as they are now
        #[arg(long)]
        repin: bool,
        /// Also try again the steps that failed under `continueOnError`
        #[arg(long)]
        failed: bool,
        /// Start a task without the work that it waits for
        #[arg(long, conflicts_with = "batch")]
        ignore_dependencies: bool,
        /// Take this attempt of --best-of in place of the chosen one, such as 1.2
        #[arg(long, value_name = "S", conflicts_with_all = ["batch", "failed", "skip", "model", "runtime", "message"])]
        choose: Option<String>,
        /// Go on without this step; an id or an `as` name
        #[arg(long, value_name = "S")]
        skip: Vec<String>,
        /// Use this model for the unfinished agent steps
        #[arg(long, value_name = "M")]
        model: Option<String>,
        /// Use this runtime for them, in new conversations
        #[arg(long, value_name = "R")]
        runtime: Option<String>,
        /// Tell this to the agents that were cut short, or else to the next; - for stdin
        #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<String>,
        #[command(flatten)]
        caps: Caps,
        /// Raise the batch's total cap to this, and go on with the runs that it has paused
        #[arg(long, value_name = "USD", value_parser = crate::model::units::parse_dollars, conflicts_with = "ids")]
        total_cost: Option<f64>,
        #[command(flatten)]
        format: Format,
    },

    /// Run again from the definitions as they are now, reusing what holds
    ///
    /// A paused run is cancelled first.
    #[command(after_help = examples!("cohort rerun last --dry-run", "cohort rerun k3f --from review --wait"))]
    Rerun(Box<Rerun>),

    /// Check work again with no agent turn, as when its check or its set-up was wrong
    ///
    /// The project's check and set-up are taken as they are now. A run that failed its check goes on with the rest of its chain.
    #[command(after_help = examples!("cohort recheck k3f --verify 'npm test' --wait", "cohort recheck --batch"))]
    Recheck(Box<Recheck>),

    /// Start runs at set times
    ///
    /// The reconciler fires them, so `cohort cron --install` first. The chain is read at each firing.
    #[command(subcommand, after_help = examples!("cohort schedule add nightly --cron '30 2 * * *' --env ANTHROPIC_API_KEY -- --worktree lint.chain.yaml", "cohort schedule add tests --cron @hourly -- -- make test", "cohort schedule list"))]
    Schedule(Schedule),
    /// Sum the tokens and the cost of all runs, removed ones included
    #[command(after_help = examples!("cohort usage --since 30d", "cohort usage --by model --json"))]
    Usage {
        /// Only attempts that ended within this time, such as 7d
        #[arg(long, value_name = "DUR", value_parser = parse_duration)]
        since: Option<Millis>,
        /// Sum by project, model, runtime or day
        #[arg(long, value_name = "WHAT", default_value = "project", value_parser = parse_word::<By>)]
        by: By,
        #[command(flatten)]
        format: Format,
    },
    /// Serve a web page on loopback, and print its address
    ///
    /// The address has the token, which lets its holder start runs as you. Nothing depends on the page being up.
    #[cfg(feature = "web")]
    #[command(after_help = examples!("cohort serve", "ssh -tL 7341:127.0.0.1:7341 build-box cohort serve"))]
    Serve {
        /// With 0, any that is free
        #[arg(long, value_name = "N", default_value_t = 7341)]
        port: u16,
        #[command(flatten)]
        format: Format,
    },
    /// Repair stale runs, start queued ones and fire schedules
    #[command(after_help = examples!("cohort reconcile", "cohort reconcile --watch"))]
    Reconcile {
        /// Keep going, and make a pass whenever runs change
        #[arg(long, conflicts_with_all = ["dry_run", "take_over"])]
        watch: bool,
        /// With --watch, the longest time between passes [default: 3s]
        #[arg(long, value_name = "DUR", requires = "watch", value_parser = parse_duration)]
        interval: Option<Millis>,
        /// Say what would be done
        #[arg(long, conflicts_with = "take_over")]
        dry_run: bool,
        /// Supervise from here a run whose host or container is gone for good
        #[arg(long, value_name = "ID")]
        take_over: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Print a crontab line that reconciles every minute
    #[command(after_help = examples!("cohort cron --install", "cohort cron --systemd"))]
    Cron {
        /// Add it to your crontab, with a line for reboots; on macOS, install a launchd agent
        #[arg(long, conflicts_with_all = ["systemd", "launchd"])]
        install: bool,
        /// Print systemd user units instead
        #[arg(long, conflicts_with = "launchd")]
        systemd: bool,
        /// Print a launchd agent instead
        #[arg(long)]
        launchd: bool,
    },

    /// Show pools, or set a limit
    ///
    /// The pool `runs` bounds whole runs, and starts at 32. Each runtime and each model provider has
    /// a pool of its name, with no limit until one is set.
    #[command(after_help = examples!("cohort pool", "cohort pool runs 4", "cohort pool anthropic 2"))]
    Pool {
        name: Option<String>,
        /// The limit; 0 is none
        #[arg(value_name = "N")]
        limit: Option<u32>,
        #[command(flatten)]
        format: Format,
    },

    /// Start background copies of an agent's conversation, one for each instruction
    #[command(after_help = examples!("cohort fork 'Check the migrations' 'Check the API docs'", "cohort fork --from last 'Why that index?'"))]
    Fork(Box<Fork>),

    /// List the runs that a run, or the caller, has started
    #[command(after_help = examples!("cohort children", "cohort children k3f --json"))]
    Children {
        id: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Print up to 50 undelivered results and messages, and mark them delivered
    #[command(after_help = examples!("cohort wait --children; cohort inbox"))]
    Inbox {
        id: Option<String>,
        /// Print this message whole, delivered or not
        #[arg(long, value_name = "N", conflicts_with = "json")]
        message: Option<u32>,
        #[command(flatten)]
        format: Format,
    },

    /// Leave a message in a run's inbox
    #[command(after_help = examples!("cohort send k3f 'Skip the generated files'", "cohort send parent 'Half done'"))]
    Send {
        /// A run, or `parent`
        id: String,
        /// The message, or - for stdin
        #[arg(allow_hyphen_values = true)]
        text: String,
    },

    /// Give the result of the fork, or other step, that is calling
    #[command(after_help = examples!("cohort return 'All 14 migrations are reversible'", "cohort return --failed 'There is no database to test on'"))]
    Return {
        /// The job could not be done
        #[arg(long)]
        failed: bool,
        /// The result, or - for stdin
        #[arg(allow_hyphen_values = true)]
        text: String,
    },

    /// Print what steps changed in their worktrees, as a patch
    #[command(after_help = examples!("cohort diff last", "cohort diff k3f --step 2.7 --stat", "cohort diff k3f --last-turn", "cohort diff k3f m7q", "cohort diff k3f:1.1 k3f:1.2"))]
    Diff(Diff),

    /// Go through all that needs you, and accept, send back, dismiss or skip each with one key
    ///
    /// Comments on lines are written in $VISUAL or $EDITOR. If stdin is no terminal, each line of it is a key.
    #[command(after_help = examples!("cohort review", "cohort review k3f", "cohort review --json"))]
    Review {
        /// Only the work of these runs
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Bring a run's changes into your files, each step's whole or not at all
    ///
    /// Exits 1 if a step conflicts. Without --branch, nothing is staged or committed.
    #[command(after_help = examples!("cohort apply last", "cohort apply k3f --step 2.1 --step 2.4", "cohort apply k3f --branch fix-login"))]
    Apply {
        #[command(flatten)]
        steps: Steps,
        /// Commit them on a new branch instead, and touch no file [default: cohort/ID]
        #[arg(long, value_name = "NAME")]
        branch: Option<Option<String>>,
        #[command(flatten)]
        commits: Commits,
        /// Send a hook's refusal back to the run's agent, this many times
        #[arg(long, value_name = "N", requires = "branch", conflicts_with = "step")]
        retries: Option<u32>,
    },

    /// Merge runs' work onto a branch, each only if the merge passes its checks
    ///
    /// This starts a run, with a step for each ID. A step waits for its run to end. One that is left out
    /// does not stop the rest, but fails the landing. Your uncommitted changes stay as they are.
    #[command(after_help = examples!("cohort land k3f p7w --wait", "cohort land --batch", "cohort land k3f p7w --onto main --verify 'make test' --retries 2"))]
    Land(Box<Land>),
    /// Push a run's branch, and open or update its pull request with gh
    ///
    /// The commit must first pass the project's check and the work's own, in a clean worktree.
    #[command(after_help = examples!("cohort pr last", "cohort pr k3f --draft --branch fix-login", "cohort pr --batch --follow"))]
    Pr(Box<Pr>),
    /// Take a piece of work out of view, without landing it
    ///
    /// Any of its runs names it. A landing passes over it, and `gc` may then remove its runs and their changes.
    /// A run that is still at work goes on; `cohort cancel` stops it.
    #[command(after_help = examples!("cohort dismiss k3f -m 'Done by hand'", "cohort dismiss k3f --undo"))]
    Dismiss {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Say why
        #[arg(short, long, value_name = "WHY", conflicts_with = "undo")]
        message: Option<String>,
        /// Bring it back into view
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Remove runs that have ended
    ///
    /// Exits 1 if one is kept, and says why.
    #[command(after_help = examples!("cohort rm k3f p7w"))]
    Rm {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Give up changes that were not applied; a live run is still kept
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Remove old runs, and the conversations and caches that no run needs
    #[command(after_help = examples!("cohort gc", "cohort gc --older-than 1d --dry-run"))]
    Gc {
        /// Remove runs that ended at least this long ago
        #[arg(long, value_name = "DUR", default_value = "7d", value_parser = parse_duration)]
        older_than: Millis,
        /// Say what would be done
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },

    /// List the agents that can be used from here
    #[command(after_help = examples!("cohort agents"))]
    Agents(Format),

    /// List the saved chains that can be used from here
    #[command(after_help = examples!("cohort chains"))]
    Chains(Format),

    /// Validate a chain or an agent, and draw its plan
    #[command(after_help = examples!("cohort check fix.chain.yaml", "cohort check reviewer"))]
    Check {
        target: String,
        /// Print the graph for Mermaid
        #[arg(long, conflicts_with = "json")]
        mermaid: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Print a JSON Schema
    #[command(after_help = examples!("cohort schema chain > chain.schema.json"))]
    Schema { name: SchemaName },

    /// Check the runtimes, the state directory, the definitions and the runs, and show each setting's source
    ///
    /// Exits 1 if no run could be submitted, or if with --live a runtime gave no answer.
    #[command(after_help = examples!("cohort doctor", "cohort doctor --live"))]
    Doctor {
        /// Send one short prompt through each runtime, and report its login, model and version
        #[arg(long)]
        live: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Watch and control runs on a live dashboard
    #[cfg(feature = "top")]
    #[command(after_help = examples!("cohort top"))]
    Top,

    /// Print one self-contained HTML page about a run, or about a batch
    #[command(after_help = examples!("cohort report last > report.html", "cohort report --batch > night.html"))]
    Report {
        #[arg(required_unless_present = "batch")]
        id: Option<String>,
        /// All the work that was submitted together with this run, or with the last one
        #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last", conflicts_with = "id")]
        batch: Option<String>,
    },

    /// Serve the main commands as MCP tools, over stdio
    #[cfg(feature = "mcp")]
    #[command(after_help = examples!("claude mcp add cohort -- cohort mcp", "codex mcp add cohort -- cohort mcp"))]
    Mcp,

    /// Print the completion script for a shell
    #[command(after_help = examples!("cohort completions bash > ~/.local/share/bash-completion/completions/cohort"))]
    Completions { shell: clap_complete::Shell },

    /// Print a page of the manual, or list them
    #[command(after_help = examples!("cohort docs", "cohort docs chains | less"))]
    Docs { page: Option<String> },
    /// Write this project's set-up and check and try them, with a first chain and a settings file
    ///
    /// It looks for pip, uv, poetry, npm, pnpm, yarn, cargo, go, maven, gradle and make, writes .cohort/config.toml, and
    /// trusts what it writes. No file is replaced. Exits 1 if the set-up or the check fails in a new worktree.
    #[command(after_help = examples!("cohort init", "cohort init --no-trial"))]
    Init {
        /// Do not run the set-up and the check
        #[arg(long)]
        no_trial: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show the commands in this project's .cohort/config.toml, and let runs use that file
    ///
    /// The trust is for this repository, its linked worktrees too, and for the file as it is now. After a change to
    /// the file, nothing is submitted or landed here until it is trusted again.
    #[command(after_help = examples!("cohort trust", "cohort trust --revoke"))]
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print the reference of all commands, as a man page
    #[command(after_help = examples!("cohort man > ~/.local/share/man/man1/cohort.1", "cohort man | man -l -"))]
    Man {
        /// As Markdown instead of roff
        #[arg(long)]
        markdown: bool,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct One {
    pub id: String,
    #[command(flatten)]
    pub format: Format,
}

// What is said to a step. As a doc comment, this would become the help of the commands that have it.
#[derive(Args)]
pub struct Said {
    pub id: String,
    /// The text, or - for stdin
    #[arg(allow_hyphen_values = true)]
    pub text: String,
    /// A step's id or its `as` name
    #[arg(long, value_name = "S")]
    pub step: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Steps {
    pub id: String,
    /// A step's id or its `as` name; without one, the complete steps
    #[arg(long, value_name = "S")]
    pub step: Vec<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaName {
    Chain,
    Status,
    Result,
}

fn parse_word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|error| error.to_string())
}

#[derive(Args)]
pub struct Diff {
    /// A run, or RUN:STEP
    #[arg(default_value = "last")]
    pub id: String,
    /// Print what differs between the files of the two
    #[arg(conflicts_with_all = ["step", "live", "last_turn"])]
    pub other: Option<String>,
    /// A step's id or its `as` name; without one, the complete steps
    #[arg(long, value_name = "S")]
    pub step: Vec<String>,
    #[command(flatten)]
    pub format: Format,
    /// Only the files, with the lines added and removed
    #[arg(long)]
    pub stat: bool,
    /// Take in all that the steps have done so far, while they run
    #[arg(long)]
    pub live: bool,
    /// Only what the last agent of its work has changed, as after `continue`
    #[arg(long, conflicts_with_all = ["step", "live"])]
    pub last_turn: bool,
}
