//! `cohort rerun` after files have changed: it neither reports an old pass nor repeats a deploy.

use serde_json::{Value, json};

use crate::agents::replaying;
use crate::support::*;
use crate::web::Server;

const TEST: &str = "mark test; grep -q good src\n";
const DEPLOY_AND_TEST: &str = "[{run: mark deploy}, {run: sh test.sh}]";

/// A project whose test reads `src` without its command naming that.
fn project(is_repository: bool) -> World {
    let world = replaying();
    let files = [("test.sh", TEST), ("src", "good\n"), ("other", ""), (".gitignore", "local*\n")];
    files.iter().for_each(|(name, contents)| world.write(name, contents));
    if is_repository {
        world.repository(&[]);
    }
    world
}

#[track_caller]
fn complete(world: &World, steps: &str, flags: &str) -> String {
    let id = world.chain(steps, flags);
    world.wait(&id, 0);
    id
}

/// Returns the new run's id and what ran in it.
#[track_caller]
fn rerun(world: &World, arguments: &str, code: i32) -> (String, Vec<String>) {
    let id = world.sh(&format!(": > $WORLD/marks; cohort rerun {arguments}")).ok();
    world.wait(&id, code);
    (id, world.marks())
}

#[track_caller]
fn dry_run(world: &World, id: &str, code: i32, field: &str) -> Value {
    each(&world.cohort(&format!("rerun {id} --dry-run --json")).code(code).json(), field)
}

#[test]
fn a_command_runs_again_if_a_file_that_it_names_has_changed() {
    for is_repository in [true, false] {
        let world = project(is_repository);
        world.sh("echo : | tee local.sh ~/far.sh ~/if.sh ~/until.sh ~/verify.sh > 'two words.sh'").ok();
        let steps = "
- {run: mark deploy}
- {run: sh test.sh, needs: []}
- {run: [sh, local.sh], needs: []}
- {run: sh $HOME/far.sh, needs: []}
- {run: [sh, two words.sh], needs: []}
- {run: 'true', if: {run: sh ~/if.sh}, needs: []}
- {repeat: [{run: 'true'}], until: sh ~/until.sh, max: 2, needs: []}
- {run: mark built, verify: sh ~/verify.sh, needs: []}";
        let first = complete(&world, steps, "");
        world.sh("touch test.sh; cp local.sh copy; mv copy local.sh").ok();
        let (mut id, ran) = rerun(&world, &first, 0);
        assert_eq!(ran, [""; 0]);
        for file in ["local.sh", "~/far.sh", "'two words.sh'", "~/if.sh", "~/until.sh", "~/verify.sh"] {
            world.sh(&format!("echo mark new > {file}")).ok();
            let (next, ran) = rerun(&world, &id, 0);
            assert_eq!(ran, ["new"], "{file}");
            id = next;
        }
        world.write("test.sh", "mark fails; false");
        assert_eq!(dry_run(&world, &id, 0, "why")[1], "file");
        assert_eq!(rerun(&world, &id, 1).1, ["fails"]);
    }
}

#[test]
fn after_any_other_change_the_user_chooses() {
    let changes = [
        (true, "echo bad > src", "src"),
        (true, "echo bad > src; git commit -qam worse", "src"),
        (true, "rm src", "src"),
        (true, "echo bad > src; touch new", "new, src"),
        (false, "echo bad > src", "src"),
        (false, "mv src moved", "moved, src"),
    ];
    for (is_repository, change, files) in changes {
        let world = project(is_repository);
        let old = complete(&world, DEPLOY_AND_TEST, "");
        world.sh(change).ok();
        let words = ["steps 1 (`mark deploy`), 2 (`sh test.sh`) may be stale", files, "--from STEP", "--reuse"];
        world.cohort(&format!("rerun {old}")).refused(&words);
        world.cohort(&format!("rerun {old} --dry-run")).refused(&words);
        assert_eq!(dry_run(&world, &old, 2, "stale"), json!(["files", "files"]));
        assert_eq!(rerun(&world, &format!("{old} --from 2"), 1).1, ["test"]);
        let (kept, ran) = rerun(&world, &format!("{old} --reuse"), 0);
        assert_eq!(ran, [""; 0]);
        world.cohort(&format!("rerun {kept}")).refused(&["steps 1 (`mark deploy`), 2", "an earlier rerun kept"]);
        world.write("other", "more");
        world.cohort(&format!("rerun {kept}")).refused(&["changes to other\n"]);
    }
}

