//! Pull requests and issues, with the real `gh`, the stand-in for GitHub in `tests/github`, and a bare repository behind it.

mod bases;
mod causes;
mod following;
mod issues;
mod opening;
mod other_commands;
mod reviewers;
pub mod site;
mod stacks;
