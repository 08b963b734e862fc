"""The command line. Commands import what they need when they run, so that --help and lookup start quickly."""

import gc
import sys
import warnings
from typing import Annotated

import typer

from tuner.cli import agent, comparing, exporting, listing, stored, tuning
from tuner.cli.output import explained_output, say, tolerate_narrow_encodings
from tuner.errors import TunerError
from tuner.lookup import TableError
from tuner.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    listing.devices,
    listing.kernels,
    tuning.run,
    tuning.retry,
    tuning.verify,
    stored.lookup,
    comparing.compare,
    stored.report,
    exporting.export,
    stored.merge,
):
    app.command()(command)
app.add_typer(agent.app, name="agent")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"opencl-tuner {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _tuner(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Tune OpenCL kernels: every trial is checked, and every winner confirmed. Start with `tuner run demo`."""


def main() -> None:
    # At Python's own threshold, a large report spends a quarter of its time looking for garbage among its trials.
    gc.set_threshold(50_000)
    tolerate_narrow_encodings()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        with explained_output():
            app(prog_name="tuner")
    except (TunerError, TableError) as error:
        say(f"error: {error}")
        sys.exit(getattr(error, "exit_status", 2))
    except Exception as error:
        from tuner.user.catalog import explain_error

        if (explanation := explain_error(error)) is None:
            raise
        say(f"error: {explanation}")
        sys.exit(2)
