//! The machine's processes, as the tests see them. This shares no code with the program's own view.

pub use self::table::{arguments, boot_id, has_variable_with, is_alive, is_running, is_starting_in, parent, pids};

#[cfg(target_os = "linux")]
mod table {
    use std::fs;
    use std::path::Path;

    fn read(pid: i32, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).replace('\0', " ")
    }

    fn state(stat: &str) -> Option<char> {
        stat.rsplit(") ").next()?.chars().next()
    }

    pub fn pids() -> Vec<i32> {
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn is_alive(pid: i32) -> bool {
        !matches!(state(&read(pid, "stat")), None | Some('Z' | 'X'))
    }

    /// Whether any of its threads is neither stopped nor dead.
    pub fn is_running(pid: i32) -> bool {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        stats.any(|stat| matches!(state(&stat), Some('R' | 'S')))
    }

    pub fn parent(pid: i32) -> Option<i32> {
        read(pid, "stat").rsplit(") ").next()?.split(' ').nth(1)?.parse().ok()
    }

    /// Each is followed by a space.
    pub fn arguments(pid: i32) -> String {
        read(pid, "cmdline")
    }

    pub fn has_variable_with(pid: i32, text: &str) -> bool {
        read(pid, "environ").contains(text)
    }

    /// In the middle of an exec a process has neither arguments nor variables, but it has its run's lock or log.
    pub fn is_starting_in(pid: i32, root: &Path) -> bool {
        (0..3).any(|number| fs::read_link(format!("/proc/{pid}/fd/{number}")).is_ok_and(|file| file.starts_with(root)))
    }

    pub fn boot_id() -> String {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().to_owned()
    }
}

#[cfg(target_os = "macos")]
mod table {
    use std::path::Path;
    use std::process::Command;

    use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

    fn read<T: Default>(pid: i32, take: impl FnOnce(&Process) -> T) -> T {
        let pid = Pid::from_u32(pid as u32);
        let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).with_environ(UpdateKind::Always);
        let mut table = System::new().unwrap();
        table.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        table.process(pid).map(take).unwrap_or_default()
    }

    pub fn pids() -> Vec<i32> {
        let mut table = System::new().unwrap();
        table.refresh_processes_specifics(ProcessesToUpdate::All, false, ProcessRefreshKind::nothing());
        table.processes().keys().map(|pid| pid.as_u32() as i32).collect()
    }

    pub fn is_alive(pid: i32) -> bool {
        read(pid, |found| found.status() != ProcessStatus::Zombie)
    }

    pub fn is_running(pid: i32) -> bool {
        read(pid, |found| !matches!(found.status(), ProcessStatus::Zombie | ProcessStatus::Stop))
    }

    pub fn parent(pid: i32) -> Option<i32> {
        read(pid, |found| found.parent().map(|parent| parent.as_u32() as i32))
    }

    pub fn arguments(pid: i32) -> String {
        read(pid, |found| found.cmd().iter().map(|word| format!("{} ", word.display())).collect())
    }

    pub fn has_variable_with(pid: i32, text: &str) -> bool {
        read(pid, |found| found.environ().iter().any(|entry| entry.to_string_lossy().contains(text)))
    }

    pub fn is_starting_in(_pid: i32, _root: &Path) -> bool {
        false
    }

    pub fn boot_id() -> String {
        let output = Command::new("/usr/sbin/sysctl").args(["-n", "kern.bootsessionuuid"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}
