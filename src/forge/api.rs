//! Calls GitHub's API through `gh api`, and tells from the status and the headers why a call has failed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::gh::{Call, Gh, read_text};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::follow::RateLimit;
use crate::model::outcome::Class;
use crate::model::{Millis, units};

/// What GitHub asks for after a rate limit that names no time, and the most that is believed.
const USUAL_LIMIT: Millis = 60_000;
const LONGEST_LIMIT: Millis = 24 * 3_600_000;

pub(super) struct Response {
    pub status: u16,
    headers: HashMap<String, String>,
    pub body: BufReader<File>,
    said: String,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn json(self) -> Result<Value> {
        if !self.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_reader(self.body)
            .map_err(|error| Error::of_forge(Class::ServerError, format!("GitHub's answer cannot be read: {error}")))
    }

    fn refusal(&self) -> Error {
        Error::of_forge(Class::Other, format!("GitHub has refused a call: {}", self.said))
    }

    /// When the rate limit that its headers tell of ends.
    fn limited_until(&self) -> Option<Millis> {
        let number = |name: &str| self.headers.get(name)?.parse::<u64>().ok();
        let now = runner::now();
        let after = number("retry-after").map(|seconds| now.saturating_add(seconds.saturating_mul(1000)));
        let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        // This machine's clock may be ahead of GitHub's.
        let reset = reset.map(|seconds| seconds.saturating_mul(1000).max(now + USUAL_LIMIT));
        after.or(reset).map(|until| until.min(now + LONGEST_LIMIT))
    }
}

fn limit_error(RateLimit { until, class }: RateLimit) -> Error {
    let message = match class {
        Class::RateLimit => "GitHub's rate limit is reached",
        _ => "GitHub is unavailable",
    };
    let left = units::duration(until.saturating_sub(runner::now()).next_multiple_of(1000));
    Error::of_kind(ErrorKind::Forge { class, until: Some(until) }, message)
        .hint(format!("it asks for no calls for {left}"))
}

/// Whether a GraphQL call goes on without what is missing, or not to be seen by this account.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Query,
    Mutation,
}

/// For what a query has returned.
pub(super) fn parse<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Error::of_forge(Class::Other, format!("GitHub's answer is not as expected: {error}")))
}

