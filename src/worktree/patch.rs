//! Reads git's diff into files and lines, only as far as there is room for.

use std::io::{self, BufRead, Read};

use crate::model::patch::{File, Line, LineKind, Patch, Position};

/// A longer line is read in parts of about this many bytes.
const LONGEST_LINE: u64 = 8 << 10;
/// What a line takes of the room besides its text. A file takes eight times that.
const MARKUP: usize = 60;

/// `from` starts with the file of `start`. Reading stops once about `room` bytes are taken.
pub fn read(mut from: impl BufRead, start: Position, room: usize) -> io::Result<Patch> {
    let mut files: Vec<File> = Vec::new();
    let mut cursor = Cursor::default();
    let mut header = String::new();
    let mut row = 0;
    let mut taken = 0;
    let mut is_whole = true;
    while let Some((text, has_ended)) = next_part(&mut from)? {
        let begins_line = std::mem::replace(&mut is_whole, has_ended);
        if begins_line && let Some(names) = text.strip_prefix("diff --git ") {
            cursor = Cursor::default();
            // A file that has changed its type comes twice: as deleted, and as new.
            if text != header {
                if taken >= room {
                    return Ok(Patch { next: Some(Position { file: start.file + files.len(), row: 0 }), files });
                }
                files.push(File { name: name_in(names), ..File::default() });
                taken += 8 * MARKUP;
                row = 0;
                header = text;
            }
            continue;
        }
        let index = files.len().saturating_sub(1);
        let Some(file) = files.last_mut() else { continue };
        let line = if begins_line { cursor.take_in(file, text) } else { cursor.go_on(text) };
        let Some(line) = line else { continue };
        if index == 0 && row < start.row {
            file.is_partial = true;
        } else if taken >= room && !file.lines.is_empty() {
            file.is_partial = true;
            return Ok(Patch { files, next: Some(Position { file: start.file + index, row }) });
        } else {
            taken += MARKUP + line.text.len();
            file.added += u64::from(begins_line && line.kind == LineKind::Added);
            file.removed += u64::from(begins_line && line.kind == LineKind::Removed);
            file.lines.push(line);
        }
        row += 1;
    }
    Ok(Patch { files, next: None })
}

/// A line or a part of one, and whether the line ends there.
fn next_part(from: &mut impl BufRead) -> io::Result<Option<(String, bool)>> {
    let mut bytes = Vec::new();
    if from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    // No character is cut in two.
    for _ in 0..3 {
        if bytes.last() != Some(&b'\n') && from.fill_buf()?.first().is_some_and(|byte| byte & 0xc0 == 0x80) {
            from.by_ref().take(1).read_to_end(&mut bytes)?;
        }
    }
    let has_ended = bytes.pop_if(|last| *last == b'\n').is_some();
    // The file's own escape codes are shown, and not dropped.
    Ok(Some((String::from_utf8_lossy(&bytes).replace('\x1b', "␛"), has_ended)))
}

/// The second half of `a/NAME b/NAME`. A rename says its names again.
fn name_in(names: &str) -> String {
    names[names.ceil_char_boundary(names.len() / 2)..].trim_start().replacen("b/", "", 1)
}

#[derive(Default)]
struct Cursor {
    /// That of the last line, once a hunk has begun.
    kind: Option<LineKind>,
    /// The numbers of the next lines.
    old: u64,
    new: u64,
}

impl Cursor {
    fn take_in(&mut self, file: &mut File, mut text: String) -> Option<Line> {
        if let Some(ranges) = text.strip_prefix("@@ ") {
            let mut starts = ranges.split(' ').map(|range| range.get(1..)?.split(',').next()?.parse().ok());
            self.old = starts.next().flatten().unwrap_or(0);
            self.new = starts.next().flatten().unwrap_or(0);
        } else if self.kind.is_none() {
            take_header(file, &text);
            return None;
        }
        let (kind, number) = match text.chars().next() {
            Some('+') => (LineKind::Added, Some(self.new)),
            Some('-') => (LineKind::Removed, Some(self.old)),
            Some(' ') | None => (LineKind::Same, Some(self.new)),
            Some(_) => (LineKind::Hunk, None),
        };
        self.kind = Some(kind);
        self.old += u64::from(matches!(kind, LineKind::Removed | LineKind::Same));
        self.new += u64::from(matches!(kind, LineKind::Added | LineKind::Same));
        text.drain(..kind.sign().len().min(text.len()));
        Some(Line { kind, number, text })
    }

    fn go_on(&self, text: String) -> Option<Line> {
        Some(Line { kind: self.kind?, number: None, text })
    }
}

fn take_header(file: &mut File, line: &str) {
    match line.split_once(' ') {
        Some(("rename", rest)) if let Some(name) = rest.strip_prefix("to ") => file.name = name.into(),
        Some(("rename", rest)) => file.remarks.push(format!("renamed {rest}")),
        Some(("new", rest)) if rest.starts_with("mode") => file.remarks.push(rest.into()),
        Some(("new", "file mode 120000")) => file.remarks.push("new symbolic link".into()),
        Some(("new", "file mode 100755")) => file.remarks.push("new executable".into()),
        Some((word @ ("new" | "deleted"), _)) => file.remarks.push(word.into()),
        Some(("Binary", _)) => file.is_binary = true,
        Some(_) | None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: &str = "diff --git a/x b/y b/x b/y\nnew file mode 100644\n--- /dev/null\n+++ b/x b/y\n@@ -7,2 +9,2 @@ fn\n a\n--- b\n+c\n\
        diff --git a/old b/newer\nrename from old\nrename to newer\n";

    #[test]
    fn files_have_their_names_and_lines_their_numbers() {
        let Patch { files, next } = read(TWO.as_bytes(), Position::default(), 9999).unwrap();
        assert_eq!((files[0].name.as_str(), files[0].added, files[0].removed, next), ("x b/y", 1, 1, None));
        assert_eq!(Vec::from_iter(files[0].lines.iter().map(|line| line.number)), [None, Some(9), Some(8), Some(10)]);
        assert_eq!((files[1].name.as_str(), files[1].remarks.concat().as_str()), ("newer", "renamed from old"));
    }

    #[test]
    fn the_pages_of_a_long_line_leave_nothing_out() {
        let long = "é€".repeat(9000);
        let diff = format!("diff --git a/x b/x\n@@ -0,0 +1,2 @@\n+{long}\n+end\n");
        let mut next = Some(Position::default());
        let mut seen = String::new();
        while let Some(start) = next {
            let page = read(diff.as_bytes(), start, 1).unwrap();
            seen.extend(page.files[0].lines.iter().map(|line| line.text.as_str()));
            next = page.next;
        }
        assert_eq!(seen, format!("@@ -0,0 +1,2 @@{long}end"));
    }
}
