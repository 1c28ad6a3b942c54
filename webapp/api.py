"""The HTTP routes, for curl, `tracediff upload` and the page itself. See docs/dashboard.md."""

from typing import Any

import flask
from flask import request

from ..analyzer import InputError
from ..analyzer.renderers.html import stylesheet, to_page
from . import intake
from .open_runs import OpenRuns
from .store import StoreError


def routes(open_runs: OpenRuns) -> flask.Blueprint:
    api = flask.Blueprint("api", __name__)
    store = open_runs.store

    @api.get("/api/runs")
    def list_runs() -> Any:
        runs = [
            {"name": r.name, "title": r.title, "created": r.created, "verdict": r.verdict or None}
            for r in open_runs.listing()
        ]
        return {"runs": runs}

    @api.post("/api/runs")
    def create_run() -> Any:
        return _describe(store.create(title=request.args.get("title", "")).name), 201

    @api.get("/api/runs/<run>")
    def report(run: str) -> Any:
        return open_runs.snapshot(run).report.to_dict()

    @api.get("/api/runs/<run>/report.html")
    def report_page(run: str) -> Any:
        page = to_page(open_runs.snapshot(run).report)
        return page, {"Content-Disposition": f'attachment; filename="tracediff-{run}.html"'}

    @api.delete("/api/runs/<run>")
    def delete_run(run: str) -> Any:
        store.delete(run)
        return {"deleted": run}

    @api.put("/api/runs/<run>/files/<path:name>")
    def upload(run: str, name: str) -> Any:
        if request.mimetype == "multipart/form-data":
            raise StoreError("send the file as the request's body, as curl -T does", 415)
        receipt = intake.receive(store, run, name[-200:], request.stream)
        answer = _describe(run) | {"traces": receipt.traces, "rejected": receipt.rejected}
        # For the page, one bad file among good ones is no failed request.
        if receipt.traces or "lenient" in request.args:
            return answer
        return answer | {"error": receipt.rejected[0]}, 422

    @api.patch("/api/runs/<run>/traces/<trace>")
    def append(run: str, trace: str) -> Any:
        offset = request.args.get("offset", type=int)
        if offset is None:
            raise StoreError("say where the bytes belong, with ?offset=")
        size = intake.append(store, run, trace, offset, request.stream, request.content_length or 0)
        return {"bytes": size}

    @api.get("/report.css")
    def report_styles() -> Any:
        return flask.Response(stylesheet(), mimetype="text/css")

    @api.get("/api/<path:unknown>")
    def unknown_route(unknown: str) -> Any:
        raise StoreError("there is no such route", 404)

    @api.errorhandler(StoreError)
    def refused(error: StoreError) -> Any:
        return {"error": str(error)}, error.status

    @api.errorhandler(InputError)
    def unreadable(error: InputError) -> Any:
        return {"error": str(error)}, 422

    @api.errorhandler(OSError)
    def not_stored(error: OSError) -> Any:
        return {"error": f"the dashboard cannot store this: {error.strerror}"}, 507

    return api


def _describe(run: str) -> dict[str, Any]:
    return {"run": run, "url": f"{request.host_url}runs/{run}"}
