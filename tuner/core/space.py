"""A tunable space: parameters with their values, and the rules that make a config legal."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.core.expression import MAX_ITEMS, parse
from tuner.core.plan import Array
from tuner.core.points import Constraint, Listing, Point, PointArray, list_points
from tuner.core.vectorized import evaluate_all, may_hold
from tuner.errors import InputError, unknown

Value = bool | int | float | str
Config = Mapping[str, Any]
Rule = str | Callable[[dict[str, Any]], object]

MAX_PARAMETERS = 64
MAX_RULES = 200
# A listing is shared between spaces of up to this many points, legal or not.
_MOST_SHARED = 10**7


class EmptySpace(InputError):
    """A space whose rules leave no config."""


@dataclass(frozen=True, eq=False)
class Space:
    """A set of configs: parameters with their values, and the rules that make a config legal.

    Iterating over it gives every legal config, and `config in space` says whether one is legal.

    Args:
        parameters: Each parameter's values, by its name.
        rules: Each is an expression, or a function of one dict that holds the config and the `sizes`. A config for
            which a rule divides by zero is illegal.
        sizes: Fixed values that rules may name.

    Example:
        >>> tuner.Space({"A": [1, 2, 4], "B": [8, 16]}, rules=["A * B <= LIMIT"], sizes={"LIMIT": 32})
    """

    parameters: Mapping[str, Sequence[Any]]
    rules: Sequence[Rule] = ()
    sizes: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping):
            raise InputError('a space is a dict of value lists, such as {"VEC": [1, 2, 4]}')
        if len(self.parameters) > MAX_PARAMETERS:
            raise InputError(f"a space of {len(self.parameters)} parameters is past the limit of {MAX_PARAMETERS}")
        parameters = {name: _values(name, values) for name, values in self.parameters.items()}
        rules = (self.rules,) if isinstance(self.rules, str) or callable(self.rules) else tuple(self.rules)
        if len(rules) > MAX_RULES:
            raise InputError(f"a space of {len(rules)} rules is past the limit of {MAX_RULES}")
        if both := parameters.keys() & self.sizes.keys():
            raise InputError(f"{min(both)!r} is both a parameter and a fixed size; keep one of them")

        object.__setattr__(self, "parameters", parameters)
        object.__setattr__(self, "rules", rules)
        object.__setattr__(self, "sizes", {name: _plain(value) for name, value in self.sizes.items()})

        for rule in rules:
            if isinstance(rule, str):
                parse(rule).require([*parameters, *self.sizes])
            elif not callable(rule):
                raise InputError(f"the rule {rule!r} is neither an expression in quotes nor a function")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its caches, which hold closures."""
        return Space, (self.parameters, self.rules, self.sizes)

    def __contains__(self, config: Config) -> bool:
        return self.objection(config) is None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield every legal config, the last parameter changing fastest."""
        return map(Grid(self).config, self._walk(()))

    def objection(self, config: Config) -> str | None:
        """Return why `config`, a dict of the parameters' values, is not legal; or None where it is."""
        for name in config:
            if name not in self.parameters:
                return str(unknown("parameter", name, self.parameters))
        for name, values in self.parameters.items():
            if name not in config:
                return f"it has no value for {name}"
            if config[name] not in values:
                return f"{name}={config[name]!r} is not among {list(values)}"
        broken = self._broken(Grid(self).point(config))
        return None if broken is None else f"it breaks the rule {broken}"

    def _broken(self, point: Point) -> str | None:
        for rule in self._constraints:
            if not rule.holds(tuple(point[axis] for axis in rule.axes)):
                return rule.label
        return None

    def _walk(self, start: Point) -> Iterator[Point]:
        """Yield the legal points that begin with `start`. A rule is applied when its last parameter has a value."""
        for rule in self._constraints:
            is_due = max(rule.axes, default=-1) == len(start) - 1
            if is_due and not rule.holds(tuple(start[axis] for axis in rule.axes)):
                return
        if len(start) == len(self._shape):
            yield start
            return
        for index in range(self._shape[len(start)]):
            yield from self._walk((*start, index))

    @functools.cached_property
    def _shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.parameters.values()))

    @functools.cached_property
    def _listing(self) -> Listing:
        # The spaces of one kernel's problems mostly differ only in the rules that name a size. So the points that the
        # other rules leave are listed once, and each space filters those.
        is_shared = [isinstance(rule, str) and parse(rule).names.isdisjoint(self.sizes) for rule in self.rules]
        if any(is_shared) and self.sizes and math.prod(self._shape) <= _MOST_SHARED:
            values = tuple((name, repr(each), each) for name, each in self.parameters.items())
            shared = _shared_listing(values, tuple(itertools.compress(self.rules, is_shared)))
            if shared.complete and shared.count:
                others = [self._constraint(rule) for rule, skip in zip(self.rules, is_shared, strict=True) if not skip]
                return list_points(self._shape, others, among=shared.points)
        return list_points(self._shape, self._constraints)

    @functools.cached_property
    def _constraints(self) -> list[Constraint]:
        return [self._constraint(rule) for rule in self.rules]

    def _constraint(self, rule: Rule) -> Constraint:
        """Return a rule as a test of the value indices of only those parameters that it reads."""
        function: Callable[[dict[str, Any]], object]
        if isinstance(rule, str):
            names = [name for name in self.parameters if name in parse(rule).names]
            is_alone = parse(rule).names.isdisjoint(self.sizes)
            function = (lambda values: _judge(rule, tuple(names), *map(values.get, names))) if is_alone else parse(rule)
            label = repr(rule)
        else:
            function, label = rule, f"{self.rules.index(rule) + 1} ({getattr(rule, '__name__', 'a function')})"
            names = [name for name in self.parameters if name in getattr(rule, "_reads", self.parameters)]

        @functools.lru_cache(maxsize=1 << 16)
        def holds(indices: Point) -> bool:
            values = {name: self.parameters[name][index] for name, index in zip(names, indices, strict=True)}
            try:
                return bool(function({**self.sizes, **values}))
            except ZeroDivisionError:
                return False
            except (TypeError, AttributeError) as error:
                raise InputError(
                    f'rule {label} failed: {error}. It gets one dict, as in lambda c: c["A"] > 1'
                ) from error
            except KeyError as error:
                raise InputError(f"rule {label}: {unknown('name', error.args[0], [*names, *self.sizes])}") from error

        axes = tuple(map(list(self.parameters).index, names))
        fits_floats = all(_fits_a_float(value) for name in names for value in self.parameters[name])
        if isinstance(rule, str) and fits_floats:
            screen = functools.partial(self._screen, rule, dict(zip(names, axes, strict=True)))
            return Constraint(label, axes, holds, screen)
        return Constraint(label, axes, holds)

    def _screen(self, rule: str, axes: Mapping[str, int], rows: PointArray, placed: Set[int]) -> Any:
        """Apply a rule to many rows at once, with numpy. This is a Constraint's `screen`."""
        lists = {name: np.array(self.parameters[name], np.float64) for name in axes}
        if placed >= set(axes.values()):
            return self._holding(rule, axes, lists, rows)

        # A parameter that has no value yet may have any between its least and its greatest.
        known = {name: (lists[name][rows[:, axis]],) * 2 for name, axis in axes.items() if axis in placed}
        sizes = {n: (v, v) for n, v in self.sizes.items() if isinstance(v, int | float) and abs(v) < 2**53}
        ranges = {**sizes, **{name: (each.min(), each.max()) for name, each in lists.items()}, **known}
        return np.broadcast_to(may_hold(rule, ranges), len(rows))

    def _holding(self, rule: str, axes: Mapping[str, int], lists: Mapping[str, Any], rows: PointArray) -> Any:
        """Apply a rule to each row, or to the grid of its own parameters where that is smaller."""
        shape, columns = [len(each) for each in lists.values()], tuple(rows[:, axis] for axis in axes.values())
        on_grid = math.prod(shape) <= len(rows)
        places = np.indices(shape, sparse=True) if on_grid else columns
        found = evaluate_all(rule, {**self.sizes, **{n: lists[n][at] for n, at in zip(lists, places, strict=True)}})
        if found is None:
            return None
        holds = (found != 0) & ~np.isnan(found)
        return np.broadcast_to(np.broadcast_to(holds, shape)[columns] if on_grid else holds, len(rows))


