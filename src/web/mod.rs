//! `cohort serve`: pages and forms over the same operations. Nothing depends on it.

mod actions;
mod forms;
mod graph;
mod guard;
mod highlight;
mod pages;
mod previews;
mod sent;
mod site;
mod wording;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use askama::Template;
use axum::extract::{self, DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};

use self::forms::Form;
use self::site::{Call, Fields, Page, Site};
use crate::model::error::{Error, Result};
use crate::ops::Context;
use crate::ops::query::overview;
use crate::ops::query::usage;
use crate::ops::review::fingerprint;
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
    let unknown: Stamp = |_, _| None;
    let style = [html::STYLE, include_str!("assets/style.css"), include_str!("assets/review.css")].concat();
    let all = [
        ("/", page(pages::runs::draw, unknown)),
        ("", get(async |State(site): State<Arc<Site>>| Redirect::to(&format!("{}/", site.root)))),
        ("/runs/{id}", page(pages::run::draw, pages::run::stamp)),
        ("/runs/{id}/diff", page(pages::diff::draw, pages::diff::stamp)),
        ("/runs/{id}/{action}", action(actions::run::offered, actions::run::act)),
        ("/review", page(pages::queue::draw, unknown)),
        ("/review/land", action(actions::review::offered_by_queue, actions::review::land_together)),
        ("/review/{id}", page(pages::review::draw, pages::review::stamp)),
        ("/review/{id}/{action}", action(actions::review::offered, actions::review::act)),
        ("/start", page(pages::start::draw, unknown).merge(action(actions::start::offered, actions::start::act))),
        ("/preview", action(actions::backlog::offered, actions::backlog::preview)),
        ("/previews/{id}", page(pages::preview::draw, unknown)),
        ("/previews/{id}/start", action(actions::backlog::offered_by_preview, actions::backlog::start)),
        ("/batches/{id}", page(pages::batch::draw, unknown)),
        ("/batches/{id}/{action}", action(actions::batch::offered, actions::batch::act)),
        ("/usage", page(pages::usage::draw, unknown)),
        ("/schedules", page(pages::schedules::draw, unknown)),
        ("/schedules/{name}/{action}", action(actions::schedule::offered, actions::schedule::act)),
        ("/style.css", asset("text/css; charset=utf-8", style)),
        ("/page.js", script(include_str!("assets/page.js"))),
        ("/drafts.js", script(include_str!("assets/drafts.js"))),
        ("/forms.js", script(include_str!("assets/forms.js"))),
        ("/live.js", script(include_str!("assets/live.js"))),
        ("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg").into())),
    ];
    all.into_iter()
        .fold(Router::new(), |router, (path, route)| router.route(&format!("{}{path}", site.root), route))
        .fallback(async || (StatusCode::NOT_FOUND, "There is no such page."))
        .layer(DefaultBodyLimit::max(guard::LONGEST_BODY))
        .layer(middleware::from_fn_with_state(site.clone(), guard::check))
        .with_state(site)
}

fn script(text: &str) -> MethodRouter<Arc<Site>> {
    asset("text/javascript; charset=utf-8", text.into())
}

fn asset(kind: &'static str, text: String) -> MethodRouter<Arc<Site>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

/// Stands for all that a page shows, where that can be told without drawing it.
type Stamp = fn(&Site, &Call) -> Option<String>;

/// Each section, its address, and its label.
const MENU: [(&str, &str, &str); 5] = [
    ("runs", "", "Runs"),
    ("review", "review", "Review"),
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
                let stamped =
                    stamp(&site, &call).map(|stamp| tag_of(&format!("{:?}", (stamp, site.started, call.link(&[])))));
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
                let whole = html::render(&Frame { root: &site.root, page: &page, tag: &tag })?;
                Ok((code, Html(sent::with_keys(&whole))).into_response())
            })
            .await
        },
    )
}

/// The forms that would be drawn now for what an address names.
type Offered = fn(&Site, &Call) -> Result<Vec<Form>>;

/// `act` gives the page to go to. It is called once for each key, and only for a form that is still offered as it was drawn.
fn action(offered: Offered, act: fn(&Site, &Call) -> Result<String>) -> MethodRouter<Arc<Site>> {
    post(
        async move |State(site): State<Arc<Site>>,
                    Path(path): Path<Fields>,
                    uri: Uri,
                    headers: HeaderMap,
                    extract::Form(fields): extract::Form<Fields>| {
            let call = Call { path, fields };
            let turn = site.sent.turn(&format!("{}{}", call.part("id"), call.part("name"))).await;
            on_a_thread(move || {
                let _turn = turn;
                let address = uri.path().strip_prefix(&site.root).unwrap_or_default();
                let (key, state) = call.get("form-key").zip(call.get("form-state")).ok_or_else(|| {
                    Error::new("this form does not say what it was drawn for").hint("load the page again")
                })?;
                let next = site.sent.once(key, fingerprint(&(address, &call.fields)), || {
                    if !offered(&site, &call)?.iter().any(|form| form.address == address && form.state == state) {
                        return Err(Error::new("nothing was done, since things have moved on since this was shown")
                            .hint("look at it again"));
                    }
                    act(&site, &call)
                })?;
                let next = format!("{}{next}", site.root);
                // The script would otherwise fetch the next page twice.
                let is_script = headers.get(header::ACCEPT).is_some_and(|kind| kind == "text/plain");
                Ok(if is_script { next.into_response() } else { Redirect::to(&next).into_response() })
            })
            .await
        },
    )
}

async fn on_a_thread(work: impl FnOnce() -> Result<Response> + Send + 'static) -> Response {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(io::Error::from(error).into()));
    runner::spawn::reap();
    outcome.unwrap_or_else(|error| (StatusCode::UNPROCESSABLE_ENTITY, wording::error(&error)).into_response())
}
