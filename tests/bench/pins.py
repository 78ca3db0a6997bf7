"""The benchmark's section on pins, with a 300 MB binary that answers as pi does."""

from __future__ import annotations

import os
import shutil
import time
from functools import partial
from pathlib import Path

from lab import REPO, Lab, laboratory, race, report, timed

STEPS = 50
REPLAY = f"cat {REPO / 'fixtures/transcripts/pi-plain.jsonl'}"


def install(lab: Lab) -> Path:
    """The shell with a long tail. It is the runtime `kept`, and `unkept` too, which takes no CLI's flags."""
    program = Path(shutil.copy("/bin/bash", lab.root / "program"))
    with program.open("ab") as tail:
        tail.writelines(os.urandom(1_000_000) for _ in range(300))
    common = f"command = ['{program}', '-c', '{REPLAY}']\nformat = 'pi'\n"
    settings = f"[runtimes.kept]\n{common}flags = true\nlive = false\n[runtimes.unkept]\n{common}"
    (lab.root / "config.toml").write_text(settings)
    os.sync()
    time.sleep(2)
    return program


def submits() -> None:
    with laboratory() as lab:
        install(lab)
        # They wait for a gate, so that no step competes with the next submit.
        gate = lab("cohort", "run", lab.chain([{"approve": "never"}]))
        tasks = {name: partial(lab, "cohort", "run", "--after", gate, name, "task") for name in ("kept", "unkept")}
        print(f"the first submit: {timed(tasks['kept']):.0f} ms; the second: {timed(tasks['kept']):.1f} ms")
        report("a later submit with a 300 MB program", race(dict(tasks), 101))


def steps() -> None:
    with laboratory() as lab:
        program = install(lab)
        chain = lab.chain([{"agent": "kept", "task": "task"}] * STEPS)
        loop = f"for i in $(seq {STEPS}); do {program} -c '{REPLAY}'; done"
        lab("cohort", "run", "-qw", chain)
        report(f"an agent step of a {STEPS}-step chain", race({
            "cohort": partial(lab, "cohort", "run", "-qw", chain),
            "the agent alone": partial(lab, "sh", "-c", loop)}, 11), per=STEPS)

        gated = lab.chain([{"approve": "go"}, *[{"agent": "kept", "task": "task"}] * STEPS])
        runs = [lab("cohort", "run", gated) for _ in range(11)]
        program.unlink()

        def go_on() -> None:
            run = runs.pop()
            lab("cohort", "approve", run)
            lab("cohort", "wait", run)

        report("the same from its kept copy", race({"cohort": go_on}, len(runs)), per=STEPS)


def pins() -> None:
    submits()
    steps()
