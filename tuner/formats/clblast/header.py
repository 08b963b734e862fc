"""The header whose one function applies tuned parameters by CLBlastOverrideParameters.

It has every device and precision that was tuned into its folder. Those are kept in results/clblast/chosen.json.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from tuner.core import Config
from tuner.errors import InputError
from tuner.formats.c_header.literals import c_string
from tuner.store.folder import Folder
from tuner.support.files import read_text, write_atomically
from tuner.version import __version__

_FORMAT_VERSION = 1
_KEY = ("platform", "device", "precision")


def read_chosen(folder: Path) -> list[dict[str, Any]]:
    """Return what has been tuned into a folder: each a platform, a device, a precision and parameters by kernel."""
    path = _chosen_path(folder)
    if not path.exists():
        return []
    try:
        stored = json.loads(read_text(path))
        if stored["version"] != _FORMAT_VERSION:
            raise ValueError(f"it has version {stored['version']}, not {_FORMAT_VERSION}")
        return [_checked(entry) for entry in stored["chosen"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read ({error}); delete it, and tune each precision again") from None


def write_header(folder: Path, facts: Mapping[str, str], precision: int, parameters: Mapping[str, Config]) -> Path:
    """Add one device's and precision's parameters to the folder's header, and return its path."""
    new = {"platform": facts["platform"], "device": facts["name"], "precision": precision, "parameters": parameters}
    others = [entry for entry in read_chosen(folder) if any(entry[name] != new[name] for name in _KEY)]
    chosen = [*others, _checked(new)]
    write_atomically(_chosen_path(folder), json.dumps({"version": _FORMAT_VERSION, "chosen": chosen}, indent=1))

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["text"] = c_string
    template = environment.from_string(read_text(Path(__file__).with_name("header.h.jinja")))
    path = folder / "clblast_tuned.h"
    write_atomically(path, template.render(chosen=chosen, version=__version__))
    return path


def _chosen_path(folder: Path) -> Path:
    return Folder(folder).results / "clblast" / "chosen.json"


def _checked(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry whose values have their types, since they become C."""
    parameters = {}
    for kernel, values in entry["parameters"].items():
        parameters[kernel] = {name: int(value) for name, value in values.items()}
    names = {"platform": str(entry["platform"]), "device": str(entry["device"])}
    return {**names, "precision": int(entry["precision"]), "parameters": parameters}
