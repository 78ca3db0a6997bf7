//! Undoes what an agent did to the tasks of a backlog, and keeps what else it did to that file.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::folder::spec;
use super::markdown::{self, Heading, Select};
use super::text::{self, BOM, range_in};
use crate::model::backlog::Format;

/// `after` with its tasks as they are in `before`, or `None` if they are so already.
pub fn restore(before: &[u8], after: &[u8], format: Format) -> Option<Vec<u8>> {
    let restored = match format {
        _ if before == after => return None,
        Format::Checklist | Format::Sections => in_markdown(before, after)?,
        Format::Folder => spec::with_old_status(before, after),
        _ => before.to_vec(),
    };
    (restored != after).then_some(restored)
}

/// Whole lines of tasks, with nothing but blank lines between them.
struct Block {
    range: Range<usize>,
    heading: Option<Heading>,
    titles: Vec<String>,
}

impl Block {
    fn heading(&self) -> &str {
        self.heading.as_ref().map_or("", |heading| &heading.text)
    }
}

/// One version of a Markdown file.
struct Page {
    text: String,
    blocks: Vec<Block>,
    headings: HashSet<String>,
}

impl Page {
    fn of(bytes: &[u8]) -> Page {
        let text = text::with_same_offsets(bytes);
        let outline = markdown::outline(&text, Select::Boxes);
        let top = text.len() - text.trim_start_matches(BOM).len();
        let mut blocks: Vec<Block> = Vec::new();
        for item in &outline.items {
            let start = text[..item.range.start].rfind('\n').map_or(top, |end| end + 1);
            let last = item.range.start + text[item.range.clone()].trim_end().len();
            let end = text[last..].find('\n').map_or(text.len(), |end| last + end + 1);
            let title = item.title(&text);
            match blocks.last_mut() {
                Some(block) if text[block.range.end.min(start)..start].trim().is_empty() => {
                    block.range.end = end;
                    block.titles.push(title);
                }
                _ => blocks.push(Block {
                    range: start..end,
                    heading: item.headings.last().cloned(),
                    titles: vec![title],
                }),
            }
        }
        let headings = outline.headings.into_iter().map(|heading| heading.text).collect();
        Page { text, blocks, headings }
    }

    fn lines_of(&self, block: &Block) -> Vec<&str> {
        self.text[block.range.clone()].lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
    }

    fn task_lines(&self) -> Vec<&str> {
        self.blocks.iter().flat_map(|block| self.lines_of(block)).collect()
    }

    fn task_headings(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().flat_map(|block| block.titles.iter().map(|_| block.heading()))
    }

    /// The lines that are neither blank nor part of a task, with their ends.
    fn prose(&self) -> Vec<&str> {
        let starts = [0].into_iter().chain(self.blocks.iter().map(|block| block.range.end));
        let ends = self.blocks.iter().map(|block| block.range.start).chain([self.text.len()]);
        let lines = starts.zip(ends).flat_map(|(start, end)| self.text[start..end].split_inclusive('\n'));
        lines.filter(|line| !bare(line).is_empty()).collect()
    }

    fn blocks_by_heading(&self) -> HashMap<&str, Vec<usize>> {
        let mut by_heading: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, block) in self.blocks.iter().enumerate() {
            by_heading.entry(block.heading()).or_default().push(index);
        }
        by_heading
    }
}

fn bare(line: &str) -> &str {
    line.trim_start_matches(BOM).trim()
}

fn in_markdown(before: &[u8], after: &[u8]) -> Option<Vec<u8>> {
    let old = Page::of(before);
    let new = Page::of(after);
    // A heading that was renamed leaves its tasks alone, and one that they were moved to does not.
    let is_moved = |(was, is): (&str, &str)| was != is && old.headings.contains(is);
    if old.task_lines() == new.task_lines() && !old.task_headings().zip(new.task_headings()).any(is_moved) {
        return None;
    }
    if old.prose() == new.prose() {
        return Some(before.to_vec());
    }
    let restored = splice(before, after, &old, &new);
    // New prose can swallow tasks, as an open code fence does. The tasks then count for more than the prose.
    let has_tasks = Page::of(&restored).task_lines() == old.task_lines();
    Some(if has_tasks { restored } else { before.to_vec() })
}

