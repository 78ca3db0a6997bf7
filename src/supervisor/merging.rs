//! The chores that bring work together: a group's merge, and a step's `{diff}`.

use std::io::{self, Write};
use std::path::PathBuf;

use runner::{crash, durable};

use super::tree_ops::{TreeOps, history, lasting, persist};
use crate::engine::{Changed, Conflicts, Merge, Worktree};
use crate::model::error::Error;
use crate::model::fact::{Change, Conflict, Fact, Merged, MergedInto};
use crate::model::hint::{Verb, hint};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason};
use crate::model::status::WorktreeStatus;
use crate::model::text;
use crate::worktree::{self, Applied, Checkout, Tree, checkout};

/// What came of a merge.
enum Outcome {
    /// With the change that it made to a tree.
    Clean(Option<Change>),
    /// These files conflict with those of this commit, or with one another.
    Conflicts(String, Vec<PathBuf>),
}

impl TreeOps {
    /// `on_disk` is the tree to merge into, if it is more than its commits.
    pub fn merge(&self, merge: Merge, on_disk: Option<Worktree>) -> io::Result<Vec<Fact>> {
        let id = merge.into.as_ref().map_or(StepId::RUN, |(tree, _)| tree.clone());
        let fact = self.with_tree(&id, |tree| {
            lasting(crash::around("tree.merge", || persist(|| self.settle(tree, &merge, on_disk.as_ref()))))
        })?;
        Ok(vec![fact.unwrap_or_else(|error| {
            let fault = Fault::new(Reason::Storage, format!("its members' changes could not be merged: {error}"));
            Fact::Refused { step: merge.step, fault }
        })])
    }

    fn settle(&self, tree: &Tree, merge: &Merge, on_disk: Option<&Worktree>) -> io::Result<Fact> {
        let (step, members) = (merge.step.clone(), merge.members.clone());
        let reference = WorktreeStatus::reference(self.run.id(), &step);
        Ok(match (self.bring_in(tree, merge, on_disk, &reference)?, merge.on_conflict) {
            (Outcome::Clean(change), _) => {
                let into = merge.into.clone().map(|(tree, origin)| MergedInto {
                    tree,
                    origin,
                    changes: Vec::from_iter(change),
                });
                Fact::Merged(Merged { step, members, into })
            }
            (Outcome::Conflicts(_, files), Conflicts::LeaveOut) => {
                Fact::LeftOut { step, members, files: text::paths(&files) }
            }
            (Outcome::Conflicts(base, files), on_conflict) => {
                let began = runner::now();
                match tree.merged(&base, &merge.changes, &format!("The conflict of step {step}"))? {
                    // If git itself finds none, what is in the way is nothing that an agent could settle.
                    (commit, marked) if on_conflict == Conflicts::HandOver && !marked.is_empty() => {
                        tree.repository.publish(&format!("{reference}-conflict"), &commit, began)?;
                        let files = marked.iter().map(|file| file.to_string_lossy().into_owned()).collect();
                        Fact::Conflicted(Conflict { step, members, base, commit, files })
                    }
                    _ => {
                        let id = self.run.id();
                        let error = Error::new(format!("its members' changes conflict in {}", text::paths(&files)));
                        let error = error.hint(hint![
                            "each member's work is saved. Give the group `merge: AGENT` to have the conflict settled, and ",
                            Verb::Rerun.on(id),
                            format!("; or take one member's with `cohort apply {id} --step MEMBER`"),
                            format!("; or go on without any with `cohort resume {id} --skip {step}`")
                        ]);
                        Fact::Refused { step, fault: Fault::new(Reason::Conflict, error) }
                    }
                }
            }
        })
    }

