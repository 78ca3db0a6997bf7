"""The benchmark's section on load: each command with ten times as much to do, and cancelling many runs."""

from __future__ import annotations

import random
from functools import partial

from lab import COHORT, Lab, laboratory, report, timed, until


def copy_run(lab: Lab, real: str, count: int) -> list[str]:
    """Stores a finished run's own files again under other ids, and returns those."""
    names = "plan.json", "status.json", "result.json"
    files = {name: (lab.state / "runs" / real / name).read_text() for name in names}
    copies = ["".join(random.choices("abcdefghjkmnpqrstuvwxyz", k=8)) for _ in range(count)]
    for copy in copies:
        (run := lab.state / "runs" / copy).mkdir(exist_ok=True)
        for name, text in files.items():
            (run / name).write_text(text.replace(real, copy))
    with (lab.state / "history").open("a") as index:
        index.writelines(f"\n{copy} 00000000" for copy in copies)
    return copies


def submit(lab: Lab, count: int, *command: str) -> list[str]:
    (lab.root / "list").write_text("task\n" * count)
    return lab("cohort", "run", "--each", "list", "--", *command).split()


def cancelling(count: int) -> float:
    with laboratory() as lab:
        lab("cohort", "pool", "runs", 0)
        runs = submit(lab, count, "sleep", "600")
        lab.await_running(count)
        millis = timed(partial(lab, "cohort", "cancel", *runs))
        until("no process is left", lambda: not lab.processes(), 30)
        return millis


def commands(count: int) -> dict[str, float]:
    """With that many queued runs, then stored ones, and then steps, messages and files in one run."""
    times = {}
    with laboratory() as lab:
        def measure(load: str, *lines: str) -> None:
            for line in lines:
                script = f"{COHORT} {line} >/dev/null 2>&1; [ $? != 2 ]"
                times[f"{line.split(' $')[0]}, {load}"] = timed(partial(lab, "sh", "-c", script))

        lab("cohort", "pool", "runs", 1)
        holder = lab("cohort", "run", "--", "sleep", 600)
        lab.env["IDS"] = " ".join(submit(lab, count, "true"))
        measure("queued", "status", "list --all", "pool", "reconcile", "doctor", "usage", "cancel $IDS")
        lab("cohort", "cancel", holder)
        until("all have left", lambda: not lab.processes(), 120)
        measure("stored", "wait $IDS", "list --attention", "gc --older-than 0 --dry-run", "rm $IDS")

        lab("sh", "-c", "git init -q p; git -C p -c user.name=B -c user.email=b@example.com commit -qm a --allow-empty")
        steps = lab.chain([{"parallel": [{"run": ["echo"], "count": count}], "concurrency": 4}])
        lab.env["RUN"] = lab("cohort", "run", "--no-sync-work", steps)
        lab("cohort", "wait", lab.env["RUN"])
        measure("steps", "status $RUN", "logs $RUN", "result $RUN", "report $RUN", "rerun --dry-run $RUN")
        lab.env["RUN"] = lab("cohort", "run", "--cwd", "p", "--worktree", "--", "sh", "-c", f"seq {count} | split -l1")
        lab("cohort", "wait", lab.env["RUN"])
        measure("files", "diff $RUN", "diff --stat $RUN", "apply $RUN")
    return times


def load() -> None:
    report("cancelling running runs", {"1,000": [cancelling(1000)], "100": [cancelling(100)]})
    small, large = commands(200), commands(2000)
    print("with 200 and with 2,000, ms")
    for name, millis in small.items():
        print(f"  {name:44}{millis:8.0f}{large[name]:8.0f}{large[name] / millis:6.1f}x")
