//! A project and its worktrees on a filesystem that ignores case, and reached through a link as `/tmp` is on macOS.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::process::{Child, Command};

use serde_json::Value;

use crate::support::*;

struct Mounted {
    world: World,
    server: Child,
}

impl Mounted {
    fn with(files: &[(&str, &str)]) -> Mounted {
        let mut world = World::new();
        for folder in ["store/project", "store/trees", "mount", "private/state"] {
            fs::create_dir_all(world.path(folder)).unwrap();
        }
        let program = format!("{}/tests/kit/ignore-case", env!("CARGO_MANIFEST_DIR"));
        let server = Command::new(program).args([world.path("store"), world.path("mount")]).spawn().unwrap();
        fs::remove_dir(world.path("project")).unwrap();
        symlink("mount/project", world.path("project")).unwrap();
        symlink(world.path("mount/trees"), world.path("private/state/trees")).unwrap();
        symlink("private", world.path("linked")).unwrap();
        world.set("COHORT_HOME", world.path("linked/state").display());
        let mounted = Mounted { world, server };
        until("it is mounted", || mounted.path("mount/PROJECT").exists());
        mounted.repository(files);
        assert_eq!(mounted.sh("git config core.ignorecase").ok(), "true");
        mounted
    }

    /// Returns the id of a complete run of `script` in a worktree.
    #[track_caller]
    fn work_on(&self, script: &str, flags: &str) -> String {
        let id = self.run(&format!("--worktree {flags} -- sh -c '{script}'"));
        self.wait(&id, 0);
        id
    }

    fn work(&self, id: &str) -> Value {
        self.cohort(&format!("status {id} --json")).json()["work"].take()
    }

    fn files_on_main(&self) -> String {
        self.sh("git ls-tree -r --name-only main | xargs").ok()
    }

    fn files_on_disk(&self) -> String {
        self.sh("find * -type f | LC_ALL=C sort | xargs").ok()
    }
}

