//! Looks up what each task waits for, and puts the tasks in the order in which they are to start.

use std::collections::HashMap;
use std::path::Path;

use super::entry::{Document, Entry, MOST_WAITS};
use crate::model::error::{Error, Result, nearest};
use crate::model::text::{clip, printable};

pub struct Graph {
    /// Indexes of entries, each after all that it waits for.
    pub order: Vec<usize>,
    /// For each entry, those that it waits for.
    pub after: Vec<Vec<usize>>,
}

pub fn build(document: &Document, ids: &[String], in_order: bool, place: &Path) -> Result<Graph> {
    let entries = &document.entries;
    let mut after = look_up(entries, ids, place)?;
    let order = sort(entries, &after).map_err(|cycle| cycle_error(&cycle, entries, ids, place))?;
    if in_order || document.is_ordered {
        // The sorted order is chained, so a task that waits for a later one makes no cycle.
        let open: Vec<usize> = order.iter().copied().filter(|&index| entries[index].is_open()).collect();
        let run_together = |&a: &usize, &b: &usize| {
            let [a, b] = [&entries[a], &entries[b]];
            !in_order && a.is_parallel && b.is_parallel && a.headings == b.headings
        };
        let groups: Vec<&[usize]> = open.chunk_by(run_together).collect();
        let mut count: usize = after.iter().map(Vec::len).sum();
        for pair in groups.windows(2) {
            count += pair[0].len() * pair[1].len();
            if count > MOST_WAITS {
                return Err(entries[pair[1][0]].too_many_waits(place));
            }
            pair[1].iter().for_each(|&index| after[index].extend(pair[0]));
        }
    }
    for awaited in &mut after {
        awaited.sort_unstable();
        awaited.dedup();
    }
    Ok(Graph { order, after })
}

/// A task that is not open will not start, so what it waits for does not matter, and may be long gone.
fn look_up(entries: &[Entry], ids: &[String], place: &Path) -> Result<Vec<Vec<usize>>> {
    let mut by_id: HashMap<String, Vec<usize>> = HashMap::new();
    let mut by_alias: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, (entry, id)) in entries.iter().zip(ids).enumerate() {
        for id in entry.id.iter().filter(|own| *own != id).chain([id]) {
            by_id.entry(id.to_lowercase()).or_default().push(index);
        }
        entry.aliases.iter().for_each(|alias| by_alias.entry(alias.to_lowercase()).or_default().push(index));
    }
    let mut after = vec![Vec::new(); entries.len()];
    let mut count = 0;
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_open()) {
        for wait in &entry.waits {
            let key = wait.id.to_lowercase();
            let waits_for = || format!("`{}` waits for `{}`", ids[index], printable(&clip(&wait.id, 80)));
            match (by_id.get(&key).map(Vec::as_slice), by_alias.get(&key)) {
                (Some(&[own]), _) if own == index && wait.is_optional => {}
                (Some(&[awaited]), _) => after[index].push(awaited),
                (Some(&[first, second, ..]), _) => {
                    let [first, second] = [&entries[first], &entries[second]].map(|entry| match &entry.file {
                        Some(file) => file.display().to_string(),
                        None => format!("line {}", entry.line),
                    });
                    let message = format!("{}, which is the id of more than one task", waits_for());
                    let hint = format!("give the one at {first} or the one at {second} another id");
                    return Err(entry.error(place, message).hint(hint));
                }
                (_, Some(holders)) => after[index].extend(holders.iter().filter(|&&holder| holder != index)),
                _ if wait.is_optional => {}
                _ => {
                    let known = ids.iter().filter(|id| **id != ids[index]).map(String::as_str);
                    let hint = match nearest(&wait.id, known) {
                        Some(near) => format!("did you mean `{near}`? If that task is gone, remove the dependency"),
                        None => "give a task that id, or remove the dependency".to_owned(),
                    };
                    return Err(entry.error(place, format!("{}, which is no task's id", waits_for())).hint(hint));
                }
            }
            if count + after[index].len() > MOST_WAITS {
                return Err(entry.too_many_waits(place));
            }
        }
        count += after[index].len();
    }
    Ok(after)
}

/// By priority and then as written, except that a task is preceded by all that it waits for. The error is a cycle.
fn sort(entries: &[Entry], after: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Due,
        OnPath,
        Sorted,
    }
    let mut roots: Vec<usize> = (0..entries.len()).collect();
    roots.sort_by_key(|&index| entries[index].priority);
    let mut visits = vec![Visit::Due; entries.len()];
    let mut followed = vec![0; entries.len()];
    let mut order = Vec::with_capacity(entries.len());
    for root in roots {
        let mut path = if visits[root] == Visit::Due { vec![root] } else { Vec::new() };
        while let Some(&index) = path.last() {
            visits[index] = Visit::OnPath;
            let Some(&next) = after[index].get(followed[index]) else {
                visits[index] = Visit::Sorted;
                order.extend(path.pop());
                continue;
            };
            followed[index] += 1;
            match visits[next] {
                Visit::Due => path.push(next),
                Visit::OnPath => return Err(path.into_iter().skip_while(|&index| index != next).collect()),
                Visit::Sorted => {}
            }
        }
    }
    Ok(order)
}

fn cycle_error(cycle: &[usize], entries: &[Entry], ids: &[String], place: &Path) -> Error {
    const MOST_NAMED: usize = 8;
    let mut names: Vec<&str> = cycle.iter().take(MOST_NAMED).map(|&index| ids[index].as_str()).collect();
    if cycle.len() > MOST_NAMED {
        names.push("…");
    }
    names.push(names[0]);
    let message = format!("these tasks wait for one another in a cycle: {}", names.join(" → "));
    entries[cycle[0]].error(place, message).hint("remove one of these dependencies")
}
