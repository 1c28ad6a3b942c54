"""Who may talk to the dashboard. Traces hold source code, so not everyone."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlencode, urlsplit

import flask
from werkzeug.wrappers import Response

_READS = ("GET", "HEAD", "OPTIONS")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def protect(server: flask.Flask, token: str | None, script_hashes: list[str]) -> None:
    # Cookies ignore ports, so two dashboards on one host need two names.
    cookie = "tracediff-" + hashlib.sha256(f"cookie name {token}".encode()).hexdigest()[:6]

    def check() -> Response | None:
        request = flask.request
        if token is None and not is_loopback(_host_name(request.headers.get("Host", ""))):
            return _refuse(403, "this dashboard answers only to localhost")  # DNS rebinding
        if request.method not in _READS and _is_cross_site(request):
            return _refuse(403, "a page on another site may not write here")
        return _check_token(request, token, cookie) if token is not None else None

    server.before_request_funcs.setdefault(None, []).insert(0, check)

    @server.after_request
    def harden(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = (
            f"default-src 'self'; script-src 'self' {' '.join(script_hashes)}; "
            "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
        )
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        return response


def _check_token(request: flask.Request, token: str, cookie: str) -> Response | None:
    def is_right(given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(), token.encode())

    if is_right(request.args.get("token")):
        if request.method != "GET" or request.path.startswith("/api/"):
            return None
        # Keep the token out of the address bar, and so out of the links that people pass on.
        rest = urlencode([(k, v) for k, v in request.args.items(multi=True) if k != "token"])
        response = flask.redirect("/" + request.path.lstrip("/\\") + (f"?{rest}" if rest else ""))
        response.set_cookie(cookie, token, httponly=True, samesite="Lax")
        return response
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if is_right(bearer) or is_right(request.cookies.get(cookie)):
        return None
    return _refuse(401, "this dashboard needs its token: add ?token=... to the address")


def _is_cross_site(request: flask.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("Host")


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _refuse(status: int, message: str) -> Response:
    response = flask.jsonify(error=message)
    response.status_code = status
    return response
