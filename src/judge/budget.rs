//! Whether a run, or one above it, has spent past a cap.

use crate::model::id::RunId;
use crate::model::outcome::{Cap, Fault};
use crate::model::usage::{Budget, Usage};

/// The fault of `run`, if `spent` breaks the caps of `owner`, which is that run or one above it.
pub fn breach(budget: Budget, spent: Usage, owner: &RunId, run: &RunId) -> Option<Fault> {
    let whose = if owner == run { String::new() } else { format!(" of the run {owner} above it") };
    match (budget.max_cost, budget.max_tokens) {
        (Some(cap), _) if spent.known_cost > cap => {
            Some(Fault::past_cap(Cap::Cost, format!("${} spent, past the cap of ${cap}{whose}", spent.known_cost)))
        }
        (_, Some(cap)) if spent.tokens.total > cap => Some(Fault::past_cap(
            Cap::Tokens,
            format!("{} tokens used, past the cap of {cap}{whose}", spent.tokens.total),
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::Tokens;

    #[test]
    fn table() {
        let [run, above]: [RunId; 2] = ["run", "top"].map(|id| id.parse().unwrap());
        let table = [
            (None, None, Some(9.0), &run, None),
            (Some(1.0), None, Some(1.0), &run, None),
            (Some(1.0), Some(10), Some(1.5), &run, Some("$1.5 spent, past the cap of $1")),
            (Some(1.0), None, None, &run, None),
            (None, Some(120), None, &run, None),
            (Some(1.0), Some(119), None, &above, Some("120 tokens used, past the cap of 119 of the run top above it")),
        ];
        for (max_cost, max_tokens, cost, owner, expected) in table {
            let fault =
                breach(Budget { max_cost, max_tokens }, Usage::new(Tokens::new(100, 20, 0, 0), cost), owner, &run);
            assert_eq!(fault.map(|fault| fault.error).as_deref(), expected);
        }
    }
}
