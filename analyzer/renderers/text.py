"""The report for a terminal: one screen, shaped like a compiler error."""

import io
import itertools
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ...recorder.format.definitions import Frame
from .. import wording
from ..model import stacks
from ..report import Finding, Report, Side, Verdict
from ..wording import printable

_MOST_SIDES, _MOST_FRAMES, _MOST_NOTES = 4, 5, 6
_MOST_SOURCE_LINES, _MOST_LESSER = 2, 4
_MOST_ATTEMPTS = 5
_WIDEST = 140
_PLAIN = Console(file=io.StringIO(), force_jupyter=False)
_COLOURS = {Verdict.AGREE: "green", Verdict.INCONCLUSIVE: "yellow"}
_DIFFERS = "bold red"


def to_text(report: Report, width: int = 100, verbose: bool = False) -> str:
    output = io.StringIO()
    print_report(report, Console(file=output, width=width, force_jupyter=False), verbose)
    return output.getvalue()


def print_report(report: Report, console: Console, verbose: bool = False) -> None:
    width = min(console.width, _WIDEST)
    options = console.options.update(width=width)
    for part in _parts(report, width, verbose):
        for line in console.render_lines(part, options, pad=False) or [[]]:
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            console.print(text, soft_wrap=True)


def _parts(report: Report, width: int, verbose: bool) -> list[RenderableType]:
    parts: list[RenderableType] = [
        _text(report.headline, f"bold {_COLOURS.get(report.verdict, 'red')}"),
        _text(report.summary),
    ]
    for first in report.findings[:1]:
        parts += _body(first, width, verbose)
    parts += _lesser("also", report.findings[1:], width, verbose)
    parts += _lesser("warning", report.warnings, width, verbose, with_help=True)
    notes = list(report.notes if verbose else report.notes[:_MOST_NOTES])
    if hidden := len(report.notes) - len(notes):
        notes.append(f"{hidden} more with --verbose.")
    if notes:
        parts += [Text(), *(_tagged("note", note, "bold") for note in notes)]
    if report.attempts[1:]:
        parts += [Text(), *_attempts(report, width, verbose)]
    if verbose:
        parts += [Text(), _ranks(report)]
    return parts


def _body(finding: Finding, width: int, verbose: bool) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if finding.sides:
        parts += [Text(), *_sides(finding, width, verbose)]
    if finding.details:
        parts += [Text(), *map(_text, finding.details)]
    return [*parts, Text(), _tagged("help", finding.help, "bold cyan")]


def _lesser(
    tag: str, findings: Sequence[Finding], width: int, verbose: bool, with_help: bool = False
) -> list[RenderableType]:
    """A few lines for each, so that the first cause keeps the screen."""
    parts: list[RenderableType] = []
    if verbose:
        for finding in findings:
            parts += [Text(), _tagged(tag, finding.headline, "bold yellow"), _text(finding.summary)]
            parts += _body(finding, width, verbose)
        return parts
    for finding in findings[:_MOST_LESSER]:
        parts.append(_tagged(tag, f"{finding.headline}. {finding.summary}", "bold yellow"))
        if with_help:
            parts.append(_tagged("help".rjust(len(tag)), finding.help, "bold cyan"))
    if hidden := len(findings[_MOST_LESSER:]):
        parts.append(_tagged(tag, f"{hidden:,} more with --verbose.", "bold yellow"))
    return [Text(), *parts] if parts else []


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _tagged(tag: str, text: str, style: str) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(f"{tag}:", style), _text(text))
    return grid


def _sides(finding: Finding, width: int, verbose: bool) -> list[RenderableType]:
    sides = list(finding.sides)
    if not verbose and len(sides) > _MOST_SIDES:
        shown = sorted(sides, key=lambda side: -len(side.ranks))[:_MOST_SIDES]
        sides = [side for side in sides if any(side is other for other in shown)]
    per_row = 2 if width >= 72 else 1
    most_frames = None if verbose else _MOST_FRAMES if len(sides) <= per_row else 2
    parts: list[RenderableType] = []
    for start in range(0, len(sides), per_row):
        parts += [Text()] * bool(start)
        parts += _side_by_side(finding, sides[start : start + per_row], width, most_frames)
    if hidden := len(finding.sides) - len(sides):
        parts.append(Text(f"  and {wording.count(hidden, 'more side')}, with --verbose", "dim"))
    return parts


