"""Whether listing a folder's attempts takes time linear in their number.

python benchmarks/attempts.py
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from builder import Job, cluster

from tracediff.analyzer import load
from tracediff.recorder.format.cluster import Cluster

FEW, MANY = 500, 2000
SHAPES = {
    "one process": lambda number: [(Cluster(), "")],
    "restarts": lambda number: [(cluster(2, index), "") for index in range(2)],
    "new ports": lambda number: [(cluster(2, index, number), "") for index in range(2)],
    "new job ids": lambda number: [(cluster(2, index), str(number)) for index in range(2)],
}


def seconds_to_report(paths: list[Path]) -> float:
    started = time.process_time()
    report = load(*paths).diagnose()
    assert len(report.attempts) == len(paths)
    return time.process_time() - started


def main() -> None:
    for name, processes in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, str(number)) for number in range(MANY)]
            for number, path in enumerate(paths):
                for task, job_id in processes(number):
                    rank = Job(path).rank(task, start=10 * number, job_id=job_id)
                    rank.reduce(number + 1)  # the script changes between runs
                    rank.exit()
            few, many = seconds_to_report(paths[:FEW]), seconds_to_report(paths)
        print(
            f"{name}: {MANY:,} in {many:.1f} s, {many / few:.1f} times as long as {FEW}", flush=True
        )


if __name__ == "__main__":
    main()
