//! A failure never turns into a success, and an output lands where it was asked to.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_returned_result_does_not_outweigh_a_failure() {
    let world = World::new();
    let cases = [
        (json!({"run": "cohort return ok; exit 7"}), "exit"),
        (json!({"run": "cohort return ok; kill $$"}), "signal"),
        (json!({"run": "cohort return ok; kill -9 $PPID"}), "lost"),
        (json!({"run": "true", "verify": "cohort return --failed 'not yet'"}), "verify"),
        (json!({"run": "cohort return ok", "verify": "cohort return --failed 'not yet'"}), "verify"),
    ];
    for (step, reason) in cases {
        assert_eq!(world.wait(&world.chain(&json!([step]).to_string(), ""), 1)["reason"], reason, "{step}");
    }
    let passed = world.wait(&world.chain("[{run: echo work, verify: cohort return other}]", ""), 0);
    assert_eq!(passed["output"], "work\n");

    world.repository(&[("file", "")]);
    let result = world.wait(&world.run("--worktree --worktree-setup 'cohort return --failed broken' -- mark ran"), 1);
    assert_has(result["error"].as_str().unwrap(), &["set-up", "broken"]);
    assert!(world.marks().is_empty());
}

#[test]
fn an_output_is_written_as_the_shell_would_and_touches_nothing_else() {
    let world = World::new();
    world.sh("echo old > real; chmod 640 real; ln -s real report; echo mine > report.new; echo mine > real.new; ln -s far/away dangling").ok();
    let top = world.path("project").display().to_string();
    let outputs = [format!("{top}/report"), format!("{top}/dangling"), "~/home.md".into(), "/dev/null".into()];
    world.write(
        "../c.chain.json",
        json!(outputs.map(|output| json!({"run": "echo new", "output": output}))).to_string(),
    );
    let result = world.sh("umask 022; cohort run --wait --json ../c.chain.json").code(0).json();
    assert_eq!(each(&result, "notes"), json!([null, null, null, null]));
    assert_eq!(
        world.sh("test -L report -a -c /dev/null && cat real *.new far/away ~/home.md; stat -c %a real far far/away; ls -A | wc -l").ok(),
        "new\nmine\nmine\nnew\nnew\n640\n755\n644\n6"
    );
}

#[test]
fn tasks_that_share_an_absolute_output_each_keep_theirs() {
    let world = World::new();
    for (output, folder) in [
        (format!("{}/out/r.md", world.path("project").display()), "out"),
        ("{chain_dir}/r.md".into(), "$COHORT_HOME/runs/*/chain"),
    ] {
        let steps =
            json!([{"parallel": [{"run": "echo one", "output": output}, {"run": "echo two", "output": output}]}]);
        world.wait(&world.chain(&steps.to_string(), ""), 0);
        assert_eq!(world.sh(&format!("cat {folder}/1.1/r.md {folder}/1.2/r.md")).ok(), "one\ntwo");
    }
}

#[test]
fn items_that_give_one_output_path_each_keep_theirs() {
    let world = World::new();
    let steps = r#"
- {run: "echo '[[\"a\", 1], [\"a\", 2]]'", as: list}
- {expand: {from: {output: list}}, parallel: {run: [echo, "{item.1}"], output: "~/{item.0}.md"}, concurrency: 1}"#;
    let result = world.wait(&world.chain(steps, ""), 0);
    assert_has(result["results"][2]["notes"].to_string(), &["step 2.1 has the same `output`"]);
    assert_eq!(world.sh("cat ~/a.md ~/2.2/a.md").ok(), "1\n2");
}

#[test]
fn whatever_passes_a_schema_is_collected_as_valid_json() {
    let world = World::new();
    let task = |bytes: &str| json!({"run": format!("printf '{bytes}'"), "outputSchema": {"type": "array"}});
    let steps = json!([{"parallel": [task(r"\357\273\277[1]\r\n"), task(r#"["\377"]"#)], "collect": {"as": "all"}}]);
    let id = world.chain(&steps.to_string(), "");
    let expected = json!([[1], ["\u{fffd}"]]);
    assert_eq!(each(&world.wait(&id, 0), "structured"), expected);
    let collected: Value =
        serde_json::from_slice(&world.command(BINARY).args(["result", &id]).output().unwrap().stdout).unwrap();
    assert_eq!(each(&collected, "structured"), expected);
}

#[test]
fn a_step_that_fails_of_a_cancel_is_cancelled_and_one_that_failed_before_is_not() {
    let world = World::new();
    let child = "cohort run -- gate never; cohort wait --children";
    let id = world.chain(&json!([{"run": child, "count": 6, "concurrency": 6}]).to_string(), "");
    until("the children run", || world.cohort("list --state running --json").json().as_array().unwrap().len() == 7);
    world.cohort(&format!("cancel {id}")).ok();
    assert_eq!(each(&world.cohort("list --json").json(), "state"), json!(vec!["cancelled"; 7]));

    // With the supervisor stopped, the step's end and the cancel reach it together, in either order.
    for (gate, ends_first, state) in [("a", false, "cancelled"), ("b", true, "failed")] {
        let id = world.run(&format!("-- sh -c 'gate {gate}; exit 4'"));
        let supervisor = pid(&world.until_running(&id, 0)["pid"]);
        send(supervisor, nix::sys::signal::SIGSTOP);
        let cancel = || std::fs::write(world.run_file(&id, "request-1"), "").unwrap();
        if !ends_first {
            cancel();
        }
        world.open(gate);
        let exit: Value = until_some("it has exited", || {
            serde_json::from_slice(&std::fs::read(world.run_file(&id, "steps/1/1/exit.json")).ok()?).ok()
        });
        if ends_first {
            let filed = || {
                world
                    .run_file(&id, "request-1")
                    .metadata()
                    .unwrap()
                    .modified()
                    .unwrap()
                    .duration_since(std::time::UNIX_EPOCH)
                    .unwrap()
            };
            until("the cancel is later", || {
                cancel();
                filed().as_millis() as u64 > exit["endedAt"].as_u64().unwrap()
            });
        }
        send(supervisor, nix::sys::signal::SIGCONT);
        assert_eq!(world.cohort(&format!("wait {id} --json")).json()["state"], state);
    }
}
