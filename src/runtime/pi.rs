//! pi. It exits 0 when its provider fails, so only its events tell how it went.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::event::{self, Event, string};
use super::{Cli, Invocation, Order, Parser, Traits, entries, has_suffix, withhold};
use crate::model::fact::Start;
use crate::model::outcome::{Class, Fault};
use crate::model::task::AgentCall;
use crate::model::tools;
use crate::model::usage::Usage;

pub struct Pi;

impl Cli for Pi {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "pi",
            config_variable: "PI_CODING_AGENT_DIR",
            config_default: ".pi/agent",
            sessions_folder: None,
            session_id_variable: "PI_SESSION_ID",
            session_file_variable: Some("PI_SESSION_FILE"),
            session_variables: &[
                "AI_AGENT",
                "PI_CODING_AGENT",
                "PI_SESSION_ID",
                "PI_SESSION_FILE",
                "PI_PROVIDER",
                "PI_MODEL",
                "PI_REASONING_LEVEL",
            ],
            reports_cost: true,
            sandboxed: false,
            reads_session_file: false,
            // It trims white space before it looks for a command, and leaves a zero-width space.
            slash_guard: "\u{200b}",
        }
    }

    fn adapt(&self, call: &mut AgentCall, config_dir: Option<&Path>) -> Vec<String> {
        let settings = config_dir.and_then(|dir| runner::durable::read_json::<Value>(&dir.join("settings.json")).ok());
        call.provider = settings.and_then(|settings| settings["defaultProvider"].as_str().map(str::to_owned));
        let mut notes = Vec::new();
        withhold(call, &mut notes, "pi cannot limit a tool to a pattern", |tool| tools::base(tool) == tool);
        let built_in = |tool: &&String| tools::usual().contains(tool) || tool.starts_with("mcp__");
        let foreign: Vec<&str> =
            call.tools.iter().flatten().filter(|tool| !built_in(tool)).map(String::as_str).collect();
        if !foreign.is_empty() {
            notes.push(format!("pi has no {} unless an extension adds it", foreign.join(", ")));
        }
        notes
    }

    fn invocation(&self, order: &Order) -> Invocation {
        let mut run = Invocation::default();
        // Without the last flag, a prompt that starts with `/name` is replaced by a template.
        run.add(["--mode", "json", "--session-dir", order.sessions_dir, "--no-prompt-templates"]);
        run.option("--model", order.launch.model.as_ref());
        run.option("--thinking", order.call.thinking.as_ref());
        match order.call.tools.as_deref() {
            None => {}
            Some([]) => run.add(["--no-tools"]),
            Some(tools) => {
                run.add(["--tools", &tools.join(",")]);
                // A list of tools that names no MCP tool leaves all of those on.
                run.add((!tools.iter().any(|tool| tool.starts_with("mcp__"))).then_some("--no-mcp"));
            }
        }
        let flag = if order.call.replace_prompt { "--system-prompt" } else { "--append-system-prompt" };
        run.option(flag, order.system_prompt.map(|(_, file)| file));
        // By path: given an id from another directory, pi asks a question and exits 0. But it would
        // take a path that is gone for a new conversation, whereas it refuses the id.
        let place = order.launch.start.session().map(|session| {
            session.file.as_deref().filter(|file| file.is_file()).and_then(Path::to_str).unwrap_or(&session.id)
        });
        run.option(if matches!(order.launch.start, Start::Fork(_)) { "--fork" } else { "--session" }, place);
        run.add(&order.call.args);
        run
    }

    fn parser(&self, _: &Start) -> Box<dyn Parser> {
        Box::new(Events::default())
    }

    fn session_file(&self, id: &str, _: &Path, own_dir: &Path) -> Option<PathBuf> {
        entries(own_dir).find(|file| has_suffix(file, &format!("_{id}.jsonl")))
    }
}

#[derive(Default)]
struct Events {
    used: Usage,
}

impl Parser for Events {
    fn parse(&mut self, line: &[u8], emit: &mut dyn FnMut(Event)) {
        let wanted = [
            "session",
            "message_end",
            "tool_execution_start",
            "tool_execution_end",
            "auto_retry_start",
            "agent_settled",
        ];
        let Some(event) = event::of_type(line, &wanted) else { return };
        match event["type"].as_str().unwrap_or_default() {
            "session" => emit(Event::Session(string(&event["id"]))),
            // Other events repeat a message's usage. Only this one is counted.
            "message_end" if event["message"]["role"] == "assistant" => self.reply(&event["message"], emit),
            "tool_execution_start" => {
                emit(Event::ToolStart { name: string(&event["toolName"]), detail: event::detail(&event["args"]) })
            }
            "tool_execution_end" => {
                let (name, output) = (string(&event["toolName"]), event::text_of(&event["result"]["content"]));
                if event["isError"] == true && output == format!("Tool {name} not found") {
                    emit(Event::Denied(name));
                }
                emit(Event::ToolEnd { output });
            }
            "auto_retry_start" => emit(Event::Retry(event::provider_fault(None, &string(&event["errorMessage"])))),
            "agent_settled" => emit(Event::Finished),
            _ => {}
        }
    }

    fn parse_session(&mut self, line: &[u8], emit: &mut dyn FnMut(Event)) {
        event::of_type(line, &["message"]).and_then(|record| model(&record["message"])).into_iter().for_each(emit);
    }
}

impl Events {
    fn reply(&mut self, message: &Value, emit: &mut dyn FnMut(Event)) {
        model(message).into_iter().for_each(&mut *emit);
        let tokens = event::tokens(&message["usage"], ["input", "output", "cacheRead", "cacheWrite"]);
        let cost = message["usage"]["cost"]["total"].as_f64().or((tokens.total == 0).then_some(0.0));
        self.used = self.used + Usage::new(tokens, cost);
        emit(Event::Usage { tokens: self.used.tokens, cost: self.used.cost() });

        let text = event::text_of(&message["content"]);
        let outcome = match message["stopReason"].as_str().unwrap_or_default() {
            "stop" => Some(Ok(text.clone())),
            "length" => Some(Err(Fault::provider(Class::CutOff, "the answer was cut off at the model's output limit"))),
            "error" => Some(Err(event::provider_fault(None, &string(&message["errorMessage"])))),
            _ => None,
        };
        if message["stopReason"] != "error" {
            emit(Event::Turn);
        }
        emit(Event::Text(text));
        emit(Event::Outcome(outcome));
    }
}

fn model(message: &Value) -> Option<Event> {
    Some(Event::Model(format!("{}/{}", message["provider"].as_str()?, message["model"].as_str()?)))
}
