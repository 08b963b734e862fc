"""The C header of tables, compiled and run."""

import dataclasses
import itertools
import json
import subprocess

import numpy as np
import pytest

import tuner
from tests.helpers import FIXTURES, PAPER_GPU, ROOT, cli, problem_of, table_path
from tuner.api import load_campaign
from tuner.core import first_default
from tuner.errors import InputError
from tuner.fleet.run import run_campaign
from tuner.formats.c_header import c_header, require_prefix
from tuner.store.folder import Folder
from tuner.store.tables import write_table
from tuner.tuning.placement import Placement
from tuner.tuning.progress import Progress
from tuner.tuning.stored.export_plans import gather_entries

EXAMPLE = ROOT / "examples" / "c"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
NASTY = 'a "b" */ ??/ \\ %s é\n#error'
SOURCE = (
    """/* a comment */
kernel void add(global int *total, const global int *x, int step, local int *spare) {  // "quoted" é
  spare[0] = step;
  total[0] += x[0] * spare[0];
}"""
    + "// "
    + "long " * 1000
)


@pytest.fixture
def compilers(program):
    return [[program("cc"), "-std=c99", *STRICT], [program("c++"), "-x", "c++", "-std=c++17", *STRICT]]


def output_of(compiler, source, folder, *libraries):
    subprocess.run([*compiler, "-I", folder, source, "-o", folder / "program", *libraries], check=True)
    return subprocess.run([folder / "program"], check=True, capture_output=True, cwd=folder).stdout.decode()


def test_the_example_runs_a_tuned_pipeline_that_matches_its_reference(tmp_path, pocl, compilers):
    campaign = load_campaign(EXAMPLE / "layer.toml", trials=1)
    (problem,) = campaign.problems
    pipelines = [kernel for kernel in problem.operation.kernels if kernel.name == "winograd"]
    problem = dataclasses.replace(problem, operation=dataclasses.replace(problem.operation, kernels=pipelines))
    campaign = dataclasses.replace(campaign, problems=[problem])
    run_campaign(campaign, Placement(str(pocl)), Folder(tmp_path), Progress())
    (shipped := tmp_path / "shipped").mkdir()
    table_path(tmp_path).rename(shipped / "table.json")
    assert cli("export", "c", "--table", "table.json", "-o", ".", cwd=shipped).stderr == ""
    released = FIXTURES / "v1" / "convolve.c"
    assert "winograd in 4 launches" in output_of(compilers[0], released, shipped, "-lOpenCL", "-lm")
    cli("export", "c", "--table", "table.json", "--runner", "-o", ".", cwd=shipped)
    (shipped / "build").mkdir()
    for compiler, built in zip(compilers, (4, 0), strict=True):
        assert f" {built} programs built" in output_of(compiler, EXAMPLE / "convolve.c", shipped, "-lOpenCL", "-lm")
    cut, changed, *_ = (shipped / "build").iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    changed.write_bytes(changed.read_bytes()[:-9] + b"x" * 9)
    for built in (2, 0):
        assert f" {built} programs built" in output_of(compiler, EXAMPLE / "convolve.c", shipped, "-lOpenCL", "-lm")
    assert len((EXAMPLE / "convolve.c").read_text().splitlines()) < 40

    document = json.loads((shipped / "table.json").read_text())
    document["entries"][0]["source_hash"] = "old"
    (shipped / "table.json").write_text(json.dumps(document))
    notes = []
    gather_entries([shipped / "table.json"], shipped, [], notes.append)
    assert "another source" in notes[0]
    document["entries"][0]["config"]["gemm.MR"] = "4\n#include <x>"
    (shipped / "table.json").write_text(json.dumps(document))
    (exported,) = gather_entries([shipped / "table.json"], shipped, [], notes.append)
    assert (exported.is_measured, exported.entry["median_ns"]) == (False, 0)
    assert isinstance(exported.entry["config"]["gemm.MR"], int)


