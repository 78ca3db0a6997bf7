//! Confined steps: that they can work, that every other promise holds for them, and that none runs unconfined.

#[cfg(target_os = "linux")]
mod guards;
mod logins;
mod registry;
mod tools;
mod variables;

use nix::sys::signal::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::support::*;

/// `gate` and `mark` write in the world's own folder.
pub const OPEN: &str = "--sandbox-write ..";

#[test]
#[ignore = "needs bubblewrap"]
fn a_step_has_its_own_folders_and_a_private_temporary_one() {
    let world = World::new();
    let script = "touch here $COHORT_SCRATCH/a $COHORT_CHAIN_DIR/b ~/cache/c $(mktemp) /tmp/$COHORT_RUN_ID; cat";
    let id = world.chain(&format!("[{{run: '{script}', task: in, output: a/copy, sandbox: {{write: ~/cache}}}}]"), "");
    let result = world.wait(&id, 0);
    assert_eq!(
        (&result["output"], each(&result, "sandboxed"), &result["swept"]),
        (&json!("in"), json!([true]), &json!(0))
    );
    world.sh(&format!("cd $COHORT_HOME/runs/{id}; ls chain/b chain/a/copy steps/1/scratch/a ~/cache/c $WORLD/project/here && ! ls /tmp/{id}")).ok();
}

