"""A campaign in a form that can travel to a host with no shared file system: its values, and its users' files."""

import dataclasses
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tuner.checking.expected import ExpectedOutputs
from tuner.core import Device, origin_of
from tuner.core.campaign import Campaign
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem, parse_problem
from tuner.errors import InputError
from tuner.fleet.missing_files import BUNDLE_PREFIX
from tuner.fleet.shipped_files import modules_of, sources_of, spellings, watch_files, without_modules_of
from tuner.formats.t1 import read_t1
from tuner.support.files import PRIVATE_FOLDER, write_atomically
from tuner.support.fingerprint import fingerprint
from tuner.support.units import format_bytes
from tuner.user.catalog import find_operations

MAX_BYTES = 256 << 20
_MOST_NAMED = 5
_unpacking = threading.Lock()


class ProblemRecipe(NamedTuple):
    """What a worker needs to make a problem again. `more` has the attributes that its `values` lack."""

    values: Mapping[str, Any]
    origin: Mapping[str, str]
    where: str
    more: Mapping[str, Any]


@dataclass(frozen=True)
class CampaignBundle:
    """A campaign that can be pickled.

    Attributes:
        campaign: The campaign without its problems, since an operation's functions cannot be sent.
        problems: A recipe for each of those.
        files: The content of the user's files, by absolute path.
        folder: The coordinator's current folder, from which relative paths start.
    """

    campaign: Campaign
    problems: Sequence[ProblemRecipe]
    files: Mapping[str, bytes]
    folder: str


def pack(campaign: Campaign, device: Device, notify: Callable[[str], None] = lambda _: None) -> CampaignBundle:
    """Bundle a campaign with the sources of the user's operations, and the files that it lists.

    `notify` is told of the other files that those operations read, since a worker may do without them in silence.
    """
    problems = list(map(_recipe_of, campaign.problems))
    bundle = CampaignBundle(dataclasses.replace(campaign, problems=(), files=()), problems, {}, str(Path.cwd()))
    origins = {Path(each.origin["path"]): each.origin["kind"] for each in problems if "path" in each.origin}
    if not origins:
        return bundle

    homes = {path.resolve().parent for path in origins}
    with without_modules_of(homes), watch_files() as uses:
        _rehearse(bundle, device)
        modules = modules_of(homes).values()

    listed = {path for file in campaign.files for path in spellings(file)}
    if "t1" in origins.values():  # A T1 file is no program: what was read for it is what it lists.
        listed |= uses.read
    shipped = sources_of(uses, [*origins, *modules]) | listed

    if kept_back := sorted({str(path.resolve()) for path in uses.read - shipped}):
        names = ", ".join(kept_back[:_MOST_NAMED])
        if len(kept_back) > _MOST_NAMED:
            names += ", ..."
        notify(f"your operations read {names}, which the workers do not get; list what they need under `files`")
    return dataclasses.replace(bundle, files=_contents(shipped))


def _recipe_of(problem: Problem) -> ProblemRecipe:
    more: dict[str, Any] = {"nodes": problem.nodes, "fused": problem.fused}
    if isinstance(problem, RangedProblem):
        more |= {"ranges": problem.ranges, "max_configs": problem.max_configs}
    return ProblemRecipe(problem.as_dict(), origin_of(problem.operation), problem.where, more)


def _rehearse(bundle: CampaignBundle, device: Device) -> None:
    """Load the user's operations, plan their defaults, and make each one's smallest case, as a worker will."""

    def planned(problem: Problem) -> Problem:
        for kernel in problem.kernels(device).values():
            kernel.route_defaults()
        return problem

    own = []
    for problem in _problems(bundle, Path):
        if not problem.is_built_in:
            own.append(problem.at_largest(planned) if isinstance(problem, RangedProblem) else planned(problem))

    largest_first = sorted(own, key=lambda problem: -problem.bytes_moved)
    smallest = {problem.operation.name: problem for problem in largest_first}  # The last of each name stays.
    for problem in smallest.values():
        ExpectedOutputs(problem, 0)


def _contents(paths: Collection[Path]) -> dict[str, bytes]:
    try:
        size = sum(path.stat().st_size for path in paths)
        if size <= MAX_BYTES:
            return {str(path): path.read_bytes() for path in sorted(paths)}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}), so the workers cannot get it") from None
    raise InputError(f"the kernels' files take {format_bytes(size)}, and at most {format_bytes(MAX_BYTES)} can travel")


def unpack(bundle: CampaignBundle, parent: Path) -> Campaign:
    """Write a bundle's files under `parent`, and load its campaign from them.

    The files keep their places relative to each other, in a folder that is named by their content.
    """
    root = parent / f"{BUNDLE_PREFIX}{fingerprint(dict(bundle.files))}"

    def moved(name: str) -> Path:
        return root.joinpath(*Path(bundle.folder, name).parts[1:])

    with _unpacking:
        root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        for name, content in bundle.files.items():
            if not moved(name).exists():
                write_atomically(moved(name), content, durable=False, private=True)

        # An earlier campaign's modules may have the same names.
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__file__", None))
            if BUNDLE_PREFIX in file and root.name not in file:
                del sys.modules[name]
        return dataclasses.replace(bundle.campaign, problems=_problems(bundle, moved))


def _problems(bundle: CampaignBundle, place: Callable[[str], Path]) -> list[Problem]:
    """Make the problems again. `place` says where this host has one of the user's files."""
    files = dict.fromkeys(each.origin["path"] for each in bundle.problems if each.origin["kind"] == "file")
    operations = find_operations(map(place, files))

    problems = []
    for values, origin, where, more in bundle.problems:
        if origin["kind"] == "t1":
            problem = read_t1(place(origin["path"])).problems[0]
        elif values["op"] in operations:
            problem = parse_problem(operations[values["op"]], values)
        else:
            raise InputError(f"{where}: the operation {values['op']!r} is not installed here")
        problems.append(dataclasses.replace(problem, where=where, **more))
    return problems
