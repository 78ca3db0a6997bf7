use super::*;
use crate::backlog::{Drift, Ticked, tick};

/// What ticking gives: the drift and the new text, or why there is none.
fn outcome(locator: &Locator, text: &str) -> String {
    match tick(text.as_bytes(), locator).unwrap() {
        Ticked::Edited { bytes, drift } => format!("{drift:?}: {}", String::from_utf8(bytes).unwrap()),
        Ticked::AlreadyDone { drift } => format!("done, {drift:?}"),
        Ticked::Held { word } => format!("held: {word}"),
        Ticked::Gone => "gone".into(),
    }
}

/// `@` stands in the box of the task: in `before` where it is read, and in `after` where it is to be ticked.
#[track_caller]
fn check(before: &str, after: &str, wanted: &str) {
    let backlog = file("TODO.md", &before.replace('@', " "));
    let index = before[..before.find('@').unwrap()].matches("- [").count() - 1;
    let wanted = if after.contains('@') { format!("{wanted}: {}", after.replace('@', "x")) } else { wanted.into() };
    assert_eq!(outcome(locator(&backlog, index), &after.replace('@', " ")), wanted, "{before:?} to {after:?}");
}

#[test]
fn a_changed_task_is_known_for_what_it_is() {
    let before = "# A\n- [@] Retry the uplaod 3 times\n  - with a growing delay\n";
    for (title, body, wanted) in [
        ("Retry the uplaod 3 times (after T9)", "with a growing delay", "Same"),
        ("retry the\n  `uplaod`, 3 times!", "With a\n    growing delay.", "Corrected"),
        ("Retry the upload 3 times", "with a growng delay", "Corrected"),
        ("Retry the uplaod 4 times", "with a growing delay", "Reworded"),
        ("Never retry the uplaod 3 times", "with a growing delay", "Reworded"),
        ("Retry the uplaod < 3 times", "with a growing delay", "Reworded"),
        ("Retry the uplaod 3 times", "with no growing delay", "Reworded"),
        ("Retry the uplaod 3 times", "with a delay", "Reworded"),
    ] {
        check(before, &format!("# A\n- [ ] New\n- [@] {title}\n  - {body}\n"), wanted);
    }
    check("- [@] Cache the get method", "- [@] Cache the set method", "Reworded");
    for (old, new) in [
        ("http", "https"),
        ("https", "http"),
        ("-5", "5"),
        ("a && b", "a || b"),
        ("`!ready`", "`ready`"),
        ("/tmp", "./tmp"),
        ("`a*b`", "`a-b`"),
    ] {
        check(&format!("- [@] Set the limit to {old}"), &format!("- [@] Set the limit to {new}"), "Reworded");
    }
}

