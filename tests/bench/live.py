"""The benchmark's section on live agents, whose part is played by `fixtures/live-pi`."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from lab import REPO, Lab, field, laboratory, report, timed, until

# An agent that stays in its first turn, and then only notes when each line comes.
LISTENER = """#!/usr/bin/env python3
import json, sys, time
for line in sys.stdin:
    at, sent = time.time(), json.loads(line)
    print(json.dumps({"type": "response", "id": sent["id"], "success": True}))
    if "message" in sent:
        print(json.dumps({"type": "message_end", "message": {"role": "user", "content": sent["message"]}}))
        print(at, file=open("heard", "a"), flush=True)
    sys.stdout.flush()
"""


def define(lab: Lab, program: Path) -> None:
    settings = f"[runtimes.live]\ncommand = ['{program}']\nformat = 'pi'\nflags = true\nlive = true\n"
    (lab.root / "config.toml").write_text(settings)


def steering() -> None:
    with laboratory() as lab:
        (lab.root / "listener").write_text(LISTENER)
        os.chmod(lab.root / "listener", 0o755)
        define(lab, lab.root / "listener")
        run, heard = lab("cohort", "run", "live", "task"), lab.root / "heard"
        until("it has its task", heard.exists, 10)
        times: dict[str, list[float]] = {"to the agent's stdin": [], "to the command's return": []}
        for number in range(1, 102):
            began = time.time()
            times["to the command's return"].append(timed(lambda: lab("cohort", "steer", run, f"note {number}")))
            until("it has the message", lambda: len(heard.read_text().split()) > number, 10)
            times["to the agent's stdin"].append((float(heard.read_text().split()[number]) - began) * 1000)
        report("from starting `steer`", times)
        print(f"  the slowest took {max(next(iter(times.values()))):.1f} ms to the agent's stdin")

        time.sleep(2)
        threads = [thread / "status" for proc in lab.processes() for thread in (proc / "task").iterdir()]
        before = sum(field(thread, "voluntary_ctxt_switches") for thread in threads)
        time.sleep(5)
        after = sum(field(thread, "voluntary_ctxt_switches") for thread in threads)
        print(f"a quiet live step: {after - before} wake-ups in 5 s", flush=True)


def streaming() -> None:
    with laboratory() as lab:
        define(lab, REPO / "fixtures/live-pi")
        transcript = REPO / "fixtures/transcripts/pi-tool.jsonl"
        flood = f"""yes "$(sed '1d;/agent_settled/d' {transcript})" | head -c 500000000 >&3; echo >&3"""
        (lab.root / "flood").write_text(flood)
        run, peak = lab("cohort", "run", "live", "DO sh flood"), 0
        while (lab.state / "active" / run).exists():
            peak = max([peak] + [field(proc / "status", "VmHWM") for proc in lab.processes()])
            time.sleep(0.02)
        result = json.loads(lab("cohort", "result", run, "--json"))
        print(f"500 MB of a live agent's events: {result['durationMs']} ms, peak RSS {peak / 1024:.1f} MB", flush=True)


def live() -> None:
    steering()
    streaming()
