use std::fs;
use std::process::Child;

use crate::support::*;

#[test]
fn submits_under_looping_reconcilers_each_run_once() {
    let world = World::new();
    let script = r#"for n in 1 2 3 4; do (until [ -e done ]; do cohort reconcile > /dev/null || echo failed; done) & done
        for i in $(seq 200); do cohort run -- mark $i > /dev/null || echo refused; done
        cohort wait > /dev/null; touch done; wait"#;
    assert_eq!(world.sh(script).ok(), "");
    assert_eq!(world.cohort("list --all --state complete --json").json().as_array().unwrap().len(), 200);
    let mut marks: Vec<u32> = world.marks().iter().map(|mark| mark.parse().unwrap()).collect();
    marks.sort();
    assert_eq!(marks, (1..=200).collect::<Vec<_>>());
}

/// Leaves a run whose every process is dead, and waits for the watcher to see to it.
fn watcher_repairs_a_death(world: &World, gate: &str) {
    let id = world.run(&format!("-- gate {gate}"));
    let status = world.until_running(&id, 0);
    world.kill_together(&[pid(&status["pid"]), pid(&status["steps"][0]["keeperPid"])]);
    assert_eq!(world.until_state(&id, "failed")["reason"], "lost");
    until("it has said so", || fs::read_to_string(world.path("said")).unwrap().contains(&id));
    until("only it is left", || world.processes().len() == 1);
}

fn watch(world: &World, wrapper: &str) -> Child {
    let said = fs::File::create(world.path("said")).unwrap();
    let script = format!("exec {wrapper} cohort reconcile --watch --interval 50ms 2>&1");
    world.command("sh").args(["-c", &script]).stdout(said).spawn().unwrap()
}

#[test]
fn a_watcher_repairs_deaths_even_after_its_directory_is_made_again() {
    let world = World::new();
    let mut watcher = watch(&world, "");
    watcher_repairs_a_death(&world, "a");
    fs::rename(world.path("state"), world.path("old-state")).unwrap();
    watcher_repairs_a_death(&world, "b");
    watcher.kill().unwrap();
    watcher.wait().unwrap();
}

#[test]
#[ignore = "sets a limit in a user namespace of its own"]
fn a_watcher_with_no_inotify_instance_warns_once_and_polls() {
    let world = World::new();
    let mut watcher =
        watch(&world, r#"unshare --map-root-user sh -c 'echo 0 > /proc/sys/user/max_inotify_instances; exec "$@"' sh"#);
    until("it has warned", || fs::read_to_string(world.path("said")).unwrap().contains("polling"));
    watcher_repairs_a_death(&world, "a");
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert_eq!(fs::read_to_string(world.path("said")).unwrap().matches("warning").count(), 1);
}

#[test]
fn an_idle_pass_is_silent_and_creates_nothing() {
    let world = World::new();
    let output = world.cohort("reconcile").code(0);
    assert!(output.stdout.is_empty() && output.stderr.is_empty() && !world.path("state").exists());
}

#[test]
fn the_cron_line_survives_any_path() {
    let mut world = World::new();
    world.set("COHORT_HOME", world.path(r#"it's 100% a "$state" \\ dir"#).display());
    let id = world.run("-- gate a");
    world.until_running(&id, 0);
    world.kill_everything();
    let line = world.cohort("cron").ok();
    let command = line.strip_prefix("* * * * * ").unwrap();
    assert_eq!(command.matches('%').count(), command.matches(r"\%").count());
    // This is what cron does to a command before the shell sees it.
    let ran: Output = std::process::Command::new("/bin/sh")
        .env_clear()
        .args(["-c", &command.replace(r"\\", r"\").replace(r"\%", "%")])
        .output()
        .unwrap()
        .into();
    assert_has(ran.ok(), &[&id]);
    assert_has(world.cohort("cron --systemd").ok(), &["KillMode=process", r#"100%% a \"$state\" \\\\ dir"#]);
}

#[test]
#[cfg(not(any(feature = "portable", target_os = "macos")))]
fn the_cron_line_is_installed_once() {
    let mut world = World::new();
    world.set("COHORT_HOME", world.path(r#"it's 100% a "$state" \\ dir"#).display());
    let line = world.cohort("cron").ok();
    let command = line.strip_prefix("* * * * * ").unwrap();
    world.program("crontab", "#!/bin/sh\nif [ $1 = -l ]; then cat $WORLD/table; else cat > $WORLD/table; fi\n");
    fs::write(world.path("table"), "MAILTO=me\n# note\n0 3 * * * backup").unwrap();
    world.sh("cohort cron --install && cohort cron --install").ok();
    assert_eq!(
        fs::read_to_string(world.path("table")).unwrap(),
        format!("MAILTO=me\n# note\n0 3 * * * backup\n{line}\n@reboot {command}\n")
    );
    assert_has(world.cohort("doctor").stdout, &["cron reconciles"]);

    world.program("crontab", "#!/bin/sh\necho 'not allowed' >&2; exit 1\n");
    world.cohort("cron --install").refused(&["not allowed", "nothing was changed"]);
}
