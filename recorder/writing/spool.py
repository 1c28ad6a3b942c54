"""Recording on a local disk for a folder that may not answer: the worker's side.

A process of its own, shipper.py, does all that touches the folder. A thread would not do: it could
not run while the job holds the GIL, and one stuck in a file system keeps its process from exiting.
"""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time

from ..stacks.interruptions import suppress_ours
from . import mounts, shipper, tracefile

EXIT_WAIT_SECONDS = 5.0
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Without `site`, which is slow and would start a recorder. So it is told where this package is.
_START = """
import sys, types
sys.modules["tracediff"] = package = types.ModuleType("tracediff")
package.__path__ = [sys.argv.pop(1)]
from tracediff.recorder.writing.shipper import main
main()
"""


def local_folder() -> str:
    given = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    for folder in (given, "/tmp", "/var/tmp", "/dev/shm"):
        if not mounts.remote_file_system(folder) and os.access(folder, os.W_OK):
            return folder
    return given


class Spool:
    def __init__(self, directory: str, stem: str) -> None:
        self._folder = tempfile.mkdtemp(prefix=shipper.PREFIX, dir=local_folder())
        self._destination = os.path.join(directory, f"{stem}.pb")
        self._is_closed = False
        self.hurry_path = self._folder + shipper.HURRY
        self.descriptor, self.local_path = tracefile.create(self._folder, stem)
        self._start_shipper(directory, stem)

    @property
    def destination(self) -> str:
        with suppress_ours(OSError):
            self._destination = os.readlink(os.path.join(self._folder, shipper.DESTINATION))
        return self._destination

    def check(self) -> None:
        """Raises OSError if records no longer get to the folder."""
        problem = None
        with suppress_ours(OSError):
            problem = os.readlink(os.path.join(self._folder, shipper.PROBLEM))
        if not problem and shipper.remove_if_abandoned(self._folder):
            problem = "the process that ships the trace has ended"
        if problem and not self._is_closed:
            raise OSError(errno.EIO, problem)

    def close(self) -> bool:
        """Returns whether all was shipped in time. If not, the shipper goes on after our exit."""
        self.check()
        os.close(os.open(self.hurry_path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        deadline = time.monotonic() + EXIT_WAIT_SECONDS
        while os.access(self.hurry_path, os.F_OK):  # os.path.exists would swallow a TimeoutError
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        self.check()
        self._destination, self._is_closed = self.destination, True
        shutil.rmtree(self._folder, ignore_errors=True)  # both sides still have the file open
        return True

    def _start_shipper(self, directory: str, stem: str) -> None:
        arguments = [_PACKAGE_PARENT, self.local_path, directory, stem, str(os.getpid())]
        held = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(held, fcntl.LOCK_EX)  # for as long as the shipper lives
            # Through a shell that exits at once, or the job's os.wait() would wait for it.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-S", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[held],
                start_new_session=True,
            )
        finally:
            os.close(held)
