//! What neither POSIX nor a crate has one way to say. The part for macOS is the only code of this crate that no test on
//! Linux can run.

use std::fs::File;
use std::io;

use nix::libc::c_int;

use crate::os::types::System;

cfg_select! {
    target_os = "macos" => {
        pub const SYSTEM: System = System::MacOs;
        /// Not `kern.boottime`, which moves whenever the clock is set.
        pub const BOOT_ID: &str = "kern.bootsessionuuid";
        /// `POSIX_SPAWN_SETSID` of `<sys/spawn.h>`, which the crate `libc` lacks. The second flag keeps from the child a pipe
        /// that another thread has just made, since macOS cannot make one close-on-exec in the same call.
        pub const DETACH: c_int = 0x0400 | nix::libc::POSIX_SPAWN_CLOEXEC_DEFAULT;

        /// See sync_volume_np(3). A plain `sync` may return before the data is written.
        pub fn sync_filesystem(file: &File) -> io::Result<()> {
            const SYNC_VOLUME_FULLSYNC: c_int = 0x01;
            const SYNC_VOLUME_WAIT: c_int = 0x02;
            // SAFETY: this is the declaration in `<unistd.h>`. It takes plain integers, and fails for a bad descriptor.
            unsafe extern "C" {
                safe fn fsync_volume_np(descriptor: c_int, flags: c_int) -> c_int;
            }
            match fsync_volume_np(std::os::fd::AsRawFd::as_raw_fd(file), SYNC_VOLUME_FULLSYNC | SYNC_VOLUME_WAIT) {
                0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        }
    }
    target_os = "linux" => {
        pub const SYSTEM: System = System::PortableLinux;
        pub const BOOT_ID: &str = "kernel.random.boot_id";
        pub const DETACH: c_int = nix::libc::POSIX_SPAWN_SETSID as c_int;

        /// On Linux, `sync` waits for the data.
        pub fn sync_filesystem(file: &File) -> io::Result<()> {
            nix::unistd::sync();
            file.sync_all()
        }
    }
    _ => {
        compile_error!("cohort builds for Linux and macOS only");
    }
}
