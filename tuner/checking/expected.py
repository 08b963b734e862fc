"""One problem's inputs under a seed, and the answer that each config must give."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.checking.code_traits import CodeTraits, traits_of
from tuner.checking.fitted_limit import root_mean_square
from tuner.checking.random_inputs import uniform
from tuner.checking.recorded_reference import recorded_reference
from tuner.checking.user_references import approximate_tolerance, user_reference
from tuner.checking.viewed_reference import through_views
from tuner.core import Baseline, Config, Tolerance
from tuner.core.identity import data_digest
from tuner.core.plan import Array, Arrays, Buffer, Plan
from tuner.core.problem import Problem
from tuner.core.space import config_key
from tuner.core.views import Region, regions_by_buffer
from tuner.errors import InputError, unknown
from tuner.support.function_fingerprint import function_fingerprint

# More elements than this do not all cancel by chance. Fewer have, where they are under this part of their usual size.
_FEW_ELEMENTS = 32
_CANCELLED = 1 / 8


class Expected(NamedTuple):
    """Expected values with a tolerance of their own."""

    values: Array
    tolerance: Tolerance | None


class _CaseKey(NamedTuple):
    """All that a case's references are made from. `config` is None where the expected values do not follow it."""

    outputs: Sequence[Buffer]
    regions: Mapping[str, Sequence[Region]]
    code: CodeTraits | None
    config: object


class _Digested(NamedTuple):
    """A hash of all that a verdict depends on, and what it was made from."""

    fixed_digest: str
    inputs: Arrays
    references: Mapping[str, Reference] | None
    digest: str


