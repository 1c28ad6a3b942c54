"""The header of a trace: which process wrote it."""

import os
import platform
import socket
import sys

from .. import __version__, trace_pb2
from ..format.cluster import Cluster
from ..writing.recording import text

# Never the whole environment: it holds secrets.
_SETTINGS = (
    "CUDA_VISIBLE_DEVICES",
    "PYTHONHASHSEED",
    "TF_DETERMINISTIC_OPS",
    "TF_USE_LEGACY_KERAS",
    "TF_XLA_FLAGS",
    "TRACEDIFF_MAX_MB",
    "TRACEDIFF_STALL_SECONDS",
    "TRACEDIFF_VALUES",
)
_JOB_IDS = ("TRACEDIFF_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "RAY_JOB_ID")
_PACKAGES = ("tensorflow", "keras", "tf_keras", "numpy", "google.protobuf")


def describe_process(
    cluster: Cluster, startup_cluster: Cluster, start_unix_us: int, probe: str
) -> trace_pb2.Process:
    versions = {"python": platform.python_version(), "tracediff": __version__}
    for name in _PACKAGES:
        # Through vars(), as asking a lazy module for an attribute would import it.
        if name in sys.modules and (version := vars(sys.modules[name]).get("__version__")):
            versions[name.rpartition(".")[2]] = text(version)
    return trace_pb2.Process(
        rank=cluster.rank,
        host=text(socket.gethostname()),
        pid=os.getpid(),
        parent_pid=os.getppid(),
        start_unix_us=start_unix_us,
        job_id=text(next((os.environ[name] for name in _JOB_IDS if os.environ.get(name)), "")),
        probe=probe,
        versions=versions,
        settings={name: text(os.environ[name]) for name in _SETTINGS if name in os.environ},
        startup_cluster=startup_cluster.message(),
        cluster=cluster.message(),
    )
