//! Single keys from the terminal, and files in the user's editor.

use std::io::{self, BufRead, IsTerminal};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::termios::{self, LocalFlags, SetArg, SpecialCharacterIndices};

use crate::model::error::{Error, Result};
use crate::ops::Context;

/// Longer than a keyboard waits before it repeats a key that is held.
pub const PAUSE_AFTER_DECISION: Duration = Duration::from_millis(700);

/// The next key, or the first letter of the next line if stdin is no terminal. `None` at its end, or for Ctrl-C.
///
/// A key counts only after a `pause` with none, so that one which is held or pressed twice decides nothing unseen.
pub fn next_key(pause: Duration) -> io::Result<Option<char>> {
    let stdin = io::stdin();
    if !stdin.is_terminal() {
        let line = stdin.lock().lines().find(|line| line.as_ref().map_or(true, |line| !line.trim().is_empty()));
        return Ok(line.transpose()?.and_then(|line| line.trim().chars().next()));
    }
    let usual = termios::tcgetattr(&stdin)?;
    let mut raw = usual.clone();
    raw.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
    raw.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    // This drops what was typed ahead.
    termios::tcsetattr(&stdin, SetArg::TCSAFLUSH, &raw)?;
    let key = loop {
        let since = Instant::now();
        match read_key(&stdin) {
            Ok(Some(_)) if since.elapsed() < pause => {}
            key => break key,
        }
    };
    termios::tcsetattr(&stdin, SetArg::TCSANOW, &usual)?;
    key
}

fn read_key(stdin: &io::Stdin) -> io::Result<Option<char>> {
    const CTRL_C: u8 = 3;
    const CTRL_D: u8 = 4;
    // An arrow key sends several bytes, and the last is a letter.
    let mut bytes = [0; 16];
    let count = nix::unistd::read(stdin, &mut bytes)?;
    Ok(if count == 0 || matches!(bytes[0], CTRL_C | CTRL_D) { None } else { Some(char::from(bytes[0])) })
}

/// Returns once the editor has exited.
pub fn edit(context: &Context, file: &Path) -> Result<()> {
    let named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| context.variable(name));
    let editor = named.into_iter().find(|editor| !editor.trim().is_empty()).unwrap_or("vi");
    let status = Command::new("/bin/sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file).status()?;
    if status.success() { Ok(()) } else { Err(Error::new(format!("the editor `{editor}` has failed ({status})"))) }
}
