//! Codex. Its stdout gives no model, no cost and no denials, and usage only on success, so its
//! session file is read as well.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::event::{self, Event, string};
use super::{Cli, Invocation, Order, Parser, Traits, entries, has_suffix, withhold};
use crate::model::fact::Start;
use crate::model::task::{AgentCall, Permissions};
use crate::model::tools;
use crate::model::usage::Tokens;

/// Linux allows 128 KiB in one argument.
const LONGEST_ARGUMENT: usize = 100_000;
/// What a tool call's output says when it was not allowed.
const REFUSALS: [&str; 4] =
    ["Read-only file system", "unsupported call", "patch rejected", "MCP tool call requires approval"];

pub struct Codex;

impl Cli for Codex {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "codex",
            config_variable: "CODEX_HOME",
            config_default: ".codex",
            sessions_folder: Some("sessions"),
            session_id_variable: "CODEX_THREAD_ID",
            session_file_variable: None,
            session_variables: &[
                "CODEX_THREAD_ID",
                "CODEX_SESSION_ID",
                "CODEX_CI",
                "CODEX_MANAGED_*",
                "CODEX_SANDBOX*",
                "CODEX_PERMISSION_PROFILE",
                "CODEX_TOOL_CALL_ID",
                "CODEX_VERSION",
            ],
            reports_cost: false,
            sandboxed: true,
            reads_session_file: true,
            slash_guard: "",
        }
    }

    fn adapt(&self, call: &mut AgentCall, config_dir: Option<&Path>) -> Vec<String> {
        let config = config_dir
            .and_then(|dir| std::fs::read_to_string(dir.join("config.toml")).ok()?.parse::<toml::Table>().ok());
        let provider = config.as_ref().and_then(|config| config.get("model_provider")?.as_str());
        call.provider = Some(provider.unwrap_or("openai").to_owned());

        let mut notes = Vec::new();
        let servers = config.as_ref().and_then(|config| config.get("mcp_servers")?.as_table());
        let servers: Vec<&String> = servers.into_iter().flat_map(|servers| servers.keys()).collect();
        let exists = |tool: &str| {
            tools::usual().iter().any(|usual| usual == tool)
                || ["websearch", "agent"].contains(&tool)
                || tools::base(tool) == tool && servers.iter().any(|server| tool_of(server, tool).is_some())
        };
        withhold(call, &mut notes, "codex cannot grant tools by pattern or by these names", exists);
        if let Some(listed) = &call.tools {
            let mut settings: Vec<String> = servers.iter().flat_map(|server| limit_server(server, listed)).collect();
            // A fork has its parent's already.
            settings.retain(|setting| !call.args.contains(setting));
            call.args.splice(0..0, settings);
        }
        // Its tool for patches cannot be turned off, and only a read-only agent gets a shell to read with.
        if call.permissions != Permissions::ReadOnly && tools::implied(call.tools.as_deref()) == Permissions::ReadOnly {
            call.permissions = Permissions::ReadOnly;
            notes.push("none of its tools can write, so codex runs it read-only".into());
        }
        if !has(call, tools::SHELL) && tools::READING.iter().any(|tool| has(call, tool)) {
            notes.push(match has_shell(call) {
                true => "codex reads files through its shell, so it keeps one, in a read-only sandbox".into(),
                false => "codex reads files through its shell, so without `bash` it cannot read".into(),
            });
        }
        if let Some(level) = call.thinking.as_mut().filter(|level| *level == "max") {
            *level = "xhigh".into();
            notes.push("codex has no thinking level `max`, so it gets `xhigh`".into());
        }
        notes
    }

    fn invocation(&self, order: &Order) -> Invocation {
        let (call, mut run) = (order.call, Invocation::default());
        let set = |run: &mut Invocation, key: &str, value: &str| {
            run.add(["--config", &format!("{key}={}", toml::Value::from(value))])
        };
        // All of these go before `resume`, which otherwise falls back to a read-only sandbox and
        // to the conversation's first directory.
        let sandbox = match call.permissions {
            Permissions::ReadOnly => "read-only",
            Permissions::Edit => "workspace-write",
            Permissions::Full => "danger-full-access",
        };
        run.add(["exec", "--json", "--skip-git-repo-check", "--sandbox", sandbox, "--cd", order.cwd]);
        run.add(["--disable", "unbounded_connection_retries"]);
        set(&mut run, "approval_policy", "never");
        if call.permissions == Permissions::Edit {
            order.extra_dirs.iter().for_each(|dir| run.add(["--add-dir", dir]));
        }
        run.option("--model", order.launch.model.as_ref());
        if let Some(level) = call.thinking.as_deref() {
            set(&mut run, "model_reasoning_effort", if level == "off" { "none" } else { level });
        }
        run.option("--disable", (!has_shell(call)).then_some("shell_tool"));
        run.option("--disable", (!has(call, "read")).then_some("view_image"));
        if call.tools.is_some() {
            run.add(["--disable", "apps", "--disable", "plugins"]);
        }
        if !has(call, "websearch") {
            set(&mut run, "web_search", "disabled");
        }
        if !has(call, "agent") {
            run.add(["--config", "agents.enabled=false", "--disable", "goals"]);
        }
        match (order.system_prompt, &order.launch.start) {
            (None, _) => {}
            (Some((_, file)), _) if call.replace_prompt => set(&mut run, "model_instructions_file", file),
            (Some((text, _)), Start::Fresh) if text.len() < LONGEST_ARGUMENT / 2 => {
                set(&mut run, "developer_instructions", text)
            }
            // A conversation that exists ignores new developer instructions.
            (Some(_), _) => run.system_prompt_in_input = true,
        }
        run.add(&call.args);
        match &order.launch.start {
            Start::Fresh => {}
            Start::Fork(session) => run.add(["fork", &session.id, "-"]),
            Start::Resume(session) => run.add(["resume", &session.id, "-"]),
        }
        run
    }

    fn parser(&self, start: &Start) -> Box<dyn Parser> {
        let before = start.session().map(|session| session.tokens_so_far).unwrap_or_default();
        Box::new(Events { before, total: before, new_file: !matches!(start, Start::Resume(_)), ..Events::default() })
    }

    fn session_file(&self, id: &str, config_dir: &Path, _: &Path) -> Option<PathBuf> {
        let days =
            entries(&config_dir.join("sessions")).flat_map(|year| entries(&year)).flat_map(|month| entries(&month));
        days.flat_map(|day| entries(&day)).find(|file| has_suffix(file, &format!("-{id}.jsonl")))
    }
}

