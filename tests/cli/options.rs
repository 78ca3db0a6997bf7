//! What the tests share that compare a face's options with the command line's.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Every option of `run` that goes into a plan and needs no sandbox, but `--after`.
pub const EVERY_FLAG: &str = "--input area=api --label All --base HEAD --notify true --max-cost 2.5 --max-tokens 9000 \
    --wait-for-quota 2m --worktree-setup 'touch ready' --no-sync-work --runtime live --model small --thinking low \
    --permissions edit --timeout 5m --idle-timeout 4m --retries 2 --verify 'test -e ready' --pool one --pool two \
    --may-ask --backend local --key k";

impl World {
    /// The long flags of a command, without those that only choose how it prints.
    pub fn flags(&self, command: &str) -> Vec<String> {
        let help = self.cohort(&format!("{command} -h")).ok();
        let lines = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags = lines.filter_map(|line| line.split_whitespace().take(2).find_map(|word| word.strip_prefix("--")));
        flags.filter(|flag| !["help", "json", "quiet"].contains(flag)).map(str::to_owned).collect()
    }

    /// Makes a repository with the saved chain `options`, and returns a run for `--after`.
    pub fn for_every_option(&self) -> String {
        let chain = "{inputs: {area: {required: true}}, chain: [{agent: worker, task: '{task} {inputs.area}'}]}";
        self.repository(&[(".cohort/chains/options.chain.yaml", chain)]);
        self.run("-- true")
    }

    /// The parts of a run's plan that its options decide.
    pub fn options_in_plan(&self, id: &str) -> Value {
        let plan: Value = serde_json::from_slice(&fs::read(self.run_file(id, "plan.json")).unwrap()).unwrap();
        let fields = ["label", "after", "notify", "budget", "syncWork", "worktrees", "work"].map(|name| &plan[name]);
        assert!(fields.iter().all(|field| !field.is_null()), "{plan}");
        json!([fields, plan["source"]["defaults"]])
    }
}
