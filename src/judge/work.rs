//! The state of a piece of work, and what can be done with it. Every face shows what these functions say.

use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::text;
use crate::model::work::{Concern, ConcernKind, Ends, Member, Role, WorkAction, WorkRecord, WorkState, WorkStatus};

/// How one run of a piece of work has gone.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub state: State,
    /// It has saved changes of its own, beyond those that it took over.
    pub changed: bool,
}

/// Whether a run came to nothing, so that the run before it still stands for the work.
pub fn is_void(member: &Member, Progress { state, changed }: Progress) -> bool {
    match (member.role, state) {
        (Role::Repair, State::Failed | State::Cancelled) => true,
        (Role::Repair, State::Complete) => member.rejected,
        (Role::Continuation, State::Failed | State::Cancelled) => !changed,
        (Role::Rerun, State::Cancelled) => !changed && !member.has_stood,
        (Role::First | Role::Recheck, _)
        | (Role::Rerun, State::Failed)
        | (_, State::Queued | State::Running | State::Paused | State::Complete) => false,
    }
}

/// The index of the run that stands for the work among `runs`. `progress` is `None` for one that is not on disk.
pub fn head(runs: &[Member], mut progress: impl FnMut(&Member) -> Option<Progress>) -> Option<usize> {
    let mut last_void = None;
    for (index, member) in runs.iter().enumerate().rev() {
        match (progress(member), &member.removed) {
            (Some(progress), _) if is_void(member, progress) => last_void = last_void.or(Some(index)),
            (Some(_), _) => return Some(index),
            (None, Some(removed)) if removed.stands => return Some(index),
            (None, _) => {}
        }
    }
    last_void
}

/// The indexes of those among `runs`, which end with the head, that may yet come to nothing: the head while it is
/// live, and the repairs that lead up to it, since a landing may reject those.
pub fn may_fall_away(runs: &[Member], is_head_live: bool) -> impl Iterator<Item = usize> {
    let may_fall = move |index: &usize| {
        is_head_live && index + 1 == runs.len() || runs[*index].role == Role::Repair && !runs[*index].has_stood
    };
    (0..runs.len()).rev().take_while(may_fall)
}

/// What the checks of a run's work say of its last files.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Checked {
    #[default]
    NoCheck,
    /// Every one passed on exactly those files.
    Passed,
    /// This one last passed on other files.
    Outdated(String),
    /// This one did not pass.
    Failed(String),
    /// They passed, but on other files than those that are saved.
    Edited(Concern),
}

/// What the head's agents and gates are ready for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub has_question: bool,
    pub has_gate: bool,
    /// An agent is at work, or yet to run.
    pub has_listener: bool,
    /// An agent has run, and has a conversation that can be taken to another tree.
    pub has_conversation: bool,
    /// That agent could edit.
    pub has_author: bool,
    /// It was compiled from a definition.
    pub has_source: bool,
    /// A check or a set-up is what has failed it.
    pub has_failed_a_check: bool,
    /// A step failed without ending the run.
    pub has_failed_step: bool,
    /// No later run of the work keeps it from being resumed.
    pub may_resume: bool,
}

/// All that the state of a piece of work depends on, besides its record. It is all of the head.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub id: RunId,
    pub task: Option<String>,
    pub head: RunId,
    /// The follower that it was submitted with.
    pub follower: Option<RunId>,
    pub state: State,
    pub error: Option<String>,
    /// Why it is paused, if that is for other work which needs a person.
    pub blocked_by: Option<String>,
    /// Of its complete steps' changes.
    pub ends: Ends,
    /// It has saved changes, complete or not.
    pub has_changes: bool,
    /// `apply` has taken them, a group has merged them into the checkout, or the user's branch has them.
    pub is_applied: bool,
    pub checked: Checked,
    /// What it has done to protected files, and its reviewer's objections.
    pub for_review: Vec<Concern>,
    /// Steps that failed without ending the run, or that a continued chain never came to.
    pub unfinished: Option<String>,
    /// What an agent that changed nothing said.
    pub answer: Option<String>,
    pub capabilities: Capabilities,
}

