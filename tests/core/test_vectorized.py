import itertools

import numpy as np
from hypothesis import given, settings, strategies as st

from tuner.core import parse
from tuner.core.vectorized import evaluate_all

FORMS = [
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "//", "%", "<", "==", ">=", "and", "or")),
    *("({0} < {1} <= 2)", "({} if {} else 3)", "(not {} or -{})", "({} ** 2 + {})"),
    *(f"{name}({{}}, {{}})" for name in ("min", "max", "ceil_div", "round_up")),
    *(f"{name}({{}} / {{}})" for name in ("int", "round", "ceil", "floor", "abs")),
]
TEXTS = st.recursive(
    st.sampled_from(["A", "B", "0", "2", "0.5", "True"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=8,
)
PAIRS = np.array(list(itertools.product([-7, -1, 0, 1, 2, 6], repeat=2)))


def one_by_one(text, a, b):
    try:
        return parse(text)({"A": a, "B": b})
    except ZeroDivisionError:
        return np.nan


@given(TEXTS)
@settings(max_examples=300)
def test_it_gives_what_python_does(text):
    if (found := evaluate_all(text, {"A": PAIRS[:, 0], "B": PAIRS[:, 1]})) is not None:
        np.testing.assert_array_equal(
            np.broadcast_to(found, len(PAIRS)), [one_by_one(text, *p) for p in PAIRS.tolist()]
        )


def test_it_declines_what_float64_cannot_hold_and_takes_the_usual():
    values = {"A": np.array([3, 2**30 + 1]), "T": "x"}
    assert [evaluate_all(text, values) for text in ("A * A", "T == 'x'", "A in [A]")] == [None] * 3
    assert list(evaluate_all("A % 2 == 1 and A < 9", values)) == [1, 0]
