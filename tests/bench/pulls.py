"""The benchmark's section on following pull requests."""

from __future__ import annotations

import json
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab import COHORT, REPO, Lab, laboratory, timed, until

REQUESTS = 50
PASSES = 5


def post(port: int, path: str, body: dict[str, Any]) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode()) as reply:
        return json.load(reply).get("result")


@contextmanager
def github(lab: Lab) -> Iterator[int]:
    """Makes the lab a repository that is o/r on the tests' mock, and yields the port of that."""
    gh = subprocess.check_output([f"{REPO}/tests/kit/install-github"], text=True).strip()
    command = ["node", f"{REPO}/tests/github/server.js"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        port = post(int(server.stdout.readline()), "/sites", {"dir": str(lab.root / "remote")})
        proxy = f"http://127.0.0.1:{port}"
        lab.env.update(PATH=f"{gh}:{lab.env['PATH']}", HTTP_PROXY=proxy, HTTPS_PROXY=proxy, GH_TOKEN="made-up-token",
                       GH_HOST="github.localhost", GH_NO_UPDATE_NOTIFIER="1", GH_TELEMETRY="0")
        (lab.root / ".gitignore").write_text("/.*/\n/state\n/remote\n/config.toml\n")
        lab("sh", "-ec", "git init -qb main; git config user.name B; git config user.email b@example.com; "
            "git add .; git commit -qm first; git init -q --bare -b main remote; "
            "git remote add origin http://github.localhost/o/r.git; git remote set-url --push origin $PWD/remote; "
            "git push -qu origin main")
        yield port


def pulls() -> None:
    with laboratory() as lab, github(lab) as port:
        (lab.root / "config.toml").write_text("[github]\npollInterval = '100ms'\n")

        def reconcile() -> None:
            lab("cohort", "reconcile")
            until("it has left", lambda: not lab.processes(), 300)

        for number in range(REQUESTS):
            run = lab("cohort", "run", "--worktree", "--", "touch", f"file{number}")
            lab("cohort", "wait", run)
            # It would warn each time that no cron runs the reconciler.
            lab("sh", "-c", '"$0" pr --follow "$1" 2>/dev/null', COHORT, run)
            until("it waits", lambda: not lab.processes(), 60)
        # Each follower looks once more after its push, since CI may have been slow to show up.
        for _ in range(2):
            time.sleep(2)
            reconcile()
        assert len(post(port, "/control/pulls", {})) == REQUESTS
        for _ in range(PASSES):
            time.sleep(2)
            idle = len(lab.processes())
            post(port, "/control/calls", {})
            took = timed(reconcile)
            calls = len(post(port, "/control/calls", {}))
            print(f"a pass over {REQUESTS} quiet requests: {calls} calls, {took:.0f} ms, {idle} processes before it")
