//! Checks outputs against their JSON Schemas. A `$ref` reaches neither files nor the network.

mod borrowed;
mod measure;
#[cfg(test)]
mod properties;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use self::borrowed::{Borrowed, Node, Quotes};
use self::measure::size_as_value;
use crate::model::outcome::{Fault, Reason};
use crate::model::{text, units};

/// The most memory that JSON may take once it is built as a `Value`.
const LARGEST_VALUE: u64 = 225 << 20;
/// How the error for more than that starts.
const TOO_LARGE: &str = "it would take about";
const ERRORS_SHOWN: usize = 5;
const LONGEST_MESSAGE: usize = 300;

/// The schema that was last used, compiled. A fan-out uses one many times over.
#[derive(Default)]
pub struct Validators(Option<(Value, Validator<Borrowed>)>);

impl Validators {
    /// Checks an answer, and returns the JSON in it.
    pub fn check_answer<'a>(&mut self, schema: &Value, answer: &'a str) -> Result<&'a str, Fault> {
        let json = find_json(answer).map_err(|error| unreadable("its output", &error))?;
        self.check(schema, json).map(|()| json)
    }

    /// Checks what a command printed, which must be JSON and nothing else.
    pub fn check_output(&mut self, schema: &Value, output: &[u8]) -> Result<(), Fault> {
        let output = String::from_utf8_lossy(output);
        let json = checked(without_mark(&output)).map_err(|error| unreadable("its output", &error))?;
        self.check(schema, json)
    }

    fn check(&mut self, schema: &Value, json: &str) -> Result<(), Fault> {
        let mismatch = |error| Fault::new(Reason::Schema, format!("its output does not match the schema: {error}"));
        self.validate(schema, json).map_err(mismatch)
    }

    /// The error is the validator's message.
    fn validate(&mut self, schema: &Value, json: &str) -> Result<(), String> {
        let (_, validator) = match self.0.take().filter(|(compiled, _)| compiled == schema) {
            Some(cached) => self.0.insert(cached),
            None => {
                let validator = jsonschema::options_for().build(schema).map_err(|error| error.to_string())?;
                self.0.insert((schema.clone(), validator))
            }
        };
        let quotes = Quotes::default();
        let root = Node::new(json, &quotes);
        if validator.is_valid(root) {
            return Ok(());
        }
        let mut messages = Vec::new();
        for error in validator.iter_errors(root).take(ERRORS_SHOWN) {
            messages.push(describe(&error, &quotes));
            // It may have been this one that spent them, and then those after it cannot be trusted.
            if quotes.are_spent() && quotes_many(&error) {
                break;
            }
        }
        Err(messages.join("; "))
    }
}

fn quotes_many(error: &ValidationError) -> bool {
    matches!(
        error.kind(),
        Kind::AnyOf { .. }
            | Kind::OneOfNotValid { .. }
            | Kind::OneOfMultipleValid { .. }
            | Kind::UnevaluatedItems { .. }
    )
}

fn describe(error: &ValidationError, quotes: &Quotes) -> String {
    let mut message = match error.kind() {
        // These two messages count items, and here the validator does not have them all.
        Kind::AdditionalItems { .. } if !error.instance().is_array() => "Additional items are not allowed".into(),
        Kind::UnevaluatedItems { .. } if quotes.are_spent() => "Unevaluated items are not allowed".into(),
        _ => error.to_string(),
    };
    // The message quotes the value.
    if message.len() > LONGEST_MESSAGE {
        message = text::clip(&error.masked().to_string(), LONGEST_MESSAGE);
    }
    let place = error.instance_path().to_string();
    if place.is_empty() { message } else { format!("at {place}: {message}") }
}

/// The fault for an error of [`parse`] or [`field`]. `what` names the output.
pub fn unreadable(what: &str, error: &str) -> Fault {
    if error.starts_with(TOO_LARGE) {
        Fault::new(Reason::SizeLimit, format!("{what} is too large: {error}"))
    } else {
        Fault::new(Reason::Schema, format!("{what} is not JSON: {error}"))
    }
}

/// An output as JSON. The error is the parser's message, or says that it is too large.
pub fn parse(output: &[u8]) -> Result<Value, String> {
    build(without_mark(&String::from_utf8_lossy(output)))
}

/// The part of an output at a JSON pointer. Only that part is built, and counts as too large or not.
pub fn field(output: &[u8], pointer: &str) -> Result<Option<Value>, String> {
    let output = String::from_utf8_lossy(output);
    let json = checked(without_mark(&output))?;
    Node::new(json, &Quotes::default()).at(pointer).map(|part| build(part.text())).transpose()
}

fn build(json: &str) -> Result<Value, String> {
    let size = size_as_value(json)?;
    if size > LARGEST_VALUE {
        return Err(format!(
            "{TOO_LARGE} {} of memory, which is past the limit of {} for parsed JSON; print less, or use a file",
            units::size(size),
            units::size(LARGEST_VALUE)
        ));
    }
    let mut value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    value.sort_all_objects();
    Ok(value)
}

fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// `text`, trimmed, if it is JSON. The error is the parser's message.
fn checked(text: &str) -> Result<&str, String> {
    size_as_value(text).map(|_| text.trim())
}

/// The JSON in an agent's answer: all of it, or its last code block, or what lies between its
/// outermost brackets. The error is the parser's message.
fn find_json(answer: &str) -> Result<&str, String> {
    let blocks: Vec<&str> =
        answer.split("```").skip(1).step_by(2).map(|block| block.trim_start_matches(char::is_alphabetic)).collect();
    let bracketed =
        answer.find(['{', '[']).zip(answer.rfind(['}', ']'])).and_then(|(open, close)| answer.get(open..=close));
    checked(answer)
        .or_else(|error| blocks.into_iter().rev().chain(bracketed).find_map(|part| checked(part).ok()).ok_or(error))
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
    fn only_what_is_built_counts_as_too_large() {
        let output = format!(r#"{{"few": [1], "many": {}}}"#, list_of(r#"{"a":1}"#, 600_000));
        let output = output.as_bytes();
        assert_eq!(field(output, "/few"), Ok(Some(json!([1]))));
        assert_eq!(field(output, "/many/599999/a"), Ok(Some(json!(1))));
        assert_eq!(field(output, "/many/600000"), Ok(None));
        for error in [parse(output).unwrap_err(), field(output, "/many").unwrap_err()] {
            assert!(error.contains("past the limit of 225 MiB"), "{error}");
            assert_eq!(unreadable("it", &error).reason, Reason::SizeLimit);
        }
        assert_eq!(unreadable("it", &field(br#"{"few": 1,"#, "/few").unwrap_err()).reason, Reason::Schema);
    }

    #[test]
    fn messages_about_a_long_list_are_short_and_true() {
        let strings = json!({"items": {"type": "string"}});
        let old_draft = "http://json-schema.org/draft-07/schema#";
        let table = [
            (json!({"type": "object"}), r#"schema: value is not of type "object""#),
            (strings.clone(), r#"; at /4: 1 is not of type "string""#),
            (json!({"allOf": [{"anyOf": [strings]}, {"minItems": 1}]}), "listed in the 'anyOf' keyword"),
            (json!({"unevaluatedItems": false}), "schema: Unevaluated items are not allowed"),
            (json!({"$schema": old_draft, "items": [{}], "additionalItems": false}), "items are not allowed"),
        ];
        for (schema, ending) in table {
            let fault = Validators::default().check_output(&schema, list_of("1", 5000).as_bytes()).unwrap_err();
            assert!(fault.error.ends_with(ending), "{fault:?}");
        }
    }
}
