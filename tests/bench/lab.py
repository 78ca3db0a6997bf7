"""The benchmark's private folders, its clock and its reports."""

from __future__ import annotations

import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[2]
COHORT = str(REPO / "target" / "release" / "cohort")
Task = Callable[[], object]


class Lab:
    """A private folder, and the environment that points every tool at it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / "state"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "TMPDIR": str(root), "XDG_RUNTIME_DIR": str(root),
                    "COHORT_HOME": str(self.state), "COHORT_CONFIG": str(root / "config.toml"),
                    "TS_SOCKET": str(root / "tsp.socket"), "NQDIR": str(root / "nq")}
        self.programs: dict[str, str] = {"cohort": COHORT}

    def __call__(self, program: str, *args: object) -> str:
        path = self.programs.setdefault(program, shutil.which(program) or program)
        done = subprocess.run([path, *map(str, args)], env=self.env, cwd=self.root, stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, check=True)
        return done.stdout.decode().strip()

    def chain(self, steps: list[dict[str, Any]]) -> str:
        path = self.root / f"{random.getrandbits(32):x}.chain.json"
        path.write_text(json.dumps({"chain": steps}))
        return str(path)

    def processes(self) -> list[Path]:
        """This lab's supervisors and keepers."""
        mark = str(self.state).encode()
        return [proc for proc in Path("/proc").glob("[0-9]*") if mark in read(proc / "cmdline")]

    def await_running(self, count: int) -> None:
        until(f"{count} runs are running", lambda: len(list(self.state.glob("runs/*/steps/1/1/child"))) >= count, 300)
        time.sleep(2)

    def close(self) -> None:
        """Ends what was started here."""
        if Path(self.env["TS_SOCKET"]).exists():
            self("tsp", "-K")
        if active := [path.name for path in self.state.glob("active/*") if (self.state / "runs" / path.name).exists()]:
            self("cohort", "cancel", *active)


@contextmanager
def laboratory(below: str | None = None) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=below, ignore_cleanup_errors=True) as outer:
        # For a minute after files are deleted, ext4 without a journal steps over their inodes whenever it
        # makes a file near them. This has it put the lab elsewhere, so that no lab pays for an earlier one.
        subprocess.run(["chattr", "+T", outer], stderr=subprocess.DEVNULL, check=False)
        lab = Lab(Path(tempfile.mkdtemp(dir=outer)))
        try:
            yield lab
        finally:
            lab.close()


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # The process has gone.


def field(path: Path, *names: str) -> int:
    """The sum of these `Name: number` lines of a file in /proc."""
    lines = (line.split() for line in read(path).decode().splitlines())
    return sum(int(words[1]) for words in lines if words and words[0].rstrip(":") in names)


def ticks() -> tuple[int, int]:
    """The machine's CPU time so far: spent working, and spent waiting for a virtual machine's host."""
    user, nice, system, _, _, hard, soft, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + hard + soft, stolen


def until(what: str, condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}")
        time.sleep(0.1)


def timed(task: Task) -> float:
    start = time.perf_counter()
    task()
    return (time.perf_counter() - start) * 1000


def race(tasks: dict[str, Task], rounds: int, pueue_rounds: int | None = None) -> dict[str, list[float]]:
    """Each task's milliseconds. They take turns in a shuffled order, with a pause for background work to end."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    shuffler = random.Random(1)
    for index in range(rounds):
        for name in shuffler.sample(list(tasks), len(tasks)):
            if name != "pueue" or index < (pueue_rounds or rounds):
                times[name].append(timed(tasks[name]))
                time.sleep(0.04)
    return times


def report(what: str, times: dict[str, list[float]], per: int = 1) -> None:
    """Prints each median with the middle half of its samples, and the first as a multiple of each other."""
    print(f"{what}, ms")
    first, *_ = times
    for name, samples in times.items():
        median = statistics.median(samples)
        line = f"  {name:32}{median / per:10.2f}"
        low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else (0, 0, 0)
        line += (f"  ({low / per:.2f} to {high / per:.2f} of {len(samples)})" if high else "").ljust(34)
        print(line.rstrip() if name == first else f"{line}{first} takes {statistics.median(times[first]) / median:.3g}x", flush=True)
