//! The one way out of a sandbox: a process inside knocks, and its keeper starts a server for that one call.
//!
//! It is made of FIFOs, which work on a read-only mount and under the filters that agents' own sandboxes
//! put on sockets. Only the outside makes files here, so the inside can plant none.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use crate::bell::{self, Bell};
use crate::environ::Environ;
use crate::{crash, durable, os, spawn};

const DOOR: &str = "door";
/// A knock is the name of its call, in this many hexadecimal digits, and a line feed.
const NAME_LENGTH: usize = 16;
/// Both ends open them in this order. The caller writes the first, and reads the others.
const PIPES: [&str; 4] = ["to-server", "to-caller", "stdout", "stderr"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Channel {
    pub dir: PathBuf,
    /// This program's arguments as a server. The call's folder follows them.
    pub server: Vec<String>,
}

/// One end of a call.
pub struct Call {
    pub to_server: File,
    pub to_caller: File,
    pub stdout: File,
    pub stderr: File,
}

/// The keeper's end.
pub(crate) struct Door {
    bell: Bell,
    channel: Channel,
    environ: Environ,
}

impl Door {
    /// Servers have `marks` in their environment.
    pub fn open(channel: &Channel, marks: &Environ) -> io::Result<Door> {
        let environ = spawn::own_environ().into_iter().chain(marks.clone()).collect();
        Ok(Door { bell: Bell::listen(&channel.dir.join(DOOR))?, channel: channel.clone(), environ })
    }

    /// Starts a server for each knock. The keeper reaps them, and ends them with the rest.
    pub fn answer(&self) {
        let knocks = self.bell.take();
        let is_name = |name: &&str| name.len() == NAME_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        for name in String::from_utf8_lossy(&knocks).lines().filter(is_name) {
            let mut argv: Vec<OsString> =
                ["cohort".into()].into_iter().chain(self.channel.server.iter().map(Into::into)).collect();
            argv.push(self.channel.dir.join(name).into());
            let start = || spawn::process(&os::own_program()?, &argv, &self.environ, Some([None; 3]));
            // The caller gives up by itself.
            let _ = crash::around("keeper.serve", start);
        }
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Call {
    /// From inside. `number` tells this call from the others of its attempt.
    pub fn make(channel: &Path, number: u64) -> io::Result<Call> {
        const PAUSE: Duration = Duration::from_millis(2);
        const LOOKS: u32 = 15_000;
        let (name, unanswered) =
            (format!("{number:0NAME_LENGTH$x}"), || io::Error::other("this step's keeper does not answer"));
        let mut door = bell::open_to_ring(&channel.join(DOOR)).ok_or_else(unanswered)?;
        door.write_all(format!("{name}\n").as_bytes())?;
        let dir = channel.join(name);
        for _ in 0..LOOKS {
            if dir.exists() {
                return Call::open(&dir, true);
            }
            std::thread::sleep(PAUSE);
        }
        Err(unanswered())
    }

    /// From the server, which was told `dir`.
    pub fn take(dir: &Path) -> io::Result<Call> {
        let draft = dir.with_extension("new");
        durable::make_dirs(&draft)?;
        PIPES.iter().try_for_each(|pipe| nix::unistd::mkfifo(&draft.join(pipe), Mode::S_IRUSR | Mode::S_IWUSR))?;
        fs::rename(&draft, dir)?;
        let call = Call::open(dir, false);
        durable::remove_tree(dir).and(call)
    }

    fn open(dir: &Path, is_caller: bool) -> io::Result<Call> {
        let open = |index: usize| {
            let writes = (index == 0) == is_caller;
            File::options().read(!writes).write(writes).open(dir.join(PIPES[index]))
        };
        Ok(Call { to_server: open(0)?, to_caller: open(1)?, stdout: open(2)?, stderr: open(3)? })
    }
}
