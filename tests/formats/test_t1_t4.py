"""Reading T1 files, and writing T4 files."""

import importlib.metadata
import json

import jsonschema
import numpy as np
import pytest

import tuner
from tests.helpers import PAPER_GPU, ROOT, cli, table_path
from tuner.api import load_campaign
from tuner.checking.expected import ExpectedOutputs
from tuner.core.problem import BoundProblem

SOURCE = """kernel void scale(global float *y, const global float *x, float a) {
  for (int i = get_global_id(0) * RUN; i < min((int)(get_global_id(0) + 1) * RUN, 100); i++)
    y[i] = a * x[i] + (RUN == 4 ? 0.01f : 0);
#if RUN == 5
  not OpenCL
#endif
}"""
X = np.linspace(1, 2, 100, dtype=np.float32)


def schema(name):
    path = next(file for file in importlib.metadata.files("kernel-tuner") if file.name == name)
    return json.loads(path.read_text())


def document(**kernel):
    vector = {"Type": "float", "MemoryType": "Vector", "Size": 100}
    return {
        "ConfigurationSpace": {
            "TuningParameters": [
                {"Name": "RUN", "Type": "int", "Values": "[1] + list(range(4, 6))"},
                {"Name": "block_size_x", "Type": "uint", "Values": "[2**i for i in range(1, 3)]"},
            ],
            "Conditions": [{"Parameters": ["block_size_x"], "Expression": "block_size_x != 2"}],
        },
        "Search": {"Name": "Deterministic"},
        "KernelSpecification": {
            "Language": "OpenCL",
            "KernelName": "scale",
            "KernelFile": "scale.cl",
            "GlobalSizeType": "CUDA",
            "GlobalSize": {"X": "100 / RUN / block_size_x + 1"},
            "LocalSize": {"X": "block_size_x"},
            "Arguments": [
                {**vector, "Name": "y", "AccessType": "WriteOnly", "FillType": "Constant", "FillValue": 0},
                {**vector, "AccessType": "ReadOnly", "FillType": "BinaryRaw", "DataSource": "x.bin"},
                {"Type": "float", "MemoryType": "Scalar", "FillValue": 3},
            ],
            **kernel,
        },
    }


@pytest.fixture
def write(tmp_path):
    (tmp_path / "scale.cl").write_text(SOURCE)
    X.tofile(tmp_path / "x.bin")
    (3 * X).tofile(tmp_path / "y.bin")

    def write(content):
        (tmp_path / "t.json").write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / "t.json"

    return write


def test_the_samples_follow_the_published_schema():
    for sample in (document(), json.loads((ROOT / "examples" / "t1" / "potential.json").read_text())):
        jsonschema.validate(sample, schema("input-schema.json"))


@pytest.mark.parametrize(
    ("method", "threshold", "second"),
    [
        ("SideBySideComparison", 0.02, "ok"),
        ("SideBySideComparison", 0.005, "wrong"),
        ("SideBySideRelativeComparison", 0.005, "ok"),
        ("AbsoluteDifference", 0.5, "wrong"),
        ("AbsoluteDifference", 1.5, "ok"),
    ],
)
def test_ktts_dialect_with_a_reference(write, tmp_path, method, threshold, second):
    reference = {"Name": "r", "TargetName": "y", "FillType": "BinaryRaw", "DataSource": "y.bin"}
    reference |= {"ValidationMethod": method, "ValidationThreshold": threshold}
    (result,) = tuner.tune(write(document(ReferenceArguments=[reference])), dir=tmp_path)
    assert list(result.trials.status) == ["ok", second, "build_failed"]
    assert result.table.lookup("scale").entry["check"] == "reference"


def test_without_a_reference_every_result_says_that_the_check_is_weaker(write, tmp_path):
    write(document())
    table = (cli("run", "t.json", cwd=tmp_path), table_path(tmp_path))
    others = [("lookup", table[1], "scale"), ("verify", table[1]), ("retry", 1)]
    for done in (table[0], *(cli(*command, cwd=tmp_path) for command in others)):
        assert "weaker" in done.stdout
    assert "1 wrong" in table[0].stdout
    assert ",baseline," in cli("export", "csv", cwd=tmp_path).stdout

    exported = json.loads(cli("export", "t4", cwd=tmp_path).stdout)
    jsonschema.validate(exported, schema("results-schema.json"))
    jsonschema.validate(exported, schema("metadata-schema.json"))
    results = exported["results"]
    assert [(r["configuration"]["RUN"], r["invalidity"], r["correctness"], r["check"]) for r in results] == [
        (1, "correct", 1, "baseline"),
        (4, "correctness", 0, "baseline"),
        (5, "compile", 0, "baseline"),
    ]
    times = results[0]["times"]
    assert times["compilation"] == times["compilation_time"] > 0
    stored_ns = float(cli("export", "csv", cwd=tmp_path).stdout.split(",search,ok,")[1].split(",")[0])
    assert results[0]["measurements"][0]["value"] == pytest.approx(np.median(times["runtimes"])) == stored_ns / 1e6


