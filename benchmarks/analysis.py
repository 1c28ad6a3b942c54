"""Time `tracediff DIR` as a whole process, on synthetic jobs of several sizes.

python benchmarks/analysis.py [--peer PATH_TO_TORCHFRTRACE]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from synthesize import SITES, Job, synthesize

TRACEDIFF = str(Path(sys.executable).with_name("tracediff"))
SIZES = ((2, 100), (8, 100_000), (8, 1_000_000), (102, 10_000), (1024, 1000), (1024, 10_000))
KINDS = (("last-shape", False), ("early-extra", False), ("last-shape", True))
# A child's peak memory starts at its parent's, so a small process starts the one that is measured.
_LAUNCHER = """
import os, sys
pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
print(os.wait4(pid, 0)[2].ru_maxrss)
"""


def measure(command: list[str], repeats: int) -> tuple[float, float, str]:
    """The least seconds, the peak MiB, and the output."""
    times = []
    for _ in range(repeats):
        started = time.monotonic()
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
        done = subprocess.run(launcher, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        times.append(time.monotonic() - started)
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return min(times), int(peak) / 1024, output


def write_peer_dumps(folder: Path, ranks: int, collectives: int) -> None:
    """The same job as PyTorch's Flight Recorder would have dumped it, over gloo."""
    frames = [{"name": f"f{depth}", "filename": "train.py", "line": depth} for depth in range(4)]
    constant = {
        **{"pg_id": 0, "process_group": ("0", "default_pg"), "p2p_seq_id": 0, "is_p2p": False},
        **{"thread_name": "python", "thread_id": "1", "profiling_name": "gloo:all_reduce"},
        **{"input_dtypes": ["Float"], "output_dtypes": ["Float"], "state": "scheduled"},
        **{"time_discovered_started_ns": None, "time_discovered_completed_ns": None},
        **{"retired": True, "timeout_ms": 3000},
    }
    groups = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}}
    for rank in range(ranks):
        entries = []
        for index in range(collectives):
            size = 999 if (rank, index) == (1, collectives - 1) else 1 + index % SITES
            numbers = {"record_id": index, "collective_seq_id": index + 1, "op_id": index + 1}
            sizes = {"input_sizes": [[size]], "output_sizes": [[size]]}
            entries.append(
                constant
                | numbers
                | sizes
                | {"frames": list(frames), "time_created_ns": 10**18 + 1000 * index}
            )
        dump = {"version": "2.10", "pg_config": groups, "pg_status": {}, "entries": entries}
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="torchfrtrace, from an environment with torch and tabulate")
    peer = parser.parse_args().peer
    os.environ["COLUMNS"] = "100"
    for ranks, collectives in SIZES:
        for fault, varying in KINDS if collectives > 100 else KINDS[:1]:
            with tempfile.TemporaryDirectory() as folder:
                synthesize(Path(folder), Job(ranks, collectives, fault, varying))
                seconds, mib, output = measure(
                    [TRACEDIFF, folder], 3 if ranks * collectives < 2e6 else 2
                )
            expected = 100 + (SITES if fault == "early-extra" else collectives - 1)
            assert f"instance {expected})" in output, output
            print(
                f"{ranks:>5} x {collectives:<9,} {fault + ', varying' * varying:<20} "
                f"{seconds:6.2f} s "
                f"{mib:6.0f} MiB {len(output.splitlines()):3} lines",
                flush=True,
            )
    if peer:
        with tempfile.TemporaryDirectory() as folder:
            write_peer_dumps(Path(folder), 8, 100_000)
            seconds, mib, output = measure([peer, folder], 1)
        assert "SIZE_OR_SYNTAX_MISMATCH" in output, output[-1000:]
        print(f"    8 x 100,000   torchfrtrace         {seconds:6.2f} s {mib:6.0f} MiB")


if __name__ == "__main__":
    main()
