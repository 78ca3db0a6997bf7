//! Follows the jobs in flight: what they show while they run, and when to ask them to stop.

use std::io;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::{Supervisor, Turn};
use crate::engine::{Live, TaskRun};
use crate::judge::stop::{self, Progress, Stop};
use crate::model::backend::BackendSpec;
use crate::model::fact::Launch;
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};
use crate::model::talk::Liveness;
use crate::runtime::Brief;
use crate::runtime::dialogue::{Dialogue, Wait};
use crate::runtime::summary::Summary;

/// How often a keeper without a lifeline is looked at. It rings when it is done, but not when it is killed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Followed {
    pub launch: Launch,
    pub live: Live,
    /// For an agent that prints events.
    pub summary: Option<Summary>,
    /// Its keeper is done. It stays here until its verdict is recorded.
    pub has_ended: bool,
    /// What its agent does nothing but wait for.
    pub wait: Option<Wait>,
    pub waiting_since: Instant,
    /// Why it is being ended, if that is for getting nowhere.
    pub stuck: Option<Fault>,
    /// It is to be stopped, so that a cap learns what it has used.
    pub must_report: bool,
    /// Its keeper's death would wake the supervisor.
    has_lifeline: bool,
    is_agent: bool,
    /// Since when it has had no more to do than exit.
    done_since: Option<Instant>,
    /// Since when a budget has wanted it stopped.
    spared_since: Option<Instant>,
    /// How many replies it had made by then.
    spared_at_turn: Option<u32>,
    stopping: bool,
    warned_of_silence: bool,
}

impl Followed {
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }
}