class ExpectedOutputs:
    """One problem's inputs under a seed, and the outputs that each config must give.

    What the user's functions return is checked here against the plan, so that a mistake is one clear error.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem = problem
        operation = problem.operation

        rng = np.random.default_rng(seed)
        given = {buffer.name: buffer for buffer in problem.buffers if buffer.role in ("input", "inout")}
        made = operation.inputs(problem.fields, rng) if operation.inputs else {}
        if strangers := made.keys() - given.keys():
            raise InputError(f"inputs: {unknown('input', strangers.pop(), given)}")
        self.inputs = {
            name: _as_input(made[name], buffer) if name in made else uniform(buffer, rng)
            for name, buffer in given.items()
        }

        expected = operation.reference(problem.fields, self.inputs) if operation.reference else {}
        self.baseline = expected if isinstance(expected, Baseline) else None
        # The expected values by name, a function of the config that gives them, or None until a baseline has run.
        self._expected: Any = None if self.baseline else expected

        self._latest_inputs: Arrays = self.inputs
        self._latest_case: Case | None = None
        self._latest_key: _CaseKey | None = None
        self._latest_expected: Any = None
        self._latest_digested: _Digested | None = None
        self._has_check_run = False
        # By whether the check had run, the hash of all that does not follow the config.
        self._fixed_digests: dict[bool, str] = {}

    @property
    def awaits_baseline(self) -> bool:
        return self._expected is None and self.baseline is not None

    @property
    def nbytes(self) -> int:
        """The host memory that the inputs and the latest case's expected values take."""
        references = self._latest_case.answer.references.values() if self._latest_case else ()
        return sum(each.nbytes for each in self.inputs.values()) + sum(each.expected.nbytes for each in references)

    def adopt(self, outputs: Arrays, plan: Plan) -> None:
        """Take the baseline's outputs as the expected ones. Where its plan approximates, an exact config may differ."""
        self._expected = outputs
        if traits_of(plan).is_approximate and not self._problem.tolerance.is_given:
            self._expected = {name: Expected(values, approximate_tolerance(values)) for name, values in outputs.items()}

    def case(self, config: Config, plan: Plan) -> Case:
        """Return a config's case. It is one object for as long as its data are, which spares the worker a transfer."""
        outputs = [buffer for buffer in plan.buffers if buffer.role in ("output", "inout")]
        operation = self._problem.operation
        inputs = self.inputs_of(config)
        _require_inputs(plan.buffers, inputs)

        follows_config = callable(self._expected)
        code = None if self._problem.is_built_in else traits_of(plan)
        regions = {} if self._problem.is_built_in else regions_by_buffer(plan)
        key = _CaseKey(outputs, regions, code, config_key(config) if follows_config else None)
        case = self._latest_case
        if case is None or self._latest_key != key:
            expected = self._expected(dict(config)) if follows_config else self._expected
            # A function mostly gives each config the same values, and fitting a limit to those is slow.
            latest = self._latest_key
            is_alike = latest is not None and latest._replace(config=None) == key._replace(config=None)
            if case is None or not (is_alike and _are_copies(expected, self._latest_expected)):
                case = Case(inputs, OutputCheck(self._references(expected, key)))
                self._latest_expected = expected
        if case.inputs is not inputs:
            case = Case(inputs, case.answer)
        self._latest_key, self._latest_case = key, case

        if operation.check:
            bound = functools.partial(self._run_check, operation.check, inputs, dict(config))
            return Case(inputs, OutputCheck(case.answer.references, bound, operation._trusts_check))
        return case

    def inputs_of(self, config: Config) -> Arrays:
        """Return a config's inputs. They are the same object for as long as its derived arrays are."""
        derive = self._problem.operation._config_inputs
        derived = derive(config) if derive else {}
        if any(self._latest_inputs.get(name) is not values for name, values in derived.items()):
            self._latest_inputs = {**self.inputs, **derived}
        return self._latest_inputs

    def digest(self, config: Config, plan: Plan) -> str:
        """Hash all the data that a verdict depends on. A baseline's plan is left to the caller."""
        fixed = self._fixed_digest()
        inputs = self.inputs_of(config)
        references = self.case(config, plan).answer.references if callable(self._expected) else None

        # Hashing is slow, and most configs share their arrays.
        latest = self._latest_digested
        if latest and latest.fixed_digest == fixed and latest.inputs is inputs and latest.references is references:
            return latest.digest

        digest = fixed
        if derive := self._problem.operation._config_inputs:
            digest = data_digest(digest, derive(config))
        if references is not None:
            digest = data_digest(digest, {name: each.expected for name, each in references.items()})
        self._latest_digested = _Digested(fixed, inputs, references, digest)
        return digest

    def _fixed_digest(self) -> str:
        """Hash the data that do not follow the config, and the user's check.

        The check is hashed once more after it has run. One that keeps state, such as the first outputs that it saw,
        thus stores its trials under a key that a fresh copy of it does not have.
        """
        if self._has_check_run not in self._fixed_digests:
            check = self._problem.operation.check
            digest = self._data_digest if check is None else data_digest(self._data_digest, function_fingerprint(check))
            self._fixed_digests[self._has_check_run] = digest
        return self._fixed_digests[self._has_check_run]

    @functools.cached_property
    def _data_digest(self) -> str:
        fixed = {} if self.baseline or callable(self._expected) else self._expected
        return data_digest(self.inputs, dict(_as_mapping(fixed)), None)  # The None is part of the stored keys.

    def _run_check(self, check: Callable[..., object], inputs: Arrays, config: Config, outputs: Arrays) -> object:
        self._has_check_run = True
        return check(self._problem.fields, inputs, outputs, config)

    def _references(self, expected: Any, key: _CaseKey) -> dict[str, Reference]:
        outputs = key.outputs
        expected = _as_mapping(expected)
        names = [buffer.name for buffer in outputs]
        if strangers := expected.keys() - set(names):
            raise InputError(f"expected values: {unknown('output', strangers.pop(), names)}")
        if self._problem.operation.check is None:
            for buffer in outputs:
                if buffer.name not in expected and (buffer.role == "output" or not expected):
                    raise InputError(f"{buffer.name} has no expected values; give some, or make it scratch")
        if not outputs:
            raise InputError("there is no output to check; mark at least one buffer as an output or in-out")

        return {b.name: self._reference(expected[b.name], b, key) for b in outputs if b.name in expected}

    def _reference(self, values: Any, buffer: Buffer, key: _CaseKey) -> Reference:
        tolerance = values.tolerance if isinstance(values, Expected) else None
        expected = _as_expected(values.values if isinstance(values, Expected) else values, buffer)
        is_recorded = self._problem.operation._is_recorded
        if not is_recorded:
            _refuse_all_nan(expected, buffer)

        # A built-in problem's inputs are drawn so that the usual limit sees every part of the work.
        if key.code is None:
            return Reference(buffer.name, expected, self._problem.tolerance)
        make = through_views(recorded_reference if is_recorded else user_reference, key.regions)
        tolerance = tolerance or self._problem.tolerance
        if not tolerance.is_given and (typical := self._scale_if_cancelled(buffer.name, expected)):
            tolerance = Tolerance(_typical=typical)
        return make(buffer, expected, tolerance, self.inputs, key.code)

    def _scale_if_cancelled(self, name: str, expected: Array) -> float:
        """Return how large a few floats are at a range's other sizes, where they are far smaller here; or else 0."""
        if self._problem.typical_output is None or expected.dtype.kind != "f" or expected.size > _FEW_ELEMENTS:
            return 0.0
        typical = self._problem.typical_output(name)
        return typical if root_mean_square([expected.reshape(-1)]) < _CANCELLED * typical else 0.0


