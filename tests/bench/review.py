"""The benchmark's section on the review queue."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable
from functools import partial

from lab import Lab, laboratory, race, report, timed, until
from web import serving

ITEMS = 200
LINE = "total = round(price * count, 2) + fee(order, 'express')  # line"


def repository(lab: Lab) -> None:
    (lab.root / ".gitignore").write_text("/state\n")
    (lab.root / "cart.py").write_text("".join(f"{LINE} {number}\n" for number in range(300)))
    lab("sh", "-c", "git init -qb main; git config user.name B; git config user.email b@example.com; "
        "git add .; git commit -qm first")


def queue() -> None:
    """Each piece of work changes 30 lines of Python, and adds a file."""
    with laboratory() as lab:
        repository(lab)
        for number in range(ITEMS):
            script = f"sed -i '0~10s/round/floor{number}/' cart.py; head -40 cart.py > new{number}.py"
            lab("cohort", "run", "--wait", "-q", "--worktree", "--verify", "true", "--", "sh", "-c", script)
        until("they have left", lambda: not lab.processes(), 60)
        with serving(lab) as get:
            report(f"the list of a queue of {ITEMS}", race({"cohort": partial(get, "review")}, 5))
            items = dict.fromkeys(re.findall(r'/(review/\w{8})"', get("review")))
            assert len(items) == ITEMS
            times = [timed(partial(get, item)) for item in items]
            print(f"its next item: {statistics.median(times):.0f} ms, and {max(times):.0f} ms at worst")


def large(what: str, script: str, query: str = "") -> None:
    with laboratory() as lab:
        repository(lab)
        run = lab("cohort", "run", "--worktree", "--", "sh", "-c", script)
        lab("cohort", "wait", run)
        size = len(lab("cohort", "diff", run)) / 1e6
        with serving(lab) as get:
            get("review")
            pages: dict[str, Callable[[], object]] = {
                "in the queue": partial(get, f"review/{run}{query}"),
                "as Changes": partial(get, f"runs/{run}/diff{query}")}
            print(f"{what}, seen for the first time: {timed(pages['in the queue']):.0f} ms")
            report(f"the first screen of its diff of {size:.0f} MB", race(pages, 5))


def review() -> None:
    queue()
    large("2,000 files", f'for n in $(seq 2000); do seq -f "{LINE} $n %g" 280 > f$n.py; done')
    one = f'seq -f "{LINE} %g" 570000 > all.py'
    large("one file, which is only named", one)
    large("one file, with its text", one, "?large=on")