def test_a_users_kernel_is_found_by_device_problem_and_node_and_its_text_stays_text(tmp_path, compilers):
    arguments = [tuner.InOut(np.zeros(1, np.int32)), np.int32([2]), np.int32(0x3F2F2A), tuner.Local(4)]
    sizes = {"sizes": {"N": 1}, "problem": {"note": NASTY}, "global_size": [1]}
    tuner.tune_kernel(SOURCE, "add", arguments, expected=[np.int32([2 * 0x3F2F2A])], space={}, **sizes, dir=tmp_path)
    tables = []
    for name, nodes in (("first", [NASTY]), (NASTY, ["other"])):
        document = json.loads(table_path(tmp_path).read_text())
        document["device"]["name"], document["entries"][0]["nodes"] = name, nodes
        document["device"]["model"] = name
        tables.append(tmp_path / f"{len(tables)}.json")
        tables[-1].write_text(json.dumps(document))
    (tmp_path / "my_tables.h").write_text(c_header(gather_entries(tables, tmp_path, [], pytest.fail), "my"))
    nasty = '"' + "".join(f"\\{byte:03o}" for byte in NASTY.encode()) + '"'
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "my_tables.h"
        static int place(const my_entry *entry) {{ return entry ? (int)(entry - my_entries) : -1; }}
        int main(void) {{
          const my_launch *launch = my_entries[0].launches;
          int step;
          memcpy(&step, launch->arguments[2].value, launch->arguments[2].bytes);
          printf("%d %d %d %d ", place(my_find(NULL, " first ", "add N=1 note=" {nasty})),
                 place(my_find(NULL, {nasty}, "add  note=" {nasty} " N=1")), place(my_find(NULL, NULL, "add N=1")),
                 place(my_find(NULL, NULL, "add N=10 note=" {nasty})));
          printf("%d %d %d ", place(my_find_node(NULL, NULL, {nasty})), place(my_find_node(NULL, "first", "other")),
                 place(my_find_node("elsewhere", NULL, "other")));
          printf("%d %x %d %d\\n", my_entries[0].buffers[0].fill == MY_FILL_ZERO, (unsigned)step,
                 (int)launch->arguments[3].bytes, (int)launch->local_size[0]);
          for (size_t i = 0; i < launch->source.count; i++) fputs(launch->source.strings[i], stdout);
          return 0;
        }}
    """)
    for compiler in compilers:
        first, source = output_of(compiler, tmp_path / "main.c", tmp_path).split("\n", 1)
        assert first == "0 1 -1 -1 0 -1 -1 1 3f2f2a 4 0"
        assert SOURCE in source


def test_the_runner_zeroes_an_accumulator_for_each_run_and_explains_mistakes(tmp_path, pocl, compilers):
    arguments = [tuner.InOut(np.zeros(1, np.int32)), np.int32([2]), np.int32(3), tuner.Local(4)]
    where = {"global_size": [1], "device": str(pocl), "dir": tmp_path}
    tuner.tune_kernel(SOURCE, "add", arguments, expected=[np.int32([6])], space={}, **where)
    cli("export", "c", "--runner", "--prefix", "my", "-o", ".", cwd=tmp_path)
    (tmp_path / "main.c").write_text("""#include "my_runner.h"
        #define SHOW(call) puts((call) ? own.error : "ok")
        int main(void) {
          my_session first, own;
          my_layer a, b;
          int x = 5, total = 0;
          if (my_open(&first, "no such folder") || my_attach(&own, first.queue, NULL)) return 1;
          SHOW(my_load(&own, "other", &a));
          SHOW(my_run(&a));
          SHOW(my_load(&own, "add", &a) || my_load(&own, "add", &b) || my_run(&a));
          SHOW(my_write(&a, "x", &x, 4));
          SHOW(my_write(&a, "args[1]", &x, 2));
          SHOW(my_write(&a, "args[1]", &x, 4) || my_bind(&b, "args[1]", my_memory(&a, "args[0]")));
          SHOW(my_run(&a) || my_run(&a) || my_run(&b) || my_read(&b, "args[0]", &total, 4) || total != 45);
          my_unload(&a), my_unload(&b), my_close(&own), my_close(&first);
          return 0;
        }
    """)
    assert output_of(compilers[0], tmp_path / "main.c", tmp_path, "-lOpenCL").splitlines() == [
        *("this device has no entry for other", "the layer is not loaded", "nothing has been written to args[1]"),
        *(
            'the layer has no buffer named x; it has "args[0]", "args[1]"',
            "the size is not that of args[1]",
            "ok",
            "ok",
        ),
    ]


def test_the_runner_prepares_and_runs_an_8_bit_layer(tmp_path, pocl, compilers):
    tuner.tune([{"op": "qgemm", "m": 1, "n": 1, "k": 2}], trials=1, device=str(pocl), dir=tmp_path)
    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    (tmp_path / "main.c").write_text("""#include "tuned_runner.h"
        #define PUT(name, value) tuned_write(&l, name, &value, sizeof value)
        int main(void) {
          tuned_session s;
          tuned_layer l;
          signed char a[] = {5, -3}, b[] = {9, 2}, zero = 1, y = 0;
          float half = 0.5f;
          if (tuned_open(&s, NULL) || tuned_load(&s, "qgemm m=1 n=1 k=2 dtype=int8", &l) || PUT("a", a) ||
              PUT("b", b) || PUT("a_scale", half) || PUT("b_scale", half) || PUT("y_scale", half) ||
              PUT("a_zero", zero) || PUT("b_zero", zero) || PUT("y_zero", zero) || tuned_run(&l) ||
              tuned_read(&l, "c", &y, 1))
            return puts(s.error), 0;
          return printf("%d", y), 0;
        }
    """)
    assert output_of(compilers[0], tmp_path / "main.c", tmp_path, "-lOpenCL") == str((4 * 8 - 4 * 1) // 2 + 1)


@pytest.mark.parametrize("prefix", ["", "../up", "1st", "a b", "x*/"])
def test_a_prefix_is_a_name(prefix):
    with pytest.raises(InputError, match="--prefix"):
        require_prefix(prefix)


def test_the_c_reader_finds_what_the_python_one_does(tmp_path, compilers):
    base, entries = {"op": "gemm", "m": 8, "n": 8, "k": 8}, []
    variants = [{"max_error": 1e-4}, {"max_error": 1e-5}, {"m": 9, "max_error": 0.1}, {"dtype": "half"}, {"bias": True}]
    for number, (values, cache) in enumerate(itertools.product(variants, ["cold", "warm"]), 1):
        problem = problem_of({**base, **values})
        default = first_default(problem.kernels(PAPER_GPU).values())
        about = {"kernel": default.kernel, "config": default.config, "median_ns": number, "cache": cache}
        entries += [{"problem": problem.as_dict(), **about}] * (number != 10)
    write_table(path := tmp_path / "table.json", PAPER_GPU, entries)
    limits = ["", "max_error=1e-4", "max_error=0.00001", "max_error=1E-6", "max_error=.5", "max_error=5e-5"]
    others = ["m=8", "m=9", "m=8 dtype=FP16", "m=8 bias=True", "m=8 shared_b=true"]
    questions = [" ".join(each) for each in itertools.product(others, limits, ["", "cache=cold", "cache=warm"])]
    table = tuner.lookup.Table.load(path)
    matches = [table.exact("gemm", n=8, k=8, **dict(word.split("=") for word in each.split())) for each in questions]
    expected = [match.entry["median_ns"] if match else 0 for match in matches]
    assert len(set(expected)) == 10
    (tmp_path / "t_tables.h").write_text(c_header(gather_entries([path], tmp_path, [], lambda note: None), "t"))
    calls = "".join(f'show("gemm n=8 k=8 {each}");' for each in questions)
    (tmp_path / "main.c").write_text(f"""#include <stdio.h>
        #include "t_tables.h"
        static void show(const char *p) {{ const t_entry *e = t_find(0, 0, p); printf("%g ", e ? e->median_ns : 0); }}
        int main(void) {{ {calls} return 0; }}
    """)
    for compiler in compilers:
        assert list(map(int, output_of(compiler, tmp_path / "main.c", tmp_path).split())) == expected
