"""The benchmark's section on a backlog: submitting a list, and landing in a large repository."""

from __future__ import annotations

import os
from functools import partial

from lab import COHORT, Lab, laboratory, report, timed

FILES = 50_000
RUNS = 20


def large_repository(lab: Lab) -> None:
    """The lab's own folder, with its files in 500 folders, committed and packed."""
    for number in range(FILES):
        path = lab.root / f"src/{number // 100}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n" * 20)
    (lab.root / ".gitignore").write_text("/*\n!/src\n")
    (lab.root / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
    lab("git", "init", "-qb", "main")
    lab("git", "add", "src")
    lab("git", "commit", "-qm", "first")
    lab("git", "gc", "-q")
    os.sync()


def lists() -> None:
    times = []
    for _ in range(5):
        with laboratory() as lab:
            (lab.root / "list").write_text("".join(f"task {number}\n" for number in range(1000)))
            times.append(timed(partial(lab, "cohort", "run", "--each", "list", "--", "sleep", "100")))
    report("`run --each` with 1,000 tasks", {"cohort": times})


def landings() -> None:
    with laboratory() as lab:
        large_repository(lab)
        (lab.root / "list").write_text("".join(f"src/{number}/{number * 100}.txt\n" for number in range(RUNS)))
        lab("cohort", "pool", "runs", 2)
        runs = lab("cohort", "run", "--each", "list", "--worktree", "-qw", "--", "sh", "-c", "echo new >> $(cat)")
        branches = [lab("sh", "-c", f"{COHORT} apply {run} --branch 2>/dev/null") for run in runs.split()]
        first = lab("git", "rev-parse", "HEAD")

        def merge() -> None:
            for branch in branches:
                lab("git", "merge", "-q", "--no-edit", branch)

        def land(check: str) -> int:
            """Returns how often the check ran."""
            log = lab.root / "checks"
            log.write_text("")
            lab("sh", "-c", '"$@" 2>/dev/null; test $? -le 1', "sh", COHORT, "land", "-qw", "--verify",
                f"echo >> {log}; {check}", *runs.split())
            return len(log.read_text())

        times: dict[str, list[float]] = {"cohort land": [], "git merge": []}
        checks = []
        for _ in range(3):
            for name, task in zip(times, (lambda: checks.append(land("true")), merge)):
                lab("git", "reset", "-q", "--hard", first)
                os.sync()
                times[name].append(timed(task))
                assert len(lab("git", "diff", "--name-only", first, "HEAD").split()) == RUNS
        report(f"landing {RUNS} runs among {FILES:,} files", times)
        lab("git", "reset", "-q", "--hard", first)
        with_bad = land("! grep -q new src/0/0.txt")
        assert len(lab("git", "diff", "--name-only", first, "HEAD").split()) == RUNS - 1
        print(f"checks for {RUNS} runs: {max(checks)} if all are good, {with_bad} if the first is bad")


def protected_files() -> None:
    """The look for protected files is the difference between a run that has it and one that protects nothing."""
    with laboratory() as lab:
        large_repository(lab)
        log = lab.root / "checks"
        (lab.root / ".cohort").mkdir()
        times: dict[str, list[float]] = {"by default": [], "with protect = []": []}
        rounds = 15
        for _ in range(rounds):
            for name, more in zip(times, ("", "protect = []\n")):
                (lab.root / ".cohort/config.toml").write_text(f'verify = "echo >> {log}"\n{more}')
                lab("cohort", "trust")
                command = ("cohort", "run", "--worktree", "-qw", "--", "sh", "-c", "echo new >> src/0/0.txt")
                times[name].append(timed(partial(lab, *command)))
        report(f"a checked run among {FILES:,} files", times)
        print(f"checks for each of those runs: {len(log.read_text()) / rounds / len(times):g}")


def backlog() -> None:
    lists()
    landings()
    protected_files()
