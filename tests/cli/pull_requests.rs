//! `cohort pr` with the real `gh`, a stand-in for GitHub's API on loopback, and a bare repository as the remote.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::branches::{finished, repository};
use crate::support::*;
use crate::talk::add_live_agent;

/// Each as it was created, with its latest body.
type Pulls = Arc<Mutex<Vec<Value>>>;

fn answer(target: &str, request: &Value, pulls: &mut Vec<Value>) -> Value {
    let (query, variables) = (request["query"].as_str().unwrap_or_default(), &request["variables"]);
    if let Some((_, number)) = target.split_once("/pulls/") {
        pulls[number.parse::<usize>().unwrap() - 1]["body"] = request["body"].clone();
        json!({})
    } else if query.contains("createPullRequest") {
        let mut pull = variables["input"].clone();
        pull["url"] = format!("http://github.localhost/o/r/pull/{}", pulls.len() + 1).into();
        pulls.push(pull.clone());
        json!({"data": {"createPullRequest": {"pullRequest": {"id": "P", "url": pull["url"]}}}})
    } else if query.contains("pullRequests(") {
        let head = variables.get("headBranch").or(variables.get("headRefName"));
        let found = pulls.iter().filter(|pull| pull.get("headRefName") == head).map(|pull| json!({"url": pull["url"]}));
        json!({"data": {"repository": {"pullRequests": {"nodes": found.collect::<Vec<_>>()}}}})
    } else {
        let repository = json!({"id": "R", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}});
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
fn with_github() -> (World, Pulls) {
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
