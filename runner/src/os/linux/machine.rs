//! Which machine, boot and container this process is in.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::os::types::System;

pub const SYSTEM: System = System::Linux;

/// The [`container_id`] of the machine itself, from which the processes of all containers can be seen. The kernel gives
/// the first pid namespace this inode.
pub const NO_CONTAINER: u64 = 0xEFFF_FFFC;

/// Processes with the same id mean the same by a pid. It is the inode of the pid namespace.
pub fn container_id() -> io::Result<u64> {
    Ok(fs::metadata("/proc/self/ns/pid")?.ino())
}

/// A name that changes when the machine restarts, and only then.
pub fn boot_id() -> io::Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).map_err(crate::durable::at(path))?.trim().to_owned())
}

/// A name for this machine that outlasts a reboot.
pub fn host_id() -> io::Result<String> {
    match fs::read_to_string("/etc/machine-id") {
        Ok(id) if !id.trim().is_empty() => Ok(crate::digest::of_bytes(id.as_bytes())[..16].to_owned()),
        _ => Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned()),
    }
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> std::ops::RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|bound| bound.parse().ok());
    bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(u16::MAX)
}

/// The command that keeps the machine from going to sleep by itself for as long as this process lives. Linux has none
/// that every machine has.
pub fn keep_awake() -> Option<Vec<String>> {
    None
}
