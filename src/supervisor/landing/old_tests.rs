//! Gives the old tests of a batch their own checkout and set-up.
//!
//! A set-up may build or copy the tests. Old tests that only took the place of the new ones after it would not be run.

use std::io;

use super::Lander;
use crate::model::land::{Batch, LandingFact, OldTestsCommit, Suite};
use crate::supervisor::old_tests::Search;
use crate::worktree::Tree;
use crate::worktree::land::LandingTree;

impl Lander<'_> {
    /// The fact that `batch` is to be checked. A draft gets its old tests once the hooks have had their turn.
    pub(super) fn merged(&self, tree: &Tree, mut batch: Batch) -> io::Result<LandingFact> {
        if batch.hooks.is_none() {
            let suites = self.suites_of_old_tests(tree, &batch)?;
            batch.suites.extend(suites);
        }
        Ok(LandingFact::Merged(Box::new(batch)))
    }

    /// Checks with the same old tests share a suite. It has all the checks before them too, whose output they may need.
    fn suites_of_old_tests(&self, tree: &Tree, batch: &Batch) -> io::Result<Vec<Suite>> {
        let search = Search::in_batch(self.plan, batch);
        let mut all = Vec::new();
        for suite in &batch.suites {
            let Some(setup) = &suite.setup else { continue };
            let mut own: Vec<Suite> = Vec::new();
            for (index, check) in suite.checks.iter().enumerate() {
                let Some(tests) = search.old_tests(check, Some(&setup.script), tree, &batch.tree)? else { continue };
                let checks = suite.checks[..=index].to_vec();
                match own.iter_mut().find(|it| it.old_tests.as_ref().is_some_and(|old| old.tests == tests)) {
                    Some(alike) => alike.checks = checks,
                    None => {
                        let commit = LandingTree { tree, commit: &batch.commit }.commit_old_tests(&tests.tree)?;
                        let old_tests = Some(OldTestsCommit { commit, tests });
                        own.push(Suite { setup: suite.setup.clone(), checks, old_tests });
                    }
                }
            }
            all.append(&mut own);
        }
        Ok(all)
    }
}
