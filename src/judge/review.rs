//! Reads a reviewer's answer.

use crate::model::id::StepId;

pub const HOW_TO_ANSWER: &str = "End your answer with a line that says only `VERDICT: ACCEPT` if the change does the task \
    and can be merged as it is, or else `VERDICT: OBJECT`. An objection goes back to the author, so say what must change. \
    Object if the change passes its tests by weakening them, or by treating their inputs specially.";

pub const HOW_TO_CHOOSE: &str = "Prefer the attempt that does all of the task correctly, and among equals the simpler \
    one. End your answer with a line that says only `CHOICE: ID`, with the id of that attempt as it is given above.";

/// Only a last line that clearly accepts the change does so. Whatever else a reviewer says is an objection.
pub fn accepts(answer: &str) -> bool {
    let last = last_line(answer);
    let words = words(&last, ".!");
    matches!(words[..], ["verdict", word] | [word] if ["accept", "accepted", "approve", "approved", "lgtm"].contains(&word))
}

/// The attempt that the last line names.
pub fn choice(answer: &str) -> Option<StepId> {
    match words(&last_line(answer), "!")[..] {
        ["choice", id] | ["choice", "attempt", id] => id.trim_end_matches('.').parse().ok(),
        _ => None,
    }
}

fn last_line(answer: &str) -> String {
    answer.lines().rfind(|line| line.chars().any(char::is_alphanumeric)).unwrap_or_default().to_lowercase()
}

/// Without Markdown's marks and this `punctuation`.
fn words<'a>(line: &'a str, punctuation: &str) -> Vec<&'a str> {
    let is_between = |c: char| c.is_whitespace() || "*_`#:".contains(c) || punctuation.contains(c);
    line.split(is_between).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_line_chooses() {
        for answer in ["1.1 is longer.\nCHOICE: 1.2", "**Choice: attempt 1.2.**\r\n\r\n", "```\nCHOICE: `1.2`\n```"] {
            assert_eq!(choice(answer), "1.2".parse().ok(), "{answer}");
        }
        for answer in ["", "1.2", "CHOICE: 1.2\nOr perhaps not", "CHOICE: 1.1 or 1.2", HOW_TO_CHOOSE] {
            assert_eq!(choice(answer), None, "{answer}");
        }
    }

    #[test]
    fn only_a_clear_yes_accepts() {
        for answer in ["Fine.\n\nVERDICT: ACCEPT\n", "**Verdict: accept**\r\n", "```\nVERDICT: ACCEPT\n```", "LGTM!"] {
            assert!(accepts(answer), "{answer}");
        }
        let objections =
            ["", "ok", "do not merge", "VERDICT: ACCEPT\nVERDICT: OBJECT", "I cannot accept", "+ACCEPT", "accept?"];
        for answer in objections.into_iter().chain([HOW_TO_ANSWER]) {
            assert!(!accepts(answer), "{answer}");
        }
    }
}
