"""A plan's precise twin: the same code with its rounding taken out, which shows how much of an error is rounding.

Floats become doubles, and approximate functions exact ones. A normalized output image becomes one of floats.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from tuner.checking.code_traits import APPROXIMATE_FUNCTION, APPROXIMATE_OPTION, definitions_of
from tuner.checking.compiled_code import compiled_tokens
from tuner.checking.viewed_parts import PartType, has_other_types, parts_of
from tuner.core import Array, Arrays, Buffer, Launch, Plan
from tuner.core.image import ImageSampler
from tuner.core.plan import Argument, BufferView, LocalMemory, macro_text
from tuner.core.views import Region, regions_by_buffer, views_in

# A twin's build log has this on a device that has no doubles.
NO_DOUBLES = "device_has_no_doubles"
_HEAD = f"""#ifndef cl_khr_fp64
#error {NO_DOUBLES}
#endif
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define precise_divide(a, b) ((a) * 1.0 / (b))
#define precise_recip(a) (1.0 / (a))
#define precise_as_int(a) (sizeof(a) == 8 ? as_int((float)(a)) : (int)(a))
#define precise_as_uint(a) (sizeof(a) == 8 ? as_uint((float)(a)) : (uint)(a))
"""
# Code with these depends on the bits of a float.
_READS_BITS = re.compile(r"as_float\d*|union|atom(ic)?_(cmp)?xchg|atomic_float|(__)?asm(__)?")
_FLOAT_TYPE = re.compile(r"\b(convert_)?float(?=(2|3|4|8|16)?(\b|_rt))")
_FLOAT_LITERAL = re.compile(
    r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+|0[xX][\w.]+[pP][+-]?\d+)[fF]\b"
)
_FLOAT_MATH_CONSTANT = re.compile(r"\b(M_(?:E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2))_F\b")
# A limit keeps its value, but becomes a double. Its name stays as it is after #define, #undef and #ifdef.
_FLOAT_LIMIT = re.compile(r"(?<!define )(?<!def )\b(FLT_(MAX|MIN|EPSILON)|MAXFLOAT|HUGE_VALF|INFINITY|NAN)\b")


def precise_twin(plan: Plan, inputs: Arrays) -> tuple[Plan, Arrays] | None:
    """Return the twin with its inputs, or None for a plan that has none."""
    seen = [*plan.buffers, *(view.seen for view in views_in(plan))]
    regions = regions_by_buffer(plan)
    mixed = {b.name: regions[b.name] for b in plan.buffers if has_other_types(regions.get(b.name, ()), b.dtype)}
    if any(buffer.image for buffer in seen):
        return None if mixed else _with_unrounded_images(plan, inputs)
    if not all(_has_one_type(region) for own in mixed.values() for region in own):
        return None  # The same bytes cannot be widened for one view, and stay for another.
    if any(buffer.dtype == "float16" or _has_structs(buffer) for buffer in seen):
        return None
    if not all(map(_can_be_widened, plan.launches)):
        return None

    launches = [_widened_launch(launch, mixed) for launch in plan.launches]
    # A name that ## puts together is not in the text, so it was not replaced.
    if any(APPROXIMATE_FUNCTION.fullmatch(token) for launch in launches for token in _tokens(launch)):
        return None

    buffers = [_widened_buffer(buffer, buffer.name in mixed) for buffer in plan.buffers]
    wide = {
        name: values.astype(np.float64) if values.dtype == np.float32 else values for name, values in inputs.items()
    }
    for buffer in plan.buffers:
        if buffer.name in mixed and buffer.name in inputs:
            wide[buffer.name] = _widened_parts(inputs[buffer.name], buffer, mixed[buffer.name])
    return Plan(buffers, launches), wide


def _has_one_type(region: Region) -> bool:
    return len({PartType.of(view.seen) for view in region.views}) == 1


def _widened_buffer(buffer: Buffer, is_mixed: bool) -> Buffer:
    """Return a buffer's twin. One that is seen as other types becomes bytes, with twice the room for each part."""
    if is_mixed:
        return Buffer(buffer.name, buffer.role, [2 * buffer.nbytes], "uint8")
    return dataclasses.replace(buffer, dtype="float64") if buffer.dtype == "float32" else buffer


def _widened_parts(values: Array, buffer: Buffer, regions: Sequence[Region]) -> Array:
    doubled = np.zeros(2 * buffer.nbytes, np.uint8)
    with np.errstate(invalid="ignore"):  # What no view covers may hold signalling NaNs.
        for part in parts_of(buffer, regions, has_tolerance=True):
            part.in_twin(doubled)[...] = part.of(values, buffer)
    return doubled


