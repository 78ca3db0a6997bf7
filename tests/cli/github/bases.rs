//! What a pull request goes into and is built on: forks, stacks, merges, and the commits of other people.

use serde_json::json;

use super::site::{as_reviewer, with_github};
use crate::branches::finished;
use crate::hooks::{by_agent, work};
use crate::support::*;

#[test]
#[ignore = "needs gh"]
fn the_base_is_the_branch_that_the_work_began_on() {
    let (world, github) = with_github();
    github.call("repository", json!({"name": "former-owner/r"}));
    world.sh("git remote set-url origin http://github.localhost/former-owner/r.git").ok();
    world.sh("git switch -qc release; git commit -q --allow-empty -m Only; git push -q origin release").ok();
    let on_branch = finished(&world, "echo b > b", "B");
    world.sh("git switch -qc unpushed main").ok();
    let named = finished(&world, "echo c > c", "C --base origin/release");
    let local = finished(&world, "echo d > d", "D");
    world.cohort(&format!("pr {on_branch} {named} --branch x")).refused(&["for one piece of work"]);
    assert_has(world.cohort(&format!("pr {on_branch}")).code(0).stderr, &["opened its pull request into release"]);

    let empty = finished(&world, "true", "E");
    let opened = world.cohort(&format!("pr {named} {empty} {local} --json")).code(1);
    assert_has(&opened.stderr, &[&format!("{empty} was not proposed")]);
    assert_eq!(each(&opened.json(), "base"), json!(["release", "main"]));
    assert_eq!([1, 2, 3].map(|number| github.shown(&world, number)), ["1 +b", "1 +c", "1 +d"]);
    world.cohort(&format!("pr {local} --onto release")).ok();
    assert_eq!(github.field(3, "baseRefName"), "release");
}

#[test]
#[ignore = "needs gh"]
fn a_request_from_a_fork_names_its_owner_and_builds_on_what_only_the_upstream_has() {
    let (mut world, github) = with_github();
    world.set("GH_REPO", "github.localhost/o/r");
    let upstream = "http://github.localhost/o/r.git";
    world.sh("git remote set-url origin http://github.localhost/me/r.git; git init -q --bare ../upstream").ok();
    for (name, dir, is_fork) in [("me/r", "remote", true), ("unrelated/r", "remote", false)] {
        github.call("repository", json!({"name": name, "dir": world.path(dir), "isFork": is_fork}));
    }
    github.call("move", json!({"dir": world.path("upstream")}));
    world.sh(&format!("git remote add upstream {upstream}; git config url.$WORLD/upstream.insteadOf {upstream}")).ok();
    world.sh("echo new > b; git add b; git commit -qm Theirs; git push -q upstream main").ok();
    let id = finished(&world, "echo mine >> b", "B");
    world.sh("git remote set-url origin http://github.localhost/unrelated/r.git").ok();
    world.cohort(&format!("pr {id} --branch b")).refused(&["that origin lacks"]);
    world.sh("git remote set-url origin http://github.localhost/me/r.git").ok();
    for is_update in [false, true] {
        let opened = world.cohort(&format!("pr {id} --branch b --json")).code(0).json();
        assert_eq!(json!([opened["base"], opened["updated"], opened["warnings"]]), json!(["main", is_update, []]));
    }
    assert_eq!(github.pulls()[0]["from"], "me/r");
    assert_eq!(world.sh("git -C ../remote rev-parse b~").ok(), world.sh("git rev-parse main").ok());
}

#[test]
#[ignore = "needs gh"]
fn stacked_work_goes_on_the_request_below_it_or_on_its_squash() {
    let (world, github) = with_github();
    let first = by_agent(&world, "echo one > b", "");
    let second = by_agent(&world, "echo two >> b", &format!("--base {first}"));
    let third = by_agent(&world, "echo three > c", &format!("--base {first}"));
    world.cohort(&format!("pr {second} {first}")).ok();
    assert_eq!(github.field(2, "baseRefName"), format!("cohort/{first}"));
    world.cohort(&format!("continue {second} -w 'DO echo more >> b'")).ok();
    world.cohort(&format!("pr {second}")).ok();
    assert_eq!(github.shown(&world, 2), "2 +two +more");

    github.call("merge", json!({"number": 1}));
    world.cohort(&format!("pr {third}")).ok();
    assert_eq!([github.field(3, "baseRefName"), github.shown(&world, 3)], ["main", "1 +three"]);

    github.call("merge", json!({"number": 2}));
    assert_has(world.cohort(&format!("pr {second}")).code(0).stderr, &["it stays proposed"]);
    assert_eq!(work(&world, &second)["state"], "proposed");

    world.cohort(&format!("continue {third} -w 'DO echo unproposed >> c'")).ok();
    let top = by_agent(&world, "touch d", &format!("--base {}", work(&world, &third)["head"]));
    world.cohort(&format!("pr {top}")).refused(&["stacked on changes that", &format!("cohort pr {third}")]);
}

