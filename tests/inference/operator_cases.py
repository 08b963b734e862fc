"""ONNX's own operator tests, for the operators and types that a model may have."""

import functools
import importlib
import pkgutil
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

from tuner.model.lowering.graphs import TENSOR_TYPES
from tuner.model.lowering.operators import OPERATORS

LISTED = {name for domain, name in OPERATORS if not domain} | {
    *("Conv", "ConvTranspose", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
    *("Constant", "ConstantOfShape", "Shape", "Size", "Range"),
}


def modules():
    """Return the modules of cases that are named after a listed operator. Importing one makes its cases."""
    names = {name.lower() for name in LISTED} | {"batchnorm", "instancenorm", "greaterequal", "lessequal", "rangeop"}
    found = (each.name for each in pkgutil.iter_modules(node_cases.__path__))
    return [name for name in found if name.replace("_", "") in names]


@functools.cache
def cases_of(module):
    before = len(node_cases._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        np.random.seed(0)
        importlib.import_module(f"{node_cases.__name__}.{module}")
    return list(filter(is_listed, node_cases._NodeTestCases[before:]))


def is_listed(case):
    graph = case.model.graph
    has_listed_types = all(value.type.tensor_type.elem_type in TENSOR_TYPES for value in (*graph.input, *graph.output))
    return has_listed_types and all(node.op_type in LISTED for node in graph.node)


def arrays_of(case):
    """Return a case's inputs by name, and its outputs."""
    inputs, outputs = (
        [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else np.asarray(each) for each in part]
        for part in case.data_sets[0]
    )
    return dict(zip((value.name for value in case.model.graph.input), inputs, strict=True)), outputs


def require_same(case, got, wanted):
    """Compare as ONNX does, with room for float32's rounding of the largest value, which some cases lack."""
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
        if theirs.dtype.kind == "f":
            rounding = 4 * float(np.finfo(theirs.dtype).eps) * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=case.atol + rounding, err_msg=case.name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=case.name)
