//! Has the system run the reconciler: after a reboot, nothing else would.

pub mod crontab;
pub mod launchd;
mod paths;
pub mod systemd;

use crate::ops::Context;

/// Whether a `reconcile --watch` is running.
pub fn is_watched(context: &Context) -> bool {
    runner::lock::Claim::exists(&context.home.watched_file())
}

/// What has the reconciler run, after a reboot too, as a sentence.
pub fn at_boot(context: &Context) -> Option<String> {
    if launchd::is_installed(context) {
        Some("launchd reconciles this state directory while you are logged in".into())
    } else if crontab::is_installed(context) {
        Some("cron reconciles this state directory".into())
    } else {
        systemd::is_enabled(context).then(|| format!("{} is enabled", systemd::TIMER))
    }
}

/// A warning if nothing runs the reconciler, with what follows from that.
pub fn unattended(context: &Context, consequence: &str) -> Option<String> {
    (!is_watched(context) && at_boot(context).is_none()).then(|| {
        format!("nothing runs `cohort reconcile` here, so {consequence}; `cohort cron --install` has the system run it")
    })
}
