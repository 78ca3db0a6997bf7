//! Runs the reconciler from a launchd agent, on macOS.
//!
//! A job of cron's runs outside the login session, and so cannot read the keychain, where agent CLIs and gh keep their
//! logins. An agent of launchd's runs inside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use runner::{crash, digest, durable};

use super::paths::paths;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::ops::Context;

/// Each state directory has an agent of its own.
fn label(context: &Context) -> String {
    let sum = digest::of_bytes(context.home.root().as_os_str().as_encoded_bytes());
    format!("cohort.reconcile.{}", &sum[..8])
}

/// Where launchd looks for the agent at each login.
fn file(context: &Context) -> Result<PathBuf> {
    let home = context.variable("HOME").ok_or_else(|| Error::new("there is no home directory").hint("set HOME"))?;
    Ok(Path::new(home).join("Library/LaunchAgents").join(format!("{}.plist", label(context))))
}

pub(super) fn is_installed(context: &Context) -> bool {
    file(context).is_ok_and(|file| file.exists())
}

/// The agent's property list.
///
/// Supervisors must outlive the reconciler that starts them. Unless its type is `Interactive`, launchd throttles its
/// use of the CPU and the disk, and that of all steps below it.
pub fn agent(context: &Context) -> Result<String> {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let [home, settings, program] = paths(context)?.map(escape);
    let label = label(context);
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key><array><string>{program}</string><string>reconcile</string></array>
  <key>EnvironmentVariables</key>
  <dict>
    <key>COHORT_HOME</key><string>{home}</string>
    <key>COHORT_CONFIG</key><string>{settings}</string>
  </dict>
  <key>RunAtLoad</key><true/>
  <key>StartInterval</key><integer>60</integer>
  <key>AbandonProcessGroup</key><true/>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
    ))
}

/// Writes the agent's file and has launchd load it. Returns the file, and whether anything had to change.
pub fn install(context: &Context) -> Result<(PathBuf, bool)> {
    let file = file(context)?;
    let wanted = agent(context)?;
    let domain = format!("gui/{}", nix::unistd::getuid());
    let service = format!("{domain}/{}", label(context));
    let is_loaded = launchctl(context, &["print", &service])?.status.success();
    if is_loaded && fs::read_to_string(&file).is_ok_and(|found| found == wanted) {
        return Ok((file, false));
    }
    // The old agent goes before its file does, so that a loaded one is always that of the file.
    if is_loaded {
        launchctl(context, &["bootout", &service])?;
    }
    file.parent().map_or(Ok(()), durable::make_dirs)?;
    crash::around("launchd.write", || durable::replace(&file, wanted.as_bytes()))?;
    let loaded = launchctl(context, &["bootstrap", &domain, &file.to_string_lossy()])?;
    if loaded.status.success() {
        return Ok((file, true));
    }
    let complaint = text::gist(&String::from_utf8_lossy(&loaded.stderr), 300);
    Err(Error::new(format!("launchd did not load {}: {complaint}", file.display())).hint(
        "it is loaded at your next login; to load it now, run this again from a terminal on the Mac's own screen",
    ))
}

fn launchctl(context: &Context, arguments: &[&str]) -> Result<Output> {
    let output = Command::new("launchctl").args(arguments).env_clear().envs(&context.environ).output();
    output.map_err(|error| Error::new(format!("`launchctl` could not be started: {error}")).hint("add /bin to PATH"))
}
