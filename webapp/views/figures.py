"""The plotly figures. Each is bounded in size, however large the run."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ...analyzer import wording
from ...analyzer.analysis.agreement import Agreement, State
from ...analyzer.analysis.clocks import Clocks
from ...analyzer.analysis.costs import Costs
from ...analyzer.model.catalog import Array
from ...analyzer.model.collectives import Collective, match
from ...analyzer.model.trace import Trace
from . import focus

Figure = dict[str, Any]

# From Okabe and Ito's palette, which holds up under each kind of colour blindness.
# dashboard.css has the same colours, for the keys.
_BLUE, _SKY, _AMBER, _VERMILION, _GREY = "#0072b2", "#56b4e9", "#e69f00", "#d55e00", "#8c939d"
_STATES = (  # by State
    ("agrees", _SKY),
    ("not run", _GREY),
    ("never finished", "#f0e442"),
    ("differs", _VERMILION),
)
STATE_NAMES = tuple(name for name, _ in _STATES)
_BINS, _MOST_ROWS, _SPAN, _MOST_SPANS = 240, 16, 40, 160
_LETTER_PX = 8
TIMELINE_RANKS = 8


def agreement(measured: Agreement) -> Figure:
    total = len(measured)
    starts = np.unique(np.linspace(0, total, _BINS, endpoint=False).astype(int))
    # A bin shows its most telling state.
    states = {trace: np.maximum.reduceat(row, starts) for trace, row in measured.states.items()}
    alike: dict[bytes, tuple[Array, list[int]]] = {}
    for trace, row in states.items():
        alike.setdefault(row.astype(np.int8).tobytes(), (row, []))[1].append(trace.rank)
    shown = sorted(alike.values(), key=lambda entry: -len(entry[1]))[:_MOST_ROWS]
    firsts = [measured.instance(start) for start in starts.tolist()]
    names = [_instance(first) for first in firsts]
    heatmap = go.Heatmap(
        z=[[None if s == State.NOT_A_MEMBER else s for s in row.tolist()] for row, _ in shown],
        hoverongaps=False,
        x=(np.append(starts, total) + 0.5).tolist(),
        y=[
            wording.shorten(wording.ranks(ranks), 28) + " " * i
            for i, (_, ranks) in enumerate(shown)
        ],
        customdata=[names] * len(shown),
        text=[
            [
                f"{STATE_NAMES[s]}, from instance {f.instance_key}"
                for s, f in zip(row, firsts, strict=True)
            ]
            for row, _ in shown
        ],
        hovertemplate="%{y}: %{text}<extra></extra>",
        colorscale=[
            [(i + edge) / 4, colour] for i, (_, colour) in enumerate(_STATES) for edge in (0, 1)
        ],
        zmin=-0.5,
        zmax=3.5,
        showscale=False,
        xgap=1 if len(starts) < 120 else 0,
        ygap=4,
    )
    axis = {"title": {"text": "collective"}, "showgrid": False, "tickformat": ",d"}
    return _figure([heatmap], 76 + 30 * len(shown), xaxis=axis)


def timeline(traces: Sequence[Trace], costs: Costs, at: str, notable: Sequence[int]) -> Figure:
    rows = costs.reference.instances
    chosen = sorted(traces, key=lambda trace: trace.rank not in notable)[:TIMELINE_RANKS]
    centre, width = focus.find(rows, at), min(_SPAN, _MOST_SPANS // len(chosen))
    stop = len(rows) if centre is None else min(centre + width // 4, len(rows))
    window = slice(max(stop - width, 0), stop)
    clocks = Clocks(traces)
    spans = []
    for trace in sorted(chosen, key=lambda trace: trace.rank):
        own = trace.instances
        found = match(rows.ident[window], own.ident)
        extra = [i for i in own.unfinished[:4].tolist() if i not in found and stop == len(rows)]
        quickest = [*costs.quickest_us[window].tolist(), *[0] * len(extra)]
        for index, least in zip([*found.tolist(), *extra], quickest, strict=True):
            if index >= 0:
                spans.append((trace, own[index], clocks.at(trace, int(own.begin_us[index])), least))
    origin = min((begin for _, _, begin, _ in spans), default=0)
    end = max((begin + (row.duration_us or 0) for _, row, begin, _ in spans), default=0)
    edge = end + max((end - origin) // 5, 1000)  # a hang of hours would flatten all else
    bars: dict[str, list[tuple[str, float, float, str, str]]] = {
        "waiting": [],
        "exchanging": [],
        "never finished": [],
    }
    for trace, row, begin, least in spans:
        took = trace.last_seen_us - row.begin_us if row.duration_us is None else row.duration_us
        about = _text(
            f"instance {row.instance_key}, {row.origin.site.op} at "
            f"{wording.cite(row.origin.stack)}: {wording.duration(took)}"
        )
        exchange = min(least, took)
        parts = {
            "waiting": (begin, took - exchange),
            "exchanging": (begin + took - exchange, exchange),
        }
        if row.duration_us is None:
            parts = {"never finished": (begin, edge - begin)}
        for name, (start, length) in parts.items():
            if length:
                bars[name].append(
                    (
                        f"rank {trace.rank}",
                        (start - origin) / 1000,
                        length / 1000,
                        about,
                        _instance(row),
                    )
                )
    data = []
    for (name, entries), colour in zip(bars.items(), (_AMBER, _BLUE, _VERMILION), strict=True):
        if entries:
            y, base, x, text, custom = map(list, zip(*entries, strict=True))
            marker = {
                "color": colour,
                "line": {"color": colour, "width": 1},
                "pattern": {"shape": "/" * (colour == _VERMILION)},
            }
            data.append(
                go.Bar(
                    name=name,
                    y=y,
                    base=base,
                    x=x,
                    hovertext=text,
                    hoverinfo="text",
                    customdata=custom,
                    orientation="h",
                    marker=marker,
                )
            )
    order = {
        "categoryorder": "array",
        "categoryarray": [f"rank {r}" for r in sorted({t.rank for t in chosen})],
    }
    return _figure(
        data,
        76 + 34 * len(chosen),
        order,
        xaxis={"title": {"text": "ms"}},
        barmode="overlay",
    )


def _instance(row: Collective) -> str:
    return focus.name_of(row.group_key, row.instance_key, row.occurrence)


def _text(text: str) -> str:
    """plotly reads some HTML in labels."""
    return html.escape(wording.printable(text), quote=False)


def _figure(
    data: list[Any], height: int, yaxis: dict[str, Any] | None = None, **layout: Any
) -> Figure:
    left = 16 + _LETTER_PX * max((len(label) for trace in data for label in trace.y), default=0)
    figure = go.Figure(
        data,
        go.Layout(
            template="none",
            showlegend=False,
            height=height,
            # Left to find its own margins, plotly draws everything several times.
            margin={"l": left, "r": 36, "t": 6, "b": 44, "autoexpand": False},
            paper_bgcolor="rgba(0,0,0,0)",
            plot_bgcolor="rgba(0,0,0,0)",
            font={"family": "system-ui, sans-serif", "size": 12},
            yaxis={
                "autorange": "reversed",
                "ticksuffix": " ",
                "type": "category",
                "showgrid": False,
            }
            | (yaxis or {}),
            **layout,
        ),
    )
    return dict(figure.to_plotly_json())
