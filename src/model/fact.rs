//! What has happened to a run. Its state is the plan and these, and nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::announcement::Announcement;
use super::best_of::{Assessment, ChosenBy};
use super::check::OldTests;
use super::follow::FollowResult;
use super::id::{JobId, Part, RunId, StepId};
use super::land::LandingFact;
use super::outcome::{Fault, Rest};
use super::pin::{Pin, Runtime};
use super::plan::Site;
use super::secrets::Secrets;
pub use super::span::Change;
use super::start::Started;
use super::talk::{Liveness, QuestionId, Reply, Steer};
use super::task::{AgentCall, Session};
use super::usage::{Budget, Prices, Usage};
use super::work::{Concern, Ends};
use super::{Millis, is_default};

/// A line of `facts.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Millis,
    pub fact: Fact,
}

/// A release passes over a field that it does not know, and stands back from a fact that it does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Fact {
    /// The next request file was read.
    Requested(Request),
    /// The next run named by `--after` completed, or after those the baseline.
    Released,
    /// The pieces of work that the run waits for are all done, or one of them has gone on since they were.
    Dependencies {
        are_met: bool,
    },
    Started(Box<Started>),
    /// What had blocked the run has changed.
    Unblocked,
    /// This is to be delivered as a notice.
    Announced(Box<Announcement>),
    /// Since it came to rest, the run has looked whether its batch is due a digest.
    BatchChecked,
    /// The run got a slot in the pool `runs`.
    Admitted,
    /// The run has given its slot up, since it only waits for other runs.
    Parked,
    Landing(LandingFact),
    /// Something has changed that a follower waits for, so its next attempt is due.
    FollowDue,
    /// A step began to wait for a slot.
    Queued {
        step: StepId,
    },
    Expanded {
        stage: StepId,
        items: Vec<Item>,
    },
    /// A step's condition is true or false.
    Decided {
        step: StepId,
        holds: bool,
    },
    /// What each complete member of the `--best-of` group at `step` has changed.
    Assessed {
        step: StepId,
        attempts: Vec<Assessment>,
        /// Present if a rerun has taken all of them over, and so the choice too.
        #[serde(default, skip_serializing_if = "is_default")]
        chosen: Option<(StepId, ChosenBy)>,
    },
    /// A recheck leaves this attempt of `--best-of` out.
    Skipped {
        step: StepId,
    },
    /// A step's `{diff}` is on disk.
    Diffed {
        step: StepId,
    },
    /// The copy for a step's `output`, which could not be written at first, is on disk.
    Copied {
        step: StepId,
        path: Option<PathBuf>,
    },
    Reused(Box<Reuse>),
    /// A gate was passed in the run that this one repeats.
    Approved {
        step: StepId,
    },
    /// This was said at a gate in the run that this one repeats.
    Replied {
        step: StepId,
        reply: Reply,
    },
    /// A step starts from the files of another run, whose changes count as its own.
    Inherited {
        step: StepId,
        tree: ReusedTree,
    },
    /// The run was submitted so that a person could take this step's conversation over.
    Seated(Seat),
    /// A step's message, counted from 0, is in its conversation since this byte of the job's stdout.
    Delivered {
        job: JobId,
        message: u32,
        offset: u64,
    },
    /// The `cohort ask` of this question will not bring the agent its answer, so a message is to.
    Relayed(QuestionId),
    /// A step has started a fork with `--wake`.
    Awaited {
        step: StepId,
        fork: RunId,
    },
    /// These forks have ended, and `text` tells their step how.
    Woken {
        step: StepId,
        forks: Vec<RunId>,
        text: String,
    },
    Merged(Merged),
    /// The changes of these members of a group conflict, so none of them went in.
    LeftOut {
        step: StepId,
        members: Vec<StepId>,
        files: String,
    },
    Conflicted(Conflict),
    /// A step failed with no process, in a way that a retry would repeat.
    Refused {
        step: StepId,
        fault: Fault,
    },
    /// The checkout was recorded in this commit, for a step's worktrees or, for the run, its `{diff}`.
    Based {
        stage: StepId,
        commit: String,
    },
    /// The run is coming to rest, and leaves the checkout as in this commit, if it could be recorded.
    CheckoutLeft {
        commit: Option<String>,
    },
    TreeMade {
        tree: StepId,
        path: PathBuf,
        commit: String,
    },
    /// The set-up command left the tree as in `commit`, plus these untracked paths.
    TreeReady {
        tree: StepId,
        commit: String,
        excluded: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        outcome: SetupOutcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stamps: Option<Stamps>,
    },
    /// The work has changed a file that the set-up command reads, so from now on that runs again before each check.
    RebuildDue {
        tree: StepId,
    },
    /// The set-up command has run again: on the work's files, or on the git tree `old_tests`.
    TreeRebuilt {
        tree: StepId,
        excluded: Vec<String>,
        passed: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        old_tests: Option<String>,
    },
    /// A step's changes are under its ref. `doubt` is a reason not to remove the tree, until its next save.
    Saved {
        step: StepId,
        change: Option<Change>,
        doubt: Option<String>,
    },
    TreeClosed {
        tree: StepId,
        kept: Option<String>,
        /// Where what it held after a restart was put.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        salvaged: Option<String>,
    },
    Audited(Audit),
    /// The run has secrets that its plan does not know, from a resume or from a template in `env`.
    Secrets(Secrets),
    /// A keeper is about to be started.
    Launched(Launch),
    /// That keeper never started its child.
    Voided {
        job: JobId,
    },
    Judged {
        job: JobId,
        verdict: Box<Verdict>,
    },
    Repinned {
        runtime: String,
        pin: Box<Pin>,
    },
    /// The run's processes are now at this site.
    Moved {
        #[serde(flatten)]
        site: Site,
        /// The machine or the disk went down on the way.
        #[serde(default, skip_serializing_if = "is_default")]
        restarted: bool,
    },
    /// The run must pause.
    Halted(Fault),
    /// The run must fail.
    Aborted(Fault),
    /// Every process has ended.
    Rested(Rest),
}

