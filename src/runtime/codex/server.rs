//! The JSON-RPC of `codex app-server`, which is Codex's live mode.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::fact::Start;
use crate::model::outcome::{Fault, Reason};
use crate::runtime::event::{Ack, Event, Signal, string};
use crate::runtime::{Order, Place};

const NOTIFICATIONS: [&str; 6] =
    ["turn/started", "turn/completed", "item/started", "item/completed", "thread/tokenUsage/updated", "error"];

/// The lines that open the conversation. `roots` are the directories that it may write in.
pub fn opening(order: &Order, sandbox: &str, roots: &[&str]) -> Vec<Value> {
    let mut thread = json!({"approvalPolicy": "never", "sandbox": sandbox, "runtimeWorkspaceRoots": roots});
    if let Some(model) = &order.launch.model {
        thread["model"] = model.as_str().into();
    }
    // A new thread is in the process's directory. Naming that would mark it as trusted in the user's settings.
    if let Some(session) = order.launch.start.session() {
        thread["threadId"] = session.id.as_str().into();
        thread["excludeTurns"] = true.into();
        thread["cwd"] = order.cwd.into();
    }
    let method = match order.launch.start {
        Start::Fresh => "thread/start",
        Start::Fork(_) => "thread/fork",
        Start::Resume(_) => "thread/resume",
    };
    let client = json!({"name": "cohort", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
    vec![
        json!({"id": "hello", "method": "initialize", "params": hello}),
        json!({"method": "initialized"}),
        json!({"id": "thread", "method": method, "params": thread}),
    ]
}

/// `turn/steer` would be an error once the turn has ended.
pub fn message(id: &str, text: &str, place: Place) -> Value {
    let input = json!([{"type": "text", "text": text}]);
    let params = json!({"threadId": place.conversation, "clientUserMessageId": id, "input": input});
    json!({"id": id, "method": "turn/start", "params": params})
}

/// The first line alone would leave a command running.
pub fn interrupt(id: &dyn Fn(usize) -> String, Place { conversation, turn }: Place) -> Vec<Value> {
    vec![
        json!({"id": id(0), "method": "turn/interrupt", "params": {"threadId": conversation, "turnId": turn}}),
        json!({"id": id(1), "method": "thread/backgroundTerminals/clean", "params": {"threadId": conversation}}),
    ]
}

#[derive(Default, Serialize, Deserialize)]
pub struct Server {
    /// Sub-agents' threads share the stream.
    thread: Option<String>,
    turns: Vec<String>,
    /// Each message that is not in the conversation yet, with the turn that it has joined.
    queued: Vec<(String, String)>,
    /// The turns that ended early, and so dropped those without a word.
    broken: Vec<String>,
}

impl Server {
    /// Whether a turn is one of this attempt's, after its first.
    pub fn is_later_turn(&self, turn: &Value) -> bool {
        self.turns.iter().skip(1).any(|own| turn == own)
    }

    /// Emits what a line says of the dialogue, and gives the rest as `codex exec` would have put it.
    pub fn restate(&mut self, line: &[u8], emit: &mut dyn FnMut(Event)) -> Option<Value> {
        #[derive(Deserialize)]
        struct Head<'a> {
            id: Option<IgnoredAny>,
            #[serde(borrow)]
            method: Option<Cow<'a, str>>,
        }
        let head: Head = serde_json::from_slice(line).ok()?;
        let method = head.method.as_deref();
        if head.id.is_none() && !NOTIFICATIONS.contains(&method?) {
            return None;
        }
        let mut line: Value = serde_json::from_slice(line).ok()?;
        match method {
            None => self.response(&line, emit),
            Some(_) if head.id.is_some() => {
                let error = json!({"code": -32601, "message": "nobody is there to answer"});
                emit(Event::Live(Signal::Needs(json!({"id": line["id"], "error": error}))));
                None
            }
            Some(method) if self.thread.as_ref().is_none_or(|own| line["params"]["threadId"] == *own) => {
                self.notification(method, line["params"].take(), emit)
            }
            Some(_) => None,
        }
    }

    fn response(&mut self, line: &Value, emit: &mut dyn FnMut(Event)) -> Option<Value> {
        let (id, result) = (string(&line["id"]), &line["result"]);
        if let Some(error) = line["error"]["message"].as_str() {
            if id == "hello" || id == "thread" {
                let error = format!("codex could not open the conversation: {error}");
                emit(Event::Outcome(Some(Err(Fault::new(Reason::Exit, error)))));
            }
            emit(Event::Live(Signal::Refused(id, error.to_owned())));
            return None;
        }
        emit(Event::Live(Signal::Accepted(id.clone())));
        if let Some(turn) = result["turn"]["id"].as_str() {
            self.queued.push((id, turn.to_owned()));
            self.drop_stranded(emit);
        }
        let thread = self.thread.insert(result["thread"]["id"].as_str()?.to_owned());
        Some(json!({"type": "thread.started", "thread_id": thread}))
    }

    fn drop_stranded(&mut self, emit: &mut dyn FnMut(Event)) {
        for (id, _) in self.queued.extract_if(.., |(_, turn)| self.broken.contains(turn)) {
            emit(Event::Live(Signal::Dropped(Ack::Id(id))));
        }
    }

    fn notification(&mut self, method: &str, mut params: Value, emit: &mut dyn FnMut(Event)) -> Option<Value> {
        let turn = string(&params["turn"]["id"]);
        match method {
            "turn/started" => {
                self.turns.push(turn.clone());
                emit(Event::Live(Signal::Busy(turn)));
                None
            }
            "turn/completed" => {
                let status = params["turn"]["status"].as_str()?;
                if status != "completed" {
                    self.broken.push(turn);
                    self.drop_stranded(emit);
                }
                emit(Event::Live(Signal::Idle));
                let error = &params["turn"]["error"];
                let code =
                    error["codexErrorInfo"].as_object().and_then(|info| info.values().next()?.get("httpStatusCode"));
                Some(json!({"type": format!("turn.{status}"), "error": error, "status": code}))
            }
            // A conversation that is resumed repeats its last count.
            "thread/tokenUsage/updated" if self.turns.iter().any(|own| params["turnId"] == *own) => {
                Some(json!({"type": "usage", "total": tokens(&params["tokenUsage"]["total"])}))
            }
            "error" if params["willRetry"] == true => {
                let [message, details] = ["message", "additionalDetails"].map(|key| string(&params["error"][key]));
                Some(json!({"type": "error", "message": format!("{message} ({details})")}))
            }
            "item/completed" if params["item"]["type"] == "userMessage" => {
                let id = string(&params["item"]["clientId"]);
                self.queued.retain(|(queued, _)| *queued != id);
                emit(Event::Live(Signal::Took(Ack::Id(id))));
                None
            }
            "item/started" | "item/completed" => {
                let mut item = params["item"].take();
                item["type"] = Value::from(match item["type"].as_str()? {
                    "commandExecution" => "command_execution",
                    "mcpToolCall" => "mcp_tool_call",
                    "webSearch" => "web_search",
                    "fileChange" => "file_change",
                    "agentMessage" => "agent_message",
                    _ => return None,
                });
                item["aggregated_output"] = item["aggregatedOutput"].take();
                Some(json!({"type": method.replace('/', "."), "item": item}))
            }
            _ => None,
        }
    }
}

fn tokens(usage: &Value) -> Value {
    json!({
        "input_tokens": usage["inputTokens"],
        "output_tokens": usage["outputTokens"],
        "cached_input_tokens": usage["cachedInputTokens"],
        "cache_write_input_tokens": usage["cacheWriteInputTokens"],
    })
}
