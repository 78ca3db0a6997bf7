//! The commit that lands a task ticks it, and nothing else does.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::{LAND, Project};
use crate::support::*;

plain_and_confined!(
    each_landing_commit_ticks_its_own_box_and_changes_no_other_byte,
    an_agents_own_ticks_and_trailers_never_count_and_its_other_edits_stay,
    the_tick_survives_continue_rerun_recheck_cancel_rm_and_gc,
);

const BY_HAND: &str = "--worktree --verify 'check own'";
/// A program, since a box in an agent's script would be part of the backlog.
const TICK_ALL: &str = "#!/bin/sh\nsed -i --follow-symlinks 's/^- . . T/- [x] T/' TODO.md\n";

fn ticked(text: &str, ids: &[&str]) -> String {
    ids.iter().fold(text.to_owned(), |text, id| text.replace(&format!("[ ] {id}"), &format!("[x] {id}")))
}

impl Project {
    /// The file of a commit, byte for byte.
    #[track_caller]
    fn stored(&self, commit: &str, file: &str) -> String {
        self.sh(&format!("git cat-file blob '{commit}:{file}'")).code(0).stdout
    }

    /// The values of all the trailers `Cohort-Task` of these commits, oldest first.
    #[track_caller]
    fn trailers(&self, commits: &str) -> String {
        self.sh(&format!("git log --reverse --format='%(trailers:key=Cohort-Task,valueonly)' {commits} | xargs")).ok()
    }

    #[track_caller]
    fn commit_of(&self, id: &str) -> String {
        self.work(id)["commit"].as_str().unwrap().into()
    }

    /// The commit that landed the work `id` has the trailer of `task`, and its tick is all that it does to TODO.md.
    #[track_caller]
    fn assert_ticked_by_its_commit(&self, id: &str, task: &str) {
        let commit = self.commit_of(id);
        let before = self.stored(&format!("{commit}^"), "TODO.md");
        assert_ne!(ticked(&before, &[task]), before);
        assert_eq!(self.stored(&commit, "TODO.md"), ticked(&before, &[task]));
        assert_eq!(self.trailers(&format!("{commit}^..{commit}")), format!("TODO.md#{task}"));
        assert_eq!(self.trailers(&format!("-1 {commit}")), format!("TODO.md#{task}"));
    }

    pub(super) fn edit(&self, file: &str, old: &str, new: &str) {
        assert!(self.read(file).contains(old), "{file} lacks {old}");
        // A run that starts meanwhile must not find the file empty, and take its task for deleted.
        let path = self.path("project").join(file).canonicalize().unwrap();
        let draft = self.path("edited");
        std::fs::write(&draft, self.read(file).replace(old, new)).unwrap();
        std::fs::set_permissions(&draft, path.metadata().unwrap().permissions()).unwrap();
        std::fs::rename(draft, path).unwrap();
    }

    fn uncommitted(&self) -> String {
        self.sh("git status --porcelain --untracked-files=no; find . -name '*.cohort-tick'").code(0).stdout
    }

    /// Submits the source, and waits until the agent of each of its tasks is done.
    #[track_caller]
    fn finished<const N: usize>(&self, source: &str) -> [String; N] {
        let printed = self.cohort(&format!("run --each {source} {BY_HAND} live")).ok();
        printed.lines().map(|id| self.ended(id.into(), 0)).collect::<Vec<_>>().try_into().unwrap()
    }
}

fn each_landing_commit_ticks_its_own_box_and_changes_no_other_byte(project: &Project) {
    let text = "\u{feff}# Plan  \r\n\r\n\
        - [ ] T1 one\r\n  - DO probe; touch one\r\n\
        - [ ] T2 two\r\n  - DO probe; touch two; git add two; git commit -qm two\r\n\
        - [ ] T3 three\n  - DO probe; touch 3; git add 3; git commit -qm three; touch three\r\n\
        - [ ] T4 four";
    project.write("TODO.md", text);
    project.sh("chmod +x TODO.md && git add TODO.md && git commit -qm plan && git config core.autocrlf input").ok();
    let [one, two, three] = project.each(&format!("{LAND} --only T1,T2,T3"));
    project.wait(&project.landing_of(&one), 0);
    for (id, task) in [(&one, "T1"), (&two, "T2"), (&three, "T3")] {
        project.assert_ticked_by_its_commit(id, task);
    }
    assert_eq!(project.sh("git rev-list --count --merges main").ok(), "1");
    assert_eq!(project.read("TODO.md"), ticked(text, &["T1", "T2", "T3"]));
    assert_has(project.sh("git ls-tree main TODO.md").ok(), &["100755"]);
    assert_eq!(project.uncommitted(), "");
}

