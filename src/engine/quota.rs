//! How long to wait before trying again, and for a rate limit to pass.

use crate::model::Millis;

/// `first`, doubled `times` times, up to `most`.
pub(super) fn backoff(first: Millis, times: u32, most: Millis) -> Millis {
    (first << times.min(20)).min(most)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    count: u32,
    total: Millis,
}

impl Waits {
    /// When the next wait ends, if there is patience left. It does not end before `reset_at` unless that runs out.
    pub fn next(&mut self, now: Millis, reset_at: Millis, patience: Millis) -> Option<Millis> {
        let wanted = backoff(2_000, self.count, 600_000).max(reset_at.saturating_sub(now));
        let wait = wanted.min(patience.saturating_sub(self.total));
        self.count += 1;
        self.total += wait;
        (wait > 0).then_some(now + wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_counts_and_a_reset_time_is_kept_to() {
        let mut waits = Waits::default();
        let patience = 60_000;
        assert_eq!(waits.next(0, 0, patience), Some(2_000));
        assert_eq!(waits.next(1_000_000, 1_050_000, patience), Some(1_050_000));
        assert_eq!(waits.next(2_000_000, 9_000_000, patience), Some(2_008_000));
        assert_eq!(waits.next(2_008_000, 0, patience), None);
    }
}
