//! The forms of the review queue.

use super::form::{Field, Form, Kind, Manner, field, hidden, message};
use super::variables;
use crate::model::work::{Comment, QuotedLine};
use crate::ops::review::fingerprint;
use crate::ops::review::item::{Attempt, Item, SendBack};
use crate::ui::review as words;
use crate::web::site::Site;

/// Starts the name of a box in the list of the queue.
pub const CHOSEN: &str = "run-";

/// All that are for `item` itself, wherever its page has them.
pub fn offered(site: &Site, item: &Item) -> Vec<Form> {
    let others = item.attempts.iter().filter_map(|attempt| choose(item, attempt));
    let others = others.chain(item.comments.iter().map(|comment| remove(item, comment)));
    decisions(site, item).into_iter().chain(others).chain(comment(item, None)).collect()
}

fn form(item: &Item, label: &str, manner: Manner, prompt: &str) -> Form {
    Form::new(&format!("/review/{}", item.shown.run.id()), label, manner, prompt)
}

/// Accept, send back and dismiss.
pub fn decisions(site: &Site, item: &Item) -> Vec<Form> {
    let version = &item.shown.version;
    let plan = item.engine.as_ref().map(|engine| &**engine.plan()).filter(|_| item.status.state.has_ended());
    let variables = || variables::fields(&site.context, plan);
    let accept = item.accept.as_ref().map(|accept| {
        let form = form(item, "Accept", Manner::Direct, "").about(&(version, accept));
        Form { shortcut: Some('a'), variables: variables(), ..form.labelled(words::accept_label(item, accept)) }
    });
    let send_back = item.send_back.map(|way| {
        let (prompt, label) = match way {
            SendBack::RejectGate => {
                ("The work goes back to its agent if the chain says so. Otherwise the run fails.", "Reason")
            }
            SendBack::Continue => {
                ("Its agent takes one more turn, with this and your comments.", "Message to the agent")
            }
            SendBack::ContinueOrRepair => (
                "With no message and no comment, its agent mends what left the work out, and then the work lands.",
                "Message to the agent",
            ),
        };
        let text = Field { is_required: !item.has_feedback(), ..field(Kind::Text, "text", label) };
        let form = form(item, "Send back", Manner::Folded, prompt).assuming(&(version, &item.comments, &item.branch));
        Form {
            shortcut: Some('b'),
            variables: variables(),
            ..form.labelled(words::send_back_label(item, way)).with([text])
        }
    });
    let dismiss = Form { shortcut: Some('d'), ..form(item, "Dismiss", Manner::Direct, "").about(version) };
    accept.into_iter().chain(send_back).chain(item.can_dismiss.then_some(dismiss)).collect()
}

pub fn choose(item: &Item, attempt: &Attempt) -> Option<Form> {
    let form = form(item, "Choose", Manner::Direct, "").about(&(&item.shown.version, &attempt.step));
    attempt.can_choose.then(|| form.labelled(format!("Choose {}", attempt.title)).with([hidden("step", &attempt.step)]))
}

/// Its state is the same for every line, so that it can be checked without the diff.
pub fn comment(item: &Item, line: Option<&QuotedLine>) -> Option<Form> {
    let form = form(item, "Comment", Manner::Awaited, "").assuming(&item.status.requests).labelled("Save the comment");
    let label = line.map_or("Comment".into(), |line| format!("Comment on {}", line.place()));
    let place = line.into_iter().flat_map(|line| {
        [
            hidden("file", &line.file),
            hidden("kind", line.kind),
            hidden("number", line.number),
            hidden("code", &line.code),
        ]
    });
    let subject = fingerprint(&line);
    item.takes_comments().then(|| Form { subject, ..form }.with(place).with([message(&label)]))
}

pub fn remove(item: &Item, comment: &Comment) -> Form {
    form(item, "Remove", Manner::Direct, "").about(&comment.id).with([hidden("comment", &comment.id)])
}

/// Each of its boxes names a run, the state that it was shown in, and its branch.
pub fn land_together() -> Form {
    Form::new("/review", "Land", Manner::Direct, "")
}
