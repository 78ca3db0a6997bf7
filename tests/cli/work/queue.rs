//! `cohort review`, its comments, and the diffs that compare one turn or run with another.

use std::fs;

use serde_json::{Value, json};

use super::{LAND, Project};
use crate::support::*;

plain_and_confined!(
    the_queue_has_concerns_first_and_each_key_does_its_job,
    comments_go_to_the_agent_once_and_come_back_if_it_never_acts_on_them,
    accepting_a_task_of_a_backlog_lands_it_and_starts_its_dependant,
);

impl Project {
    /// Goes through the queue with these keys. `edit` is the editor, a shell line that has the file as `$1`.
    fn review(&self, ids: &str, keys: &str, edit: &str) -> Output {
        self.program("edit", &format!("#!/bin/sh\n{edit}\n"));
        self.sh(&format!("printf '%s\\n' {keys} | EDITOR=edit TMPDIR=$WORLD cohort review {ids}"))
    }

    fn queue(&self) -> Value {
        self.cohort("review --json").json()
    }

    fn comments(&self) -> Value {
        let describe = |it: &Value| json!([it["line"]["file"], it["line"]["number"], it["line"]["code"], it["text"]]);
        self.queue()[0]["comments"].as_array().unwrap().iter().map(describe).collect()
    }
}

fn the_queue_has_concerns_first_and_each_key_does_its_job(project: &Project) {
    project.write("tests/one", "true\n");
    project.sh("git add . && git commit -qm tests").ok();
    let verify = "--verify 'check own'";
    let [one, two] = ["b", "c"].map(|file| project.agent(&format!("touch {file}"), verify, 0));
    let unchecked = project.agent("touch d", "", 0);
    let failed = project.agent("touch breaks-own", verify, 1);
    let gate = project.steps("[{approve: Ship?}]", "", 3);
    let cheat = project.agent("rm tests/one; echo my-report", verify, 0);
    assert_eq!(each(&project.queue(), "runId"), json!([cheat, gate, failed, unchecked, one, two]));

    let screen = project.review("", "a a d s m m y", "false").ok();
    assert_has(
        screen,
        &["1 of 6", "deletes protected", "my-report", "passed  `check own`", "deleted  protected", "-true"],
    );
    project.cohort("wait").ok();
    assert_eq!(project.files_on_main(), "a b c");
    assert_eq!(project.status(&gate)["state"], "complete");
    assert_eq!(project.work(&failed)["state"], "dismissed");
    assert_eq!(each(&project.queue(), "runId"), json!([unchecked]));
}

fn comments_go_to_the_agent_once_and_come_back_if_it_never_acts_on_them(project: &Project) {
    let id = project.agent("echo one > a; seq 2 > b", "--verify 'check own'", 0);
    project.review("", "c q", "sed -i -e '/ -1$/a Keep it' -e '/ +2$/a DO probe; gate turn; echo 3 >> b' $1").ok();
    let both = json!([["a", 1, "1", "Keep it"], ["b", 2, "2", "DO probe; gate turn; echo 3 >> b"]]);
    assert_eq!(project.comments(), both);

    assert_has(project.review("", "b", "false").ok(), &["Send back with 2 comments"]);
    project.until_reached("turn");
    let cancelled = project.work(&id)["head"].as_str().unwrap().to_owned();
    let plan: Value = serde_json::from_slice(&fs::read(project.run_file(&cancelled, "plan.json")).unwrap()).unwrap();
    assert_has(plan["work"]["task"].as_str().unwrap(), &["a:1 (removed)\n> 1\nKeep it\n\nb:2\n> 2\nDO probe"]);
    project.cancel(&cancelled);
    project.gc();
    assert_eq!(project.comments(), both);

    project.open("turn");
    project.review("", "b", "false").ok();
    let next = project.ended(project.work(&id)["head"].as_str().unwrap().into(), 0);
    project.assert_work(&id, &next, "ready", true);
    project.cohort(&format!("rm {id}")).ok();
    assert_eq!(project.comments(), json!([]));
    assert_eq!(
        project.sh(&format!("cohort diff {next} --last-turn | grep '^[-+]' | xargs")).ok(),
        "--- a/b +++ b/b +3"
    );
}

fn accepting_a_task_of_a_backlog_lands_it_and_starts_its_dependant(project: &Project) {
    project.backlog(&[("T1 One", "mkdir .cohort; touch .cohort/x"), ("T2 Two (after T1)", "touch two")]);
    let [one, _] = project.each(&format!("{LAND} --onto night"));
    project.cohort("wait --batch").code(3);
    assert_has(project.review(&one, "a", "false").ok(), &["Accept and land on night"]);
    project.cohort("wait --batch").ok();
    assert_eq!(project.sh("git show night:TODO.md | grep -c '\\[x\\]'; git rev-list --count main..night").ok(), "2\n2");
}

#[test]
fn a_decision_on_work_that_has_moved_on_is_refused() {
    let project = Project::new(false);
    let id = project.agent("touch b", "", 0);
    let meanwhile = format!("cohort continue {id} -wq 'DO rm a' >&2; echo Whole > $1");
    assert_has(project.review("", "b", &meanwhile).code(1).stderr, &["has moved on"]);
    assert_eq!(project.comments(), json!([[null, null, null, "Whole"]]));

    let mut review = project.command("sh");
    review.args(["-c", "{ gate key; echo a; } | cohort review > $WORLD/screen 2>&1"]);
    let mut review = review.spawn().unwrap();
    until("it asks", || fs::read_to_string(project.path("screen")).is_ok_and(|screen| screen.contains("[q]")));
    project.follow_up(&id, "touch unseen", 0);
    project.open("key");
    assert_eq!(review.wait().unwrap().code(), Some(1));
    assert_eq!(project.files_on_main(), "a");
}

