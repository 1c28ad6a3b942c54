from pathlib import Path

import click

from ..analyzer.renderers.perfetto import write_timeline
from . import terminal


@click.command("export")
@click.argument("paths", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@terminal.attempt_option
def command(paths: tuple[str, ...], output: Path, attempt: int | None) -> None:
    """Write a timeline that Perfetto opens: one process for each rank, findings marked."""
    run = terminal.load_run(paths, attempt)
    report = run.diagnose()
    with terminal.output_file(output) as file:
        write_timeline(run, report, file)
    terminal.say(f"Wrote {output}. Open it in Perfetto or chrome://tracing.")
