//! What is known of particular commands: which never end, which have an exit code that is no failure, and which
//! handle the failure of another.

use super::parse::is_name_char;
use super::syntax::{Command, Kind, Operator, Script, Statement, Substitution, Word};

/// They pass text on for as long as they are given any.
const FILTERS: [&str; 17] = [
    "awk", "base64", "cat", "cut", "dd", "egrep", "fgrep", "fold", "grep", "hexdump", "nl", "od", "paste", "sed",
    "tee", "tr", "xxd",
];
const ENDLESS_FILES: [&str; 3] = ["/dev/zero", "/dev/random", "/dev/urandom"];

/// The name of a command's program, without its folder.
pub fn program<'a>(words: &[&'a str]) -> &'a str {
    words.first().and_then(|first| first.rsplit('/').next()).unwrap_or_default()
}

fn has_option(words: &[&str], letter: char, name: &str) -> bool {
    let is_short = |word: &str| word.starts_with('-') && word[1..].chars().all(char::is_alphanumeric);
    words.iter().any(|word| word.starts_with(name) || is_short(word) && word.contains(letter))
}

/// Its exit code 1 says that nothing matched.
fn is_grep(words: &[&str]) -> bool {
    ["grep", "egrep", "fgrep", "rg"].contains(&program(words)) || words.starts_with(&["git", "grep"])
}

/// A `grep` that is run for what it prints.
pub fn selects_lines(command: &Command) -> bool {
    let words = command.words();
    is_grep(&words) && !has_option(&words, 'q', "--quiet")
}

/// A `grep` that may be run to learn whether there is a match. With `-v` it only takes noise out.
pub fn seeks_match(command: &Command) -> bool {
    let words = command.words();
    is_grep(&words) && (has_option(&words, 'q', "--quiet") || !has_option(&words, 'v', "--invert-match"))
}

pub fn is_kill(words: &[&str]) -> bool {
    ["kill", "pkill", "killall"].contains(&program(words))
}

/// Whether a script may kill a process, be that in a `trap`.
pub fn mentions_kill(source: &str) -> bool {
    source.split(|c| !is_name_char(c)).any(|word| is_kill(&[word]))
}

/// The substitutions of a command whose exit codes the shell drops, and which mean the same if they run before it.
pub fn unheeded_substitutions<'c, 'a>(command: &'c Command<'a>, source: &str) -> Vec<&'c Substitution<'a>> {
    let (assignments, words): (&[Word], &[Word]) = match &command.kind {
        Kind::Simple { assignments, words, .. } => (assignments, words),
        Kind::Case { subject, .. } => (&[], std::slice::from_ref(subject)),
        Kind::Loop { items, .. } => (&[], items),
        Kind::Braces(_) | Kind::Subshell(_) | Kind::If(_) | Kind::Function { .. } => (&[], &[]),
    };
    let all = || assignments.iter().chain(words);
    if all().any(|word| word.reads_status) {
        return Vec::new();
    }
    let mut found: Vec<&Substitution> = all().flat_map(|word| &word.substitutions).collect();
    if words.is_empty() {
        found.pop();
    }
    // In `a=1 b=$(echo $a)`, the order matters.
    let reads_assigned = |substitution: &Substitution| {
        let earlier = assignments.iter().filter(|word| word.span.end < substitution.span.start);
        let mut names = earlier.filter_map(|word| Some(word.text.split_once('=')?.0));
        names.any(|name| source[substitution.span.clone()].split(|c| !is_name_char(c)).any(|word| word == name))
    };
    found.retain(|it| !it.is_optional && !it.list.is_empty() && !reads_assigned(it));
    found
}

