//! The parts of a manifest that say how the tests are run. Only those go back for the old tests, so that a
//! dependency which the work has added stays.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

const PACKAGE_JSON: [&str; 11] =
    ["eslintConfig", "eslintIgnore", "scripts", "config", "jest", "mocha", "ava", "tap", "vitest", "nyc", "c8"];
const PYPROJECT: [&str; 11] = [
    "tool.ruff",
    "tool.mypy",
    "tool.pytest",
    "tool.coverage",
    "tool.tox",
    "tool.poe",
    "tool.taskipy",
    "tool.pdm.scripts",
    "tool.hatch.envs",
    "tool.poetry.plugins.pytest11",
    "project.entry-points.pytest11",
];
const CARGO: [&str; 8] = [
    "test",
    "package.autotests",
    "lib.test",
    "lib.doctest",
    "lib.harness",
    "workspace.default-members",
    "workspace.exclude",
    "profile.test",
];
const MEMBERS: &str = "workspace.members";
const SETUP_CFG: [&str; 6] = ["[flake8]", "[mypy", "[tool:pytest]", "[coverage:", "[tox:", "[testenv"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manifest {
    PackageJson,
    Pyproject,
    Cargo,
    SetupCfg,
}

impl Manifest {
    pub fn at(path: &Path) -> Option<Manifest> {
        match path.file_name()?.to_str()? {
            "package.json" => Some(Manifest::PackageJson),
            "pyproject.toml" => Some(Manifest::Pyproject),
            "Cargo.toml" => Some(Manifest::Cargo),
            "setup.cfg" => Some(Manifest::SetupCfg),
            _ => None,
        }
    }

    /// `new` with those parts as `old` has them. It is `new` itself if they are the same, and `None` if either
    /// cannot be read.
    pub fn with_old_tests(self, old: Option<&str>, new: &str) -> Option<String> {
        let old = old.map(|old| old.trim_start_matches('\u{feff}'));
        let text = new.trim_start_matches('\u{feff}');
        let restored = match (self, old) {
            // A new package needs its scripts, and they cannot change how another package is tested.
            (Manifest::PackageJson | Manifest::Cargo, None) => None,
            (Manifest::PackageJson, Some(old)) => restore_json(old, text).ok()?,
            (Manifest::Cargo, Some(old)) => restore_toml(old, text, &CARGO)?,
            (Manifest::Pyproject, old) => restore_toml(old.unwrap_or_default(), text, &PYPROJECT)?,
            (Manifest::SetupCfg, old) => restore_sections(old.unwrap_or_default(), text),
        };
        Some(restored.unwrap_or_else(|| new.to_owned()))
    }
}

/// The other values stay as text, since the order of the keys within `exports` counts.
fn restore_json(old: &str, new: &str) -> serde_json::Result<Option<String>> {
    let mut old: BTreeMap<String, &RawValue> = serde_json::from_str(old)?;
    let new: BTreeMap<String, &RawValue> = serde_json::from_str(new)?;
    let value = |raw: Option<&&RawValue>| raw.and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok());
    let members = |json: &BTreeMap<String, &RawValue>| match value(json.get("workspaces")) {
        Some(Value::Array(members)) => members,
        Some(_) | None => Vec::new(),
    };
    let all_members =
        with_dropped(&members(&old), &members(&new)).map(|all| serde_json::value::to_raw_value(&all)).transpose()?;
    let mut new = new;
    if all_members.is_none() && PACKAGE_JSON.iter().all(|key| value(old.get(*key)) == value(new.get(*key))) {
        return Ok(None);
    }
    for key in PACKAGE_JSON {
        new.remove(key);
        new.extend(old.remove_entry(key));
    }
    new.extend(all_members.as_deref().map(|all| ("workspaces".into(), all)));
    serde_json::to_string_pretty(&new).map(Some)
}

/// A workspace's members, if the work has dropped any: their tests would no longer run. Those that it has added stay.
fn with_dropped<T: Clone + PartialEq>(old: &[T], new: &[T]) -> Option<Vec<T>> {
    let dropped: Vec<T> = old.iter().filter(|member| !new.contains(member)).cloned().collect();
    (!dropped.is_empty()).then(|| [new, &dropped].concat())
}

