"""A campaign in a form that can travel to a host with no shared file system: its values, and its users' files."""

import contextlib
import dataclasses
import functools
import os
import site
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.checking.expected import ExpectedOutputs
from tuner.core import Device, origin_of
from tuner.core.campaign import Campaign
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.formats.t1 import read_t1
from tuner.support.files import write_atomically
from tuner.support.fingerprint import fingerprint
from tuner.support.units import format_bytes
from tuner.user.catalog import find_operations

MAX_BYTES = 256 << 20
_SOURCES = (".cl", ".clh", ".h", ".inc")
_FOLDER_PREFIX = "opencl-tuner-bundle-"
_watching = threading.local()
_unpacking = threading.Lock()


@dataclass(frozen=True)
class CampaignBundle:
    """`campaign` has no problems, since an operation's functions cannot be sent. `files` is by absolute path."""

    campaign: Campaign
    problems: Sequence[tuple[Mapping[str, Any], Mapping[str, str], str, Mapping[str, Any]]]
    files: Mapping[str, bytes]
    folder: str


def pack(campaign: Campaign, device: Device) -> CampaignBundle:
    """Bundle a campaign with the files that are read in loading users' operations, planning their defaults and making
    each one's smallest case; and with the OpenCL sources beside those, which another config may need.
    """
    problems = [
        (each.as_dict(), origin_of(each.operation), each.where, {"nodes": each.nodes, "fused": each.fused})
        for each in campaign.problems
    ]
    bundle = CampaignBundle(dataclasses.replace(campaign, problems=()), problems, {}, str(Path.cwd()))
    homes = {Path(origin["path"]).resolve().parent for _, origin, _, _ in problems if "path" in origin}
    if not homes:
        return bundle
    with _without_modules_of(homes), _watch_reads() as paths:
        own = [problem for problem in _problems(bundle, Path) if not problem.is_built_in]
        for kernel in (kernel for problem in own for kernel in problem.kernels(device).values()):
            kernel.route_defaults()
        for smallest in {each.operation.name: each for each in sorted(own, key=lambda p: -p.bytes_moved)}.values():
            ExpectedOutputs(smallest, 0)
        imported = set(_modules_of(homes).values())
    paths = {path for path in paths | imported if path.is_file() and _is_the_users(path)}
    beside = (path for folder in {each.parent for each in paths} for path in folder.iterdir())
    paths |= {path for path in beside if path.suffix in _SOURCES and path.is_file()}
    if (size := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
        raise InputError(
            f"the kernels' files take {format_bytes(size)}, and at most {format_bytes(MAX_BYTES)} can travel"
        )
    return dataclasses.replace(bundle, files={str(path): path.read_bytes() for path in sorted(paths)})


def unpack(bundle: CampaignBundle, parent: Path) -> Campaign:
    """The files keep their places relative to each other, in a folder that is named by their content."""
    root = parent / f"{_FOLDER_PREFIX}{fingerprint(dict(bundle.files))}"

    def moved(name: str) -> Path:
        return root.joinpath(*Path(bundle.folder, name).parts[1:])

    with _unpacking:
        for name, content in bundle.files.items():
            if not moved(name).exists():
                write_atomically(moved(name), content, durable=False)
        # An earlier campaign's modules may have the same names.
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__file__", None))
            if _FOLDER_PREFIX in file and root.name not in file:
                del sys.modules[name]
        return dataclasses.replace(bundle.campaign, problems=_problems(bundle, moved))


def _problems(bundle: CampaignBundle, place: Callable[[str], Path]) -> list[Problem]:
    files = dict.fromkeys(origin["path"] for _, origin, _, _ in bundle.problems if origin["kind"] == "file")
    operations, problems = find_operations(map(place, files)), []
    for values, origin, where, layers in bundle.problems:
        if origin["kind"] == "t1":
            problem = read_t1(place(origin["path"])).problems[0]
        elif values["op"] in operations:
            problem = Problem.parse(operations[values["op"]], values)
        else:
            raise InputError(f"{where}: the operation {values['op']!r} is not installed here")
        problems.append(dataclasses.replace(problem, where=where, **layers))
    return problems


def _modules_of(homes: Collection[Path]) -> dict[str, Path]:
    files = {
        name: getattr(module, "__file__", None) for name, module in list(sys.modules.items()) if name != "__main__"
    }
    paths = {name: Path(file).resolve() for name, file in files.items() if isinstance(file, str)}
    return {name: path for name, path in paths.items() if any(map(path.is_relative_to, homes)) and _is_the_users(path)}


@contextlib.contextmanager
def _without_modules_of(homes: Collection[Path]) -> Iterator[None]:
    """Hide the users' modules, so that they are imported again and what they read is seen."""
    hidden = {name: sys.modules.pop(name) for name in _modules_of(homes)}
    try:
        yield
    finally:
        sys.modules.update(hidden)


@contextlib.contextmanager
def _watch_reads() -> Iterator[set[Path]]:
    _install_hook()
    names: list[Any] = []
    _watching.names = names
    paths: set[Path] = set()
    try:
        yield paths
    finally:
        del _watching.names
        # Under the name that was asked for too, which may be a link.
        paths |= {Path(form(os.fsdecode(name))) for name in names for form in (os.path.abspath, os.path.realpath)}


@functools.cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so there is only ever one."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and hasattr(_watching, "names") and not isinstance(arguments[0], int):
            _watching.names.append(arguments[0])

    sys.addaudithook(note)


def _is_the_users(path: Path) -> bool:
    ours, standard = Path(__file__).parents[1], Path(os.__file__).parent
    libraries = [*site.getsitepackages(), site.getusersitepackages(), standard, ours]
    is_installed = any(path.is_relative_to(Path(str(folder)).resolve()) for folder in libraries)
    return not is_installed and path.suffix != ".pyc" and path.parts[1] not in ("proc", "sys", "dev", "etc")
