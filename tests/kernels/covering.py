"""The covering design of `--full`: which routes of which kernels a runtime runs on which of an operation's problems.

The whole product takes hours on a CPU. Here every route runs on every runtime, and every problem on Intel's.
"""

import collections
import math
from typing import NamedTuple

from tests.helpers import is_pocl


class Share(NamedTuple):
    """A runtime's share of the product.

    Each route runs on the first `repeats` problems that have it. A problem that is then left with none, and whose
    number is a multiple of `stride`, runs the route that has run least.
    """

    repeats: float
    stride: int


def share_of(device):
    if device.kind == "gpu":
        return Share(repeats=math.inf, stride=1)
    if device.kind == "simulator":
        return Share(repeats=4, stride=2)
    if is_pocl(device):
        return Share(repeats=2, stride=4)
    return Share(repeats=8, stride=1)


def covering(problems, device):
    """Yield a problem, a kernel's name, one of its routes, and how often that route was yielded before."""
    share = share_of(device)
    turns = collections.Counter()
    for number, problem in enumerate(problems):
        kernels = problem.kernels(device)
        routes = {(name, str(route.shared)): route for name, kernel in kernels.items() for route in kernel.routes}

        due = [key for key in routes if turns[key] < share.repeats]
        if not due and number % share.stride == 0:
            due = [min(routes, key=turns.get)]

        for name, shared in due:
            yield problem, name, routes[name, shared], turns[name, shared]
            turns[name, shared] += 1
