//! Finds the commands in a Markdown page, and the output that it shows for them.

use std::fs;

/// An `sh` block.
#[derive(Debug)]
pub struct Example {
    pub commands: String,
    /// The `text` block that follows it with no words in between.
    pub output: Option<String>,
}

/// `path` leads from the top of the repository.
pub fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The text before the first heading of the second level.
pub fn opening(page: &str) -> &str {
    page.split("\n## ").next().unwrap()
}

/// Each heading of the second level, with the text below it.
pub fn sections(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n## ").skip(1).map(|section| section.split_once('\n').unwrap())
}

pub fn examples(text: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let parts: Vec<&str> = text.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let words_before = pair[0].trim();
        let (language, block) = pair[1].split_once('\n').unwrap();
        match (language, examples.last_mut()) {
            ("sh", _) => examples.push(Example { commands: block.to_owned(), output: None }),
            ("text", Some(Example { output: output @ None, .. })) if words_before.is_empty() => {
                *output = Some(block.to_owned());
            }
            _ => panic!("this block is neither commands nor their output, so nothing would test it:\n{block}"),
        }
    }
    examples
}

/// The first block of this language that has `words`.
pub fn block_with<'a>(page: &'a str, language: &str, words: &str) -> &'a str {
    let mut blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language));
    blocks.find(|block| block.contains(words)).unwrap_or_else(|| panic!("no {language} block has {words:?}"))
}