#[test]
fn a_task_is_followed_or_found_to_be_gone() {
    for (before, after, wanted) in [
        ("# A\n- [@] a\n", "# A\n# B\n- [@] a\n", "Moved"),
        ("- [@] a\n", "- [X] a\n", "done, Same"),
        ("- [@] a\n", "- [-] a\n", "held: [-]"),
        ("- [@] a\n", "- [ ] ~~a~~\n", "held: struck out"),
        ("- [@] a\n", "```\n- [ ] a\n```\n", "gone"),
        ("- [@] T1 a\n", "- [@] T1 a (after T2)\n- [ ] T2 b (after T1, T9)\n- [ ] T2 c\n", "Same"),
        ("- [@] T1 Add login\n", "- [@] T1 Let users login with a passkey\n", "Reworded"),
        ("- [@] T1 Add login\n", "- [ ] T1 Add search\n", "gone"),
        ("- [@] 1. Cache users\n- [ ] 2. Cache orders\n", "- [ ] 1. Cache orders\n- [@] 2. Cache users\n", "Same"),
        ("- [@] 1. Cache all new users\n- [ ] 2. Cache all new orders\n", "- [ ] 1. Cache all new orders\n", "gone"),
        ("- [@] Fix the parser\n- [ ] Fix the parsers\n", "- [ ] Fix the parsers\n", "gone"),
        ("- [@] Port the Linux build\n- [ ] Port the BSD build\n", "- [ ] Port the BSD build\n  soon\n", "gone"),
        ("- [@] Port the Linux build\n", "- [ ] Port the BSD build\n- [ ] Port the Mac build\n", "gone"),
        ("# A\n- [@] Test\n# B\n- [ ] Test\n", "# A\n# B\n- [ ] Test\n", "gone"),
        ("# A\n- [ ] Test\n# B\n- [@] Test\n", "# B\n- [@] Test\n# A\n- [ ] Test\n", "Same"),
        (
            "# A\n- [ ] a\n- [@] Test\n# B\n- [ ] b\n- [ ] Test\n",
            "# Z\n- [ ] a\n- [@] Test\n# B\n- [ ] b\n- [ ] Test\n",
            "Moved",
        ),
        ("# A\n- [@] Test\n# B\n- [ ] Test\n", "# A\n# C\n- [ ] Test\n", "gone"),
        ("- [ ] x\n- [@] x\n", "- [x] x\n- [@] x\n", "Same"),
        ("- [@] x\n- [ ] a\n- [ ] x\n", "- [ ] a\n- [ ] x\n", "gone"),
        ("- [ ] x\n- [ ] a\n- [@] x\n", "- [ ] a\n- [@] x\n", "Same"),
        ("- [ ] a\n- [@] x\n", "- [ ] x\n- [ ] a\n- [@] x\n", "Same"),
        ("- [@] x\n", "- [ ] x\n- [x] x\n", "done, Same"),
    ] {
        check(before, after, wanted);
    }
}

