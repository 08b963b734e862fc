"""Asking the compiler for the mistakes in a user's problem that would spoil every trial, before the first."""

import dataclasses
import itertools
import re
from collections.abc import Container, Iterator

from tuner.core import BoundKernel, Candidate, Launch, first_default
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.runtime.protocol.signature import mismatches
from tuner.runtime.trials.runner import Runner
from tuner.search.study import Study
from tuner.support.source import without_comments

_TRIES = 6
_MARK = "tuner_parameter_is_defined_here"
_NOT_TYPES = "return|else|case|do|sizeof|if|ifdef|ifndef|elif|define|defined|undef|unroll"
_POINTER = r"(?:u?(?:char|short|int|long)|half|float|double|void)\d*\s*\*"


def require_matching_arguments(bound: BoundProblem, runner: Runner, failed: Container[Candidate]) -> None:
    """Raise InputError where arguments do not match the signature. That may follow the config, so a few are tried."""
    for kernel in bound.kernels.values():
        complaints = []
        for candidate in itertools.islice((each for each in some_configs(kernel) if each not in failed), _TRIES):
            plan = bound.plan(candidate)
            if signatures := runner.compiler.signatures(plan):
                pairs = zip(plan.launches, signatures, strict=True)
                found = [text for launch, each in pairs for text in mismatches(launch, plan, each)]
                if not found:
                    break
                complaints.append("; ".join(found))
        else:
            if complaints:
                raise InputError(complaints[0])
            for launch in bound.plan(first_default([kernel])).launches:
                _refuse_declared_macros(launch, runner)


def require_tunable_parameters(bound: BoundProblem, runner: Runner) -> None:
    """Raise InputError where a source defines a tuned parameter itself, whatever value it is given."""
    for kernel in bound.kernels.values():
        for route, default in kernel.route_defaults().items():
            for launch in kernel.plan(default).launches:
                stage = route.stages.get(launch.stage) or route.stages.get("")
                for name, values in stage.space.parameters.items() if stage else ():
                    ends = [{name: values[0]}, {name: values[-1]}]
                    if name in launch.defines and all(_defines(launch, name, each, runner) for each in ends):
                        raise InputError(
                            f"the source has its own #define {name}, so the kernel would not see the tuned values; "
                            f"remove it, or put it under #ifndef {name}"
                        )


def _defines(launch: Launch, name: str, macros: dict[str, object], runner: Runner) -> bool:
    """Say whether a #define of the name is reached. Only the compiler can tell which branches are taken."""
    source = without_comments(launch.source)
    marked, count = re.subn(
        rf"^[ \t]*#[ \t]*define[ \t]+{re.escape(name)}\b", rf"#error {_MARK}\n\g<0>", source, flags=re.M
    )
    probe = dataclasses.replace(launch, source=marked, defines={**launch.defines, **macros})
    return count > 0 and any(
        _MARK in line and "error:" in line.lower() for line in runner.compiler.build_log(probe).splitlines()
    )


def _refuse_declared_macros(launch: Launch, runner: Runner) -> None:
    """Raise InputError where a build fails because a macro has the name of an argument or a variable."""
    source, before = without_comments(launch.source), rf"(?:\b(?!(?:{_NOT_TYPES})\b)[A-Za-z_]\w*[ \t]+|{_POINTER}\s*)"
    names = [name for name in launch.defines if re.search(rf"{before}{re.escape(name)}\s*[,)=;\[(]", source)]
    others = {name: value for name, value in launch.defines.items() if name not in names}
    if names and (log := runner.compiler.build_log(launch)):
        without = runner.compiler.build_log(dataclasses.replace(launch, defines=others))
        if without.count("error") < log.count("error") or not without:
            raise InputError(
                f"{', '.join(names)}: this size or parameter is a macro, and the source also declares "
                "something of that name; rename one of them, or give a size that is no macro as problem="
            )


def some_configs(kernel: BoundKernel) -> Iterator[Candidate]:
    default = first_default([kernel])
    yield default
    if (route := kernel.route_of(default.config)) and "" in route.stages:
        study = Study(route.stages[""].space, "random", 0, admit=kernel.fits)
        study.reserve(default.config)
        yield from (Candidate(kernel.name, config) for config in iter(study.ask, None))
