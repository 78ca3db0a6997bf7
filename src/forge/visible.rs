//! Takes out of other people's text what a reader on GitHub does not see, and an agent would.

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

/// Also leaves out HTML comments, and the link definitions that people use as comments. In code, both are seen.
pub fn markdown(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let parser = Parser::new_ext(&text, Options::ENABLE_TABLES);
    let mut hidden: Vec<(Range<usize>, String)> =
        parser.reference_definitions().iter().map(|(_, link)| (link.span.clone(), link.dest.to_string())).collect();
    let mut links = Vec::new();
    let mut comments = Vec::new();
    for (event, range) in parser.into_offset_iter() {
        match event {
            Event::Start(Tag::Link { dest_url, .. }) => links.push(dest_url.to_string()),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => comments.extend(comments_within(&text, range)),
            _ => {}
        }
    }
    hidden.retain(|(_, address)| !links.contains(address));
    comments.extend(hidden.into_iter().map(|(range, _)| range));
    comments.sort_by_key(|range| range.start);
    let mut shown = String::new();
    let mut place = 0;
    for range in comments {
        shown.push_str(&text[place..range.start.max(place)]);
        place = range.end.max(place);
    }
    shown.push_str(&text[place..]);
    plain(shown.trim())
}

/// Those that begin in the HTML at `range`. One that is never closed hides all the rest.
fn comments_within(text: &str, range: Range<usize>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut place = range.start;
    while let Some(offset) = text.get(place..range.end).and_then(|html| html.find("<!--")) {
        let start = place + offset;
        place = text[start + 2..].find("-->").map_or(text.len(), |length| start + 2 + length + 3);
        found.push(start..place);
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
            ("[a]\n\n[a]: http://b", "[a]\n\n[a]: http://b"),
            ("`<!-- a -->`\n```suggestion\n<!-- b -->\n```", "`<!-- a -->`\n```suggestion\n<!-- b -->\n```"),
        ];
        for (written, shown) in table {
            assert_eq!(markdown(written), shown);
        }
    }
}
