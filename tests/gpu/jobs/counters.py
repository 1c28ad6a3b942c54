"""What the stand-in GPU has counted in this process."""

import ctypes
import os

NAMES = (
    *("waits", "host_blocks"),
    *("copies_to_host", "bytes_to_host", "copies_to_device", "copies_on_devices"),
)


def counted(work):
    """Calls `work`, and returns what that added to each count."""
    count = ctypes.CDLL(os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]).stand_in_count
    count.restype = ctypes.c_long
    before = {name: count(name.encode()) for name in NAMES}
    work()
    return {name: count(name.encode()) - before[name] for name in NAMES}
