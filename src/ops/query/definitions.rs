//! Lists the agents and chains that are visible from here.

use std::path::PathBuf;

use serde::Serialize;

use crate::catalog::chain::{Chain, Input};
use crate::catalog::{Found, Scope};
use crate::model::error::Result;
use crate::model::task::Permissions;
use crate::model::tools;
use crate::ops::Context;

/// What agents and chains have in common.
#[derive(Debug, Serialize)]
pub struct Listing<T> {
    pub name: String,
    pub description: String,
    #[serde(flatten)]
    pub details: T,
    pub scope: Scope,
    /// Absent for a built-in one.
    pub path: Option<PathBuf>,
    /// The files of the same name that it takes precedence over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shadows: Vec<PathBuf>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentDetails {
    /// Null for the CLI's usual tools.
    pub tools: Option<Vec<String>>,
    pub permissions: Permissions,
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub fallback_models: Vec<String>,
    pub thinking: Option<&'static str>,
    pub skills: Vec<String>,
    /// Keys in its file that cohort does not use.
    pub ignored_keys: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ChainDetails {
    pub steps: usize,
    pub inputs: Vec<InputDetails>,
}

#[derive(Debug, Serialize)]
pub struct InputDetails {
    pub name: String,
    pub description: Option<String>,
    /// Null if it is required.
    pub default: Option<String>,
}

fn inputs(chain: &Chain) -> Vec<InputDetails> {
    let describe = |(name, input): (&String, &Option<Input>)| InputDetails {
        name: name.clone(),
        description: match input {
            Some(Input::Described { description, .. }) => description.as_ref().map(|text| text.0.clone()),
            Some(Input::Default(_)) | None => None,
        },
        default: input.as_ref().and_then(Input::default_value),
    };
    chain.inputs.iter().flatten().map(describe).collect()
}

pub struct Definitions<T> {
    pub usable: Vec<Listing<T>>,
    /// The names of the disabled ones.
    pub disabled: Vec<String>,
    /// Each file that could not be read, with its line and a hint.
    pub broken: Vec<String>,
}

pub fn agents(context: &Context) -> Result<Definitions<AgentDetails>> {
    let settings = context.settings()?;
    Ok(collect(context.catalog(context.cwd()?, &settings).agents(), |found, agent| {
        let details = AgentDetails {
            tools: agent.tools.clone(),
            permissions: agent.permissions.unwrap_or(tools::implied(agent.tools.as_deref())),
            runtime: agent
                .runtime
                .clone()
                .or(settings.default_runtime.clone())
                .or(found.home_runtime.map(str::to_owned)),
            model: agent.model.clone(),
            fallback_models: agent.fallback_models.clone(),
            thinking: agent.thinking,
            skills: agent.skills.clone(),
            ignored_keys: agent.ignored.clone(),
        };
        (!agent.disabled).then(|| (agent.description.clone(), details))
    }))
}

pub fn chains(context: &Context) -> Result<Definitions<ChainDetails>> {
    let catalog = context.catalog(context.cwd()?, &context.settings()?);
    let built_in = catalog.built_in_chains().filter_map(|name| catalog.built_in_chain(name));
    Ok(collect(&catalog.chains().iter().cloned().chain(built_in).collect::<Vec<_>>(), |_, chain| {
        Some((
            chain.description.clone().map(|text| text.0).unwrap_or_default(),
            ChainDetails { steps: chain.chain.len(), inputs: inputs(chain) },
        ))
    }))
}

fn collect<D, T>(all: &[Found<D>], describe: impl Fn(&Found<D>, &D) -> Option<(String, T)>) -> Definitions<T> {
    let mut listed = Definitions { usable: Vec::new(), disabled: Vec::new(), broken: Vec::new() };
    let shadowed: Vec<&Found<D>> = all.iter().filter(|found| found.shadowed).collect();
    for found in all {
        match found.definition.as_ref().map(|definition| describe(found, definition)) {
            Err(error) => listed.broken.push(error.to_string()),
            Ok(_) if found.shadowed => {}
            Ok(None) => listed.disabled.push(found.name.clone()),
            Ok(Some((description, details))) => {
                let shadows = shadowed
                    .iter()
                    .filter(|other| other.name.eq_ignore_ascii_case(&found.name))
                    .filter_map(|other| other.path.clone())
                    .collect();
                listed.usable.push(Listing {
                    name: found.name.clone(),
                    description,
                    details,
                    scope: found.scope,
                    path: found.path.clone(),
                    shadows,
                });
            }
        }
    }
    listed
}
