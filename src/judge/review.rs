//! Reads a reviewer's answer.

pub const HOW_TO_ANSWER: &str = "End your answer with a line that says only `VERDICT: ACCEPT` if the change does the task \
    and can be merged as it is, or else `VERDICT: OBJECT`. An objection goes back to the author, so say what must change. \
    Object if the change passes its tests by weakening them, or by treating their inputs specially.";

/// Only a last line that clearly accepts the change does so. Whatever else a reviewer says is an objection.
pub fn accepts(answer: &str) -> bool {
    let last = answer.lines().rfind(|line| line.chars().any(char::is_alphanumeric)).unwrap_or_default().to_lowercase();
    let words: Vec<&str> =
        last.split(|c: char| c.is_whitespace() || "*_`#:.!".contains(c)).filter(|word| !word.is_empty()).collect();
    matches!(words[..], ["verdict", word] | [word] if ["accept", "accepted", "approve", "approved", "lgtm"].contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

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
