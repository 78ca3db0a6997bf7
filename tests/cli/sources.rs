//! What `--each` makes of each kind of source, and what it refuses.

use serde_json::{Value, json};

use crate::support::*;

fn dry_run(world: &World, source: &str) -> Value {
    world.sh(&format!("cohort run --each {source} --dry-run --json -- cat")).code(0).json()
}

#[test]
fn each_format_gives_its_open_tasks_and_what_they_wait_for() {
    let world = World::new();
    for (name, text) in [
        (
            "TODO.md",
            "\u{feff}# Plan\r\n- [x] T1 Old\r\n- [ ] T2 One\r\n  - [ ] step\r\n- [ ] T3 Two (after T1, T2)\r\n",
        ),
        ("list.md", "# Plan\n\n1. A: One\n2. B: Two (after A)\n"),
        ("phases.md", "# One\n- [ ] T1 a\n- [ ] b\n# Two\n- [ ] c (after T1)\n"),
        ("specs/001-app/tasks.md", "- [X] T001 Old\n- [ ] T002 One\n- [ ] T003 Two\n"),
        ("docs/a.md", "# One\n"),
        ("docs/b.md", "---\nstatus: open\nafter: a\n---\n# Two\n"),
        ("backlog/tasks/task-1 - One.md", "---\nid: TASK-1\ntitle: One\nstatus: To Do\n---\n"),
        ("backlog/tasks/task-2 - Two.md", "---\nid: TASK-2\ntitle: Two\nstatus: To Do\ndependencies: [task-1]\n---\n"),
        ("prd.json", r#"{"userStories": [{"title": "Two", "priority": 2}, {"title": "One", "priority": 1}]}"#),
        (
            "tm.json",
            r#"{"master": {"tasks": [{"id": 1, "title": "One"}, {"id": "2", "title": "Two", "dependencies": [1]}]}}"#,
        ),
        (
            "issues.jsonl",
            r#"{"id": "a", "title": "One", "issue_type": "task"}
               {"id": "b", "title": "Two", "dependencies": [{"depends_on_id": "a", "type": "blocks"}]}"#,
        ),
        ("gh.json", r#"[{"number": 8, "title": "Two", "body": "Blocked by #7"}, {"number": 7, "title": "One"}]"#),
        ("plain.json", r#"[{"id": 1, "title": "One"}, {"title": "Two", "after": [1]}]"#),
        ("list.txt", "One\nTwo\n"),
    ] {
        world.write(name, text);
    }
    for (source, format) in [
        ("TODO.md", "checklist"),
        ("list.md", "markdown_list"),
        ("phases.md --by section", "sections"),
        ("specs/001-app/tasks.md", "checklist"),
        ("docs", "folder"),
        ("backlog", "backlog_md"),
        ("prd.json", "ralph"),
        ("tm.json", "taskmaster"),
        ("issues.jsonl", "beads"),
        ("gh.json", "github_issues"),
        ("- < gh.json", "github_issues"),
        ("plain.json", "json"),
        ("list.txt --in-order", "lines"),
    ] {
        let read = dry_run(&world, source);
        assert_eq!(read["format"], format, "{source}");
        assert_eq!(each(&read["tasks"], "title"), json!(["One", "Two"]), "{source}");
        assert_eq!(each(&read["tasks"], "after"), json!([[], [read["tasks"][0]["id"]]]), "{source}");
    }
    assert_eq!(dry_run(&world, "backlog/tasks")["source"], "backlog");
    let text = "T2 One\n- [ ] step\n\nThis task is from TODO.md, under \"Plan\".";
    assert_eq!(dry_run(&world, "TODO.md")["tasks"][0]["text"], text);
    assert_eq!(dry_run(&world, "TODO.md --by line")["tasks"][1]["text"], "- [x] T1 Old");
}

/// The files are as `bd export` and `bd ready --json --limit 0` of bd 0.62.0 wrote them.
#[test]
fn what_the_real_bd_wrote_is_read_as_bd_ready_reads_it() {
    let world = World::new();
    world.write("issues.jsonl", include_str!("../../fixtures/beads/issues.jsonl"));
    world.write("ready.json", include_str!("../../fixtures/beads/ready.json"));
    let export = dry_run(&world, "issues.jsonl");
    assert_eq!(each(&export["tasks"], "id"), json!(["demo-ana", "demo-fhz", "demo-7ry"]));
    assert_eq!(each(&export["tasks"], "after"), json!([[], [], ["demo-fhz"]]));
    assert_eq!(each(&dry_run(&world, "ready.json")["tasks"], "id"), json!(["demo-ana", "demo-fhz"]));

    world.cohort("run --each ready.json --wait -- cat").ok();
    assert_eq!(each(&dry_run(&world, "issues.jsonl")["tasks"], "id"), json!(["demo-7ry"]));
}

#[test]
fn a_source_that_cannot_be_read_is_refused_with_its_line_and_starts_nothing() {
    let world = World::new();
    let cases: [(&str, &[u8], &[&str]); 10] = [
        (
            "a.md",
            b"\n- [ ] T1 a (after T2)\n- [ ] T2 b (after T1)\n",
            &["a.md:2:", "cycle: T1 \u{2192} T2 \u{2192} T1"],
        ),
        ("a.md", b"- [ ] US-10 a\n- [ ] b (after US-01)\n", &["a.md:2:", "`US-01`, which is no task's id", "`US-10`?"]),
        ("a.md", b"- [ ] T1 a\n- [x] T1 b\n- [ ] c (after T1)\n", &["a.md:3:", "more than one task", "line 2"]),
        ("a.md", b"- [ ] a\n- [ ] caf\xe9\n", &["a.md:2:", "not UTF-8"]),
        ("a.md", b"-\0 \0[\0", &["a.md:1:", "UTF-16"]),
        ("a.json", b"\n{\"name\": \"app\"}", &["a.json:2:", "no list of tasks", "`title`"]),
        ("a.json", b"[\"a\",\n{\"name\": \"b\"}]", &["a.json:2:", "no `title`"]),
        ("a.json", b"[\n\"a\",\n]", &["a.json:3:", "not valid JSON"]),
        ("a.jsonl", b"{\"title\": \"a\"}\n\n<<<<<<< HEAD\n", &["a.jsonl:3:", "not valid JSON"]),
        ("specs/a.md", b"---\nstatus: new\nafter: [b]\n---\na", &["specs/a.md:3:", "`b`, which is no task's id"]),
    ];
    for (name, bytes, words) in cases {
        world.write(name, bytes);
        world.cohort(&format!("run --each {} -- cat", name.split('/').next().unwrap())).refused(words);
    }
    world.write("list", "a\n");
    world.cohort("run --each list --by section -- cat").refused(&["only a Markdown checklist"]);
    world.cohort("run --each specs --by line -- cat").refused(&["name one of its files"]);
    world.cohort("run --each missing.md -- cat").refused(&["missing.md"]);
    assert!(!world.path("state/runs").read_dir().is_ok_and(|mut runs| runs.next().is_some()));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_confined_step_lists_only_the_folders_that_it_can_see() {
    let world = World::new();
    world.repository(&[("specs/open-plan.md", "# Seen\n")]);
    world.write("../home/.ssh/private-name.md", "# Hidden\n");
    let hidden = world.path("home/.ssh");
    let list = |folder: &str| format!("cohort run --each {folder} --dry-run -- cat 2>&1");
    let id = world.run(&format!("--sandbox -- sh -c '{}; {}; true'", list("specs"), list(hidden.to_str().unwrap())));
    let output = world.wait(&id, 0)["output"].to_string();
    assert_has(&output, &["open-plan  Seen"]);
    assert!(!output.contains("private-name") && !output.contains("Hidden"), "{output}");
}