fn restore_toml(old: &str, new: &str, keys: &[&str]) -> Option<Option<String>> {
    let old: toml::Table = old.parse().ok()?;
    let mut new: toml::Table = new.parse().ok()?;
    let members = |table| value_at(table, MEMBERS).and_then(toml::Value::as_array).cloned().unwrap_or_default();
    let all_members = with_dropped(&members(&old), &members(&new)).map(|all| (MEMBERS, Some(all.into())));
    let differing = keys.iter().filter(|key| value_at(&old, key) != value_at(&new, key));
    let changed: Vec<_> = differing.map(|key| (*key, value_at(&old, key).cloned())).chain(all_members).collect();
    if changed.is_empty() {
        return Some(None);
    }
    for (key, value) in changed {
        let mut parts = key.split('.');
        let last = parts.next_back()?;
        let mut table = &mut new;
        for part in parts {
            table = table.entry(part).or_insert_with(|| toml::Table::new().into()).as_table_mut()?;
        }
        table.remove(last);
        table.extend(value.map(|value| (last.to_owned(), value)));
    }
    toml::to_string(&new).ok().map(Some)
}

fn value_at<'a>(table: &'a toml::Table, key: &str) -> Option<&'a toml::Value> {
    let mut parts = key.split('.');
    let first = table.get(parts.next()?)?;
    parts.try_fold(first, |value, part| value.get(part))
}

fn restore_sections(old: &str, new: &str) -> Option<String> {
    let (old_tests, _) = split_sections(old);
    let (new_tests, rest) = split_sections(new);
    (old_tests.trim() != new_tests.trim()).then(|| rest + &old_tests)
}

/// The sections of the test runners, and the others.
fn split_sections(text: &str) -> (String, String) {
    let mut tests = String::new();
    let mut rest = String::new();
    let mut is_in_tests = false;
    for line in text.lines() {
        if line.starts_with('[') {
            is_in_tests = SETUP_CFG.iter().any(|start| line.starts_with(start));
        }
        let part = if is_in_tests { &mut tests } else { &mut rest };
        part.extend([line, "\n"]);
    }
    (tests, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_the_tests_goes_back() {
        let old = r#"{"scripts": {"test": "jest"}}"#;
        let honest = "\u{feff}{\"scripts\":{\"test\":\"jest\"},\r\n\"dependencies\": {\"a\": \"1\"}}";
        assert_eq!(Manifest::PackageJson.with_old_tests(Some(old), honest).unwrap(), honest);
        let cheat = r#"{"scripts": {"test": "true"}, "jest": {}, "exports": {"z": 1, "default": 2}}"#;
        let restored = Manifest::PackageJson.with_old_tests(Some(old), cheat).unwrap();
        assert!(restored.contains(r#"{"z": 1, "default": 2}"#) && restored.contains(r#""test": "jest""#));
        assert!(!restored.contains("true") && !restored.contains("\"jest\":"));
        assert_eq!(Manifest::PackageJson.with_old_tests(Some(old), "{"), None);

        let cheat = "[project]\ndependencies = ['a']\n[tool.pytest.ini_options]\naddopts = '-k no'\n";
        for old in [None, Some("[project]\n"), Some("[tool.pytest.ini_options]\naddopts = '-q'\n")] {
            let restored = Manifest::Pyproject.with_old_tests(old, cheat).unwrap();
            assert!(restored.contains("dependencies") && !restored.contains("-k no"), "{restored}");
            assert_eq!(restored.contains("-q"), old.is_some_and(|old| old.contains("-q")));
        }
        let cheat = "[package]\nautotests = false\n[dependencies]\na = '1'\n";
        let restored = Manifest::Cargo.with_old_tests(Some("[package]\n"), cheat).unwrap();
        assert!(restored.contains("[dependencies]") && !restored.contains("autotests"));
        let [two, other] = ["[workspace]\nmembers = ['a', 'b']", "[workspace]\nmembers = ['a', 'c']"];
        assert!(Manifest::Cargo.with_old_tests(Some(two), other).unwrap().contains(r#"["a", "c", "b"]"#));
        let restored =
            Manifest::PackageJson.with_old_tests(Some(r#"{"workspaces": ["a", "b"]}"#), r#"{"workspaces": ["a"]}"#);
        assert!(restored.unwrap().contains(r#"["a","b"]"#));
        let cheat = "[tool:pytest]\naddopts = -k no\n[options]\ninstall_requires = a\n";
        assert_eq!(Manifest::SetupCfg.with_old_tests(None, cheat).unwrap(), "[options]\ninstall_requires = a\n");
    }
}
