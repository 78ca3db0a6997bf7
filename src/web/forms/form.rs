//! A form and its fields.

use std::fmt::Debug;

use crate::model::error::{Error, Result};
use crate::ops::review::fingerprint;
use crate::web::site::{Call, Fields};

pub struct Form {
    /// Below the root.
    pub address: String,
    /// Tells it from others with that address. What is typed in it is kept under both, and the script closes a form
    /// whose subject has changed.
    pub subject: String,
    /// A digest of all that it assumes.
    pub state: String,
    pub label: String,
    pub manner: Manner,
    /// The key that sends it, or opens it if it needs a text.
    pub shortcut: Option<char>,
    /// The question that it answers, or what it will do.
    pub prompt: String,
    pub fields: Vec<Field>,
    /// Those that are seldom needed, behind "More options".
    pub folded_fields: Vec<Field>,
    /// One for each variable that the run had, and the server has not as it was.
    pub variables: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// The run waits for it.
    Awaited,
    /// A button, and nothing else.
    Direct,
    /// A button that opens it, so it asks first.
    Folded,
    /// The same, for what cannot be taken back.
    Destructive,
}

pub struct Field {
    pub name: String,
    pub label: String,
    pub kind: Kind,
    pub value: String,
    pub is_required: bool,
}

pub enum Kind {
    Hidden,
    Line,
    /// A line that is neither shown nor kept as a draft.
    Secret,
    Text,
    Tick,
    /// Each value, with its label.
    Choice(Vec<(String, String)>),
}

pub fn field(kind: Kind, name: &str, label: &str) -> Field {
    Field { name: name.into(), label: label.into(), kind, value: String::new(), is_required: false }
}

pub fn hidden(name: &str, value: impl ToString) -> Field {
    Field { value: value.to_string(), ..field(Kind::Hidden, name, "") }
}

pub fn message(label: &str) -> Field {
    Field { is_required: true, ..field(Kind::Text, "text", label) }
}

impl Form {
    /// Its label in lower case is the last part of its address.
    pub fn new(owner: &str, label: &str, manner: Manner, prompt: &str) -> Form {
        Form {
            address: format!("{owner}/{}", label.to_lowercase().replace(' ', "-")),
            subject: String::new(),
            state: fingerprint(&()),
            label: label.into(),
            manner,
            shortcut: None,
            prompt: prompt.into(),
            fields: Vec::new(),
            folded_fields: Vec::new(),
            variables: Vec::new(),
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.address, self.subject)
    }

    pub fn with(mut self, fields: impl IntoIterator<Item = Field>) -> Form {
        self.fields.extend(fields);
        self
    }

    /// Without changing its address.
    pub fn labelled(self, label: impl Into<String>) -> Form {
        Form { label: label.into(), ..self }
    }

    /// It is refused once `what` has changed. The script brings it up to date, and leaves it open.
    pub fn assuming(self, what: &impl Debug) -> Form {
        Form { state: fingerprint(&(&self.state, what)), ..self }
    }

    /// The same, but it is another form once `what` has changed, so nothing that was typed or opened carries over.
    pub fn about(self, what: &impl Debug) -> Form {
        Form { subject: fingerprint(what), ..self.assuming(what) }
    }

    /// With the values that it was once sent with.
    pub fn filled_in(mut self, sent: &Fields) -> Form {
        for field in self.fields.iter_mut().chain(&mut self.folded_fields) {
            field.value = sent.get(&field.name).cloned().unwrap_or_default();
        }
        self
    }
}

/// For an action that reads the state again, since the command line may have changed that after its form was checked.
pub fn require_one_of(call: &Call, offered: &[Form]) -> Result<()> {
    if offered.iter().any(|form| Some(form.state.as_str()) == call.get("form-state")) {
        return Ok(());
    }
    Err(Error::new("nothing was done, since the run has moved on just now").hint("look at it again"))
}
