//! Counts how often an agent has repeated a tool call that fails, with no call that works in between.

use std::collections::BTreeMap;

use runner::digest;
use serde::{Deserialize, Serialize};

/// So many polls count as one repeat.
pub const POLLS_PER_REPEAT: u64 = 20;
/// A call with one of these words waits for something, and so is a poll.
const WAITING: [&str; 3] = ["sleep", "wait", "watch"];
/// Bounds the memory for calls that never end, and for failures that all differ.
const MOST_KEPT: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Repeats {
    /// By the CLI's id of the call.
    running: BTreeMap<String, Call>,
    /// By [`Call::digest`].
    failed: BTreeMap<String, Failures>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Call {
    /// Of its tool and its arguments.
    digest: String,
    shown: String,
    waits: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Failures {
    /// The call, in a few words.
    pub shown: String,
    pub times: u64,
    /// In polls.
    weight: u64,
    /// A digest of the last one.
    output: Option<String>,
}

impl Failures {
    pub fn repeats(&self) -> u64 {
        self.weight / POLLS_PER_REPEAT
    }
}

impl Repeats {
    pub fn start(&mut self, id: String, name: &str, arguments: &str, detail: &str, shown: String) {
        if self.running.len() >= MOST_KEPT {
            self.running.clear();
        }
        let waits = detail.split(|c: char| !c.is_alphanumeric()).any(|word| WAITING.contains(&word));
        let digest = digest::of_bytes(format!("{name} {arguments}").as_bytes());
        self.running.insert(id, Call { digest, shown, waits });
    }

    pub fn end(&mut self, id: &str, has_failed: bool, output: &str) {
        let call = self.running.remove(id);
        if !has_failed || self.failed.len() >= MOST_KEPT {
            return self.forget();
        }
        let Some(call) = call else { return };
        let words: Vec<&str> = output.split_whitespace().filter(|word| !is_time(word)).collect();
        let output = digest::of_bytes(words.join(" ").as_bytes());
        let failures = self.failed.entry(call.digest).or_default();
        let needs_supervisor = failures.output.as_ref().is_some_and(|last| *last != output);
        failures.weight += if call.waits || needs_supervisor { 1 } else { POLLS_PER_REPEAT };
        failures.times += 1;
        failures.output = Some(output);
        failures.shown = call.shown;
    }

    pub fn forget(&mut self) {
        self.failed.clear();
    }

    pub fn worst(&self) -> Option<&Failures> {
        self.failed.values().max_by_key(|failures| failures.weight)
    }
}

/// As in `0.52s`, `12:03:44` or `(35ms)`. These differ between two runs of a test that has the same result.
fn is_time(word: &str) -> bool {
    word.as_bytes().windows(3).any(|three| match *three {
        [digit, b'.' | b':', next] => digit.is_ascii_digit() && next.is_ascii_digit(),
        [digit, b'm', b's'] => digit.is_ascii_digit(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The repeats after 40 rounds of these calls, each a command and its output. An empty output is a success.
    fn repeats(round: &[(&str, &str)]) -> u64 {
        let mut repeats = Repeats::default();
        for number in 0..40 {
            for (command, output) in round {
                let [command, output] = [command, output].map(|text| text.replace('#', &number.to_string()));
                repeats.start("id".into(), "bash", &command, &command, command.clone());
                repeats.end("id", !output.is_empty(), &output);
            }
        }
        repeats.worst().map_or(0, Failures::repeats)
    }

    #[test]
    fn only_a_call_that_gets_nowhere_counts_in_full() {
        assert_eq!(repeats(&[("test", "failed in 0.#s (#ms)")]), 40);
        assert_eq!(repeats(&[("test", "failed"), ("other", "failed too")]), 40);
        assert_eq!(repeats(&[("edit", ""), ("test", "failed")]), 1);
        assert_eq!(repeats(&[("test #", "failed")]), 1);
        assert_eq!(repeats(&[("sleep 5; curl localhost", "refused")]), 2);
        assert_eq!(repeats(&[("checks", "# of 50 done")]), 2);
    }
}
