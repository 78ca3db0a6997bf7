//! `ID... | --batch [ID]`, for the commands that can act on a whole batch.

use clap::Args;

use crate::model::batch::BatchRecord;
use crate::model::error::Result;
use crate::ops::Context;
use crate::ops::query::batch;
use crate::store::RunDir;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// All the work that was submitted together with this run, or with the last one
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last")]
    pub batch: Option<String>,
}

impl Selection {
    pub fn batch(&self, context: &Context) -> Result<Option<BatchRecord>> {
        self.batch.as_ref().map(|id| batch::find(context, id)).transpose()
    }

    /// The runs that are named one by one.
    pub fn runs(&self, context: &Context) -> Result<Vec<RunDir>> {
        self.ids.iter().map(|id| context.find(id)).collect()
    }
}
