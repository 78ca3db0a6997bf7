//! Filesystems in image files, whose power can be cut.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// XFS needs 300 MB. The image is sparse.
const SIZE: u64 = 512 << 20;

/// The state, the project and the home each have a disk, so that syncing one does nothing for another.
pub struct Disks<'a>([Disk<'a>; 3]);

impl<'a> Disks<'a> {
    pub const NAMES: [&'static str; 3] = ["disk1", "disk2", "disk3"];

    pub fn new(world: &'a World, filesystem: &str) -> Disks<'a> {
        Disks(Disks::NAMES.map(|name| Disk::new(world, name, filesystem)))
    }

    pub fn sync(&self) {
        self.0.iter().for_each(|disk| nix::unistd::syncfs(File::open(&disk.mount_point).unwrap()).unwrap());
    }

    /// Drops all that has not reached the disks, kills the world's processes, and mounts what is left.
    ///
    /// The processes outlive the disks by a moment, in which they can write nothing to them. What they
    /// say in that moment could not be said after a real cut, so the caller must look before, not after.
    /// The state's disk goes first, so none of it is recorded.
    pub fn cut(&mut self) {
        self.0.iter().for_each(Disk::shut_down);
        self.0.iter_mut().for_each(Disk::unmount);
        self.0.iter_mut().for_each(Disk::mount);
    }
}

struct Disk<'a> {
    world: &'a World,
    image: PathBuf,
    mount_point: PathBuf,
    /// The device, while it is mounted.
    mounted: Option<u64>,
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    Output::from(output).ok()
}

fn device(path: &Path) -> u64 {
    fs::metadata(path).unwrap().dev()
}

impl<'a> Disk<'a> {
    /// Makes a filesystem, and mounts it at `name` in the world.
    fn new(world: &'a World, name: &str, filesystem: &str) -> Disk<'a> {
        let (image, mount_point) = (world.path(&format!("{name}.img")), world.path(name));
        let mut disk = Disk { world, image, mount_point, mounted: None };
        File::create_new(&disk.image).unwrap().set_len(SIZE).unwrap();
        run(Command::new(format!("mkfs.{filesystem}")).arg("-q").arg(&disk.image));
        disk.mount();
        disk
    }

    fn mount(&mut self) {
        fs::create_dir(&self.mount_point).unwrap();
        run(Command::new("mount").args(["-o", "loop"]).arg(&self.image).arg(&self.mount_point));
        self.mounted = Some(device(&self.mount_point));
    }

    fn shut_down(&self) {
        // Given a plain folder, xfs_io would shut down the filesystem that the folder is on.
        assert_ne!(device(&self.mount_point), device(self.mount_point.parent().unwrap()), "nothing is mounted");
        assert_eq!(Some(device(&self.mount_point)), self.mounted, "something else is mounted");
        // Without `-f` the journal is not flushed. ext4 takes the same request.
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.mount_point));
        assert!(File::create(self.mount_point.join("probe")).is_err(), "the disk still takes writes");
    }

    fn unmount(&mut self) {
        // A scan can miss a process that is just starting, which then keeps the disk busy.
        until("the disk is unmounted", || {
            self.world.kill_everything();
            Command::new("umount").arg(&self.mount_point).output().unwrap().status.success()
        });
        self.mounted = None;
        self.world.kill_everything();
        // Another test's mount namespace may have a copy of the mount, which would keep the dead
        // filesystem for the next `mount` to find. Removing the folder detaches every copy.
        fs::remove_dir(&self.mount_point).unwrap();
        until("the loop device is free", || run(Command::new("losetup").arg("-j").arg(&self.image)).is_empty());
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        if self.mounted.is_some() {
            self.world.kill_everything();
            let _ = Command::new("umount").arg("--lazy").arg(&self.mount_point).status();
        }
    }
}
