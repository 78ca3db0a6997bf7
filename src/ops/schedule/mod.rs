//! Schedules: runs that the reconciler submits at the times of a cron expression.

mod earlier;
mod environment;
mod fire;
mod record;
mod times;

use std::path::PathBuf;

use serde::Serialize;

pub use self::fire::{Outcome, Started, fire_due};
use self::record::{Fired, Schedule};
pub use self::record::{Order, Skipped};
use crate::model::error::{Error, Result, suggest};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::plan::Firing;
use crate::model::spec::{Origin, Target, Tasks};
use crate::model::text::Secrets;
use crate::model::{Millis, units};
use crate::ops::Context;
use crate::ops::cron;
use crate::ops::submit;
use crate::runtime;
use crate::store::{Home, ScheduleLock};

const MOST_SCHEDULES: usize = 1000;

/// A schedule as people and programs see it. It has no variable's value.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub name: String,
    pub cron: String,
    pub paused: bool,
    /// Null if it is paused, or will never be due again.
    pub next: Option<Millis>,
    /// The same in the schedule's own zone.
    pub next_local: Option<String>,
    pub last: Option<Last>,
    pub skipped: Option<Skipped>,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<String>,
    /// Why it cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A firing. Of several runs, the one that went worst speaks for it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Last {
    pub at: Millis,
    /// 0 if it had nothing to start.
    pub runs: usize,
    /// Null, like the state, if it has no runs, or they are removed.
    pub run_id: Option<RunId>,
    pub state: Option<State>,
    pub error: Option<String>,
}

/// Checks it as a firing would. Returns it, and what the user should be warned of.
pub fn add(
    context: &Context,
    name: &str,
    cron: &str,
    variables: &[String],
    order: Order,
) -> Result<(Listing, Vec<String>)> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !(name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)) {
        return Err(Error::new(format!("`{name}` cannot name a schedule"))
            .hint("use up to 64 letters, digits, `-`, `_` and `.`, with a letter or a digit first"));
    }
    if let Some(zone) =
        context.variable("TZ").filter(|&zone| !zone.contains("/localtime") && runtime::named_zone(zone).is_none())
    {
        return Err(
            Error::new(format!("TZ is `{zone}`, which is no known time zone")).hint("use a name such as Europe/Berlin")
        );
    }
    times::refuse_extensions(cron)?;
    let mut schedule = Schedule {
        cron: cron.split_whitespace().collect::<Vec<_>>().join(" "),
        time_zone: context.variable("TZ").map(str::to_owned),
        order,
        cwd: context.cwd()?.to_owned(),
        env: environment::stored(context, variables)?,
        umask: context.umask,
        settings: context.settings_file.clone(),
        notify: context.settings()?.notify,
        paused: false,
        next: None,
        since: None,
        spent: Vec::new(),
        under_way: None,
        last: None,
        skipped: None,
    };
    schedule.advance(runner::now())?;
    if schedule.next.is_none() {
        return Err(Error::new(format!("`{cron}` never comes due")).hint("look at its day and its month"));
    }
    let mut notes = try_out(context, &mut schedule)?;

    context.prepare_home()?;
    let store = context.home.schedules();
    let (lock, names) = (store.lock()?, store.names()?);
    if names.iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
        return Err(Error::new(format!("there is a schedule `{name}` already"))
            .hint(hint![Verb::RemoveSchedule.on(name), " removes it"]));
    }
    if names.len() >= MOST_SCHEDULES {
        return Err(Error::new(format!("there is the limit of {MOST_SCHEDULES} schedules already")));
    }
    store.write(&lock, name, &schedule)?;
    notes.extend(unattended(context));
    Ok((describe(&context.home, name, schedule), notes))
}

/// Prepares a run that is not submitted, and makes the order's paths hold from any directory.
fn try_out(context: &Context, schedule: &mut Schedule) -> Result<Vec<String>> {
    if let Tasks::File(file) | Tasks::Each(file) = &mut schedule.order.tasks {
        *file = schedule.cwd.join(&*file);
    }
    let submitter = schedule.submitter(context);
    let plan = submit::dry_run(&submitter, schedule.order.spec(Origin::User))?.preview.plan;
    environment::refuse_lost_keys(context, &schedule.env, &plan)?;
    if let (Target::Named(target), Some(source)) = (&mut schedule.order.target, plan.source) {
        *target = source.target;
    }
    Ok(plan.notes)
}

