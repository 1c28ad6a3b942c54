import pytest
from builder import Job
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tracediff.cli.main import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "traces")


@pytest.fixture
def tracediff():
    def invoke(*arguments, input=None, columns=100):
        environ = {"COLUMNS": str(columns), "NO_COLOR": "1"}
        return CliRunner().invoke(
            cli, list(map(str, arguments)), input, environ, catch_exceptions=False
        )

    return invoke