#[test]
fn the_runs_own_changes_and_those_that_change_nothing_do_not_count() {
    for is_repository in [true, false] {
        let world = project(is_repository);
        world.write("edit.sh", "echo more >> other; touch made-$COHORT_STEP; rm -f doomed");
        world.write("doomed", "");
        let steps = "
chain:
- {run: 'sh test.sh; cat other > copy; echo one >> log'}
- {agent: pi, task: edit, env: {AFTER: sh edit.sh}}
- {run: 'echo more >> copy; touch half; mark last; gate a'}";
        world.write("own.chain.yaml", steps);
        let old = world.run("own.chain.yaml task");
        world.until_reached("a");
        world.cohort(&format!("cancel {old}")).ok();
        world.write("own.chain.yaml", steps.replace("gate a", "touch failed; false"));
        let (failed, ran) = rerun(&world, &old, 1);
        assert_eq!(ran, ["last"]);
        world.write("own.chain.yaml", steps.replace("gate a", "true"));
        world.sh("touch src local-notes; cp other x; echo > other; mv x other").ok();
        if is_repository {
            world.sh("git add -A; git commit -qm all; git gc -q --prune=now").ok();
        }
        assert_eq!(rerun(&world, &failed, 0).1, ["last"]);
    }
}

#[test]
fn a_changed_output_does_not_repeat_a_deploy() {
    let cases = [
        ("> local.log", "rm local.log", json!("files")),
        ("2> ~/log || cat ~/log", "echo note >> ~/log", json!("files")),
        ("| tee ~/log", "rm ~/log", json!("files")),
        ("2>&1 | tee -a ~/log", "echo note >> ~/log", Value::Null),
        ("; cp src ~/log", "rm ~/log", json!("files")),
    ];
    for (output, change, doubt) in cases {
        let world = project(true);
        let mut id = complete(&world, &format!("[{{run: 'mark deploy {output}'}}]"), "");
        for _ in 0..2 {
            world.sh(change).ok();
            assert_eq!(dry_run(&world, &id, if doubt.is_null() { 0 } else { 2 }, "stale"), json!([doubt]), "{output}");
            world.sh("echo other | tee ~/log > local.log").ok();
            let (next, ran) = rerun(&world, &format!("{id} --reuse"), 0);
            assert_eq!(ran, [""; 0], "{output}");
            id = next;
        }
    }
}

#[test]
fn a_program_that_one_command_runs_may_be_a_source_for_the_others() {
    let world = project(true);
    world.write("test.sh", "mark test; grep -q deploy app.py");
    world.write("app.py", "mark deploy; false");
    let id = world.chain("[{run: sh test.sh}, {run: sh app.py}]", "");
    world.wait(&id, 1);
    world.write("app.py", "mark fixed");
    let [keep, again] = [2, 1].map(|step| format!("`cohort rerun {id} --from {step}` runs step {step} "));
    world.cohort(&format!("rerun {id}")).refused(&["step 1 (`sh test.sh`)", "changes to app.py\n", &keep, &again]);
    assert_eq!(rerun(&world, &format!("{id} --from 1"), 1).1, ["test"]);
    let (kept, ran) = rerun(&world, &format!("{id} --from 2"), 0);
    assert_eq!(ran, ["fixed"]);
    assert_eq!(dry_run(&world, &kept, 2, "stale"), json!(["kept", null]));
}

#[test]
fn a_mended_shell_script_runs_again_with_no_question() {
    let world = project(true);
    world.write("last.sh", "false");
    let id = world.chain("[{run: mark deploy}, {run: sh last.sh}]", "");
    world.wait(&id, 1);
    world.write("last.sh", "mark mended");
    assert_eq!(rerun(&world, &id, 0).1, ["mended"]);
}

#[test]
fn a_result_that_was_kept_stays_doubtful_until_its_step_runs_again() {
    let world = project(true);
    let mut id = complete(&world, "[{run: sh test.sh}]", "");
    world.write("src", "good too\n");
    for _ in 0..2 {
        (id, _) = rerun(&world, &format!("{id} --reuse"), 0);
        assert_eq!(dry_run(&world, &id, 2, "stale"), json!(["kept"]));
    }
    let (fresh, ran) = rerun(&world, &format!("{id} --from 1"), 0);
    assert_eq!(ran, ["test"]);
    assert_eq!(rerun(&world, &fresh, 0).1, [""; 0]);
}

