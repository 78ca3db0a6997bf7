//! Refuses an agent under a cap that could not be kept for it, or that earlier repairs have spent.

use std::collections::BTreeMap;

use crate::judge::budget::Scope;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::pin::Runtime;
use crate::model::plan::Ancestor;
use crate::model::task::AgentCall;
use crate::model::total_cap::TotalCap;
use crate::model::units;
use crate::model::usage::{Amount, Budget};
use crate::model::work::Role;
use crate::runtime::metering::{self, ObstacleKind};
use crate::settings::Settings;
use crate::store::{Home, RunDir};

/// A cap, as an error names it.
pub struct NamedCap {
    name: String,
    budget: Budget,
    /// The user can leave it out.
    is_option: bool,
}

impl NamedCap {
    pub fn own(budget: Budget) -> NamedCap {
        NamedCap { name: "the cap".into(), budget, is_option: true }
    }

    pub fn of_project(source: &str, dollars: f64) -> NamedCap {
        NamedCap { name: format!("{source}: `maxCost`"), budget: Budget::of_cost(dollars), is_option: false }
    }

    /// One stands for all of `caps`, since what can be kept does not depend on the amount.
    pub fn total(caps: &[TotalCap], is_option: bool) -> Option<NamedCap> {
        caps.last().map(|cap| NamedCap { name: cap.name(), budget: Budget::of_cost(0.0), is_option })
    }

    /// Those that `run` shares with others.
    pub fn shared(home: &Home, settings: &Settings, run: &RunId, ancestors: &[Ancestor]) -> Vec<NamedCap> {
        let above = ancestors.iter().filter_map(|ancestor| {
            let budget = home.run(&ancestor.run).status()?.budget;
            Some(NamedCap { name: Scope::Tree(ancestor.run.clone()).name(run), budget, is_option: false })
        });
        let daily = settings.daily_max_cost.map(|dollars| NamedCap {
            name: "`dailyMaxCost`".into(),
            budget: Budget::of_cost(dollars.0),
            is_option: false,
        });
        above.chain(daily).collect()
    }
}

/// Fallback models are checked too.
pub fn check_caps<'a>(
    agents: impl IntoIterator<Item = &'a AgentCall>,
    runtimes: &BTreeMap<String, Runtime>,
    caps: &[NamedCap],
) -> Result<()> {
    for agent in agents {
        let Some(runtime) = runtimes.get(&agent.runtime) else { continue };
        let fallbacks = agent.fallback_models.iter().map(|model| Some(model.as_str()));
        for model in [agent.model.as_deref()].into_iter().chain(fallbacks) {
            for cap in caps {
                let Some(obstacle) = metering::obstacle(&agent.runtime, runtime, model, cap.budget) else { continue };
                let advice = obstacle.advice().unwrap_or("use another runtime".into());
                let hint = match obstacle.kind {
                    _ if !cap.is_option => advice.into(),
                    ObstacleKind::Tokens | ObstacleKind::Usage | ObstacleKind::Late { prints_tokens: false } => {
                        hint![advice, ", or bound it with ", SpecOption::Timeout, " instead"]
                    }
                    ObstacleKind::Price
                    | ObstacleKind::ModelPrice { .. }
                    | ObstacleKind::Late { prints_tokens: true } => {
                        hint![advice, ", or use ", SpecOption::MaxTokens]
                    }
                };
                return Err(Error::new(format!("{} cannot be kept: {obstacle}", cap.name)).hint(hint));
            }
        }
    }
    Ok(())
}

/// What is left of `budget` for a repair of `run`. The repairs since a person last gave the work a run share one cap.
pub fn left_for_repair(run: &RunDir, budget: Budget) -> Result<Budget> {
    let Some(cap) = budget.max_cost else { return Ok(budget) };
    let mut spent = Amount::default();
    for member in run.work()?.record.runs.iter().rev().take_while(|member| member.role == Role::Repair) {
        let repair = run.home().run(&member.run);
        let below = repair.family().descendants()?.into_iter().map(|(_, child)| child);
        for engine in below.chain([repair]).filter_map(|run| run.load().ok()) {
            spent = spent + engine.spent().known() + engine.spent().estimate;
        }
    }
    if spent.cost >= cap {
        let [spent, cap] = [spent.cost, cap].map(|dollars| units::cost(Some(dollars)));
        return Err(Error::new(format!("its repairs have spent {spent}, and their cap is {cap}"))
            .hint(hint![Verb::Continue.on(run.id()), " has its agent go on under a new cap"]));
    }
    Ok(Budget { max_cost: Some(((cap - spent.cost) * 1e9).round() / 1e9), ..budget })
}
