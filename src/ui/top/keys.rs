//! The key of each action.

use crate::judge::actions;
use crate::model::id::RunId;
use crate::model::status::Status;
use crate::model::work::WorkAction;

const KEYS: [(char, WorkAction, &str); 17] = [
    ('n', WorkAction::Answer, "answer"),
    ('a', WorkAction::Approve, "approve"),
    ('x', WorkAction::Reject, "reject"),
    ('s', WorkAction::Steer, "steer  i interrupt"),
    ('p', WorkAction::Pause, "pause"),
    ('c', WorkAction::Cancel, "cancel"),
    ('r', WorkAction::Resume, "resume"),
    ('t', WorkAction::Continue, "continue"),
    ('R', WorkAction::Rerun, "rerun"),
    ('C', WorkAction::Recheck, "recheck"),
    ('d', WorkAction::Diff, "diff"),
    ('l', WorkAction::Land, "land"),
    ('b', WorkAction::SendBack, "send back"),
    ('A', WorkAction::Apply, "apply"),
    ('P', WorkAction::Pr, "pr"),
    ('D', WorkAction::Dismiss, "dismiss"),
    ('u', WorkAction::Restore, "restore"),
];

pub fn action(pressed: char) -> Option<WorkAction> {
    KEYS.iter().find(|(key, ..)| *key == pressed).map(|(_, action, _)| *action)
}

/// The keys that apply to the selected run.
pub fn help(selected: Option<&Status>) -> String {
    let offered = selected.map(actions::of).unwrap_or_default();
    let own = offered.iter().filter_map(|offered| KEYS.iter().find(|(_, action, _)| action == offered));
    own.fold("q quit  tab pane".to_owned(), |line, (key, _, word)| format!("{line}  {key} {word}"))
}

/// What is asked before an action that cannot be taken back.
pub fn question(action: WorkAction, run: &RunId) -> Option<String> {
    use WorkAction::*;
    Some(match action {
        Cancel => format!("Cancel {run} and everything it started?"),
        Rerun => format!("Run {run} again (f: from the selected step, u: reuse what may be stale)?"),
        Land => format!("Land {run} on its checkout's current branch?"),
        SendBack => format!("Have the agent of {run} mend it, and land that?"),
        Apply => format!("Bring the changes of {run} into its checkout?"),
        Pr => format!("Push {run}, and open or update its pull request (f: and follow it)?"),
        Answer | Approve | Reject | Steer | Pause | Resume | Continue | Recheck | Diff | Dismiss | Restore => {
            return None;
        }
    })
}
