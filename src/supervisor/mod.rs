//! The supervisor: ask the engine what the facts call for, do it, record it.
//!
//! It holds the run's lock, and so is the only writer of the facts, the status and the result. It
//! keeps nothing that it could not find again, so it may be killed between any two lines.

mod after_check;
mod agent;
mod announcements;
mod assess;
mod audit;
mod baseline;
mod budget;
mod checked_tree;
mod chores;
pub mod confine;
mod copy;
mod data;
mod denials;
mod digest;
mod ended;
mod events;
mod follow;
mod forks;
mod ignored;
mod landing;
mod launch;
mod merging;
mod notices;
mod old_tests;
mod orders;
mod poller;
mod prompt;
mod publish;
mod read_only;
mod rebuild;
mod redirect;
mod relocate;
mod review;
mod sleep;
mod slots;
mod spending;
mod start;
mod stuck;
mod survey;
mod talk;
mod tally;
mod task_at_start;
mod task_change;
mod tree_ops;
mod trees;
mod turns;
mod variables;
mod waits;
mod watchdogs;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use runner::environ::{self, Environ};
use runner::lock::Lock;
use runner::resources::Resources;
use runner::{durable, overflow, resources};
use tracing::{error, info, warn};

pub use self::poller::poll;
pub use self::watchdogs::{keep_watch, repair};

use self::budget::Caps;
use self::checked_tree::CheckedTrees;
use self::chores::{Chores, Subject};
use self::follow::Followed;
use self::landing::LandingLock;
use self::publish::Publisher;
use self::sleep::Sleeper;
use self::slots::Slots;
use self::survey::SurveyStage;
use self::tree_ops::GitLock;
use self::watchdogs::Watchdogs;
use crate::backend::Backends;
use crate::engine::{Action, Engine};
use crate::judge::schema::Validators;
use crate::model::fact::{Entry, Fact, Request, Verdict};
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::{Fault, Rest, State};
use crate::model::plan::{Plan, Site};
use crate::model::text::Secrets;
use crate::reconcile::{self, Finding, site};
use crate::store::{Journal, RunDir};
use crate::worktree::Spares;

const STORAGE_RETRY: Duration = Duration::from_millis(500);
/// The most keepers started between two looks at the requests.
const BATCH: usize = 32;

/// Supervises `run` until it needs no process.
pub fn supervise(run: &RunDir, lock: Lock) -> io::Result<()> {
    info!(pid = std::process::id(), "supervising");
    let (mut stalled, starts) = (false, run.failed_starts());
    // They outlast each try, or every try would leave a process of its own.
    let mut watchdogs = Watchdogs::new(run);
    let outcome = loop {
        // Whatever was not recorded is decided again from what was.
        match Supervisor::open(run, &mut watchdogs).and_then(Supervisor::run) {
            Err(cause) if durable::is_transient(&cause) => {
                if !std::mem::replace(&mut stalled, true) {
                    warn!("trying until this passes: {}", resources::explain(&cause));
                }
                run.set_stall(Some(&cause));
                let _ = run.clear_starts();
                stop_if_cancelled(run);
                std::thread::sleep(STORAGE_RETRY);
                runner::spawn::reap();
            }
            Err(_) if !run.home().exists() && comes_back(run) => {}
            outcome => break outcome,
        }
    };
    if stalled {
        run.set_stall(None);
    }
    if let Err(cause) = &outcome {
        error!("giving up: {}", resources::explain(cause));
        // However far it got, an error that lasts must not bring new supervisors for ever.
        let _ = run.set_failed_starts(starts + 1);
        std::thread::sleep(Duration::from_millis(20 * starts.min(100)));
    }

    // Publish, unlock, look again: a request filed while the lock was held is otherwise never read.
    drop(lock);
    match runner::crash::around("supervisor.look-again", || reconcile::repair(run))? {
        Finding::Idle => run.clear_starts(),
        Finding::Supervised | Finding::Foreign | Finding::TooNew(_) | Finding::Due(_) => Ok(()),
    }
}

/// Waits for a state directory that is away, and says whether it is back.
fn comes_back(run: &RunDir) -> bool {
    let give_up_at = Instant::now() + durable::LONGEST_ABSENCE;
    while !run.exists() && Instant::now() < give_up_at {
        std::thread::sleep(Duration::from_millis(100));
    }
    run.exists()
}