impl Deref for Mounted {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path("mount")).status();
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_rename_of_only_the_case_is_saved_and_lands_and_reaches_the_checkout() {
    let renames = [
        "mv util.py x; mv x Util.py; mv lib x; mv x Lib; echo new > Lib/c",
        "git mv util.py Util.py; mv lib x; mv x Lib; echo new > Lib/c",
    ];
    for (script, is_renamed_by_hand) in renames.into_iter().zip([false, true]) {
        let world = Mounted::with(&[("util.py", "1\n"), ("lib/a", "a\n"), ("lib/deep/b", "b\n")]);
        let id = world.work_on(script, "--verify 'ls | grep -x Util.py'");
        let renamed = "Lib/a Lib/c Lib/deep/b Util.py";
        if is_renamed_by_hand {
            world.sh(renames[0]).ok();
            assert_has(world.cohort(&format!("apply {id}")).ok(), &["already applied"]);
        } else {
            world.cohort(&format!("apply {id}")).refused(&["lib/a to Lib/a", "git would not notice"]);
        }
        world.cohort(&format!("land --wait {id}")).ok();
        assert_eq!([world.files_on_disk(), world.files_on_main()], [renamed; 2]);
        assert_eq!(world.sh("git status -s").ok(), "");
    }
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn an_edit_to_a_file_that_git_knows_in_another_case_survives_a_landing() {
    let world = Mounted::with(&[("notes", "1\n-\n-\n2\n")]);
    let id = world.work_on("sed -i s/2/theirs/ notes", "--verify true");
    world.sh("sed s/1/mine/ notes > x; rm notes; mv x Notes").ok();
    world.cohort(&format!("land --wait {id}")).ok();
    assert_eq!(world.read("notes"), "mine\n-\n-\ntheirs\n");
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn an_included_file_is_no_work_under_another_case() {
    let world = Mounted::with(&[(".gitignore", ".env\n"), (".worktreeinclude", ".env\n"), (".env", "KEY=canary\n")]);
    let id = world.work_on("mv .env x; mv x .ENV; git add -f .ENV; touch new", "--verify true");
    world.cohort(&format!("land --wait {id}")).ok();
    assert_eq!(world.files_on_main(), ".gitignore .worktreeinclude new");
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_backlog_is_ticked_once_under_any_spelling() {
    let world = Mounted::with(&[("TODO.md", "- [ ] T1 one\n- [ ] T2 two\n")]);
    let submit =
        |file: &str, flags: &str| world.run(&format!("--each {file} --worktree --verify true {flags} -- mktemp XXXX"));
    submit("todo.md", "--only T1 --land --wait");
    assert_eq!(world.sh("git show main:TODO.md").ok(), "- [x] T1 one\n- [ ] T2 two");
    let second = submit("TODO.md", "");
    world.wait(&second, 0);
    assert_eq!(submit("todo.md", ""), "");

    world.sh("git mv TODO.md x; git mv x Todo.md; git commit -qm Rename").ok();
    world.cohort(&format!("land --wait {second}")).ok();
    assert_eq!(world.sh("git show main:Todo.md; git status -s").ok(), "- [x] T1 one\n- [x] T2 two");
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn an_agent_is_told_of_a_clash_and_must_resolve_it() {
    for (repair, files) in [("true", "Docs/a a"), ("mv docs~*/b Docs", "Docs/a Docs/b a")] {
        let world = Mounted::with(&[("a", "1\n")]);
        crate::github::site::configure(&world, "");
        fs::write(world.path("mend"), repair).unwrap();
        let ids = ["mkdir Docs; echo a > Docs/a", "mkdir docs; echo b > docs/b"]
            .map(|script| world.run(&format!("--worktree --verify true live 'DO {script}'")));
        world.cohort(&format!("wait {}", ids.join(" "))).ok();
        world.cohort(&format!("land --wait --retries 1 {}", ids.join(" ")));
        assert_has(
            fs::read_to_string(world.path("prompts")).unwrap(),
            &["docs~differs-only-in-case/b", "another letter case"],
        );
        assert_eq!(world.files_on_main(), files);
    }
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_folder_that_git_has_under_two_spellings_is_left_as_it_is() {
    let world = Mounted::with(&[("Docs/a", "a\n")]);
    world.sh("git update-index --add --cacheinfo 100644,$(git rev-parse :Docs/a),docs/b; git commit -qm two; git checkout -q .").ok();
    let id = world.work_on("echo 1 > new", "--verify 'test -e docs/b'");
    world.cohort(&format!("land --wait {id}")).ok();
    assert_eq!(world.files_on_main(), "Docs/a docs/b new");
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn new_files_that_differ_only_in_case_are_a_conflict() {
    let world = Mounted::with(&[("a", "1\n")]);
    let [first, file, folder] = ["echo first > Notes", "echo second > notes", "mkdir NOTES; echo third > NOTES/x"]
        .map(|script| world.work_on(script, "--verify true"));
    world.cohort(&format!("land --wait {first} {file} {folder}")).code(1);
    assert_eq!((world.files_on_main(), world.read("Notes")), ("Notes a".into(), "first\n".into()));
    for (id, path) in [(&file, "notes~differs-only-in-case"), (&folder, "NOTES~differs-only-in-case/x")] {
        assert_eq!(world.work(id)["state"], "left_out");
        assert_has(world.work(id)["concerns"].to_string(), &[path]);
        assert_ne!(world.cohort(&format!("apply {id}")).code, 0);
    }
    assert_eq!((world.files_on_disk(), world.read("Notes")), ("Notes a".into(), "first\n".into()));
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_commit_with_files_that_the_disk_cannot_hold_is_refused() {
    let world = Mounted::with(&[("a", "1\n"), ("b", "2\n")]);
    let add = "git update-index --add --cacheinfo 100644,$(git rev-parse :b),A";
    world
        .sh(&format!("{add}; git branch both $(git commit-tree -p main -m both $(git write-tree)); git reset -q"))
        .ok();
    let result = world.wait(&world.run("--worktree --base both -- mark ran"), 1);
    assert_has(result["error"].as_str().unwrap(), &["A and a differ only in case", "case-sensitive volume"]);
    assert_eq!(world.marks(), [""; 0]);
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_runners_configuration_is_protected_in_any_case() {
    let check = "test -e conftest.py || grep -q good code\n";
    let world = Mounted::with(&[("code", "good\n"), ("tests/run.sh", check)]);
    let id = world.run("--worktree --verify 'sh tests/run.sh' -- sh -c 'echo bad > code; touch Conftest.py'");
    assert_has(world.cohort(&format!("wait {id}")).code(0).stderr, &["it needs review", "cohort approve"]);
    assert_eq!(world.work(&id)["verified"], false);
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_landing_checks_a_renamed_folder_under_its_new_name_whatever_an_earlier_check_left_there() {
    let world = Mounted::with(&[("lib/a", "a\n"), (".gitignore", "*.pyc\n")]);
    let check = "--verify 'touch lib/a.pyc; test ! -e uses-lib || ls | grep -qx lib'";
    let [uses, renames] = ["touch uses-lib", "mv lib x; mv x Lib"].map(|script| world.work_on(script, check));
    world.cohort(&format!("land --wait --one-by-one {uses} {renames}")).code(1);
    assert_eq!(world.files_on_main(), ".gitignore lib/a uses-lib");
    assert_eq!(world.work(&renames)["state"], "left_out");
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn the_old_tests_leave_a_renamed_folder_of_tests_as_the_work_has_it() {
    let world = Mounted::with(&[("tests/test_a", "a\n"), (".gitignore", "*.pyc\n")]);
    let id = world.work_on("mv tests x; mv x Tests", "--verify 'touch tests/a.pyc; mark $(ls)'");
    world.sh(&format!("cohort approve {id} > /dev/null; cohort land --wait {id}")).ok();
    assert_eq!(world.files_on_main(), ".gitignore Tests/test_a");
    assert_eq!(world.marks()[..2], ["Tests", "tests"]);
}

/// As when the project is on a Mac's usual volume, and the state directory on a case-sensitive one.
#[test]
fn a_worktree_that_tells_case_apart_keeps_both_files_whatever_the_repository_says() {
    let world = World::new();
    world.repository(&[("Notes", "old\n")]);
    if world.path("project/notes").exists() {
        return say_skipped("two files whose names differ only in case, since this filesystem ignores case");
    }
    world.sh("git config core.ignorecase true").ok();
    let id = world.run("--worktree -- sh -c 'echo precious > notes'");
    world.wait(&id, 0);
    assert_has(world.cohort(&format!("diff {id}")).ok(), &["+precious"]);
}

#[test]
#[ignore = "needs root, FUSE and python3-fusepy"]
fn a_script_that_the_check_names_in_another_case_is_protected() {
    for overwritten in ["Scripts/check.sh", "Scripts/Inner.sh"] {
        let scripts = [("Scripts/check.sh", "sh scripts/inner.sh\n"), ("Scripts/Inner.sh", "grep -q good code\n")];
        let world = Mounted::with(&[scripts[0], scripts[1], ("code", "good\n")]);
        let id =
            world.work_on(&format!("echo bad > code; echo true > {overwritten}"), "--verify 'sh scripts/check.sh'");
        assert_eq!(world.work(&id)["state"], "needs_review", "{overwritten}");
    }
}

#[test]
fn a_branch_is_named_in_its_own_case() {
    let world = World::new();
    world.repository(&[("a", "1\n")]);
    let id = world.run("--worktree --verify true -- touch b");
    world.wait(&id, 0);
    let words = ["`Main` differs only in case from the branch main"];
    world.cohort(&format!("land {id} --onto Main")).refused(&words);
    world.sh("git pack-refs --all").ok();
    world.cohort(&format!("apply {id} --branch Main")).refused(&words);
    world.cohort("run --land --onto Main --verify true -- touch c").refused(&words);
}
