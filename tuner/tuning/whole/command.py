"""`tuner bench`: finding a device and its table, and holding the device while a model is checked and timed."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.core import Device
from tuner.core.campaign import Settings
from tuner.errors import InputError
from tuner.lookup import Table, find_table
from tuner.runtime.devices.locks import exclusive
from tuner.store.tables import load_table
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import choose_devices, open_runner
from tuner.tuning.whole.bench import bench_model
from tuner.tuning.whole.result import Bench

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel


def bench_on_device(
    model: "RunnableModel",
    table_path: Path | None,
    placement: Placement,
    settings: Settings,
    notify: Callable[[str], None],
) -> tuple[Device, Bench]:
    """Check and time a model, and return the device with the findings. `table_path` may be a folder of tables."""
    table = load_table(table_path) if table_path and not table_path.is_dir() else None
    _ = model.expected  # Inputs that ONNX Runtime refuses are refused before any device is opened.
    device = _choose_device(placement, table, notify)
    if table_path and table is None:
        table = find_table(table_path, device)
        if table is None:
            raise InputError(f"--table: {table_path} has no table for {device}; name a table's file to borrow from it")

    with exclusive(device, None, notify), open_runner(device, settings, notify=notify) as runner:
        bench = bench_model(model, runner, table, notify)

    notes = list(bench.notes)
    if table is not None and bench.steps and all(step.how == "default" for step in bench.steps):
        notes.append("the table has no config for any of these steps; tune them with `tuner run --whole`")
    elif table is not None and (others := table.other_device(device)):
        notes.append(f"the table {others[0]}, so its configs are borrowed")
    return device, dataclasses.replace(bench, notes=notes)


def _choose_device(placement: Placement, table: Table | None, notify: Callable[[str], None]) -> Device:
    """Return the device that was asked for, or else the table's own, or else the best."""
    groups = choose_devices(placement.device, placement.remote, notify)
    if len(groups) > 1:
        names = "; ".join(str(group[0]) for group in groups)
        raise InputError(f"a model is timed on one device, and these flags choose {len(groups)}: {names}")
    own = [device for device in groups[0] if table is not None and table.is_for(device)]
    return (own or groups[0])[0]
