"""`tuner clblast`, against the installed library. CLBLAST_LIBRARY names another one's file."""

import contextlib
import ctypes.util
import dataclasses
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.conftest import missing
from tests.formats.c_programs import STRICT
from tests.helpers import cli, query
from tuner.api.clblast.request import Request
from tuner.api.clblast.routines import ORIENTATIONS, Routines, awkward_calls, open_library
from tuner.api.clblast.settling import Settling
from tuner.core import Candidate, Grid
from tuner.core.campaign import Settings
from tuner.core.gemm_call import Size
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.formats.clblast.header import read_chosen, write_header
from tuner.runtime.machine.drivers import embedded_driver_variables
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner
from tuner.tuning.measuring.trial_data import TrialData
from tuner.user.clblast.operations import Products, problem_of
from tuner.user.clblast.program import DIRECT, INDIRECT, PARAMETERS, Program
from tuner.user.clblast.spaces import CPU, GPU, INTEL_CPU, complete, designs_of

LIBRARY = Path(os.environ["CLBLAST_LIBRARY"]) if "CLBLAST_LIBRARY" in os.environ else None
LIBRARY_FLAGS = ["--library", LIBRARY] if LIBRARY else []
TILED = complete({"MWG": 16, "NWG": 32, "KWG": 16, "KWI": 2, "MDIMC": 16, "NDIMC": 8, "VWM": 1, "VWN": 4})
# Its work-items do not divide its tile, so it leaves a part of C unwritten.
LEAVES_GAPS = {**TILED, "MDIMC": 12}
ALWAYS_INDIRECT = {"GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": 0}}


@pytest.fixture(scope="module", autouse=True)
def installed(request):
    return LIBRARY or ctypes.util.find_library("clblast") or missing(request, "CLBlast")


def program_of(device, family=INTEL_CPU, precision=32):
    with contextlib.closing(Worker(Deadlines())) as worker:
        open_library(worker, device, LIBRARY, precision)
        return Program(*worker.call("call_clblast", "program"), precision, family)


@pytest.fixture(scope="module")
def clblast(intel):
    return program_of(intel)


def run_program(folder, compiler, platform):
    """Build multiply.c against a folder's header, and return the numbers that it prints on a platform."""
    source = Path(__file__).with_name("multiply.c")
    built = folder / "multiply"
    subprocess.run([*compiler, *STRICT, "-I", folder, source, "-o", built, "-lclblast", "-lOpenCL"], check=True)
    environment = os.environ | (embedded_driver_variables() if "Intel" in platform else {})
    return list(map(int, subprocess.check_output([built], input=platform, text=True, env=environment).split()))


def test_a_trial_builds_only_its_own_kernel_from_the_librarys_source(clblast, intel, tmp_path):
    assert {kernel: list(values) for kernel, values in clblast.shipped.items()} == PARAMETERS
    assert "XgemmDirect" not in clblast.indirect_source
    assert clblast.direct_sources["XgemmDirectTN"].count("XgemmDirect(") == 2  # Its definition, and one call.

    with Runner(intel, Deadlines(), builders=0) as runner:
        bound = BoundProblem(problem_of(INDIRECT, clblast, tmp_path, Products(sizes="33x70x19")), intel)
        case = TrialData(bound, runner).case(bound.default, 0)
        assert runner.run(bound.plan(bound.default), case, None).ok


def test_source_of_another_form_is_refused(clblast):
    with pytest.raises(InputError, match="has no #ifndef WGD"):
        Program(clblast.source.replace("#ifndef WGD", ""), "", 32, GPU)


