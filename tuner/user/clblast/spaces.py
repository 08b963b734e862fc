"""What is searched for each of CLBlast's GEMM kernels, and where the search starts.

The parameters of the indirect kernel, Xgemm:

    MWG, NWG       a work-group's tile of C
    KWG, KWI       the part of K that it takes at a time, and how far that loop is unrolled
    MDIMC, NDIMC   its work-items
    MDIMA, NDIMB   the same work-items' width while they copy A, and B, into local memory
    VWM, VWN       vector widths
    STRM, STRN     whether a work-item's vectors lie apart, so that neighbours read adjacent ones
    SA, SB         whether A, and B, go through local memory
    GEMMK, KREG    1 for another design, with no local memory, which holds KREG steps of K in registers

The direct kernel's names end in D. Its tile is WGD in all three dimensions, and PADA and PADB pad its local memory.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuner.core import Config, Device, Space
from tuner.user.clblast.program import DIRECT, INDIRECT

# The families of devices, each of which has its own spaces.
GPU = "gpu"
CPU = "cpu"
INTEL_CPU = "intel-cpu"

_FLAG = [0, 1]


class Design(NamedTuple):
    """A space of one kernel, and the configs that are tried first."""

    values: Mapping[str, Sequence[int]]
    rules: Sequence[str]
    starts: Sequence[Config]

    def space(self, shipped: Config) -> Space:
        """Return the space, with the shipped config's values among its own."""
        values = {name: sorted({*own, shipped.get(name, own[0])}) for name, own in self.values.items()}
        return Space(values, self.rules)


def complete(config: Config) -> dict[str, int]:
    """Return every parameter that the library wants, from a config that has only those of its design."""
    if "WGD" in config:
        return dict(sorted(config.items()))
    unused = {"KREG": 1, "KWG": 1, "KWI": 1, "SA": 0, "SB": 0, "STRM": 0, "STRN": 0}
    implied = {"NWG": config["MWG"], "MDIMA": config["MDIMC"], "NDIMB": config["NDIMC"]}
    return dict(sorted({"GEMMK": int("KREG" in config), **unused, **implied, **config}.items()))


def _configs(names: str, *rows: Sequence[int]) -> list[Config]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


_TILED_RULES = [
    "KWG % KWI == 0",
    # Each work-item has whole vectors of the tile.
    "MWG % (MDIMC * VWM) == 0",
    "NWG % (NDIMC * VWN) == 0",
    # More sums than this fit in no work-item's registers, and take long to build.
    "(MWG // MDIMC) * (NWG // NDIMC) <= MOST_SUMS",
    # The work-items share a copy into local memory evenly. Without that copy its width is unused, and has one value.
    "SA == 0 or (MWG % (MDIMA * VWM) == 0 and MDIMC * NDIMC % MDIMA == 0 and KWG * MDIMA % (MDIMC * NDIMC) == 0)",
    "SB == 0 or (NWG % (NDIMB * VWN) == 0 and MDIMC * NDIMC % NDIMB == 0 and KWG * NDIMB % (MDIMC * NDIMC) == 0)",
    "SA == 1 or MDIMA == MDIMC",
    "SB == 1 or NDIMB == NDIMC",
]
_TILED_NAMES = "MWG NWG KWG KWI MDIMC NDIMC MDIMA NDIMB VWM VWN STRM STRN SA SB"

# This design has no NWG of its own. The routine of version 1.5 swaps M and N for it, but not their tiles. With two
# different tiles its launch can then fail, or write outside C, at sizes that are no multiples of both.
_REGISTER_RULES = [
    "MWG % (MDIMC * VWM) == 0",
    "MWG % (NDIMC * VWN) == 0",
    "KREG % VWN == 0",
    "(MWG // MDIMC) * (MWG // NDIMC) <= MOST_SUMS",
    # At 32 rows NVIDIA's GPUs would get shuffles, which the library has only for scalars.
    "MWG // NDIMC <= 16",
]
_REGISTER_NAMES = "MWG MDIMC NDIMC VWM VWN KREG"

_DIRECT_RULES = [
    "WGD % KWID == 0",
    "WGD % (MDIMCD * VWMD) == 0",
    "WGD % (NDIMCD * VWND) == 0",
    "(WGD // MDIMCD) * (WGD // NDIMCD) <= 64",
    "WGD % (MDIMAD * VWMD) == 0 and MDIMCD * NDIMCD % MDIMAD == 0 and WGD * MDIMAD % (MDIMCD * NDIMCD) == 0",
    "WGD % (NDIMBD * VWND) == 0 and MDIMCD * NDIMCD % NDIMBD == 0 and WGD * NDIMBD % (MDIMCD * NDIMCD) == 0",
]
_DIRECT_NAMES = "WGD KWID MDIMCD NDIMCD MDIMAD NDIMBD VWMD VWND PADA PADB"


