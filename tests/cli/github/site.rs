//! A test's own GitHub, and the things that people do there.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::branches::repository;
use crate::support::*;
use crate::talk::add_live_agent;

pub const DEBIANS_GH: &str = "/usr/bin/gh";

/// It keeps each prompt, and runs what follows each `DO`. If there is none, it runs the script `mend`.
const AGENT: &str = r#"#!/bin/sh
prompt=$(cat)
printf '%s\n' "$prompt" >> $WORLD/prompts
mark agent
lines=$(printf '%s\n' "$prompt" | sed -n 's/.*DO //p')
if [ -n "$lines" ]; then sh -c "$lines"; elif [ -e $WORLD/mend ]; then sh $WORLD/mend; fi
"#;

struct Server {
    port: u16,
    current_gh: String,
    /// It ends when this process does, since its stdin is closed then.
    _child: Child,
}

/// Loading GitHub's schemas takes a second, so all tests share one.
fn server() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| {
        let tests = format!("{}/tests", env!("CARGO_MANIFEST_DIR"));
        let installed = Output::from(Command::new(format!("{tests}/kit/install-github")).output().unwrap()).ok();
        let mut node = Command::new("node");
        let mut child =
            node.arg(format!("{tests}/github/server.js")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        Server { port, current_gh: format!("{installed}/gh"), _child: child }
    })
}

pub fn current_gh() -> &'static str {
    &server().current_gh
}

