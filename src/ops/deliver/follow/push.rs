//! Has a follower's commits made, checked and pushed, as `cohort pr` would.

use runner::digest;
use serde_json::json;

use super::state::{Follower, Next};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::work::{FailedCheck, NewMessage};
use crate::model::{account, text};
use crate::ops::deliver::pull_request::refusal::Refusal;
use crate::ops::deliver::pull_request::{self, Options, Proposed};
use crate::ops::deliver::{branch, secrets};

const ANSWER_KEPT: usize = 2000;

impl Follower<'_> {
    /// Any comment wakes a follower, so checks that have failed do not run again on the same commits.
    pub(super) fn propose(&self, options: &Options) -> Result<Next, Refusal> {
        let inputs = self.inputs(options)?;
        let known = self.work.record.following.failed_check.clone();
        let failed = match known.filter(|failed| Some(&failed.inputs) == inputs.as_ref()) {
            Some(failed) => failed,
            None => match (self.check_and_push(options), inputs) {
                (Err(Refusal { error, .. }), Some(inputs)) if error.kind == ErrorKind::CheckFailed => {
                    let failed = FailedCheck { inputs, message: error.message };
                    self.update_work(|record| record.following.failed_check = Some(failed.clone()))?;
                    failed
                }
                (outcome, _) => return outcome,
            },
        };
        let advice = format!("`cohort resume {}` tries again", self.attempt.run.id());
        Err(Error::of_kind(ErrorKind::CheckFailed, failed.message).hint(advice).into())
    }

    /// A digest of all that a push is made from. `None` before the request is opened.
    fn inputs(&self, options: &Options) -> Result<Option<String>> {
        let record = &self.work.record;
        let Some(proposal) = record.proposal.as_ref().filter(|proposal| proposal.url.is_some()) else {
            return Ok(None);
        };
        let tip = self.destination()?.remote.tip(&proposal.branch)?;
        let base = options.base_merge.as_ref().map(|merge| &merge.to);
        let inputs =
            json!([self.head.id(), self.head.requests_filed(), tip, base, record.approval, self.attempt.scope]);
        Ok(Some(digest::of_bytes(inputs.to_string().as_bytes())))
    }

    fn check_and_push(&self, options: &Options) -> Result<Next, Refusal> {
        let options = Options { head: Some(self.head.id().clone()), ..options.clone() };
        Ok(match pull_request::propose(self.context, &self.head, &options)? {
            Proposed::Request(request) => {
                self.log(format!("pushed {} to {}, for {}", text::short(&request.commit), request.branch, request.url));
                request.warnings.iter().for_each(|warning| self.log(warning));
                Next::Pushed
            }
            Proposed::Repaired { .. } => Next::Again,
        })
    }

    /// A repair's commit has the work's own subject, which any commit-msg hook has passed, and the agent's answer.
    pub(super) fn message(&self) -> Result<Option<String>> {
        let follow = self.attempt.follow;
        let work = &self.plan().work;
        if work.from_request.is_none() {
            let is_for_head = !self.work.record.was_delivered() || follow.named.as_ref() == Some(self.head.id());
            return Ok(if is_for_head { follow.commits.message.clone() } else { None });
        }
        if work.repairs.as_ref().is_none_or(|repaired| repaired.message == NewMessage::Asked) {
            return Ok(None);
        }
        let answer = self.head.answer(self.plan()).unwrap_or_default();
        let answer = secrets::redactor(self.context, &self.head)?.apply(&text::printable(&answer));
        self.message_with(&account::escape_keywords(&text::clip(&answer, ANSWER_KEPT))).map(Some)
    }

    pub(super) fn message_with(&self, body: &str) -> Result<String> {
        let redactor = secrets::redactor(self.context, &self.head)?;
        let usual = branch::message(&self.head, self.plan(), &redactor, self.attempt.follow.commits.message.as_deref());
        Ok(format!("{}\n\n{body}", usual.lines().next().unwrap_or_default()))
    }
}
