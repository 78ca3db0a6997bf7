//! A diff as files and numbered lines, read only as far as a page has room for.

use std::io::{self, BufRead, Read};

use crate::model::text;

const LONGEST_LINE: usize = 2000;

#[derive(Default)]
pub struct Diff {
    pub files: Vec<File>,
    /// More files follow.
    pub has_more: bool,
}

#[derive(Default)]
pub struct File {
    pub name: String,
    /// Such as that it is new, renamed or binary.
    pub remarks: Vec<String>,
    pub added: u64,
    pub removed: u64,
    pub lines: Vec<Line>,
    pub is_cut: bool,
}

pub struct Line {
    pub class: &'static str,
    /// In the old file if it was removed, and otherwise in the new.
    pub number: Option<u64>,
    pub text: String,
}

/// Passes over the first `skip` files, and begins no file once `room` bytes are taken. No file takes more.
pub fn read(mut from: impl BufRead, mut skip: usize, room: usize) -> io::Result<Diff> {
    // What a line or a file costs the page besides its text.
    const MARKUP: usize = 60;
    let (mut diff, mut bytes, mut numbers, mut is_wanted) = (Diff::default(), Vec::new(), None, false);
    let (mut taken, mut taken_before) = (0, 0);
    while (&mut from).take(4 * LONGEST_LINE as u64 + 8).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.pop_if(|last| *last == b'\n').is_none() {
            from.skip_until(b'\n')?;
        }
        let line = text::clip(&String::from_utf8_lossy(&std::mem::take(&mut bytes)), LONGEST_LINE).replace('\x1b', "␛");
        if let Some(names) = line.strip_prefix("diff --git ") {
            if taken >= room {
                return Ok(Diff { has_more: true, ..diff });
            }
            is_wanted = skip == 0;
            skip = skip.saturating_sub(1);
            numbers = None;
            if is_wanted {
                taken_before = taken;
                taken += 8 * MARKUP;
                diff.files.push(File { name: name_in(names), ..File::default() });
            }
        } else if let Some(file) = diff.files.last_mut().filter(|_| is_wanted) {
            match file.take_in(line, &mut numbers) {
                Some(_) if taken - taken_before >= room => file.is_cut = true,
                Some(line) => {
                    taken += MARKUP + line.text.len();
                    file.lines.push(line);
                }
                None => {}
            }
        }
    }
    Ok(diff)
}

/// The second half of `a/NAME b/NAME`. A rename says its names again.
fn name_in(names: &str) -> String {
    names[names.ceil_char_boundary(names.len() / 2)..].trim_start().replacen("b/", "", 1)
}

impl File {
    /// `numbers` are those of the next old and new lines, once a hunk has begun.
    fn take_in(&mut self, text: String, numbers: &mut Option<[u64; 2]>) -> Option<Line> {
        if let Some(ranges) = text.strip_prefix("@@ ") {
            let mut starts = ranges.split(' ').map(|range| range.get(1..)?.split(',').next()?.parse().ok());
            *numbers = Some([(); 2].map(|()| starts.next().flatten().unwrap_or(0)));
            return Some(Line { class: "hunk", number: None, text });
        }
        let Some([old, new]) = numbers else {
            self.take_header(&text);
            return None;
        };
        let (class, number) = match text.chars().next() {
            Some('+') => ("added", Some(*new)),
            Some('-') => ("removed", Some(*old)),
            Some(' ') | None => ("same", Some(*new)),
            Some(_) => ("hunk", None),
        };
        self.added += u64::from(class == "added");
        self.removed += u64::from(class == "removed");
        *old += u64::from(class == "removed" || class == "same");
        *new += u64::from(class == "added" || class == "same");
        Some(Line { class, number, text })
    }

    fn take_header(&mut self, line: &str) {
        match line.split_once(' ') {
            Some(("rename", rest)) if let Some(name) = rest.strip_prefix("to ") => self.name = name.into(),
            Some(("rename", rest)) => self.remarks.push(format!("renamed {rest}")),
            Some(("new", rest)) if rest.starts_with("mode") => self.remarks.push(rest.into()),
            Some((word @ ("new" | "deleted" | "Binary"), _)) => self.remarks.push(word.to_lowercase()),
            Some(_) | None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: &str = "diff --git a/x b/y b/x b/y\nnew file mode 100644\n--- /dev/null\n+++ b/x b/y\n@@ -7,2 +9,2 @@ fn\n a\n--- b\n+c\n\
        diff --git a/old b/newer\nrename from old\nrename to newer\n";

    #[test]
    fn files_have_their_names_and_lines_their_numbers() {
        let Diff { files, has_more } = read(TWO.as_bytes(), 0, 9999).unwrap();
        assert_eq!((files[0].name.as_str(), files[0].added, files[0].removed, has_more), ("x b/y", 1, 1, false));
        assert_eq!(Vec::from_iter(files[0].lines.iter().map(|line| line.number)), [None, Some(9), Some(8), Some(10)]);
        assert_eq!((files[1].name.as_str(), files[1].remarks.concat().as_str()), ("newer", "renamed from old"));
    }

    #[test]
    fn what_has_no_room_is_counted_and_can_be_turned_to() {
        let first = read(TWO.as_bytes(), 0, 1).unwrap();
        assert!(first.has_more && first.files.len() == 1 && first.files[0].is_cut && first.files[0].added == 1);
        assert_eq!(read(TWO.as_bytes(), 1, 1).unwrap().files[0].name, "newer");
    }
}
