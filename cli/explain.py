import gzip
import shutil
import sys
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import click

from ..analyzer import explanations, wording
from ..recorder.format.wire import MAGIC
from . import terminal

_MOST_OF_A_TITLE = 2
_HOW_TO_RECORD = """\
A log shows where TensorFlow noticed, not the line that caused it. To find that,
record the job on every worker, then give tracediff the folder:

  TRACEDIFF_DIR=traces python train.py
  tracediff traces"""


@click.command("explain")
@click.argument("files", nargs=-1, metavar="[LOG]...")
def command(files: tuple[str, ...]) -> None:
    """Decode TensorFlow's collective errors from logs, with no trace.

    Reads standard input when no LOG is given.
    """
    if not files and sys.stdin.isatty():
        terminal.say("Paste the log, then press Ctrl-D.")
    try:
        found = explanations.explain(_open(files or ["-"]))
    except (OSError, EOFError, zlib.error) as error:
        name = getattr(error, "filename", None) or "the log"
        raise terminal.Refusal(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    for known in dict.fromkeys(entry.known for entry in found):
        _print([entry for entry in found if entry.known is known])
    if not found:
        click.echo("No collective error that tracediff knows is in this log. A hang leaves none.\n")
    click.echo(_HOW_TO_RECORD)


def _open(files: Sequence[str]) -> Iterator[tuple[str, IO[bytes]]]:
    for name in files:
        stream: Any = sys.stdin.buffer if name == "-" else open(name, "rb")  # noqa: SIM115
        with stream:
            head = stream.peek(len(MAGIC)) if hasattr(stream, "peek") else b""
            if head.startswith(MAGIC):
                raise terminal.Refusal(f"{name} is a trace, not a log. Run: tracediff {name}")
            unpacked: Any = gzip.GzipFile(fileobj=stream) if head[:2] == b"\x1f\x8b" else stream
            yield "stdin" if name == "-" else name, unpacked


def _print(entries: list[explanations.Explanation]) -> None:
    click.secho(entries[0].known.title, bold=True)
    for entry in entries[:_MOST_OF_A_TITLE]:
        times = f", {entry.count:,} times" if entry.count > 1 else ""
        sources = f", from {wording.listing(sorted(entry.sources), 2)}" if entry.sources else ""
        _paragraph(f'"{entry.quote}" ({entry.where}{times}{sources})', dim=True)
        _paragraph(entry.text)
    if rest := entries[_MOST_OF_A_TITLE:]:
        _paragraph(f"And {len(rest):,} more like it.")
    if entries[0].known.help:
        _paragraph(f"help: {entries[0].known.help}", hanging=6)
    click.echo()


def _paragraph(text: str, hanging: int = 0, dim: bool = False) -> None:
    width = min(shutil.get_terminal_size().columns, 120)
    wrapped = textwrap.fill(
        wording.printable(text),
        width,
        initial_indent="  ",
        subsequent_indent=" " * (2 + hanging),
        break_on_hyphens=False,
    )
    click.secho(wrapped, dim=dim or None)
