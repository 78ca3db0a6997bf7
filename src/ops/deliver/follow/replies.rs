//! Gives each comment that went to the agent one reply, once what came of it is pushed.

use runner::crash;

use super::prompt;
use super::state::Follower;
use crate::forge::{Comment, PullRequest};
use crate::model::error::Result;
use crate::model::text;
use crate::model::work::{Member, RequestEvent, RequestRepair, Role};
use crate::ops::deliver::secrets;

const REPLY_LENGTH: usize = 4000;

impl Follower<'_> {
    /// Call this only while the request has the head. Returns whether any of the repairs `sent` had yet to be answered for.
    pub(super) fn reply_for_any(
        &self,
        request: &PullRequest,
        sent: &[RequestRepair],
        unanswered: &[Comment],
    ) -> Result<bool> {
        let record = &self.work.record;
        let pushed = |repair: &RequestRepair| {
            let index = record.position(&repair.run).filter(|index| Some(*index) <= self.work.head())?;
            // A rerun has none of a repair's changes.
            let is_undone = self.work.later_than(&repair.run).any(|later| later.role == Role::Rerun);
            Some(&record.runs[index]).filter(|member| !is_undone && !self.work.is_void(member))
        };
        let Some((repair, member)) = sent.iter().filter(|it| !it.is_answered).find_map(|it| Some((it, pushed(it)?)))
        else {
            return Ok(false);
        };
        let ids = repair
            .events
            .iter()
            .filter_map(|event| if let RequestEvent::Comment { id } = event { Some(id) } else { None });
        for (number, id) in (1..).zip(ids) {
            // It has been deleted, or has had its reply.
            let Some(comment) = unanswered.iter().find(|comment| comment.id == *id) else { continue };
            let text = self.reply(member, number)?;
            crash::around("follow.reply", || self.gh.reply(request, comment, &text))?;
            self.log(format!("replied to {}", comment.url));
        }
        self.update_work(|record| {
            record.following.repairs.iter_mut().filter(|it| it.run == repair.run).for_each(|it| it.is_answered = true);
        })?;
        Ok(true)
    }

    /// The agent's words are in a block of code. They go out under the user's name, and a bot might obey a `/merge`.
    fn reply(&self, repair: &Member, number: usize) -> Result<String> {
        let run = self.context.home.run(&repair.run);
        let plan = run.plan().ok();
        let answer = plan.as_ref().and_then(|plan| run.answer(plan)).unwrap_or_default();
        let own =
            secrets::redactor(self.context, &self.head)?.apply(&text::printable(&prompt::reply_in(&answer, number)));
        let before = plan.and_then(|plan| plan.work.from_request).map(|from| from.tip);
        let pushed = self.work.record.proposal.as_ref().and_then(|proposal| proposal.commit.as_ref());
        let outcome = match pushed.filter(|commit| Some(*commit) != before.as_ref()) {
            Some(commit) => format!("has been given this, and the branch is now at {commit}"),
            None => "has been given this, and has changed nothing".to_owned(),
        };
        let said = text::fenced(&text::clip(&own, REPLY_LENGTH));
        Ok(format!("The agent of the cohort run `{}` {outcome}.\n\n{said}", repair.run).trim_end().to_owned())
    }
}
