//! A list that is written as `null`, as its only item, or as an array. A field that once held one value at most keeps
//! its bytes, and with them the digests of keys.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Deserialize)]
#[serde(untagged)]
enum Written<T> {
    Many(Vec<T>),
    One(Option<T>),
}

pub fn serialize<T: Serialize, S: Serializer>(items: &[T], out: S) -> Result<S::Ok, S::Error> {
    if items.len() > 1 { items.serialize(out) } else { items.first().serialize(out) }
}

pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(match Written::deserialize(from)? {
        Written::Many(items) => items,
        Written::One(item) => Vec::from_iter(item),
    })
}

pub fn to_json<T: Serialize>(items: &[T]) -> serde_json::Value {
    serialize(items, serde_json::value::Serializer).unwrap_or_default()
}
