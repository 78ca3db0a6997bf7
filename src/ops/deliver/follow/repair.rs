//! Sends a follower's work back to the agent that wrote it.

use runner::crash;

use super::prompt;
use super::state::{Follower, Next};
use crate::model::error::{Error, Result};
use crate::model::work::{FromRequest, RequestEvent};
use crate::ops::deliver::pull_request::refusal::Conflict;
use crate::ops::deliver::{branch, secrets};
use crate::ops::submit::continuation::{self, RequestFeedback};

/// What a repair's files are made from.
pub struct OnBranch {
    /// The commit of the request's branch.
    pub tip: String,
    /// Any commit of the base that is merged into that.
    pub merges: Option<String>,
}

impl Follower<'_> {
    /// Has the agent go on in the files `tree`, as changes to the commit `start`. `on_branch` is absent before the request is opened.
    pub(super) fn send_back(
        &self,
        text: String,
        events: Vec<RequestEvent>,
        start: &str,
        tree: &str,
        on_branch: Option<OnBranch>,
    ) -> Result<Next> {
        let files = self.line_at(start)?.files_from(start, tree)?;
        branch::sync(self.context, &self.changes()?.git(self.context))?;
        let earlier = self.plan().work.from_request.as_ref().map(|from| &from.own_tree);
        let own_tree = earlier.or(self.work.record.proposal.as_ref().map(|proposal| &proposal.tree));
        let from_request = on_branch.zip(own_tree).map(|(OnBranch { tip, merges }, own_tree)| FromRequest {
            tip,
            merges,
            files: files.to.clone(),
            own_tree: own_tree.clone(),
        });
        let text = secrets::redactor(self.context, &self.head)?.secrets.hide(&text);
        let feedback = RequestFeedback { text, files, from_request, scope: self.attempt.scope.clone(), events };
        let repair =
            crash::around("follow.repair", || continuation::repair_for_request(self.context, &self.head, feedback))
                .map_err(|error| error.within("it could not go back to its agent"))?;
        self.log(format!("its agent goes on in the run {}", repair.run.id()));
        Ok(Next::Again)
    }

    /// Has the agent settle a conflict with commits that came while it was at work.
    pub(super) fn send_conflict_back(&self, Conflict { onto, is_of_branch, files }: Conflict) -> Result<Next> {
        let whose = if is_of_branch { "what others have pushed to its branch" } else { "its base" };
        let text = prompt::of_conflict(whose, &files.conflicts);
        if !is_of_branch {
            return self.send_back(text, Vec::new(), &onto, &files.tree, None);
        }
        let git = self.git()?;
        let own = self.plan().work.from_request.as_ref().and_then(|from| from.merges.clone());
        let merges = own.filter(|base| !git.is_ancestor(base, &onto).unwrap_or(false));
        let base = self.work.record.proposal.as_ref().and_then(|proposal| proposal.base.as_ref());
        let base = self.destination()?.tip_of_base(base.ok_or_else(|| Error::new("its base is not known"))?)?;
        let start = merges.clone().map_or_else(|| self.shared(&base, &onto), Ok)?;
        self.send_back(text, Vec::new(), &start, &files.tree, Some(OnBranch { tip: onto, merges }))
    }
}
