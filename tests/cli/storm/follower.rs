//! Random kills while requests are opened, mended, answered and merged.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::SIGKILL;

use super::{is_near_giving_up, is_still};
use crate::github::site::{GitHub, make_polls_due, turns, with_github};
use crate::support::*;

const REQUESTS: u64 = 2;
/// More could rightly use up the restarts that a step is allowed.
const MOST_KILLS: u64 = 18;

/// A keeper is spared unless it is a follower's: an agent that loses its own is rightly not done.
fn kill_something(world: &World, random: &mut Rng) -> u64 {
    let mut active = std::fs::read_dir(world.path("state/active")).unwrap().flatten();
    if active.any(|mark| is_near_giving_up(world, &mark.file_name().to_string_lossy())) {
        return 0;
    }
    let mut victims = world.processes();
    let is_victim = |arguments: &str| {
        ["__follow", "__poll", "__supervise"].iter().any(|it| arguments.starts_with(&format!("cohort {it}")))
    };
    victims.retain(|(pid, arguments)| is_victim(arguments) && is_still(*pid, arguments));
    random.choice(victims).map(|(pid, _)| send(pid, SIGKILL)).into_iter().count() as u64
}

/// Returns how many kills it made.
fn play(world: &World, github: &GitHub, random: &mut Rng) -> u64 {
    let mut kills = 0;
    let mut strike_until = |what: &str, condition: &dyn Fn() -> bool| {
        let most = kills + MOST_KILLS / 3;
        until(what, || {
            make_polls_due(world);
            world.cohort("reconcile").ok();
            std::thread::sleep(Duration::from_millis(random.u64(..500)));
            kills += if kills < most { kill_something(world, random) } else { 0 };
            condition()
        });
    };
    world.write("../tasks.txt", "DO echo b > b\nDO echo c > c\n");
    world.run("--each ../tasks.txt --pr --verify true live");
    strike_until("all are open", &|| github.pulls().len() as u64 == REQUESTS);
    (1..=REQUESTS).for_each(|number| github.comment(number, "alice", &format!("DO echo asked >> asked{number}")));
    strike_until("all have a reply", &|| (1..=REQUESTS).all(|number| !github.replies(number).is_empty()));
    (1..=REQUESTS).for_each(|number| _ = github.squash(number));
    strike_until("all have ended", &|| world.sh("ls $COHORT_HOME/active").ok().is_empty());
    kills
}

#[test]
#[ignore = "needs gh"]
fn with_followers_and_pollers_killed_each_comment_is_acted_on_and_answered_once() {
    let mut random = Rng::with_seed(setting("STORM_SEED", 1));
    let mut kills = 0;
    while kills < setting("STORM_KILLS", 100) / 5 {
        let (world, github) = with_github();
        kills += play(&world, &github, &mut random);
        assert_eq!(
            world.sh("git -C ../remote show main:asked1 main:asked2 main:b main:c | xargs").ok(),
            "asked asked b c"
        );
        assert_eq!(
            (github.pulls().len(), github.replies(1).len(), github.replies(2).len(), turns(&world)),
            (2, 1, 1, 4)
        );
        assert_has(world.cohort("wait --batch").ok(), &["2 of 2 merged"]);
    }
    println!("{kills} kills");
}
