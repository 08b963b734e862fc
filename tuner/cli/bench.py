"""The bench command."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import note, say, show, show_json


def bench(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.")],
    table: Annotated[
        Path | None,
        typer.Option("--table", metavar="TABLE", help="A table, or a folder of tables, to time beside the defaults."),
    ] = None,
    shape: options.Shape = None,
    dim: options.Dim = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="x=FILE.npy", help="An input's values. Default: seeded ones. Repeats.")
    ] = None,
    output: options.Output = None,
    dtype: Annotated[str | None, typer.Option(metavar="T", help="float32 or float16. Default: its own.")] = None,
    math: options.Math = None,
    device: options.OneDevice = None,
    at: options.At = None,
    agent: options.Agent = None,
    timeout: Annotated[str | None, typer.Option(metavar="30s", help="The deadline for one run of the model.")] = None,
    max_temperature: options.MaxTemperature = None,
    as_json: options.Json = False,
) -> None:
    """Check a whole model against ONNX Runtime, and time it. Exits with 1 where it is wrong."""
    from tuner.core.campaign import Settings
    from tuner.model import ModelOptions, require_onnx

    require_onnx(model)
    from tuner.cli.bench_output import show_bench
    from tuner.model.runnable import RunnableModel
    from tuner.tuning.placement import Placement
    from tuner.tuning.whole.command import bench_on_device

    placement = Placement(device, at, agent)
    settings = Settings().override(timeout=timeout, max_temperature=max_temperature)
    model_options = ModelOptions(
        dims=options.assignments(dim or [], "--dim batch=1"),
        shapes=options.assignments(shape or [], "--shape x=1x3x48x192"),
        inputs=options.assignments(input or [], "--input x=photo.npy"),
        outputs=output or (),
        dtype=dtype,
    )
    runnable = RunnableModel.read(model, model_options, math)
    used, found = bench_on_device(runnable, table, placement, settings, say)

    if as_json:
        show_json({"device": str(used), **found.as_json()})
    else:
        show(f"{runnable.name} on {used}")
        show_bench(found)
    for line in found.notes:
        note(line)
    if found.fault:
        say(f"error: {found.fault.message}")
        raise typer.Exit(1)
