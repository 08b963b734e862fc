"""One launch of a user's kernel, with its data, as an operation and a problem."""

import dataclasses
import functools
import inspect
import json
import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tuner.checking.expected import Expected
from tuner.core import Config, Grid, Kernel, Rule, Space, Tolerance
from tuner.core.identity import plan_to_json
from tuner.core.operation import RESERVED_FIELDS, Baseline, Operation
from tuner.core.plan import Arrays, Launch, Misfit, Plan, program_text
from tuner.core.problem import Problem
from tuner.errors import InputError, unknown
from tuner.support.source import load_source, without_comments
from tuner.user import arguments
from tuner.user.arguments import ArraySlot


@dataclass(frozen=True)
class Call:
    """These are the arguments of `tune_kernel`. A T1 file also has `constants`, which only expressions see, and
    `labels`.
    """

    source: str | os.PathLike[str]
    entry: str
    args: Sequence[Any]
    space: Mapping[str, Sequence[Any]] | Space
    global_size: Any
    local_size: Any = None
    expected: Any = None
    check: Callable[..., object] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    defines: Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    flops: arguments.Amount = 0
    name: str | None = None
    sizes: Mapping[str, Any] = field(default_factory=dict)
    rules: Sequence[Rule] = ()
    problem: Mapping[str, Any] = field(default_factory=dict)
    options: str | Sequence[str] = ()
    include_dirs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = ()
    default: Config = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    labels: Sequence[str | None] = ()


def problem_of_call(call: Call) -> Problem:
    """Turn a call into a problem. Raises InputError for each mistake that shows without a build."""
    _require_forms(call)
    planner = _CallPlanner(call)
    kernel = Kernel(name=call.entry, space=lambda _: planner.space, plan=planner.plan, default=lambda *_: call.default)
    operation = Operation(
        name=call.name or call.entry,
        fields=dict,
        buffers=lambda _: [
            slot.buffer(planner.names(planner.sample)) for slot in planner.arrays if slot.role != "scratch"
        ],
        kernels=[kernel],
        inputs=lambda *_: {slot.name: slot.values for slot in planner.arrays if slot.values is not None},
        reference=None if call.expected is None else planner.reference,
        check=call.check and functools.partial(_check, call.check, planner.outputs, dict(call.sizes)),
        tolerance=lambda _: call.tolerance,
        flops=lambda _: arguments.whole(call.flops, call.sizes),
    )
    planner.warn_of_unused_parameters()
    return Problem(operation, _fields(call))


