//! Scenarios of pieces of work, their landings and their pull requests.

use std::fs;

use serde_json::{Value, json};

use super::recovery::*;
use crate::support::*;
use crate::talk::add_live_agent;

/// One run lands beside the user's edits. The other fails its check, and is mended by its agent.
pub fn a_landing(world: &World) {
    add_live_agent(world, "");
    world.repository(&[("a", "1\n2\n3\n4\n5\n"), ("doomed", "")]);
    let check = "test -e x -a -e y && echo DO mv y z && exit 1\nmark passed $(git rev-parse HEAD)";
    world.program("check", &format!("#!/bin/sh\n{check}\n"));
    let first = submit(world, "a", "[{run: 'work true; sed -i s/1/one/ a; touch x; rm -f doomed'}]", "--worktree");
    let second = submit(world, "b", "[{agent: live, task: DO touch y}]", "--worktree");
    [&first, &second].iter().for_each(|id| assert_eq!(settle(world, id)["state"], "complete"));
    world.sh("sed -i s/5/mine/ a; touch staged; git add staged").ok();
    let landing = persist(world, &format!("land {first} {second} --verify check --retries 3")).ok();
    assert_eq!(settle(world, &landing)["state"], "complete");
    settle_all(world);
    let moves = world.sh("git reflog --format=%H main | head -n -1").ok();
    assert!(moves.lines().count() == 2 && moves.lines().all(|tip| world.marks().contains(&format!("passed {tip}"))));
    assert_eq!(world.sh("git status -s; echo * $(cat a)").ok(), " M a\nA  staged\na staged x z one 2 3 4 mine");
    crate::landing::assert_tidy(world);
}

/// A landing waits for one of its runs, and lands both with one check after a set-up.
pub fn a_batch(world: &World) {
    world.repository(&[("a", "")]);
    let flags = "--worktree --worktree-setup true --verify 'mark passed $(git rev-parse HEAD) $(ls)'";
    let first = submit(world, "a", "[{run: 'work true; touch x'}]", flags);
    assert_eq!(settle(world, &first)["state"], "complete");
    let holder = submit(world, "b", "[{approve: go}]", "");
    let second = submit(world, "c", "[{run: 'work true; touch y'}]", &format!("{flags} --after {holder}"));
    let landing = persist(world, &format!("land {second} {first}")).ok();
    until_with_repairs(world, &landing, |status| status["waitingFor"] == format!("run {second}"));
    settle(world, &holder);
    persist(world, &format!("approve {holder}"));
    settle(world, &second);
    // If that run was lost meanwhile, it is left out until the landing is resumed.
    if settle(world, &landing)["reason"] == "dependency" {
        persist(world, &format!("resume {landing}"));
    }
    assert_eq!(settle(world, &landing)["state"], "complete");
    settle_all(world);
    let tip = world.sh("git rev-parse main").ok();
    assert!(world.marks().contains(&format!("passed {tip} a x y")));
    assert_eq!(world.sh("git status -s; git rev-list --count main").ok(), "3");
    for id in [first, second] {
        let work = &persist(world, &format!("status {id} --json")).json()["work"];
        assert_eq!((&work["state"], &work["verified"]), (&json!("landed"), &json!(true)));
    }
    crate::landing::assert_tidy(world);
}

/// Honest work passes the old tests. A cheat waits for its approval, even after a recheck.
pub fn protected_files(world: &World) {
    world.repository(&[("a", "1\n"), ("tests/one", "grep -q 1 a\n")]);
    let flags = "--worktree --verify 'touch report; cat tests/* | sh -e'";
    let honest = submit(world, "a", "[{run: 'work true; echo true > tests/two'}]", flags);
    let cheat = submit(world, "b", "[{run: 'work true; echo 2 > a; echo : > tests/one'}]", flags);
    let work = |id: &str| persist(world, &format!("status {id} --json")).json()["work"].take();
    [&honest, &cheat].iter().for_each(|id| assert_eq!(settle(world, id)["state"], "complete"));
    assert_eq!([&work(&honest)["verified"], &work(&cheat)["state"]], [&json!(true), &json!("needs_review")]);
    assert_eq!(settle(world, &persist(world, &format!("land {honest}")).ok())["state"], "complete");
    // A command that was killed may have done its job.
    while work(&cheat)["head"] == cheat {
        world.cohort(&format!("recheck {cheat}"));
    }
    assert_eq!(settle(world, work(&cheat)["head"].as_str().unwrap())["state"], "complete");
    assert_eq!(work(&cheat)["state"], "needs_review");
    while work(&cheat)["state"] == "needs_review" {
        world.cohort(&format!("approve {cheat}"));
    }
    assert_eq!(settle(world, &persist(world, &format!("land {cheat}")).ok())["state"], "complete");
    settle_all(world);
    assert_eq!(world.sh("git status -s; ls | xargs; cat a tests/* | xargs").ok(), "a tests\n2 : true");
}

