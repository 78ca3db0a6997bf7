//! Adds to the error of a job what its sandbox or its worktree may have kept from it, and how to provide that.

use std::collections::BTreeSet;

use runner::attempt::Job;
use runner::environ;

use super::Supervisor;
use crate::backend::sandbox::is_worth_naming;
use crate::model::fact::{Ending, Verdict};
use crate::model::id::{JobId, Part};
use crate::model::secret_names::is_secret_name;
use crate::store;

/// How much of each log is searched.
const SEARCHED: u64 = 64 << 10;
const MOST_NAMES: usize = 5;

const DENIED_WRITE: &str = "the sandbox denied a write; `write` under `sandbox`, or --sandbox-write, grants a path";

/// What programs print, in small letters, when they lack a login or a variable.
const COMPLAINTS: [&str; 13] = [
    "unauthorized",
    "forbidden",
    "authenticat",
    "credential",
    "password",
    "api key",
    "logged in",
    "environment variable",
    "e401",
    "error 401",
    "got 401",
    "407 proxy",
    "response 407",
];

impl Supervisor<'_> {
    pub(super) fn point_to_grant(&self, id: &JobId, verdict: &mut Verdict) {
        let (Ending::Failed(fault), Some(task)) = (&mut verdict.ending, self.engine.task(&id.step)) else { return };
        if id.part == Part::Notice || task.spec.options.sandbox.is_none() {
            return;
        }
        let attempt = self.run.attempt(id);
        let mut printed = store::tail(&attempt.stderr(), SEARCHED) + "\n" + &fault.error;
        let stdout = store::tail(&attempt.stdout(), SEARCHED);
        let is_denial = |log: &str| log.contains("EROFS") || log.to_lowercase().contains("read-only file system");
        if is_denial(&printed) || is_denial(&stdout) {
            fault.error += &format!("; {DENIED_WRITE}");
        }
        let Ok(job) = attempt.job() else { return };
        // An agent's stdout is its whole conversation, where any word may turn up.
        if id.part != Part::Work || task.spec.agent().is_none() {
            printed += &stdout;
        }
        let withheld = withheld(&job);
        let named = format!("{} {printed} {stdout}", job.argv.join(" "));
        if let Some(advice) = advice(&withheld, &named, &printed.to_lowercase()) {
            fault.error += &format!("; {advice}");
        }
    }

    /// A shell that finds no such command in a worktree with no set-up most often lacks the project's dependencies.
    pub(super) fn point_to_setup(&self, id: &JobId, verdict: &mut Verdict) {
        const NOT_FOUND: i32 = 127;
        let is_in_bare_tree = self.engine.task(&id.step).is_some_and(|task| task.tree().is_some())
            && self.plan.worktrees.as_ref().is_some_and(|trees| trees.setup.is_none());
        if let Ending::Failed(fault) = &mut verdict.ending
            && is_in_bare_tree
            && verdict.exit_code == Some(NOT_FOUND)
        {
            fault.error += "; a worktree lacks what git ignores, such as node_modules or a virtualenv, and `cohort init` \
                finds a set-up that installs it";
        }
    }
}

/// A variable that the submitter had, and that a job did not get as it was.
struct Withheld {
    name: String,
    /// It got the value less a login.
    is_changed: bool,
}

fn withheld(job: &Job) -> Vec<Withheld> {
    let Some(policy) = &job.sandbox else { return Vec::new() };
    let environ = environ::read(&job.env_file, None).unwrap_or_default();
    let names = environ.into_keys().filter_map(|name| name.into_string().ok()).filter(|name| is_worth_naming(name));
    let all = names.map(|name| Withheld { is_changed: policy.replaced.contains_key(&name), name });
    all.filter(|variable| variable.is_changed || policy.unset.contains(&variable.name)).collect()
}

/// `named` is all that may name a variable, and `printed` all that may complain.
fn advice(withheld: &[Withheld], named: &str, printed: &str) -> Option<String> {
    let words: BTreeSet<&str> = named.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').collect();
    let mut wanted: Vec<&Withheld> = withheld.iter().filter(|it| words.contains(it.name.as_str())).collect();
    if wanted.is_empty() && COMPLAINTS.iter().any(|complaint| printed.contains(complaint)) {
        wanted = withheld.iter().filter(|it| it.is_changed || is_secret_name(&it.name)).collect();
        // `NPM_TOKEN` comes first if npm has complained.
        wanted.sort_by_key(|it| !printed.contains(&it.name.split('_').next().unwrap_or_default().to_lowercase()));
    }
    let first = &wanted.first()?.name;
    let describe = |it: &&Withheld| if it.is_changed { format!("the login in {}", it.name) } else { it.name.clone() };
    let list = wanted.iter().take(MOST_NAMES).map(describe).collect::<Vec<_>>().join(", ");
    let more = if wanted.len() > MOST_NAMES { " and more" } else { "" };
    Some(format!("the sandbox withheld {list}{more}; `sandbox: {{env: [{first}]}}`, or --sandbox-env, passes one"))
}
