"""The run command."""

import contextlib
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli import options
from tuner.cli.output import interrupted, note, say
from tuner.errors import DeviceError, InputError

if TYPE_CHECKING:
    from tuner.api.requests import CampaignRequest
    from tuner.core.campaign import Campaign
    from tuner.lookup import Table
    from tuner.runtime.processes.worker_process import Worker
    from tuner.tuning.placement import Placement

# The flags that are no keywords of `tuner.tune`. All others reach the request by their names.
_OWN_FLAGS = ("dry_run", "as_json", "previous")


def run(
    campaign: Annotated[
        str,
        typer.Argument(
            metavar="CAMPAIGN", help="A .toml, an .onnx model, a T1 .json, or a name such as demo or demo-net."
        ),
    ],
    device: options.Device = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Configs for each problem, stored ones included.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="10m", help="Time for the whole campaign.")] = None,
    seed: options.Seed = None,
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
    dim: options.Dim = None,
    shape: options.Shape = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="x=FILE.npy", help="A sample, for shapes and for checking winners.")
    ] = None,
    fuse: Annotated[bool, typer.Option("--fuse", help="Tune a model's layers as an engine fuses them.")] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="Tune the steps that tuner.Model runs, then check and time the model.")
    ] = False,
    output: options.Output = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only a model's N costliest distinct layers.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these nodes, or problems of a campaign. Repeats.")
    ] = None,
    layout: Annotated[str | None, typer.Option(metavar="L", help="Tune a model in this layout. Default: nchw.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="T", help="Tune a model in this dtype, not its own.")] = None,
    math: options.Math = None,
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
    flags = dict(locals())
    begun = monotonic()
    from tuner.api.requests import CampaignRequest
    from tuner.cli.run_output import show_problems, show_problems_as_json

    request = CampaignRequest.from_keywords(_as_keywords(flags))
    if as_json and not dry_run:
        raise InputError("--json is for --dry-run; a run's results are in its table, and in `tuner export`")

    if not dry_run:
        from tuner.fleet.run import first_worker

        with first_worker(request.placement) as spare:
            _tune(*_load(request, previous), request, spare, begun)
        return

    loaded, _ = _load(request, previous)
    _check_sizes(loaded, request.placement)
    if as_json:
        show_problems_as_json(loaded)
    else:
        show_problems(loaded)


def _load(request: "CampaignRequest", previous: Path | None) -> tuple["Campaign", "Table | None"]:
    """Read the campaign and the table of --previous, and say what the campaign covers."""
    from tuner.api.invocations import with_invocation
    from tuner.store.tables import load_table

    campaign = with_invocation(request.load_campaign(), request)
    for line in campaign.coverage:
        say(f"{campaign.name}: {line}")
    return campaign, load_table(previous) if previous else None


def _as_keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags as `tuner.tune` would take them."""
    keywords = {name: value for name, value in flags.items() if name not in _OWN_FLAGS}
    keywords["dims"] = options.assignments(keywords.pop("dim") or [], "--dim batch=1")
    keywords["shape"] = options.assignments(flags["shape"] or [], "--shape x=1x3x48x192")
    keywords["input"] = options.assignments(flags["input"] or [], "--input x=photo.npy")
    keywords["objective"] = flags["objective"] or None
    return keywords


def _check_sizes(campaign: "Campaign", placement: "Placement") -> None:
    """Raise InputError where a problem is too large for a device. A dry run needs none, unless one was asked for."""
    from tuner.tuning.preflight.capacity import check_problems
    from tuner.tuning.preflight.device_choice import choose_devices

    if placement.scheduler is not None:
        return
    try:
        for device, *_fallbacks in choose_devices(placement.device, placement.remote, say):
            check_problems(campaign.problems, device, campaign.settings.memory)
    except DeviceError as error:
        if placement.device is not None or placement.remote.urls:
            raise
        note(f"sizes were not checked against a device, since {error}")


def _tune(
    campaign: "Campaign", previous: "Table | None", request: "CampaignRequest", spare: "Worker | None", begun: float
) -> None:
    """Run the campaign, and print its results, even where a lost device leaves it unfinished."""
    from tuner.cli.progress import TerminalProgress
    from tuner.cli.run_output import show_results
    from tuner.fleet.coordinator import Unfinished, require_right_models
    from tuner.fleet.run import run_campaign

    if campaign.omitted:
        for line in campaign.left_out:
            say(f"Left out: {line}")

    folder = request.storage.folder
    try:
        with contextlib.closing(TerminalProgress()) as progress:
            tuned = run_campaign(campaign, request.placement, folder, progress, previous, spare=spare)
    except Unfinished as error:
        show_results(campaign, error.tuned, request, {"begun": begun, **progress.marks})
        raise
    except KeyboardInterrupt:
        raise interrupted() from None

    show_results(campaign, tuned, request, {"begun": begun, **progress.marks})
    require_right_models(tuned)
    if any(each.tuning.entry is None for each in tuned):
        raise typer.Exit(1)
