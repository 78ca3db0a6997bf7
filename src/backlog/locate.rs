//! Finds a task again in a later version of its source.
//!
//! A task with the same words is looked for first. Only then may one with other words be taken for it, and never one
//! that stood beside it from the start: a signature lists those, since the earlier file is not at hand.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::entry::{Entry, Status};
use super::task::Drift;
use super::words::{self, digest};
use crate::model::backlog::{Copies, Digests, Locator, Signature};

/// How many of a title's words have a digest of their own.
const TITLE_WORDS: usize = 24;
const MOST_TYPOS: usize = 2;
const MOST_SIMILAR: usize = 16;
/// No more tasks than this are compared for sharing one word, which keeps the time linear.
const MOST_COMPARED: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub index: usize,
    pub drift: Drift,
}

#[derive(Clone, Debug)]
struct Indexed {
    id: Option<String>,
    digests: Digests,
    words: Vec<String>,
    title: u32,
    keywords: Vec<u32>,
    is_done: bool,
}

/// The entries of one version of a source.
#[derive(Clone, Debug, Default)]
pub struct Index {
    entries: Vec<Indexed>,
    by_id: HashMap<String, Vec<usize>>,
    by_words: HashMap<u64, Vec<usize>>,
    by_words_and_headings: HashMap<(u64, u32), Vec<usize>>,
    by_title: HashMap<u32, Vec<usize>>,
    by_keyword: HashMap<u32, Vec<usize>>,
    by_initials: HashMap<u32, Vec<usize>>,
}

fn listed<'a, K: std::hash::Hash + Eq>(map: &'a HashMap<K, Vec<usize>>, key: &K) -> &'a [usize] {
    map.get(key).map_or(&[], Vec::as_slice)
}

fn only(mut indexes: impl Iterator<Item = usize>) -> Option<usize> {
    let first = indexes.next()?;
    indexes.next().is_none().then_some(first)
}

fn title_digest(title: &[u32]) -> u32 {
    digest(&title.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>())
}

/// The words of a title that say what it is about, sorted.
fn keywords(title: &[u32]) -> Vec<u32> {
    static COMMON: LazyLock<[u32; 24]> = LazyLock::new(|| words::COMMON.map(|word| digest(word.as_bytes())));
    let mut keywords: Vec<u32> = title.iter().copied().filter(|word| !COMMON.contains(word)).collect();
    keywords.sort_unstable();
    keywords.dedup();
    keywords
}

fn shared(a: &[u32], b: &[u32]) -> usize {
    a.iter().filter(|word| b.binary_search(word).is_ok()).count()
}

impl Indexed {
    fn of(entry: &Entry) -> Indexed {
        let mut words = words::of(&entry.title);
        if words.is_empty() {
            words.push(entry.title.clone());
        }
        let in_title = words.len().min(TITLE_WORDS);
        words.extend(words::of(&entry.body));
        let (title, rest) = words.split_at(in_title);
        let initials: String = title.iter().filter_map(|word| word.chars().next()).collect();
        let digests = Digests {
            headings: digest(words::of(&entry.headings.join(" ")).join(" ").as_bytes()),
            written: digest(format!("{}\n{}", entry.title, entry.body).as_bytes()),
            words: words::sum(&words),
            signs: digest((words::signs(&entry.title) + &words::signs(&entry.body)).as_bytes()),
            title: title.iter().map(|word| digest(word.as_bytes())).collect(),
            initials: digest(initials.as_bytes()),
            rest: words::sum(rest),
            neighbours: [0; 2],
        };
        Indexed {
            id: entry.id.as_deref().map(str::to_lowercase),
            title: title_digest(&digests.title),
            keywords: keywords(&digests.title),
            is_done: entry.status == Status::Done,
            digests,
            words,
        }
    }

    /// The places at which its title has another word than `old` has, if typos could account for that.
    fn possible_typos(&self, old: &Digests) -> Option<Vec<usize>> {
        let new = &self.digests;
        if new.initials != old.initials || new.title.len() != old.title.len() {
            return None;
        }
        let places: Vec<usize> = (0..new.title.len()).filter(|&place| new.title[place] != old.title[place]).collect();
        (places.len() <= MOST_TYPOS).then_some(places)
    }

    fn has_title(&self, old: &Digests) -> bool {
        let is_typo = |&place: &usize| words::is_typo_of(&self.words[place], old.title[place]);
        self.possible_typos(old).is_some_and(|places| places.iter().all(is_typo))
    }

