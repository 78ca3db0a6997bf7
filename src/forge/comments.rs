//! What reviewers have written on a pull request, and the replies to it.
//!
//! A reply ends with a marker that names its comment. So GitHub itself says which comments have one, even if the
//! process that sent it was killed before it heard back.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Access, Actor};
use super::api::parse;
use super::gh::Gh;
use super::request::{Address, PullRequest};
use super::summary::RequestSummary;
use super::visible;
use crate::model::error::Result;

const MARKER: &str = "<!-- cohort:reply ";
/// How many of the last lines of the diff above a comment are kept.
const LINES_QUOTED: usize = 8;
const FIELDS: &str = "id url body createdAt isMinimized viewerDidAuthor author { __typename login }";
const PAGE: &str = "pageInfo { hasNextPage endCursor }";

/// A comment in the conversation or on a line, or the text of a review. It has no reply yet.
pub struct Comment {
    pub id: String,
    pub url: String,
    pub author: String,
    /// Without what a reader does not see.
    pub text: String,
    /// Such as `src/a.py, lines 3 to 5`.
    pub place: Option<String>,
    /// The end of the diff that it is on.
    pub code: String,
    /// It has been hidden, resolved or dismissed, or only goes with an approval.
    pub is_settled: bool,
    thread: Option<String>,
    node: Node,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Node {
    id: String,
    url: String,
    body: String,
    created_at: String,
    is_minimized: bool,
    viewer_did_author: bool,
    author: Option<Actor>,
    state: Option<String>,
    author_can_push_to_repository: Option<bool>,
    diff_hunk: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    id: String,
    is_resolved: bool,
    path: String,
    line: Option<u32>,
    start_line: Option<u32>,
    original_line: Option<u32>,
    comments: Value,
}

impl Thread {
    fn place(&self) -> String {
        let lines = match (self.start_line, self.line, self.original_line) {
            (Some(first), Some(last), _) if first != last => format!(", lines {first} to {last}"),
            (_, Some(line), _) => format!(", line {line}"),
            (_, None, Some(line)) => format!(", line {line} of an earlier commit"),
            (_, None, None) => String::new(),
        };
        visible::plain(&format!("{}{lines}", self.path)).replace('\n', " ")
    }
}

impl Comment {
    fn of(node: Node, thread: Option<&Thread>) -> Comment {
        let hunk: Vec<&str> = node.diff_hunk.lines().collect();
        let is_over = matches!(node.state.as_deref(), Some("APPROVED" | "DISMISSED" | "PENDING"));
        Comment {
            id: node.id.clone(),
            url: node.url.clone(),
            author: node.author.as_ref().map_or("a deleted account".into(), |author| author.login.clone()),
            text: visible::markdown(&node.body),
            place: thread.map(Thread::place),
            code: visible::plain(&hunk[hunk.len().saturating_sub(LINES_QUOTED)..].join("\n")),
            is_settled: is_over || node.is_minimized || thread.is_some_and(|thread| thread.is_resolved),
            thread: thread.map(|thread| thread.id.clone()),
            node,
        }
    }

    /// The id of the comment that it is cohort's reply to.
    fn replies_to(&self) -> Option<&str> {
        self.node.body.trim_end().lines().next_back()?.strip_prefix(MARKER)?.strip_suffix(" -->")
    }

    /// The account that is logged in is the user's own.
    pub fn is_obeyed(&self, access: &mut Access) -> Result<bool> {
        let is_user = self.node.viewer_did_author && self.node.author.as_ref().is_some_and(Actor::is_person);
        Ok(is_user || access.allows(self.node.author.as_ref())?)
    }
}

impl Gh<'_> {
    /// Those that have a text and no reply, oldest first. `access` learns what the reviews say of their authors.
    pub fn comments(&self, summary: &RequestSummary, access: &mut Access) -> Result<Vec<Comment>> {
        let request = &summary.request;
        let host = Address::of(&request.url)?.host;
        let list = |id: &str, kind: &str, name: &str, fields: &str| -> Result<Vec<Value>> {
            let connection = format!("{name}(first: 50, after: $after) {{ {PAGE} nodes {{ {fields} }} }}");
            let query =
                format!("query($id: ID!, $after: String) {{ node(id: $id) {{ ... on {kind} {{ {connection} }} }} }}");
            self.pages(host, &query, json!({"id": id}), &format!("/node/{name}"))
        };
        let of_request = |name: &str, fields: &str| {
            if summary.has_any(name) { list(request.id(), "PullRequest", name, fields) } else { Ok(Vec::new()) }
        };
        let mut all = Vec::new();
        let reviews = of_request("reviews", &format!("{FIELDS} state authorCanPushToRepository"))?;
        for node in reviews.into_iter().chain(of_request("comments", FIELDS)?) {
            let node: Node = parse(node)?;
            if let Some((author, can_push)) = node.author.as_ref().zip(node.author_can_push_to_repository) {
                access.note(author, can_push);
            }
            all.push(Comment::of(node, None));
        }
        let on_line = format!("{FIELDS} state diffHunk");
        let fields = format!(
            "id isResolved path line startLine originalLine comments(first: 50) {{ {PAGE} nodes {{ {on_line} }} }}"
        );
        for thread in of_request("reviewThreads", &fields)? {
            let thread: Thread = parse(thread)?;
            let nodes: Vec<Value> = match thread.comments["pageInfo"]["hasNextPage"].as_bool() {
                Some(true) => list(&thread.id, "PullRequestReviewThread", "comments", &on_line)?,
                Some(false) | None => parse(thread.comments["nodes"].clone())?,
            };
            for node in nodes.into_iter().filter(|node| !node.is_null()) {
                all.push(Comment::of(parse(node)?, Some(&thread)));
            }
        }

        // Anybody can write a marker, so only those of this account count.
        let own = all.iter().filter(|comment| comment.node.viewer_did_author);
        let answered: HashSet<String> = own.filter_map(Comment::replies_to).map(str::to_owned).collect();
        all.retain(|comment| {
            !comment.text.is_empty() && comment.replies_to().is_none() && !answered.contains(&comment.id)
        });
        all.sort_by(|one, other| one.node.created_at.cmp(&other.node.created_at));
        Ok(all)
    }

    pub fn reply(&self, request: &PullRequest, comment: &Comment, text: &str) -> Result<()> {
        let marker = format!("{MARKER}{} -->", comment.id);
        let (mutation, id, body) = match &comment.thread {
            Some(thread) => {
                let mutation = "addPullRequestReviewThreadReply(input: {pullRequestReviewThreadId: $id, body: $body})";
                (mutation, &**thread, format!("{text}\n\n{marker}"))
            }
            None => {
                let mutation = "addComment(input: {subjectId: $id, body: $body})";
                (mutation, request.id(), format!("On {}\n\n{text}\n\n{marker}", comment.url))
            }
        };
        let query = format!("mutation Reply($id: ID!, $body: String!) {{ {mutation} {{ clientMutationId }} }}");
        self.mutate(Address::of(&request.url)?.host, &query, json!({"id": id, "body": body}))
    }
}