impl Supervisor<'_> {
    /// A notice and a person's turn run on this host, whatever their step's backend is.
    pub(super) fn backend_of(&self, job: &JobId) -> BackendSpec {
        match self.engine.task(&job.step) {
            Some(task) if !matches!(job.part, Part::Notice | Part::Attach) => task.spec.options.backend.clone(),
            Some(_) | None => BackendSpec::Local,
        }
    }

    /// Takes up what an earlier supervisor launched.
    pub(super) fn adopt_jobs(&mut self) -> io::Result<()> {
        for launch in self.engine.in_flight().values().cloned().collect::<Vec<_>>() {
            tracing::info!(job = %launch.job, "adopting");
            let lifeline = self.backend.adopt(&launch.job, &self.backend_of(&launch.job));
            // The last one may have died between adding to its stdin and telling it so.
            self.run.attempt(&launch.job).ring();
            self.follow(launch, lifeline)?;
        }
        Ok(())
    }

    pub(super) fn follow(&mut self, launch: Launch, lifeline: Option<std::fs::File>) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_keeping_awake, true) {
            runner::spawn::keep_awake(&self.environ);
        }
        let has_lifeline = lifeline.is_none_or(|lifeline| self.sleeper.follow(lifeline));
        let job = launch.job.clone();
        let task = self.engine.task(&job.step).filter(|_| job.part == Part::Work);
        let agent = task.and_then(|task| task.spec.agent());
        let mut summary = task.zip(agent).and_then(|(task, call)| {
            let brief = Brief::new(call, &launch, self.engine.directory(task));
            let (limit, sessions) = (self.plan.limits.log_size, self.run.sessions_dir(&job.step));
            Summary::new(self.engine.runtimes().get(&call.runtime)?, brief, self.run.attempt(&job), limit, sessions)
        });
        if let Some(summary) = &mut summary {
            if launch.liveness == Liveness::Live {
                summary.join_dialogue(format!("{}/{job}", self.run.id()))?;
            }
            summary.restore()?;
        }
        let followed = Followed {
            summary,
            has_ended: false,
            wait: None,
            waiting_since: Instant::now(),
            stuck: None,
            must_report: false,
            has_lifeline,
            is_agent: agent.is_some(),
            live: Live::default(),
            done_since: None,
            spared_since: None,
            spared_at_turn: None,
            stopping: false,
            warned_of_silence: false,
            launch,
        };
        self.followed.insert(job, followed);
        Ok(())
    }

    /// Judges the jobs that have ended, and catches up with the rest.
    pub(super) fn observe(&mut self, turn: &mut Turn) -> io::Result<()> {
        let at_work = self.followed.iter().filter(|(_, followed)| !followed.has_ended);
        for job in at_work.map(|(job, _)| job.clone()).collect::<Vec<_>>() {
            let remote = self.backend.remote(&job);
            let end = self.backend.end(&job)?;
            let Some(mut followed) = self.followed.remove(&job) else { continue };
            let shown = followed.live.clone();
            followed.live.remote = remote;
            if let Some(end) = end {
                self.judge(followed, end)?;
                continue;
            }
            self.refresh(&mut followed)?;
            self.converse(&mut followed)?;
            if !followed.has_lifeline {
                turn.wake_by(Some(Instant::now() + LOOK_EVERY));
            }
            // A pause starts nothing more, and a job that waits on a cluster has not started.
            let withdrawn = self.engine.is_halted()
                && followed.live.remote.is_some()
                && followed.live.last_activity_at.is_none()
                && !matches!(job.part, Part::Rebuild | Part::Verify | Part::OldTests);
            if (withdrawn || self.is_overstaying(&mut followed, turn) || self.is_stuck(&mut followed, turn)?)
                && !std::mem::replace(&mut followed.stopping, true)
            {
                self.commit()?;
                self.backend.stop(&job)?;
            }
            let has_fallen_silent = self.has_fallen_silent(&mut followed, turn);
            if has_fallen_silent {
                self.hang_up_on_gibberish(&mut followed)?;
            }
            if has_fallen_silent || followed.live != shown {
                self.publisher.touch();
            }
            self.followed.insert(job, followed);
        }
        Ok(())
    }

    fn refresh(&self, followed: &mut Followed) -> io::Result<()> {
        let (attempt, live) = (self.run.attempt(&followed.launch.job), &mut followed.live);
        if live.keeper_pid.is_none() {
            live.pid = attempt.child().map(|child| child.pid);
            let started = attempt.started();
            live.keeper_pid = live.pid.and(started.as_ref()).map(|started| started.keeper_pid);
            live.last_activity_at = started.map(|started| started.at);
        }
        let written = [attempt.stdout(), attempt.stderr()]
            .into_iter()
            .filter_map(|log| log.metadata().ok().filter(|log| log.len() > 0)?.modified().ok());
        let written = written.max().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        live.last_activity_at = live.last_activity_at.max(written.map(|since| since.as_millis() as u64));
        if let Some(summary) = &mut followed.summary {
            summary.catch_up(false, &self.secrets)?;
            summary.make_room()?;
            live.activity = Some(summary.activity());
        }
        Ok(())
    }

    fn progress(&self, followed: &Followed) -> Progress {
        let sum = followed.summary.as_ref().map(Summary::sum);
        let dialogue = followed.summary.as_ref().and_then(|summary| summary.dialogue.as_ref());
        let may_hear_more =
            |task: &TaskRun| dialogue.is_some() && task.talk.messages.len() > followed.launch.messages.len();
        let task = self.engine.task(&followed.launch.job.step);
        let has_returned = task.is_some_and(|task| task.returned.is_some() && !may_hear_more(task));
        Progress {
            is_done: has_returned
                || sum.is_some_and(|sum| sum.has_lost_event)
                || dialogue.map_or(sum.is_some_and(|sum| sum.finished), Dialogue::has_come_to_rest),
            may_be_done: sum.is_some_and(|sum| sum.may_be_done),
            is_retrying: sum.is_some_and(|sum| sum.retrying.is_some()),
            has_fallback: followed.launch.has_fallback,
        }
    }

    fn is_overstaying(&self, followed: &mut Followed, turn: &mut Turn) -> bool {
        let stop = stop::unasked(self.progress(followed));
        followed.is_agent && !followed.stopping && self.is_due(stop, &mut followed.done_since, turn)
    }

    /// `since` is when the grace began.
    fn is_due(&self, stop: Stop, since: &mut Option<Instant>, turn: &mut Turn) -> bool {
        match stop {
            Stop::No => {
                *since = None;
                false
            }
            Stop::AfterGrace => self.grace_is_over(since, turn),
            Stop::Now => true,
        }
    }

    fn grace_is_over(&self, since: &mut Option<Instant>, turn: &mut Turn) -> bool {
        let until = *since.get_or_insert_with(Instant::now) + Duration::from_millis(self.plan.limits.exit_grace);
        let over = until <= Instant::now();
        turn.wake_by((!over).then_some(until));
        over
    }

    /// True once for each long silence of an agent. This costs one wake-up, and no more after it.
    fn has_fallen_silent(&self, followed: &mut Followed, turn: &mut Turn) -> bool {
        let Some(since) = followed.live.last_activity_at.filter(|_| followed.is_agent) else { return false };
        let left = (since + self.plan.limits.attention_after).saturating_sub(runner::now());
        turn.wake_by((left > 0).then(|| Instant::now() + Duration::from_millis(left)));
        !std::mem::replace(&mut followed.warned_of_silence, left == 0) && left == 0
    }

    /// Asks a job's keeper to end it, once.
    pub(super) fn stop(&mut self, job: &JobId, turn: &mut Turn) -> io::Result<()> {
        let Some(mut followed) = self.followed.remove(job) else { return Ok(()) };
        let for_budget = (self.engine.is_halted_for_budget() || followed.must_report) && !self.engine.is_cancelled();
        let turns = followed.live.activity.as_ref().map_or(0, |activity| activity.turns);
        let mut progress = self.progress(&followed);
        // A further reply shows that the one which it was spared for was not its last.
        progress.may_be_done &= turns == *followed.spared_at_turn.get_or_insert(turns);
        let stop = stop::asked(if for_budget { Reason::Budget } else { Reason::Requested }, progress);
        let stop = if stop == Stop::Now && self.is_winding_down(&mut followed)? { Stop::AfterGrace } else { stop };
        let is_due = self.is_due(stop, &mut followed.spared_since, turn);
        let ask = is_due && !followed.has_ended && !std::mem::replace(&mut followed.stopping, true);
        self.followed.insert(job.clone(), followed);
        if ask {
            // Were the reason lost in a crash, the stopped job would just be started again. A cap would hold it back,
            // and its agent must not go on spending while a busy disk syncs.
            if !for_budget {
                self.commit()?;
            }
            self.backend.stop(job)?;
        }
        Ok(())
    }
}
