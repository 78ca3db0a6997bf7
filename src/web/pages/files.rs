//! A page of a diff, as `files.html` draws it.

use crate::model::error::Result;
use crate::model::patch::{LineKind, Position};
use crate::model::units;
use crate::model::work::{Comment, QuotedLine};
use crate::ops::review::diff::{DiffPage, Window};
use crate::ops::review::item::Item;
use crate::web::forms::{self, Form, hidden};
use crate::web::highlight::{self, Piece};
use crate::web::site::Call;

/// About how many bytes the lines of a page take. Colouring them is what takes the time.
const ROOM: usize = 64 << 10;
/// How many files the list above a long diff links to.
const LISTED: usize = 300;

#[derive(Default)]
pub struct Files {
    /// Starts the id of each element.
    pub prefix: String,
    pub heading: String,
    /// Present if the diff has several pages. The protected files are first.
    pub listing: Vec<Entry>,
    pub unlisted: usize,
    pub files: Vec<File>,
    pub further: Option<String>,
}

pub struct Entry {
    pub name: String,
    pub link: String,
    pub is_protected: bool,
}

pub struct File {
    /// Counted from 1.
    pub number: usize,
    pub name: String,
    pub remarks: Vec<String>,
    pub is_protected: bool,
    pub added: u64,
    pub removed: u64,
    /// For one that was not compared, and may only be large.
    pub link_to_text: Option<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub id: String,
    pub kind: LineKind,
    pub number: Option<u64>,
    pub pieces: Vec<Piece>,
    /// It opens the form for a comment on this line.
    pub link: Option<String>,
    pub comments: Vec<ShownComment>,
    pub form: Option<Form>,
}

pub struct ShownComment {
    pub comment: Comment,
    pub remove: Form,
}

impl ShownComment {
    pub fn new(item: &Item, call: &Call, comment: &Comment) -> ShownComment {
        ShownComment { comment: comment.clone(), remove: staying(call, forms::review::remove(item, comment)) }
    }
}

/// The part of a diff that the query asks for.
pub fn window(call: &Call) -> Result<Window> {
    let start = Position { file: call.parse("file")?.unwrap_or(0), row: call.parse("row")?.unwrap_or(0) };
    Ok(Window { start, room: ROOM, reads_large_files: call.get("large").is_some() })
}

/// This page's query with other values, less what only held for one look at it.
pub fn link(call: &Call, changes: &[(&str, &str)]) -> String {
    call.link(&[&[("line", ""), ("decided", ""), ("about", ""), ("started", "")], changes].concat())
}

/// It leads back to the same page of the diff.
fn staying(call: &Call, form: Form) -> Form {
    form.with([hidden("query", link(call, &[]))])
}

impl Files {
    /// `base` is the address that its other pages have. With `item`, the lines take comments.
    pub fn new(call: &Call, base: &str, DiffPage { listing, start, patch }: DiffPage, item: Option<&Item>) -> Files {
        let link_to = |Position { file, row }, large: &str| {
            let query = link(call, &[("file", &file.to_string()), ("row", &row.to_string()), ("large", large)]);
            format!("{base}{query}#files")
        };
        let is_whole = start == Position::default() && patch.next.is_none();
        let mut entries: Vec<_> = if is_whole { Vec::new() } else { listing.iter().enumerate().collect() };
        entries.sort_by_key(|(_, listed)| !listed.is_protected);
        let mut files = Vec::new();
        for ((index, listed), file) in listing.iter().enumerate().skip(start.file).zip(&patch.files) {
            let mut remarks = file.remarks.clone();
            remarks.extend(listed.steps.as_ref().map(|steps| format!("step {steps}")));
            remarks.extend(file.is_partial.then(|| "a part of it".into()));
            let may_be_text = file.is_binary && call.get("large").is_none();
            remarks.extend(file.is_binary.then(|| if may_be_text { "binary or very large" } else { "binary" }.into()));
            let first_row = if index == start.file { start.row } else { 0 };
            let rows = (first_row..).zip(&file.lines).zip(highlight::pieces(file)).map(|((row, line), pieces)| {
                let id = format!("{index}-{row}");
                let mut row = Row {
                    id,
                    kind: line.kind,
                    number: line.number,
                    pieces,
                    link: None,
                    comments: Vec::new(),
                    form: None,
                };
                if let Some((item, number)) = item.zip(line.number) {
                    let quoted =
                        QuotedLine { file: file.name.clone(), kind: line.kind, number, code: line.text.clone() };
                    row.add_comments(call, item, &quoted);
                }
                row
            });
            files.push(File {
                number: index + 1,
                name: file.name.clone(),
                is_protected: listed.is_protected,
                added: file.added,
                removed: file.removed,
                link_to_text: may_be_text.then(|| link_to(Position { file: index, row: 0 }, "on")),
                rows: rows.collect(),
                remarks,
            });
        }
        let count = units::count(listing.len() as u64, "file");
        Files {
            prefix: String::new(),
            heading: match files.len() {
                _ if listing.is_empty() => "No changes".into(),
                _ if is_whole => count,
                0 => format!("Past the last of {count}"),
                1 => format!("File {} of {}", start.file + 1, listing.len()),
                shown => format!("Files {} to {} of {}", start.file + 1, start.file + shown, listing.len()),
            },
            unlisted: entries.len().saturating_sub(LISTED),
            listing: (entries.into_iter().take(LISTED))
                .map(|(file, listed)| Entry {
                    name: listed.name.clone(),
                    link: link_to(Position { file, row: 0 }, ""),
                    is_protected: listed.is_protected,
                })
                .collect(),
            further: patch
                .next
                .map(|next| link_to(next, if next.row > 0 { call.get("large").unwrap_or("") } else { "" })),
            files,
        }
    }

    pub fn has_comment(&self, comment: &Comment) -> bool {
        self.files
            .iter()
            .flat_map(|file| &file.rows)
            .flat_map(|row| &row.comments)
            .any(|it| it.comment.id == comment.id)
    }
}

impl Row {
    fn add_comments(&mut self, call: &Call, item: &Item, line: &QuotedLine) {
        let is_here = |comment: &&Comment| comment.is_at(line);
        self.comments = item.comments.iter().filter(is_here).map(|it| ShownComment::new(item, call, it)).collect();
        if !item.takes_comments() {
            return;
        }
        let is_open = call.get("line") == Some(&self.id);
        self.link = Some(format!("{}#line-{}", link(call, &[("line", if is_open { "" } else { &self.id })]), self.id));
        if is_open {
            self.form = forms::review::comment(item, Some(line)).map(|form| staying(call, form));
        }
    }
}
