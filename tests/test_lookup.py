"""The table reader: exact and nearest lookups, devices, and damaged tables."""

import dataclasses
import json
import shutil
import subprocess
import sys

import pytest

from tests.helpers import PAPER_GPU, ROOT, problem_of
from tuner.kernels import built_in_operations
from tuner.lookup import Match, Table, TableError, TableWarning, find_table

WINOGRAD = {"height": 9, "width": 9, "channels": 4, "filter": [1, 3], "tile": [1, 4], "pad": [0, 1]}


def entry(name, op="winograd_input", cache="warm", **fields):
    problem = problem_of({"op": op, **(WINOGRAD if op == "winograd_input" else {}), **fields}).as_dict()
    return {"problem": problem, "kernel": name, "config": {"VEC": 4}, "median_ns": 5, "cache": cache}


def document(*entries, **changes):
    return {"format": "tuner-table", "version": 1, "device": {}, "entries": list(entries), **changes}


@pytest.mark.parametrize(
    "spelling",
    [{}, {"layout": "NHWC", "dtype": "fp32"}, {"filter": "1x3", "tile": 4}, {"pad": (0, 1, 0, 1), "height": "9"}],
)
def test_spellings_and_defaults_match_exactly(spelling):
    match = Table(document(entry("other", batch=2), entry("ours"))).lookup("winograd_input", **WINOGRAD | spelling)
    assert (match.kernel, match.config, match.how) == ("ours", {"VEC": 4}, "exact")


@pytest.mark.parametrize("op", built_in_operations())
def test_the_readers_defaults_are_the_operations(op):
    example = built_in_operations()[op].examples[0]
    problem = problem_of({"op": op, **example})
    described = {"version": 3, "operations": {op: problem.description}}
    table = Table(document({**entry("ours"), "problem": problem.as_dict()}) | described)
    assert table.lookup(op, **example).kernel == "ours"


def test_a_match_prints_without_its_entry():
    match = Match("scale", {"WG": 32}, {"timings": list(range(1000))}, "range")
    assert str(match) == "Match(kernel='scale', config={'WG': 32}, entry={...}, how='range')"


def test_other_problems_have_no_match():
    table = Table(document(entry("ours")))
    assert table.lookup("winograd_input", **WINOGRAD, dtype="float16") is None
    assert table.lookup("gemm", m=1) is None


def test_a_misspelled_or_missing_field_is_an_error_not_a_miss():
    table = Table(document(entry("ours")))
    with pytest.raises(TableError, match="did you mean 'batch'"):
        table.lookup("winograd_input", **WINOGRAD, bacth=1)
    with pytest.raises(TableError, match="give channels, filter, tile, width too"):
        table.lookup("winograd_input", height=9)


def test_cache_modes_and_accuracy_limits_are_kept_apart():
    entries = entry("cold", cache="cold"), entry("tight", max_error=1e-5), entry("loose", max_error=0.1), entry("usual")

    def answer(*held, **question):
        match = Table(document(*held)).lookup("winograd_input", **WINOGRAD, **question)
        return match and match.kernel

    assert [answer(*entries), answer(*entries, cache="cold")] == ["usual", "cold"]
    assert [answer(*entries, max_error=limit) for limit in (1e-6, 1e-4, 0.1)] == [None, "tight", "loose"]
    assert [answer(entries[1]), answer(entries[2])] == ["tight", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "tuner-table", "ver', "damaged table"),
        ("[]", "not a table"),
        (json.dumps(document(version=4)), "upgrade opencl-tuner"),
        (json.dumps(document({"problem": {"op": "x"}})), '"kernel" of entry 1'),
        ("[" * 100_000, "damaged table"),
    ],
    ids=range(5),
)
def test_unreadable_tables_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(TableError, match=rf"t\.json: .*{message}"):
        Table.load(tmp_path / "t.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_works_alone_in_a_bare_python(tmp_path, encoding):
    shutil.copy(ROOT / "tuner" / "lookup.py", tmp_path)
    (tmp_path / "t.json").write_text(json.dumps(document(entry("ours"))), encoding=encoding)
    script = f"from lookup import Table; print(Table.load('t.json').lookup('winograd_input', **{WINOGRAD}).kernel)"
    assert subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path, text=True) == "ours\n"


