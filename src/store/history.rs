//! An index of runs in the order of their submission, so that the newest are found without
//! reading the rest. It can be rebuilt from `runs/`, and is believed only for runs that exist.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use runner::{digest, durable};

use super::{Home, QueueLock, RunDir};
use crate::model::id::RunId;
use crate::model::plan::{Parent, Plan};

const BLOCK: u64 = 8 << 10;
/// The submitter of a run whose plan could not be read when the index was rebuilt.
const UNKNOWN: &str = "-";

pub struct History<'a> {
    home: &'a Home,
    path: PathBuf,
}

impl History<'_> {
    pub(super) fn new(home: &Home) -> History<'_> {
        History { home, path: home.root.join("history") }
    }

    /// Tells apart the runs that `last` chooses among.
    pub fn submitter(project: &Path, parent: Option<&Parent>) -> String {
        digest::of_bytes(
            crate::model::json::canonical(serde_json::json!([project.to_string_lossy(), parent])).as_bytes(),
        )[..8]
            .to_owned()
    }

    /// This does not sync. A run stays in `active/` until [`History::sync`] has been called for it.
    pub fn add(&self, queue: &QueueLock, plan: &Plan) -> io::Result<()> {
        self.add_all(queue, &[&plan.run_id], &plan.submitter)
    }

    pub(super) fn add_all(&self, queue: &QueueLock, ids: &[&RunId], submitter: &str) -> io::Result<()> {
        if !self.path.exists() {
            self.rebuild(queue)?;
        }
        // The line feed comes first, so that a torn line does not spoil the next.
        let lines: String = ids.iter().map(|id| format!("\n{id} {submitter}")).collect();
        durable::append(&self.path)?.write_all(lines.as_bytes())
    }

    pub fn sync(&self) -> io::Result<()> {
        durable::optional(durable::sync(&self.path)).map(drop)
    }

    pub fn rebuild(&self, _: &QueueLock) -> io::Result<()> {
        let lines = self.scan()?.into_iter().rev().map(|(id, submitter)| format!("\n{id} {submitter}"));
        durable::replace(&self.path, lines.collect::<String>().as_bytes())
    }

    /// Every run with its submitter, newest first, from the runs themselves.
    fn scan(&self) -> io::Result<Vec<(RunId, String)>> {
        self.scan_except(&HashSet::new())
    }

    pub fn scan_except(&self, known: &HashSet<RunId>) -> io::Result<Vec<(RunId, String)>> {
        let describe = |id: RunId| {
            let run = self.home.run(&id);
            match run.plan() {
                Ok(plan) => (plan.submitted, id, plan.submitter),
                Err(_) => {
                    (run.status().map_or(0, |status| status.started_at.saturating_mul(1_000_000)), id, UNKNOWN.into())
                }
            }
        };
        let mut runs: Vec<_> =
            self.home.all_runs()?.into_iter().filter(|id| !known.contains(id)).map(describe).collect();
        runs.sort_by(|a, b| b.cmp(a));
        Ok(runs.into_iter().map(|(_, id, submitter)| (id, submitter)).collect())
    }

    /// The indexed runs with their submitters, newest first, read only as far as they are wanted.
    pub fn newest(&self) -> impl Iterator<Item = (RunId, String)> + use<> {
        let file = File::open(&self.path).ok();
        let mut unread = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |file| file.len());
        let mut text: Vec<u8> = Vec::new();
        let lines = std::iter::from_fn(move || {
            loop {
                if let Some(start) = text.iter().rposition(|&byte| byte == b'\n') {
                    return String::from_utf8_lossy(&text.split_off(start)[1..]).into_owned().into();
                }
                let mut block = vec![0; Some(unread.min(BLOCK)).filter(|&size| size > 0)? as usize];
                unread -= block.len() as u64;
                file.as_ref()?.read_exact_at(&mut block, unread).ok()?;
                block.append(&mut text);
                text = block;
            }
        });
        lines.filter_map(|line| {
            line.split_once(' ').and_then(|(id, submitter)| Some((id.parse().ok()?, submitter.to_owned())))
        })
    }

    /// The newest run of a submitter.
    pub fn last(&self, submitter: &str) -> Option<RunDir> {
        let member = |(id, noted): (RunId, String)| {
            let run = self.home.run(&id);
            let is_member =
                noted == submitter || noted == UNKNOWN && run.plan().is_ok_and(|plan| plan.submitter == submitter);
            (is_member && run.exists()).then_some(run)
        };
        self.newest().find_map(member).or_else(|| self.scan().ok()?.into_iter().find_map(member))
    }

    /// The runs whose ids start with `prefix`.
    pub fn matching(&self, prefix: &str) -> io::Result<Vec<RunId>> {
        let indexed = self.indexed(prefix).unwrap_or_default().into_iter();
        let active = self.home.active()?.into_iter().filter(|id| id.as_str().starts_with(prefix));
        let mut found: Vec<RunId> = indexed.chain(active).filter(|id| self.home.run(id).exists()).collect();
        if found.is_empty() {
            found = self.home.all_runs()?;
            found.retain(|id| id.as_str().starts_with(prefix));
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// A piece at a time, since fresh memory for the whole index would cost more than the search.
    fn indexed(&self, prefix: &str) -> io::Result<Vec<RunId>> {
        let (mut reader, mut lines, mut found) = (BufReader::new(File::open(&self.path)?), String::new(), Vec::new());
        while (&mut reader).take(8 * BLOCK).read_to_string(&mut lines)? + reader.read_line(&mut lines)? > 0 {
            if lines.contains(prefix) {
                let ids =
                    lines.lines().filter(|line| line.starts_with(prefix)).filter_map(|line| line.split(' ').next());
                found.extend(ids.filter_map(|id| id.parse::<RunId>().ok()));
            }
            lines.clear();
        }
        Ok(found)
    }
}
