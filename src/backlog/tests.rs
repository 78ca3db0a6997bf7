use super::*;
#[test]
fn smoke() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("TODO.md");
    let text = "# T\r\n\r\n- [ ] T1 One\r\n  - [x] sub\r\n- [ ] Two (after T1)\r\n- [x] Three\r\n";
    std::fs::write(&path, text).unwrap();
    let backlog =
        read(&Source { files: &crate::catalog::OwnFiles, path: &path, name: "TODO.md", by: None, in_order: false })
            .unwrap();
    assert_eq!(backlog.tasks[0].text, "T1 One\n- sub\n\nThis task is from TODO.md, under \"T\".");
    assert_eq!(backlog.tasks[1].after, ["T1"]);
    let Some(crate::model::backlog::Tick::Edit { locator, .. }) = &backlog.tasks[1].tick else { panic!() };
    let ticked = text.replace("[ ] Two", "[x] Two");
    assert_eq!(
        tick(text.as_bytes(), locator).unwrap(),
        Ticked::Edited { bytes: ticked.clone().into(), drift: Drift::Same }
    );
    let restored = restore(text.as_bytes(), format!("Hi\r\n\r\n{ticked}").as_bytes(), locator.format).unwrap();
    assert_eq!(restored, format!("Hi\r\n\r\n{text}").as_bytes());
}
