"""Kill a recording process at random moments, and hold each trace against TensorFlow's own log.

    python benchmarks/kills.py [COUNT]

Every other run has a small size cap, so that kills also land in compactions.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tracediff.analyzer import load

JOB = Path(__file__).parent.parent / "tests" / "jobs" / "forever.py"
STARTED = re.compile(r"ExecuteAsync start for .*? instance(?:_key)? (\d+)\D")


def kill_once(folder: Path, delay: float, cap: str) -> int:
    logging = {"TF_CPP_VMODULE": "collective_ops=1", "TF_CPP_MIN_LOG_LEVEL": "0"}
    environ = os.environ | logging | {"TRACEDIFF_DIR": str(folder), "TRACEDIFF_MAX_MB": cap}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen([sys.executable, JOB], env=environ, stderr=log)
        while not STARTED.search((folder / "log").read_text()):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.01)
        time.sleep(delay)
        process.kill()
        process.wait()
    started = set(map(int, STARTED.findall((folder / "log").read_text())))
    (trace,) = load(folder).traces
    keys, seqs = trace.collectives.instance_key, trace.collectives.seq
    lost = started - set(keys.tolist())
    if trace.dropped:
        lost -= set(range(keys[seqs < trace.dropped[0]].max(), keys[seqs > trace.dropped[1]].min()))
    assert trace.damaged_at is None and not lost, (trace.damaged_at, sorted(lost)[:5])
    return len(started)


def main(count: int = 50) -> None:
    chance, total = random.Random(0), 0
    for number in range(count):
        with tempfile.TemporaryDirectory() as folder:
            total += kill_once(Path(folder), chance.uniform(0, 1.5), ("128", "0.25")[number % 2])
    print(
        f"{count} kills: every trace reads, and lacks none of {total:,} started collectives but "
        "those it says it dropped"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
