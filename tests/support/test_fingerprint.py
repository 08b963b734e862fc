import cmath
import functools
import math

import numpy as np

from tuner.support.fingerprint import fingerprint


def test_arrays_count_by_value_shape_and_type():
    values = np.zeros(6, np.int32)
    others = [values, values.reshape(2, 3), values.view(np.float32), values + 1, functools.partial(max, values)]
    assert len(set(map(fingerprint, others))) == 5
    assert fingerprint(values) == fingerprint(np.zeros(12, np.int32)[::2])


def test_a_function_among_data_counts_by_what_it_computes():
    assert fingerprint([1, math.isclose]) == fingerprint([1, math.isclose]) != fingerprint([1, cmath.isclose])


def test_what_cannot_be_looked_into_is_never_taken_as_unchanged():
    generator = np.random.default_rng(0)
    assert fingerprint(generator) != fingerprint(generator)
