//! Checks outputs against their JSON Schemas. A `$ref` reaches neither files nor the network.

use jsonschema::Validator;
use serde_json::Value;

use crate::model::outcome::{Fault, Reason};
use crate::model::text;

/// The schema that was last used, compiled. A fan-out uses one many times over.
#[derive(Default)]
pub struct Validators(Option<(Value, Validator)>);

impl Validators {
    /// Checks an answer, and returns the JSON in it.
    pub fn check_answer<'a>(&mut self, schema: &Value, answer: &'a str) -> Result<&'a str, Fault> {
        let (json, value) = find_json(answer).map_err(not_json)?;
        self.check(schema, &value).map(|()| json)
    }

    /// Checks what a command printed, which must be JSON and nothing else.
    pub fn check_output(&mut self, schema: &Value, output: &[u8]) -> Result<(), Fault> {
        self.check(schema, &parse(output).map_err(not_json)?)
    }

    fn check(&mut self, schema: &Value, output: &Value) -> Result<(), Fault> {
        let mismatch = |error| Fault::new(Reason::Schema, format!("its output does not match the schema: {error}"));
        self.validate(schema, output).map_err(mismatch)
    }

    /// The error is the validator's message.
    fn validate(&mut self, schema: &Value, output: &Value) -> Result<(), String> {
        let (_, validator) = match self.0.take().filter(|(compiled, _)| compiled == schema) {
            Some(cached) => self.0.insert(cached),
            None => {
                self.0.insert((schema.clone(), jsonschema::validator_for(schema).map_err(|error| error.to_string())?))
            }
        };
        let describe = |error: jsonschema::ValidationError| {
            let (place, full) = (error.instance_path().to_string(), error.to_string());
            // The message quotes the value, which can be the whole output.
            let message = if full.len() > 300 { text::clip(&error.masked().to_string(), 300) } else { full };
            if place.is_empty() { message } else { format!("at {place}: {message}") }
        };
        let errors: Vec<String> = validator.iter_errors(output).take(5).map(describe).collect();
        if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
    }
}

fn not_json(error: String) -> Fault {
    Fault::new(Reason::Schema, format!("its output is not JSON: {error}"))
}

/// An output as JSON. The error is the parser's message.
pub fn parse(output: &[u8]) -> Result<Value, String> {
    serde_json::from_str(String::from_utf8_lossy(output).trim_start_matches('\u{feff}'))
        .map_err(|error| error.to_string())
}

/// The JSON in an agent's answer: all of it, or its last code block, or what lies between its
/// outermost brackets. The error is the parser's message.
fn find_json(answer: &str) -> Result<(&str, Value), String> {
    fn parse(text: &str) -> Result<(&str, Value), String> {
        serde_json::from_str(text).map(|value| (text.trim(), value)).map_err(|error| error.to_string())
    }
    let blocks: Vec<&str> =
        answer.split("```").skip(1).step_by(2).map(|block| block.trim_start_matches(char::is_alphabetic)).collect();
    let bracketed =
        answer.find(['{', '[']).zip(answer.rfind(['}', ']'])).and_then(|(open, close)| answer.get(open..=close));
    parse(answer)
        .or_else(|error| blocks.into_iter().rev().chain(bracketed).find_map(|part| parse(part).ok()).ok_or(error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn answers() {
        let table = [
            (" [1]\n", Ok("[1]")),
            ("Here:\n```json\n[1]\n```\nand ```json\n[2]\n```", Ok("[2]")),
            ("It is [3], I think.", Ok("[3]")),
            ("{}", Err("does not match")),
            ("none", Err("is not JSON")),
        ];
        for (answer, expected) in table {
            match (Validators::default().check_answer(&json!({"type": "array"}), answer), expected) {
                (Err(fault), Err(words)) => assert!(fault.error.contains(words), "{fault:?}"),
                (found, expected) => assert_eq!(found.ok(), expected.ok()),
            }
        }
    }
}
