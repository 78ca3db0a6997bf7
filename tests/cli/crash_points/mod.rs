//! Kills cohort at every named point in turn, lets it recover, and checks the promises against what
//! the steps themselves recorded.

mod backlogs;
mod follower;
mod promises;
mod recovery;
mod runs;
mod talk;
mod trees;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use self::promises::{WORK, check_promises};
use crate::agents::replaying;
use crate::support::*;

struct Scenario {
    name: &'static str,
    /// Drives a world to its end, whatever is killed on the way, and checks the outcome.
    drive: fn(&World),
    /// How the names of the points start that it is killed at even if an earlier scenario has them.
    own_points: &'static [&'static str],
}

macro_rules! scenario {
    ($module:ident::$name:ident $(, $point:literal)*) => {
        Scenario { name: stringify!($name), drive: $module::$name, own_points: &[$($point),*] }
    };
}

/// A point is tried in the first scenario that passes it.
const SCENARIOS: &[Scenario] = &[
    scenario!(runs::a_chain),
    scenario!(runs::every_construct),
    scenario!(runs::control_and_the_queue),
    scenario!(trees::worktrees),
    scenario!(runs::a_graph),
    scenario!(runs::a_rerun),
    scenario!(runs::a_changed_script, "survey."),
    scenario!(trees::an_undone_apply),
    scenario!(trees::a_restart),
    scenario!(runs::an_older_run),
    scenario!(runs::deaths),
    scenario!(runs::a_tree),
    scenario!(talk::a_dialogue),
    scenario!(talk::a_peer),
    scenario!(trees::a_branch),
    scenario!(talk::more_turns),
    scenario!(runs::an_update),
    scenario!(backlogs::a_list),
    scenario!(work::a_landing, "apply."),
    scenario!(work::a_pull_request),
    scenario!(trees::a_sandbox),
    scenario!(runs::a_schedule, "submit."),
    scenario!(runs::a_ledger, "ledger."),
    scenario!(trees::a_spare),
    scenario!(runs::a_project),
    scenario!(runs::a_mass_cancel),
    scenario!(work::a_batch),
    scenario!(work::a_piece_of_work, "work."),
    scenario!(work::protected_files),
    scenario!(work::a_rebuild),
    scenario!(work::a_changed_lock_file),
    scenario!(work::a_review, "work.record", "submit."),
    scenario!(work::git_hooks),
    scenario!(trees::ignored_files),
    scenario!(trees::a_popped_stash),
    scenario!(backlogs::a_baseline),
    scenario!(runs::a_mended_output),
    scenario!(backlogs::two_digests),
    scenario!(backlogs::a_checklist, "backlog."),
    scenario!(backlogs::a_changed_checklist, "digest."),
];

/// It needs gh, and so has a test of its own.
const FOLLOWER: Scenario = scenario!(follower::a_followed_stack);

/// How the names of the points start that every scenario is killed at. Most of them order its facts.
const COMMON_POINTS: [&str; 4] = ["store.facts", "control.", "talk.", "spare."];

/// How the names of the points start that only [`trees::a_sandbox`] reaches.
const SANDBOX_POINTS: [&str; 2] = ["loan.", "keeper.serve"];

/// How the names of the points start that the suite with a cluster, the follower's test and `portable` reach.
const POINTS_OF_OTHER_TESTS: [&str; 5] = ["slurm.", "follow.", "launchd.", "program.", "supervisor.awake"];

/// One kill: at the `nth` pass of `point`.
struct Case {
    scenario: &'static Scenario,
    point: String,
    nth: u64,
}

/// Returns how often each point was passed.
fn play(scenario: &Scenario, point: &str, nth: u64) -> BTreeMap<String, u64> {
    let mut world = replaying();
    let tally = world.path("tally");
    fs::create_dir(&tally).unwrap();
    world.program("work", WORK);
    world.set("COHORT_CRASH", format!("{}|{point}|{nth}", tally.display()));
    (scenario.drive)(&world);
    check_promises(&world);
    let files = fs::read_dir(tally).unwrap().flatten();
    files.map(|file| (file.file_name().into_string().unwrap(), file.metadata().unwrap().len())).collect()
}

fn points_in_the_source() -> BTreeSet<String> {
    let mut points = BTreeSet::new();
    for dir in ["src", "runner/src"] {
        add_points(&Path::new(env!("CARGO_MANIFEST_DIR")).join(dir), &mut points);
    }
    points
}

