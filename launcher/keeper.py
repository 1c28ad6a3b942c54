"""The process between the launcher and the workers, which sees that none of them is left behind.

A launcher that is killed cleans nothing up. This process outlives it, and adopts whatever the
workers orphan, so that it also finds a child that has left its session.

It reads one line of JSON, the arguments of `local_workers`, and stops the job at the end of its
input or on SIGTERM. It writes JSON lines with the workers' pids and each change of status.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from .workers import GRACE_SECONDS, Worker, local_workers

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    order = json.loads(line)
    launcher = order.pop("launcher")
    order["logs"], order["cwd"] = Path(order["logs"]), Path(order["cwd"])
    requests: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: requests.append(number))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    listener.start()
    with contextlib.ExitStack() as job, contextlib.suppress(BrokenPipeError):
        try:
            workers = job.enter_context(local_workers(**order))
        except OSError as error:
            return _tell(error=error.strerror)
        job.callback(_end_descendants, workers)
        _tell(pids=[worker.pid for worker in workers])
        known = None
        while listener.is_alive() and not requests and not _is_orphaned(launcher):
            if (statuses := _reap(workers)) != known:
                _tell(statuses=(known := statuses))
            listener.join(_POLL_SECONDS)


def _is_orphaned(launcher: int) -> bool:
    """A fork of the launcher holds its end of the pipe too, so the end of input may not come."""
    return sys.platform != "win32" and os.getppid() != launcher


def _tell(**message: object) -> None:
    os.write(1, json.dumps(message).encode() + b"\n")


def _reap(workers: Sequence[Worker]) -> list[int | None]:
    """The workers' statuses. An adopted process that has ended must be waited for as well."""
    statuses = [worker.poll() for worker in workers]
    if sys.platform == "linux":
        running = {worker.pid for worker in workers if worker.returncode is None}
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitid(os.P_ALL, 0, flags)) and ended.si_pid not in running:
                os.waitpid(ended.si_pid, 0)
    return statuses


def _end_descendants(workers: Sequence[Worker]) -> None:
    """Looks again after each round, as a process may fork while it is being stopped."""
    asked: set[psutil.Process] = set()
    kill_at = time.monotonic() + GRACE_SECONDS
    # One that is stuck in a file system outlasts even SIGKILL.
    while time.monotonic() < kill_at + GRACE_SECONDS:
        _reap(workers)
        if not (left := psutil.Process().children(recursive=True)):
            return
        for process in left:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() >= kill_at:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked.update(left)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
