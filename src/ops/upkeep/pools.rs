//! Shows and sets the limits of pools.

use crate::model::error::Result;
use crate::model::pool::{RUNS, check_name};
use crate::ops::Context;
use crate::queue::{Pool, Queue};
use crate::reconcile;

/// Every pool in use, or just the one called `name`.
pub fn show(context: &Context, name: Option<&str>) -> Result<Vec<Pool>> {
    context.check_home()?;
    name.map_or(Ok(()), check_name)?;
    let mut pools = Queue::of(&context.home).pools(&[name.unwrap_or(RUNS)])?;
    pools.retain(|pool| name.is_none_or(|name| pool.name == name));
    Ok(pools)
}

/// The new limit holds at once, and counts the slots already in use. 0 is no limit.
pub fn set(context: &Context, name: &str, limit: u32) -> Result<()> {
    check_name(name)?;
    context.prepare_home()?;
    Queue::of(&context.home).set_limit(&context.home.lock_queue()?, name, limit)?;
    Ok(reconcile::dispatch(&context.home).map(drop)?)
}
