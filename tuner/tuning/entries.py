"""From a confirmation to a table's entry."""

import math
from typing import Any

from tuner.device import Device
from tuner.plan import PREPARE, Plan, scratch_bytes, source_hash
from tuner.runtime.timing import Sampling
from tuner.trial import Outcome, interval
from tuner.version import __version__

CONFIRM_S = 3.0
# With the checked launch and a warm-up, each turn reaches its fourth launch.
CONFIRM_SAMPLING = Sampling(allowance_s=0.01, least=2)


def measured_part(outcome: Outcome, default: Outcome | None, plan: Plan, device: Device) -> dict[str, Any]:
    low, high = interval(outcome.samples_ns)
    stages = {stage: round(time_ns) for stage, time_ns in outcome.stages_ns.items()}
    prepare_ns, (scratch, prepared) = stages.pop(PREPARE, None), scratch_bytes(plan)
    return {
        "median_ns": math.ceil(outcome.median_ns),
        "interval_ns": [math.floor(low), math.ceil(high)],
        "default_ns": math.ceil(default.median_ns) if default and default.ok else None,
        **({"stages_ns": stages} if stages else {}),
        **({} if prepare_ns is None else {"prepare_ns": prepare_ns, "prepared_bytes": prepared}),
        "scratch_bytes": scratch,
        "error": float(f"{min(outcome.error or 0, 1e300):.3g}"),
        "source_hash": source_hash(plan),
        "driver": device.driver,
        "tuner_version": __version__,
    }
