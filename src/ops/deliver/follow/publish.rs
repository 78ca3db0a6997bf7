//! Pushes the head of a follower's work, if that may go out with nobody looking.

use std::collections::HashMap;
use std::path::PathBuf;

use super::prompt;
use super::state::{Follower, Next};
use crate::forge::{RequestState, RequestSummary};
use crate::judge;
use crate::model::error::{Error, Result};
use crate::model::follow::Awaited;
use crate::model::hooks::CommitOptions;
use crate::model::outcome::{Fault, Reason, State};
use crate::model::span::{self, Change};
use crate::model::work::{Concern, ConcernKind, LeftOut, NewMessage};
use crate::model::{account, text};
use crate::ops::deliver::land::prepared;
use crate::ops::deliver::pull_request::refusal::{Conflict, Refusal};
use crate::ops::deliver::pull_request::{self, Options, Proposed};
use crate::ops::deliver::{branch, secrets};
use crate::ops::query::work;
use crate::reconcile::follower;
use crate::store::{Standing, StoredWork};

/// What says how CI runs. To edit it is the easiest way to make CI pass, and it runs with the repository's secrets.
const CI_FILES: [&str; 7] =
    [".github", ".circleci", ".buildkite", ".gitlab-ci.yml", ".travis.yml", "azure-pipelines.yml", "Jenkinsfile"];
const ANSWER_KEPT: usize = 2000;

