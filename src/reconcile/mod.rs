//! Starts a supervisor wherever one is due. Any number of callers may do so at once.
//!
//! This carries no copy of the supervisor's logic: it asks the engine whether anything is due. It
//! looks without the run's lock, and takes that only to hand it to a supervisor, who looks again.
//! So a held lock always means that someone will read the requests.

pub mod batch;
pub mod charges;
pub mod follower;
mod give_up;
mod inspect;
pub mod readiness;
pub mod site;
mod upgrade;
mod withdraw;

use std::collections::HashSet;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};

use runner::lock::Lock;
use runner::os;
use runner::spawn::{self, Role};
use runner::{crash, durable};

pub use self::inspect::{Due, Finding, closed, inspect, is_baseline_needed, is_over, outcome, was_given_up};
pub use self::upgrade::require_current_format;
pub use self::withdraw::withdraw;
use crate::model::fact::Request;
use crate::model::id::RunId;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::Plan;
use crate::queue::{Admissions, Queue};
use crate::store::program;
use crate::store::{self, Home, QueueLock, RunDir};

/// A run whose supervisors die this many times in a row before getting to work is failed.
const MOST_FAILED_STARTS: u64 = 10;

/// Does whatever [`inspect`] finds due, and returns what it found.
pub fn repair(run: &RunDir) -> io::Result<Finding> {
    let finding = repair_alone(run)?;
    if matches!(&finding, Finding::Due(due) if due.frees_slots()) {
        dispatch(run.home())?;
    }
    Ok(finding)
}

/// As [`repair`], for a caller that goes on to [`dispatch`].
pub fn repair_alone(run: &RunDir) -> io::Result<Finding> {
    let finding = inspect(run)?;
    // A command that was killed just after filing its request has told nobody.
    let is_unread = || run.has_request(1) && run.status().is_some_and(|status| run.has_request(status.requests + 1));
    if finding == Finding::Supervised && is_unread() {
        run.ring();
    }
    let Finding::Due(due) = &finding else { return Ok(finding) };
    if *due == Due::Gone {
        return if forget(run)? { Ok(finding) } else { repair_alone(run) };
    }
    if *due == Due::Poll {
        return start_poller(run).map(|()| finding);
    }
    let Some(lock) = Lock::try_take(&run.lock_file())? else { return Ok(Finding::Supervised) };
    let fault = match due {
        Due::Corrupt(cause) => Fault::new(Reason::Corrupt, cause),
        // Deaths during a step do not count: giving up would throw that step's work away.
        Due::Orphaned => return start_supervisor(run, lock).map(|()| finding),
        _ if run.failed_starts() >= MOST_FAILED_STARTS => {
            let log = store::tail(&run.log_file(), 1000);
            Fault::new(
                Reason::Supervisor,
                format!("its supervisor keeps dying as it starts; runner.log ends: {}", log.trim()),
            )
        }
        _ => {
            // The count is only a safeguard, and must not stop a repair on a full disk.
            let _ = run.set_failed_starts(run.failed_starts() + 1);
            return start_supervisor(run, lock).map(|()| finding);
        }
    };
    give_up::fail_run(run, lock, &fault)?;
    Ok(Finding::Due(Due::Corrupt(fault.error)))
}

/// Hands the run's lock to a new supervisor.
pub fn start_supervisor(run: &RunDir, lock: Lock) -> io::Result<()> {
    spawn_supervisor(run, &lock, None)
}

/// Starts the supervisor of a run that is still being built, so that it loads while the disk is
/// busy. It gets to work when the returned pipe is closed, and leaves if there is no run by then.
pub fn start_supervisor_early(run: &RunDir, lock: &Lock) -> io::Result<PipeWriter> {
    let (wait, go) = io::pipe()?;
    spawn_supervisor(&run.hidden(), lock, Some(wait.as_fd())).map(|()| go)
}

fn spawn_supervisor(run: &RunDir, lock: &Lock, wait: Option<BorrowedFd>) -> io::Result<()> {
    let log = durable::append(&run.log_file()).ok();
    let stdio = [Some(lock.as_fd()), wait, log.as_ref().map(AsFd::as_fd)];
    crash::around("reconcile.supervisor", || start_role(Role::Supervisor, run, stdio)).map(drop)
}

fn start_poller(follower: &RunDir) -> io::Result<()> {
    let Some(lock) = Lock::try_take(&follower.home().poll_lock_file())? else { return Ok(()) };
    let log = durable::append(&follower.log_file()).ok();
    let stdio = [Some(lock.as_fd()), None, log.as_ref().map(AsFd::as_fd)];
    crash::around("follow.poller", || start_role(Role::Poller, follower, stdio)).map(drop)
}

/// Starts this program for a run, so that an upgrade does not change what the new process starts in its turn.
fn start_role(role: Role, run: &RunDir, stdio: spawn::Stdio) -> io::Result<spawn::Child> {
    let arguments = run.arguments();
    if os::OWN_PROGRAM_OUTLASTS_UPGRADE {
        return spawn::own(role, &arguments, stdio);
    }
    // On a disk that is full or runs no programs, the run must go on all the same.
    program::copy(&run.home().cache())
        .and_then(|copy| spawn::own_from(&copy, role, &arguments, stdio))
        .or_else(|_| spawn::own(role, &arguments, stdio))
}

