//! The keys that give an agent tools or take them away, made into one list.
//!
//! Whatever a list cannot say exactly, it says with fewer tools.

use std::collections::{BTreeSet, HashSet};

use super::front_matter::{self, Field};
use super::located::{Located, Shape};
use super::scalar::{self, Flag};
use crate::model::error::near_miss;
use crate::model::tools;

/// Tools that can stand in for one another. To turn one off is to turn off those that are not turned on by name.
const KIN: [&[&str]; 2] = [&["edit", "write", "patch", "apply_patch", "notebookedit"], &["find", "ls"]];
/// What a `permission` can allow besides the usual tools. Its other keys are not tools.
const OPTIONAL: [&str; 3] = ["webfetch", "websearch", "agent"];

#[derive(Default)]
pub struct ToolChoice {
    listed: Option<Vec<String>>,
    permitted: Switches,
    banned: Bans,
    /// What the last key did not get as it was written.
    pub notes: Vec<String>,
}

/// A map of tools to on or off, in which `*` is all that have come before and all that are not named.
#[derive(Default)]
struct Switches {
    on: Vec<String>,
    off: Vec<String>,
    rest: Option<bool>,
}

#[derive(Default)]
struct Bans {
    names: BTreeSet<String>,
    prefixes: Vec<String>,
}

impl ToolChoice {
    /// `tools` as a list.
    pub fn list(&mut self, field: &Field) -> Result<(), String> {
        if matches!(field.scalar().as_str(), "*" | "all" | "inherit") || field.list() == ["*"] {
            return Ok(());
        }
        let mut names = Vec::new();
        for item in field.items().iter().filter(|item| !is_nothing(&front_matter::unquote(item))) {
            let unquoted = front_matter::unquote(item);
            let is_phrase = unquoted != *item && words(&unquoted).count() > 1;
            // Split, `'run bash tests'` would grant a shell.
            if is_phrase {
                names.extend(self.grantable(&unquoted));
            } else {
                names.extend(names_in(&unquoted)?);
            }
        }
        self.listed = Some(names);
        Ok(())
    }

    /// `tools` as a map of `name: false`. One that turns nothing off is a list.
    pub fn switch(&mut self, map: Vec<(String, Located)>) -> Result<(), String> {
        let mut switches = Switches::default();
        for (key, value) in map {
            let on = Flag::parse(&value.into_value(false)).map_err(|error| format!("`{key}`: {error}"))?.0;
            switches.set(&key, on)?;
        }
        if switches.rest == Some(true) && switches.off.is_empty() {
            return Ok(());
        }
        let keeps_usual = switches.rest.unwrap_or(!switches.off.is_empty());
        let mut names = if keeps_usual { tools::usual() } else { Vec::new() };
        names.extend(switches.on.iter().filter_map(|name| self.grantable(name)));
        self.listed = Some(names);
        self.banned.add_switches(&switches);
        Ok(())
    }

    /// `disallowedTools`.
    pub fn disallow(&mut self, field: &Field) -> Result<(), String> {
        for item in field.list().iter().filter(|item| !is_nothing(item)) {
            // A phrase may be one name or several, and is banned as both.
            let whole = tools::canonical(item);
            names_in(item)?.iter().chain(&whole).for_each(|name| self.banned.add(name));
        }
        Ok(())
    }

    /// opencode's `permission`: a map to `allow`, `ask` or `deny`, or to a map of patterns to those.
    pub fn permit(&mut self, map: Vec<(String, Located)>) -> Result<(), String> {
        for (key, value) in map {
            let (rules, by_pattern) = match value.shape {
                Shape::Map(rules) => (rules.into_iter().map(|(_, rule)| rule).collect(), true),
                Shape::Scalar(..) | Shape::List(_) => (vec![value], false),
            };
            let (mut allowed, mut asks) = (!rules.is_empty(), false);
            for rule in rules {
                let choices = [("allow", Some(true)), ("ask", None), ("deny", Some(false))];
                let rule =
                    scalar::choose(&rule.into_value(false), choices).map_err(|error| format!("`{key}`: {error}"))?;
                allowed &= rule == Some(true);
                asks |= rule.is_none();
            }
            if !allowed && super::same_key(&key, "external_directory") {
                return Err(format!("cohort cannot keep an agent's tools to one directory, as `{key}` asks"));
            } else if !allowed && by_pattern {
                self.notes.push(format!("`{key}` cannot be limited by these patterns, so it is denied"));
            } else if asks {
                self.notes.push(format!("nobody is there to be asked about `{key}`, so it is denied"));
            }
            self.permitted.set(&key, allowed)?;
            if allowed && key.eq_ignore_ascii_case("edit") {
                self.permitted.on.push("write".into());
            }
        }
        self.banned.add_switches(&self.permitted);
        Ok(())
    }

