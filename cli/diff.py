import click

from . import terminal


@click.command("diff")
@click.argument("paths", nargs=-1, required=True)
@terminal.report_options
def command(paths: tuple[str, ...], output: terminal.Output) -> None:
    """Diagnose a job from its traces. This is the default command.

    PATHS are trace files, folders, archives, or URLs such as s3://bucket/traces.
    """
    terminal.finish(terminal.load_run(paths).diagnose(), output)
