//! Runs the reconciler from a systemd user timer.

use std::path::Path;

use super::paths::paths;
use crate::model::error::Result;
use crate::ops::Context;

const SERVICE: &str = "cohort-reconcile.service";
pub(super) const TIMER: &str = "cohort-reconcile.timer";

pub(super) fn is_enabled(context: &Context) -> bool {
    let in_home = || Some(Path::new(context.variable("HOME")?).join(".config"));
    let config = context.variable("XDG_CONFIG_HOME").map(Into::into).or_else(in_home);
    config.is_some_and(|config| config.join("systemd/user/timers.target.wants").join(TIMER).exists())
}

/// A user service and its timer.
pub fn units(context: &Context) -> Result<String> {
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
