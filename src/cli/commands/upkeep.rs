//! The commands that look after the state directory and the definitions.

use std::time::Duration;

use serde::Serialize;

use runner::os::{self, System};

use crate::cli::args::Format;
use crate::cli::output::Output;
use crate::model::Millis;
use crate::model::error::Result;
use crate::ops::cron;
use crate::ops::query::definitions::{Definitions, Listing};
use crate::ops::upkeep::doctor::{self, Level};
use crate::ops::upkeep::housekeeping::{self, Options};
use crate::ops::upkeep::repair::{self, Action, News};
use crate::ops::{Context, submit};
use crate::store::RunDir;
use crate::ui::line::Line;
use crate::ui::{plan, tables};

pub fn reconcile(
    context: &Context,
    dry_run: bool,
    take_over: Option<&str>,
    format: Format,
    out: &mut Output,
) -> Result<u8> {
    let repairs = match take_over {
        Some(id) => repair::take_over(context, &context.find(id)?)?,
        None => repair::pass(context, dry_run)?,
    };
    out.report(format, &repairs, |repairs| tables::repairs(repairs, dry_run))?;
    Ok(repairs.iter().any(|repair| repair.action == Action::None).into())
}

pub fn watch(context: &Context, interval: Option<Millis>, format: Format, out: &mut Output) -> Result<()> {
    repair::watch(context, Duration::from_millis(interval.unwrap_or(3000).max(10)), |news| match news {
        News::Warning(warning) => {
            out.warn(&[warning]);
            Ok(())
        }
        News::Repairs(repairs) => {
            out.report(format, &repairs, |repairs| tables::repairs(repairs, false)).and_then(|()| out.flush())
        }
    })
}

pub fn install_reconciler(context: &Context, out: &mut Output) -> Result<()> {
    match os::SYSTEM {
        System::Linux => {
            let (lines, changed) = cron::crontab::install(context)?;
            out.say(if changed { "added to your crontab:" } else { "already in your crontab:" });
            out.text(lines)
        }
        System::PortableLinux | System::MacOs => {
            let (file, changed) = cron::launchd::install(context)?;
            out.say(if changed { "launchd has loaded:" } else { "already loaded by launchd:" });
            out.text(format!("{}\n", file.display()))
        }
    }
}

pub fn remove(context: &Context, runs: &[RunDir], force: bool, format: Format, out: &mut Output) -> Result<u8> {
    let removals = housekeeping::remove(context, runs, Options { dry_run: false, force })?;
    out.report(format, &removals, |removals| tables::removals(removals, false))?;
    Ok(removals.iter().any(|removal| !removal.removed).into())
}

pub fn collect_garbage(
    context: &Context,
    older_than: Millis,
    dry_run: bool,
    format: Format,
    out: &mut Output,
) -> Result<()> {
    let garbage = housekeeping::collect_garbage(context, older_than, dry_run)?;
    out.report(format, &garbage.runs, |removals| tables::removals(removals, dry_run))?;
    out.flush()?;
    out.say(tables::garbage(&garbage, dry_run));
    Ok(())
}

pub fn definitions<T: Serialize>(
    found: Definitions<T>,
    draw: fn(&[Listing<T>]) -> Vec<Line>,
    format: Format,
    out: &mut Output,
) -> Result<()> {
    out.warn(&found.broken);
    if !found.disabled.is_empty() && !format.json {
        out.say(format_args!("disabled: {}", found.disabled.join(", ")));
    }
    out.report(format, &found.usable, |usable| draw(usable))
}

pub fn check(context: &Context, target: &str, as_mermaid: bool, format: Format, out: &mut Output) -> Result<()> {
    let preview = submit::check(context, target)?.preview(context);
    out.warn(&preview.plan.notes);
    if as_mermaid {
        return out.text(format_args!("{}", crate::ui::mermaid::draw(&preview.plan.workflow)));
    }
    out.report(format, &preview.outline(), |_| plan::draw(&preview.plan, preview.file.as_deref()))
}

pub fn doctor(context: &Context, live: bool, format: Format, out: &mut Output) -> Result<u8> {
    let checks = doctor::examine(context, live);
    out.report(format, &checks, |checks| tables::checks(checks))?;
    Ok(checks.iter().any(|check| check.level == Level::Error).into())
}
