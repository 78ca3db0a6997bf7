"""The benchmark's section on `run --each TODO.md --land`, in a repository of 200 files."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from functools import partial

from lab import Lab, laboratory, report, timed

# The numbers of the tasks that the task of this number waits for.
Shape = Callable[[int], list[int]]

FILES = 200
# A task notes when it began and when the branch last moved, and edits the file that it names.
TASK = """echo $(date +%s.%N) $(stat -c %.9Y $HOME/.git/refs/heads/main) >> $HOME/starts
echo done > $(grep -o 'src/[0-9]*')"""
CHECK = "echo $COHORT_RUN_ID >> $HOME/checks"


def independent(_: int) -> list[int]:
    return []


def chain(number: int) -> list[int]:
    return [number - 1] if number else []


def graph(number: int) -> list[int]:
    return random.Random(number).sample(range(number), min(number, number % 4))


def checklist(lab: Lab, count: int, shape: Shape) -> None:
    """Makes the lab's own folder a repository with a TODO.md."""
    lines = []
    for number in range(count):
        after = ", ".join(f"T{other}" for other in shape(number))
        lines.append(f"- [ ] T{number} Edit src/{number}" + (f" (after {after})\n" if after else "\n"))
    (lab.root / "TODO.md").write_text("".join(lines))
    (lab.root / ".gitignore").write_text("/*\n!/TODO.md\n!/.gitignore\n!/src\n")
    (lab.root / "src").mkdir()
    for number in range(FILES):
        (lab.root / f"src/{number}").write_text(f"{number}\n")
    (lab.root / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
    lab("git", "init", "-qb", "main")
    lab("git", "add", ".")
    lab("git", "commit", "-qm", "first")


def submit(lab: Lab, task: str, *flags: str) -> str:
    return lab("cohort", "run", "--each", "TODO.md", "--land", "--verify", CHECK, *flags, "--", "sh", "-c", task)


def night(lab: Lab, count: int, shape: Shape) -> float:
    """The milliseconds until all has landed."""
    checklist(lab, count, shape)
    millis = timed(partial(submit, lab, TASK, "-qw"))
    edited = lab("git", "grep", "-l", "done", "main", "--", "src").split()
    assert (lab.root / "TODO.md").read_text().count("[x]") == len(edited) == count
    return millis


def submits(count: int) -> None:
    times = []
    for _ in range(5):
        with laboratory() as lab:
            checklist(lab, count, graph)
            times.append(timed(partial(submit, lab, "sleep 100")))
            assert len(list(lab.state.glob("runs/*"))) > count
    report(f"reading and submitting {count:,} tasks with dependencies", {"cohort": times})


def growth(small: int, shape: Shape) -> None:
    times: dict[str, list[float]] = {}
    waits: dict[str, list[float]] = {}
    for count, rounds in (small * 10, 1), (small, 3):
        for _ in range(rounds):
            with laboratory() as lab:
                times.setdefault(f"{count} tasks", []).append(night(lab, count, shape))
                starts = [line.split() for line in (lab.root / "starts").read_text().splitlines()[1:]]
                waits.setdefault(f"among {count}", []).extend((float(at) - float(moved)) * 1000 for at, moved in starts)
    report(f"{shape.__name__}, until all have landed", times)
    if shape is chain:
        report("from a task's landing to its dependant's first step", waits)


def checks(count: int) -> None:
    with laboratory() as lab:
        night(lab, count, independent)
        tasks = {run["runId"] for run in json.loads(lab("cohort", "list", "--all", "--json")) if "backlogTask" in run}
        runs = (lab.root / "checks").read_text().split()
        own = sum(run in tasks for run in runs)
        print(f"checks for {count} independent tasks: {own} of their own, and {len(runs) - own} of the landing")


def nights() -> None:
    submits(1000)
    growth(20, independent)
    growth(20, chain)
    checks(50)
