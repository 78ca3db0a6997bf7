//! The rules between the options of a spec. They are applied here, so that every face has the same ones.

use super::tasks;
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::option::SpecOption;
use crate::model::spec::{Options, Tasks};
use crate::ops::Context;

pub fn normalize(context: &Context, tasks: &Tasks, options: &mut Options) -> Result<()> {
    options.defaults.verify.take_if(|check| check.trim().is_empty());
    for command in [&mut options.on_landed, &mut options.notify_batch] {
        command.take_if(|command| command.trim().is_empty());
    }
    let implying = [
        (options.base.is_some(), SpecOption::Base),
        (options.land, SpecOption::Land),
        (options.defaults.best_of.is_some(), SpecOption::BestOf),
        (options.pr, SpecOption::Pr),
    ];
    let asked = first_given(&implying).unwrap_or(SpecOption::Worktree);
    options.defaults.worktree |= first_given(&implying).is_some();
    if options.defaults.worktree && options.defaults.no_worktree {
        return Err(Error::new("a run cannot both have a worktree and have none").hint(hint![
            "give either ",
            asked,
            " or ",
            SpecOption::NoWorktree
        ]));
    }
    let runtimes = options.defaults.best_of.as_ref().map_or(0, |attempts| attempts.runtimes().len());
    if runtimes > 0 && options.defaults.runtime.is_some() {
        return Err(Error::new("each attempt has its runtime already").hint(hint!["leave out ", SpecOption::Runtime]));
    }
    if runtimes > 1 && options.defaults.model.is_some() {
        return Err(Error::new("each runtime has its own names for models").hint(hint![
            "leave out ",
            SpecOption::Model,
            ", and each attempt uses its CLI's usual one"
        ]));
    }
    if options.land && options.pr {
        return Err(Error::new("work either lands here or goes through a pull request").hint(hint![
            "give either ",
            SpecOption::Land,
            " or ",
            SpecOption::Pr
        ]));
    }
    if options.by.is_some() && matches!(tasks, Tasks::Issues(_)) {
        return Err(Error::new("each issue is one task").hint(hint!["leave out ", SpecOption::By]));
    }
    if options.onto.is_some() && !options.delivers() {
        return Err(Error::new("nothing is to land, so there is no use for a branch").hint(hint![
            SpecOption::Onto,
            " goes with ",
            SpecOption::Land,
            " or ",
            SpecOption::Pr
        ]));
    }
    let for_backlog = [
        (options.by.is_some(), SpecOption::By),
        (options.in_order, SpecOption::InOrder),
        (!options.only.is_empty(), SpecOption::Only),
        (options.limit.is_some(), SpecOption::Limit),
        (options.template.is_some() && !matches!(tasks, Tasks::List(_)), SpecOption::Template),
    ];
    if let Some(option) = first_given(&for_backlog).filter(|_| !tasks.is_backlog()) {
        return Err(Error::new("there is no backlog to choose tasks from").hint(hint!["leave out ", option]));
    }
    if options.limit == Some(0) {
        return Err(Error::new("a limit of 0 would start nothing").hint(hint!["leave out ", SpecOption::Limit]));
    }
    let reaching_out = [
        (options.land, SpecOption::Land),
        (options.pr, SpecOption::Pr),
        (options.on_landed.is_some(), SpecOption::OnLanded),
        (options.notify_batch.is_some(), SpecOption::NotifyBatch),
    ];
    if let Some(option) = first_given(&reaching_out).filter(|_| context.bounds.is_some()) {
        return Err(
            Error::new("that would reach outside the sandbox that this step is in").hint(hint!["leave out ", option])
        );
    }
    options.template.as_deref().map_or(Ok(()), tasks::check_template)
}

fn first_given(options: &[(bool, SpecOption)]) -> Option<SpecOption> {
    options.iter().find(|(is_given, _)| *is_given).map(|(_, option)| *option)
}
