//! `review`: an objection goes back to the author, and one that still stands needs a person.

use std::fs;

use serde_json::json;

use super::Project;
use crate::support::*;
use crate::talk::add_live_agent;

plain_and_confined!(
    an_objection_goes_back_to_the_author_and_the_change_is_checked_again,
    an_objection_that_stands_needs_a_person_until_a_review_accepts,
    a_cancelled_review_goes_on_with_no_turn_of_the_author,
);

/// The runtime `critic` objects to a change that has the file `bad`, and tells the author to remove that.
fn add_critic(project: &Project) {
    let script = "#!/bin/sh\nprobe; mark review; cat > $WORLD/asked; touch scribble 2> /dev/null\n\
        test -e slow && gate review\n\
        if test -e bad; then printf 'Do not merge.\\nDO test -e stubborn || rm bad\\n'; else echo 'VERDICT: ACCEPT'; fi\n";
    project.program("critic", script);
    add_live_agent(project, "[runtimes.critic]\ncommand = ['critic']");
}

fn an_objection_goes_back_to_the_author_and_the_change_is_checked_again(project: &Project) {
    add_critic(project);
    let id = project.agent(
        "touch bad; echo new > good; echo my-report",
        "--verify 'check c' --review critic --retries 1",
        0,
    );
    assert_eq!(project.marks(), ["c", "review", "c", "review"]);
    assert_has(fs::read_to_string(project.path("asked")).unwrap(), &["echo new > good", "+new", "VERDICT"]);
    let steps = project.status(&id)["steps"].take();
    assert_eq!([each(&steps, "id"), each(&steps, "reviews")], [json!(["1", "1.1", "1.2"]), json!([null, "1", "1"])]);
    project.assert_work(&id, &id, "ready", true);
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a good");
}

fn an_objection_that_stands_needs_a_person_until_a_review_accepts(project: &Project) {
    add_critic(project);
    project.project("review = \"critic\"\nverify = \"check c\"");
    let id = project.agent("touch bad stubborn", "--retries 1", 0);
    project.assert_work(&id, &id, "needs_review", false);
    assert_eq!(project.concerns(&id), json!(["review"]));
    assert_has(project.cohort(&format!("status {id}")).ok(), &["critic objects", "Do not merge."]);
    project.land(&id, 1);

    project.take_checks();
    for command in ["rerun", "recheck"] {
        let head = project.ended(project.cohort(&format!("{command} {id}")).ok(), 0);
        project.assert_work(&id, &head, "needs_review", false);
    }
    assert!(!project.take_checks().contains(&"review".into()));
    project.project("verify = \"check c\"");
    project.gc();
    let head = project.cohort("list --json").json()[0]["runId"].as_str().unwrap().to_owned();
    let unmoved = project.follow_up(&head, "touch other", 0);
    project.assert_work(&head, &unmoved, "needs_review", false);
    let mended = project.follow_up(&head, "rm bad", 0);
    project.assert_work(&head, &mended, "ready", true);
    assert_has(fs::read_to_string(project.path("asked")).unwrap(), &["touch bad stubborn", "rm bad"]);
}

fn a_cancelled_review_goes_on_with_no_turn_of_the_author(project: &Project) {
    add_critic(project);
    let id = project.start("mark author; touch slow; echo my-report", "--review critic");
    project.until_reached("review");
    project.cancel(&id);
    project.open("review");
    project.cohort(&format!("resume {id}")).ok();
    assert_eq!(project.wait(&id, 0)["output"], "my-report");
    assert_eq!(project.marks(), ["author", "review", "review"]);
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a slow");
}

#[test]
fn a_reviewer_that_fails_accepts_nothing_and_a_resume_repeats_only_the_review() {
    let project = Project::new(false);
    add_critic(&project);
    project.program("critic", "#!/bin/sh\ntest -e $WORLD/mended && echo LGTM\n");
    let id = project.agent("mark author; touch b", "--review critic", 1);
    project.assert_work(&id, &id, "failed", false);
    project.sh("touch $WORLD/mended").ok();
    project.cohort(&format!("resume {id}")).ok();
    project.wait(&id, 0);
    assert_eq!(project.marks(), ["author"]);
}

#[test]
fn the_flag_reviews_the_last_author_of_each_tree_and_an_objection_in_the_checkout_fails_the_step() {
    let project = Project::new(false);
    add_critic(&project);
    let reviewed = |id: &str| each(&project.status(id)["steps"], "reviews");
    let line = "[{agent: live, task: DO touch b}, {agent: live, task: DO touch c}, {run: 'true'}]";
    assert_eq!(reviewed(&project.steps(line, "--worktree --review critic", 0)), json!([null, null, "2", null]));
    assert_has(fs::read_to_string(project.path("asked")).unwrap(), &["b/b", "b/c"]);
    let group =
        "[{parallel: [{agent: live, task: DO touch b}, {agent: live, task: DO touch bad stubborn}], worktree: true}]";
    let id = project.steps(group, "--review critic", 0);
    assert_eq!(reviewed(&id), json!([null, "1.1", null, "1.2"]));
    project.assert_work(&id, &id, "needs_review", false);

    let in_checkout = "[{agent: live, task: DO touch bad stubborn, review: critic}]";
    if has_sandbox() {
        assert_eq!(project.status(&project.steps(in_checkout, "", 1))["reason"], "review");
    } else {
        project.try_chain(in_checkout, "").refused(&["only a sandbox"]);
    }
    project.try_chain("[{agent: live, task: x, review: nobody}]", "").refused(&["nobody"]);
    project.cohort("run --worktree --review critic -- touch b").refused(&["nothing to review"]);
    project.try_chain("[{run: 'true', review: critic}]", "").refused(&["`review` does not apply"]);
}
