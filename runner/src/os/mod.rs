//! All that differs between systems, behind one set of names.
//!
//! `linux` uses `/proc`, pidfds, a subreaper, `signalfd` and namespaces. `portable` uses POSIX calls and crates that
//! work on Linux and on macOS. It is what macOS gets, and the feature `portable` selects it on Linux, where it can be
//! tested. Each function says on its own side what it can promise there.

mod types;

cfg_select! {
    all(target_os = "linux", not(feature = "portable")) => {
        mod linux;
        use self::linux as side;
    }
    _ => {
        mod portable;
        use self::portable as side;
    }
}

pub use self::side::descriptors::REPORTS_CLOSED_FIFO;
pub(crate) use self::side::descriptors::{DETACH, close_inherited, most_descriptors};
pub use self::side::files::{
    VIRTUAL_FOLDERS, extras, is_in_memory, mount_id, path_of, start_writeback, sync_filesystem,
};
pub(crate) use self::side::files::{finish_syncs, punch_hole, sync_in_batch, unwritten_bytes};
pub use self::side::machine::{NO_CONTAINER, SYSTEM, boot_id, container_id, ephemeral_ports, host_id, keep_awake};
pub(crate) use self::side::processes::{
    ADOPTS_ORPHANS, adopt_orphans, children, command_line, processes, runs_own_program, set_name, signal, stat,
    stderr_of,
};
pub use self::side::processes::{
    OWN_PROGRAM_OUTLASTS_UPGRADE, PROCESS_CONTROL_HINT, check_process_control, is_occupied, own_program,
    own_program_for_others,
};
pub(crate) use self::side::sandbox;
pub(crate) use self::side::signals::Signals;
pub(crate) use self::types::Stat;
pub use self::types::{Process, System};
