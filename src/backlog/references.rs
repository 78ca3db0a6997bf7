//! Ids as people write them in prose: at the start of a task, and in `(depends on A, B)`.

use super::entry::{MOST_WAITS, Wait};

/// The most ids that a range such as `T010-T015` stands for.
const LONGEST_RANGE: u32 = 200;
/// The most bytes between the brackets of a dependency.
const LONGEST_CLAUSE: usize = 1 << 16;
const DECORATION: [char; 6] = ['*', '_', '`', '[', ']', '~'];

/// `T012`, `US-1`, `task-3`, `1.2` or `#12`.
fn is_id(word: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(number) = word.strip_prefix('#') {
        return is_number(number);
    }
    let Some(digit) = word.find(|c: char| c.is_ascii_digit()) else { return false };
    let (prefix, number) = word.split_at(digit);
    // A task that was put in later is often `T012a`.
    let number = number.strip_suffix(|c: char| c.is_ascii_lowercase() && !prefix.is_empty()).unwrap_or(number);
    let is_prefix = prefix.starts_with(|c: char| c.is_ascii_alphabetic())
        && prefix.chars().all(|c| c.is_ascii_alphabetic() || c == '-' || c == '_')
        && (prefix.ends_with(['-', '_']) || !prefix.contains(char::is_lowercase) || prefix == "t");
    // A year is no id.
    let is_bare = prefix.is_empty() && number.split('.').all(|part| part.len() <= 3);
    word.len() <= 32 && (is_prefix || is_bare) && number.split('.').all(is_number)
}

fn is_letter(word: &str) -> bool {
    matches!(word.as_bytes(), [b'A'..=b'Z'])
}

pub struct Titled<'a> {
    pub id: Option<&'a str>,
    pub title: &'a str,
}

/// Takes the id off the start of a title. What may as well be its first word, as in `S3 uploads fail`, stays in it too.
pub fn split_id(text: &str) -> Titled<'_> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let word = first.trim_start_matches(DECORATION).trim_start_matches('(');
    let word = word.trim_end_matches(|c| DECORATION.contains(&c) || matches!(c, ':' | '.' | ')'));
    let after_dash = ["- ", "– ", "— "].iter().find_map(|dash| rest.strip_prefix(dash));
    let is_set_off = !first.ends_with(word) || after_dash.is_some();
    let title = after_dash.unwrap_or(rest);
    let is_stand_in = word.len() > 2 && word.strip_prefix('T').is_some_and(|rest| rest.chars().all(|c| c == 'X'));
    let needs_setting_off = is_letter(word) && word != "P" && word != "X" || word.bytes().all(|b| b.is_ascii_digit());
    // `[P1]` is a priority and `[US1]` a user story, which many tasks share.
    let is_label = word.len() == 2 && word.starts_with('P') && first.starts_with(['[', '(']);
    if word.is_empty() || is_label || !if needs_setting_off { is_set_off } else { is_id(word) || is_stand_in } {
        return Titled { id: None, title: text };
    }
    let is_certain = is_set_off
        || title.starts_with(|c: char| c.is_uppercase() || c == '[')
        || word.starts_with(['#', 'T']) && !word[1..].starts_with(|c: char| c.is_alphabetic() && c != 'X');
    Titled { id: Some(word), title: if is_certain && !title.is_empty() { title } else { text } }
}

/// `text` without the brackets that only name what it waits for. Those are added to `waits`.
pub fn take_waits(text: &str, waits: &mut Vec<Wait>) -> String {
    let mut kept = String::new();
    let mut is_code = false;
    for (index, part) in text.split('(').enumerate() {
        let clause = part.split_once(')').filter(|(inside, _)| index > 0 && !is_code && inside.len() <= LONGEST_CLAUSE);
        is_code ^= part.matches('`').count() % 2 == 1;
        if let Some((inside, rest)) = clause
            && waits.len() <= MOST_WAITS
            && read_clause(inside, waits)
        {
            kept.truncate(kept.trim_end_matches(' ').len());
            kept.push_str(rest);
            continue;
        }
        if index > 0 {
            kept.push('(');
        }
        kept.push_str(part);
    }
    kept
}

