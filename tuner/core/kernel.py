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
# The search for a default that fits the device gives up after this many configs.
_MAX_DEFAULT_TRIES = 20_000
# A pipeline that is past a cap on scratch is so under every config, and there are other routes to try.
_MAX_PIPELINE_TRIES = 3000


@dataclass(frozen=True, eq=False)
class Stage:
    """A part of a pipeline that is tuned by itself. Its parameter P is "<name>.P" in the kernel's configs.

    Args:
        name: The `stage` of its launches.
        space: Its parameters and rules.
        default: `default(device)` gives the config to start from, which may be partial.
        suits: `suits(config, device)` is as a `Kernel`'s.

    Example:
        >>> tuner.Stage("rows", tuner.Space({"VEC": [1, 4, 8]}), lambda device: {"VEC": 4})
    """

    name: str
    space: Space
    default: Callable[[Device], Config] = lambda device: {}
    suits: Callable[[Config, Device], bool] = field(default=lambda config, device: True, repr=False, kw_only=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """One way to compute an operation. Each function's first argument, `p`, is the problem's fields.

    Args:
        name: What tables and reports call it.
        plan: `plan(p, config)` gives the `Plan` of a config. In a pipeline, each of its launches names its stage.
        space: `space(p)` gives the `Space` of configs. In a pipeline, it holds only the choices that the stages share.
        default: `default(p, device)` gives the config that runs untuned. It may be partial, or illegal for the
            problem or the device: the nearest config that fits is taken.
        supports: `supports(p)` says whether it can compute a problem.
        stages: For a pipeline, `stages(p, shared)` gives the `Stage`s under one choice of the shared parameters.
        small: `small(p, config)` gives the fields of a small problem on which the config must be right, for Oclgrind.
        cost: `cost(p, device)` is a rough time, in any unit that the operation's kernels share. The cheapest kernel
            runs untuned. Among equals, and without costs, the first that is listed does.
        suits: `suits(p, config, device)` is False for a config that is legal, but is meant for another kind of device.
            The default sampler passes over those.
        requires: The `Device.features` that it needs. On a device that lacks one, the other kernels compete.
        objection: `objection(device)` gives the reason why it cannot run on a device that has those features, or None.
            It is then left out there too, and no table can choose it.
        in_model: What takes its place in a whole model's steps, whose rounding errors later steps may magnify. That has
            the same name and plans, and only the more accurate of the configs.
        advantage: Why it beats the operation's other kernels where it does, as in "it does fewer multiplications".
        label: `label(config)` gives the name that a run's summary shows, where that should say more than `name`.
        explain_stages: For a pipeline whose `flops` mislead, `explain_stages(stages_ns)` gives a sentence on what
            bounds it, or "". Reports run no user's code, so they use these three only for built-in operations.

    Example:
        >>> VECTORIZED = tuner.Kernel(name="vectorized", space=lambda p: tuner.Space({"VEC": [1, 4]}), plan=plan)
    """

    name: str
    plan: Callable[[Any, Config], Plan]
    space: Callable[[Any], Space] = lambda fields: Space({})
    default: Callable[[Any, Device], Config] = lambda fields, device: {}
    supports: Callable[[Any], bool] = lambda fields: True
    stages: Callable[[Any, Config], Sequence[Stage]] | None = None
    small: Callable[[Any, Config], Any] | None = None
    cost: Callable[[Any, Device], float] = field(default=lambda fields, device: math.inf, repr=False)
    suits: Callable[[Any, Config, Device], bool] = field(default=lambda fields, config, device: True, repr=False)
    requires: Sequence[str] = ()
    in_model: "Kernel | None" = field(default=None, repr=False)
    advantage: str = field(default="", repr=False)
    label: Callable[[Config], str] | None = field(default=None, repr=False)
    explain_stages: Callable[[Mapping[str, float]], str] = field(default=lambda stages_ns: "", repr=False)
    objection: Callable[[Device], str | None] = field(default=lambda device: None, repr=False)

    def __post_init__(self) -> None:
        requires = (self.requires,) if isinstance(self.requires, str) else tuple(self.requires)
        object.__setattr__(self, "requires", requires)
        for feature in requires:
            if feature not in FEATURES:
                raise InputError(f"{self.name}: requires: {unknown('feature', feature, FEATURES)}")


@dataclass(frozen=True)
class Candidate:
    """A config of a named kernel. Two are equal where they give the same source."""

    kernel: str
    config: Mapping[str, Any] = field(compare=False)
    _key: frozenset[tuple[str, Any]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_key", config_key(self.config))


@dataclass(frozen=True, eq=False)
class Route:
    """A kernel under one choice of its shared parameters.

    A kernel without stages has one route, whose one stage has an empty name.
    """

    shared: Config
    stages: Mapping[str, Stage]

    def join(self, parts: Mapping[str, Config]) -> dict[str, Any]:
        """Return the kernel's config from its stages' configs, which `parts` has by stage."""
        config = dict(self.shared)
        for stage in self.stages:
            config |= {_prefix(stage) + name: value for name, value in parts[stage].items()}
        return config


def _prefix(stage: str) -> str:
    return f"{stage}." if stage else ""


def stage_config(config: Config, stage: str) -> dict[str, Any]:
    """Return one stage's parameters, under their own names."""
    prefix = _prefix(stage)
    return {name.removeprefix(prefix): value for name, value in config.items() if name.startswith(prefix)}


def kernel_as_stage(name: str, kernel: Kernel, fields: Any) -> Stage:
    """Return a kernel on one problem as a stage, of itself or of another operation's pipeline."""
    default = functools.partial(kernel.default, fields)
    return Stage(name, kernel.space(fields), default, suits=functools.partial(kernel.suits, fields))


def routes(kernel: Kernel, fields: Any) -> list[Route]:
    if kernel.stages is None:
        return [Route({}, {"": kernel_as_stage("", kernel, fields)})]
    space = kernel.space(fields)
    if Grid(space).listing.count > MAX_ROUTES:
        raise InputError(f"{kernel.name}: its stages share more than {MAX_ROUTES} choices; move some into a stage")
    return [Route(shared, {stage.name: stage for stage in kernel.stages(fields, shared)}) for shared in space]


class KernelRoutes:
    """A kernel's routes on one problem, which say what configs are legal on any device."""

    def __init__(self, kernel: Kernel, fields: Any) -> None:
        self.name = kernel.name
        self.routes = routes(kernel, fields)
        self._kernel = kernel
        self._fields = fields

    def plan(self, config: Config) -> Plan:
        return self._kernel.plan(self._fields, dict(config))

    def small_fields(self, config: Config) -> Any:
        return self._kernel.small and self._kernel.small(self._fields, dict(config))

    def route_of(self, config: Config) -> Route | None:
        return next((route for route in self.routes if config_key(route.shared) <= config_key(config)), None)

    def objection(self, config: Config) -> str | None:
        """Return why a config is in none of the routes, or None."""
        if (route := self.route_of(config)) is None:
            return f"it has none of the shared choices {[dict(route.shared) for route in self.routes]}"
        parts = {name: stage_config(config, name) for name in route.stages}
        if strangers := config.keys() - route.join(parts).keys():
            return f"no stage has the parameter {min(strangers)!r}"

        for name, stage in route.stages.items():
            if objection := stage.space.objection(parts[name]):
                return objection
            # 1.0 equals 1, and so is among the values [1, 2], but makes another source.
            grid = Grid(stage.space)
            listed = grid.config(grid.point(parts[name]))
            if config_key(listed) != config_key(parts[name]):
                return f"the space spells it {describe_config(listed)}"
        return None


class BoundKernel(KernelRoutes):
    """A kernel on one problem and one device. A config must also fit the kernel `on_data_sets`, by their names."""

    def __init__(
        self,
        kernel: Kernel,
        fields: Any,
        device: Device,
        memory: MemoryLimits = NO_LIMITS,
        on_data_sets: Mapping[str, "BoundKernel"] | None = None,
    ) -> None:
        super().__init__(kernel, fields)
        self._on_data_sets = on_data_sets or {}
        self._device = device
        self._memory = memory
        self._defaults: dict[Route, dict[str, Any]] | None = None

        preferred = kernel.default(fields, device) if len(self.routes) > 1 else {}
        self.routes.sort(key=lambda route: _differences(route.shared, preferred))  # The default's route comes first.

    def objection(self, config: Config) -> str | None:
        """Return why a config cannot run here, or None."""
        return super().objection(config) or self._misfit(config, "")

    def fits(self, config: Config) -> bool:
        return self.objection(config) is None

    def filled_in(self, config: Config) -> Config:
        """Return a config with the default's values for the parameters that it lacks, where that makes it legal."""
        if not self.fits(config):
            with contextlib.suppress(InputError, TypeError):
                whole = first_default([self], config).config
                if config_key(config) <= config_key(whole):
                    return whole
        return config

    def has_default(self, stage: Stage) -> bool:
        """Say whether someone chose the stage's default, so that its neighbours are likely to be good too."""
        return bool(stage.default(self._device))

    def suits(self, stage: Stage, part: Config) -> bool:
        return stage.suits(part, self._device)

    def occupancy(self, config: Config) -> float:
        """Guess, from 0 to 1, how much of the device a config's plan can keep busy."""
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
        smaller = BoundKernel(self._kernel, self._fields, device, self._memory, self._on_data_sets)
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

        # Each stage in turn moves away from its first choice until it fits.
        for name, configs in choices.items():
            parts[name] = self._first_fitting(route, parts, name, itertools.chain([parts[name]], configs))
        return route.join(parts)

    def _first_fitting(
        self, route: Route, parts: Mapping[str, Config], stage: str, configs: Iterator[dict[str, Any]]
    ) -> dict[str, Any]:
        """Return the first of one stage's `configs` that fits beside the other stages' `parts`, or raise Misfit."""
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
        for name, kernel in self._on_data_sets.items():
            if objection := kernel.objection(config):
                return f"on {name}, {objection}"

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
