//! What a person is told when a command cannot do its job.

use std::{fmt, io};

use super::Millis;
use super::class::Class;
use super::hint::{CommandLine, Face, Hint};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause, for a person. Code decides from the kind, and never from this.
    pub message: String,
    pub hint: Option<Hint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// What was asked for cannot be done, for a reason that no caller has to tell from others.
    Refused,
    /// The target of a run names no chain, agent or runtime.
    UnknownTarget,
    /// A commit that was to be pushed has failed a check.
    CheckFailed,
    /// GitHub, or a git remote, did not do what it was asked. A rate limit says when it ends.
    Forge { class: Class, until: Option<Millis> },
    /// A call to the system or a helper such as git has failed.
    Io(io::ErrorKind),
}

impl Error {
    pub fn new(message: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Refused, message)
    }

    pub fn of_kind(kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error { kind, message: message.to_string(), hint: None }
    }

    pub fn of_forge(class: Class, message: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Forge { class, until: None }, message)
    }

    /// Plain advice is text. One that names a command or an option is made with [`hint!`](super::hint::hint).
    pub fn hint(self, hint: impl Into<Hint>) -> Error {
        Error { hint: Some(hint.into()), ..self }
    }

    /// Gives it this hint unless it has one.
    pub fn or_hint(self, hint: impl Into<Hint>) -> Error {
        if self.hint.is_some() { self } else { self.hint(hint) }
    }

    /// The cause and the hint on one line, in the words of `face`.
    pub fn word(&self, face: &dyn Face) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {}", self.message, hint.word(face)),
            None => self.message.clone(),
        }
    }

    /// The reader went away, which is nothing to report.
    pub fn is_closed_pipe(&self) -> bool {
        self.kind == ErrorKind::Io(io::ErrorKind::BrokenPipe)
    }

    /// A helper such as git was killed, so the same call may well succeed.
    pub fn is_interruption(&self) -> bool {
        self.kind == ErrorKind::Io(io::ErrorKind::Interrupted)
    }

    /// Says where the fault lies, such as `chain.yaml:7`.
    pub fn within(self, place: impl fmt::Display) -> Error {
        Error { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.word(&CommandLine))
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Error {
        let error = Error::of_kind(ErrorKind::Io(cause.kind()), &cause);
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error.hint("free some space, then try again"),
            _ => error,
        }
    }
}

/// Words and other tools' keys that lie close to one of cohort's names, and mean something else.
const OTHER_WORDS: &str = "approved approver approves verity verily untie util pools fools cools stools toils \
    readily emissions disable disables disablers filetimeout idletimeoutms precious \
    ask bask cask mask tack talk tank tusk stem iter";

/// The known name that `word` is all but certain to be meant as. Letter case, `_` and `-` do not
/// count. A name of up to three letters may have two swapped, one of up to seven may have one slip
/// of the fingers, and a longer one two.
pub fn near_miss<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let word = letters(word);
    let mut best: Option<(usize, &str)> = None;
    for name in known {
        let right = letters(name);
        if word.len().abs_diff(right.len()) > 2 {
            continue;
        }
        let slips = strsim::osa_distance(&word, &right);
        let is_near = match right.chars().count() {
            0..=3 => slips == 0 || slips == 1 && word.len() == right.len() && right.chars().all(|c| word.contains(c)),
            4..=7 => slips <= 1,
            _ => slips <= 2,
        };
        if is_near && best.is_none_or(|(fewest, _)| slips < fewest) {
            best = Some((slips, name));
        }
    }
    let (slips, name) = best?;
    let is_other_word = slips > 0 && OTHER_WORDS.split(' ').any(|other| other == word);
    if is_other_word { None } else { Some(name) }
}

/// For a hint, where a guess costs nothing: the known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// A hint for an unknown `word`: the nearest known one, or else all of them.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "there are none".into(),
        None => format!("the known ones are {}", known[..known.len().min(40)].join(", ")),
    }
}
