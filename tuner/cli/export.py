"""The export command."""

import enum
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import note, say, show
from tuner.errors import InputError
from tuner.support.files import write_atomically
from tuner.support.plurals import counted

if TYPE_CHECKING:
    from tuner.formats.c_header.models import ExportedModel
    from tuner.store.database import Store
    from tuner.tuning.stored.export_model import ModelRequest


class ExportFormat(enum.StrEnum):
    csv = "csv"
    t4 = "t4"
    optuna = "optuna"
    c = "c"


def export(
    format: Annotated[
        ExportFormat, typer.Argument(metavar="FORMAT", case_sensitive=False, help="csv, t4, optuna or c")
    ],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="PATH", help="For c, a folder. csv and t4 can use standard output."),
    ] = None,
    table: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="For c: a table or a folder. Repeats. Default: results/tables."),
    ] = None,
    prefix: Annotated[str | None, typer.Option(metavar="tuned", help="For c: what its names start with.")] = None,
    runner: Annotated[
        bool, typer.Option("--runner", help="For c: also write a header that builds, caches and runs entries.")
    ] = False,
    model: Annotated[
        Path | None,
        typer.Option(metavar="net.onnx", help="For c: a whole model, with its weights file and the runner."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="x=1x3x48x192", help="An input's whole shape. Give it again for another plan."),
    ] = None,
    dim: Annotated[
        list[str] | None, typer.Option(metavar="batch=1", help="A symbolic size. Give it again for another plan.")
    ] = None,
    input: Annotated[
        list[str] | None,
        typer.Option(metavar="x=FILE.npy", help="The values of an input that decides shapes. Repeats."),
    ] = None,
    model_output: Annotated[list[str] | None, typer.Option(metavar="NAME", help=options.OUTPUT_HELP)] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="float16", help="The type of every float inside the model.")
    ] = None,
    math: Annotated[
        str | None, typer.Option(metavar="tf32", help="The arithmetic that the model's products may use.")
    ] = None,
    kernels: options.Kernels = None,
    dir: options.Dir = Path(),
) -> None:
    """Write the stored trials in another format, or tables' winners and a whole model as C headers."""
    path = None if str(output) in ("-", "/dev/stdout") else output
    if not model and (shape or dim or input or model_output or dtype or math):
        raise InputError("--shape, --dim, --input, --model-output, --dtype and --math are for `tuner export c --model`")

    if format == ExportFormat.c:
        request = None
        if model:
            request = _model_request(model, shape or [], dim or [], input or [], model_output or [], dtype, math)
        _export_c(path, table or [], "tuned" if prefix is None else prefix, kernels or [], dir, runner, request)
    elif table or prefix or kernels or runner or model:
        raise InputError("--table, --prefix, --runner, --model and --kernels are for `tuner export c`")
    else:
        _export_trials(format, path, dir)


def _model_request(
    path: Path,
    shapes: list[str],
    dims: list[str],
    inputs: list[str],
    outputs: list[str],
    dtype: str | None,
    math: str | None,
) -> "ModelRequest":
    """Sort the flags into plans. A name's nth value is for the nth plan, and a name that has one keeps it in all."""
    from tuner.model import ModelOptions, require_onnx

    require_onnx(path)
    from tuner.tuning.stored.export_model import ModelRequest

    shape_values = _values_by_name(shapes, "--shape x=1x3x48x192")
    dim_values = _values_by_name(dims, "--dim batch=1")
    samples = options.assignments(inputs, "--input x=sizes.npy")

    counts = {name: len(values) for name, values in (*shape_values.items(), *dim_values.items()) if len(values) > 1}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"--shape and --dim: give each name one value, or one for each plan; {listed}")

    def of_plan(values: dict[str, list[str]], number: int) -> dict[str, str]:
        return {name: each[number] if len(each) > 1 else each[0] for name, each in values.items()}

    plans = [
        ModelOptions(
            shapes=of_plan(shape_values, number),
            dims=of_plan(dim_values, number),
            inputs=samples,
            outputs=outputs,
            dtype=dtype,
        )
        for number in range(max(counts.values(), default=1))
    ]
    return ModelRequest(path, plans, math)


