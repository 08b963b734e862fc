"""Campaign files: TOML that lists problems and a budget, read into a `Campaign`."""

import glob
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import Operation
from tuner.core.campaign import Campaign, Settings
from tuner.core.problem import Problem
from tuner.core.ranged_problem import parse_problem
from tuner.errors import InputError, located, unknown
from tuner.support.files import read_text
from tuner.user.catalog import find_operations

MAX_PROBLEMS = 1000
BUNDLED = Path(__file__).parents[1] / "campaigns"

# The keys that a file may have: its settings, those under [budget], and all those at its top.
_SETTINGS = ("cache", "seed", "sampler", "objective", "observers")
_BUDGET = ("trials", "time", "patience", "timeout", "build_timeout", "max_scratch", "max_prepared")
_KEYS = ("name", *_SETTINGS, "kernels", "files", "budget", "problem")


def find_campaign(name: str) -> Path:
    """Return a file, or else the bundled campaign of that name."""
    path = Path(name)
    bundled = sorted(file.stem for file in BUNDLED.glob("*.toml"))
    if name in bundled and not path.is_file():
        return BUNDLED / f"{name}.toml"
    if not path.suffix and len(path.parts) == 1 and not path.is_file():
        choices = [*bundled, *(file.name for file in Path().glob("*.toml"))]
        raise InputError(f"{name}: no such file, and {unknown('bundled campaign', name, choices)}")
    return path


def read_campaign(path: Path, more_kernels: Sequence[Path] = ()) -> Campaign:
    """Read a campaign file. `more_kernels` are Python files of operations, beside those that it lists itself."""
    document = _parse_toml(path)
    with located(path):
        _require_known(document, _KEYS, misplaced=dict.fromkeys(_BUDGET, "under [budget]"))
        budget = document.get("budget", {})
        if not isinstance(budget, dict):
            raise InputError('budget: write it as a [budget] section, with trials = 60 or time = "10m" under it')
        _require_known(budget, _BUDGET, misplaced=dict.fromkeys(_KEYS, "at the top of the file"))
        settings = Settings().override(**budget, **{name: document.get(name) for name in _SETTINGS})

        name = document.get("name", path.stem)
        if isinstance(name, dict | list):
            raise InputError("name: give text in quotes")
        files = listed_files(document.get("files", []), path.parent)
        operations = find_operations([*_kernel_files(document.get("kernels", []), path.parent), *more_kernels])

    listed = document.get("problem", [])
    if isinstance(listed, dict):  # One problem may be written as [problem], in place of [[problem]].
        listed = [listed]
    problems = read_problems(listed, operations, str(path))
    return Campaign(str(name), problems, settings, files=files)


def listed_files(listed: Any, folder: Path) -> list[Path]:
    """Return the files that names, folders and patterns stand for. A hidden file counts only where it is named."""
    names = [listed] if isinstance(listed, str | Path) else listed
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | Path) and name for name in names):
        raise InputError('files: list files, folders or patterns, as in files = ["weights.npy", "tables/*.csv"]')

    files: list[Path] = []
    for name in names:
        pattern = str(name).replace("\\", "/")
        try:
            found = _matching_files(pattern, folder.absolute())
        except (OSError, ValueError) as error:
            raise InputError(f"files: cannot use {pattern!r:.200} ({getattr(error, 'strerror', error)})") from None
        if not found:
            raise InputError(f"files: there is no file at {folder / pattern}; paths are relative to the campaign")
        files += found
    return list(dict.fromkeys(files))


def _matching_files(pattern: str, folder: Path) -> list[Path]:
    if (folder / pattern).is_file():
        return [folder / pattern]
    if (folder / pattern).is_dir():
        return _matching_files("**", folder / pattern)
    matches = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - Path.glob matches hidden files
    return [folder / match for match in sorted(matches) if (folder / match).is_file()]


