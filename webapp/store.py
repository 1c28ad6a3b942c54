"""Runs on disk.

    DATA_DIR/v1/runs/NAME/run.json         title, creation time, rejected files, last verdict
    DATA_DIR/v1/runs/NAME/traces/ID.pb     one file for each process, named by us

Each file appears by rename, so a crash leaves the old one or the new one.
"""

import contextlib
import dataclasses
import hashlib
import importlib.resources
import json
import os
import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..analyzer import wording

SAMPLE_PREFIX = "sample-"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_MOST_REJECTED = 50


class StoreError(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class StoredRun:
    name: str
    title: str
    created: float = 0
    linked_paths: tuple[str, ...] = ()  # traces that stay where `serve PATH` found them
    rejected: tuple[str, ...] = ()
    verdict: str = ""
    summary: str = ""


class Store:
    def __init__(self, data_dir: Path) -> None:
        self._runs = data_dir / "v1" / "runs"
        self._incoming = data_dir / "v1" / "incoming"
        self.lock = threading.RLock()
        for folder in (self._runs, self._incoming):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        for leftover in self._incoming.iterdir():
            if time.time() - leftover.stat().st_mtime > 86_400:
                shutil.rmtree(leftover, ignore_errors=True)

    def runs(self) -> list[StoredRun]:
        """Newest first."""
        found = []
        for folder in self._runs.iterdir():
            with contextlib.suppress(StoreError):
                found.append(self.get(folder.name))
        return sorted(found, key=lambda run: -run.created)

    def samples(self) -> list[StoredRun]:
        root = Path(str(importlib.resources.files("tracediff.sample_traces")))
        return [
            StoredRun(SAMPLE_PREFIX + folder.name, folder.name.replace("_", " "), 0, (str(folder),))
            for folder in sorted({trace.parent for trace in root.glob("*/*.pb")})
        ]

    def get(self, name: str) -> StoredRun:
        if name.startswith(SAMPLE_PREFIX):
            for sample in self.samples():
                if sample.name == name:
                    return sample
        folder = self._folder(name)
        if not folder.is_dir():
            raise StoreError(f"there is no run named {name}", 404)
        try:
            stored = json.loads((folder / "run.json").read_text(encoding="utf-8"))
            known = {f.name for f in dataclasses.fields(StoredRun)} & stored.keys() - {"name"}
            fields: dict[str, Any] = {
                k: tuple(stored[k]) if isinstance(stored[k], list) else stored[k] for k in known
            }
            return StoredRun(name, **fields)
        except (OSError, ValueError, TypeError, AttributeError):  # the traces are what matters
            return StoredRun(name, name, folder.stat().st_mtime)

    def paths(self, run: StoredRun) -> Sequence[str]:
        return run.linked_paths or [str(self.traces_folder(run.name))]

    def traces_folder(self, name: str) -> Path:
        return self._folder(name) / "traces"

    def create(self, name: str | None = None, title: str = "") -> StoredRun:
        """The run of that name, made if need be, for uploads to go into."""
        name = name or f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        if name.startswith(SAMPLE_PREFIX):
            raise StoreError(f"names that start with {SAMPLE_PREFIX} are for the bundled samples")
        with self.lock:
            if not self._folder(name).exists():
                with self.scratch() as scratch:
                    (scratch / name / "traces").mkdir(parents=True)
                    _write(scratch / name, StoredRun(name, title[:120] or name, time.time()))
                    (scratch / name).rename(self._folder(name))
            return self.get(name)

    def link(self, paths: Sequence[str]) -> StoredRun:
        """The same paths give the same name, so a link outlives a restart."""
        full = tuple(path if "://" in path else os.path.abspath(path) for path in paths)
        name = "local-" + hashlib.sha256(os.fsencode("\0".join(full))).hexdigest()[:10]
        self.create(name, wording.listing([wording.printable(path) for path in paths], 2))
        return self.update(name, linked_paths=full)

    def update(self, name: str, **changes: Any) -> StoredRun:
        with self.lock:
            before = self.get(name)
            after = dataclasses.replace(before, **changes)
            if after != before and not name.startswith(SAMPLE_PREFIX):
                _write(self._folder(name), after)
            return after

    def note_upload(self, name: str, file_name: str, problems: Sequence[str]) -> None:
        with self.lock:
            earlier = [
                p
                for p in self.get(name).rejected
                if not p.startswith((f"{file_name}:", f"{file_name}/"))
            ]
            self.update(name, rejected=(*earlier, *problems)[-_MOST_REJECTED:], verdict="")

    def delete(self, name: str) -> None:
        """Linked traces are the user's own files, and stay."""
        if self.get(name).name.startswith(SAMPLE_PREFIX):
            raise StoreError("a bundled sample cannot be deleted")
        with self.lock, self.scratch() as scratch:
            self._folder(name).rename(scratch / name)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the same file system as the runs."""
        with tempfile.TemporaryDirectory(dir=self._incoming) as folder:
            yield Path(folder)

    def _folder(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise StoreError(
                "a run's name is up to 100 letters, digits, dots, hyphens and underscores, and "
                "starts with a letter or a digit"
            )
        return self._runs / name


def _write(folder: Path, run: StoredRun) -> None:
    temporary = folder / f".run.{os.getpid()}.tmp"
    with temporary.open("w", encoding="utf-8") as file:
        json.dump(dataclasses.asdict(run), file)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(folder / "run.json")