impl Gh<'_> {
    /// Records that GitHub has asked for no calls `until` then, and returns that as an error.
    fn limited(&self, class: Class, until: Option<Millis>) -> Error {
        let limit = RateLimit { until: until.unwrap_or(runner::now() + USUAL_LIMIT), class };
        if let Err(error) = self.home.set_rate_limit(&self.account, limit) {
            tracing::warn!("a rate limit was not recorded: {error}");
        }
        limit_error(limit)
    }

    fn call_unless_limited(&self, args: &[&str], stdin: &str) -> Result<Call> {
        match self.home.rate_limits().get(&self.account) {
            Some(limit) => Err(limit_error(*limit)),
            None => self.call(args, stdin),
        }
    }

    /// Runs one of gh's own commands, and returns what it prints. `host` is where it goes, if that is known.
    pub(super) fn run(&self, host: Option<&str>, args: &[&str], stdin: &str) -> Result<String> {
        let call = self.call_unless_limited(args, stdin)?;
        if call.code == Some(0) {
            return Ok(read_text(call.stdout)?.trim().to_owned());
        }
        // Such a command shows neither the status nor the headers that it got, so a call that does is made after it.
        let cause = self.cause_in_gh(&call).or_else(|| self.probe(host).err());
        let own = Error::of_forge(Class::Other, format!("gh: {}", call.said)).hint("`gh auth status` checks the login");
        Err(cause
            .map_or(own.clone(), |cause| Error { message: format!("{}; {}", cause.message, own.message), ..cause }))
    }

    /// The cheapest call that takes a login.
    pub fn probe(&self, host: Option<&str>) -> Result<()> {
        self.query(host, "query { rateLimit { remaining } }", json!({})).map(drop)
    }

    /// `args` end with the path. Any failure that would hit other calls too is an error, and any other is a status.
    pub(super) fn api(&self, host: Option<&str>, args: &[&str], input: Option<&Value>) -> Result<Response> {
        let host = host.map(|host| format!("--hostname={host}"));
        let own = host.as_deref().into_iter().chain(input.map(|_| "--input=-"));
        let all: Vec<&str> = ["api", "--include"].into_iter().chain(own).chain(args.iter().copied()).collect();
        let call = self.call_unless_limited(&all, &input.map(Value::to_string).unwrap_or_default())?;
        let mut body = BufReader::new(call.stdout.try_clone()?);
        let mut head = (&mut body).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(status) = head.next().and_then(|line| line.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok())
        else {
            let unreached = || Error::of_forge(Class::ServerError, format!("GitHub cannot be reached: {}", call.said));
            return Err(self.cause_in_gh(&call).unwrap_or_else(unreached));
        };
        let header =
            |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let response = Response { status, headers: head.filter_map(header).collect(), body, said: call.said };
        match (status, response.limited_until()) {
            (429, until) | (403, until @ Some(_)) => Err(self.limited(Class::RateLimit, until)),
            (401, _) => Err(Error::of_forge(Class::Authentication, "GitHub does not accept gh's login")
                .hint("run `gh auth login`, or give it a valid token")),
            (500.., until @ Some(_)) => Err(self.limited(Class::ServerError, until)),
            (500.., None) => {
                Err(Error::of_forge(Class::ServerError, format!("GitHub answers with the status {status}")))
            }
            _ => Ok(response),
        }
    }

    /// Returns the data, in which whatever is missing or not to be seen by this account is null.
    pub(super) fn query(&self, host: Option<&str>, query: &str, variables: Value) -> Result<Value> {
        self.execute(Operation::Query, host, query, variables)
    }

    pub(super) fn mutate(&self, host: &str, mutation: &str, variables: Value) -> Result<()> {
        self.execute(Operation::Mutation, Some(host), mutation, variables).map(drop)
    }

    fn execute(&self, operation: Operation, host: Option<&str>, query: &str, variables: Value) -> Result<Value> {
        let response = self.api(host, &["graphql"], Some(&json!({"query": query, "variables": variables})))?;
        let until = response.limited_until();
        let refusal = response.refusal();
        let mut answer = response.json()?;
        for error in answer["errors"].as_array().into_iter().flatten() {
            match (error["type"].as_str(), error["extensions"]["code"].as_str()) {
                (Some("NOT_FOUND" | "FORBIDDEN"), _) if operation == Operation::Query => {}
                (Some("RATE_LIMITED" | "RATE_LIMIT"), _) => return Err(self.limited(Class::RateLimit, until)),
                (_, Some("undefinedField" | "argumentNotAccepted")) => {
                    return Err(Error::of_forge(
                        Class::TooOld,
                        format!("this GitHub is too old: {}", error["message"]),
                    ));
                }
                _ => return Err(refusal),
            }
        }
        Ok(answer["data"].take())
    }

    /// The nodes of all pages of the connection at `pointer`. The query takes the cursor as `$after`.
    pub(super) fn pages<T: DeserializeOwned>(
        &self,
        host: &str,
        query: &str,
        mut variables: Value,
        pointer: &str,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let mut data = self.query(Some(host), query, variables.clone())?;
            let mut page = data.pointer_mut(pointer).map(Value::take).unwrap_or_default();
            let cursor = page["pageInfo"]["endCursor"].clone();
            let has_more = page["pageInfo"]["hasNextPage"] == true && cursor != variables["after"];
            all.extend(parse::<Option<Vec<Option<T>>>>(page["nodes"].take())?.into_iter().flatten().flatten());
            if !has_more {
                return Ok(all);
            }
            variables["after"] = cursor;
        }
    }
}