def read_problems(listed: Any, operations: Mapping[str, Operation], origin: str) -> list[Problem]:
    """Return the distinct problems of a list of dicts, with their sweeps expanded."""
    if not isinstance(listed, Sequence) or not listed or not all(isinstance(item, Mapping) for item in listed):
        raise InputError(
            f'{origin}: problem: list at least one, as a [[problem]] section with op = "..." and its fields'
        )

    problems: dict[str, Problem] = {}
    total = 0
    for number, values in enumerate(listed, 1):
        where = f"{origin}: problem {number}"
        with located(where):
            operation = _operation(values, operations)
            sweep = _sweep(values)

        # Count before expanding, since a few sweeps can make millions of problems.
        total += math.prod(map(len, sweep.values()))
        if total > MAX_PROBLEMS:
            raise InputError(
                f"{where}: {'sweep: ' if sweep else ''}this makes {total:,} problems, past the limit of "
                f"{MAX_PROBLEMS:,} for a campaign; sweep fewer values, or split the campaign"
            )
        for problem in _expand(operation, values, sweep, where):
            problems.setdefault(json.dumps(problem.as_dict()), problem)
    return list(problems.values())


def _kernel_files(listed: Any, folder: Path) -> list[Path]:
    names = [listed] if isinstance(listed, str) else listed
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError('kernels: list Python files, as in kernels = ["my_kernels.py"]')
    for name in names:
        if name.endswith(".cl"):
            raise InputError(f"kernels: {name} is OpenCL; name the Python file that defines its operation")
    return [folder / name.replace("\\", "/") for name in names]


def _expand(
    operation: Operation, values: Mapping[str, Any], sweep: Mapping[str, Sequence[Any]], where: str
) -> Iterator[Problem]:
    """Yield a problem for each combination of the swept values."""
    fixed = {name: value for name, value in values.items() if name != "sweep"}
    for combination in itertools.product(*sweep.values()):
        swept = dict(zip(sweep, combination, strict=True))
        at = f" at {', '.join(f'{name}={value}' for name, value in swept.items())}" if swept else ""
        yield parse_problem(operation, {**fixed, **swept}, f"{where} ({operation.name}){at}")


def _operation(values: Mapping[str, Any], operations: Mapping[str, Operation]) -> Operation:
    if "op" not in values:
        raise InputError(f"the field 'op' is missing: add one of {', '.join(operations)}")
    name = str(values["op"]).strip()
    operation = operations.get(name) or operations.get(name.lower())
    if operation is None:
        raise InputError(f"op: {unknown('operation', name, operations)}")
    return operation


def _sweep(values: Mapping[str, Any]) -> Mapping[str, Sequence[Any]]:
    sweep = values.get("sweep", {})
    if not isinstance(sweep, Mapping):
        raise InputError("sweep: name a field and list its values, as in sweep.batch = [1, 8]")
    for name, options in sweep.items():
        if name == "op":
            raise InputError("sweep.op: an operation cannot be swept; write a [[problem]] for each")
        if not isinstance(options, list | tuple | range) or not options:
            raise InputError(f"sweep.{name}: give a list of at least one value, such as [1, 8]")
    return sweep


def _require_known(table: Mapping[str, Any], known: Iterable[str], misplaced: Mapping[str, str]) -> None:
    """Refuse a key that is not `known`. `misplaced` says where the keys of other sections belong."""
    for key in table:
        if key in misplaced and key not in known:
            raise InputError(f"{key}: this key belongs {misplaced[key]}")
        if key not in known:
            raise unknown("key", key, known)


def _parse_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:200] if place else ""
        message = f"{path}: not valid TOML: {error}"
        if line:
            message += f"\n  {line}\n{_advice(line)}"
        raise InputError(message) from None


def _advice(line: str) -> str:
    """Guess what is wrong with a line that is not valid TOML, and say how to mend it."""
    if re.search("[“”‘’„]", line):  # noqa: RUF001
        return 'Replace the curly quotes with plain ones: "'
    if strange := re.search(r"[^\t -~]", line.split("#")[0]):
        return f"Retype the line: it holds the character U+{ord(strange[0]):04X}"
    if re.search(r"=\s*(True|False)\b", line):
        return "Write true and false in lower case"
    if re.search(r"=\s*\(", line):
        return "Write lists in square brackets: [3, 3]"
    return 'Write each key once, as key = value, with text in quotes: layout = "nhwc", filter = "3x3"'
