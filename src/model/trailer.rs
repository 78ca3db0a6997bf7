//! The trailers at the end of a commit's message.

/// The trailer that says which task of a backlog a commit lands.
pub const TASK_TRAILER: &str = "Cohort-Task";

/// The text above the trailers, and those, if `message` has any.
fn split(message: &str) -> Option<(&str, &str)> {
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| !key.contains(char::is_whitespace));
    message.rsplit_once("\n\n").filter(|(_, last)| last.lines().all(is_trailer))
}

/// Puts `paragraph` last, but for the trailers.
pub fn end_body_with(message: &str, paragraph: &str) -> String {
    let message = message.trim_end();
    match split(message) {
        Some((body, trailers)) => format!("{body}\n\n{paragraph}\n\n{trailers}"),
        None => format!("{message}\n\n{paragraph}"),
    }
}

/// The trailer joins those that `message` ends with, since git reads only the last paragraph's.
pub fn append(message: &str, trailer: &str) -> String {
    let message = message.trim_end();
    let has_trailers = split(message).is_some();
    format!("{message}{}{trailer}", if has_trailers { "\n" } else { "\n\n" })
}

/// The lines of the last paragraph, where the trailers are. An agent's answer may stand above that, and must not count.
pub fn lines(message: &str) -> impl Iterator<Item = &str> {
    message.trim_end().rsplit("\n\n").next().unwrap_or_default().lines()
}

/// Only a landing may say that a task has landed, and agents copy the trailers that they see in the log.
pub fn without_tasks(message: &str) -> String {
    let is_claim = |line: &str| line.split_once(':').is_some_and(|(key, _)| key.eq_ignore_ascii_case(TASK_TRAILER));
    message.split_inclusive('\n').filter(|line| !is_claim(line)).collect()
}
