"""Kill a recording process at random moments, and hold each trace against TensorFlow's own log.

    python benchmarks/kills.py [COUNT]

Every other run has a small size cap, so that kills also land in compactions. Each run is a fork of
this process, which imports TensorFlow once and runs nothing itself.
"""

import importlib
import multiprocessing
import os
import random
import re
import runpy
import sys
import tempfile
import time
from pathlib import Path

import tracediff.recorder
from tracediff.analyzer import load
from tracediff.recorder.backports import zip_equal

JOB = Path(__file__).parent.parent / "tests" / "jobs" / "forever.py"
STARTED = re.compile(r"ExecuteAsync start for .*? instance(?:_key)? (\d+)\D")


def run_job(log: Path, cap: str) -> None:
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.environ["TRACEDIFF_MAX_MB"] = cap
    del sys.argv[1:]
    runpy.run_path(str(JOB))


def kill_once(folder: Path, delay: float, cap: str) -> tuple[int, bool]:
    """How many collectives had started, and whether the trace had been compacted."""
    log = folder / "log"
    log.write_text("")
    process = multiprocessing.get_context("fork").Process(target=run_job, args=(log, cap))
    process.start()
    try:
        while not STARTED.search(log.read_text()):
            assert process.is_alive(), log.read_text()
            time.sleep(0.01)
        time.sleep(delay)
    finally:
        process.kill()
        process.join()
    started = set(map(int, STARTED.findall(log.read_text())))
    (trace,) = load(folder).traces
    keys, seqs = trace.collectives.instance_key, trace.collectives.seq
    lost = started - set(keys.tolist())
    if trace.dropped:
        lost -= set(range(keys[seqs < trace.dropped[0]].max(), keys[seqs > trace.dropped[1]].min()))
    assert trace.damaged_at is None and not trace.cut, trace.damaged_at
    assert not lost, sorted(lost)[:5]
    for file in folder.iterdir():
        file.unlink()
    return len(started), bool(trace.dropped)


def main(count: int = 50) -> None:
    os.environ.update(TF_CPP_VMODULE="collective_ops=1", TF_CPP_MIN_LOG_LEVEL="0")
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        tracediff.recorder.start(folder)
        importlib.import_module("tensorflow")
        runs = [
            kill_once(Path(folder), chance.uniform(0, 1.5), ("128", "0.25")[number % 2])
            for number in range(count)
        ]
    started, compacted = map(sum, zip_equal(*runs))
    print(
        f"{count} kills, {compacted} of them after a compaction: every trace reads, and lacks none "
        f"of {started:,} started collectives but those it says it dropped"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
