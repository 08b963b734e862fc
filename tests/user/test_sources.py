"""A list of sources, and macros that a source defines outright."""

import random
import re
import subprocess

import numpy as np
import pytest

import tuner
from tests.formats.test_c_ranges import run_sizes
from tests.helpers import cli, exec_url, query, table_path
from tuner.support.line_marks import marked_lines
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

AWKWARD = """#define TWICE(a) \\
  ((a) + /* a comment
  of two lines */ (a))
#if 0
skipped; text
#elif 1 /* this
one */
kernel void k(global int *y) { // why; not
  printf("a; {b} // c");
  y[0] = TWICE(2) >> 1; y[1] += 1e+3f;
}
#endif
last line
"""
OUT = [tuner.Out(shape=[2], dtype=np.int32)]


def test_parts_mean_what_their_joined_text_does_wherever_they_are_cut(program, full):
    rng = random.Random(0)
    cuts = [[place] for place in range(len(AWKWARD) + 1)]
    cuts += [sorted(rng.choices(range(len(AWKWARD)), k=12)) for _ in range(300 if full else 30)]
    texts = [AWKWARD]
    for places in cuts:
        texts.append(tuner.load_source([AWKWARD[a:b] for a, b in zip([0, *places], [*places, None], strict=True)]))

    command = [program("cc"), "-E", "-P", "-x", "c", "-"]
    done = subprocess.run(
        command, input="\n#undef TWICE\nNEXT\n".join(texts), capture_output=True, text=True, check=True
    )
    whole, *others = (re.findall(r'".*?"|\w+|[<>+=]+|\S', text) for text in done.stdout.split("NEXT"))
    assert others == [whole] * len(cuts)


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        ("constant int a = 1;\n", "\n\nfault\n", "second.cl:3"),
        ("constant int a = 1;", "fault\n", "second.cl:1"),
        ("\nfault;", "\n", "source 0:2"),
        ("/* open", "\nshut */\nfault\n", "second.cl:3"),
        ("#if 0\n\n\n\n", "#endif\nfault\n", "second.cl:2"),
        ("", '#include "beside.h"\n', "beside.h:2"),
    ],
)
def test_a_message_names_the_part_and_its_line(tmp_path, intel, first, second, place):
    (tmp_path / "second.cl").write_text(second)
    (tmp_path / "beside.h").write_text("\nfault\n")
    source = [first, tmp_path / "second.cl", "kernel void k(global int *y) {}"]
    with pytest.raises(tuner.NoWorkingConfig, match=f"{place}:1: error"):
        tuner.run_kernel(source, "k", OUT, global_size=1, device=str(intel))


TILES = """
#include "tile.h"
#define PASTE(a, b) a##b
#define VECTOR(n) PASTE(int, n)
// #define TILE 5
kernel void k(global int *y) { y[0] = sizeof(VECTOR(TILE)) / 4; y[1] = TILES; }
"""
HEADER = """#ifndef TILE
#define TILES 7
#endif
#undef TILE
#  define TILE /* how
wide */ \\
 2
constant int mark = 0;
"""


@pytest.fixture
def tiles(tmp_path):
    (tmp_path / "tile.h").write_text(HEADER)
    return {
        "source": ["#define UNUSED 1\n", TILES],
        "entry": "k",
        "args": OUT,
        "include_dirs": [tmp_path],
        "expected": [np.int32([8, 7])],
        "space": {"TILE": [2, 8]},
        "global_size": 1,
        "override": ["TILE"],
    }


def test_an_override_changes_only_the_value(tiles, intel):
    call = {name: value for name, value in tiles.items() if name not in ("expected", "space")}
    assert tuner.run_kernel(**call, config={"TILE": 4}, device=str(intel))[0].tolist() == [4, 7]


