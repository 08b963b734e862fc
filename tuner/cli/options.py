"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.errors import InputError

Dir = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The folder that holds results/ and reports/.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Kernels = Annotated[
    list[Path] | None, typer.Option("--kernels", metavar="FILE", help="A Python file that defines operations.")
]

# Where to run: the fields of `Placement`.
_DEVICE_HELP = "An index from `tuner devices`, a part of a name, gpu, cpu, all, or a list such as 0,1."
Device = Annotated[str | None, typer.Option("--device", metavar="D", help=_DEVICE_HELP)]
_ONE_DEVICE_HELP = "An index from `tuner devices`, a part of a name, gpu or cpu."
OneDevice = Annotated[str | None, typer.Option("--device", metavar="D", help=_ONE_DEVICE_HELP)]
_AT_HELP = "Use another machine's devices: ssh://[user@]host[:port], adb://[SERIAL] or exec:COMMAND. Repeats."
At = Annotated[list[str] | None, typer.Option("--at", metavar="URL", help=_AT_HELP)]
Agent = Annotated[
    Path | None, typer.Option("--agent", metavar="PATH", help="A built agent to push, instead of building one.")
]

# How a model is read.
_DIM_HELP = "A model's symbolic size. To tune, it may be a range such as 1..512. Repeats."
Dim = Annotated[list[str] | None, typer.Option("--dim", metavar="batch=1", help=_DIM_HELP)]
_SHAPE_HELP = "A model input's whole shape. To tune, one size may be a range, as in ids=1x1..512. Repeats."
Shape = Annotated[list[str] | None, typer.Option("--shape", metavar="x=1x3x48x192", help=_SHAPE_HELP)]
OUTPUT_HELP = "Compute only this output of the whole model. Repeats."
Output = Annotated[list[str] | None, typer.Option("--output", metavar="NAME", help=OUTPUT_HELP)]
_MATH_HELP = "The cheaper arithmetic that layers may use."
Math = Annotated[str | None, typer.Option("--math", metavar="split|tf32|float16", help=_MATH_HELP)]

# Fields of `Settings`.
MaxTemperature = Annotated[
    str | None, typer.Option("--max-temperature", metavar="45", help="Wait between trials while it is hotter, in °C.")
]
Sanitize = Annotated[
    bool | None,
    typer.Option(
        "--sanitize/--no-sanitize",
        help="Insist on Oclgrind's search for stray reads and races, or skip it. Default: your own kernels, briefly.",
        show_default=False,
    ),
]
Seed = Annotated[int | None, typer.Option("--seed", metavar="N", help="The search's seed.")]
Timeout = Annotated[str | None, typer.Option("--timeout", metavar="30s", help="The deadline for one launch.")]


def assignments(words: list[str], example: str) -> dict[str, str]:
    """Read the `name=value` words of a flag that repeats. `example` shows the form, in the error."""
    values: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"{word!r}: write it as name=value with no spaces, such as {example}")
        if name in values:
            raise InputError(f"{name} is given twice, as {values[name]} and as {value}; give it once")
        values[name] = value
    return values
