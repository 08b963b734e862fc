"""The types that every other part uses. `campaign`, `problem` and `fields` stay apart, since they load pydantic."""

from tuner.core.device import Ceilings, Device, buffers_misfit, misfit
from tuner.core.expression import ceil_div, parse, round_up
from tuner.core.kernel import BoundKernel, Candidate, Kernel, Route, Stage, first_default, stage_config
from tuner.core.operation import Baseline, Operation, Tolerance, origin_of, with_origin
from tuner.core.plan import ELEMENT_TYPES, PREPARE, Array, Arrays, Buffer, Launch, LocalMemory, Misfit, Plan
from tuner.core.points import Point, PointArray
from tuner.core.space import Config, Grid, Rule, Space, describe_config
from tuner.core.trial import Entry, Outcome, Phase, Status, Trial, entry_key, interval
