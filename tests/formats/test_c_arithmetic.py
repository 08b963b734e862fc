"""The header's expressions mean what Python's do."""

import random

import pytest

from tests.formats.c_programs import compiled
from tuner.core import parse
from tuner.errors import InputError
from tuner.formats.c_header import _render
from tuner.formats.c_header.terms import Terms

VALUES = {"K": 7, "ZERO": 0, "MODE": "wide", "TILES": [4, 8, 16]}
WITHOUT_A_LIBRARY = [
    *("-N // 7", "N // -M", "-N % 7", "N % -M", "(M - N) // K", "(M - N) % K", "ceil_div(M - N, 3)", "round_up(N, -M)"),
    *("N / M", "-N / 3", "N * N / (M * K)", "N / 7 // 0.3", "-N / 7 % 0.3", "N % -2.5", "0.0 * -N % 3", "N // (M - M)"),
    *(
        "N ** 2",
        "(-M) ** 3",
        "2 ** (M % 9 - 4)",
        "pow(M, 0)",
        "N * 65536 * 4096 // 3",
        "N << 31",
        "-N >> 3",
        "N >> 70",
    ),
    *("N & -M", "N | M", "N ^ -M", "~N", "+N", "abs(M - N)", "abs(-N / 3)", "gcd(N, -M, 12)", "gcd(N)", "N << M - 5"),
    *("round(N / 2)", "round(-N / 2)", "int(-N / 3)", "floor(-N / 3)", "ceil(N / 3)", "ceil(-N / 3)", "float(N)"),
    *("1 < N <= M", "N > 3 > 1 // (N - 2)", "N == N + 0.0", "N * N + 1 > float(N * N)", "N != M", "(N > 4) + (M >= 4)"),
    *("N and M % 2", "N % 2 or M / 2", "not N % 3", "N // ZERO if ZERO else N", "K // ZERO if N == 2 else M"),
    *("min(N, M / 2, 9)", "max([N, 2.0])", "N if MODE == 'wide' else M", "N in (1, 2, M)", "N % 20 not in TILES"),
    *("TILES[N % 8 - 4]", "[N, M][N > M]", "len([N, M]) * N", "N * max([2 * x for x in TILES])", "N / 2 & 1"),
    *("N if MODE else len(range(N))", "TILES[K] if N == 2 else M", "N if 1 // ZERO else M"),
]
WITH_A_LIBRARY = [
    "2 ** ceil(log2(N))",
    "int(sqrt(N))",
    "N ** 0.5",
    "M ** -2",
    "(N - M) ** 0.5",
    "log2(N - 1)",
    "0 ** -M",
]

PROGRAM = """
#include "tuned_tables.h"
int main(void) {
  int term;
  long long sizes[3] = {0, 0, 0};
  while (scanf("%d %lld %lld", &term, &sizes[0], &sizes[1]) == 3) {
    const tuned_number number = tuned_evaluate(term, sizes);
    if (number.fault) puts(number.fault);
    else if (number.is_real) printf("%a\\n", number.real);
    else printf("%lld\\n", number.whole);
  }
  return 0;
}
"""


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["N", "N", "M", "K", "3", "(-5)", "2.5", "0.1"])
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    forms = [f"({a} {sign} {b})" for sign in ("+", "-", "*", "/", "//", "%", "<", "==", "and", "or")]
    forms += [f"{name}({a}, {b})" for name in ("min", "max", "ceil_div", "round_up")]
    forms += [f"{name}({a})" for name in ("-", "abs", "int", "round", "ceil", "floor")]
    return rng.choice([*forms, f"({a} if {b} else {c})"])


def in_python(text, sizes):
    try:
        value = parse(text)({**VALUES, **sizes})
    except (ZeroDivisionError, InputError):
        return None
    return value.hex() if isinstance(value, float) else int(value)


def in_c(line):
    if "0x" in line:
        return float.fromhex(line).hex()
    return int(line) if line.lstrip("-").isdigit() else None


def evaluated(texts, points, folder, compiler, *libraries):
    """Yield each expression at each point, with the line that C prints for it."""
    terms = Terms()
    numbers = [terms.add(text, ["N", "M"], VALUES) for text in texts]
    assert terms.needs_math_library == bool(libraries)
    nothing = dict.fromkeys(("texts", "models", "entries", "ranges", "missing"), ())
    (folder / "tuned_tables.h").write_text(_render("header.h.jinja", "tuned", terms=terms, format=1, **nothing))
    (folder / "main.c").write_text(PROGRAM)

    run = compiled([compiler, "-std=c99"], folder / "main.c", folder, *libraries)
    lines = iter(run(f"{number} {point['N']} {point['M']}" for number in numbers for point in points))
    return [(text, point, next(lines)) for text in texts for point in points]


def points_up_to(bits, rng, count):
    small = [{"N": n, "M": m} for n in (1, 2, 3, 5, 8) for m in (1, 2, 8)]
    return small + [{"N": rng.randint(1, 1 << rng.randint(1, bits)), "M": rng.randint(1, 30)} for _ in range(count)]


def test_expressions_give_pythons_values_to_the_bit_or_fail_where_it_does(tmp_path, program):
    rng = random.Random(0)
    randoms = [random_expression(rng, 4) for _ in range(300)]
    too_large = ["N * N * N * N", "N * N + N * N + N * N", "-N * N * 2", "N << 62", "N ** 3", "int(N * 1e30)"]
    points = [*points_up_to(31, rng, 25), {"N": 2**31, "M": 3}, {"N": 2**31 - 1, "M": 29}]

    overflows = 0
    for text, point, line in evaluated([*WITHOUT_A_LIBRARY, *too_large, *randoms], points, tmp_path, program("cc")):
        expected = in_python(text, point)
        if line != "needs more than 64 bits":
            assert in_c(line) == expected, (text, point, line)
        elif text in randoms:  # Some value on the way may be too large, where the result is not.
            assert point["N"] > 2**10, (text, point)
        else:
            assert abs(expected) >= 2**63, (text, point)
            overflows += 1
    assert overflows >= len(too_large)


def test_roots_logarithms_and_real_powers_take_the_math_library(tmp_path, program):
    points = points_up_to(40, random.Random(0), 100) + [{"N": 2**bits, "M": 2} for bits in range(40)]
    for text, point, line in evaluated(WITH_A_LIBRARY, points, tmp_path, program("cc"), "-lm"):
        assert in_c(line) == in_python(text, point), (text, point, line)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("max([x for x in TILES if x < N])", r"\[x for x in TILES if x < N\]"),
        ("len(range(N))", r"range\(N\)"),
        ("('a' if N > 1 else 'b') == MODE", "'a'"),
        ("N * 2 ** 64 % 7", "18446744073709551616"),
    ],
)
def test_what_c_cannot_work_out_is_refused_by_name(text, named):
    with pytest.raises(InputError, match=f"C cannot work (out|with) .*{named}"):
        Terms().add(text, ["N"], VALUES)