fn an_agents_own_ticks_and_trailers_never_count_and_its_other_edits_stay(project: &Project) {
    project.program("tick-all", TICK_ALL);
    project.backlog(&[
        ("T1 one", "touch one; tick-all; sed -i 1s/Plan/Aims/ TODO.md"),
        ("T2 two", "echo 2 > a; tick-all; git commit -qa -m Mine -m 'Cohort-Task: TODO.md#T3'"),
        ("T3 three", "tick-all; git commit -qam done"),
    ]);
    let text = project.read("TODO.md");
    let ids: [String; 3] = project.each("--worktree --verify 'check own && ! grep -q \"^- .x\" TODO.md'");
    let [one, two, three] = ids.map(|id| project.ended(id, 0));
    project.assert_work(&three, &three, "empty", false);
    assert_has(project.cohort(&format!("status {one}")).ok(), &["its edits to the tasks in TODO.md are undone"]);
    assert!(!project.cohort(&format!("diff {two}")).ok().contains("TODO.md"));
    project.cohort(&format!("apply {two} --branch aside")).ok();
    assert_eq!(project.sh("git log --format=%s --name-only main..aside | xargs").ok(), "Mine a");
    assert_eq!(project.trailers("aside"), "");

    project.sh("git branch -D aside").ok();
    project.land(&format!("{one} {two} --verify 'check own'"), 0);
    project.assert_ticked_by_its_commit(&two, "T2");
    assert_eq!(project.trailers("main"), "TODO.md#T1 TODO.md#T2");
    assert_eq!(project.read("TODO.md"), ticked(&text.replacen("Plan", "Aims", 1), &["T1", "T2"]));
}

fn the_tick_survives_continue_rerun_recheck_cancel_rm_and_gc(project: &Project) {
    project.program("tick-all", TICK_ALL);
    project.backlog(&[("T1 one", "touch one"), ("T2 two", "touch two"), ("T3 three", "touch three")]);
    let [one, two, three] = project.each(BY_HAND).map(|id| project.ended(id, 0));
    let continued = project.follow_up(&one, "touch more; tick-all", 0);
    project.cohort(&format!("rm {one}")).ok();
    let rerun = project.ended(project.cohort(&format!("rerun {two}")).ok(), 0);
    let cancelled = project.start_follow_up(&three, "gate never");
    project.until_reached("never");
    project.cancel(&cancelled);
    let rechecked = project.ended(project.cohort(&format!("recheck {three}")).ok(), 0);
    project.gc();
    project.land(&format!("{continued} {rerun} {rechecked}"), 0);
    for (id, task) in [(&continued, "T1"), (&rerun, "T2"), (&rechecked, "T3")] {
        project.assert_ticked_by_its_commit(id, task);
    }

    // Its own tick is no change to its task, and the task has landed only once.
    let text = project.read("TODO.md");
    let later = project.follow_up(&continued, "touch later; tick-all", 0);
    project.land(&later, 0);
    assert_eq!(project.trailers("main"), "TODO.md#T1 TODO.md#T2 TODO.md#T3");
    assert_eq!(project.read("TODO.md"), text);
    project.gc();
    let [] = project.each(BY_HAND);
}