/// A cancel needs no room on the disk to take effect, and may be what frees some.
fn stop_if_cancelled(run: &RunDir) {
    let Ok(mut engine) = run.load() else { return };
    for request in run.requests_after(engine.requests()).unwrap_or_default() {
        engine.apply(Entry { at: runner::now(), fact: Fact::Requested(request) });
    }
    for action in engine.next(runner::now()).actions {
        if let Action::Stop(job) = action {
            run.attempt(&job).stop();
        }
    }
}

fn resources(plan: &Plan) -> Resources {
    Resources { nice: plan.nice, limits: plan.rlimits.clone() }
}

struct Supervisor<'a> {
    run: RunDir,
    plan: Arc<Plan>,
    engine: Engine,
    journal: Journal,
    backend: Backends,
    followed: BTreeMap<JobId, Followed>,
    sleeper: Sleeper,
    watchdogs: &'a mut Watchdogs,
    chores: Chores,
    /// Verdicts that wait for another chore to be done with their tree.
    unconcluded: Vec<(JobId, Verdict)>,
    git_lock: GitLock,
    landing_lock: LandingLock,
    spares: Option<Arc<Spares>>,
    /// An earlier supervisor may have been making a tree.
    may_have_strays: bool,
    survey_stage: SurveyStage,
    /// The runtimes whose pins a chore has just found to hold.
    pins_checked: BTreeSet<String>,
    caps: Caps,
    /// How many of its charges this supervisor knows to be in the ledger.
    entered: usize,
    checked_trees: CheckedTrees,
    slots: Slots,
    /// For each step whose check waits, the runs that have the turns.
    turn_holders: HashMap<StepId, Vec<RunId>>,
    /// Its baseline has been told that this run needs it no longer.
    has_left_baseline: bool,
    publisher: Publisher,
    validators: Validators,
    /// The step that last wrote each copy of an output.
    copies: HashMap<PathBuf, StepId>,
    /// The last large stdin that was written, under the key of its template.
    last_input: RefCell<Option<(u64, PathBuf)>>,
    /// The submitter's, as cohort's own git gets it. Empty once it has been deleted.
    environ: Environ,
    /// The engine's, at hand while that is borrowed.
    secrets: Secrets,
    /// How often each job's keeper has died before starting its child.
    voids: BTreeMap<JobId, u32>,
    /// The children whose plans have been looked at.
    children_seen: HashSet<RunId>,
    /// The jobs whose overflow is to go once their verdicts are on disk.
    overflowed: Vec<JobId>,
    /// It has shown that it can get to work.
    settled_in: bool,
    /// It has asked the system not to sleep, as it does once it has a job.
    is_keeping_awake: bool,
}

/// What one round of actions came to.
#[derive(Default)]
struct Turn {
    /// The run waits for its dependency or for a slot.
    parked: bool,
    /// Why the work that it waits for cannot go on.
    blocked_by: Option<Fault>,
    wake_at: Option<Instant>,
}

impl Turn {
    fn wake_by(&mut self, at: Option<Instant>) {
        self.wake_at = self.wake_at.into_iter().chain(at).min();
    }
}

