use crate::backlog::restore;
use crate::model::backlog::Format;

fn restored(before: &str, after: &str, format: Format) -> Option<String> {
    restore(before.as_bytes(), after.as_bytes(), format).map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn edits_to_tasks_are_undone_and_edits_to_prose_are_kept() {
    let before = "# App\n\nOld.\n\n## Plan\n\n- [ ] a\n  - [ ] step\n- [ ] b\n\n## Done\n\n- [x] c\n";
    let wanted = before.replace("Old.", "New.");
    for (old, new) in [
        ("[ ]", "[x]"),
        ("[ ] step", "[x] step"),
        ("[ ] b", "[ ] b, reworded\n- [ ] added"),
        ("- [ ] a\n  - [ ] step\n- [ ] b\n", "- [ ] b\n- [ ] a\n"),
        ("- [ ] b\n\n## Done\n\n", "\n## Done\n\n- [ ] b\n"),
        ("- [ ] a\n  - [ ] step\n- [ ] b\n\n", ""),
        ("\n## Done\n\n- [x] c\n", ""),
    ] {
        assert_eq!(restored(before, &wanted.replace(old, new), Format::Checklist).as_ref(), Some(&wanted), "{new}");
        assert_eq!(restored(before, &before.replace(old, new), Format::Sections).as_deref(), Some(before), "{new}");
    }
    let renamed = wanted.replace("Plan", "Roadmap") + "\n## Use\n\n```\n- [ ] example\n```\n";
    assert_eq!(restored(before, &renamed, Format::Checklist), None);
    assert_eq!(restored(before, &renamed.replace("[ ] a", "[x] a"), Format::Checklist), Some(renamed));
    assert_eq!(restored(before, &before.replace("Old.", "```"), Format::Checklist).as_deref(), Some(before));
    assert_eq!(restored(before, "", Format::Checklist).unwrap().matches("- [").count(), 4);
}

#[test]
fn a_trackers_file_goes_back_whole_and_a_spec_only_its_status() {
    for format in [Format::Ralph, Format::Taskmaster, Format::BacklogMd, Format::Json, Format::Beads] {
        assert_eq!([restored("a", "b", format), restored("a", "a", format)], [Some("a".into()), None]);
    }
    for (before, after, wanted) in [
        ("---\nstatus: new\n---\na", "---\nstatus: 'done'\n---\nb", Some("---\nstatus: new\n---\nb")),
        ("---\nstatus: new\n---\na", "---\nstatus: new\n---\nb", None),
        ("---\nstatus: new\n---\na", "b", Some("---\nstatus: new\n---\nb")),
        ("a", "---\nstatus: done\n---\nb", Some("b")),
        ("# a\n", "# b\nStatus: Done\n", Some("# b\n")),
        ("# a\nStatus: New\n", "# b\n", Some("# b\nStatus: New\n")),
    ] {
        assert_eq!(restored(before, after, Format::Folder).as_deref(), wanted);
    }
}
