//! Which pieces of work a landing checks together next, and what they must pass.
//!
//! All that is ready goes together. A batch that fails is split in halves, and each half is tried by itself, so one
//! bad change among N costs at most 1 + 2⌈log₂ N⌉ checks.

use crate::model::check::Check;
use crate::model::land::{Candidate, Suite};
use crate::model::sandbox::Sandbox;

/// A piece of work that has neither landed nor been left out. The entries are in the landing's order.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its run is complete, and its changes are at hand.
    pub is_ready: bool,
    /// The half of a failed batch that it is in. Work that has not been in one is in part 0.
    pub part: u32,
    /// The entries that it is stacked on.
    pub needs: Vec<usize>,
    pub alone: bool,
}

/// The indexes of the entries to merge next, in order.
pub fn next(entries: &[Entry]) -> Vec<usize> {
    let Some(first) = entries.iter().position(|entry| entry.is_ready && entry.needs.is_empty()) else {
        return Vec::new();
    };
    let mut batch = vec![first];
    if entries[first].alone {
        return batch;
    }
    for (index, entry) in entries.iter().enumerate().skip(first + 1) {
        let has_its_base = entry.needs.iter().all(|needed| batch.binary_search(needed).is_ok());
        if entry.is_ready && !entry.alone && entry.part == entries[first].part && has_its_base {
            batch.push(index);
        }
    }
    batch
}

/// The member of a failed batch with which its second half starts.
pub fn split<T>(members: &[T]) -> Option<&T> {
    members.get(members.len().div_ceil(2))
}

/// What a merge must pass: the checks of each of `works`, after its own set-up.
///
/// One piece of work's check must not pass on what another's has left in the tree. So two pieces share a suite only if
/// the checks of one are the first ones of the other.
///
/// `fallback` is the sandbox of a landing that has any confined work. No check then runs outside a sandbox, and none in
/// one that reaches further than that of a confined author among `works`.
pub fn suites<'a>(works: impl Iterator<Item = &'a Candidate> + Clone, fallback: Option<&Sandbox>) -> Vec<Suite> {
    // Many authors have one sandbox. Two of them stand for all, since one of those is always another author.
    let mut authors: Vec<&Candidate> = Vec::new();
    for work in works.clone().filter(|work| work.sandbox.is_some()) {
        if authors.iter().filter(|author| author.sandbox == work.sandbox).count() < 2 {
            authors.push(work);
        }
    }
    let mut suites: Vec<Suite> = Vec::new();
    for work in works.filter(|work| !work.checks.is_empty()) {
        let confine = |check: &Check| {
            let mut sandbox = check.sandbox.as_ref().or(work.sandbox.as_ref()).or(fallback).cloned();
            if let Some(sandbox) = &mut sandbox {
                for author in authors.iter().filter(|other| other.work != work.work).flat_map(|other| &other.sandbox) {
                    sandbox.narrow_to(author);
                }
            }
            Check { sandbox, ..check.clone() }
        };
        let checks: Vec<Check> = work.checks.iter().map(confine).collect();
        let begins_alike = |suite: &&mut Suite| {
            suite.setup == work.setup && suite.checks.iter().zip(&checks).all(|(earlier, own)| earlier.covers(own))
        };
        match suites.iter_mut().find(begins_alike) {
            Some(suite) => suite.checks.extend(checks.into_iter().skip(suite.checks.len())),
            None => suites.push(Suite { setup: work.setup.clone(), checks, old_tests: None }),
        }
    }
    suites
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One word for each entry: `r` is ready and `w` waits; then its part, `<N` for what it needs, and `!` for alone.
    fn entries(text: &str) -> Vec<Entry> {
        let entry = |word: &str| Entry {
            is_ready: word.starts_with('r'),
            part: word[1..2].parse().unwrap(),
            needs: word.split('<').skip(1).map(|needed| needed.parse().unwrap()).collect(),
            alone: word.ends_with('!'),
        };
        text.split_whitespace().map(entry).collect()
    }

    #[test]
    fn the_next_batch_is_all_that_is_ready_in_the_first_ones_part() {
        let table: [(&str, &[usize]); 13] = [
            ("", &[]),
            ("w0 w0", &[]),
            ("r0 r0 r0", &[0, 1, 2]),
            ("w0 r0 w0 r0", &[1, 3]),
            ("r1 r1 r2 r2 r0", &[0, 1]),
            ("r0 r1 r2 r0", &[0, 3]),
            ("r0! r0! r0!", &[0]),
            ("r0 r0<0 r0<1", &[0, 1, 2]),
            ("w0 r0<0 r0<1 r0", &[3]),
            ("r0<1 r0", &[1]),
            ("r0 w0 r0<0<1", &[0]),
            ("r0 r0 r0<0<1", &[0, 1, 2]),
            ("r1 r2 r1<1", &[0]),
        ];
        for (text, batch) in table {
            assert_eq!(next(&entries(text)), batch, "{text}");
        }
    }

    #[test]
    fn one_bad_change_among_twenty_costs_at_most_eleven_checks() {
        for bad in 0..20 {
            let mut all = entries(&"r0 ".repeat(20));
            let mut checks = 0;
            while let batch @ [_, ..] = &next(&all)[..] {
                checks += 1;
                match split(batch) {
                    Some(&second) if batch.contains(&bad) => {
                        batch.iter().for_each(|&index| all[index].part = 2 * checks + u32::from(index >= second));
                    }
                    Some(_) | None => batch.iter().for_each(|&index| all[index].is_ready = false),
                }
            }
            assert!((9..=11).contains(&checks), "{checks} checks with change {bad} bad");
        }
    }
}