/// A warning if nothing runs the reconciler.
pub fn unattended(context: &Context) -> Option<String> {
    cron::unattended(context, "no schedule will fire")
}

/// This writes nothing.
pub fn list(context: &Context) -> Result<Vec<Listing>> {
    context.check_home()?;
    let store = context.home.schedules();
    let listing = |name: String| match read(&context.home, &name) {
        Ok(schedule) => describe(&context.home, &name, schedule),
        Err(error) => Listing { name, error: Some(error.to_string()), ..Listing::default() },
    };
    Ok(store.names()?.into_iter().map(listing).collect())
}

/// The schedule, with the next time that the reconciler would now give it.
fn read(home: &Home, name: &str) -> Result<Schedule> {
    let mut schedule: Schedule = home.schedules().read(name)?;
    schedule.correct(runner::now())?;
    Ok(schedule)
}

fn describe(home: &Home, name: &str, schedule: Schedule) -> Listing {
    let last = |Fired { at, runs }: &Fired| {
        let statuses = runs.iter().filter_map(|id| home.run(id).skim_status(|_| false));
        let worst = statuses.max_by_key(|status| status.state.exit_code());
        let (run_id, state) = worst.as_ref().map(|status| (status.run_id.clone(), status.state)).unzip();
        Last { at: *at, runs: runs.len(), run_id, state, error: worst.and_then(|status| status.cause.error) }
    };
    let secrets = Secrets::among(schedule.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let (next, zone) = (schedule.next.filter(|_| !schedule.paused), schedule.zone());
    Listing {
        name: name.into(),
        paused: schedule.paused,
        next,
        next_local: next.map(|at| format!("{} {}", units::time(at, &zone), units::zoned(at, &zone).strftime("%Z"))),
        last: schedule.last.as_ref().map(last),
        args: schedule.order.args.iter().map(|word| secrets.hide(word)).collect(),
        env: schedule.env.into_keys().collect(),
        cron: schedule.cron,
        skipped: schedule.skipped,
        cwd: schedule.cwd,
        error: None,
    }
}

/// Takes the lock, and finds the schedule that `name` means.
fn open(context: &Context, name: &str) -> Result<(ScheduleLock, String)> {
    context.prepare_home()?;
    let store = context.home.schedules();
    let (lock, names) = (store.lock()?, store.names()?);
    match names.iter().find(|known| known.eq_ignore_ascii_case(name)) {
        Some(known) => Ok((lock, known.clone())),
        None => {
            Err(Error::new(format!("there is no schedule `{name}`"))
                .hint(suggest(name, names.iter().map(String::as_str))))
        }
    }
}

/// Its runs stay as they are.
pub fn remove(context: &Context, name: &str) -> Result<()> {
    let (lock, name) = open(context, name)?;
    Ok(context.home.schedules().remove(&lock, &name)?)
}

/// The times that pass while it is paused are not made up for.
pub fn set_paused(context: &Context, name: &str, paused: bool) -> Result<Listing> {
    let (store, (lock, name)) = (context.home.schedules(), open(context, name)?);
    let mut schedule = read(&context.home, &name)?;
    if schedule.paused != paused {
        schedule.paused = paused;
        schedule.advance(runner::now())?;
        store.write(&lock, &name, &schedule)?;
    }
    Ok(describe(&context.home, &name, schedule))
}

/// Fires it now, paused or not.
pub fn run(context: &Context, name: &str) -> Result<Started> {
    let (lock, name) = open(context, name)?;
    let mut schedule = read(&context.home, &name)?;
    let busy = |id: RunId| {
        Error::new(format!("its last run, {id}, has not ended")).hint(hint![Verb::Status.on(id), " shows it"])
    };
    earlier::obstacle(&context.home, &schedule).map_or(Ok(()), |id| Err(busy(id)))?;
    match fire::fire(context, &lock, &name, &mut schedule)? {
        Outcome::Fired(_, Some(error)) => Err(Error::new(error)),
        Outcome::Fired(started, None) => Ok(started),
        Outcome::Skipped(id) => Err(busy(id)),
    }
}

/// Whether only a firing's runs say that it has happened.
pub fn is_under_way(home: &Home, firing: &Firing) -> bool {
    home.schedules().read(&firing.schedule).is_ok_and(|schedule: Schedule| schedule.under_way == Some(firing.began))
}
