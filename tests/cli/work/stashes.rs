//! Each tree has a stash of its own.

use super::*;

plain_and_confined!(
    a_step_cannot_reach_the_users_stash,
    steps_side_by_side_each_get_back_what_they_stashed,
    what_a_step_leaves_stashed_is_kept,
    commits_that_a_step_moves_away_from_are_kept,
    a_stopped_step_finds_its_stash_again,
);

const STASH: &str = "git stash list --format='%H %gs'";

fn stash_twice(project: &Project) -> String {
    project
        .sh("echo older >> a; git stash -q; echo mine >> a; echo notes > notes; git stash -qu; git pack-refs --all")
        .ok();
    project.sh(STASH).ok()
}

fn changed_files(project: &Project, id: &str) -> String {
    project.sh(&format!("cohort diff {id} | sed -n 's,^+++ b/,,p' | xargs")).ok()
}

fn a_step_cannot_reach_the_users_stash(project: &Project) {
    let before = stash_twice(project);
    for script in [
        "git stash; git stash pop",
        "git -C . -c a.b=c stash apply; git stash drop; git checkout stash@{0} -- a",
        "echo x >> a; git stash; git stash pop; git checkout a; git stash clear",
    ] {
        let id = project.agent(&format!("{script}; echo b > b"), "--verify 'git stash pop || true'", 0);
        assert_eq!(project.sh(STASH).ok(), before, "{script}");
        assert_eq!(changed_files(project, &id), "b", "{script}");
    }
}

fn steps_side_by_side_each_get_back_what_they_stashed(project: &Project) {
    let start = |name: &str| {
        let stash = format!("echo {name} >> a; mkdir sub; (cd sub; echo > {name}; git stash -qu -- ../a {name})");
        let id = project.start(&format!("{stash}; gate {name}; git show stash@{{0}}:a > seen; git stash pop"), "");
        project.until_reached(name);
        id
    };
    let runs = ["one", "two"].map(|name| (name, start(name)));
    assert_eq!(project.sh(STASH).ok(), "");
    for (name, id) in runs {
        project.open(name);
        project.wait(&id, 0);
        assert_eq!(changed_files(project, &id), format!("a seen sub/{name}"));
        assert_eq!(project.cohort(&format!("diff {id}")).ok().matches(&format!("\n+{name}\n")).count(), 2);
    }
}

fn what_a_step_leaves_stashed_is_kept(project: &Project) {
    let id = project.agent("echo put-aside >> a; git stash -q; echo b > b", "", 0);
    let notes = project.status(&id)["steps"][0]["notes"].to_string();
    project.sh("git gc -q --prune=now").ok();
    project.sh(notes.split('`').find(|part| part.starts_with("git stash apply")).unwrap()).ok();
    assert_eq!(project.read("a"), "1\nput-aside\n");

    let only = project.agent("echo all > c; git stash -qu -- c", "", 0);
    assert_has(project.status(&only)["steps"][0]["worktree"]["kept"].to_string(), &["in its stash"]);
    project.cohort(&format!("rm {only}")).code(1);
}

fn commits_that_a_step_moves_away_from_are_kept(project: &Project) {
    let away = "echo work > b; git add b; git commit -qm work; git checkout -q HEAD~";
    let id = project.agent(away, "", 0);
    project.sh("git gc -q --prune=now").ok();
    let note = project.status(&id)["steps"][0]["notes"][0].as_str().unwrap().to_owned();
    assert_eq!(project.sh(&format!("git show {}:b", note.rsplit(' ').next().unwrap())).ok(), "work");

    let back = project.agent(&format!("{away}; git checkout -q -"), "", 0);
    assert_eq!(project.status(&back)["steps"][0]["notes"], Value::Null);
}

fn a_stopped_step_finds_its_stash_again(project: &Project) {
    let script = "probe; test -e $WORLD/g.reached || { echo work >> a; git stash -q; }; gate g; git stash pop";
    let id = project.chain(&format!("[{{run: '{script}'}}]"), &format!("--worktree {}", project.flags));
    project.until_reached("g");
    project.cancel(&id);
    project.open("g");
    project.cohort(&format!("resume {id}")).ok();
    project.wait(&id, 0);
    assert_has(project.cohort(&format!("diff {id}")).ok(), &["+work"]);
    assert_eq!(project.sh("git worktree list | wc -l").ok(), "1");
}

#[test]
fn what_a_git_past_the_wrapper_pops_is_given_back() {
    let project = Project::new(false);
    let before = stash_twice(&project);
    let git = project.sh("command -v git").ok();
    let id = project.agent(&format!("{git} stash pop; echo b > b"), "", 0);
    assert_eq!(project.sh(STASH).ok(), before);
    assert_eq!(changed_files(&project, &id), "b");

    project.agent("echo b > b", &format!("--verify '{git} stash pop'"), 0);
    assert_eq!(project.sh(STASH).ok(), before);
}

#[test]
fn an_entry_that_the_user_pops_meanwhile_stays_popped() {
    let project = Project::new(false);
    project.sh("echo mine >> a; git stash -q").ok();
    let id = project.start("gate g; echo b > b", "");
    project.until_reached("g");
    project.sh("git stash pop -q").ok();
    project.open("g");
    project.wait(&id, 0);
    assert_eq!(project.sh(STASH).ok(), "");
}

#[test]
fn the_wrapper_leaves_other_repositories_and_other_wrappers_alone() {
    let project = Project::new(false);
    let script = r#"set -e
        mkdir $COHORT_SCRATCH/bin; printf '#!/bin/sh\nexec %s "$@"\n' "$(command -v git)" > $COHORT_SCRATCH/bin/git
        chmod +x $COHORT_SCRATCH/bin/git; PATH=$COHORT_SCRATCH/bin:$PATH
        git clone -q . $COHORT_SCRATCH/other; echo x >> $COHORT_SCRATCH/other/a; git -C $COHORT_SCRATCH/other stash -q
        test -f $COHORT_SCRATCH/other/.git/refs/stash; git stash list
        git commit -q --allow-empty -m 'stash it'; git log -1 --format=%s"#;
    let id = project.steps(&json!([{"run": script}]).to_string(), "--worktree", 0);
    assert_eq!(project.cohort(&format!("result {id}")).ok(), "stash it");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_tree_has_its_own_stash_in_each_kind_of_repository() {
    let kinds = ["--object-format=sha256", "&& git config core.splitIndex true"];
    for (kind, flags) in kinds.into_iter().flat_map(|kind| [(kind, ""), (kind, OPEN)]) {
        let world = World::new();
        world
            .sh(&format!("git init -qb main {kind}; git config user.name T; git config user.email t@example.com"))
            .ok();
        world.sh("echo 1 > a; git add a; git commit -qm a; echo mine >> a; git stash -q").ok();
        let script =
            "echo x >> a; git add a; git stash -q; git stash pop -q; git stash list; git commit -qam x; git diff main";
        let said = world.run(&format!("--wait --worktree {flags} -- sh -ec '{script}'"));
        assert!(said.starts_with("diff") && said.ends_with("\n+x"), "{kind} {flags}: {said}");
        assert_has(world.sh("cohort diff last; git stash show -p").ok(), &["+x", "+mine"]);
    }
}
