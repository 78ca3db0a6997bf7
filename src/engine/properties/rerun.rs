//! However a chain is edited, its rerun gives what a fresh run would.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use runner::digest;
use serde_json::json;

use super::{config, plans};
use crate::engine::{Action, Engine, Source, reuse};
use crate::model::fact::Audit;
use crate::model::fact::{Change, Ending, Entry, Fact, Item, Merged, MergedInto, Output, Request, Verdict};
use crate::model::id::{Part, StepId};
use crate::model::outcome::{Fault, Reason, State};
use crate::model::span;
use crate::model::step::{Node, Step};
use crate::model::task::Call;

/// A world in which a step's output follows from its definition and its input.
struct Run {
    engine: Engine,
    outputs: BTreeMap<StepId, String>,
    /// The steps that had a process.
    paid: Vec<StepId>,
    /// The command whose script has been edited.
    edited: Option<Call>,
}

impl Run {
    fn new(engine: Engine) -> Run {
        Run { engine, outputs: BTreeMap::new(), paid: Vec::new(), edited: None }
    }

    fn text(&self, source: &Source) -> String {
        match source {
            Source::Text(text) => text.clone(),
            Source::Job(job, _) | Source::Complaint(job) => self.outputs[&job.step].clone(),
            Source::Series(parts) => parts.iter().map(|part| self.text(part)).collect(),
            Source::Joined(members) | Source::Collected(members) => {
                members.iter().map(|member| format!("{}({})", member.status, self.text(&member.output))).collect()
            }
        }
    }

    fn record(&mut self, fact: Fact) {
        self.engine.apply(Entry { at: 0, fact });
    }

    /// The job that is launched as number `failing` fails for good.
    fn finish(&mut self, failing: usize) {
        loop {
            let Some(action) = self.engine.next(u64::MAX / 2).actions.into_iter().next() else {
                if self.engine.state() != State::Paused {
                    return;
                }
                let request = self
                    .engine
                    .gate()
                    .cloned()
                    .map(Request::Approve)
                    .or_else(|| super::talk::answer(&self.engine))
                    .unwrap();
                self.record(Fact::Requested(request));
                continue;
            };
            let fact = self.answer(action, failing);
            self.record(fact);
        }
    }

    fn answer(&mut self, action: Action, failing: usize) -> Fact {
        let change = |from: &str, step: &StepId| Change {
            from: from.into(),
            to: digest::of_bytes(format!("{from}{step}").as_bytes()),
            files: 1,
        };
        match action {
            Action::Await(_)
            | Action::Land(_)
            | Action::Start
            | Action::AwaitForks
            | Action::Stop(_)
            | Action::Refuse(..) => {
                unreachable!("each job ends at once")
            }
            Action::AwaitAdmission => Fact::Admitted,
            Action::CheckBatch => Fact::BatchChecked,
            Action::Expand(stage) => Fact::Expanded {
                stage,
                items: (0..2).map(|key| Item { key: key.to_string(), value: json!(key) }).collect(),
            },
            Action::Decide(step) => Fact::Decided { holds: self.engine.expression(&step).unwrap().text == "1", step },
            Action::Snapshot(stage) => Fact::Based { stage, commit: "later".into() },
            Action::MakeTree { tree, commit, .. } => Fact::TreeMade { tree, path: "/tree".into(), commit },
            Action::Audit => {
                Fact::Audited(Audit { ends: span::ends(&self.engine.complete_units()), concerns: Vec::new() })
            }
            Action::Assess(step, attempts) => super::best_of::assessed(step, attempts, 0),
            Action::LeaveCheckout => Fact::CheckoutLeft { commit: None },
            Action::Diff(step, _) => Fact::Diffed { step },
            Action::Copy(step) => Fact::Copied { step, path: None },
            Action::Save(step) if self.engine.task(&step).unwrap().is_reviewer => {
                Fact::Saved { step, change: None, doubt: None }
            }
            Action::Save(step) => {
                let tree = self.engine.tree(&self.engine.task(&step).unwrap().tree().unwrap()).unwrap();
                Fact::Saved { change: Some(change(&tree.tip, &step)), step, doubt: None }
            }
            Action::Merge(merge) => {
                let into = merge.into.map(|(tree, origin)| MergedInto {
                    tree,
                    changes: vec![change(&origin, &merge.step)],
                    origin,
                });
                Fact::Merged(Merged { step: merge.step, members: merge.members, into })
            }
            Action::CloseTree(tree) => Fact::TreeClosed { tree, kept: None, salvaged: None },
            Action::Rest(rest) => Fact::Rested(rest),
            Action::Launch(launch) if self.paid.len() == failing => {
                self.paid.push(launch.job.step.clone());
                Fact::Refused { step: launch.job.step, fault: Fault::new(Reason::Spawn, "") }
            }
            Action::Launch(launch) => {
                let job = launch.job.clone();
                let task = self.engine.task(&job.step).unwrap();
                let input = if task.spec.input == "{previous}" {
                    self.text(&self.engine.previous(&job.step))
                } else {
                    String::new()
                };
                let items: Vec<_> = self.engine.items(&job.step).into_iter().map(|(_, item)| &item.value).collect();
                let is_edited = self.edited.as_ref() == Some(&task.spec.call);
                let output = digest::of_bytes(json!([task.spec.call, input, items, is_edited]).to_string().as_bytes());
                let says_no = task.is_check && output.as_str() < "6";
                let ending = if says_no { Ending::Failed(Fault::new(Reason::Exit, "")) } else { Ending::Complete };
                if job.part == Part::Work {
                    // A reused step's review stands, and is not there again.
                    self.outputs.extend((!task.is_reviewer).then(|| (job.step.clone(), output)));
                    self.paid.push(job.step.clone());
                }
                self.record(Fact::Launched(launch));
                Fact::judged(
                    job,
                    Verdict {
                        ending,
                        exit_code: Some(says_no.into()),
                        output: Some(Output::Stdout),
                        ..Verdict::default()
                    },
                )
            }
        }
    }
}