#[test]
#[ignore = "needs gh"]
fn merged_work_is_done_and_its_follow_up_has_only_what_is_new() {
    let (world, github) = with_github();
    let id = by_agent(&world, "echo one > b", "");
    world.cohort(&format!("pr {id}")).ok();
    github.squash(1);
    assert_eq!(world.cohort(&format!("pr {id} --json")).code(0).json()["merged"], true);
    assert_eq!(work(&world, &id)["state"], "applied");
    assert_eq!(world.sh("git -C ../remote branch | xargs").ok(), "* main");

    for (line, expected) in [("two", "1 +two"), ("three", "2 +two +three")] {
        world.cohort(&format!("continue last -w 'DO echo {line} >> b'")).ok();
        world.sh("cohort pr last && cohort gc --older-than 0 && git gc -q --prune=now").ok();
        assert_eq!(github.shown(&world, 2), expected);
    }

    // What a rejected push has kept from a request is new after its merge.
    world.cohort("continue last -w 'DO echo four >> b'").ok();
    world.program("../remote/hooks/pre-receive", "#!/bin/sh\nexit 1\n");
    world.cohort("pr last").refused(&["rejected"]);
    world.sh("rm ../remote/hooks/pre-receive").ok();
    github.squash(2);
    world.cohort("pr last").ok();
    assert_eq!(github.shown(&world, 3), "1 +four");

    github.set(3, "state", "CLOSED");
    world.cohort("pr last").refused(&["has been closed", "gh pr reopen"]);
    assert_eq!(work(&world, "last")["concerns"][0]["kind"], "closed");
    world.cohort("pr last --branch again").ok();
    assert_eq!(github.shown(&world, 4), "1 +four");
}

#[test]
#[ignore = "needs gh"]
fn the_work_goes_on_from_what_a_reviewer_has_pushed_and_is_checked_with_it() {
    let (world, github) = with_github();
    let id = by_agent(&world, "echo one > b", "--verify 'test ! -e bad'");
    world.cohort(&format!("pr {id} --branch b")).ok();
    let ways = [
        ("echo theirs > c; git add c; git commit -qm Suggestion", "two", "3 +one +two +theirs"),
        ("git reset -q --soft origin/main; git commit -qm Tidied", "three", "2 +one +two +three +theirs"),
    ];
    for (script, line, expected) in ways {
        as_reviewer(&world, "b", script);
        world.cohort(&format!("continue {id} -w 'DO echo {line} >> b'")).ok();
        world.cohort(&format!("pr {id}")).ok();
        assert_eq!(github.shown(&world, 1), expected);
    }
    as_reviewer(&world, "b", "git reset -q --hard HEAD~; git commit -q --amend -m Stale");
    assert_has(world.cohort(&format!("pr {id}")).code(0).stderr, &["dropped a part of the work"]);
    as_reviewer(&world, "b", "touch bad; git add bad; git commit -qm Bad");
    world.cohort(&format!("pr {id}")).refused(&["its check failed"]);
}

#[test]
#[ignore = "needs gh"]
fn the_description_starts_with_the_template_as_the_base_has_it() {
    let (world, github) = with_github();
    world.write(".github/PULL_REQUEST_TEMPLATE/one-of-several.md", "Not this");
    world.write("docs/Pull_Request_Template.txt", "\u{feff}## Rollback plan\r\n");
    world.sh("git add .; git commit -qm Template; git push -q").ok();
    let id = finished(&world, "echo Mine > docs/Pull_Request_Template.txt", "B");
    for _ in 0..2 {
        world.cohort(&format!("pr {id}")).ok();
        let body = github.field(1, "body");
        assert!(body.starts_with("## Rollback plan") && body.matches("Rollback").count() == 1, "{body}");
    }
}

#[test]
#[ignore = "needs gh"]
fn a_rerun_takes_back_nothing_that_is_merged() {
    let (world, github) = with_github();
    let id = finished(&world, "echo made > $COHORT_RUN_ID", "B");
    world.cohort(&format!("pr {id}")).ok();
    github.squash(1);
    world.cohort(&format!("rerun {id} --from 1 --wait")).ok();
    world.cohort(&format!("pr {id}")).ok();
    assert_eq!(github.shown(&world, 2), "1 +made");
    world.sh(&format!("git -C ../remote cat-file -e {}:{id}", github.field(2, "headRefName"))).ok();
}
