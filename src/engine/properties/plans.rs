//! Random graphs.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use crate::model::best_of::BestOf;
use crate::model::land::{Automatic, Land};
use crate::model::plan::Plan;
use crate::model::step::{Block, Condition, Expand, Expression, Group, Merge, Node, OnConflict, Repeat, Step};
use crate::model::task::{AgentCall, Call, Options, Task, Tree};

pub fn command(script: &str) -> Task {
    Task { call: Call::Shell(script.into()), input: "{previous}".into(), options: Options::default() }
}

fn task() -> impl Strategy<Value = Task> {
    let tree = prop::option::weighted(0.3, prop_oneof![Just(Tree::Own), Just(Tree::Shared)]);
    (any::<[bool; 6]>(), 0..3u32, tree, 0..4u8).prop_map(
        |([agent, verify, continue_on_error, reads, diff, review], retries, tree, word)| {
            let model = Some(word.to_string());
            let fallback = AgentCall { model, fallback_models: vec!["other".into()], ..AgentCall::default() };
            let call = if agent { Call::Agent(Box::new(fallback)) } else { Call::Shell(word.to_string()) };
            let verify = verify.then(|| "check".into());
            let reviewer = || {
                let options = Options { tree: tree.map(|_| Tree::Shared), reads_diff: true, ..Options::default() };
                Arc::new(Task { call: Call::Agent(Box::default()), input: "{diff}".into(), options })
            };
            let options = Options {
                verify,
                review: (agent && review).then(reviewer),
                continue_on_error,
                retries,
                tree,
                reads_diff: reads && diff,
                sandbox: (word == 3).then(Default::default),
                ..Options::default()
            };
            Task { call, input: if reads { "{previous}" } else { "{task}" }.into(), options }
        },
    )
}

fn conditional(node: impl Strategy<Value = Node>) -> impl Strategy<Value = Step> {
    (node, 0..12u8).prop_map(|(node, die)| {
        let condition = match die {
            0 | 1 => Some(Condition::Expression(Expression { text: die.to_string(), ..Expression::default() })),
            2 => Some(Condition::Command(command("if").into())),
            _ => None,
        };
        Step { condition: condition.map(Arc::new), ..node.into() }
    })
}

/// Each step needs the one before, or some of the earlier ones. Then the list may be turned round.
fn list(step: impl Strategy<Value = Step>, most: usize) -> impl Strategy<Value = Vec<Step>> {
    (prop::collection::vec((step, prop::option::weighted(0.4, 0..32u32)), 1..=most), 0..5u8).prop_map(|(steps, die)| {
        let mut steps: Vec<Step> = (0u32..)
            .zip(steps)
            .map(|(index, (step, mask))| Step {
                needs: mask.map(|mask| (0..index).filter(|need| mask >> need & 1 == 1).collect()),
                ..step
            })
            .collect();
        if die == 0 {
            let last = steps.len() as u32 - 1;
            for (index, step) in steps.iter_mut().enumerate() {
                step.needs = Some(step.needs_at(index).iter().map(|need| last - need).collect());
            }
            steps.reverse();
        }
        steps
    })
}

/// It starts with a plain command, by which a test can count it.
pub fn finally() -> impl Strategy<Value = Vec<Step>> {
    prop::option::of(prop::option::of(conditional(task().prop_map(|task| Node::Task(task.into()))))).prop_map(|more| {
        more.map(|more| [command("finally").into()].into_iter().chain(more).collect()).unwrap_or_default()
    })
}

fn block(step: impl Strategy<Value = Step>) -> impl Strategy<Value = Node> {
    (list(step, 3), finally(), 0..4u8, 0..4u8).prop_map(|(steps, finally, tree, tolerance)| {
        Node::Block(Arc::new(Block {
            steps,
            finally,
            has_tree: tree == 0,
            continue_on_error: tolerance == 0,
            ..Block::default()
        }))
    })
}

