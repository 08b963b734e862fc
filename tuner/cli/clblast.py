"""The clblast command."""

import math
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import interrupted, show, show_table
from tuner.support.plurals import counted

if TYPE_CHECKING:
    from tuner.api.clblast.tuning import TunedPrecision

_DEFAULT_TIME = "45s"


def clblast(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the files and trials.")],
    precision: Annotated[
        list[int] | None, typer.Option(metavar="32|16", help="float32 (default) or float16. Repeats.")
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="MxNxK", help="A size to tune for. Repeats. Default: 256x256x256 and 1024x1024x1024."),
    ] = None,
    layout: Annotated[str, typer.Option(metavar="row|column", help="The layout that your program calls with.")] = "row",
    transpose: Annotated[str, typer.Option(metavar="nn", help="Its transposes of A and B: nn, nt, tn or tt.")] = "nn",
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CLBlast's shared library. Default: the installed one.")
    ] = None,
    device: options.OneDevice = None,
    time: Annotated[
        str | None, typer.Option(metavar=_DEFAULT_TIME, help="The time to aim at for each precision, in all.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Configs for each kernel, stored ones included, in place of a time.")
    ] = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Have Oclgrind examine each kernel's winner.")] = False,
) -> None:
    """Tune the GEMM of your installed CLBlast, and write its JSON files and a header. Run again, it resumes."""
    begun = monotonic()
    from tuner.api.clblast.request import Request, parse_sizes
    from tuner.api.clblast.tuning import tune_clblast
    from tuner.cli.progress import TerminalProgress
    from tuner.core.campaign import Settings

    if time is None and trials is None:
        time = _DEFAULT_TIME
    request = Request(
        output=output,
        precisions=list(dict.fromkeys(precision or [32])),
        sizes=parse_sizes(size or []),
        layout=layout.lower(),
        transpose=transpose.lower(),
        library=library,
        device=device,
        settings=Settings().override(time=time, trials=trials, seed=seed, timeout=timeout, sanitize=sanitize),
    )

    try:
        for tuned in tune_clblast(request, TerminalProgress, begun):
            _show_precision(tuned)
    except KeyboardInterrupt:
        raise interrupted() from None


def _show_precision(tuned: "TunedPrecision") -> None:
    from tuner.api.clblast.choice import is_direct
    from tuner.core import describe_config
    from tuner.support.units import format_ns

    choice, shipped_ns, tuned_ns, changed, _ = tuned.settled
    rows = []
    for size, time_ns in tuned_ns.items():
        kernel = "direct" if is_direct(size, choice.switch) else "indirect"
        if size not in changed:
            rows.append([size, format_ns(shipped_ns[size]), "the same", "", kernel])
        elif shipped_ns[size] == math.inf:
            rows.append([size, "fails", format_ns(time_ns), "", kernel])
        else:
            speed_up = f"{shipped_ns[size] / time_ns:.2f}×"
            rows.append([size, format_ns(shipped_ns[size]), format_ns(time_ns), speed_up, kernel])

    show()
    show_table([f"float{tuned.precision} GEMM", "as shipped", "tuned", "speed-up", "kernel"], rows, right=(1, 2, 3))
    show()
    if tuned.is_as_shipped:
        show("Nothing was faster through the routine, so these are the library's own parameters.")
    for kernel, config in choice.parameters.items():
        count = f" ({counted(tuned.trials[kernel], 'trial')})" if kernel in tuned.trials else ""
        show(f"{kernel}{count}: {describe_config(config)}")
    show()
    for path in tuned.files:
        show(f"Wrote {path}")
