//! JSON that the validator reads straight from its text.
//!
//! A `Value` takes up to a hundred times the size of its text, and the validator's own `JsonText`
//! up to thirty. This keeps no index, and pays by scanning a value again each time that it is
//! entered. The text must be known to be JSON.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use jsonschema::JsonType;
use jsonschema::json::{self, Array as _, Node as _, NodeIdentity, Object as _};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// The longest text of a value that an error gets a copy of.
const LONGEST_QUOTED: usize = 1024;
const MOST_QUOTES: usize = 100;

pub struct Borrowed;

/// Counts the values that errors have copied. The validator gathers every error before it shows
/// one, and a long list can have millions, so lists and objects end early once there are enough.
#[derive(Default)]
pub struct Quotes(Cell<usize>);

impl Quotes {
    /// From now on the validator sees only a part of the text, and its errors may be untrue.
    pub fn are_spent(&self) -> bool {
        self.0.get() >= MOST_QUOTES
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    quotes: &'a Quotes,
}

impl<'a> Node<'a> {
    pub fn new(text: &'a str, quotes: &'a Quotes) -> Node<'a> {
        Node { text: text.trim(), quotes }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The part at a JSON pointer, as `Value::pointer` finds it.
    pub fn at(self, pointer: &str) -> Option<Node<'a>> {
        if pointer.is_empty() {
            return Some(self);
        }
        pointer.strip_prefix('/')?.split('/').try_fold(self, |node, step| {
            if let Some(list) = node.as_array() {
                let index = step.parse::<usize>().ok().filter(|index| index.to_string() == step)?;
                return list.elements().nth(index);
            }
            node.as_object()?.get(&step.replace("~1", "/").replace("~0", "~"))
        })
    }

    fn children(&self) -> Children<'a> {
        Children { rest: self.text.get(1..).unwrap_or_default(), quotes: self.quotes }
    }

    /// Writes a text that is the same for equal values, and only for them.
    fn write_canonical(&self, out: &mut String) {
        if let Some(list) = self.as_array() {
            out.push('[');
            for item in list.elements() {
                item.write_canonical(out);
            }
            out.push(']');
        } else if let Some(object) = self.as_object() {
            out.push('{');
            for (name, value) in object.members() {
                out.push_str(&format!("{name:?}"));
                value.write_canonical(out);
            }
            out.push('}');
        } else if let Some(string) = self.as_string() {
            out.push_str(&format!("{string:?}"));
        } else if let Some(number) = self.as_number() {
            out.push_str(&canonical_number(&number));
        } else {
            out.push_str(self.text);
        }
        out.push(',');
    }

    fn canonical(&self) -> String {
        let mut out = String::new();
        self.write_canonical(&mut out);
        out
    }
}

/// `1` and `1.0` are one number to a schema.
fn canonical_number(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 1e20 => (float as i128).to_string(),
        _ => number.to_string(),
    }
}

/// The items of a list, or the names and values of an object by turns.
pub struct Children<'a> {
    rest: &'a str,
    quotes: &'a Quotes,
}

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        let rest = self.rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
        if rest.starts_with([']', '}']) || self.quotes.are_spent() {
            return None;
        }
        let text = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.get();
        self.rest = rest.get(text.len()..)?;
        Some(Node { text, quotes: self.quotes })
    }
}

impl json::Json for Borrowed {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(_: &mut (), string: &str, visit: impl FnOnce(Node<'_>) -> T) -> T {
        visit(Node::new(&Value::from(string).to_string(), &Quotes::default()))
    }
}

impl<'a> json::Node<'a, Borrowed> for Node<'a> {
    type Object = Object<'a>;
    type Array = List<'a>;
    type Number = Number;

    fn json_type(&self) -> JsonType {
        match self.text.as_bytes().first() {
            Some(b'{') => JsonType::Object,
            Some(b'[') => JsonType::Array,
            Some(b'"') => JsonType::String,
            Some(b't' | b'f') => JsonType::Boolean,
            Some(b'n') => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn as_object(&self) -> Option<Object<'a>> {
        self.text.starts_with('{').then(|| Object::new(self))
    }

    fn as_array(&self) -> Option<List<'a>> {
        self.text.starts_with('[').then_some(List(*self))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let inside = self.text.strip_prefix('"')?.strip_suffix('"')?;
        if inside.contains('\\') { serde_json::from_str(self.text).ok().map(Cow::Owned) } else { Some(inside.into()) }
    }

