//! A piece of work has one unfinished run at most, also when two commands come at once.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use super::Project;
use crate::support::*;

plain_and_confined![
    of_two_commands_at_once_one_is_refused,
    a_rerun_and_a_resume_race_without_a_worktree_too,
    nothing_else_starts_while_a_run_is_unfinished,
    a_removal_and_a_follow_up_at_once_lose_nothing,
];

/// Has every command get as far as the queue lock before any of them can take it.
fn at_once(project: &Project, commands: [&str; 2]) -> [Output; 2] {
    project.until_quiet();
    let lock = File::open(project.path("state/queue/lock")).unwrap();
    let inode = format!(":{} ", lock.metadata().unwrap().ino());
    let waiters = || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().filter(|line| line.contains("->") && line.contains(&inode)).count()
    };
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        let mut started = 0;
        let threads = commands.map(|command| {
            let thread = scope.spawn(move || project.cohort(command));
            started += 1;
            until("it waits for the lock", || waiters() >= started || thread.is_finished());
            thread
        });
        let both_waited = !threads.iter().any(|thread| thread.is_finished());
        lock.unlock().unwrap();
        let outputs = threads.map(|thread| thread.join().unwrap());
        assert!(both_waited, "{commands:?} did not race: {outputs:?}");
        outputs
    })
}

/// Races two commands on a run that has failed, and counts how often its check runs afterwards.
fn race(project: &Project, flags: &str, commands: [&str; 2]) {
    project.sh("rm -f ../fixed ../a.*").ok();
    let steps = "[{agent: live, task: DO probe, verify: 'test -e $WORLD/fixed && gate a && check one'}]";
    let id = project.steps(steps, flags, 1);
    project.sh("touch ../fixed").ok();
    let commands = commands.map(|command| command.replace("ID", &id));
    let mut outputs = at_once(project, [&commands[0], &commands[1]]);
    outputs.sort_by_key(|output| output.code);
    assert_eq!([outputs[0].code, outputs[1].code], [0, 2], "{commands:?}: {outputs:?}");
    assert_has(&outputs[1].stderr, &["the work of the run", &id]);
    project.open("a");
    project.until_quiet();
    assert_eq!(project.take_checks(), ["one"], "{commands:?}");
}

fn of_two_commands_at_once_one_is_refused(project: &Project) {
    let [rerun, resume, follow_up] = ["rerun ID", "resume ID", "continue ID more"];
    let pairs = [
        [rerun, resume],
        [resume, rerun],
        [follow_up, resume],
        [resume, follow_up],
        [rerun, follow_up],
        [rerun, rerun],
        [follow_up, follow_up],
    ];
    for commands in pairs {
        race(project, "--worktree", commands);
    }
}

fn a_rerun_and_a_resume_race_without_a_worktree_too(project: &Project) {
    race(project, "", ["rerun ID", "resume ID"]);
    race(project, "", ["resume ID", "rerun ID"]);
}

fn nothing_else_starts_while_a_run_is_unfinished(project: &Project) {
    let first = project.agent("cohort return --failed no", "", 1);
    let void = project.follow_up(&first, "cohort return --failed no", 1);
    let live = project.start_follow_up(&first, "gate a");
    project.until_reached("a");
    for command in ["continue FIRST more", "continue VOID more", "rerun FIRST", "resume FIRST", "resume VOID"] {
        project.cohort(&command.replace("FIRST", &first).replace("VOID", &void)).refused(&[&live]);
    }
    project.cancel(&live);
    project.cohort(&format!("resume {first} -m 'DO touch b'")).ok();
    project.wait(&first, 0);
    project.assert_work(&live, &first, "ready", false);
}

fn a_removal_and_a_follow_up_at_once_lose_nothing(project: &Project) {
    for is_removal_first in [true, false] {
        let id = project.agent(&format!("touch {is_removal_first}"), "--verify 'check one'", 0);
        project.land(&id, 0);
        let (removal, follow_up) = (format!("rm {id}"), format!("continue {id} 'DO gate {id}'"));
        let (removed, followed) = if is_removal_first {
            let [removed, followed] = at_once(project, [&removal, &follow_up]);
            (removed, followed)
        } else {
            let [followed, removed] = at_once(project, [&follow_up, &removal]);
            (removed, followed)
        };
        assert!([[0, 2], [1, 0]].contains(&[removed.code, followed.code]), "{removed:?} {followed:?}");
        assert_eq!(project.has_run(&id), followed.code == 0);
        project.open(&id);
        project.until_quiet();
    }
}