@pytest.mark.parametrize("family", [GPU, CPU, INTEL_CPU])
def test_every_start_is_in_its_space(family):
    for kernel, designs in designs_of(family).items():
        for design in designs.values():
            for start in design.starts:
                assert design.space({}).objection(start) is None
                assert list(complete(start)) == PARAMETERS[kernel]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "64x64"], "give MxNxK"),
        (["--size", "0x1x1"], "from 1 to"),
        (["--size", "60000x60000x1"], "a matrix may have"),
        (["--precision", "64"], "give 32"),
        (["--layout", "rows"], "unknown layout"),
        (["--transpose", "t"], "give nn"),
        (["--library", "nowhere.so"], "is no file"),
        (["--library", __file__], "CLBlast cannot be loaded"),
    ],
)
def test_bad_flags_are_refused_before_any_file_is_made(flags, message, tmp_path):
    assert message in cli("clblast", "-o", tmp_path / "out", *flags, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_without_the_library_it_says_how_to_install_it(tmp_path):
    hider = "from tuner.runtime.worker.clblast import library\nlibrary._places = lambda: ['libclblast.so.absent']\n"
    (tmp_path / "sitecustomize.py").write_text(hider)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])])}
    done = cli("clblast", "-o", tmp_path / "out", status=2, env=environment)
    assert "it is not installed" in done.stderr and "apt-get install libclblast-dev" in done.stderr


def test_float16_is_refused_where_the_device_lacks_it(pocl, tmp_path):
    if "half" in pocl.features:
        pytest.skip("this PoCL has halves")
    done = cli("clblast", "-o", tmp_path, "--device", "pocl", "--precision", 16, *LIBRARY_FLAGS, status=2)
    assert "cl_khr_fp16" in done.stderr


def test_the_header_is_c_and_leaves_another_device_alone(clblast, intel, program, tmp_path):
    facts = {"platform": intel.platform, "name": 'another "device" */'}
    write_header(tmp_path, facts, 32, clblast.shipped)
    status, before, after = run_program(tmp_path, [program("cc"), "-std=c99"], intel.platform)
    assert (status, after) == (-2041, before)  # CLBlastDatabaseError


@pytest.mark.full_only
def test_the_header_is_cpp_and_its_parameters_reach_the_library(clblast, intel, program, tmp_path):
    facts = {"platform": intel.platform, "name": intel.reported_name or intel.name}
    parameters = {**clblast.shipped, INDIRECT: TILED, **ALWAYS_INDIRECT}
    write_header(tmp_path, facts, 32, parameters)
    write_header(tmp_path, facts, 16, clblast.shipped)

    padded_bytes = 4 * (80 * 48 + 48 * 64 + 80 * 64)  # 70x45x33, in tiles of 16 by 32 by 16.
    assert run_program(tmp_path, [program("c++"), "-x", "c++"], intel.platform) == [0, 0, padded_bytes, 0]


@pytest.mark.unshared
def test_the_routines_check_finds_wrong_values(intel):
    with Routines(intel, LIBRARY, 32, Deadlines()) as routines:
        (routine,) = routines.start([({INDIRECT: LEAVES_GAPS, **ALWAYS_INDIRECT}, awkward_calls())])
    assert "of C's buffer is" in routine.failure


@pytest.mark.parametrize("shipped_design", [0, 1])
def test_the_design_that_breaks_syrk_is_searched_only_where_it_is_shipped(shipped_design, clblast, tmp_path):
    source = clblast.source.replace("\n#define GEMMK 0\n", f"\n#define GEMMK {shipped_design}\n")
    problem = problem_of(INDIRECT, Program(source, "", 32, GPU), tmp_path, Products(sizes="64x64x64"))
    assert [kernel.name for kernel in problem.operation.kernels] == [["tiled"], ["registers", "tiled"]][shipped_design]


@pytest.mark.unshared
@pytest.mark.full_only
def test_a_winner_that_fails_in_the_routine_gives_way_to_the_next(clblast, intel, tmp_path):
    flags = {"layout": "row", "transpose": "nn", "library": LIBRARY, "device": None, "settings": Settings()}
    request = Request(output=tmp_path, precisions=[32], sizes=[Size(200, 100, 50)], **flags)
    faulty = [LEAVES_GAPS, {**TILED, "VWM": 3}]  # The second does not build.
    notes = []
    with Routines(intel, LIBRARY, 32, Deadlines()) as routines:
        settling = Settling(request, routines, clblast.shipped, [], notes.append)
        settled = settling.run({INDIRECT: [*faulty, TILED], DIRECT: []}, finalists=1)

    assert settled.rejected == faulty and len(notes) == 2 and "gives way" in notes[0]
    assert settled.choice.indirect.config in (TILED, clblast.shipped[INDIRECT])


