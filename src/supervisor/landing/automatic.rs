//! What the landing of `run --land` does differently: work that cannot land does not end its step, and the project's
//! file is read again, since the landing may last for days.

use std::io;

use runner::sandbox::real;

use super::Lander;
use crate::model::id::StepId;
use crate::model::land::{Land, LandOutcome, LandingFact};
use crate::model::project::ProjectRules;
use crate::model::text::short;
use crate::model::work::Deferral;
use crate::reconcile;
use crate::runtime;
use crate::settings::Settings;
use crate::settings::project::{Project, Surroundings};
use crate::store::{RunDir, Standing, StoredWork};
use crate::worktree::checkout;

impl Lander<'_> {
    /// The rules of the project's file, if the user has trusted other ones since the landing last read it.
    pub(super) fn changed_project(&self) -> Option<ProjectRules> {
        let user = Settings::load(&self.plan.workflow.automatic_landing()?.settings).ok()?;
        let top = &self.tree_ops.worktrees.checkout;
        let home = runtime::variable(&self.tree_ops.environ, "HOME");
        let Project { rules, file } = Project::load(&Surroundings { top, user: &user, home }).ok()?;
        let trusted = self.tree_ops.run.home().trusted(&real(&checkout::common_dir(top))).ok()?;
        (trusted.has(&file?.digest) && rules != self.plan.project).then_some(rules)
    }

    /// Has `take` take the head of `work` if that is complete. Whatever it cannot take is watched.
    pub(super) fn take_or_watch(
        &self,
        step: &StepId,
        land: &Land,
        work: &StoredWork,
        take: impl FnOnce(&RunDir) -> io::Result<LandingFact>,
    ) -> io::Result<LandingFact> {
        let ended = |outcome| LandingFact::Ended { step: step.clone(), outcome, notes: Vec::new() };
        let head = match work.standing(Some(&land.onto)) {
            Standing::Landed(landed) => {
                let summary = format!("it is already on {} as {}", land.onto, short(&landed.commit));
                return Ok(ended(LandOutcome::Present { summary }));
            }
            Standing::Merged(merge) => {
                return Ok(ended(LandOutcome::Present { summary: format!("it has been merged, as {}", merge.url) }));
            }
            Standing::Dismissed | Standing::DoneByHand | Standing::Dropped | Standing::Removed => {
                return Ok(ended(LandOutcome::Dismissed));
            }
            Standing::Working | Standing::Stopped(..) => {
                return Ok(LandingFact::Watches { step: step.clone(), fault: None });
            }
            Standing::Complete(head) | Standing::Deferred(head, _) => head,
        };
        let requests = head.requests_filed();
        let fact = take(&head)?;
        if matches!(fact, LandingFact::Taken { .. }) && work.record.deferral.is_some() {
            // It is tried again, so the tasks that wait for it are no longer blocked.
            let home = self.tree_ops.run.home();
            home.update_work(&work.id, |record| record.deferral = None)?;
            reconcile::wake_work_waiters(home, &work.id)?;
        }
        let LandingFact::Ended { outcome: LandOutcome::LeftOut(fault), .. } = fact else { return Ok(fact) };
        let deferral = Deferral { run: head.id().clone(), requests, why: self.secrets.hide(&fault.error) };
        self.tree_ops.run.home().update_work(&work.id, |record| {
            // An approval that came meanwhile may have mended it.
            if record.approval == work.record.approval {
                record.deferral = Some(deferral);
            }
        })?;
        Ok(LandingFact::Watches { step: step.clone(), fault: Some(fault) })
    }
}
