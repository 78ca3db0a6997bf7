//! A followed request, with the real `gh` and the stand-in for GitHub.

use serde_json::json;

use super::recovery::{persist, until_settled};
use crate::github::site::{GitHub, make_polls_due, turns};
use crate::support::*;

/// Two comments go to the agent of the lower of two stacked requests, past a rate limit. Then both are merged.
pub fn a_followed_stack(world: &World) {
    world.repository(&[("a", "")]);
    let github = GitHub::of(world);
    world.write("../tasks.txt", "DO echo one > b\nDO echo two > c\n");
    persist(world, "run --each ../tasks.txt --key a --in-order --pr --verify true live").ok();
    let poll_until = |what: &str, condition: &dyn Fn() -> bool| {
        until(what, || {
            until_settled(world);
            make_polls_due(world);
            condition()
        });
    };
    poll_until("both are open", &|| github.pulls().len() == 2);
    github.comment(1, "alice", "DO echo asked >> b");
    github.call("comment", json!({"number": 1, "author": "alice", "path": "b", "line": 1, "body": "Why?"}));
    github.call("fail", json!({"status": 429, "headers": {"retry-after": "0"}, "times": 1}));
    poll_until("both have a reply", &|| github.replies(1).len() >= 2);
    assert_eq!(github.shown(world, 1), "2 +one +asked");

    github.call("merge", json!({"number": 1}));
    poll_until("the stack is carried on", &|| {
        github.field(2, "baseRefName") == "main" && github.shown(world, 2) == "3 +two"
    });
    github.squash(2);
    poll_until("both are merged", &|| world.sh("ls $COHORT_HOME/active").ok().is_empty());
    assert_eq!((github.pulls().len(), github.replies(1).len(), turns(world)), (2, 2, 3));
    assert_has(persist(world, "wait --batch").ok(), &["2 of 2 merged"]);
}