def _are_copies(expected: Any, earlier: Any) -> bool:
    """Say whether two dicts have equal arrays. One that shares the earlier's memory may have overwritten that."""

    def is_copy(ours: Any, theirs: Any) -> bool:
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)) or np.may_share_memory(ours, theirs):
            return False
        return (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and ours.tobytes() == theirs.tobytes()

    has_same_names = isinstance(expected, Mapping) and expected.keys() == earlier.keys()
    return has_same_names and all(is_copy(values, earlier[name]) for name, values in expected.items())


def _require_inputs(buffers: Sequence[Buffer], inputs: Arrays) -> None:
    for buffer in buffers:
        if buffer.role in ("input", "inout"):
            given = inputs.get(buffer.name)
            if given is None or (given.shape, given.dtype.name) != (buffer.shape, buffer.dtype):
                raise InputError(f"the plan's {buffer} is not among the operation's buffers")


def host_bytes(problem: Problem) -> int:
    """Return the host memory that checking takes at its peak: two copies of each buffer, and two in float64."""
    return sum(2 * buffer.nbytes + 16 * buffer.size for buffer in problem.buffers)


def _as_mapping(expected: Any) -> Mapping[str, Any]:
    if not isinstance(expected, Mapping):
        raise InputError(f"reference: return a dict of arrays by output name, not {type(expected).__name__}")
    return expected


def _as_input(values: Any, buffer: Buffer) -> Array:
    if np.shape(values) != buffer.shape:
        raise InputError(f"inputs: {buffer.name} has shape {np.shape(values)}, and its buffer has {buffer.shape}")
    return np.asarray(values, buffer.dtype, order="C")


def _refuse_all_nan(expected: Array, buffer: Buffer) -> None:
    if expected.dtype.kind == "f" and np.isnan(expected.max()) and np.isnan(expected).all():
        raise InputError(f"the expected values for {buffer.name} are all NaN, which checks nothing; change the inputs")


def _as_expected(values: Any, buffer: Buffer) -> Array:
    """Return expected values as they are compared: structs whole, floats in any precision, and integers exactly."""
    expected = np.asarray(values)
    if expected.dtype.names and (*expected.shape, expected.itemsize) == buffer.shape and buffer.dtype == "uint8":
        return np.ascontiguousarray(expected)
    if expected.shape != buffer.shape and not (expected.ndim == 0 and buffer.size == 1):
        raise InputError(f"the expected values for {buffer.name} have shape {expected.shape}, not {buffer.shape}")
    if expected.dtype.kind not in "biuf":
        raise InputError(f"the expected values for {buffer.name} are {expected.dtype}, not real numbers")

    expected = expected.reshape(buffer.shape)
    if np.dtype(buffer.dtype).kind == "f":
        return expected if expected.dtype.kind == "f" and expected.itemsize <= 8 else expected.astype(np.float64)

    with np.errstate(invalid="ignore"):
        exact = expected.astype(buffer.dtype, copy=False)
    if exact is not expected and not np.array_equal(exact, expected):
        raise InputError(f"the expected values for {buffer.name} are not all {buffer.dtype} values; convert them")
    return exact