    /// `None` if nothing restricts the CLI's usual tools.
    pub fn finish(&mut self) -> Option<Vec<String>> {
        let Switches { on, rest, .. } = &self.permitted;
        let restricts = *rest == Some(false) || !self.banned.names.is_empty();
        let unlisted = || {
            let optional = on.iter().filter(|name| OPTIONAL.contains(&name.as_str())).cloned();
            restricts.then(|| tools::usual().into_iter().chain(optional).collect())
        };
        let mut names: Vec<String> = self.listed.take().or_else(unlisted)?;
        if *rest == Some(false) {
            let on: HashSet<&str> = on.iter().map(String::as_str).collect();
            names.retain(|name| on.contains(tools::base(name)));
        }
        for lost in names.extract_if(.., |name| self.banned.touch(name)) {
            if reach(&lost).1 {
                self.notes
                    .push(format!("some of `{lost}` is turned off, so it gets none; list the tools that it may use"));
            }
        }
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        Some(names)
    }

    fn grantable(&mut self, written: &str) -> Option<String> {
        let name = tools::canonical(written);
        if name.is_none() {
            self.notes.push(format!("no runtime has a tool called `{written}`, so it is left out"));
        }
        name
    }
}

impl Switches {
    fn set(&mut self, key: &str, on: bool) -> Result<(), String> {
        let name = if key.eq_ignore_ascii_case("list") { Some("ls".into()) } else { tools::canonical(key) };
        let name = name.unwrap_or_else(|| key.to_owned());
        match (key, on) {
            ("*", true) => self.rest = Some(true),
            ("*", false) => {
                self.rest = Some(false);
                self.on.clear();
            }
            (_, true) => self.on.push(name),
            (_, false) if tools::base(&name).trim_end_matches('*').contains(['*', '?']) => {
                return Err(format!("`{key}` is a pattern, and only a final `*` is understood"));
            }
            (_, false) => {
                let usual = tools::usual();
                if let Some(near) = near_miss(&name, usual.iter().map(String::as_str)).filter(|near| *near != name) {
                    return Err(format!("`{key}` is no tool, and would leave `{near}` on"));
                }
                self.off.push(name);
            }
        }
        Ok(())
    }
}

impl Bans {
    fn add(&mut self, name: &str) {
        let (start, is_prefix) = reach(name);
        if is_prefix {
            self.prefixes.push(start.clone());
        }
        self.names.insert(start);
    }

    fn add_switches(&mut self, Switches { on, off, .. }: &Switches) {
        off.iter().for_each(|name| self.add(name));
        for kin in KIN.into_iter().filter(|kin| off.iter().any(|name| kin.contains(&tools::base(name)))) {
            kin.iter().filter(|tool| !on.iter().any(|name| name == *tool)).for_each(|tool| self.add(tool));
        }
    }

    /// Whether any tool that `name` stands for is banned.
    fn touch(&self, name: &str) -> bool {
        let (start, is_prefix) = reach(name);
        let next = self.names.range(start.clone()..).next();
        next.is_some_and(|banned| *banned == start || is_prefix && banned.starts_with(&start))
            || self.prefixes.iter().any(|prefix| start.starts_with(prefix))
    }
}

/// A name as it is compared, and whether it stands for all the names that start so.
fn reach(name: &str) -> (String, bool) {
    let name = tools::base(name).to_lowercase();
    match name.strip_prefix("mcp__") {
        _ if name.ends_with('*') => (name.trim_end_matches('*').to_owned(), true),
        Some(server) if !server.contains("__") => (format!("{name}__"), true),
        Some(_) | None => (name, false),
    }
}

fn is_nothing(item: &str) -> bool {
    matches!(item, "none" | "false" | "null")
}

fn words(item: &str) -> impl Iterator<Item = &str> {
    front_matter::split_outside_parentheses(item, char::is_whitespace)
}

fn names_in(item: &str) -> Result<Vec<String>, String> {
    let name = |written| tools::canonical(written).filter(|name| !name.ends_with(':'));
    words(item).map(|written| name(written).ok_or_else(|| format!("`{item}` is not the name of a tool"))).collect()
}
