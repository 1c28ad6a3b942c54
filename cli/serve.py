import logging
import os
import secrets
import socket
from pathlib import Path

import click

from . import terminal


@click.command("serve")
@click.argument("paths", nargs=-1)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8050, show_default=True)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where uploaded runs are kept.  [default: your data folder]",
)
@click.option("--token", envvar="TRACEDIFF_TOKEN", show_envvar=True, help="Demand this token.")
def command(
    paths: tuple[str, ...], host: str, port: int, data_dir: Path | None, token: str | None
) -> None:
    """Serve the dashboard. With PATHS, open those traces and follow them."""
    for path in paths:
        if "://" not in path and not os.path.exists(path):
            raise terminal.Refusal(f"{path}: no such file or folder")
    import platformdirs
    import waitress

    from ..webapp import guard, intake
    from ..webapp.app import create_app
    from ..webapp.store import Store

    data_dir = data_dir or platformdirs.user_data_path("tracediff")
    made_token = not token and not guard.is_loopback(host)
    token = secrets.token_urlsafe(24) if made_token else token or None
    try:
        store = Store(data_dir)
        home = store.link(paths).name if paths else None
    except OSError as error:
        raise terminal.Refusal(f"cannot keep runs in {data_dir}: {error.strerror}") from None
    app = create_app(store, token, home)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise terminal.Refusal(
            f"cannot listen on {host}:{port} ({reason}). Try another --port."
        ) from None
    shown = (
        socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    )
    address = f"http://{shown}:{listener.getsockname()[1]}/" + (f"runs/{home}" if home else "")
    click.echo(f"Dashboard: {address}" + (f"?token={token}" if made_token else ""))
    if token:
        terminal.say(f"Token: {token}" if made_token else "Open it with ?token=... added.")
    terminal.say(f"Runs are kept in {data_dir}. Ctrl-C stops the server.")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    waitress.serve(
        app, sockets=[listener], threads=8, max_request_body_size=intake.MOST_UPLOAD_BYTES
    )
