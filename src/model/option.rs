//! The names of the options of a run, by which hints and forms refer to them.

/// Declares the enum, its list and its names together, so that none of them can lack an option.
macro_rules! options {
    ($($variant:ident = $name:literal,)+) => {
        /// One of the [`Options`](super::spec::Options), as a user gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(not(feature = "web"), expect(dead_code, reason = "only the web form names every option"))]
        pub enum SpecOption {
            $($variant,)+
        }

        impl SpecOption {
            #[cfg(feature = "web")]
            pub const ALL: &[SpecOption] = &[$(SpecOption::$variant,)+];

            /// The flag without its dashes.
            pub fn name(self) -> &'static str {
                match self {
                    $(SpecOption::$variant => $name,)+
                }
            }
        }
    };
}

options! {
    Label = "label",
    Key = "key",
    Cwd = "cwd",
    After = "after",
    Base = "base",
    Notify = "notify",
    MaxCost = "max-cost",
    MaxTokens = "max-tokens",
    WaitForQuota = "wait-for-quota",
    WorktreeSetup = "worktree-setup",
    NoSyncWork = "no-sync-work",
    NoBaseline = "no-baseline",
    By = "by",
    InOrder = "in-order",
    Only = "only",
    Limit = "limit",
    Template = "template",
    Land = "land",
    Pr = "pr",
    Onto = "onto",
    TotalCost = "total-cost",
    OnLanded = "on-landed",
    NotifyBatch = "notify-batch",
    Runtime = "runtime",
    Model = "model",
    Thinking = "thinking",
    Permissions = "permissions",
    Timeout = "timeout",
    IdleTimeout = "idle-timeout",
    Retries = "retries",
    Verify = "verify",
    Review = "review",
    BestOf = "best-of",
    Pool = "pool",
    Worktree = "worktree",
    NoWorktree = "no-worktree",
    MayAsk = "may-ask",
    Backend = "backend",
    Sandbox = "sandbox",
    SandboxWrite = "sandbox-write",
    SandboxEnv = "sandbox-env",
    Input = "input",
}
