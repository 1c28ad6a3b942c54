"""Runs a command with a FUSE mount that answers nothing while a certain file exists.

    unshare -rm python freezable_mount.py BACKING MOUNT_POINT FREEZE_FILE COMMAND...

The mount shows the flat folder BACKING, and lasts until standard input closes. The kernel's
protocol is spoken directly (linux/fuse.h), so that the tests need no libfuse.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
import threading
import time

LOOKUP, GETATTR, UNLINK, RENAME, OPEN, WRITE, INIT, CREATE = 1, 3, 10, 12, 14, 16, 26, 35
UNANSWERED = (2, 36, 42)  # forget, interrupt, forget many
ACKNOWLEDGED = (18, 20, 25)  # release, fsync, flush
ROOT = 1


def attributes(node):
    status = os.fstat(descriptors[node])
    return struct.pack("<6Q10I", node, status.st_size, *[0] * 7, status.st_mode, 1, *[0] * 5)


def entry(name, flags=0):
    descriptor = os.open(name, os.O_RDWR | flags, 0o644)
    node = os.fstat(descriptor).st_ino + ROOT
    if descriptors.setdefault(node, descriptor) != descriptor:
        os.close(descriptor)
    return struct.pack("<4Q2I", node, *[0] * 5) + attributes(node)  # nothing may be cached


def answer(operation, node, body):
    if operation == INIT:
        return struct.pack("<4I2HI", 7, 22, 0, 1 << 5, 0, 0, 1 << 16)  # with big writes
    if operation == LOOKUP:
        return entry(body[:-1])
    if operation == GETATTR:
        return bytes(16) + attributes(node)
    if operation == CREATE:
        return entry(body[16:-1], os.O_CREAT | os.O_EXCL) + bytes(16)
    if operation == OPEN:
        return bytes(16)
    if operation == WRITE:
        offset = struct.unpack_from("<Q", body, 8)[0]
        return struct.pack("<2I", os.pwrite(descriptors[node], body[40:], offset), 0)
    if operation == RENAME:
        os.rename(*body[8:-1].split(b"\0"))
    elif operation == UNLINK:
        os.unlink(body[:-1])
    elif operation not in ACKNOWLEDGED:
        raise OSError(errno.ENOSYS, "")
    return b""


def serve():
    while request := os.read(device, 1 << 20):
        _, operation, number, node = struct.unpack_from("<2I2Q", request)
        while os.path.exists(freeze_file):
            time.sleep(0.01)
        if operation not in UNANSWERED:
            try:
                error, reply = 0, answer(operation, node, request[40:])
            except OSError as failure:
                error, reply = -failure.errno, b""
            os.write(device, struct.pack("<IiQ", 16 + len(reply), error, number) + reply)


if __name__ == "__main__":
    backing, mount_point, freeze_file, *command = sys.argv[1:]
    os.chdir(backing)
    descriptors = {ROOT: os.open(".", os.O_RDONLY)}
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    if ctypes.CDLL(None).mount(b"test", os.fsencode(mount_point), b"fuse.slow", 0, options):
        sys.exit("cannot mount")
    threading.Thread(target=serve, daemon=True).start()
    print("EXIT", subprocess.run(command, stdin=subprocess.DEVNULL).returncode, flush=True)
    sys.stdin.read()