/// Replaces, adds or drops a step, at the top or within a block or a loop.
fn edit(steps: &mut Vec<Step>, new: Step, die: usize) {
    let (index, kind, rest) = (die % steps.len(), die / 8 % 5, die / 40);
    let is_line = steps.iter().all(|step| step.needs.is_none());
    let is_long = steps.len() > 1;
    match (&mut steps[index].node, kind) {
        (Node::Block(block), 0..=2) => edit(&mut Arc::make_mut(block).steps, new, rest),
        (Node::Repeat(repeat), 0..=2) => edit(&mut Arc::make_mut(repeat).body, new, rest),
        (Node::Group(group), 0..=1) => Arc::make_mut(group).members[0] = plans::command("edited").into(),
        (Node::Task(task), 0) => Arc::make_mut(task).input = "{previous}".into(),
        (_, 3) if is_line => steps.insert(index, new),
        (_, 4) if is_line && is_long => _ = steps.remove(index),
        _ => steps[index] = Step { needs: steps[index].needs.clone(), ..new },
    }
}

fn rerun(old: &Run, chain: &[Step]) -> Run {
    go_on(
        old,
        reuse::inherit(&old.engine, &plans::plan("b", chain, &[], false, false), &[], &reuse::Changes::default()),
    )
}

fn go_on(old: &Run, inherited: reuse::Inheritance) -> Run {
    let mut run = seeded(old, inherited);
    run.finish(usize::MAX);
    run
}

fn seeded(old: &Run, inherited: reuse::Inheritance) -> Run {
    // The stored facts alone must carry it.
    let mut run = Run::new(Engine::new(inherited.engine.plan().clone()));
    inherited.facts.iter().for_each(|fact| run.record(serde_json::from_value(json!(fact)).unwrap()));
    run.outputs = inherited.jobs.iter().map(|(step, job)| (step.clone(), old.outputs[&job.step].clone())).collect();
    run
}

