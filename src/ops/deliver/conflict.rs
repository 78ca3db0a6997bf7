//! How an agent is asked to resolve a merge's conflicts, for a landing and for a pull request alike.

use crate::worktree::case::CLASH_SUFFIX;

/// `listed` has a line for each file.
pub fn instructions(listed: &str) -> String {
    let mut text = format!(
        "Settle the conflicts in these, keeping what both sides meant, and leave no conflict markers. One that has \
         none was deleted on one side, or is binary.\n{listed}"
    );
    if listed.contains(CLASH_SUFFIX) {
        text += &format!(
            "\n\nA name that ends in `{CLASH_SUFFIX}` is one of yours that the other side has in another letter case. \
             Move its contents there, or give it a name of its own."
        );
    }
    text
}
