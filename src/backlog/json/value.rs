//! JSON that is parsed one level at a time, so that each value is still a slice of its file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Deserializer;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::backlog::entry::MOST_ENTRIES;
use crate::backlog::text::BOM;
use crate::catalog::at;
use crate::model::error::Result;

/// The text of one valid value.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(pub &'a str);

#[derive(Clone, Debug)]
pub struct Object<'a> {
    pub whole: Value<'a>,
    pub fields: BTreeMap<String, Value<'a>>,
}

/// `text` starts at this line of its file.
pub fn parse<'a>(text: &'a str, place: &Path, line: usize) -> Result<Value<'a>> {
    match serde_json::from_str::<&RawValue>(text.trim_start_matches(BOM)) {
        Ok(raw) => Ok(Value(raw.get())),
        Err(error) => {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            Err(at(place, line + error.line().max(1) - 1, format!("this is not valid JSON: {cause}"))
                .hint("JSON allows no comments and no trailing commas"))
        }
    }
}

impl<'a> Value<'a> {
    pub fn object(self) -> Option<Object<'a>> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(self.0).ok()?;
        Some(Object { whole: self, fields: fields.into_iter().map(|(key, raw)| (key, Value(raw.get()))).collect() })
    }

    /// It ends with the first item past the limit of tasks.
    pub fn array(self) -> Option<Vec<Value<'a>>> {
        serde_json::Deserializer::from_str(self.0).deserialize_seq(FirstItems).ok()
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// A string, or a number as it is written, but for the `.0` of a whole one.
    pub fn text(self) -> Option<String> {
        if !self.is_string() {
            let is_number = self.0.starts_with(|c: char| c.is_ascii_digit() || c == '-');
            return is_number.then(|| self.0.strip_suffix(".0").unwrap_or(self.0).to_owned());
        }
        // JavaScript writes half of a surrogate pair where it has cut a text short, and no Rust string can hold that.
        let text: String = serde_json::from_str(self.0).unwrap_or_else(|_| self.0[1..self.0.len() - 1].to_owned());
        Some(text.replace("\r\n", "\n").replace('\0', "\u{fffd}"))
    }
}

impl<'a> Object<'a> {
    /// A null is as good as no field.
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.fields.get(key).copied().filter(|value| value.0 != "null")
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    /// `None` if it is blank.
    pub fn text(&self, key: &str) -> Option<String> {
        Some(self.get(key)?.text()?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The items of an array, or a lone value.
    pub fn items(&self, key: &str) -> Vec<Value<'a>> {
        self.get(key).map_or_else(Vec::new, |value| value.array().unwrap_or_else(|| vec![value]))
    }

    pub fn objects(&self, key: &str) -> Vec<Object<'a>> {
        self.items(key).into_iter().filter_map(Value::object).collect()
    }
}

struct FirstItems;

impl<'a> Visitor<'a> for FirstItems {
    type Value = Vec<Value<'a>>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut first = Vec::new();
        while let Some(raw) = items.next_element::<&RawValue>()? {
            first.push(Value(raw.get()));
            if first.len() > MOST_ENTRIES {
                while items.next_element::<IgnoredAny>()?.is_some() {}
                break;
            }
        }
        Ok(first)
    }
}
