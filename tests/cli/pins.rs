use serde_json::{Value, json};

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

const TWO_TURNS: &str = "[{agent: pi}, {run: gate a}, {agent: pi, task: again}]";

/// Answers as pi does, with the word in `$1`.
const ANSWER: &str = r#"#!/bin/sh
echo '{"type":"message_end","message":{"role":"assistant","content":"'$1'","stopReason":"stop"}}'
echo '{"type":"agent_settled"}'
"#;

/// `install-pi VERSION LAYOUT [PREFIX]` replaces a package as npm does. Its answer comes from a dependency of a
/// dependency, which it looks for as Node would.
const INSTALL: &str = r#"#!/bin/sh
set -e
modules=${3:-$WORLD/npm}/node_modules; rm -rf $modules
case $2 in
    nested) pi=$modules/pi; words=$pi/node_modules/@x/words ;;
    hoisted) pi=$modules/pi; words=$modules/@x/words ;;
    linked) pi=$modules/.pnpm/pi/node_modules/pi; words=$modules/.pnpm/words/node_modules/@x/words ;;
esac
middle=${words%/@x/words}/middle
mkdir -p $pi $words $middle $modules/unrelated
[ $2 != linked ] || ln -s $middle $pi/../middle
echo '{"version": "0.'$1'.0", "dependencies": {"middle": "*"}, "optionalDependencies": {"absent": "*"}}' > $pi/package.json
echo '{"dependencies": {"@x/words": "*"}}' > $middle/package.json
echo v$1 > $words/word
cat > $pi/cli <<'END'
#!/bin/sh
resolve() { dir=$1; until [ -d $dir/node_modules/$2 ]; do [ -n "$dir" ] || exit 1; dir=${dir%/*}; done; realpath $dir/node_modules/$2; }
middle=$(resolve $(dirname $(realpath $0)) middle) && words=$(resolve $middle @x/words) && answer $(cat $words/word)
END
chmod +x $pi/cli; ln -sf $pi/cli $WORLD/bin/pi
"#;

pub fn add_installer(world: &World) {
    world.program("answer", ANSWER);
    world.program("install-pi", INSTALL);
}

/// A run that is between two turns of the pi that `install` sets up.
fn between_turns(settings: &str, install: &str) -> (World, String) {
    let world = World::new();
    add_installer(&world);
    world.settings(settings);
    world.sh(install).ok();
    let id = world.chain(TWO_TURNS, "task");
    world.until_reached("a");
    (world, id)
}

fn go_on(world: &World, id: &str, change: &str, code: i32) -> Value {
    world.sh(change).ok();
    world.open("a");
    world.wait(id, code)
}

fn copies(world: &World) -> usize {
    world.sh("ls -d $COHORT_HOME/kept/*/").stdout.lines().count()
}

#[test]
fn an_updated_package_runs_from_its_kept_copy_however_it_was_laid_out() {
    for layout in ["nested", "hoisted", "linked"] {
        let (world, id) = between_turns("", &format!("install-pi 1 {layout}"));
        let result = go_on(&world, &id, &format!("install-pi 2 {layout}"), 0);
        assert_eq!([&result["output"], &result["runtimes"]["pi"]["version"]], ["v1", "0.1.0"], "{layout}");
        assert_has(world.cohort(&format!("status {id}")).ok(), &["pi was updated or removed", "kept copy"]);
        assert_has(world.sh(&format!("cat $COHORT_HOME/runs/{id}/events.jsonl")).ok(), &["runtime.kept"]);
        assert_eq!(world.sh("find $COHORT_HOME/kept -name unrelated -o -type d -perm /077").ok(), "");
        assert_eq!(world.run("-w pi task"), "v2");
    }
}

#[test]
fn a_deleted_binary_runs_from_its_kept_copy() {
    let settings = "[runtimes.pi]\ncommand = ['native', '-c', 'answer native']\nlive = false";
    let (world, id) = between_turns(settings, "cp /bin/bash ../bin/native");
    let command = world.run(&format!("--after {id} -- native -c true"));
    assert_eq!(go_on(&world, &id, "rm ../bin/native", 0)["output"], "native");

    // The same file as a plain command is the user's own, and has no use of the copy.
    assert_eq!(world.wait(&command, 3)["reason"], "runtime_changed");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_package_on_another_filesystem_is_copied_and_so_outlasts_an_overwrite() {
    let other = tempfile::tempdir_in("/dev/shm").unwrap();
    let prefix = other.path().display();
    let (world, id) = between_turns("", &format!("install-pi 1 nested {prefix}"));
    let overwrite = format!("echo 'answer more' >> {prefix}/node_modules/pi/cli");
    assert_eq!(go_on(&world, &id, &overwrite, 0)["output"], "v1");
}

#[test]
fn a_copy_that_an_overwrite_has_reached_is_not_run_and_is_made_anew() {
    for file in ["cli", "node_modules/@x/words/word"] {
        let (world, id) = between_turns("", "install-pi 1 nested");
        let change = format!("echo '#' >> ../npm/node_modules/pi/{file}; install-pi 2 nested");
        assert_eq!(go_on(&world, &id, &change, 3)["reason"], "runtime_changed");

        assert_eq!(world.sh("install-pi 1 nested; cohort run -w pi task; install-pi 2 nested").ok(), "v1");
        world.cohort(&format!("resume {id}")).ok();
        assert_eq!(world.wait(&id, 0)["output"], "v1");
    }
}

#[test]
fn a_copy_that_does_not_start_is_not_used() {
    let needs_more = "install-pi 1 hoisted; sed -i s/middle/other/ ../npm/node_modules/pi/package.json";
    let (world, id) = between_turns("", needs_more);
    assert_eq!(go_on(&world, &id, "install-pi 2 hoisted", 3)["reason"], "runtime_changed");
}

#[test]
fn a_submit_that_can_keep_nothing_says_so_and_runs() {
    let world = World::new();
    add_installer(&world);
    world.sh("install-pi 1 nested; cohort run -qw -- true; touch $COHORT_HOME/kept").ok();
    let output = world.cohort("run -w pi task");
    assert_has(&output.stderr, &["no copy of pi could be kept"]);
    assert_eq!(output.ok(), "v1");
}

#[test]
fn repinning_follows_an_update_and_keeps_the_new_version() {
    let (world, id) = between_turns("autoRepin = true", "install-pi 1 nested");
    assert_eq!(go_on(&world, &id, "install-pi 2 nested", 0)["output"], "v2");

    world.settings("");
    let id = world.chain("[{approve: go}, {agent: pi}, {approve: go}, {approve: go}, {agent: pi}]", "task");
    world.wait(&id, 3);
    world.sh(&format!("install-pi 3 nested; cohort approve {id}")).ok();
    assert_eq!(world.wait(&id, 3)["results"][1]["output"], "v2");
    world.cohort(&format!("resume {id} --repin")).ok();
    assert!(world.wait(&id, 3)["runtimes"]["pi"]["kept"].is_null());
    world.sh(&format!("install-pi 4 nested; cohort approve {id}; cohort wait {id}; cohort approve {id}")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "v3");
}

#[test]
fn a_step_in_a_worktree_runs_the_kept_copy_too() {
    let world = World::new();
    add_installer(&world);
    world.repository(&[(".gitignore", "node_modules\n")]);
    world.sh("install-pi 1 hoisted $PWD").ok();
    let id = world.chain(TWO_TURNS, "task --worktree");
    world.until_reached("a");
    assert_eq!(go_on(&world, &id, "install-pi 2 hoisted $PWD", 0)["output"], "v1");
}

#[test]
fn runs_share_a_copy_which_goes_with_the_last_of_them() {
    let (world, first) = between_turns("", "install-pi 1 nested");
    world.sh("cohort run -w pi task; install-pi 2 nested; cohort run -w pi task").ok();
    assert_eq!(copies(&world), 2);
    assert_eq!(world.cohort("gc").stderr, "there is nothing to remove\n");
    until("the other runs can go", || {
        world.cohort("gc --older-than 0 --dry-run").stderr.contains("would remove 1 kept copy")
    });
    assert_eq!(copies(&world), 2);
    assert_has(world.cohort("gc --older-than 0").stderr, &["removed 1 kept copy"]);
    assert_eq!(go_on(&world, &first, "true", 0)["output"], "v1");
    world.until_quiet();
    world.cohort("gc").ok();
    assert_eq!(copies(&world), 1);
    world.cohort("gc --older-than 0").ok();
    assert_eq!(copies(&world), 0);
}

/// Two versions of pi, of which the file `chosen` names one.
const VERSIONS: &str = r#"for v in 1 2; do
    mkdir -p ../v$v; printf '#!/bin/sh\n[ "$1" != --version ] && answer v%s || echo 0.%s.0\n' $v $v > ../v$v/pi
    chmod +x ../v$v/pi
done; echo v1 > ../chosen"#;

/// A version manager, which is also its own shim when it goes by another name.
const MANAGER: &str = r#"#!/bin/sh
chosen=$WORLD/$(cat $WORLD/chosen)
case $1 in which) echo $chosen/$2 ;; exec) shift 2; $chosen/pi "$@" ;; *) $chosen/pi "$@" ;; esac
"#;