def test_importing_the_reader_or_the_commands_loads_nothing_heavy():
    script = "import sys, tuner.lookup, tuner.cli; print({'numpy', 'pandas', 'optuna', 'pyopencl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


CONV = {"height": 56, "width": 56, "channels": 64, "out_channels": 64, "filter": 3, "pad": 1}


def conv(name, **fields):
    return entry(name, "conv2d", **{**CONV, **fields})


def nearest(*entries, **question):
    match = Table(document(*entries)).lookup("conv2d", **{**CONV, **question})
    assert match is None or match.how == "nearest"
    return match and match.kernel


def test_the_nearest_is_by_ratio_and_exact_never_borrows():
    small, large = conv("small", channels=16), conv("large", channels=128)
    assert [nearest(small, large, channels=count) for count in (40, 50)] == ["small", "large"]
    assert Table(document(small)).exact("conv2d", **CONV) is None
    assert nearest(small, channels=0) is None


@pytest.mark.parametrize(
    "other",
    [{"dtype": "half"}, {"layout": "nchw"}, {"filter": 5}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"pad": 0}],
)
def test_an_entry_whose_other_fields_differ_is_never_near(other):
    assert nearest(conv("same size", **other)) is None
    assert nearest(conv("same size", **other), conv("far", batch=64)) == "far"


def test_depthwise_layers_are_near_each_other():
    depthwise = conv("depthwise", groups=64)
    assert nearest(conv("plain"), depthwise, channels=96, out_channels=96, groups=96) == "depthwise"
    assert nearest(depthwise, channels=96, out_channels=192, groups=96) is None


def test_borrowing_keeps_cache_modes_and_accuracy_limits():
    cold, loose, warm = (
        conv("cold", batch=2, cache="cold"),
        conv("loose", batch=2, max_error=0.1),
        conv("warm", batch=8),
    )
    assert [nearest(cold, loose, warm), nearest(cold, loose, warm, cache="cold")] == ["warm", "cold"]
    assert [nearest(loose), nearest(warm, max_error=1e-6)] == [None, None]
    assert Table(document(cold, warm)).lookup("conv2d", **CONV, batch=2).how == "exact"


@pytest.mark.filterwarnings("error")
def test_a_folder_gives_the_devices_table_and_says_what_has_changed(tmp_path):
    for name in ("GPU", "GPU 2"):
        device = {"platform": "Paper", "name": name, "driver": "1"}
        entries = [{**entry(name), "driver": "1", "source_hash": "abc"}]
        (tmp_path / f"{name}.json").write_text(json.dumps(document(*entries, device=device)))
    assert find_table(tmp_path, PAPER_GPU, source_hashes={"abc"}).entries[0]["kernel"] == "GPU"
    assert find_table(tmp_path, "GPU 2").entries[0]["kernel"] == "GPU 2"
    assert find_table(tmp_path, "GPU 3") is None
    for changes, hashes, message in (
        ({"driver": "2"}, None, "timed on driver 1, and this is 2"),
        ({"name": "gpu(TM)"}, None, r"it is for GPU \(Paper\)"),
        ({}, {"new"}, "1 of 1 entries were tuned with another source"),
    ):
        with pytest.warns(TableWarning, match=message):
            table = find_table(tmp_path, dataclasses.replace(PAPER_GPU, **changes), source_hashes=hashes)
        assert table.lookup("winograd_input", **WINOGRAD).kernel == "GPU"
    (tmp_path / "other.json").write_text("[]")
    with pytest.warns(TableWarning, match="passed over .*other.json"):
        assert find_table(tmp_path, "GPU")
    with pytest.raises(TableError, match="no such folder"):
        find_table(tmp_path / "gone", "GPU")


def test_among_the_entries_that_are_allowed_distance_decides():
    near, far = conv("near", batch=3, max_error=1e-4), conv("far", batch=1024)
    assert [nearest(near, far), nearest(far, near)] == ["near", "near"]