#[test]
fn the_tick_and_the_trailer_pass_through_hooks_linear_history_and_a_message_of_ones_own() {
    for is_linear in [false, true] {
        let project = Project::new(false);
        let commits = "echo x > two; git add two; git commit -nqm first; touch 2";
        project.backlog(&[("T1 one", "echo x > one"), ("T2 two", commits), ("T3 three", "touch three")]);
        let [one, two, three] = project.finished("TODO.md");
        project.sh("touch three && git add three && git commit -qm 'by hand'").ok();
        project.write(".git/hooks/pre-commit", "#!/bin/sh\ngit diff --cached --name-only | xargs sed -i s/x/y/\n");
        project.write(".git/hooks/commit-msg", "#!/bin/sh\nsed -i /^Cohort-T/d \"$1\"\n");
        project
            .sh(&format!("chmod +x .git/hooks/* && git config merge.ff {}", if is_linear { "only" } else { "true" }))
            .ok();
        project.land(&format!("{one} --message 'Something else\n\nCohort-Task: TODO.md#T9'"), 0);
        project.land(&format!("{two} {three}"), 0);
        for (id, task) in [(&one, "T1"), (&two, "T2"), (&three, "T3")] {
            project.assert_ticked_by_its_commit(id, task);
        }
        assert_eq!(project.read("one") + &project.read("two"), "y\ny\n");
        assert_eq!(project.sh("git rev-list --count --merges main").ok(), if is_linear { "0" } else { "1" });
        let again = project.land(&one, 0);
        assert!(!project.cohort(&format!("status {again}")).ok().contains("reverted"));

        // With no record and no tick, the trailers alone keep the tasks from starting again.
        project.sh("git clone -q . clone && cd clone && git checkout -q HEAD~4 -- TODO.md").ok();
        let listed = project.cohort(&format!("run --each clone/TODO.md --cwd clone {BY_HAND} --dry-run --json live"));
        assert!(!project.read("clone/TODO.md").contains("[x]"));
        assert_eq!(listed.json()["tasks"], serde_json::json!([]));
    }
}

#[test]
fn work_goes_back_to_its_agent_without_its_tick_and_the_check_sees_the_tick() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one")]);
    let [one] = project.finished("TODO.md");
    let fails_once = "grep -q \"^- .x. T1\" TODO.md && { test -e $WORLD/seen || ! touch $WORLD/seen; }";
    let landing = project.land(&format!("{one} --retries 1 --verify '{fails_once}'"), 0);
    let repair = project.cohort(&format!("children {landing} --json")).json()[0]["runId"].as_str().unwrap().to_owned();
    let diff = project.cohort(&format!("diff {repair}")).ok();
    assert!(diff.contains("one") && !diff.contains("TODO.md"), "{diff}");
    project.assert_ticked_by_its_commit(&one, "T1");
}

#[test]
fn a_protected_filtered_or_linked_backlog_is_ticked_with_one_check_and_no_review() {
    for file in ["spec/plan.md", ".cohort/plan.md", "deep/down/secret.md"] {
        let project = Project::new(false);
        let text = "- [ ] T1 one\n  - DO touch one; tick-all\n";
        project.program("tick-all", TICK_ALL);
        project.write(file, text);
        project.write(".gitattributes", "secret.md filter=rot\n");
        let rot = "'tr a-zA-Z n-za-mN-ZA-M'";
        project.sh(&format!("git config filter.rot.clean {rot} && git config filter.rot.smudge {rot}")).ok();
        project
            .sh(&format!("ln -s {file} TODO.md && git add {file} TODO.md .gitattributes && git commit -qm plan"))
            .ok();
        let [one] = project.finished("TODO.md");
        project.take_checks();
        project.land(&one, 0);
        assert_eq!(project.take_checks(), ["own"]);
        assert_eq!(project.read("TODO.md"), ticked(text, &["T1"]));
        assert_eq!(project.sh(&format!("git cat-file --filters main:{file}")).code(0).stdout, ticked(text, &["T1"]));
        assert_eq!(project.trailers("main"), format!("{file}#T1"));
        assert_eq!(project.uncommitted(), "");
    }
}