@pytest.mark.full_only
@pytest.mark.parametrize("family", [GPU, CPU, INTEL_CPU])
def test_random_configs_are_right_in_every_orientation(family, intel, pocl, tmp_path):
    device = pocl if family == CPU else intel
    shipped = program_of(device, family)
    clblast = dataclasses.replace(shipped, source=shipped.source.replace("\n#define GEMMK 0\n", "\n#define GEMMK 1\n"))
    cases = [(INDIRECT, each) for each in ORIENTATIONS] + [(DIRECT, each) for each in ORIENTATIONS[2:6]]
    rng = random.Random(0)
    with Runner(device, Deadlines(), builders=0) as runner:
        for kernel, (layout, transpose) in cases:
            fields = Products(sizes="33x70x19 128x128x64", layout=layout, transpose=transpose)
            bound = BoundProblem(problem_of(kernel, clblast, tmp_path, fields), device)
            name = rng.choice(list(bound.kernels))
            grid = Grid(bound.kernels[name].routes[0].stages[""].space)
            drawn = (Candidate(name, grid.config(tuple(rng.choice(grid.listing.points)))) for _ in range(100))
            candidate = next(filter(bound.fits, drawn))
            outcome = runner.run(bound.plan(candidate), TrialData(bound, runner).case(candidate, 0), None)
            assert outcome.ok, (fields, candidate, outcome.evidence)


@pytest.mark.full_only
@pytest.mark.unshared
def test_from_the_command_to_a_program(intel, program, tmp_path):
    flags = ["-o", tmp_path, "--device", "intel(r) opencl", "--size", "70x45x33", "--size", "160x96x64", *LIBRARY_FLAGS]
    done = cli("clblast", *flags, "--trials", 3, "--precision", 32, "--precision", 16)
    assert "float32 GEMM" in done.stdout and "float16 GEMM" in done.stdout and "gives way" not in done.stderr
    assert query(tmp_path, "select count(*) from trials where status != 'ok'") == [(0,)]

    families = {"Xgemm": "xgemm_1", "XgemmDirect": "xgemm_direct_1", "GemmRoutine": "gemm_routine"}
    assert [chosen["precision"] for chosen in read_chosen(tmp_path)] == [32, 16]
    for chosen in read_chosen(tmp_path):
        for kernel, parameters in chosen["parameters"].items():
            written = json.loads((tmp_path / f"clblast_{families[kernel]}_{chosen['precision']}.json").read_text())
            fastest = min(written["results"], key=lambda result: result["time"])
            assert fastest["parameters"] == {**parameters, "PRECISION": chosen["precision"]}
            assert written["best_parameters"].split() == [f"{n}={v}" for n, v in fastest["parameters"].items()]

    status, _, _, wrong = run_program(tmp_path, [program("cc"), "-std=c99"], intel.platform)
    assert (status, wrong) == (0, 0)
    cli("retry", 1, "--dir", tmp_path)

    # Their own tuner's file has the same keys, and names the device alike. It tries a few configs, with one run each.
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    command = [program("clblast_tuner_xgemm_direct"), "-m", "64", "-n", "64", "-k", "64", "-fraction", "20"]
    with subprocess.Popen(
        ["stdbuf", "-oL", *command], cwd=theirs, env=os.environ | embedded_driver_variables(), stdout=subprocess.PIPE
    ) as tuner:
        next(line for line in tuner.stdout if b"Completed tuning" in line)
        tuner.kill()
    ours, theirs = (json.loads((each / "clblast_xgemm_direct_1_32.json").read_text()) for each in (tmp_path, theirs))
    assert list(ours) == list(theirs)
    same = [key for key in ours if not key.startswith(("arg_", "best_time", "best_parameters", "results"))]
    assert {key: ours[key] for key in same} == {key: theirs[key] for key in same}
    assert ours["results"][0].keys() == theirs["results"][0].keys()
    assert list(ours["results"][0]["parameters"]) == list(theirs["results"][0]["parameters"])
