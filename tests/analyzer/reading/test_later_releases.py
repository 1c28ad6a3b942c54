"""What a later recorder may add or leave out, in a sealed stretch and in a live tail."""

import pytest

from tracediff.analyzer import load
from tracediff.analyzer.reading.following import Tail
from tracediff.recorder.format import wire

SEALED = pytest.mark.parametrize("sealed", [False, True])


@SEALED
@pytest.mark.parametrize("kind", [13, 15, 16, 300])
def test_an_unknown_kind_of_record_is_passed_over(job, kind, sealed):
    (rank,), tail = job.ranks(1), Tail([str(job.folder)])
    for count in (1, 2, 3):
        rank.sink.record(kind, wire.field(1, 7) + b"\x12\x03abc")
        rank.step()
        if sealed:
            rank.sink.seal()
        (trace,) = tail.refresh().traces
        assert (len(trace.collectives), trace.damaged_at, trace.cut) == (count, None, False)


def test_an_unknown_record_that_is_cut_is_no_damage(job):
    (rank,) = job.ranks(1)
    rank.step()
    size = rank.sink.size
    rank.sink.record(300, b"\x12\x03abc")
    data = rank.path.read_bytes()
    for end in range(size + 1, len(data)):
        rank.path.write_bytes(data[:end])
        (trace,) = load(rank.path).traces
        assert (len(trace.collectives), trace.damaged_at, trace.cut) == (1, None, True)


@SEALED
def test_unknown_and_absent_columns_are_no_damage(job, sealed):
    (rank,) = job.ranks(1)
    rank.step(finish=False)  # defines site 1
    rank.sink.seal()
    tail = Tail([str(job.folder)])
    tail.refresh()
    rank.sink.record(wire.BEGINS, b"".join(map(wire.field, (1, 3, 5, 12), (1, 1, 101, 99))))
    rank.sink.record(wire.ENDS, wire.field(1, 1))
    if sealed:
        rank.sink.seal()
    (trace,) = tail.refresh().traces
    row = trace.collectives[1]
    assert (trace.damaged_at, row.instance_key, row.shape, row.duration_us) == (None, 101, (), 0)
