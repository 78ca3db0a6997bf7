//! Groups: `parallel`, `expand` and `count`, and what becomes of their members' changes.

use std::path::Path;
use std::sync::Arc;

use super::blocks::inheriting;
use super::steps::{Place, text};
use super::{Compiler, outputs};
use crate::catalog::chain::{self, Step};
use crate::catalog::scalar::{Count, Flag, Text};
use crate::model::error::Result;
use crate::model::hint::hint;
use crate::model::option::SpecOption;
use crate::model::step::{self, CONFLICTS, Expand, Group, Merge, Node, OnConflict};
use crate::model::task::{Permissions, Task};
use crate::model::template::{self, Scope};

const GROUP_KEYS: [&str; 4] = ["concurrency", "failFast", "collect", "merge"];
/// A group takes these on behalf of its tasks.
const SHARED_KEYS: [&str; 11] = [
    "phase",
    "cwd",
    "timeout",
    "idleTimeout",
    "retries",
    "count",
    "pool",
    "worktree",
    "continueOnError",
    "backend",
    "slurm",
];

const RESOLVE: &str = "Several changes were merged in this checkout, and they conflict in these files:\n\n{conflicts}\n\n\
    Settle each conflict so that the purpose of every change is kept, and leave no conflict marker. \
    The changes were made for this task:\n\n{task}";

/// Fails if a file of the conflict still has a marker.
const RESOLVED: &str = r#"cd "$(git rev-parse --show-toplevel)" && printf '%s\n' "$COHORT_ITEM" | while IFS= read -r file; do ! grep -sHnE '^(<{7}|>{7}) ' -- "$file" || exit 1; done"#;

