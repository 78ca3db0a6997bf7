//! Makes other people's text fit for a status or a terminal.

pub use super::secrets::Secrets;

/// The start of `text`, at most `chars` long, with an ellipsis where it was cut.
pub fn clip(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some(_) => text.chars().take(chars.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// `text` without the blank lines around it. Its first line keeps its indent.
pub fn trim_lines(text: &str) -> &str {
    let blank = &text[..text.len() - text.trim_start().len()];
    text[blank.rfind('\n').map_or(0, |last| last + 1)..].trim_end()
}

/// `text` on one line, at most `chars` long.
pub fn gist(text: &str, chars: usize) -> String {
    let start = clip(text.trim_start(), chars.saturating_mul(8));
    clip(&start.split_whitespace().collect::<Vec<_>>().join(" "), chars)
}

/// A [`gist`] that is not cut within a word, for a text whose secrets can be hidden only afterwards.
pub fn whole_words(text: &str, chars: usize) -> String {
    let gist = gist(text, chars);
    let Some(start) = gist.strip_suffix('…') else { return gist };
    format!("{}…", start.trim_end_matches(|c| c != ' '))
}

/// As [`whole_words`], with the lines and the spaces as they are.
pub fn whole_words_of_lines(text: &str, chars: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(chars) else { return text.to_owned() };
    format!("{}…", text[..end].trim_end_matches(|c: char| !c.is_whitespace()))
}

/// The first few of `paths`, as part of a sentence.
pub fn paths(paths: &[std::path::PathBuf]) -> String {
    let named: Vec<String> = paths.iter().take(5).map(|path| clip(&path.to_string_lossy(), 200)).collect();
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `text` with nothing that a terminal would obey. Colour codes go; line feeds and tabs stay; any
/// other control character is shown as a picture of itself.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let colour =
            rest.strip_prefix("\x1b[").map(|code| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        if let Some(after) = colour.and_then(|end| end.strip_prefix('m')) {
            rest = after;
            continue;
        }
        rest = &rest[next.len_utf8()..];
        match next {
            '\n' | '\t' => out.push(next),
            '\r' if rest.starts_with('\n') => {}
            '\0'..='\x1f' => out.extend(char::from_u32(0x2400 + next as u32)),
            '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => out.push('\u{fffd}'),
            _ => out.push(next),
        }
    }
    out
}

impl Secrets {
    /// A [`clip`] of `text` with no secret in it.
    pub fn clip(&self, text: &str, chars: usize) -> String {
        let end = text.char_indices().nth(chars.saturating_add(self.longest())).map_or(text.len(), |(at, _)| at);
        let searched = &text.as_bytes()[..text.len().min(end + self.longest())];
        let more = if end < text.len() { "…" } else { "" };
        clip(&(self.hide_part(searched, 0..end) + more), chars)
    }

    /// A [`gist`] of `text` with no secret in it.
    pub fn gist(&self, text: &str, chars: usize) -> String {
        gist(&self.clip(text.trim_start(), chars.saturating_mul(8)), chars)
    }
}

/// `text` as a block of code in Markdown, which nothing in it can end. There an `@name` notifies nobody, and a
/// `fixes #1` closes nothing.
pub fn fenced(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// The start of a commit's id, as people are shown it.
pub fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminals_get_nothing_to_obey() {
        assert_eq!(printable("\x1b[1;31mred\x1b[0m\r\n\x1b]0;title\x07\u{9b}2J\rx"), "red\n␛]0;title␇\u{fffd}2J␍x");
    }

    #[test]
    fn a_secret_is_hidden_before_it_could_be_cut_in_half() {
        let secrets = Secrets::among([("API_KEY", "sk-123456789"), ("HOME", "/home/user")]);
        assert_eq!(secrets.gist("/home/user  sk-123456789", 20), "/home/user [hidden]");
    }
}
