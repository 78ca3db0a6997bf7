//! What the system has to be told in order to run the reconciler.

use std::path::Path;

use crate::model::error::{Error, Result};
use crate::ops::Context;

/// The state directory, the settings file and this program.
pub(super) fn paths(context: &Context) -> Result<[&str; 3]> {
    fn plain(path: &Path) -> Result<&str> {
        let text = path.to_str().filter(|text| !text.contains(char::is_control));
        text.ok_or_else(|| {
            Error::new(format!("the path {path:?} cannot be written on one line"))
                .hint("move it to a path without control characters")
        })
    }
    Ok([plain(context.home.root())?, plain(&context.settings_file)?, plain(&context.program)?])
}
