"""Products under a table's range of m: after the first size, no other builds a program or prepares the weights."""

import dataclasses

import numpy as np
import pyopencl.array
import pytest

from tests.helpers import make_case, problem_of
from tests.made_up_ranges import product_entry
from tuner import InputError, ops
from tuner.core import PREPARE
from tuner.runtime.in_process.executable import Executable
from tuner.runtime.in_process.program_supply import ProgramSupply
from tuner.runtime.in_process.queues import device_of
from tuner.store.tables import table_of

GEMM = {"op": "gemm", "n": 19, "k": 21, "bias": True, "residual": True}
# Its rows are no whole words, so each call rewrites them in scratch, which must grow.
QGEMM = {"op": "qgemm", "n": 19, "k": 21}
INT4 = {"op": "int4_gemm", "n": 19, "k": 64}
FORMS = {
    "gemm": (GEMM, {(1, 4): ("thin", {"MR": 2}), (5, 90): ("blocked", {"MR": 4})}),
    "qgemm": (QGEMM, {(1, 4): ("blocked", {"MR": 1}), (5, 90): ("blocked", {"MR": 4})}),
    "int4_gemm": (INT4, {(1, 4): ("thin", {"MR": 1}), (5, 90): ("blocked", {"MR": 4})}),
}


class Product:
    """One set of weights, with inputs and right answers for any rows."""

    def __init__(self, values, winners, more_entries=()):
        self.device = device_of(ops.get_queue("intel"))
        self.problem = problem_of(values | {"m": 90})
        self.inputs = make_case(self.problem, seed=2).inputs
        self.table = table_of([product_entry(values, self.device, winners), *more_entries], self.device)

    def rows(self, m):
        return {name: self.inputs[name][..., :m, :].copy() for name in ("a", "residual") if name in self.inputs}

    def call(self, m, run=lambda operation, *args, **keywords: operation(*args, **keywords)):
        given = self.inputs | self.rows(m)
        return run(getattr(ops, self.problem.operation.name), given.pop("a"), **given, table=self.table, device="intel")

    def require_right(self, c, m):
        fields = dataclasses.replace(self.problem.fields, m=m)
        wanted = self.problem.operation.reference(fields, self.inputs | self.rows(m))["c"]
        assert c.shape == wanted.shape
        np.testing.assert_allclose(c, wanted, atol=1 if c.dtype.kind == "i" else 1e-4)


def forbid_builds(monkeypatch):
    monkeypatch.setattr(ProgramSupply, "_load", lambda *_: pytest.fail("a program was not in memory"))


@pytest.fixture
def launched(monkeypatch):
    launches, enqueue = [], Executable._enqueue

    def record(executable, built):
        launches.append(built.launch)
        enqueue(executable, built)

    monkeypatch.setattr(Executable, "_enqueue", record)
    return launches


@pytest.mark.parametrize("op", FORMS)
def test_a_call_in_another_piece_builds_nothing(intel, op, launched, monkeypatch):
    product = Product(*FORMS[op])
    product.require_right(product.call(7), 7)
    forbid_builds(monkeypatch)
    for m in (1, 90, 4, 5):
        product.require_right(product.call(m), m)
        assert launched[-1].defines["MR"] == FORMS[op][1][(1, 4) if m <= 4 else (5, 90)][1]["MR"]


@pytest.mark.parametrize("op", FORMS)
def test_a_prepared_product_takes_any_rows_with_one_copy_of_its_weights(intel, op, launched, monkeypatch):
    product = Product(*FORMS[op])
    layer = product.call(7, ops.prepare)
    preparations = [launch.entry for launch in launched if launch.stage == PREPARE]
    assert len(preparations) == len(set(preparations)) == {"gemm": 0, "qgemm": 2, "int4_gemm": 1}[op]

    forbid_builds(monkeypatch)
    launched.clear()
    for m in (7, 1, 90, 4, 5, 5, 33):
        a, *residual = product.rows(m).values()
        product.require_right(layer(a, residual=residual[0] if residual else None), m)
    assert all(launch.stage != PREPARE for launch in launched)


def test_a_batch_that_shares_its_weights_counts_as_more_rows(intel, launched):
    product = Product(*FORMS["qgemm"])
    whole = product.call(90).reshape(2, 45, -1)
    product.inputs = {**product.inputs, "a": product.inputs["a"].reshape(2, 45, -1)}
    layer = product.call(7, ops.prepare)
    for m, tile_rows in ((2, 1), (3, 4), (45, 4)):
        np.testing.assert_allclose(layer(product.rows(m)["a"]), whole[:, :m], atol=1)
        assert launched[-1].defines["MR"] == tile_rows


def test_a_prepared_product_refuses_rows_that_no_piece_serves(intel):
    product = Product(INT4, {(1, 4): FORMS["int4_gemm"][1][1, 4], (20, 90): FORMS["int4_gemm"][1][5, 90]})
    layer = product.call(2, ops.prepare)
    for m in (0, 10, 91):
        with pytest.raises(InputError, match=rf"no config for {m} rows?, but only for 1..4, 20..90"):
            layer(np.ones((m, 64), np.float32))
    with pytest.raises(InputError, match=r"a must be float32 of shape \(3, 64\)"):
        layer(np.ones((3, 32), np.float32))

    a = pyopencl.array.to_device(ops.get_queue("intel"), product.rows(21)["a"])
    out = pyopencl.array.empty(a.queue, (21, 19), np.float32)
    product.require_right(layer(a, out=out).get(), 21)


def test_an_exact_entry_serves_its_own_size_within_a_range(intel, launched):
    values, winners = FORMS["int4_gemm"]
    problem = problem_of(values | {"m": 7})
    (piece,) = product_entry(values, device_of(ops.get_queue("intel")), {(7, 7): ("thin", {"MR": 1})})["pieces"]
    exact = {"problem": problem.as_dict(), "operation": problem.description, "median_ns": 400}
    product = Product(values, winners, [exact | {"kernel": "thin", "config": piece["config"]}])

    layer = product.call(7, ops.prepare)
    for m, tile_rows in ((7, 1), (8, 4), (7, 1)):
        product.require_right(layer(product.rows(m)["a"]), m)
        assert launched[-1].defines["MR"] == tile_rows