    fn bring_in(&self, tree: &Tree, merge: &Merge, on_disk: Option<&Worktree>, reference: &str) -> io::Result<Outcome> {
        if merge.changes.is_empty() {
            return Ok(Outcome::Clean(None));
        }
        let (began, git) = (runner::now(), &tree.repository.git);
        let subject = format!("Merge step {} (cohort run {})", merge.step, self.run.id());
        if let (Some((_, tip)), None) = (&merge.into, on_disk) {
            let (to, conflicts) = tree.merged(tip, &merge.changes, &subject)?;
            if !conflicts.is_empty() {
                return Ok(Outcome::Conflicts(tip.clone(), conflicts));
            }
            tree.repository.publish(reference, &to, began)?;
            let files = git.differing(tip, &to)?.len() as u32;
            return Ok(Outcome::Clean((to != *tip).then(|| Change { from: tip.clone(), to, files })));
        }

        let top = if on_disk.is_some() { tree.git()? } else { git.at(tree.checkout) };
        let mut files = Checkout::open(top, self.run.home().root())?;
        files.recover()?;
        match (files.apply(&merge.changes, &format!("{reference}-before-merge"))?, on_disk) {
            (Applied::Files(_) | Applied::Overruled(_), None) => Ok(Outcome::Clean(None)),
            (Applied::Files(_) | Applied::Overruled(_), Some(state)) => {
                // If this is a second try, the first may have written objects that it did not sync.
                let saved = tree.save(&history(state), &state.tip, reference, &subject, worktree::recently())?;
                Ok(Outcome::Clean(saved.change))
            }
            (Applied::Conflicts(files) | Applied::Submodules(files), Some(state)) => {
                Ok(Outcome::Conflicts(state.tip.clone(), files))
            }
            (Applied::Conflicts(files) | Applied::Submodules(files), None) => {
                Ok(Outcome::Conflicts(self.record_checkout(tree)?, files))
            }
        }
    }

    pub fn record_checkout(&self, tree: &Tree) -> io::Result<String> {
        checkout::snapshot(&tree.repository.git.at(tree.checkout), tree.run, self.run.home().root(), tree.scratch)
    }

    /// An agent in the checkout is told if there can be none, since it can look for itself. A reviewer would accept nothing.
    pub fn diff(&self, step: StepId, changed: &Changed, is_for_agent: bool) -> io::Result<Vec<Fact>> {
        let file = self.run.diff_file(&step);
        file.parent().map_or(Ok(()), durable::make_dirs)?;
        let write = |tree: &Tree| {
            let parts: Vec<(String, Vec<Change>)> = match changed {
                Changed::Saved(spans) => vec![(String::new(), spans.clone())],
                Changed::Attempts(all) => {
                    all.iter().map(|(id, spans)| (format!("\n# The change of attempt {id}\n"), spans.clone())).collect()
                }
                Changed::Checkout(from) if from.is_empty() => {
                    return Err(io::Error::other("git could not record the checkout when the run began"));
                }
                Changed::Checkout(from) => {
                    vec![(
                        String::new(),
                        vec![Change { from: from.clone(), to: self.record_checkout(tree)?, files: 0 }],
                    )]
                }
            };
            durable::replace_with(&file, |out| {
                for (heading, spans) in &parts {
                    out.write_all(heading.as_bytes())?;
                    out.flush()?;
                    spans.iter().try_for_each(|span| tree.repository.write_diff(span, out.get_ref()))?;
                }
                Ok(())
            })?;
            durable::sync_parents(&file, 3)
        };
        let written =
            self.with_tree(&StepId::RUN, |tree| lasting(crash::around("tree.diff", || persist(|| write(tree)))))?;
        Ok(vec![match written {
            Ok(()) => Fact::Diffed { step },
            Err(error) if is_for_agent && matches!(changed, Changed::Checkout(_)) => {
                durable::replace(&file, format!("[The changes could not be listed: {error}]\n").as_bytes())?;
                durable::sync_parents(&file, 3)?;
                Fact::Diffed { step }
            }
            Err(error) => Fact::Refused {
                step,
                fault: Fault::new(Reason::Storage, format!("its {{diff}} could not be made: {error}")),
            },
        }])
    }
}