/// Drops what still names a run that is not there: a killed submit's, or a deleted one's.
fn forget(run: &RunDir) -> io::Result<bool> {
    if !run.home().exists() {
        return Ok(true);
    }
    // A submit that is still building it holds this lock.
    let lock = run.home().lock_queue()?;
    if run.exists() {
        return Ok(false);
    }
    run.home().clear_drafts(&lock)?;
    Queue::of(run.home()).evict(&lock, run.id())?;
    run.home().mark_inactive(&lock, run.id()).map(|()| true)
}

/// Admits whoever has room and wakes them. Returns the repairs that this took.
pub fn dispatch(home: &Home) -> io::Result<Vec<(RunId, Due)>> {
    let queue = Queue::of(home);
    let (mut repairs, mut tried) = (Vec::new(), HashSet::new());
    while queue.has_waiters()? {
        let admissions = queue.admit(&home.lock_queue()?)?;
        let made = wake(home, admissions);
        let freed = made.iter().any(|(id, due)| due.frees_slots() && tried.insert(id.clone()));
        repairs.extend(made);
        if !freed {
            break;
        }
    }
    Ok(repairs)
}

/// Wakes the newly admitted, and repairs the dead among the holders that others wait for.
pub fn wake(home: &Home, admissions: Admissions) -> Vec<(RunId, Due)> {
    admissions.awaiting_turns.iter().for_each(|id| home.run(id).ring());
    let admitted = admissions.admitted.into_iter().inspect(|id| home.run(id).ring());
    admitted
        .chain(admissions.blocking)
        .filter_map(|id| repair_made(repair_alone(&home.run(&id))).map(|due| (id, due)))
        .collect()
}

/// Repairs another's run in passing. Its troubles are its own, and `cohort reconcile` reports them.
pub fn repaired(run: &RunDir) -> Option<Due> {
    repair_made(repair(run))
}

fn repair_made(outcome: io::Result<Finding>) -> Option<Due> {
    match outcome {
        Ok(Finding::Due(due)) => Some(due),
        Ok(Finding::Supervised | Finding::Idle | Finding::Foreign | Finding::TooNew(_)) | Err(_) => None,
    }
}

/// Starts whatever was waiting for a run that has come to rest, in case its supervisor could not.
pub fn repair_after(run: &RunDir) -> io::Result<()> {
    let home = run.home();
    dispatch(home)?;
    wake_waiters(run)?;
    let holders = Queue::of(home).holders()?.into_iter().map(|id| home.run(&id));
    for other in holders.chain(run.family().descendants()?.into_iter().map(|(_, below)| below)) {
        repaired(&other);
    }
    Ok(())
}

/// Files a request and sees that it will be read. Returns its number.
pub fn request(run: &RunDir, request: &Request, env: Option<&[u8]>) -> io::Result<u32> {
    request_after(run, request, env, |_| Ok(()))
}

/// As [`request`], if `prepare` succeeds. Nothing is submitted and no other request is filed between the two.
pub fn request_after<E: From<io::Error>>(
    run: &RunDir,
    request: &Request,
    env: Option<&[u8]>,
    prepare: impl FnOnce(&QueueLock) -> Result<(), E>,
) -> Result<u32, E> {
    if !run.can_take(request)? {
        require_current_format(run)?;
    }
    let lock = run.home().lock_queue()?;
    prepare(&lock)?;
    let number = run.file_request(&lock, request, env)?;
    drop(lock);
    crash::around("control.ring", || run.ring());
    repair(run)?;
    Ok(number)
}

/// Wakes those who wait for a run that has come to rest, or for its piece of work.
pub fn wake_waiters(run: &RunDir) -> io::Result<()> {
    run.waiters()?.iter().for_each(|id| wake_up(&run.home().run(id)));
    wake_work_waiters(run.home(), &run.work_id(run.status().as_ref()))
}

/// Wakes those who wait for a piece of work that has changed.
pub fn wake_work_waiters(home: &Home, work: &RunId) -> io::Result<()> {
    for waiter in home.work_waiters(work)? {
        crash::around("work.wake", || wake_up(&waiter));
    }
    Ok(())
}

pub fn wake_up(run: &RunDir) {
    run.ring();
    repaired(run);
}

/// Takes an ended run off the active list, unless a request has come that was not read. A run in a worktree
/// stays in view through its work's mark.
pub fn retire(run: &RunDir, plan: Option<&Plan>, requests_read: u32) -> io::Result<()> {
    run.home().history().sync()?;
    let lock = run.home().lock_queue()?;
    if let Some(plan) = plan.filter(|plan| plan.workflow.has_trees()) {
        run.home().mark_open(&lock, plan.work_id())?;
    }
    run.delete_orphaned_env(&lock)?;
    if run.has_request(requests_read + 1) { Ok(()) } else { run.home().mark_inactive(&lock, run.id()) }
}
