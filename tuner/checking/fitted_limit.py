"""The most that a float output may be off by, whatever rounding might explain.

The usual limit is a part of the output's root mean square. That cannot see work which is small beside the output: an
update of large values, or variation around a large mean. So it is fitted to the data.
"""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from tuner.core import Array
from tuner.lookup import DEFAULT_MAX_ERROR

# Large tensors are handled in pieces that stay in the cache.
_CHUNK = 1 << 16
# Beside a sum of squares of this size, those that vanish in float64 do not count.
_LEAST_SAFE_SQUARES = 1e-200
# So many elements show the distribution of all.
_SAMPLE = 100_000
# A chain of roundings, or a built-in function of a large argument, is off by up to this many units in the last place.
_CHAIN_ULPS = 64
# Values this large, far from all others, mark "none", as FLT_MAX does.
_MARKER = 1e18
# An element that seems left out is compared with at least this many that were changed.
_PEERS = 32


class FittedLimit:
    """A limit under which an element may be off by `absolute`, or by `relative` of its own size where that is more.

    `given` has the inputs of the output's size, any of which it may be a small change of. `initial` is an in-out's.
    `typical` stands in for the root mean square of an output that has cancelled by chance.
    """

    def __init__(
        self,
        expected: Array,
        dtype: str,
        given: Iterable[Array],
        initial: Array | None,
        max_error: float | None = None,
        typical: float = 0.0,
    ) -> None:
        self._want = expected.reshape(-1)
        self._sample = sample_of(expected.size)
        self._eps = float(np.finfo(dtype).eps)
        self._least = smallest_normal(dtype)
        usual = DEFAULT_MAX_ERROR[dtype] if max_error is None else max_error
        whole_scale = root_mean_square(pieces(self._want))
        scale = max(self._unmarked_scale(), typical)

        # The values that the kernel's work may start from: zeros, an input that the output is near, an in-out's own.
        flat_inputs = (each.reshape(-1) for each in given)
        updated = [start for start in flat_inputs if self._is_near(start, scale)]
        if initial is not None:
            updated.append(initial.reshape(-1))
        zeros = np.broadcast_to(np.zeros(1, dtype), self._want.shape)
        self._starts = [zeros, *updated]

        # The limit must see a change from each of those, and the variation around the mean.
        change_limits = [self._change_limit(start, scale) for start in updated]
        self.absolute = min(usual * scale, *change_limits, self._spread_limit(scale))
        self.is_tightened = self.absolute < usual * scale
        most_ulps = 2 if dtype == "float16" else _CHAIN_ULPS
        self.relative = self._eps * float(np.clip(self.absolute / (self._eps * scale or 1), 2, most_ulps))

        peak = max((np.abs(piece[np.isfinite(piece)]).max(initial=0) for piece in pieces(self._want)), default=0)
        is_hiding = any(self._hidden_part(start) > min(0.1, 16 * usual) for start in self._starts)
        # Where this holds, the one worst element decides, and a device can find it.
        self.is_usual = self.absolute == usual * whole_scale >= self.relative * peak and not is_hiding

    def allowance(self, want: Array | float) -> Array:
        return np.asarray(np.maximum(self.absolute, self.relative * np.abs(want, dtype=np.float64)))

    def find_untouched(self, got: Array) -> int | None:
        """Return an element that is still zero, or still its input, although it should have changed.

        Cancellation can leave a right kernel's element so too. The elements whose changes are nearest in size then
        have errors as large as its change, so they tell the two apart.
        """
        for start in self._starts:
            same = np.flatnonzero(got == start)
            if not len(same):
                continue
            missed = self._changes(start, same)
            if not missed.any():
                continue

            changes = self._changes(start, slice(None))
            changes[same] = 0
            noise = self._noise_of_peers(got, changes, missed.max())
            if missed.max() > 10 * noise:
                return int(same[missed.argmax()])
        return None

    def _noise_of_peers(self, got: Array, changes: Array, largest_missed: float) -> float:
        """Return the error, beyond rounding, of the changed elements whose changes are nearest to a missed one."""
        done = np.flatnonzero(changes)
        if not len(done):
            return self._eps * float(np.median(np.abs(self._want[self._sample], dtype=np.float64)))

        sizes = changes[done]
        nth = min(_PEERS, len(sizes)) - 1
        peers = done[sizes <= max(1000 * largest_missed, np.partition(sizes, nth)[nth])]

        want = self._want[peers].astype(np.float64)
        rounding = self._eps * (2 * np.abs(want) + min(_CHAIN_ULPS, 1e-3 / self._eps) * changes[peers])
        # A reference in float64 has noise of its own, where the exact value is zero.
        return float(max((np.abs(got[peers] - want) - rounding).max(), 1e-14 * changes[peers].min()))

    def _changes(self, start: Array, where: slice | Array) -> Array:
        """Return how far elements must move from `start`, with zero for a move that rounding could hide."""
        want = self._want[where].astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            changes: Array = np.abs(want - start[where])
            return np.where((changes > 2 * self._eps * np.abs(want) + self._least) & (changes < math.inf), changes, 0)

    def _unmarked_scale(self) -> float:
        """Return the root mean square, without the values that only mark "none"."""
        sizes = [np.abs(piece, dtype=np.float64) for piece in pieces(self._want)]
        least_marker = min((piece[piece >= _MARKER].min(initial=math.inf) for piece in sizes), default=math.inf)
        others = root_mean_square(piece[piece < _MARKER] for piece in sizes)
        return others if 0 < others < 1e-12 * least_marker else root_mean_square(sizes)

    def _is_near(self, start: Array, scale: float) -> bool:
        """Say whether most elements are within a tenth of `start`."""
        with np.errstate(invalid="ignore", over="ignore"):
            want = self._want[self._sample].astype(np.float64)
            return bool(np.mean(np.abs(want - start[self._sample]) <= 0.1 * np.minimum(np.abs(want), scale)) > 0.5)

    def _change_limit(self, start: Array, scale: float) -> float:
        """Allow a hundredth of the change from `start`, or up to a quarter where a chain of roundings needs that."""
        change = root_mean_square(self._changes(start, part) for part in slices(self._want.size))
        if change <= 8 * self._eps * scale:
            return math.inf
        return max(change / 100, min(_CHAIN_ULPS * self._eps * scale, change / 4))

    def _spread_limit(self, scale: float) -> float:
        """Allow a quarter of the spread around the mean. A long sum of positive terms needs that much."""
        values = self._want[self._sample].astype(np.float64) / (scale or 1)
        values = values[np.abs(values) < _MARKER]
        spread = float(values.std()) if len(values) >= _CHAIN_ULPS else 0
        return scale * spread / 4 if spread > _CHAIN_ULPS * self._eps else math.inf

    def _hidden_part(self, start: Array) -> float:
        """Return the share of the changes from `start` that are too small for the limit to see."""
        changes = self._changes(start, self._sample)
        return float(np.mean(changes[changes > 0] <= 2 * self.absolute)) if changes.any() else 0


