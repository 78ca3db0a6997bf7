//! `.worktreeinclude`.

use crate::branches::finished;
use crate::landing::land;
use crate::support::*;

fn project(list: &str) -> World {
    let world = World::new();
    world.repository(&[
        (".gitignore", ".env*\nlocal/\n"),
        (".worktreeinclude", list),
        (".env", "KEY=canary\n"),
        (".env.production", ""),
        ("local/deep/a b", ""),
        ("local/large", ""),
        ("tracked", "committed\n"),
    ]);
    world
}

#[test]
fn listed_files_are_in_each_tree_before_its_set_up_however_the_list_is_saved() {
    for list in [".env\nlocal/**\n!local/large\ntracked\n", "\u{feff}.env\r\n\r\n# Mine\r\nlocal/deep/\r\ntracked"] {
        let world = project(list);
        world.sh("chmod 640 .env; echo edited > tracked").ok();
        let setup = "mark $(stat -c %a .env) $(ls .env*) $(find local -type f) $(cat tracked)";
        let id = finished(
            &world,
            "echo changed > .env; touch new",
            &format!("New --base main --worktree-setup '{setup}' --verify true"),
        );
        land(&world, &id, 0);
        assert_eq!(world.marks(), ["640 .env local/deep/a b committed"].repeat(2));
        assert_eq!(world.read(".env"), "KEY=canary\n");
    }
}

#[test]
fn an_included_file_never_becomes_the_work() {
    for script in ["git add -f .env", "git add -f .env; git commit -qm all", "echo local/ > .gitignore"] {
        let world = project(".env\n");
        land(&world, &finished(&world, &format!("touch new; {script}"), "New"), 0);
        assert_eq!(world.sh("test -e new && git log --all -p | grep -c canary").stdout, "0\n", "{script}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_a_sandbox_hides_is_not_included() {
    let world = project(".env\nlocal\n");
    let look = "test -e local/large && ! grep -rs canary .env";
    let steps =
        serde_json::json!([{"run": format!("{look} && touch new"), "verify": look, "sandbox": {"hide": [".env"]}}]);
    let id = world.chain(&steps.to_string(), "--worktree");
    world.wait(&id, 0);
    land(&world, &id, 0);
}
