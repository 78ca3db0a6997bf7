//! Whether this process can see a run's processes.

use std::io;

use runner::os;

use crate::model::plan::Site;
use crate::store::Home;

pub fn here(home: &Home) -> io::Result<Site> {
    Ok(Site {
        host: os::host_id()?,
        boot_id: os::boot_id()?,
        container: os::container_id()?,
        mount: os::mount_id(home.root()),
    })
}

/// A caller in a sandbox or on another host would take live processes for dead ones, and a
/// supervisor that it started would die with the sandbox.
///
/// A run with no job in flight has no processes to mistake, so it may move between containers, as
/// it must when one is restarted. It is never taken from the host itself into one.
pub fn can_supervise(home: &Home, site: &Site, in_flight: bool) -> io::Result<bool> {
    let here = here(home)?;
    Ok(match here.boot_id == site.boot_id {
        true if !in_flight && site.container != os::NO_CONTAINER => true,
        true => [site.container, os::NO_CONTAINER].contains(&here.container),
        // After a reboot there are no processes to see.
        false => here.host == site.host,
    })
}
