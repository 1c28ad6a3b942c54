"""Whether a path is on a local disk, told without touching a mount that may not answer."""

from __future__ import annotations

import os
import re

from ..stacks.interruptions import suppress_ours

# Network file systems are too many to list, and spooling is the safe mistake.
_LOCAL = re.compile(
    r"ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|jfs|reiserfs|nilfs2|vfat|exfat|ntfs3?"
    r"|(dev)?tmpfs|ramfs|rootfs|overlay(fs)?|aufs|ecryptfs|squashfs|erofs|proc|sysfs"
)
_ESCAPE = re.compile(rb"\\([0-7]{3})")
_MOST_LINKS = 40


def remote_file_system(path: str, table: str = "/proc/self/mountinfo") -> str | None:
    """The type of the network or FUSE mount that the absolute `path` is on or passes through."""
    mounts = _read(table)
    if not mounts:
        return None
    reached, ahead, links = "/", path.split("/"), 0
    while ahead and links <= _MOST_LINKS:
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        if not _LOCAL.fullmatch(_type_at(step, mounts)):
            # The rest goes by its spelling. It may name a local disk that is mounted below.
            reached = os.path.normpath(os.path.join(step, *ahead))
            break
        target = None
        with suppress_ours(OSError):
            target = os.readlink(step)
        if target is None:
            reached = step
        else:
            reached = "/" if target.startswith("/") else reached
            ahead, links = target.split("/") + ahead, links + 1
    kind = _type_at(reached, mounts)
    return None if _LOCAL.fullmatch(kind) else kind


def _type_at(path: str, mounts: dict[str, str]) -> str:
    while path not in mounts and path != "/":
        path = os.path.dirname(path)
    return mounts.get(path, "rootfs")  # a chroot's own mount is not listed


def _read(table: str) -> dict[str, str]:
    """Each mount point's type. A later mount hides an earlier one."""
    mounts = {}
    with suppress_ours(OSError), open(table, "rb") as lines:
        for fields in map(bytes.split, lines):
            point = _ESCAPE.sub(lambda octal: bytes([int(octal[1], 8)]), fields[4])
            mounts[os.fsdecode(point)] = os.fsdecode(fields[fields.index(b"-", 6) + 1])
    return mounts
