import functools
import types

import numpy as np
import pytest

from tuner.support.fingerprint import fingerprint

SCRIPT = """
import numpy as np
LIMIT, WANT = 0.1, np.array([1.0, 2.0])
def gap(got): return np.abs(got - WANT).max() * helpers.WEIGHT
class Judge:
    slack = 1
    def __init__(self): self.own = 5
    def __call__(self, got, power=2): return [gap(each) ** power < LIMIT * self.slack for each in got]
check = Judge()
"""


def check_of(script, weight=1):
    helpers = types.ModuleType("helpers")
    helpers.WEIGHT = weight
    namespace = {"__name__": "__main__", "helpers": helpers}
    exec(script, namespace)
    return namespace["check"]


def test_the_same_code_and_values_hash_alike_wherever_they_stand():
    assert fingerprint(check_of(SCRIPT)) == fingerprint(check_of("\n\n# a comment" + SCRIPT))
    assert fingerprint(check_of(SCRIPT)) != fingerprint(check_of(SCRIPT, weight=2))


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.1", "0.2"), ("2.0", "3.0"), (".max", ".min"), ("<", "<="), ("= 1", "= 2"), ("= 5", "= 6"), ("=2", "=3")],
)
def test_any_change_that_a_function_reaches_changes_the_hash(old, new):
    assert fingerprint(check_of(SCRIPT)) != fingerprint(check_of(SCRIPT.replace(old, new)))


def test_a_users_modules_are_followed_to_any_depth_and_late_imports_are_never_reused():
    def nested(weight):
        inner = types.ModuleType("helpers.inner")
        inner.value = weight
        return fingerprint(check_of(SCRIPT.replace("helpers.WEIGHT", "helpers.WEIGHT.value"), inner))

    assert nested(1) == nested(1) != nested(2)
    for module, is_reused in (("my_reference", False), ("scipy.linalg", True), ("math", True)):
        late = check_of(f"def check(got):\n    import {module}")
        assert (fingerprint(late) == fingerprint(late)) is is_reused


def test_arrays_count_by_value_shape_and_type():
    values = np.zeros(6, np.int32)
    others = [values, values.reshape(2, 3), values.view(np.float32), values + 1, functools.partial(max, values)]
    assert len(set(map(fingerprint, others))) == 5
    assert fingerprint(values) == fingerprint(np.zeros(12, np.int32)[::2])


def test_what_cannot_be_looked_into_is_never_taken_as_unchanged():
    generator = np.random.default_rng(0)
    assert fingerprint(generator) != fingerprint(generator)
