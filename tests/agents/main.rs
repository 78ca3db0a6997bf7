//! The real pi, Claude Code, Codex, opencode and Gemini CLI, against the scripted model server of `tests/kit`.
//!
//! The CLIs and `node` must be on `PATH`; `tests/kit/install-agents` installs them.

/// Makes a test for each CLI out of each function, which takes the CLI's name. A list of CLIs may come first.
macro_rules! for_each_cli {
    (@one [$($cli:ident),+] $test:ident) => {
        mod $test {$(
            #[test]
            fn $cli() {
                super::$test(stringify!($cli));
            }
        )+}
    };
    ($($test:ident),+ $(,)?) => {
        for_each_cli!([pi, claude, codex] $($test),+);
    };
    ($clis:tt $($test:ident),+ $(,)?) => {
        $(for_each_cli!(@one $clis $test);)+
    };
}

mod acp;
mod attach;
mod backlog;
mod chains;
mod checks;
mod continuing;
mod conversations;
mod endings;
mod failures;
mod fidelity;
mod lab;
mod launch;
mod manual;
mod money;
mod pins;
mod questions;
mod read_only;
mod sandbox;
mod steering;
#[path = "../support/mod.rs"]
mod support;
mod trees;