/// What a run's changes need a person for, whatever its checks say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub ends: Ends,
    pub concerns: Vec<Concern>,
}

/// A step is complete by the work of an earlier run, whose files it has been given.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reuse {
    pub step: StepId,
    pub from: RunId,
    /// The run and the step that really did the work.
    pub origin: (RunId, StepId),
    pub verdict: Verdict,
    pub tree: Option<ReusedTree>,
    /// Present if only its attempt is taken over, and its check is to run again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recheck: Option<Recheck>,
}

/// How the check of a step had ended in the earlier run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recheck {
    /// The step was complete, so its review stands.
    Passed,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReusedTree {
    /// The commit that the tree was first made from.
    pub origin: String,
    pub changes: Vec<Change>,
    /// What its set-up did to files that were there.
    pub setup_edits: Option<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamps: Option<Stamps>,
    /// Where the work stood at the end of each run that this one continues.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handovers: Vec<String>,
}

/// The changes of these members of a group are where later steps work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Merged {
    pub step: StepId,
    pub members: Vec<StepId>,
    /// Absent for the checkout.
    pub into: Option<MergedInto>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergedInto {
    pub tree: StepId,
    /// The commit that it is first made from, in case it has not been.
    pub origin: String,
    pub changes: Vec<Change>,
}

/// The changes of these members of a group conflict, and an agent is to settle that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conflict {
    pub step: StepId,
    pub members: Vec<StepId>,
    /// A commit of the files that they were merged into.
    pub base: String,
    /// A commit of the merge, with its conflict markers.
    pub commit: String,
    pub files: Vec<String>,
}

impl Fact {
    pub fn judged(job: JobId, verdict: Verdict) -> Fact {
        Fact::Judged { job, verdict: Box::new(verdict) }
    }
}

/// The file `request-<n>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Cancel the run and its descendants.
    Cancel,
    /// Cancel the run alone.
    CancelAlone,
    Pause,
    Approve(StepId),
    Resume(Resume),
    /// A running step's own statement of its result.
    Return(Returned),
    Steer(Steer),
    /// A running step waits to be told something.
    Ask {
        step: StepId,
        text: String,
    },
    Answer {
        question: QuestionId,
        text: String,
    },
    /// `cohort ask` has printed the answer.
    Heard(QuestionId),
    Reply {
        gate: StepId,
        reply: Reply,
    },
    Attach(Seat),
    /// The file is damaged. It is counted, so that later ones are reached.
    Unreadable,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Resume {
    /// Also try again the steps that failed under `continueOnError`.
    pub failed: bool,
    pub model: Option<String>,
    pub budget: Budget,
    pub pins: BTreeMap<String, Pin>,
    /// By runtime, where the settings now have others than the run.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prices: BTreeMap<String, Prices>,
    /// Steps to go on without.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<StepId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Steer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch: Option<Box<Switch>>,
    /// Go on without the baseline, even if that has yet to pause the run.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_baseline: bool,
    /// Start without the work that the run waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_dependencies: bool,
    /// The attempt of `--best-of` that is to count in place of the chosen one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choose: Option<StepId>,
}