impl Compiler<'_> {
    pub(super) fn group(&mut self, step: &Step, place: Place) -> Result<Node> {
        self.allow(step, "a group", &[&["parallel", "expand", "as", "label"], &GROUP_KEYS, &SHARED_KEYS])?;
        let expand = step.expand.as_ref().map(|expand| self.expand(step, expand)).transpose()?;
        let item = expand.as_ref().map(|expand| expand.item.clone());
        let items: Vec<String> = place.scope.items.iter().cloned().chain(item.clone()).collect();
        self.items.extend(item);
        let inside = Place {
            is_copied: place.is_copied || expand.is_some(),
            scope: Scope { items: &items, ..place.scope },
            ..place
        };

        let written = step.members();
        self.note_overridden(step, written, &SHARED_KEYS);
        let runtime_before = self.previous_runtime.clone();
        let mut members = Vec::new();
        for member in written {
            if !matches!(self.kind(member)?, "agent" | "run" | "steps" | "use") {
                let error = self.at(member, "", "a group holds only `agent` and `run` tasks, and blocks");
                return Err(error.hint("put this step in a block, as in {steps: [...]}"));
            }
            if member.needs.is_some() {
                let error = self.at(member, "needs", "the members of a group all start together");
                return Err(error.hint("put `needs` on the group, or these steps in a block"));
            }
            let shared = shared(member, step);
            let compiled = self.member(&shared, inside)?;
            if let Node::Task(task) = &compiled.node {
                self.refuse_idle_fork(member, task, runtime_before.as_deref())?;
            }
            if expand.is_some() && (written.len() > 1 || shared.count.is_some()) {
                let error = self.at(step, "parallel", "a fan-out has one task, with no `count`, which each item gets");
                return Err(error.hint("write parallel: {agent: reviewer}, or parallel: {steps: [...]} for several"));
            }
            if compiled.name().is_some() && (expand.is_some() || compiled.copies() > 1) {
                let error = self.at(member, "as", "`as` would name many outputs here");
                return Err(error.hint("name them together, with `collect: {as: NAME}` on the group"));
            }
            members.push(compiled);
        }
        let tasks = members.iter_mut().zip(written).filter_map(|(member, written)| match &mut member.node {
            Node::Task(task) => Some((Arc::make_mut(task), written.output.as_ref().and_then(|path| path.0.as_deref()))),
            Node::Group(_) | Node::Repeat(_) | Node::Block(_) | Node::Approve(_) | Node::Ask(_) => None,
        });
        outputs::keep_apart(tasks.collect(), self.caller.variable("HOME").map(Path::new));
        self.finish_group(step, members, expand, place)
    }

    /// A task or a block with `count`, which is a group of its copies.
    pub(super) fn copies(&mut self, step: &Step, place: Place) -> Result<Node> {
        let keys =
            step.keys.iter().filter(|(key, _)| key != "as" && !GROUP_KEYS.contains(&key.as_str())).cloned().collect();
        let member = self.member(&Step { name: None, condition: None, keys, ..step.clone() }, place)?;
        self.finish_group(step, vec![member], None, place)
    }

    fn member(&mut self, step: &Step, place: Place) -> Result<step::Step> {
        let is_copied = place.is_copied || step.count.as_ref().is_some_and(|count| count.0 > 1);
        self.step(step, Place { in_group: true, is_copied, ..place })
    }

    fn finish_group(
        &mut self,
        step: &Step,
        members: Vec<step::Step>,
        expand: Option<Expand>,
        place: Place,
    ) -> Result<Node> {
        let concurrency = step.concurrency.as_ref().map_or(4, |count| count.0);
        if concurrency == 0 {
            return Err(self
                .at(step, "concurrency", "`concurrency` must be at least 1")
                .hint("it is how many tasks run at once"));
        }
        let group = Group {
            merge: self.merge(step, &members, place)?,
            best_of: None,
            members,
            expand,
            concurrency,
            fail_fast: step.fail_fast.as_ref().is_some_and(|flag| flag.0),
            label: text(&step.label),
            name: text(&step.name),
            collect: step.collect.as_ref().map(|collect| collect.name.0.clone()),
        };
        self.note_idle_group_keys(step, &group);
        Ok(Node::Group(Arc::new(group)))
    }

    fn merge(&mut self, step: &Step, members: &[step::Step], place: Place) -> Result<Option<Merge>> {
        let written = text(&step.merge);
        if !members.iter().any(step::Step::has_own_tree) {
            if written.as_ref().is_some_and(|word| Flag::parse(&word.as_str().into()) == Ok(Flag(false))) {
                let error = "`merge: false` cannot keep the members' changes apart: none has a worktree of its own";
                return Err(self.at(step, "merge", error).hint("add `worktree: true`"));
            } else if written.is_some() {
                self.warn(
                    step,
                    "merge",
                    "`merge` has no effect: no member has a worktree of its own; add `worktree: true`",
                );
            }
            return Ok(None);
        }
        if self.caller.is_confined && !place.in_tree && written.as_deref().is_some_and(|word| word != "false") {
            let error = self.at(step, "merge", "a run that is started from a sandbox cannot merge into the checkout");
            return Err(error.hint(hint![
                "run it with ",
                SpecOption::Worktree,
                ", and take its work with `cohort diff ID | git apply`"
            ]));
        }
        let on_conflict = match written.map(|word| Flag::parse(&word.as_str().into()).map_err(|_| word)) {
            // With nothing after it, `apply` takes each member's changes by themselves.
            None if place.in_tree && !place.is_last => OnConflict::Fail,
            None | Some(Ok(Flag(false))) => return Ok(None),
            Some(Ok(Flag(true))) => OnConflict::Fail,
            Some(Err(agent)) => OnConflict::Resolve(self.resolver(step, agent, place)?.into()),
        };
        Ok(Some(Merge { into_tree: place.in_tree, on_conflict }))
    }

    fn resolver(&mut self, group: &Step, agent: String, place: Place) -> Result<Task> {
        let step = Step {
            agent: Some(Text(agent)),
            task: Some(Text(RESOLVE.into())),
            label: Some(Text("settle the conflict".into())),
            worktree: Some(Flag(true)),
            retries: group.retries.clone().or(Some(Count(1))),
            line: group.line_of("merge"),
            ..Step::default()
        };
        let scope = Scope { items: &[CONFLICTS.into()], ..Scope::default() };
        // It is given the task only as background, so a run needs none for its sake.
        let (has_task, reads_task) = (std::mem::replace(&mut self.has_task, true), self.reads_task);
        let mut task = self.task(&inheriting(&step, group), Place { in_group: true, first: false, scope, ..place })?;
        self.has_task = has_task;
        self.reads_task = reads_task;
        if task.agent().is_some_and(|agent| agent.permissions == Permissions::ReadOnly) {
            let error =
                self.at(group, "merge", format!("{} is read-only, so it cannot settle a conflict", task.title()));
            return Err(error.hint("name an agent that can edit"));
        }
        task.options.verify = Some(RESOLVED.into());
        Ok(task)
    }

    fn expand(&self, step: &Step, expand: &chain::Expand) -> Result<Expand> {
        let (output, item) = (expand.from.output.0.clone(), text(&expand.item).unwrap_or("item".into()));
        self.require_output(step, "expand", &output, false)?;
        if !template::is_name(&item) || ["task", "previous", "chain_dir", "outputs", "until"].contains(&item.as_str()) {
            return Err(self
                .at(step, "expand", format!("`{item}` cannot name the item"))
                .hint("choose a name that is not a placeholder already"));
        }
        let (path, key) = (text(&expand.from.path).unwrap_or_default(), text(&expand.key));
        if let Some(bad) = key.iter().chain([&path]).find(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
            return Err(self
                .at(step, "expand", format!("`{bad}` is not a JSON pointer"))
                .hint(format!("did you mean `/{}`?", bad.replace('.', "/"))));
        }
        let (max_items, fail_on_empty) =
            (expand.max_items.as_ref().map(|most| most.0), expand.on_empty.as_ref().is_some_and(|fails| fails.0));
        Ok(Expand { output, path, item, key, max_items, fail_on_empty })
    }
}

/// A group's member, with the group's [`SHARED_KEYS`] where it has none of its own.
fn shared(member: &Step, group: &Step) -> Step {
    let member = inheriting(member, group);
    Step {
        count: member.count.clone().or(group.count.clone()),
        worktree: member.worktree.clone().or(group.worktree.clone()),
        continue_on_error: member.continue_on_error.clone().or(group.continue_on_error.clone()),
        ..member
    }
}
