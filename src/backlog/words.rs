//! A text as words, and digests by which a later text is compared with one that was not kept.
//!
//! The digests are stored, so what they give for a text must never change.

/// Words in lower case, without punctuation. A comparison or a sum means something, so its sign is a word.
pub fn of(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    for c in text.chars().filter(|c| !matches!(c, '\'' | '’')) {
        // Chinese and Japanese have no spaces.
        let stands_alone = matches!(c, '<' | '>' | '=' | '+' | '\u{3040}'..='\u{9fff}');
        if c.is_alphanumeric() && !stands_alone {
            word.extend(c.to_lowercase());
            continue;
        }
        if !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
        if stands_alone {
            words.push(c.into());
        }
    }
    if !word.is_empty() {
        words.push(word);
    }
    words
}

/// The signs of a text that are not mere punctuation, as in `a && b`, `-5` or `./tmp`. Within backticks every sign counts.
pub fn signs(text: &str) -> String {
    let chars: Vec<char> = text.chars().collect();
    let mut signs = String::new();
    let mut is_code = false;
    for (index, &c) in chars.iter().enumerate() {
        let follows_word = index > 0 && chars[index - 1].is_alphanumeric();
        let leads_on = chars.get(index + 1).is_some_and(|next| next.is_alphanumeric() || *next == '/');
        is_code ^= c == '`';
        let counts = match c {
            '`' | '\'' | '"' => false,
            _ if is_code => c.is_ascii_punctuation(),
            '-' | '.' | '!' => leads_on && !follows_word,
            _ => "&|/\\%^$@".contains(c),
        };
        signs.extend(counts.then_some(c));
    }
    signs
}

/// FNV-1a, which is quick enough to try every typo of a text.
const fn fnv(bytes: &[u8]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    let mut index = 0;
    while index < bytes.len() {
        hash = (hash ^ bytes[index] as u64).wrapping_mul(0x100_0000_01b3);
        index += 1;
    }
    hash
}

/// The last step of SplitMix64, after which each bit depends on all others.
const fn mix(hash: u64) -> u64 {
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

pub const fn digest(bytes: &[u8]) -> u32 {
    mix(fnv(bytes)) as u32
}

fn term(index: usize, word: &[u8]) -> u64 {
    mix(fnv(word).wrapping_add(index as u64))
}

/// A digest of words in their order. It is a sum, so one word can be tried in place of another without the rest.
pub fn sum(words: &[String]) -> u64 {
    words.iter().enumerate().fold(0, |sum, (index, word)| sum.wrapping_add(term(index, word.as_bytes())))
}

/// Whether `word` is one typo away from the word with this [`digest`].
pub fn is_typo_of(word: &str, wanted: u32) -> bool {
    typos(word).iter().any(|typo| digest(typo) == wanted)
}

/// Whether `words` are one typo away from the words with this [`sum`].
pub fn has_one_typo(words: &[String], wanted: u64) -> bool {
    /// Each word takes some hundred tries.
    const MOST_WORDS: usize = 2_000;
    if words.len() > MOST_WORDS {
        return false;
    }
    let difference = wanted.wrapping_sub(sum(words));
    words.iter().enumerate().any(|(index, word)| {
        let wanted = term(index, word.as_bytes()).wrapping_add(difference);
        typos(word).iter().any(|typo| term(index, typo) == wanted)
    })
}

/// What a slip of the fingers makes of a word. In a short word, or at the start of one, another letter mostly makes
/// another word (`get` and `set`, `not` and `now`), and so does a letter more at its end (`http` and `https`).
/// Those are not among them.
fn typos(word: &str) -> Vec<Vec<u8>> {
    const SHORTEST: usize = 5;
    const LONGEST: usize = 24;
    let word = word.as_bytes();
    let mut typos = Vec::new();
    if word.len() > LONGEST || !word.iter().all(u8::is_ascii_lowercase) {
        return typos;
    }
    for place in 1..=word.len() {
        let (start, end) = word.split_at(place);
        if let [first, second, rest @ ..] = end {
            typos.push([start, &[*second, *first], rest].concat());
        }
        if word.len() + 1 >= SHORTEST && !end.is_empty() {
            typos.extend((b'a'..=b'z').map(|letter| [start, &[letter], end].concat()));
        }
        if word.len() >= SHORTEST && !end.is_empty() {
            typos.extend((end.len() > 1).then(|| [start, &end[1..]].concat()));
            typos.extend((b'a'..=b'z').map(|letter| [start, &[letter], &end[1..]].concat()));
        }
    }
    typos
}

/// Words that tasks share without having anything to do with each other.
pub const COMMON: [&str; 24] = [
    "a",
    "an",
    "and",
    "as",
    "at",
    "by",
    "for",
    "from",
    "in",
    "is",
    "it",
    "of",
    "on",
    "or",
    "the",
    "to",
    "with",
    "add",
    "create",
    "fix",
    "implement",
    "make",
    "update",
    "write",
];
