//! Writes all that comes into view together: the runs of a submit, their baseline, landing and followers, and the records.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::plan::Prepared;
use super::tasks::Awaited;
use super::{baseline, followers, selection};
use crate::engine::{Engine, Surroundings};
use crate::judge::budget::CLOCK_SLACK;
use crate::model::backlog::{SourceRecord, StartedTask};
use crate::model::batch::{BatchRecord, TaskLabel};
use crate::model::fact::Entry;
use crate::model::id::RunId;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::model::step::Step;
use crate::model::total_cap::{Allowance, TotalCap};
use crate::model::work::Replacement;
use crate::ops::Context;
use crate::queue::{Queue, Ticket};
use crate::store::{Draft, Drafts, QueueLock, SourceLock};

/// The record of a source, to which the new runs' tasks are added.
pub struct SourceEntries<'a> {
    pub key: &'a str,
    pub lock: &'a SourceLock,
    pub record: SourceRecord,
}

pub struct BatchWriter<'a> {
    context: &'a Context,
    lock: &'a QueueLock,
    prepared: &'a Prepared,
    first: &'a Plan,
    drafts: Drafts<'a>,
    works: Vec<RunId>,
    names: BTreeMap<RunId, TaskLabel>,
    tickets: Vec<Ticket>,
    landing_steps: Vec<Step>,
    followers: Vec<RunId>,
    awaiting_baseline: Vec<RunId>,
    baseline: Option<Plan>,
    written: Written,
}

#[derive(Default)]
pub struct Written {
    /// The runs that wait for earlier ones, which may have ended already.
    pub unqueued: Vec<RunId>,
    pub last: Option<Arc<Plan>>,
}

pub fn first_status(plan: &Arc<Plan>, facts: &[Entry]) -> Status {
    let mut engine = Engine::new(plan.clone());
    facts.iter().for_each(|entry| engine.apply(entry.clone()));
    engine.status(&Surroundings { now: plan.submitted_at(), ..Surroundings::default() })
}

impl<'a> BatchWriter<'a> {
    /// `first` is the plan of the first new run.
    pub fn begin(
        context: &'a Context,
        lock: &'a QueueLock,
        prepared: &'a Prepared,
        first: &'a Plan,
    ) -> io::Result<Self> {
        Ok(BatchWriter {
            drafts: Drafts::begin(&context.home, lock)?,
            works: Vec::new(),
            names: BTreeMap::new(),
            tickets: Vec::new(),
            landing_steps: Vec::new(),
            followers: Vec::new(),
            awaiting_baseline: Vec::new(),
            baseline: None,
            written: Written::default(),
            context,
            lock,
            prepared,
            first,
        })
    }

    pub fn add_task(&mut self, index: usize) -> io::Result<()> {
        let prepared = self.prepared;
        let plan = Arc::new(prepared.plan(self.context, index, self.first.submitted + self.works.len() as u64));
        let id = &plan.run_id;
        let status = first_status(&plan, &[]);
        self.drafts.add(&self.draft(&plan, &status))?;
        for dependency in plan.start.iter().flat_map(|start| &start.dependencies) {
            self.drafts.add_work_waiter(&dependency.work, id)?;
        }
        if let Some(landing) = &prepared.landing {
            self.drafts.add_work_waiter(id, &landing.id)?;
            self.landing_steps.push(landing.step(self.context, &plan));
        }
        if let Some(follower) = &plan.work.follower {
            let its_plan = Arc::new(followers::plan(follower, &plan, &prepared.spec.options));
            self.drafts.add_helper(&self.draft(&its_plan, &first_status(&its_plan, &[])))?;
            self.drafts.add_work_waiter(id, follower)?;
            self.followers.push(follower.clone());
        }
        if plan.baseline.is_some() {
            self.baseline = self.baseline.take().or_else(|| baseline::plan(&plan));
            self.awaiting_baseline.push(id.clone());
        }
        let task = &prepared.tasks[index];
        if let Some(replaced) = &task.replaces {
            let mut work = self.context.home.work(replaced)?;
            work.record.replacement = Some(Replacement::Work(id.clone()));
            work.save(self.lock)?;
            for waiter in self.context.home.work_waiters(replaced)? {
                self.drafts.add_work_waiter(id, waiter.id())?;
            }
        }
        let is_earlier = |(_, awaited): &(String, Awaited)| match awaited {
            Awaited::Task(other) => prepared.tasks[*other].existing.is_some(),
            Awaited::Work(_) => true,
        };
        if !plan.awaits_others() {
            self.tickets.push(Ticket::of_run(&plan));
        } else if !plan.after.is_empty() || prepared.awaited_base.is_some() || task.after.iter().any(is_earlier) {
            self.written.unqueued.push(id.clone());
        }
        self.works.push(id.clone());
        self.names.insert(id.clone(), TaskLabel::of(&status));
        self.written.last = Some(plan);
        Ok(())
    }

