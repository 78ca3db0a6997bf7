//! The chains that are cut, and the work that each of their steps leaves.
//!
//! A step changes only the folder that is named after it, so its work can be checked whatever later
//! steps were doing. Every step is safe to run again after being cut anywhere.

use std::collections::BTreeMap;

use crate::support::World;

/// Makes, changes, replaces, renames and deletes a file, leaves a note in the chain's folder, and prints.
const EDIT: &str = r#"#!/bin/sh -e
mark $COHORT_RUN_ID/$COHORT_STEP $COHORT_ATTEMPT
cd $COHORT_STEP
mkdir -p new
text $COHORT_STEP made > new/made
text $COHORT_STEP changed > changed
text $COHORT_STEP replaced > draft
mv draft replaced
[ ! -e unmoved ] || mv unmoved moved
rm -f deleted
text $COHORT_STEP note > $COHORT_CHAIN_DIR/$COHORT_STEP.note
text $COHORT_STEP output
"#;

/// `check STEP...` fails unless the files here are as those steps left them.
const CHECK: &str = r#"#!/bin/sh -e
for step; do
    text $step made | cmp - $step/new/made
    text $step changed | cmp - $step/changed
    text $step replaced | cmp - $step/replaced
    text $step original | cmp - $step/moved
    [ ! -e $step/unmoved ]
    [ ! -e $step/deleted ]
done
"#;

/// Commits the step's folder, after clearing the locks that a lost attempt may have left.
const COMMIT: &str = r#"#!/bin/sh -e
if [ $COHORT_ATTEMPT != 1 ]; then
    common=$(git rev-parse --git-common-dir)
    rm -f $(git rev-parse --git-dir)/*.lock $common/packed-refs.lock $common/refs/heads/main.lock
fi
git add --all $COHORT_STEP
git -c maintenance.auto=false commit --quiet --allow-empty -m "step $COHORT_STEP, attempt $COHORT_ATTEMPT"
"#;

/// Writes the conversation of the transcript that is replayed, where Claude Code would.
const CONVERSE: &str = r#"#!/bin/sh -e
session=$(sed -n '1s/.*"session_id":"\([^"]*\)".*/\1/p' $TRANSCRIPTS/claude-plain.jsonl)
mkdir -p $HOME/.claude/projects/project
text $COHORT_STEP conversation > $HOME/.claude/projects/project/$session.jsonl
"#;

/// Prints what [`text`] returns.
const TEXT: &str = "#!/bin/sh\nexec seq -f \"$1 $2 %g\" 500\n";

pub fn install_programs(world: &World) {
    for (name, script) in [("edit", EDIT), ("check", CHECK), ("commit", COMMIT), ("converse", CONVERSE), ("text", TEXT)]
    {
        world.program(name, script);
    }
}

/// The contents of one of a step's files. They fill more than one block.
pub fn text(step: &str, what: &str) -> String {
    (1..=500).map(|line| format!("{step} {what} {line}\n")).collect()
}

/// Contents by path.
pub type Files = BTreeMap<String, String>;

pub struct Chain {
    pub yaml: &'static str,
    pub flags: &'static str,
    pub steps: &'static [Step],
}

pub struct Step {
    pub id: &'static str,
    pub place: Place,
    /// What it leaves besides its files and its note.
    pub extras: &'static [Extra],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Checkout,
    Worktree,
}

pub enum Extra {
    Commit,
    OutputCopy,
    Conversation,
}

pub const CHAINS: [Chain; 4] = [
    Chain {
        yaml: "
- {run: edit, output: 1.out}
- {run: check 1 && edit && commit}
- parallel: [{run: edit}, {run: edit, verify: check 3.2}]
- {agent: claude, env: {AFTER: edit > /dev/null && converse}}",
        flags: "",
        steps: &[
            Step { id: "1", place: Place::Checkout, extras: &[Extra::OutputCopy] },
            Step { id: "2", place: Place::Checkout, extras: &[Extra::Commit] },
            Step { id: "3.1", place: Place::Checkout, extras: &[] },
            Step { id: "3.2", place: Place::Checkout, extras: &[] },
            Step { id: "4", place: Place::Checkout, extras: &[Extra::Conversation] },
        ],
    },
    // One tree, which the steps share.
    Chain {
        yaml: "
- {run: edit}
- {run: check 1 && edit && commit, verify: check 1 2}
- {run: check 1 2 && edit, output: 3.out}",
        flags: "--worktree",
        steps: &[
            Step { id: "1", place: Place::Worktree, extras: &[] },
            Step { id: "2", place: Place::Worktree, extras: &[Extra::Commit] },
            Step { id: "3", place: Place::Worktree, extras: &[Extra::OutputCopy] },
        ],
    },
    // Trees of their own, which start from uncommitted work in the checkout.
    Chain {
        yaml: "
- {run: edit}
- {parallel: [{run: check 1 && edit}, {run: check 1 && edit && commit}], worktree: true}",
        flags: "",
        steps: &[
            Step { id: "1", place: Place::Checkout, extras: &[] },
            Step { id: "2.1", place: Place::Worktree, extras: &[] },
            Step { id: "2.2", place: Place::Worktree, extras: &[Extra::Commit] },
        ],
    },
    // Trees of their own, which start from the shared one.
    Chain {
        yaml: "
- {agent: claude, env: {AFTER: edit > /dev/null && converse}}
- parallel: [{run: check 1 && edit && commit}, {run: check 1 && edit}]",
        flags: "--worktree",
        steps: &[
            Step { id: "1", place: Place::Worktree, extras: &[Extra::Conversation] },
            Step { id: "2.1", place: Place::Worktree, extras: &[Extra::Commit] },
            Step { id: "2.2", place: Place::Worktree, extras: &[] },
        ],
    },
];

impl Chain {
    pub fn has_worktrees(&self) -> bool {
        self.steps.iter().any(|step| step.place == Place::Worktree)
    }

    /// The checkout before the run.
    pub fn files_before(&self) -> Files {
        self.steps.iter().flat_map(Step::files_before).collect()
    }

    /// The checkout once the run is complete.
    pub fn files_unapplied(&self) -> Files {
        let files = |step: &Step| match step.place {
            Place::Checkout => step.files_after(),
            Place::Worktree => step.files_before(),
        };
        self.steps.iter().flat_map(files).collect()
    }

    /// The checkout after `cohort apply`.
    pub fn files_applied(&self) -> Files {
        self.steps.iter().flat_map(Step::files_after).collect()
    }
}

impl Step {
    fn files_before(&self) -> Files {
        self.files(&[("changed", "before"), ("replaced", "before"), ("unmoved", "original"), ("deleted", "doomed")])
    }

    pub fn files_after(&self) -> Files {
        self.files(&[("changed", "changed"), ("replaced", "replaced"), ("moved", "original"), ("new/made", "made")])
    }

    fn files(&self, files: &[(&str, &str)]) -> Files {
        files.iter().map(|(name, what)| (format!("{}/{name}", self.id), text(self.id, what))).collect()
    }
}
