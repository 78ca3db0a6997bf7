//! Where a Markdown text has its list items, their boxes and their headings.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::entry::MOST_ENTRIES;
use super::text::{BOM, one_line, range_in};
use crate::model::text::whole_words;

/// Each task has a copy of its headings, so their length and number are bounded.
const LONGEST_HEADING: usize = 200;
const MOST_PARENTS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Select {
    /// Items with a box that are inside no other item with a box.
    Boxes,
    TopLevel,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Heading {
    pub text: String,
    pub range: Range<usize>,
}

#[derive(Debug)]
pub struct Item {
    /// From its bullet to the end of all that is under it.
    pub range: Range<usize>,
    /// Its first paragraph, after its box.
    pub lead: Range<usize>,
    /// What stands between its brackets.
    pub mark: Option<Range<usize>>,
    pub inner_marks: Vec<Range<usize>>,
    pub headings: Vec<Heading>,
    /// The items without a box that it is inside, which people use as further headings.
    pub parents: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outline {
    /// They end with the first one past the limit.
    pub items: Vec<Item>,
    pub headings: Vec<Heading>,
    /// Those outside any list.
    pub paragraphs: Vec<Range<usize>>,
    pub hidden: Vec<HiddenBox>,
}

/// A line that looks like an open box, in a block that Markdown takes for something else, perhaps to its author's surprise.
#[derive(Debug)]
pub struct HiddenBox {
    pub line: Range<usize>,
    pub why: &'static str,
}

/// The lines between a pair of `---` at the top of a text, and the text after them.
pub struct FrontMatter<'a> {
    pub fields: &'a str,
    pub body: &'a str,
}

pub fn front_matter(text: &str) -> Option<FrontMatter<'_>> {
    let mut lines = text.trim_start_matches(BOM).split_inclusive('\n').filter(|line| !line.trim().is_empty());
    let opening = lines.next().filter(|line| line.trim_end() == "---")?;
    // A text may as well start with a rule.
    let (key, _) = lines.clone().find(|line| !line.starts_with('#'))?.split_once(':')?;
    if !key.starts_with(|c: char| c.is_alphabetic() || c == '"') {
        return None;
    }
    let closing = range_in(text, lines.find(|line| line.trim_end() == "---")?);
    Some(FrontMatter { fields: &text[range_in(text, opening).end..closing.start], body: &text[closing.end..] })
}

pub fn outline(text: &str, select: Select) -> Outline {
    let body = front_matter(text).map_or(text.trim_start_matches(BOM), |front| front.body);
    let offset = text.len() - body.len();
    let mut outline = Outline::default();
    let mut headings: Vec<(pulldown_cmark::HeadingLevel, Heading)> = Vec::new();
    let mut parents: Vec<String> = Vec::new();
    let mut depth = 0;
    // The item that is being read, and how many others it is inside.
    let mut current: Option<(Item, usize)> = None;
    for (event, range) in Parser::new_ext(body, Options::empty()).into_offset_iter() {
        let range = range.start + offset..range.end + offset;
        if let Some((item, _)) = &mut current
            && starts_block(&event)
            && range.start > item.lead.start
        {
            item.lead.end = item.lead.end.min(range.start);
        }
        match event {
            Event::Start(Tag::Heading { level, .. }) if depth == 0 => {
                let line = text[range.clone()].lines().next().unwrap_or_default();
                let heading = Heading { text: whole_words(line.trim().trim_matches('#'), LONGEST_HEADING), range };
                headings.retain(|(outer, _)| *outer < level);
                headings.push((level, heading.clone()));
                outline.headings.push(heading);
            }
            Event::Start(Tag::Paragraph) if depth == 0 => outline.paragraphs.push(range),
            Event::Start(tag @ (Tag::CodeBlock(_) | Tag::HtmlBlock)) if current.is_none() => {
                outline.hidden.extend(hidden_box(text, &tag, range));
            }
            Event::Start(Tag::Item) => {
                let source = text[range.clone()].trim_start_matches(|c: char| c.is_whitespace() || c == '>');
                let content = after_bullet(source);
                let mark = mark_of(content).map(|mark| range_in(text, mark));
                match &mut current {
                    Some((item, _)) => item.inner_marks.extend(mark),
                    None if mark.is_some() || select == Select::TopLevel => {
                        let lead = mark.as_ref().map_or(content, |mark| text[mark.end + 1..range.end].trim_start());
                        let item = Item {
                            range: range_in(text, source),
                            lead: range_in(text, lead),
                            mark,
                            inner_marks: Vec::new(),
                            headings: headings.iter().map(|(_, heading)| heading.clone()).collect(),
                            parents: parents.clone(),
                        };
                        current = Some((item, depth));
                    }
                    None if depth < MOST_PARENTS => {
                        parents.push(whole_words(content.lines().next().unwrap_or_default(), LONGEST_HEADING));
                    }
                    None => {}
                }
                depth += 1;
            }
            Event::End(TagEnd::Item) => {
                depth -= 1;
                parents.truncate(depth);
                outline.items.extend(current.take_if(|(_, outer)| *outer == depth).map(|(item, _)| item));
                if outline.items.len() > MOST_ENTRIES {
                    break;
                }
            }
            _ => {}
        }
    }
    outline
}

