//! The files that a line for the shell names, and those of them that it runs. This reads words, and runs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

/// Words after which comes a command, or the script that they interpret. A version may follow the name.
const RUNNERS: &str = "sh bash dash zsh ksh source . python pypy node nodejs deno bun tsx ts-node ruby perl php \
    run exec env time timeout nice nohup command xvfb-run npx bats if then else do while until ! {";
/// A program, and the files from which it takes its commands.
const TASK_FILES: [(&str, &str); 3] = [
    ("npm yarn pnpm bun", "package.json"),
    ("make gmake", "Makefile makefile GNUmakefile"),
    ("just", "justfile Justfile .justfile"),
];
/// What the path of a script has in it if that is there to check the code, and is not the code itself.
const CHECKING_WORDS: &str = "test tests check checks verify lint ci script scripts";

/// The paths are relative to the top of the tree, and need not exist.
#[derive(Debug, Default, PartialEq)]
pub struct NamedFiles {
    pub named: BTreeSet<PathBuf>,
    /// Those that it hands to a program. A folder that only has a program's name is not among these.
    pub arguments: BTreeSet<PathBuf>,
    pub run: BTreeSet<PathBuf>,
    /// The files in which a program that it runs finds more commands.
    pub task_files: BTreeSet<PathBuf>,
    /// Where it starts, and each folder that it changes to.
    pub folders: BTreeSet<PathBuf>,
}

impl NamedFiles {
    /// `cwd` is where the line starts, and `env` has the variables that are known.
    pub fn of(line: &str, cwd: &Path, env: &BTreeMap<String, String>) -> NamedFiles {
        let mut line = line.replace("$(", "(");
        for (name, value) in env {
            line = line.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
        }
        let mut found = NamedFiles::default();
        // It is not known which `cd` holds where, so a word counts in each folder so far.
        let mut folders = BTreeSet::from([cwd.to_owned()]);
        for command in line.split([';', '&', '|', '(', ')', '`', '\n']) {
            let words = command.split(|c: char| c.is_whitespace() || "\"',".contains(c));
            found.add_command(words.filter(|word| !word.is_empty()), &mut folders);
        }
        NamedFiles { folders, ..found }
    }

    fn add_command<'a>(&mut self, words: impl Iterator<Item = &'a str>, folders: &mut BTreeSet<PathBuf>) {
        const MOST_FOLDERS: usize = 16;
        let mut is_command = true;
        let mut before = "";
        for word in words.map(|word| word.trim_start_matches('@')) {
            let path = word.rsplit('=').next().and_then(|value| value.split("::").next()).unwrap_or(word);
            let paths: Vec<PathBuf> = folders.iter().filter_map(|folder| within(folder, path)).collect();
            let program = word.rsplit('/').next().unwrap_or(word);
            let stem = if program == "." {
                program
            } else {
                program.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit())
            };
            let is_among = |names: &str| names.split_whitespace().any(|name| name == stem);
            if matches!(before, "cd" | "-C" | "--prefix") && folders.len() < MOST_FOLDERS {
                folders.extend(paths.iter().cloned());
            } else if before == "-m" {
                let module = word.replace('.', "/") + ".py";
                self.run.extend(folders.iter().filter_map(|folder| within(folder, &module)));
            }
            if let Some((_, files)) = TASK_FILES.iter().find(|(programs, _)| is_among(programs)) {
                let files = files.split(' ').flat_map(|file| folders.iter().map(move |folder| folder.join(file)));
                self.task_files.extend(files);
            }
            let is_argument = word.starts_with(['-', '<', '>'])
                || word.contains('=')
                || word.starts_with(|c: char| c.is_ascii_digit()) && before == "timeout";
            // As an argument, `.` is a folder.
            if is_among(RUNNERS) && (word != "." || is_command) || word.ends_with(':') {
                is_command = true;
            } else if is_argument || !std::mem::take(&mut is_command) {
                self.arguments.extend(paths.iter().filter(|_| before != "-m").cloned());
            } else if word.contains('/') || !before.is_empty() {
                self.run.extend(paths.iter().cloned());
            }
            self.named.extend(paths);
            before = word;
        }
    }
}

/// Whether a script that another one runs is more likely a part of the check than the code under test.
pub fn looks_like_a_check(path: &Path) -> bool {
    let path = path.to_string_lossy().to_lowercase();
    let mut words = path.split(|c: char| !c.is_alphanumeric());
    words.any(|word| word.ends_with("tests") || CHECKING_WORDS.split(' ').any(|known| known == word))
}

/// `None` for a path that is absolute or leaves the tree, unless `folder` is absolute itself.
pub(super) fn within(folder: &Path, word: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in Path::new(word.strip_prefix("$PWD/").unwrap_or(word)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if path.pop() => {}
            Component::CurDir => {}
            Component::RootDir if folder.is_absolute() => path.push(part),
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_run_and_data_is_only_named() {
        let env = BTreeMap::from([("COHORT_INPUT_TEST".to_owned(), "bash ci/all.sh".to_owned())]);
        let table = [
            ("sh check.sh", "check.sh", true),
            ("./check --all", "check", true),
            ("A=1 timeout 60 python3.11 -B tools/check.py lib", "tools/check.py", true),
            ("A=1 timeout 60 python3.11 -B tools/check.py lib", "lib", false),
            ("uv run python -m tools.check", "tools/check.py", true),
            ("cd sub && . ./env.sh; bash -e '../check.sh' | tail", "check.sh", true),
            ("cd sub && . ./env.sh", "sub/env.sh", true),
            ("sh -c \"$COHORT_INPUT_TEST\"", "ci/all.sh", true),
            ("\"test\": \"node run-tests.js\",", "run-tests.js", true),
            ("\t@./run-tests.sh", "run-tests.sh", true),
            ("pip install -e . -r needs.txt", "needs.txt", false),
            ("grep -q good lib", "lib", false),
            ("test -f src/a.py", "src/a.py", false),
            ("pytest tests/test_new.py::test_a", "tests/test_new.py", false),
        ];
        for (line, file, is_run) in table {
            let found = NamedFiles::of(line, Path::new(""), &env);
            assert_eq!(found.run.contains(Path::new(file)), is_run, "{line}: {found:?}");
            assert!(is_run || found.named.contains(Path::new(file)), "{line}: {found:?}");
        }
        assert!(
            NamedFiles::of("cd web && npm test", Path::new(""), &env)
                .task_files
                .contains(Path::new("web/package.json"))
        );
    }
}
