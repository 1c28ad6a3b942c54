"""Write synthetic traces in the recorder's own format, with one planted fault in rank 1.

python benchmarks/synthesize.py --ranks 8 --collectives 100000 DIR
"""

import argparse
import os
import tempfile
from pathlib import Path

from tracediff.recorder import trace_pb2
from tracediff.recorder.format.cluster import Cluster
from tracediff.recorder.format.definitions import Block, Frame, Label, Member, Site
from tracediff.recorder.writing import tracefile
from tracediff.recorder.writing.recording import Recording
from tracediff.recorder.writing.sink import Keys, PythonSink

SITES = 50
FAULTS = ("last-shape", "early-extra", "none")
_LOOP = (Block(89, "for batch in dataset", True),)
_MAIN = Frame("train.py", 120, "<module>", "main()")


class Clock:
    def __init__(self) -> None:
        self.now = 5_000_000

    def __call__(self) -> int:
        self.now += 137
        return self.now


def synthesize(
    folder: Path, ranks: int, collectives: int, fault: str = FAULTS[0], varying: bool = False
) -> None:
    addresses = tuple(f"node{rank}:2222" for rank in range(ranks))
    bodies: dict[bool, bytes] = {}
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(ranks):
        # Each stretch has its own checksum, so ranks that run the same can share the same bytes.
        is_faulty = rank == 1 and fault != "none"
        with tempfile.TemporaryDirectory() as scratch:
            descriptor, path = tracefile.create(scratch, "rank")
            sink = PythonSink(descriptor, path, Clock())
            recording = _join(sink, Cluster((("worker", addresses),), "worker", rank))
            header = Path(path).read_bytes()
            if is_faulty not in bodies:
                _train(recording, ranks, collectives, fault if is_faulty else "none", varying)
                bodies[is_faulty] = Path(path).read_bytes()[len(header) :]
            os.close(descriptor)
        (folder / f"rank{rank}.pb").write_bytes(header + bodies[is_faulty])


def _join(sink: PythonSink, cluster: Cluster) -> Recording:
    process = trace_pb2.Process(
        rank=cluster.rank,
        host=f"node{cluster.rank}",
        pid=1000 + cluster.rank,
        start_unix_us=1_700_000_000_000_000,
        probe="c",
        versions={"tensorflow": "2.22.0"},
        startup_cluster=cluster.message(),
        cluster=cluster.message(),
    )
    recording = Recording(sink, process)
    recording.write(strategy={"name": "MultiWorkerMirroredStrategy", "cluster": cluster.message()})
    recording.write(strategy_ready={"devices": ["CPU:0"], "joined": True})
    sink.seal()
    return recording


def _train(recording: Recording, ranks: int, collectives: int, fault: str, varying: bool) -> None:
    sink = recording.sink
    caller = recording.caller(
        (_MAIN, Frame("train.py", 90, "main", "step(batch)", blocks=_LOOP)), "step"
    )
    probes = [recording.probe(_site(number), slot=1) for number in range(SITES)]
    key = 100
    for index in range(collectives):
        step, number = divmod(index, SITES)
        if number == 0:
            if fault == "early-extra" and step == 1:
                read = Frame("train.py", 93, "main", "log(accuracy.result())", blocks=_LOOP)
                site = Site("all_reduce", "float32", 4, "CPU:0", "SUM", (_MAIN, read))
                sink.end(sink.begin(recording.probe(site), Keys(ranks, 1, key + index), ()))
                key += 1
            sink.call(1, caller)
        size = 1 + number + (step * SITES if varying else 0)
        if fault == "last-shape" and index == collectives - 1:
            size += 949
        sink.end(sink.begin(probes[number], Keys(ranks, 1, key + index), (size,)))
    recording.write(exit={})
    sink.seal()


def _site(number: int) -> Site:
    stack = (
        Frame("train.py", 40, "step", "strategy.run(replica, args=(batch,))"),
        Frame("model.py", 10 + number, "replica", f"x = synchronize(layer_{number}(x))"),
    )
    label = Label("gradients", (Member(f"layer{number}/kernel", f"1/{number}"),))
    return Site("all_reduce", "float32", 4, "CPU:0", "SUM", stack, label)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--collectives", type=int, default=100_000)
    parser.add_argument("--fault", choices=FAULTS, default=FAULTS[0])
    parser.add_argument("--varying", action="store_true", help="shapes change at every step")
    given = parser.parse_args()
    synthesize(given.folder, given.ranks, given.collectives, given.fault, given.varying)
