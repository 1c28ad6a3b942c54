"""Format 2, whose records count from the ones before them."""

import random

import pytest

from tracediff.analyzer import load
from tracediff.analyzer.reading.following import Tail
from tracediff.recorder.format import wire
from tracediff.recorder.writing.compaction import Compactor


def as_written(trace):
    rows = sorted(
        (trace.collectives[i] for i in range(len(trace.collectives))), key=lambda r: r.seq
    )
    return [(r.instance_key, r.group_key, r.shape, r.begin_us, r.duration_us) for r in rows]


@pytest.mark.parametrize("seed", range(4))
def test_every_number_reads_back_whenever_the_reader_looks(job, seed):
    chance, (rank,), tail = random.Random(seed), job.ranks(1), Tail([str(job.folder)])
    expected, begun = [], []
    for turn in range(4000):
        roll = chance.random()
        if roll < 0.5:
            key = chance.choice([turn, -turn, 2**31 - 1, -(2**31), 100])
            shape = tuple(chance.choice([0, 1, 2**40]) for _ in range(chance.randrange(4)))
            group = chance.choice([1, -7])
            begun.append((len(expected), rank.begin(5, shape, key=key, group=group, slot=1)))
            expected.append((key, group, shape, rank.now, None))
        elif roll < 0.95 and begun:
            index, ticket = begun.pop(chance.randrange(len(begun)))
            rank.end(ticket, took=chance.choice([0, 0.001, 900]))
            expected[index] = (*expected[index][:4], rank.now - ticket[1])
        elif roll < 0.99:
            rank.call(10)
        elif roll < 0.993:
            rank.sink.seal()
        else:
            tail.refresh()
    for trace in (*tail.refresh().traces, *load(job.folder).traces):
        assert (trace.damaged_at, trace.cut) == (None, False)
        assert as_written(trace) == expected


def test_a_collective_of_64_ranks_takes_at_most_24_bytes(job):
    (rank,) = job.ranks(1)
    rank.key = 10**6
    for _ in range(200):
        rank.call(10)
        for at in range(50):
            rank.reduce(at, (4096,), slot=1, size=64)
    assert rank.sink.size <= 24 * 10_000


@pytest.mark.parametrize("sealed", [False, True])
def test_a_record_with_a_word_missing_is_damage(job, sealed):
    (rank,) = job.ranks(1)
    rank.steps(3)
    rank.sink.seal()
    size = rank.sink.size
    rank.sink.packed(wire.PACKED_ENDS, wire.words(1))
    if sealed:
        rank.sink.seal()
    (trace,) = load(job.folder).traces
    assert trace.damaged_at is not None and trace.damaged_at <= size


def test_ranks_share_their_columns_whatever_order_their_collectives_started_in(job):
    for rank in job.ranks(3):
        for step in range(20):
            rank.call(10)
            for pack in random.Random(f"{rank.rank} {step}").sample(range(4), 4):
                rank.reduce(pack, (step, 3)[: pack % 3], key=4 * step + pack, slot=1)
    first, *others = (trace.collectives for trace in load(job.folder).traces)
    assert [first.shape(row) for row in range(4, 8)] == [(), (1,), (1, 3), ()]
    assert all(rows.dims is first.dims and rows.ident is first.ident for rows in others)


@pytest.mark.parametrize("shift", range(20))  # one of them lines the records up as they were
def test_a_follower_sees_a_compaction_although_every_record_is_like_the_last(job, shift):
    (rank,), tail = job.ranks(1), Tail([str(job.folder)])
    compactor = Compactor(rank.recording, 100_000)
    while compactor.room > 0:
        rank.reduce(5)
    size = rank.sink.size
    tail.refresh()
    compactor.compact()
    rank.error("ValueError", "x" * (1 + shift), fate="RAISED")
    while rank.sink.size < size + 200:
        rank.reduce(5)
    (followed,), (whole,) = tail.refresh().traces, load(job.folder).traces
    assert whole.dropped and (followed.dropped, followed.errors) == (whole.dropped, whole.errors)
