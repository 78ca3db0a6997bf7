//! The ports of the worktrees.
//!
//! `ports/20310` is a link to the tree that has the ports 20310 to 20319. A link that leads nowhere holds none, so
//! however a tree goes, its ports go with it.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use runner::lock::Lock;
use runner::{crash, durable, os};

use super::Home;
use crate::model::id::{RunId, StepId};

const PORTS_OF_A_TREE: u16 = 10;
/// Below this are the usual ports of databases and servers, and those that browsers and `fetch` refuse.
const LOWEST: u16 = 10_100;

impl Home {
    fn ports_dir(&self) -> PathBuf {
        self.root.join("ports")
    }

    /// The first of the ports of a tree that is on disk. It is given them the first time. `None` if none are free.
    pub fn first_port(&self, run: &RunId, tree: &StepId) -> io::Result<Option<u16>> {
        let dir = self.ports_dir();
        let path = self.tree(run, tree);
        let target = Path::new("..").join(path.strip_prefix(&self.root).unwrap_or(&path));
        durable::make_dirs(&dir)?;
        let _only_one = Lock::take_dir(&dir)?;
        let taken = self.live_ports()?;
        let link = |first: u16| dir.join(first.to_string());
        if let Some(&own) = taken.iter().find(|&&first| fs::read_link(link(first)).is_ok_and(|found| found == target)) {
            return Ok(Some(own));
        }
        let Some(first) = candidates().into_iter().find(|first| !taken.contains(first) && are_free(*first)) else {
            return Ok(None);
        };
        crash::around("ports.take", || symlink(&target, link(first)).map_err(durable::at(&dir)))?;
        // A set-up may write the number into the tree, which can outlast a power cut.
        durable::sync_parents(&link(first), if taken.is_empty() { 2 } else { 1 })?;
        Ok(Some(first))
    }

    /// Frees the ports of the trees that are gone, so that one which is made again under its name gets new ones.
    pub fn release_ports(&self) -> io::Result<()> {
        let Some(_only_one) = durable::optional(Lock::take_dir(&self.ports_dir()))? else { return Ok(()) };
        self.live_ports().map(drop)
    }

    /// The first port of each tree. It removes the other links, so the caller holds the folder's lock.
    fn live_ports(&self) -> io::Result<Vec<u16>> {
        let mut live = Vec::new();
        for name in durable::names(&self.ports_dir())? {
            let link = self.ports_dir().join(&name);
            if link.try_exists()? {
                live.extend(name.parse::<u16>());
            } else {
                crash::around("ports.release", || durable::remove(&link))?;
            }
        }
        Ok(live)
    }
}

/// In random order, so that another state directory is unlikely to choose the same. Those that the kernel gives to
/// outgoing connections come last: they are for a machine on which it may give all.
fn candidates() -> Vec<u16> {
    let ephemeral = os::ephemeral_ports();
    let mut all: Vec<u16> = (LOWEST..u16::MAX - PORTS_OF_A_TREE).step_by(PORTS_OF_A_TREE.into()).collect();
    fastrand::shuffle(&mut all);
    all.sort_by_key(|first| first <= ephemeral.end() && first + PORTS_OF_A_TREE > *ephemeral.start());
    all
}

fn are_free(first: u16) -> bool {
    let is_in_use = |outcome: io::Result<()>| outcome.is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    // On macOS, a listener on one address does not keep another from the port on all addresses.
    let addresses: [IpAddr; 4] = [
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::UNSPECIFIED.into(),
        Ipv4Addr::LOCALHOST.into(),
        Ipv6Addr::LOCALHOST.into(),
    ];
    !(first..first + PORTS_OF_A_TREE).any(|port| {
        addresses.iter().any(|&address| is_in_use(TcpListener::bind((address, port)).map(drop)))
            || is_in_use(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).map(drop))
    })
}