fn group(step: impl Strategy<Value = Step>) -> impl Strategy<Value = Node> {
    let own = |mut task: Task| {
        task.options.tree = task.options.tree.map(|_| Tree::Own);
        Node::Task(task.into())
    };
    let member = conditional(prop_oneof![2 => task().prop_map(own), 1 => block(step)]);
    (prop::collection::vec(member, 1..4), 1..4u32, any::<[bool; 3]>(), 0..5u8).prop_map(
        |(mut members, concurrency, [fail_fast, fans_out, into_tree], merge)| {
            members.truncate(if fans_out { 1 } else { 3 });
            let (output, item) = ("list".into(), "item".into());
            let expand = fans_out.then(|| Expand {
                output,
                path: String::new(),
                item,
                key: None,
                max_items: None,
                fail_on_empty: false,
            });
            let resolver =
                Task { options: Options { tree: Some(Tree::Own), ..Options::default() }, ..command("resolve") };
            let ways = [OnConflict::LeaveOut, OnConflict::Fail, OnConflict::Resolve(resolver.into())];
            let merge = ways.into_iter().nth(merge.into()).map(|on_conflict| Merge { into_tree, on_conflict });
            Node::Group(Arc::new(Group {
                best_of: None,
                members,
                expand,
                concurrency,
                fail_fast,
                label: None,
                name: None,
                collect: None,
                merge,
            }))
        },
    )
}

fn best_of(step: impl Strategy<Value = Step>) -> impl Strategy<Value = Node> {
    (list(step, 2), finally(), 2..4usize, any::<bool>()).prop_map(|(steps, finally, count, has_reviewer)| {
        let attempt: Step = Node::Block(Arc::new(Block { steps, finally, has_tree: true, ..Block::default() })).into();
        let options = Options { tree: Some(Tree::Own), reads_diff: true, ..Options::default() };
        let reviewer = Task { call: Call::Agent(Box::default()), input: "{diff}".into(), options };
        Node::Group(Arc::new(Group {
            members: vec![attempt; count],
            expand: None,
            concurrency: count as u32,
            fail_fast: false,
            label: None,
            name: None,
            collect: None,
            merge: None,
            best_of: Some(BestOf { reviewer: has_reviewer.then(|| reviewer.into()) }),
        }))
    })
}

pub fn step() -> impl Strategy<Value = Step> {
    let leaf = prop_oneof![6 => task().prop_map(|task| Node::Task(task.into())), 1 => Just(Node::Approve("go?".into())), 1 => Just(Node::Ask("what?".into()))];
    conditional(leaf).prop_recursive(3, 10, 3, |inner| {
        let repeat = |(body, max)| Node::Repeat(Arc::new(Repeat { body, until: Some(command("until").into()), max }));
        let review = |(mut task, step): (Task, Step)| {
            task.call = Call::Agent(Box::default());
            let body = vec![task.into(), step, Node::Approve("good?".into()).into()];
            Node::Repeat(Arc::new(Repeat { body, until: None, max: 1 }))
        };
        let review = (task(), inner.clone()).prop_map(review);
        conditional(prop_oneof![
            review,
            block(inner.clone()),
            group(inner.clone()),
            (list(inner, 2), 1..3u32).prop_map(repeat)
        ])
    })
}

pub fn chain() -> impl Strategy<Value = Vec<Step>> {
    prop_oneof![5 => list(step(), 4), 1 => best_of(step()).prop_map(|group| vec![group.into()])]
}

pub fn landing(count: usize, retries: u32, alone: bool, is_automatic: bool) -> Vec<Step> {
    let step = |index| {
        let run = format!("w{index}").parse().unwrap();
        let land = Land {
            run,
            work: None,
            onto: "main".into(),
            verify: None,
            retries,
            exact: false,
            alone,
            only_verified: false,
            requests: None,
            commits: Default::default(),
            prepared: None,
            automatic: is_automatic.then(|| Automatic { settings: "/settings".into() }),
        };
        let options = Options { continue_on_error: true, ..Options::default() };
        Step {
            needs: Some([].into()),
            ..Task { call: Call::Land(Box::new(land)), input: String::new(), options }.into()
        }
    };
    (0..count).map(step).collect()
}

pub fn plan(id: &str, chain: &[Step], finally: &[Step], notify: bool, setup: bool) -> Arc<Plan> {
    let plan = json!({
        "schemaVersion": 3, "runId": id, "submitted": 0, "site": {"host": "", "bootId": "", "pidNamespace": 0}, "circle": "", "umask": 0,
        "nice": 0, "rlimits": [], "ancestors": [], "notify": notify.then_some("tell"), "pieceOfWork": {"notifiesBatch": notify}, "budget": {}, "limits": {}, "autoRepin": false, "runtimes": {}, "notes": [],
        "worktrees": {"checkout": "/", "gitDir": "/", "base": "base", "setup": setup.then_some("set up"), "setupTimeout": 1},
        "work": {"mode": "chain", "name": "", "cwd": "/", "task": "task", "chain": chain, "finally": finally, "prompts": [], "waitForQuota": 5000},
    });
    Arc::new(serde_json::from_value(plan).unwrap())
}
