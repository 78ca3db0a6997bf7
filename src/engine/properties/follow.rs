//! A follower, under any order of crashes and requests: it holds no process while it waits, makes an attempt only when one
//! is due, is never stuck, and ends as its last attempt has said.

use std::sync::Arc;

use proptest::prelude::*;

use super::replay::replay;
use super::{config, plans};
use crate::engine::{Action, Engine, Need};
use crate::model::fact::{Ending, Entry, Fact, Request, Resume, Verdict};
use crate::model::follow::{Awaited, Follow, FollowResult, FollowWait};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason, Rest, State};
use crate::model::plan::Plan;
use crate::model::task::{Call, Task};

struct Simulation {
    plan: Arc<Plan>,
    engine: Engine,
    journal: Vec<String>,
    running: Option<JobId>,
    is_due: bool,
    /// What the last attempt has paused it for.
    fault: Option<Fault>,
    is_merged: bool,
}

impl Simulation {
    fn new(is_named: bool) -> Simulation {
        let work = "w".parse().unwrap();
        let named = is_named.then(|| "w".parse().unwrap());
        let follow =
            Follow { work, named, retries: 3, draft: false, branch: None, onto: None, commits: Default::default() };
        let task = Task { call: Call::Follow(Box::new(follow)), input: String::new(), options: Default::default() };
        let plan = plans::plan("f", &[task.into()], &[], true, false);
        let engine = Engine::new(plan.clone());
        Simulation { plan, engine, journal: Vec::new(), running: None, is_due: is_named, fault: None, is_merged: false }
    }

    fn record(&mut self, fact: Fact) {
        let entry = Entry { at: 0, fact };
        self.journal.push(serde_json::to_string(&entry).unwrap());
        self.engine.apply(entry);
    }

    fn crash(&mut self) {
        self.engine = replay(&self.plan, &self.journal, &self.engine, 0);
    }

    fn end(&mut self, ending: Ending, result: Option<FollowResult>) {
        let Some(job) = self.running.take() else { return };
        if let Some(FollowResult::Waits(wait)) = &result {
            self.is_due = false;
            self.fault.clone_from(&wait.fault);
        }
        self.is_merged |= matches!(result, Some(FollowResult::Merged { .. }));
        self.record(Fact::judged(job, Verdict { ending, follow: result.map(Box::new), ..Verdict::default() }));
    }

    fn wait(&mut self, on: Awaited, fault: Option<Fault>) {
        let wait = FollowWait { on, what: String::new(), seen: String::new(), below: Vec::new(), until: None, fault };
        self.end(Ending::Complete, Some(FollowResult::Waits(wait)));
    }

    /// Says whether there was anything to do.
    fn act(&mut self) -> bool {
        let is_checking = |action: &Action| *action == Action::CheckBatch;
        let Some(action) = self.engine.next(u64::MAX / 2).actions.into_iter().max_by_key(is_checking) else {
            return false;
        };
        match action {
            Action::AwaitAdmission => self.record(Fact::Admitted),
            Action::CheckBatch => self.record(Fact::BatchChecked),
            Action::Await(waits) => {
                assert!(!self.is_due, "an attempt that is due is not made");
                self.record(Fact::Parked);
                assert_eq!(self.engine.need(0), Need::OtherRuns(waits), "it keeps a process to wait");
                let Some(fault) = self.fault.clone() else { return false };
                self.record(Fact::Rested(Rest::Paused(fault)));
                assert!(self.engine.blocked_by().is_some(), "it would not see the merge");
            }
            Action::Launch(launch) if launch.job.part == Part::Notice => {
                self.record(Fact::Launched(launch.clone()));
                self.record(Fact::judged(launch.job, Verdict { ending: Ending::Complete, ..Verdict::default() }));
            }
            Action::Launch(launch) => {
                assert!(self.is_due && !self.is_merged && self.running.replace(launch.job.clone()).is_none());
                self.record(Fact::Launched(launch));
            }
            Action::Stop(_) => self.end(Ending::Stopped, None),
            Action::Rest(rest) => {
                assert!(self.running.is_none() && rest.fault().is_none_or(|fault| fault.reason != Reason::Corrupt));
                assert!(self.is_merged || rest != Rest::Complete);
                self.record(Fact::Rested(rest));
            }
            other => panic!("a follower asks for {other:?}"),
        }
        true
    }

    fn change(&mut self) {
        if self.engine.waits().is_empty() || self.engine.rest().is_some() && self.engine.blocked_by().is_none() {
            return;
        }
        self.record(Fact::Unblocked);
        self.record(Fact::FollowDue);
        self.is_due = true;
    }

    fn roll(&mut self, die: u8) {
        match die {
            0 => self.crash(),
            1 | 2 => self.change(),
            3 => self.wait(Awaited::Reviewer, None),
            4 => self.wait(Awaited::User, Some(Fault::new(Reason::Retries, ""))),
            5 => self.end(Ending::Failed(Fault::new(Reason::Lost, "")), None),
            6 => self.end(Ending::Complete, Some(FollowResult::Failed(Fault::new(Reason::Closed, "")))),
            7 => self.record(Fact::Requested(Request::Pause)),
            8 => self.record(Fact::Requested(Request::Cancel)),
            9 => self.record(Fact::Requested(Request::Resume(Resume::default()))),
            _ => _ = self.act(),
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_follower_can_always_be_brought_to_the_merge(is_named: bool, dice in prop::collection::vec(0..20u8, 0..80)) {
        let mut simulation = Simulation::new(is_named);
        dice.into_iter().for_each(|die| simulation.roll(die));
        while simulation.act() {}
        simulation.roll(9);
        simulation.change();
        while simulation.act() {}
        simulation.end(Ending::Complete, Some(FollowResult::Merged { commit: String::new(), summary: String::new() }));
        while simulation.act() {}
        simulation.crash();
        prop_assert_eq!(simulation.engine.state(), State::Complete);
    }
}