/// Which of `server`'s tools `listed` names; `*` is all of them.
fn tool_of<'a>(server: &str, listed: &'a str) -> Option<&'a str> {
    let rest = listed.strip_prefix("mcp__")?.strip_prefix(server)?;
    if rest.is_empty() { Some("*") } else { rest.strip_prefix("__") }
}

/// The arguments that leave an MCP server only its listed tools, and approve those. A server runs
/// outside the sandbox, and no flag turns them all off.
fn limit_server(server: &str, listed: &[String]) -> Vec<String> {
    let set = |key: &str, value: toml::Value| format!("--config=mcp_servers.{server}.{key}={value}");
    let wanted: Vec<&str> = listed.iter().filter_map(|tool| tool_of(server, tool)).collect();
    if wanted.is_empty() {
        return vec![set("enabled", false.into())];
    }
    let only = (!wanted.contains(&"*")).then(|| set("enabled_tools", wanted.into()));
    only.into_iter().chain([set("default_tools_approval_mode", "approve".into())]).collect()
}

fn has(call: &AgentCall, tool: &str) -> bool {
    call.tools.as_ref().is_none_or(|tools| tools.iter().any(|listed| listed == tool))
}

fn has_shell(call: &AgentCall) -> bool {
    has(call, tools::SHELL)
        || call.permissions == Permissions::ReadOnly && tools::READING.iter().any(|tool| has(call, tool))
}

#[derive(Default)]
struct Events {
    /// Usage counts from the start of the conversation, across resume and fork.
    before: Tokens,
    total: Tokens,
    /// The session file began with this attempt, and has given no count yet.
    new_file: bool,
    answer: String,
    last_call: String,
}

