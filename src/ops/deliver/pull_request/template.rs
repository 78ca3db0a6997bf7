//! The repository's template for the description of a pull request.

use std::io;
use std::path::{Path, PathBuf};

use crate::worktree::Git;

/// Where GitHub looks, in its order.
const FOLDERS: [&str; 3] = [".github", "", "docs"];

/// As `commit` has it. Its name may have any letter case and any extension.
pub fn read(git: &Git, commit: &str) -> io::Result<Option<String>> {
    let files = git.list(&["ls-tree", "-z", "--name-only", "--full-tree", commit, "--", ".github/", ".", "docs/"])?;

    let is_template =
        |file: &&PathBuf| file.file_stem().is_some_and(|it| it.eq_ignore_ascii_case("pull_request_template"));
    for folder in FOLDERS {
        for file in files.iter().filter(is_template).filter(|file| file.parent() == Some(Path::new(folder))) {
            // A folder of that name has several, among which a person chooses.
            if let Ok(text) = git.run(&["cat-file", "blob", &format!("{commit}:{}", file.display())]) {
                return Ok(Some(text.trim_start_matches('\u{feff}').to_owned()));
            }
        }
    }
    Ok(None)
}
