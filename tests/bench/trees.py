"""The benchmark's section on worktrees of a large repository: making one, and saving a change."""

from __future__ import annotations

import json
import os
import time
from functools import partial

from lab import Lab, laboratory, report, timed, until
from landing import FILES, large_repository


def one_run(lab: Lab) -> tuple[float, float]:
    """Milliseconds from the submit to its step, and from the end of that to the record of its saved change."""
    began = time.time() * 1000
    run = lab("cohort", "run", "--worktree", "--", "sh", "-c", "date +%s%3N; sleep 1; echo new >> src/0/0.txt")
    lab("cohort", "wait", run)
    until("it has left", lambda: not lab.processes(), 60)
    facts = [json.loads(line) for line in (lab.state / "runs" / run / "facts.jsonl").read_text().splitlines()]
    saved = next(fact["at"] for fact in facts if "saved" in fact["fact"])
    ended = json.loads(lab("cohort", "status", run, "--json"))["steps"][0]["endedAt"]
    return int(lab("cohort", "result", run)) - began, saved - ended


def trees() -> None:
    with laboratory() as lab:
        large_repository(lab)
        starts, saves = zip(*(one_run(lab) for _ in range(14)))
        adds = []
        for number in range(5):
            os.sync()
            adds.append(timed(partial(lab, "git", "worktree", "add", "-q", "--detach", f"other-{number}")))
        (lab.root / "src/0/0.txt").write_text("changed")
        statuses = [timed(partial(lab, "git", "status")) for _ in range(11)]
        report(f"to the first step among {FILES:,} files",
               {"the tenth run and later": list(starts[9:]), "the first": [starts[0]], "git worktree add": adds})
        report("saving a change to one file",
               {"the tenth run and later": list(saves[9:]), "the first": [saves[0]], "git status": statuses})
