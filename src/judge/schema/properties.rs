//! Reading JSON from its text gives what reading it as a `Value` gives.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::borrowed::Quotes;
use super::{ERRORS_SHOWN, Validators, describe, field, parse};
use crate::fuzz::config;

/// Text, since a `Value` has neither repeated names nor two spellings of one thing.
fn document() -> impl Strategy<Value = String> {
    let scalars = r#"null true false 0 -0 1 1.0 1e0 -1 2.5 1e300 9007199254740993 9007199254740992.0
        18446744073709551615 "" "a" "\u0061" "é" "\"],:" "1" "\ud83d\ude00""#;
    let scalar = select(scalars.split_whitespace().collect::<Vec<_>>()).prop_map(str::to_owned);
    scalar.prop_recursive(3, 12, 4, |inner| {
        let name = select(vec!["a", "\\u0061", "b", "0", "a/b", "~", ""]);
        let member = (name, inner.clone()).prop_map(|(name, value)| format!("\"{name}\" : {value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::vec(member, 0..4).prop_map(|members| format!("{{ {}\r\n}}", members.join("\t, "))),
        ]
    })
}

fn schema() -> impl Strategy<Value = Value> {
    let simple = select(vec![
        json!(false),
        json!({"type": "integer"}),
        json!({"type": ["string", "null", "boolean"]}),
        json!({"enum": [1, "a", null, true, [], [1], {"a": 1}]}),
        json!({"const": {"a": 1.0}}),
        json!({"minimum": 1, "multipleOf": 2}),
        json!({"maxLength": 1, "pattern": "^a"}),
        json!({"uniqueItems": true}),
        json!({"minItems": 2, "maxProperties": 1}),
        json!({"required": ["a", "b"]}),
        json!({"items": {"$ref": "#"}, "maxItems": 2}),
    ]);
    simple.prop_recursive(3, 6, 2, |inner| {
        (inner.clone(), inner, 0..9).prop_map(|(one, other, kind)| match kind {
            0 => json!({"items": one}),
            1 => json!({"properties": {"a": one}, "additionalProperties": other}),
            2 => json!({"anyOf": [one, other]}),
            3 => json!({"oneOf": [one, other]}),
            4 => json!({"not": one}),
            5 => json!({"contains": one, "propertyNames": other}),
            6 => json!({"prefixItems": [one], "unevaluatedItems": other}),
            7 => json!({"patternProperties": {"^a": one}, "unevaluatedProperties": other}),
            _ => json!({"if": one, "then": other}),
        })
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_verdict_and_the_messages_are_those_for_a_value(schema in schema(), text in document()) {
        let value = parse(text.as_bytes()).unwrap();
        let validator = jsonschema::validator_for(&schema).unwrap();
        let errors = validator.iter_errors(&value).take(ERRORS_SHOWN);
        let expected: Vec<String> = errors.map(|error| describe(&error, &Quotes::default())).collect();
        match Validators::default().validate(&schema, &text) {
            Ok(()) => prop_assert!(expected.is_empty(), "{expected:?}"),
            // Where there are very many errors, fewer may be shown.
            Err(found) => prop_assert!(!found.is_empty() && expected.join("; ").starts_with(&found), "{found}\n{expected:?}"),
        }
    }

    #[test]
    fn a_field_is_what_a_pointer_finds(text in document(), pointer in "a?(/(a|b|0|1|01|\\+1|a~1b|~0|)){0,3}") {
        let value = parse(text.as_bytes()).unwrap();
        prop_assert_eq!(field(text.as_bytes(), &pointer), Ok(value.pointer(&pointer).cloned()));
    }
}
