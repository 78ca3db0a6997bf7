//! A world whose commands all run inside one `with-agents`, and what its model server was sent.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::{Output, World, until};

/// What the model server charges for each reply.
pub const REPLY_TOKENS: u64 = 120;

/// The model server may be in a network namespace of its own, so commands are handed to a shell
/// that is in there too. It runs `script` once for each line on its stdin, and prints the exit code.
const SHELL: &str =
    r#"while read -r _; do sh "$WORLD/script" </dev/null >"$WORLD/stdout" 2>"$WORLD/stderr"; echo $?; done"#;

pub struct Lab {
    /// For files, gates and statuses. A command started through it would not reach the model.
    pub world: World,
    shell: RefCell<Child>,
}

/// The body of a request to the model.
#[derive(Debug)]
pub struct Request(pub Value);

/// A scripted model, as `cli` names it.
pub fn model(cli: &str, name: &str) -> String {
    if ["pi", "opencode"].contains(&cli) { format!("local/{name}") } else { name.to_owned() }
}

/// The pool of the provider that `cli` is set up to use.
pub fn provider(cli: &str) -> &'static str {
    if cli == "claude" { "anthropic" } else { "local" }
}

impl Lab {
    pub fn new() -> Lab {
        Lab::start("off")
    }

    /// Leaves each CLI's own retries on, as a user has them.
    pub fn with_own_retries() -> Lab {
        Lab::start("own")
    }

