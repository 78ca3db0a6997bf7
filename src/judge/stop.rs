//! When an agent is ended although nobody asked, and when one is spared although a budget did.

use crate::model::outcome::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    No,
    /// Once it has had its grace to exit by itself.
    AfterGrace,
    Now,
}

/// How far a running agent is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// It has returned its result, or its closing event has come.
    pub is_done: bool,
    /// Its last word was text and not a tool call.
    pub may_be_done: bool,
    /// It is waiting out a failure of its provider.
    pub is_retrying: bool,
    /// Another model is next in line.
    pub has_fallback: bool,
}

pub fn unasked(progress: Progress) -> Stop {
    if progress.is_done {
        Stop::AfterGrace
    } else if progress.is_retrying && progress.has_fallback {
        Stop::Now
    } else {
        Stop::No
    }
}

/// The reply that broke a budget may be the last, and then it is better finished than paid for twice.
pub fn asked(cause: Reason, progress: Progress) -> Stop {
    if cause == Reason::Budget && progress.may_be_done { Stop::AfterGrace } else { Stop::Now }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        let at_work = Progress::default();
        // Unasked, for a budget, and for a cancel.
        let table = [
            (at_work, [Stop::No, Stop::Now, Stop::Now]),
            (Progress { may_be_done: true, ..at_work }, [Stop::No, Stop::AfterGrace, Stop::Now]),
            (Progress { is_done: true, ..at_work }, [Stop::AfterGrace, Stop::Now, Stop::Now]),
            (Progress { is_retrying: true, ..at_work }, [Stop::No, Stop::Now, Stop::Now]),
            (Progress { has_fallback: true, ..at_work }, [Stop::No, Stop::Now, Stop::Now]),
            (Progress { is_retrying: true, has_fallback: true, ..at_work }, [Stop::Now, Stop::Now, Stop::Now]),
        ];
        for (progress, expected) in table {
            let found = [unasked(progress), asked(Reason::Budget, progress), asked(Reason::Requested, progress)];
            assert_eq!(found, expected, "{progress:?}");
        }
    }
}
