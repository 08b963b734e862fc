import os
import subprocess
import sys
import types

import numpy as np
import pytest
import scipy

from tuner.support.function_fingerprint import function_fingerprint as fingerprint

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


PRELUDE = """
import cmath, collections, dataclasses, enum, functools, math, operator, os, pathlib, re, time, types, typing
import numpy as np, scipy.sparse, scipy.special, tuner
"""
# Each script defines `check`, and computes something else with the second word in place of `@@` than with the first.
VARIANTS = [
    ("check = @@.isclose", "math", "cmath"),
    ("from @@ import sqrt\ncheck = lambda x: sqrt(x)", "math", "numpy"),
    ("check = @@.log1p", "np", "scipy.special"),
    ("check = np.@@.reduce", "add", "multiply"),
    ("check = np.array([@@]).dot", "1", "2"),
    ("check = {1: @@}.get", "1", "2"),
    ("check = (@@).__eq__", "1.0", "2.0"),
    ("check = @@.count", "str", "list"),
    ("check = re.compile('@@').match", "a", "b"),
    ("check = operator.itemgetter(@@)", "0", "1"),
    ("check = lambda @@: 1", "a", "b"),
    ("check = lambda @@: a", "a", "*a"),
    ("check = lambda a, @@ b: a", "/,", "*,"),
    ("check = lambda x: np.testing.assert_allclose(x, np.r_[1, 2], @@)", "1e-3", "1e-4"),
    ("W = np.ma.array([1, 2], mask=[0, @@])\ncheck = lambda x: x == W", "0", "1"),
    ("W = scipy.sparse.csr_array(np.eye(2) * @@)\ncheck = lambda x: W @ x", "1", "2"),
    ("W = collections.defaultdict(@@)\ncheck = lambda x: W[x]", "int", "list"),
    ("W = types.SimpleNamespace(a=@@)\ncheck = lambda x: W.a", "1", "2"),
    ("W = collections.namedtuple('W', '@@')(1, 2)\ncheck = lambda x: W.a", "a b", "b a"),
    ("class T(typing.NamedTuple):\n a: int\n def __call__(self): return @@\ncheck = T(1)", "1", "2"),
    ("class E(enum.IntEnum):\n A = 1\n def f(self): return @@\ncheck = lambda: E.A.f()", "1", "2"),
    ("class W:\n def __eq__(self, other): return @@\ncheck = lambda x: W() == x", "True", "False"),
    ("class W:\n def __init__(self): self.a = @@\ncheck = lambda x: W().a", "1", "2"),
    ("class W(float):\n def __lt__(self, other): return @@\nw = W(1)\ncheck = lambda x: w < x", "True", "False"),
    ("class M(type):\n def __call__(cls): return @@\nclass check(metaclass=M): pass", "1", "2"),
    ("class B:\n __slots__ = 'a',\nclass W(B): pass\ncheck = W()\ncheck.a = @@", "1", "2"),
    ("@dataclasses.dataclass(frozen=True)\nclass W:\n a: list = dataclasses.field(default_factory=list)\n"
     "check = W([@@])", "1", "2"),
    ("def check(x): return x < check.limit\ncheck.limit = @@", "1", "2"),
    ("check = functools.wraps(np.allclose)(lambda x: @@)", "1", "2"),
    ("@@ = 1\ncheck = lambda x: a + b", "a", "b"),
    ("helpers.LIMIT = @@\ndef check(x, module=helpers): return module.LIMIT", "1", "2"),
    ("helpers.LIMIT = @@\nread = lambda module: module.LIMIT\ncheck = lambda x: read(helpers)", "1", "2"),
    ("L = tuner.Tolerance(off_by_one=@@)\ncheck = lambda x: L.off_by_one", "0.1", "0.2"),
    ("B = tuner.Buffer('x', 'input', [@@])\ncheck = lambda x: B.size", "1", "2"),
]  # fmt: skip


@pytest.mark.parametrize(("script", "first", "second"), VARIANTS)
def test_functions_that_compute_different_things_differ_and_each_is_found_again(script, first, second):
    def hash_with(word):
        return fingerprint(check_of(PRELUDE + script.replace("@@", word)))

    assert hash_with(first) == hash_with(first) != hash_with(second)


def test_the_table_of_exception_handlers_counts():
    check = check_of("def check(x):\n try: return 1 / x\n except ZeroDivisionError: return 0")
    before = fingerprint(check)
    check.__code__ = check.__code__.replace(co_exceptiontable=b"")
    assert fingerprint(check) != before


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (np, "__version__", "0.1"),
        (scipy, "__version__", "0.1"),
        (sys, "version_info", (3, 99, 0)),
        (np, "allclose", np.array_equal),
    ],
)
def test_another_version_or_a_patched_library_changes_the_hash(monkeypatch, owner, name, value):
    check = check_of(PRELUDE + "check = lambda x: np.allclose(scipy.special.erf(x), 1)")
    before = fingerprint(check)
    assert fingerprint(check) == before
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        after = fingerprint(check)
    assert after != before


@pytest.mark.parametrize(
    "expression",
    [
        "lambda name: getattr(helpers, name)",
        "lambda name: vars(helpers)[name]",
        "lambda name: helpers.__dict__[name]",
        "lambda name: operator.attrgetter(name)(helpers)",
        "lambda name: globals()[name]",
        "lambda text: eval(text)",
        "lambda: __import__('helpers')",
        "lambda: os.environ['LIMIT']",
        "lambda: time.time()",
        "lambda: open('want.txt').read()",
        "lambda: np.load('want.npy')",
        "lambda: np.fromfile('want.bin')",
        "lambda: np.memmap('want.bin')",
        "lambda: tuner.load_source('want.cl')",
        "lambda: np.random.rand()",
        "np.random.rand",
        "pathlib.Path('want.txt').read_text",
        "iter([1, 2]).__next__",
        "np.frompyfunc(abs, 1, 1)",
        "functools.cache(lambda: 1)",
    ],
)
def test_a_function_that_reads_what_cannot_be_seen_is_never_taken_as_unchanged(expression):
    check = check_of(f"{PRELUDE}check = {expression}")
    assert fingerprint(check) != fingerprint(check)


def test_an_ordinary_check_has_one_hash_in_every_process():
    script = """
import numpy as np
from tuner.support.function_fingerprint import function_fingerprint
want = np.arange(8.0)
check = lambda outputs, config: config["A"] in {"a", "b", "c"} and np.linalg.norm(outputs[0] - want) < 1e-4
print(function_fingerprint(check))
check([want], {"A": "a"})
print(function_fingerprint(check))
"""
    environments = [{**os.environ, "PYTHONHASHSEED": seed} for seed in ("1", "2")]
    printed = [subprocess.check_output([sys.executable, "-c", script], env=each) for each in environments]
    assert len(set(b" ".join(printed).split())) == 1


def test_a_check_that_holds_one_of_our_records_keeps_its_hash_in_another_release():
    script = """
import sys, types
sys.modules["tuner.version"] = types.SimpleNamespace(__version__=sys.argv[1])
import tuner
from tuner.support.function_fingerprint import function_fingerprint
assert tuner.__version__ == sys.argv[1]
output = tuner.Buffer("y", "output", [4])
print(function_fingerprint(lambda outputs, config: outputs[0].size == output.size))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script, release]) for release in ("1.0", "2.0"))
    assert first == second
