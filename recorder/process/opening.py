"""Opening this process's trace, and starting what watches over it."""

import os
import time

from .. import session
from ..format.cluster import Cluster, from_tf_config
from ..writing import native_sink, tracefile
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
    descriptor, path = tracefile.create(session.directory, stem)
    origin = session.start_monotonic_ns
    sink: Sink
    if library := native_sink.library():
        sink = native_sink.NativeSink(library, descriptor, path, origin)
        sink.watch()
    else:
        sink = PythonSink(descriptor, path, lambda: (time.monotonic_ns() - origin) // 1000)
    at_startup = from_tf_config(session.startup_tf_config)
    process = describe_process(cluster, at_startup, session.start_unix_us, session.probe_kind)
    opened = Recording(sink, process)
    for what in session.missing_hooks:
        opened.blind_spot(what)
    exits.watch_exits()
    monitor.start(opened, read_settings(session.warn), session.startup_tf_config)
    return opened
