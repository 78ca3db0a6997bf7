//! A private state directory, project and home for one test, and the real binary to use them with.

#![allow(dead_code, reason = "each test suite uses a different part")]

pub mod processes;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub use self::processes::is_alive;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cohort");

/// Whether the program is the build that macOS gets.
pub const IS_PORTABLE: bool = cfg!(any(feature = "portable", target_os = "macos"));

/// No condition takes this long unless something is broken.
const PATIENCE: Duration = Duration::from_secs(120);

/// `gate NAME` blocks until the test calls [`World::open`]. It says that it is waiting in `NAME.reached`.
const GATE: &str = "#!/bin/sh\n: > \"$WORLD/$1.reached\"\nwhile [ ! -e \"$WORLD/$1.open\" ]; do sleep 0.02; done\n";
/// `mark TEXT` appends a line that [`World::marks`] reads.
const MARK: &str = "#!/bin/sh\necho \"$*\" >> \"$WORLD/marks\"\n";

pub struct World {
    root: TempDir,
    pub env: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Output {
    /// 128 plus the signal, if it was killed.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn fixture(path: &str) -> String {
    format!("{}/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Polls until `condition` gives a value.
#[track_caller]
pub fn until_some<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    until_some(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(text.as_ref().contains(part), "no {part:?} in:\n{}", text.as_ref());
    }
}

/// Reports a part of a test that did not run. The harness would hide what `eprintln!` prints in a test that passes.
pub fn say_skipped(what: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {what}\n").as_bytes()).unwrap();
}

pub fn send(pid: i32, signal: Signal) {
    let _ = signal::kill(Pid::from_raw(pid), signal);
}

#[track_caller]
pub fn pid(value: &Value) -> i32 {
    value.as_i64().expect("a pid") as i32
}

/// One field of every step, or of every entry of a list.
pub fn each(status: &Value, field: &str) -> Value {
    let list = status.as_array().or(status["steps"].as_array()).or(status["results"].as_array());
    list.unwrap().iter().map(|step| step[field].clone()).collect()
}

/// Runs a script whose mounts nobody else sees, and which end with it.
pub fn with_own_mounts(world: &World, script: &str) -> Output {
    let arguments = ["100", "unshare", "--map-root-user", "--mount", "sh", "-c", script];
    world.command("timeout").args(arguments).output().unwrap().into()
}

/// What to put before a command so that file modes bind it, even as root.
pub fn heeding_modes() -> &'static str {
    let as_root = "setpriv --bounding-set=-dac_override,-dac_read_search,-fowner --inh-caps=-all";
    if nix::unistd::geteuid().is_root() { as_root } else { "" }
}

/// As if the machine had slept through many of a schedule's times.
pub fn make_due(world: &World, name: &str) {
    let edit = r#"sed -i 's/"next":[0-9]*/"next":1/' $0.json; rm -f next"#;
    world
        .command("flock")
        .current_dir(world.path("state/schedules"))
        .args(["lock", "sh", "-c", edit, name])
        .status()
        .unwrap();
}

/// Whether a sandbox can be set up.
pub fn has_sandbox() -> bool {
    !IS_PORTABLE && which::which("bwrap").is_ok()
}

/// A number from the environment, for tests that are longer on demand.
pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

impl Output {
    #[track_caller]
    pub fn code(self, code: i32) -> Output {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Stdout, less its final line feed, of a command that must succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        self.code(0).stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// It must have been refused, with these words.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert_has(self.code(2).stderr, words);
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Output {
        let killed = std::os::unix::process::ExitStatusExt::signal(&output.status).map(|signal| 128 + signal);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Output {
            code: output.status.code().or(killed).unwrap(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl World {
    /// With a cleared environment, and only `cohort`, `gate`, `mark` and the system's own programs on its path.
    ///
    /// The tests' scripts need GNU's tools and util-linux. Where those are not the system's, `TEST_TOOLS` lists their folders.
    pub fn new() -> World {
        let root = tempfile::Builder::new().prefix("cohort-test-").tempdir().unwrap();
        let at = |name: &str| {
            fs::canonicalize(root.path()).unwrap().join(name).to_str().unwrap().trim_end_matches('/').to_owned()
        };
        ["project", "home", "bin", "tmp"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        std::os::unix::fs::symlink(BINARY, at("bin/cohort")).unwrap();
        // On macOS, `/tmp` and `/var` are links.
        let linked = |name: &str| if IS_PORTABLE { at(&format!("via-link/{name}")) } else { at(name) };
        if IS_PORTABLE {
            std::os::unix::fs::symlink(".", at("via-link")).unwrap();
        }
        let tools = std::env::var("TEST_TOOLS").map_or(String::new(), |folders| folders + ":");
        let env = [
            ("WORLD", at("")),
            ("HOME", at("home")),
            ("TMPDIR", linked("tmp")),
            ("PATH", format!("{}:{tools}/usr/bin:/bin", at("bin"))),
            ("COHORT_HOME", linked("state")),
            ("COHORT_CONFIG", at("home/config.toml")),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ];
        let world = World { env: env.map(|(name, value)| (name.to_owned(), value)).into(), root };
        world.program("gate", GATE);
        world.program("mark", MARK);
        world
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.into(), value.to_string());
    }

    /// A path below the world's root. The working directory is `project`.
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.env["WORLD"]).join(name)
    }

    /// A path in a run's directory.
    pub fn run_file(&self, id: &str, name: &str) -> PathBuf {
        Path::new(&self.env["COHORT_HOME"]).join("runs").join(id).join(name)
    }

    /// Writes a file in the project.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path("project").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Reads a file in the project.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path("project").join(name)).unwrap()
    }

    /// Puts a script on the path.
    pub fn program(&self, name: &str, script: &str) {
        // Written by a child, since a file that another test's fork holds open cannot be executed.
        let path = self.path("bin").join(name);
        assert!(
            Command::new("sh")
                .args(["-c", r#"printf %s "$1" > "$0""#])
                .arg(&path)
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn settings(&self, toml: &str) {
        fs::write(&self.env["COHORT_CONFIG"], toml).unwrap();
    }

    /// Writes the project's file, commits it if there is a repository, and trusts it.
    #[track_caller]
    pub fn project(&self, toml: &str) {
        self.write(".cohort/config.toml", toml);
        if self.path("project/.git").exists() {
            let commit = "git commit -q --no-verify --allow-empty -m 'Set the project up' -- .cohort/config.toml";
            self.sh(&format!("git add .cohort/config.toml && {commit}")).ok();
        }
        self.cohort("trust").ok();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.path("project")).stdin(Stdio::null());
        command
    }

    /// Runs a shell script in the project.
    pub fn sh(&self, script: &str) -> Output {
        self.command("/bin/sh").args(["-c", script]).output().unwrap().into()
    }

    /// Runs `cohort` with arguments that are split as a shell would split them.
    pub fn cohort(&self, arguments: &str) -> Output {
        self.command(BINARY).args(shlex::split(arguments).unwrap()).output().unwrap().into()
    }

    /// Submits a run, and returns its id.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        self.cohort(&format!("run {arguments}")).ok()
    }

    /// Submits a YAML list of steps, with more arguments after it.
    #[track_caller]
    pub fn chain(&self, steps: &str, arguments: &str) -> String {
        self.try_chain(steps, arguments).ok()
    }

    pub fn try_chain(&self, steps: &str, arguments: &str) -> Output {
        fs::write(self.path("test.chain.yaml"), steps).unwrap();
        self.cohort(&format!("run {} {arguments}", self.path("test.chain.yaml").display()))
    }

    /// Waits for a run, checks the exit code, and returns its result.
    #[track_caller]
    pub fn wait(&self, id: &str, code: i32) -> Value {
        self.cohort(&format!("wait {id} --json --timeout {}", PATIENCE.as_secs())).code(code).json()
    }

    /// The status file itself. Unlike `cohort status`, reading it repairs nothing.
    #[track_caller]
    pub fn status(&self, id: &str) -> Value {
        serde_json::from_slice(&fs::read(self.run_file(id, "status.json")).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn until_status(&self, id: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE - Duration::from_secs(1);
        until_some("the status fits", || {
            let status = self.status(id);
            assert!(Instant::now() < deadline, "the status never fitted: {status:#}");
            condition(&status).then_some(status)
        })
    }

    /// The status once the step at `index` is running and has its pids.
    #[track_caller]
    pub fn until_running(&self, id: &str, index: usize) -> Value {
        self.until_status(id, |status| status["steps"][index]["pid"].is_number())
    }

    #[track_caller]
    pub fn until_state(&self, id: &str, state: &str) -> Value {
        self.until_status(id, |status| status["state"] == state)
    }

    #[track_caller]
    pub fn until_reached(&self, gate: &str) {
        until(&format!("the gate {gate} is reached"), || self.path(&format!("{gate}.reached")).exists());
    }

    pub fn open(&self, gate: &str) {
        fs::write(self.path(&format!("{gate}.open")), "").unwrap();
    }

    /// What the steps recorded with `mark`, in order.
    pub fn marks(&self) -> Vec<String> {
        fs::read_to_string(self.path("marks")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Makes the project a git repository with these files committed.
    pub fn repository(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, contents)| self.write(name, contents));
        self.sh("git init -q -b main && git config user.name Test && git config user.email test@example.com && git add -A && git commit -qm first").ok();
    }

    /// The live processes that this world started, each with its arguments.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let root = self.root.path().file_name().unwrap().to_str().unwrap();
        let ours = |pid: i32| {
            let arguments = processes::arguments(pid);
            let is_starting = arguments.is_empty() && processes::is_starting_in(pid, self.root.path());
            let is_role = arguments.starts_with("cohort __") && arguments.contains(root);
            (is_starting || is_role || processes::has_variable_with(pid, root)).then_some((pid, arguments))
        };
        processes::pids().into_iter().filter_map(ours).filter(|(pid, _)| is_alive(*pid)).collect()
    }

    #[track_caller]
    pub fn until_quiet(&self) {
        let deadline = Instant::now() + PATIENCE / 4;
        // One scan can miss a process that is handing over to a new one.
        while let Some(left) = (0..3).map(|_| self.processes()).find(|left| !left.is_empty()) {
            assert!(Instant::now() < deadline, "left running: {left:#?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Parents are stopped before their children. In `posix_spawn` a parent takes no signal until its child has
    /// reached `exec`, so behind a stopped child its other threads would never stop.
    pub fn stop_together(&self, pids: &[i32]) {
        let has_parent_here = |pid: &i32| processes::parent(*pid).is_some_and(|parent| pids.contains(&parent));
        let (children, parents): (Vec<i32>, Vec<i32>) = pids.iter().copied().partition(has_parent_here);
        let named: Vec<_> = parents.iter().map(|&pid| (pid, processes::arguments(pid))).collect();
        until(&format!("these are stopped: {named:#?}"), || {
            // Sent again each time, since a sweep continues the processes that it ends.
            parents.iter().for_each(|&pid| send(pid, Signal::SIGSTOP));
            !parents.iter().any(|&pid| processes::is_running(pid))
        });
        if !children.is_empty() {
            self.stop_together(&children);
        }
    }

    /// Kills these processes at one stroke, so that none can react to another's death.
    pub fn kill_together(&self, pids: &[i32]) {
        self.stop_together(pids);
        pids.iter().for_each(|&pid| send(pid, Signal::SIGKILL));
        until("they are dead", || !pids.iter().any(|&pid| is_alive(pid)));
    }

    pub fn kill_everything(&self) {
        while let pids @ [_, ..] = &self.processes().iter().map(|(pid, _)| *pid).collect::<Vec<_>>()[..] {
            self.kill_together(pids);
        }
    }

    /// Kills everything, and makes the runs that were submitted so far seem to be from an earlier boot.
    pub fn restart(&self) {
        self.kill_everything();
        let plans_and_attempts = "find $COHORT_HOME/runs -name plan.json -o -name started";
        self.sh(&format!("{plans_and_attempts} | xargs sed -i s/{}/earlier/", processes::boot_id())).ok();
    }
}

/// Every test also asserts that it leaves nothing running.
impl Drop for World {
    fn drop(&mut self) {
        let failed = std::thread::panicking();
        let quiet = failed || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.until_quiet())).is_ok();
        if failed || !quiet {
            self.kill_everything();
            self.root.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.root.path().display());
        }
        assert!(quiet, "processes were left running");
    }
}
