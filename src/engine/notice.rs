//! Notices: one each time the run comes to rest, and one for each announcement. Each is tried until it gets through or the tries run out.

use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::sync::Arc;

use super::quota::backoff;
use crate::model::Millis;
use crate::model::announcement::{Announcement, Topic};
use crate::model::fact::Ending;
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::status::{self, NoticeState};

/// With a delay that doubles from one second, these span a little over an hour.
const TRIES: u32 = 13;
/// How many undelivered announcements a status names.
const NAMED: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Notices(Vec<Notice>);

#[derive(Clone, Debug)]
struct Notice {
    /// Absent if it tells of the run itself.
    announcement: Option<Arc<Announcement>>,
    state: NoticeState,
    tries: u32,
    running: bool,
    /// The time between two tries. A clock that is set back to before it ends it too.
    wait: Range<Millis>,
    error: Option<String>,
}

impl Notice {
    fn topic(&self) -> Option<&Topic> {
        self.announcement.as_ref().map(|announcement| &announcement.topic)
    }
}

impl Notices {
    pub fn add(&mut self, announcement: Option<Announcement>) {
        let announcement = announcement.map(Arc::new);
        self.0.push(Notice {
            announcement,
            state: NoticeState::Pending,
            tries: 0,
            running: false,
            wait: 0..0,
            error: None,
        });
    }

    fn of(&mut self, job: &JobId) -> Option<&mut Notice> {
        self.0.get_mut(job.step.split()?.1)
    }

    pub fn launched(&mut self, job: &JobId) {
        if let Some(notice) = self.of(job) {
            (notice.running, notice.tries) = (true, job.number);
        }
    }

    pub fn voided(&mut self, job: &JobId) {
        if let Some(notice) = self.of(job) {
            (notice.running, notice.tries) = (false, job.number.saturating_sub(1));
        }
    }

    pub fn judged(&mut self, job: &JobId, ending: &Ending, at: Millis) {
        let Some(notice) = self.of(job) else { return };
        notice.running = false;
        notice.error = match ending {
            Ending::Complete => None,
            Ending::Failed(fault) | Ending::Held(fault) => Some(fault.error.clone()),
            Ending::Stopped => Some("it was stopped".into()),
        };
        notice.wait = at..at + backoff(1000, notice.tries.saturating_sub(1), Millis::MAX);
        notice.state = match notice.error {
            None => NoticeState::Delivered,
            Some(_) if notice.tries >= TRIES => NoticeState::Failed,
            Some(_) => NoticeState::Pending,
        };
    }

    /// Each delivery that is not under way, and the time in which it is not to be tried.
    ///
    /// Announcements of one kind take turns, since a tracker or a `git push` may not bear several at once.
    pub fn pending(&self, now: Millis) -> Vec<(JobId, Range<Millis>)> {
        let running = self.0.iter().filter(|notice| notice.running);
        let mut busy: Vec<Discriminant<Topic>> = running.filter_map(Notice::topic).map(discriminant).collect();
        let mut pending = Vec::new();
        for (index, notice) in self.0.iter().enumerate() {
            let kind = notice.topic().map(discriminant);
            if notice.state != NoticeState::Pending || notice.running || kind.is_some_and(|it| busy.contains(&it)) {
                continue;
            }
            if !notice.wait.contains(&now) {
                busy.extend(kind);
            }
            let job = JobId { step: StepId::RUN.child(index), part: Part::Notice, number: notice.tries + 1 };
            pending.push((job, notice.wait.clone()));
        }
        pending
    }

    /// Whether `--on-landed` or `bd close` is yet to end its first try for some task.
    pub fn any_landed_untried(&self) -> bool {
        self.0.iter().any(|notice| {
            matches!(notice.topic(), Some(Topic::Landed { .. } | Topic::Closed { .. }))
                && notice.state == NoticeState::Pending
                && notice.error.is_none()
        })
    }

    pub fn any_unsettled(&self) -> bool {
        self.0.iter().any(|notice| notice.state == NoticeState::Pending)
    }

    /// Of those that tell of the run itself.
    pub fn latest(&self) -> Option<StepId> {
        self.0.iter().rposition(|notice| notice.announcement.is_none()).map(|index| StepId::RUN.child(index))
    }

    pub fn announcement(&self, job: &JobId) -> Option<&Announcement> {
        self.0.get(job.step.split()?.1)?.announcement.as_deref()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.0.iter().filter_map(Notice::topic)
    }

    /// A line for each announcement that has failed to get through.
    pub fn notes(&self) -> Vec<String> {
        let note = |notice: &Notice| {
            let outlook = if notice.state == NoticeState::Failed { "is given up" } else { "is not delivered yet" };
            Some(format!("{} {outlook}: {}", notice.topic()?.name(), notice.error.as_ref()?))
        };
        self.0.iter().filter_map(note).take(NAMED).collect()
    }

    pub fn view(&self, run: &RunId) -> Option<status::Notice> {
        let undelivered = self.0.iter().rposition(|notice| notice.state != NoticeState::Delivered);
        let failing = self.0.iter().rposition(|notice| notice.error.is_some());
        let index = failing.or(undelivered).or(self.0.len().checked_sub(1))?;
        let notice = &self.0[index];
        let waiting = notice.state == NoticeState::Pending && notice.tries > 0 && !notice.running;
        Some(status::Notice {
            event_id: status::Notice::event_id(run, &StepId::RUN.child(index)),
            about: notice.topic().map(Topic::name),
            state: notice.state,
            attempts: notice.tries,
            error: notice.error.clone(),
            retry_at: waiting.then_some(notice.wait.end),
        })
    }
}