pub fn status(record: &WorkRecord, evidence: &Evidence) -> WorkStatus {
    let state = state(record, evidence);
    let landed = record.landings.iter().rfind(|landed| landed.ends == evidence.ends && state == WorkState::Landed);
    let merged = record.merged.as_ref().filter(|merge| merge.run.as_ref() == Some(&evidence.head));
    let concerns = concerns(record, evidence, state);
    let has_passed = evidence.state == State::Complete
        && evidence.checked == Checked::Passed
        && !evidence.ends.is_empty()
        && evidence.unfinished.is_none()
        && for_review(record, evidence).is_empty()
        && left_out(record, &evidence.ends).is_none();
    let last_pushed = record.proposal.as_ref().and_then(|proposal| proposal.commit.as_ref());
    let has_unchecked_commit = match merged {
        Some(merge) => Some(&merge.head) != last_pushed,
        None => state == WorkState::Proposed && unchecked_tip(record).is_some(),
    };
    WorkStatus {
        id: evidence.id.clone(),
        task: evidence.task.clone(),
        head: evidence.head.clone(),
        state,
        verified: landed.map_or(has_passed && !has_unchecked_commit, |landed| landed.verified),
        commit: landed.map(|landed| &landed.commit).or(merged.map(|merge| &merge.commit)).cloned(),
        task_note: record.task_note.clone(),
        pull_request: record.proposal.as_ref().and_then(|proposal| proposal.url.clone()),
        follower: record.following.run.clone().or(evidence.follower.clone()),
        actions: actions(state, &concerns, evidence),
        concerns,
    }
}

fn state(record: &WorkRecord, evidence: &Evidence) -> WorkState {
    let has_ended = evidence.state.has_ended();
    let proposal = record.proposal.as_ref().filter(|proposal| proposal.ends == evidence.ends);
    let is_closed = left_out(record, &evidence.ends).is_some_and(|concern| concern.kind == ConcernKind::Closed);
    if evidence.state == State::Complete && record.landings.iter().any(|landed| landed.ends == evidence.ends) {
        WorkState::Landed
    } else if record.dismissal.is_some() {
        WorkState::Dismissed
    } else if evidence.blocked_by.is_some() {
        WorkState::Blocked
    } else if !has_ended {
        WorkState::Working
    } else if evidence.is_applied || proposal.is_some_and(|proposal| proposal.is_merged) {
        WorkState::Applied
    } else if record.is_published(&evidence.ends) && !is_closed {
        WorkState::Proposed
    } else if evidence.state != State::Complete {
        WorkState::Failed
    } else if evidence.ends.is_empty() {
        if evidence.unfinished.is_some() && evidence.has_changes { WorkState::Failed } else { WorkState::Empty }
    } else if !for_review(record, evidence).is_empty() {
        WorkState::NeedsReview
    } else if left_out(record, &evidence.ends).is_some() {
        WorkState::LeftOut
    } else {
        WorkState::Ready
    }
}

/// Why a landing has left these changes out.
fn left_out<'a>(record: &'a WorkRecord, ends: &Ends) -> Option<&'a Concern> {
    record.left_out.as_ref().filter(|left_out| left_out.ends == *ends).map(|left_out| &left_out.concern)
}

fn for_review(record: &WorkRecord, evidence: &Evidence) -> Vec<Concern> {
    unapproved(record, &evidence.head, &evidence.ends, &evidence.for_review)
}

/// What a person has yet to approve, of what the run `head` has found itself (`own`) and what a landing has.
fn unapproved(record: &WorkRecord, head: &RunId, ends: &Ends, own: &[Concern]) -> Vec<Concern> {
    let of_landing = left_out(record, ends).filter(|concern| concern.needs_review());
    if record.is_approved(head, ends) {
        // To approve its changes says nothing of a task that is then found to have changed.
        return of_landing.filter(|concern| concern.kind == ConcernKind::Task).into_iter().cloned().collect();
    }
    let of_landing = of_landing.filter(|concern| !own.contains(concern));
    own.iter().chain(of_landing).cloned().collect()
}

/// The first reason why the changes of the complete run `head` need review or are left out.
pub fn obstacle(record: &WorkRecord, head: &RunId, ends: &Ends, own: &[Concern]) -> Option<Concern> {
    unapproved(record, head, ends, own).into_iter().next().or_else(|| left_out(record, ends).cloned())
}

