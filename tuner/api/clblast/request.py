"""What the user asks of `tuner clblast`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core.campaign import Settings
from tuner.core.gemm_call import DTYPE_OF_PRECISION, MAX_SIZE, GemmCall, Size
from tuner.errors import InputError, unknown

# The sizes at which CLBlast's own tuners time the direct and the indirect kernel.
DEFAULT_SIZES = (Size(256, 256, 256), Size(1024, 1024, 1024))
# The kernels index a matrix with an int, also once it is padded.
_MOST_ELEMENTS = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of the command. `settings` has the budget for each precision."""

    output: Path
    precisions: Sequence[int]
    sizes: Sequence[Size]
    layout: str
    transpose: str
    library: Path | None
    device: str | None
    settings: Settings

    def __post_init__(self) -> None:
        for precision in self.precisions:
            if precision not in DTYPE_OF_PRECISION:
                raise InputError(f"--precision: cannot use {precision}; give 32 for float32, or 16 for float16")
        if self.layout not in ("row", "column"):
            raise unknown("layout", self.layout, ("row", "column"))
        if not re.fullmatch("[nt]{2}", self.transpose):
            raise InputError(f"--transpose: cannot use {self.transpose!r}; give nn, nt, tn or tt, for A and for B")
        if self.library and not self.library.is_file():
            raise InputError(f"--library: {self.library} is no file; give the path of libclblast.so or its like")
        if self.output.exists() and not self.output.is_dir():
            raise InputError(f"-o: {self.output} is a file; give a folder")

    def call(self, size: Size) -> GemmCall:
        """Return the call that the user's program makes at a size."""
        return GemmCall(size, self.layout, self.transpose)


def parse_sizes(words: Sequence[str]) -> list[Size]:
    """Return the distinct sizes of --size, the smallest first, or the default ones where there are none."""
    sizes = set()
    for word in words:
        if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9}){2}", word.lower()):
            raise InputError(f"--size: cannot use {word!r}; give MxNxK, such as 512x1024x256")
        m, n, k = size = Size(*map(int, word.lower().split("x")))
        if min(size) < 1 or max(size) > MAX_SIZE:
            raise InputError(f"--size {word}: each of M, N and K must be from 1 to {MAX_SIZE:,}")
        if max(m * k, k * n, m * n) > _MOST_ELEMENTS:
            raise InputError(f"--size {word}: a matrix may have up to {_MOST_ELEMENTS:,} elements")
        sizes.add(size)
    return sorted(sizes or DEFAULT_SIZES, key=lambda size: (size.volume, size))
