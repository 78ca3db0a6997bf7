//! The README's first screens.

use super::page;
use super::reader::Reader;
use super::shop::{self, DISCOUNT, EMPTY_CART, RECEIPT};
use crate::support::assert_has;

#[test]
fn the_readme_lands_a_backlog_and_holds_the_task_that_changed_a_test() {
    let mut reader = Reader::new(page::opening(&page::read("README.md")), "pi");
    let waiting = format!("{} (after T1)", EMPTY_CART.title);
    shop::in_python(&reader, &shop::backlog(&[DISCOUNT.title, &waiting, RECEIPT.title]));
    reader.script_tasks(&[DISCOUNT, EMPTY_CART, RECEIPT]);

    // These build cohort itself.
    reader.skip(&["cargo run -- run --wait survey", "cargo test --workspace"]);
    reader.run("cohort init");
    reader.run("cohort run --each TODO.md --land");
    reader.sh("cohort wait --batch --timeout 120").code(3);
    reader.run("cohort status");

    // The README does not ask for a commit of what `init` wrote.
    reader.sh("rm -r .cohort").ok();
    reader.assert_landed("T1 T3");
    assert_has(reader.sh("uv run python -m pytest").ok(), &["3 passed"]);
    reader.finish();
}
