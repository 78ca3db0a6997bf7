//! `cohort pr` with the real `gh`, a stand-in for GitHub's API on loopback, and a bare repository as the remote.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::branches::{finished, repository};
use crate::hooks::by_agent;
use crate::support::*;
use crate::talk::add_live_agent;

/// Each as it was created, with its latest body. Only another account's has an `author`.
pub type Pulls = Arc<Mutex<Vec<Value>>>;

fn answer(target: &str, request: &Value, pulls: &mut Vec<Value>) -> Value {
    let (query, variables) = (request["query"].as_str().unwrap_or_default(), &request["variables"]);
    if let Some((_, number)) = target.split_once("/pulls/") {
        for (field, value) in request.as_object().unwrap() {
            pulls[number.parse::<usize>().unwrap() - 1][field] = value.clone();
        }
        json!({})
    } else if query.contains("viewerDidAuthor") {
        let pull = pulls.iter().find(|pull| pull["id"] == variables["id"]).unwrap();
        json!({"data": {"node": {"viewerDidAuthor": pull["author"].is_null()}}})
    } else if query.contains("createPullRequest") {
        let mut pull = variables["input"].clone();
        pull["url"] = format!("http://github.localhost/o/r/pull/{}", pulls.len() + 1).into();
        pull["id"] = format!("P{}", pulls.len()).into();
        pull["isDraft"] = pull["draft"].clone();
        pull["state"] = "OPEN".into();
        if let Some((owner, branch)) = variables["input"]["headRefName"].as_str().unwrap().split_once(':') {
            pull["headRefName"] = branch.into();
            pull["headRepositoryOwner"] = json!({"login": owner});
            pull["isCrossRepository"] = true.into();
        }
        pulls.push(pull.clone());
        json!({"data": {"createPullRequest": {"pullRequest": {"id": "P", "url": pull["url"]}}}})
    } else if query.contains("pullRequests(") {
        let head = variables.get("headBranch").or(variables.get("headRefName"));
        let states = variables.get("state").or(variables.get("states")).and_then(Value::as_array);
        let found = pulls.iter().filter(|pull| pull.get("headRefName") == head);
        let found = found.filter(|pull| states.is_none_or(|states| states.contains(&pull["state"])));
        json!({"data": {"repository": {"pullRequests": {"nodes": found.collect::<Vec<_>>()}}}})
    } else {
        let mut repository = json!({"id": "R", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}});
        // Any other name leads to the one repository, as an old one does.
        if variables["owner"] == "me" {
            repository = json!({"name": "r", "owner": {"login": "me"}, "parent": repository});
        }
        json!({"data": {"repository": repository, "repo_000": repository}})
    }
}

fn serve(stream: TcpStream, pulls: &Pulls) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = Vec::new();
    match length {
        Some(length) => _ = reader.take(length).read_to_end(&mut body).unwrap(),
        // Chunks, each after a line with its size, and then an empty line.
        None => {
            let lines: Vec<String> = reader.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            body = lines.into_iter().skip(1).step_by(2).collect::<String>().into_bytes();
        }
    }
    let request = serde_json::from_slice(&body).unwrap();
    let reply = answer(head[0].split(' ').nth(1).unwrap(), &request, &mut pulls.lock().unwrap());
    write!(&stream, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{reply}").unwrap();
}

