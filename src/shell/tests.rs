//! Runs each line in every shell that is installed, since /bin/sh is another one on each system.

use std::process::{Command, Output, Stdio};

use proptest::prelude::*;
use proptest::sample::select;

use super::Purpose::{Check, Setup};
use super::strict;

/// `red` and `green` are test suites that print more than a pipe holds.
const SUITES: &str = "red() { sh -c 'seq 40000; echo FAIL; exit 3'; }\ngreen() { sh -c 'seq 40000; echo ok'; }\n";

fn run_in_each_shell(line: &str) -> Vec<Output> {
    let script = strict(line, Check).unwrap_or_else(|error| panic!("{line}: {error}"));
    let shells = [&["sh"][..], &["bash", "--posix"], &["busybox", "sh"]];
    let run = |shell: &[&str]| {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(shell[0]);
        command.args(&shell[1..]).args(["-c", &script]).current_dir(dir.path()).stdin(Stdio::null()).output().unwrap()
    };
    shells.into_iter().filter(|shell| shell[0] == "sh" || which::which(shell[0]).is_ok()).map(run).collect()
}

/// Whether `sh` is bash 3.2, as on macOS. That counts a line's lines from 0, and cannot parse some valid text within `$(…)`.
fn has_old_bash() -> bool {
    Command::new("sh").args(["-c", "echo $BASH_VERSION"]).output().unwrap().stdout.starts_with(b"3.")
}

