"""A model's speed-up and its interval, on made-up tunings."""

import dataclasses

import pytest

from tests.report.test_conclusions import timed, tuning_of
from tuner.report import summary
from tuner.report.model_speed_up import model_speed_up
from tuner.report.workloads import workloads_of


def layer(label, count, default, winner=None):
    """Make a problem of `count` layers. `default` and `winner` are each a time and its spread."""
    confirmed = [(1, *winner), (0, *default)] if winner else [(0, *default)]
    tuning = tuning_of(timed([default[0], winner[0]] if winner else [default[0]]), confirmed)
    tuning.entry.update(default_ns=default[0], scratch_bytes=0)
    tuning.details.update(label=label, nodes=[f"{label}{at}" for at in range(count)])
    return dataclasses.replace(tuning, id=hash(label), run=dataclasses.replace(tuning.run, layers=4))


def test_one_noisy_layer_shows_in_the_interval_and_is_named():
    layers = [
        layer("noisy", 2, (2000, 1000), (1000, 0)),
        layer("calm", 1, (1100, 0), (1000, 0)),
        layer("x", 1, (1000, 500)),
    ]
    sums = model_speed_up(layers)
    assert (sums.speed_up, *sums.interval) == pytest.approx((6100 / 4000, 4100 / 4000, 8100 / 4000))

    _, tuned, main = summary.model_totals(*workloads_of(layers))
    assert tuned == "c: 3 layers are tuned, and 1 was only measured, with its default"
    assert main == "c: 95% of the gain is from noisy, whose own speed-up is between 1.00× and 3.00×"
    assert summary.model_record(*workloads_of(layers))["interval"] == sums.interval


def test_a_layer_that_ran_only_its_default_is_not_called_tuned():
    measured = layer("x", 4, (1000, 10))
    assert dict(zip(summary.HEADINGS, summary.summary_row(measured), strict=True))["tuned"] == "only measured"
    (line,) = summary.model_totals(*workloads_of([measured]))
    assert "none is tuned" in line
    assert "×" not in line