class _CallPlanner:
    """It owns a call's source, space and arguments, and makes the plan of each config."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._options, self._include_dirs = _split_options(call)
        self._source = self._load(call.source)
        self.space = _space(call)
        known = [*self.space.parameters, *self.space.sizes]
        for name, value in call.defines.items() if isinstance(call.defines, Mapping) else ():
            if name in self.space.parameters and not callable(value):
                raise InputError(f"defines: {name} is a tuned parameter, so every config would compile as {value!r}")
        if not isinstance(call.args, list | tuple):
            raise InputError("args: give a list, with an item for each parameter of the kernel")
        labels = [*call.labels, *[None] * len(call.args)]
        # One InOut is one buffer, wherever it stands. An Out or a Scratch only describes a new one.
        firsts = {id(arg): i for i, arg in reversed(list(enumerate(call.args))) if isinstance(arg, arguments.InOut)}
        self._slots: list[arguments.Slot] = []
        for i, arg in enumerate(call.args):
            is_repeat = firsts.get(id(arg), i) < i
            name = labels[i] or f"args[{i}]"
            self._slots.append(self._slots[firsts[id(arg)]] if is_repeat else arguments.read_argument(arg, name, known))
        arrays = [slot for slot in self._slots if isinstance(slot, ArraySlot)]
        self.arrays = list(dict.fromkeys(arrays))
        self.outputs = [slot for slot in arrays if slot.role in ("output", "inout")]
        for what in ("global_size", "local_size"):
            arguments.require_names(arguments.as_amounts(getattr(call, what)), known, what)
        if not self.outputs:
            raise InputError("args: nothing is an output; wrap what the kernel writes in tuner.Out or tuner.InOut")
        if call.expected is None and call.check is None:
            raise InputError("give expected= or check=; with no host reference, give expected=tuner.Baseline(config)")
        self._require_legal(call.default, "default")
        if isinstance(call.expected, Baseline):
            self._require_legal(call.expected.config, "Baseline")
        self.sample = self._first_with_a_plan()

    def names(self, config: Config) -> dict[str, Any]:
        return {**self.space.sizes, **config}

    def plan(self, _: object, config: Config) -> Plan:
        call, names = self._call, self.names(config)
        derived = arguments.evaluate(call.defines, names) or {}
        if not isinstance(derived, Mapping):
            raise InputError(f"defines: the function must return a dict by name, not {derived!r:.60}")
        derived = {n: arguments.evaluate(v, names) if inspect.isfunction(v) else v for n, v in derived.items()}
        # A macro that the source never names is left out, so configs that differ only in launch sizes share a build.
        texts = [*self._options, *(value for value in (*names.values(), *derived.values()) if isinstance(value, str))]
        macros = {name: value for name, value in config.items() if self._may_use(name, " ".join(texts))}
        launch = Launch(
            self._source,
            call.entry,
            [arguments.launch_argument(slot, names) for slot in self._slots],
            _launch_size(call.global_size, names),
            None if call.local_size is None else _launch_size(call.local_size, names),
            defines={**{name: self.space.sizes[name] for name in call.sizes}, **macros, **derived},
            options=self._options,
        )
        program_text(launch)  # This refuses a macro that cannot be written.
        return Plan([slot.buffer(names) for slot in self.arrays], [launch])

    def reference(self, *_: object) -> Any:
        expected = self._call.expected
        if isinstance(expected, Baseline):
            return dataclasses.replace(expected, source=expected.source and self._load(expected.source))
        if callable(expected):
            return lambda config: self._by_name(arguments.evaluate(expected, self.names(config)))
        return self._by_name(expected)

    def warn_of_unused_parameters(self) -> None:
        """Warn of the parameters whose value changes nothing but a macro that the source never names."""
        for name, values in self.space.parameters.items():
            if len(values) > 1 and name not in self._words and not self._changes_the_plan(name, values):
                message = (
                    f"nothing uses the parameter {name}: it is not in the source, the launch sizes or the arguments"
                )
                warnings.warn(message, stacklevel=4)

    def _changes_the_plan(self, name: str, values: Sequence[Any]) -> bool:
        grid, plans = Grid(self.space), []
        points = grid.listing.points
        for config in [self.sample, *map(grid.config, points[:: max(1, len(points) // 4)])]:
            try:
                plans = [plan_to_json(self.plan(None, {**config, name: value})) for value in values[:8]]
            except Exception:  # These configs may be illegal; a failure shows that the value matters.
                return True
            macros = [plan["launches"][0]["defines"] for plan in plans]
            for each in macros:
                each.pop(name, None)
            mentioned = re.search(rf"\b{name}\b", " ".join([*self._options, *macros[0].values()]))
            if mentioned or any(plan != plans[0] for plan in plans):
                return True
        return False

    def _first_with_a_plan(self) -> Config:
        for number, config in enumerate(Grid(self.space).nearest(self._call.default)):
            try:
                self.plan(None, config)
                return config
            except (Misfit, ZeroDivisionError) as error:
                cause = error
                if number > 2000:
                    break
        raise InputError(f"no config has a launch: {cause}")

    def _by_name(self, expected: Any) -> dict[str, Any]:
        listed = (
            list(expected) if isinstance(expected, list | tuple) and not isinstance(expected, Expected) else [expected]
        )
        if len(self.outputs) < len(listed) == len(self._slots):
            # Kernel Tuner's form: an item for each argument, and None for the inputs.
            pairs = [
                (any(slot is each for each in self.outputs), item)
                for slot, item in zip(self._slots, listed, strict=True)
            ]
            listed = [item for is_output, item in pairs if is_output or item is not None]
        slots = list(dict.fromkeys(self.outputs)) if len(listed) < len(self.outputs) else self.outputs
        if len(listed) != len(slots):
            counts = f"{len(slots)} Out and InOut argument(s), and {len(listed)} expected array(s)"
            raise InputError(f"expected: give one array for each output, in order; there are {counts}")
        found: dict[str, Any] = {}
        for slot, item in zip(slots, listed, strict=True):
            if item is not None:
                values: Any = item if isinstance(item, Expected) else slot.element.unpack_expected(item, slot.name)
                if found.setdefault(slot.name, values) is not values and not np.array_equal(found[slot.name], values):
                    raise InputError(
                        f"expected: {slot.name} is one InOut that is passed twice, so it is one buffer and cannot have "
                        "two answers; for two buffers, make two InOut objects"
                    )
        return found

    def _require_legal(self, config: Config, what: str) -> None:
        for name in config.keys() - self.space.parameters.keys():
            raise InputError(f"{what}: {unknown('parameter', name, self.space.parameters)}")
        nearest = next(Grid(self.space).nearest(config))
        if objection := self.space.objection({**nearest, **config}):
            raise InputError(f"{what}: {dict(config)} is not in the space: {objection}")

    def _may_use(self, name: str, other_text: str) -> bool:
        return name in self._words or "##" in self._words or name in other_text

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+|##", without_comments(self._source).replace("\\\n", "")))

    def _load(self, source: str | os.PathLike[str]) -> str:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"source: give OpenCL text or a Path, not {type(source).__name__}")
        is_file_name = isinstance(source, str) and re.fullmatch(r"[^\n{#]+\.\w+", source)
        return load_source(Path(source) if is_file_name else source, self._include_dirs)


def _check(check: Callable[..., object], slots: Sequence[ArraySlot], sizes: Config, *given: Any) -> object:
    outputs: Arrays
    _, _, outputs, config = given
    return check([slot.element.pack(outputs[slot.name]) for slot in slots], {**sizes, **config})


def _require_forms(call: Call) -> None:
    given = {"sizes": call.sizes, "problem": call.problem, "default": call.default}
    given |= {} if call.defines is None or callable(call.defines) else {"defines": call.defines}
    given |= {"Baseline": call.expected.config} if isinstance(call.expected, Baseline) else {}
    for what, value in given.items():
        if not isinstance(value, Mapping):
            raise InputError(f'{what}: give a dict by name, such as {{"N": 64}}, not {value!r:.60}')
    texts = {"options": call.options, "include_dirs": call.include_dirs}
    for what, text in texts.items():
        items = text if isinstance(text, list | tuple) else [text]
        if any(map(callable, items)) or not isinstance(text, Iterable | os.PathLike):
            raise InputError(f"{what}: give text or a list of it, not {text!r:.60}; macros that vary go in defines")
    if call.check is not None and not callable(call.check):
        raise InputError("check: give a function of (outputs, config)")
    arguments.require_names([call.flops], call.sizes, "flops")


def _space(call: Call) -> Space:
    given = call.space if isinstance(call.space, Space) else Space(call.space)
    rules = [call.rules] if isinstance(call.rules, str) or callable(call.rules) else call.rules
    return Space(given.parameters, [*given.rules, *rules], {**given.sizes, **call.constants, **call.sizes})


def _launch_size(given: Any, names: Mapping[str, Any]) -> list[int]:
    return [
        arguments.whole(size, names)
        for size in arguments.as_amounts(arguments.evaluate(given, names) if callable(given) else given)
    ]


def _split_options(call: Call) -> tuple[list[str], list[str | os.PathLike[str]]]:
    """Folders given with -I join `include_dirs`, so that their files are inlined and count in the source's hash."""
    folders = [call.include_dirs] if isinstance(call.include_dirs, str | os.PathLike) else list(call.include_dirs)
    if isinstance(call.options, str):
        words = iter(shlex.split(call.options, posix=False))
    else:
        words = iter(word for item in call.options for word in _option_words(str(item)))
    options = []
    for word in words:
        if word.startswith("-I"):
            folders.append((word[2:].strip() or next(words, "")).strip("\"'"))
        else:
            options.append(word)
    for folder in folders:
        if not Path(folder).is_dir():
            raise InputError(f"include_dirs: {folder} is not a folder")
    return options, folders


def _option_words(item: str) -> list[str]:
    return [item] if " -" not in item else shlex.split(item, posix=False)


def _fields(call: Call) -> dict[str, Any]:
    for name in call.sizes.keys() & call.problem.keys():
        raise InputError(f"{name!r} is in both sizes and problem; keep one of them")
    fields = {**call.sizes, **call.problem}
    for name in fields.keys() & set(RESERVED_FIELDS):
        raise InputError(f"a size or problem field cannot be named {name!r}, which lookups use")
    return dict(json.loads(json.dumps(fields, default=_as_plain)))


def _as_plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise InputError(f"sizes and problem hold numbers, text and lists of them, not {type(value).__name__}")
    return value.tolist()
