//! The page shows things as they are, and a form does only what its page showed.

use serde_json::json;

use super::Server;
use crate::branches::{finished, repository};
use crate::support::*;
use crate::talk::add_live_agent;

fn served() -> (World, Server) {
    let world = repository();
    add_live_agent(&world, "");
    let server = Server::start(&world).unwrap();
    (world, server)
}

fn by_agent(world: &World, arguments: &str) -> String {
    let id = world.run(&format!("--worktree live {arguments}"));
    world.wait(&id, 0);
    id
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

#[test]
fn only_what_a_page_showed_lands_and_on_the_branch_that_it_named() {
    let (world, server) = served();
    let first = by_agent(&world, "'DO touch new'");
    let land = format!("/runs/{first}/land");
    let form = server.filled(&format!("/runs/{first}/diff"), &land, "");
    let second = world.cohort(&format!("continue {first} 'DO rm a'")).ok();
    world.wait(&second, 0);
    assert_has(server.post(&land, &form).unwrap_err(), &["moved on"]);
    let page = server.get(&format!("/runs/{first}/diff"));
    assert!(!page.contains("<form") && page.contains(&format!("/runs/{second}")));

    let land = format!("/runs/{second}/land");
    let form = server.filled(&format!("/runs/{second}/diff"), &land, "verify=gate+check");
    world.sh("git switch -qc other").ok();
    let landing = server.post(&land, &form).unwrap();
    world.until_reached("check");
    world.wait(&world.cohort(&format!("continue {first} 'DO touch unseen'")).ok(), 0);
    world.open("check");
    world.wait(landing.trim_start_matches("/runs/"), 0);
    assert_eq!(world.sh("git diff --name-status other main | xargs").ok(), "D a A new");
}

#[test]
fn a_start_that_is_sent_again_after_a_restart_starts_nothing() {
    let (world, server) = served();
    world.write(".cohort/chains/one.chain.yaml", "[{run: cat}]");
    let form = server.filled("/start?chain=one", "/start", "text=%0D%0A++indented%0D%0Anot");
    let run = server.post("/start", &form).unwrap();
    assert_has(server.post("/start", &format!("{form}&label=other")).unwrap_err(), &["sent already"]);
    drop(server);
    assert_eq!(Server::start(&world).unwrap().post("/start", &form).unwrap(), run);
    assert_eq!(world.wait("last", 0)["output"], "  indented\nnot");
    assert_eq!(world.cohort("list --json").json().as_array().unwrap().len(), 1);
}

#[test]
fn the_form_names_the_variables_that_the_server_lacks_and_takes_them() {
    let (world, server) = served();
    let id =
        world.sh("TARGET=staging MY_TOKEN=s3cr3t-value TZ=UTC+1 cohort run -- sh -c 'test -e go && echo $TARGET'").ok();
    world.wait(&id, 1);
    let page = server.get(&format!("/runs/{id}"));
    assert_has(&page, &["this server lacks: MY_TOKEN, TARGET, TZ", "type=\"password\" name=\"variable-MY_TOKEN\""]);
    assert!(
        !page.contains("staging")
            && !world.sh(&format!("cat $COHORT_HOME/runs/{id}/plan.json")).ok().contains("staging")
    );
    world.write("go", "");
    server.act(&id, "resume", "variable-TARGET=staging").unwrap();
    assert_eq!(world.wait(&id, 0)["output"], "staging\n");
}

#[test]
fn tool_calls_that_end_out_of_order_keep_their_outputs() {
    let (world, server) = served();
    let start =
        |id| json!({"type": "tool_execution_start", "toolCallId": id, "toolName": "bash", "args": {"command": id}});
    let end = |id| {
        let result = json!({"content": [{"type": "text", "text": format!("from {id}")}]});
        json!({"type": "tool_execution_end", "toolCallId": id, "toolName": "bash", "result": result})
    };
    let events = [start("slow"), start("quick"), end("quick"), end("slow")];
    world.write("events", events.map(|event| format!("{event}\n")).concat());
    let id = world.run("live 'DO cat events >&3'");
    world.wait(&id, 0);
    let told = "→ bash slow\n→ bash quick\n  │ from quick\n← bash slow\n  │ from slow\n";
    assert_has(world.cohort(&format!("logs {id}")).ok(), &[told]);
    assert_has(world.cohort(&format!("report {id}")).ok(), &[told]);
    let page = server.get(&format!("/runs/{id}"));
    for call in ["slow", "quick"] {
        assert_has(between(&page, &format!("<code>{call}</code>"), "</details>").unwrap(), &[&format!("from {call}")]);
    }
}

#[test]
fn a_word_far_into_a_task_is_found_and_shown() {
    let (world, server) = served();
    let id = world.run(&format!("live '{} needle'", "hay ".repeat(200)));
    world.wait(&id, 0);
    assert_has(server.get("/?q=needle+hay"), &[&id]);
    assert!(!server.get("/?q=needle+straw").contains(&id));
    assert_has(between(&server.get(&format!("/runs/{id}")), "id=\"task\"", "</section>").unwrap(), &["hay  needle"]);
}

#[test]
fn every_line_of_a_long_diff_can_be_reached() {
    let (world, server) = served();
    let script = "seq -f x%g 3000 > a; seq -f y%g 900 > 'b \"é\"'; ln -s a c; seq -f z%g 700000 > d; seq -f w%g 3 > e";
    let id = finished(&world, script, "Task");
    let (mut query, mut seen) = (Some(String::new()), String::new());
    while let Some(page) = query.map(|query| server.get(&format!("/runs/{id}/diff?{query}"))) {
        seen.extend(
            page.split("<span>+</span><code>").skip(1).map(|rest| format!("{} ", rest.split('<').next().unwrap())),
        );
        query =
            between(&page, "id=\"further\"><a class=\"link\" href=\"?", "#files").map(|it| it.replace("&#38;", "&"));
    }
    assert_eq!(seen, world.sh("echo $(seq -f x%g 3000) $(seq -f y%g 900) a w1 w2 w3").ok() + " ");
    assert_has(server.get(&format!("/runs/{id}/diff?file=3")), &["binary or very large", "large=on", "b &#34;é&#34;"]);
    assert_has(server.get(&format!("/runs/{id}/diff?file=3&row=699999&large=on")), &["z700000", "w3"]);
}

#[test]
fn a_cancel_and_a_pause_show_while_they_are_under_way() {
    let (world, server) = served();
    let id = world.chain("{chain: [{run: gate work}, {run: 'true'}], finally: [{run: gate tidy}]}", "");
    world.until_reached("work");
    server.act(&id, "pause", "").unwrap();
    assert_has(server.get(&format!("/runs/{id}")), &["running (pausing)"]);
    let cancel = format!("/runs/{id}/cancel");
    let in_other_tab = server.filled(&format!("/runs/{id}"), &cancel, "");
    server.act(&id, "cancel", "").unwrap();
    world.until_reached("tidy");
    assert_has(server.post(&cancel, &in_other_tab).unwrap_err(), &["moved on"]);
    assert_has(server.get(&format!("/runs/{id}")), &["running (cancelling)", "also kills its clean-up"]);
    assert_has(world.cohort(&format!("status {id}")).ok(), &["running (cancelling)"]);
    server.act(&id, "cancel", "").unwrap();
    assert!(world.until_state(&id, "cancelled")["stopping"].is_null());
}

#[test]
fn a_landing_that_conflicts_offers_only_what_can_work() {
    let (world, server) = served();
    let id = by_agent(&world, "'DO echo mine > a'");
    world.sh("echo theirs > a && git commit -qam theirs").ok();
    let landing = world.cohort(&format!("land {id}")).ok();
    world.wait(&landing, 1);
    let page = server.get(&format!("/runs/{landing}"));
    let actions = page.split("method=\"post\" action=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let actions: Vec<&str> = actions.map(|action| action.split_once("/runs/").unwrap().1).collect();
    assert_eq!(actions, [format!("{id}/send-back"), format!("{landing}/dismiss")]);
}

#[test]
fn a_rejection_an_answer_and_a_lost_supervisor_show_as_they_are() {
    let (world, server) = served();
    let steps =
        "[{run: 'cohort ask Colour?'}, {ask: Size?}, {agent: live, task: go, as: w}, {approve: Ship?, onReject: w}]";
    let id = world.chain(steps, "");
    for (question, answer) in [("Colour?", "mauve"), ("Size?", "huge")] {
        world.until_status(&id, |status| status["question"] == question);
        server.act(&id, "answer", &format!("text={answer}")).unwrap();
    }
    world.until_status(&id, |status| status["reason"] == "approval");
    server.act(&id, "reject", "text=DO+gate+again").unwrap();
    world.until_reached("again");
    assert_has(server.get(&format!("/runs/{id}?step=1")), &["mauve"]);
    assert_has(server.get(&format!("/runs/{id}?step=2")), &["huge"]);
    assert_has(
        server.get(&format!("/runs/{id}?step=3.1.2")),
        &["class=\"badge rejected\">rejected", "Rejected: DO gate"],
    );

    world.until_status(&id, |status| status["steps"][4]["pid"].is_number());
    world.kill_everything();
    let server = Server::start(&world).unwrap();
    let waiting = || between(&server.get("/"), "id=\"Waiting-for-you\"", "</section>").map(str::to_owned);
    assert_has(until_some("it needs a person", waiting), &[&id, "(stale)"]);
    world.cohort(&format!("cancel {id}")).ok();
}

#[test]
fn a_failed_chain_stays_failed_after_a_continuation_and_opens_on_its_culprit() {
    let (world, server) = served();
    let steps = "[{run: 'false', continueOnError: true}, {agent: live, task: go}, {run: test -e ok}, {run: mark last}]";
    let id = world.chain(steps, "");
    world.wait(&id, 1);
    assert_has(server.get(&format!("/runs/{id}")), &["<h2>Step 3:"]);
    world.wait(&world.cohort(&format!("continue {id} 'DO touch ok'")).ok(), 0);
    assert_has(between(&server.get("/"), "id=\"Failed\"", "</section>").unwrap(), &[&id, "Failed"]);
    server.act(&id, "resume", "").unwrap();
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["last"]);
}

#[test]
fn the_list_and_the_changes_count_a_rename_alike_and_schedules_have_their_warning() {
    let (world, server) = served();
    let id = finished(&world, "mv a b", "Task");
    assert_has(server.get("/"), &["1 file +0 -0", "Review 1 that needs you"]);
    assert_has(server.get(&format!("/runs/{id}/diff")), &["<h2>1 file</h2>"]);
    let warning = world.cohort("schedule add n --cron @yearly -- -- true").stderr;
    assert_has(server.get("/schedules"), &[warning.trim().trim_start_matches("warning: "), "no schedule will fire"]);
}
