"""Turning a settled choice and its searches into the command's files."""

from collections.abc import Mapping

from tuner.api.clblast.choice import Choice, switches_between
from tuner.api.clblast.finalists import passed_trials, sizes_of
from tuner.api.clblast.request import Request
from tuner.api.clblast.settling import Settled
from tuner.formats.clblast.header import write_header
from tuner.formats.clblast.tuner_files import KernelResults, Result, write_kernel_file, write_switch_file
from tuner.store.records import Tuning
from tuner.user.clblast.plans import kernel_stage
from tuner.user.clblast.program import DIRECT, INDIRECT
from tuner.user.clblast.spaces import complete


def write_files(
    request: Request, facts: Mapping[str, str], precision: int, tunings: Mapping[str, Tuning], settled: Settled
) -> list[str]:
    """Write one precision's JSON files and the header, and return their paths. `facts` describe the device."""
    choice = settled.choice
    paths = []
    for kernel in (INDIRECT, DIRECT):
        results = _kernel_results(kernel, tunings[kernel], settled)
        paths.append(write_kernel_file(request.output, facts, precision, results))
    paths.append(write_switch_file(request.output, facts, precision, _switch_losses(choice)))
    paths.append(write_header(request.output, facts, precision, choice.parameters))
    return [str(path) for path in paths]


def _kernel_results(kernel: str, tuning: Tuning, settled: Settled) -> KernelResults:
    """Return the kernel's times at its largest size, with the chosen config's first.

    CLBlast's scripts take the fastest of a file's results, so those that would displace the chosen one are left out.
    """
    size = sizes_of(tuning)[-1]
    results = []
    for trial in passed_trials(tuning):
        time_ns = trial.outcome.stages_ns.get(kernel_stage(size), trial.outcome.median_ns)
        results.append(Result(complete(trial.candidate.config), time_ns / 1e6))

    config = settled.choice.parameters[kernel]
    # A shipped config may be outside the space, and so have no time of its own as a kernel.
    untimed = Result(config, min((each.time for each in results), default=0.0))
    chosen = next((each for each in results if each.parameters == config), untimed)
    slower = [each for each in results if each.time > chosen.time and each.parameters not in settled.rejected]
    return KernelResults(kernel, size, [chosen, *slower])


def _switch_losses(choice: Choice) -> list[tuple[int, float]]:
    """Return the chosen switch with a loss of 0, and then each worse one with its loss, as a percentage."""
    sizes = choice.direct.times_ns.keys() & choice.indirect.times_ns.keys()
    losses = [(choice.switch, 0.0)]
    for switch in switches_between(sizes) if sizes else ():
        other = choice._replace(switch=switch)
        loss = 100 * sum(other.time_ns(size) / choice.time_ns(size) - 1 for size in sizes) / len(sizes)
        if loss > 0:
            losses.append((switch, loss))
    return losses
