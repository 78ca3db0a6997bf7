//! Lets in only the holder of the token, and only from this page. Whoever gets in can start commands.

use std::io;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use runner::digest;

use super::site::{Fields, Site};
use crate::model::units;

/// A message may have 1 MiB, and each byte takes up to three in a form.
pub const LONGEST_BODY: usize = 4 << 20;
const COOKIE: &str = "cohort";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub fn new_token() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(digest::of_bytes(&bytes)[..40].to_owned())
}

pub async fn check(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match admit(&site, &request) {
        Ok(cookie) => (cookie.map(|cookie| [(header::SET_COOKIE, cookie)]), next.run(request).await).into_response(),
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

/// Returns the cookie to set, if the token came in the address.
fn admit(site: &Site, request: &Request) -> Result<Option<String>, (StatusCode, String)> {
    let field = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Any port will do, since `ssh -L` may have another at its end.
    let is_loopback =
        |host: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()) && !host.as_str().contains('@');
    let Some(host) = field(header::HOST).filter(|host| host.parse().is_ok_and(is_loopback)) else {
        return Err((StatusCode::FORBIDDEN, "This page answers only as 127.0.0.1 or localhost.".into()));
    };
    let only_reads = [Method::GET, Method::HEAD].contains(request.method());
    if !field(header::ORIGIN).map_or(only_reads, |origin| origin.strip_prefix("http://") == Some(host)) {
        return Err((StatusCode::FORBIDDEN, "This request did not come from the page itself.".into()));
    }

    // The time that it takes to compare two digests says nothing of the token.
    let is_token = |given: &str| digest::of_bytes(given.as_bytes()) == digest::of_bytes(site.token.as_bytes());
    let query: Fields = serde_urlencoded::from_str(request.uri().query().unwrap_or_default()).unwrap_or_default();
    let in_address = query.get("token").is_some_and(|given| is_token(given));
    let mut cookies =
        field(header::COOKIE).unwrap_or_default().split(';').filter_map(|cookie| cookie.trim().split_once('='));
    if !in_address && !cookies.any(|(name, given)| name == COOKIE && is_token(given)) {
        return Err((StatusCode::UNAUTHORIZED, "Open the whole address that `cohort serve` prints.".into()));
    }

    if field(header::CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok()) > Some(LONGEST_BODY) {
        let limit = units::size(LONGEST_BODY as u64);
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("This is past the limit of {limit} for a form.")));
    }
    let (token, root) = (&site.token, &site.root);
    Ok(in_address.then(|| format!("{COOKIE}={token}; Path={root}; Max-Age=31536000; HttpOnly; SameSite=Strict")))
}
