//! The fields for the variables that a run was submitted with, and that the server lacks.

use super::form::{Field, Kind, field};
use crate::model::plan::Plan;
use crate::model::secret_names::is_secret_name;
use crate::model::variables::{Lacking, Variables};
use crate::ops::Context;
use crate::web::site::Call;

const PREFIX: &str = "variable-";
/// How many of them the form names before it is unfolded.
const NAMED: usize = 12;

pub fn fields<'a>(context: &Context, plans: impl IntoIterator<Item = &'a Plan>) -> Vec<Field> {
    let own = Variables::of(&context.environ_for_run());
    let mut lacking: Vec<Lacking> = plans.into_iter().flat_map(|plan| plan.variables.lacking_in(&own)).collect();
    lacking.sort_by(|a, b| a.name.cmp(&b.name));
    lacking.dedup();
    let field = |Lacking { name, differs }| {
        let label = format!("{name}, or else {}", if differs { "the server's other value" } else { "it is not set" });
        field(if is_secret_name(&name) { Kind::Secret } else { Kind::Line }, &format!("{PREFIX}{name}"), &label)
    };
    lacking.into_iter().map(field).collect()
}

pub fn names(fields: &[Field]) -> String {
    let named: Vec<&str> = fields.iter().take(NAMED).map(|field| field.name.trim_start_matches(PREFIX)).collect();
    match fields.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `context` with those that were filled in.
pub fn added_to(context: &Context, call: &Call) -> Context {
    let given = call.fields.iter().filter(|(_, value)| !value.is_empty());
    let given = given.filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?.into(), value.into())));
    let mut context = context.clone();
    context.environ.extend(given);
    context
}