impl<'a> Supervisor<'a> {
    fn open(run: &RunDir, watchdogs: &'a mut Watchdogs) -> io::Result<Supervisor<'a>> {
        // Listen first and read second, so that nothing slips in between.
        let sleeper = Sleeper::new(run)?;
        let (engine, journal) = run.open_journal()?;
        let plan = engine.plan().clone();
        // Worktrees are the user's files. Everything of cohort's own is created with an explicit mode.
        runner::spawn::set_umask(plan.umask & 0o077);
        resources(&plan).assume();
        resources::lift();
        let mut supervisor = Supervisor {
            run: run.clone(),
            backend: Backends::new(run, Duration::from_millis(plan.limits.stop_grace)),
            followed: BTreeMap::new(),
            watchdogs,
            chores: Chores::new(run.bell_file()),
            unconcluded: Vec::new(),
            git_lock: GitLock::default(),
            landing_lock: LandingLock::default(),
            spares: tree_ops::spares(run, &plan)?,
            last_input: RefCell::default(),
            may_have_strays: true,
            survey_stage: SurveyStage::Unknown,
            pins_checked: BTreeSet::new(),
            caps: Caps::default(),
            entered: 0,
            checked_trees: CheckedTrees::default(),
            slots: Slots::default(),
            turn_holders: HashMap::new(),
            has_left_baseline: false,
            publisher: Publisher::new(run, &engine),
            validators: Validators::default(),
            copies: copy::writers(&engine),
            environ: Environ::new(),
            secrets: engine.secrets().clone(),
            voids: BTreeMap::new(),
            children_seen: HashSet::new(),
            overflowed: Vec::new(),
            settled_in: false,
            is_keeping_awake: false,
            plan,
            engine,
            journal,
            sleeper,
        };
        supervisor.read_environment()?;
        supervisor.announce()?;
        Ok(supervisor)
    }

    fn read_environment(&mut self) -> io::Result<()> {
        if !self.run.env_file().exists() {
            return Ok(());
        }
        let read = |scope: Option<&str>| {
            durable::optional(environ::read(&self.run.env_file(), scope)).map(Option::unwrap_or_default)
        };
        let views = self.engine.runtimes().keys().map(|runtime| read(Some(runtime))).collect::<io::Result<Vec<_>>>()?;
        let common = read(None)?;
        let variables = views.iter().chain([&common]).flatten();
        let secrets = Secrets::among(variables.filter_map(|(name, value)| name.to_str().zip(value.to_str())));
        self.environ = confine::guarded(&self.plan, self.run.home(), common)?;
        self.add_secrets(secrets)
    }

    /// Records them if any is new, so that they are still known once the environment is deleted.
    fn add_secrets(&mut self, secrets: Secrets) -> io::Result<()> {
        if self.secrets.includes(&secrets) { Ok(()) } else { self.record(Fact::Secrets(secrets)) }
    }

    fn run(mut self) -> io::Result<()> {
        let mut here = Some(site::here(self.run.home())?);
        if self.engine.state() == State::Running {
            self.hold_run_slot()?;
        }
        self.adopt_jobs()?;
        loop {
            let before = self.engine.revision();
            self.sleeper.clear();
            self.run.check_present()?;
            self.publish_rest()?;
            self.read_requests()?;
            self.leave_baseline()?;
            self.stop_unneeded_baseline()?;
            // A run that has ended is nowhere, until a request brings it back.
            if let Some(here) = here.take_if(|_| !self.engine.state().has_ended()) {
                self.arrive(here)?;
            }
            let mut turn = Turn::default();
            self.collect_chores()?;
            self.release_landing_lock();
            self.end_waits(&mut turn)?;
            self.find_forks()?;
            self.wake_parents()?;
            self.observe(&mut turn)?;
            self.enforce_caps()?;
            self.call_in_reports(&mut turn)?;
            self.act(&mut turn)?;
            turn.wake_by(self.caps.next_look());
            if self.chores.can_begin() {
                // What is done to a tree must rest on facts that are on disk.
                self.commit()?;
                self.watchdogs.arrange(self.backend.has_local_keeper());
                self.chores.begin()?;
            }

            let progressed = self.engine.revision() != before;
            let is_idle = !progressed && self.followed.is_empty() && self.chores.is_idle();
            if is_idle && (turn.parked || self.engine.rest().is_some()) {
                return self.leave();
            }
            // A fact that starts nothing can share the next turn's sync.
            if !progressed {
                self.commit()?;
                self.watchdogs.arrange(self.backend.has_local_keeper());
            }
            turn.wake_by(self.publish_progress()?);
            if !progressed {
                self.sleeper.sleep(turn.wake_at);
            }
        }
    }

    /// Records that the run is supervised from `here`, if that is news.
    fn arrive(&mut self, here: Site) -> io::Result<()> {
        if here == *self.engine.site() {
            return Ok(());
        }
        // The index is not synced at submit, so a power cut may have taken this run's line.
        self.run.home().history().add(&self.run.home().lock_queue()?, &self.plan)?;
        // Another container numbers the same disk differently, but no keeper outlives a restart.
        let is_kept = |job| self.run.attempt(job).is_kept().unwrap_or(false);
        let restarted = here.has_restarted_since(self.engine.site()) && !self.engine.in_flight().keys().any(is_kept);
        self.record(Fact::Moved { site: here, restarted })
    }

    fn collect_chores(&mut self) -> io::Result<()> {
        while let Some((subject, facts)) = self.chores.take_done() {
            let mut facts = facts?;
            // A git that a cancel has ended is no failure.
            facts.retain(|fact| {
                !(matches!(fact, Fact::Refused { .. } | Fact::Aborted(_)) && self.engine.is_winding_up())
            });
            if let (Subject::Runtime(name), [] | [Fact::Repinned { .. }]) = (subject, &facts[..]) {
                self.pins_checked.insert(name);
            }
            facts.into_iter().try_for_each(|fact| self.record(fact))?;
        }
        std::mem::take(&mut self.unconcluded).into_iter().try_for_each(|(job, verdict)| self.conclude(job, verdict))
    }

    /// Adds a fact. Nothing outside this process may depend on it before [`Supervisor::commit`].
    fn record(&mut self, fact: Fact) -> io::Result<()> {
        if let Fact::Judged { job, .. } = &fact {
            let was_read = self.followed.remove(job).is_some_and(|followed| followed.summary.is_some());
            self.overflowed.extend(was_read.then(|| job.clone()));
        }
        self.wake_for(&fact)?;
        self.announce_for(&fact)?;
        self.note_movement(&fact)?;
        let entry = Entry { at: runner::now(), fact };
        self.journal.add_fact(&entry)?;
        let subject = events::subject(&entry.fact);
        self.engine.apply(entry);
        self.plan = Arc::clone(self.engine.plan());
        self.secrets = self.engine.secrets().clone();
        self.emit(subject)
    }

    /// Syncs the facts, and then enters what they say was spent.
    fn commit_facts(&mut self) -> io::Result<()> {
        let is_progress = self.journal.has_pending_facts();
        self.journal.commit()?;
        // With no new fact it has shown nothing yet: what follows may be what kills each supervisor.
        if is_progress {
            self.settle_in()?;
        }
        if self.has_charges_to_enter() {
            reconcile::charges::enter(&self.run, &self.engine)?;
            self.entered = self.engine.charges().len();
        }
        Ok(())
    }

    fn has_charges_to_enter(&self) -> bool {
        self.entered < self.engine.charges().len()
    }

    fn commit(&mut self) -> io::Result<()> {
        self.commit_facts()?;
        self.overflowed.drain(..).try_for_each(|job| overflow::remove(&self.run.attempt(&job).stdout()))?;
        self.settle_in()
    }

    /// Ends the row of failed starts.
    fn settle_in(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.settled_in, true) {
            self.run.clear_starts()?;
        }
        Ok(())
    }

