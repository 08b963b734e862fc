"""Whole convolutions: competing kernels, shared stages, scratch, and models."""

import json

import numpy as np
import onnx

import tuner
from tests.helpers import cli, query, table_path
from tests.onnx_helpers import model_of
from tuner.lookup import Table
from tuner.search.allocation import TrialAllocator
from tuner.support.units import format_ns

CONV = {"op": "conv2d", "height": 12, "width": 12, "channels": 16, "out_channels": 16, "filter": [1, 3], "pad": [0, 1]}


def test_every_algorithm_and_tile_is_measured_and_an_accuracy_limit_rules_some_out(tmp_path):
    (result,) = tuner.tune([{**CONV, "filter": 3, "pad": 1, "max_error": 4e-6}], trials=5, dir=tmp_path)
    trials = result.trials.fillna({"TILE": 0})
    assert list(zip(trials.kernel, trials.TILE, trials.status, strict=True)) == [
        ("direct", 0, "ok"),
        ("winograd", 4, "wrong"),
        ("winograd", 2, "ok"),
        ("winograd", 6, "wrong"),
        ("im2col", 0, "ok"),
    ]
    entry = result.table.entries[0]
    assert entry["prepare_ns"] > 0
    assert entry["prepared_bytes"] > 0
    assert (entry["scratch_bytes"] > 0) is ("stages_ns" in entry) is (entry["kernel"] != "direct")


def test_a_cap_on_scratch_keeps_out_what_needs_more(tmp_path):
    # F(4,3) needs 27 KiB, F(6,3) 24 KiB, F(2,3) 36 KiB and im2col 27 KiB.
    (result,) = tuner.tune([CONV], trials=4, max_scratch="25KiB", dir=tmp_path)
    assert set(result.trials.kernel) == {"direct", "winograd"}
    assert set(result.trials.TILE.dropna()) == {6}
    (result,) = tuner.tune([CONV], trials=1, max_scratch=0, dir=tmp_path)
    assert (result.best.kernel, result.table.entries[0]["scratch_bytes"]) == ("direct", 0)


def test_a_stage_measured_for_one_problem_serves_another(tmp_path, monkeypatch):
    project = tmp_path / "two.py"
    project.write_text("""
import dataclasses
from tuner.kernels import built_in_operations
_conv = built_in_operations()["conv2d"]
ONLY = dataclasses.replace(_conv, name="only", kernels=[k for k in _conv.kernels if k.name == "im2col"])
del _conv
""")
    first, second = ({**CONV, "op": "only", "out_channels": count} for count in (16, 8))
    tuner.tune([first], kernels=[project], trials=8, dir=tmp_path)
    measured = query(
        tmp_path, "SELECT config FROM stage_times WHERE config LIKE '%LOCAL_K%' GROUP BY 1 ORDER BY min(rowid)"
    )
    assert len(measured) > 1
    # Make one that is not the default the clear best.
    favourite = json.loads(measured[-1][0])
    query(tmp_path, f"UPDATE stage_times SET time_ns = 1 WHERE config = '{json.dumps(favourite)}'")

    shared, share = [], TrialAllocator.share
    monkeypatch.setattr(TrialAllocator, "share", lambda self, *stage: shared.append(stage[1]) or share(self, *stage))
    (result,) = tuner.tune([second], kernels=[project], trials=2, dir=tmp_path)
    assert shared == ["im2col"] * len(measured)
    assert any(
        all(row[f"im2col.{name}"] == value for name, value in favourite.items()) for _, row in result.trials.iterrows()
    )


def test_a_model_from_the_command_line(tmp_path):
    node = onnx.helper.make_node
    nodes = [
        node("Conv", ["x", "w"], ["a"], name="first", pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("Conv", ["b", "w"], ["c"], name="<second>", auto_pad="SAME_UPPER"),
        node("MatMul", ["c", "m"], ["y"], name="last"),
    ]
    weights = {"w": np.ones((4, 4, 3, 3), np.float32), "m": np.ones((6, 5), np.float32)}
    onnx.save(model_of(nodes, {"x": ["N", 4, 6, 6]}, weights), tmp_path / "net.onnx")
    flags = ["--dim", "batch=2", "--layout", "NHWC", "--trials", 1, "--time", "10m"]
    shown = cli("run", "net.onnx", *flags, cwd=tmp_path).stdout
    conv, gemm = Table.load(table_path(tmp_path)).entries
    assert (conv["nodes"], gemm["nodes"]) == (["first", "<second>"], ["last"])
    assert (conv["problem"]["batch"], conv["problem"]["layout"]) == (2, "nhwc")
    total = f"net: 3 layers take {format_ns(2 * conv['default_ns'] + gemm['default_ns'])} by default"
    page = (tmp_path / "reports" / "index.html").read_text()
    assert all(total in text and "Left out of net: 1 Relu" in text for text in (shown, page))
    assert all("only measured" in text for text in (shown, page))
    assert json.loads((tmp_path / "reports" / "models.json").read_text())[0]["only_measured"] == 3
    assert "&lt;second&gt;" in page
    assert query(tmp_path, "SELECT count(*) FROM trials WHERE phase = 'search'") == [(2,)]
    assert "are for an .onnx model" in cli("run", "demo", "--layout", "nchw", cwd=tmp_path, status=2).stderr
