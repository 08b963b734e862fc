"""Everything that enters a trial's key or a source hash, by name.

Stored trials are found again by these hashes, so each name and order here is part of the stored format. Something new
may enter only where it is not at its default, which leaves the keys of earlier releases as they were.
"""

import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core.device import Device
from tuner.core.image import ImageSampler
from tuner.core.kernel import Candidate
from tuner.core.operation import Tolerance
from tuner.core.plan import ELEMENT_TYPES, Argument, Buffer, BufferView, Launch, LocalMemory, Plan, macro_text
from tuner.lookup import DEFAULT_MAX_ERROR
from tuner.support.fingerprint import fingerprint

TOLERANCE_FIELDS = ("max_error", "floor", "rtol", "atol")
_PLAIN_LAUNCH_FIELDS = ("entry", "global_size", "local_size", "options", "local_bytes", "stage")
# This joins the key of a user's trial where the default limit is fitted to the data, and so is not the usual one.
FITTED_LIMIT = "fitted limit 1"
# This joins it under recorded=True, where leftovers in the data and the program's own faults are judged apart.
RECORDED = "recorded 1"
_DEFAULT_LIMITS = ("float16", "float32", "float64")
_BUILD_VARIABLES = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")


def trial_key(
    conditions: Sequence[str],
    problem: Mapping[str, Any],
    tolerance: Tolerance,
    candidate: Candidate,
    plan: Plan,
    data: Sequence[Any],
) -> str:
    """Hash all that a verdict and a time depend on. `data` identifies a user's inputs, expected values and check.

    The space's value lists stay out, so that widening a space keeps what was measured.
    """
    limits = tolerance_to_json(tolerance), {dtype: DEFAULT_MAX_ERROR[dtype] for dtype in _DEFAULT_LIMITS}
    return digest([[conditions, problem, *limits], candidate.kernel, dict(candidate.config), plan_to_json(plan), *data])


def timing_conditions(device: Device, cache: str, timer: str = "events") -> list[str]:
    """Return what a time depends on, beside the plan.

    The device is as its driver reports it. The store keeps apart the models and releases that report alike.
    """
    flags = [os.environ.get(name, "") for name in _BUILD_VARIABLES]
    reported = device.reported_name or device.name, device.reported_driver or device.driver
    return [device.platform, *reported, cache, *flags, *([] if timer == "events" else [timer])]


def stage_conditions(device: Device, cache: str, timer: str = "events") -> list[str]:
    """Return what a stage's time depends on. It is found by its key alone, so the model and the release enter too."""
    own = [device.name, device.driver] if device.reported_name or device.reported_driver else []
    return [*timing_conditions(device, cache, timer), *own]


def stage_key(conditions: Sequence[str], plan: Plan, stage: str) -> str:
    """Hash one stage's launches and the buffers that they use."""
    launches = [launch for launch in plan.launches if launch.stage == stage]
    used = {name for launch in launches for name in launch.buffer_names}
    return digest([conditions, plan_to_json(Plan([b for b in plan.buffers if b.name in used], launches))])


def data_digest(*values: Any) -> str:
    """Hash users' arrays, with the tolerances that expected values carry."""
    return fingerprint(list(values), records={Tolerance: TOLERANCE_FIELDS})


def source_hash(plan: Plan) -> str:
    return digest([text_digest(launch.source) for launch in plan.launches])


def build_hash(plan: Plan) -> str:
    """Hash all that the compiler is given: each launch's source, macros, options and entry point."""
    flags = [os.environ.get(name, "") for name in _BUILD_VARIABLES]
    names = "source", "defines", "options", "entry"
    return digest([flags, *([launch[name] for name in names] for launch in plan_to_json(plan)["launches"])])


def plan_hash(plan: Plan) -> str:
    """Hash all that a plan does: its sources and macros, and also its buffers, arguments and launch sizes."""
    return digest(plan_to_json(plan))


