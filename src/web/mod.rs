//! `cohort serve`: pages and forms over the same operations. Nothing depends on it.

mod actions;
mod backlog;
mod forms;
mod graph;
mod guard;
mod pages;
mod previews;
mod site;
mod start_form;
mod wording;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use askama::Template;
use axum::extract::{DefaultBodyLimit, Form, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};

use self::site::{Call, Fields, Page, Site};
use crate::model::error::{Error, Result};
use crate::ops::Context;
use crate::ops::query::overview;
use crate::ops::query::usage;
use crate::ui::html;

/// How many requests are worked on at once, which bounds the memory that they take.
const WORKERS: usize = 4;
/// How often the supervisors that forms have started are reaped, once they have ended.
const UPKEEP: Duration = Duration::from_secs(60);

/// Gives `announce` the address once it is listening, and returns only on an error.
pub fn serve(context: &Context, port: u16, announce: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    context.prepare_home()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(WORKERS).build()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))).map_err(|error| {
        Error::new(format!("port {port} cannot be listened on: {error}")).hint("choose another with --port; 0 is any")
    })?;
    let site = Arc::new(Site::new(context.clone(), context.home.web_token(guard::new_token)?));
    let upkept = site.clone();
    thread::Builder::new().spawn(move || {
        let _ = upkept.overview(overview::SHOWN);
        usage::import(&upkept.context);
        loop {
            thread::sleep(UPKEEP);
            runner::spawn::reap();
        }
    })?;
    announce(&format!("http://{}{}/?token={}", listener.local_addr()?, site.root, site.token))?;
    Ok(runtime.block_on(axum::serve(listener, routes(site)).into_future())?)
}

fn routes(site: Arc<Site>) -> Router {
    let (unknown, style): (Stamp, _) = (|_, _| None, [html::STYLE, include_str!("assets/style.css")].concat());
    let all = [
        ("/", page(pages::runs::draw, unknown)),
        ("", get(async |State(site): State<Arc<Site>>| Redirect::to(&format!("{}/", site.root)))),
        ("/runs/{id}", page(pages::run::draw, pages::run::stamp)),
        ("/runs/{id}/diff", page(pages::diff::draw, pages::diff::stamp)),
        ("/runs/{id}/{action}", action(actions::on_run)),
        ("/start", page(pages::start::draw, unknown).merge(action(actions::start))),
        ("/preview", action(backlog::preview)),
        ("/previews/{id}", page(pages::preview::draw, unknown)),
        ("/previews/{id}/start", action(backlog::start)),
        ("/batches/{id}", page(pages::batch::draw, unknown)),
        ("/batches/{id}/{action}", action(actions::on_batch)),
        ("/usage", page(pages::usage::draw, unknown)),
        ("/schedules", page(pages::schedules::draw, unknown)),
        ("/schedules/{name}/{action}", action(actions::on_schedule)),
        ("/style.css", asset("text/css; charset=utf-8", style)),
        ("/page.js", asset("text/javascript; charset=utf-8", include_str!("assets/page.js").into())),
        ("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg").into())),
    ];
    all.into_iter()
        .fold(Router::new(), |router, (path, route)| router.route(&format!("{}{path}", site.root), route))
        .fallback(async || (StatusCode::NOT_FOUND, "There is no such page."))
        .layer(DefaultBodyLimit::max(guard::LONGEST_BODY))
        .layer(middleware::from_fn_with_state(site.clone(), guard::check))
        .with_state(site)
}

fn asset(kind: &'static str, text: String) -> MethodRouter<Arc<Site>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

/// Stands for all that a page shows, where that can be told without drawing it.
type Stamp = fn(&Site, &Call) -> Option<String>;

/// Each section, its address, and its label.
const MENU: [(&str, &str, &str); 4] = [
    ("runs", "", "Runs"),
    ("start", "start", "Start"),
    ("schedules", "schedules", "Schedules"),
    ("usage", "usage", "Usage"),
];

#[derive(Template)]
#[template(path = "frame.html", config = "src/ui/html/askama.toml")]
struct Frame<'a> {
    root: &'a str,
    page: &'a Page,
    tag: &'a str,
}

/// The script asks again and again with the tag that it has, and is told when nothing is new.
fn page(draw: fn(&Site, &Call) -> Result<Page>, stamp: Stamp) -> MethodRouter<Arc<Site>> {
    get(
        async move |State(site): State<Arc<Site>>,
                    Path(path): Path<Fields>,
                    Query(fields): Query<Fields>,
                    headers: HeaderMap| {
            on_a_thread(move || {
                let (call, known) = (Call { path, fields }, headers.get(header::IF_NONE_MATCH));
                let tag_of = |text: &str| format!("\"{}\"", &runner::digest::of_bytes(text.as_bytes())[..24]);
                let is_known = |tag: &str| known.is_some_and(|known| known == tag);
                let stamped = stamp(&site, &call).map(|stamp| tag_of(&stamp));
                if stamped.as_deref().is_some_and(is_known) {
                    return Ok(StatusCode::NOT_MODIFIED.into_response());
                }
                let (code, page) = match draw(&site, &call) {
                    Ok(page) => (StatusCode::OK, page),
                    Err(error) => (StatusCode::NOT_FOUND, pages::error(&error)?),
                };
                let tag = stamped.filter(|_| code == StatusCode::OK).unwrap_or_else(|| tag_of(&page.body));
                if is_known(&tag) {
                    return Ok(StatusCode::NOT_MODIFIED.into_response());
                }
                Ok((code, Html(html::render(&Frame { root: &site.root, page: &page, tag: &tag })?)).into_response())
            })
            .await
        },
    )
}

/// `act` gives the page to go to.
fn action(act: fn(&Site, &Call) -> Result<String>) -> MethodRouter<Arc<Site>> {
    post(async move |State(site): State<Arc<Site>>, Path(path): Path<Fields>, Form(fields): Form<Fields>| {
        on_a_thread(move || {
            let next = act(&site, &Call { path, fields })?;
            Ok(Redirect::to(&format!("{}{next}", site.root)).into_response())
        })
        .await
    })
}

async fn on_a_thread(work: impl FnOnce() -> Result<Response> + Send + 'static) -> Response {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(io::Error::from(error).into()));
    runner::spawn::reap();
    outcome.unwrap_or_else(|error| (StatusCode::UNPROCESSABLE_ENTITY, error.word(&wording::Buttons)).into_response())
}
