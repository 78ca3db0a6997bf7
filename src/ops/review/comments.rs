//! Stores comments with a piece of work until they are sent to its agent.

use runner::crash;

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::text;
use crate::model::work::{Comment, QuotedLine};
use crate::ops::Context;
use crate::store::RunDir;

/// Together these keep all of the comments within the limit of one message.
const MOST_COMMENTS: usize = 200;
const LONGEST_COMMENT: usize = 4000;
/// How many characters of a line are quoted.
const LONGEST_QUOTE: usize = 500;

pub struct NewComment {
    pub line: Option<QuotedLine>,
    pub text: String,
}

impl NewComment {
    /// Whether it only repeats one that is stored.
    pub fn is_same(&self, old: &Comment) -> bool {
        let is_at_same_line = match (&self.line, &old.line) {
            (Some(own), Some(other)) => own.is_at(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        is_at_same_line && self.text == old.text
    }
}

/// Adds comments on the changes of `run`, and removes the unsent ones that have these ids, all or none.
pub fn change(context: &Context, run: &RunDir, added: Vec<NewComment>, removed: &[String]) -> Result<()> {
    let secrets = run.load()?.secrets().clone();
    let comment = |NewComment { line, text }: NewComment| {
        let place = line.as_ref().map_or("the change".into(), QuotedLine::place);
        let text = text::trim_lines(&text).to_owned();
        if text.is_empty() {
            return Err(Error::new(format!("the comment on {place} is empty")));
        }
        if text.len() > LONGEST_COMMENT {
            let error = format!("the comment on {place} is past the limit of {LONGEST_COMMENT} bytes");
            return Err(Error::new(error).hint("split it in two"));
        }
        let line = line.map(|line| QuotedLine { code: secrets.clip(line.code.trim_end(), LONGEST_QUOTE), ..line });
        Ok(Comment { id: format!("{:016x}", fastrand::u64(..)), run: run.id().clone(), line, text, sent_in: None })
    };
    let added = added.into_iter().map(comment).collect::<Result<Vec<_>>>()?;

    context.prepare_home()?;
    let lock = context.home.lock_queue()?;
    if !run.exists() {
        return Err(Error::new(format!("the run {} was removed just now", run.id())));
    }
    let mut work = run.work()?;
    let mut unsent = work.unsent_comments();
    work.record.comments.retain(|it| !(removed.contains(&it.id) && unsent.contains(it)));
    unsent.retain(|it| !removed.contains(&it.id));
    for new in added {
        // So a comment that is saved twice is there once.
        if !unsent.iter().any(|old| old.line == new.line && old.text == new.text) {
            unsent.push(new.clone());
            work.record.comments.push(new);
        }
        if unsent.len() > MOST_COMMENTS {
            return Err(Error::new(format!("a piece of work takes {MOST_COMMENTS} comments at a time"))
                .hint(hint!["send these back first, or write the rest to ", Verb::Continue.on(run.id())]));
        }
    }
    Ok(crash::around("work.comments", || work.save(&lock))?)
}
