//! JSON and YAML read into one kind of tree, in which every value knows its line.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;
use serde_saphyr::budget::BudgetBreach;

use super::at;
use crate::model::error::{Error, Result};

/// The most keys and values in a YAML file, with each alias counted as what it stands for.
const MOST_NODES: usize = 500_000;
/// How much of that may stand within anchors, which is where an alias bomb grows.
const MOST_ANCHORED: usize = 200_000;
/// How deeply JSON may nest.
const DEEPEST: usize = 127;

#[derive(Debug)]
pub struct Located {
    pub line: usize,
    pub shape: Shape<Located>,
}

#[derive(Debug)]
pub enum Shape<T> {
    /// A value, and how it was spelt if YAML made a number or a boolean of it, or took its start for a tag.
    Scalar(Value, Option<String>),
    List(Vec<T>),
    Map(Vec<(String, T)>),
}

impl Located {
    pub fn text(line: usize, text: impl Into<String>) -> Located {
        Located { line, shape: Shape::Scalar(Value::String(text.into()), None) }
    }

    /// With `as_spelt`, `3.10` and `007` stay those characters, as arguments and variables need.
    pub fn into_value(self, as_spelt: bool) -> Value {
        match self.shape {
            Shape::Scalar(_, Some(spelling)) if as_spelt => Value::String(spelling),
            Shape::Scalar(value, _) => value,
            Shape::List(items) => items.into_iter().map(|item| item.into_value(as_spelt)).collect(),
            Shape::Map(fields) => fields.into_iter().map(|(key, value)| (key, value.into_value(as_spelt))).collect(),
        }
    }
}

pub fn json(path: &Path, text: &str) -> Result<Located> {
    let invalid = |error: serde_json::Error| at(path, error.line().max(1), format!("this is not valid JSON: {error}"));
    let hint = "JSON allows no comments and no trailing commas; a .chain.yaml file does";
    let root = serde_json::from_str(text).map_err(|error| invalid(error).hint(hint))?;
    let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let line = |raw: &RawValue| {
        breaks.partition_point(|&offset| offset < raw.get().as_ptr() as usize - text.as_ptr() as usize) + 1
    };
    from_raw(path, root, 0, &line)
}

fn from_raw(path: &Path, raw: &RawValue, depth: usize, line_of: &dyn Fn(&RawValue) -> usize) -> Result<Located> {
    let line = line_of(raw);
    if depth > DEEPEST {
        return Err(at(path, line, "this JSON is nested too deeply").hint("flatten it"));
    }
    let shape: Shape<&RawValue> = serde_json::from_str(raw.get()).map_err(|error| at(path, line, error))?;
    if let Shape::Map(fields) = &shape {
        let mut keys = HashSet::new();
        if let Some((key, value)) = fields.iter().find(|(key, _)| !keys.insert(key)) {
            return Err(at(path, line_of(value), format!("duplicate key `{key}`")).hint("remove one of them"));
        }
    }
    Ok(Located { line, shape: shape.try_map(|inner| from_raw(path, inner, depth + 1, line_of))? })
}

pub fn yaml(path: &Path, text: &str) -> Result<Located> {
    // Many aliases of one anchor are what anchors are for. What does harm is the size that they expand to.
    let budget = serde_saphyr::budget! {
        enforce_alias_anchor_ratio: false,
        max_nodes: MOST_NODES,
        max_recorded_anchor_events: MOST_ANCHORED,
    };
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    let root: Yaml = serde_saphyr::from_str_with_options(text, options).map_err(|error| refusal(path, &error))?;
    root.locate(text)
}

fn refusal(path: &Path, error: &serde_saphyr::Error) -> Error {
    let line = error.location().map_or(1, |location| location.line().max(1) as usize);
    let cause = error.original_error();
    if matches!(error.budget_breach(), Some(BudgetBreach::Depth { .. })) {
        at(path, line, "this YAML is nested too deeply").hint("flatten it, or move a schema to a JSON file")
    } else if error.budget_breach().is_some() || matches!(cause, serde_saphyr::Error::AliasReplayLimitExceeded { .. }) {
        at(path, line, format!("this YAML is too large once its aliases are expanded: {cause}"))
            .hint("use fewer aliases within anchors, or `count` or `expand` for many steps of one kind")
    } else {
        at(path, line, format!("this is not valid YAML: {error}"))
            .hint("indent with spaces, and quote text that starts with `{` or holds `: `")
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Yaml(Spanned<Shape<Yaml>>);

impl Yaml {
    fn locate(self, text: &str) -> Result<Located> {
        let Spanned { value, referenced, defined } = self.0;
        let mut shape = value.try_map(|inner| inner.locate(text))?;
        let span = defined.span();
        if let (Shape::Scalar(value, spelling), Some(start), Some(length)) =
            (&mut shape, span.byte_offset(), span.byte_len())
        {
            let (start, end) = (start as usize, (start + length) as usize);
            let negated = text.get(..start).and_then(negation).filter(|_| !value.is_null());
            let written = negated
                .or((value.is_number() || value.is_boolean()).then_some(start))
                .and_then(|start| text.get(start..end));
            *spelling = written.filter(|written| !written.contains('\n')).map(str::to_owned);
        }
        Ok(Located { line: referenced.line() as usize, shape })
    }
}

/// Where a value really starts, if it has a `!` in the text `before` it. To YAML that is a tag, and an `&&` after
/// it an anchor. Dropping those would turn a check or a condition into its opposite.
fn negation(before: &str) -> Option<usize> {
    let before = before.trim_end_matches(' ');
    let before = before.strip_suffix(" &&").unwrap_or(before);
    let start = before.rfind([' ', '\n'])? + 1;
    let (lead, tag) = before.split_at(start);
    (tag.starts_with('!')
        && !tag.starts_with("!!")
        && !tag.ends_with([',', ':'])
        && lead.trim_end_matches(' ').ends_with(':'))
    .then_some(start)
}

impl<T> Shape<T> {
    fn try_map<U>(self, mut convert: impl FnMut(T) -> Result<U>) -> Result<Shape<U>> {
        Ok(match self {
            Shape::Scalar(value, spelling) => Shape::Scalar(value, spelling),
            Shape::List(items) => Shape::List(tight(items.into_iter().map(convert))?),
            Shape::Map(fields) => {
                Shape::Map(tight(fields.into_iter().map(|(key, value)| convert(value).map(|value| (key, value))))?)
            }
        })
    }
}

/// Collects with no room to spare. In a file of many small maps, that room would be most of the memory.
fn tight<T, E>(items: impl Iterator<Item = Result<T, E>>) -> Result<Vec<T>, E> {
    items.collect::<Result<Box<[T]>, E>>().map(Vec::from)
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shape<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Shape<T>, D::Error> {
        source.deserialize_any(ShapeVisitor(PhantomData))
    }
}

struct ShapeVisitor<T>(PhantomData<T>);

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Shape<T>, E> {
            Ok(Shape::Scalar(value.into(), None))
        }
    )*};
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<T> {
    type Value = Shape<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Shape<T>, E> {
        Ok(Shape::Scalar(Value::Null, None))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape<T>, A::Error> {
        tight(std::iter::from_fn(|| items.next_element().transpose())).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Shape<T>, A::Error> {
        tight(std::iter::from_fn(|| fields.next_entry().transpose())).map(Shape::Map)
    }
}
