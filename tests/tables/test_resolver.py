"""Tables describe their operations, and what the resolver and an export take from them is legal."""

import ast
import dataclasses
import json
import shutil

import numpy as np
import pytest

import tuner
from tests.helpers import FIXTURES, PAPER_GPU, ROOT, cli, problem_of, table_path
from tuner.core import first_default
from tuner.core.identity import source_hash
from tuner.core.problem import BoundProblem
from tuner.kernels import built_in_operations
from tuner.lookup import Table, TableError, infer_description
from tuner.resolving import resolve
from tuner.store.tables import write_table
from tuner.tuning.stored.export_plans import gather_entries

OPERATIONS_OF_VERSION_2 = (
    *("gemm", "qgemm", "conv2d", "qconv2d", "conv_transpose2d", "col2im", "im2col"),
    *("winograd_input", "winograd_filter", "winograd_output"),
)
GEMM = problem_of({"op": "gemm", "m": 256, "n": 256, "k": 64})


def table_with(folder, problem=GEMM, device=PAPER_GPU, config=None, **changes):
    kernels = problem.kernels(device)
    candidate = first_default(kernels.values(), config)
    entry = {"problem": problem.as_dict(), "kernel": candidate.kernel, "config": candidate.config, "median_ns": 900}
    entry["source_hash"] = source_hash(kernels[candidate.kernel].plan(candidate.config))
    write_table(folder / "table.json", device, [entry | changes])
    return Table.load(folder / "table.json")


@pytest.mark.parametrize("op", OPERATIONS_OF_VERSION_2)
def test_the_migration_describes_an_operation_as_it_does_itself(op):
    for example in built_in_operations()[op].examples:
        problem = problem_of({"op": op, **example})
        assert infer_description({"problem": problem.as_dict()}) == problem.description


def test_the_reader_names_no_operation():
    text = (ROOT / "tuner" / "lookup.py").read_text()
    constants = {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)}
    assert constants.isdisjoint(built_in_operations())

    # A name such as "reduce" is also an ordinary word, which a function or a comment may use in its own sense.
    ordinary_words = {"elementwise", "gather", "normalize", "reduce", "resize"}
    assert [op for op in built_in_operations().keys() - ordinary_words if op in text] == []


def test_a_lookup_follows_the_tables_own_description():
    fields = {"rows": {"size": True}, "heads": {"default": 8}, "kind": {"spelling": "word", "default": "plain"}}
    entry = {"problem": {"op": "new", "rows": 64}, "kernel": "k", "config": {"A": 1}, "median_ns": 1}
    described = {"operations": {"new": {"built_in": True, "fields": fields}}}
    table = Table({"format": "tuner-table", "version": 3, "device": {}, **described, "entries": [entry]})
    assert table.lookup("new", rows=64, heads=8, kind="PLAIN").how == "exact"
    assert table.lookup("new", rows=100).how == "nearest"
    assert table.lookup("new", rows=64, heads=4) is None


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("operations", {"gemm": {"fields": {"m": 7}}}),
        ("operations", {"gemm": {"fields": {"m": {"limits": {"a": "b"}}}}}),
        ("operations", {"gemm": {"fields": {"rows": {}}}}),
        ("models", [{"path": "m.onnx"}]),
        ("names", [{"model": 3, "nodes": [], "fused": {}}]),
        ("nodes", [["a"]]),
    ],
    ids=range(6),
)
def test_a_damaged_description_or_name_is_named(tmp_path, part, damage):
    table_with(tmp_path)
    document = json.loads((tmp_path / "table.json").read_text())
    (document if part in document else document["entries"][0])[part] = damage
    with pytest.raises(TableError, match="damaged table"):
        Table(document)


def test_an_entry_is_exact_only_for_its_own_problem_source_and_device(tmp_path):
    assert resolve(table_with(tmp_path), PAPER_GPU, GEMM).how == "exact"
    assert resolve(table_with(tmp_path, source_hash="old"), PAPER_GPU, GEMM).how == "borrowed"
    assert resolve(table_with(tmp_path), dataclasses.replace(PAPER_GPU, name="Other"), GEMM).how == "borrowed"
    assert resolve(table_with(tmp_path), PAPER_GPU, problem_of({**GEMM.as_dict(), "m": 200})).how == "borrowed"
    assert resolve(table_with(tmp_path), PAPER_GPU, problem_of({**GEMM.as_dict(), "dtype": "f16"})).how == "default"


