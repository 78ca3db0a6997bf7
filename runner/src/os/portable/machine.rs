//! Which machine and boot this process is in.

use std::io;

use sysctl::{Ctl, Sysctl};

use super::native::BOOT_ID;
pub use super::native::SYSTEM;

/// The [`container_id`] of the machine itself.
pub const NO_CONTAINER: u64 = 0;

/// All processes of a Mac mean the same by a pid.
pub fn container_id() -> io::Result<u64> {
    Ok(NO_CONTAINER)
}

/// A name that changes when the machine restarts, and only then.
pub fn boot_id() -> io::Result<String> {
    let id = Ctl::new(BOOT_ID).and_then(|control| control.value_string());
    id.map(|id| id.trim().to_owned()).map_err(|error| io::Error::other(format!("{BOOT_ID} cannot be read: {error}")))
}

/// A name for this machine that outlasts a reboot. The host name comes last, since a Mac takes it from the network.
pub fn host_id() -> io::Result<String> {
    match machine_uid::get() {
        Ok(id) if !id.is_empty() => Ok(crate::digest::of_bytes(id.as_bytes())[..16].to_owned()),
        _ => Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned()),
    }
}

/// The ports that the kernel gives to outgoing connections, unless it is told otherwise. Those of macOS are among Linux's.
pub fn ephemeral_ports() -> std::ops::RangeInclusive<u16> {
    32_768..=u16::MAX
}

/// The command that keeps the machine from going to sleep by itself for as long as this process lives.
pub fn keep_awake() -> Option<Vec<String>> {
    Some(["caffeinate", "-i", "-w", &std::process::id().to_string()].map(str::to_owned).into())
}