#[test]
fn the_users_edits_beside_a_box_are_kept_staged_or_not_and_the_ticks_arrive() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two", "touch two; sed -i 1s/Plan/Aims/ TODO.md")]);
    let committed = project.read("TODO.md");
    project.edit("TODO.md", "- [ ] T2", "- [ ] T3 three\n  - DO touch three\n- [ ] T2");
    let [one, three, two] = project.finished("TODO.md");
    project.edit("TODO.md", "- [ ] T1", "- [ ] Staged\n- [ ] T1");
    project.sh("git add TODO.md && chmod 640 TODO.md").ok();
    let staged = project.read("TODO.md");
    project.edit("TODO.md", "- [ ] T2", "- [ ] Unstaged\n- [ ] T2");
    let own = project.read("TODO.md");

    project.land(&format!("{one} {three}"), 0);
    assert_eq!(project.read("TODO.md"), ticked(&own, &["T1", "T3"]));
    project.land(&two, 0);
    let aims = |text: &str| text.replacen("Plan", "Aims", 1);
    assert_eq!(project.stored("main", "TODO.md"), ticked(&aims(&committed), &["T1", "T2"]));
    assert_eq!(project.stored("", "TODO.md"), ticked(&aims(&staged), &["T1", "T2", "T3"]));
    assert_eq!(project.read("TODO.md"), ticked(&aims(&own), &["T1", "T2", "T3"]));
    assert_eq!(project.path("project/TODO.md").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(project.trailers("main"), "TODO.md#T1 TODO.md#T3 TODO.md#T2");
}

#[test]
fn an_untracked_ignored_or_outside_file_is_ticked_only_once_its_task_has_landed() {
    let outside = tempfile::tempdir().unwrap();
    let outside = outside.path().join("mine.md").display().to_string();
    for (file, onto) in [("TODO.md", "main"), ("ignored.md", "night"), (&outside, "main")] {
        let project = Project::new(false);
        let text = "\u{feff}- [ ] T1 one\r\n  - DO touch one\r\n- [ ] T2 two\r\n  - DO touch two breaks-merge\r\n";
        project.write(file, text);
        project.sh("git branch night; echo ignored.md >> .git/info/exclude").ok();
        let [one, two] = project.finished(file);
        if onto == "night" {
            fs::hard_link(project.path("project").join(file), project.path("other-name")).unwrap();
        }
        project.land(&format!("{one} {two} --onto {onto} --verify 'check merge'"), 1);
        assert_eq!(project.read(file), ticked(text, &["T1"]));
        assert_eq!(project.path("project").join(file).metadata().unwrap().nlink(), if onto == "night" { 2 } else { 1 });
        assert_eq!(project.sh(&format!("git ls-tree --name-only {onto} | xargs")).ok(), "a one");
        assert_eq!(project.trailers(onto), format!("{}#T1", file.rsplit('/').next().unwrap()));
        assert_eq!(project.uncommitted(), "");
    }
}

#[test]
fn onto_another_branch_leaves_a_tracked_file_alone_and_a_plain_list_gets_only_the_trailer() {
    let project = Project::new(false);
    project.sh("git branch old").ok();
    project.backlog(&[("T1 one", "touch one"), ("T2 two", "touch two"), ("T3 three", "touch three")]);
    project.sh("git branch night").ok();
    let text = project.read("TODO.md");
    let [one, two, three] = project.finished("TODO.md");
    project.land(&format!("{one} --onto night"), 0);
    project.assert_ticked_by_its_commit(&one, "T1");
    project.land(&format!("{two} --onto old"), 0);
    assert_eq!(project.trailers("old"), "TODO.md#T2");
    assert_eq!(project.read("TODO.md"), text);
    project.sh("git switch -q night && sed -i '/T3/,$d' TODO.md && git commit -qam less && git switch -q main").ok();
    project.land(&format!("{three} --onto night"), 1);
    assert_eq!(project.concerns(&three), serde_json::json!(["task"]));

    project.write("list.txt", "DO touch plain\n");
    let [plain] = project.finished("list.txt");
    project.land(&plain, 0);
    assert!(project.trailers("main").starts_with("list.txt#"));
    assert_eq!(project.read("list.txt"), "DO touch plain\n");
}

