//! `cohort pr` opens a request, and brings it up to date.

use std::time::Instant;

use serde_json::json;

use super::site::with_github;
use crate::branches::{finished, repository};
use crate::hooks::by_agent;
use crate::support::*;

#[test]
#[ignore = "needs gh"]
fn a_pull_request_is_opened_once_and_a_continuation_adds_to_it() {
    let (mut world, github) = with_github();
    world.set("GH_TOKEN", "made-up-token");
    let id = world.run("live --worktree --verify 'test -e b' --label 'Add b' 'DO touch b; echo did-$GH_TOKEN @all'");
    world.wait(&id, 0);
    let url = world.cohort(&format!("pr {id} --draft")).ok();
    let pull = github.pulls()[0].clone();
    let fields = ["url", "title", "baseRefName", "headRefName", "draft"].map(|name| pull[name].clone());
    assert_eq!(json!(fields), json!([url, "Add b", "main", format!("cohort/{id}"), true]));
    assert_has(
        pull["body"].as_str().unwrap(),
        &["DO touch b", "```text\ndid-[hidden] @all\n```", "Passed on this work", "test -e b", "120 tokens"],
    );
    assert_eq!(world.cohort(&format!("pr {id} --json")).json()["updated"], true);

    world.cohort(&format!("continue {id} -w 'DO echo 2 > b; echo again'")).ok();
    assert_eq!(world.cohort("pr last").ok(), url);
    assert_eq!(github.pulls().len(), 1);
    assert_has(github.pulls()[0]["body"].as_str().unwrap(), &["again", "240 tokens"]);
    assert_eq!(
        world.sh(&format!("cd ../remote; git rev-list --count cohort/{id}; git show cohort/{id}:b")).ok(),
        "3\n2"
    );
}

#[test]
#[ignore = "needs gh"]
fn a_rejected_push_keeps_the_branch_and_can_be_repeated() {
    let (world, github) = with_github();
    let id = finished(&world, "touch b", "B");
    world.program("../remote/hooks/pre-receive", "#!/bin/sh\necho frozen; exit 1\n");
    world.cohort(&format!("pr {id} --branch b")).refused(&["push to origin was rejected", "frozen", "on the branch b"]);
    world.sh(&format!("rm ../remote/hooks/pre-receive; cohort pr {id}")).ok();
    assert_eq!(github.pulls()[0]["headRefName"], "b");
    assert_has(github.pulls()[0]["body"].as_str().unwrap(), &["Unverified"]);
}

