//! Turns a step's output into the items of a fan-out.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::fact::Item;
use crate::model::limits::{Limit, Limits};
use crate::model::outcome::{Fault, Reason};
use crate::model::step::Expand;
use crate::model::template::item_text;

/// `steps` is how many the run has so far, and `each` how many an item adds.
pub fn items(expand: &Expand, mut output: Value, steps: u64, each: u64, limits: &Limits) -> Result<Vec<Item>, Fault> {
    let wrong = |error: String| Fault::new(Reason::Schema, error);
    let place = match expand.path.as_str() {
        "" => format!("the output `{}`", expand.output),
        path => format!("`{path}` in the output `{}`", expand.output),
    };
    output.sort_all_objects();
    let whole = describe(&output);
    let values = match output.pointer_mut(&expand.path).map(Value::take) {
        Some(Value::Array(values)) => values,
        Some(other) => return Err(wrong(format!("{place} is not a list but {}", describe(&other)))),
        None => return Err(wrong(format!("there is no {place}, which is {whole}"))),
    };
    let count = values.len() as u64;
    if let Some(most) = expand.max_items.filter(|&most| count > most.into()) {
        return Err(Fault::new(
            Reason::SizeLimit,
            format!("{place} has {count} items, more than the {most} of `maxItems`"),
        ));
    }
    // The step that lists the items does not count against a fan-out of exactly the limit.
    let total = steps.saturating_add(count.saturating_mul(each.max(1))).saturating_sub(1);
    limits
        .check(Limit::Steps, total, &format!("a fan-out of {count} items"))
        .map_err(|error| Fault::new(Reason::SizeLimit, error))?;
    if values.is_empty() && expand.fail_on_empty {
        return Err(wrong(format!("{place} is an empty list, and `onEmpty` is `fail`")));
    }

    let mut places = HashMap::new();
    let mut items = Vec::with_capacity(values.len());
    for (number, value) in (1..).zip(values) {
        let key = match &expand.key {
            None => number.to_string(),
            Some(pointer) => value
                .pointer(pointer)
                .and_then(|key| item_text(key, None))
                .ok_or_else(|| wrong(format!("item {number} of {place} has no key at `{pointer}`")))?,
        };
        if let Some(first) = places.insert(key.clone(), number) {
            return Err(wrong(format!("items {first} and {number} of {place} have the duplicate key `{key}`")));
        }
        items.push(Item { key, value });
    }
    Ok(items)
}

fn describe(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            format!("an object with the keys [{}]", fields.keys().take(8).cloned().collect::<Vec<_>>().join(", "))
        }
        Value::Array(_) => "a list".into(),
        Value::String(_) => "a string".into(),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
