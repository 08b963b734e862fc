"""The commands that launch kernels: run, retry and verify."""

import contextlib
from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say
from tuner.errors import InputError


def run(
    campaign: Annotated[
        str, typer.Argument(metavar="CAMPAIGN", help="A .toml, an .onnx model, a T1 .json, or a name such as demo.")
    ],
    device: options.Device = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Configs for each problem, stored ones included.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="10m", help="Time for the whole campaign.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The search's seed.")] = None,
    sampler: Annotated[str | None, typer.Option(metavar="S", help="gp (default), tpe, random or exhaustive.")] = None,
    cache: Annotated[str | None, typer.Option(metavar="warm|cold", help="cold flushes caches before a launch.")] = None,
    objective: Annotated[
        list[str] | None,
        typer.Option(metavar="energy_j", help="What to minimise, instead of time. Several give a front."),
    ] = None,
    timeout: options.Timeout = None,
    patience: Annotated[
        int | None, typer.Option(metavar="N", help="Stop a problem's search after N trials that gain under 1%.")
    ] = None,
    max_scratch: Annotated[
        str | None, typer.Option(metavar="64MiB", help="The most scratch that a kernel may use.")
    ] = None,
    max_prepared: Annotated[
        str | None, typer.Option(metavar="8MiB", help="The most that one problem's prepared weights may take.")
    ] = None,
    sanitize: options.Sanitize = None,
    dim: Annotated[list[str] | None, typer.Option(metavar="batch=1", help="A model's symbolic size. Repeats.")] = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="x=1x3x48x192", help="A model input's whole shape. Repeats.")
    ] = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="x=FILE.npy", help="A sample, for shapes and for checking winners.")
    ] = None,
    fuse: Annotated[bool, typer.Option("--fuse", help="Tune a model's layers as an engine fuses them.")] = False,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only a model's N costliest distinct layers.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these nodes of a model. Repeats.")
    ] = None,
    layout: Annotated[str | None, typer.Option(metavar="L", help="Tune a model in this layout. Default: nchw.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="T", help="Tune a model in this dtype, not its own.")] = None,
    math: Annotated[
        str | None, typer.Option(metavar="split|tf32|float16", help="The cheaper arithmetic that layers may use.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate and list the problems; launch nothing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --dry-run: print JSON.")] = False,
    previous: Annotated[
        Path | None, typer.Option("--from", metavar="TABLE", help="Take its entries as the previous winners.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tune on the devices of a Dask scheduler's workers.")
    ] = None,
    wait: Annotated[
        str | None, typer.Option(metavar="15s", help="How long to wait for a Dask worker, or for a lost target (90s).")
    ] = None,
    at: options.At = None,
    agent: options.Agent = None,
    max_temperature: options.MaxTemperature = None,
    dir: options.Dir = Path(),
) -> None:
    """Tune a campaign's problems, and write a table and a report. Run again, it resumes."""
    begun = monotonic()
    from tuner.api import load_campaign
    from tuner.cli.progress import TerminalProgress
    from tuner.cli.results import show_problems, show_results
    from tuner.fleet.coordinator import Unfinished
    from tuner.fleet.run import run_campaign
    from tuner.model import ModelOptions
    from tuner.runtime.agent.targets import Remote
    from tuner.store.folder import Folder
    from tuner.store.tables import load_table

    budget = {
        "trials": trials,
        "time": time,
        "patience": patience,
        "timeout": timeout,
        "max_scratch": max_scratch,
        "max_prepared": max_prepared,
    }
    budget["max_temperature"], remote = max_temperature, Remote.parse(at, agent, wait)
    dims = options.assignments(dim or [], "--dim batch=1")
    shapes, inputs = (
        options.assignments(shape or [], "--shape x=1x3x48x192"),
        options.assignments(input or [], "--input x=photo.npy"),
    )
    if as_json and not dry_run:
        raise InputError("--json is for --dry-run; a run's results are in its table, and in `tuner export`")
    model = ModelOptions(dims, layout, dtype, shapes, inputs, fuse, top, only or ())
    loaded = load_campaign(
        campaign,
        (),
        model,
        math,
        **budget,
        seed=seed,
        sampler=sampler,
        cache=cache,
        sanitize=sanitize,
        objective=objective or None,
    )
    for line in loaded.coverage:
        say(f"{loaded.name}: {line}")
    table = load_table(previous) if previous else None
    if dry_run:
        show_problems(loaded, None if scheduler else device, remote, check=scheduler is None, as_json=as_json)
        return
    for layer_note in loaded.left_out if loaded.omitted else ():
        say(f"Left out: {layer_note}")
    try:
        with contextlib.closing(TerminalProgress()) as progress:
            tuned = run_campaign(loaded, device, Folder(dir), progress, table, scheduler, wait, remote=remote)
    except Unfinished as error:
        show_results(error.tuned, Folder(dir), {"begun": begun, **progress.marks})
        raise
    except KeyboardInterrupt:
        say("Interrupted. The finished trials are stored, and the same command resumes.")
        raise typer.Exit(130) from None
    show_results(tuned, Folder(dir), {"begun": begun, **progress.marks})
    if any(tuning.entry is None for tuning, _ in tuned):
        raise typer.Exit(1)


def retry(
    trial_id: Annotated[int, typer.Argument(metavar="TRIAL_ID", help="From a report, or from `tuner export csv`.")],
    device: options.Device = None,
    timeout: options.Timeout = None,
    sanitize: options.Sanitize = None,
    at: options.At = None,
    agent: options.Agent = None,
    dir: options.Dir = Path(),
) -> None:
    """Run one stored trial again and show all its evidence. Exits with 1 where it fails."""
    from tuner.cli.results import show_retried
    from tuner.runtime.agent.targets import Remote
    from tuner.store.folder import Folder
    from tuner.tuning.stored.retry import retry_trial

    remote = Remote.parse(at, agent)
    retried = retry_trial(
        trial_id,
        Folder(dir),
        device,
        remote,
        lambda message: say(f"note: {message}"),
        timeout=timeout,
        sanitize=sanitize,
    )
    show_retried(retried)
    if not retried.outcome.ok:
        raise typer.Exit(1)


def verify(
    table: Annotated[Path, typer.Argument(metavar="TABLE")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="NEW", help="Write a table with the new times.")
    ] = None,
    sanitize: options.Sanitize = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
    kernels: options.Kernels = None,
    at: options.At = None,
    agent: options.Agent = None,
    max_temperature: options.MaxTemperature = None,
    dir: options.Dir = Path(),
) -> None:
    """Check and time a table's entries on this device and driver. Exits with 1 where one fails."""
    from tuner.cli.results import show_verified
    from tuner.core.campaign import Settings
    from tuner.runtime.agent.targets import Remote
    from tuner.store.folder import folder_of_table, require_not_results
    from tuner.store.tables import load_table, write_table
    from tuner.tuning.stored.verify import verify_table

    loaded, remote = load_table(table), Remote.parse(at, agent)
    settings = Settings().override(timeout=timeout, sanitize=sanitize, max_temperature=max_temperature)
    if output:
        require_not_results(output, may_be_table=True)
    used, results = verify_table(loaded, device, remote, folder_of_table(table, dir), settings, kernels or [], say)
    show_verified(used, results)
    if output:
        # An entry that could not be checked keeps its old time and driver, but only on the table's own device.
        is_same = loaded.is_for(used)
        entries = (each.old if each.status == "unchecked" and is_same else each.new for each in results)
        write_table(output, used, filter(None, entries))
    statuses = {result.status for result in results} - {"ok"}
    if statuses:
        raise typer.Exit(2 if statuses == {"unchecked"} else 1)