    fn as_number(&self) -> Option<Number> {
        if self.json_type() == JsonType::Number { self.text.parse().ok() } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        self.text.parse().ok()
    }

    fn is_null(&self) -> bool {
        self.text == "null"
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::Null => self.is_null(),
            Value::Bool(flag) => self.as_boolean() == Some(*flag),
            Value::Number(_) => self.as_number().is_some_and(|number| json::cmp::equal(&number.into(), expected)),
            Value::String(string) => self.as_string().is_some_and(|found| found == *string),
            Value::Array(items) => self.as_array().is_some_and(|list| {
                list.len() == items.len() && list.elements().zip(items).all(|(found, item)| found.equals_value(item))
            }),
            Value::Object(members) => self.as_object().is_some_and(|object| {
                let has = |(name, value)| object.get(name).is_some_and(|found| found.equals_value(value));
                object.len() == members.len() && members.iter().all(has)
            }),
        }
    }

    /// Only errors call this. A long value is replaced by a string that is too long to be shown.
    fn to_value(&self) -> Cow<'a, Value> {
        self.quotes.0.update(|count| count + 1);
        if self.text.len() > LONGEST_QUOTED {
            return Cow::Owned(".".repeat(LONGEST_QUOTED).into());
        }
        let mut value: Value = serde_json::from_str(self.text).unwrap_or_default();
        value.sort_all_objects();
        Cow::Owned(value)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.text.as_ptr().addr()))
    }
}

pub struct List<'a>(Node<'a>);

impl<'a> json::Array<'a, Borrowed> for List<'a> {
    type Node = Node<'a>;
    type ElementsIter = Children<'a>;

    fn len(&self) -> usize {
        self.elements().count()
    }

    fn elements(&self) -> Children<'a> {
        self.0.children()
    }

    fn is_unique(&self) -> bool {
        let mut hashes = HashSet::new();
        for (index, item) in self.elements().enumerate() {
            let item = item.canonical();
            let mut hasher = DefaultHasher::new();
            item.hash(&mut hasher);
            let is_new = hashes.insert(hasher.finish());
            if !is_new && self.elements().take(index).any(|earlier| earlier.canonical() == item) {
                return false;
            }
        }
        true
    }
}

/// As in a `Value`, the members are sorted by name, and the last of one name counts.
pub struct Object<'a> {
    members: Rc<Vec<(Cow<'a, str>, &'a str)>>,
    quotes: &'a Quotes,
}

impl<'a> Object<'a> {
    fn new(node: &Node<'a>) -> Object<'a> {
        let mut members = Vec::new();
        let mut children = node.children();
        while let Some((name, value)) = children.next().zip(children.next()) {
            members.push((name.as_string().unwrap_or_default(), value.text));
        }
        // Of two members with one name, the later in the text comes first, and so is kept.
        members.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.as_ptr().cmp(&a.1.as_ptr())));
        members.dedup_by(|a, b| a.0 == b.0);
        Object { members: members.into(), quotes: node.quotes }
    }
}

impl<'a> json::Object<'a, Borrowed> for Object<'a> {
    type Node = Node<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Box<dyn Iterator<Item = (Cow<'a, str>, Node<'a>)> + 'a>;

    fn len(&self) -> usize {
        self.members.len()
    }

    fn get(&self, key: &String) -> Option<Node<'a>> {
        let index = self.members.binary_search_by(|(name, _)| name.as_ref().cmp(key)).ok()?;
        Some(Node { text: self.members[index].1, quotes: self.quotes })
    }

    fn members(&self) -> Self::MembersIter {
        let members = self.members.clone();
        let quotes = self.quotes;
        let indices = (0..members.len()).take_while(|_| !quotes.are_spent());
        Box::new(indices.map(move |index| (members[index].0.clone(), Node { text: members[index].1, quotes })))
    }
}
