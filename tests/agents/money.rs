//! Spending that is not a plain reply, and caps that act within an attempt.

use serde_json::json;

use crate::lab::Lab;

#[test]
fn a_codex_sub_agent_is_counted_once() {
    for args in [json!([]), json!(["--color", "never"])] {
        let lab = Lab::new();
        let task = r#"TOOL:multi_agent_v1.spawn_agent {"message": "hello"}
BASH:until grep -rh token_usage_record ~/.codex/sessions | grep -v $CODEX_THREAD_ID.,.turn; do sleep 0.1; done"#;
        let id = lab.chain(json!([{"agent": "codex", "task": task, "args": args}]), "");
        assert_eq!(lab.wait(&id, 0)["totalTokens"]["total"], lab.tokens_served());
        assert_eq!(lab.requests().len(), 4);
        assert_eq!(lab.wait(&lab.cohort(&format!("continue {id} more")).ok(), 0)["totalTokens"]["total"], 120);
    }
}

#[test]
fn pis_compaction_is_counted() {
    let lab = Lab::new();
    let compaction = r#""compaction": {"reserveTokens": 127950, "keepRecentTokens": 1},"#;
    lab.sh(&format!("sed -i 's/^{{/{{{compaction}/' ~/.pi/agent/settings.json")).ok();
    let id = lab.run("pi SAY:one");
    assert_eq!(lab.wait(&id, 0)["totalTokens"]["total"], lab.tokens_served());
    assert!(lab.requests().len() > 1, "it did not compact");
}

#[test]
fn a_cap_on_cost_stops_claude_within_its_attempt_and_spares_a_final_answer() {
    let lab = Lab::new();
    let task: String = (1..=9).map(|number| format!("BASH:echo {number}\n")).collect();
    let id = lab.with_text("run claude --max-cost 0.002 -", &task).ok();
    let paused = lab.wait(&id, 3);
    assert_eq!((&paused["reason"], &paused["totalCost"], lab.requests().len()), (&json!("budget"), &json!(0.0024), 3));
    lab.cohort(&format!("resume {id} --max-cost 1")).ok();
    assert_eq!(lab.wait(&id, 0)["totalTokens"]["total"], lab.tokens_served());

    assert_eq!(lab.cohort("run -w claude --max-cost 0.0001 SAY:final").ok(), "final");
}
