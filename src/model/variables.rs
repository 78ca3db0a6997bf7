//! Which variables a run was submitted with.
//!
//! Its environment is deleted when it ends, and whoever goes on with it sends their own. The web page has only the
//! server's, so it has to know what that lacks.

use std::collections::BTreeMap;

use runner::digest;
use runner::environ::Environ;
use serde::{Deserialize, Serialize};

use super::secret_names::fits_any;

/// These say which shell, terminal or login the command came from, and nothing about the work.
const OF_SESSION: &str = "_ _* PWD OLDPWD SHLVL PS1 PS2 COLUMNS LINES LS_COLORS LSCOLORS COLORTERM COLORFGBG TERM* \
    TMUX* STY WINDOW* DISPLAY WAYLAND_* XDG_SESSION_* XDG_VTNR SSH_CLIENT SSH_CONNECTION SSH_TTY GPG_TTY DBUS_* \
    VSCODE_* ITERM_* KITTY_* WEZTERM_* ALACRITTY_* GNOME_* KONSOLE_* VTE_* WT_* STARSHIP_* DIRENV_* BASH_FUNC_* \
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID COHORT_*";

/// How many hex digits of a value's digest are kept. They tell two values apart, and are too few to give a secret away.
const DIGITS: usize = 4;

/// Each name, with the start of its value's digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, String>);

/// A variable that one environment had, and another has not as it was.
#[derive(Clone, Debug, PartialEq)]
#[cfg(feature = "web")]
pub struct Lacking {
    pub name: String,
    /// It is there, with another value.
    pub differs: bool,
}

impl Variables {
    pub fn of(environ: &Environ) -> Variables {
        let named = environ.iter().filter_map(|(name, value)| Some((name.to_str()?, value.as_encoded_bytes())));
        let of_work = named.filter(|(name, _)| !fits_any(OF_SESSION, name));
        Variables(of_work.map(|(name, value)| (name.into(), digest::of_bytes(value)[..DIGITS].into())).collect())
    }

    #[cfg(feature = "web")]
    pub fn lacking_in(&self, other: &Variables) -> Vec<Lacking> {
        let unlike = self.0.iter().filter(|(name, digest)| other.0.get(*name) != Some(digest));
        unlike.map(|(name, _)| Lacking { name: name.clone(), differs: other.0.contains_key(name) }).collect()
    }
}
