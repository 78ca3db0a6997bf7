//! Takes out of other people's text what a reader on GitHub does not see, and an agent would.

use std::collections::BTreeSet;
use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag};

use crate::model::text;

/// The characters that Unicode calls default ignorable, which include its tags and its marks of direction.
fn is_invisible(character: char) -> bool {
    matches!(u32::from(character),
        0xAD | 0x34F | 0x61C | 0x115F..=0x1160 | 0x17B4..=0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F | 0x202A..=0x202E
        | 0x2060..=0x206F | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFB | 0x1BCA0..=0x1BCA3
        | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF)
}

pub fn plain(text: &str) -> String {
    text::printable(&text.replace(is_invisible, ""))
}

/// How the kinds of HTML that no browser shows begin and end. The first that fits counts.
const UNSEEN_HTML: [(&str, &str); 4] = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<!", ">"), ("<?", ">")];

/// Also leaves out HTML comments, footnotes that nothing refers to, and link definitions, which people use as comments.
/// In code, all are seen. The definitions that are in use come back at the end, with only their addresses.
pub fn markdown(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut hidden = Vec::new();
    let mut is_content = vec![false; text.len()];
    let mut definitions = BTreeSet::new();
    let mut footnotes = Vec::new();
    let mut referred_to = BTreeSet::new();
    for (event, range) in Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES).into_offset_iter()
    {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::List(_) | Tag::Item) | Event::End(_) => continue,
            Event::Start(Tag::FootnoteDefinition(label)) => {
                footnotes.push((label.to_lowercase(), range));
                continue;
            }
            Event::FootnoteReference(label) => _ = referred_to.insert(label.to_lowercase()),
            Event::Start(Tag::Link { id, dest_url, .. } | Tag::Image { id, dest_url, .. }) if !id.is_empty() => {
                definitions.insert(format!("\n[{id}]: {dest_url}"));
            }
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => hidden.extend(unseen_within(&text, range.clone())),
            _ => {}
        }
        is_content[range].fill(true);
    }
    hidden.extend(footnotes.into_iter().filter(|(label, _)| !referred_to.contains(label)).map(|(_, range)| range));
    // The parser tells of only the first definition of each label, so they are found as the lines that it passes over.
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let range = start..start + line.len();
        start = range.end;
        if !line.trim().is_empty() && !is_content[range.clone()].contains(&true) {
            hidden.push(range);
        }
    }
    let shown = without(&text, hidden);
    plain(format!("{}\n{}", shown.trim(), String::from_iter(definitions)).trim())
}

fn without(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut rest = String::new();
    let mut place = 0;
    for range in ranges {
        rest.push_str(&text[place..range.start.max(place)]);
        place = range.end.max(place);
    }
    rest + &text[place..]
}

/// What begins in the HTML at `range` and is not shown. If it is never closed, it hides all the rest.
fn unseen_within(text: &str, range: Range<usize>) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for start in text[range.clone()].match_indices('<').map(|(offset, _)| range.start + offset) {
        if found.last().is_none_or(|last| last.end <= start)
            && let Some((_, close)) = UNSEEN_HTML.iter().find(|(open, _)| text[start..].starts_with(open))
        {
            let end = text[start + 2..].find(close).map_or(text.len(), |length| start + 2 + length + close.len());
            found.push(start..end);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reader_sees_is_kept() {
        let table = [
            ("a <!-- x --> b\r\n\r\n<!--\r\nx\r\n\r\ny\r\n-->\r\nc", "a  b\n\n\nc"),
            ("a\u{200b}b\u{202e}c\u{e0041}\u{feff}", "abc"),
            ("a\n\n<!-- x\n\ny", "a"),
            ("<div><!-- x -->a<!-- y --></div>", "<div>a</div>"),
            ("a\n\n[//]: # (x)\n", "a"),
            ("a\n\n[//]: # (x)\n[//]: #\n  (y\nz)\n> [//]: # (x)\n\nb", "a\n\n\nb"),
            ("[a] [b](#)\n\n[a]: c 'x'\n[y]: # (x)", "[a] [b](#)\n\n[a]: c"),
            ("a[^1]\n\n[^1]: b c\n\n[^2]: x y", "a[^1]\n\n[^1]: b c"),
            ("a<?x?>b<!X y>c<![CDATA[x]]>", "abc"),
            ("[a]\n\n[a]: http://b", "[a]\n\n[a]: http://b"),
            ("`<!-- a -->`\n```suggestion\n<!-- b -->\n```", "`<!-- a -->`\n```suggestion\n<!-- b -->\n```"),
        ];
        for (written, shown) in table {
            assert_eq!(markdown(written), shown);
        }
    }
}