#[test]
fn an_agents_edits_to_other_specs_and_to_beads_export_are_undone() {
    let project = Project::new(false);
    let spec = |script: &str| format!("---\nstatus: open\n---\n# A spec\n\nDO {script}\n");
    let first = spec("touch one plans/3.md; sed -i 2s/open/done/ plans/2.md; mkdir done; mv plans/1.md done");
    project.write("plans/1.md", &first);
    project.write("plans/2.md", spec("true"));
    let issue = r#"{"id":"b-1","title":"Bead","description":"DO touch bead; echo >> .beads/issues.jsonl; mkdir .beads/hooks; touch .beads/hooks/on_close","status":"open","issue_type":"task"}"#;
    project.write(".beads/issues.jsonl", format!("{issue}\n"));
    project.sh("git add plans .beads && git commit -qm plans").ok();
    let [one] = project.finished("plans --only 1");
    project.land(&one, 0);
    assert_eq!(project.sh("git show --format= --name-only | xargs").ok(), "one plans/1.md plans/3.md");
    assert_eq!(project.read("plans/1.md"), first.replacen("open", "done", 1));
    let [bead] = project.finished(".beads/issues.jsonl");
    let diff = project.cohort(&format!("diff {bead}")).ok();
    assert!(diff.contains("b/bead") && !diff.contains(".beads"), "{diff}");
}

#[test]
fn a_moved_or_corrected_task_lands_and_any_other_change_needs_a_person() {
    let project = Project::new(false);
    let lines = ["T1 move me", "T2 fix the pasrer", "T3 write the docs", "T4 delete me", "T5 tick me", "T6 give up"];
    let scripts: Vec<String> = (1..=6).map(|number| format!("mark {number}; gate go; touch {number}")).collect();
    project.backlog(&lines.into_iter().zip(scripts.iter().map(String::as_str)).collect::<Vec<_>>());
    project.cohort("pool runs 6").ok();
    let ids: [String; 6] = project.each(LAND);
    until("every agent is at work", || project.marks().len() == 6);
    let [moved, corrected, reworded, deleted, by_hand, given_up] = &ids;
    let item = |number: usize| format!("- [ ] {}\n  - DO probe; {}\n", lines[number - 1], scripts[number - 1]);
    project.edit("TODO.md", &item(1), "");
    project.edit("TODO.md", &item(6), &format!("\n## Later\n\n{}", item(1)));
    project.edit("TODO.md", "pasrer", "parser");
    project.edit("TODO.md", "write the docs", "write the docs in French");
    project.edit("TODO.md", &item(4), "");
    project.edit("TODO.md", "[ ] T5", "[x] T5");
    let own = project.read("TODO.md");
    project.open("go");
    let landing = project.landing_of(moved);
    project.wait(&landing, 3);

    assert_eq!(project.files_on_main(), "1 2 TODO.md a");
    assert_has(project.cohort(&format!("status {moved}")).ok(), &["T1 was moved within TODO.md"]);
    assert_has(project.cohort(&format!("status {corrected}")).ok(), &["T2 was corrected in TODO.md"]);
    for (id, what) in [(reworded, "was reworded"), (deleted, "was deleted"), (by_hand, "was ticked by hand")] {
        project.assert_work(id, id, "needs_review", false);
        assert_eq!(project.concerns(id), serde_json::json!(["task"]));
        assert_has(project.cohort(&format!("status {id}")).ok(), &[what, "approve", "dismiss"]);
        project.cohort(&format!("approve {id}")).ok();
    }
    project.cohort(&format!("dismiss {given_up}")).ok();
    project.until_state(&landing, "complete");
    assert_eq!(project.files_on_main(), "1 2 3 4 5 TODO.md a");
    assert_eq!(project.read("TODO.md"), ticked(&own, &["T1", "T2", "T3"]));
    assert_has(project.cohort(&format!("status {reworded}")).ok(), &["was reworded", "a person approved"]);
}

