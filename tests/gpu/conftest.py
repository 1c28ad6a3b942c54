import json

import pytest
from gpu.stand_in import build
from real import python, results


@pytest.fixture(scope="session")
def on_gpus(tmp_path_factory):
    """The variables that give a job two stand-in GPUs."""
    if reason := build.obstacle():
        pytest.skip(reason)
    return build.variables(build.build(), tmp_path_factory.mktemp("nccl"))


@pytest.fixture(scope="session")
def run_cases(on_gpus):
    """Runs jobs/gpu_cases.py, and returns its outcomes by name, and its log."""

    def run(**options):
        done = python(build.SOURCES.parent / "jobs" / "gpu_cases.py", **on_gpus, **options)
        assert done.returncode == 0, done.stderr[-3000:]
        lines = (json.loads(line.removeprefix("RESULT")) for line in results(done.stdout))
        return {name: outcome for line in lines for name, outcome in line.items()}, done.stderr

    return run


@pytest.fixture(scope="session")
def unrecorded(run_cases):
    return run_cases()[0]
