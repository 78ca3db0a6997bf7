//! What a run costs, counted in system calls and not in time. The benchmark has the times.

use crate::support::*;

/// Runs a script under strace. Returns each call with its pid, and its paths relative to the state directory.
fn traced(world: &World, calls: &str, script: &str) -> Vec<(String, String)> {
    world.write("script", script);
    world.sh(&format!("strace --follow-forks --seccomp-bpf -qqy -e trace='/^({calls})' -o trace sh script")).ok();
    let trace = world.read("trace").replace(&world.env["COHORT_HOME"], "");
    trace
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(pid, call)| (pid.into(), call.trim().into()))
        .collect()
}

#[test]
#[ignore = "needs strace"]
fn each_sync_comes_before_what_depends_on_it_and_there_are_no_others() {
    let world = World::new();
    // A first run makes the state directory, and remembers the program's digest.
    world.run("-w -- echo");
    let calls = traced(
        &world,
        "fsync|fdatasync|syncfs|rename|execve|write|unlink",
        "cohort run --no-sync-work -- echo hi > id",
    );
    let id = world.read("id").trim().to_owned();
    let describe = |call: &str| {
        let between = |open, close| Some(call.split(open).nth(1)?.split(close).next()?.replace(&id, "ID"));
        match call.split('(').next()? {
            "fsync" | "fdatasync" | "syncfs" => Some(format!("sync {}", between('<', '>')?)),
            name if name.starts_with("rename") => Some(format!("rename {}", between('"', '"')?)),
            "execve" if call.contains("/echo") => Some("the step starts".into()),
            "write" if call.contains("/id>") => Some("the id is printed".into()),
            "unlink" | "unlinkat" if call.contains("/active/") => Some("the mark is removed".into()),
            _ => None,
        }
    };
    let mut story: Vec<(&String, String)> =
        calls.iter().filter_map(|(pid, call)| Some((pid, describe(call)?))).collect();
    let place = |story: &[(&String, String)], end| story.iter().position(|(_, line)| line.ends_with(end));
    let printed = place(&story, "is printed").unwrap();
    assert!(place(&story[..printed], "sync /runs").is_some(), "{story:#?}");
    story.remove(printed);

    // How often the status is written on the way depends on the machine's speed. Each time is three calls.
    while let Some(early) = place(&story[..place(&story, "result.json.new").unwrap()], "status.json.new") {
        let supervisor = story[early].0;
        story.extract_if(early.., |(pid, _)| *pid == supervisor).take(3).for_each(drop);
    }
    let mut story: Vec<String> = story.into_iter().map(|(_, line)| line).collect();
    story.dedup_by(|next, line| next == line && line.ends_with("facts.jsonl"));
    let expected = "\
        sync /drafts/ID/plan.json, sync /drafts/ID/env, sync /drafts/ID/status.json, sync /drafts/ID, sync /active, \
        rename /drafts/ID, sync /runs, \
        sync /runs/ID/facts.jsonl, \
        sync /runs/ID/steps/1/1/started, sync /runs/ID/steps/1/1, sync /runs/ID/steps/1, sync /runs/ID/steps, \
        sync /runs/ID, the step starts, \
        sync /runs/ID/steps/1/1/stdout.log, \
        sync /runs/ID/steps/1/1/exit.json.new, rename /runs/ID/steps/1/1/exit.json.new, sync /runs/ID/steps/1/1, \
        sync /runs/ID/facts.jsonl, \
        sync /runs/ID/result.json.new, rename /runs/ID/result.json.new, sync /runs/ID, \
        sync /runs/ID/status.json.new, rename /runs/ID/status.json.new, sync /runs/ID, \
        sync /history, the mark is removed";
    assert_eq!(story, expected.split(", ").collect::<Vec<_>>());
}

#[test]
#[ignore = "needs strace"]
fn a_cancel_of_many_runs_syncs_once_and_before_it_wakes_any() {
    // With `--keep-children` a request has a body, which must be on disk before its name is.
    for (flags, expected) in [("", "rename sync wake"), ("--keep-children", "sync rename sync wake")] {
        let world = World::new();
        let ids: Vec<String> = (0..12).map(|_| world.run("-- gate never")).collect();
        ids.iter().for_each(|id| _ = world.until_running(id, 0));
        let script = format!("exec cohort cancel {flags} {}", ids.join(" "));
        let calls = traced(&world, "fsync|fdatasync|syncfs|sync$|rename|write", &script);
        let command = &calls[0].0;
        let describe = |call: &str| match call.split('(').next()? {
            "fsync" | "fdatasync" | "syncfs" | "sync" => Some("sync"),
            name if name.starts_with("rename") => Some("rename"),
            "write" if call.contains("/bell>") => Some("wake"),
            _ => None,
        };
        let own = calls.iter().filter(|(pid, _)| pid == command);
        let mut story: Vec<&str> = own.filter_map(|(_, call)| describe(call)).collect();
        story.dedup_by(|next, last| next == last && *last != "sync");
        assert_eq!(story.join(" "), expected);
        ids.iter().for_each(|id| assert_eq!(world.status(id)["state"], "cancelled"));
    }
}

#[test]
#[ignore = "needs strace"]
fn work_is_synced_unless_that_is_turned_off_by_name() {
    let world = World::new();
    world.write("on.chain.yaml", "{syncWork: true, chain: [{run: echo > made}]}");
    world.write("off.chain.yaml", "{syncWork: false, chain: [{run: echo > made}]}");
    world.write("plain.chain.yaml", "[{run: echo > made}]");
    let cases = [
        ("", "plain", "", true),
        ("", "off", "", false),
        ("syncWork = false", "plain", "", false),
        ("syncWork = false", "on", "", true),
        ("", "on", "--no-sync-work", false),
    ];
    for (settings, chain, flag, expected) in cases {
        world.settings(settings);
        let calls = traced(&world, "fsync|syncfs|rename", &format!("cohort run {chain}.chain.yaml {flag}"));
        let before_exit = calls.iter().take_while(|(_, call)| !call.contains("exit.json"));
        let synced = before_exit.into_iter().any(|(_, call)| call.starts_with("syncfs") || call.contains("/made>"));
        assert_eq!(synced, expected, "{settings} {chain} {flag}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_step_whose_work_cannot_be_synced_is_not_complete() {
    let world = World::new();
    // With this many files, it is `syncfs` however busy the machine is.
    let script =
        "strace -qqf -o /dev/null -e inject=syncfs:error=EIO cohort run -wq --json -- sh -c 'seq 2100 | xargs touch'";
    let result = world.sh(script).code(1).json();
    assert_eq!(result["reason"], "storage");
    assert_has(result["error"].as_str().unwrap(), &["could not be written to the disk", "Input/output error"]);
}

#[test]
#[ignore = "needs strace"]
fn a_wait_for_a_line_of_runs_reads_its_front_no_more_than_its_end() {
    let world = World::new();
    let mut line = vec![world.run("-- gate a")];
    for _ in 0..30 {
        line.push(world.run(&format!("--after {} -- true", line[line.len() - 1])));
    }
    let calls = traced(&world, "open", "cohort wait --any --timeout 1 || [ $? = 124 ]");
    let opened = |id: &str| calls.iter().filter(|(_, call)| call.contains(&format!("/runs/{id}/plan.json"))).count();
    assert!(opened(&line[30]) > 0 && opened(&line[1]) <= opened(&line[30]) + 2);
    world.open("a");
    world.wait(&line[30], 0);
}
