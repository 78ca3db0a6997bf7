//! The programs that the pages use, set up to work with no network.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::lab::Lab;
use crate::support::Output;

/// Runs one of the installers in `tests/kit`, and returns the folder that it prints.
pub fn install(script: &str) -> String {
    let script = format!("{}/tests/kit/{script}", env!("CARGO_MANIFEST_DIR"));
    Output::from(Command::new(script).output().unwrap()).ok()
}

/// The settings are files in the home, since a schedule and an MCP server pass few variables on.
pub fn provide(lab: &Lab) {
    let tools = install("install-build-tools");
    // rustup's own `cargo` would look for its toolchain in the throw-away home.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let programs = [
        ("python3", "/usr/bin/python3".to_owned()),
        ("uv", format!("{tools}/bin/uv")),
        ("cargo", format!("{toolchain}/cargo")),
        ("rustc", format!("{toolchain}/rustc")),
        ("rustdoc", format!("{toolchain}/rustdoc")),
    ];
    for (name, program) in programs {
        lab.world.program(name, &format!("#!/bin/sh\nexec '{program}' \"$@\"\n"));
    }
    // No page may reach this machine's crontab.
    lab.world.program("crontab", "#!/bin/sh\necho 'no crontab for this test' >&2\nexit 1\n");

    let pip = format!("[global]\nno-index = true\nfind-links = {tools}/wheels\ndisable-pip-version-check = true\n");
    let files = [
        (".gitconfig", "[user]\nname = Test\nemail = test@example.com\n"),
        (".config/pip/pip.conf", &pip),
        (".config/uv/uv.toml", "offline = true\npython-downloads = 'never'\n"),
        (".npmrc", "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n"),
        (".cargo/config.toml", "[net]\noffline = true\n"),
    ];
    let home = lab.home();
    for (name, text) in files {
        let path = home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

/// Has cohort find its line in the crontab, as after `cohort cron --install`. The test has to run the reconciler itself.
pub fn pretend_cron_is_installed(lab: &Lab) {
    let line = lab.cohort("cron").ok();
    lab.world.program("crontab", &format!("#!/bin/sh\ntest \"$1\" = -l && cat <<'END'\n{line}\nEND\n"));
}
