//! Who gives trust, what it covers, and which runs do not read the file again.

use serde_json::json;

use super::*;

const UNTRUSTED: [&str; 2] = ["config.toml is not trusted", "`cohort trust`"];
const CHANGED: [&str; 2] = ["config.toml has changed since it was trusted", "`cohort trust`"];

#[test]
fn nothing_is_submitted_or_landed_until_the_file_is_trusted() {
    let world = project("");
    let id = completed(&world, "run --worktree live 'DO touch b'");
    let submits = [
        "run -- true".to_owned(),
        "run --dry-run live task".to_owned(),
        "schedule add nightly --cron '0 2 * * *' -- live task".to_owned(),
        format!("rerun {id}"),
        format!("continue {id} more"),
        format!("fork --from {id} more"),
        format!("land {id}"),
    ];
    world.write(FILE, "setup = 'mark setup'");
    submits.iter().for_each(|command| world.cohort(command).refused(&CHANGED));
    assert_eq!(world.cohort("trust --revoke --json").json()["changed"], true);
    submits.iter().for_each(|command| world.cohort(command).refused(&UNTRUSTED));
    assert_has(world.cohort("check live").code(0).stderr, &UNTRUSTED);
    assert_eq!(each(&world.cohort("list --json").json(), "runId"), json!([id]));

    world.cohort("trust").ok();
    for command in &submits[3..] {
        assert_eq!(plan(&world, &completed(&world, command))["project"]["setup"], "mark setup", "{command}");
    }
    world.sh(&format!("rm {FILE}")).ok();
    assert!(plan(&world, &completed(&world, "run -- true"))["project"].is_null());
    world.cohort("trust").refused(&["there is no", "cohort init"]);
}

