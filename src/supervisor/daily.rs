//! Pauses the run's agents once all runs together have reached the daily cap of the settings.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::{Supervisor, Turn};
use crate::model::fact::Fact;
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Cap, Fault};
use crate::model::usage::DailyCap;
use crate::model::{Millis, units};
use crate::queue::Queue;
use crate::reconcile::charges;
use crate::runtime;
use crate::settings::Settings;

/// While an agent is at work, the settings and the other runs are read at most this often.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What was last seen of the cap and of the other runs.
pub struct Day {
    seen_at: Instant,
    cap: Option<f64>,
    start: Millis,
    others: f64,
}

impl Supervisor<'_> {
    fn is_paid(&self, job: &JobId) -> bool {
        job.part == Part::Work && self.engine.task(&job.step).is_some_and(|task| task.spec.agent().is_some())
    }

    /// Returns false if `job` may not start, which a fact records.
    pub(super) fn fits_daily_cap(&mut self, job: &JobId) -> io::Result<bool> {
        if !self.is_paid(job) {
            return Ok(true);
        }
        self.look_at_day()?;
        self.halt_if(|left| left <= 0.0).map(|halted| !halted)
    }

    pub(super) fn enforce_daily_cap(&mut self, turn: &mut Turn) -> io::Result<()> {
        let at_work = self.followed.iter().any(|(job, followed)| !followed.has_ended && self.is_paid(job));
        if !at_work || self.engine.is_halted_for_budget() {
            return Ok(());
        }
        match &self.day {
            Some(day) if day.seen_at.elapsed() < LOOK_EVERY => turn.wake_by(day.cap.map(|_| day.seen_at + LOOK_EVERY)),
            Some(_) | None => self.look_at_day()?,
        }
        self.halt_if(|left| left < 0.0).map(drop)
    }

    /// What may still be spent today.
    pub(super) fn left_today(&self) -> Option<f64> {
        let day = self.day.as_ref()?;
        let judged = self.engine.charges().iter().rev().take_while(|charge| charge.at >= day.start);
        let running = self.followed.values().flat_map(|followed| &followed.live.activity).map(|it| it.usage);
        let own: f64 = judged.map(|charge| charge.usage).chain(running).map(|usage| usage.known_cost).sum();
        Some(day.cap? - day.others - own)
    }

    fn halt_if(&mut self, is_reached: fn(f64) -> bool) -> io::Result<bool> {
        let left = self.left_today().filter(|&left| is_reached(left));
        let Some((left, cap)) = left.zip(self.day.as_ref().and_then(|day| day.cap)) else { return Ok(false) };
        let error =
            format!("all runs have spent {} today, and {} is ${cap}", units::cost(Some(cap - left)), DailyCap::NAME);
        self.record(Fact::Halted(Fault::past_cap(Cap::Daily, error)))?;
        // The others go by this run's status.
        self.publish_now()?;
        Queue::of(self.run.home()).holders()?.iter().for_each(|id| self.run.home().run(id).ring());
        Ok(true)
    }

    fn look_at_day(&mut self) -> io::Result<()> {
        let Some(rule) = &self.plan.daily_cap else { return Ok(()) };
        let cap = match Settings::load(&rule.settings) {
            Ok(settings) => settings.daily_max_cost.map(|dollars| dollars.0),
            Err(_) => self.day.as_ref().map_or(rule.max_cost, |day| day.cap),
        };
        let mut day = Day { seen_at: Instant::now(), cap, start: Millis::MAX, others: 0.0 };
        if cap.is_some() {
            day.start = units::day_of(runner::now(), &runtime::time_zone(runtime::variable(&self.environ, "TZ"))).start;
            day.others = self.spent_by_others(day.start)?;
        }
        self.day = Some(day);
        Ok(())
    }

    fn spent_by_others(&self, since: Millis) -> io::Result<f64> {
        let (home, own) = (self.run.home(), self.run.id());
        let mut costs = HashMap::new();
        // Statuses are read first, since an attempt is in the ledger before its status shows that it has ended.
        for id in Queue::of(home).holders()?.iter().filter(|&id| id != own) {
            for charge in charges::brief_status(&home.run(id)).iter().flat_map(charges::in_flight) {
                costs.insert(format!("{id}/{}", charge.job), charge.usage.known_cost);
            }
        }
        home.ledger().read(since, |item| {
            if item.run != own.as_str() {
                costs.insert(format!("{}/{}", item.run, item.job), item.usage.known_cost);
            }
        })?;
        Ok(costs.values().sum())
    }
}
