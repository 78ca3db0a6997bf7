//! Has the system run the reconciler: after a reboot, nothing else would.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::model::error::{Error, Result};
use crate::model::text;
use crate::ops::Context;

pub const SERVICE: &str = "cohort-reconcile.service";
pub const TIMER: &str = "cohort-reconcile.timer";

/// The state directory, the settings file and this program.
fn paths(context: &Context) -> Result<[&str; 3]> {
    fn plain(path: &Path) -> Result<&str> {
        let text = path.to_str().filter(|text| !text.contains(char::is_control));
        text.ok_or_else(|| {
            Error::new(format!("the path {path:?} cannot be written on one line"))
                .hint("move it to a path without control characters")
        })
    }
    Ok([plain(context.home.root())?, plain(&context.settings_file)?, plain(&context.program)?])
}

/// Quotes for cron and for the shell behind it.
///
/// Cron ends a command at a bare `%`, and some versions halve `\\`. So `%` is escaped outside the
/// quotes, and a backslash is always followed by a quote. The result also means the same when
/// pasted into a shell.
fn quote(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#).replace('\\', r"\''").replace('%', r"'\%'"))
}

fn command(context: &Context) -> Result<String> {
    let [home, settings, program] = paths(context)?.map(quote);
    Ok(format!("COHORT_HOME={home} COHORT_CONFIG={settings} {program} reconcile"))
}

pub fn line(context: &Context) -> Result<String> {
    Ok(format!("* * * * * {}", command(context)?))
}

/// Whether a crontab line reconciles this state directory.
fn is_ours(context: &Context, line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let marks =
        paths(context).is_ok_and(|[home, ..]| line.contains(&format!(" COHORT_HOME={} COHORT_CONFIG=", quote(home))));
    marks && !line.trim_start().starts_with('#') && line.trim_end().ends_with(" reconcile")
}

fn crontab(context: &Context, argument: &str) -> Command {
    let mut crontab = Command::new("crontab");
    crontab.arg(argument).env_clear().envs(&context.environ).env("LC_ALL", "C");
    crontab.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    crontab
}

fn read_crontab(context: &Context) -> Result<Vec<u8>> {
    let missing = |error| {
        Error::new(format!("`crontab` could not be started: {error}"))
            .hint("install cron, or use `cohort cron --systemd`")
    };
    let listed = crontab(context, "-l").output().map_err(missing)?;
    let complaint = String::from_utf8_lossy(&listed.stderr);
    match listed.status.success() || complaint.contains("no crontab") || complaint.contains("No such file") {
        true => Ok(listed.stdout),
        // Writing now could replace lines that could not be read.
        false => Err(Error::new(format!("the crontab could not be read: {}", text::gist(&complaint, 300)))
            .hint("nothing was changed")),
    }
}

/// Whether a `reconcile --watch` is running.
pub fn is_watched(context: &Context) -> bool {
    runner::lock::Claim::exists(&context.home.watched_file())
}

/// What has the reconciler run, after a reboot too, as a sentence.
pub fn at_boot(context: &Context) -> Option<String> {
    let in_home = || Some(Path::new(context.variable("HOME")?).join(".config"));
    let config = context.variable("XDG_CONFIG_HOME").map(Into::into).or_else(in_home);
    if is_installed(context) {
        return Some("cron reconciles this state directory".into());
    }
    config?.join("systemd/user/timers.target.wants").join(TIMER).exists().then(|| format!("{TIMER} is enabled"))
}

fn is_installed(context: &Context) -> bool {
    read_crontab(context).is_ok_and(|table| table.split(|&byte| byte == b'\n').any(|line| is_ours(context, line)))
}

/// Adds a line for every minute and one for reboots, in place of any earlier pair for this state
/// directory. Returns the lines, and whether the crontab had to change.
pub fn install(context: &Context) -> Result<(String, bool)> {
    let lines = format!("{}\n@reboot {}\n", line(context)?, command(context)?);
    let old = read_crontab(context)?;
    let (ours, others): (Vec<&[u8]>, Vec<&[u8]>) =
        old.split_inclusive(|&byte| byte == b'\n').partition(|line| is_ours(context, line));
    if ours.concat() == lines.as_bytes() {
        return Ok((lines, false));
    }
    let mut new = others.concat();
    new.extend(new.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
    new.extend(lines.as_bytes());
    let mut child = crontab(context, "-").spawn()?;
    let sent = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(&new));
    let output = child.wait_with_output()?;
    match output.status.success() && sent.is_ok() {
        true => Ok((lines, true)),
        false => Err(Error::new(format!(
            "the crontab could not be written: {}",
            text::gist(&String::from_utf8_lossy(&output.stderr), 300)
        ))),
    }
}

/// A user service and its timer.
pub fn systemd_units(context: &Context) -> Result<String> {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    let [home, settings, program] = paths(context)?.map(escape);
    // Systemd refuses some characters in an executable's path, and none in an argument.
    let program = program.replace('$', "$$");
    Ok(format!(
        "\
# ~/.config/systemd/user/{SERVICE}
[Unit]
Description=Repair cohort runs

[Service]
Type=oneshot
Environment=\"COHORT_HOME={home}\" \"COHORT_CONFIG={settings}\"
ExecStart=/usr/bin/env \"{program}\" reconcile
# The supervisors that it starts must outlive it.
KillMode=process

# ~/.config/systemd/user/{TIMER}
[Unit]
Description=Repair cohort runs every minute

[Timer]
OnStartupSec=5
OnCalendar=minutely
AccuracySec=5

[Install]
WantedBy=timers.target

# Save both files, then run:
#   systemctl --user enable --now {TIMER}
#   loginctl enable-linger
"
    ))
}

/// A warning if nothing runs the reconciler, with what follows from that.
pub fn unattended(context: &Context, consequence: &str) -> Option<String> {
    (!is_watched(context) && at_boot(context).is_none()).then(|| {
        format!("nothing runs `cohort reconcile` here, so {consequence}; `cohort cron --install` has cron run it")
    })
}
