"""What the coordinator asks of a device, and how its host carries that out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core import Candidate, Entry
from tuner.core.campaign import Campaign
from tuner.errors import InputError
from tuner.fleet.events import Declined, Done, Handler, ModelChecked, Notice, Progressed
from tuner.fleet.missing_files import explain_missing_file
from tuner.fleet.scheduler import DeviceSlot
from tuner.runtime.trials.runner import Runner
from tuner.search.time_sharing import Share
from tuner.store.folder import Folder
from tuner.store.protocol import TuningStore
from tuner.tuning.device_tuner import DeviceTuner
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.whole.finalists import ModelEntrants


@dataclass(frozen=True)
class Assignment:
    """One piece of work for a device: a problem to tune, other devices' winners to time, or a model to check.

    Attributes:
        slot: The device that is to do it.
        problem: The problem's place in the campaign.
        share: The time that it may take.
        neighbours: The count of GPUs that share the host's cores.
        previous: Earlier winners, which the confirmation times again.
        lenders: This run's winners on this type of device, which similar problems try first.
        upcoming: The problem that the device gets next, where that is known.
        foreign_winners: Where given, nothing is tuned, and these are timed. The device's own winner comes first.
        tuning_id: The finished tuning that takes the times of `foreign_winners`.
        whole_model: Where given, nothing is tuned, and the campaign's model is settled, checked and timed.
    """

    slot: DeviceSlot
    problem: int
    share: Share
    neighbours: int
    previous: Sequence[Entry] = ()
    lenders: Sequence[Entry] = ()
    upcoming: int | None = None
    foreign_winners: Sequence[Candidate] = ()
    tuning_id: int = 0
    whole_model: ModelEntrants | None = None


def device_tuner(
    slot: DeviceSlot, campaign: Campaign, runner: Runner, store: TuningStore, folder: Folder, tell: Handler
) -> DeviceTuner:
    """Make a tuner whose progress and notices become events."""
    return DeviceTuner(
        campaign, runner, store, folder, lambda at: tell(Progressed(slot, at)), lambda text: tell(Notice(text))
    )


def decline(assignment: Assignment, campaign: Campaign) -> Declined | None:
    """Return why a device cannot take its problem. A missing file is no fault of the device, and is raised."""
    try:
        check_problems([campaign.problems[assignment.problem]], assignment.slot.device, campaign.settings.memory)
    except InputError as error:
        if explain_missing_file(error):
            raise
        return Declined(assignment.slot, str(error))
    return None


def carry_out(assignment: Assignment, tuner: DeviceTuner, started: float) -> Done | ModelChecked:
    """Do an assignment, whose allowance counts from the `time.monotonic` value `started`."""
    slot = assignment.slot
    index = assignment.problem
    if assignment.whole_model:
        return ModelChecked(slot, tuner.check_model(assignment.whole_model, started + assignment.share.allowance_s))
    if assignment.foreign_winners:
        tuner.time_foreign_winners(index, assignment.tuning_id, assignment.foreign_winners)
        return Done(slot, assignment.tuning_id)

    finished = tuner.tune(
        index, started, assignment.share, assignment.previous, assignment.lenders, assignment.upcoming
    )
    return Done(slot, *finished)
