//! The table of `cohort usage`.

use super::line::Line;
use super::line::Tone::{self, Plain, Strong};
use super::tables::headed;
use crate::model::units;
use crate::ops::query::usage::{By, Row, Table};

pub fn heading(by: By) -> &'static str {
    match by {
        By::Project => "project",
        By::Model => "model",
        By::Runtime => "runtime",
        By::Day => "day",
    }
}

pub fn cost(row: &Row) -> String {
    match row.cost {
        Some(_) => units::cost(row.cost),
        None if row.known_cost > 0.0 => format!("{} + unknown", units::cost(Some(row.known_cost))),
        None => "unknown".into(),
    }
}

/// Input, output, and what was read from or written to a cache.
pub fn tokens(row: &Row) -> [String; 3] {
    [row.tokens.input, row.tokens.output, row.tokens.cache_read.saturating_add(row.tokens.cache_write)]
        .map(units::tokens)
}

pub fn draw(table: &Table, by: By) -> Vec<Line> {
    let line = |row: &Row, tone: Tone| {
        let cells = [row.key.clone(), row.runs.to_string()].into_iter().chain(tokens(row)).chain([cost(row)]);
        cells.map(|text| tone.cell(text)).collect()
    };
    let total = (table.rows.len() > 1).then(|| line(&table.total, Strong));
    let names = [&heading(by).to_uppercase(), "RUNS", "INPUT", "OUTPUT", "CACHED", "COST"];
    headed(&names, table.rows.iter().map(|row| line(row, Plain)).chain(total))
}
