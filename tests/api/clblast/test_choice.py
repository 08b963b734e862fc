"""Choosing configs and a switch, on made-up times."""

import itertools
import math

from tuner.api.clblast.choice import Timed, as_shipped, is_direct, ranked_choices, switches_between
from tuner.core.gemm_call import Size

SIZES = TINY, SMALL, MEDIUM, LARGE = [Size(side, side, side) for side in (16, 64, 256, 1024)]
SHIPPED = {"Xgemm": {"MWG": 8}, "XgemmDirect": {"WGD": 8}, "GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": 500}}


def timed(*times_ns):
    return Timed({}, dict(zip(SIZES, times_ns, strict=True)))


def ranked(directs, indirects, sizes, shipped_ns=(10, 100, 1000, 10_000)):
    shipped = as_shipped(SHIPPED, timed(*shipped_ns).times_ns)
    pairs = itertools.product([shipped.direct, *directs], [shipped.indirect, *indirects])
    return ranked_choices(pairs, shipped, sizes, [size for size in SIZES if size not in sizes])


def test_the_switch_falls_where_the_indirect_kernel_begins_to_win():
    direct = timed(5, 50, 900, 50_000)
    indirect = timed(40, 80, 400, 5000)
    assert ranked([direct], [indirect], [LARGE])[0] == (direct, indirect, 128)


def test_a_gain_at_one_size_does_not_buy_a_loss_at_another():
    lopsided = timed(99, 999, 2000, 1000)
    direct = timed(5, 50, 5000, 500)
    best = ranked([direct], [lopsided], [MEDIUM, LARGE])[0]
    assert [best.time_ns(MEDIUM), best.time_ns(LARGE)] == [1000, 1000]


def test_the_shipped_parameters_stay_where_all_else_is_slower():
    slow = [timed(20, 200, 2000, 20_000)]
    assert ranked(slow, slow, [MEDIUM, LARGE])[0].parameters == SHIPPED


def test_a_shipped_routine_that_fails_loses_to_any_that_works():
    indirect = timed(1e9, 1e9, 1e9, 1e9)
    assert ranked([], [indirect], [LARGE], [math.inf] * 4)[0].indirect is indirect
    assert ranked([], [], [LARGE], [math.inf] * 4) == []


def test_every_division_of_the_sizes_has_a_switch():
    sizes = [Size(1, 1, 1), Size(2, 2, 2), Size(10, 10, 10), Size(10, 10, 11), Size(11, 11, 11), Size(4096, 4096, 4096)]
    counts = [sum(is_direct(size, switch) for size in sizes) for switch in switches_between(sizes)]
    assert counts == [0, 1, 2, 4, 5, 6]  # No cube lies between 1,000 and 1,100.
