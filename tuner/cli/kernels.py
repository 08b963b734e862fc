"""The kernels command."""

from typing import Annotated, Any

import typer

from tuner.cli import options
from tuner.cli.output import show, show_json, show_table
from tuner.errors import unknown


def kernels(
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="Show this operation's fields and spaces.")] = None,
    files: options.Kernels = None,
    as_json: options.Json = False,
) -> None:
    """List the operations and their kernels."""
    from tuner.core.problem import describe_operation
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
        example = f", with its space for {kernel['example']}" if kernel else ""
        show(f"\nkernel {name}{example}")
        for parameter, values in kernel.get("parameters", {}).items():
            show(f"  {parameter}: {', '.join(map(str, values))}")
        for rule in kernel.get("rules", []):
            show(f"  rule: {rule}")
