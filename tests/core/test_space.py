import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tuner
from tuner import InputError, Space
from tuner.core.space import Grid

RULES = {
    "A * B <= 24": lambda a, b, c: a * b <= 24,
    "(A + C) % 3 != 0": lambda a, b, c: (a + c) % 3 != 0,
    "C % B == 0": lambda a, b, c: b != 0 and c % b == 0,
    "A < C or B == 2": lambda a, b, c: a < c or b == 2,
    "ceil_div(C, 2) != A": lambda a, b, c: (c + 1) // 2 != a,
}
values = st.lists(st.integers(0, 12), min_size=1, max_size=6, unique=True)


@given(values, values, values, st.lists(st.sampled_from(sorted(RULES)), max_size=3), st.booleans())
def test_listing_iteration_and_membership_agree_with_brute_force(a, b, c, chosen, as_functions):
    functions = [lambda config, rule=rule: RULES[rule](config["A"], config["B"], config["C"]) for rule in chosen]
    space = Space({"A": a, "B": b, "C": c}, functions if as_functions else chosen)
    every = [dict(zip("ABC", combination, strict=True)) for combination in itertools.product(a, b, c)]
    legal = [config for config in every if all(function(config) for function in functions)]
    assert list(space) == [config for config in every if config in space] == legal
    grid = Grid(space)
    if legal:
        assert [grid.config(point) for point in grid.listing.points] == legal
        assert next(grid.nearest(legal[-1])) == legal[-1]
    else:
        with pytest.raises(InputError, match="no config is legal"):
            next(grid.nearest({}))


def test_an_empty_space_names_the_rule_that_emptied_it():
    with pytest.raises(InputError, match=r"'A \* B > 99'"):
        Grid(Space({"A": [1, 2], "B": [3, 4]}, ["A < 2", "A * B > 99", "B > 0"])).listing  # noqa: B018


def test_a_space_of_a_billion_is_sampled_and_its_size_estimated():
    space = Space({f"P{i}": range(10) for i in range(9)}, ["(P0 + P1 + P2) % 10 == 0", "(P3 + P8) % 10 == 3"])
    grid = Grid(space)
    assert not grid.listing.complete
    assert grid.listing.count == pytest.approx(1e7, rel=0.1)
    assert all(grid.config(point) in space for point in grid.listing.points[:200])
    assert all(len(np.unique(column)) == 10 for column in grid.listing.points.T)


def test_a_few_legal_configs_in_a_large_space_are_all_found():
    space = Space({"A": range(300), "B": range(300)}, [lambda c: c["A"] + c["B"] == 5])
    assert (Grid(space).listing.complete, Grid(space).listing.count) == (True, 6)


@pytest.mark.parametrize(
    ("parameters", "rules", "message"),
    [
        ({"A": []}, [], "from 1 to"),
        ({"A": 4}, [], "give a list"),
        ({"A": "abc"}, [], "give a list"),
        ({"A": [None]}, [], "not a finite number"),
        ({"A": range(10**12)}, [], "from 1 to 100,000"),
        ({"VEC": [1]}, ["VEK > 1"], "did you mean 'VEC'"),
        ({"A": [1]}, [True], "neither an expression"),
    ],
)
def test_mistakes_are_named(parameters, rules, message):
    with pytest.raises(InputError, match=message):
        Space(parameters, rules)


@pytest.mark.parametrize(("rule", "count"), [("A * B * C == 1024", 63), ("8 <= A + B + C < 10 and A != B", 42)])
def test_a_narrow_rule_over_a_billion_points_is_listed_whole(rule, count):
    space = tuner.Space({name: range(1, 1001) for name in "ABC"}, [rule])
    listing = Grid(space).listing
    assert (listing.complete, listing.count) == (True, count)
    assert all(Grid(space).is_legal(tuple(point)) for point in listing.points.tolist())