@dataclass(frozen=True)
class Grid:
    """A space seen as points, for the search. It keeps that view out of Space's public surface."""

    space: Space

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space._shape

    @property
    def listing(self) -> Listing:
        """List the legal points. Raises InputError, naming the rule that emptied the space, where there is none."""
        listing = self.space._listing
        if not len(listing.points):
            among = "" if listing.complete else " among the million drawn at random"
            raise EmptySpace(f"no config is legal{among}: the rule {listing.emptied_by} leaves none; relax it")
        return listing

    def draw_again(self, seed: int) -> Listing:
        return list_points(self.shape, self.space._constraints, seed)

    def point(self, config: Config) -> Point:
        return tuple(_index(values, config[name]) for name, values in self.space.parameters.items())

    def config(self, point: Iterable[int]) -> dict[str, Any]:
        return {name: values[at] for (name, values), at in zip(self.space.parameters.items(), point, strict=True)}

    def is_legal(self, point: Point) -> bool:
        return self.space._broken(point) is None

    def snap(self, config: Config) -> Point | None:
        """Return the point, legal or not, that is nearest to another space's config; None where that lacks one."""
        point = []
        for name, values in self.space.parameters.items():
            if name not in config and len(values) > 1:
                return None
            wanted = config.get(name, values[0])
            point.append(min(range(len(values)), key=lambda at: _gap(values[at], wanted)))
        return tuple(point)

    def nearest(self, preferred: Config) -> Iterator[dict[str, Any]]:
        """Yield legal configs, those most like `preferred` first. That may be partial or lie outside the space."""
        gaps = [_gaps(values, preferred.get(name)) for name, values in self.space.parameters.items()]

        # The closest point is mostly legal, which spares listing the space.
        closest = tuple(int(gap.argmin()) for gap in gaps)
        if self.is_legal(closest):
            yield self.config(closest)

        points = self.listing.points
        distance = sum((gap[points[:, axis]] for axis, gap in enumerate(gaps)), np.zeros(len(points)))
        for row in np.argsort(distance, kind="stable"):
            yield self.config(points[row].tolist())