    /// Most of the two titles' keywords are the same, or it only adds to the old ones.
    fn resembles(&self, old: &[u32]) -> bool {
        let shared = shared(old, &self.keywords);
        shared * 4 > old.len() + self.keywords.len() || shared > 0 && shared == old.len()
    }

    /// Whether it has enough in common with `old` to be that task, given that it has the same id.
    fn is_related(&self, old: &Digests) -> bool {
        /// A shorter body may well be the same in every task.
        const TELLING_BODY: usize = 12;
        let keywords = keywords(&old.title);
        let shared = shared(&keywords, &self.keywords);
        shared > 0 && shared * 2 >= keywords.len().min(self.keywords.len())
            || self.digests.rest == old.rest && self.rest().len() >= TELLING_BODY
            || self.has_title(old)
    }

    fn rest(&self) -> &[String] {
        &self.words[self.digests.title.len()..]
    }

    fn drift(&self, old: &Digests) -> Drift {
        let new = &self.digests;
        if new.words == old.words && new.written == old.written {
            if new.headings == old.headings { Drift::Same } else { Drift::Moved }
        } else if new.signs != old.signs {
            Drift::Reworded
        } else if new.words == old.words
            || self.has_title(old) && (new.rest == old.rest || words::has_one_typo(self.rest(), old.rest))
        {
            Drift::Corrected
        } else {
            Drift::Reworded
        }
    }
}

impl Index {
    pub fn of(entries: &[Entry]) -> Index {
        let mut all = Index { entries: entries.iter().map(Indexed::of).collect(), ..Index::default() };
        let mut runs: Vec<&mut [Indexed]> = all.entries.chunk_by_mut(|a, b| a.title == b.title).collect();
        for run in 0..runs.len() {
            let title = |run: Option<usize>| run.and_then(|run| runs.get(run)).map_or(0, |run| run[0].title);
            let neighbours = [title(run.checked_sub(1)), title(Some(run + 1))];
            runs[run].iter_mut().for_each(|entry| entry.digests.neighbours = neighbours);
        }
        for (index, entry) in all.entries.iter().enumerate() {
            let Digests { words, headings, initials, .. } = entry.digests;
            if let Some(id) = &entry.id {
                all.by_id.entry(id.clone()).or_default().push(index);
            }
            all.by_words.entry(words).or_default().push(index);
            all.by_words_and_headings.entry((words, headings)).or_default().push(index);
            all.by_title.entry(entry.title).or_default().push(index);
            all.by_initials.entry(initials).or_default().push(index);
            entry.keywords.iter().for_each(|&word| all.by_keyword.entry(word).or_default().push(index));
        }
        all
    }

    pub fn signature(&self, index: usize) -> Signature {
        let entry = &self.entries[index];
        let digests = &entry.digests;
        let in_file = listed(&self.by_words, &digests.words).len();
        let here = listed(&self.by_words_and_headings, &(digests.words, digests.headings));
        let copies = Copies { index: here.partition_point(|&other| other < index), under_heading: here.len(), in_file };
        let similar = self.similar_titles(index).filter(|similar| similar.len() <= MOST_SIMILAR);
        Signature {
            id: entry.id.clone().filter(|id| listed(&self.by_id, id).len() == 1),
            digests: digests.clone(),
            copies: (in_file > 1).then_some(copies),
            shares_title: listed(&self.by_title, &entry.title).len() > 1,
            has_many_similar: similar.is_none(),
            similar: similar.unwrap_or_default(),
        }
    }

    fn similar_titles(&self, index: usize) -> Option<Vec<u32>> {
        let entry = &self.entries[index];
        let others = self.similar_to(&entry.digests)?.into_iter().filter(|&other| other != index);
        // The same title under another heading is ruled out by `shares_title`.
        let is_rival =
            |other: &&Indexed| other.title != entry.title || other.digests.headings == entry.digests.headings;
        let mut titles: Vec<u32> =
            others.map(|other| &self.entries[other]).filter(is_rival).map(|other| other.title).collect();
        titles.sort_unstable();
        titles.dedup();
        Some(titles)
    }

    /// The entries whose title could be another wording of `old`'s. `None` if that takes too many comparisons to say.
    fn similar_to(&self, old: &Digests) -> Option<Vec<usize>> {
        let keywords = keywords(&old.title);
        let lists = keywords.iter().map(|word| listed(&self.by_keyword, word));
        let (rare, frequent): (Vec<_>, Vec<_>) = lists.partition(|list| list.len() <= MOST_COMPARED);
        let same_initials = listed(&self.by_initials, &old.initials);
        // A title that resembles it has more than a third of its keywords, and so at least one that is rare.
        if frequent.len() * 3 > keywords.len() || same_initials.len() > MOST_COMPARED {
            return None;
        }
        let mut similar = rare.concat();
        similar.retain(|&other| self.entries[other].resembles(&keywords));
        similar.extend(same_initials.iter().filter(|&&other| self.entries[other].possible_typos(old).is_some()));
        similar.sort_unstable();
        similar.dedup();
        Some(similar)
    }

