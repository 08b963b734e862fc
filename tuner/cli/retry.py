"""The retry command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import note, show
from tuner.support.plurals import counted
from tuner.support.units import format_ns

if TYPE_CHECKING:
    from tuner.core import Outcome
    from tuner.tuning.stored.retry import Retried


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
    from tuner.store.folder import Folder
    from tuner.tuning.placement import Placement
    from tuner.tuning.stored.retry import retry_trial

    placement = Placement(device, at, agent)
    retried = retry_trial(trial_id, Folder(dir), placement, note, timeout=timeout, sanitize=sanitize)

    _show_what_ran(retried)
    _show_outcomes(retried)
    if not retried.outcome.ok:
        raise typer.Exit(1)


def _show_what_ran(retried: "Retried") -> None:
    from tuner.core import describe_config

    candidate = retried.trial.candidate
    show(f"problem  {retried.tuning.label}")
    if retried.trial.sizes:
        show(f"sizes    {describe_config(retried.trial.sizes)}")
    show(f"device   {retried.device}")
    show(f"kernel   {candidate.kernel}")
    show(f"config   {describe_config(candidate.config)}")

    for launch in retried.plan.launches:
        local_size = list(launch.local_size) if launch.local_size else "the driver's"
        offset = f", global offset {list(launch.global_offset)}" if launch.global_offset else ""
        show(f"launch   {launch.entry}, global size {list(launch.global_size)}, local size {local_size}{offset}")
        show(f"macros   {describe_config(launch.defines)} {' '.join(launch.options)}".rstrip())


def _show_outcomes(retried: "Retried") -> None:
    from tuner.report.summary import weak_check_note

    show(f"stored   {_in_brief(retried.trial.outcome)}")
    show(f"now      {_in_brief(retried.outcome)}")
    if not retried.is_compared:
        show("         its check is a function in a script, so only NaN, guards and inputs were looked at")
    if weakness := weak_check_note(retried.tuning.details["check"]):
        show(f"         {weakness}")

    for name, value in retried.outcome.evidence.items():
        if name != "message" and value != "":
            show(f"\n{value}" if name == "log" else f"  {name}: {value}")


def _in_brief(outcome: "Outcome") -> str:
    if outcome.ok:
        samples = counted(len(outcome.samples_ns), "sample")
        return f"ok, {format_ns(outcome.median_ns)} over {samples}, error {outcome.error:.2g}"
    return f"{outcome.status}: {outcome.evidence['message']}"
