//! Checks outputs against their JSON Schemas. A `$ref` reaches neither files nor the network.

use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::model::outcome::{Fault, Reason};
use crate::model::{text, units};

/// The longest text that is parsed as JSON. A `Value` can take a hundred times the size of its text.
const LONGEST_JSON: usize = 4 << 20;
/// The validator gathers every error before it gives one, so a longer text is checked only up to its first.
const LONGEST_WITH_ALL_ERRORS: usize = 256 << 10;
const ERRORS_SHOWN: usize = 5;
const LONGEST_MESSAGE: usize = 300;

#[derive(Debug)]
pub enum JsonError {
    TooLarge,
    Invalid(serde_json::Error),
}

/// A JSON text and its value.
struct Document<'a> {
    text: &'a str,
    value: Value,
}

/// The schema that was last used, compiled. A fan-out uses one many times over.
#[derive(Default)]
pub struct Validators(Option<(Value, Validator)>);

impl Validators {
    /// Checks an answer, and returns the JSON in it.
    pub fn check_answer<'a>(&mut self, schema: &Value, answer: &'a str) -> Result<&'a str, Fault> {
        let document = find_json(answer).map_err(|error| unreadable("its output", &error))?;
        self.check(schema, &document).map(|()| document.text)
    }

    /// Checks what a command printed, which must be JSON and nothing else.
    pub fn check_output(&mut self, schema: &Value, output: &[u8]) -> Result<(), Fault> {
        let output = String::from_utf8_lossy(output);
        let document = Document::parse(without_mark(&output)).map_err(|error| unreadable("its output", &error))?;
        self.check(schema, &document)
    }

    fn check(&mut self, schema: &Value, document: &Document) -> Result<(), Fault> {
        let mismatch = |error| Fault::new(Reason::Schema, format!("its output does not match the schema: {error}"));
        self.validate(schema, document).map_err(mismatch)
    }

    /// The error is the validator's message.
    fn validate(&mut self, schema: &Value, document: &Document) -> Result<(), String> {
        let (_, validator) = match self.0.take().filter(|(compiled, _)| compiled == schema) {
            Some(cached) => self.0.insert(cached),
            None => {
                let validator = jsonschema::validator_for(schema).map_err(|error| error.to_string())?;
                self.0.insert((schema.clone(), validator))
            }
        };
        if document.text.len() > LONGEST_WITH_ALL_ERRORS {
            return validator.validate(&document.value).map_err(describe);
        }
        let messages: Vec<String> = validator.iter_errors(&document.value).take(ERRORS_SHOWN).map(describe).collect();
        if messages.is_empty() { Ok(()) } else { Err(messages.join("; ")) }
    }
}

fn describe(error: ValidationError) -> String {
    let mut message = error.to_string();
    // The message quotes the value.
    if message.len() > LONGEST_MESSAGE {
        message = text::clip(&error.masked().to_string(), LONGEST_MESSAGE);
    }
    let place = error.instance_path().to_string();
    if place.is_empty() { message } else { format!("at {place}: {message}") }
}

/// The fault for an error of [`parse`] or [`field`]. `what` names the output.
pub fn unreadable(what: &str, error: &JsonError) -> Fault {
    match error {
        JsonError::TooLarge => {
            let limit = units::size(LONGEST_JSON as u64);
            Fault::new(
                Reason::SizeLimit,
                format!("{what} is past the limit of {limit} for JSON; print less, or use a file"),
            )
        }
        JsonError::Invalid(error) => Fault::new(Reason::Schema, format!("{what} is not JSON: {error}")),
    }
}

/// An output as JSON.
pub fn parse(output: &[u8]) -> Result<Value, JsonError> {
    Document::parse(without_mark(&String::from_utf8_lossy(output))).map(|document| document.value)
}

/// The part of an output at a JSON pointer.
pub fn field(output: &[u8], pointer: &str) -> Result<Option<Value>, JsonError> {
    Ok(parse(output)?.pointer_mut(pointer).map(Value::take))
}

impl Document<'_> {
    fn parse(text: &str) -> Result<Document<'_>, JsonError> {
        if text.len() > LONGEST_JSON {
            return Err(JsonError::TooLarge);
        }
        let mut value: Value = serde_json::from_str(text).map_err(JsonError::Invalid)?;
        value.sort_all_objects();
        Ok(Document { text: text.trim(), value })
    }
}

/// Drops a byte order mark.
fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The JSON in an agent's answer: all of it, or its last code block, or what lies between its outermost brackets.
fn find_json(answer: &str) -> Result<Document<'_>, JsonError> {
    let blocks: Vec<&str> =
        answer.split("```").skip(1).step_by(2).map(|block| block.trim_start_matches(char::is_alphabetic)).collect();
    let bracketed =
        answer.find(['{', '[']).zip(answer.rfind(['}', ']'])).and_then(|(open, close)| answer.get(open..=close));
    let whole = Document::parse(answer);
    if !matches!(whole, Err(JsonError::Invalid(_))) {
        return whole;
    }
    blocks.into_iter().rev().chain(bracketed).map(Document::parse).find(Result::is_ok).unwrap_or(whole)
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

    fn list_of(item: &str, count: usize) -> String {
        format!("[{}]", vec![item; count].join(","))
    }

    #[test]
    fn the_limit_is_on_the_length_of_the_text() {
        let padded = |length: usize| format!(r#"{{"few": [1]}}{}"#, " ".repeat(length - 12)).into_bytes();
        assert_eq!(field(&padded(LONGEST_JSON), "/few").unwrap(), Some(json!([1])));
        assert_eq!(field(&padded(LONGEST_JSON), "/few/1").unwrap(), None);
        let fault = unreadable("it", &field(&padded(LONGEST_JSON + 1), "/few").unwrap_err());
        assert!(fault.reason == Reason::SizeLimit && fault.error.contains("limit of 4 MiB"), "{fault:?}");
        assert_eq!(unreadable("it", &field(br#"{"few": 1,"#, "/few").unwrap_err()).reason, Reason::Schema);
    }

    #[test]
    fn messages_about_a_long_list_are_short() {
        let strings = json!({"items": {"type": "string"}});
        let table = [
            (json!({"type": "object"}), 5000, r#"schema: value is not of type "object""#),
            (strings.clone(), 5000, r#"; at /4: 1 is not of type "string""#),
            (strings.clone(), LONGEST_WITH_ALL_ERRORS, r#"schema: at /0: 1 is not of type "string""#),
            (json!({"allOf": [{"anyOf": [strings]}, {"minItems": 1}]}), 5000, "listed in the 'anyOf' keyword"),
        ];
        for (schema, count, ending) in table {
            let fault = Validators::default().check_output(&schema, list_of("1", count).as_bytes()).unwrap_err();
            assert!(fault.error.ends_with(ending), "{fault:?}");
        }
    }
}
