"""The choice of a range's configs, thresholds and sizes, on made-up numbers."""

import itertools
import math

import numpy as np
import pytest

from tuner import Range
from tuner.search.ranges import choice
from tuner.search.ranges.cells import Cells
from tuner.search.ranges.losses import LossModel, noise_of, side_by_side_times, with_confirmed
from tuner.search.ranges.sizes import anchor_sizes, awkward_sizes, probe_sizes, spread_order, telling_sizes, tiles_of
from tuner.search.ranges.steps import doubtful_gaps, with_shared_steps

WHOLE = Range(1, 1 << 20)
# Each config's time is a fixed cost and one for each element. They cross at 100 and at 20,000.
LINES = {"small": (10, 1.0), "middle": (100, 0.1), "large": (1700, 0.02), "never": (2000, 1.5)}


def time_ns(name, size):
    fixed, each = LINES[name]
    return fixed + each * size


def model_of(whole):
    return LossModel({size: {name: time_ns(name, *size) for name in LINES} for size in probe_sizes([whole])})


def chosen(whole, max_configs, is_legal=lambda name, box: 1.0, breaks=()):
    cells, model, names = Cells([whole], breaks), model_of(whole), list(LINES)
    losses = np.array([model.losses(name, cells.centres) for name in names])
    shares = np.array([[is_legal(name, box[0]) for box in cells.boxes] for name in names], float)
    found = choice.choose_configs(cells, losses, shares, max_configs)
    pieces = cells.joined([None if row is None else names[row] for row in found.servers])
    return {box[0]: name for box, name in pieces.items()}, found.loss_by_count


def test_thresholds_lie_where_the_times_cross():
    pieces, losses = chosen(WHOLE, 4)
    assert list(pieces.values()) == ["small", "middle", "large"]
    (first, small_end), (middle_start, middle_end), (large_start, last) = pieces
    assert (first, middle_start, large_start, last) == (1, small_end + 1, middle_end + 1, WHOLE.high)
    assert 75 < small_end < 130
    assert 15_000 < middle_end < 26_000
    assert list(losses) == [1, 2, 3, 4]
    assert losses[1] > losses[2] > losses[3] == pytest.approx(losses[4])


def test_one_config_is_the_one_with_the_least_mean_loss():
    sizes = np.geomspace(1, WHOLE.high, 500)
    best = np.min([time_ns(name, sizes) for name in LINES], axis=0)
    means = {name: np.mean(time_ns(name, sizes) / best - 1) for name in LINES}

    pieces, losses = chosen(WHOLE, 1)
    assert pieces == {(1, WHOLE.high): min(means, key=means.get)}
    assert losses[1] == pytest.approx(min(means.values()), rel=0.2)


def test_seen_sizes_decide_and_the_others_are_still_served():
    pieces, _ = chosen(Range(1, 1 << 20, seen=[3, 3, 12]), 1)
    assert pieces == {(1, 1 << 20): "small"}


def test_no_speed_is_bought_with_a_gap():
    pieces, _ = chosen(WHOLE, 1, lambda name, interval: name == "never" or interval[0] > 2)
    assert pieces == {(1, WHOLE.high): "never"}


def test_a_size_that_no_config_may_serve_is_in_no_piece():
    breaks = Cells([WHOLE]).breaks_of(lambda size: 777 <= size[0] <= 54_321)
    assert breaks == [{777, 54_322}]
    pieces, _ = chosen(WHOLE, 1, lambda name, interval: 777 <= interval[0] <= 54_321, breaks)
    assert list(pieces) == [(777, 54_321)]


def test_a_rule_of_divisibility_gives_no_thresholds():
    assert Cells([WHOLE]).breaks_of(lambda size: size[0] % 2 == 0) == [set()]


def test_noise_does_not_cut_a_range_into_slivers():
    cells = Cells([WHOLE])
    losses = np.random.default_rng(0).uniform(0, 0.02, (2, len(cells.boxes)))
    losses[0, :20] += 1
    losses[1, -20:] += 1
    servers = choice.choose_configs(cells, losses, np.ones_like(losses), 2).servers
    assert len(cells.joined(servers)) == 2


@pytest.mark.parametrize(("even_loss", "row"), [(0.015, 1), (0.03, 0)])
def test_a_large_loss_at_a_few_sizes_decides_only_between_like_means(even_loss, row):
    cells = Cells([WHOLE])
    losses = np.zeros((2, len(cells.boxes)))
    losses[0, 30] = 0.01 / cells.weights[30]
    losses[1] = even_loss
    assert set(choice.choose_configs(cells, losses, np.ones_like(losses), 1).servers) == {row}


def test_only_a_gap_whose_time_rises_may_hide_a_step():
    served_ns = {(1,): 20.0, (61,): 20.5, (181,): 19.0, (307,): 33.0, (311,): 50.0}
    (gap,) = doubtful_gaps(served_ns, served_ns, Range(1, 4096))
    assert (gap.below, gap.above) == ((181,), (307,))
    assert 220 < gap.middle[0] < 250
    assert gap.smooth_ns(served_ns) == pytest.approx(25, rel=0.03)


def test_a_config_that_was_not_timed_on_a_step_has_that_of_its_twin():
    times = {
        (181,): {"timed": 20, "twin": 20.4, "rival": 24, "other": 40},
        (233,): {"timed": 33, "rival": 24},
        (307,): {"timed": 33, "twin": 33.66, "rival": 39, "other": 33},
    }
    assert with_shared_steps(times)[233,] == {"timed": 33, "rival": 24, "twin": pytest.approx(33.66)}


