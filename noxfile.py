"""Real jobs on other TensorFlow releases, and under Ray. Too slow for every commit.

nox -s tensorflow    nox -s "tensorflow(version='2.15')"    nox -s ray    nox -s advice
"""

import nox

_KEPT = "import google.protobuf as p, numpy as n; print(p.__version__, n.__version__)"
_REAL_JOBS = ["tests/recorder", "tests/integration/test_jobs.py"]


@nox.session
@nox.parametrize("version", ["2.15", "2.18", "newest"])
def tensorflow(session: nox.Session, version: str) -> None:
    pin = "" if version == "newest" else f"=={version}.*"
    session.install(f"tensorflow{pin}", f"tf_keras{pin}")
    before = session.run("python", "-c", _KEPT, silent=True)
    session.install(".")
    if (after := session.run("python", "-c", _KEPT, silent=True)) != before:
        session.error(f"installing tracediff moved protobuf and numpy from {before} to {after}")
    session.install("pytest", "hypothesis", "ipython")
    session.run("pytest", *(session.posargs or ["tests/analyzer", "tests/cli", *_REAL_JOBS]))


@nox.session
def ray(session: nox.Session) -> None:
    """Needs root, `unshare` and `ip`: Ray runs in a network namespace with only loopback."""
    session.install(".[tensorflow]", "ray[train]", "pytest", "hypothesis")
    session.run("pytest", "tests/integration/test_ray.py")


@nox.session(venv_backend="none")
def advice(session: nox.Session) -> None:
    """Applies each prescribed fix to its example."""
    session.run("scripts/test", "-m", "advice", external=True)
