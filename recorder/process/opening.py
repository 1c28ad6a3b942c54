"""Opening this process's trace, and starting what watches over it."""

import os
import time

from .. import session
from ..format.cluster import Cluster, from_tf_config
from ..writing import mounts, native_sink, tracefile
from ..writing.recording import Recording
from ..writing.sink import PythonSink, Sink
from . import exits, monitor
from .identity import describe_process
from .settings import read_settings


def open_recording(cluster: Cluster | None) -> Recording:
    if cluster is None:
        cluster = from_tf_config(os.environ.get("TF_CONFIG"))
    role = "".join(filter(str.isalnum, cluster.task_type))
    stem = f"rank{cluster.rank}" if cluster.trains else f"{role}{cluster.task_index}"
    settings, spool = read_settings(session.warn), None
    remote = mounts.remote_file_system(session.directory)
    if settings.spools(remote):
        from ..writing.spool import Spool

        spool = Spool(session.directory, stem)
        descriptor, path = spool.descriptor, spool.local_path
    else:
        descriptor, path = tracefile.create(session.directory, stem)
    origin = session.start_monotonic_ns
    sink: Sink
    if library := native_sink.library():
        mapped = bool(spool) or not remote  # other hosts would not see a mapping's changes
        sink = native_sink.NativeSink(library, descriptor, path, origin, mapped)
        sink.watch(spool.hurry_path if spool else "")
    else:
        sink = PythonSink(descriptor, path, lambda: (time.monotonic_ns() - origin) // 1000)
    at_startup = from_tf_config(session.startup_tf_config)
    process = describe_process(cluster, at_startup, session.start_unix_us, session.probe_kind)
    process.spooled = bool(spool)
    opened = Recording(sink, process, spool)
    for what in session.missing_hooks:
        opened.blind_spot(what)
    exits.watch_exits()
    monitor.start(opened, settings, session.startup_tf_config)
    return opened
