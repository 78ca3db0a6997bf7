//! The stash belongs to the whole repository, so a step's `git stash pop` can take the user's entry.

use std::fs;
use std::io;
use std::path::Path;

use runner::durable;

use super::git::Git;

/// Returns a note for each entry that has gone since the list in `seen` was made, and makes it again.
///
/// Nothing is put back: the user may have taken the entry meanwhile.
pub fn compare(git: &Git, seen: &Path) -> io::Result<Vec<String>> {
    let before = durable::optional(fs::read_to_string(seen))?.unwrap_or_default();
    let now = git.run(&["stash", "list", "--format=%H %gs"])?;
    durable::write(seen, now.as_bytes())?;
    let gone = before.lines().filter_map(|line| line.split_once(' ')).filter(|(commit, _)| !now.contains(commit));
    let note = |(commit, subject): (&str, &str)| {
        format!(
            "the stash is shared with your checkout, and lost the entry `{}` while this step ran; \
             `git stash store {commit}` puts it back",
            crate::model::text::gist(subject, 80)
        )
    };
    Ok(gone.take(10).map(note).collect())
}