def _values_by_name(words: list[str], example: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for word in words:
        ((name, value),) = options.assignments([word], example).items()
        values.setdefault(name, []).append(value)
    return values


def _export_c(
    output: Path | None,
    tables: list[Path],
    prefix: str,
    files: list[Path],
    root: Path,
    runner: bool,
    request: "ModelRequest | None",
) -> None:
    from tuner.core.views import views_in
    from tuner.formats.c_header import c_header, require_prefix, runner_header
    from tuner.store.folder import Folder
    from tuner.tuning.stored.export_plans import gather_entries

    prefix = require_prefix(prefix)
    if output is None or output.is_file():
        raise InputError("give the folder to write the header into, such as: -o build")

    folder = Folder(root)
    tables = [file for each in tables for file in _table_files(each)] or sorted(folder.tables.glob("*.json"))
    if not tables and not request:
        raise InputError(f"{folder.tables} has no tables; run a campaign first, or give one as --table")
    exported = gather_entries(tables, root, files, note)
    if not exported and not request:
        raise InputError("the tables have no entries; run a campaign first")
    model = _gather_model(request, tables) if request else None

    header = c_header(exported, prefix, model)
    _write_and_name(output / f"{prefix}_tables.h", header)
    if "\n#include <math.h>\n" in header:
        note("a range's expressions take a root, a logarithm or a power, so link the program with -lm")
    if count := sum(any(buffer.image for buffer in each.plan.buffers) for each in exported):
        entries_have = counted(count, "entry has", "entries have")
        note(f"{entries_have} images, which the --runner header creates, and code of your own must too")
    if count := sum(bool(views_in(each.plan)) for each in exported):
        entries_have = counted(count, "entry has", "entries have")
        note(f"{entries_have} views, which the --runner header creates, and code of your own must too")
    if runner or model:
        _write_and_name(output / f"{prefix}_runner.h", runner_header(prefix))
    if model:
        _write_and_name(output / f"{model.name}.weights", model.weights.pieces())
        _tell_of_inputs_and_outputs(model)
    if runner or model:
        _tell_of_cpu_runtime()


def _table_files(path: Path) -> list[Path]:
    """Return a table's path, or those of a folder's tables."""
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} has no tables; run a campaign first")
    return files


def _gather_model(request: "ModelRequest", tables: list[Path]) -> "ExportedModel":
    from tuner.tuning.stored.export_model import gather_model  # It loads onnx, which other exports do without.

    return gather_model(request, tables, note)


def _tell_of_inputs_and_outputs(model: "ExportedModel") -> None:
    """Print the names, types and shapes that a program needs, for each set of input shapes."""
    from tuner.formats.c_header.models import plan_name

    # Those of one set of shapes are the same on every device.
    plans = {plan_name(model.name, each.shapes): each for each in model.plans}
    for name, exported in plans.items():
        say(f'The model "{name}" has:')
        buffers = {buffer.name: buffer for buffer in exported.plan.buffers}
        for role, names in (("input", exported.inputs), ("output", exported.outputs)):
            for buffer in (buffers[each] for each in names):
                sizes = "".join(f"[{size}]" for size in buffer.shape)
                say(f'  {role:6} "{buffer.name}": {buffer.dtype}{sizes}')


def _tell_of_cpu_runtime() -> None:
    from tuner.runtime.machine.drivers import embedded_driver_variables

    if variables := embedded_driver_variables():
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        say(f"For a C program to find the `cpu` extra's runtime, start it with: {settings}")


def _write_and_name(path: Path, content: str | Iterable[bytes]) -> None:
    write_atomically(path, content)
    show(str(path))


def _export_trials(format: ExportFormat, path: Path | None, root: Path) -> None:
    """Write the trials to a file, or to standard output where there is no path."""
    from tuner.store.database import Store
    from tuner.store.folder import Folder, require_not_results

    if path:
        require_not_results(path)
    writers = {ExportFormat.csv: _write_csv, ExportFormat.t4: _write_t4, ExportFormat.optuna: _write_optuna}
    with Store(Folder(root).database) as store:
        writers[format](store, path)


def _write_csv(store: "Store", path: Path | None) -> None:
    from tuner.formats.csv_file import trials_csv
    from tuner.support.spreadsheet import csv_bytes

    if path:
        write_atomically(path, csv_bytes(trials_csv(store.all_trials())))
    else:
        sys.stdout.writelines(trials_csv(store.all_trials()))


def _write_t4(store: "Store", path: Path | None) -> None:
    from tuner.formats.t4 import trials_t4

    if path:
        write_atomically(path, trials_t4(store.latest_tunings()))
    else:
        sys.stdout.writelines(trials_t4(store.latest_tunings()))


def _write_optuna(store: "Store", path: Path | None) -> None:
    from tuner.formats.optuna_file import require_replaceable, trials_optuna

    if path is None or path.parts[:1] == ("sqlite:",):
        raise InputError("give the file to write as a plain path, such as: -o studies.db")
    require_replaceable(path)

    write_atomically(path, trials_optuna(store.latest_tunings()))
    say(f"To look at it: optuna-dashboard {shlex.quote(f'sqlite:///{path}')}")
