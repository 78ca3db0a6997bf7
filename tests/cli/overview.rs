//! No task leaves the view until it is settled, and every face shows the same state and offers the same actions.

use serde_json::{Value, json};

use crate::branches::{finished, repository};
use crate::support::*;
use crate::talk::add_live_agent;

/// Bare `status`, with each run of white space as one space.
fn overview(world: &World) -> String {
    world.cohort("status").ok().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn attention(world: &World) -> Value {
    each(&world.cohort("list --attention --all --json").json(), "runId")
}

fn work_of(world: &World, id: &str) -> Value {
    world.cohort(&format!("status {id} --json")).json()["work"].take()
}

fn marks(world: &World) -> String {
    world.sh("ls $COHORT_HOME/work/open").ok()
}

fn by_agent(world: &World, arguments: &str) -> String {
    let id = world.run(&format!("live --worktree {arguments}"));
    world.wait(&id, 0);
    id
}

/// Work whose check fails on the merge, and the landing that left it out.
fn left_out(world: &World) -> (String, String) {
    let id = by_agent(world, "--verify 'test ! -e later' 'DO touch refused'");
    world.sh("touch later && git add later && git commit -qm Later").ok();
    let landing = world.cohort(&format!("land {id}")).ok();
    world.wait(&landing, 1);
    (id, landing)
}

#[test]
fn work_that_is_not_done_stays_in_view_with_its_reason_until_it_is_dismissed() {
    let world = repository();
    add_live_agent(&world, "");
    let empty = by_agent(&world, "'DO echo Which zone'");
    let cancelled = world.run("live --worktree 'DO gate never'");
    world.until_reached("never");
    world.cohort(&format!("cancel {cancelled}")).ok();
    let (refused, landing) = left_out(&world);
    let reader = world.run("--worktree -- true");
    world.wait(&reader, 0);
    let plain = world.run("-- false");
    world.wait(&plain, 1);

    let screen = overview(&world);
    assert_has(
        &screen,
        &[
            &format!("Failed {cancelled} DO gate never"),
            &format!("Left out {refused} 1 file"),
            &format!("cohort land {refused} --retries 1"),
            &format!("Changed nothing {empty}"),
            "it changed nothing, and said: Which zone",
            &format!("cohort dismiss {plain}"),
        ],
    );
    assert!(![&landing, &reader, "Ready to land"].iter().any(|hidden| screen.contains(hidden)), "{screen}");
    assert_eq!(attention(&world), json!([plain, refused, cancelled, empty]));

    world.cohort(&format!("dismiss {plain} {refused} {cancelled} {empty}")).ok();
    assert_has(world.cohort("status").code(0).stderr, &["none needs you"]);
    assert_eq!(attention(&world), json!([]));
    assert_has(world.cohort(&format!("status {plain}")).ok(), &[&format!("cohort dismiss {plain} --undo")]);
    world.cohort(&format!("dismiss --undo {plain} {empty}")).ok();
    assert_has(overview(&world), &[&plain, &empty]);
}

#[test]
fn old_work_is_shown_once_by_its_head_with_its_first_task() {
    let world = repository();
    add_live_agent(&world, "");
    let first = by_agent(&world, "'DO touch one'");
    let head = world.cohort(&format!("continue {first} 'DO touch two'")).ok();
    world.wait(&head, 0);
    world.until_quiet();
    // As if a thousand newer runs had come since.
    world.sh("truncate -s 0 $COHORT_HOME/history").ok();

    let screen = overview(&world);
    assert_has(&screen, &[&format!("Ready to land {head} 2 files"), "DO touch one", &format!("cohort land {head}")]);
    assert!(!screen.contains(&first), "{screen}");
    assert_has(world.cohort(&format!("status {first}")).ok(), &[&format!("cohort land {head}")]);
}

#[test]
fn status_forgets_settled_work_and_still_answers_when_it_cannot_write() {
    let world = repository();
    let [merged, kept] = ["sed -i s/1/one/ a", "sed -i s/4/four/ a"].map(|script| finished(&world, script, "Task"));
    world.run("--worktree -w -- true");
    world.until_quiet();
    // The branch then differs from both sides of each change, so only a merge can tell.
    world.sh(&format!("cohort diff {merged} | git apply && sed -i s/8/eight/ a && git commit -qam 'By hand'")).ok();
    assert_eq!(attention(&world), json!([kept]));
    assert_eq!(marks(&world).lines().count(), 3);

    world.sh("chmod -R a-w $COHORT_HOME").ok();
    let screen = world.sh(&format!("{} cohort status", heeding_modes()));
    world.sh("chmod -R u+w $COHORT_HOME").ok();
    assert_has(screen.ok(), &[&kept]);
    assert!(!overview(&world).contains(&merged));
    assert_eq!(marks(&world), kept);
}

#[test]
fn a_long_section_says_how_many_more_there_are_and_takes_few_git_commands() {
    let world = repository();
    world.sh("seq 32 > $WORLD/tasks").ok();
    world.sh("cohort run --each $WORLD/tasks --worktree --verify true -wq -- sh -c 'cat > $COHORT_RUN_ID'").ok();
    world.sh("touch later && git add later && git commit -qm Later").ok();
    assert_has(overview(&world), &["… and 2 more: cohort list --attention --all"]);

    let listed = world.sh("GIT_TRACE=$WORLD/trace cohort list --attention --all --json").json();
    let works = each(&listed, "work");
    assert_eq!((each(&works, "state"), each(&works, "verified")), (json!(vec!["ready"; 32]), json!(vec![true; 32])));
    assert_eq!(world.sh("grep -c built-in $WORLD/trace").ok(), "2");
}

#[test]
fn an_open_gate_beside_a_running_step_needs_attention() {
    let world = repository();
    let id = world.chain("[{parallel: [{steps: [{approve: Ship it?}]}, {run: gate a}]}]", "--worktree");
    world.until_reached("a");
    world.until_status(&id, |status| status["steps"][0]["status"] == "paused");
    assert_has(overview(&world), &[&format!("Waiting for you {id}"), "Ship it?", &format!("cohort approve {id}")]);
    assert_eq!(attention(&world), json!([id]));
    assert_eq!(world.cohort("status --json").json()[0]["work"], work_of(&world, &id));
    assert_eq!(work_of(&world, &id)["actions"][0], "approve");
    world.cohort(&format!("cancel {id}")).ok();
}

#[test]
fn a_landing_shows_what_its_set_ups_and_checks_printed() {
    let world = repository();
    let check = "--worktree-setup 'echo set$((1+1))' --verify 'echo saw $(ls); test ! -e later -o ! -e bad'";
    let [good, bad] = ["good", "bad"].map(|file| finished(&world, &format!("touch {file}"), &format!("Task {check}")));
    world.sh("touch later && git add later && git commit -qm Later").ok();
    let landing = world.cohort(&format!("land {good} {bad}")).ok();
    let followed = world.cohort(&format!("logs {landing} --step 2 --follow")).ok();
    world.wait(&landing, 1);

    // The second has had a part in the batch and a check of its own, and none in the first one's.
    assert_eq!(followed.matches("saw a bad good later").count(), 2, "{followed}");
    assert!(
        followed.contains("set2")
            && followed.contains("step 1.1.2, verify: ")
            && !followed.contains("saw a good later")
    );
    assert_has(world.cohort(&format!("logs {landing}")).ok(), &["saw a bad good later", "saw a good later"]);
    assert_has(world.cohort(&format!("result {landing}")).code(1).stderr, &["saw a bad good later"]);
    assert!(!world.cohort(&format!("status {landing}")).ok().contains("cohort rerun"));
    assert_has(world.cohort(&format!("report {landing}")).ok(), &["set2", "saw a good later"]);
    #[cfg(feature = "web")]
    {
        let server = crate::web::Server::start(&world).unwrap();
        let page = server.get(&format!("/runs/{landing}?step=2"));
        assert_has(page, &["<pre id=\"at-text\">saw a bad good later", "set-up 1.1.1", "verify 1.1.2"]);
    }
}

#[cfg(all(feature = "mcp", feature = "web"))]
#[test]
fn every_face_shows_the_same_state_and_offers_the_same_actions() {
    let world = repository();
    add_live_agent(&world, "");
    let (refused, _) = left_out(&world);
    let empty = by_agent(&world, "'DO true'");
    let first = by_agent(&world, "--verify true 'DO touch one'");
    let head = world.cohort(&format!("continue {first} 'DO touch two'")).ok();
    world.wait(&head, 0);
    let mut client = crate::mcp::Client::start(&world);
    let server = crate::web::Server::start(&world).unwrap();

    let mut agree = |id: &str, head: &str, state: &str, actions: &str| {
        let work = work_of(&world, id);
        let actions: Vec<&str> = actions.split(' ').collect();
        assert_eq!((&work["head"], &work["state"], &work["actions"]), (&json!(head), &json!(state), &json!(actions)));
        let work_in = |runs: &Value, id: &str| {
            runs.as_array().unwrap().iter().find(|run| run["runId"] == id).map(|run| run["work"].clone())
        };
        assert_eq!(work_in(&world.cohort("list --json").json(), id).unwrap(), work);
        assert_eq!(work_in(&client.call("list", json!({}))["runs"], id).unwrap(), work);
        assert_eq!(client.call("wait", json!({"id": id}))["work"], work);
        let by_tool = client.call("status", json!({"id": id}));
        assert_eq!(by_tool["work"], work);

        let is_open = !["dismissed", "applied"].contains(&state);
        assert_eq!(work_in(&client.call("status", json!({}))["attention"], head), is_open.then(|| work.clone()));
        assert_eq!(overview(&world).contains(head), is_open);
        let first_page = server.get("/");
        assert_eq!(first_page.split("id=\"Earlier\"").next().unwrap().contains(head), is_open);

        let words = state.replace('_', " ");
        let screen = world.cohort(&format!("status {id}")).ok();
        let page = server.get(&format!("/runs/{id}"));
        assert_has(screen.lines().find(|line| line.starts_with("  work ")).unwrap(), &[&words]);
        assert_has(world.cohort("list").ok().lines().find(|line| line.starts_with(head)).unwrap(), &[&words]);
        assert_has(page.split_once("Its work is <b").unwrap().1.split_once("</b>").unwrap().0, &[&words]);

        let name = |text: &str| match text.trim_start_matches('`').trim_start_matches("cohort ").split(' ').next() {
            _ if text.contains("retries") => "send_back".to_owned(),
            _ if text.contains("undo") => "restore".to_owned(),
            word => word.unwrap().to_owned(),
        };
        let commands = screen.split_once("Next:").unwrap().1.lines().map(str::trim);
        let commands = commands.filter(|line| line.contains(head)).map(name);
        assert_eq!(commands.filter(|word| word != "status" && word != "result").collect::<Vec<_>>(), actions);
        let calls = by_tool["next"].as_array().unwrap().iter().map(|call| call.as_str().unwrap());
        assert_eq!(calls.filter(|call| call.contains(head)).map(name).collect::<Vec<_>>(), actions);
        let start = format!("<form id=\"/runs/{head}/");
        assert!(id == head || !page.contains("<form"));
        let page = server.get(&format!("/runs/{head}"));
        let forms = page.split(&start).skip(1).map(|rest| rest.split('/').next().unwrap().replace('-', "_"));
        assert_eq!(forms.collect::<Vec<_>>(), actions.iter().copied().filter(|it| *it != "diff").collect::<Vec<_>>());
        assert_eq!(page.contains(">Changes</a>"), actions.contains(&"diff"));
    };
    agree(&refused, &refused, "left_out", "send_back diff continue rerun apply dismiss");
    agree(&empty, &empty, "empty", "continue rerun dismiss");
    agree(&first, &head, "ready", "land diff continue pr apply dismiss");

    let post = |action: &str, form: &str| server.act(&head, action, form).unwrap();
    post("dismiss", "text=Not+now");
    agree(&first, &head, "dismissed", "restore diff");
    post("restore", "");
    agree(&head, &head, "ready", "land diff continue pr apply dismiss");
    post("apply", "");
    agree(&head, &head, "applied", "diff continue");
}

#[cfg(feature = "web")]
#[test]
fn the_page_sees_a_merge_by_hand_and_sends_work_back() {
    let world = repository();
    add_live_agent(&world, "");
    world.program("check", "#!/bin/sh\ntest ! -e later -o -e mended || { echo DO touch mended; exit 1; }\n");
    let refused = by_agent(&world, "--verify check 'DO touch b'");
    let merged = finished(&world, "touch later", "Task");
    let server = crate::web::Server::start(&world).unwrap();
    let in_view = || server.get("/").split("id=\"Earlier\"").next().unwrap().to_owned();
    assert_has(in_view(), &[&merged]);
    world.sh(&format!("cohort diff {merged} | git apply --index && git commit -qm 'By hand'")).ok();
    assert!(!in_view().contains(&merged));

    world.cohort(&format!("land -w {refused}")).code(1);
    assert_has(in_view(), &["Left out", &refused]);
    server.act(&refused, "send-back", "").unwrap();
    until("it has landed", || work_of(&world, &refused)["state"] == "landed");
}

#[cfg(feature = "mcp")]
#[test]
fn mcp_dismisses_and_lands_what_is_ready() {
    let world = repository();
    let [wanted, unwanted] = ["b", "c"].map(|file| finished(&world, &format!("touch {file}"), "Task --verify true"));
    let mut client = crate::mcp::Client::start(&world);
    client.call("dismiss", json!({"ids": [unwanted], "message": "Not now"}));
    assert_has(client.refusal("land", json!({"ids": [unwanted]})), &["`dismiss {", "\"undo\":true"]);
    assert_has(client.refusal("land", json!({})), &["`ready`"]);
    let landing = client.call("land", json!({"ready": true, "oneByOne": true, "exact": true}))["runId"].take();
    world.wait(landing.as_str().unwrap(), 0);
    assert_eq!(work_of(&world, &wanted)["state"], "landed");
    assert_eq!(client.call("status", json!({}))["attention"], json!([]));
    client.call("dismiss", json!({"ids": [unwanted], "undo": true}));
    assert_eq!(each(&client.call("status", json!({}))["attention"], "section"), json!(["ready"]));
}

#[test]
#[ignore = "needs tmux"]
fn the_dashboard_offers_the_actions_of_the_work_and_dismisses_it() {
    let mut world = repository();
    world.set("LANG", "C.UTF-8");
    add_live_agent(&world, "");
    let (id, landing) = left_out(&world);
    world.cohort(&format!("rm {landing}")).ok();
    let tmux = |command: &str| world.sh(&format!("tmux -S $WORLD/tmux {command}")).ok();
    let shows = |text: &str| until(text, || tmux("capture-pane -p").contains(text));
    tmux("new-session -d -x 120 -y 30 'cohort top'");
    shows("left out");
    shows("b send back  d diff  t continue  R rerun  A apply  D dismiss");
    tmux("send-keys D");
    shows("0 for you");
    assert_eq!(work_of(&world, &id)["state"], "dismissed");
    tmux("send-keys u");
    shows("1 for you");
    tmux("send-keys b");
    shows("mend it, and land that? y/n");
    tmux("send-keys n q");
}

#[test]
fn a_continuation_that_failed_with_nothing_changed_is_listed_beside_its_work() {
    let world = crate::branches::repository();
    crate::talk::add_live_agent(&world, "");
    for flags in ["", "--worktree"] {
        let first = world.run(&format!("live {flags} --verify 'test ! -e $WORLD/broken' 'DO touch b$$'"));
        world.wait(&first, 0);
        let failed = world.sh(&format!("touch $WORLD/broken; cohort continue {first} 'DO true'")).ok();
        world.wait(&failed, 1);
        let listed = || each(&world.cohort("list --attention --json").json(), "runId");
        assert_eq!(listed(), if flags.is_empty() { json!([failed]) } else { json!([failed, first]) });
        let screen = world.cohort("status").ok();
        assert_has(screen.split("Ready to land").next().unwrap(), &["Failed", &failed, "verify"]);
        world.sh(&format!("rm $WORLD/broken; cohort dismiss {failed}")).ok();
        assert_eq!(listed(), json!([]));
    }
}

#[test]
fn a_batch_is_one_line_and_its_blocked_tasks_do_not_bury_their_cause() {
    let world = repository();
    let blocked: String = (2..8).map(|n| format!("- [ ] T{n} later (after T1)\n")).collect();
    let others = "- [ ] T8 slow\n- [ ] T9 last (after T8)\n- [ ] T10 checked\n";
    world.write("../TODO.md", format!("- [ ] T1 broken\n{blocked}{others}"));
    let work = "case $(cat) in *broken*) exit 1;; *slow*) gate slow;; esac; touch $COHORT_RUN_ID";
    // A landing's tree has the name of its run too, and no file of that name.
    let check = "test -e $COHORT_RUN_ID || gate check";
    let ids = world.cohort(&format!("run --each ../TODO.md --land --verify '{check}' -- sh -c '{work}'")).ok();
    let ids: Vec<&str> = ids.lines().collect();
    world.until_reached("slow");
    world.until_reached("check");
    ids[1..7].iter().for_each(|id| _ = world.until_state(id, "paused"));

    let screen = overview(&world);
    let line = "TODO.md: 0 of 10 landed, 1 landing, 1 working, 1 waiting, 6 blocked, 1 failed";
    assert!(screen.starts_with(&format!("batch {} {line} Failed {} T1 broken", ids[0], ids[0])), "{screen}");
    let shown: Vec<usize> = (0..ids.len()).filter(|&index| screen.contains(ids[index])).collect();
    assert_eq!(shown, [0, 1, 2, 3, 7], "{screen}");
    assert!(!screen.contains("land 10 tasks") && !screen.contains("Ready"), "{screen}");
    assert!(!attention(&world).to_string().contains(ids[9]));
    assert_has(world.cohort(&format!("status {}", ids[1])).ok(), &["TODO.md: T2 later", "--ignore-dependencies"]);

    let status = crate::mcp::Client::start(&world).call("status", json!({}));
    assert_eq!(each(&status["batches"], "progress"), json!([line]));
    assert!(!status.to_string().contains(ids[8]));
    let page = crate::web::Server::start(&world).unwrap().get("/");
    assert!(page.contains(line) && !page.contains(ids[8]) && !page.contains("land 10 tasks"), "{page}");
    world.cohort("cancel --batch").ok();
    assert_has(overview(&world), &[&format!("Ready to land {}", ids[9])]);
}
