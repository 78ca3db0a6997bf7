//! Named crash points. They exist in test builds only.

/// The variable that arms a crash point: `DIRECTORY|POINT|N`.
///
/// Every point that is passed appends a byte to the file of its name in the directory. The process
/// that passes `POINT` for the `N`th time kills itself; with `N` at 0, every process does.
pub const VARIABLE: &str = "COHORT_CRASH";

/// Whether this build has crash points.
pub const ENABLED: bool = cfg!(feature = "crash-points");

/// Runs `effect` between the crash points `NAME.before` and `NAME.after`.
#[inline]
pub fn around<T>(name: &str, effect: impl FnOnce() -> T) -> T {
    point(name, "before");
    let value = effect();
    point(name, "after");
    value
}

#[cfg(not(feature = "crash-points"))]
fn point(_name: &str, _side: &str) {}

#[cfg(feature = "crash-points")]
fn point(name: &str, side: &str) {
    use nix::sys::signal::{Signal, raise};
    use std::io::{Seek, Write};

    let Ok(armed) = std::env::var(VARIABLE) else { return };
    let [dir, target, nth] = armed.split('|').collect::<Vec<_>>()[..] else { return };
    let name = format!("{name}.{side}");
    let count = crate::durable::append(&std::path::Path::new(dir).join(&name))
        .and_then(|mut tally| tally.write_all(b".").and_then(|()| tally.stream_position()));
    if name == target && count.is_ok_and(|count| nth == "0" || nth == count.to_string()) {
        let _ = raise(Signal::SIGKILL);
    }
}
