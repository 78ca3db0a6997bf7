//! The sandbox: bubblewrap sets up the namespaces, and this program is the first process in them.

mod bubblewrap;
mod init;

pub use self::bubblewrap::{check_support, ending, run, start};
pub use self::init::run as run_init;