#[test]
fn it_shows_all_that_it_trusts_as_plain_text() {
    let world = World::new();
    world.write(
        FILE,
        "verify = \"first\\n\\n\\u001b[8msecond\\rthird\"\nsetup = 'make'\nenv.A = \"\\u001b]0;x\\u0007\\nB\"",
    );
    let shown = world.cohort("trust").ok();
    assert_has(&shown, &["setup   make\nverify  first\n        ␛[8msecond␍third\n", r#"A = "\u001b]0;x\u0007\nB""#]);
    assert!(!shown.contains(['\x1b', '\x07', '\r']), "{shown}");
    let report = world.cohort("trust --json").json();
    assert_eq!((&report["trusted"], &report["changed"]), (&json!(true), &json!(false)));
    assert_eq!(each(&report["settings"], "key"), json!(["setup", "verify", "env"]));
}

#[test]
fn trust_is_for_one_repository_with_its_worktrees_and_one_content() {
    let world = project("retries = 1");
    let run_in = |dir: &str| world.sh(&format!("cd {dir} && cohort run -w -- true"));
    world.sh("git worktree add -q ../linked; git clone -q . ../clone; mkdir sub; ln -s project ../alias").ok();
    ["sub", "../linked", "../alias"].iter().for_each(|dir| _ = run_in(dir).ok());
    run_in("../clone").refused(&UNTRUSTED);
    world.cohort("run --cwd ../clone -- true").refused(&UNTRUSTED);

    // Two branches may differ.
    world.sh(&format!("cd ../linked; echo 'retries = 2' > {FILE}")).ok();
    run_in("../linked").refused(&CHANGED);
    world.sh("cd ../linked; cohort trust").ok();
    [".", "../linked"].iter().for_each(|dir| _ = run_in(dir).ok());
    // What was replaced is trusted no more.
    world.project("retries = 3");
    world.write(FILE, "retries = 1");
    run_in(".").refused(&CHANGED);
    world.cohort("trust --revoke").ok();
    run_in("../linked").refused(&UNTRUSTED);
}

#[test]
fn a_step_gives_no_trust_and_its_runs_have_their_parents_project() {
    let world = project("retries = 1");
    world.sh("git clone -q . ../clone").ok();
    let script = format!(
        "echo 'retries = 7' > {FILE}; cohort trust; mark $?; cohort trust --revoke; mark $?
         mark $(cohort run -- true); cohort run --cwd $WORLD/clone -- true; mark $?"
    );
    for (index, flags) in ["--worktree", ""].iter().enumerate() {
        let id = world.chain(&json!([{"run": script}]).to_string(), flags);
        world.wait(&id, 0);
        let marks = world.marks().split_off(index * 4);
        assert_eq!([&marks[0], &marks[1], &marks[3]], ["2"; 3]);
        assert_eq!(plan(&world, &marks[2])["project"]["defaults"]["retries"], 1);
        assert_has(world.cohort(&format!("logs {id}")).stderr, &["a step of a run cannot", "is not trusted"]);
    }
    world.cohort("run -- true").refused(&CHANGED);
}

#[test]
fn the_file_in_a_runs_worktree_is_never_read() {
    let world = project("retries = 1");
    let id = world.run(&format!("--worktree -- sh -c 'echo nonsense > {FILE}; gate a'"));
    world.until_reached("a");
    let in_tree = |command: &str| world.sh(&format!("cd $COHORT_HOME/trees/{id} && cohort {command}"));
    in_tree("trust").refused(&["a worktree of the run"]);
    let beside = in_tree("run -- true").ok();
    assert_eq!(plan(&world, &beside)["project"]["defaults"]["retries"], 1);
    world.wait(&beside, 0);
    world.open("a");
    world.wait(&id, 0);
}

#[test]
fn a_landing_sends_work_back_though_the_file_has_changed_meanwhile() {
    let world = project("retries = 1");
    let id = world.run("live --worktree 'DO gate a; touch b'");
    world.program("check", "#!/bin/sh\ntest -e c || { echo DO touch c; exit 1; }\n");
    let landing = world.cohort(&format!("land {id} --retries 1 --verify check")).ok();
    world.write(FILE, "half an edit");
    world.open("a");
    world.wait(&landing, 0);
    assert_eq!(world.sh("echo *").ok(), "a b c");
    let repair = world.cohort(&format!("children {landing} --json")).json()[0]["runId"].take();
    assert_eq!(plan(&world, repair.as_str().unwrap())["project"]["defaults"]["retries"], 1);
}

#[test]
fn a_schedule_reads_the_file_as_it_fires() {
    let world = project("retries = 1");
    world.cohort("schedule add nightly --cron '0 2 * * *' -- -- true").ok();
    world.write(FILE, "retries = 2");
    world.cohort("schedule run nightly").refused(&CHANGED);
    world.until_quiet();
    world.cohort("trust").ok();
    assert_eq!(plan(&world, &completed(&world, "schedule run nightly"))["project"]["defaults"]["retries"], 2);
}

#[test]
fn mcp_and_the_web_page_need_a_persons_trust_and_then_have_the_project() {
    let world = project("");
    world.write(".cohort/chains/one.chain.yaml", "[{run: 'true'}]");
    world.write(FILE, "retries = 2");
    let mut client = crate::mcp::Client::start(&world);
    let server = crate::web::Server::start(&world).unwrap();
    let post = || server.submit("/start?chain=one", "/start", "");
    assert_has(client.refusal("run", json!({"target": "one"})), &["a person's `cohort trust`"]);
    assert_has(post().unwrap_err(), &["cohort trust", "in a terminal"]);

    world.cohort("trust").ok();
    let by_tool = client.call("run", json!({"target": "one"}))["runId"].take();
    let by_form = post().unwrap();
    for id in [by_tool.as_str().unwrap(), by_form.split("/runs/").nth(1).unwrap().lines().next().unwrap()] {
        world.wait(id, 0);
        assert_eq!(plan(&world, id)["project"]["defaults"]["retries"], 2);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_projects_sandbox_confines_a_step_which_can_neither_give_trust_nor_shed_it() {
    let world = project("sandbox = { hide = ['secret'] }\nretries = 0");
    world.write("secret", "hidden words");
    let script = format!(
        "cat secret; cohort trust; echo trust $?; echo >> {FILE} || echo locked; ls $COHORT_HOME/trust || echo unseen
         mkdir -p sub/.cohort; git init -q sub; echo nonsense > sub/{FILE}; cohort run --cwd sub -- true"
    );
    let result = world.wait(&world.chain(&json!([{"run": script}]).to_string(), ""), 0);
    let output = result["output"].as_str().unwrap();
    let child = output.strip_prefix("trust 2\nlocked\nunseen\n").unwrap_or_else(|| panic!("{output}")).trim();
    assert_eq!(each(&world.wait(child, 0), "sandboxed"), json!([true]));
    assert_eq!(plan(&world, child)["project"]["defaults"]["retries"], 0);
    world.try_chain("[{run: 'true', sandbox: false}]", "").refused(&["cannot loosen"]);
}
