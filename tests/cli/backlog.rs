//! Submitting a list of tasks, and looking through what came of it.

use serde_json::json;

use crate::branches::{finished, repository};
use crate::support::*;

#[test]
fn a_list_gives_a_run_for_each_line_however_it_was_saved() {
    let world = repository();
    world.sh("echo mine > notes; cohort pool runs 2").ok();
    world.write("../list", "\u{feff}one\r\n\r\n  $(two) {task} \rone\n \t\n\u{feff}-3");
    let ids = world.cohort("run --each ../list --worktree -w -- sh -c 'tee made; cat notes'").ok();
    let outputs: Vec<String> = ids.lines().map(|id| world.cohort(&format!("result {id}")).ok()).collect();
    assert_eq!(outputs, ["onemine", "$(two) {task}mine", "onemine", "-3mine"]);
    world.cohort("apply last --branch b").ok();
    assert_eq!(world.sh("git log -1 --format=%s --name-only b").ok(), "-3\n\nmade");
    assert_eq!(
        each(&world.sh("printf 'a\\nb' | cohort run --each - -w --json -- grep a").code(1).json(), "state"),
        json!(["complete", "failed"])
    );
}

#[test]
fn a_list_is_submitted_whole_or_not_at_all_and_once_under_a_key() {
    let world = World::new();
    for (list, words) in
        [(&b"a\n\xff\n"[..], "list:2: the list is not UTF-8"), (b"a\nb\0\n", "list:2"), (b"\n \n", "has no task")]
    {
        world.write("list", list);
        world.cohort("run --each list -- cat").refused(&[words]);
    }
    world.write("list", "a\n".repeat(10_001));
    world.cohort("run --each list -- cat").refused(&["list:10001", "limit"]);
    world.write("list", "a\nb\na\n");
    let first = world.cohort("run --each list --key k -w -- cat").ok();
    world.write("list", "new\na\nb\na\n");
    world.cohort("run --each list --key k -- tac").refused(&["different plan"]);
    assert_eq!(world.sh("cd $COHORT_HOME; ls runs | wc -l; ls | grep -c backlog").stdout, "3\n0\n");
    let second = world.cohort("run --each list --key k -w -- cat").ok();
    assert_eq!(second.split_once('\n').unwrap().1, first);
    assert_eq!(world.sh("ls $COHORT_HOME/runs | wc -l").ok(), "4");
}

#[test]
fn a_list_may_follow_a_run_or_come_from_a_step() {
    let world = World::new();
    world.write("list", "a\nb\n");
    let parent = world.run("-- sh -c 'gate a; cohort run --each list -w -- cat'");
    let followers = world.run(&format!("--each list --after {parent} -- cat"));
    world.open("a");
    world.cohort(&format!("wait {followers}")).ok();
    assert_eq!(each(&world.cohort(&format!("children {parent} --json")).json(), "task"), json!(["a", "b"]));
}

#[test]
fn bare_status_says_what_needs_a_person_until_it_is_seen_to() {
    let world = repository();
    let asking = world.chain("[{ask: Which one?}]", "--label Choose");
    world.wait(&asking, 3);
    let failed = world.run("--label Broken -- false");
    world.wait(&failed, 1);
    let good = finished(&world, "sed -i '1d;2s/2/two/' a; echo 1 > b", "Good --verify true");
    let stale = finished(&world, "touch c", "Stale --verify 'echo >> c'");
    let bare = finished(&world, "touch e", "Bare");
    let idle = finished(&world, "true", "Idle");
    let screen = world.cohort("status").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &screen,
        &[
            &format!("Waiting for you {asking} Choose asks: Which one? cohort answer {asking} TEXT"),
            &format!("Failed {failed} Broken step 1: exited with code 1 cohort logs {failed}"),
            &format!(
                "Ready to land {good} 2 files +2 -2 verified Good {stale} 1 file +0 -0 changed since its check Stale `echo >> c` changed c, so it did not pass on the work as saved {bare} 1 file +0 -0 unverified Bare it has no check"
            ),
            &format!("cohort land {good} {stale} {bare}"),
        ],
    );
    assert_has(&screen, &[&format!("Changed nothing {idle} Idle")]);
    assert_eq!(each(&world.cohort("status --json").json(), "runId"), json!([asking]));

    world.cohort(&format!("land -w {good} {bare} --verify 'test ! -e e'")).code(1);
    assert_has(world.cohort("status").ok(), &[&format!("Left out\n  {bare}")]);
    world
        .sh(&format!("cohort cancel {asking} && cohort rm {failed} && cohort apply {bare} && cohort dismiss {idle}"))
        .ok();
    world.sh(&format!("cohort diff {stale} | git apply --index && git commit -qm 'By hand'")).ok();
    assert_has(world.cohort("status").code(0).stderr, &["none needs you"]);
}

#[test]
fn a_live_diff_has_what_is_not_saved_yet() {
    let world = repository();
    let id = world.chain("[{run: touch b}, {run: 'echo new > c; gate a; git status -s'}]", "--worktree");
    world.until_reached("a");
    let files =
        |flags: &str| each(&world.cohort(&format!("diff {id} --stat --json {flags}")).json()[0]["files"], "path");
    assert_eq!([files(""), files("--live"), files("--live --step 2")], [json!(["b"]), json!(["b", "c"]), json!(["c"])]);
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "?? b\n?? c\n");
    assert_eq!(files("--live"), files(""));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn on_a_terminal_a_diff_is_coloured_paged_and_harmless() {
    let world = repository();
    let id = finished(&world, r"printf '\033]0;x\007\n' > a", "");
    let shown =
        |settings: &str| world.sh(&format!("{settings}; TERM=xterm script -qec 'cohort diff {id}' /dev/null")).ok();
    assert_has(shown("git config core.pager 'sed s/^/paged:/'"), &["paged:\x1b[31m-1\x1b[0m", "paged:\x1b[32m+␛]0;x␇"]);
    let plain = shown("git config pager.diff false; git config color.ui never");
    assert!(plain.contains("\n-1") && !plain.contains(['\x1b', '\x07']), "{plain}");
}