#[test]
fn a_task_that_is_no_longer_wanted_when_its_turn_comes_costs_no_agent() {
    let project = Project::new(false);
    let tasks = |statuses: [&str; 4]| {
        let task = |(index, status): (usize, &&str)| {
            let after = [vec![], vec![1], vec![1], vec![2]][index].clone();
            let description = format!("DO gate go; mark {index}; touch {index}");
            serde_json::json!({"id": index + 1, "title": format!("Task {index}"), "description": description,
                "status": status, "dependencies": after})
        };
        serde_json::json!({"master": {"tasks": statuses.iter().enumerate().map(task).collect::<Vec<_>>()}}).to_string()
    };
    project.write("tasks.json", tasks(["pending"; 4]));
    let printed = project.cohort("run --each tasks.json --land --verify true live").ok();
    let [first, by_hand, held, last] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    project.until_reached("go");
    project.write("tasks.json", tasks(["pending", "done", "deferred", "pending"]));
    project.open("go");
    project.wait(&project.landing_of(first), 0);
    project.assert_work(last, last, "landed", true);
    assert_eq!(project.marks(), ["0", "3"]);
    for (id, what) in [(by_hand, "was ticked by hand"), (held, "was set to `deferred`")] {
        project.until_state(id, "cancelled");
        project.assert_work(id, id, "dismissed", false);
        assert_has(project.cohort(&format!("status {id}")).ok(), &[what, "so it was not started"]);
    }
    assert_eq!(project.read("tasks.json"), tasks(["done", "done", "deferred", "done"]));

    project.write("tasks.json", tasks(["done", "done", "pending", "done"]));
    let reopened = project.cohort("run --each tasks.json --land --verify true live").ok();
    project.wait(&project.landing_of(&reopened), 0);
    assert_eq!(project.read("tasks.json"), tasks(["done"; 4]));
}

#[test]
fn a_task_whose_backlog_is_half_saved_at_its_turn_still_starts() {
    for half in ["", "- [ ] T1 write"] {
        let project = Project::new(false);
        project.backlog(&[("T1 write the docs", "touch docs")]);
        project.cohort("pool runs 1").ok();
        project.run("-- gate go");
        let [id] = project.each(LAND);
        // The run's first read gets `half` from a pipe, and the whole file is back before that read ends.
        project.sh("mv TODO.md ../whole; mkfifo TODO.md").ok();
        project.open("go");
        project.sh(&format!("{{ printf %s '{half}'; mv ../whole TODO.md; }} > TODO.md")).ok();
        project.wait(&project.landing_of(&id), 0);
        assert_eq!(project.files_on_main(), "TODO.md a docs");
    }
}

#[test]
fn a_task_that_is_reworded_before_its_turn_starts_with_its_new_words() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go; touch one"), ("T2 write the docs (after T1)", "touch old")]);
    let printed =
        project.cohort(&format!("run --each TODO.md {LAND} live 'DO touch wrapped-$COHORT_RUN_ID\n{{task}}'")).ok();
    let [one, two] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    project.edit("TODO.md", "write the docs", "write the docs in French");
    project.edit("TODO.md", "touch old", "touch new");
    let own = project.read("TODO.md");
    project.open("go");
    project.wait(&project.landing_of(one), 0);
    assert_has(project.files_on_main(), &["a new one", &format!("wrapped-{two}")]);
    assert_eq!(project.sh("git log -1 --format=%s").ok().split(" (").next(), Some("write the docs in French"));
    assert_eq!(project.read("TODO.md"), ticked(&own, &["T1", "T2"]));
    assert_has(project.cohort(&format!("status {two}")).ok(), &["was reworded", "started with its new words"]);
    let [] = project.each(LAND);
    project.follow_up(two, "touch more", 0);
    project.land(two, 0);
    assert_eq!(project.trailers("main"), "TODO.md#T1 TODO.md#T2");
}

#[test]
fn the_tick_reaches_an_edited_file_after_a_kill_at_any_step_of_the_move() {
    for point in ["land.swap.after", "land.tick.before", "land.tick.after", "land.index.before"] {
        let project = Project::new(false);
        project.backlog(&[("T1 one", "touch one")]);
        let [one] = project.finished("TODO.md");
        project.edit("TODO.md", "- [ ] T1", "- [ ] Mine\n- [ ] T1");
        let own = project.read("TODO.md");
        let tally = project.path("tally");
        fs::create_dir(&tally).unwrap();
        let armed = format!("COHORT_CRASH='{}|{point}|1' {BINARY} land {one}", tally.display());
        project.wait(&project.sh(&armed).ok(), 0);
        assert!(tally.join(point).exists(), "{point} was not reached");
        project.assert_ticked_by_its_commit(&one, "T1");
        assert_eq!(project.read("TODO.md"), ticked(&own, &["T1"]), "{point}");
        assert_eq!(project.uncommitted(), " M TODO.md\n", "{point}");
    }
}