    fn read_requests(&mut self) -> io::Result<()> {
        for request in self.run.requests_after(self.engine.requests())? {
            let number = self.engine.requests() + 1;
            match &request {
                Request::Resume(resume) if self.engine.has_work_for(resume) => {
                    self.run.adopt_env(number)?;
                    self.run.retire_result(number)?;
                    self.last_input.take();
                }
                Request::Cancel => self.cancel_descendants()?,
                Request::Resume(_)
                | Request::CancelAlone
                | Request::Pause
                | Request::Approve(_)
                | Request::Return(_)
                | Request::Steer(_)
                | Request::Ask { .. }
                | Request::Answer { .. }
                | Request::Heard(_)
                | Request::Reply { .. }
                | Request::Attach(_)
                | Request::Unreadable => {}
            }
            let (is_resume, notice) = (matches!(request, Request::Resume(_)), self.engine.latest_notice());
            self.record(Fact::Requested(request))?;
            if is_resume {
                self.read_environment()?;
                self.wake_waiters_of_watched()?;
            }
            if self.engine.latest_notice() != notice {
                self.commit()?;
                self.save_notice(&self.status())?;
            }
            self.publisher.hurry();
        }
        Ok(())
    }

    fn cancel_descendants(&self) -> io::Result<()> {
        let descendants = self.run.family().descendants()?;
        let unfinished = descendants.iter().filter(|(_, run)| reconcile::outcome(run).is_none());
        // All are told before any is woken, or a queued one could take the slot that another frees.
        let told: Vec<&RunDir> = unfinished.map(|(_, run)| run).collect();
        if !told.is_empty() {
            let lock = self.run.home().lock_queue()?;
            // Each run above one passes the same cancel on, and a second would stop its `finally`.
            let cancels = self.run.cancels().max(1);
            told.iter()
                .filter(|run| run.cancels() < cancels)
                .try_for_each(|run| durable::optional(run.file_request(&lock, &Request::Cancel, None)).map(drop))?;
        }
        for run in told {
            run.ring();
            reconcile::repaired(run);
        }
        Ok(())
    }

