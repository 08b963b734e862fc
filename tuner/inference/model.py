"""`tuner.Model`, which can stand in for ONNX Runtime's InferenceSession."""

import contextlib
import itertools
import os
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import Device
from tuner.errors import InputError, located
from tuner.inference.any_length import AnyLengthChooser, can_follow_lengths, steps_at_anchors
from tuner.inference.loaded import LoadedPlan
from tuner.inference.signature import ModelMetadata, NodeArg, checked_inputs, checked_outputs
from tuner.lookup import Table, TableWarning, is_same_driver
from tuner.model import ModelOptions
from tuner.model.choosing import Choice, choose_configs
from tuner.model.steps import Step
from tuner.model.whole import ModelFile, precision
from tuner.resolving.table_files import TableSource, table_for
from tuner.runtime.in_process.arrays import as_device_error, on_host
from tuner.runtime.in_process.executable import Memory
from tuner.runtime.in_process.queues import built_kernels, device_of, shared_queue

PROVIDER = "OpenCLTunerExecutionProvider"
# The plans of earlier input shapes are dropped once all of them keep this much for themselves, or a quarter of the
# device's memory.
_KEPT_BYTES = 512 << 20


class Model:
    """An ONNX model that runs whole on an OpenCL device, with the methods of ONNX Runtime's InferenceSession.

    The model is planned at the first call with each set of input shapes. A transformer's first call builds the programs
    for any length, while a convolution is built for each size. Inputs and outputs have the model's own layout and
    types, whatever is used inside.
    Calls from several threads take turns.

    Args:
        path: The .onnx file.
        table: The tuned configs: a Table, its path, or a folder of tables. Without one, default configs run.
        device: Where to run, as `--device`: "gpu", "cpu", a number or part of a name. The default is the best device.
        queue: A pyopencl queue to run on, in place of `device`.
        dtype: "float32" or "float16", in which every float inside is stored. The default is each tensor's own type.
            A model that quantizes dynamically is too sensitive for "float16", and keeps its own types under that.
        math: The arithmetic that convolutions and products may use: "float32", "split", "tf32" or "float16".

    Raises:
        InputError: The file cannot be read, or it has operators for which there is no kernel. Each one is named.

    Example:
        >>> model = tuner.Model("net.onnx", table="results/tables", device="gpu", dtype="float16")
        >>> (y,) = model.run(None, {"x": x})
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        table: TableSource | None = None,
        *,
        device: str | int | None = None,
        queue: Any = None,
        dtype: str | None = None,
        math: str | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"give the path of an .onnx file, not {type(path).__name__}")
        if table is not None and not isinstance(table, Table | str | os.PathLike):
            raise InputError(f"table: give a Table, its path or a folder of tables, not {type(table).__name__}")
        if device is not None and queue is not None:
            raise InputError("give device= or queue=, not both")

        self._dtype, self._math = precision(dtype, math)
        with located(path):
            self._file = ModelFile(Path(path))
        self._queue = shared_queue(device) if queue is None else queue
        self._table = None if table is None else table_for(table, device_of(self._queue), stacklevel=2)

        self._any_length = AnyLengthChooser(self._table) if self._file.has_free_axes else None

        self._lock = threading.Lock()
        self._plans: OrderedDict[Hashable, LoadedPlan] = OrderedDict()
        self._weights: weakref.WeakValueDictionary[str, Memory] = weakref.WeakValueDictionary()
        self._has_warned = False

    @property
    def queue(self) -> Any:
        """The pyopencl queue that it runs on, on which to make device arrays."""
        return self._queue

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Compute the model's outputs.

        Args:
            output_names: The outputs to return, or None for all of them. Only those are computed.
            input_feed: An array for each input, by name.
            run_options: ONNX Runtime's own options, which have no effect here.

        Returns:
            numpy arrays. Where any input is a `pyopencl.array`, they are new device arrays instead, which may still be
            being computed.

        Raises:
            InputError: An input is missing, misnamed or misshapen; the model cannot run at these shapes; or an index
                of a Gather is out of range.
        """
        names = checked_outputs(self._file, output_names)
        feed = checked_inputs(self._file, input_feed)
        with self._lock, as_device_error(self._queue, self._file.path.name):
            return self._plan_for(feed, frozenset(names)).run(feed, names)

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs that a call must give, each with its `name`, `type` and `shape`."""
        return list(map(NodeArg.of, self._file.inputs))

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs, each with its `name`, `type` and `shape`."""
        return list(map(NodeArg.of, self._file.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        """Return what the file says of itself, such as its `producer_name` and its `custom_metadata_map`."""
        return ModelMetadata.of(self._file.outline)

    def get_providers(self) -> list[str]:
        """Return the one provider that runs every node. None falls back to the host."""
        return [PROVIDER]

    def _plan_for(self, feed: Mapping[str, Any], outputs: frozenset[str]) -> LoadedPlan:
        """Return the plan for a call's outputs and shapes, and for the values of its inputs that decide shapes."""
        values = {name: on_host(feed[name]) for name in feed if name in self._file.deciding_inputs}
        inputs = tuple((name, array.shape, name in values and values[name].tobytes()) for name, array in feed.items())
        key = inputs, outputs
        if key not in self._plans:
            shapes = {name: array.shape for name, array in feed.items()}
            with located(self._file.path):
                options = ModelOptions(dtype=self._dtype, shapes=shapes, inputs=values, outputs=sorted(outputs))
                steps = self._file.steps(options, self._math)
                if not self._plans and self._any_length and can_follow_lengths(steps.steps):
                    anchors = steps_at_anchors(self._file, options, self._math)
                    self._build_for_any_length(itertools.chain([steps.steps], anchors))
                self._plans[key] = LoadedPlan(self._queue, steps, self._choose, self._weights)
            self._drop_old_plans()
            self._warn_of_table(self._plans[key])
        self._plans.move_to_end(key)
        return self._plans[key]

    def _build_for_any_length(self, lengths: Iterable[Sequence[Step]]) -> None:
        """Build the programs of the model's steps at several lengths, side by side."""
        assert self._any_length
        launches = []
        for steps in filter(can_follow_lengths, lengths):
            with contextlib.suppress(InputError):  # The device may be too small for a length that is never run.
                launches += self._any_length.anticipate(steps, device_of(self._queue))
        built_kernels(self._queue, launches)

    def _choose(self, steps: Sequence[Step], device: Device) -> list[Choice]:
        if self._any_length:
            return self._any_length.choose(steps, device)
        return choose_configs(steps, device, self._table)

    def _drop_old_plans(self) -> None:
        most_bytes = min(_KEPT_BYTES, device_of(self._queue).global_memory_bytes // 4)
        while len(self._plans) > 1 and sum(plan.own_bytes for plan in self._plans.values()) > most_bytes:
            self._plans.popitem(last=False)

    def _warn_of_table(self, plan: LoadedPlan) -> None:
        """Say, once, where the table does not serve as its user may think."""
        if self._table is None or self._has_warned or not plan.resolutions:
            return
        device = device_of(self._queue)
        entries = [each.entry for each in plan.resolutions if each.entry]
        drivers = {entry.get("driver", device.driver) for entry in entries}

        if not entries:
            complaint = "has no entry for any of its steps, so the defaults run; tune it with `tuner run --whole`"
        elif others := self._table.other_device(device):
            complaint = f"{others[0]}, so its configs are borrowed"
        elif stale := [driver for driver in drivers if not is_same_driver(driver, device.driver)]:
            complaint = f"was timed on driver {stale[0]}, and this is {device.driver}; `tuner verify` times it again"
        else:
            return
        self._has_warned = True
        warnings.warn(f"{self._file.path}: the table {complaint}", TableWarning, stacklevel=4)
