"""Traits are those of the code that a config compiles and runs, and of nothing else in its source."""

import numpy as np
import pytest

from tuner.checking.code_traits import traits_of
from tuner.checking.compiled_code import compiled_tokens, value_of
from tuner.checking.precise_plan import precise_twin
from tuner.core import Buffer, Launch, Plan


def traits(body, head="", dtype="float32", count=0, **launch):
    kind = "half" if dtype == "float16" else "float"
    source = f"{head}\nkernel void k(global {kind} *y, const global {kind} *x, int n) {{\n{body}\n}}"
    buffers = [Buffer("y", "output", [1], dtype), Buffer("x", "input", [8], dtype)]
    return traits_of(Plan(buffers, [Launch(source, "k", ["y", "x", np.int32(count)], [1], **launch)]))


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("#define MAX_N (1 << 26)\n#define EXP(v) native_exp(v)\n#define LARGE 1e6f", ""),
        ("#if 0\nnative_exp(1e6f)\n#endif", ""),
        ("", "const int native_width = 1, native_exp = 2;"),
        ("", "for (int j = 0; j < 8; j++) *y += x[j % 16777216];"),
        ("", "#if V == 1 || defined(FAST)\n*y = native_sin(*x);\n#elif V\n*y = sin(*x);\n#endif"),
        ("", "#if defined(cl_khr_fp64) && V\n*y = native_sin(*x);\n#endif"),
        ("float unused(float v) { return native_exp(v); }\nkernel void other(global float *y) { *y = cos(*y); }", ""),
        ("", 'printf("native_exp(1e6)");'),
    ],
)
def test_code_that_does_not_run_leaves_no_trace(head, body):
    assert traits(body, head, count=1 << 20, defines={"V": 0}) == traits("")


@pytest.mark.parametrize(
    ("head", "body", "launch"),
    [
        ("", "#if V == 1\n*y = native_exp(*x);\n#endif", {"defines": {"V": 1}}),
        ("", "#ifdef FAST\n*y = native_exp(*x);\n#endif", {"options": ["-D FAST"]}),
        ("", "*y = EXP(*x);", {"defines": {"EXP": "half_exp"}}),
        ("#define JOIN(a, b) a##b\n#define CALL JOIN", "*y = CALL(native_, exp)(*x);", {}),
        ("#ifdef __NV_CL_C_VERSION\n#define EXP native_exp\n#else\n#define EXP exp\n#endif", "*y = EXP(*x);", {}),
        ("float f(float v) { return fast_length(v); }\nfloat g(float v) { return f(v); }", "*y = g(*x);", {}),
        ("", "", {"options": ["-cl-fast-relaxed-math"]}),
    ],
)
def test_an_approximation_that_may_run_is_found(head, body, launch):
    assert traits(body, head, **launch).is_approximate


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("#define N (1 << 20)", "for (int j = 0; j < N; j++) *y += 1;"),
        ("constant int length = 1024 * 1024;", "int left = length; while (left--) *y += 1;"),
        ("void add(global float *y, int count) { for (int j = 0; j < count; j++) *y += 1; }", "add(y, n);"),
    ],
)
def test_a_loops_length_is_followed_to_its_number(head, body):
    assert traits(body, head, count=1 << 20).longest_loop == 1 << 20


@pytest.mark.parametrize(
    ("body", "arithmetic", "has_half_terms"),
    [
        ("y += n; float s = vload_half(0, x); vstore_half(s, 0, y);", "float32", False),
        ("vstore_half(vload_half(0, y) + vload_half(0, x), 0, y);", "float32", True),
        ("global half *row = y + n; vstore_half(vload_half(0, x), 0, row);", "float32", True),
        ("ushort h; vstore_half(1, 0, (half *)&h); vstore_half(vload_half(0, (half *)&h), 0, y);", "float32", True),
        ("float s = x[0] * x[1]; y[0] = s;", "float32", True),
        ("half s = x[0]; y[0] = s;", "float16", True),
        ("for (int j = 0; j < 8; j++) y[0] += x[j];", "float16", True),
    ],
)
def test_where_halves_are_rounded(body, arithmetic, has_half_terms):
    found = traits(body, dtype="float16")
    assert (found.arithmetic, found.has_half_terms) == (arithmetic, has_half_terms)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3 == 7", 1),
        ("8 - 2 - - 1", 7),
        ("- 7 / 2", -3),
        ("! ( 0x10 >> 4u )", 0),
        ("a && 0", 0),
        ("1 / 0", None),
    ],
)
def test_conditions_are_evaluated_as_in_c(text, value):
    assert value_of(text.split()) == value


@pytest.mark.parametrize(
    "source", ["#endif\n#else\n#define", "#if (\n) } k (", "#define k k k\nk", "#define f(\nf(", ""]
)
def test_a_broken_source_is_left_to_the_compiler(source):
    assert set(compiled_tokens("", source, "k")) <= {"k", "f", "(", ")", "}"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("#define VECTOR(n) float##n x\nVECTOR()", "float x"),
        ("#define JOIN(a, b) const a##b\nJOIN(, half)", "const half"),
        ("#define W 4\n#define JOIN(a, b) a##b b\nJOIN(float, W)", "floatW 4"),
        ("#define W 4\n#define JOIN(a, b) a##b\n#define OF(a, b) JOIN(a, b)\nOF(float, W)", "float4"),
        ("#define CALL(f, ...) f(0, ##__VA_ARGS__)\nCALL(g, 1, 2)", "g ( 0 , 1 , 2 )"),
        ("#if 9007199254740993 / 1 % 2 && -7 / 2 == -3\nexact\n#endif", "exact"),
    ],
)
def test_macros_are_joined_and_conditions_computed_as_in_c(source, expected):
    assert compiled_tokens("", source, "k") == expected.split()


def test_a_loop_may_be_as_long_as_a_member_of_an_enum():
    assert traits("for (int j = 0; j < N; j++) *y += *x;", "enum { M, N = 100000 };").longest_loop == 100000


def test_a_bracket_in_a_character_does_not_bring_in_unused_code():
    assert traits("char c = '(';", "float unused(float v) { return native_exp(v); }") == traits("")


@pytest.mark.parametrize(
    ("head", "options", "has_twin"),
    [
        ("#define F native_exp", [], True),
        ("#define FAST(name) native_##name\n#define F FAST(exp)", [], False),
        ("#ifdef BITS\n#define F(v) as_float(as_int(v))\n#else\n#define F exp\n#endif", [], True),
        ("#ifdef BITS\n#define F(v) as_float(as_int(v))\n#else\n#define F exp\n#endif", ["-DBITS"], False),
    ],
)
def test_there_is_no_precise_twin_where_some_rounding_would_stay(head, options, has_twin):
    launch = Launch(f"{head}\nkernel void k(global float *y) {{ *y = F(*y); }}", "k", ["y"], [1], options=options)
    assert (precise_twin(Plan([Buffer("y", "inout", [1])], [launch]), {}) is not None) is has_twin
