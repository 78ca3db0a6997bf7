//! The README's main job: ten tasks in the evening, and a green branch in the morning.

use serde_json::json;

use crate::lab::*;
use crate::support::*;

for_each_cli!(a_backlog_becomes_a_green_branch);

/// The scripted model does what its last prompt says, and a failed check's output is in that.
const CHECK: &str = "#!/bin/sh
test -e left && test -e right && echo 'BASH:mv right apart' && exit 1
mark passed $(git rev-parse HEAD)
";

/// So is the name of a file that conflicts.
const SHARED: &str = "BASH:settle";

fn a_backlog_becomes_a_green_branch(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[(SHARED, "first\n")]);
    lab.world.program("check", CHECK);
    lab.world.program("say", &format!("#!/bin/sh\necho $1 > {SHARED}\n"));
    lab.world.program("settle", &format!("#!/bin/sh\nsed -i '/^[<=>]/d' {SHARED}\n"));
    let tasks = ["say one", "say two", "touch left", "touch right", "touch draft"].map(str::to_owned).into_iter();
    let list: String =
        tasks.chain((6..=10).map(|task| format!("touch {task}"))).map(|task| format!("BASH:{task}\n")).collect();
    lab.world.write("../backlog.txt", list);
    lab.cohort("pool runs 3").ok();

    let ids = lab.run(&format!("--each ../backlog.txt --worktree --verify check --runtime {cli} worker"));
    let ids: Vec<&str> = ids.lines().collect();
    lab.cohort("wait").ok();
    let morning = lab.cohort("status").ok();
    assert_has(&morning, &[&format!("cohort land {}", ids.join(" "))]);
    assert_eq!(morning.matches(" verified ").count(), 10, "{morning}");
    lab.cohort(&format!("continue {} 'BASH:mv draft final'", ids[4])).ok();
    let landing = lab.cohort(&format!("land --retries 2 {}", ids.join(" "))).ok();
    assert_eq!(lab.cohort(&format!("wait {landing} --timeout 5m")).code, 0, "{}", lab.cohort("status last").stdout);

    assert_eq!(
        lab.sh(&format!("git status -s; LC_ALL=C ls | xargs; cat {SHARED}")).ok(),
        format!("10 6 7 8 9 {SHARED} apart final left\none\ntwo")
    );
    let tips = lab.sh("git reflog --format=%H main | head -n -1").ok();
    assert!(tips.lines().count() < 10 && tips.lines().all(|tip| lab.world.marks().contains(&format!("passed {tip}"))));
    let repaired = each(&lab.cohort(&format!("children {landing} --json")).json(), "continues");
    assert!(repaired == json!([ids[1], ids[3]]) || repaired == json!([ids[3], ids[1]]), "{repaired}");
    let first_prompt = lab.last_request().prompts()[0].to_owned();
    assert!(["BASH:touch right", "BASH:say two"].contains(&first_prompt.as_str()), "{first_prompt}");
    assert_has(lab.cohort("status").stderr, &["none needs you"]);
}