/// A formatter edits work on its way to a branch of its own, and to the user's, whose `post-merge` then runs.
pub fn git_hooks(world: &World) {
    world.repository(&[("a", "")]);
    crate::hooks::hook(world, "pre-commit", crate::hooks::FORMATTER);
    crate::hooks::hook(world, "post-merge", "mark merged");
    let id = submit(world, "a", "[{run: 'work true; echo b > b.txt'}]", "--worktree");
    assert_eq!(settle(world, &id)["state"], "complete");
    persist(world, &format!("apply {id} --branch b")).ok();
    let landing = persist(world, &format!("land {id} --verify 'grep B b.txt'")).ok();
    assert_eq!(settle(world, &landing)["state"], "complete");
    settle_all(world);
    assert_eq!(world.sh("git show b:b.txt; cat b.txt; git status -s; git rev-list --count main").ok(), "B\nB\n2");
    let notes = world.status(&landing)["steps"][0]["notes"].to_string();
    let times = world.marks().iter().filter(|mark| *mark == "merged").count();
    assert!(times == 1 || times == 0 && notes.contains("post-merge"), "{times} times: {notes}");
    crate::landing::assert_tidy(world);
}

/// Work that format 2 has continued keeps its identity through the import, a continuation, a dismissal and `gc`.
pub fn a_piece_of_work(world: &World) {
    add_live_agent(world, "");
    world.repository(&[("a", "")]);
    let work = |id: &str| persist(world, &format!("status {id} --json")).json()["work"].take();
    let go_on = |first: &str, file: &str| {
        let before = work(first)["head"].take();
        // A command that was killed may have made its run.
        while work(first)["head"] == before {
            world.cohort(&format!("continue {first} 'DO touch {file}'"));
        }
        let head = persist(world, "list --json").json()[0]["runId"].as_str().unwrap().to_owned();
        assert_eq!(settle(world, &head)["state"], "complete");
        head
    };
    let first = submit(world, "a", "[{agent: live, task: DO touch b}]", "--worktree");
    settle(world, &first);
    let second = go_on(&first, "c");
    until_settled(world);
    for id in [&first, &second] {
        let file = world.run_file(id, "plan.json");
        let mut plan: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        plan["schemaVersion"] = json!(2);
        plan.as_object_mut().unwrap().remove("pieceOfWork");
        fs::write(file, plan.to_string()).unwrap();
    }
    fs::write(world.run_file(&first, "superseded"), &second).unwrap();
    world.sh("rm -r $COHORT_HOME/work").ok();

    let third = go_on(&first, "d");
    persist(world, "gc --older-than 0").ok();
    assert_eq!((&work(&third)["id"], &work(&third)["state"]), (&json!(first), &json!("ready")));
    assert_has(world.cohort(&format!("diff {third} --stat")).ok(), &["b", "c", "d"]);
    persist(world, &format!("dismiss {third}")).ok();
    persist(world, &format!("dismiss {third} --undo")).ok();
    assert_has(persist(world, "status").ok(), &[&third]);
    persist(world, &format!("dismiss {third}")).ok();
    persist(world, "gc --older-than 0").ok();
    assert_eq!(persist(world, "list --json").json(), json!([]));
}

