"""The command line. Each command is in the module of its name.

A command imports what it needs when it runs, so that --help and lookup start quickly. Its docstring is its help.
"""

import gc
import sys
import warnings
from typing import Annotated

import typer

from tuner.cli import (
    agent,
    bench,
    capture,
    clblast,
    compare,
    devices,
    export,
    kernels,
    lookup,
    merge,
    report,
    retry,
    run,
    verify,
)
from tuner.cli.output import explained_output, say, tolerate_narrow_encodings
from tuner.errors import TunerError
from tuner.lookup import TableError
from tuner.version import __version__

# Allocations between two searches for garbage. At Python's own 700, those take a quarter of a large report's time.
_GC_THRESHOLD = 50_000

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    devices.devices,
    kernels.kernels,
    run.run,
    bench.bench,
    clblast.clblast,
    retry.retry,
    verify.verify,
    lookup.lookup,
    compare.compare,
    report.report,
    export.export,
    merge.merge,
):
    app.command()(command)
# All that follows the program's name is the program's own.
app.command(context_settings={"allow_interspersed_args": False})(capture.capture)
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
    """Run a command, and turn each failure that is the user's to mend into a message and an exit status."""
    gc.set_threshold(_GC_THRESHOLD)
    tolerate_narrow_encodings()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")

    try:
        with explained_output():
            app(prog_name="tuner")
    except (TunerError, TableError) as error:
        say(f"error: {error}")
        sys.exit(getattr(error, "exit_status", TunerError.exit_status))
    except Exception as error:
        from tuner.user.catalog import explain_error

        # An exception in a user's own file gets its line. Any other is our fault, and keeps its traceback.
        explanation = explain_error(error)
        if explanation is None:
            raise
        say(f"error: {explanation}")
        sys.exit(TunerError.exit_status)
