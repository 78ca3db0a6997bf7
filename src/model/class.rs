//! Why a model's provider or GitHub has failed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of a failure whose reason is `provider` or `forge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    RateLimit,
    // The account is out of money. A doc comment here would change the shape of the published schema.
    Billing,
    Authentication,
    UnavailableModel,
    ServerError,
    ContextOverflow,
    CutOff,
    NotInstalled,
    TooOld,
    Other,
}
