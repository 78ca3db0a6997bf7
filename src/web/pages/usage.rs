//! What agents have used: a chart by day, and a table.

use askama::Template;
use jiff::ToSpan;
use jiff::civil::Date;

use crate::model::error::Result;
use crate::model::{Millis, units};
use crate::ops::query::usage::{self, By, Row, Table};
use crate::ui::usage as words;
use crate::web::site::{Call, Page, Site, Tab};

const SPANS: [(&str, &str); 4] = [("7", "7 days"), ("30", "30 days"), ("90", "90 days"), ("0", "all time")];
const LONGEST_CHART: i64 = 366;

#[derive(Template)]
#[template(path = "usage.html", config = "src/ui/html/askama.toml")]
struct Usage {
    spans: Vec<Tab>,
    groupings: Vec<Tab>,
    by: By,
    table: Table,
    today: String,
    cap: Option<f64>,
    chart: Chart,
}

struct Chart {
    /// Cost, or tokens where no cost is known.
    measure: &'static str,
    highest: String,
    first: Date,
    last: Date,
    bars: Vec<Bar>,
}

/// In percent of the chart.
struct Bar {
    left: f64,
    width: f64,
    height: f64,
    is_partial: bool,
    label: String,
}

fn chart(days: &[Row], first: Date, last: Date) -> Chart {
    let has_cost = days.iter().any(|day| day.known_cost > 0.0);
    let amount = |day: &Row| if has_cost { day.known_cost } else { day.tokens.total as f64 };
    let (highest, count) =
        (days.iter().map(amount).fold(0.0, f64::max), f64::from((last - first).get_days().max(0) + 1));
    let bar = |day: &Row| {
        let place = (day.key.parse::<Date>().ok().filter(|date| (first..=last).contains(date))? - first).get_days();
        Some(Bar {
            left: (f64::from(place) + 0.1) * 100.0 / count,
            width: 80.0 / count,
            height: (amount(day) * 100.0 / highest).max(1.0),
            is_partial: has_cost && day.cost.is_none(),
            label: format!("{}: {}, {} tokens", day.key, words::cost(day), units::tokens(day.tokens.total)),
        })
    };
    Chart {
        measure: if has_cost { "Cost" } else { "Tokens" },
        highest: if has_cost { units::cost(Some(highest)) } else { units::tokens(highest as u64) },
        bars: days.iter().filter_map(bar).collect(),
        first,
        last,
    }
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let (days, by): (u16, By) = (call.parse("days")?.unwrap_or(30), call.word("by")?.unwrap_or_default());
    let zone = site.context.time_zone();
    let today = units::zoned(runner::now(), &zone).date();
    let back = |days: i64| today.saturating_sub((days - 1).days());
    // As for `usage --since 7d`, which counts hours and not dates.
    let start = runner::now().saturating_sub(Millis::from(days) * 24 * 3_600_000);
    let [daily, table] = usage::sum(&site.context, if days == 0 { 0 } else { start }, [By::Day, by])?;

    let oldest = daily.rows.first().and_then(|day| day.key.parse().ok()).unwrap_or(today).min(back(7));
    let first = if days == 0 { oldest } else { units::zoned(start, &zone).date() }.max(back(LONGEST_CHART));
    let tab = |name, value: &str, label: &str, is_current| Tab {
        label: label.into(),
        link: call.link(&[(name, value)]),
        is_current,
    };
    let grouping = |other| tab("by", words::heading(other), words::heading(other), other == by);
    let page = Usage {
        spans: SPANS.map(|(value, label)| tab("days", value, label, value == days.to_string())).into(),
        groupings: [By::Project, By::Model, By::Runtime, By::Day].map(grouping).into(),
        today: daily.rows.iter().find(|day| day.key == today.to_string()).map_or("nothing".into(), words::cost),
        cap: site.context.settings().ok().and_then(|settings| settings.daily_max_cost).map(|dollars| dollars.0),
        chart: chart(&daily.rows, first, today),
        by,
        table,
    };
    Ok(Page { every: 400, ..Page::new("Usage", "usage", &page)? })
}
