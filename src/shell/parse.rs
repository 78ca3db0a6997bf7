//! The grammar of the POSIX shell. `words.rs` reads what lies between its operators.

use std::collections::BTreeSet;

use super::Refusal;
use super::syntax::{Call, Command, Kind, List, Operator, Pipeline, Script, Statement, Word};

/// How deeply constructs may nest, so that no line can exhaust the stack.
const DEEPEST: usize = 50;
const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Longest first.
const REDIRECTIONS: [&str; 9] = ["<<-", "<<", ">>", "<&", ">&", "<>", ">|", "<", ">"];
const NOT_POSIX: &str = "it is run by /bin/sh; for bash's own syntax, write bash -eo pipefail -c '…'";

pub struct Parser<'a> {
    pub(super) source: &'a str,
    pub(super) at: usize,
    depth: usize,
    /// The here-documents whose text begins on the next line.
    pub(super) documents: Vec<HereDocument>,
    calls: Vec<Call<'a>>,
    descriptors: BTreeSet<char>,
}

pub struct HereDocument {
    pub delimiter: String,
    pub strips_tabs: bool,
}

pub fn script(source: &str) -> Result<Script<'_>, Refusal> {
    let mut parser =
        Parser { source, at: 0, depth: 0, documents: Vec::new(), calls: Vec::new(), descriptors: BTreeSet::new() };
    let list = parser.list()?;
    if !parser.rest().is_empty() {
        return Err(parser.unexpected());
    }
    Ok(Script { list, calls: parser.calls, descriptors: parser.descriptors })
}

