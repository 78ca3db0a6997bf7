use serde_json::json;

use super::*;
use crate::model::backlog::Format;

#[test]
fn markdown_is_read_as_its_author_means_it() {
    for (text, wanted) in [
        ("- [ ] a\n* [x] b\n+ [X] c\n1. [ ] d\n2) [] e\n", "a; b (done); c (done); d; e"),
        ("\u{feff}- [ ] a\r\n\r\n\r\n-\t[ ]\tb\r- [ ] c", "a; b; c"),
        ("- [ ] a\n  wrapped\n  - [ ] step\n\n  more\n- note\n- [ ] b\n", "a wrapped; b"),
        ("- Server\n  - [ ] a\n    - [ ] step\n> - [ ] b\n>   wrapped\n", "a; b wrapped"),
        ("```\n- [ ] no\n```\n<!--\n- [ ] no\n-->\n\n    - [ ] no\n\n- [ ] a\n~~~\n- [ ] no\n", "a"),
        ("---\ntags:\n- [ ] no\n---\n- [ ] a\n\n---\n- [ ] b\n---\n", "a; b"),
        ("- [-] a\n- [ ] ~~b~~\n- [x](link)\n- [1] source\n- [ ]\n- [ ] c\n", "a ([-]); b (done); c"),
        ("# Plan\n\n- a\n  - detail\n- b\n\nProse\n", "a; b"),
        ("# Plan\n\nfix a\nfix b\n\n<!-- no -->\n", "fix a; fix b"),
        ("# Nothing left\n", ""),
        ("- [ ] A: a (after B)\n- [ ] B: b\n", "b; a < b"),
        ("- [x] #1 a\n- [ ] **US-2** b\n- [ ] 1.2 C (Depends on: #1 and us-2).\n", "a (done); b; C. < a, b"),
        ("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c\n- [ ] d (blocked by T1-T3)\n", "a; b; c; d < a, b, c"),
        ("- [ ] T1 a\n  - [ ] T1.1 step\n- [ ] b (after T1.1)\n- [ ] c\n  (after T1)\n", "a; b < a; c < a"),
        ("- [ ] a (after the release)\n- [ ] b (after 3 tries)\n", "a (after the release); b (after 3 tries)"),
        ("- [ ] parse `(after T9)`\n- [x] b (after T9)\n", "parse `(after T9)`; b (done)"),
        ("- [ ] S3 uploads fail\n- [ ] A new page\n- [ ] 3 typos\n", "S3 uploads fail; A new page; 3 typos"),
        ("- [ ] T001 a\n- [ ] T002 b\n", "a; b"),
        (
            "## Phase 1\n- [ ] T001 a\n- [x] T002 b\n- [ ] T003 [P] [US1] c\n- [ ] T004 [P] d\n\
             ## Phase 2\n- [ ] TXXX [P] e\n- [ ] TXXX f\n",
            "a; b (done); c < a; d < a; e < c, d; f < e",
        ),
    ] {
        assert_eq!(outline(&file("TODO.md", text)).replace("~~", ""), wanted, "{text:?}");
    }
}

#[test]
fn boxes_that_markdown_hides_by_accident_are_named() {
    let backlog = file("a.md", "<summary>\n- [ ] a\n\nText\n\n    - [ ] b\n\n```\n- [ ] meant\n```\n```\n- [ ] c\n");
    assert!(backlog.tasks.is_empty());
    assert_eq!(
        backlog.passed_over.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(),
        ["line 2", "line 6", "line 12"]
    );
}