#[test]
fn the_files_of_a_glob_or_a_folder_are_compared() {
    let cases = [
        ("sh -n local/*.js", "echo bad > local/a.js", "local/a.js\n"),
        ("cat local/*.js", "touch local/new.js", "local/new.js\n"),
        ("ls -R local", "rm local/deep/b", "local/deep/b\n"),
        ("grep -r ok ../data", "echo bad > ../data/deep/b", "data/deep/b\n"),
    ];
    for (line, change, file) in cases {
        let world = project(true);
        world.sh("mkdir -p local/deep; echo ok | tee local/a.js > local/deep/b; cp -r local ../data").ok();
        let id = complete(&world, &format!("[{{run: '{line}'}}]"), "");
        world.sh("touch local/a.js ../data/a.js local-notes").ok();
        let (id, _) = rerun(&world, &id, 0);
        world.sh(change).ok();
        world.cohort(&format!("rerun {id}")).refused(&["step 1", file]);
    }

    let world = project(true);
    world.sh("mkdir ../data; cd ../data; seq 5001 | xargs touch").ok();
    let id = complete(&world, "[{run: mark deploy}, {run: test -d ../data}]", "");
    assert_eq!(dry_run(&world, &id, 2, "stale"), json!([null, "folder"]));
}

#[test]
fn a_command_may_be_stale_if_a_variable_that_it_names_has_changed() {
    let world = project(true);
    let steps = "chain: [{run: mark deploy}, {run: 'test \"${MODE:-}\" != bad'}, {run: 'test -e ~/ok'}]";
    world.write("mode.chain.yaml", steps);
    let id = world.sh("MODE=first-value cohort run mode.chain.yaml").ok();
    world.wait(&id, 1);
    // Step 2 does not see the value that the run is resumed with.
    world.sh(&format!("touch ~/ok; MODE=bad cohort resume {id}")).ok();
    world.wait(&id, 0);
    let same = world.sh(&format!("MODE=first-value OTHER=new cohort rerun {id}")).ok();
    world.wait(&same, 0);
    for run in [&id, &same] {
        for value in ["MODE=bad", ""] {
            world.sh(&format!("{value} cohort rerun {run}")).refused(&["step 2 (", "changes to $MODE\n"]);
        }
        let stored = std::fs::read_to_string(world.run_file(run, "survey.json")).unwrap();
        assert!(stored.contains("MODE") && !stored.contains("first-value"), "{stored}");
    }
}

#[test]
fn a_command_that_changes_a_tracked_file_does_not_doubt_itself() {
    let world = project(true);
    world.write("format.sh", "echo more >> other");
    let id = complete(&world, "[{run: sh format.sh}, {run: sh test.sh}, {run: 'echo more >> src'}]", "");
    assert_eq!(rerun(&world, &id, 0).1, [""; 0]);
}

#[test]
fn a_survey_writes_nothing_into_the_repository() {
    let world = project(true);
    world.write("private", "not for git");
    let listing = "find .git -type f -printf '%p %T@\n' | sort";
    let before = world.sh(listing).ok();
    rerun(&world, &complete(&world, DEPLOY_AND_TEST, ""), 0);
    assert_eq!(world.sh(listing).ok(), before);
}

#[test]
fn an_edit_during_a_pause_counts_for_the_steps_before_it() {
    let world = project(true);
    let steps = "[{run: sh test.sh}, {approve: go}, {run: 'echo more >> src'}]";
    let [resumed, paused] = [(); 2].map(|()| world.chain(steps, ""));
    world.wait(&resumed, 3);
    world.wait(&paused, 3);
    world.write("src", "bad\n");
    world.cohort(&format!("rerun {paused}")).refused(&["changes to src"]);
    assert_eq!(world.status(&paused)["state"], "paused");
    world.cohort(&format!("cancel {paused}")).ok();
    world.cohort(&format!("rerun {paused}")).refused(&["changes to src"]);
    world.cohort(&format!("approve {resumed}")).ok();
    world.wait(&resumed, 0);
    assert_eq!(dry_run(&world, &resumed, 2, "stale"), json!(["files", null, null]));
}