def _widened_view(view: BufferView, mixed: Mapping[str, Sequence[Region]]) -> BufferView:
    if view.seen.dtype == "float32":
        return _retyped_view(view, "float64")
    for region in mixed.get(view.buffer, ()):
        if view in region.views:  # Its region starts twice as far in, and is as long as it was.
            return dataclasses.replace(view, offset_bytes=region.start + view.offset_bytes)
    return view


def _with_unrounded_images(plan: Plan, inputs: Arrays) -> tuple[Plan, Arrays] | None:
    """Return the twin whose normalized output images hold floats.

    There is none under a linear filter, which has a rounding of its own of up to half a step.
    """
    for launch in plan.launches:
        samplers = [each for each in launch.args if isinstance(each, ImageSampler)]
        if "CLK_FILTER_LINEAR" in _tokens(launch) or any(each.filter == "linear" for each in samplers):
            return None

    normalized = {buffer.name for buffer in plan.buffers if buffer.normalized}
    for name, regions in regions_by_buffer(plan).items():
        if all(view.seen.normalized for region in regions for view in region.views):
            normalized.add(name)
    rounded = {buffer.name for buffer in plan.buffers if buffer.name in normalized and buffer.role == "output"}
    if not rounded:
        return None

    def unrounded(argument: Argument) -> Argument:
        is_rounded = isinstance(argument, BufferView) and argument.buffer in rounded
        return _retyped_view(cast(BufferView, argument), "float32") if is_rounded else argument

    buffers = [
        dataclasses.replace(b, dtype="float32", normalized=False) if b.name in rounded else b for b in plan.buffers
    ]
    launches = [dataclasses.replace(launch, args=list(map(unrounded, launch.args))) for launch in plan.launches]
    return Plan(buffers, launches), inputs


def _retyped_view(view: BufferView, dtype: str) -> BufferView:
    """Return the view of the same elements, in a buffer whose elements have become another type."""
    first = view.offset_bytes // np.dtype(view.seen.dtype).itemsize
    seen = dataclasses.replace(view.seen, dtype=dtype, normalized=False)
    return BufferView(view.buffer, first * np.dtype(dtype).itemsize, seen)


def _tokens(launch: Launch) -> Sequence[str]:
    return compiled_tokens(definitions_of(launch), launch.source, launch.entry)


def _has_structs(buffer: Buffer) -> bool:
    return buffer._struct_bytes > 0


def _member_types(argument: Argument) -> set[str]:
    """Return the types of a vector's or a struct's members, or none for another argument."""
    fields = argument.dtype.fields if isinstance(argument, np.generic | np.ndarray) else None
    return {field[0].name for field in (fields or {}).values()}


def _can_be_widened(launch: Launch) -> bool:
    # The layout of a struct that mixes types would change in a way that its bytes cannot follow.
    is_mixed = any(len(_member_types(each)) > 1 for each in launch.args)
    return not is_mixed and not any(map(_READS_BITS.fullmatch, _tokens(launch)))


def _widened_launch(launch: Launch, mixed: Mapping[str, Sequence[Region]]) -> Launch:
    options = [APPROXIMATE_OPTION.sub("", each).replace("-cl-single-precision-constant", "") for each in launch.options]
    return dataclasses.replace(
        launch,
        source=_HEAD + _widened_text(launch.source),
        args=[_widened_argument(each, mixed) for each in launch.args],
        defines={name: _widened_text(macro_text(value)) for name, value in launch.defines.items()},
        options=[_widened_text(each) for each in options if each.strip()],
        local_bytes=2 * launch.local_bytes,
    )


def _widened_text(text: str) -> str:
    def exact_function(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return f"precise_{name}" if name in ("divide", "recip") else name

    text = APPROXIMATE_FUNCTION.sub(exact_function, text)
    if "as_float" in text:  # This config runs no such code, but it must still build.
        text = re.sub(r"\bas_u?int\b", r"precise_\g<0>", text)

    text = _FLOAT_TYPE.sub(r"\1double", text)
    text = _FLOAT_LITERAL.sub(r"\1", text)
    text = _FLOAT_MATH_CONSTANT.sub(r"\1", text)
    return _FLOAT_LIMIT.sub(r"((double)\1)", text)


def _widened_argument(argument: Argument, mixed: Mapping[str, Sequence[Region]]) -> Argument:
    if isinstance(argument, LocalMemory):
        return LocalMemory(2 * argument.nbytes)
    if isinstance(argument, BufferView):
        return _widened_view(argument, mixed)
    if not isinstance(argument, np.generic | np.ndarray):
        return argument
    if _member_types(argument) == {"float32"}:
        return np.asarray(argument).astype([(name, np.float64) for name in argument.dtype.names or ()])
    return argument.astype(np.float64) if argument.dtype == np.float32 else argument
