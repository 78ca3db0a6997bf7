//! Finds runs by what they are and what they need.

use crate::model::Millis;
use crate::model::error::Result;
use crate::model::outcome::State;
use crate::model::status::{Status, StepStatus};
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ops::query::legacy;
use crate::ops::query::overview::{Marks, Scanner};
use crate::ops::query::status::{active, newest, observed};
use crate::worktree::checkout::project;

/// After a restart, each run that goes on is in the history again, among newer ones. This many in a row are passed over.
const OUT_OF_ORDER: usize = 10_000;
/// So many runs are asked together whether they need attention.
const AT_ONCE: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// Also pi-cohort's runs.
    pub legacy: bool,
    pub state: Option<State>,
    /// Of the caller's project.
    pub here: bool,
    /// How long ago it may have been submitted.
    pub since: Option<Millis>,
    pub unapplied: bool,
    pub attention: bool,
    pub most: Option<usize>,
}

impl Filter {
    fn is_recent(&self, status: &Status) -> bool {
        self.since.is_none_or(|since| runner::now().saturating_sub(status.started_at) <= since)
    }

    fn admits(&self, context: &Context, status: &Status) -> bool {
        let run = context.home.run(&status.run_id);
        let is_unapplied = || {
            status.state.has_ended()
                && status.steps.iter().any(StepStatus::has_changes)
                && run.load().is_ok_and(|engine| !changes::unapplied(context, &run, &engine).is_empty())
        };
        self.state.is_none_or(|state| status.state == state)
            && self.is_recent(status)
            && (!self.here || context.cwd.as_deref().is_some_and(|cwd| project(cwd) == project(&status.cwd)))
            && (!self.unapplied || is_unapplied())
    }
}

/// Runs, newest first. This never writes, and reads little more of the history than it returns.
pub fn list(context: &Context, filter: Filter) -> Result<Vec<Status>> {
    let wanted = |status: &Status| filter.admits(context, status);
    let most = filter.most.unwrap_or(usize::MAX);
    let mut scanner = Scanner::default();
    let marks = if filter.attention { Some(Marks::read(context)?) } else { None };
    let mut narrow = |runs: Vec<Status>| match &marks {
        Some(marks) => scanner.needing_attention(context, marks, runs),
        None => runs,
    };
    let mut all = Vec::new();
    if filter.state.is_some_and(|state| !state.has_ended()) {
        all = narrow(active(context, observed)?.into_iter().filter(wanted).collect());
    } else {
        let mut old_in_a_row = 0;
        let may_be_recent = |status: &Status| {
            old_in_a_row = if filter.is_recent(status) { 0 } else { old_in_a_row + 1 };
            old_in_a_row <= OUT_OF_ORDER
        };
        let mut found = newest(context)?.map(|run| observed(&run)).take_while(may_be_recent).filter(wanted).peekable();
        while all.len() < most && found.peek().is_some() {
            let count = if filter.attention { AT_ONCE } else { most };
            all.extend(narrow(found.by_ref().take(count).collect()));
        }
    }
    if filter.legacy {
        let foreign = legacy::all(&context.environ).into_iter();
        all.extend(narrow(
            foreign.filter(|status| !context.home.run(&status.run_id).exists()).filter(wanted).collect(),
        ));
    }
    all.sort_by_key(|status| std::cmp::Reverse(status.started_at));
    all.truncate(most);
    scanner.works.add_to(context, &mut all);
    Ok(all)
}
