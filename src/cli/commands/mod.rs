//! Maps each command to its operation and its output. Each returns its exit code.

mod control;
mod diff;
mod inspect;
mod pr;
mod project;
mod review;
mod schedule;
mod talk;
mod tree;
mod upkeep;
mod work;

use super::args::{Command, SchemaName};
use super::output::Output;
use super::{batch, complete, manual, run};
use crate::catalog::chain::Chain;
use crate::model::error::{Error, Result};
use crate::model::result::RunResult;
use crate::model::status::Status;
use crate::ops::cron;
use crate::ops::query::list::Filter;
use crate::ops::{self, Context};
use crate::store::RunDir;
use crate::ui::report;

pub fn execute(context: &Context, command: Command, out: &mut Output) -> Result<u8> {
    let find_all = |ids: &[String]| ids.iter().map(|id| context.find(id)).collect::<Result<Vec<RunDir>>>();
    match command {
        Command::Run(args) => return run::run(context, &args, out),
        Command::Recheck(args) => return run::recheck(context, &args, out),
        Command::Rerun(args) => return run::rerun(context, &args, out),
        Command::Continue(args) => return run::continue_run(context, &args, out),
        Command::Attach { id, step, format } => return talk::attach(context, &id, step.as_deref(), format, out),
        Command::Wait { batch: Some(id), timeout, format, .. } => {
            return batch::wait(context, &id, timeout, format, out);
        }
        Command::Wait { ids, batch: None, any, children, timeout, format } => {
            return inspect::wait(context, &ids, any, children, timeout, format, out);
        }
        Command::Result { id, step, format } => {
            return inspect::result(&context.find(&id)?, step.as_deref(), format, out);
        }
        Command::Apply { branch: None, commits, .. } if commits.options() != Default::default() => {
            return Err(Error::new("--message and --no-hooks are for commits, and only --branch makes those"));
        }
        Command::Apply { steps, branch: None, .. } => return work::apply(context, &steps, out),
        Command::Apply { steps, branch: Some(name), commits, retries } => {
            return work::branch(context, &steps, name.as_deref(), &work::landing(&commits, retries.unwrap_or(0)), out);
        }
        Command::Dismiss { ids, undo: true, format, .. } => work::restore(context, &find_all(&ids)?, format, out),
        Command::Dismiss { ids, message, format, .. } => {
            work::dismiss(context, &find_all(&ids)?, message.as_deref(), format, out)
        }
        Command::Rm { ids, force, format } => return upkeep::remove(context, &find_all(&ids)?, force, format, out),
        Command::Reconcile { watch: true, interval, format, .. } => upkeep::watch(context, interval, format, out),
        Command::Reconcile { dry_run, take_over, format, .. } => {
            return upkeep::reconcile(context, dry_run, take_over.as_deref(), format, out);
        }
        Command::Doctor { live, format } => return upkeep::doctor(context, live, format, out),
        Command::Init { no_trial, format } => return project::init(context, no_trial, format, out),

        Command::Status { id, format } => inspect::status(context, id.as_deref(), format, out),
        Command::List { all, state, here, since, unapplied, attention, n, format } => {
            let most = n.or((!all).then_some(20));
            inspect::list(context, Filter { legacy: all, state, here, since, unapplied, attention, most }, format, out)
        }
        Command::Logs { id, step, follow, raw, format } => {
            inspect::logs(&context.find(&id)?, step.as_deref(), follow, raw, format, out)
        }
        Command::Diff(args) => diff::diff(context, &args, out),
        Command::Review { ids, format } => return review::review(context, &find_all(&ids)?, format, out),
        Command::Land(args) => return run::land(context, &find_all(&args.ids)?, &args, out),
        Command::Pr(args) => return pr::pr(context, &args, out),

        Command::Cancel { selection, keep_children, format } => {
            control::cancel(context, &selection, keep_children, format, out)
        }
        Command::Pause(one) => control::pause(context, &one, out),
        Command::Approve(one) => {
            control::acknowledge(&ops::control::approval::approve(context, &context.find(&one.id)?)?, one.format, out)
        }
        Command::Resume {
            selection,
            repin,
            failed,
            ignore_dependencies,
            choose,
            skip,
            model,
            runtime,
            message,
            caps,
            total_cost,
            format,
        } => {
            let message = message.map(|text| run::message_text(context, text, "the message")).transpose()?;
            let options = ops::control::resume::Options {
                failed,
                repin,
                ignore_dependencies,
                choose,
                skip,
                model,
                runtime,
                message,
                budget: caps.budget(),
                total_cost,
            };
            return control::resume(context, &selection, &options, format, out);
        }
        Command::Reject { id, step, text, format } => talk::reject(context, &id, step.as_deref(), text, format, out),
        Command::Steer { said, interrupt } => talk::steer(context, said, interrupt, out),
        Command::Ask { question, format } => talk::ask(context, question, format, out),
        Command::Answer(said) => talk::answer(context, said, out),
        Command::Pool { name, limit, format } => control::pool(context, name.as_deref(), limit, format, out),

        Command::Fork(args) => tree::fork(context, &args, out),
        Command::Children { id, format } => tree::children(context, id.as_deref(), format, out),
        Command::Inbox { id, message, format } => tree::inbox(context, id.as_deref(), message, format, out),
        Command::Send { id, text } => {
            ops::control::family::send(context, &id, run::argument_text(context, text, "the message")?)
                .map(|warning| out.warn(warning.as_slice()))
        }
        Command::Return { failed, text } => tree::give_result(context, text, failed, out),

        Command::Schedule(command) => return schedule::execute(context, command, out),
        Command::Usage { since, by, format } => inspect::usage(context, since, by, format, out),
        #[cfg(feature = "web")]
        Command::Serve { port, format } => crate::web::serve(context, port, |url| {
            if format.json { out.json(&serde_json::json!({"url": url})) } else { out.text(format_args!("{url}\n")) }?;
            out.flush()
        }),
        Command::Cron { install: true, .. } => upkeep::install_reconciler(context, out),
        Command::Cron { systemd: true, .. } => out.text(cron::systemd::units(context)?),
        Command::Cron { launchd: true, .. } => out.text(cron::launchd::agent(context)?),
        Command::Cron { .. } => out.text(cron::crontab::line(context)? + "\n"),
        Command::Gc { older_than, dry_run, format } => {
            upkeep::collect_garbage(context, older_than, dry_run, format, out)
        }
        Command::Agents(format) => {
            upkeep::definitions(ops::query::definitions::agents(context)?, crate::ui::tables::agents, format, out)
        }
        Command::Chains(format) => {
            upkeep::definitions(ops::query::definitions::chains(context)?, crate::ui::tables::chains, format, out)
        }
        Command::Check { target, mermaid, format } => upkeep::check(context, &target, mermaid, format, out),
        Command::Schema { name } => out.json(&match name {
            SchemaName::Chain => schemars::schema_for!(Chain),
            SchemaName::Status => schemars::schema_for!(Status),
            SchemaName::Result => schemars::schema_for!(RunResult),
        }),
        #[cfg(feature = "top")]
        Command::Top => crate::ui::top::show(context, super::output::wants_colour(&std::io::stdout())),
        Command::Report { batch: Some(id), .. } => {
            report::batch::write(context, &ops::query::batch::find(context, &id)?, &mut out.stdout)
        }
        Command::Report { id, .. } => report::write(context, &context.find(&id.unwrap_or_default())?, &mut out.stdout),
        #[cfg(feature = "mcp")]
        Command::Mcp => crate::mcp::serve(context),
        Command::Completions { shell } => Ok(complete::script(shell, &mut out.stdout)?),
        Command::Docs { page } => out.text(manual::page(page.as_deref())?),
        Command::Trust { revoke, format } => project::trust(context, revoke, format, out),
        Command::Man { markdown } => {
            Ok(if markdown { manual::markdown(&mut out.stdout) } else { manual::roff(&mut out.stdout) }?)
        }
    }
    .map(|()| 0)
}
