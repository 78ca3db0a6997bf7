//! The saved chains of a directory, and the forms that start one or a backlog.

use std::path::PathBuf;

use askama::Template;

use crate::model::error::{Error, Result};
use crate::ops::Context;
use crate::ops::query::definitions::{self, ChainDetails, Definitions};
use crate::ops::query::status;
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "start.html", config = "src/ui/html/askama.toml")]
struct Start<'a> {
    root: &'a str,
    call: &'a Call,
    dir: String,
    /// Those of the latest runs.
    dirs: Vec<PathBuf>,
    chains: Definitions<ChainDetails>,
    chosen: Option<Form>,
    backlog: Option<Form>,
}

/// The server's own, as if it were in the directory that `call` names.
pub fn context_in(site: &Site, call: &Call) -> Result<Context> {
    let named = call.get("dir").unwrap_or(".");
    let in_home =
        named.strip_prefix("~/").zip(site.context.variable("HOME")).map(|(rest, home)| PathBuf::from(home).join(rest));
    let dir = in_home.unwrap_or_else(|| site.context.cwd.clone().unwrap_or_default().join(named));
    let real = dir.canonicalize().ok().filter(|real| real.is_dir());
    let real = real.ok_or_else(|| Error::new(format!("the directory {} does not exist", dir.display())))?;
    Ok(Context { cwd: Some(real), ..site.context.clone() })
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let (dir, chains) = match context_in(site, call).and_then(|context| Ok((definitions::chains(&context)?, context))) {
        Ok((chains, context)) => (context.cwd()?.to_string_lossy().into_owned(), chains),
        Err(error) => {
            let none = Definitions { usable: Vec::new(), disabled: Vec::new(), broken: vec![error.to_string()] };
            (call.get("dir").unwrap_or_default().into(), none)
        }
    };
    let latest = status::newest(&site.context)?.take(30).filter_map(|run| run.skim_status(|_| false));
    let mut dirs: Vec<PathBuf> = latest.filter(|status| status.parent.is_none()).map(|status| status.cwd).collect();
    dirs.sort();
    dirs.dedup();
    let chosen = chains.usable.iter().find(|chain| Some(chain.name.as_str()) == call.get("chain"));
    let chosen = chosen.map(|chain| forms::start::form(chain, &dir));
    // What is wrong with the directory is shown already.
    let backlog = call.get("backlog").and_then(|_| forms::start::backlog_form(&context_in(site, call).ok()?).ok());
    Page::new("Start", "start", &Start { root: &site.root, call, dir, dirs, chains, chosen, backlog }).map(Page::slow)
}