def smallest_normal(dtype: str) -> float:
    """Return the size under which a result may be lost. Devices flush denormal numbers, also before they are scaled."""
    return float(np.finfo(dtype).tiny) * (4 if dtype == "float16" else 1e6)


@functools.lru_cache(16)
def sample_of(length: int) -> slice | Array:
    """Return the places of enough elements to tell the distribution of all."""
    return slice(None) if length <= _SAMPLE else np.random.default_rng(0).choice(length, _SAMPLE)


def slices(length: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, length, _CHUNK))


def pieces(values: Array) -> Iterator[Array]:
    return (values[part] for part in slices(len(values)))


def root_mean_square(parts: Iterable[Array]) -> float:
    """Measure the finite, non-zero elements."""
    norm, count = 0.0, 0
    for part in parts:
        piece_norm, piece_count = _norm_and_count(part)
        norm = math.hypot(norm, piece_norm)
        count += piece_count
    return norm / math.sqrt(count) if count else 0.0


def _norm_and_count(values: Array) -> tuple[float, int]:
    """Return the Euclidean norm of the finite, non-zero elements, and their count."""
    piece = values.astype(np.float64, copy=False)
    squares = np.einsum("i,i", piece, piece)
    if _LEAST_SAFE_SQUARES < squares < math.inf:
        return math.sqrt(squares), int(np.count_nonzero(values != 0))

    # Scale the elements first, so that no square overflows or vanishes.
    piece = np.nan_to_num(np.abs(piece), posinf=0.0)
    peak = piece.max(initial=0)
    if not peak:
        return 0.0, 0
    scaled = piece / peak
    return peak * math.sqrt(np.einsum("i,i", scaled, scaled)), int(np.count_nonzero(piece))