fn add_points(dir: &Path, points: &mut BTreeSet<String>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            add_points(&path, points);
            continue;
        }
        let source = fs::read_to_string(path).unwrap();
        let names = source.split("crash::around(").skip(1).map(|rest| rest.split('"').nth(1).unwrap());
        points.extend(names.flat_map(|name| [format!("{name}.before"), format!("{name}.after")]));
    }
}

/// `CRASH_PASSES` is the most passes of one point in one scenario. They are spread evenly. Only the points whose
/// names start with one of `wanted` are kept.
fn cases(scenarios: &[&'static Scenario], wanted: &[&str]) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut seen = BTreeSet::new();
    for &scenario in scenarios {
        for (point, times) in play(scenario, "none", 1) {
            let is_own = COMMON_POINTS.iter().chain(scenario.own_points).any(|start| point.starts_with(start));
            if (seen.insert(point.clone()) || is_own) && wanted.iter().any(|start| point.starts_with(start)) {
                let stride = times.div_ceil(setting("CRASH_PASSES", 3));
                let passes = (1..=times).step_by(stride as usize);
                cases.extend(passes.map(|nth| Case { scenario, point: point.clone(), nth }));
            }
        }
    }
    cases
}

/// Returns the points at which something was killed.
fn play_all(cases: Vec<Case>) -> BTreeSet<String> {
    let cases = Mutex::new(cases);
    let killed = Mutex::new(BTreeSet::new());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some(Case { scenario, point, nth }) = { cases.lock().unwrap().pop() } {
                    let thread = std::thread::Builder::new().name(format!("{}, {point} #{nth}", scenario.name));
                    let target = point.clone();
                    let tally = thread.spawn(move || play(scenario, &target, nth)).unwrap().join().unwrap();
                    killed.lock().unwrap().extend((tally.get(&point) >= Some(&nth)).then_some(point));
                }
            });
        }
    });
    killed.into_inner().unwrap()
}

#[test]
fn a_kill_at_any_point_breaks_no_promise() {
    let only = std::env::var("CRASH_SCENARIO").ok();
    let mut scenarios: Vec<&Scenario> = SCENARIOS.iter().collect();
    scenarios.retain(|scenario| has_sandbox() || scenario.name != "a_sandbox");
    scenarios.retain(|scenario| !(IS_PORTABLE && scenario.name == "a_spare"));
    scenarios.retain(|scenario| only.as_ref().is_none_or(|name| name == scenario.name));
    let wanted = std::env::var("CRASH_POINTS").unwrap_or_default();
    let cases = cases(&scenarios, &wanted.split(',').collect::<Vec<_>>());
    let total = cases.len();
    assert!(total > 0, "no scenario has that name and such a point");
    let mut killed = play_all(cases);

    if only.is_some() || std::env::var_os("CRASH_POINTS").is_some() {
        say_skipped(&format!("the check that every crash point is reached, since only {total} kills were chosen"));
        return;
    }
    let mut points = points_in_the_source();
    points.retain(|point| !POINTS_OF_OTHER_TESTS.iter().any(|start| point.starts_with(start)));
    killed.retain(|point| !POINTS_OF_OTHER_TESTS.iter().any(|start| point.starts_with(start)));
    // That build keeps no spare trees.
    points.retain(|point| !(IS_PORTABLE && point.starts_with("spare.")));
    if !has_sandbox() {
        say_skipped(&format!("the crash points {SANDBOX_POINTS:?}, since there is no sandbox here"));
        let is_checked = |point: &String| !SANDBOX_POINTS.iter().any(|start| point.starts_with(start));
        points.retain(is_checked);
        killed.retain(is_checked);
    }
    assert_eq!(points.symmetric_difference(&killed).collect::<Vec<_>>(), [""; 0], "these were never reached");
    println!("{total} kills at {} points", points.len());
}

#[test]
#[ignore = "needs gh"]
fn a_kill_around_any_push_or_reply_repeats_nothing() {
    let mut cases = cases(&[&FOLLOWER], &["follow.", "pr.push"]);
    // A poll and a result are written many times, and all alike.
    cases.retain(|case| case.nth == 1 || ["pr.push", "follow.reply"].iter().any(|it| case.point.starts_with(it)));
    let mut killed = play_all(cases);
    killed.retain(|point| point.starts_with("follow."));
    let mut points = points_in_the_source();
    points.retain(|point| point.starts_with("follow."));
    assert_eq!(killed, points);
}
