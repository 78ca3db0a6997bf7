//! One way in which a project is built and tested.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Toolchain {
    pub tool: &'static str,
    /// The file that gave it away.
    pub file: String,
    pub setup: Option<String>,
    /// Absent if it has no tests.
    pub verify: Option<String>,
}

impl Toolchain {
    pub fn new(tool: &'static str, file: &str, setup: Option<&str>, verify: Option<&str>) -> Toolchain {
        Toolchain { tool, file: file.into(), setup: setup.map(Into::into), verify: verify.map(Into::into) }
    }

    /// The same from the folder above, if it was found in the folder `name`.
    pub fn within(self, name: &str) -> Toolchain {
        let folder = quoted(&format!("./{name}"));
        let moved = |line: String| format!("(cd {folder} && {line})");
        let file = format!("{name}/{}", self.file);
        Toolchain { tool: self.tool, file, setup: self.setup.map(moved), verify: self.verify.map(moved) }
    }
}

/// One word for the shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
