//! `docs/tutorial.md`, from its first block to its last.

use super::page;
use super::reader::Reader;
use super::shop::{DISCOUNT, EMPTY_CART};
use crate::support::assert_has;

#[test]
fn the_tutorial_lands_one_task_by_itself_and_one_after_review() {
    let mut reader = Reader::new(&page::read("docs/tutorial.md"), "pi");
    reader.script_tasks(&[DISCOUNT, EMPTY_CART]);

    // `.ci/try-install` tests the installation.
    reader.skip(&["cargo install"]);
    reader.run("cohort doctor");
    reader.run("mkdir shop");
    reader.run("cohort init");
    reader.run("cat > TODO.md");
    reader.run("cohort run --each TODO.md --land");
    reader.run_expecting("cohort wait --batch", 3);
    reader.assert_landed("T1");

    reader.run("cohort diff last");
    reader.run("cohort approve last");
    reader.run("git log");
    reader.assert_landed("T1 T2");
    // Only the set-up has made a virtualenv, and only in the worktrees.
    reader.sh("test ! -e .venv").ok();
    assert_has(reader.sh("python3 -m pytest").ok(), &["3 passed"]);
    reader.finish();
}