def _with_most_sums(rules: Sequence[str], most: int) -> list[str]:
    return [rule.replace("MOST_SUMS", str(most)) for rule in rules]


# A GPU's values include all that CLBlast's own tuners try for GEMMK=0. The starts go from the large tiles of a large
# GPU, with 32 to 128 sums in a work-item and vectors that neighbours read side by side, to those of a small one.
_GPU_TILED = Design(
    {
        **dict.fromkeys(["MWG", "NWG"], (16, 32, 64, 128)),
        "KWG": [16, 32],
        "KWI": [2, 8, 16],
        **dict.fromkeys(["MDIMC", "NDIMC", "MDIMA", "NDIMB"], (8, 16, 32)),
        **dict.fromkeys(["VWM", "VWN"], (1, 2, 4, 8)),
        **dict.fromkeys(["STRM", "STRN", "SA", "SB"], _FLAG),
    },
    _with_most_sums(_TILED_RULES, 128),
    _configs(
        _TILED_NAMES,
        (128, 64, 32, 2, 16, 8, 32, 16, 4, 4, 1, 1, 1, 1),
        (64, 64, 32, 8, 16, 8, 16, 16, 4, 4, 1, 1, 1, 1),
        (128, 128, 16, 8, 16, 16, 32, 32, 4, 4, 1, 1, 1, 1),
        (128, 64, 32, 8, 16, 16, 32, 16, 4, 4, 1, 1, 1, 1),
        (64, 64, 32, 8, 8, 8, 16, 16, 4, 4, 1, 1, 1, 1),
        (64, 128, 32, 16, 8, 16, 16, 32, 4, 4, 1, 1, 1, 1),
        (128, 128, 32, 2, 16, 8, 32, 32, 4, 4, 1, 0, 1, 1),
        (64, 64, 32, 2, 16, 16, 16, 16, 4, 4, 0, 0, 1, 1),
        (64, 64, 32, 2, 16, 8, 16, 8, 4, 4, 0, 0, 0, 0),
        (32, 32, 32, 2, 8, 8, 8, 8, 4, 4, 0, 0, 1, 1),
    ),
)
_GPU_REGISTERS = Design(
    {
        "MWG": [16, 32, 64, 128],
        **dict.fromkeys(["MDIMC", "NDIMC"], (2, 4, 8, 16, 32)),
        **dict.fromkeys(["VWM", "VWN"], (1, 2, 4, 8)),
        "KREG": [1, 2, 4, 8, 16],
    },
    _with_most_sums(_REGISTER_RULES, 128),
    _configs(_REGISTER_NAMES, (64, 16, 8, 4, 4, 4), (64, 8, 8, 4, 1, 4)),
)
_GPU_DIRECT = Design(
    {
        "WGD": [8, 16, 32, 64],
        "KWID": [2, 8, 16],
        **dict.fromkeys(["MDIMCD", "NDIMCD", "MDIMAD", "NDIMBD"], (8, 16, 32)),
        **dict.fromkeys(["VWMD", "VWND"], (1, 2, 4, 8)),
        **dict.fromkeys(["PADA", "PADB"], _FLAG),
    },
    _DIRECT_RULES,
    _configs(
        _DIRECT_NAMES,
        (32, 8, 8, 8, 8, 8, 4, 4, 1, 1),
        (64, 8, 16, 16, 16, 16, 4, 4, 1, 1),
        (32, 8, 8, 16, 32, 32, 1, 1, 1, 1),
        (64, 8, 8, 16, 16, 16, 4, 4, 1, 0),
        (32, 16, 16, 16, 16, 16, 2, 2, 1, 1),
        (16, 2, 8, 8, 8, 8, 1, 1, 1, 1),
    ),
)