#[test]
fn an_edit_while_the_run_is_going_counts() {
    let cases = [
        (
            "{agent: pi, task: look, permissions: read-only, env: {AFTER: gate a}}",
            "echo bad > src; git commit -qam worse",
            "src",
        ),
        ("{run: gate a, worktree: true}", "rm src", "src"),
        // That step could have made this change, but does not name the file.
        ("{run: gate a}", "echo false > test.sh", "test.sh"),
        ("{run: gate a}", "echo bad > src", "src"),
    ];
    for (step, change, file) in cases {
        let world = project(true);
        let id = world.chain(&format!("[{{run: sh test.sh}}, {step}]"), "task");
        world.until_reached("a");
        world.sh(change).ok();
        world.open("a");
        world.wait(&id, 0);
        world.cohort(&format!("rerun {id}")).refused(&["1 (`sh test.sh`)", &format!("changes to {file}\n")]);
    }
}

#[test]
fn an_agents_turn_is_kept_and_its_check_runs_again() {
    let world = project(true);
    let agent = "{agent: pi, env: {AFTER: mark agent}, verify: sh test.sh}";
    let alone = complete(&world, &format!("[{agent}]"), "task");
    world.write("src", "bad\n");
    assert_eq!(dry_run(&world, &alone, 0, "why"), json!(["check"]));
    assert_eq!(rerun(&world, &alone, 1).1, ["test"]);

    world.write("src", "good too\n");
    let followed = complete(&world, &format!("[{agent}, {{agent: pi}}]"), "task");
    world.write("src", "bad\n");
    world.cohort(&format!("rerun {followed}")).refused(&["step 1 (`sh test.sh`) may be stale"]);
}

#[test]
fn work_in_a_worktree_is_neither_paid_for_again_nor_taken_for_todays_unasked() {
    let world = project(true);
    let steps = "[{agent: pi, env: {AFTER: 'mark agent; echo new > made'}}, {run: 'sh test.sh; cat made'}]";
    let old = complete(&world, steps, "task --worktree");
    world.cohort(&format!("apply {old}")).ok();
    assert_eq!(dry_run(&world, &old, 0, "reused"), json!([true, true]));
    world.sh(&format!("rm made; cohort rerun {old} -qw && cohort land {old} -qw")).ok();
    assert_eq!((world.read("made"), dry_run(&world, &old, 0, "reused")), ("new\n".into(), json!([true, true])));

    world.write("other", "edited");
    for flags in ["", "--from 2"] {
        world.cohort(&format!("rerun {old} {flags}")).refused(&[
            "1 (`pi`)",
            "changes to other\n",
            "with 1 as the step",
        ]);
    }
    let (kept, ran) = rerun(&world, &format!("{old} --reuse"), 0);
    assert_eq!(ran, [""; 0]);
    world.cohort(&format!("rerun {kept}")).refused(&["changes to other\n"]);
    world.write("test.sh", "mark new");
    world.cohort(&format!("rerun {kept} --reuse")).refused(&["step 2 names a changed file"]);
    assert_eq!(rerun(&world, &format!("{kept} --from 1"), 0).1, ["agent", "new"]);
}

#[test]
fn what_was_not_recorded_is_not_taken_to_be_the_same() {
    let unknown = ["1 (`mark deploy`)", "not known whether files have changed"];
    let world = project(true);
    // As an earlier release, or a power cut, leaves a run.
    for damage in ["rm", "truncate -s 9"] {
        let id = complete(&world, DEPLOY_AND_TEST, "");
        world.sh(&format!("{damage} {}", world.run_file(&id, "survey.json").display())).ok();
        world.cohort(&format!("rerun {id}")).refused(&unknown);
        let (kept, _) = rerun(&world, &format!("{id} --reuse"), 0);
        assert_eq!(dry_run(&world, &kept, 2, "stale"), json!(["kept", "kept"]));
    }

    let id = complete(&world, DEPLOY_AND_TEST, "");
    world.sh("git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now").ok();
    world.cohort(&format!("rerun {id}")).refused(&unknown);

    let checked = complete(&world, "[{run: mark deploy}, {run: touch new, verify: 'true', worktree: true}]", "");
    world.sh(&format!("cohort dismiss {id}; cohort recheck {checked} -qw")).ok();
    world.cohort("rerun last").refused(&unknown);

    let world = project(false);
    world.sh("seq 5001 | xargs touch").ok();
    world.cohort(&format!("rerun {}", complete(&world, DEPLOY_AND_TEST, ""))).refused(&unknown);
}

