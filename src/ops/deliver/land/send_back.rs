//! The process in which a landing sends work back to its agent. It may be killed anywhere and begun again.

use std::path::PathBuf;

use crate::engine::Engine;
use crate::engine::landing::LandStage;
use crate::model::error::{Error, Result};
use crate::model::id::{JobId, RunId};
use crate::model::land::{FeedbackCause, Rejection};
use crate::model::text;
use crate::ops::deliver::conflict;
use crate::ops::submit::continuation;
use crate::ops::{Context, control};
use crate::store::{self};

/// How much of the end of each of a failed check's logs its agent is shown.
const LOG_SHOWN: u64 = 8 << 10;
const IF_NOT_THE_FILES: &str = "If the cause is not in these files, as with a download that failed, change nothing. ";

/// Does the work of the step that is calling. Returns the run in which the agent tries again.
pub fn perform(context: &Context) -> Result<RunId> {
    let outcome = submit_repair(context);
    if let Err(error) = &outcome {
        control::give_result(context, error.message.clone(), true)?;
    }
    outcome
}

fn submit_repair(context: &Context) -> Result<RunId> {
    let misplaced = || Error::new("this subcommand is for cohort's own use");
    let Some((landing, Some(step))) = context.own_run() else { return Err(misplaced()) };
    if let Some(repair) = landing.family().child_of(&step)? {
        return Ok(repair.id().clone());
    }
    let engine = landing.load()?;
    let task = step.split().and_then(|(parent, _)| engine.task(&parent)).ok_or_else(misplaced)?;
    let (land, progress) = task.spec.land().zip(task.land.as_deref()).ok_or_else(misplaced)?;
    let (LandStage::SendingBack(rejection), Some(candidate)) = (&progress.stage, &progress.candidate) else {
        return Err(misplaced());
    };
    let feedback = rejection.feedback.as_ref().ok_or_else(misplaced)?;
    let is_merged = land.prepared.is_none();
    let files = match is_merged {
        true => format!("The files here are now the branch {} with your change merged in", land.onto),
        false => "The files here are now your change without any that the user had not committed".to_owned(),
    };
    let printed = |job| store::printed_by(&landing.attempt(job), LOG_SHOWN, engine.secrets());
    let text = match &feedback.cause {
        FeedbackCause::Conflict => of_conflict(&land.onto, rejection),
        FeedbackCause::Dropped => of_dropped(&land.onto, rejection),
        FeedbackCause::Check(job) => of_check(&files, &engine, job, &printed(job)) + &of_ignored(&candidate.ignored),
        FeedbackCause::PreCommit(job) => of_pre_commit(&files, &printed(job)),
        FeedbackCause::CommitMessage(job) => of_message(&candidate.message, &printed(job)),
    };
    let repair = continuation::repair(context, &context.home.run(&candidate.run), text, feedback, is_merged)?;
    Ok(repair.run.id().clone())
}

fn listed(rejection: &Rejection) -> String {
    rejection.concern.files.iter().map(|file| format!("\n- {file}")).collect()
}

fn of_conflict(onto: &str, rejection: &Rejection) -> String {
    format!(
        "Your change could not be landed: it conflicts with what the branch {onto} has got meanwhile. The files here \
         are now that branch with your change merged in. {}",
        conflict::instructions(&listed(rejection))
    )
}

fn of_dropped(onto: &str, rejection: &Rejection) -> String {
    format!(
        "Your change could not be landed: the branch {onto} has changed the same files meanwhile, and a merge driver \
         kept only its side. The files here are now that branch with the rest of your change merged in. Make your \
         change to these again, keeping what the branch's changes meant.\n{}",
        listed(rejection)
    )
}

fn of_pre_commit(files: &str, printed: &str) -> String {
    format!(
        "Your change could not be landed: the repository's pre-commit hook refused it. {files}. Fix what the hook \
         objects to. Changing the hook does not help, since it runs as it was before your change. It printed:\n\n\
         {printed}"
    )
}

fn of_message(message: &str, printed: &str) -> String {
    let quoted: String = message.lines().map(|line| format!("> {line}\n")).collect();
    format!(
        "Your change could not be landed: the repository's commit-msg hook refused this commit message.\n\n{quoted}\n\
         Change no file. Answer with a new commit message for your whole change, and with nothing else: your answer \
         is used as it is. The hook printed:\n\n{printed}"
    )
}

fn of_ignored(files: &[PathBuf]) -> String {
    if files.is_empty() {
        return String::new();
    }
    format!(
        "\n\nGit ignores {}, which you wrote. They are here, and the check ran without them. If your change needs \
         one, mend the ignore rule or add it with `git add --force`.",
        text::paths(files)
    )
}

fn of_check(files: &str, engine: &Engine, job: &JobId, printed: &str) -> String {
    let task = engine.task(&job.step);
    let script = task.map(|task| task.spec.title()).unwrap_or_default();
    let cause = task.and_then(|task| task.fault()).map(|fault| fault.error.as_str()).unwrap_or_default();
    let (role, proviso) = if engine.is_setup_job(job) { ("set-up", IF_NOT_THE_FILES) } else { ("check", "") };
    engine.secrets().hide(&format!(
        "Your change could not be landed. {files}, and \
         there the {role} `{script}` failed: {cause}. Fix the cause, keeping what the branch's other changes meant. \
         {proviso}It printed:\n\n{printed}"
    ))
}
