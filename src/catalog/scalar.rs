//! Values as people write them: `true` or `yes`, `3` or `"3"`, a list or a line with commas.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::model::{Millis, task, units};

/// Defines a wrapper that is read from any JSON value by `parse`.
macro_rules! lenient {
    ($(#[$doc:meta])* $name:ident($inner:ty), $schema:tt, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct $name(pub $inner);

        impl $name {
            pub fn parse(value: &Value) -> Result<$name, String> {
                let parse: fn(&Value) -> Result<$inner, String> = $parse;
                parse(value).map($name)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<$name, D::Error> {
                $name::parse(&Value::deserialize(source)?).map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

lenient!(Text(String), {"type": ["string", "number", "boolean"]}, text);

lenient!(Flag(bool), {"type": "boolean"}, |value| match text(value)?.trim().to_lowercase().as_str() {
    "true" | "yes" | "on" => Ok(true),
    "false" | "no" | "off" => Ok(false),
    other => Err(format!("`{other}` is neither true nor false")),
});

lenient!(Count(u32), {"type": "integer", "minimum": 0}, |value| {
    let text = text(value)?;
    text.trim().trim_end_matches(".0").parse().map_err(|_| format!("`{text}` is not a whole number from 0 to {}", u32::MAX))
});

lenient!(Duration(Millis), {"type": ["string", "number"], "examples": ["90s", "1h30m"]}, |value| units::parse_duration(&text(value)?));

lenient!(Size(u64), {"type": ["string", "integer"], "examples": ["512MiB", "4G"]}, |value| units::parse_size(&text(value)?));

lenient!(
    /// A path, or `false` for none.
    Destination(Option<String>), {"type": ["string", "boolean"]}, |value| match text(value)?.trim() {
    none if none.is_empty() || none.eq_ignore_ascii_case("false") => Ok(None),
    "true" => Err("give the name of a file, or false".into()),
    path => Ok(Some(path.to_owned())),
});

lenient!(
    /// A list, a line with commas, or `false` for none.
    Names(Vec<String>), {"type": ["array", "string", "boolean"], "items": {"type": "string"}}, |value| match value {
    Value::Array(items) => items.iter().map(text).collect(),
    line => Ok(Destination::parse(line)?.0.iter().flat_map(|line| line.split(',')).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()),
});

lenient!(
    /// A list, or a line that is split as a shell would split it.
    Words(Vec<String>), {"type": ["array", "string"], "items": {"type": ["string", "number", "boolean"]}}, |value| match value {
    Value::Array(items) => items.iter().map(text).collect(),
    line => shlex::split(&text(line)?).ok_or_else(|| "a quote is not closed".into()),
});

lenient!(Permissions(task::Permissions), {"enum": ["read-only", "edit", "full"]}, |value| {
    choose(value, [("read-only", task::Permissions::ReadOnly), ("edit", task::Permissions::Edit), ("full", task::Permissions::Full)])
});

lenient!(Thinking(&'static str), {"enum": ["off", "minimal", "low", "medium", "high", "xhigh", "max"]}, |value| {
    let levels = ["off", "minimal", "low", "medium", "high", "xhigh", "max"].map(|level| (level, level));
    choose(value, levels).or_else(|error| choose(value, [("false", "off"), ("none", "off")]).map_err(|_| error))
});

lenient!(
    /// True for `slurm`.
    OnSlurm(bool), {"enum": ["local", "slurm"]}, |value| choose(value, [("local", false), ("slurm", true)]));

lenient!(
    /// True for `fork`.
    Forks(bool), {"enum": ["fresh", "fork"]}, |value| choose(value, [("fresh", false), ("fork", true)]));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Origin {
    Fresh,
    Fork,
    Continue,
}

lenient!(Conversation(Origin), {"enum": ["fresh", "fork", "continue"]}, |value| {
    choose(value, [("fresh", Origin::Fresh), ("fork", Origin::Fork), ("continue", Origin::Continue)])
});

lenient!(
    /// True for `file-only`.
    FileOnly(bool), {"enum": ["inline", "file-only"]}, |value| choose(value, [("inline", false), ("file-only", true)]));

lenient!(
    /// True for `fail`.
    Fails(bool), {"enum": ["skip", "fail"]}, |value| choose(value, [("skip", false), ("fail", true)]));

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if text.contains('\0') => Err("it holds a NUL character".into()),
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Object(_) => {
            Err("it is a mapping, not text; put quotes around text that starts with `{` or holds `: `".into())
        }
        Value::Array(_) => Err("it is a list, not a single value; put quotes around text that starts with `[`".into()),
        Value::Null => Err("it has no value".into()),
    }
}

pub fn choose<T, const N: usize>(value: &Value, choices: [(&str, T); N]) -> Result<T, String> {
    let text = text(value)?;
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    let chosen = choices.into_iter().find(|(name, _)| super::same_key(name, text.trim()));
    chosen.map(|(_, value)| value).ok_or_else(|| format!("`{text}` is not one of {}", names.join(", ")))
}
