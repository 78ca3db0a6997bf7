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

/// Whether what follows a `$` is a command in parentheses, and not a sum.
fn starts_command(rest: &Peekable<Chars>) -> bool {
    let mut ahead = rest.clone();
    ahead.next() == Some('(') && ahead.next() != Some('(')
}

/// What stands in `Reader::open` for a `$(`, and for one within double quotes.
const SUBSTITUTION: &str = "$)";
const QUOTED_SUBSTITUTION: &str = "\"$)";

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
            '\\' => {
                // The backslash is kept, so that the word is no keyword.
                if let Some(escaped) = rest.next().filter(|&escaped| escaped != '\n') {
                    self.word.extend([next, escaped]);
                }
            }
            '\'' | '"' | '`' => self.quoted(next, rest),
            '$' if rest.next_if_eq(&'{').is_some() => self.expansion(['{', '}'], 1, rest),
            '$' if rest.next_if_eq(&'(').is_some() => {
                if rest.next_if_eq(&'(').is_some() {
                    self.expansion(['(', ')'], 2, rest);
                } else {
                    self.operator("(");
                    self.open.push(SUBSTITUTION);
                }
            }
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
                match self.open.pop_if(|closer| closer.ends_with(')')) {
                    // The word that it was a part of goes on.
                    Some(SUBSTITUTION) => self.word.push('$'),
                    Some(QUOTED_SUBSTITUTION) => self.quoted('"', rest),
                    _ => {}
                }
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
            } else if next == '$' && quote == '"' && starts_command(rest) {
                rest.next();
                self.operator("(");
                self.open.push(QUOTED_SUBSTITUTION);
                return;
            }
        }
    }

    /// Passes over the rest of a `${name}` or a `$((sum))`, which holds no commands.
    fn expansion(&mut self, [opening, closing]: [char; 2], mut depth: usize, rest: &mut Peekable<Chars>) {
        self.word.push('$');
        while depth > 0
            && let Some(next) = rest.next()
        {
            self.word.push(next);
            if next == opening {
                depth += 1;
            } else if next == closing {
                depth -= 1;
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
            self.delimiters.push(word.replace(['\'', '"', '\\'], ""));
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// What a shell takes for one outermost command.
    fn command() -> impl Strategy<Value = String> {
        let simple = select(vec![
            "make test",
            "echo if done } fi",
            "echo 'a; b' \"c\\\"\n\" `d; e`",
            "echo a\\;b \\\n c",
            "echo a#b ${#c} $#",
            "echo $(a; b)",
            "echo $(a) if",
            "echo $(a)#b",
            "echo $((1 << 2))",
            "echo \"$(echo \"a; b\")\"",
            "echo ${a:-b;c}",
            "make 2>&1",
            "echo \"$((1 << 2)) $(a)#; b\"",
            "{ cat <<\\END\n'\nEND\n}",
            "\\if a",
            "{ cat <<-'END'\na; 'b\n\tEND\n}",
        ]);
        simple.prop_map(str::to_owned).prop_recursive(3, 8, 2, |inner| {
            let shapes = select(vec![
                "@ && %",
                "@ ||\n%",
                "@ | # why; not\n%",
                "( @; % )",
                "{ @\n%; }",
                "if @; then %; fi",
                "while @\ndo %\ndone",
                "for a in if b; do @; %; done",
                "case a in\nb) @;;\n(c) %;;\nesac",
            ]);
            (shapes, inner.clone(), inner).prop_map(|(shape, one, other)| shape.replace('@', &one).replace('%', &other))
        })
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn only_a_second_command_hides_a_failure(parts in prop::collection::vec(command(), 1..3), gap in "; |\n| # it's\n\n") {
            let script = parts.join(&gap);
            prop_assert_eq!(commands(&script).len(), parts.len(), "{}", script);
            prop_assert_eq!(hides_failures(&script), parts.len() > 1);
        }

        #[test]
        fn nothing_is_hidden_after_set_e(noise in r#"([-\\'"`#<|&(){};$ \né]|if|fi|case|set|a){0,20}"#) {
            let script = format!("set -e\n{noise}");
            prop_assert!(!hides_failures(&script));
        }
    }
}