def _side_by_side(finding: Finding, sides: list[Side], width: int, most: int | None) -> list[Text]:
    key = finding.instance_key
    gutter = 12 if key is not None else 8 if len(sides) > 1 else 2
    column = (width - gutter + 2) // len(sides) - 2
    lines: list[Text] = []

    def add(margin: Text, cells: Iterable[list[Text]], widths: int = column) -> None:
        for texts in itertools.zip_longest(*cells, fillvalue=Text()):
            line = margin + " " * (gutter - len(margin))
            for text in texts:
                line += text + " " * (widths + 2 - text.cell_len)
            lines.append(line)
            margin = Text()

    names = [_wrap(Text(wording.ranks(side.ranks), "bold"), column) for side in sides]
    add(Text("" if key is None else "  instance", "dim"), names)
    for agreed in finding.before:
        cells = [_wrap(_text(agreed.description, "dim"), column), [Text("same", "dim")]]
        add(Text(f"{agreed.instance_key:>10}", "dim"), cells[: len(sides)])
    headings = [_wrap(_heading(side, finding.differs), column) for side in sides]
    add(Text("" if key is None else f">{key:>9}", "bold"), headings)
    # Frames that the sides share are written once, where their source has room.
    shown = [_shown_frames(side, most) for side in sides]
    while len(sides) > 1 and all(shown):
        frames = [side.stack[indices[0]] for side, indices in zip(sides, shown, strict=True)]
        if len({stacks.frame_key(frame) for frame in frames}) > 1:
            break
        add(
            Text("both".rjust(gutter - 2), "dim"),
            [_frame(frames[0], False, width - gutter)],
            0,
        )
        shown = [indices[1:] for indices in shown]
    add(
        Text(),
        (
            [line for i in indices for line in _frame(side.stack[i], i == side.parting, column)]
            for side, indices in zip(sides, shown, strict=True)
        ),
    )
    return lines


def _heading(side: Side, differs: tuple[str, ...]) -> Text:
    def field(text: str, *names: str) -> Text:
        return _text(text, _DIFFERS if set(names) & set(differs) else "")

    lines = [field(wording.shorten(side.state, 240), "state")] if side.state else []
    if side.op:
        words = [field(side.op, "op")]
        words += [field(side.reduction, "reduction")] if side.reduction else []
        shape = wording.shorten(wording.tensor("", side.shape or ()), 60)
        words.append(field(side.dtype or "", "dtype") + field(shape, "shape"))
        exact = "bytes" in differs or (side.bytes or 0) < 1000
        size = f"{side.bytes:,} B" if exact else wording.size(side.bytes or 0)
        words.append(field(size, "bytes"))
        words += [field(f"in a group of {side.group_size}", "group_size")] * (
            "group_size" in differs
        )
        lines.append(Text(" ").join(words))
    if side.label:
        lines.append(field(wording.shorten(side.label, 160), "label", "members"))
    return Text("\n").join(lines)


def _shown_frames(side: Side, most: int | None) -> list[int]:
    if most is None:
        return list(range(len(side.stack)))
    own = stacks.own_frames(side.stack)
    own = own if len(own) <= most else own[:1] + own[1 - most :]
    return sorted({*own, *([] if side.parting is None else [side.parting])})


def _frame(frame: Frame, parts_here: bool, width: int) -> list[Text]:
    where = _text(wording.location(frame), "bold cyan" if parts_here else "cyan")
    lines = _wrap(Text.assemble(where, _text(f" in {frame.function}")), width)[:2]
    source = (
        _wrap(_text(frame.source, "bold" if parts_here else ""), width - 2) if frame.source else []
    )
    if len(source) > _MOST_SOURCE_LINES:
        source[_MOST_SOURCE_LINES - 1 :] = [source[_MOST_SOURCE_LINES - 1][: width - 5] + "..."]
    return lines + [Text("  ") + line for line in source]


def _wrap(text: Text, width: int) -> list[Text]:
    lines = list(text.wrap(_PLAIN, max(width, 8), overflow="fold"))
    for line in lines:
        line.rstrip()
    return lines


def _attempts(report: Report, width: int, verbose: bool) -> list[RenderableType]:
    shown = report.attempts
    if not verbose:
        shown = shown[: max(report.attempt + _MOST_ATTEMPTS // 2, _MOST_ATTEMPTS)][-_MOST_ATTEMPTS:]
    some = f"{len(shown)} of {len(report.attempts):,}; all with --verbose. " * (
        shown != report.attempts
    )
    lines: list[RenderableType] = [_tagged("attempts", f"{some}Open one with --attempt N.", "bold")]
    digits, letters = len(str(shown[-1].number)), max(len(a.verdict) for a in shown)
    for attempt in shown:
        line = Text.assemble(
            f"{'>' if attempt.number == report.attempt else ' '} {attempt.number:>{digits}}  ",
            (f"{wording.moment(attempt.started)}  ", "dim"),
            (f"{attempt.verdict.value:<{letters}}  ", _COLOURS.get(attempt.verdict, "red")),
        )
        summary = printable(attempt.summary)
        lines.append(
            line + (summary if verbose else wording.shorten(summary, max(width - len(line), 8)))
        )
    return lines


def _ranks(report: Report) -> Table:
    table = Table("rank", "host", "state", "collectives", "probe", "file", box=None)
    for rank in report.ranks:
        cells = rank.rank, rank.host, rank.state, f"{rank.collectives:,}", rank.probe, rank.file
        table.add_row(*(_text("" if cell is None else str(cell)) for cell in cells))
    return table
