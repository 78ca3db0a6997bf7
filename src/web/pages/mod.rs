//! One file for each page. None of them writes anything.

pub mod diff;
pub mod run;
pub mod runs;
pub mod schedules;
pub mod start;
pub mod usage;

use askama::Template;

use super::site::Page;
use crate::model::error::{Error, Result};

#[derive(Template)]
#[template(path = "error.html", config = "src/ui/html/askama.toml")]
struct Failure<'a> {
    error: &'a Error,
}

pub fn error(error: &Error) -> Result<Page> {
    Page::new("Not found", "", &Failure { error }).map(Page::slow)
}
