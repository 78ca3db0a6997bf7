//! One file for each page, and for the parts that several share. None of them writes anything.

pub mod batch;
pub mod diff;
pub mod files;
pub mod outcome;
pub mod preview;
pub mod queue;
pub mod review;
pub mod run;
pub mod runs;
pub mod schedules;
pub mod start;
pub mod usage;

use askama::Template;

use super::site::Page;
use super::wording::Buttons;
use crate::model::error::{Error, Result};

#[derive(Template)]
#[template(path = "error.html", config = "src/ui/html/askama.toml")]
struct Failure<'a> {
    message: &'a str,
    hint: Option<String>,
}

pub fn error(error: &Error) -> Result<Page> {
    let hint = error.hint.as_ref().map(|hint| hint.word(&Buttons));
    Page::new("Not found", "", &Failure { message: &error.message, hint }).map(Page::slow)
}