impl Follower<'_> {
    pub(super) fn publish(&self, is_open: bool, summaries: &HashMap<String, RequestSummary>) -> Result<Next> {
        let follow = self.attempt.follow;
        let proposal = self.work.record.proposal.as_ref();
        let was_published = proposal.and_then(|it| it.published()).is_some_and(|it| it.ends == self.ends());
        let is_chosen = follow.named.as_ref() == Some(self.head.id()) || was_published;
        let is_draft = follow.draft && is_chosen;
        let state = self.engine.state();
        if state != State::Complete && !is_draft {
            return Ok(Next::pause(follower::blocked_by(&self.head, state)));
        }
        if let Some(next) = if is_chosen { None } else { self.hold_for_review()? } {
            return Ok(next);
        }
        if let Some(next) = if is_open { None } else { self.await_below(is_chosen, summaries)? } {
            return Ok(next);
        }
        let is_first = proposal.is_none_or(|proposal| proposal.url.is_none() && proposal.earlier.is_none());
        let sent = self.repairs_sent();
        let has_retry = self.repairs(&sent).has_retry() && self.engine.author().is_some();
        let commits = CommitOptions { message: self.message()?, ..follow.commits.clone() };
        let options = Options {
            draft: is_draft,
            opens_as_draft: follow.draft,
            branch: follow.branch.clone().filter(|_| is_first),
            onto: follow.onto.clone().filter(|_| is_first),
            head: None,
            base_merge: None,
            landing: prepared::Options { commits, retries: u32::from(has_retry), on_start: None },
        };
        match self.propose(&options) {
            Err(Refusal { conflict: Some(conflict), .. }) if has_retry => self.mend(*conflict),
            outcome => outcome.map_err(|refusal| refusal.error),
        }
    }

    pub(super) fn propose(&self, options: &Options) -> Result<Next, Refusal> {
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

    /// Present if the head needs a person before it is pushed.
    fn hold_for_review(&self) -> Result<Option<Next>> {
        let id = self.head.id();
        let record = &self.work.record;
        if work::is_empty(self.context, record, &self.engine) {
            return Ok(Some(Next::pause(Fault::new(Reason::Push, format!("the run {id} has changed nothing")))));
        }
        let ends = self.ends();
        let obstacle = judge::work::obstacle(record, id, &ends, &self.engine.concerns_for_review());
        if let Some(concern) = obstacle.filter(Concern::needs_review) {
            let error =
                format!("the run {id} needs review: {}; `cohort approve {id}` lets it be pushed", concern.headline());
            return Ok(Some(Next::pause(Fault::new(Reason::Review, error))));
        }
        let files = if record.is_approved(id, &ends) { Vec::new() } else { self.edits_to_ci()? };
        if files.is_empty() {
            return Ok(None);
        }
        let concern =
            Concern::new(ConcernKind::Protected, format!("it changes how CI runs, in {}", text::paths(&files)));
        let concern = Concern { files: branch::names(&files), ..concern };
        self.update_work(|record| record.left_out = Some(LeftOut { ends, concern, task_change: None }))?;
        Ok(Some(Next::Again))
    }

    /// A repair answers for what it has done to the files that it was given, and any other run for all that the request lacks.
    fn edits_to_ci(&self) -> Result<Vec<PathBuf>> {
        let git = self.git()?;
        let mut files = Vec::new();
        let given = self.plan().work.from_request.as_ref().map(|from| &from.files);
        let published = self.work.record.proposal.as_ref().and_then(|proposal| proposal.published());
        for Change { from, to, .. } in span::all(&self.engine.complete_units()) {
            let mut own = git.differing(given.unwrap_or(&from), &to)?;
            if let Some(since) = published.as_ref().and_then(|it| git.differing(&it.tree, &to).ok()) {
                own.retain(|file| since.contains(file));
            }
            files.extend(own.into_iter().filter(|file| CI_FILES.iter().any(|place| file.starts_with(place))));
        }
        Ok(files)
    }

    /// Present while the work that it is stacked on has no request for its own to go on.
    fn await_below(&self, is_chosen: bool, summaries: &HashMap<String, RequestSummary>) -> Result<Option<Next>> {
        let stacked_on = &self.plan().work.stacked_on;
        let is_unmerged = |below: &&StoredWork| {
            stacked_on.contains(&below.id) && !matches!(below.standing(None), Standing::Merged(_))
        };
        for below in self.below.iter().filter(is_unmerged) {
            let id = &below.id;
            let request = below.record.proposal.as_ref().and_then(|proposal| summaries.get(proposal.url.as_ref()?));
            let head = below.head_run().map(|head| head.load()).transpose()?;
            let is_current = head.is_some_and(|head| below.record.is_published(&span::ends(&head.complete_units())));
            return Ok(match request.map(|it| &it.request).filter(|it| is_current && it.state == RequestState::Open) {
                // A request has only one base, and would otherwise show the changes of the others as its own.
                Some(open) if stacked_on.len() > 1 => {
                    Some(Next::wait(Awaited::Reviewer, format!("the merge of {}", open.url)))
                }
                Some(_) => None,
                None if below.live_follower().is_some() => {
                    Some(Next::wait(Awaited::Work, format!("the pull request of {id}, which it is stacked on")))
                }
                None if is_chosen => continue,
                None => Some(Next::pause(Fault::new(
                    Reason::Dependency,
                    format!(
                        "it is stacked on the work of {id}, which no open request has; `cohort pr {id}` proposes that, and `cohort pr {}` both as one",
                        self.head.id()
                    ),
                ))),
            });
        }
        Ok(None)
    }

    /// A repair's commit has the work's own subject, which any commit-msg hook has passed, and the agent's answer.
    fn message(&self) -> Result<Option<String>> {
        let follow = self.attempt.follow;
        let work = &self.plan().work;
        if work.from_request.is_none() {
            return Ok(follow
                .commits
                .message
                .clone()
                .filter(|_| !self.work.record.was_delivered() || follow.named.as_ref() == Some(self.head.id())));
        }
        if work.repairs.as_ref().is_none_or(|repaired| repaired.message == NewMessage::Asked) {
            return Ok(None);
        }
        let answer = self.head.answer(self.plan()).unwrap_or_default();
        let answer = secrets::redactor(self.context, &self.head)?.apply(&text::printable(&answer));
        self.message_with(&account::closing_nothing(&text::clip(&answer, ANSWER_KEPT))).map(Some)
    }

    pub(super) fn message_with(&self, body: &str) -> Result<String> {
        let redactor = secrets::redactor(self.context, &self.head)?;
        let usual = branch::message(&self.head, self.plan(), &redactor, self.attempt.follow.commits.message.as_deref());
        Ok(format!("{}\n\n{body}", usual.lines().next().unwrap_or_default()))
    }

    /// Has the agent settle a conflict with commits that came while it was at work.
    fn mend(&self, Conflict { onto, is_of_branch, files }: Conflict) -> Result<Next> {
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
        self.send_back(text, Vec::new(), &start, &files.tree, Some((onto, merges)))
    }
}
