"""Asking the compiler for the mistakes in a user's problem that would spoil every trial, before the first."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Container, Iterator

from tuner.core import BoundKernel, Candidate, Launch, Space, first_default
from tuner.core.problem import BoundProblem
from tuner.core.ranges import Sizes, used_as_a_macro
from tuner.errors import InputError
from tuner.runtime.protocol.signature import mismatches
from tuner.runtime.trials.runner import Runner
from tuner.search.study import Study
from tuner.support.overrides import override_of
from tuner.support.source import without_comments

# So many configs are built before a mismatch of arguments is taken to be the user's mistake.
_TRIES = 6
# The text of an #error that is put before a suspect #define.
_MARK = "tuner_parameter_is_defined_here"

# A name is being declared where a type stands before it: a word that is none of these, or a pointer's type.
_NOT_TYPES = "return|else|case|do|sizeof|if|ifdef|ifndef|elif|define|defined|undef|unroll"
_POINTER = r"(?:u?(?:char|short|int|long)|half|float|double|void)\d*\s*\*"
_TYPE = rf"(?:\b(?!(?:{_NOT_TYPES})\b)[A-Za-z_]\w*[ \t]+|{_POINTER}\s*)"


def require_matching_arguments(
    bound: BoundProblem, runner: Runner, failed: Container[Candidate], ranged_sizes: Sizes | None = None
) -> None:
    """Raise InputError where a kernel's arguments do not match its signature, or a macro keeps it from building.

    `ranged_sizes` has the problem's sizes, where it is one of a range.
    """
    for kernel in bound.kernels.values():
        if not _builds_with_matching_arguments(bound, kernel, runner, failed):
            for launch in bound.plan(first_default([kernel])).launches:
                _refuse_declared_macros(launch, runner)
                _refuse_ranged_macros(launch, ranged_sizes or {}, runner)


def _builds_with_matching_arguments(
    bound: BoundProblem, kernel: BoundKernel, runner: Runner, failed: Container[Candidate]
) -> bool:
    """Try a few configs, since a signature may follow the config.

    Return False where none builds, and raise InputError where all that build have a mismatch.
    """
    untried = (each for each in some_configs(kernel) if each not in failed)
    complaints = []
    for candidate in itertools.islice(untried, _TRIES):
        plan = bound.plan(candidate)
        signatures = runner.compiler.signatures(plan)
        if not signatures:
            continue

        found: list[str] = []
        for launch, signature in zip(plan.launches, signatures, strict=True):
            found += mismatches(launch, plan, signature)
        if not found:
            return True
        complaints.append("; ".join(found))

    if complaints:
        raise InputError(complaints[0])
    return False


def require_tunable_parameters(bound: BoundProblem, runner: Runner) -> None:
    """Raise InputError where a source defines a tuned parameter itself, whatever value it is given."""
    for kernel in bound.kernels.values():
        for route, default in kernel.route_defaults().items():
            for launch in kernel.plan(default).launches:
                if stage := route.stages.get(launch.stage) or route.stages.get(""):
                    _refuse_own_defines(launch, stage.space, runner)


def _refuse_own_defines(launch: Launch, space: Space, runner: Runner) -> None:
    for name, values in space.parameters.items():
        extremes = [{name: values[0]}, {name: values[-1]}]
        if name in launch.defines and all(_defines(launch, name, macros, runner) for macros in extremes):
            raise InputError(
                f"the source has its own #define {name}, so the kernel would not see the tuned values; "
                f'remove it, or put it under #ifndef {name}, or give tune_kernel override=["{name}"]'
            )
        if override_of(name) in launch.defines and not _may_define(launch, name, runner):
            message = f"override: the default config reaches no #define {name}, so it does not see the tuned values"
            warnings.warn(message, stacklevel=2)


def _may_define(launch: Launch, name: str, runner: Runner) -> bool:
    """Say whether a #define of the name is reached, or else the build fails and so tells nothing."""
    return _defines(launch, name, {}, runner) or bool(runner.compiler.build_log(launch))


def _defines(launch: Launch, name: str, macros: dict[str, object], runner: Runner) -> bool:
    """Say whether a #define of the name is reached. Only the compiler can tell which branches are taken."""
    definition = rf"^[ \t]*#[ \t]*define[ \t]+{re.escape(name)}\b"
    marked, count = re.subn(definition, rf"#error {_MARK}\n\g<0>", without_comments(launch.source), flags=re.M)
    if not count:
        return False

    probe = dataclasses.replace(launch, source=marked, defines={**launch.defines, **macros})
    log = runner.compiler.build_log(probe)
    return any(_MARK in line and "error:" in line.lower() for line in log.splitlines())


def _refuse_declared_macros(launch: Launch, runner: Runner) -> None:
    """Raise InputError where a build fails because a macro has the name of an argument or a variable."""
    source = without_comments(launch.source)
    declared = [name for name in launch.defines if re.search(rf"{_TYPE}{re.escape(name)}\s*[,)=;\[(]", source)]
    if not declared or not (log := runner.compiler.build_log(launch)):
        return

    # They are at fault if the build goes better without them.
    others = {name: value for name, value in launch.defines.items() if name not in declared}
    log_without = runner.compiler.build_log(dataclasses.replace(launch, defines=others))
    if not log_without or log_without.count("error") < log.count("error"):
        raise InputError(
            f"{', '.join(declared)}: this size or parameter is a macro, and the source also declares "
            "something of that name; rename one of them, or give a size that is no macro as problem="
        )


def _refuse_ranged_macros(launch: Launch, sizes: Sizes, runner: Runner) -> None:
    """Raise InputError where a build fails because the source takes a ranged size for a macro."""
    for name, size in sizes.items():
        if name in launch.defines or not re.search(rf"\b{re.escape(name)}\b", without_comments(launch.source)):
            continue
        log = runner.compiler.build_log(launch)
        log_with = runner.compiler.build_log(dataclasses.replace(launch, defines={**launch.defines, name: size}))
        if log and (not log_with or log_with.count("error") < log.count("error")):
            raise used_as_a_macro(name)


def some_configs(kernel: BoundKernel) -> Iterator[Candidate]:
    """Yield a kernel's default, and then, unless it is a pipeline, its other configs in a fixed random order."""
    default = first_default([kernel])
    yield default

    route = kernel.route_of(default.config)
    if route and "" in route.stages:
        study = Study(route.stages[""].space, "random", seed=0, admit=kernel.fits)
        study.reserve(default.config)
        while (config := study.ask()) is not None:
            yield Candidate(kernel.name, config)
