use serde_json::json;

use crate::support::*;

const CHAIN: &str = "[{agent: mine}, {run: gate a}, {agent: mine, task: again, fallbackModels: other}]";

/// A runtime laid out as npm does it: a link, to a stub, run by an interpreter found through `env`.
fn installed(settings: &str) -> (World, String) {
    let world = World::new();
    world.settings(&format!("{settings}\n[runtimes.mine]\ncommand = ['mine']"));
    let install = r#"cp /bin/sh ../bin/interpreter
        for v in 1 2; do
            dir=$PWD/v$v/node_modules/@scope/mine; mkdir -p $dir
            printf '#!/usr/bin/env interpreter\necho v%s\n' $v > $dir/cli; chmod +x $dir/cli
            echo "{\"version\": \"$v.0.0\"}" > $dir/package.json
        done
        ln -s $PWD/v1/node_modules/@scope/mine/cli ../bin/mine"#;
    world.sh(install).ok();
    let id = world.chain(CHAIN, "task");
    world.until_reached("a");
    (world, id)
}

#[test]
fn a_repointed_link_changes_nothing() {
    let (world, id) = installed("");
    world.sh("ln -sf $PWD/v2/node_modules/@scope/mine/cli ../bin/mine").ok();
    world.open("a");
    let result = world.wait(&id, 0);
    let pin = &result["runtimes"]["mine"];
    assert_eq!((&result["output"], &pin["version"]), (&json!("v1\n"), &json!("1.0.0")));
    for file in [pin, &pin["interpreter"], &pin["package"]] {
        assert_eq!(file["sha256"], world.sh(&format!("sha256sum {}", file["path"])).ok()[..64]);
    }
}

#[test]
fn a_changed_or_deleted_file_pauses_until_it_is_pinned_again() {
    let package = "v1/node_modules/@scope/mine";
    let changes = [
        (format!("echo 'echo more' >> {package}/cli"), "cli has changed", "v1\nmore\n"),
        (format!("echo '{{\"version\": \"1.1.0\"}}' > {package}/package.json"), "package.json has changed", "v1\n"),
        (
            "rm ../bin/interpreter; cp /bin/bash ../bin/interpreter; echo >> ../bin/interpreter".into(),
            "interpreter has changed",
            "v1\n",
        ),
        ("rm -r v1; ln -sf $PWD/v2/node_modules/@scope/mine/cli ../bin/mine".into(), "was deleted", "v2\n"),
    ];
    for (change, complaint, output) in changes {
        let (world, id) = installed("");
        world.sh(&change).ok();
        world.open("a");
        let paused = world.wait(&id, 3);
        assert_eq!((&paused["reason"], each(&paused, "attempts")), (&json!("runtime_changed"), json!([1, 1, 0])));
        assert_has(world.cohort(&format!("status {id}")).ok(), &[complaint, "--repin"]);
        world.until_quiet();

        world.cohort(&format!("resume {id}")).ok();
        world.wait(&id, 3);
        world.cohort(&format!("resume {id} --repin")).ok();
        let result = world.wait(&id, 0);
        assert_eq!((&result["output"], each(&result, "attempts")), (&json!(output), json!([1, 1, 1])));
    }
}

#[test]
fn the_settings_can_repin_unattended() {
    let (world, id) = installed("autoRepin = true");
    world.sh("echo 'echo more' >> v1/node_modules/@scope/mine/cli").ok();
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "v1\nmore\n");
}

#[test]
fn a_command_keeps_the_name_it_was_found_by() {
    let world = World::new();
    world.sh("ln -s /bin/sh ../bin/alias-of-sh").ok();
    assert_eq!(world.run("-w -- alias-of-sh -c 'echo $0'"), world.path("bin/alias-of-sh").to_str().unwrap());
}

#[test]
fn a_nested_run_inherits_its_parents_pin() {
    let world = World::new();
    world.settings("[runtimes.mine]\ncommand = ['mine']");
    world.program("mine", "#!/bin/sh\necho pinned\n");
    world.sh("mkdir other; printf '#!/bin/sh\necho other\n' > other/mine; chmod +x other/mine").ok();
    let id = world.chain("[{agent: mine}, {run: 'PATH=$PWD/other:$PATH cohort run -w mine task'}]", "task");
    assert_eq!(world.wait(&id, 0)["output"], "pinned\n");
}

#[test]
fn a_remembered_digest_does_not_outlive_a_change_that_keeps_the_size_and_the_date() {
    let world = World::new();
    world.run("-w -- /bin/sh -c true");
    for version in ["1", "2"] {
        world.program("mine", &format!("#!/bin/sh\n#{}\n", version.repeat(10_000)));
        let sum = &world.sh("touch -d 2020-01-01 ../bin/mine; sha256sum ../bin/mine").ok()[..64];
        // A digest is remembered only once its file has been left alone for a while.
        until("the digest is remembered", || {
            assert_eq!(world.cohort("run --dry-run --json -- mine").json()["runtimes"]["mine"]["sha256"], sum);
            world.sh("cat \"$COHORT_HOME\"/cache/*; true").ok().contains(sum)
        });
    }
}