def test_swaps_find_what_trying_every_subset_does(monkeypatch):
    cells = Cells([WHOLE])
    peaks = np.random.default_rng(1).uniform(0, 20, (14, 1))
    losses = 0.02 * (cells.centres.T - peaks) ** 2
    exact = choice.choose_configs(cells, losses, np.ones_like(losses), 4).loss_by_count[4]
    monkeypatch.setattr(choice, "_MOST_SUBSETS", 0)
    assert choice.choose_configs(cells, losses, np.ones_like(losses), 4).loss_by_count[4] <= 1.1 * exact


@pytest.mark.parametrize(
    "ranges",
    [
        [Range(5, 5)],
        [Range(1, 37, seen=[36, 37])],
        [Range(7, 300, multiple_of=8), Range(1, 9)],
        [Range(1, 12), Range(2, 20, multiple_of=2), Range(3, 4)],
    ],
)
def test_joined_cells_hold_each_size_once(ranges):
    cells = Cells(ranges)
    assert cells.weights.sum() == pytest.approx(1)
    labels = np.random.default_rng(0).integers(2, size=len(cells.boxes)).tolist()

    def sizes_of(box):
        return itertools.product(*(range(low, high + 1, each.multiple_of) for (low, high), each in zip(box, ranges)))  # noqa: B905

    joined = sorted((size, label) for box, label in cells.joined(labels).items() for size in sizes_of(box))
    apart = sorted((size, label) for box, label in zip(cells.boxes, labels, strict=True) for size in sizes_of(box))
    assert joined == apart
    assert [size for size, _ in joined] == list(sizes_of([(each.low, each.high) for each in ranges]))

    probes = probe_sizes(ranges)
    assert set(anchor_sizes(probes, ranges, 5)) <= set(probes) <= {size for size, _ in joined}


def test_only_a_config_that_may_win_is_in_doubt():
    model = LossModel(
        {(10,): {"a": 1.0, "near": 1.1, "far": 9.0}, (20,): {"a": 1.0}, (10_000,): {"a": 9.0, "far": 1.0}}
    )
    assert model.doubts((20,), ["a"], lambda name: True) == ["near"]
    assert model.doubts((20,), ["a"], lambda name: name != "near") == []


def test_a_lucky_time_of_the_search_does_not_pass_a_confirmed_one():
    times = with_confirmed({"a": 10, "b": 12, "lucky": 5, "slow": 30}, {"a": 20, "b": 24})
    assert times == {"a": 20, "b": 24, "lucky": 20, "slow": 60}


def test_a_slow_spell_does_not_decide_between_two_configs():
    # The spell begins within the second round, and lasts through a later comparison.
    rounds = [{"a": 10, "b": 11}, {"a": 16, "b": 11}, {"a": 16, "b": 17.6}, *3 * [{"a": 16, "new": 14.4}]]
    times = side_by_side_times(rounds)
    assert times["b"] / times["a"] == pytest.approx(1.1, rel=0.01)
    assert times["new"] / times["a"] == pytest.approx(0.9, rel=0.01)


def test_a_noisy_size_does_not_overrule_its_quiet_neighbours():
    quiet = 3 * [{"a": 10, "b": 12}]
    noisy = [{"a": 30, "b": 12}, {"a": 10, "b": 25}, {"a": 22, "b": 13}]
    rounds = {(100,): quiet, (200,): noisy, (400,): quiet}
    times = {size: side_by_side_times(own) for size, own in rounds.items()}
    noise = {size: noise_of(own, times[size]) for size, own in rounds.items()}
    assert noise[100,] == pytest.approx(0, abs=1e-9)

    assert LossModel(times).loss_at("a", (200,)) > LossModel(times).loss_at("b", (200,))
    assert LossModel(times, noise).loss_at("a", (200,)) < LossModel(times, noise).loss_at("b", (200,))


def test_sizes_are_timed_in_an_order_that_covers_the_range_early():
    sizes = [(1 << power,) for power in range(9)]
    assert spread_order(sizes, [Range(1, 256)])[:5] == [(256,), (1,), (16,), (64,), (4,)]
    assert spread_order(sizes, [Range(1, 256, seen=[2, 8])])[:3] == [(8,), (2,), (256,)]


def test_a_threshold_can_lie_just_past_each_power_of_two():
    (intervals,) = Cells([Range(1, 4096)]).axes
    assert {1 << power for power in range(13)} <= {high for _, high in intervals}


@pytest.mark.parametrize("box", [((1, 5000),), ((3000, 3500),), ((90_000, 1 << 20),)])
def test_checks_straddle_a_multiple_of_every_tile(box):
    tiles = tiles_of([7, 4, 16, 1])
    assert {7, 28, 448} <= set(tiles)
    sizes = [size for (size,) in awkward_sizes(box, [1], tiles)]
    assert all(box[0][0] <= size <= box[0][1] for size in sizes)
    assert any(all(size % factor for factor in range(2, math.isqrt(size) + 1)) for size in sizes)
    for tile in tiles:
        assert {0, 1, tile - 1} <= {size % tile for size in sizes}


def test_checks_keep_to_the_multiples():
    whole = Range(8, 4096, multiple_of=8)
    sizes = [*awkward_sizes(((8, 4096),), [8], [4, 64]), *telling_sizes([whole], [4, 64])]
    assert all(size in whole for (size,) in sizes)
    assert {0, 8, 56} <= {size % 64 for (size,) in sizes}
