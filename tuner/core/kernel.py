"""A kernel: one way to compute an operation, in one or more stages, with a tunable space."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.core.device import FEATURES, Device, misfit
from tuner.core.occupancy import occupancy
from tuner.core.plan import NO_LIMITS, MemoryLimits, Misfit, Plan
from tuner.core.space import Config, Grid, Space, config_key, describe_config
from tuner.errors import InputError, unknown

MAX_ROUTES = 64
_MAX_DEFAULT_TRIES = 20_000
# A pipeline that is past a cap on scratch is so under every config, and there are other routes to try.
_MAX_PIPELINE_TRIES = 3000


@dataclass(frozen=True, eq=False)
class Stage:
    """This is a part of a pipeline that is tuned by itself. Its parameter P is "<name>.P" in the kernel's configs."""

    name: str
    space: Space
    default: Callable[[Device], Config] = lambda device: {}
    # A built-in space holds designs for GPUs and CPUs. The default sampler passes over those that suit the other.
    suits: Callable[[Config, Device], bool] = field(default=lambda config, device: True, repr=False, kw_only=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """A kernel is one way to compute an operation. Each function's first argument is the problem's fields.

    `default` may be partial, or illegal for the problem or the device: the nearest config that fits is taken.
    In a pipeline, `space` holds only the choices that the stages share, `stages` gives the stages under one such
    choice, and each launch of the plan names its stage.
    `small` gives the fields of a small problem of the same kind on which the config must be right, for Oclgrind.
    `requires` names the `Device.features` that it needs. On a device that lacks one, the other kernels compete.
    """

    name: str
    plan: Callable[[Any, Config], Plan]
    space: Callable[[Any], Space] = lambda fields: Space({})
    default: Callable[[Any, Device], Config] = lambda fields, device: {}
    supports: Callable[[Any], bool] = lambda fields: True
    stages: Callable[[Any, Config], Sequence[Stage]] | None = None
    small: Callable[[Any, Config], Any] | None = None
    # A rough cost on a device, where a built-in operation's first kernel is not always the best to run untuned.
    cost: Callable[[Any, Device], float] = field(default=lambda fields, device: math.inf, repr=False)
    suits: Callable[[Any, Config, Device], bool] = field(default=lambda fields, config, device: True, repr=False)
    requires: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "requires", (self.requires,) if isinstance(self.requires, str) else (*self.requires,))
        for feature in set(self.requires) - set(FEATURES):
            raise InputError(f"{self.name}: requires: {unknown('feature', feature, FEATURES)}")


