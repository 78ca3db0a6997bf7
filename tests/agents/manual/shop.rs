//! The project of the pages, in three languages, and the tasks that its agents are given.

use super::reader::{Reader, Task};
use super::tools;

pub const DISCOUNT: Task = Task {
    title: "Give total an optional discount in percent",
    edit: r"sed -i 's/(prices):/(prices, discount=0):/; s|sum(prices)|& * (100 - discount) / 100|' shop.py
printf 'from shop import total\n\ndef test_discount():\n    assert total([20, 30], 10) == 45\n' > test_discount.py",
    answer: "total now takes a discount, and a new test covers it.",
};

/// The old test of an empty cart fails on this change, so it needs review.
pub const EMPTY_CART: Task = Task {
    title: "Make total raise ValueError for an empty cart",
    edit: r#"sed -i '1a\    if not prices:\n        raise ValueError("the cart is empty")' shop.py
sed -i '1i import pytest' test_shop.py
sed -i 's/assert total(\[\]) == 0/with pytest.raises(ValueError):\n        total([])/' test_shop.py"#,
    answer: "An empty cart now raises ValueError, and its test expects that.",
};

pub const RECEIPT: Task = Task {
    title: "Add a function that prints a receipt",
    edit: r"printf 'def print_receipt(prices):\n    print(*prices)\n' > receipt.py",
    answer: "receipt.py has the new function.",
};

/// What a reviewer asks for on the request of [`DISCOUNT`].
pub const DOCSTRING: Task = Task {
    title: "Please say in a docstring that the discount is in percent.",
    edit: r#"sed -i '1a\    """The discount is in percent."""' shop.py"#,
    answer: "I added the docstring.",
};

pub const NODE_DISCOUNT: Task = Task {
    title: DISCOUNT.title,
    edit: r"sed -i 's|(prices) => sum(prices)|(prices, discount = 0) => sum(prices) * (100 - discount) / 100|' shop.js
echo 'require(`assert`).equal(require(`./shop`).total([20, 30], 10), 45)' > discount.test.js",
    answer: DISCOUNT.answer,
};

pub const RUST_DISCOUNT: Task = Task {
    title: "Add a function that takes a discount off a price",
    edit: r"echo 'pub fn discounted(price: u32, percent: u32) -> u32 { price * (100 - percent) / 100 }' >> src/lib.rs
echo '#[test] fn discount() { assert_eq!(shop::discounted(50, 10), 45) }' >> tests/shop.rs",
    answer: "I added discounted, with a test.",
};

/// The wheels that the tests have are only those for Linux.
const PYPROJECT: &str = r#"[project]
name = 'shop'
version = '1'
requires-python = '>=3.11'

[dependency-groups]
dev = ['pytest']

[tool.uv]
no-index = true
find-links = ['wheels']
environments = ['sys_platform == "linux"']
"#;

const PYTHON_TESTS: &str = "from shop import total

def test_total():
    assert total([20, 30]) == 50

def test_empty_cart():
    assert total([]) == 0
";

const PACKAGE: &str =
    r#"{"name": "shop", "scripts": {"test": "node --test"}, "dependencies": {"sum": "file:vendor/sum"}}"#;

/// It fails in a worktree that lacks either the dependency or the ignored `.env`.
const NODE_TEST: &str = "require('fs').readFileSync('.env')
require('assert').equal(require('./shop').total([20, 30]), 50)
";

/// A checklist of these tasks, from T1 on.
pub fn backlog(titles: &[&str]) -> String {
    (1..).zip(titles).map(|(number, title)| format!("- [ ] T{number} {title}\n")).collect()
}

/// A repository that uv manages. Its dependencies are not installed.
pub fn in_python(reader: &Reader, backlog: &str) {
    reader.lab.world.write("pyproject.toml", PYPROJECT);
    // The lock file has a relative path to the wheels, which must hold in every worktree.
    let tools = tools::install("install-build-tools");
    reader.sh(&format!("cp -R '{tools}/wheels' . && uv lock")).ok();
    reader.lab.world.repository(&[
        ("shop.py", "def total(prices):\n    return sum(prices)\n"),
        ("test_shop.py", PYTHON_TESTS),
        (".gitignore", ".venv\n__pycache__\n"),
        ("TODO.md", backlog),
    ]);
}

/// The same, with the project's file that `cohort init` would write, committed and trusted.
pub fn after_init(reader: &Reader, backlog: &str) {
    in_python(reader, backlog);
    reader.lab.world.project("setup = 'uv sync'\nverify = 'uv run python -m pytest'\nworktree = true\n");
}

pub fn in_node(reader: &Reader) {
    let world = &reader.lab.world;
    world.write("package.json", PACKAGE);
    world.write("vendor/sum/package.json", r#"{"name": "sum", "version": "1.0.0"}"#);
    reader.sh("npm install --package-lock-only").ok();
    world.repository(&[
        ("vendor/sum/index.js", "module.exports = (numbers) => numbers.reduce((a, b) => a + b, 0)\n"),
        ("shop.js", "const sum = require('sum')\nexports.total = (prices) => sum(prices)\n"),
        ("shop.test.js", NODE_TEST),
        (".env", "CURRENCY=EUR\n"),
        (".gitignore", "node_modules\n.env\n"),
        ("TODO.md", &backlog(&[NODE_DISCOUNT.title])),
    ]);
}

pub fn in_rust(reader: &Reader) {
    let world = &reader.lab.world;
    world.write("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n\n[lib]\ntest = false\ndoctest = false\n");
    world.write("src/lib.rs", "pub fn total(prices: &[u32]) -> u32 { prices.iter().sum() }\n");
    reader.sh("cargo generate-lockfile").ok();
    world.repository(&[
        ("tests/shop.rs", "#[test] fn total() { assert_eq!(shop::total(&[20, 30]), 50) }\n"),
        (".gitignore", "/target\n"),
        ("TODO.md", &backlog(&[RUST_DISCOUNT.title])),
    ]);
}