    fn start(retries: &str) -> Lab {
        let mut world = World::new();
        for program in ["pi", "claude", "codex", "opencode", "gemini", "node"] {
            which::which(program).unwrap_or_else(|_| panic!("{program} is not on PATH; see tests/kit/install-agents"));
        }
        world.set("PATH", format!("{}:{}", world.path("bin").display(), std::env::var("PATH").unwrap()));
        let shell = world
            .command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/with-agents"))
            .env("WITH_AGENTS_RETRIES", retries)
            .env("WITH_AGENTS_LOG", world.path("requests.jsonl"))
            .args(["env", &format!("WORLD={}", world.env["WORLD"]), "sh", "-c", SHELL])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(world.path("with-agents.log")).unwrap())
            .spawn()
            .unwrap();
        Lab { world, shell: RefCell::new(shell) }
    }

    /// Runs a shell script in the project.
    pub fn sh(&self, script: &str) -> Output {
        let path = |name| self.world.path(name);
        // What an earlier script left in the background may still hold the old files.
        ["stdout", "stderr"].into_iter().for_each(|name| drop(fs::remove_file(path(name))));
        fs::write(path("script"), script).unwrap();
        let (mut shell, mut code) = (self.shell.borrow_mut(), String::new());
        writeln!(shell.stdin.as_mut().unwrap()).unwrap();
        BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut code).unwrap();
        let read = |name| fs::read_to_string(path(name)).unwrap();
        let code = code.trim().parse().unwrap_or_else(|_| panic!("with-agents ended: {}", read("with-agents.log")));
        Output { code, stdout: read("stdout"), stderr: read("stderr") }
    }

    pub fn cohort(&self, arguments: &str) -> Output {
        self.sh(&format!("cohort {arguments}"))
    }

    /// Submits a run, and returns its id.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        self.cohort(&format!("run {arguments}")).ok()
    }

    /// Submits a list of steps, with more arguments after it.
    #[track_caller]
    pub fn chain(&self, steps: Value, arguments: &str) -> String {
        let file = self.world.path("test.chain.json");
        fs::write(&file, steps.to_string()).unwrap();
        self.run(&format!("{} {arguments}", file.display()))
    }

    /// Waits for a run, checks the exit code, and returns its status.
    #[track_caller]
    pub fn wait(&self, id: &str, code: i32) -> Value {
        let waited = self.cohort(&format!("wait {id} --timeout 120"));
        let status = self.world.status(id);
        assert_eq!(waited.code, code, "{waited:?}\n{status:#}");
        status
    }

    /// The output of a run or, given `ID --step S`, of a step.
    #[track_caller]
    pub fn result(&self, which: &str) -> String {
        self.cohort(&format!("result {which}")).ok()
    }

    /// Runs a command with `text` on its stdin.
    pub fn with_text(&self, arguments: &str, text: &str) -> Output {
        fs::write(self.world.path("text"), text).unwrap();
        self.cohort(&format!(r#"{arguments} < "$WORLD/text""#))
    }

    /// Defines an agent in the project.
    pub fn agent(&self, name: &str, front_matter: &str, system_prompt: &str) {
        let text = format!("---\ndescription: For a test\n{front_matter}\n---\n{system_prompt}\n");
        self.world.write(&format!(".cohort/agents/{name}.md"), text);
    }

    /// The CLIs' home. Unlike the world it is not under `/tmp`, which Codex's sandbox leaves writable.
    pub fn home(&self) -> PathBuf {
        self.sh("echo $HOME").ok().into()
    }

    /// Has `cli` answer a prompt as a user would have started it, with no cohort above it.
    #[track_caller]
    pub fn converse(&self, cli: &str, flags: &str, prompt: &str) -> String {
        let command = match cli {
            "pi" => "pi -p",
            "claude" => "claude -p --allowedTools Bash",
            _ => "codex exec --skip-git-repo-check --sandbox danger-full-access",
        };
        fs::write(self.world.path("prompt"), prompt).unwrap();
        self.sh(&format!(r#"{command} {flags} < "$WORLD/prompt""#)).ok()
    }

    fn log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.world.path("requests.jsonl")).unwrap_or_default();
        log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log().into_iter().map(|mut record| Request(record["body"].take())).collect()
    }

    #[track_caller]
    pub fn last_request(&self) -> Request {
        self.requests().pop().expect("the model was never asked")
    }

    #[track_caller]
    pub fn until_requests(&self, count: usize) {
        until(&format!("the model has had {count} requests"), || self.log().len() >= count);
    }

    /// The most requests that the model server ever had at once.
    pub fn peak(&self) -> u64 {
        self.log().last().unwrap()["peak"].as_u64().unwrap()
    }

    /// What the model server has charged, provided that it finished every reply that it began.
    pub fn tokens_served(&self) -> u64 {
        self.requests().iter().filter(|request| request.model().starts_with("scripted")).count() as u64 * REPLY_TOKENS
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes the shell's stdin, which ends it and the model server.
        let _ = self.shell.get_mut().wait();
    }
}

impl Request {
    pub fn model(&self) -> &str {
        self.0["model"].as_str().unwrap()
    }

    /// The names of the tools on offer, sorted.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.0["tools"].as_array().into_iter().flatten();
        let mut names: Vec<&str> = tools.map(|tool| tool["name"].as_str().or(tool["type"].as_str()).unwrap()).collect();
        names.retain(|name| *name != "DeferredToolPlaceholder");
        names.sort_unstable();
        names
    }

    /// What the user said, less the context that the CLIs add in that role.
    pub fn prompts(&self) -> Vec<&str> {
        let added = |text: &str| ["<system-reminder>", "<environment_context>"].iter().any(|tag| text.starts_with(tag));
        self.said_by("user")
            // An agent with a check is also told how to give up.
            .map(|text| text.split_once("Your work will be checked.").map_or(text, |(task, _)| task))
            .map(|text| text.trim_start_matches('\u{200b}').trim())
            .filter(|text| !added(text))
            .collect()
    }

    pub fn system_prompt(&self) -> String {
        let apart = texts(&self.0["system"]).chain(texts(&self.0["instructions"]));
        apart.chain(self.said_by("developer")).collect::<Vec<_>>().join("\n")
    }

    /// How often `text` occurs anywhere in it.
    pub fn count(&self, text: &str) -> usize {
        self.0.to_string().matches(text).count()
    }

    fn said_by(&self, role: &str) -> impl Iterator<Item = &str> {
        let messages = self.0["messages"].as_array().or(self.0["input"].as_array()).unwrap();
        messages.iter().filter(move |message| message["role"] == role).flat_map(|message| texts(&message["content"]))
    }
}

fn texts(content: &Value) -> impl Iterator<Item = &str> {
    let blocks = content.as_array().into_iter().flatten();
    content.as_str().into_iter().chain(blocks.filter_map(|block| block["text"].as_str()))
}
