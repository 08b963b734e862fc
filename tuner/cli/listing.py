"""The commands that list what there is: devices and kernels."""

from typing import Annotated, Any

import typer

from tuner.cli import options
from tuner.cli.output import say, show, show_json, show_table


def devices(at: options.At = None, agent: options.Agent = None, as_json: options.Json = False) -> None:
    """List the OpenCL devices. The first is the default."""
    from tuner.core.device import facts
    from tuner.runtime.agent.targets import Remote
    from tuner.runtime.devices.selection import usable
    from tuner.support.units import format_bytes
    from tuner.tuning.preflight.device_choice import find_devices

    found = find_devices(Remote.parse(at, agent), say)
    usable(found)
    places = [{"at": device.target.url} if device.target else {} for device in found]
    if as_json:
        show_json([{"index": index, **facts(device), **places[index]} for index, device in enumerate(found)])
        return
    rows = [
        (
            *(index, d.kind, d.name, d.platform, d.driver, d.compute_units),
            *(format_bytes(d.global_memory_bytes), " ".join(d.features), *places[index].values()),
        )
        for index, d in enumerate(found)
    ]
    headings = "index", "kind", "name", "platform", "driver", "units", "memory", "features", *places[0]
    show_table(headings, rows, right=(5, 6))


def kernels(
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="Show this operation's fields and spaces.")] = None,
    files: options.Kernels = None,
    as_json: options.Json = False,
) -> None:
    """List the operations and their kernels."""
    from tuner.core.problem import describe_operation
    from tuner.errors import unknown
    from tuner.user.catalog import find_operations

    operations = find_operations(files or [])
    if op is not None and op not in operations:
        raise unknown("operation", op, operations)
    described = [describe_operation(operation) for name, operation in operations.items() if op in (None, name)]
    if as_json:
        show_json(described)
    elif op is None:
        rows = [(about["op"], ", ".join(about["kernels"]), ", ".join(about["fields"])) for about in described]
        show_table(("op", "kernels", "fields"), rows)
    else:
        _show_operation(described[0])


def _show_operation(about: dict[str, Any]) -> None:
    show_table(("field", "default"), [(name, about["defaults"].get(name, "(required)")) for name in about["fields"]])
    for name, kernel in about["kernels"].items():
        show(f"\nkernel {name}" + (f", with its space for {kernel['example']}" if kernel else ""))
        for parameter, values in kernel.get("parameters", {}).items():
            show(f"  {parameter}: {', '.join(map(str, values))}")
        for rule in kernel.get("rules", []):
            show(f"  rule: {rule}")
