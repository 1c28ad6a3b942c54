import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

from ..analyzer import InputError, Report
from ..analyzer.live import Follower
from . import terminal
from .workers import Worker, local_workers

DEFAULT_TIMEOUT = 300.0
_POLL_SECONDS = 0.5
# Long enough for TensorFlow to notice too, and for the other ranks to reach the same place.
_SETTLING_SECONDS = 3.0


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-n", "--workers", type=click.IntRange(1, 256), default=2, show_default=True)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="For traces and logs.  [default: a new temporary folder]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="Stop the job once it has been stalled for this many seconds.",
)
@terminal.report_options
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    workers: int,
    directory: Path | None,
    timeout: float,
    output: terminal.Output,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run SCRIPT on local workers with recording on, and diagnose it.

    The job is stopped when it diverges or fails, or stays stalled past the timeout.
    Options go before SCRIPT; what follows it is passed to it.
    """
    terminal.finish(run_job([script, *arguments], workers, directory, timeout), output)


def run_job(script: Sequence[str], count: int, directory: Path | None, timeout: float) -> Report:
    folder = _new_folder(directory)
    environ = {"TRACEDIFF_STALL_SECONDS": f"{min(60, timeout / 5):g}", **os.environ}
    environ["TRACEDIFF_DIR"] = str(folder)
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    terminal.say(f"Running {script[0]} on {count} local workers. Traces and logs: {folder}")
    follower = Follower([str(folder)])
    try:
        with local_workers(count, [sys.executable, *script], folder, environ) as workers:
            _supervise(workers, follower, timeout)
            report = follower.poll()  # before our own signals become part of the story
            statuses = [worker.poll() for worker in workers]
    except KeyboardInterrupt:
        terminal.say(
            f"Interrupted. The workers are stopped; to see how far they got: tracediff {folder}"
        )
        sys.exit(130)
    except InputError as problem:
        raise terminal.Refusal(problem) from None
    for rank, status in enumerate(statuses):
        if status and not follower.has_problem:
            terminal.say(
                f"Worker {rank} exited with status {status}; see {folder / f'rank{rank}.log'}"
            )
    if report is None:
        raise terminal.Refusal(
            f"no worker built a strategy or ran a collective. Their logs are in {folder}. "
            "`tracediff doctor` checks the set-up."
        )
    terminal.say("")
    return report


def _new_folder(directory: Path | None) -> Path:
    try:
        if directory is None:
            return Path(tempfile.mkdtemp(prefix="tracediff-"))
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.glob("rank*")):  # an earlier run keeps its traces and its logs
            return Path(tempfile.mkdtemp(prefix="run-", dir=directory)).absolute()
        return directory.absolute()
    except OSError as error:
        raise terminal.Refusal(f"cannot write to {directory}: {error.strerror}") from None


def _supervise(workers: Sequence[Worker], follower: Follower, timeout: float) -> None:
    troubled_since = None
    while any(worker.poll() is None for worker in workers):
        time.sleep(_POLL_SECONDS)
        report, now = follower.poll(), time.monotonic()
        has_crashed = any(worker.poll() for worker in workers)
        # Without the C probe, a worker that waits to join can record no stall.
        is_joining = follower.run is not None and any(t.is_joining for t in follower.run.traces)
        if not (follower.has_problem or has_crashed or is_joining):
            troubled_since = None
            continue
        troubled_since = troubled_since or now
        may_clear = not follower.has_problem or (report and report.findings[0].may_clear)
        patience = timeout if may_clear else _SETTLING_SECONDS
        if has_crashed and follower.has_problem:
            patience = _SETTLING_SECONDS
        if now - troubled_since >= patience:
            terminal.say("Stopping the workers.")
            return
