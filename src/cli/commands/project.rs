//! The commands for a project's file.

use crate::cli::args::Format;
use crate::cli::output::Output;
use crate::model::error::Result;
use crate::ops::Context;
use crate::ops::project::trust;
use crate::ui;

pub fn trust(context: &Context, revoke: bool, format: Format, out: &mut Output) -> Result<()> {
    let report = if revoke { trust::revoke(context)? } else { trust::give(context)? };
    out.report(format, &report, ui::project::trust)
}