    fn act(&mut self, turn: &mut Turn) -> io::Result<()> {
        let (now, revision) = (runner::now(), self.engine.revision());
        let decision = self.engine.next(now);
        turn.wake_by(decision.wake_at.map(|at| Instant::now() + Duration::from_millis(at.saturating_sub(now))));
        let mut launches = Vec::new();
        for action in decision.actions {
            match action {
                Action::Await(waits) => turn.parked = self.park(&waits, turn.blocked_by.take())?,
                Action::Start => self.settle_start()?,
                Action::AwaitAdmission => turn.parked = !self.seek_admission()?,
                // Each rings when it ends.
                Action::AwaitForks => {}
                Action::Expand(stage) => self.expand(stage)?,
                Action::Decide(step) => self.decide(step)?,
                Action::Diff(step, changed) => self.diff(step, changed)?,
                Action::Copy(step) => self.copy_again(step)?,
                Action::Refuse(step, fault) => self.record(Fact::Refused { step, fault })?,
                Action::Audit => self.audit()?,
                Action::Assess(step, attempts) => self.assess(step, attempts)?,
                Action::LeaveCheckout => self.leave_checkout()?,
                Action::Merge(_) if self.end_rest() => {}
                Action::Merge(merge) => self.merge(merge)?,
                Action::Snapshot(stage) => self.snapshot(stage)?,
                Action::MakeTree { step, tree, commit } => self.make_tree(step, tree, commit)?,
                Action::Launch(launch) if launch.job.part != Part::Notice && self.end_rest() => {}
                Action::Launch(launch) => launches.push(launch),
                Action::Stop(job) => self.stop(&job, turn)?,
                Action::Save(step) => self.save_changes(step)?,
                Action::CloseTree(tree) => self.close_tree(tree)?,
                Action::Land(action) => self.land(action)?,
                // The engine does not know of a tree that is being made.
                Action::Rest(_) if !self.chores.is_idle() => {}
                Action::Rest(rest) => self.come_to_rest(rest)?,
                Action::CheckBatch => self.check_batch()?,
            }
        }
        // A step that is between two actions keeps its slots until the engine has asked again.
        if !launches.is_empty() || self.engine.revision() == revision {
            let mut admitted = self.claim_slots(launches)?;
            admitted.truncate(BATCH);
            self.launch(admitted)?;
        }
        turn.wake_by(self.backend.tick());
        turn.wake_by(self.stop_git());
        Ok(())
    }

    fn come_to_rest(&mut self, rest: Rest) -> io::Result<()> {
        let is_surveying = self.survey()?;
        if self.remove_strays()? || is_surveying {
            return Ok(());
        }
        // Only now can no step of this run start another child.
        if self.engine.cancels_descendants() {
            self.cancel_descendants()?;
        }
        self.checked_trees.forget();
        self.record(Fact::Rested(rest))
    }

    fn leave(mut self) -> io::Result<()> {
        self.commit()?;
        self.publish_now()?;
        if self.engine.state().has_ended() && !self.engine.has_unsettled_notice() {
            self.run.delete_env(self.engine.requests())?;
            if self.plan.is_baseline {
                self.watchdogs.dismiss();
                return self.remove_unneeded_baseline();
            }
            reconcile::retire(&self.run, Some(&self.plan), self.engine.requests())?;
        }
        self.watchdogs.dismiss();
        info!(state = %self.engine.state(), "leaving");
        Ok(())
    }
}
