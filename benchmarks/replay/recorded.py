"""A recorded space, and a search of it by one of our samplers or one of Kernel Tuner's strategies."""

import contextlib
import functools
import io
import json
import math
import random
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import threadpoolctl

import tuner

History = list[tuple[dict[str, int], float]]


@functools.cache
def recorded(path: Path) -> tuple[tuner.Space, dict[tuple[int, ...], float]]:
    frame = pd.read_csv(path)
    names = list(frame.columns[:-2])
    times = dict(zip(frame[names].itertuples(index=False, name=None), frame.time_ms.fillna(math.inf), strict=True))
    values = {name: sorted(set(frame[name])) for name in names}
    return tuner.Space(values, [lambda config: tuple(config[name] for name in names) in times]), times


def search(path: Path, sampler: str, seed: int, trials: int, history: Sequence = ()) -> History:
    space, times = recorded(path)
    with threadpoolctl.threadpool_limits(1):
        return tuner.search.minimize(
            space, lambda config: times[tuple(config.values())], trials, seed, sampler=sampler, history=history
        ).history


def peer_search(path: Path, strategy: str, seed: int, trials: int) -> list[float]:
    """The times that Kernel Tuner's simulation mode met, each config once. Failures are in the form that it stores."""
    import kernel_tuner

    space, times = recorded(path)
    # Its own block size names would bring in rules and warnings that the record already reflects.
    parameters = {f"p{axis}": list(values) for axis, values in enumerate(space.parameters.values())}
    costs = {"compile_time": 0, "verification_time": 0, "benchmark_time": 0}
    cache = {
        ",".join(map(str, values)): {
            **dict(zip(parameters, values, strict=True)),
            **{"time": time if time < math.inf else "RuntimeFailedConfig", **costs},
        }
        for values, time in times.items()
    }

    def is_legal(*values: object, **named: object) -> bool:
        """Kernel Tuner calls it with the values, or with a dict of them."""
        config = named or (values[0] if isinstance(values[0], dict) else None)
        return (tuple(config[name] for name in parameters) if config else values) in times

    head = {"device_name": "recorded", "kernel_name": "k", "problem_size": [1], "objective": "time"}
    random.seed(seed)
    np.random.seed(seed)
    with contextlib.ExitStack() as quietly:
        file = Path(quietly.enter_context(tempfile.TemporaryDirectory()), "cache.json")
        quietly.enter_context(threadpoolctl.threadpool_limits(1))
        quietly.enter_context(warnings.catch_warnings(action="ignore"))
        quietly.enter_context(contextlib.redirect_stdout(io.StringIO()))
        file.write_text(json.dumps({**head, "tune_params_keys": list(parameters), "cache": cache}))
        results, _ = kernel_tuner.tune_kernel(
            *("k", "kernel void k() {}", [1], [], parameters),
            restrictions=is_legal,
            lang="OpenCL",
            strategy=strategy,
            strategy_options={"max_fevals": trials},
            cache=str(file),
            simulation_mode=True,
            quiet=True,
        )
    met = dict.fromkeys(tuple(result[name] for name in parameters) for result in results if result)
    return [times[values] for values in met if values in times]