def test_the_default_fills_in_a_parameter_that_an_entry_lacks(tmp_path):
    (whole,) = table_with(tmp_path).entries
    lacking = {name: value for name, value in whole["config"].items() if name != "MR"}
    assert (
        whole["config"]["MR"] != GEMM.kernels(PAPER_GPU)[whole["kernel"]].routes[0].stages[""].space.parameters["MR"][0]
    )
    write_table(tmp_path / "table.json", PAPER_GPU, [{**whole, "config": lacking}])
    candidate, how, *_ = resolve(Table.load(tmp_path / "table.json"), PAPER_GPU, GEMM)
    assert (candidate.config, how) == (whole["config"], "borrowed")
    assert BoundProblem(GEMM, PAPER_GPU).candidate_of(whole["kernel"], lacking) == candidate


def test_another_devices_config_is_made_legal(tmp_path):
    small = dataclasses.replace(PAPER_GPU, name="Small", max_work_group_size=16)
    table = table_with(tmp_path)
    (entry,) = table.entries
    assert not GEMM.kernels(small)[entry["kernel"]].fits(entry["config"])
    candidate, how, *_ = resolve(table, small, GEMM)
    assert how == "borrowed"
    assert GEMM.kernels(small)[candidate.kernel].fits(candidate.config)


def test_a_nearest_config_of_any_operation_is_made_legal(tmp_path):
    sizes = {"op": "col2im", "height": 32, "width": 32}
    table = table_with(tmp_path, problem_of({**sizes, "channels": 64}), config={"VEC_C": 8})
    narrow, (entry,) = problem_of({**sizes, "channels": 2}), table.entries
    assert not narrow.kernels(PAPER_GPU)[entry["kernel"]].fits(entry["config"])
    candidate, how, *_ = resolve(table, PAPER_GPU, narrow)
    assert how == "borrowed"
    assert narrow.kernels(PAPER_GPU)[candidate.kernel].fits(candidate.config)


@pytest.mark.parametrize("changes", [{}, {"kernel": "gone"}, {"config": {"GONE": 1}}], ids=range(3))
@pytest.mark.parametrize("has_limits", [True, False])
def test_a_built_in_entry_of_another_source_is_exported_without_its_time(tmp_path, changes, has_limits):
    table_with(tmp_path)
    (measured,) = gather_entries([tmp_path / "table.json"], tmp_path, [], pytest.fail)
    assert (measured.is_measured, measured.entry["median_ns"]) == (True, 900)

    document = json.loads((tmp_path / "table.json").read_text())
    document["entries"][0] |= {"source_hash": "old", **changes}
    if not has_limits:
        del document["device"]["limits"]
    (tmp_path / "table.json").write_text(json.dumps(document))
    notes = []
    (borrowed,) = gather_entries([tmp_path / "table.json"], tmp_path, [], notes.append)
    assert (borrowed.is_measured, borrowed.entry["median_ns"]) == (False, 0)
    assert GEMM.kernels(PAPER_GPU)[borrowed.entry["kernel"]].fits(borrowed.entry["config"])
    assert "tuner verify" in notes[0]


def test_an_edited_kernel_stops_an_export_until_it_is_verified(tmp_path):
    for name in ("scale.cl", "scale.json"):
        shutil.copy(FIXTURES / "resume" / name, tmp_path)
    cli("run", "scale.json", "--no-sanitize", cwd=tmp_path)
    cli("export", "c", "-o", "before", cwd=tmp_path)

    (tmp_path / "scale.cl").write_text((tmp_path / "scale.cl").read_text() + "\nconstant int edited = 1;\n")
    refusal = cli("export", "c", "-o", "after", cwd=tmp_path, status=2).stderr
    table = table_path(tmp_path).relative_to(tmp_path)
    assert f"tuner verify {table} -o {table}" in " ".join(refusal.split())
    assert not (tmp_path / "after").exists()

    cli("verify", table, "-o", table, cwd=tmp_path)
    cli("export", "c", "-o", "after", cwd=tmp_path)
    assert "edited" in (tmp_path / "after" / "tuned_tables.h").read_text()


def test_verify_takes_a_devices_table_from_a_folder(tmp_path, intel, pocl):
    source = "kernel void one(global float *y) { y[get_global_id(0)] = 1; }"
    ones = np.ones(8, np.float32)
    where = {"device": str(pocl), "dir": tmp_path}
    tuner.tune_kernel(source, "one", [tuner.Out(ones)], space={}, expected=[ones], global_size=8, **where)
    tables = tmp_path / "results" / "tables"

    shown = cli("verify", tables).stdout
    assert str(pocl) in shown and " ok " in shown
    assert f"has no table for {intel}" in cli("verify", tables, "--device", intel, status=2).stderr
