//! Gives up the work of a task, since its backlog no longer wants it as it was submitted.

use std::io;

use runner::crash;

use crate::model::fact::Request;
use crate::model::work::{Dismissal, Replacement};
use crate::store::RunDir;

/// Dismisses the work of `run`, and files a cancel for it unless it has ended. The caller wakes the run and the work's waiters. Doing it
/// twice changes nothing.
pub fn withdraw(run: &RunDir, why: String, replacement: Option<Replacement>) -> io::Result<()> {
    let home = run.home();
    home.update_work(&run.work_id(None), |record| {
        record.dismissal.get_or_insert(Dismissal { at: runner::now(), why: Some(why), is_withdrawn: true });
        record.replacement = replacement.or(record.replacement.take());
    })?;
    let lock = home.lock_queue()?;
    if run.cancels() == 0 && super::inspect::outcome(run).is_none() {
        crash::around("work.withdraw", || run.file_request(&lock, &Request::Cancel, None))?;
    }
    Ok(())
}