/// The unfinished agent steps go to another runtime.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    pub name: String,
    pub runtime: Runtime,
    /// What each call of the plan becomes, under its [`AgentCall::digest`].
    pub calls: BTreeMap<String, AgentCall>,
}

/// A `cohort attach` that waits for a step's conversation. `number` names the lock that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub step: StepId,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Returned {
    pub step: StepId,
    pub text: String,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub key: String,
    pub value: Value,
}

/// The tracked files that a set-up command edits whatever the work is, as its first run has shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamps {
    pub setup: String,
    pub files: Vec<String>,
}

/// What came of a new tree's set-up command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetupOutcome {
    /// It has made nothing of the project's own code.
    #[default]
    Installed,
    Built,
    /// It has generated tracked files anew for the work, and that was undone.
    Undone,
    /// Its step goes on all the same.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub job: JobId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Another model is next in line if this one fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_fallback: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Start,
    /// The failed check that the agent is told about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<JobId>,
    /// The step's messages that go with its prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: Vec<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub liveness: Liveness,
    /// For a check or a review, the git tree of the work's files. A worktree is put back to those afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    /// For a check of work that touches protected files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_tests: Option<Box<OldTests>>,
    /// For a person's turn, the length of the conversation's file before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_length: u64,
}

impl Launch {
    /// Whether its tree holds the old tests in place of the work's.
    pub fn is_for_old_tests(&self) -> bool {
        self.job.part == Part::OldTests || self.job.part == Part::Rebuild && self.old_tests.is_some()
    }

    pub fn plain(job: JobId) -> Launch {
        Launch {
            job,
            model: None,
            has_fallback: false,
            start: Start::Fresh,
            feedback: None,
            messages: Vec::new(),
            liveness: Liveness::default(),
            tree: None,
            old_tests: None,
            session_length: 0,
        }
    }
}

/// The conversation that an attempt happens in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Start {
    #[default]
    Fresh,
    Fork(Session),
    /// The task is already in it, and is not sent again.
    Resume(Session),
}

impl Start {
    pub fn session(&self) -> Option<&Session> {
        match self {
            Start::Fresh => None,
            Start::Fork(session) | Start::Resume(session) => Some(session),
        }
    }
}

/// The one judgement of a job. An exit code alone is not it: pi exits 0 when its provider fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Verdict {
    pub ending: Ending,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub swept: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<Output>,
    /// The middle of a log was left out.
    #[serde(skip_serializing_if = "is_default")]
    pub log_cut: bool,
    /// The copy that `output:` asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub saved_to: Option<PathBuf>,
    /// That copy could not be written, so the step is not done.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_copy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<Activity>,
    #[serde(skip_serializing_if = "is_default")]
    pub remote: Option<super::status::Remote>,
    /// When the provider said that its rate limit would pass.
    #[serde(skip_serializing_if = "is_default")]
    pub reset_at: Option<Millis>,
    /// It read nothing of its stdin.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored_input: bool,
    /// The git tree that was checked, where no job of this run did that: in a reused step.
    #[serde(skip_serializing_if = "is_default")]
    pub verified_tree: Option<String>,
    /// Why the work needs a person: the old tests fail, or its reviewer objects. Or else why a pass does not count.
    #[serde(skip_serializing_if = "is_default")]
    pub concerns: Vec<Concern>,
    /// The attempt that the reviewer of `--best-of` has named.
    #[serde(skip_serializing_if = "is_default")]
    pub choice: Option<StepId>,
    /// Present for a follower's complete attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: Option<Box<FollowResult>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Complete,
    Failed(Fault),
    /// Ended on request before it had an outcome.
    #[default]
    Stopped,
    /// Not to be tried again until a person resumes the run.
    Held(Fault),
}

impl Ending {
    /// Turns a success into this failure. Any other ending stands.
    pub fn spoil(&mut self, fault: Fault) {
        if *self == Ending::Complete {
            *self = Ending::Failed(fault);
        }
    }
}

/// Which of a job's files is its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Output {
    Stdout,
    /// Stdout with its middle missing.
    CutStdout,
    /// An agent's final answer.
    Answer,
}

/// What an agent did in one attempt, so far or in all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Activity {
    pub session: Option<Session>,
    /// The model that answered, as the CLI names it.
    pub model: Option<String>,
    pub usage: Usage,
    pub turns: u32,
    /// How many of those replies its `usage` lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreported: u32,
    /// It used a tool or gave an answer, so its conversation is worth continuing.
    pub progressed: bool,
    pub denials: Vec<String>,
    pub current_tool: Option<String>,
    pub last_output: Option<String>,
}
