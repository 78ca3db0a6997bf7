"""The benchmark's section on `serve`, `usage` and schedules."""

from __future__ import annotations

import os
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lab import COHORT, REPO, Lab, field, laboratory, race, report, timed, until
from load import copy_run

RUNS = 100_000
# What the page's script waits between two looks.
POLL = 200


@contextmanager
def serving(lab: Lab) -> Iterator[Callable[[str], str]]:
    """Gives a function that fetches a page, and at the end prints the server's peak memory."""
    with subprocess.Popen([COHORT, "serve", "--port", "0"], env=lab.env, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        root, token = server.stdout.readline().strip().split("?")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            yield lambda path: str(opener.open(f"{root}{path}{'&' if '?' in path else '?'}{token}").read().decode())
            print(f"  the server's peak RSS: {field(Path(f'/proc/{server.pid}/status'), 'VmHWM') / 1024:.0f} MB")
        finally:
            server.terminate()


def stored() -> None:
    """The runs are copies of an agent's, with a line each in the ledger, over 100 days."""
    with laboratory() as lab:
        agent = REPO / "fixtures/live-pi"
        settings = f"[runtimes.live]\ncommand = ['sh', '{agent}']\nformat = 'pi'\nflags = true\nlive = true"
        (lab.root / "config.toml").write_text(settings)
        real = lab("cohort", "run", "live", "task")
        lab("cohort", "wait", real)
        until("it has left", lambda: not lab.processes(), 60)
        copies = copy_run(lab, real, RUNS - 1)
        [day] = lab.state.glob("ledger/*.tsv")
        at, _, rest = day.read_text().strip().split("\t", 2)
        for back in range(100):
            then = int(at) - back * 86_400_000
            with (day.parent / time.strftime("%F.tsv", time.gmtime(then / 1000))).open("a") as file:
                file.writelines(f"\n{then}\t{copy}\t{rest}" for copy in copies[back::100])
        os.sync()
        print(f"the first `usage`, which looks at every run: {timed(partial(lab, 'cohort', 'usage')):.0f} ms")
        with serving(lab) as get:
            print(f"the first page as the server starts: {timed(partial(get, '')):.0f} ms")
            tasks: dict[str, Callable[[], object]] = {
                "the first page": partial(get, ""), "usage": partial(lab, "cohort", "usage"),
                "the page of usage": partial(get, "usage?days=0"), "a search": partial(get, "?q=nothing")}
            report(f"with {RUNS:,} runs", race(tasks, 11))

            def change(label: str) -> None:
                lab("cohort", "run", "--label", label, "--", "true")
                while label not in get(""):
                    pass

            shown = [timed(partial(change, f"news-{number}")) + POLL for number in range(11)]
            report(f"from a submit to the page, with the script's whole wait of {POLL} ms", {"cohort": shown})


def large() -> None:
    with laboratory() as lab:
        log = {"run": "yes 'a line of a long log' | head -c 256M"}
        run = lab("cohort", "run", "--no-sync-work",
                  lab.chain([{"parallel": [{"run": ["true"], "count": 9998}], "concurrency": 8}, log, {"run": "true"}]))
        lab("cohort", "wait", run)
        with serving(lab) as get:
            pages: dict[str, Callable[[], object]] = {
                "its page": partial(get, f"runs/{run}"), "its log": partial(get, f"runs/{run}?step=2"),
                "the first page": partial(get, "")}
            report("a run of 10,000 steps with a log of 256 MB", race(pages, 5))


def schedules() -> None:
    with laboratory() as many, laboratory() as none:
        for number in range(100):
            many("sh", "-c", f"{COHORT} schedule add s{number} --cron @yearly -- -- true 2>&1")
        none("cohort", "pool", "runs", 32)
        tasks: dict[str, Callable[[], object]] = {
            "100 schedules": partial(many, "cohort", "reconcile"), "none": partial(none, "cohort", "reconcile")}
        report("an idle reconcile", race(tasks, 51))


def web() -> None:
    schedules()
    stored()
    large()