/// For each old block, the new one that stands in its place.
fn counterparts(old: &Page, new: &Page) -> Vec<Option<usize>> {
    let mut counterparts = vec![None; old.blocks.len()];
    let new_by_heading = new.blocks_by_heading();
    for (heading, blocks) in old.blocks_by_heading() {
        if let Some(new_blocks) = new_by_heading.get(heading).filter(|new_blocks| new_blocks.len() == blocks.len()) {
            blocks.iter().zip(new_blocks).for_each(|(&block, &new_block)| counterparts[block] = Some(new_block));
        }
    }
    let mut taken: HashSet<usize> = counterparts.iter().flatten().copied().collect();
    let by_title: HashMap<&String, usize> = (0..new.blocks.len())
        .flat_map(|index| new.blocks[index].titles.iter().map(move |title| (title, index)))
        .collect();
    for (block, counterpart) in old.blocks.iter().zip(&mut counterparts).filter(|(_, found)| found.is_none()) {
        let is_its_place = |index: &usize| {
            let heading = new.blocks[*index].heading();
            heading == block.heading() || !new.headings.contains(block.heading()) && !old.headings.contains(heading)
        };
        let with_its_tasks = block.titles.iter().filter_map(|title| by_title.get(title).copied());
        *counterpart = with_its_tasks.filter(is_its_place).find(|&index| taken.insert(index));
    }
    counterparts
}

/// A line of prose that both versions have.
struct Anchor {
    old: Range<usize>,
    new: Range<usize>,
}

fn anchors(old: &Page, new: &Page) -> Vec<Anchor> {
    let mut places: HashMap<&str, Vec<Range<usize>>> = HashMap::new();
    for line in new.prose().into_iter().rev() {
        places.entry(bare(line)).or_default().push(range_in(&new.text, line));
    }
    let anchor = |line| Some(Anchor { old: range_in(&old.text, line), new: places.get_mut(bare(line))?.pop()? });
    old.prose().into_iter().filter_map(anchor).collect()
}

/// Where a block that has no counterpart goes: after the line that it followed, or else before the one that followed it.
fn place_of(block: &Block, anchors: &[Anchor], old: &Page, new: &Page) -> usize {
    let (above, below) = anchors.split_at(anchors.partition_point(|anchor| anchor.old.end <= block.range.start));
    let start = above.last().map_or(0, |anchor| anchor.old.end);
    let end = below.first().map_or(old.text.len(), |anchor| anchor.old.start);
    if bare(&old.text[start..block.range.start]).is_empty() || !bare(&old.text[block.range.end..end]).is_empty() {
        return above.last().map_or(0, |anchor| anchor.new.end);
    }
    below.first().map_or(new.text.len(), |anchor| anchor.new.start)
}

/// `after` with none of its own blocks, and all those of `before`.
fn splice(before: &[u8], after: &[u8], old: &Page, new: &Page) -> Vec<u8> {
    let newline: &[u8] = if new.text.contains("\r\n") { b"\r\n" } else { b"\n" };
    let anchors = anchors(old, new);
    let mut edits: Vec<(Range<usize>, Vec<u8>)> = Vec::new();
    let mut reached = new.text.len() - new.text.trim_start_matches(BOM).len();
    let mut restored_headings = HashSet::new();
    for (block, counterpart) in old.blocks.iter().zip(counterparts(old, new)) {
        let mut lines = before[block.range.clone()].to_vec();
        if !lines.ends_with(b"\n") && !lines.ends_with(b"\r") {
            lines.extend(newline);
        }
        if let Some(place) = counterpart.map(|index| &new.blocks[index].range).filter(|place| place.start >= reached) {
            edits.push((place.start..place.start, lines));
            reached = place.end;
            continue;
        }
        reached = reached.max(place_of(block, &anchors, old, new));
        let mut added = Vec::new();
        if reached == after.len() && !after.is_empty() && !after.ends_with(b"\n") {
            added.extend(newline);
        }
        if let Some(heading) = block.heading.as_ref().filter(|heading| !new.headings.contains(&heading.text))
            && restored_headings.insert(&heading.text)
        {
            added.extend([newline, &before[heading.range.clone()]].concat());
        }
        added.extend([newline, &lines].concat());
        if new.text[reached..].lines().next().is_some_and(|line| !line.trim().is_empty()) {
            added.extend(newline);
        }
        edits.push((reached..reached, added));
    }
    edits.extend(new.blocks.iter().map(|block| (block.range.clone(), Vec::new())));
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut spliced = Vec::with_capacity(after.len());
    let mut copied = 0;
    for (range, bytes) in edits {
        spliced.extend(&after[copied..range.start]);
        spliced.extend(bytes);
        copied = range.end;
    }
    spliced.extend(&after[copied..]);
    spliced
}