    /// No entry is found twice.
    pub fn find_all(&self, signatures: &[&Signature]) -> Vec<Option<Match>> {
        let mut found = vec![None; signatures.len()];
        let mut is_taken = vec![false; self.entries.len()];
        for search in [Index::unmoved, Index::with_same_words, Index::with_other_words] {
            for (found, old) in found.iter_mut().zip(signatures).filter(|(found, _)| found.is_none()) {
                if let Some(index) = search(self, old).filter(|&index| !is_taken[index]) {
                    is_taken[index] = true;
                    *found = Some(Match { index, drift: self.entries[index].drift(&old.digests) });
                }
            }
        }
        found
    }

    /// A digest of the words that the task has here.
    pub fn wording(&self, locator: &Locator) -> u64 {
        let found = self.find_all(&locator.signatures.iter().collect::<Vec<_>>());
        let digests = found.iter().flatten().map(|found| &self.entries[found.index].digests);
        digests.fold(0, |sum, it| sum.wrapping_add(it.words).wrapping_add(it.signs.into()))
    }

    fn with_id(&self, old: &Signature) -> &[usize] {
        old.id.as_ref().map_or(&[], |id| listed(&self.by_id, id))
    }

    /// The same words with the same id, or else at the same place among their copies under the same heading.
    fn unmoved(&self, old: &Signature) -> Option<usize> {
        let Digests { words, headings, .. } = old.digests;
        if old.id.is_some() {
            let with_id = self.with_id(old).iter().take(MOST_COMPARED).copied();
            return only(with_id.filter(|&index| self.entries[index].digests.words == words));
        }
        let here = listed(&self.by_words_and_headings, &(words, headings));
        let copies = old.copies.unwrap_or(Copies { index: 0, under_heading: 1, in_file: 1 });
        if here.len() == copies.under_heading { here.get(copies.index).copied() } else { None }
    }

    fn with_same_words(&self, old: &Signature) -> Option<usize> {
        let all = listed(&self.by_words, &old.digests.words);
        if all.len() > MOST_COMPARED || old.id.is_some() && old.copies.is_some() {
            return None;
        }
        if let ([index], None) = (all, old.copies) {
            return Some(*index);
        }
        // Copies have come or gone, so only the tasks around it still say which one it is.
        let here = listed(&self.by_words_and_headings, &(old.digests.words, old.digests.headings));
        if here.is_empty() && old.copies.is_some_and(|copies| all.len() < copies.in_file) {
            return None;
        }
        let is_in_place = |&index: &usize| self.entries[index].digests.neighbours == old.digests.neighbours;
        let in_place = if here.is_empty() { all } else { here }.iter().copied().filter(is_in_place);
        match old.copies {
            Some(_) => only(in_place),
            // A task that was done and then written down again is the one with the tick.
            None => only(in_place).or_else(|| only(here.iter().copied().filter(|&index| self.entries[index].is_done))),
        }
    }

    fn with_other_words(&self, old: &Signature) -> Option<usize> {
        let title = title_digest(&old.digests.title);
        if old.id.is_some() {
            let index = only(self.with_id(old).iter().copied())?;
            let entry = &self.entries[index];
            let was_another = entry.title != title && old.similar.contains(&entry.title);
            return (!was_another && entry.is_related(&old.digests)).then_some(index);
        }
        let is_possible = |&index: &usize| {
            let entry = &self.entries[index];
            !old.similar.contains(&entry.title) && (!old.shares_title || entry.digests.headings == old.digests.headings)
        };
        if old.has_many_similar {
            let same_title = listed(&self.by_title, &title).iter().copied();
            return if old.shares_title { None } else { only(same_title) };
        }
        let similar = self.similar_to(&old.digests)?.into_iter().filter(is_possible);
        let (same_title, others): (Vec<usize>, Vec<usize>) =
            similar.partition(|&index| self.entries[index].has_title(&old.digests));
        if !same_title.is_empty() {
            return only(same_title.into_iter());
        }
        // A similar task that is missing too may be the one that was reworded.
        if old.similar.iter().any(|title| !self.by_title.contains_key(title)) {
            return None;
        }
        let keywords = keywords(&old.digests.title);
        only(others.into_iter().filter(|&index| self.entries[index].resembles(&keywords)))
    }
}
