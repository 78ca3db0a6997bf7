//! JSON whose text does not depend on the order in which its keys were written.

use serde_json::Value;

/// With its keys sorted. Digests that are stored are of this.
pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}
