//! Checks that a text is JSON, and estimates what it would take as a `Value`, without building one.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// What the allocator adds to a block, with its rounding.
const OVERHEAD: u64 = 24;
const SLOT: u64 = size_of::<Value>() as u64;
/// A map is a list of members, each with its key and hash, and a table of their places.
const MEMBER: u64 = (size_of::<String>() + 2 * size_of::<usize>()) as u64 + SLOT;

/// The bytes that `text` would take as a `Value`. The error is the one that building it would give.
pub fn size_as_value(text: &str) -> Result<u64, String> {
    serde_json::from_str(text).map(|Size(bytes)| bytes).map_err(|error| error.to_string())
}

/// What a value holds on the heap.
struct Size(u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Size, D::Error> {
        source.deserialize_any(SizeVisitor)
    }
}

struct SizeVisitor;

impl<'de> Visitor<'de> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Size, E> {
        Ok(Size(0))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Size, E> {
        Ok(Size(0))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Size, E> {
        Ok(Size(0))
    }

    fn visit_u64<E>(self, _: u64) -> Result<Size, E> {
        Ok(Size(0))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Size, E> {
        Ok(Size(0))
    }

    fn visit_str<E>(self, text: &str) -> Result<Size, E> {
        Ok(Size(text.len() as u64 + OVERHEAD))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Size, A::Error> {
        let mut count: u64 = 0;
        let mut bytes = 0;
        while let Some(Size(item)) = items.next_element()? {
            count += 1;
            bytes += item;
        }
        if count > 0 {
            bytes += count.next_power_of_two().max(4) * SLOT + OVERHEAD;
        }
        Ok(Size(bytes))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Size, A::Error> {
        let mut count: u64 = 0;
        let mut bytes = 0;
        while let Some((Size(key), Size(value))) = members.next_entry()? {
            count += 1;
            bytes += key + value;
        }
        if count > 0 {
            bytes += (count * 8 / 7 + 1).next_power_of_two().max(4) * 7 / 8 * MEMBER + 2 * OVERHEAD;
        }
        Ok(Size(bytes))
    }
}
