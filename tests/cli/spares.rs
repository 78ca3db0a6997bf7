//! A large tree's files serve the next run, and nothing of one run shows in the next.

use serde_json::json;

use crate::support::*;

/// Everything about every entry but its times and its inode, and what git makes of them.
const LOOK: &str = r"find . -path ./.git -prune -o -printf '%p %y %m %n %l\n' | sort; find . -type f ! -name .git | sort | xargs cksum
    git status --short --ignored; git ls-files -v | cut -c 1 | uniq";

pub fn large(world: &World) {
    world.sh("for dir in a b c d e; do mkdir $dir; seq 200 | while read n; do echo $dir > $dir/$n; done; done; ln -s a/1 link").ok();
    world.repository(&[(".gitignore", "ignored*\n")]);
    world.sh("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; mkdir module; git commit -qm module").ok();
}

fn run(world: &World, script: &str) -> String {
    let id = world.chain(&json!([{"run": script}]).to_string(), "--worktree");
    let output = world.wait(&id, 0)["output"].as_str().unwrap().to_owned();
    world.until_quiet();
    output
}

fn spares(world: &World) -> String {
    world.sh("ls $COHORT_HOME/spares | wc -l").ok()
}

#[test]
#[cfg_attr(any(feature = "portable", target_os = "macos"), ignore = "this build keeps no spare trees")]
fn nothing_of_one_run_shows_in_the_next() {
    let world = World::new();
    large(&world);
    world.sh("git config core.trustCtime false; git config core.checkStat minimal").ok();
    let identity = "stat -c '%i %z' e/1";
    let (fresh, file) = (run(&world, LOOK), run(&world, identity));
    let doings = [
        "echo x > a/1; rm a/2; touch new; mkdir -p empty/inside; git add -A; git commit -qm mine",
        "echo secret > ignored; mkdir ignored-too; cd ignored-too; git init -q; mkfifo ../a/ignored-pipe",
        "cp -p a/3 ../was; echo z > a/3; touch -r ../was a/3; rm ../was; git update-index --refresh; true",
        "chmod 600 a/4; chmod 700 b; ln a/5 $WORLD/other-name; mkdir -p c/.git/x",
        "mv c swap; mv d c; mv swap d",
        "rm -r a link; ln -s $WORLD/home a; mkdir link",
        "git update-index --assume-unchanged b/1; git update-index --skip-worktree b/2; rm b/1 b/2",
    ];
    for script in doings {
        run(&world, script);
        assert_eq!(spares(&world), "1", "{script}");
        assert!(run(&world, LOOK) == fresh, "{script}");
    }
    assert_eq!(run(&world, identity), file);
    assert_eq!(world.sh("git worktree list | wc -l; ls ~").ok(), "1");
}

#[test]
#[cfg_attr(any(feature = "portable", target_os = "macos"), ignore = "this build keeps no spare trees")]
fn a_spare_has_no_file_by_whose_time_uv_would_reuse_a_build() {
    let world = World::new();
    world.write("package/pyproject.toml", "");
    large(&world);
    let times = || run(&world, "stat -c %z e/1 package/pyproject.toml");
    let (first, second) = (times(), times());
    assert_eq!(first.lines().zip(second.lines()).map(|(old, new)| old == new).collect::<Vec<_>>(), [true, false]);
}

#[test]
#[cfg_attr(any(feature = "portable", target_os = "macos"), ignore = "this build keeps no spare trees")]
fn a_spare_becomes_what_a_checkout_would_write_or_is_not_used() {
    let world = World::new();
    large(&world);
    run(&world, "true");
    let changes = [
        "git mv a f; echo new > b/1; git commit -qam next; echo mine > c/1; touch untracked",
        "echo 'b/* text eol=crlf' > .gitattributes",
        "git config core.autocrlf true",
    ];
    for change in changes {
        world.sh(change).ok();
        let reused = run(&world, LOOK);
        assert_has(world.cohort("gc").stderr, &["1 spare worktree", "freed"]);
        assert!(reused == run(&world, LOOK), "{change}");
    }
    // As a power cut would, which changes no time.
    let other_boot =
        "cd $COHORT_HOME/spares/*; sed -i s/$(cat /proc/sys/kernel/random/boot_id)/earlier/ .git/origin; touch stray";
    world.sh(other_boot).ok();
    assert_eq!(run(&world, "echo stra*"), "stra*\n");
    world.cohort("gc").ok();
    world.wait(&world.chain("[{run: 'true', keepProcesses: true}]", "--worktree"), 0);
    assert_eq!(spares(&world), "0");
}

#[test]
#[cfg_attr(any(feature = "portable", target_os = "macos"), ignore = "this build keeps no spare trees")]
fn neither_a_process_nor_what_a_filter_wrote_goes_on_into_the_next_run() {
    let mut world = World::new();
    large(&world);
    world.sh("git config filter.who.smudge 'cat; echo $WHO'; git config filter.who.clean 'head -n 1'; echo 'a/1 filter=who' > .gitattributes").ok();
    for who in ["first", "second"] {
        world.set("WHO", who);
        assert_eq!((run(&world, "tail -n 1 a/1"), spares(&world)), (format!("{who}\n"), "1".into()));
    }
    let parent = world.chain(
        "[{run: 'cohort run -- gate child; until test -e $WORLD/child.reached; do sleep 0.01; done'}]",
        "--worktree",
    );
    world.wait(&parent, 0);
    assert_eq!(spares(&world), "0");
    world.open("child");
}
