"""Options, names and values from a program, on their way into a script."""

import ast

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tests.helpers import PAPER_GPU
from tuner.capture.build_options import joined, read_options
from tuner.capture.names import plain_name
from tuner.capture.pointer_uses import only_reads_elements
from tuner.capture.python_text import comment, literal
from tuner.capture.recording import CannotReplay, Launch
from tuner.capture.space import starting_space


def test_options_are_sorted_into_macros_and_flags():
    options = read_options('-DA=1 -D B -I "a -DC=2" -Iinclude -D "S=a b" -DGONE=1 -UGONE -U OTHER -D A=2 -w\n-DE=')
    assert options.macros == {"A": "2", "B": None, "E": ""}
    assert options.flags == ['-D "S=a b"', "-U OTHER", "-w"]


def test_a_macros_last_definition_counts():
    options = read_options("-DLETTER=2 -DLETTER='a'")
    assert (options.macros, options.flags) == ({}, ["-D LETTER='a'"])


@pytest.mark.parametrize(
    ("body", "only_reads"),
    [
        ("for (int j = i; j && next[j] != 0; j = next[next[j]]) y[next[j]] = next[j] <= 2; // next[i] = 0", True),
        ("next[row[i]] = 0;", False),
        ("(next[i].x) >>= 1;", False),
        ("++next[i];", False),
        ("atomic_inc(&next[i]);", False),
        ("vstore4(0, i, next);", False),
        ("*next = 0;", False),
        ("\n#define AT(i) next[i]\nAT(0) = 1;", False),
    ],
)
def test_only_a_plain_read_counts_as_one(body, only_reads):
    source = f"kernel void walk(global int *y, global int *restrict next) {{ {body}\n}}"
    assert only_reads_elements(source, "next") == only_reads


def test_parts_whose_macros_disagree_are_refused():
    with pytest.raises(CannotReplay, match="macro N"):
        joined([read_options("-DN=1"), read_options("-DN=2")])


@given(st.text(st.characters()))
def test_text_stays_text(text):
    assert ast.literal_eval(literal(text)) == text
    assert not ast.parse(f"# {comment(text)}").body
    assert plain_name(text).isidentifier() and plain_name(text).isascii()
    assert "/" not in plain_name(text, ".-") and plain_name(text, ".-")[0] not in ".-"


@given(st.floats(width=32, allow_nan=False))
def test_a_float_is_spelt_exactly(value):
    assert np.float32(eval(literal(np.float32(value)))).tobytes() == np.float32(value).tobytes()


def test_a_space_starts_from_the_programs_launch():
    launch = Launch(1, [1920, 7], None, None, [], [])
    source = "#define FIXED 3\n#undef REDONE\n#define REDONE 2\n#ifndef N\n#define N 1\n#endif\nint LOCAL_X;"
    space = starting_space(launch, {"N": "8", "OCTAL": "010", "REDONE": "1", "ON": None}, source, PAPER_GPU)

    assert (space.macros, space.defines) == ({"N": 8, "OCTAL": "010"}, {"REDONE": 1, "ON": 1})
    assert space.local_sizes == {"LOCAL_X_2": [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128], "LOCAL_Y": [0, 1, 7]}
    assert space.own_macros == {"FIXED": 3}
