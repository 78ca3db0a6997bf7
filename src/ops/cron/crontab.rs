//! Runs the reconciler from the user's crontab.

use std::io::Write;
use std::process::{Command, Stdio};

use super::paths::paths;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::ops::Context;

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

pub(super) fn is_installed(context: &Context) -> bool {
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
