//! Reads the runs that pi-cohort left in the temporary directory. Nothing is ever written there.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use runner::durable;
use runner::environ::Environ;
use serde_json::Value;

use crate::model::error::Result;
use crate::model::id::{RunId, StepId, ambiguous};
use crate::model::outcome::{State, StepState};
use crate::model::plan::Mode;
use crate::model::status::{Cause, Status, StepStatus};
use crate::model::usage::{Tokens, Usage};
use crate::runtime;

const LARGEST_STATUS: u64 = 16 << 20;

/// Anyone can write to the temporary directory, so only this user's own files count, and no links.
fn is_ours(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_symlink() && found.uid() == nix::unistd::geteuid().as_raw())
}

fn directories(environ: &Environ) -> Vec<(RunId, PathBuf)> {
    let inside =
        |dir: PathBuf| durable::names(&dir).unwrap_or_default().into_iter().map(move |name| (dir.join(&name), name));
    let temporary =
        ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| runtime::variable(environ, name)).unwrap_or("/tmp");
    let roots = inside(temporary.into()).filter(|(path, name)| name.starts_with("pi-cohort-") && is_ours(path));
    let runs = roots.map(|(root, _)| root.join("async-subagent-runs")).filter(|runs| is_ours(runs)).flat_map(inside);
    runs.filter(|(path, _)| is_ours(path)).filter_map(|(path, name)| Some((name.try_into().ok()?, path))).collect()
}

pub fn all(environ: &Environ) -> Vec<Status> {
    directories(environ).into_iter().filter_map(|(id, dir)| read(id, &dir)).collect()
}

pub fn find(environ: &Environ, prefix: &str) -> Result<Option<Status>> {
    let matching =
        directories(environ).into_iter().filter(|(id, _)| !prefix.is_empty() && id.as_str().starts_with(prefix));
    let mut found: Vec<Status> = matching.filter_map(|(id, dir)| read(id, &dir)).collect();
    match found.iter().position(|status| status.run_id.as_str() == prefix) {
        Some(exact) => Ok(Some(found.swap_remove(exact))),
        None if found.len() > 1 => {
            Err(ambiguous(prefix, &found.into_iter().map(|status| status.run_id).collect::<Vec<_>>()))
        }
        None => Ok(found.pop()),
    }
}

fn read(id: RunId, dir: &Path) -> Option<Status> {
    let path = Some(dir.join("status.json")).filter(|path| is_ours(path))?;
    let mut bytes = Vec::new();
    OpenOptions::new()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)
        .ok()?
        .take(LARGEST_STATUS)
        .read_to_end(&mut bytes)
        .ok()?;
    let old: Value = serde_json::from_slice(&bytes).ok()?;

    let steps: Vec<StepStatus> =
        old["steps"].as_array().into_iter().flatten().enumerate().map(|(index, old)| step(index, old)).collect();
    let state: State = word(&old["state"])?;
    let usage = Usage::new(
        tokens(&old["totalTokens"]).unwrap_or_default(),
        old["totalCost"].as_f64().or(old["totalCost"]["costUsd"].as_f64()),
    );
    let started_at = time(&old["startedAt"]).unwrap_or(0);
    Some(Status {
        cause: Cause { error: text(&old["error"]), ..Cause::default() },
        mode: word(&old["mode"]).unwrap_or(Mode::Single),
        name: steps.iter().map(StepStatus::title).collect::<Vec<_>>().join(","),
        pid: old["pid"].as_i64().and_then(|pid| pid.try_into().ok()),
        cwd: text(&old["cwd"]).unwrap_or_default().into(),
        last_update: time(&old["lastUpdate"]).unwrap_or(started_at),
        ended_at: time(&old["endedAt"]),
        totals: usage.into(),
        legacy: true,
        steps,
        ..Status::bare(id, state, started_at)
    })
}

fn step(index: usize, old: &Value) -> StepStatus {
    StepStatus {
        id: StepId::RUN.child(index),
        agent: text(&old["agent"]),
        status: word::<StepState>(&old["status"]).unwrap_or_default(),
        cause: Cause { error: text(&old["error"]), ..Cause::default() },
        label: text(&old["label"]),
        exit_code: old["exitCode"].as_i64().and_then(|code| code.try_into().ok()),
        started_at: time(&old["startedAt"]),
        ended_at: time(&old["endedAt"]),
        duration_ms: time(&old["durationMs"]),
        model: text(&old["model"]),
        session_file: text(&old["sessionFile"]).map(Into::into),
        tokens: tokens(&old["tokens"]),
        current_tool: text(&old["currentTool"]),
        ..StepStatus::default()
    }
}

/// An enum by its name, which may be `completed` for our `complete`.
fn word<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
    serde_json::from_value(if value == "completed" { "complete".into() } else { value.clone() }).ok()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn time(value: &Value) -> Option<u64> {
    value.as_f64().map(|millis| millis as u64)
}

fn tokens(value: &Value) -> Option<Tokens> {
    let sum = Tokens::new(value["input"].as_u64()?, value["output"].as_u64()?, 0, 0);
    Some(Tokens { total: value["total"].as_u64().unwrap_or(sum.total), ..sum })
}
