from pathlib import Path

import click

from . import terminal


@click.command("diff")
@click.argument("paths", nargs=-1, required=True)
@terminal.report_options
def command(paths: tuple[str, ...], as_json: bool, html: Path | None, verbose: bool) -> None:
    """Diagnose a job from its traces. This is the default command.

    PATHS are trace files, folders, archives, or URLs such as s3://bucket/traces.
    """
    terminal.finish(terminal.load_run(paths).diagnose(), as_json, html, verbose)