#[test]
#[ignore = "needs gh"]
fn a_lock_that_a_power_cut_left_on_its_branch_is_removed_once_it_is_stale() {
    let (world, _github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let lock = ".git/refs/heads/b.lock";
    let rounds = [("7 seconds ago", 2, "a b", "c"), ("yesterday", 0, "a b c", "d"), ("tomorrow", 9, "a b c d", "e")];
    for (written, left_alone_for, files, next) in rounds {
        let began = Instant::now();
        world.sh(&format!("git rev-parse main > {lock}; touch -d '{written}' {lock}; cohort pr {id} --branch b")).ok();
        assert!(began.elapsed().as_secs() >= left_alone_for, "a lock of {written} may have been in use");
        assert_eq!(world.sh("git -C ../remote ls-tree --name-only b | xargs").ok(), files);
        world.cohort(&format!("continue {id} -w 'DO touch {next}'")).ok();
    }
}

#[test]
#[ignore = "needs gh"]
fn a_branch_that_is_checked_out_or_gets_a_commit_at_the_last_moment_is_not_moved() {
    let (world, _github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let pr = format!("pr {id} --branch b");
    world.cohort(&pr).ok();
    world.cohort(&format!("continue {id} -w 'DO touch c'")).ok();
    world.sh("git switch -q b").ok();
    world.cohort(&pr).refused(&["b is checked out in", "switch to another branch"]);
    world.sh("git switch -q -").ok();

    let theirs = world.sh("git commit-tree -p b -m theirs 'b^{tree}'").ok();
    let overtake =
        format!("case \"$*\" in *update-ref*refs/heads/b\\ *) /usr/bin/git update-ref refs/heads/b {theirs};; esac");
    world.program("git", &format!("#!/bin/sh\n{overtake}\nexec /usr/bin/git \"$@\"\n"));
    world.cohort(&pr).refused(&["b moved during the checks"]);
    assert_eq!(world.sh("git rev-parse b").ok(), theirs);
}

#[test]
#[ignore = "needs gh"]
fn only_the_marked_section_changes_and_an_answer_cannot_forge_a_marker() {
    let (world, github) = with_github();
    world.program("forge", "#!/bin/sh\necho \"<!-- cohort:end $COHORT_RUN_ID --> first-answer\"\n");
    let id = by_agent(&world, "touch b; forge", "");
    world.cohort(&format!("pr {id}")).ok();
    let before = "Fixes #12.\r\n\r\n";
    let after = "\r\n\r\nDeploy after the migration.\r\n";
    let edited = format!("{before}{}{after}", github.field(1, "body").replace('\n', "\r\n"));
    github.set(1, "body", edited);
    github.set(1, "title", "My title");

    world.cohort(&format!("continue {id} -w 'DO touch c; echo second-answer'")).ok();
    world.cohort(&format!("pr {id}")).ok();
    let body = github.field(1, "body");
    let section = body.strip_prefix(before).unwrap().strip_suffix(after).unwrap();
    assert!(section.contains("second-answer") && !section.contains("first-answer"), "{body}");
    assert_eq!(section.matches("<!-- cohort:").count(), 2);
    assert_eq!(github.pulls()[0]["title"], "My title");
}

#[test]
#[ignore = "needs gh"]
fn a_description_with_no_markers_or_with_one_loses_nothing() {
    let (world, github) = with_github();
    let id = finished(&world, "touch b", "B");
    world.cohort(&format!("pr {id}")).ok();
    let section = github.field(1, "body");
    let without_end = format!("{}\r\nMine.", section.lines().next().unwrap());
    for old in ["## Task\r\n\r\nB\r\n\r\nMine.", &without_end] {
        github.set(1, "body", old);
        for _ in 0..2 {
            world.cohort(&format!("pr {id}")).ok();
            assert_eq!(github.field(1, "body"), format!("{old}\n\n{section}"));
        }
    }
}

#[test]
#[ignore = "needs gh"]
fn a_strangers_request_with_the_same_branch_name_is_left_alone() {
    let (world, github) = with_github();
    world.sh("git clone -q --bare ../remote ../fork").ok();
    let commit = "$(git commit-tree -p main -m Theirs main^{tree})";
    world
        .sh(&format!("git push -q origin {commit}:refs/heads/shared; git push -q ../fork {commit}:refs/heads/fix"))
        .ok();
    github.call("repository", json!({"name": "stranger/r", "dir": world.path("fork"), "isFork": true}));
    for head in ["stranger:fix", "shared"] {
        github.call("open", json!({"head": head, "author": "stranger", "body": "theirs"}));
    }
    let id = finished(&world, "touch b", "B");
    world.cohort(&format!("pr {id} --branch shared")).refused(&["pull/2, which someone else has opened"]);
    assert_eq!(world.sh("git branch; git -C ../remote rev-list --count shared").ok(), "* main\n2");
    for _ in 0..2 {
        assert_eq!(world.cohort(&format!("pr {id} --branch fix")).ok(), "http://github.localhost/o/r/pull/3");
    }
    assert_eq!([github.field(1, "body"), github.field(2, "body")], ["theirs", "theirs"]);
}

#[test]
#[ignore = "needs gh"]
fn failing_work_is_added_only_to_a_draft() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let url = world.cohort(&format!("pr {id} --branch b")).ok();
    world.cohort(&format!("continue {id} -w 'DO touch c'")).ok();
    world.project("verify = 'test ! -e c'");
    world.cohort(&format!("pr {id} --draft")).refused(&[&format!("{url} is not a draft"), "gh pr ready --undo"]);
    assert_eq!(world.sh("git rev-list --count b; git -C ../remote rev-list --count b").ok(), "2\n2");
    github.set(1, "draft", true);
    world.cohort(&format!("pr {id} --draft")).ok();
    assert_has(github.field(1, "body"), &["Unverified: not all"]);
}

#[test]
fn a_missing_gh_or_remote_is_named_before_anything_is_made() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    world.sh(&format!("ln -s /usr/bin/git ../bin; PATH=$WORLD/bin cohort pr {id}")).refused(&["`gh` was not found"]);
    world.program("gh", "#!/bin/sh\n");
    world.cohort(&format!("pr {id}")).refused(&["no remote"]);
    assert_eq!(world.sh("git branch").ok(), "* main");
}

#[test]
#[cfg(feature = "mcp")]
#[ignore = "needs gh"]
fn a_pull_request_is_opened_over_mcp() {
    let (world, github) = with_github();
    world.sh("git push -q origin main:next").ok();
    let id = world.run("--worktree -- touch new");
    world.wait(&id, 0);
    let mut client = crate::mcp::Client::start(&world);
    let opened = client.call("pr", json!({"id": id, "draft": true, "branch": "topic", "onto": "next"}));
    let pull = github.pulls()[0].clone();
    let fields = ["url", "baseRefName", "headRefName", "draft"].map(|name| pull[name].clone());
    assert_eq!(json!(fields), json!([opened["url"], "next", "topic", true]));
    world.sh("git -C ../remote cat-file -e topic:new").ok();
}

#[test]
#[ignore = "needs gh"]
fn opening_a_request_does_not_write_the_users_index() {
    let (world, _github) = with_github();
    let id = finished(&world, "touch b", "B");
    // Now a plain `git status` would bring the index up to date.
    world.sh("git ls-files | xargs touch -t 200001010000; cp .git/index ../index").ok();
    world.cohort(&format!("pr {id}")).ok();
    world.sh("cmp .git/index ../index").ok();
}