/// What others have pushed to its request since the last check.
fn unchecked_tip(record: &WorkRecord) -> Option<Concern> {
    let tip = text::short(record.proposal.as_ref()?.unchecked_tip.as_ref()?);
    Some(Concern::new(
        ConcernKind::Outdated,
        format!("somebody has pushed {tip} to its request; `cohort pr` checks that"),
    ))
}

fn concerns(record: &WorkRecord, evidence: &Evidence, state: WorkState) -> Vec<Concern> {
    let unfinished = evidence.unfinished.iter().map(|text| Concern::new(ConcernKind::Unfinished, text));
    let failed = evidence.error.iter().map(|error| Concern::new(ConcernKind::Failed, error));
    match state {
        WorkState::Working | WorkState::Landed | WorkState::Applied => Vec::new(),
        WorkState::Blocked => {
            evidence.blocked_by.iter().map(|why| Concern::new(ConcernKind::Dependency, why)).collect()
        }
        WorkState::Dismissed => {
            let why = record.dismissal.iter().flat_map(|dismissal| &dismissal.why);
            why.map(|why| Concern::new(ConcernKind::Dismissed, why)).collect()
        }
        WorkState::Failed => {
            let secret = left_out(record, &evidence.ends).filter(|concern| concern.kind == ConcernKind::Secret);
            failed.chain(unfinished).chain(secret.cloned()).collect()
        }
        WorkState::Empty => {
            let said = evidence.answer.as_ref().map(|answer| format!(", and said: {answer}")).unwrap_or_default();
            [Concern::new(ConcernKind::Empty, format!("it changed nothing{said}"))]
                .into_iter()
                .chain(unfinished)
                .collect()
        }
        WorkState::LeftOut => record.left_out.iter().map(|left_out| left_out.concern.clone()).collect(),
        WorkState::Ready | WorkState::NeedsReview | WorkState::Proposed => {
            let of_checks = match &evidence.checked {
                Checked::Passed if state == WorkState::Proposed => unchecked_tip(record),
                Checked::NoCheck | Checked::Passed => None,
                Checked::Edited(concern) => Some(concern.clone()),
                Checked::Outdated(script) => {
                    Some(Concern::new(ConcernKind::Outdated, format!("`{script}` has not run on its last files")))
                }
                Checked::Failed(script) => Some(Concern::new(ConcernKind::Verify, format!("`{script}` did not pass"))),
            };
            // A draft is proposed though its check fails.
            let left_out = record.left_out.iter().filter(|left_out| left_out.ends == evidence.ends);
            let left_out = left_out.filter(|left_out| left_out.concern.kind == ConcernKind::Verify);
            let of_checks = of_checks.into_iter().chain(left_out.map(|left_out| left_out.concern.clone()));
            failed.chain(for_review(record, evidence)).chain(of_checks).chain(unfinished).collect()
        }
    }
}

