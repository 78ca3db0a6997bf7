"""The benchmark's section on the sandbox: what it adds to a step, and to a running one."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from lab import Lab, field, laboratory, race, read, report

STEPS = 50
RUNNING = 50


def memory(lab: Lab, *flags: str) -> float:
    """Kilobytes of PSS that cohort's own processes hold for each running step."""
    lab("cohort", "pool", "runs", 0)
    for _ in range(RUNNING):
        lab("cohort", "run", "--cwd", "project", *flags, "--", "sleep", 1000)
    lab.await_running(RUNNING)
    inits = [proc for proc in Path("/proc").glob("[0-9]*") if b"\0__init\0" in read(proc / "cmdline")]
    return sum(field(proc / "smaps_rollup", "Pss") for proc in lab.processes() + inits) / RUNNING


def sandbox() -> None:
    with laboratory() as lab:
        (lab.root / "project").mkdir()
        run = partial(lab, "cohort", "run", "-qw", "--cwd", "project", lab.chain([{"run": ["true"]}] * STEPS))
        times = race({"confined": partial(run, "--sandbox"), "not": run}, 9)
        added = [confined - plain for confined, plain in zip(times["confined"], times["not"])]
        report(f"a step of a {STEPS}-step chain", {"added": added, **times}, STEPS)
    for name, flags in ("confined", ["--sandbox"]), ("not", []):
        with laboratory() as lab:
            (lab.root / "project").mkdir()
            print(f"a running step, {name}: {memory(lab, *flags):.0f} kB of PSS", flush=True)