#[track_caller]
fn post(port: u16, path: &str, body: &Value) -> Value {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let body = body.to_string();
    write!(stream, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    serde_json::from_str::<Value>(reply.split_once("\r\n\r\n").unwrap().1).unwrap()["result"].take()
}

pub struct GitHub {
    port: u16,
}

/// A repository that is o/r on GitHub, and the agent `live`. No request is polled until the test says so.
pub fn with_github() -> (World, GitHub) {
    let world = repository();
    let github = GitHub::of(&world);
    (world, github)
}

impl GitHub {
    /// Gives the project's repository its remote.
    pub fn of(world: &World) -> GitHub {
        let port = post(server().port, "/sites", &json!({"dir": world.path("remote")})).as_u64().unwrap() as u16;
        let github = GitHub { port };
        github.use_gh(world, DEBIANS_GH);
        configure(world, "pollInterval = '1h'");
        world.sh("git init -q --bare -b main ../remote; git remote add origin http://github.localhost/o/r.git").ok();
        world.sh("git remote set-url --push origin $WORLD/remote; git push -qu origin main").ok();
        github
    }

    /// gh speaks plain HTTP to `github.localhost`, and here does so through the stand-in as its proxy. The file `token`
    /// takes the place of the right one.
    pub fn use_gh(&self, world: &World, program: &str) {
        let proxy = format!("http://127.0.0.1:{}", self.port);
        let variables = format!(
            "HTTP_PROXY={proxy} HTTPS_PROXY={proxy} GH_HOST=github.localhost GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0 DO_NOT_TRACK=1"
        );
        let token = "GH_TOKEN=made-up-token; [ -e $WORLD/token ] && read GH_TOKEN < $WORLD/token";
        world.program("gh", &format!("#!/bin/sh\n{token}\nexport GH_TOKEN {variables}\nexec {program} \"$@\"\n"));
    }

    /// Calls a method of `tests/github/control.js`.
    #[track_caller]
    pub fn call(&self, name: &str, arguments: Value) -> Value {
        post(self.port, &format!("/control/{name}"), &arguments)
    }

    pub fn pulls(&self) -> Vec<Value> {
        serde_json::from_value(self.call("pulls", json!({}))).unwrap()
    }

    pub fn field(&self, number: u64, name: &str) -> String {
        self.call("item", json!({"number": number}))[name].as_str().unwrap().to_owned()
    }

    pub fn set(&self, number: u64, name: &str, value: impl Into<Value>) {
        self.call("edit", json!({"number": number, name: value.into()}));
    }

    pub fn comment(&self, number: u64, author: &str, body: &str) {
        self.call("comment", json!({"number": number, "author": author, "body": body}));
    }

    pub fn fail_job(&self, branch: &str, name: &str, log: &str) {
        self.call("job", json!({"branch": branch, "name": name, "conclusion": "FAILURE", "log": log}));
    }

    pub fn pass_job(&self, branch: &str, name: &str) {
        self.call("job", json!({"branch": branch, "name": name, "conclusion": "SUCCESS"}));
    }

    /// Returns the commit.
    pub fn squash(&self, number: u64) -> String {
        self.call("merge", json!({"number": number, "deletes": "button"})).as_str().unwrap().to_owned()
    }

    /// The bodies of the user's comments: first those in the conversation, and then those on lines.
    pub fn replies(&self, number: u64) -> Vec<String> {
        let pull = self.call("item", json!({"number": number}));
        let lists = [&pull].into_iter().chain(pull["threads"].as_array().unwrap());
        let own = lists.flat_map(|it| it["comments"].as_array().unwrap()).filter(|it| it["author"] == "me");
        own.map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
    }

    /// The calls of its API since the last time.
    pub fn calls(&self) -> Vec<Value> {
        serde_json::from_value(self.call("calls", json!({}))).unwrap()
    }

    /// The lines that a request adds and removes, after the number of its commits.
    pub fn shown(&self, world: &World, number: u64) -> String {
        let [base, head] = ["baseRefName", "headRefName"].map(|name| self.field(number, name));
        let lines = format!("git rev-list --count {base}..{head}; git diff {base}...{head} | grep '^[-+][a-z]'");
        world.sh(&format!("cd ../remote; {{ {lines}; }} | xargs")).ok()
    }
}

/// Writes the settings, with these lines below `[github]`.
pub fn configure(world: &World, lines: &str) {
    add_live_agent(world, &format!("price = {{input = 1000, output = 0}}\n[github]\n{lines}"));
    world.program("agent", AGENT);
    let live = fs::read_to_string(fixture("live-pi")).unwrap();
    world.program("live", &live.replace("sed -n 's/^[ -]*DO //p' | sh", "agent"));
}

/// Runs `script` in another person's clone, on `branch`, and pushes.
pub fn as_reviewer(world: &World, branch: &str, script: &str) {
    let clone = format!("rm -rf ../other; git clone -q -b {branch} ../remote ../other; cd ../other");
    let name = "git config user.name R; git config user.email r@example.com";
    world.sh(&format!("set -e; {clone}; {name}; {script}; git push -qf")).ok();
}

/// Has another person commit what `script` changes.
pub fn push(world: &World, branch: &str, script: &str) {
    as_reviewer(world, branch, &format!("{script}; git add -A; git commit -qm Theirs"));
}

/// As if the time for the next poll had come.
pub fn make_polls_due(world: &World) {
    world
        .sh(r#"cd $COHORT_HOME; find runs -name poll.json | xargs -r flock queue/lock sed -i 's/"at":[0-9]*/"at":1/'"#)
        .ok();
}

/// One pass of the reconciler that finds a poll due, and all that follows from it. Returns the status of `follower`.
#[track_caller]
pub fn poll(world: &World, follower: &str) -> Value {
    until_idle(world);
    make_polls_due(world);
    world.cohort("reconcile").ok();
    until_idle(world);
    world.status(follower)
}

#[track_caller]
pub fn until_idle(world: &World) {
    until("nothing runs", || (0..3).all(|_| world.processes().is_empty()));
}

/// Starts a follower, and returns its id once it waits.
#[track_caller]
pub fn follow(world: &World, arguments: &str) -> String {
    let id = world.cohort(&format!("pr --follow {arguments}")).ok();
    until_idle(world);
    id
}

/// How often an agent has been given a prompt.
pub fn turns(world: &World) -> usize {
    world.marks().iter().filter(|mark| *mark == "agent").count()
}

/// Its state, its reason and the class of that, as words.
pub fn state(status: &Value) -> String {
    ["state", "reason", "errorClass"].iter().filter_map(|field| status[field].as_str()).collect::<Vec<_>>().join(" ")
}
