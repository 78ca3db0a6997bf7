//! Reads words, with their quotes and expansions, and passes over blanks, comments and here-documents.

use super::Refusal;
use super::parse::{HereDocument, Parser};
use super::syntax::{List, Substitution, Word};

const ENDS_WORD: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>'];

impl<'a> Parser<'a> {
    /// The text up to the next blank or operator. It is a reserved word only if it has no quotes.
    pub(super) fn next_word(&self) -> &'a str {
        self.rest().split(ENDS_WORD).next().unwrap_or_default()
    }

    pub(super) fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    pub(super) fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            for HereDocument { delimiter, strips_tabs } in std::mem::take(&mut self.documents) {
                for line in self.rest().split_inclusive('\n') {
                    self.at += line.len();
                    let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
                    if line.trim_end_matches('\n') == delimiter {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    /// `None` if an operator or the end is next.
    pub(super) fn word(&mut self) -> Result<Option<Word<'a>>, Refusal> {
        self.skip_blanks();
        let start = self.at;
        let mut word = Word::default();
        while !self.rest().is_empty() && !self.rest().starts_with(ENDS_WORD) {
            self.piece(&mut word, false)?;
        }
        Ok((self.at > start).then(|| Word { span: start..self.at, text: &self.source[start..self.at], ..word }))
    }

    /// Takes a character, or the quotation or expansion that it opens. `is_quoted` is within double quotes.
    fn piece(&mut self, word: &mut Word<'a>, is_quoted: bool) -> Result<(), Refusal> {
        word.reads_status |= self.rest().starts_with("$?") || self.rest().starts_with("${?");
        let start = self.at;
        if self.eat("$((") {
            self.arithmetic(word)?;
        } else if self.eat("$(") {
            let list = self.nested(Parser::list)?;
            self.expect_parenthesis()?;
            word.substitutions.push(Substitution { span: start..self.at, list, is_optional: false });
        } else if self.eat("${") {
            let before = word.substitutions.len();
            self.pieces_until("}", word, is_quoted)?;
            word.substitutions[before..].iter_mut().for_each(|inner| inner.is_optional = true);
        } else if self.eat("\"") {
            self.pieces_until("\"", word, true)?;
        } else if !is_quoted && self.eat("'") {
            self.at += self.rest().find('\'').unwrap_or(self.rest().len());
            self.close("'")?;
        } else if self.eat("`") {
            let list = self.backquoted()?;
            word.substitutions.push(Substitution { span: start..self.at, list, is_optional: false });
        } else {
            self.character();
        }
        Ok(())
    }

    /// Takes what follows an opening backquote.
    fn backquoted(&mut self) -> Result<List<'a>, Refusal> {
        let whole = self.source;
        let end = self.rest().find(['`', '\\']).map_or(whole.len(), |length| self.at + length);
        if whole[end..].starts_with('\\') {
            let problem = "a backslash between backquotes hides which commands are there".into();
            return Err(Refusal { at: end, problem, advice: "write $(…) in place of the backquotes".into() });
        }
        self.source = &whole[..end];
        let list = self.nested(Parser::list)?;
        if !self.rest().is_empty() {
            return Err(self.unexpected());
        }
        self.source = whole;
        self.close("`").map(|()| list)
    }

    /// Takes one character, with the backslash that escapes it.
    fn character(&mut self) {
        self.eat("\\");
        self.at += self.rest().chars().next().map_or(0, char::len_utf8);
    }

    fn pieces_until(&mut self, closer: &str, word: &mut Word<'a>, is_quoted: bool) -> Result<(), Refusal> {
        while !self.rest().is_empty() && !self.rest().starts_with(closer) {
            self.nested(|parser| parser.piece(word, is_quoted))?;
        }
        self.close(closer)
    }

    fn arithmetic(&mut self, word: &mut Word<'a>) -> Result<(), Refusal> {
        let mut open = 2;
        while open > 0 {
            if self.rest().is_empty() {
                return Err(self.missing("`))`"));
            } else if self.eat("(") {
                open += 1;
            } else if self.eat(")") {
                open -= 1;
            } else {
                self.nested(|parser| parser.piece(word, true))?;
            }
        }
        Ok(())
    }

    fn close(&mut self, closer: &str) -> Result<(), Refusal> {
        if self.eat(closer) { Ok(()) } else { Err(self.missing(&format!("a closing {closer}"))) }
    }
}
