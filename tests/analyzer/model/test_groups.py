from builder import cluster

from tracediff.analyzer import load


def members(job):
    groups = load(job.folder).groups
    return {g.key: ([t.rank for t in g.members], g.missing, g.unknown) for g in groups}


def test_a_group_has_the_members_that_the_traces_show_and_counts_the_rest(job):
    first, second, _ = (job.rank(cluster(4, index)) for index in range(3))
    first.begin(10, group=1)
    first.begin(11, group=2, size=3)
    for rank in (first, second):
        rank.begin(12, group=3, size=2)
    assert members(job) == {1: ([0, 1, 2], (3,), 0), 2: ([0], (), 2), 3: ([0, 1], (), 0)}


def test_a_subgroup_may_have_more_devices_than_the_job_has_ranks(job):
    rank, _, _ = job.ranks(3)
    for device in ("GPU:0", "GPU:1"):
        rank.begin(10, key=1, size=4, device=device)
    assert members(job) == {1: ([0], (), 1)}