#[test]
fn json_lines_are_read_however_they_were_saved_or_else_refused() {
    let record = r#"{"id": 1.0, "title": "a", "issue_type": "task", "status": "Open"}"#;
    for text in [format!("{record}\r{}\r", r#"{"_type": "memory"}"#), format!("[\n{record}\n]")] {
        let backlog = file("a.jsonl", &text);
        assert_eq!((backlog.format, ids(&backlog), outline(&backlog).as_str()), (Format::Beads, vec!["1"], "a"));
    }
    for (name, text) in [("a.jsonl", format!("// exported\n{record}")), ("a.json", String::new())] {
        assert!(try_file(name, text).unwrap_err().message.starts_with(&format!("{name}:1: this is not valid JSON")));
    }
}

#[test]
fn a_text_has_all_that_is_under_its_box_and_is_the_same_however_that_is_ticked() {
    let text =
        "# Plan\n## API ##\n- Auth\n  - [ ] Add login\n    - [ ] form\n      - deep\n\n    ```\n    x\n    ```\n";
    let wanted =
        "Add login\n- [ ] form\n  - deep\n\n```\nx\n```\n\nThis task is from TODO.md, under \"Plan > API > Auth\".";
    for text in [text.to_owned(), text.replace("[ ]", "[x]"), text.replace('\n', "\r\n")] {
        assert_eq!(file("TODO.md", &text).tasks[0].text, wanted);
    }
}

#[test]
fn a_made_id_is_short_safe_and_kept_when_others_change() {
    let backlog =
        file("TODO.md", "# A\n- [ ] Rotate ghp_aB3dE6gH9jK2mN5pQ8 now, \u{1b}[2Jplease\n- [ ] ?!\n- [ ] x\n- [ ] x\n");
    // Commits keep these ids, so no release may make others.
    assert_eq!(ids(&backlog), ["rotate-ghp-now-9d530", "task-420f8", "x-7a8ae", "x-7a8ae-2"]);
    assert!(!backlog.tasks[0].title.contains('\u{1b}'));
    let stored = serde_json::to_string(locator(&backlog, 0)).unwrap();
    assert!(stored.len() < 400 && !stored.to_lowercase().contains("rotate"), "{stored}");
    let later = file("TODO.md", "# A\n- [ ] new\n- [x] X.\n# B\n- [ ] x\n");
    assert_eq!(later.tasks[1].id, backlog.tasks[2].id);
    assert_ne!(later.tasks[2].id, backlog.tasks[2].id);
    let odd =
        file("a.json", r#"[{"id": "a,b\n", "title": "One"}, {"id": "-x", "title": "Two"}, {"id": 7, "title": "z"}]"#);
    assert!(matches!(ids(&odd)[..], [one, two, "7"] if one.starts_with("one-") && two.starts_with("two-")));
}

#[test]
fn in_order_follows_what_is_waited_for() {
    let disk = Disk::of(&[("a.md", "- [ ] T1 a (after T3)\n- [x] T2 b\n- [ ] T3 c\n- [ ] T4 d\n")]);
    assert_eq!(outline(&disk.backlog("a.md", None, true).unwrap()), "c; a < c; b (done); d < a");
    assert_eq!(disk.backlog("a.md", Some(Split::Line), false).unwrap().tasks[1].text, "- [x] T2 b");
}

#[test]
fn a_section_is_a_headings_open_boxes() {
    let backlog = sections(
        "# A\n- [x] T1 a\n- [ ] T2 b\n  - c\n- [ ] d (after T2)\n# B\n- [ ] e (after T2)\n# C\n- [ ] f (after T1)\n# D\n- [x] g\n",
    );
    assert_eq!(outline(&backlog), "A; B < A; C; D (done)");
    assert_eq!(
        backlog.tasks[0].text,
        "A\n\nDo all of these, in order:\n\n- T2 b\n  - c\n- d (after T2)\n\nThis task is from TODO.md."
    );
    assert_eq!(outline(&sections("# A\n- [-] T1 a\n- [ ] b\n# B\n- [ ] c (after T1)\n")), "A; B (blocked by T1)");
    let phases = sections("## Phase 1\n### Tests\n- [ ] T001 a\n### Code\n- [ ] T002 b\n## Phase 2\n- [ ] T003 c\n");
    assert_eq!(outline(&phases), "Phase 1; Phase 2 < Phase 1");
    assert!(
        phases.tasks[0].text.contains("order:\n\nTests\n\n- T001 a\n\nCode\n\n- T002 b"),
        "{}",
        phases.tasks[0].text
    );
}

#[test]
fn json_is_told_by_its_shape() {
    let story = |id, priority, passes| json!({"id": id, "title": id, "priority": priority, "passes": passes});
    let task =
        |id, status, after| json!({"id": id, "title": format!("t{id}"), "status": status, "dependencies": after});
    let tasks = json!([
        task(1, "cancelled", json!([9])),
        task(2, "deferred", json!([])),
        task(3, "in-progress", json!(["1", 2]))
    ]);
    let subtasks = json!([
        {"id": 1, "title": "a", "dependencies": [], "subtasks": [{"id": 1, "status": "done"}, {"id": 2, "dependencies": [1, "1.1"]}]},
        {"id": 2, "title": "b", "dependencies": ["1.1"]},
        {"id": 3, "title": "c", "priority": "high", "subtasks": [{"id": 1, "dependencies": ["1.2"]}]},
    ]);
    let issues = json!([
        {"number": 1, "title": "a", "state": "OPEN", "body": "Blocked by #2, #77 and #3. See #4"},
        {"number": 2, "title": "b", "state": "CLOSED"},
        {"number": 3, "title": "c", "blockedBy": {"nodes": [{"number": 4, "state": "OPEN"}, {"number": 8, "state": "CLOSED"}]}},
        {"number": 4, "title": "d", "blockedBy": [{"number": 9, "state": "OPEN"}]},
        {"number": 5, "title": "e", "labels": [{"name": "Epic"}]},
    ]);
    let ready = json!([{"id": "x-1", "title": "a", "issue_type": "bug", "dependencies": [{"depends_on_id": "x-0", "type": "blocks"}]}]);
    for (value, format, wanted) in [
        (
            json!({"userStories": [story("b", 10, false), story("a", 2, false), story("c", 1, true)]}),
            Format::Ralph,
            "c (done); a; b < a",
        ),
        (
            json!({"master": {"tasks": tasks}, "other": {"tasks": []}}),
            Format::Taskmaster,
            "t1 (done); t2 (deferred); t3 < t1, t2",
        ),
        (json!({"tasks": subtasks}), Format::Taskmaster, "a; c < a; b"),
        (issues, Format::GithubIssues, "b (done); d (blocked by #9); c < d; a < b, c"),
        (ready.clone(), Format::Beads, "a"),
        (json!({"schema_version": 1, "data": ready}), Format::Beads, "a"),
        (
            json!(["a", " ", {"title": "b", "done": true}, {"id": 1, "title": "c"}, {"title": "d", "depends_on": 1}]),
            Format::Json,
            "a; b (done); c; d < c",
        ),
        (
            json!({"tasks": [{"title": "a", "status": "On hold"}, {"title": "b", "status": "todo"}]}),
            Format::Json,
            "a (On hold); b",
        ),
        (json!([]), Format::Json, ""),
    ] {
        for name in ["list.JSON", "-"] {
            let backlog = file(name, &format!("\u{feff}{value:#}\r\n"));
            assert_eq!((backlog.format, outline(&backlog).as_str()), (format, wanted));
            assert!(name != "-" || backlog.tasks.iter().all(|task| task.tick.is_none()));
        }
    }
    for (name, text) in [
        ("-", "{\"title\": \"a\"}\n{\"title\": \"b\"}"),
        ("-", "[a]\n[b]"),
        ("a.jsonl", "{\"q\": 1}"),
        ("a.txt", "[\"a\"]"),
    ] {
        let backlog = file(name, text);
        assert_eq!(
            backlog.tasks.iter().map(|task| task.text.as_str()).collect::<Vec<_>>(),
            text.lines().collect::<Vec<_>>()
        );
        assert!(!backlog.records_done);
    }
    let told =
        file("a.json", r#"[{"title": "a", "files": ["x"], "body": "b", "acceptance_criteria": "c", "updatedAt": 1}]"#);
    assert_eq!(told.tasks[0].text, "a\n\nb\n\nAcceptance criteria:\nc\n\nfiles:\n- x\n\nThis task is from a.json.");
}

#[test]
fn taskmaster_gives_its_current_tag() {
    let tasks = json!({"master": {"tasks": [{"id": 1, "title": "a"}]}, "next": {"tasks": [{"id": 1, "title": "b"}]}});
    let name = ".taskmaster/tasks/tasks.json";
    let read = |tag| {
        let state = json!({"currentTag": tag});
        Disk::of(&[(name, tasks.to_string()), (".taskmaster/state.json", state.to_string())]).backlog(name, None, false)
    };
    let [master, next] = ["master", "next"].map(|tag| read(tag).unwrap());
    assert_eq!([outline(&master), outline(&next), next.passed_over[0].id.clone()], ["a", "b", "master"]);
    assert_eq!(next.find_all(&[locator(&master, 0)]), [None]);
    assert!(read("nxet").unwrap_err().to_string().contains("did you mean `next`?"));
}

#[test]
fn beads_waits_through_epics() {
    let issue = |id: &str, kind: &str, status: &str, edges: &[(&str, &str)]| {
        let edges: Vec<_> = edges.iter().map(|(kind, to)| json!({"depends_on_id": to, "type": kind})).collect();
        json!({"id": id, "title": id, "issue_type": kind, "status": status, "dependencies": edges}).to_string()
    };
    let lines = [
        json!({"_type": "memory", "key": "k"}).to_string(),
        issue("a", "task", "open", &[("related", "gone")]),
        issue("epic", "epic", "open", &[("blocks", "a")]),
        issue("b", "task", "open", &[("parent-child", "epic"), ("blocks", "epic")]),
        issue("c", "bug", "open", &[("blocks", "epic")]),
        issue("bare", "epic", "open", &[]),
        issue("d", "task", "open", &[("blocks", "bare")]),
        issue("e", "task", "in_progress", &[]),
        issue("f", "task", "closed", &[("blocks", "gone")]),
        json!({"id": "g", "title": "g", "status": "open", "defer_until": "2999-01-01T00:00:00Z"}).to_string(),
    ];
    let backlog = file("p/.beads/issues.jsonl", &lines.join("\n"));
    assert_eq!(outline(&backlog), "a; b < a; c < a, b; d (blocked by bare); e (in_progress); f (done); g (deferred)");
    assert_eq!(backlog.passed_over.iter().map(|it| it.why.as_str()).collect::<Vec<_>>(), ["it is an epic"; 2]);
    assert_eq!(
        backlog.tasks[0].tick,
        Some(Tick::Beads { dir: absolute("p"), file: absolute("p/.beads/issues.jsonl") })
    );
}

#[test]
fn a_folder_has_a_task_in_each_file() {
    let disk = Disk::of(&[
        ("specs/10-export.md", "---\nstatus: todo\ndepends_on: [2, notes.txt]\n---\n# Export\n\n- [x] CSV\n"),
        ("specs/2-import.md", "# Import\n\n**Status:** ✅ Done (May)\n"),
        ("specs/notes.txt", "Tidy up\n"),
        ("specs/README.md", "Specs"),
        ("specs/empty.md", "\n"),
        ("specs/a.png", ""),
        ("specs/.hidden.md", "no"),
        ("specs/old/a.md", "no"),
    ]);
    let backlog = disk.backlog("specs", None, false).unwrap();
    assert_eq!(outline(&backlog), "Import (done); Tidy up; Export < Import, Tidy up");
    assert_eq!(ids(&backlog), ["2-import", "notes", "10-export"]);
    assert_eq!(
        backlog.passed_over.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(),
        ["a.png", "old/", "README.md", "empty.md"]
    );
    assert_eq!(backlog.tasks[1].text, "Tidy up\n\nThis task is from specs/notes.txt.");
    assert!(backlog.records_done && locator(&backlog, 1).has_no_status);
    let by_hand = Disk::of(&[("backlog/tasks/a.md", "# One")]).backlog("backlog/tasks", None, false).unwrap();
    assert_eq!((by_hand.format, ids(&by_hand)), (Format::Folder, vec!["a"]));
    assert!(matches!(&backlog.tasks[2].tick, Some(Tick::Edit { file, .. }) if *file == absolute("specs/10-export.md")));
}

#[test]
fn backlog_md_has_its_own_statuses_and_ids() {
    let task = |id: &str, rest: &str| {
        format!("---\nid: {id}\nassignee: @me\n{rest}\n---\n<!-- AC:BEGIN -->\n- [x] #1 works\n")
    };
    let disk = Disk::of(&[
        ("backlog/config.yml", "statuses:\n  - New\n  - 'Live'\nlabels: []\n".to_owned()),
        (
            "backlog/tasks/x-10 - a.md",
            task("X-10", "title: 'a: it''s'\nstatus: New\ndependencies:\n  - task-01\n  - X-2\n  - 3"),
        ),
        ("backlog/tasks/x-2 - b.md", task("X-2", "title: >-\n  b\n  folded\nstatus: \"live\"")),
        ("backlog/tasks/x-4 - d.md", task("X-4", "title: d\nstatus: New # soon\npriority: high")),
        ("backlog/completed/x-1 - c.md", task("X-1", "title: c\nstatus: Live")),
        ("backlog/completed/x-5 - no.md", task("X-5", "title: no\nstatus: Live")),
        ("backlog/archive/tasks/x-3 - e.md", task("X-3", "title: e\nstatus: New")),
    ]);
    for name in ["backlog", "backlog/tasks", "backlog/tasks/"] {
        let backlog = disk.backlog(name, None, false).unwrap();
        assert_eq!(outline(&backlog), "d; b folded (done); c (done); e (done); a: it's < b folded, c, e");
        assert_eq!(backlog.tasks[0].text, "d\n\n- [ ] #1 works\n\nThis task is from backlog/tasks/x-4 - d.md.");
    }
}

#[test]
fn the_longest_list_is_read_whatever_its_shape() {
    let chain: String = (1..10_000).map(|n| format!("- [ ] T{n} step {n} (after T{})\n", n + 1)).collect();
    let backlog = file("a.md", &format!("{chain}- [ ] T10000 last\n"));
    assert_eq!([&backlog.tasks[0].id, &backlog.tasks[9_999].id], ["T10000", "T1"]);
    let error = try_file("a.md", format!("{chain}- [ ] T10000 last (after T1)\n")).unwrap_err().message;
    assert!(error.starts_with("a.md:1: ") && error.ends_with("T8 → … → T1"), "{error}");
    let same = file("a.md", &"- [ ] the same\n".repeat(10_000));
    let found = same.find_all(&(0..10_000).map(|index| locator(&same, index)).collect::<Vec<_>>());
    assert!(found.iter().enumerate().all(|(index, found)| found.unwrap().0 == index));
    assert_eq!(file("a.md", &format!("{}[ ] deep", "- ".repeat(20_000))).tasks.len(), 1);
    assert!(try_file("a.json", "[".repeat(100_000) + &"]".repeat(100_000)).is_err());
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let phase = |name| format!("## Phase {name}\n{}", "- [ ] TXXX [P] a\n".repeat(500));
    for (name, text, words) in [
        ("a.md", "- [ ] a\n".repeat(10_001), "a.md:10001: the list is past the limit of 10000 open tasks"),
        ("a.md", phase(1) + &phase(2), "a.md:503: the list is past the limit of 200000 dependencies"),
        ("a.md", "- [ ] a (after T1-T200)\n".repeat(1_001), "a.md:1001: the list is past the limit of 200000 dep"),
        ("a.json", format!("[{}1]", "1,".repeat(200_000)), "a.json:1: the list is past the limit of 100000 tasks"),
        ("a.md", "\n".repeat(1_000_001), "a.md:1000001: the list is past the limit of 1000000 lines"),
        ("a.txt", "a".repeat((64 << 20) + 1), "a.txt is past the limit of 64 MiB"),
    ] {
        let error = try_file(name, text).unwrap_err();
        assert!(error.message.starts_with(words) && error.hint.is_some(), "{error}");
    }
}

#[test]
fn a_dependency_in_other_words_counts_if_it_names_a_task() {
    for (words, wanted) in [
        (" (small, after T1)", true),
        (" (requires T1)", true),
        (" [after T9, T1]", true),
        (", depends on T1.", true),
        ("\n  - **Depends on:** T1", true),
        (", depends on: T8 (the parser), T9, and T1", true),
        (" (needs T9)", false),
        (" looks after T1", false),
        (", after T1 fails", false),
        ("\n  ```\n  needs T1\n  ```", false),
    ] {
        let backlog = file("TODO.md", &format!("- [ ] T1 One\n- [ ] T2 Two{words}\n"));
        assert_eq!(backlog.tasks[1].after == ["T1"], wanted, "{words}");
    }
}

#[test]
fn a_spec_may_have_its_status_under_a_heading_and_its_dependencies_in_a_line() {
    let disk = Disk::of(&[
        ("s/01-a.md", "# a\nDepends on: 03-c\n"),
        ("s/02-b.md", "# b\n\n## Status\n\nDone\n"),
        ("s/03-c.md", "# c\nStatus: Done except for the tests\n"),
        ("s/04-d.md", "# d\n\n## Status\n\nShow it in the footer.\n"),
    ]);
    assert_eq!(outline(&disk.backlog("s", None, false).unwrap()), "c; a < c; b (done); d");
}
