//! Keeps the run within its caps: publishes its agents' shares, has them report, holds new ones back, and pauses it.
//!
//! Each supervisor writes its own shares before it reads the others', so of two replies that together pass a cap, the
//! supervisor of at least one sees both. It then tells the rest.

use std::io;
use std::time::{Duration, Instant};

use super::follow::Followed;
use super::spending::{LedgerSums, UnpricedModel};
use super::tally::{Count, ScopedCap, SettingsSeen};
use super::{Supervisor, Turn};
use crate::judge::budget::{Basis, Scope, Standing};
use crate::model::fact::{Activity, Fact, Launch, Verdict};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Cap, Fault, State};
use crate::model::pin::Runtime;
use crate::model::usage::{Amount, Share, Usage};
use crate::runtime::metering::{self, Obstacle};
use crate::runtime::summary::Summary;

/// With no news, the caps are looked at this often: for a new day, new settings, or reservations that have gone.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What was last seen of the caps.
#[derive(Default)]
pub struct Caps {
    looked_at: Option<Instant>,
    revision: u64,
    shares: Vec<Share>,
    /// The shares on disk. `None` until this supervisor has replaced those of the last.
    written: Option<Vec<Share>>,
    settings: Option<SettingsSeen>,
    has_daily_cap: bool,
    counts: Vec<Count>,
    ledger: Vec<LedgerSums>,
    /// An agent waits for others to report.
    is_waiting: bool,
    has_joined_totals: bool,
}

impl Caps {
    pub fn is_any(&self) -> bool {
        !self.counts.is_empty()
    }

    /// What may still be spent under the tightest cap on cost.
    pub fn cost_left(&self) -> Option<f64> {
        self.counts.iter().filter_map(|count| count.tally.cost_left()).reduce(f64::min)
    }

    /// Whether a total cap is that tightest one.
    pub fn is_total_tightest(&self) -> bool {
        let is_it =
            |count: &Count| matches!(count.tally.scope, Scope::Total(_)) && count.tally.cost_left() == self.cost_left();
        self.counts.iter().any(is_it)
    }

    pub fn next_look(&self) -> Option<Instant> {
        let is_watching = self.is_waiting || self.has_daily_cap && !self.shares.is_empty();
        self.looked_at.filter(|_| is_watching).map(|at| at + LOOK_EVERY)
    }
}