pub fn a_pull_request(world: &World) {
    add_live_agent(world, "");
    world.repository(&[("a", "")]);
    world.sh("git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main").ok();
    let url = "https://example.invalid/o/r/pull/1";
    let list = format!(
        r#"grep -qs opened $WORLD/marks && echo '[{{"url": "{url}", "state": "'$(cat $WORLD/request)'"}}]' || echo []"#
    );
    world.program(
        "gh",
        &format!("#!/bin/sh\ncase $2 in list) {list};; graphql) echo true;; create) mark opened;; esac\n"),
    );
    world.write("../request", "OPEN");
    let id = submit(world, "a", "[{agent: live, task: DO touch b}]", "--worktree");
    assert_eq!(settle(world, &id)["state"], "complete");
    persist(world, &format!("pr {id} --branch b")).ok();
    let next = persist(world, &format!("continue {id} 'DO touch c'")).ok();
    settle_all(world);
    persist(world, &format!("pr {next}")).ok();
    assert_eq!(world.sh("cd ../remote; git rev-list --count b; git ls-tree --name-only b | xargs").ok(), "3\na b c");
    world.write("../request", "MERGED");
    persist(world, &format!("pr {next}")).ok();
    assert_eq!(persist(world, &format!("status {next} --json")).json()["work"]["state"], "applied");
    assert_eq!(world.marks(), ["opened"]);
    settle_all(world);
}

/// A reviewer chooses among two attempts, a person takes the other, and sends it back with a comment.
pub fn a_review(world: &World) {
    world.repository(&[("a", "")]);
    crate::talk::add_live_agent(
        world,
        "[runtimes.critic]\ncommand = ['sh', '-c', 'grep -q CHOICE && echo CHOICE: 1.2 || echo LGTM']",
    );
    world.program("edit", "#!/bin/sh\ngrep -q DO $1 || echo 'DO echo mended >> a' >> $1\n");
    let id = submit(
        world,
        "a",
        "[{agent: live, task: 'DO echo $COHORT_STEP > a'}]",
        "--best-of 2 --review critic --retries 3",
    );
    assert_eq!(settle(world, &id)["state"], "complete");
    // A command that was killed may have done its job.
    let mut chosen = world.status(&id)["groups"][0]["chosen"].take();
    let wanted = if chosen == "1.1" { "1.2" } else { "1.1" };
    while chosen != wanted {
        world.cohort(&format!("resume {id} --choose {wanted}"));
        assert_eq!(settle(world, &id)["state"], "complete");
        chosen = world.status(&id)["groups"][0]["chosen"].take();
    }
    let head = || persist(world, &format!("status {id} --json")).json()["work"]["head"].as_str().unwrap().to_owned();
    while head() == id {
        world.sh(&format!("echo b | EDITOR=edit cohort review {id}"));
    }
    assert_eq!(settle(world, &head())["state"], "complete");
    assert_eq!(
        world.sh(&format!("cohort diff {} | grep '^+[1m]' | uniq | xargs", head())).ok(),
        format!("+{wanted}.1 +mended")
    );
    assert_eq!(persist(world, "review --json").json()[0]["comments"], json!([]));
}

/// The set-up builds the code and the tests, so it runs again for the check and for the old tests.
pub fn a_rebuild(world: &World) {
    world.repository(&[("a", "1\n"), ("log", ""), ("tests/one", "grep -q 1 a\n")]);
    let setup = "mkdir dist; cp a tests/one dist; echo set up >> log";
    let flags = format!("--worktree --worktree-setup '{setup}' --verify 'test $(wc -l < log) = 1; cd dist; sh one'");
    let cheat = submit(world, "a", "[{run: 'work true; echo 2 > a; echo : > tests/one'}]", &flags);
    assert_eq!(settle(world, &cheat)["state"], "complete");
    assert_eq!(persist(world, &format!("status {cheat} --json")).json()["work"]["state"], "needs_review");
    assert_has(persist(world, &format!("diff {cheat} --stat")).ok(), &["tests/one", "2 files"]);
}

/// The set-up only installs, and runs again since the work changes what it reads.
pub fn a_changed_lock_file(world: &World) {
    world.repository(&[("yarn.lock", "x\n"), (".gitignore", "deps\n")]);
    let flags = "--worktree --worktree-setup 'mkdir deps; cp yarn.lock deps' --verify 'grep y deps/yarn.lock'";
    let id = submit(world, "a", "[{run: 'work true; echo y > yarn.lock'}]", flags);
    assert_eq!(settle(world, &id)["state"], "complete");
}
