"""Ranged table entries with made-up times."""

from tuner.core import Candidate, first_default
from tuner.core.identity import plan_hash
from tuner.core.ranged_problem import parse_problem
from tuner.kernels import built_in_operations
from tuner.store.ranged_entries import Timing, make_piece, ranged_entry


def span(low, high, multiple_of=1):
    return {"low": low, "high": high, "multiple_of": multiple_of}


def piece(run, rules=None, time_ns=1000, **bounds):
    """Return a piece of the kernel `scale` with RUN=run, which was timed at its largest size."""
    measured = {"median_ns": time_ns, "interval_ns": [0.99 * time_ns, 1.01 * time_ns], "default_ns": 2 * time_ns}
    measured |= {"error": 0.0, "scratch_bytes": 0}
    if rules is not None:
        measured["rules"] = rules
    sizes = {name: high for name, (_, high) in bounds.items()}
    return make_piece(bounds, Candidate("scale", {"RUN": run}), sizes, measured)


def timing(times_by_run, **sizes):
    times_ns = {Candidate("scale", {"RUN": run}): time_ns for run, time_ns in times_by_run.items()}
    return Timing(sizes, min(times_ns.values()), times_ns)


def scale_entry(pieces, timings=(), losses=None, cache="warm", **fields):
    shared = {"problem": {"op": "scale", **fields}, "defaults": {}, "cache": cache, "check": "reference"}
    return ranged_entry(shared, pieces, timings, losses)


def exact_entry(run, time_ns=1000, **fields):
    winner = {"kernel": "scale", "config": {"RUN": run}, "median_ns": time_ns, "rules": []}
    return {"problem": {"op": "scale", **fields}, "defaults": {}, "cache": "warm", **winner}


def product_entry(values, device, winners):
    """Return a built-in product's entry over a range of m. `winners` has a kernel and part of a config, by bounds."""
    ends = [end for bounds in winners for end in bounds]
    problem = parse_problem(built_in_operations()[values["op"]], values | {"m": span(min(ends), max(ends))})
    pieces = []
    for (low, high), (name, part) in winners.items():
        kernel = problem.at({"m": high}).kernels(device)[name]
        winner = first_default([kernel], part)
        measured = {"median_ns": 500, "plan_hash": plan_hash(kernel.plan(winner.config))}
        pieces.append(make_piece({"m": (low, high)}, winner, {"m": high}, measured))
    return ranged_entry({"problem": problem.as_dict(), "operation": problem.description}, pieces)
