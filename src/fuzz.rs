//! How long the property tests of parsers run.

use proptest::test_runner::{Config, RngSeed};

/// Quick and the same each time, unless `FUZZ_CASES` or `FUZZ_SEED` is set.
pub fn config() -> Config {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().expect("a number"));
    Config {
        cases: setting("FUZZ_CASES", 1500),
        rng_seed: RngSeed::Fixed(setting("FUZZ_SEED", 1).into()),
        failure_persistence: None,
        ..Config::default()
    }
}
