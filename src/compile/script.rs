//! Reads just enough of a shell script to tell whether a failure in it could go unnoticed.

use std::iter::Peekable;
use std::str::Chars;

/// Whether a command before the last could fail without failing the script.
pub fn hides_failures(script: &str) -> bool {
    let commands = commands(script);
    let Some((_, earlier)) = commands.split_last() else { return false };
    for words in earlier {
        if words.first().is_some_and(|word| word == "set") {
            if stops_on_error(words) {
                return false;
            }
        } else if !words.iter().any(|word| word == "exit") {
            return true;
        }
    }
    false
}

fn stops_on_error(set: &[String]) -> bool {
    let has_flag = set.iter().any(|word| word.starts_with('-') && word.contains('e'));
    has_flag || set.windows(2).any(|pair| pair[0].starts_with('-') && pair[1] == "errexit")
}

/// The words of each outermost command. A pipeline, an `&&` list, or an `if` or a loop is one command.
fn commands(script: &str) -> Vec<Vec<String>> {
    let mut reader = Reader::default();
    let mut chars = script.chars().peekable();
    while let Some(next) = chars.next() {
        reader.read(next, &mut chars);
    }
    reader.end_word();
    reader.end_command();
    reader.commands
}

#[derive(Default)]
struct Reader {
    commands: Vec<Vec<String>>,
    words: Vec<String>,
    word: String,
    /// The word that will close each construct that is open.
    open: Vec<&'static str>,
    /// The next word is an argument, and so not a keyword.
    in_arguments: bool,
    /// The next word ends a here-document.
    awaits_delimiter: bool,
    delimiters: Vec<String>,
}

impl Reader {
    fn read(&mut self, next: char, rest: &mut Peekable<Chars>) {
        match next {
            '\\' => self.word.extend(rest.next().filter(|&escaped| escaped != '\n')),
            '\'' | '"' | '`' => self.quoted(next, rest),
            '#' if self.word.is_empty() => while rest.next_if(|&c| c != '\n').is_some() {},
            ' ' | '\t' => self.end_word(),
            '<' if rest.next_if_eq(&'<').is_some() => {
                self.end_word();
                self.awaits_delimiter = rest.next_if_eq(&'<').is_none();
                rest.next_if_eq(&'-');
            }
            '|' => self.operator("|"),
            '&' if rest.next_if_eq(&'&').is_some() => self.operator("&&"),
            '(' => {
                self.operator("(");
                self.open.push(")");
            }
            ')' => {
                self.operator(")");
                // The one that ends a pattern of `case` closes nothing.
                self.open.pop_if(|closer| *closer == ")");
            }
            ';' | '\n' => {
                self.end_word();
                self.in_arguments = false;
                if next == '\n' {
                    self.skip_here_documents(rest);
                }
                let goes_on = self.words.last().is_some_and(|word| word == "|" || word == "&&");
                if self.open.is_empty() && !goes_on {
                    self.end_command();
                }
            }
            other => self.word.push(other),
        }
    }

    /// The opening quote is kept, so that the word is no keyword.
    fn quoted(&mut self, quote: char, rest: &mut Peekable<Chars>) {
        self.word.push(quote);
        while let Some(next) = rest.next().filter(|&next| next != quote) {
            self.word.push(next);
            if next == '\\' && quote != '\'' {
                self.word.extend(rest.next());
            }
        }
    }

    fn operator(&mut self, operator: &str) {
        self.end_word();
        self.words.push(operator.into());
        self.in_arguments = false;
    }

    fn skip_here_documents(&mut self, rest: &mut Peekable<Chars>) {
        for delimiter in std::mem::take(&mut self.delimiters) {
            while rest.peek().is_some() {
                let line: String = rest.by_ref().take_while(|&c| c != '\n').collect();
                if line.trim() == delimiter {
                    break;
                }
            }
        }
    }

    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.word);
        if word.is_empty() {
            return;
        }
        if std::mem::take(&mut self.awaits_delimiter) {
            self.delimiters.push(word.replace(['\'', '"'], ""));
        } else if !self.in_arguments {
            match word.as_str() {
                "if" => self.open.push("fi"),
                "for" | "while" | "until" => self.open.push("done"),
                "case" => self.open.push("esac"),
                "{" => self.open.push("}"),
                "then" | "elif" | "else" | "do" | "!" => {}
                other => self.in_arguments = self.open.pop_if(|closer| *closer == other).is_none(),
            }
        }
        self.words.push(word);
    }

    fn end_command(&mut self) {
        if !self.words.is_empty() {
            self.commands.push(std::mem::take(&mut self.words));
        }
    }
}
