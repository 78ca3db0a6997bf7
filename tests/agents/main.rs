//! The real pi, Claude Code, Codex, opencode and Gemini CLI, against the scripted model server of `tests/kit`.
//!
//! The CLIs and `node` must be on `PATH`; `tests/kit/install-agents` installs them.

/// Makes a test for each CLI out of each function, which takes the CLI's name.
macro_rules! for_each_cli {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn pi() {
                super::$test("pi");
            }

            #[test]
            fn claude() {
                super::$test("claude");
            }

            #[test]
            fn codex() {
                super::$test("codex");
            }
        }
    )+};
}

mod acp;
mod attach;
mod chains;
mod continuing;
mod conversations;
mod failures;
mod fidelity;
mod lab;
mod launch;
mod money;
mod pins;
mod questions;
mod steering;
#[path = "../support/mod.rs"]
mod support;
mod trees;
