//! Recognises a program that only starts another: a version manager's shim, or a wrapper script.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use runner::environ::Environ;
use runner::program;

use super::probe;
use crate::model::pin::PinnedFile;

/// Anything longer is a program in its own right.
const LONGEST_SCRIPT: u64 = 64 << 10;

/// A shim of mise, asdf or Volta. Each says with `which` what its shim would start.
pub struct Shim {
    /// A path, or a name on `PATH`.
    manager: String,
    tool: String,
}

impl Shim {
    pub fn of(file: &PinnedFile) -> Option<Shim> {
        let tool = file.found_at.file_name()?.to_str()?;
        // These two are one binary each, which goes by the name of the link that it was started through.
        let manager = match file.path.file_name()?.to_str()? {
            name if name == tool => return Shim::of_asdf(&file.path),
            "mise" => file.path.clone(),
            "volta-shim" => file.path.with_file_name("volta"),
            _ => return Shim::of_asdf(&file.path),
        };
        Some(Shim { manager: manager.to_str()?.to_owned(), tool: tool.to_owned() })
    }

    fn of_asdf(script: &Path) -> Option<Shim> {
        let text = script_text(script).filter(|text| text.contains("\n# asdf-plugin: "))?;
        text.lines().filter_map(shlex::split).find_map(|words| match &words[..] {
            [exec, manager, verb, tool, ..] if exec == "exec" && verb == "exec" => {
                Some(Shim { manager: manager.clone(), tool: tool.clone() })
            }
            _ => None,
        })
    }

    /// The program that it would start in `cwd`.
    pub fn target(&self, environ: &Environ, cwd: &Path) -> Option<PathBuf> {
        let manager = program::find(&self.manager, environ, cwd).ok()?;
        let said = probe::ask(Command::new(manager).args(["which", &self.tool]), environ, cwd)?;
        Some(cwd.join(said.lines().next()?)).filter(|target| target.is_file())
    }
}

/// Whether a shell script hands its arguments on to another program: with `exec`, or as the last thing that it does.
///
/// Only then is it safe to ask for its version. Any other script may do anything with a flag it does not know.
pub fn is_wrapper(script: &Path) -> bool {
    let Some(text) = script_text(script) else { return false };
    let text = text.replace("\\\n", " ");
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let execs = |command: &str| command.split([' ', '\t', ';', ')']).any(|word| word == "exec");
    lines.clone().filter_map(before_arguments).any(execs)
        || lines.next_back().is_some_and(|last| last.ends_with("@\"") || last.ends_with("@}\""))
}

/// What a line has before the script's own arguments, if it uses them.
fn before_arguments(line: &str) -> Option<&str> {
    line.split_once("$@").or(line.split_once("${@}")).map(|(command, _)| command)
}

fn script_text(script: &Path) -> Option<String> {
    program::shebang(script)?;
    let mut text = String::new();
    let length = File::open(script).ok()?.take(LONGEST_SCRIPT).read_to_string(&mut text).ok()?;
    ((length as u64) < LONGEST_SCRIPT).then_some(text)
}