@dataclass(frozen=True)
class Candidate:
    """This is a config of a named kernel. Two are equal where they give the same source."""

    kernel: str
    config: Mapping[str, Any] = field(compare=False)
    _key: frozenset[tuple[str, Any]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_key", config_key(self.config))


@dataclass(frozen=True, eq=False)
class Route:
    """This is a kernel under one choice of its shared parameters. A kernel without stages is one route of one stage,
    "".
    """

    shared: Config
    stages: Mapping[str, Stage]

    def join(self, parts: Mapping[str, Config]) -> dict[str, Any]:
        named = {f"{s}.{name}" if s else name: value for s in self.stages for name, value in parts[s].items()}
        return {**self.shared, **named}


def stage_config(config: Config, stage: str) -> dict[str, Any]:
    """Return one stage's parameters, under their own names."""
    prefix = f"{stage}." if stage else ""
    return {name.removeprefix(prefix): value for name, value in config.items() if name.startswith(prefix)}


def kernel_as_stage(name: str, kernel: Kernel, fields: Any) -> Stage:
    default, suits = functools.partial(kernel.default, fields), functools.partial(kernel.suits, fields)
    return Stage(name, kernel.space(fields), default, suits=suits)


def routes(kernel: Kernel, fields: Any) -> list[Route]:
    if kernel.stages is None:
        return [Route({}, {"": kernel_as_stage("", kernel, fields)})]
    space = kernel.space(fields)
    if Grid(space).listing.count > MAX_ROUTES:
        raise InputError(f"{kernel.name}: its stages share more than {MAX_ROUTES} choices; move some into a stage")
    return [Route(shared, {stage.name: stage for stage in kernel.stages(fields, shared)}) for shared in space]


class KernelRoutes:
    """These are a kernel's routes on one problem. They say which configs are legal, on any device."""

    def __init__(self, kernel: Kernel, fields: Any) -> None:
        self.name, self.routes, self._kernel, self._fields = kernel.name, routes(kernel, fields), kernel, fields

    def plan(self, config: Config) -> Plan:
        return self._kernel.plan(self._fields, dict(config))

    def small_fields(self, config: Config) -> Any:
        return self._kernel.small and self._kernel.small(self._fields, dict(config))

    def route_of(self, config: Config) -> Route | None:
        return next((route for route in self.routes if config_key(route.shared) <= config_key(config)), None)

    def completed(self, config: Config) -> dict[str, Any]:
        """Give a stored config the first value of each parameter that was added since, which changes nothing."""
        if (route := self.route_of(config)) is None:
            return dict(config)
        firsts = {name: {n: v[0] for n, v in stage.space.parameters.items()} for name, stage in route.stages.items()}
        return {**route.join(firsts), **config}

    def objection(self, config: Config) -> str | None:
        """Return why a config is in none of the routes, or None."""
        if (route := self.route_of(config)) is None:
            return f"it has none of the shared choices {[dict(route.shared) for route in self.routes]}"
        parts = {name: stage_config(config, name) for name in route.stages}
        for name in sorted(config.keys() - route.join(parts).keys()):
            return f"no stage has the parameter {name!r}"
        for name, stage in route.stages.items():
            if objection := stage.space.objection(parts[name]):
                return objection
            listed = Grid(stage.space).config(Grid(stage.space).point(parts[name]))
            if config_key(listed) != config_key(parts[name]):
                return f"the space spells it {describe_config(listed)}"
        return None


class BoundKernel(KernelRoutes):
    """This is a kernel on one problem and one device."""

    def __init__(self, kernel: Kernel, fields: Any, device: Device, memory: MemoryLimits = NO_LIMITS) -> None:
        super().__init__(kernel, fields)
        self._device, self._memory = device, memory
        self._defaults: dict[Route, dict[str, Any]] | None = None
        preferred = kernel.default(fields, device) if len(self.routes) > 1 else {}
        self.routes.sort(key=lambda route: _differences(route.shared, preferred))  # The default's route comes first.

    def objection(self, config: Config) -> str | None:
        """Return why a config cannot run here, or None."""
        return super().objection(config) or self._misfit(config, "")

    def fits(self, config: Config) -> bool:
        return self.objection(config) is None

    def has_default(self, stage: Stage) -> bool:
        """Say whether someone chose the stage's default, so that its neighbours are likely to be good too."""
        return bool(stage.default(self._device))

    def suits(self, stage: Stage, part: Config) -> bool:
        return stage.suits(part, self._device)

    def occupancy(self, config: Config) -> float:
        try:
            return max(0.0, occupancy(self.plan(config), self._device))
        except (ZeroDivisionError, Misfit):
            return 0

    def route_defaults(self) -> dict[Route, dict[str, Any]]:
        """Return the default config of each route that fits the device."""
        if self._defaults is None:
            self._defaults = {}
            for route in self.routes:
                with contextlib.suppress(Misfit):
                    self._defaults[route] = self.route_default(route, {})
        return self._defaults

    def shrink_default(self, config: Config, work_items: int) -> dict[str, Any] | None:
        """Replace a route's default by one with smaller work-groups. Return None for a config that is no default."""
        route = self.route_of(config)
        if route is None or self.route_defaults().get(route) != config:
            return None
        device = dataclasses.replace(self._device, max_work_group_size=work_items)
        smaller = BoundKernel(self._kernel, self._fields, device, self._memory)
        with contextlib.suppress(Misfit):
            self.route_defaults()[route] = shrunk = smaller.route_default(route, config)
            return shrunk if shrunk != config else None
        return None

    def route_default(self, route: Route, preferred: Config) -> dict[str, Any]:
        """Return the config that fits and is nearest to the stages' defaults, with `preferred` laid over those."""
        choices = {
            name: Grid(stage.space).nearest({**stage.default(self._device), **stage_config(preferred, name)})
            for name, stage in route.stages.items()
        }
        parts = {name: next(configs) for name, configs in choices.items()}
        for name, configs in choices.items():
            parts[name] = self._first_fitting(route, parts, name, itertools.chain([parts[name]], configs))
        return route.join(parts)

    def _first_fitting(
        self, route: Route, parts: Mapping[str, Config], stage: str, configs: Iterator[dict[str, Any]]
    ) -> dict[str, Any]:
        objections: Counter[str] = Counter()
        for config in itertools.islice(configs, _MAX_PIPELINE_TRIES if stage else _MAX_DEFAULT_TRIES):
            objection = self._misfit(route.join({**parts, stage: config}), stage)
            if objection is None:
                return config
            objections[objection] += 1
        raise Misfit(f"no config of {self.name} fits {self._device}: {objections.most_common(1)[0][0]}")

    def _misfit(self, config: Config, stage: str) -> str | None:
        """Return the limit that a config breaks, or None. With a stage named, only its launches are looked at."""
        try:
            plan = self.plan(config)
        except ZeroDivisionError:
            return "a size divides by zero"
        except Misfit as error:
            return str(error)
        if objection := self._memory.objection(plan):
            return objection
        launches = [launch for launch in plan.launches if stage in ("", launch.stage)]
        if not launches:
            raise InputError(f"{self.name}: no launch of its plan has stage={stage!r}")
        return misfit(Plan(plan.buffers, launches), self._device)


def first_default(kernels: Iterable[BoundKernel], preferred: Config | None = None) -> Candidate:
    """Return the default of the first kernel and route that fit the device, with `preferred` laid over it."""
    complaints = []
    for kernel in kernels:
        for route in sorted(kernel.routes, key=lambda route: _differences(route.shared, preferred or {})):
            try:
                return Candidate(kernel.name, kernel.route_default(route, preferred or {}))
            except Misfit as error:
                complaints.append(error)
    raise complaints[0]


def _differences(config: Config, preferred: Config) -> int:
    return sum(preferred.get(name, value) != value for name, value in config.items())
