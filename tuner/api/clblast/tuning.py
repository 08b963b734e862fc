"""The order of the work of `tuner clblast`, for each precision:

ask the library for its source -> search both kernels -> settle through the routine -> write the files
                                  (an ordinary campaign)
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.api.clblast.finalists import ladder_of, ranking_of
from tuner.api.clblast.output import write_files
from tuner.api.clblast.request import DEFAULT_SIZES, Request
from tuner.api.clblast.routines import Routines, open_library
from tuner.api.clblast.settling import Settled, Settling
from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.core.identity import digest
from tuner.errors import DeviceError, InputError
from tuner.fleet.run import run_campaign
from tuner.formats.clblast.header import read_chosen
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import by_preference, devices_of
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.support.host import available_cores
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import choose_devices
from tuner.tuning.progress import Progress
from tuner.user.clblast.operations import Products, problem_of
from tuner.user.clblast.program import DIRECT, INDIRECT, Program
from tuner.user.clblast.spaces import family_of

# From clblast_c.h.
_NO_HALF_PRECISION = -2045

# The search leaves this much of the time for the routine's builds, checks and timings, but at most the second part.
_SETTLING_S = 15.0
_MOST_SETTLING_SHARE = 0.5
# Of each kernel, so many configs go through the routine. Each has a build of its own, so few cores get one.
_FINALISTS = 3
_CORES_FOR_FINALISTS = 8

# The direct kernel is searched at the sizes up to these volumes. Past them, the indirect kernel's copies cost little.
_LARGEST_DIRECT_ON_CPU = 384**3
_LARGEST_DIRECT = 1536**3
# The indirect kernel is searched at the sizes with at least this part of the largest's volume. The smaller ones would
# pull it towards small tiles, although the direct kernel is likely to serve them.
_LEAST_INDIRECT_SHARE = 1 / 32


class TunedPrecision(NamedTuple):
    """One precision's result. `trials` counts each kernel's configs, and `files` names what was written."""

    precision: int
    settled: Settled
    is_as_shipped: bool
    trials: Mapping[str, int]
    files: Sequence[str]


class _Survey(NamedTuple):
    """The device, what CLBlast's files say of it, and the library's program for each precision."""

    device: Device
    device_index: int
    facts: Mapping[str, str]
    programs: Sequence[Program]


def tune_clblast(request: Request, new_progress: Callable[[], Progress], begun: float) -> Iterator[TunedPrecision]:
    """Tune each precision in turn, and yield it once its files are written.

    `begun` is the `time.monotonic` value from which the first one's time counts.
    """
    deadlines = Deadlines(request.settings.build_timeout, request.settings.timeout)
    folder = Folder(request.output)
    read_chosen(request.output)  # A damaged record is refused before any trial.
    survey = _survey(request, deadlines)
    device = survey.device

    for program in survey.programs:
        with contextlib.closing(new_progress()) as progress:
            tunings = _search(request, survey, program, progress, begun)
        progress.say("Checking and timing the best configs through CLBlast's own routine")

        rankings = {kernel: ranking_of(tuning) for kernel, tuning in tunings.items()}
        has_cores = available_cores() >= _CORES_FOR_FINALISTS
        with contextlib.ExitStack() as held:
            held.enter_context(exclusive(device, folder.results, progress.notify))
            routines = held.enter_context(Routines(device, request.library, program.precision, deadlines))
            settling = Settling(request, routines, program.shipped, ladder_of(tunings[INDIRECT]), progress.notify)
            settled = settling.run(rankings, _FINALISTS if has_cores else 1)

        files = write_files(request, {**survey.facts, "kind": device.kind}, program.precision, tunings, settled)
        trials = {kernel: tuning.search_count for kernel, tuning in tunings.items()}
        yield TunedPrecision(program.precision, settled, settled.choice.parameters == program.shipped, trials, files)
        begun = time.monotonic()


def _survey(request: Request, deadlines: Deadlines) -> _Survey:
    with contextlib.closing(Worker(deadlines)) as worker:
        devices = devices_of(worker, False)
        groups = choose_devices(request.device, found=devices)
        if len(groups) > 1:
            raise InputError(f"--device {request.device} is {len(groups)} devices; run the command once for each")
        device = groups[0][0]

        programs = []
        try:
            for precision in request.precisions:
                open_library(worker, device, request.library, precision)
                source, options = worker.call("call_clblast", "program")
                programs.append(Program(source, options, precision, family_of(device)))
            facts = worker.call("call_clblast", "device_facts")
        except TrialFailure as failure:
            if failure.evidence.get("status") == _NO_HALF_PRECISION:
                raise InputError(f"--precision 16: CLBlast needs cl_khr_fp16 for it, which {device} lacks") from None
            raise DeviceError(f"CLBlast does not work on {device}: {failure}") from None
    return _Survey(device, by_preference(devices).index(device), facts, programs)


def _search(request: Request, survey: _Survey, program: Program, progress: Progress, begun: float) -> dict[str, Tuning]:
    """Search both kernels in one campaign, and return each one's tuning by its name."""
    folder = Folder(request.output)
    saved = folder.results / "clblast" / f"program-{digest(repr(program))[:16]}.json"
    program.save(saved)

    largest_direct = _LARGEST_DIRECT_ON_CPU if survey.device.kind == "cpu" else _LARGEST_DIRECT
    direct_sizes = [size for size in request.sizes if size.volume <= largest_direct] or DEFAULT_SIZES[:1]
    least_indirect = _LEAST_INDIRECT_SHARE * request.sizes[-1].volume
    indirect_sizes = [size for size in request.sizes if size.volume >= least_indirect]

    problems = {}
    for kernel, sizes in ((DIRECT, direct_sizes), (INDIRECT, indirect_sizes)):
        words = " ".join(map(str, sizes))
        fields = Products(sizes=words, precision=program.precision, layout=request.layout, transpose=request.transpose)
        problems[kernel] = problem_of(kernel, program, saved, fields)

    settings = request.settings
    if settings.time:
        search_s = settings.time - min(_SETTLING_S, _MOST_SETTLING_SHARE * settings.time)
        settings = settings.override(time=max(search_s / 2, begun + search_s - time.monotonic()))

    campaign = Campaign("clblast", list(problems.values()), settings)
    tuned = run_campaign(campaign, Placement(survey.device_index), folder, progress, only_one=True, writes_report=False)
    by_operation = {each.tuning.problem["op"]: each.tuning.loaded() for each in tuned}
    return {kernel: by_operation[problem.operation.name] for kernel, problem in problems.items()}
