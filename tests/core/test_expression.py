import contextlib
import math

import pytest
from hypothesis import given, settings, strategies as st

from tuner import InputError, Space
from tuner.core import points
from tuner.core.expression import MAX_LIST_STEPS, parse
from tuner.core.space import Grid

OPERATORS = st.sampled_from(["+", "-", "*", "//", "%", "<", "==", ">=", "and", "or", "&", "|"])
arithmetic = st.recursive(
    st.one_of(st.integers(0, 99).map(str), st.sampled_from(["A", "B"])),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, OPERATORS, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("({} if {} else -{})".format, inner, inner, inner),
    ),
    max_leaves=10,
)
PIECES = [*"()[],.*+-%<A19 ", "**", "<<", "'x'", " for A in ", "range", "list", "max", "lambda:", "__class__", " if "]


@given(arithmetic, st.integers(-50, 50), st.integers(-50, 50))
def test_arithmetic_agrees_with_pythons(text, a, b):
    try:
        wanted = eval(text, {"A": a, "B": b})
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            parse(text)({"A": a, "B": b})
    else:
        assert parse(text)({"A": a, "B": b}) == wanted


@given(st.integers(0, 10**6), st.integers(1, 1000))
def test_ceil_div_and_round_up(n, m):
    values = {"N": n, "M": m}
    assert parse("ceil_div(N, M)")(values) == math.ceil(n / m)
    assert parse("round_up(N, M)")(values) == math.ceil(n / m) * m


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_any_text_gives_plain_data_or_a_clear_error(text):
    with contextlib.suppress(InputError, ZeroDivisionError):
        expression = parse(text)
        expression.require(["A"])
        assert isinstance(expression({"A": 3}), int | float | str | list | tuple)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "open('x')",
        "eval('1')",
        "A.__class__",
        "(1).real",
        "'{0.__class__}'.format(A)",
        "f'{A:>999999999}'",
        "(lambda: 1)()",
        "[max][0](1, 2)",
        "(A := 2)",
        "9**9**9",
        "pow(9, 10**9)",
        "1 << 10**9",
        "(2**200) * (2**200)",
        "'x' * 10**9",
        "[0] * 10**9",
        "'%999999999d' % 1",
        "range(10**12)",
        "[i for i in range(9999) for j in range(9999)]",
        "[max(range(99999)) for i in range(9999)]",
        "[[j for j in range(9999)] for i in range(9999)]",
        "(" * 999 + "1" + ")" * 999,
        "1" + "+1" * 9999,
    ],
    ids=range(23),
)
def test_no_import_attribute_or_unbounded_work(text):
    with pytest.raises(InputError):
        parse(text)({"A": 1}, MAX_LIST_STEPS)


def test_rules_that_are_slow_in_sum_are_stopped(monkeypatch):
    monkeypatch.setattr(points, "MAX_SECONDS", -1)
    with pytest.raises(InputError, match="simplify the rule 'A & 0'"):
        Grid(Space({"A": [1]}, ["A & 0"])).listing  # noqa: B018
