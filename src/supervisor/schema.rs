//! Checks outputs against their JSON Schemas. A `$ref` reaches neither files nor the network.

use jsonschema::Validator;
use serde_json::Value;

use crate::model::text;

/// The schema that was last used, compiled. A fan-out uses one many times over.
#[derive(Default)]
pub struct Validators(Option<(Value, Validator)>);

impl Validators {
    /// The error is the validator's message.
    pub fn check(&mut self, schema: &Value, output: &Value) -> Result<(), String> {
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

/// The JSON in an agent's answer: all of it, or its last code block, or what lies between its
/// outermost brackets. The error is the parser's message.
pub fn find_json(answer: &str) -> Result<(&str, Value), String> {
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