    fn draft<'d>(&self, plan: &'d Plan, status: &'d Status) -> Draft<'d>
    where
        'a: 'd,
    {
        Draft { plan, env: &self.prepared.env, facts: &[], status, fill: None }
    }

    /// Call this after the last task.
    pub fn add_baseline_landing_and_records(&mut self, source: Option<SourceEntries>) -> io::Result<()> {
        let prepared = self.prepared;
        if let Some(plan) = self.baseline.take().map(Arc::new) {
            let status = first_status(&plan, &[]);
            self.drafts.add_baseline(&self.draft(&plan, &status), &self.awaiting_baseline)?;
            match plan.awaits_others() {
                true => self.written.unqueued.push(plan.run_id.clone()),
                false => self.tickets.push(Ticket::of_run(&plan)),
            }
        }
        if let Some(landing) = &prepared.landing {
            let plan = Arc::new(landing.plan(self.first, std::mem::take(&mut self.landing_steps)));
            let status = first_status(&plan, &[]);
            self.drafts.add_helper(&self.draft(&plan, &status))?;
        }
        if prepared.is_batch {
            let options = &prepared.spec.options;
            // A schedule has set its own.
            if let Some((max_cost, cap @ TotalCap::Batch(_))) =
                options.total_cost.zip(self.first.work.total_caps.last())
            {
                let since = self.first.submitted_at().saturating_sub(CLOCK_SLACK);
                self.context.home.set_allowance(self.lock, cap, Allowance { max_cost, since })?;
            }
            self.drafts.add_batch(&BatchRecord {
                id: self.first.batch_id().clone(),
                submitted: self.first.submitted,
                source: self.first.work.task.as_ref().map(|task| task.source.clone()),
                works: self.works.clone(),
                names: std::mem::take(&mut self.names),
                landing: prepared.landing.as_ref().map(|landing| landing.id.clone()),
                followers: std::mem::take(&mut self.followers),
                notify: options.notify_batch.clone(),
                wanted_on: None,
            })?;
        }
        let Some(SourceEntries { key, lock, mut record }) = source else { return Ok(()) };
        let read_by = prepared.reader();
        let entries = prepared.tasks.iter().zip(&prepared.ids).filter_map(|(task, id)| -> Option<StartedTask> {
            Some(selection::entry_of(task.of_backlog.as_ref()?, task.existing.as_ref().unwrap_or(id), read_by.clone()))
        });
        record.tasks.extend(entries);
        self.drafts.add_source(lock, key, &record)
    }

    pub fn commit(self) -> io::Result<Written> {
        self.drafts.commit(self.first)?;
        // A run with no place in line is given one by the next repair.
        let queue = Queue::of(&self.context.home);
        let _ = self.tickets.iter().try_for_each(|ticket| queue.line_up(self.lock, ticket, self.first));
        Ok(self.written)
    }
}