# Most CPU compilers keep a kernel's own vectors, so few work-items with wide vectors of sums do best. CLBlast's own
# tuners try no such work-group.
_CPU_TILED = Design(
    {
        **dict.fromkeys(["MWG", "NWG"], (16, 32, 64, 128)),
        "KWG": [16, 32, 64],
        "KWI": [1, 2, 4],
        **dict.fromkeys(["MDIMC", "MDIMA"], (1, 2, 4, 8)),
        **dict.fromkeys(["NDIMC", "NDIMB"], (2, 4, 8, 16)),
        "VWM": [4, 8, 16],
        "VWN": [2, 4, 8],
        **dict.fromkeys(["STRM", "STRN"], (0,)),
        **dict.fromkeys(["SA", "SB"], _FLAG),
    },
    _with_most_sums(_TILED_RULES, 256),
    _configs(
        _TILED_NAMES,
        (32, 64, 32, 1, 1, 8, 1, 8, 16, 8, 0, 0, 0, 0),
        (64, 64, 32, 2, 4, 16, 4, 16, 8, 4, 0, 0, 1, 1),
    ),
)
_CPU_REGISTERS = Design(
    {
        "MWG": [16, 32, 64, 128],
        "MDIMC": [1, 2, 4, 8],
        "NDIMC": [2, 4, 8, 16, 32],
        "VWM": [4, 8, 16],
        "VWN": [1, 2, 4],
        "KREG": [1, 2, 4, 8],
    },
    _with_most_sums(_REGISTER_RULES, 256),
    _configs(_REGISTER_NAMES, (64, 1, 16, 16, 1, 1), (64, 4, 16, 8, 1, 2)),
)
_CPU_DIRECT = Design(
    {
        "WGD": [8, 16, 32, 64],
        "KWID": [1, 2, 8],
        **dict.fromkeys(["MDIMCD", "NDIMCD", "MDIMAD", "NDIMBD"], (2, 4, 8, 16)),
        **dict.fromkeys(["VWMD", "VWND"], (1, 2, 4, 8)),
        **dict.fromkeys(["PADA", "PADB"], _FLAG),
    },
    _DIRECT_RULES,
    _configs(_DIRECT_NAMES, (32, 2, 8, 8, 8, 8, 4, 4, 0, 0), (16, 1, 2, 4, 2, 2, 8, 4, 0, 0)),
)

# Intel's CPU compiler makes its own vectors, of 8 or 16 neighbouring work-items, which should read adjacent scalars.
# Configs like those above run ten times slower there, and take seconds to build.
_INTEL_TILED = Design(
    {
        "MWG": [16, 32, 64, 128],
        "NWG": [16, 32, 64, 128],
        "KWG": [16, 32],
        "KWI": [1, 2, 4],
        **dict.fromkeys(["MDIMC", "MDIMA"], (8, 16, 32)),
        **dict.fromkeys(["NDIMC", "NDIMB"], (2, 4, 8, 16, 32)),
        "VWM": [1, 2, 4],
        "VWN": [1, 4, 8],
        "STRM": _FLAG,
        **dict.fromkeys(["STRN", "SA", "SB"], (0,)),
    },
    _with_most_sums(_TILED_RULES, 32),
    _configs(
        _TILED_NAMES,
        (32, 128, 32, 2, 16, 16, 16, 16, 1, 8, 1, 0, 0, 0),
        (64, 64, 32, 1, 16, 16, 16, 16, 1, 4, 1, 0, 0, 0),
    ),
)
_INTEL_REGISTERS = Design(
    {
        "MWG": [16, 32, 64, 128],
        "MDIMC": [8, 16, 32, 64],
        "NDIMC": [1, 2, 4, 8, 16],
        "VWM": [1, 2, 4],
        "VWN": [1, 2, 4],
        "KREG": [1, 2, 4, 8],
    },
    _with_most_sums(_REGISTER_RULES, 32),
    _configs(_REGISTER_NAMES, (16, 16, 1, 1, 1, 4), (64, 64, 4, 1, 1, 4), (32, 32, 2, 1, 4, 4)),
)
_INTEL_DIRECT = Design(
    {
        "WGD": [16, 32, 64],
        "KWID": [2, 8],
        **dict.fromkeys(["MDIMCD", "MDIMAD", "NDIMBD"], (8, 16, 32)),
        "NDIMCD": [2, 4, 8, 16],
        **dict.fromkeys(["VWMD", "VWND"], (1, 2, 4)),
        **dict.fromkeys(["PADA", "PADB"], _FLAG),
    },
    [*_DIRECT_RULES, "(WGD // MDIMCD) * (WGD // NDIMCD) <= 16"],
    _configs(_DIRECT_NAMES, (32, 8, 32, 4, 32, 32, 1, 1, 0, 0), (16, 2, 16, 2, 16, 16, 1, 1, 0, 0)),
)

_DESIGNS = {
    GPU: (_GPU_TILED, _GPU_REGISTERS, _GPU_DIRECT),
    CPU: (_CPU_TILED, _CPU_REGISTERS, _CPU_DIRECT),
    INTEL_CPU: (_INTEL_TILED, _INTEL_REGISTERS, _INTEL_DIRECT),
}


def family_of(device: Device) -> str:
    if device.kind != "cpu":
        return GPU
    return INTEL_CPU if "Intel" in device.platform else CPU


def designs_of(family: str) -> dict[str, dict[str, Design]]:
    """Return each kernel's designs by their names. Those of the indirect kernel are in the order of their GEMMK."""
    tiled, registers, direct = _DESIGNS[family]
    return {INDIRECT: {"tiled": tiled, "registers": registers}, DIRECT: {"direct": direct}}
