//! The mock of GitHub from `tests/github`, started where the lab's commands can reach it.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::tools;
use crate::lab::Lab;
use crate::support::until_some;

const POST: &str = "const [url, body] = process.argv.slice(1);
fetch(url, { method: 'POST', body }).then((reply) => reply.text()).then(console.log)";

pub struct GitHub {
    port: u64,
    /// The mock ends when its stdin is closed.
    _stdin: File,
}

impl GitHub {
    /// Makes the project a clone of o/r, and puts a `gh` on the path that is logged in there.
    pub fn start(lab: &Lab) -> GitHub {
        let world = &lab.world;
        let gh = format!("{}/gh", tools::install("install-github"));
        lab.sh("mkfifo ../github-stdin").ok();
        let stdin = File::options().read(true).write(true).open(world.path("github-stdin")).unwrap();
        let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/github/server.js");
        lab.sh(&format!("node '{server}' < ../github-stdin > ../github-port 2> ../github.log &")).ok();
        let server_port = until_some("the mock has a port", || {
            fs::read_to_string(world.path("github-port")).ok()?.strip_suffix('\n')?.parse().ok()
        });

        lab.sh("git init -q --bare -b main ../remote && git remote add origin http://github.localhost/o/r.git").ok();
        lab.sh("git remote set-url --push origin $WORLD/remote && git push -qu origin main").ok();
        let port = post(lab, server_port, "sites", json!({"dir": world.path("remote")})).as_u64().unwrap();
        // gh speaks plain HTTP to `github.localhost`, and here does so through the mock as its proxy.
        let proxy = format!("HTTP_PROXY=http://127.0.0.1:{port} HTTPS_PROXY=http://127.0.0.1:{port}");
        let login = "GH_HOST=github.localhost GH_TOKEN=made-up-token";
        let quiet = "GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0 DO_NOT_TRACK=1";
        world.program("gh", &format!("#!/bin/sh\nexport {proxy} {login} {quiet}\nexec '{gh}' \"$@\"\n"));
        GitHub { port, _stdin: stdin }
    }

    /// Calls a method of `tests/github/control.js`.
    #[track_caller]
    pub fn call(&self, lab: &Lab, name: &str, arguments: Value) -> Value {
        post(lab, self.port, &format!("control/{name}"), arguments)
    }
}

/// The test itself is outside the lab's network namespace, so a command posts for it.
#[track_caller]
fn post(lab: &Lab, port: u64, path: &str, body: Value) -> Value {
    let url = format!("http://127.0.0.1:{port}/{path}");
    let command = shlex::try_join(["node", "-e", POST, &url, &body.to_string()]).unwrap();
    let reply = lab.sh(&command).code(0).json();
    reply.get("result").unwrap_or_else(|| panic!("{path}: {reply}")).clone()
}