/// The first of a block, unless that is a comment or a fence that is closed, which are meant to hide it.
fn hidden_box(text: &str, tag: &Tag, block: Range<usize>) -> Option<HiddenBox> {
    let block = text[block].trim();
    let why = match tag {
        Tag::HtmlBlock if !block.starts_with("<!--") => {
            "it is part of the HTML above it; put a blank line between them"
        }
        Tag::CodeBlock(CodeBlockKind::Indented) => "it is indented so far that it is code",
        Tag::CodeBlock(_) if !block.ends_with(['`', '~']) => "it is in a code fence that is never closed",
        _ => return None,
    };
    let is_open_box = |line: &&str| after_bullet(line) != *line && mark_of(after_bullet(line)).is_some_and(is_blank);
    let line = block.lines().map(str::trim).find(is_open_box)?;
    Some(HiddenBox { line: range_in(text, line), why })
}

fn starts_block(event: &Event) -> bool {
    use Tag::{BlockQuote, CodeBlock, Heading, HtmlBlock, List, Paragraph};
    matches!(
        event,
        Event::Rule | Event::Start(Paragraph | Heading { .. } | BlockQuote(_) | CodeBlock(_) | HtmlBlock | List(_))
    )
}

fn after_bullet(item: &str) -> &str {
    let item = item.trim_start_matches(|c: char| c.is_ascii_digit());
    item.strip_prefix(['-', '*', '+', '.', ')']).unwrap_or(item).trim_start_matches([' ', '\t', '\u{a0}'])
}

/// Besides GitHub's boxes, it knows the `[]` that people type, and the marks for tasks that are put aside.
fn mark_of(content: &str) -> Option<&str> {
    let inside = content.strip_prefix('[')?;
    let (end, _) = inside.char_indices().take(4).find(|(_, c)| *c == ']')?;
    let mark = &inside[..end];
    let is_link = inside[end + 1..].starts_with(['(', ':']) || inside[end + 1..].starts_with('[') && !is_blank(mark);
    let is_mark = is_blank(mark) || is_tick(mark) || matches!(mark, "-" | "~" | "/" | ">" | "?" | "!");
    (is_mark && !is_link && !mark.contains('\n')).then_some(mark)
}

pub fn is_blank(mark: &str) -> bool {
    mark.trim().is_empty()
}

pub fn is_tick(mark: &str) -> bool {
    matches!(mark.trim(), "x" | "X" | "✓" | "✔" | "✅")
}

/// A part of `text` with these marks taken out of their boxes, so that it reads the same however they are ticked.
pub fn with_open_boxes(text: &str, part: Range<usize>, marks: &[Range<usize>]) -> String {
    let mut kept = String::new();
    let mut copied = part.start;
    for mark in marks.iter().filter(|mark| mark.start > part.start && mark.end < part.end) {
        kept.push_str(&text[copied..mark.start]);
        kept.push(' ');
        copied = mark.end;
    }
    kept.push_str(&text[copied..part.end]);
    kept.replace("\r\n", "\n")
}

impl Item {
    /// Its first paragraph on one line.
    pub fn title(&self, text: &str) -> String {
        let lines = text[self.lead.clone()].lines().map(|line| self.unindented(text, line));
        one_line(&lines.collect::<Vec<_>>().join(" "))
    }

    /// What follows its first paragraph.
    pub fn body(&self, text: &str) -> String {
        let start = self.lead.start + text[self.lead.clone()].trim_end_matches([' ', '\t', '\r', '\n', '>']).len();
        let start = text[start..self.lead.end].find('\n').map_or(self.lead.end, |end| start + end + 1);
        let body = with_open_boxes(text, start..self.range.end, &self.inner_marks);
        let lines: Vec<&str> = body.lines().map(|line| self.unindented(text, line).trim_end()).collect();
        lines.join("\n").trim_matches('\n').to_owned()
    }

    /// A line of it, less the indentation and the `>` that only put it inside this item.
    fn unindented<'a>(&self, text: &str, line: &'a str) -> &'a str {
        let before = text[..self.range.start].bytes().rev().take_while(|byte| b" \t>".contains(byte));
        let bullet = text[self.range.clone()].bytes().take(12).take_while(|byte| !byte.is_ascii_whitespace()).count();
        let outer = line.bytes().zip(before).take_while(|(byte, _)| b" \t>".contains(byte)).count();
        let line = &line[outer..];
        let inner = line.bytes().take(bullet + 1).take_while(|&byte| byte == b' ').count();
        line.strip_prefix('\t').unwrap_or(&line[inner..])
    }
}