impl Parser for Events {
    fn parse(&mut self, line: &[u8], emit: &mut dyn FnMut(Event)) {
        let wanted = ["thread.started", "item.started", "item.completed", "error", "turn.completed", "turn.failed"];
        let Some(event) = event::of_type(line, &wanted) else { return };
        let item = &event["item"];
        let inner = item["type"].as_str().unwrap_or_default();
        match (event["type"].as_str().unwrap_or_default(), inner) {
            ("thread.started", _) => emit(Event::Session(string(&event["thread_id"]))),
            ("item.started", "command_execution") => {
                emit(Event::ToolStart { name: "bash".into(), detail: string(&item["command"]) })
            }
            ("item.started", "mcp_tool_call" | "web_search" | "file_change") => {
                emit(Event::ToolStart {
                    name: item["tool"].as_str().unwrap_or(inner).to_owned(),
                    detail: event::detail(item),
                });
            }
            ("item.completed", "command_execution" | "mcp_tool_call" | "web_search" | "file_change") => {
                emit(Event::Turn);
                emit(Event::ToolEnd { output: string(&item["aggregated_output"]) });
            }
            ("item.completed", "agent_message") => {
                self.answer = string(&item["text"]);
                emit(Event::Turn);
                emit(Event::Text(self.answer.clone()));
            }
            // Other errors are warnings, or come again in `turn.failed`.
            ("error", _) => {
                let message = string(&event["message"]);
                if message.starts_with("Reconnecting") {
                    emit(Event::Retry(event::provider_fault(None, &message)));
                }
            }
            ("turn.completed", _) => {
                self.count(tokens(&event["usage"]), emit);
                emit(Event::Outcome(Some(Ok(std::mem::take(&mut self.answer)))));
                emit(Event::Finished);
            }
            ("turn.failed", _) => {
                emit(Event::Outcome(Some(Err(event::provider_fault(None, &string(&event["error"]["message"]))))));
                emit(Event::Finished);
            }
            _ => {}
        }
    }

    fn parse_session(&mut self, line: &[u8], emit: &mut dyn FnMut(Event)) {
        let wanted = ["turn_context", "token_usage_record", "event_msg", "response_item"];
        let Some(record) = event::of_type(line, &wanted) else { return };
        let payload = &record["payload"];
        match (record["type"].as_str().unwrap_or_default(), payload["type"].as_str().unwrap_or_default()) {
            ("turn_context", _) => emit(Event::Model(string(&payload["model"]))),
            ("event_msg", "task_started") => {
                self.last_call.clear();
                emit(Event::ForgetDenials);
            }
            // The first comes with the reply. The second waits for the reply's tool calls to end.
            ("token_usage_record", _) => self.count_reply(&payload["thread_token_usage"], &payload["usage"], emit),
            ("event_msg", "token_count") if payload["info"].is_object() => {
                self.count_reply(&payload["info"]["total_token_usage"], &payload["info"]["last_token_usage"], emit)
            }
            ("response_item", "function_call" | "custom_tool_call") => {
                self.last_call = match (payload["namespace"].as_str(), string(&payload["name"])) {
                    (Some(group), name) => format!("{group}__{name}"),
                    (None, name) if name == "exec_command" => tools::SHELL.into(),
                    (None, name) => name,
                };
            }
            ("response_item", "function_call_output" | "custom_tool_call_output") => {
                let output = payload["output"].to_string();
                if REFUSALS.iter().any(|sign| output.contains(sign)) {
                    emit(Event::Denied(self.last_call.clone()));
                }
            }
            _ => {}
        }
    }

    fn has_called_tool(&self) -> bool {
        !self.last_call.is_empty()
    }
}

impl Events {
    fn count_reply(&mut self, total: &Value, last: &Value, emit: &mut dyn FnMut(Event)) {
        if std::mem::take(&mut self.new_file) {
            self.before = tokens(total).since(tokens(last));
        }
        self.count(tokens(total), emit);
    }

    fn count(&mut self, total: Tokens, emit: &mut dyn FnMut(Event)) {
        if total.total > self.total.total {
            self.total = total;
        }
        emit(Event::Usage { tokens: self.total.since(self.before), cost: None });
        emit(Event::Totals { tokens: self.total, cost: 0.0 });
    }
}

/// Codex counts cached tokens within its input.
fn tokens(usage: &Value) -> Tokens {
    let all =
        event::tokens(usage, ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"]);
    Tokens::new(
        all.input.saturating_sub(all.cache_read).saturating_sub(all.cache_write),
        all.output,
        all.cache_read,
        all.cache_write,
    )
}
