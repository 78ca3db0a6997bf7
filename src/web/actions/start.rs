//! The form that starts a saved chain.

use crate::model::error::{Error, Result};
use crate::model::spec::{Origin, RunSpec, Target, Tasks};
use crate::ops::query::definitions::{self, ChainDetails, Listing};
use crate::ops::{Context, submit};
use crate::web::forms::{self, Form};
use crate::web::pages::start::context_in;
use crate::web::site::{Call, Site};

fn chain(context: &Context, call: &Call) -> Result<Listing<ChainDetails>> {
    let name = call.get("chain").unwrap_or_default();
    let found = definitions::chains(context)?.usable.into_iter().find(|chain| chain.name == name);
    found.ok_or(Error::new(format!("there is no saved chain `{name}` in {}", context.cwd()?.display())))
}

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(vec![forms::start::form(&chain(&context_in(site, call)?, call)?, "")])
}

pub fn act(site: &Site, call: &Call) -> Result<String> {
    let context = context_in(site, call)?;
    let chain = chain(&context, call)?;
    let mut options = forms::start::options(call)?;
    // A blank field empties an input's default, but gives no value to one that needs it.
    let has_default = |name: &str| chain.details.inputs.iter().any(|it| it.name == name && it.default.is_some());
    options.defaults.inputs.retain(|name, value| has_default(name) || !value.trim().is_empty());
    let target = Target::Named(chain.path.map_or(chain.name, |path| path.to_string_lossy().into_owned()));
    // No state tells that this form has been sent, and the server's memory of it ends with a restart.
    options.key = options.key.or(call.get("form-key").map(|key| format!("form-{key}")));
    let tasks = Tasks::Text(call.text("text").unwrap_or_default());
    let started = submit::submit_one(&context, RunSpec { target, tasks, options, origin: Origin::User })?;
    Ok(format!("/runs/{}", started.run.id()))
}
