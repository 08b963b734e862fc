"""ONNX's own operator cases: none is wrong, nine in ten pass, and the rest are refused by name."""

import random

import onnx

import tuner
from tests.inference.on_host import run_by_references, steps_of
from tests.inference.operator_cases import arrays_of, cases_of, modules, require_same


def count_passes(cases, folder, run):
    path = folder / "case.onnx"
    passes = 0
    for case in cases:
        onnx.save(case.model, path)
        feed, wanted = arrays_of(case)
        try:
            got = run(path, feed)
        except tuner.InputError as refusal:
            named = [node for node in case.model.graph.node if f"{node.op_type} (" in str(refusal)]
            assert named, f"{case.name}: {refusal}"
        else:
            require_same(case, got, wanted)
            passes += 1
    return passes


def sampled_cases(full):
    """Return every case, or else those of some operators. Making a module's cases is what takes the time."""
    chosen = modules() if full else random.Random(1).sample(sorted(modules()), 12)
    return [case for module in chosen for case in cases_of(module)]


def test_cases_by_references(tmp_path, full):
    cases = sampled_cases(full)
    passes = count_passes(cases, tmp_path, lambda path, feed: run_by_references(steps_of(path, feed), feed))
    assert passes >= 0.9 * len(cases) > 0


def test_cases_on_a_device(tmp_path, full, intel):
    cases = random.Random(0).sample(sampled_cases(full), 150 if full else 6)
    passes = count_passes(cases, tmp_path, lambda path, feed: tuner.Model(path, device="intel").run(None, feed))
    assert passes >= 0.9 * len(cases)