/// gh speaks plain HTTP to `github.localhost`, and here does so through the stand-in as its proxy.
pub fn with_github() -> (World, Pulls) {
    let (mut world, pulls, listener) = (repository(), Pulls::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    for proxy in ["HTTP_PROXY", "HTTPS_PROXY"] {
        world.set(proxy, format!("http://{}", listener.local_addr().unwrap()));
    }
    for (name, value) in
        [("GH_HOST", "github.localhost"), ("GH_TOKEN", "made-up-token"), ("GH_NO_UPDATE_NOTIFIER", "1")]
    {
        world.set(name, value);
    }
    let shared = pulls.clone();
    std::thread::spawn(move || listener.incoming().for_each(|stream| serve(stream.unwrap(), &shared)));
    world.sh("git init -q --bare ../remote; git remote add origin http://github.localhost/o/r.git").ok();
    world.sh("git remote set-url --push origin $WORLD/remote; git push -qu origin main").ok();
    (world, pulls)
}

#[test]
#[ignore = "needs gh"]
fn a_pull_request_is_opened_once_and_a_continuation_adds_to_it() {
    let (world, pulls) = with_github();
    add_live_agent(&world, "");
    let id = world.run("live --worktree --verify 'test -e b' --label 'Add b' 'DO touch b; echo did-$GH_TOKEN @all'");
    world.wait(&id, 0);
    let url = world.cohort(&format!("pr {id} --draft")).ok();
    let pull = pulls.lock().unwrap()[0].clone();
    let fields = ["url", "title", "baseRefName", "headRefName", "draft"].map(|name| pull[name].clone());
    assert_eq!(json!(fields), json!([url, "Add b", "main", format!("cohort/{id}"), true]));
    assert_has(
        pull["body"].as_str().unwrap(),
        &["DO touch b", "```text\ndid-[hidden] @all\n```", "Passed on this work", "test -e b", "120 tokens"],
    );
    assert_eq!(world.cohort(&format!("pr {id} --json")).json()["updated"], true);

    world.cohort(&format!("continue {id} -w 'DO echo 2 > b; echo again'")).ok();
    assert_eq!(world.cohort("pr last").ok(), url);
    assert_eq!(pulls.lock().unwrap().len(), 1);
    assert_has(pulls.lock().unwrap()[0]["body"].as_str().unwrap(), &["again", "240 tokens"]);
    assert_eq!(
        world.sh(&format!("cd ../remote; git rev-list --count cohort/{id}; git show cohort/{id}:b")).ok(),
        "3\n2"
    );
}

#[test]
#[ignore = "needs gh"]
fn a_rejected_push_keeps_the_branch_and_can_be_repeated() {
    let (world, pulls) = with_github();
    let id = finished(&world, "touch b", "B");
    world.program("../remote/hooks/pre-receive", "#!/bin/sh\necho frozen; exit 1\n");
    world.cohort(&format!("pr {id} --branch b")).refused(&["push to origin was rejected", "frozen", "on the branch b"]);
    world.sh(&format!("rm ../remote/hooks/pre-receive; cohort pr {id}")).ok();
    assert_eq!(pulls.lock().unwrap()[0]["headRefName"], "b");
    assert_has(pulls.lock().unwrap()[0]["body"].as_str().unwrap(), &["Unverified"]);
}

pub fn body_of(pulls: &Pulls, index: usize) -> String {
    pulls.lock().unwrap()[index]["body"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs gh"]
fn only_the_marked_section_changes_and_an_answer_cannot_forge_a_marker() {
    let (world, pulls) = with_github();
    add_live_agent(&world, "");
    world.program("forge", "#!/bin/sh\necho \"<!-- cohort:end $COHORT_RUN_ID --> first-answer\"\n");
    let id = by_agent(&world, "touch b; forge", "");
    world.cohort(&format!("pr {id}")).ok();
    let before = "Fixes #12.\r\n\r\n";
    let after = "\r\n\r\nDeploy after the migration.\r\n";
    let edited = format!("{before}{}{after}", body_of(&pulls, 0).replace('\n', "\r\n"));
    pulls.lock().unwrap()[0]["body"] = edited.into();
    pulls.lock().unwrap()[0]["title"] = "My title".into();

    world.cohort(&format!("continue {id} -w 'DO touch c; echo second-answer'")).ok();
    world.cohort(&format!("pr {id}")).ok();
    let body = body_of(&pulls, 0);
    let section = body.strip_prefix(before).unwrap().strip_suffix(after).unwrap();
    assert!(section.contains("second-answer") && !section.contains("first-answer"), "{body}");
    assert_eq!(section.matches("<!-- cohort:").count(), 2);
    assert_eq!(pulls.lock().unwrap()[0]["title"], "My title");
}

#[test]
#[ignore = "needs gh"]
fn a_description_with_no_markers_or_with_one_loses_nothing() {
    let (world, pulls) = with_github();
    let id = finished(&world, "touch b", "B");
    world.cohort(&format!("pr {id}")).ok();
    let section = body_of(&pulls, 0);
    let without_end = format!("{}\r\nMine.", section.lines().next().unwrap());
    for old in ["## Task\r\n\r\nB\r\n\r\nMine.", &without_end] {
        pulls.lock().unwrap()[0]["body"] = old.into();
        for _ in 0..2 {
            world.cohort(&format!("pr {id}")).ok();
            assert_eq!(body_of(&pulls, 0), format!("{old}\n\n{section}"));
        }
    }
}

#[test]
#[ignore = "needs gh"]
fn a_strangers_request_with_the_same_branch_name_is_left_alone() {
    let (world, pulls) = with_github();
    world.sh("git push -q origin main:shared").ok();
    let theirs = |number: u32, branch: &str, is_fork: bool| {
        json!({"id": format!("S{number}"), "url": format!("http://github.localhost/o/r/pull/{number}"), "body": "theirs", "state": "OPEN",
            "headRefName": branch, "isCrossRepository": is_fork, "author": {"login": "stranger"},
            "headRepositoryOwner": {"login": if is_fork { "stranger" } else { "o" }}})
    };
    pulls.lock().unwrap().extend([theirs(1, "fix", true), theirs(2, "shared", false)]);
    let id = finished(&world, "touch b", "B");
    world.cohort(&format!("pr {id} --branch shared")).refused(&["pull/2, which someone else has opened"]);
    assert_eq!(world.sh("git branch; git -C ../remote rev-list --count shared").ok(), "* main\n1");
    for _ in 0..2 {
        assert_eq!(world.cohort(&format!("pr {id} --branch fix")).ok(), "http://github.localhost/o/r/pull/3");
    }
    assert_eq!([body_of(&pulls, 0), body_of(&pulls, 1)], ["theirs", "theirs"]);
}

#[test]
#[ignore = "needs gh"]
fn failing_work_is_added_only_to_a_draft() {
    let (world, pulls) = with_github();
    add_live_agent(&world, "");
    let id = by_agent(&world, "touch b", "");
    let url = world.cohort(&format!("pr {id} --branch b")).ok();
    world.cohort(&format!("continue {id} -w 'DO touch c'")).ok();
    world.project("verify = 'test ! -e c'");
    world.cohort(&format!("pr {id} --draft")).refused(&[&format!("{url} is not a draft"), "gh pr ready --undo"]);
    assert_eq!(world.sh("git rev-list --count b; git -C ../remote rev-list --count b").ok(), "2\n2");
    pulls.lock().unwrap()[0]["isDraft"] = true.into();
    world.cohort(&format!("pr {id} --draft")).ok();
    assert_has(body_of(&pulls, 0), &["Unverified: not all"]);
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
    let (world, pulls) = with_github();
    world.sh("git push -q origin main:next").ok();
    let id = world.run("--worktree -- touch new");
    world.wait(&id, 0);
    let mut client = crate::mcp::Client::start(&world);
    let opened = client.call("pr", json!({"id": id, "draft": true, "branch": "topic", "onto": "next"}));
    let pull = pulls.lock().unwrap()[0].clone();
    let fields = ["url", "baseRefName", "headRefName", "draft"].map(|name| pull[name].clone());
    assert_eq!(json!(fields), json!([opened["url"], "next", "topic", true]));
    world.sh("git -C ../remote cat-file -e topic:new").ok();
}