#[track_caller]
fn assert_exits(code: i32, lines: &[&str]) {
    for line in lines {
        for output in run_in_each_shell(&format!("{SUITES}{line}")) {
            assert_eq!(output.status.code(), Some(code), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

#[test]
fn a_failure_anywhere_fails_the_line() {
    assert_exits(
        3,
        &[
            "red; true",
            "red\r\ntrue\r\n",
            "true # it's\n\nred # fine\ntrue",
            "red && true\ntrue",
            "red | tail -1",
            "red 2>&1 | head -1",
            "red | grep -q 1",
            "red | grep 1 | head -1; true",
            "yes | red | head -1",
            "red |\n  tee log |\n  tail -1",
            "set -e; red | tail -1; true",
            "set -euo pipefail\nred | tail -1",
            "set +e; false; set -e; red; true",
            "(red; true); true",
            "{ red; true; } | cat",
            "{ red; true; } || exit",
            "for suite in red green; do $suite; done",
            "for a in 1; do for suite in red green; do $suite; true; done; done; true",
            "for suite in red green; do $suite; done || exit",
            "printf 'red\\ngreen\\n' | while read -r suite; do $suite; done",
            "for try in 1 2; do red && break; done; true",
            "if true; then red; true; fi",
            "if true; then red && exit 0; fi",
            "case a in a) red; true;; esac",
            "all() { red; green; }; all",
            "out=$(red | tail -1); true",
            "count=$(red | grep -c ERROR); true",
            "out=`red | tail -1`; true",
            "out=$(red)$(green) other=$(green)",
            "echo \"$(red | tail -1)\"",
            "export OUT=$(red | tail -1); true",
            "test -n \"`red; true`\"",
            "echo $(echo a $(red | tail -1))",
            "A=1 B=$(red | tail -1) true",
            "for suite in $(red | tail -0); do $suite; done",
            "case $(red) in *) true; esac",
            "red; echo \"it gave $?\"",
            "red; code=$?; echo $code",
            "red; trap 'code=$?' EXIT",
            "red | tail -1; code=$?; true; exit $code",
            "red | tail -1 & wait $!",
            "! red | grep -q ERROR",
            "cat <<'END' | red | tail -1\na | 'b\nEND\ntrue",
            "trap 'false; true' EXIT; red; true",
            "exec 9>lock 8>other; { echo a >&9; red; } | tail -1",
        ],
    );
    assert_exits(
        1,
        &[
            "! true; true",
            "! green | grep -q 1",
            "! green | grep -q 1\ntrue",
            "! red | grep -q FAIL",
            "! yes | grep -q y",
            "if red | grep -q FAIL; then exit 1; fi",
            "red | grep -q FAIL && exit 1; true",
            "if red | tail -1; then true; else false; fi",
            "if ! red | tail -1; then false; fi",
            "green | grep -q ERROR; true",
            "found=$(green | grep ERROR)",
            "count=$(grep -c a missing); true",
            "found=$(grep -c a /dev/null) || exit 1; true",
        ],
    );
    assert_exits(141, &["sh -c yes | head -1"]);
    assert_exits(143, &["sleep 100 & kill $!; wait $!"]);
}

#[test]
fn a_line_that_handles_its_failures_passes() {
    assert_exits(
        0,
        &[
            "yes | head -1",
            "set -eu; yes | tr y n | head -1; true",
            "tr -dc a-z </dev/urandom | head -c 8",
            "while true; do echo y; done | head -1",
            "{ sh -c yes || true; } | head -1",
            "green | head -1",
            "green | grep -q 1",
            "! green | grep -q ERROR; true",
            "green | grep ERROR | tail -1",
            "red || true; true",
            "red | tail -1 || true",
            "{ red; exit 9; } || true",
            "if red; then false; fi; true",
            "f() { red; exit 9; }; if f; then false; fi",
            "red; code=$?; true; test $code = 3",
            "red; [ $? = 3 ]",
            "red\nif [ $? != 3 ]; then false; fi",
            "red; case $? in 3) ;; *) false; esac",
            "red; sum=$?; exit $((sum - 3))",
            "red; echo $? >code; grep 3 code",
            "set +e; red; true",
            "set +o pipefail; red | tail -1",
            "sleep 100 & true; kill $!",
            "sleep 100 & server=$!; kill $server; wait $server; true",
            "sleep 100 & kill $!; wait",
            "true; { true & }; wait $!",
            "for a in 1; do true; true & done; case a in a) true &;; esac; (true &); wait $!",
            "count=$(grep -c a /dev/null); [ $count = 0 ]",
            "count=$(green | grep -c ERROR); [ $count = 0 ]",
            "test \"$(grep -c a /dev/null)\" = 0",
            "test -z \"$(green | grep ERROR)\"",
            "test \"$(red | tail -1 || true)\" = FAIL",
            "if [ -z \"$(false)\" ]; then true; else false; fi",
            "a=1; echo ${a:-$(false)} `# no command`",
            "a=1 b=$(test $a = 1) c=$(true)",
            "set -eo pipefail -- $(echo a b) \"$(echo c d)\"; test $# = 3",
            "for a in $(echo 1 2); do sum=$((sum + $(echo $a))); done; test $sum = 3",
            "trap 'kill 999999999; false' EXIT; true; true",
            "tidy() { false; exit 0; }; trap tidy EXIT; exit 5",
            "grep -q a /dev/null && exit 1\ntrue",
            "for a in 1 2; do grep -q a /dev/null && { echo bad; exit 1; }; done; true",
            "for try in 1 2 3; do [ $try = 2 ] && break; done; true",
            "for try in 1 2 3; do if true; then [ $try = 2 ] && break; fi; done",
            "for a in 1 2; do [ $a = 1 ] && continue; true; done",
            "n=0; until [ $n = 2 ]; do n=$((n + (1))); done </dev/null; true",
            "IFS=:; true | true",
        ],
    );
}

#[test]
fn output_and_line_numbers_are_as_written() {
    let line = "cat <<-END | tr a b\n\ta; $(echo '|')\n\tEND\nx=$(echo \"c)\" | cat; echo d); echo \"${x:-}\" \\\n e#f\nno-such";
    for output in run_in_each_shell(line) {
        assert_eq!(String::from_utf8_lossy(&output.stdout), "b; |\nc)\nd e#f\n");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("6: no-such") || has_old_bash() && said.contains("5: no-such"), "{output:?}");
    }
    assert_eq!(strict("make test && make lint", Check).unwrap(), "make test && make lint");
}

#[test]
fn what_cannot_be_given_its_meaning_is_refused_with_what_to_write() {
    let cases = [
        (" # nothing\n", "write a command"),
        ("tests &", "wait $!"),
        ("tests &>log", ">FILE 2>&1"),
        ("tests |& tail", "2>&1 |"),
        ("a & b & wait", "wait $first"),
        ("out=`a \\`b\\``", "write $(…)"),
        ("true\ndiff <(a) b", "line 2"),
        ("if a; then b", "`fi`"),
        ("echo 'a", "closing '"),
        ("exec 3>a 4>a 5>a 6>a 7>a 8>a; a | b", "two of them"),
        (&"$(".repeat(10_000), "too deeply"),
    ];
    for (line, advice) in cases {
        let error = strict(line, Check).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    assert!(strict("# nothing", Setup).is_ok());
}

/// A script that has one `@` wherever a command is sure to run and its failure is not handled.
fn script() -> impl Strategy<Value = String> {
    Just("@".to_owned()).prop_recursive(4, 12, 2, |inner| {
        let shapes = select(vec![
            "<; >",
            "< # why; not\n>",
            "{ <; } && { >; }",
            "{ <; } |\n( > )",
            "( <\n>\n)",
            "if true; then <; fi; >",
            "for a in if b; do <; >; done",
            "case a in\nb) false;;\n(a) <;;\nesac\n>",
            "out=$( < ); >",
            "echo \"$( < )\" $( > )",
            "cat <<\\END\n'\nEND\n<; >",
        ]);
        (shapes, inner.clone(), inner).prop_map(|(shape, one, other)| {
            let (before, after) = shape.rsplit_once('<').unwrap();
            format!("{before}{one}{}", after.replace('>', &other))
        })
    })
}

proptest! {
    // Each case starts processes.
    #![proptest_config(ProptestConfig { cases: crate::fuzz::config().cases / 10, ..crate::fuzz::config() })]

    #[test]
    fn a_script_fails_exactly_if_one_of_its_commands_does(script in script(), failing in 0..12usize) {
        let mut line = script.replacen('@', "true", failing);
        let code = if line.contains('@') { 7 } else { 0 };
        line = line.replacen('@', "(exit 7)", 1).replace('@', "true");
        for output in run_in_each_shell(&line) {
            // What a shell cannot parse must fail, and never pass.
            let is_refused = || !output.status.success() && !output.stderr.is_empty() && has_old_bash();
            prop_assert!(output.status.code() == Some(code) || is_refused(), "{}\n{:?}", line, output);
        }
    }
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    #[test]
    fn no_text_makes_it_panic(noise in r#"([-\\'"`#<>|&(){};$!?= \né2]|if|then|fi|for|do|done|case|in|set|-o pipefail|\$\(a\)|a){0,24}"#) {
        prop_assert!(!super::strict_or_failing(&noise, Check).is_empty());
    }
}