/// Other ways to name a dependency, such as `, needs T1` or a line `Depends on: T1`. These may be mere words, so they count
/// only if the source has such a task.
pub fn loose_waits(text: &str) -> Vec<Wait> {
    /// Each with whether a bare number after it may be an id.
    const PHRASES: [(&str, bool); 5] =
        [("depends on", true), ("blocked by", true), ("requires", false), ("needs", false), ("after", false)];
    const LONGEST_LINE: usize = 1000;
    let mut waits = Vec::new();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    for line in prose.filter(|line| line.len() <= LONGEST_LINE).map(str::to_ascii_lowercase) {
        for (phrase, takes_numbers) in PHRASES {
            for (start, _) in line.match_indices(phrase) {
                let before = line[..start].trim_end_matches([' ', '\t', '*', '_']);
                let is_set_off = before.is_empty() || before.ends_with([',', ';', '.', '(', '[', '-', '–', '—']);
                let is_code = before.matches('`').count() % 2 == 1;
                let Some(list) = line[start + phrase.len()..].strip_prefix([' ', ':', '*']) else { continue };
                // A remark in brackets, as in `T1 (the parser), T2`, is passed over.
                let bare: String = list.split('(').enumerate().map(without_remark).collect();
                let list = bare.split([')', ']']).next().unwrap_or_default().replace(" and ", ",");
                let ids = list.split(',').map(|id| id.trim_matches([' ', ':', '*', '_', '`', '.']));
                let ids = ids.filter(|id| !id.is_empty()).take_while(|id| !id.contains(' '));
                if is_set_off && !is_code {
                    waits.extend(ids.filter(|id| takes_numbers || id.parse::<u32>().is_err()).map(Wait::if_known));
                }
            }
        }
    }
    waits
}

/// For the parts of a text that is split at each `(`.
fn without_remark((index, part): (usize, &str)) -> &str {
    if index == 0 { part } else { part.split_once(')').map_or("", |(_, rest)| rest) }
}

/// Returns whether the clause says nothing else.
fn read_clause(clause: &str, waits: &mut Vec<Wait>) -> bool {
    let clause = super::text::one_line(clause);
    let lower = clause.to_ascii_lowercase();
    let anywhere = ["depends on", "blocked by"].iter().find_map(|words| Some((lower.find(words)?, words.len())));
    let Some((start, length)) = anywhere.or(lower.starts_with("after").then_some((0, "after".len()))) else {
        return false;
    };
    let Some(list) = clause[start + length..].strip_prefix([' ', ':']) else { return false };
    let mut has_only_ids = start == 0;
    for part in list.replace(" and ", ",").split([',', ';', '&', '+', '/']).filter(|part| !part.trim().is_empty()) {
        let words: Vec<&str> =
            part.split_whitespace().map(|word| word.trim_matches(DECORATION).trim_end_matches('.')).collect();
        if let Some(range) = range(&words.join(" ")) {
            waits.extend(range);
        } else if words.iter().all(|word| is_id(word) || is_letter(word)) {
            waits.extend(words.into_iter().map(Wait::on));
        } else {
            // `after S3 is back` and `after setup` wait only if there is such a task, and `after 3 tries` never.
            let may_be_id = |word: &&&str| words.len() == 1 || is_id(word) && !word.starts_with(char::is_numeric);
            waits.extend(words.iter().filter(may_be_id).map(|word| Wait::if_known(*word)));
            has_only_ids = false;
        }
    }
    has_only_ids
}

fn range(text: &str) -> Option<Vec<Wait>> {
    let (first, last) = ["-", "–", "..", " to ", " through "].iter().find_map(|dash| text.split_once(dash))?;
    let [first, last] = [first.trim(), last.trim()];
    let prefix = first.trim_end_matches(|c: char| c.is_ascii_digit());
    let from: u32 = first[prefix.len()..].parse().ok()?;
    let to: u32 = last.strip_prefix(prefix)?.parse().ok()?;
    if prefix.is_empty() || !is_id(first) || to <= from || to - from > LONGEST_RANGE {
        return None;
    }
    let width = first.len() - prefix.len();
    let between = (from + 1..to).map(|number| Wait::if_known(format!("{prefix}{number:0width$}")));
    Some([Wait::on(first)].into_iter().chain(between).chain([Wait::on(last)]).collect())
}