#[test]
#[ignore = "needs bubblewrap"]
fn exit_codes_signals_and_failures_to_start_are_told_apart() {
    let world = World::new();
    let steps = "[{parallel: [{run: exit 143}, {run: kill $$}, {run: [absent]}, {run: touch ~/a}, {run: trap 'exit 7' TERM; sleep 100 & wait, timeout: 1s}], concurrency: 5}]";
    let result = world.wait(&world.chain(steps, "--sandbox"), 1);
    assert_eq!(each(&result, "reason"), json!(["exit", "signal", "spawn", "exit", "timeout"]));
    assert_eq!(each(&result, "exitCode"), json!([143, null, null, 1, 7]));
    assert_has(result["results"][2]["error"].as_str().unwrap(), &["`absent` was not found"]);
    assert_has(result["results"][3]["error"].as_str().unwrap(), &["denied a write", "`write`"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_is_left_whoever_is_killed() {
    let world = World::new();
    let start = |gate: &str| {
        let id = world.chain(&format!("[{{run: 'env -i setsid sleep 1000 & gate {gate}; echo done'}}]"), OPEN);
        world.until_reached(gate);
        (world.until_running(&id, 0), id)
    };
    let (status, id) = start("a");
    send(pid(&status["pid"]), SIGKILL);
    world.open("a");
    let result = world.wait(&id, 0);
    assert_eq!(
        (&result["output"], each(&result, "attempts"), &result["swept"]),
        (&json!("done\n"), json!([1]), &json!(1))
    );

    let (status, id) = start("b");
    send(pid(&status["steps"][0]["pid"]), SIGTERM);
    assert_eq!(each(&world.wait(&id, 1), "signal"), json!([15]));

    let (status, id) = start("c");
    send(pid(&status["steps"][0]["keeperPid"]), SIGKILL);
    assert_eq!(world.wait(&id, 1)["reason"], "lost");

    let (_, id) = start("d");
    assert_eq!(world.cohort(&format!("cancel {id} --json")).json()["state"], "cancelled");
}

#[test]
#[ignore = "needs bubblewrap"]
fn commits_in_a_worktree_are_saved_and_landed() {
    let world = World::new();
    world.repository(&[("a", "1\n"), (".gitignore", "*.log\n"), (".gitattributes", "*.up filter=up\n")]);
    world.sh("git config filter.up.clean 'tr a-z A-Z'; git config commit.gpgSign false").ok();
    let steps = r"
- {run: 'echo 2 > a; git commit -qam second; touch kept.log; git add -f kept.log', sandbox: true}
- {run: 'git commit -qm third'}
- {run: 'git log --format=%s; echo x > b.up; git commit -q --amend -m last', sandbox: true, verify: 'test -e b.up'}";
    let id = world.chain(steps, "--worktree");
    let result = world.wait(&id, 0);
    assert_eq!(result["output"], "third\nsecond\nfirst\n");
    assert_eq!(world.cohort(&format!("logs {id} --step 1")).stderr, "");
    world.cohort(&format!("land -w {id}")).ok();
    assert_has(world.sh("git log --topo-order --format=%s; git fsck --no-dangling").ok(), &["last\nsecond"]);
    assert_eq!(
        world.sh("git show main:b.up; git ls-tree --name-only main | xargs").ok(),
        "X\n.gitattributes .gitignore a b.up kept.log"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_step_starts_waits_asks_and_returns_through_its_channel() {
    let world = World::new();
    world.repository(&[("a", "")]);
    let script = r#"set -e
echo '[{run: "cat; cohort send parent hello; touch made"}]' > /tmp/child.chain.yaml
child=$(echo from-stdin | cohort run --worktree /tmp/child.chain.yaml -)
cohort wait > /dev/null
cohort diff $child | git apply
cohort inbox > inbox
cohort run -qw -- sh -c 'exit 3' 2> /dev/null || echo $? > code
cohort return "$(cohort ask Which?)""#;
    let id = world.chain(&json!([{"run": script}]).to_string(), "--sandbox");
    world.until_status(&id, |status| status["question"] == "Which?" || status["endedAt"].is_number());
    world.cohort(&format!("answer {id} blue"));
    assert_eq!(world.wait(&id, 0)["output"], "blue");
    assert_has(world.read("inbox") + &world.read("made") + &world.read("code"), &["from-stdin", "hello", "1\n"]);
    let children = world.cohort(&format!("children {id} --json")).json();
    let sandboxed: Vec<_> = children.as_array().unwrap().iter().map(|child| each(child, "sandboxed")).collect();
    assert_eq!(sandboxed, [json!([true]), json!([true])], "{children}");
}

#[test]
fn a_chain_cannot_loosen_its_sandbox() {
    let world = World::new();
    world.settings("[runtimes.shell]\ncommand = ['sh']");
    world.write("../inner.chain.yaml", "{sandbox: false, chain: [{run: a}]}");
    let refusals = [
        ("[{run: a, sandbox: false}]", "--sandbox", "turns it off"),
        ("sandbox: {write: [/var]}\nchain: [{run: a}]", "--sandbox", "yaml:1: a chain cannot loosen"),
        ("[{use: inner, sandbox: true}]", "", "turns it off"),
        ("[{agent: shell, task: a, sandbox: {network: false}}]", "", "must reach its provider"),
        ("[{run: a, sandbox: {wirte: [a]}}]", "", "unknown field `wirte`"),
        ("[{run: a, sandbx: true}]", "", "did you mean `sandbox`"),
        ("[{approve: a, sandbox: true}]", "", "does not apply"),
    ];
    for (steps, flags, words) in refusals {
        world.try_chain(steps, flags).refused(&[words]);
    }
    world.settings("sandbox = { network = false }");
    world.try_chain("[{run: a, sandbox: {network: true}}]", "").refused(&["turns the network on"]);
}

#[test]
#[cfg_attr(any(feature = "portable", target_os = "macos"), ignore = "this build has no sandbox")]
fn without_a_working_bubblewrap_nothing_runs() {
    let mut world = World::new();
    world.program("bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n");
    world.cohort("run --sandbox -- mark ran").refused(&["No permissions", "user namespaces"]);
    world.settings("sandbox = true");
    assert_has(world.cohort("doctor").code(1).stdout, &["sandbox", "user namespaces"]);
    world.sh("rm $WORLD/bin/bwrap").ok();
    world.set("PATH", world.path("bin").display());
    world.cohort("run -- mark ran").refused(&["install the package `bubblewrap`"]);
    assert!(world.marks().is_empty());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_sandbox_that_breaks_later_fails_its_step() {
    let world = World::new();
    let off = "echo 0 > /proc/sys/user/max_user_namespaces; cohort run --sandbox -- mark ran";
    with_own_mounts(&world, off).refused(&["sysctl user.max_user_namespaces"]);
    world.sh("cp $(command -v bwrap) $WORLD/bin").ok();
    let id = world.chain("[{approve: go}, {run: touch ran}]", "--sandbox");
    world.wait(&id, 3);
    world.sh(&format!("rm $WORLD/bin/bwrap; cohort approve {id}")).ok();
    let result = world.wait(&id, 1);
    assert_has(result["error"].as_str().unwrap(), &["is not on this machine", "install the package"]);
    assert!(result["reason"] == "spawn" && !world.path("project/ran").exists());
}

#[test]
#[ignore = "needs bubblewrap, strace, and Linux 6.12 with Landlock"]
fn a_kernel_without_landlock_runs_the_step_and_a_failure_of_landlock_does_not() {
    let world = World::new();
    let run = |fault: &str| {
        world.sh(&format!("strace -qqf -o /dev/null -e inject={fault} cohort run -wq {OPEN} -- mark ran"))
    };
    run("landlock_restrict_self:error=E2BIG").refused(&["Landlock failed", "Argument list too long"]);
    assert!(world.marks().is_empty());
    run("landlock_create_ruleset:error=ENOSYS").ok();
    assert_eq!(world.marks(), ["ran"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_chain_reaches_no_further_by_cwd_or_output_than_by_write() {
    let world = World::new();
    world.repository(&[(".claude/settings.json", "{}"), ("sub/a", "")]);
    let (home, project) = (&world.env["HOME"], world.path("project").display().to_string());
    for key in [
        format!("cwd: {home}"),
        "cwd: .git/hooks".into(),
        "output: ~/a".into(),
        format!("output: {project}/.claude/settings.json"),
    ] {
        world.try_chain(&format!("[{{run: echo, {key}}}]"), "--sandbox").refused(&["cannot loosen"]);
    }
    let within = format!("[{{run: echo, cwd: sub, output: {project}/a}}, {{run: echo, cwd: {home}, output: ~/b}}]");
    world.wait(&world.chain(&within, "--sandbox-write '~'"), 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_hide_cannot_hide_is_refused() {
    let world = World::new();
    world.repository(&[("a", ""), ("private/key", "k"), ("old", "k"), (".gitignore", "ignored\n")]);
    world.sh("git rm -q --cached old; echo old >> .gitignore; git commit -qam untrack; touch new ignored").ok();
    let hiding =
        |path: &str| world.try_chain(&format!("[{{run: 'true', sandbox: {{hide: ['{path}']}}}}]"), "--worktree");
    for (path, why) in [
        ("*.pem", "no patterns"),
        ("private", "git has a copy"),
        ("old", "git has a copy"),
        ("new", "git does not ignore it"),
        ("ignroed", "nothing is there"),
    ] {
        hiding(path).refused(&[why]);
    }
    world.wait(&hiding("ignored").ok(), 0);
    world.settings("sandbox = { hide = ['absent'] }");
    world.wait(&world.run("-- true"), 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_bubblewrap_that_is_too_old_is_refused_by_doctor_and_the_submit() {
    let world = World::new();
    let real = which::which("bwrap").unwrap();
    let refuses = "for a; do case $a in --*bind-fd) echo \"bwrap: Unknown option $a\" >&2; exit 1;; esac; done";
    world.program("bwrap", &format!("#!/bin/sh\n{refuses}\nexec {} \"$@\"\n", real.display()));
    world.settings("sandbox = true");
    world.cohort("run -- true").refused(&["bubblewrap 0.10.0"]);
    assert_has(world.cohort("doctor").code(1).stdout, &["bubblewrap 0.10.0"]);
}

#[test]
#[ignore = "needs bubblewrap and git-lfs"]
fn a_step_reads_and_adds_to_the_lfs_store_and_cannot_spoil_it() {
    let world = World::new();
    world.repository(&[("a", "")]);
    world.sh("git lfs install --local; git lfs track '*.bin'; echo old > old.bin; git add .; git commit -qm lfs").ok();
    let script = "rm old.bin; git checkout -q old.bin; cat old.bin; echo first > new.bin; git add .; git commit -qm new; \
        echo second > new.bin; find $(git rev-parse --git-common-dir)/lfs -name $(sha256sum old.bin | cut -c-64) -delete";
    let id = world.chain(&json!([{"run": script}]).to_string(), "--worktree --sandbox");
    assert_eq!(world.wait(&id, 0)["output"], "old\n");
    assert_eq!(world.sh("cat .git/lfs/objects/*/*/* | sort | xargs").ok(), "first old second");

    world.sh("git rm -q old.bin; git commit -qm none; rm -r .git/lfs").ok();
    world.wait(&world.run("--worktree --sandbox -- sh -c 'echo only > new.bin; git add .; git commit -qm new'"), 0);
    assert_eq!(world.sh("cat .git/lfs/objects/*/*/*").ok(), "only");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_recheck_has_the_limits_of_today_and_the_grants_of_its_flags() {
    let mut world = World::new();
    world.repository(&[("a", "")]);
    world.sh("echo private > ~/notes").ok();
    world.set("OF_FLAG", "of-flag");
    world.set("OF_SETTINGS", "of-settings");
    world.settings("sandbox = { env = ['OF_SETTINGS'] }");
    let check = "echo $OF_FLAG $OF_SETTINGS $(cat ~/notes) > $WORLD/seen/it";
    let id =
        world.run(&format!("--worktree --sandbox-env OF_FLAG --sandbox-write ../seen --verify '{check}' -- touch b"));
    world.wait(&id, 0);
    assert_eq!(world.read("../seen/it"), "of-flag of-settings private\n");
    world.settings("sandbox = { hide = ['~/notes'] }");
    for _ in 0..2 {
        world.sh("rm ../seen/it").ok();
        world.wait(&world.cohort(&format!("recheck {id}")).ok(), 0);
        assert_eq!(world.read("../seen/it"), "of-flag\n");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_rerun_keeps_the_sandbox_of_the_settings_but_not_a_path_that_they_no_longer_grant() {
    let world = World::new();
    world.settings("sandbox = { write = '~/cache' }");
    let first = world.run("-- sh -c 'touch ~/cache/a; touch ~/outside; false'");
    world.wait(&first, 1);
    world.sh("rm ~/cache/a").ok();

    world.settings("");
    let second = world.cohort(&format!("rerun {first}")).ok();
    assert_eq!(each(&world.wait(&second, 1), "sandboxed"), json!([true]));
    world.sh("rm ~/cache/a && ! ls ~/outside").ok();
    let third = world.cohort(&format!("rerun {second}")).ok();
    assert_eq!(each(&world.wait(&third, 1), "sandboxed"), json!([true]));
    world.sh("rm ~/cache/a").ok();

    world.settings("sandbox = true");
    world.wait(&world.cohort(&format!("rerun {first}")).ok(), 1);
    world.sh("! ls ~/cache/a && ! ls ~/outside").ok();
}
