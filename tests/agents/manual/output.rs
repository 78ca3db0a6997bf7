//! Compares the output that a page shows with what was printed.
//!
//! Ids, hashes, folders, times and costs may differ, and so may the width of columns. `…` stands for the rest of a line
//! or, on a line of its own, for any number of lines.

const OMISSION: &str = "…";
const ID_LENGTH: usize = 8;
const SHORTEST_HASH: usize = 7;

pub fn matches(shown: &str, printed: &str) -> bool {
    let shown: Vec<&str> = shown.trim_end().lines().collect();
    let printed: Vec<&str> = printed.trim_end().lines().collect();
    lines_match(&shown, &printed)
}

fn lines_match(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([], []) => true,
        ([OMISSION, rest @ ..], _) => (0..=printed.len()).any(|omitted| lines_match(rest, &printed[omitted..])),
        ([line, rest @ ..], [printed_line, printed_rest @ ..]) => {
            line_matches(line, printed_line) && lines_match(rest, printed_rest)
        }
        _ => false,
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let mut shown = words(shown);
    let mut printed = words(printed);
    if shown.pop_if(|word| *word == OMISSION).is_some() {
        printed.truncate(shown.len());
    }
    shown.len() == printed.len() && shown.iter().zip(printed).all(|(shown, printed)| word_matches(shown, printed))
}

fn words(line: &str) -> Vec<&str> {
    line.split([' ', '(', ')', '`', ',', ';']).filter(|word| !word.is_empty()).collect()
}

fn word_matches(shown: &str, printed: &str) -> bool {
    if shown.starts_with('/') && printed.starts_with('/') {
        return shown.rsplit('/').next() == printed.rsplit('/').next();
    }
    // An id that has no digit looks like any word, so the pages show none such.
    if is_id(shown) && shown.contains(|letter: char| letter.is_ascii_digit()) {
        return is_id(printed);
    }
    shown == printed || [is_hash, is_cost, is_time].iter().any(|is_kind| is_kind(shown) && is_kind(printed))
}

fn is_id(word: &str) -> bool {
    word.len() == ID_LENGTH && word.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit())
}

fn is_hash(word: &str) -> bool {
    word.len() >= SHORTEST_HASH && word.chars().all(|letter| letter.is_ascii_hexdigit())
}

fn is_cost(word: &str) -> bool {
    word.strip_prefix('$').is_some_and(|amount| amount.parse::<f64>().is_ok())
}

/// Such as `13ms`, `3.8s`, `1m05s`, `2027-01-02` or `01:00`.
fn is_time(word: &str) -> bool {
    word.starts_with(|letter: char| letter.is_ascii_digit())
        && word.chars().all(|letter| letter.is_ascii_digit() || ".:-hms".contains(letter))
        && word.contains([':', '-', 'h', 'm', 's'])
}

#[test]
fn only_what_varies_between_runs_may_differ() {
    let shown = "k3f9x2ab  landed  T1 Add it  d7c9623492\n…\nwrote /home/you/a.toml (3.8s)\n2 of 3 landed · $0.0036\n";
    let printed = "hwvhbkzv landed T1 Add it 63fd35435a\none\ntwo\nwrote /tmp/a.toml (13ms)\n2 of 3 landed · $1.20\n";
    assert!(matches(shown, printed));
    for (old, new) in
        [("landed T1", "failed T1"), ("T1", "T2"), ("2 of", "1 of"), ("a.toml", "b.toml"), ("20\n", "20\nmore")]
    {
        assert!(!matches(shown, &printed.replace(old, new)), "{new}");
    }
}
