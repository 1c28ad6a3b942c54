"""Sending traces to a dashboard. It only ever reads them, so it cannot disturb a job."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import parse_qs, quote, urlsplit

import requests

from ..analyzer import files
from ..analyzer.exceptions import InputError
from ..analyzer.model import stacks
from ..recorder.format import wire

_TIMEOUTS = 5, 120  # to connect, and between bytes
_MOST_APPENDED = 8 * 2**20
_WITNESS_BYTES = 64


class UploadError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """The dashboard is down or busy, and has not said no."""
        return self.status is None or self.status >= 500


@dataclass
class _Sent:
    stamp: object
    trace_id: str | None = None  # None for an archive, or a file that was refused
    size: int = 0
    witness: bytes = b""  # the preamble and the last bytes, which a compaction changes


class Uploader:
    def __init__(self, url: str, run: str | None, token: str | None) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        prefix, _, linked_run = parts.path.partition("/runs/")
        self._base = f"{parts.scheme}://{parts.netloc}{prefix.rstrip('/')}"
        self._run = run or linked_run.strip("/") or None
        self._session = requests.Session()
        if token := token or next(iter(parse_qs(parts.query).get("token", [])), None):
            self._session.headers["Authorization"] = f"Bearer {token}"
        self._sent: dict[str, _Sent] = {}
        self.traces_sent = 0

    @property
    def link(self) -> str:
        return f"{self._base}/runs/{self._run}"

    def send(
        self, paths: Sequence[str], complain: Callable[[str], None], growing: bool = False
    ) -> None:
        """Send whatever has changed since the last call."""
        for file in (file for path in paths for file in files.list_files(path)):
            sent = self._sent.get(file.name)
            if sent and sent.stamp == file.stamp:
                continue
            try:
                with contextlib.suppress(FileNotFoundError), file.open() as stream:
                    if not (sent and sent.trace_id and self._append(file, stream, sent)):
                        stream.seek(0)
                        self._send_whole(file, stream, complain, growing)
            except PermissionError as error:
                self._sent[file.name] = _Sent(file.stamp)
                complain(f"{file.name}: cannot be read ({error.strerror})")

    def _send_whole(
        self, file: files.File, stream: IO[bytes], complain: Callable[[str], None], growing: bool
    ) -> None:
        head = files.read_head(stream)
        is_trace = head.startswith(wire.MAGIC)
        is_archive = files.is_archive(head) and file.name.endswith(files.ARCHIVE_SUFFIXES)
        has_header = is_trace and (file.size > 2**20 or wire.SYNC_MARK in stream.read(2**20))
        if growing and not (has_header or is_archive):
            return
        if not (is_trace or is_archive or file.named):
            self._sent[file.name] = _Sent(file.stamp)
            return
        size = stream.seek(0, os.SEEK_END)  # a compaction may have come since the listing
        stream.seek(0)
        if self._run is None:
            self._run = self._request("POST", "")["run"]
        run, name = (quote(s, safe="") for s in (self._run or "", stacks.file_name(file.name)))
        route = f"/{run}/files/{name}"
        try:
            answer = self._request("PUT", route, data=_Slice(stream, size))
        except UploadError as error:
            if error.status not in (413, 422):
                raise
            answer = {"traces": [], "rejected": [str(error)]}
        for problem in answer["rejected"]:
            complain(problem)
        self.traces_sent += len(answer["traces"])
        sent = self._sent[file.name] = _Sent(file.stamp)
        if is_trace and answer["traces"]:
            sent.trace_id, sent.size = answer["traces"][0]["id"], answer["traces"][0]["bytes"]
            sent.witness = (
                head[: len(wire.PREAMBLE)] + _witness(stream, sent.size)[len(wire.PREAMBLE) :]
            )

    def _append(self, file: files.File, stream: IO[bytes], sent: _Sent) -> bool:
        if _witness(stream, sent.size) != sent.witness:
            return False
        while data := stream.read(_MOST_APPENDED):
            route = f"/{self._run}/traces/{sent.trace_id}?offset={sent.size}"
            try:
                sent.size = self._request("PATCH", route, data=data)["bytes"]
            except UploadError as error:
                if error.status in (404, 409):
                    return False
                raise
            sent.witness = (
                sent.witness[: len(wire.PREAMBLE)]
                + _witness(stream, sent.size)[len(wire.PREAMBLE) :]
            )
            if len(data) < _MOST_APPENDED:
                break
        sent.stamp = file.stamp
        return True

    def _request(self, method: str, route: str, data: Any = None) -> dict[str, Any]:
        try:
            response = self._session.request(
                method, f"{self._base}/api/runs{route}", data=data, timeout=_TIMEOUTS
            )
        except (requests.ConnectionError, requests.Timeout):
            raise UploadError(f"cannot reach a dashboard at {self._base}") from None
        except requests.RequestException as error:
            raise InputError(f"{self._base}: {error}") from None
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            too_large = (
                "the file is over the dashboard's size limit" if response.status_code == 413 else ""
            )
            answer = {"error": too_large or f"{self._base} did not answer as a tracediff dashboard"}
        if "error" in answer or not response.ok:
            raise UploadError(str(answer.get("error", response.reason)), response.status_code)
        return answer


class _Slice:
    """The first `size` bytes, for a request whose length is fixed while the file grows."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._left = stream, size
        self.len = size

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(self._left if size < 0 else min(size, self._left))
        self._left -= len(data)
        return data


def _witness(stream: IO[bytes], size: int) -> bytes:
    """Leaves the stream at `size`."""
    stream.seek(0)
    preamble = stream.read(len(wire.PREAMBLE))
    stream.seek(max(size - _WITNESS_BYTES, 0))
    return preamble + stream.read(min(size, _WITNESS_BYTES))
