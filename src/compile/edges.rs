//! The edges of one list of steps, and which outputs are sure to be there when a step starts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Compiler;
use super::steps::text;
use crate::catalog::chain::Step;
use crate::model::error::{Result, suggest};
use crate::model::template;

/// A list that is being compiled: its steps, and then those of its `finally`.
pub struct List {
    /// The step that gives each name.
    givers: HashMap<String, usize>,
    needs: Vec<Vec<usize>>,
    /// Each step's place in an order in which it follows all that it needs.
    rank: Vec<usize>,
    /// No step has `needs`, so each follows all before it.
    is_line: bool,
    finally_from: usize,
    is_loop: bool,
    /// The step that is being compiled.
    pub current: usize,
}

impl List {
    /// The `needs` of a step as a plan stores them.
    pub fn stored_needs(&self, index: usize) -> Arc<[u32]> {
        let start = if index < self.finally_from { 0 } else { self.finally_from };
        self.needs[index].iter().map(|need| (need - start) as u32).collect()
    }

    /// For each step, whether only gates come before it.
    pub fn first_steps(&self, steps: &[&Step]) -> Vec<bool> {
        let mut order: Vec<usize> = (0..self.finally_from).collect();
        order.sort_by_key(|&index| self.rank[index]);
        let mut first = vec![false; steps.len()];
        for index in order {
            first[index] = self.needs[index].iter().all(|&need| first[need] && steps[need].approve.is_some());
        }
        first
    }

    fn comes_before(&self, earlier: usize, later: usize) -> bool {
        if self.is_line || (earlier < self.finally_from) != (later < self.finally_from) {
            return earlier < later;
        }
        let (mut pending, mut seen) = (self.needs[later].clone(), HashSet::new());
        while let Some(step) = pending.pop() {
            if step == earlier {
                return true;
            }
            if self.rank[step] > self.rank[earlier] && seen.insert(step) {
                pending.extend(&self.needs[step]);
            }
        }
        false
    }
}

impl Compiler<'_> {
    /// Finds the edges among `steps`, whose `finally` starts at the index `finally_from`.
    pub(super) fn list_of(&self, steps: &[&Step], finally_from: usize, is_loop: bool) -> Result<List> {
        let mut givers = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            for (named, key, name) in names_in(step) {
                if !template::is_name(&name) || name == "run" {
                    let error = self.at(named, key, format!("`{name}` cannot name an output"));
                    return Err(error.hint("use a letter and then letters, digits, `_` and `-`"));
                }
                if givers.insert(name.clone(), index).is_some() {
                    return Err(self
                        .at(named, key, format!("two outputs are called `{name}`"))
                        .hint("rename one of them"));
                }
            }
        }
        let mut needs = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let part = if index < finally_from { 0..finally_from } else { finally_from..steps.len() };
            let Some(names) = &step.needs else {
                needs.push(Vec::from_iter((index > part.start).then(|| index - 1)));
                continue;
            };
            let find = |name: &String| {
                givers.get(name).copied().filter(|giver| part.contains(giver)).ok_or_else(|| {
                    let mut known: Vec<&str> =
                        givers.iter().filter(|(_, giver)| part.contains(giver)).map(|(name, _)| &**name).collect();
                    known.sort();
                    let hint = if known.is_empty() { "name that step with `as`".into() } else { suggest(name, known) };
                    self.at(step, "needs", format!("no step of this list is called `{name}`")).hint(hint)
                })
            };
            let (mut found, mut seen) = (names.0.iter().map(find).collect::<Result<Vec<_>>>()?, HashSet::new());
            found.retain(|need| seen.insert(*need));
            needs.push(found);
        }
        let rank = rank(&needs).map_err(|cycle| {
            let name =
                |&index: &usize| text(&steps[index].name).unwrap_or(format!("the step on line {}", steps[index].line));
            let names: Vec<String> = cycle.iter().chain(cycle.first()).take(12).map(name).collect();
            let written = cycle.iter().map(|&index| steps[index]).find(|step| step.needs.is_some()).unwrap_or(steps[0]);
            self.at(written, "needs", format!("these steps form a cycle: {}", names.join(" needs ")))
                .hint("a step with no `needs` needs the one before it; `needs: []` starts it at once")
        })?;
        let is_line = steps.iter().all(|step| step.needs.is_none());
        Ok(List { givers, needs, rank, is_line, finally_from, is_loop, current: 0 })
    }

    /// Refuses `name` unless its step has ended whenever the present one starts. With `or_later`, a loop's
    /// round may name what it gave in the round before.
    pub(super) fn require_output(&self, step: &Step, key: &str, name: &str, or_later: bool) -> Result<()> {
        let mut is_racing = false;
        for list in self.lists.iter().rev() {
            let Some(&giver) = list.givers.get(name) else { continue };
            let is_later = giver == list.current || list.comes_before(list.current, giver);
            if list.comes_before(giver, list.current) || is_later && or_later && list.is_loop {
                return Ok(());
            }
            is_racing = !is_later;
            // The names of a loop are also those of the list around it.
            if is_racing || !list.is_loop {
                break;
            }
        }
        if is_racing {
            let error = self.at(step, key, format!("the output `{name}` may not be ready when this step starts"));
            return Err(error.hint(format!("add {name} to its `needs`")));
        }
        let mut known = self.output_names();
        known.retain(|known| known != name);
        let hint = match known.is_empty() {
            true => "name an earlier step's output with `as`".into(),
            false => suggest(name, known.iter().map(String::as_str)),
        };
        Err(self.at(step, key, format!("no earlier step has an output called `{name}`")).hint(hint))
    }

    pub(super) fn is_output(&self, name: &str) -> bool {
        self.lists.iter().any(|list| list.givers.contains_key(name))
    }

    fn output_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.lists.iter().flat_map(|list| list.givers.keys().cloned()).collect();
        names.sort();
        names.dedup();
        names
    }
}

/// The names that a step gives to its list, each with the step and the key that it is written at.
fn names_in(step: &Step) -> Vec<(&Step, &'static str, String)> {
    let mut names = Vec::new();
    names.extend(step.members().iter().filter_map(|member| Some((member, "as", text(&member.name)?))));
    names.extend(step.repeat.iter().flatten().flat_map(names_in));
    names.extend(text(&step.name).map(|name| (step, "as", name)));
    names.extend(step.collect.iter().map(|collect| (step, "collect", collect.name.0.clone())));
    names
}

/// The error is a cycle, in which each step needs the next.
fn rank(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut dependants = vec![Vec::new(); needs.len()];
    for (step, needs) in needs.iter().enumerate() {
        needs.iter().for_each(|&need| dependants[need].push(step));
    }
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut ready: Vec<usize> = (0..needs.len()).filter(|&step| unmet[step] == 0).collect();
    let (mut rank, mut next) = (vec![0; needs.len()], 0);
    while let Some(step) = ready.pop() {
        rank[step] = next;
        next += 1;
        for &dependant in &dependants[step] {
            unmet[dependant] -= 1;
            ready.extend((unmet[dependant] == 0).then_some(dependant));
        }
    }
    // Each step that is left needs another that is, so following those must come round.
    let stuck = |step: &usize| unmet[*step] > 0;
    let (mut path, mut places) = (Vec::new(), HashMap::new());
    for step in std::iter::successors((0..needs.len()).find(stuck), |&step| needs[step].iter().copied().find(stuck)) {
        if let Some(start) = places.insert(step, path.len()) {
            return Err(path.split_off(start));
        }
        path.push(step);
    }
    Ok(rank)
}