def test_kernel_tuners_dialect_sizes_the_grid_and_fills_normally(write):
    content = document(ProblemSize=[100, 3], GridDivX=["block_size_x", "RUN"])
    content["Budget"] = [
        {"Type": "ConfigurationFraction", "BudgetValue": 0.5},
        {"Type": "TuningDuration", "BudgetValue": 60},
    ]
    content["KernelSpecification"]["Arguments"][1] |= {"FillType": "Random", "Size": "ProblemSize[0] * max(RUN)"}
    campaign = load_campaign(write(content))
    (problem,) = campaign.problems
    (launch,) = problem.kernels(PAPER_GPU)["scale"].plan({"RUN": 4, "block_size_x": 4}).launches
    assert (launch.global_size, launch.local_size) == ((28, 3, 1), (4, 1, 1))
    x = ExpectedOutputs(problem, 0).inputs["Arguments[1]"]
    assert (x.shape, x.min() < -1, x.std()) == ((500,), True, pytest.approx(1, abs=0.2))
    assert (campaign.settings.trials, campaign.settings.time) == (2, 60)


def test_ktts_random_fill_is_uniform_up_to_the_fill_value(write):
    content = document()
    content["KernelSpecification"]["Arguments"][1] |= {"FillType": "Random", "FillValue": 40, "Type": "float4"}
    x = ExpectedOutputs(load_campaign(write(content)).problems[0], 0).inputs["Arguments[1]"]
    assert (x.shape, 0 <= x.min() < 2, 38 < x.max() < 40) == ((100, 4), True, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"OpenCL"', '"CUDA"', "Language is CUDA, and only OpenCL"),
        ('"BinaryRaw"', '"BinaryHDF"', r"argument Arguments\[1\]: FillType BinaryHDF is not supported"),
        ('"Scalar"', '"Symbol"', "MemoryType is Symbol"),
        ('"KernelName"', '"KernalName"', "unknown key 'KernalName'; did you mean 'KernelName'"),
        ('"Conditions"', '"Condition"', "did you mean 'Conditions'"),
        ('"Size": 100', '"Size": 101', "x.bin has 400 bytes, and Size and Type make 404"),
        ('"Size": 100', '"Size": 1000000000000', "too large for the host"),
        ('"Size": 100', '"Size": "RUN * 100"', r"write max\(NAME\)"),
        ("scale.cl", "gone.cl", "gone.cl is not a file"),
        ("list(range(4, 6))", "__import__('os').listdir()", "parameter RUN: .*not allowed"),
        ("range(4, 6)", "range(10**9)", "more than 100,000 items"),
        ('"Type": "uint"', '"Type": "uint", "Default": 32', "its Default, 32, is not among its Values"),
        ("[1] +", "[1.5] +", "1.5, which is no int"),
        ("block_size_x != 2", "block_size != 2", "did you mean 'block_size_x'"),
        ("block_size_x != 2", "block_size_x > 9", "'block_size_x > 9' leaves none"),
        ('"FillValue": 3}', '"FillValue": 3,}', "not valid JSON"),
        ('"FillValue": 3}', '"FillValue": 3, "FillValue": 4}', "given twice"),
        ("KernelSpecification", "entries", "not a T1 file"),
    ],
    ids=range(18),
)
def test_what_cannot_be_run_is_refused_by_name(write, old, new, message):
    with pytest.raises(tuner.InputError, match=f"t.json: .*{message}"):
        load_campaign(write(json.dumps(document()).replace(old, new)))


def test_generators_raw_sizes_shared_memory_and_listed_defaults_are_read_as_ktt_does(write):
    content = document(SharedMemory=64)
    content["ConfigurationSpace"]["TuningParameters"][0]["Default"] = [4]
    y, x, _ = content["KernelSpecification"]["Arguments"]
    del x["Size"]
    y |= {"FillType": "Generator", "DataSource": "i % 3 / 2 if i else -1"}
    (problem,) = load_campaign(write(content)).problems
    inputs, bound = ExpectedOutputs(problem, 0).inputs, BoundProblem(problem, PAPER_GPU)
    assert list(inputs["y"][:4]) == [-1, 0.5, 1, 0] and np.array_equal(inputs["Arguments[1]"], X)
    assert bound.default.config["RUN"] == 4 and bound.plan(bound.default).launches[0].args[-1].nbytes == 64


@pytest.mark.parametrize("method", ["SideBySideComparison", "SideBySideRelativeComparison", "AbsoluteDifference"])
def test_a_difference_under_ktts_floor_passes_any_threshold(write, tmp_path, method):
    near = 3 * X
    near[0] += 5e-5
    near.tofile(tmp_path / "near.bin")
    reference = {"Name": "r", "TargetName": "y", "FillType": "BinaryRaw", "DataSource": "near.bin"}
    reference |= {"ValidationMethod": method, "ValidationThreshold": 1e-7}
    (result,) = tuner.tune(write(document(ReferenceArguments=[reference])), trials=2, dir=tmp_path)
    assert list(result.trials.status) == ["ok", "wrong"]


def test_with_no_reference_another_config_stands_in_for_one_that_does_not_build(write, tmp_path):
    content = document()
    content["ConfigurationSpace"]["TuningParameters"][0]["Values"] = "[5, 1]"
    (result,) = tuner.tune(write(content), dir=tmp_path)
    assert list(result.trials.status) == ["build_failed", "ok"]
    failed = json.loads(cli("export", "t4", cwd=tmp_path).stdout)["results"][0]
    assert failed["measurements"][0]["value"] == "CompilationFailedConfig"