@pytest.mark.full_only
@pytest.mark.parametrize("is_remote", [False, True])
def test_an_overridden_macro_is_tuned_verified_and_exported(
    tiles, tmp_path, pocl, program, oclgrind, is_remote, request
):
    at = exec_url(request.getfixturevalue("agent")) if is_remote else None
    where = {"device": pocl.name, "dir": tmp_path, "at": at, "sanitize": True}
    with pytest.raises(tuner.InputError, match=r'its own #define TILE.*override=\["TILE"\]'):
        tuner.tune_kernel(**{**tiles, "override": []}, **where)

    assert tuner.tune_kernel(**tiles, **where).best.config == {"TILE": 8}
    assert (tmp_path / "tile.h").read_text() == HEADER
    ((trial,),) = query(tmp_path, "SELECT min(id) FROM trials WHERE status = 'wrong'")
    assert "is 2, expected 8" in cli("retry", trial, cwd=tmp_path, status=1).stdout
    cli("verify", table_path(tmp_path), "--device", pocl.name, cwd=tmp_path)

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    run_sizes([program("cc"), "-std=c99"], tmp_path, [(each, "ok") for each in ("load k", "run", "read args[0] y")])
    assert np.fromfile(tmp_path / "y", np.int32).tolist() == [8, 7]


def test_an_override_keeps_the_line_numbers(tiles):
    (kernel,) = problem_of_call(KernelCall(**tiles)).operation.kernels
    lines = marked_lines(kernel.plan(None, {"TILE": 8}).launches[0].source)
    assert [(line.file, line.number) for line in lines if "mark" in line.text] == [("tile.h", 8)]


def test_sizes_defines_generated_sources_and_baselines_override_too(tmp_path, intel):
    source = "#define A 1\n#define B 1\nkernel void k(global int *y) { y[0] = A; y[1] = B; }"
    call = {"entry": "k", "args": OUT, "global_size": 1, "override": ["A", "B"], "device": str(intel)}
    assert tuner.run_kernel(source, sizes={"A": 3}, defines={"B": 4}, **call)[0].tolist() == [3, 4]
    assert tuner.run_kernel(lambda c: [source], config={"A": 5, "B": 6}, **call)[0].tolist() == [5, 6]

    baseline = tuner.Baseline({"A": 9}, entry="k")
    result = tuner.tune_kernel(source, space={"A": [2, 9], "B": [3]}, expected=baseline, dir=tmp_path, **call)
    assert result.best.config["A"] == 9


def test_an_override_that_is_never_reached_gets_a_warning(tmp_path, intel):
    source = "#if 0\n#define A 1\n#endif\nkernel void k(global int *y) { y[0] = 1; y[1] = 2; }"
    call = {"space": {"A": [1]}, "expected": [np.int32([1, 2])], "global_size": 1, "override": "A"}
    with pytest.warns(UserWarning, match="reaches no #define A"):
        tuner.tune_kernel(source, "k", OUT, **call, device=str(intel), dir=tmp_path)


@pytest.mark.full_only
def test_a_range_takes_a_list_and_an_override(tmp_path, intel):
    source = ["#define WIDE 1\n", "kernel void k(global int *y) { y[get_global_id(0)] = WIDE; }"]
    result = tuner.tune_kernel(
        source,
        "k",
        [tuner.Out(shape=["N"], dtype=np.int32)],
        expected=lambda c: [np.full(c["N"], 3)],
        constants={"N": tuner.Range(1, 9)},
        space={"WIDE": [1, 3]},
        override=["WIDE"],
        global_size=["N"],
        device=str(intel),
        dir=tmp_path,
    )
    assert result.table.lookup("k", N=5).config == {"WIDE": 3}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"source": []}, "the list is empty"),
        ({"source": [TILES, b"x"]}, r"source\[1\]: give OpenCL text or a Path, not bytes"),
        ({"source": [TILES, "missing.cl"]}, "missing.cl"),
        ({"override": {"TILE": 8}}, "override: give a list"),
        ({"override": ["TIEL"]}, "have a #define TIEL"),
        ({"override": ["TILES"]}, "TILES is no parameter, size or name in defines"),
        ({"override": ["VECTOR"]}, "VECTOR takes arguments"),
        ({"source": [TILES, "int TUNED_TILE;"]}, "needs the name TUNED_TILE"),
    ],
)
def test_mistakes_are_refused(tiles, changes, cause):
    with pytest.raises(tuner.InputError, match=cause):
        problem_of_call(KernelCall(**{**tiles, **changes}))
