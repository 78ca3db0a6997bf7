//! The fields of a front matter or of Backlog.md's settings. People and that tool write values that are not YAML, such
//! as `assignee: @me`, so each field is read by itself.

use crate::backlog::text::{BOM, range_in};
use crate::catalog::same_key;

pub struct Field<'a> {
    /// All its lines, with their ends.
    pub whole: &'a str,
    /// All after its colon.
    value: &'a str,
}

pub fn find<'a>(fields: &'a str, key: &str) -> Option<Field<'a>> {
    let mut lines = fields.trim_start_matches(BOM).split_inclusive('\n');
    let (name, _) = lines
        .by_ref()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| same_key(name.trim_end().trim_matches(['"', '\'']), key) && !name.starts_with(['-', '_']))?;
    let name = range_in(fields, name);
    let next = lines.find(|line| !line.starts_with([' ', '\t', '-', ']', '\r', '\n']));
    let end = next.map_or(fields.len(), |line| range_in(fields, line).start);
    Some(Field { whole: &fields[name.start..end], value: &fields[name.end + 1..end] })
}

pub fn text(fields: &str, key: &str) -> Option<String> {
    Some(find(fields, key)?.text()).filter(|text| !text.is_empty())
}

/// What is between the quotes, or else before a comment.
fn bare(value: &str) -> &str {
    let trimmed = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| {
        let inside = trimmed.strip_prefix(quote)?;
        let is_end = |&(end, _): &(usize, &str)| inside[end + 1..].is_empty() || inside[end + 1..].starts_with(" #");
        Some(&inside[..inside.match_indices(quote).find(is_end)?.0])
    });
    match quoted {
        Some(inside) => inside,
        None if trimmed.is_empty() || trimmed.starts_with("# ") => &value[..0],
        None => trimmed.split_once(" #").map_or(trimmed, |(before, _)| before.trim_end()),
    }
}

impl<'a> Field<'a> {
    /// Its value as it is written, without quotes.
    pub fn written(&self) -> &'a str {
        bare(self.value)
    }

    pub fn text(&self) -> String {
        let value = self.value.trim();
        let text = match value.split_once('\n') {
            Some((first, block)) if first.starts_with(['>', '|']) => block.to_owned(),
            _ if value.starts_with('\'') => self.written().replace("''", "'"),
            _ if value.starts_with('"') => self.written().replace("\\\"", "\"").replace("\\\\", "\\"),
            _ => self.written().to_owned(),
        };
        crate::backlog::text::one_line(&text)
    }

    /// From `[a, b]`, `a, b`, or lines of `- a`.
    pub fn list(&self) -> Vec<String> {
        let lines = self.value.lines().map(|line| line.split(" # ").next().unwrap_or(line).trim());
        let items = lines.flat_map(|line| line.trim_start_matches("- ").trim_matches(['[', ']']).split(','));
        items.map(bare).filter(|item| !matches!(*item, "" | "null" | "~")).map(str::to_owned).collect()
    }
}