#[test]
fn only_the_mark_changes_and_it_is_written_as_the_file_writes_it() {
    for (name, before, after) in [
        ("a.md", "\u{feff}*  [ ]  a \r\n   - [ ] b\r- [X] c", "\u{feff}*  [X]  a \r\n   - [ ] b\r- [X] c"),
        ("a.md", "- [ ] T001 [P] a\n- [] b\n- [ ] T002 c", "- [X] T001 [P] a\n- [] b\n- [ ] T002 c"),
        (
            "a.json",
            r#"{"userStories":[{"passes" : false,"title":"\u0061"}]}"#,
            r#"{"userStories":[{"passes" : true,"title":"\u0061"}]}"#,
        ),
        (
            "a.json",
            "{\"userStories\":[{\r\n\t\"title\":\"a\"}]}",
            "{\"userStories\":[{\r\n\t\"passes\": true,\r\n\t\"title\":\"a\"}]}",
        ),
        ("a.json", r#"[{"title":"a","state":"OPEN"}]"#, r#"[{"title":"a","state":"CLOSED"}]"#),
        ("a.jsonl", "{\"title\":\"a\",\"status\":\"new\"}\n", "{\"title\":\"a\",\"status\":\"done\"}\n"),
        (
            "a.json",
            r#"[{"title":"a","status":null},{"title":"b","status":"Fixed"}]"#,
            r#"[{"title":"a","status":"Fixed"},{"title":"b","status":"Fixed"}]"#,
        ),
        ("specs/a.md", "---\r\nStatus: 'Open' # soon\r\n---\r\na", "---\r\nStatus: 'Done' # soon\r\n---\r\na"),
        ("specs/a.md", "---\nstatus: # unset\n---\na", "---\nstatus: done # unset\n---\na"),
        ("specs/a.md", "---\nstatus:\n- new\n---\na", "---\nstatus:\n done\n---\na"),
        ("specs/a.md", "---\nstatus:\n---\na", "---\nstatus: done\n---\na"),
        ("specs/a.md", "# a\n**Status**: In progress\n", "# a\n**Status**: Done\n"),
        (
            "backlog/tasks/a.md",
            "---\ntitle: a\nstatus: To Do\n---\n- [ ] b",
            "---\ntitle: a\nstatus: Done\n---\n- [ ] b",
        ),
    ] {
        let backlog = Disk::of(&[(name, before)]).backlog(name.split('/').next().unwrap(), None, false).unwrap();
        assert_eq!(outcome(locator(&backlog, 0), before), format!("Same: {after}"));
        assert_eq!(outcome(locator(&backlog, 0), after), "done, Same");
    }
    let ticked = tick(b"\xff\n\n- [ ] a\n", locator(&file("a.md", "- [ ] a"), 0)).unwrap();
    assert_eq!(ticked, Ticked::Edited { bytes: b"\xff\n\n- [x] a\n".into(), drift: Drift::Same });
}

#[test]
fn taskmaster_is_ticked_in_its_own_tag_with_the_subtasks_that_others_wait_for() {
    let tasks = r#"[{"id":1,"title":"a","status":"@","subtasks":[{"id":1,"status":"pending"},{"id":2,"status":"@"}]},
        {"id":2,"title":"b","dependencies":["1.2"]}]"#;
    let with = |status| tasks.replace('@', status);
    let legacy = file("a.json", &format!(r#"{{"tasks":{}}}"#, with("pending")));
    let tagged =
        |status| format!(r#"{{"copy":{{"tasks":{}}},"master":{{"tasks":{}}}}}"#, with("pending"), with(status));
    assert_eq!(outcome(locator(&legacy, 0), &tagged("pending")), format!("Same: {}", tagged("done")));
    assert_eq!(outcome(locator(&legacy, 0), &tagged("cancelled")), "held: cancelled");
    assert!(tick(b"{\n\"tasks\": [", locator(&legacy, 0)).unwrap_err().message.contains(":2: this is not valid JSON"));
}

#[test]
fn a_section_ticks_the_boxes_that_it_had() {
    let backlog = sections("# A\n- [ ] one\n- [x] two\n- [ ] three\n");
    let section = locator(&backlog, 0);
    let added = "# A\n- [@] one\n- [ ] new\n- [ ] two\n- [@] three\n";
    assert_eq!(outcome(section, &added.replace('@', " ")), format!("Same: {}", added.replace('@', "x")));
    assert_eq!(outcome(section, "# A\n- [ ] one\n"), "Reworded: # A\n- [x] one\n");
    assert_eq!(outcome(section, "# A\n- [ ] new\n"), "gone");
    assert_eq!(sections(&added.replace('@', " ")).find_all(&[section]), [Some((0, Drift::Same))]);
    let next_night = sections(&added.replace('@', "x"));
    assert_eq!(next_night.find_all(&[section]), [None]);
    assert_ne!(ids(&next_night), ids(&backlog));
}

#[test]
fn a_task_with_the_same_words_is_found_before_one_that_resembles_it() {
    let old = file("a.md", "- [ ] Port the Linux build");
    let new = file("a.md", "- [ ] Port the BSD build");
    assert_eq!(new.find_all(&[locator(&old, 0)]), [Some((0, Drift::Reworded))]);
    assert_eq!(new.find_all(&[locator(&old, 0), locator(&new, 0)]), [None, Some((0, Drift::Same))]);
}

#[test]
fn a_remark_beside_a_specs_status_is_kept() {
    for line in ["**Status:** @ | **Owner:** Ann", "Status: @ (but ask Bob)", "Status: **@** - since May"] {
        let text = |word| format!("# a\n{}\n", line.replace('@', word));
        let backlog = Disk::of(&[("s/a.md", text("Open"))]).backlog("s", None, false).unwrap();
        assert_eq!(outcome(locator(&backlog, 0), &text("Open")), format!("Same: {}", text("Done")));
        assert_eq!(outcome(locator(&backlog, 0), &text("Done")), "done, Same");
    }
}
