//! What `doctor` says of the file and of each setting.

use super::*;

#[test]
fn it_shows_each_setting_with_its_source_and_no_secret() {
    let mut world = project("\nverify = 'make test'\nruntime = 'live'");
    world.set("API_KEY", "secret-one");
    world.settings(
        "runtime = 'mine'\nnotify = 'post secret-two'\ndaily_max_cost = 5\n[worktree]\nsetup = 'get secret-one'\n\
         [runtimes.mine]\ncommand = ['cat', 'secret-three']\nenv.A = 'secret-four'",
    );
    let shown = world.cohort("doctor").ok();
    let checks = world.cohort("doctor --json").code(0).json();
    assert!(!format!("{shown}{checks}").contains("secret-"), "{shown}");
    let at = |file: &str, line: u32| format!("{}:{line}", world.path(file).display());
    let expected = [
        ("verify", "make test", at("project/.cohort/config.toml", 2)),
        ("runtime", "live", at("project/.cohort/config.toml", 3)),
        ("setup", "get [hidden]", at("home/config.toml", 5)),
        ("dailyMaxCost", "5", at("home/config.toml", 3)),
        ("runtimes.mine.env.A", "[hidden]", at("home/config.toml", 8)),
        ("parallelChecks", "1", "default".into()),
        ("worktree", "false", "default".into()),
    ];
    for (key, value, source) in expected {
        let found: Vec<&Value> = checks.as_array().unwrap().iter().filter(|check| check["key"] == key).collect();
        assert_eq!(found.len(), 1, "{key}");
        assert_eq!(found[0]["source"], source);
        let row = shown.lines().find(|line| line.contains(&format!("setting {key} "))).unwrap();
        assert!(row.ends_with(&format!(" {value}  ({source})")), "{row}");
    }
}

#[test]
fn a_file_that_would_refuse_every_run_is_an_error() {
    let world = project("");
    world.write(".cohort/chains/one.chain.yaml", "[{run: 'true'}]");
    assert_has(world.cohort("doctor").ok(), &["config.toml, trusted"]);
    world.write(FILE, "retries = 1");
    assert_has(world.cohort("doctor").code(1).stdout, &["has changed since", "`cohort trust`", "setting retries"]);
    world.write(FILE, "retris = 1");
    assert_eq!(world.cohort("doctor").code(1).stdout.matches("config.toml:1: there is no key").count(), 1);
}