/// Whether a command writes until its reader leaves. `has_endless_input` is that the one before it does.
pub fn is_endless(command: &Command, source: &str, has_endless_input: bool) -> bool {
    let command = command.last();
    if let Kind::Subshell(list) = &command.kind {
        return list.last().is_some_and(|last| is_endless(last.last_command(), source, has_endless_input));
    }
    if let Kind::Loop { condition, .. } = &command.kind {
        let is_always = |only: &Statement| ["true", ":"].contains(&&source[only.span.clone()]);
        return matches!(&condition[..], [only] if is_always(only));
    }
    let words = command.words();
    let text = &source[command.span.clone()];
    let reads_for_ever = has_endless_input || ENDLESS_FILES.iter().any(|file| text.contains(file));
    let log_reader = words.iter().position(|word| ["tail", "logs", "journalctl"].contains(word));
    let follows = |options: &[&str]| has_option(options, 'f', "--follow") || options.contains(&"-F");
    ["yes", "seq"].contains(&program(&words))
        || FILTERS.contains(&program(&words)) && reads_for_ever
        || log_reader.is_some_and(|reader| follows(&words[reader..]))
}

/// The exit codes that are no failure in a command whose output goes into a pipe.
pub fn harmless_codes(command: &Command, is_endless: bool) -> String {
    let name = program(&command.words());
    let codes = [
        // SIGPIPE.
        (" 141", is_endless || name == "cat"),
        (" 124", is_endless && name == "timeout"),
        (" 1", selects_lines(command)),
    ];
    codes.into_iter().filter(|(_, is_harmless)| *is_harmless).map(|(code, _)| code).collect()
}

/// For `a && exit 1` and its like, in which `a` is a condition: `exit`, `return`, `break` or `continue`.
pub fn jump<'a>(statement: &Statement<'a>) -> Option<&'a str> {
    let name = program(&statement.last_command().last().words());
    let is_conditional = statement.operators.last() == Some(&Operator::And);
    (is_conditional && ["exit", "return", "break", "continue"].contains(&name)).then_some(name)
}

/// How a statement uses the exit code of the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusUse {
    /// It does not, or only prints it.
    None,
    /// It is kept for later.
    Kept,
    Tested,
}

pub fn status_use(statement: &Statement, script: &Script, source: &str) -> StatusUse {
    let command = statement.first_command();
    let inner = match &command.kind {
        Kind::Simple { assignments, words, writes_file } => {
            let name = program(&command.words());
            let mut readers = assignments.iter().chain(words).filter(|word| word.reads_status);
            return match readers.next().map(|word| word.text) {
                None => StatusUse::None,
                Some(_) if is_printing(name) && !writes_file => StatusUse::None,
                Some(_) if ["[", "test"].contains(&name) => StatusUse::Tested,
                Some(text) => match text.split_once('=').filter(|_| ["", "local"].contains(&name)) {
                    Some((variable, _)) if !is_used(variable, script, source) => StatusUse::None,
                    Some(_) | None => StatusUse::Kept,
                },
            };
        }
        Kind::Case { subject, .. } if subject.reads_status => return StatusUse::Tested,
        Kind::If(branches) => branches.first().and_then(|(condition, _)| condition.first()),
        Kind::Braces(list) | Kind::Subshell(list) | Kind::Loop { condition: list, .. } => list.first(),
        Kind::Case { .. } | Kind::Function { .. } => None,
    };
    inner.map_or(StatusUse::None, |inner| status_use(inner, script, source))
}

fn is_printing(program: &str) -> bool {
    ["echo", "printf"].contains(&program)
}

/// Whether anything is done with a variable besides printing it.
fn is_used(variable: &str, script: &Script, source: &str) -> bool {
    let is_printed = |at: usize| {
        script
            .calls
            .iter()
            .any(|call| call.span.contains(&at) && is_printing(program(&call.words)) && !call.writes_file)
    };
    source.match_indices(variable).any(|(at, _)| {
        let before = &source[..at];
        let after = &source[at + variable.len()..];
        let is_in_sum = before.rfind("$((") > before.rfind("))") && !before.ends_with(is_name_char);
        let is_expanded = before.ends_with('$') || before.ends_with("${") || is_in_sum;
        is_expanded && !after.starts_with(is_name_char) && !is_printed(at)
    })
}

/// Whether a `trap` names the function. Cleaning up goes on past a failure.
pub fn is_trap_handler(function: &str, script: &Script) -> bool {
    let traps = script.calls.iter().filter(|call| program(&call.words) == "trap");
    let mut actions = traps.filter_map(|call| call.words.get(1));
    actions.any(|action| action.split(|c| !is_name_char(c)).any(|name| name == function))
}
