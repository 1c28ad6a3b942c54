"""The Dash app. One callback draws whatever the URL names."""

import hashlib
from pathlib import Path
from typing import Any, cast

import dash
import flask
from dash import ALL, Input, Output, State, dcc, html

from . import api, guard, intake
from .components import to_dash
from .open_runs import OpenRuns
from .store import Store
from .views import pages

_POLL_MS = 2000
_INDEX = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title>
<link rel="icon" href="/assets/icon.svg"><link rel="stylesheet" href="/report.css">{%css%}</head>
<body class="tracediff page">{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""


def create_app(store: Store, token: str | None = None, home: str | None = None) -> flask.Flask:
    """The WSGI application. With `home`, the root address leads to that run."""
    open_runs = OpenRuns(store)
    server = flask.Flask(__name__, static_folder=None)
    server.config["MAX_CONTENT_LENGTH"] = intake.MOST_UPLOAD_BYTES
    server.register_blueprint(api.routes(open_runs))
    app = dash.Dash(
        __name__,
        server=cast(Any, server),
        title="tracediff",
        update_title="",
        assets_folder=str(Path(__file__).with_name("assets")),
        index_string=_INDEX,
        eager_loading=True,  # or the first click on a picture would fetch plotly.js
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.layout = _layout()
    _register_callbacks(app, open_runs)
    if home:

        @server.before_request
        def go_home() -> Any:
            return flask.redirect(f"/runs/{home}") if flask.request.path == "/" else None

    guard.protect(server, token, list(app.csp_hashes()))
    return server


def _layout() -> html.Div:
    head, *body = (html.Div(id=region) for region in pages.REGIONS)
    body[0].children = html.P("Reading the traces\N{HORIZONTAL ELLIPSIS}", className="muted")
    return html.Div(
        [
            dcc.Location(id="url", refresh=False),
            dcc.Interval(id="tick", interval=_POLL_MS),
            dcc.Store(id="drawn", data={}),
            dcc.Store(id="version"),
            head,
            html.Main(body),
        ]
    )


def _register_callbacks(app: Any, open_runs: OpenRuns) -> None:
    @app.callback(  # type: ignore[untyped-decorator]
        [*(Output(region, "children") for region in pages.REGIONS), Output("drawn", "data")],
        [Input("url", "pathname"), Input("url", "search"), Input("version", "data")],
        State("drawn", "data"),
    )
    def draw(path: str | None, query: str | None, _: object, drawn: dict[str, str]) -> list[Any]:
        """Regions that have not changed are not sent, and keep their focus and open folds."""
        path = path or "/"
        page = pages.page(open_runs, path, query or "", refresh=path != drawn.get("path"))
        now = {"path": path, "version": page.version}
        updates: list[Any] = []
        for region in pages.REGIONS:
            element = page.regions.get(region)
            now[region] = hashlib.sha256(repr(element).encode()).hexdigest()[:16]
            if now[region] == drawn.get(region):
                updates.append(dash.no_update)
            else:
                updates.append(to_dash(element, page.figures) if element else None)
        return [*updates, now]

    # Apart from `draw`, since a tick would cancel a first read that takes longer than one.
    @app.callback(  # type: ignore[untyped-decorator]
        Output("version", "data"),
        Input("tick", "n_intervals"),
        State("drawn", "data"),
        running=[(Output("tick", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    def poll(_: object, drawn: dict[str, str]) -> Any:
        if "path" not in drawn:
            return dash.no_update
        version = pages.version(open_runs, drawn["path"])
        return dash.no_update if version == drawn["version"] else version

    app.clientside_callback(
        dash.ClientsideFunction("tracediff", "openPoint"),
        Input({"graph": ALL}, "clickData"),
        prevent_initial_call=True,
    )
    app.clientside_callback(
        dash.ClientsideFunction("tracediff", "afterDrawing"),
        Input("drawn", "data"),
        prevent_initial_call=True,
    )
