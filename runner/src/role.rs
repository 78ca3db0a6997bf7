//! The hidden subcommands that this program starts itself with, by which a sweep tells its processes from a step's.

/// The file that is the stderr of every [`Role`], in the directory of the run that it serves.
pub const LOG_NAME: &str = "runner.log";

/// A process in one of these roles belongs to a run of its own, so no sweep touches it or anything below it.
///
/// A release spares only the roles that it knows, so a new one would be ended by older keepers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Supervisor,
    Keeper,
    Repair,
    Watchdog,
    Poller,
}

impl Role {
    pub fn argument(self) -> &'static str {
        match self {
            Role::Supervisor => "__supervise",
            Role::Keeper => "__keep",
            Role::Repair => "__wake",
            Role::Watchdog => "__sentry",
            Role::Poller => "__poll",
        }
    }

    pub fn from_argument(argument: &[u8]) -> Option<Role> {
        let all = [Role::Supervisor, Role::Keeper, Role::Repair, Role::Watchdog, Role::Poller];
        all.into_iter().find(|role| role.argument().as_bytes() == argument)
    }
}

/// The subcommand of a sandbox's first process. That is no [`Role`]: it belongs to its step.
pub const INIT_SUBCOMMAND: &str = "__init";

pub(crate) fn is_sandbox_init(command_line: &[u8]) -> bool {
    command_line.split(|&byte| byte == 0).nth(1) == Some(INIT_SUBCOMMAND.as_bytes())
}
