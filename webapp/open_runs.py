"""Runs that are open in memory, shared by everyone who looks at them. It holds no selection."""

import collections
import dataclasses
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ..analyzer import InputError, Report, Run
from ..analyzer.exceptions import NoTraces
from ..analyzer.live import Follower
from .store import Store, StoredRun

T = TypeVar("T")
_MOST_OPEN, _MOST_REMEMBERED = 4, 24
_SMALL_RUN_BYTES = 20 * 2**20


class Snapshot:
    """A run as it was at one moment, with whatever has been worked out from it."""

    def __init__(self, stored: StoredRun, run: Run, report: Report) -> None:
        self.stored, self.run, self.report = stored, run, report
        self._remembered: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    @property
    def is_live(self) -> bool:
        return any(rank.state in ("running", "waiting") for rank in self.report.ranks)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            value: T = self._remembered.pop(key, None) or compute()
            self._remembered[key] = value
        for oldest in list(self._remembered)[:-_MOST_REMEMBERED]:
            self._remembered.pop(oldest, None)
            self._locks.pop(oldest, None)
        return value


class _Open:
    def __init__(self, follower: Follower, created: float) -> None:
        self.follower, self.created = follower, created
        self.lock = threading.Lock()
        self.snapshot: Snapshot | None = None
        self.next_refresh = 0.0


class OpenRuns:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._open: collections.OrderedDict[str, _Open] = collections.OrderedDict()
        self._samples: dict[str, StoredRun] = {}
        self._lock = threading.Lock()

    def snapshot(self, name: str, refresh: bool = True) -> Snapshot:
        """Raises StoreError for an unknown run, and InputError for one that cannot be read."""
        stored = self.store.get(name)
        entry = self._entry(stored)
        # An upload clears the stored verdict. Otherwise a large live run is not re-read nonstop.
        is_due = refresh and (not stored.verdict or time.monotonic() >= entry.next_refresh)
        if entry.snapshot and not is_due:
            return entry.snapshot
        with entry.lock:
            started = time.monotonic()
            entry.snapshot = _read(entry.follower, stored, entry.snapshot)
            entry.next_refresh = time.monotonic() + 2 * (time.monotonic() - started)
            report = entry.snapshot.report
            self.store.update(name, verdict=report.verdict.value, summary=report.summary)
            return entry.snapshot

    def listing(self) -> list[StoredRun]:
        """A verdict that an upload has outdated is worked out again, where that is quick."""
        return [
            self._with_verdict(run) if self._needs_verdict(run) else run
            for run in self.store.runs()
        ]

    def samples(self) -> list[StoredRun]:
        for sample in self.store.samples():
            if sample.name not in self._samples:
                self._samples[sample.name] = self._with_verdict(sample)
        return list(self._samples.values())

    def _entry(self, stored: StoredRun) -> _Open:
        with self._lock:
            entry = self._open.pop(stored.name, None)
            if entry is None or entry.created != stored.created:
                entry = _Open(Follower(self.store.paths(stored)), stored.created)
            self._open[stored.name] = entry
            while len(self._open) > _MOST_OPEN:
                self._open.popitem(last=False)
            return entry

    def _needs_verdict(self, run: StoredRun) -> bool:
        if run.verdict or run.linked_paths:
            return False
        traces = self.store.traces_folder(run.name).glob("*.pb")
        return sum(trace.stat().st_size for trace in traces) < _SMALL_RUN_BYTES

    def _with_verdict(self, run: StoredRun) -> StoredRun:
        try:
            report = _read(Follower(self.store.paths(run)), run, None).report
        except InputError:
            return dataclasses.replace(run, summary="No readable traces.")
        return self.store.update(run.name, verdict=report.verdict.value, summary=report.summary)


def _read(follower: Follower, stored: StoredRun, known: Snapshot | None) -> Snapshot:
    try:
        run, report = follower.refresh()
    except InputError as problem:
        message = "; ".join(stored.rejected) or str(problem)
        if not stored.linked_paths and not stored.rejected and isinstance(problem, NoTraces):
            message = "no traces have been uploaded to this run yet"
        raise InputError(message) from None
    if known and known.run is run and known.stored.rejected == stored.rejected:
        return known
    skipped = tuple(f"Skipped {problem}" for problem in stored.rejected)
    return Snapshot(stored, run, dataclasses.replace(report, notes=skipped + report.notes))