def is_as_tuned(entry: Mapping[str, Any], plan: Plan) -> bool:
    """Say whether a plan is the one that an entry was checked and timed with, as far as the entry tells."""
    hashes = {"source_hash": source_hash, "plan_hash": plan_hash}
    return all(entry[name] == hash_of(plan) for name, hash_of in hashes.items() if name in entry)


def digest(value: Any) -> str:
    """Hash JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


text_digest = functools.lru_cache(maxsize=256)(digest)


def tolerance_to_json(tolerance: Tolerance) -> dict[str, Any]:
    optional = {"_least": tolerance._least, "_near": tolerance.off_by_one, "_typical": tolerance._typical}
    stored = {name: getattr(tolerance, name) for name in TOLERANCE_FIELDS}
    return stored | {name: value for name, value in optional.items() if value}


def tolerance_from_json(data: Mapping[str, Any]) -> Tolerance:
    return Tolerance(**{"off_by_one" if name == "_near" else name: value for name, value in data.items()})


def plan_to_json(plan: Plan) -> dict[str, Any]:
    """Return the plan as keys and the store hold it, with each source replaced by its digest."""
    return {
        "buffers": list(map(_buffer_to_json, plan.buffers)),
        "launches": list(map(_launch_to_json, plan.launches)),
    }


def plan_from_json(data: Mapping[str, Any], sources: Mapping[str, str]) -> Plan:
    launches = [
        Launch(**{**each, "source": sources[each["source"]], "args": list(map(_argument_from_json, each["args"]))})
        for each in data["launches"]
    ]
    return Plan(list(map(_buffer_from_json, data["buffers"])), launches)


def _buffer_to_json(buffer: Buffer) -> list[Any]:
    more = [buffer._lanes, True, buffer.normalized] if buffer.image else [buffer._lanes] * bool(buffer._lanes)
    if buffer.image_kind != "2d" or buffer.channel_order:
        return [buffer.name, buffer.role, buffer.shape, buffer.dtype, *more, buffer.image_kind, buffer.channel_order]
    return [buffer.name, buffer.role, buffer.shape, buffer.dtype, *more]


def _buffer_from_json(row: Sequence[Any]) -> Buffer:
    optional = "_lanes", "image", "normalized", "image_kind", "channel_order"
    return Buffer(*row[:4], **dict(zip(optional, row[4:], strict=False)))


def _launch_to_json(launch: Launch) -> dict[str, Any]:
    stored = {
        "source": text_digest(launch.source),
        "args": list(map(_argument_to_json, launch.args)),
        "defines": {name: macro_text(value) for name, value in launch.defines.items()},
        **{name: getattr(launch, name) for name in _PLAIN_LAUNCH_FIELDS},
    }
    if launch.global_offset is not None:
        stored["global_offset"] = launch.global_offset
    return stored


def _argument_to_json(argument: Argument) -> Any:
    if isinstance(argument, str | None):
        return argument
    if isinstance(argument, BufferView):
        return {"view_of": argument.buffer, "offset": argument.offset_bytes, "seen": _buffer_to_json(argument.seen)}
    if isinstance(argument, ImageSampler):
        return {"sampler": [argument.normalized, argument.address, argument.filter]}
    if isinstance(argument, LocalMemory):
        return {"local_bytes": argument.nbytes}
    dtype = argument.dtype.name if argument.dtype.name in ELEMENT_TYPES else "uint8"
    return {"dtype": dtype, "hex": argument.tobytes().hex()}


def _argument_from_json(data: Any) -> Argument:
    if isinstance(data, str | None):
        return data
    if "view_of" in data:
        return BufferView(data["view_of"], data["offset"], _buffer_from_json(data["seen"]))
    if "sampler" in data:
        return ImageSampler(*data["sampler"])
    if "local_bytes" in data:
        return LocalMemory(data["local_bytes"])
    return np.frombuffer(bytes.fromhex(data["hex"]), data["dtype"])
