"""The sizes at which a range's configs are timed and checked."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tuner.core import round_up
from tuner.core.ranges import USUAL_DIVISORS, Range

Size = tuple[int, ...]
Interval = tuple[int, int]
"""A lowest and a highest number, both included."""
Box = tuple[Interval, ...]

# Probes are about so many doublings apart. An axis has at least three, and at most so many, by the count of axes.
_PROBE_OCTAVES = 1.5
_FEWEST_PROBES = 3
_MOST_PROBES = {1: 11, 2: 4, 3: 3}
_SMALL_PROBES = (2, 4, 6, 10, 16)
# A tile is taken to be the product of up to so many of a config's numbers.
_TILE_FACTORS = 3
_MOST_PERIODS = 3
# Trial division stops here. A number without a smaller factor is as awkward for any tile as a prime is.
_LARGEST_FACTOR = 2000


def box_of(ranges: Sequence[Range]) -> Box:
    return tuple((each.low, each.high) for each in ranges)


def ends_of(box: Box) -> tuple[Size, Size]:
    """Return a box's least size and its greatest."""
    return tuple(low for low, _ in box), tuple(high for _, high in box)


def size_count(box: Box, steps: Sequence[int]) -> int:
    return math.prod((high - low) // step + 1 for (low, high), step in zip(box, steps, strict=True))


def is_inside(size: Size, box: Box) -> bool:
    return all(low <= each <= high for each, (low, high) in zip(size, box, strict=True))


def is_at_most(size: Size, other: Size) -> bool:
    return all(ours <= theirs for ours, theirs in zip(size, other, strict=True))


def octaves_between(size: Size, other: Size) -> float:
    return math.dist(map(math.log2, size), map(math.log2, other))


def middle_of(box: Box, steps: Sequence[int]) -> Size:
    """Return an awkward size near a box's geometric centre. `steps` has each axis's `multiple_of`."""
    return tuple(
        _prime_near(math.sqrt(low * high), (low, high), step) for (low, high), step in zip(box, steps, strict=True)
    )


def probe_sizes(ranges: Sequence[Range]) -> list[Size]:
    """Return the sizes at which to time configs first.

    They are primes, and not powers of two, since most real sizes leave a tile partly empty. A config that drops a tail,
    or that needs a round size, then shows that at its first trial.
    """
    most = _MOST_PROBES[len(ranges)]
    return list(itertools.product(*(_axis_probes(each, most) for each in ranges)))


def small_probe_sizes(ranges: Sequence[Range]) -> list[Size]:
    """Return further probes for one range without `seen`: small even sizes, at which a tile is much of the work.

    No line between two primes foretells the times there. A tile of 7 is perfect at 7, and wastes a third at 9.
    """
    if len(ranges) > 1 or ranges[0].seen:
        return []
    return [(size,) for size in _SMALL_PROBES if size in ranges[0]]


def _axis_probes(axis: Range, most: int) -> list[int]:
    if not axis.seen:
        count = round(math.log2(axis.high / axis.low) / _PROBE_OCTAVES) + 1
        return _spread(axis, min(most, max(_FEWEST_PROBES, count)))

    # The sizes that were never seen must be served too, so a few probes stay among them.
    background = _spread(axis, _FEWEST_PROBES if most > 2 * _FEWEST_PROBES else 1)
    count = most - len(background)
    seen = set(axis.seen)
    if len(seen) > count:
        seen = set(np.quantile(axis.seen, (np.arange(count) + 0.5) / count, method="inverted_cdf").tolist())
    return sorted({*seen, *background})


def _spread(axis: Range, count: int) -> list[int]:
    """Return so many awkward sizes, evenly apart in their logarithms, from the highest down to the lowest."""
    wanted = np.geomspace(axis.high, axis.low, count)
    return sorted({_prime_near(each, (axis.low, axis.high), axis.multiple_of) for each in wanted})


def sizes_beside(below: Box, above: Box, steps: Sequence[int]) -> tuple[Size, Size]:
    """Return an awkward size just below the threshold between two intervals of one range, and one just above it."""
    ((first, last_below),), ((first_above, last),) = below, above
    (step,) = steps
    lowest = max(first, round_up(last_below - last_below // 6, step))
    highest = min(last, _round_down(first_above + first_above // 6, step))
    return middle_of(((lowest, last_below),), steps), middle_of(((first_above, highest),), steps)


def spread_order(sizes: Iterable[Size], ranges: Sequence[Range]) -> list[Size]:
    """Return sizes in an order of which every start covers the range: the largest, and then each time the furthest.

    Those that were seen go before all others.
    """
    descending = sorted(set(sizes), key=lambda size: (math.prod(size), size), reverse=True)
    seen = _seen_among(descending, ranges)
    return _furthest_first(seen) + _furthest_first([size for size in descending if size not in seen])


def anchor_sizes(probes: Sequence[Size], ranges: Sequence[Range], count: int) -> list[Size]:
    """Return the probes at which to search, in order: a middle one, and then each time the furthest from those.

    Where sizes were seen, only those are searched at.
    """
    wanted = sorted(_seen_among(probes, ranges) or probes, key=math.prod, reverse=True)
    middle = wanted.pop((len(wanted) - 1) // 2)
    return _furthest_first([middle, *wanted])[:count]


def _seen_among(sizes: Sequence[Size], ranges: Sequence[Range]) -> list[Size]:
    """Return the sizes that were seen, on each axis that has `seen`."""
    seen = [set(each.seen) for each in ranges]
    return [size for size in sizes if all(not own or each in own for each, own in zip(size, seen, strict=True))]


def _furthest_first(sizes: Sequence[Size]) -> list[Size]:
    """Return the first size, and then each time the one that is furthest from all before it."""
    distances = dict.fromkeys(sizes, math.inf)
    ordered = []
    while distances:
        furthest = max(distances, key=distances.__getitem__)
        ordered.append(furthest)
        del distances[furthest]
        distances = {size: min(least, octaves_between(size, furthest)) for size, least in distances.items()}
    return ordered


def rounder_sizes(size: Size, box: Box, steps: Sequence[int]) -> list[Size]:
    """Return a size and then ever rounder ones beside it within a box, for where rules forbid the size itself."""
    found = []
    for divisor in USUAL_DIVISORS:
        multiples = [math.lcm(divisor, step) for step in steps]
        for rounded in (round_up, _round_down):
            moved = (rounded(each, multiple) for each, multiple in zip(size, multiples, strict=True))
            axes = zip(moved, size, box, strict=True)
            found.append(tuple(new if low <= new <= high else old for new, old, (low, high) in axes))
    return list(dict.fromkeys(found))


def sample_sizes(box: Box, steps: Sequence[int]) -> list[Size]:
    """Return sizes that stand for a box under rules: its ends, a prime, both neighbours of that, and its roundest."""
    middle = middle_of(box, steps)
    below = tuple(max(low, each - step) for each, step, (low, _) in zip(middle, steps, box, strict=True))
    above = tuple(min(high, each + step) for each, step, (_, high) in zip(middle, steps, box, strict=True))
    roundest = tuple(roundest_size(interval, step) for interval, step in zip(box, steps, strict=True))
    return list(dict.fromkeys([*ends_of(box), middle, below, above, roundest]))


def scattered_sizes(box: Box, steps: Sequence[int], count: int) -> list[Size]:
    """Return every size of a box that has no more than so many, and else so many that are drawn log-uniformly."""
    axes = [range(low, high + 1, step) for (low, high), step in zip(box, steps, strict=True)]
    if size_count(box, steps) <= count:
        return list(itertools.product(*axes))

    rng = np.random.default_rng(0)
    columns = []
    for axis in axes:
        drawn = np.exp(rng.uniform(math.log(axis.start), math.log(axis[-1]), count))
        columns.append([min(axis[-1], round_up(round(each), axis.step)) for each in drawn])
    return list(zip(*columns, strict=True))


def tiles_of(numbers: Iterable[int]) -> list[int]:
    """Return the sizes by which a config may divide its work, from its parameters' values and its work-group sizes."""
    factors = [number for number in numbers if number > 1]
    groups = (itertools.combinations(factors, count) for count in range(1, _TILE_FACTORS + 1))
    return sorted({math.prod(group) for group in itertools.chain.from_iterable(groups)})


def awkward_sizes(box: Box, steps: Sequence[int], tiles: Sequence[int]) -> list[Size]:
    """Return a prime within a box, and multiples of the tiles with the sizes one above and one below them."""
    axes = [_awkward_numbers(interval, step, tiles) for interval, step in zip(box, steps, strict=True)]
    return _side_by_side(axes)


def telling_sizes(ranges: Sequence[Range], tiles: Sequence[int]) -> list[Size]:
    """Return small sizes at which a config's faults show best, whether it serves them or not.

    An element that is dropped from a sum of millions is lost in the rounding, and one from a sum of ten is not.
    """
    axes = []
    for each in ranges:
        step = each.multiple_of
        numbers = [each.low + step * count for count in range(3)]
        for tile in {min(tiles, default=1), max(tiles, default=1)}:
            period = math.lcm(tile, step)
            multiple = round_up(each.low, period) + period
            numbers += [multiple - step, multiple, multiple + step, multiple + 2 * step]
        axes.append([number for number in dict.fromkeys(numbers) if number in each])
    return _side_by_side(axes)


def _side_by_side(axes: Sequence[Sequence[int]]) -> list[Size]:
    """Return as few sizes as have each number of each axis."""
    count = max(map(len, axes))
    return [tuple(numbers[place % len(numbers)] for numbers in axes) for place in range(count)]


def _awkward_numbers(interval: Interval, step: int, tiles: Sequence[int]) -> list[int]:
    low, high = interval
    numbers = [_prime_near(math.sqrt(low * high), interval, step)]
    for period in itertools.islice(_periods(interval, step, tiles), _MOST_PERIODS):
        multiple = round_up(low, period)
        numbers += [multiple - step, multiple, multiple + step]
    return [number for number in dict.fromkeys(numbers) if low <= number <= high]


def _periods(interval: Interval, step: int, tiles: Sequence[int]) -> Iterator[int]:
    """Yield common multiples of the tiles, each of which has a multiple in the interval and stands for many tiles."""
    low, high = interval
    left = [tile for tile in tiles if round_up(low, math.lcm(tile, step)) <= high]
    while left:
        period = step
        for tile in left:
            if round_up(low, math.lcm(period, tile)) <= high:
                period = math.lcm(period, tile)
        yield period
        left = [tile for tile in left if period % tile]


def _prime_near(wanted: float, interval: Interval, step: int) -> int:
    """Return the step times the nearest prime, or times 1. An interval without either gives its nearest size."""
    low, high = (end // step for end in interval)
    start = min(high, max(low, round(wanted / step)))
    for distance in range(max(start - low, high - start) + 1):
        for number in (start - distance, start + distance):
            if low <= number <= high and _has_no_small_factor(number):
                return number * step
    return start * step


def _has_no_small_factor(number: int) -> bool:
    return all(number % factor for factor in range(2, min(_LARGEST_FACTOR, math.isqrt(number)) + 1))


def roundest_size(interval: Interval, step: int) -> int:
    """Return the size in an interval that the greatest power of two divides."""
    low, high = interval
    multiple = step
    while round_up(low, 2 * multiple) <= high:
        multiple *= 2
    return round_up(low, multiple)


def _round_down(value: int, multiple: int) -> int:
    return value // multiple * multiple