#[test]
fn a_switch_behind_a_shim_or_a_wrapper_pauses_until_it_is_pinned_again() {
    let script = |body: &str| format!("printf '#!/bin/sh\n%s\n' '{body}' > pi; chmod +x pi");
    let shims = [
        ("cp manager mise; ln -s mise pi".to_owned(), "v2/pi"),
        ("cp manager volta; cp manager volta-shim; ln -s volta-shim pi".to_owned(), "v2/pi"),
        (format!("cp manager asdf; {}", script("# asdf-plugin: pi 1\nexec asdf exec \"pi\" \"$@\"")), "v2/pi"),
        (script(r#"exec $WORLD/$(cat $WORLD/chosen)/pi "$@""#), "version 0.2.0"),
        (script(r#"$WORLD/$(cat $WORLD/chosen)/pi "$@""#), "version 0.2.0"),
    ];
    for (shim, now) in shims {
        let world = World::new();
        add_installer(&world);
        world.program("manager", MANAGER);
        world.sh(&format!("{VERSIONS}; cd ../bin; {shim}")).ok();
        let id = world.chain(TWO_TURNS, "task");
        world.until_reached("a");
        let paused = go_on(&world, &id, "echo v2 > ../chosen", 3);
        assert_eq!([&paused["reason"], &paused["results"][0]["output"]], ["runtime_changed", "v1"], "{shim}");
        assert_has(paused["error"].as_str().unwrap(), &["bin/pi now starts", now]);
        world.cohort(&format!("resume {id} --repin")).ok();
        assert_eq!(world.wait(&id, 0)["output"], "v2");
    }
}

#[test]
fn a_wrapper_is_pinned_again_in_the_environment_of_its_steps() {
    let wrapper = r#"printf '#!/bin/sh\nexec $WORLD/${PICK:-$(cat $WORLD/chosen)}/pi "$@"\n' > ../bin/pi"#;
    let (world, id) = between_turns("", &format!("{VERSIONS}; {wrapper}; chmod +x ../bin/pi"));
    go_on(&world, &id, "echo v2 > ../chosen", 3);
    world.sh(&format!("PICK=v1 cohort resume {id} --repin")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "v2");
}

#[test]
fn a_script_that_reads_its_own_arguments_is_never_asked_for_a_version() {
    let world = World::new();
    add_installer(&world);
    world.program("pi", "#!/bin/sh\nmark \"$@\"\nanswer mine\n");
    assert_eq!(world.run("-w pi task"), "mine");
    assert_eq!(world.marks().len(), 1);
}
