//! Where a moment of a run lies on its timeline.
//!
//! A long wait in which no step ran, as at a gate or in the queue, is drawn short. It would leave the bars no room.

use crate::model::Millis;

/// No wait is drawn longer than this share of the time that the steps took, or than a second.
const LONGEST_WAIT: f64 = 0.25;

/// Moments since the start, each with its distance from the left. The scale is even between two.
pub struct TimeScale {
    start: Millis,
    points: Vec<(f64, f64)>,
}

impl TimeScale {
    /// `busy` has the start and the end of each step.
    pub fn new(start: Millis, end: Millis, mut busy: Vec<(Millis, Millis)>) -> TimeScale {
        busy.sort_unstable();
        let mut waits = Vec::new();
        let mut reached = start;
        for &(from, to) in busy.iter().chain([&(end, end)]) {
            waits.push((reached, from.clamp(reached, end.max(reached))));
            reached = reached.max(to.min(end));
        }
        let idle: Millis = waits.iter().map(|(from, to)| to - from).sum();
        let longest = ((end - start).saturating_sub(idle) as f64 * LONGEST_WAIT).max(1000.0);
        let mut points = vec![(0.0, 0.0)];
        let mut saved = 0.0;
        for (from, to) in waits.into_iter().map(|(from, to)| ((from - start) as f64, (to - start) as f64)) {
            points.push((from, from - saved));
            saved += (to - from - longest).max(0.0);
            points.push((to, to - saved));
        }
        TimeScale { start, points }
    }

    fn width(&self) -> f64 {
        self.points.last().map_or(1.0, |&(_, place)| place.max(1.0))
    }

    pub fn percent(&self, at: Millis) -> f64 {
        interpolate(self.points.iter().copied(), at.saturating_sub(self.start) as f64) * 100.0 / self.width()
    }

    /// How long after the start this share of the width is.
    pub fn time_at(&self, share: f64) -> Millis {
        interpolate(self.points.iter().map(|&(time, place)| (place, time)), share * self.width()) as Millis
    }
}

fn interpolate(points: impl Iterator<Item = (f64, f64)>, at: f64) -> f64 {
    let mut last = (0.0, 0.0);
    for point in points {
        if point.0 > at {
            return last.1 + (point.1 - last.1) * (at - last.0) / (point.0 - last.0);
        }
        last = point;
    }
    last.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_at_a_gate_takes_a_fifth_of_the_timeline() {
        let (start, night) = (5000, 30_000_000);
        let scale = TimeScale::new(start, night + 4000, vec![(night, night + 4000), (start, start + 4000)]);
        assert_eq!([start, start + 4000, night, night + 4000].map(|at| scale.percent(at)), [0.0, 40.0, 60.0, 100.0]);
        assert_eq!([0.2, 1.0].map(|share| scale.time_at(share)), [2000, night + 4000 - start]);
    }
}