@functools.lru_cache(maxsize=128)
def _shared_listing(parameters: tuple[tuple[str, str, Sequence[Value]], ...], rules: tuple[Rule, ...]) -> Listing:
    """List the points that some rules leave. Each parameter comes with its values' text, which tells 1 from 1.0."""
    return Space({name: values for name, _, values in parameters}, rules)._listing


@functools.lru_cache(maxsize=1 << 16, typed=True)
def _judge(rule: str, names: tuple[str, ...], *values: Value) -> object:
    """Apply a rule, through a cache that the spaces of one kernel's problems share."""
    return parse(rule)(dict(zip(names, values, strict=True)))


def describe_config(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def value_key(value: Any) -> Any:
    """Return what tells values apart. Python has 1 == 1.0 and 0.0 == -0.0, but they are different source."""
    return (repr(value),) if isinstance(value, float) else value


def config_key(config: Config) -> frozenset[tuple[str, Any]]:
    return frozenset((name, value_key(value)) for name, value in config.items())


def _index(values: Sequence[Value], value: Value) -> int:
    """Find a value, or else one that only equals it."""
    first = values.index(value)
    if value_key(values[first]) == value_key(value):
        return first
    return next((at for at, each in enumerate(values) if value_key(each) == value_key(value)), first)


def _fits_a_float(value: Value) -> bool:
    return not isinstance(value, str) and abs(value) <= 2**53


def _gaps(values: Sequence[Value], wanted: Value | None) -> Array:
    """Return each value's distance from the wanted one. Where none is wanted, earlier values are a little nearer."""
    if wanted is None:
        return 1e-3 * np.arange(len(values))
    return np.array([_gap(value, wanted) for value in values])


def _gap(value: Value, wanted: Value) -> float:
    """Return the distance between two values, in doublings. Values that have no ratio are four apart."""
    if value == wanted:
        return 0.0 if value_key(value) == value_key(wanted) else 1e-6
    if isinstance(value, str) or isinstance(wanted, str) or min(value, wanted) <= 0:
        return 4.0
    return abs(math.log2(value / wanted))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _values(name: object, values: Any) -> tuple[Value, ...]:
    """Return a parameter's distinct values as plain Python ones, or refuse them."""
    if not isinstance(name, str):
        raise InputError(f"the parameter name {name!r} is not text")
    if isinstance(values, list) and 0 < len(values) <= MAX_ITEMS and set(map(type, values)) == {int}:
        return tuple(dict.fromkeys(values))  # The usual case, which choosing a default meets dozens of times.
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"parameter {name}: give a list of values, such as [{values!r}]")
    plain = [_plain(value) for value in itertools.islice(values, MAX_ITEMS + 1)]
    if not 0 < len(plain) <= MAX_ITEMS:
        raise InputError(f"parameter {name}: give from 1 to {MAX_ITEMS:,} values")
    for value in plain:
        if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"parameter {name}: {value!r} is not a finite number, a boolean or text")

    distinct: dict[Any, Value] = {}
    for value in sorted(plain, key=str) if isinstance(values, set) else plain:
        distinct.setdefault(value_key(value), value)
    return tuple(distinct.values())