#[test]
fn the_file_of_comments_is_read_however_it_is_saved() {
    let project = Project::new(false);
    project.agent("seq 2 > a; seq 2 > b", "", 0);
    let write = "sed -i '$a \\> A quotation\\n  and *more*' $1";
    let expected = json!([["b", 2, "2", "> A quotation\n  and *more*"]]);
    let ways =
        ["sed -i 's/$/\\r/' $1", "sed -i '1s/^/\\xef\\xbb\\xbf/' $1", "sed -i '/^[#>] [A-Z@]/{/quotation/!d}' $1", ":"];
    for way in ways {
        project.review("", "c q", &format!("{write}; {way}")).ok();
        assert_eq!(project.comments(), expected, "{way}");
        project.review("", "c q", "true").ok();
        project.review("", "c q", ": > $1").ok();
        assert_eq!(project.comments(), expected);
        project.review("", "c q", "sed -i '/quotation/,$d' $1").ok();
        assert_eq!(project.comments(), json!([]));
    }
    let bare = project.review("", "c n", "printf '> 2 +2\\nWhich?\\n' > $1").code(1).stderr;
    assert_has(bare, &[".md:1: several files have this line"]);
    let changed = project.review("", "c n", "sed -i '$s/$/ not this/' $1").code(1).stderr;
    assert_has(&changed, &[".md:12: this quoted line has been changed", "what you wrote is in"]);
    assert_has(fs::read_to_string(changed.trim().rsplit(' ').next().unwrap()).unwrap(), &["not this"]);
}

#[test]
fn two_runs_are_compared_without_what_the_branch_got_in_between() {
    let project = Project::new(false);
    let old = project.agent("echo old > b; echo same > c", "", 0);
    project.sh("echo 2 > a && git commit -qam moved").ok();
    let new = project.agent("echo new > b; echo same > c", "--worktree-setup 'echo set > a'", 0);
    let changed = |arguments: &str| project.sh(&format!("cohort diff {arguments} | grep '^[-+][a-z0-9]' | xargs")).ok();
    assert_eq!([changed(&format!("{old} {new}")), changed(&format!("{new} {old}"))], ["-old +new", "-new +old"]);
    assert_eq!(project.cohort(&format!("diff {old} {new} --stat --json")).json()[0]["files"][0]["path"], "b");
    assert_eq!(changed(&format!("{new} --last-turn")), "+new +same");

    project.follow_up(&new, "echo newer > b", 0);
    assert_eq!(changed(&format!("{new} --last-turn")), "-new +newer");
    project.ended(project.cohort(&format!("recheck {new} --verify true")).ok(), 0);
    assert_eq!(changed(&format!("{new} --last-turn")), "-new +newer");
    project.follow_up(&new, "true", 0);
    assert_eq!(changed(&format!("{new} --last-turn")), "");
}

#[test]
fn a_failed_turn_is_told_by_its_work_and_can_be_dismissed_once_that_has_landed() {
    let project = Project::new(false);
    let id = project.agent("touch b", "", 0);
    let failed = project.ended(project.cohort(&format!("continue {id} 'DO cohort return --failed no'")).ok(), 1);
    assert_eq!(each(&project.queue(), "runId"), json!([id]));
    assert_has(project.review("", "a", "false").ok(), &[&format!("in the run {failed}, has failed")]);
    project.until_work(&id, "landed");
    project.review("", "d", "false").ok();
    assert_eq!(json!([project.queue(), project.work(&id)["state"]]), json!([[], "landed"]));
}

#[test]
fn a_run_that_waits_for_a_person_is_in_the_queue_although_a_landing_waits_for_it() {
    let project = Project::new(false);
    let id =
        project.chain("[{run: touch b}, {parallel: [{steps: [{approve: Ship?}]}, {run: gate slow}]}]", "--worktree");
    project.until_reached("slow");
    let landing = project.cohort(&format!("land {id}")).ok();
    until("it is listed", || each(&project.queue(), "runId") == json!([id]));
    project.review("", "a", "false").ok();
    project.open("slow");
    project.wait(&landing, 0);
    assert_eq!(project.files_on_main(), "a b");
}

#[test]
fn an_accept_that_is_refused_approves_nothing() {
    let project = Project::new(false);
    let id = project.agent("mkdir .cohort; touch .cohort/x", "--verify true", 0);
    project.sh("git bisect start").ok();
    assert_has(project.review("", "a", "false").code(1).stderr, &["bisect"]);
    project.assert_work(&id, &id, "needs_review", false);
}

#[test]
fn comments_stay_at_their_lines_and_what_has_landed_is_named() {
    let project = Project::new(false);
    let id = project.agent("seq 2 > a; seq 2 > b", "", 0);
    project.land(&id, 0);
    project.follow_up(&id, "touch c", 0);
    project.review("", "c q", r"printf '%s\n' See '\> 2 +2' above >> $1").ok();
    project.follow_up(&id, "touch d", 0);
    let screen = project.review("", "c q", "sed -i '/=== a/a Mine' $1; ! grep 'not in this diff' $1").ok();
    assert_has(screen, &["includes what has landed on main", "with 1 comment unsent"]);
    assert_eq!(project.comments()[0][3], "On c: See\n> 2 +2\nabove");

    let comment = "sed -i -e '0,/^> *2 +2$/s//&\\nFirst/' $1";
    project.review("", "c q", comment).ok();
    project.follow_up(&id, "touch e", 0);
    project.review("", "c q", "! grep 'not in this diff' $1").ok();
    assert_eq!(project.comments().as_array().unwrap().last().unwrap(), &json!(["a", 2, "2", "First"]));
}
