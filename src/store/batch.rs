//! The bytes of `facts.jsonl`: one fact a line, written and synced a batch at a time.
//!
//! A batch is begun only once the one before it is on disk. So a power cut can spoil the last batch
//! alone, by cutting it short or leaving holes of zeros in it, and nothing depends on that batch yet.
//! The last line of a batch ends in `"batch":"OFFSET:SUM"`: where the batch starts, and
//! a checksum of it. That tells such a batch from damage to one that was synced.

use std::io::{self, BufRead};

use runner::digest;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::model::fact::Entry;

const MARK: &[u8] = br#","batch":""#;
const END: &[u8] = b"\"}\n";
const SUM_DIGITS: usize = 16;

/// Why the facts cannot be read. Lines count from 1.
#[derive(Debug)]
pub enum Flaw {
    Damaged {
        line: usize,
        cause: String,
    },
    /// It is sound, and not a fact that this release knows.
    Unknown {
        line: usize,
    },
    Io(io::Error),
}

/// Ends the lines of a batch that will start at `offset` with their checksum.
pub fn seal(lines: &mut Vec<u8>, offset: u64) {
    if lines.ends_with(b"}\n") {
        lines.truncate(lines.len() - 2);
        let sum = checksum(lines);
        lines.extend([MARK, format!("{offset}:{sum}").as_bytes(), END].concat());
    }
}

fn checksum(bytes: &[u8]) -> String {
    digest::of_bytes(bytes)[..SUM_DIGITS].to_owned()
}

struct Seal<'a> {
    offset: u64,
    sum: &'a str,
    /// How many bytes it takes at the end of its line.
    length: usize,
}

impl Seal<'_> {
    fn of(line: &[u8]) -> Option<Seal<'_>> {
        let before_end = line.strip_suffix(END)?;
        let value = before_end.rsplit(|&byte| byte == b'"').next()?;
        before_end.strip_suffix(value)?.strip_suffix(MARK)?;
        let (offset, sum) = str::from_utf8(value).ok()?.split_once(':')?;
        Some(Seal { offset: offset.parse().ok()?, sum, length: MARK.len() + value.len() + END.len() })
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

pub fn parse(text: &[u8], line: usize) -> Result<Entry, Flaw> {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "only its shape is checked")]
    struct AnyEntry {
        at: u64,
        fact: IgnoredAny,
    }
    serde_json::from_slice(text).map_err(|error| match serde_json::from_slice::<AnyEntry>(text) {
        Ok(_) => Flaw::Unknown { line },
        Err(_) => Flaw::Damaged { line, cause: error.to_string() },
    })
}

/// Visits the facts of each whole batch, and returns the length of those batches.
pub fn read(mut reader: impl BufRead, mut visit: impl FnMut(Entry)) -> Result<u64, Flaw> {
    let (mut offset, mut first_line, mut batch) = (0, 1, Vec::new());
    loop {
        let last_line = batch.len();
        if reader.read_until(b'\n', &mut batch).map_err(Flaw::Io)? == 0 {
            return check_last(&batch, offset, first_line).map(|()| offset);
        }
        let is_whole = Seal::of(&batch[last_line..])
            .is_some_and(|seal| seal.offset == offset && seal.sum == checksum(&batch[..batch.len() - seal.length]));
        if is_whole {
            for text in lines(&batch) {
                visit(parse(text, first_line)?);
                first_line += 1;
            }
            offset += batch.len() as u64;
            batch.clear();
        }
    }
}

/// Checks that what follows the last whole batch is no worse than a crash or a power cut leaves it.
fn check_last(rest: &[u8], offset: u64, first_line: usize) -> Result<(), Flaw> {
    let seals: Vec<u64> = lines(rest).filter_map(Seal::of).map(|seal| seal.offset).collect();
    let flaw = (first_line..).zip(lines(rest)).find_map(|(line, text)| parse(text, line).err());
    let was_synced = seals.iter().any(|&start| start > offset);
    match flaw {
        // A later release may seal its batches in another way.
        Some(flaw @ Flaw::Unknown { .. }) if !seals.contains(&offset) => Err(flaw),
        _ if rest.contains(&0) && !was_synced => Ok(()),
        Some(flaw @ (Flaw::Damaged { .. } | Flaw::Io(_))) => Err(flaw),
        None if seals.is_empty() => Ok(()),
        Some(Flaw::Unknown { .. }) | None => Err(Flaw::Damaged {
            line: first_line,
            cause: "the batch that starts there does not match its checksum".into(),
        }),
    }
}

pub(super) fn encode(line: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.push(b'\n');
    Ok(())
}

/// The first batch of a new run's facts.
pub(super) fn first_batch(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    entries.iter().try_for_each(|entry| encode(entry, &mut lines))?;
    seal(&mut lines, 0);
    Ok(lines)
}

/// Facts that are all synced at once, as a batch each, so that a hole among them is never taken for a power cut.
pub(super) fn separate_batches(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut file = Vec::new();
    for entry in entries {
        let mut line = Vec::new();
        encode(entry, &mut line)?;
        seal(&mut line, file.len() as u64);
        file.append(&mut line);
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACT: &str = "{\"at\":1,\"fact\":\"admitted\"}\n";
    const LATER: &str = "{\"at\":1,\"fact\":{\"teleported\":{}}}\n";

    /// The file, and where its last batch starts.
    fn journal(batches: &[&[&str]]) -> (Vec<u8>, usize) {
        let (mut file, mut last) = (Vec::new(), 0);
        for batch in batches {
            let mut lines = batch.concat().into_bytes();
            last = file.len();
            seal(&mut lines, last as u64);
            file.extend(lines);
        }
        (file, last)
    }

    fn count(file: &[u8]) -> Result<(usize, usize), Flaw> {
        let mut facts = 0;
        read(file, |_| facts += 1).map(|length| (facts, length as usize))
    }

    #[test]
    fn any_cut_or_hole_in_the_last_batch_drops_that_batch_whole() {
        let (file, last) = journal(&[&[FACT, FACT], &[FACT, FACT, FACT]]);
        assert_eq!(count(&file).unwrap(), (5, file.len()));
        for start in last..file.len() {
            assert_eq!(count(&file[..start]).unwrap(), (2, last));
            for end in start + 1..=file.len() {
                let mut holed = file.clone();
                holed[start..end].fill(0);
                assert_eq!(count(&holed).unwrap(), (2, last), "{start}..{end}");
            }
        }
    }

    #[test]
    fn any_changed_or_zeroed_byte_of_a_synced_batch_is_never_passed_over() {
        let (file, last) = journal(&[&[FACT, FACT], &[FACT]]);
        for (place, byte) in (0..last).flat_map(|place| [(place, 0), (place, b'X')]) {
            let mut damaged = file.clone();
            damaged[place] = byte;
            assert!(matches!(count(&damaged), Err(Flaw::Damaged { .. })), "{place} {byte}");
        }
    }

    #[test]
    fn a_sound_fact_of_a_later_release_is_not_damage() {
        let (sealed, _) = journal(&[&[FACT], &[FACT, LATER]]);
        assert!(matches!(count(&sealed), Err(Flaw::Unknown { line: 3 })));
        let unsealed = [&journal(&[&[FACT]]).0, LATER.as_bytes()].concat();
        assert!(matches!(count(&unsealed), Err(Flaw::Unknown { line: 2 })));
    }
}
