"""Which entry lends its config to a layer that a table lacks."""

from tests.helpers import PAPER_GPU, problem_of
from tuner.core import first_default
from tuner.lookup import Table
from tuner.ops.dispatch import guess


def layer(side, channels, out_channels, taps=1, **more):
    sizes = {"height": side, "width": side, "channels": channels, "out_channels": out_channels}
    return problem_of({"op": "conv2d", **sizes, "filter": taps, "pad": taps // 2, **more})


def entry(name, problem, kernel="direct", gain=1, **config):
    config = first_default([problem.kernels(PAPER_GPU)[kernel]], config).config
    times = {"median_ns": 1000, "default_ns": 1000 * gain}
    return {"name": name, "problem": problem.as_dict(), "kernel": kernel, "config": config, **times}


def lent(problem, *entries):
    table = Table({"format": "tuner-table", "version": 1, "device": {}, "entries": list(entries)})
    match, _ = guess(table, problem, PAPER_GPU, None)
    assert match is None or problem.kernels(PAPER_GPU)[match.kernel].fits(match.config)
    return match and match.entry["name"]


def test_an_output_of_the_same_size_lends_across_filters():
    entries = entry("same filter", layer(56, 256, 256)), entry("same output", layer(14, 32, 256, taps=3))
    assert lent(layer(14, 256, 256), *entries) == "same output"


def test_an_illegal_config_is_adapted():
    split = entry("split", layer(14, 512, 64), STAGED=1, SPLIT=16, KB=128)
    assert not layer(14, 64, 64).kernels(PAPER_GPU)["direct"].fits(split["config"])
    assert lent(layer(14, 64, 64), split) == "split"


def test_a_far_entry_lends_only_where_it_beat_the_default_by_much():
    assert lent(layer(56, 64, 64), entry("far", layer(14, 64, 64))) is None
    assert lent(layer(56, 64, 64), entry("far", layer(14, 64, 64), gain=2)) == "far"


def test_nothing_less_accurate_or_of_another_design_lends():
    for other in (
        entry("math", layer(15, 64, 64, 5, math="tf32")),
        entry("limit", layer(15, 64, 64, 5, max_error=0.1)),
        entry("tile", layer(14, 64, 64, 3), kernel="winograd"),
        entry("depthwise", layer(14, 64, 64, 5, groups=64)),
        entry("layout", layer(14, 64, 64, 5, layout="nchw")),
    ):
        assert lent(layer(14, 64, 64, 5), other) is None, other["name"]
