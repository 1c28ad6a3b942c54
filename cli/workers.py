"""Starting a job's workers on this machine, and making sure that they all stop."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_GRACE_SECONDS = 3
Worker = subprocess.Popen[bytes]


@contextlib.contextmanager
def local_workers(
    count: int,
    command: Sequence[str],
    logs: Path,
    environ: Mapping[str, str],
    cwd: Path | None = None,
) -> Iterator[list[Worker]]:
    """Each writes to `logs`/rank<N>.log. On the way out they are stopped, with their children."""
    with contextlib.ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in listeners]}
    base = dict(environ)
    exempt = "no_grpc_proxy" if "no_grpc_proxy" in base else "no_proxy"
    base[exempt] = ",".join(filter(None, (base.get(exempt), "127.0.0.1")))
    workers: list[Worker] = []
    try:
        for rank in range(count):
            config = {"cluster": cluster, "task": {"type": "worker", "index": rank}}
            with open(logs / f"rank{rank}.log", "wb") as log:
                workers.append(
                    subprocess.Popen(
                        command,
                        env=base | {"TF_CONFIG": json.dumps(config)},
                        cwd=cwd,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=subprocess.STDOUT,
                        start_new_session=True,
                    )
                )
        yield workers
    finally:
        stop(workers)


def stop(workers: Sequence[Worker]) -> None:
    try:
        _signal_all(workers, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and any(w.poll() is None for w in workers):
            time.sleep(0.05)
    finally:  # also on a second Ctrl-C
        _signal_all(workers, getattr(signal, "SIGKILL", signal.SIGTERM))
        for worker in workers:
            worker.wait()


def _signal_all(workers: Sequence[Worker], number: int) -> None:
    for worker in workers:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                worker.terminate()
            else:
                os.killpg(worker.pid, number)