#[test]
fn a_repair_of_a_conflict_beside_the_boxes_keeps_the_ticks_that_have_landed() {
    let project = Project::new(false);
    project.program("tick-all", TICK_ALL);
    project.program("retitle", "#!/bin/sh\nsed -i \"1s/.*/# $1/\" TODO.md\n");
    project.write(
        "TODO.md",
        "# Plan\n- [ ] T1 one\n  - DO retitle One; touch one\n- [ ] T2 two\n  - DO retitle Two; touch two\n",
    );
    project.sh("git add TODO.md && git commit -qm plan").ok();
    let [one, two] = project.finished("TODO.md");
    project.land(&one, 0);
    let landed = project.read("TODO.md");
    // A repair's prompt has no script, so the agent's shell is what resolves the conflict.
    project.write("../resolved", landed.replace("# One", "# Both"));
    let resolve = "grep -qs '^<<<<' TODO.md && cp $WORLD/resolved TODO.md && tick-all";
    project.program("sh", &format!("#!/bin/sh\n{resolve}\nexec /bin/sh \"$@\"\n"));
    project.land(&format!("{two} --retries 1"), 0);
    assert_eq!(project.read("TODO.md"), ticked(&landed.replace("# One", "# Both"), &["T2"]));
    assert_eq!(project.trailers("main"), "TODO.md#T1 TODO.md#T2");
}

#[test]
fn a_task_that_is_reworded_during_the_landings_check_or_after_an_approval_needs_a_person() {
    let project = Project::new(false);
    project.backlog(&[("T1 Export reports as CSV", "touch one")]);
    let [one] = project.finished("TODO.md");
    let landing = project.cohort(&format!("land {one} --verify 'gate check'")).ok();
    project.until_reached("check");
    project.edit("TODO.md", "CSV", "PDF");
    project.open("check");
    project.wait(&landing, 1);
    project.assert_work(&one, &one, "needs_review", false);
    project.cohort(&format!("approve {one}")).ok();
    project.edit("TODO.md", "PDF", "XML");
    project.land(&one, 1);
    assert!(!project.read("TODO.md").contains("[x]"));

    // The tick is on the other branch alone, and the approved words are not a new task.
    project.cohort(&format!("approve {one}")).ok();
    project.sh("git branch night").ok();
    project.land(&format!("{one} --onto night"), 0);
    let [] = project.each(&format!("{LAND} --onto night"));
}

#[test]
fn a_spec_is_ticked_whatever_its_agent_wrote_in_it_and_other_specs_go_back_whole() {
    let project = Project::new(false);
    project.write(
        "plans/1.md",
        "# Parse\nStatus: open\n\nDO sed -i '1s/.*/# Notes/; 4d' plans/1.md; touch one; echo '# Mine' > plans/2.md\n",
    );
    project
        .write("plans/2.md", "# Print\n\nDO sed -i s/open/done/ plans/3.md; touch two; echo '# Mine' > plans/2.md\n");
    project.write("plans/3.md", "# Sort\nStatus: open\n\nDO touch three\n");
    project.write("plans/4.md", "# Count\n\nDO touch four\n");
    project.sh("git add plans && git commit -qm plans").ok();
    let submit = format!("run --each plans {LAND} --in-order --wait live");
    project.cohort(&format!("{submit} --limit 2")).ok();
    assert_eq!(project.sh("cat plans/[12].md | xargs").ok(), "# Notes Status: done # Mine");
    assert_has(project.read("plans/3.md"), &["Status: open"]);

    // A spec with no status is watched for changes too.
    let [three, four] = project.finished("plans");
    project.sh("git rm -q plans/4.md && git commit -qm less").ok();
    project.land(&format!("{three} {four}"), 1);
    project.assert_work(&four, &four, "needs_review", false);
    assert_eq!(project.cohort(&submit).ok(), "");
}

#[test]
fn a_note_in_the_backlog_is_not_the_work() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "printf '\\n## Notes\\n\\nThe API is missing.\\n' >> TODO.md")]);
    let [one] = project.each(LAND);
    project.until_still(&one, 3);
    project.assert_work(&one, &one, "needs_review", false);
    assert_has(project.work(&one)["concerns"].to_string(), &["nothing but its backlog"]);
    project.cohort(&format!("approve {one}")).ok();
    project.until_still(&one, 0);
}
