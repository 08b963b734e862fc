"""The operators that the importer reads or fuses, and the attributes of theirs that it understands.

Any other attribute may change what a node computes, so a node that has one is neither tuned nor fused.
"""

import functools
from collections.abc import Mapping
from typing import Any

import onnx

from tuner.model.reading.loading import domain_of

RUNTIME_DOMAIN = "com.microsoft"

_WINDOW = "auto_pad dilations group kernel_shape pads strides"
# `consumed_inputs`, of opset 1, is a hint about memory. Up to opset 6, `broadcast` permits what is now always
# permitted, while arithmetic's `axis` aligns the operands in another way, and so is not listed.
_STANDARD = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _WINDOW),
    "ConvTranspose": f"{_WINDOW} output_padding output_shape",
    "Gemm": "alpha beta broadcast transA transB",
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), ""),
    "DequantizeLinear": "axis block_size output_dtype",
    "QuantizeLinear": "axis block_size output_dtype precision saturate",
    "Cast": "round_mode saturate to",  # The first two are for 8-bit floats alone.
    "BatchNormalization": "consumed_inputs epsilon is_test momentum spatial training_mode",
    "Dropout": "consumed_inputs is_test ratio seed",
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), "broadcast consumed_inputs"),
    **dict.fromkeys(("Sum", "Max", "Min", "Neg", "Abs", "Exp", "Relu", "PRelu", "Sigmoid", "Tanh"), "consumed_inputs"),
    **dict.fromkeys(("Identity", "Erf", "HardSwish", "Softsign"), ""),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "Swish"), "alpha consumed_inputs"),
    "HardSigmoid": "alpha beta consumed_inputs",
    "Selu": "alpha gamma consumed_inputs",
    "Clip": "max min consumed_inputs",
    "Gelu": "approximate",
}
_RUNTIME = {
    "FusedConv": f"{_WINDOW} activation activation_params",
    "FusedGemm": "alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
    "FusedMatMul": "alpha transA transB transBatchA transBatchB",
    "TransposeMatMul": "alpha transA transB",
    "QLinearConv": f"{_WINDOW} channels_last",
    # accuracy_level only permits coarser arithmetic.
    "MatMulNBits": "K N bits block_size accuracy_level",
    "QGemm": "alpha transA transB",
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), "axis"),
    **dict.fromkeys(("Gelu", "FastGelu"), ""),
    "QuickGelu": "alpha",
}
_UNDERSTOOD = {"": _STANDARD, RUNTIME_DOMAIN: _RUNTIME}

# Every other attribute is one integer.
_NAMES_BY_TYPE = {
    onnx.AttributeProto.FLOAT: "alpha beta gamma epsilon momentum ratio min max"
    " activation_alpha activation_beta activation_gamma",
    onnx.AttributeProto.FLOATS: "activation_params",
    onnx.AttributeProto.INTS: "consumed_inputs dilations kernel_shape output_padding output_shape pads strides",
    onnx.AttributeProto.STRING: "activation approximate auto_pad round_mode",
}
_TYPES = {name: kind for kind, names in _NAMES_BY_TYPE.items() for name in names.split()}
_WORDS = {"auto_pad": (b"", b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"), "approximate": (b"none", b"tanh")}


def attributes_of(node: Any) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def default_attributes(node: Any, opsets: Mapping[str, int]) -> dict[str, Any]:
    """Return the values that a standard operator's attributes have, in a model's opset, where a node gives none."""
    schema = schema_of(node, opsets)
    defaults = {name: each.default_value for name, each in schema.attributes.items()} if schema else {}
    return {name: onnx.helper.get_attribute_value(value) for name, value in defaults.items() if value.type}


def why_not_understood(node: Any, opsets: Mapping[str, int]) -> str | None:
    """Return what the importer does not understand about a node, or None where it understands all of it."""
    domain = domain_of(node)
    listed = _UNDERSTOOD.get(domain, {}).get(node.op_type)
    if listed is None:
        return f"the {node.op_type} of {domain or 'ai.onnx'} is not understood; tune the model as it was exported"

    names = set(listed.split())
    if not domain:
        if (schema := schema_of(node, opsets)) is None:
            return f"the model's opset has no {node.op_type}"
        if len(node.input) > schema.max_input:
            return f"it has more inputs than a {node.op_type} takes"
        names &= set(schema.attributes)

    for attribute in node.attribute:
        if attribute.name not in names:
            return f"its attribute {attribute.name} is not understood"
        is_known_word = attribute.name not in _WORDS or attribute.s in _WORDS[attribute.name]
        has_its_type = attribute.type == _TYPES.get(attribute.name, onnx.AttributeProto.INT)
        if not is_known_word or not has_its_type or attribute.ref_attr_name:
            return f"the value of its attribute {attribute.name} is not understood"
    return None


def schema_of(node: Any, opsets: Mapping[str, int]) -> Any:
    """Return ONNX's definition of a node's operator in a model's opset, or None where it has none."""
    return None if domain_of(node) else _schema(node.op_type, opsets.get("", 0))


@functools.lru_cache(maxsize=512)
def _schema(op_type: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