#[test]
fn changes_that_git_does_not_list_are_noticed() {
    let world = project(true);
    world.sh("git init -q inner; cp src inner; mkdir local; cp src test.sh local").ok();
    let id = complete(&world, "[{run: sh test.sh}, {run: sh test.sh, cwd: local}]", "");
    assert_eq!(dry_run(&world, &id, 0, "reused"), json!([true, true]));
    world.sh("echo bad | tee inner/src > local/src; echo '# new' >> ../bin/mark").ok();
    world.cohort(&format!("rerun {id}")).refused(&["changes to inner, local/src\n"]);

    let id = complete(&world, DEPLOY_AND_TEST, "");
    world.sh("echo '# newer' >> ../bin/mark").ok();
    world.cohort(&format!("rerun {id}")).refused(&["bin/mark"]);
}

#[test]
fn a_command_that_a_finally_may_have_undone_is_not_reused_unasked() {
    let world = World::new();
    let steps = "{chain: [{run: touch ~/up}, {run: 'typo ~/up'}], finally: [{run: rm ~/up}]}";
    let old = world.chain(steps, "");
    world.wait(&old, 1);
    world.sh("sed -i s/typo/ls/ $WORLD/test.chain.yaml").ok();
    world.cohort(&format!("rerun {old}")).refused(&["step 1", "a `finally` may have undone"]);
    let (new, _) = rerun(&world, &format!("{old} --from 1"), 0);
    assert_eq!(dry_run(&world, &new, 0, "reused"), json!([true, true, true]));
}

#[test]
fn a_path_into_the_chain_directory_leads_into_the_new_one() {
    let world = World::new();
    let steps = r#"
- {run: 'cd $COHORT_CHAIN_DIR; echo kept > file; echo "[\"$PWD/file\"]"', as: list}
- {expand: {from: {output: list}}, parallel: {run: 'gate a; typo $COHORT_ITEM'}}
- {run: 'tr -d "[]" | xargs cat', task: '{outputs.list}'}"#;
    world.open("a");
    let old = world.chain(steps, "");
    world.wait(&old, 1);
    let new = world.sh(&format!("rm ../a.open; sed -i s/typo/cat/ ../test.chain.yaml; cohort rerun {old}")).ok();
    assert_has(world.cohort(&format!("result {old} --step 1")).stdout, &[&old]);
    world.cohort(&format!("rm --force {old}")).ok();
    world.open("a");
    assert_eq!(world.wait(&new, 0)["output"], "kept\n");
}

#[test]
fn the_page_offers_the_choice() {
    let world = project(true);
    let id = complete(&world, DEPLOY_AND_TEST, "");
    world.write("src", "bad\n");
    let server = Server::start(&world).unwrap();
    let tick = "Reuse the steps that may be stale";
    assert_has(server.get(&format!("/runs/{id}")), &[tick]);
    assert_has(server.act(&id, "rerun", "").unwrap_err(), &["changes to src", tick]);
    server.act(&id, "rerun", "reuse=on").unwrap();
    assert_eq!(each(&world.wait("last", 0), "reusedFrom"), json!([id, id]));
}

#[test]
#[ignore = "needs tmux"]
fn the_dashboard_offers_the_choice() {
    for (key, ran) in [("u", &["deploy"][..]), ("f", &["deploy", "test", "test"])] {
        let world = project(true);
        let steps = if key == "u" { "[{run: mark deploy}, {run: 'false'}]" } else { DEPLOY_AND_TEST };
        world.write("src", "bad\n");
        let id = world.chain(steps, "");
        world.wait(&id, 1);
        world.write("other", "edited");
        let tmux = |command: &str| world.sh(&format!("tmux -S $WORLD/tmux {command}")).ok();
        let shows = |text: &str| until(text, || tmux("capture-pane -p").contains(text));
        tmux("new-session -d -x 120 -y 30 'cohort top'");
        shows("R rerun");
        tmux("send-keys R y");
        shows("press R, then f or u: step 1 (`mark deploy`) may be stale");
        tmux(&format!("send-keys R {key}"));
        shows("the request was made");
        tmux("send-keys q");
        assert_eq!(world.wait("last", 1)["results"][0]["reusedFrom"], id);
        assert_eq!(world.marks(), ran);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn git_is_not_run_in_a_repository_that_a_confined_step_has_made() {
    let world = project(false);
    let plant = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a; \
                 git config filter.x.clean 'mark ran; cat'; echo '* filter=x' > .gitattributes; touch src";
    world.write("plant.sh", plant);
    let id = complete(&world, "[{run: sh plant.sh}]", "--sandbox");
    assert_eq!(dry_run(&world, &id, 0, "reused"), json!([true]));
    world.write("src", "edit\n");
    world.cohort(&format!("rerun {id}")).refused(&["changes to src\n"]);
    assert_eq!(world.marks(), [""; 0]);
}
