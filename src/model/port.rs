//! How a job is told the first of its worktree's ports.

use super::template::{self, Piece, Scope};

pub const VARIABLE: &str = "COHORT_PORT";
/// In a value of the project's `env` or a step's.
pub const PLACEHOLDER: &str = "{port}";

/// Whether a step's template has the placeholder. A fan-out that calls its item `port` keeps that name.
pub fn is_named_in(text: &str, scope: Scope) -> bool {
    template::split(text, scope).iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains(PLACEHOLDER)))
}

/// `None` if the value needs a port and there is none, as outside a worktree.
pub fn fill(value: &str, port: Option<u16>) -> Option<String> {
    if value.contains(PLACEHOLDER) { Some(value.replace(PLACEHOLDER, &port?.to_string())) } else { Some(value.into()) }
}

/// What a job with the variables `env` got for `template`, cut at each place where its port was put.
pub fn pieces<'a>(value: &'a str, template: &str, env: &[(String, String)]) -> Vec<&'a str> {
    match env.iter().rfind(|(name, _)| name == VARIABLE) {
        Some((_, port)) if template.contains(PLACEHOLDER) => value.split(port.as_str()).collect(),
        Some(_) | None => vec![value],
    }
}
