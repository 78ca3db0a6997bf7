//! The variables that a schedule keeps, so that a firing uses the account, the provider and the network that `add` had.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::error::{Error, Result};
use crate::model::plan::Plan;
use crate::model::secret_names::fits_any;
use crate::model::secret_values::may_be_secret;

use crate::ops::Context;
use crate::runtime;
use crate::runtime::providers::variables_of_cloud;

/// What is kept without being named, in either letter case. A `*` stands for the rest of a name.
const KEPT: &str = "PATH HOME LANG LANGUAGE LC_* \
    XDG_CONFIG_* XDG_DATA_* XDG_STATE_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA \
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO GIT_SSL_CAPATH \
    CLAUDE_* CODEX_* PI_* OPENCODE_* GEMINI_* \
    ANTHROPIC_* OPENAI_* AZURE_OPENAI_* AZURE_RESOURCE_NAME AZURE_CONFIG_DIR AZURE_TENANT_ID AZURE_CLIENT_ID \
    AWS_* GOOGLE_* GCLOUD_PROJECT CLOUDSDK_* CLOUD_ML_REGION VERTEX_* CLOUDFLARE_ACCOUNT_ID CLOUDFLARE_GATEWAY_ID \
    KIMI_* OPENROUTER_* DEEPSEEK_* GROQ_* XAI_* MISTRAL_* OLLAMA_HOST CODE_ASSIST_ENDPOINT GH_HOST GH_CONFIG_DIR \
    BEADS_* BD_*";

/// What is always kept, and the `named` variables. A key is stored only if it is named.
pub fn stored(context: &Context, named: &[String]) -> Result<BTreeMap<String, String>> {
    let is_wanted = |name: &str, value: &str| is_kept(name, value) || named.iter().any(|it| it == name);
    let stored: BTreeMap<String, String> = variables(context)
        .filter(|(name, value)| is_wanted(name, value))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    match named.iter().find(|name| !stored.contains_key(*name)) {
        // What follows the name may be a secret.
        Some(given) => Err(Error::new(match given.split_once('=') {
            Some((name, _)) => format!("--env takes the name {name} alone"),
            None => format!("the variable {given} is not set"),
        })
        .hint("export it first: its value is taken from the environment")),
        None => Ok(stored),
    }
}

/// Without a key that it has now, a step would use another account, or fail when nobody is there.
pub fn refuse_lost_keys(context: &Context, stored: &BTreeMap<String, String>, plan: &Plan) -> Result<()> {
    let tasks = plan.workflow.tasks();
    let reviewers = tasks.iter().filter_map(|task| task.options.review.as_deref());
    let mut wanted = BTreeSet::new();
    for task in tasks.iter().copied().chain(reviewers) {
        wanted.extend(task.options.sandbox.iter().flat_map(|sandbox| sandbox.env.clone()));
        let Some((call, runtime)) = task.agent().and_then(|call| Some((call, plan.runtimes.get(&call.runtime)?)))
        else {
            continue;
        };
        let provided = runtime::provided(runtime, call, None, &context.environ);
        let of_clouds = provided.clouds.into_iter().flat_map(|cloud| variables_of_cloud(cloud).split_whitespace());
        wanted.extend(provided.variables.into_iter().chain(of_clouds.map(str::to_owned)));
    }
    let is_set = |name: &str| context.variable(name).is_some_and(|value| !value.is_empty());
    let is_lost = |name: &&str| is_set(name) && !stored.contains_key(*name) && !runtime::is_session_variable(name);
    let lost: Vec<&str> = wanted.iter().map(String::as_str).filter(is_lost).collect();
    if lost.is_empty() {
        return Ok(());
    }
    let each = |flag: &str| lost.iter().map(|name| format!("{flag} {name}")).collect::<Vec<_>>().join(" ");
    let names = lost.join(", ");
    Err(Error::new(format!("its steps may use {names}, which a firing would not have")).hint(format!(
        "store what it needs with `{}`, or put `env {}` before this command to do without",
        each("--env"),
        each("-u")
    )))
}

fn variables(context: &Context) -> impl Iterator<Item = (&str, &str)> {
    context.environ.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
}

fn is_kept(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    // These name a file, and may do so by a relative path.
    let is_file = fits_any("GOOGLE_APPLICATION_CREDENTIALS CLAUDE_CODE_CLIENT_KEY", &name) && !value.contains("-----");
    let is_key = may_be_secret(&name, value) && !is_file;
    fits_any(KEPT, &name) && !is_key && !runtime::is_session_variable(&name)
}