impl Supervisor<'_> {
    /// The runtime of a job that is an agent's attempt, with its name.
    fn paid_runtime(&self, job: &JobId) -> Option<(&String, &Runtime)> {
        let agent = self.engine.task(&job.step)?.spec.agent().filter(|_| job.part == Part::Work)?;
        self.engine.runtimes().get_key_value(&agent.runtime)
    }

    /// Has what this run spends count against its total caps. A person's turn at an agent counts too.
    pub(super) fn join_totals(&mut self, launches: &[Launch]) -> io::Result<()> {
        let may_spend = launches.iter().any(|launch| matches!(launch.job.part, Part::Work | Part::Attach));
        if may_spend && !self.caps.has_joined_totals {
            self.plan.work.total_caps.iter().try_for_each(|cap| self.run.home().join_total(cap, self.run.id()))?;
            self.caps.has_joined_totals = true;
        }
        Ok(())
    }

    /// Pauses a task whose total cap is spent before it has begun. It then makes no worktree, and later starts from the
    /// files as they are by then.
    pub(super) fn hold_back_unbegun(&mut self) -> io::Result<()> {
        let has_agent = self.plan.daily_cap.is_some();
        let is_unbegun =
            || self.plan.work.first.is_none() && self.engine.tasks().all(|task| task.started_at().is_none());
        if self.plan.work.total_caps.is_empty() || !has_agent || !is_unbegun() || self.engine.is_cancelled() {
            return Ok(());
        }
        self.look(Vec::new(), true)?;
        let mut totals = self.caps.counts.iter().map(|it| &it.tally).filter(|it| matches!(it.scope, Scope::Total(_)));
        match totals.find(|tally| matches!(tally.standing(), Standing::Reached | Standing::Passed)) {
            Some(spent) => self.record(Fact::Halted(spent.fault(self.run.id()))),
            None => Ok(()),
        }
    }

    /// Leaves those of `launches` that the caps allow now. If a cap is spent or cannot be kept, a fact records that.
    pub(super) fn hold_back_for_caps(&mut self, launches: &mut Vec<Launch>) -> io::Result<()> {
        self.caps.is_waiting = false;
        if launches.iter().all(|launch| self.paid_runtime(&launch.job).is_none()) {
            return Ok(());
        }
        self.look(self.shares(), true)?;
        let with = |wanted: &[Standing]| self.caps.counts.iter().find(|it| wanted.contains(&it.tally.standing()));
        let spent = with(&[Standing::Reached, Standing::Passed]).map(|count| count.tally.fault(self.run.id()));
        let is_overbooked = with(&[Standing::Overbooked]).is_some();
        if let Some(fault) = spent.or_else(|| launches.iter().find_map(|launch| self.unknown_cost(launch, None))) {
            launches.clear();
            return self.record(Fact::Halted(fault));
        }
        if is_overbooked {
            self.caps.is_waiting = true;
            launches.retain(|launch| self.paid_runtime(&launch.job).is_none());
        }
        Ok(())
    }

    /// Looks at the caps if anything may have changed, and does what they call for.
    pub(super) fn enforce_caps(&mut self) -> io::Result<()> {
        let shares = self.shares();
        let has_agents = !shares.is_empty();
        let has_spent = shares != self.caps.shares;
        let is_told = (has_agents || self.caps.is_any() || !self.plan.ancestors.is_empty()) && self.run.take_recount();
        let is_due = self.caps.looked_at.is_none_or(|at| at.elapsed() >= LOOK_EVERY);
        if !(has_spent || is_told || is_due || self.caps.revision != self.engine.revision()) {
            return Ok(());
        }
        self.look(shares, has_agents)?;
        for share in &self.caps.shares {
            let is_called_in = self.caps.counts.iter().any(|count| count.tally.calls_in(share.reserved));
            if let Some(followed) = self.followed.get_mut(&share.job) {
                followed.must_report |= is_called_in;
            }
        }
        // What is paid for is still checked and pushed, and its merge seen. The repairs pause by themselves.
        let only_delivers = self.plan.workflow.follow().is_some() || self.plan.workflow.prepared_commits().is_some();
        let may_pause = self.engine.state() == State::Running && !self.engine.is_halted_for_budget() && !only_delivers;
        let fault = if may_pause { self.cause_to_pause() } else { None };
        let is_news = has_spent || fault.is_some() && !is_told;
        if let Some(fault) = fault {
            self.record(Fact::Halted(fault))?;
        }
        // The runs below this one take its cap from its status. Other news does not wait for that sync.
        if is_news && !has_spent && self.engine.budget().is_set() {
            self.publish_now()?;
        }
        for count in &self.caps.counts {
            if is_news && matches!(count.tally.standing(), Standing::Overbooked | Standing::Passed) {
                count.peers.iter().for_each(|peer| peer.ask_for_recount());
            }
        }
        Ok(())
    }

    /// Stops the agents whose reservations no longer fit. The engine starts them again.
    pub(super) fn call_in_reports(&mut self, turn: &mut Turn) -> io::Result<()> {
        let called_in = self.followed.iter().filter(|(_, followed)| followed.must_report);
        let jobs: Vec<JobId> = called_in.map(|(job, _)| job.clone()).collect();
        jobs.iter().try_for_each(|job| self.stop(job, turn))
    }

    /// Gives an agent's verdict what the caps are to count for usage that it never reported.
    pub(super) fn write_off(&mut self, launch: &Launch, verdict: &mut Verdict) {
        let Some((_, runtime)) = self.paid_runtime(&launch.job) else { return };
        let Some(attempt) = &mut verdict.agent else { return };
        if attempt.usage.unpriced && metering::is_free(runtime, launch.model.as_deref()) {
            attempt.usage = Usage::new(attempt.usage.tokens, Some(0.0));
        }
        if attempt.unreported > 0 && !self.present_caps(true).is_empty() {
            let estimate = self.basis(&launch.job, attempt).write_off(attempt);
            attempt.usage.estimate = self.unless_free(launch, attempt, estimate);
        }
    }

    /// The daily cap and the total ones concern only a run that `has_agents` at work or about to start.
    fn present_caps(&mut self, has_agents: bool) -> Vec<ScopedCap> {
        if has_agents && let Some(settings) = self.read_settings() {
            self.caps.settings = Some(settings);
        }
        let at_submit = self.plan.daily_cap.as_ref().and_then(|cap| cap.max_cost);
        let daily_cap = self.caps.settings.as_ref().map_or(at_submit, |settings| settings.daily_cap);
        self.caps.has_daily_cap = daily_cap.is_some();
        if has_agents { self.caps_over(daily_cap, &self.plan.work.total_caps) } else { self.caps_over(None, &[]) }
    }

    /// Writes this run's `shares`, and then adds up what counts against each cap.
    fn look(&mut self, shares: Vec<Share>, has_agents: bool) -> io::Result<()> {
        let caps = self.present_caps(has_agents);
        let to_write = if caps.is_empty() { &[] } else { &shares[..] };
        if self.plan.daily_cap.is_some() && self.caps.written.as_deref() != Some(to_write) {
            // An attempt must be in the ledger before its share is given up.
            if self.caps.written.as_ref().is_some_and(|old| !old.is_empty()) && self.has_charges_to_enter() {
                self.commit_facts()?;
            }
            self.run.write_shares(to_write)?;
            self.caps.written = Some(to_write.to_vec());
        }
        let mut ledger = std::mem::take(&mut self.caps.ledger);
        let counts = caps.into_iter().map(|cap| self.count(cap, &shares, self.caps.settings.as_ref(), &mut ledger));
        self.caps.counts = counts.collect::<io::Result<_>>()?;
        self.caps.ledger = ledger;
        self.caps.looked_at = Some(Instant::now());
        self.caps.revision = self.engine.revision();
        self.caps.shares = shares;
        Ok(())
    }

    fn cause_to_pause(&self) -> Option<Fault> {
        let agents = || self.followed.values().filter(|it| self.paid_runtime(&it.launch.job).is_some());
        let is_at_work = agents().any(|followed| !followed.has_ended);
        let mut binding =
            self.caps.counts.iter().map(|it| &it.tally).filter(|it| is_at_work || it.scope.pauses_commands());
        let passed = binding.find(|tally| tally.standing() == Standing::Passed);
        let unknown = agents().find_map(|it| self.unknown_cost(&it.launch, it.live.activity.as_ref()));
        unknown.or(passed.map(|tally| tally.fault(self.run.id())))
    }

    /// Why a cap cannot be kept for an attempt, which has no `activity` before it starts.
    fn unknown_cost(&self, launch: &Launch, activity: Option<&Activity>) -> Option<Fault> {
        let (name, runtime) = self.paid_runtime(&launch.job)?;
        let asked = launch.model.as_deref();
        self.caps.counts.iter().find_map(|count| {
            let shown = match activity {
                _ if count.tally.budget.max_cost.is_none() => None,
                Some(activity) if !activity.usage.lacks_price => None,
                Some(activity) => metering::unpriced(name, runtime, activity.model.as_deref().or(asked)),
                None => known_unpriced(count, name, runtime, asked),
            };
            let obstacle = metering::obstacle(name, runtime, asked, count.tally.budget).or(shown)?;
            let advice = obstacle.advice().map(|advice| format!("; {advice}")).unwrap_or_default();
            let error = format!("{} cannot be kept: {obstacle}{advice}", count.tally.scope.name(self.run.id()));
            Some(Fault::past_cap(Cap::UnknownCost, error))
        })
    }

    fn shares(&self) -> Vec<Share> {
        let agents = self.followed.values().filter(|followed| self.paid_runtime(&followed.launch.job).is_some());
        let share = |followed: &Followed| Share {
            job: followed.launch.job.clone(),
            used: followed.live.activity.as_ref().map(|activity| activity.usage).unwrap_or_default(),
            reserved: self.reservation(followed),
        };
        agents.map(share).collect()
    }

    fn reservation(&self, followed: &Followed) -> Amount {
        let is_settled = followed.has_ended || followed.summary.as_ref().is_some_and(Summary::polls_usage);
        // A reservation that does not fit has its agent stopped, and one that runs as written would then report nothing.
        let can_report = self.paid_runtime(&followed.launch.job).is_some_and(|(_, runtime)| runtime.flags);
        match &followed.live.activity {
            Some(attempt) if attempt.unreported > 0 && !is_settled && can_report => {
                let reserved = self.basis(&followed.launch.job, attempt).reservation(attempt.unreported);
                self.unless_free(&followed.launch, attempt, reserved)
            }
            Some(_) | None => Amount::default(),
        }
    }

    /// Of the running `attempt` of `job`, and of the earlier ones of its step.
    fn basis(&self, job: &JobId, attempt: &Activity) -> Basis {
        let jobs = self.engine.task(&job.step).into_iter().flat_map(|task| task.jobs());
        Basis::of(jobs.filter_map(|(_, verdict)| verdict?.agent.as_ref()).chain([attempt]))
    }

    fn unless_free(&self, launch: &Launch, attempt: &Activity, estimate: Amount) -> Amount {
        let mut models = [&attempt.model, &launch.model].into_iter().map(Option::as_deref);
        let runtime = self.paid_runtime(&launch.job);
        let is_free = runtime.is_some_and(|(_, runtime)| models.any(|model| metering::is_free(runtime, model)));
        if is_free { Amount { cost: 0.0, ..estimate } } else { estimate }
    }
}

/// Keeps each new attempt from paying for a reply only to find out again that its model has no price.
fn known_unpriced<'a>(count: &'a Count, name: &'a str, runtime: &Runtime, asked: Option<&str>) -> Option<Obstacle<'a>> {
    // For any other runtime the cure lies in its own settings, and only a new attempt shows whether it is there.
    if !metering::counts_tokens(runtime) || asked.is_some() && runtime.price(asked).is_some() {
        return None;
    }
    let is_asked_for = |used: &&UnpricedModel| match (asked, &used.model) {
        (None, _) => used.is_default,
        (Some(asked), Some(used)) => used == asked || used.ends_with(&format!("/{asked}")),
        (Some(_), None) => false,
    };
    let used = count.unpriced.iter().filter(|it| it.runtime == name).filter(is_asked_for);
    used.map(|it| it.model.as_deref()).find_map(|model| metering::unpriced(name, runtime, model))
}