fn actions(state: WorkState, concerns: &[Concern], evidence: &Evidence) -> Vec<WorkAction> {
    use WorkAction::*;
    let open = evidence.capabilities;
    let is_paused = evidence.state == State::Paused;
    let has_ends = !evidence.ends.is_empty();
    let is_agents_to_mend =
        concerns.iter().any(|it| matches!(it.kind, ConcernKind::Conflict | ConcernKind::Verify | ConcernKind::Hook));
    let has_secret = concerns.iter().any(|it| it.kind == ConcernKind::Secret);
    let may_be_agents_to_mend = is_agents_to_mend || concerns.iter().any(|it| it.kind == ConcernKind::Setup);
    let sends_back = may_be_agents_to_mend && open.has_author;
    let offers: &[(WorkAction, bool)] = match state {
        WorkState::Working => &[
            (Answer, open.has_question),
            (Approve, open.has_gate),
            (Reject, open.has_gate),
            (Resume, is_paused && !open.has_question && !open.has_gate),
            (Steer, open.has_listener),
            (Diff, evidence.has_changes),
            (Pause, !is_paused),
            (Cancel, true),
        ],
        WorkState::Blocked => &[(Dismiss, true), (Cancel, true)],
        WorkState::Failed => &[
            (Resume, open.may_resume),
            (Recheck, open.has_failed_a_check),
            (Continue, open.has_conversation),
            (Rerun, open.has_source),
            (Diff, evidence.has_changes),
            (Approve, has_secret),
            (Apply, has_ends),
            (Dismiss, true),
        ],
        WorkState::Empty => &[(Continue, open.has_conversation), (Rerun, open.has_source), (Dismiss, true)],
        WorkState::Ready => &[
            (Land, true),
            (Diff, true),
            (Resume, open.has_failed_step && open.may_resume),
            (Recheck, matches!(evidence.checked, Checked::Outdated(_))),
            (Continue, open.has_conversation),
            (Pr, evidence.unfinished.is_none()),
            (Apply, true),
            (Rerun, open.has_source),
            (Dismiss, true),
        ],
        WorkState::NeedsReview => &[
            (Diff, true),
            (Approve, true),
            (Continue, open.has_conversation),
            (Pr, !has_secret),
            (Apply, true),
            (Rerun, open.has_source),
            (Dismiss, true),
        ],
        WorkState::LeftOut => &[
            (SendBack, sends_back),
            (Approve, has_secret),
            (Pr, concerns.iter().any(|it| it.kind == ConcernKind::Closed)),
            (Land, !is_agents_to_mend),
            (Diff, true),
            (Continue, open.has_conversation),
            (Rerun, open.has_source),
            (Apply, true),
            (Dismiss, true),
        ],
        WorkState::Proposed => &[(Diff, true), (Continue, open.has_conversation), (Pr, true), (Dismiss, true)],
        WorkState::Landed | WorkState::Applied => &[(Diff, has_ends), (Continue, open.has_conversation)],
        WorkState::Dismissed => &[(Restore, true), (Diff, evidence.has_changes)],
    };
    offers.iter().filter(|(_, is_possible)| *is_possible).map(|(action, _)| *action).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::work::Removed;

    /// One word for each run: its role, its state, and `+` if it changed files. `x` is removed, and `!` rejected.
    fn head_of(text: &str) -> Option<usize> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let member = |(index, word): (usize, &&str)| {
            let roles = [('f', Role::First), ('c', Role::Continuation), ('r', Role::Rerun), ('p', Role::Repair)];
            let role = roles.iter().find(|(letter, _)| word.starts_with(*letter)).unwrap().1;
            let removed = word.ends_with('x').then_some(Removed { changed: true, stands: false, status: None });
            Member { rejected: word.ends_with('!'), removed, ..Member::new(index.to_string().parse().unwrap(), role) }
        };
        let runs: Vec<Member> = words.iter().enumerate().map(member).collect();
        head(&runs, |member| {
            let word = words[member.run.as_str().parse::<usize>().unwrap()];
            let states =
                [("ok", State::Complete), ("bad", State::Failed), ("off", State::Cancelled), ("on", State::Running)];
            let state = states.iter().find(|(name, _)| word[2..].starts_with(name))?.1;
            Some(Progress { state, changed: word.contains('+') })
        })
    }

    #[test]
    fn a_live_head_and_the_repairs_before_it_may_fall_away() {
        use Role::*;
        let cases: [(&[Role], bool, &[usize]); 5] = [
            (&[First, Continuation], false, &[]),
            (&[First, Continuation], true, &[1]),
            (&[First, Repair, Repair], false, &[2, 1]),
            (&[First, Repair, Continuation], true, &[2, 1]),
            (&[First, Repair, Continuation], false, &[]),
        ];
        for (roles, is_live, expected) in cases {
            let runs: Vec<Member> = roles.iter().map(|role| Member::new("a".parse().unwrap(), *role)).collect();
            assert_eq!(may_fall_away(&runs, is_live).collect::<Vec<_>>(), expected, "{roles:?}");
        }
    }

    #[test]
    fn the_head_is_the_last_run_that_came_to_something() {
        let table = [
            ("f:bad", Some(0)),
            ("f:ok c:on", Some(1)),
            ("f:bad c:ok", Some(1)),
            ("f:ok c:bad c:off", Some(0)),
            ("f:ok c:bad+", Some(1)),
            ("f:ok c:off+ c:bad", Some(1)),
            ("f:ok r:bad", Some(1)),
            ("f:ok r:off", Some(0)),
            ("f:ok p:ok+", Some(1)),
            ("f:ok p:ok+! p:bad+", Some(0)),
            ("f:ok c:x c:bad", Some(0)),
            ("f:x c:bad", Some(1)),
            ("f:x", None),
        ];
        for (text, head) in table {
            assert_eq!(head_of(text), head, "{text}");
        }
    }
}