fn fresh(chain: &[Step], failing: usize) -> Run {
    let mut run = Run::new(Engine::new(plans::plan("a", chain, &[], false, false)));
    run.finish(failing);
    run
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_recheck_of_a_complete_run_gives_no_author_a_turn(chain in plans::chain()) {
        let old = fresh(&chain, usize::MAX);
        let inherited = reuse::inherit_attempts(&old.engine);
        if old.engine.state() == State::Complete && inherited.lost_turn(&old.engine).is_none() {
            let again = go_on(&old, inherited);
            let is_author = |step: &&StepId| again.engine.task(step).is_some_and(|task| task.spec.agent().is_some() && !task.is_reviewer);
            let paid_twice = again.paid.iter().filter(is_author).find(|step| old.paid.contains(step) && !reuse::is_final(&old.engine, step));
            prop_assert_eq!((again.engine.state(), paid_twice), (State::Complete, None));
        }
    }

    #[test]
    fn a_rerun_gives_the_result_of_a_fresh_run(chain in plans::chain(), new in plans::step(), die in 0..1_000_000usize, failing in 0..20usize) {
        let mut edited = chain.clone();
        edit(&mut edited, new, die);
        let (again, fresh) = (rerun(&fresh(&chain, failing), &edited), fresh(&edited, usize::MAX));
        // How far the others had come when a step failed is a matter of timing.
        prop_assert_eq!(again.engine.state(), fresh.engine.state());
        if fresh.engine.state() == State::Complete && fresh.engine.status(&Default::default()).totals.failed_steps == 0 {
            prop_assert_eq!(&again.outputs, &fresh.outputs);
            prop_assert_eq!(again.text(&again.engine.final_output()), fresh.text(&fresh.engine.final_output()));
        }
    }

    #[test]
    fn after_a_script_is_edited_a_rerun_gives_the_result_of_a_fresh_run(chain in plans::chain(), die in 0..1000usize) {
        let old = fresh(&chain, usize::MAX);
        let commands: Vec<_> = old.engine.tasks().filter(|task| task.spec.agent().is_none()).collect();
        let edited = commands.get(die % commands.len().max(1)).map(|task| task.spec.call.clone());
        let named = commands.iter().filter(|task| Some(&task.spec.call) == edited.as_ref()).map(|task| task.id.clone());
        let changes = reuse::Changes { commands: named.collect(), ..Default::default() };
        let plan = plans::plan("b", &chain, &[], false, false);
        let mut again = Run { edited: edited.clone(), ..seeded(&old, reuse::inherit(&old.engine, &plan, &[], &changes)) };
        let mut fresh = Run { edited, ..Run::new(Engine::new(plan)) };
        again.finish(usize::MAX);
        fresh.finish(usize::MAX);
        prop_assert_eq!(again.engine.state(), fresh.engine.state());
        if fresh.engine.state() == State::Complete && fresh.engine.status(&Default::default()).totals.failed_steps == 0 {
            prop_assert_eq!(&again.outputs, &fresh.outputs);
        }
    }

    #[test]
    fn a_check_that_saw_other_files_runs_again_and_its_step_does_not(chain in plans::chain(), die in 0..1000usize) {
        let old = fresh(&chain, usize::MAX);
        let is_checked = |task: &&crate::engine::TaskRun| task.is_complete() && task.spec.options.verify.is_some();
        let checked: Vec<_> = old.engine.tasks().filter(is_checked).collect();
        let is_whole = old.engine.state() == State::Complete && old.engine.status(&Default::default()).totals.failed_steps == 0;
        if let (true, Some(step)) = (is_whole, checked.get(die % checked.len().max(1)).map(|task| &task.id)) {
            let changes = reuse::Changes { checks: [step.clone()].into(), ..Default::default() };
            let again = go_on(&old, reuse::inherit(&old.engine, &plans::plan("b", &chain, &[], false, false), &[], &changes));
            prop_assert_eq!(again.engine.state(), State::Complete);
            prop_assert!(again.engine.task(step).unwrap().jobs().any(|(job, _)| job.part == Part::Verify));
            prop_assert!(!again.paid.contains(step));
        }
    }

    #[test]
    fn with_no_edit_nothing_is_paid_for_twice(chain in plans::chain()) {
        let old = fresh(&chain, usize::MAX);
        let status = old.engine.status(&Default::default());
        if status.state == State::Complete && status.totals.failed_steps == 0 {
            let again = rerun(&old, &chain);
            prop_assert_eq!(&again.paid, &[]);
            prop_assert_eq!(rerun(&again, &chain).paid, []);
        }
    }
}
