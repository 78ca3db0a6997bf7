//! The earlier formats: how each stored its facts, and which requests its release knew.

use std::io::BufRead;

use serde::Deserialize;

use crate::model::fact::{Entry, Request};
use crate::store::batch::{self, Flaw};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldFormat {
    One,
    Two,
}

/// The format of a stored plan.
pub fn format_of(plan: &[u8]) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        schema_version: u32,
    }
    // Every release writes the format first, which saves parsing a large plan twice.
    if let Some([digit @ b'1'..=b'9', b',', ..]) = plan.strip_prefix(br#"{"schemaVersion":"#) {
        return Ok(u32::from(digit - b'0'));
    }
    serde_json::from_slice::<Version>(plan).map(|found| found.schema_version)
}

impl OldFormat {
    pub fn numbered(format: u32) -> Option<OldFormat> {
        match format {
            1 => Some(OldFormat::One),
            2 => Some(OldFormat::Two),
            _ => None,
        }
    }

    pub fn read_facts(self, reader: impl BufRead, visit: impl FnMut(Entry)) -> Result<(), Flaw> {
        match self {
            OldFormat::One => read_unsealed(reader, visit),
            OldFormat::Two => batch::read(reader, visit).map(drop),
        }
    }

    /// Whether this format's release carries out all of `request`. That of format 1 drops a request that it
    /// does not know, and both pass over an unknown field.
    pub fn knows(self, request: &Request) -> bool {
        match request {
            Request::Cancel
            | Request::CancelAlone
            | Request::Pause
            | Request::Approve(_)
            | Request::Return(_)
            | Request::Unreadable => true,
            Request::Resume(resume) => {
                self == OldFormat::Two || resume.skip.is_empty() && resume.message.is_none() && resume.switch.is_none()
            }
            Request::Steer(_)
            | Request::Ask { .. }
            | Request::Answer { .. }
            | Request::Heard(_)
            | Request::Reply { .. }
            | Request::Attach(_) => self == OldFormat::Two,
        }
    }
}

/// Format 1 has no checksums, so only its very last line can be told to be unsynced.
fn read_unsealed(mut reader: impl BufRead, mut visit: impl FnMut(Entry)) -> Result<(), Flaw> {
    let mut text = Vec::new();
    for line in 1.. {
        text.clear();
        reader.read_until(b'\n', &mut text).map_err(Flaw::Io)?;
        if !text.ends_with(b"\n") || text.contains(&0) && reader.fill_buf().map_err(Flaw::Io)?.is_empty() {
            break;
        }
        visit(batch::parse(&text, line)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACT: &str = "{\"at\":1,\"fact\":\"admitted\"}\n";

    fn count(lines: &[&str]) -> Result<usize, Flaw> {
        let mut facts = 0;
        read_unsealed(lines.concat().as_bytes(), |_| facts += 1).map(|()| facts)
    }

    #[test]
    fn only_the_last_line_of_format_1_may_be_torn() {
        assert_eq!(count(&[FACT, FACT, "{\"at\":"]).unwrap(), 2);
        assert_eq!(count(&[FACT, "{\"at\0\0}\n"]).unwrap(), 1);
        assert!(matches!(count(&["{\"at\0\0}\n", FACT]), Err(Flaw::Damaged { line: 1, .. })));
        assert!(matches!(count(&[FACT, "{\"at\":1,\"fact\":\"teleported\"}\n"]), Err(Flaw::Unknown { line: 2 })));
    }
}