impl<'a> Parser<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text);
        if is_next {
            self.at += text.len();
        }
        is_next
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        if self.depth == DEEPEST {
            let advice = "put it in a script, and name that".into();
            return Err(Refusal { at: self.at, problem: "it is nested too deeply".into(), advice });
        }
        self.depth += 1;
        let found = read(self);
        self.depth -= 1;
        found
    }

    pub(super) fn missing(&self, what: &str) -> Refusal {
        if self.rest().is_empty() {
            let problem = format!("it ends where the shell expects {what}");
            Refusal { at: self.source.trim_end().len(), problem, advice: "complete the command".into() }
        } else {
            self.unexpected()
        }
    }

    pub(super) fn unexpected(&self) -> Refusal {
        let token = match (self.next_word(), self.rest().chars().next()) {
            ("", Some('\n') | None) => "the line's end".into(),
            ("", Some(operator)) => format!("`{operator}`"),
            (word, _) => format!("`{}`", crate::model::text::clip(word, 40)),
        };
        Refusal { at: self.at, problem: format!("the shell does not expect {token} there"), advice: NOT_POSIX.into() }
    }

    /// Takes a reserved word.
    fn eat_word(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.next_word() == word && self.eat(word)
    }

    fn expect_word(&mut self, word: &str) -> Result<(), Refusal> {
        if self.eat_word(word) { Ok(()) } else { Err(self.missing(&format!("`{word}`"))) }
    }

    pub(super) fn expect_parenthesis(&mut self) -> Result<(), Refusal> {
        self.skip_blanks();
        if self.eat(")") { Ok(()) } else { Err(self.missing("`)`")) }
    }

    pub(super) fn list(&mut self) -> Result<List<'a>, Refusal> {
        let mut list = Vec::new();
        loop {
            self.skip_lines();
            let rest = self.rest();
            let is_closed = rest.starts_with(')') || rest.starts_with(";;");
            if rest.is_empty() || is_closed || CLOSING_WORDS.contains(&self.next_word()) {
                return Ok(list);
            }
            let statement = self.statement()?;
            let is_ended = statement.is_background
                || self.rest().starts_with('\n')
                || !self.rest().starts_with(";;") && self.eat(";");
            list.push(statement);
            if !is_ended {
                return Ok(list);
            }
        }
    }

    /// A list that must have a command.
    fn body(&mut self) -> Result<List<'a>, Refusal> {
        let list = self.list()?;
        if list.is_empty() { Err(self.missing("a command")) } else { Ok(list) }
    }

    fn statement(&mut self) -> Result<Statement<'a>, Refusal> {
        let start = self.at;
        let mut pipelines = Vec::new();
        let mut operators = Vec::new();
        let mut end;
        loop {
            let pipeline = self.pipeline()?;
            end = pipeline.last_command().span.end;
            pipelines.push(pipeline);
            if self.eat("&&") {
                operators.push(Operator::And);
            } else if self.eat("||") {
                operators.push(Operator::Or);
            } else {
                break;
            }
            self.skip_lines();
        }
        if self.rest().starts_with("&>") {
            let problem = "to /bin/sh, `&>` means that the command runs in the background, unchecked".into();
            return Err(Refusal { at: self.at, problem, advice: "write `>FILE 2>&1`".into() });
        }
        let is_background = self.eat("&");
        if is_background {
            end = self.at;
        }
        Ok(Statement { span: start..end, pipelines, operators, is_background })
    }

    fn pipeline(&mut self) -> Result<Pipeline<'a>, Refusal> {
        let negation = self.eat_word("!").then(|| self.at - 1);
        let mut commands = Vec::new();
        loop {
            commands.push(self.nested(Parser::command)?);
            self.skip_blanks();
            if self.rest().starts_with("|&") {
                let problem = "/bin/sh has no `|&`".into();
                return Err(Refusal { at: self.at, problem, advice: "write `2>&1 |`".into() });
            }
            if self.rest().starts_with("||") || !self.eat("|") {
                return Ok(Pipeline { negation, commands });
            }
            self.skip_lines();
        }
    }

    fn command(&mut self) -> Result<Command<'a>, Refusal> {
        self.skip_blanks();
        let start = self.at;
        let kind = if self.eat("(") {
            let list = self.body()?;
            self.expect_parenthesis()?;
            Kind::Subshell(list)
        } else if self.eat_word("{") {
            let list = self.body()?;
            self.expect_word("}")?;
            Kind::Braces(list)
        } else if self.eat_word("if") {
            self.conditional()?
        } else if self.eat_word("case") {
            self.case()?
        } else if self.eat_word("while") || self.eat_word("until") {
            let condition = self.body()?;
            self.repeated(Vec::new(), condition)?
        } else if self.eat_word("for") {
            let items = self.items()?;
            self.repeated(items, Vec::new())?
        } else if CLOSING_WORDS.contains(&self.next_word()) {
            return Err(self.unexpected());
        } else {
            return self.simple();
        };
        let mut end = self.at;
        while self.redirection()?.is_some() {
            end = self.at;
        }
        Ok(Command { span: start..end, kind })
    }

    fn conditional(&mut self) -> Result<Kind<'a>, Refusal> {
        let mut branches = Vec::new();
        loop {
            let condition = self.body()?;
            self.expect_word("then")?;
            branches.push((condition, self.body()?));
            if !self.eat_word("elif") {
                break;
            }
        }
        if self.eat_word("else") {
            branches.push((Vec::new(), self.body()?));
        }
        self.expect_word("fi").map(|()| Kind::If(branches))
    }

    fn case(&mut self) -> Result<Kind<'a>, Refusal> {
        let subject = self.word()?.ok_or_else(|| self.missing("a word"))?;
        self.skip_lines();
        self.expect_word("in")?;
        let mut branches = Vec::new();
        loop {
            self.skip_lines();
            if self.eat_word("esac") {
                return Ok(Kind::Case { subject, branches });
            }
            self.eat("(");
            loop {
                self.word()?.ok_or_else(|| self.missing("`esac`"))?;
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect_parenthesis()?;
            branches.push(self.list()?);
            if !self.eat(";;") {
                return self.expect_word("esac").map(|()| Kind::Case { subject, branches });
            }
        }
    }

    /// What is between `for` and `do`.
    fn items(&mut self) -> Result<Vec<Word<'a>>, Refusal> {
        self.word()?.ok_or_else(|| self.missing("a name"))?;
        self.skip_lines();
        let mut items = Vec::new();
        if self.eat_word("in") {
            while let Some(item) = self.word()? {
                items.push(item);
            }
        }
        self.eat(";");
        self.skip_lines();
        Ok(items)
    }

    fn repeated(&mut self, items: Vec<Word<'a>>, condition: List<'a>) -> Result<Kind<'a>, Refusal> {
        self.expect_word("do")?;
        let body = self.body()?;
        self.expect_word("done").map(|()| Kind::Loop { items, condition, body, end: self.at })
    }

    fn simple(&mut self) -> Result<Command<'a>, Refusal> {
        let start = self.at;
        let mut end = start;
        let mut assignments = Vec::new();
        let mut words = Vec::new();
        let mut writes_file = false;
        loop {
            if let Some(operator) = self.redirection()? {
                writes_file |= [">", ">>", ">|"].contains(&operator);
            } else if let Some(word) = self.word()? {
                let is_assignment =
                    words.is_empty() && word.text.split_once('=').is_some_and(|(name, _)| is_name(name));
                if is_assignment { assignments.push(word) } else { words.push(word) }
            } else {
                break;
            }
            end = self.at;
        }
        if end == start {
            return Err(self.missing("a command"));
        }
        if let ([], [name]) = (&assignments[..], &words[..])
            && self.eat("(")
        {
            self.expect_parenthesis()?;
            self.skip_lines();
            let body = Box::new(self.nested(Parser::command)?);
            return Ok(Command { span: start..body.span.end, kind: Kind::Function { name: name.text, body } });
        }
        let command = Command { span: start..end, kind: Kind::Simple { assignments, words, writes_file } };
        self.calls.push(Call { span: start..end, words: command.words(), writes_file });
        Ok(command)
    }

    /// Takes a redirection, if one is next, and returns its operator.
    fn redirection(&mut self) -> Result<Option<&'static str>, Refusal> {
        self.skip_blanks();
        let descriptor = self.rest().chars().next().filter(char::is_ascii_digit);
        let rest = &self.rest()[usize::from(descriptor.is_some())..];
        let Some(operator) = REDIRECTIONS.into_iter().find(|operator| rest.starts_with(operator)) else {
            return Ok(None);
        };
        self.at = self.source.len() - rest.len() + operator.len();
        let target = self.word()?.ok_or_else(|| self.missing("a file"))?;
        self.descriptors.extend(descriptor);
        if operator.ends_with('&') {
            self.descriptors.extend(target.text.chars());
        } else if operator.starts_with("<<") {
            let delimiter = target.text.replace(['\'', '"', '\\'], "");
            self.documents.push(HereDocument { delimiter, strips_tabs: operator == "<<-" });
        }
        Ok(Some(operator))
    }
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}
