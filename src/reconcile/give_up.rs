//! Fails a run that no supervisor can carry on. Its plan and facts are left as they are.

use std::io;
use std::time::Duration;

use runner::attempt::Remains;
use runner::lock::Lock;

use crate::model::limits::Limits;
use crate::model::outcome::{Fault, State, StepState};
use crate::model::result::RunResult;
use crate::model::status::{Cause, Status};
use crate::queue::Queue;
use crate::store::RunDir;

pub fn fail_run(run: &RunDir, lock: Lock, fault: &Fault) -> io::Result<()> {
    end_processes(run);
    // Its last supervisor may have died between a verdict and the ledger. `rm` tries again.
    if let Ok(engine) = run.load() {
        let _ = super::charges::enter(run, &engine);
    }
    let requests = run.requests_filed();
    run.preserve_corrupt();
    let mut status = run.status().unwrap_or_else(|| Status::bare(run.id().clone(), State::Failed, runner::now()));
    (status.requests, status.pid, status.waiting_for, status.last_update) = (requests, None, None, runner::now());
    status.ended_at.get_or_insert(status.last_update);
    match run.result() {
        // It ended before the damage was done, and that outcome is still true.
        Some(result) => {
            status.cause = Cause { reason: result.reason, error: result.error, ..Cause::default() };
            status.steps = result.results.into_iter().map(|result| result.step).collect();
            (status.state, status.cwd, status.totals, status.runtimes) =
                (result.state, result.cwd, result.totals, result.runtimes);
        }
        None => {
            (status.state, status.cause) = (State::Failed, Some(fault.clone()).into());
            for step in &mut status.steps {
                (step.pid, step.keeper_pid, step.waiting_for) = (None, None, None);
                match step.status {
                    StepState::Running | StepState::Paused => {
                        (step.status, step.cause) = (StepState::Failed, Some(fault.clone()).into())
                    }
                    StepState::Pending | StepState::Queued => step.status = StepState::Skipped,
                    StepState::Complete | StepState::Failed | StepState::Cancelled | StepState::Skipped => {}
                }
            }
            run.write_result(&RunResult::of(&status))?;
        }
    }
    run.delete_env(requests)?;
    run.write_status(&status)?;
    Queue::of(run.home()).evict(&run.home().lock_queue()?, run.id())?;
    super::wake_waiters(run)?;
    super::retire(run, run.plan().ok().as_ref(), requests)?;
    drop(lock);
    if run.has_request(requests + 1) { super::repair_alone(run).map(drop) } else { Ok(()) }
}

fn end_processes(run: &RunDir) {
    let attempts = run.attempts_on_disk();
    for attempt in attempts.iter().filter(|attempt| matches!(attempt.remains(), Ok(Remains::Lost | Remains::Void))) {
        attempt.stop();
        if attempt.started().is_some() {
            let _ = attempt.stop_from_afar();
        }
    }
    for attempt in &attempts {
        let _ = attempt.wait_for_keeper();
        if matches!(attempt.remains(), Ok(Remains::Lost)) {
            attempt.end_survivors(Duration::from_millis(Limits::default().stop_grace));
        }
    }
}
