//! Passes a file that grows on to the child's stdin.
//!
//! Only whole lines go through, since a writer that is killed may leave half of one. An empty line is the end.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::attempt::end_of_lines;

pub struct Feed {
    file: File,
    pipe: File,
    /// How far the file has been passed on, and how far it is whole lines, which never change.
    fed: u64,
    whole: u64,
    at_line_start: bool,
}

impl Feed {
    /// Returns the child's end too.
    pub fn open(path: &Path) -> io::Result<(Feed, File)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let pipe = OwnedFd::from(writer).into();
        let mut feed = Feed { file: File::open(path)?, pipe, fed: 0, whole: 0, at_line_start: true };
        feed.look();
        Ok((feed, OwnedFd::from(reader).into()))
    }

    /// Takes note of the lines that have been added.
    pub fn look(&mut self) {
        self.whole = end_of_lines(&self.file, self.whole).unwrap_or(self.whole);
    }

    /// The pipe, while there is something to write to it.
    pub fn busy_pipe(&self) -> Option<BorrowedFd<'_>> {
        (self.fed < self.whole).then(|| self.pipe.as_fd())
    }

    /// Writes what the pipe has room for. Returns false once there will be no more.
    pub fn pump(&mut self, buffer: &mut [u8]) -> bool {
        let most = (self.whole - self.fed).min(buffer.len() as u64) as usize;
        let Ok(count @ 1..) = self.file.read_at(&mut buffer[..most], self.fed) else { return false };
        let Some(line) = buffer[..count].split_inclusive(|&byte| byte == b'\n').next() else { return false };
        if self.at_line_start && line == b"\n" {
            return false;
        }
        match self.pipe.write(line) {
            Ok(written) => {
                self.fed += written as u64;
                self.at_line_start = line[..written].ends_with(b"\n");
                true
            }
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attempt::Attempt;

    #[test]
    fn a_torn_line_never_gets_through_and_an_empty_one_is_the_end() {
        let dir = tempfile::tempdir().unwrap();
        let attempt = Attempt::at(dir.path().to_owned());
        std::fs::write(attempt.input(), format!("first\n{}", "torn".repeat(3000))).unwrap();
        let (mut feed, child) = Feed::open(&attempt.input()).unwrap();
        while feed.busy_pipe().is_some() {
            assert!(feed.pump(&mut [0; 5]));
        }
        attempt.feed(b"second\n\nlate\n").unwrap();
        feed.look();
        while feed.pump(&mut [0; 3]) {}
        drop(feed);
        assert_eq!(io::read_to_string(child).unwrap(), "first\nsecond\n");
    }
}
