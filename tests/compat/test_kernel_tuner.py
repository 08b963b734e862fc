import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import BOWL, bowl, in_this_process, searched, table_path
from tuner import InputError
from tuner.compat.kernel_tuner import tune_kernel
from tuner.lookup import Table
from tuner.runtime.machine.drivers import _embedded_library
from tuner.tuning.winners import confirmation

X = np.arange(1, 65, dtype=np.float32)
SOURCE = "kernel void k(global float *y, global float *x) { y[get_global_id(0)] = F * x[get_global_id(0)]; }"
SPACE = {"block_size_x": [8], "F": [2, 3, "oops"]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(space=SPACE, **more):
    return tune_kernel("k", SOURCE, 64, [np.zeros_like(X), X], space, **more)


@pytest.mark.full_only
def test_scripts_give_the_same_configs_keys_and_values_under_both_tuners(intel, tmp_path, monkeypatch, full):
    # This hides the system's drivers, so that both tuners see Intel's runtime alone.
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_FILENAMES", _embedded_library())

    def run(module):
        script = str(Path(__file__).with_name("scripts.py"))
        argv = [script, module, *["full"] * full]
        if full or module == "kernel_tuner":
            done = subprocess.run([sys.executable, *argv], capture_output=True, text=True)
        else:  # Here the scripts' many calls share one worker.
            done = in_this_process(lambda: runpy.run_path(script), argv, tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def configs(results):
        return sorted(
            [(name, value) for name, value in row.items() if type(value) is int and "time" not in name]
            for row in results
        )

    (theirs, their_values), (ours, values) = run("kernel_tuner"), run("tuner.compat.kernel_tuner")
    assert values == their_values
    rows, columns = np.indices((4, 6))
    in_memory = rows + 4 * columns
    assert values["Fortran order"][0][0] == (100 * (6 * rows + columns) + 2 * in_memory).tolist()
    assert values["text in a divisor"] == 802 and values["True as a macro"] == [5, 6]
    assert values["the kernel's name as a parameter"] == 2
    assert values["a removed metric"] == [["block_size_x", "cost", "reading"], ["block_size_x"]]

    for name, (results, environment) in theirs.items():
        own, own_environment = ours[name]
        assert list(map(sorted, configs(own))) == list(map(sorted, configs(results))), name
        assert [row.keys() - {"agrees_with_first"} for row in own] == [row.keys() for row in results], name
        assert {len(row["times"]) for row in own} == {len(row["times"]) for row in results}, name
        assert own_environment.keys() == environment.keys(), name
        assert own_environment["device_name"] == environment["device_name"]
    assert ours["defines, metrics and an objective"][1]["best_config"]["block_size_x"] == 64


def test_a_wrong_config_costs_one_result(tmp_path, capsys):
    with pytest.warns(UserWarning, match="1 config was wrong, crashed or hung. The first was .* F=3"):
        results, environment = tune(answer=[2 * X, None])
    assert [row.get("__error__") for row in results] == [None, "RuntimeFailedConfig", "CompilationFailedConfig"]
    assert environment["best_config"] == results[0] and list(tmp_path.glob("results/tables/*.json"))
    assert "block_size_x=8, F=2, time=" in capsys.readouterr().out


def test_with_no_check_results_say_whether_they_agree_and_nothing_is_written(tmp_path):
    with pytest.warns(UserWarning, match="a wrong kernel can win"):
        results, _ = tune({"block_size_x": [8, 16], "F": [2, 3]}, quiet=True)
    assert [row["agrees_with_first"] for row in results] == [True, False, True, False]
    assert not list(tmp_path.iterdir())


SLOW_WHEN_RIGHT = SOURCE.replace("{", "{ volatile int delay = 0; while (F == 2 && delay < 5000) delay++;")


def test_with_no_check_a_faster_config_that_disagrees_is_not_the_best():
    with pytest.warns(UserWarning, match="a wrong kernel can win"):
        results, environment = tune_kernel("k", SLOW_WHEN_RIGHT, 64, [0 * X, X], {"block_size_x": [8], "F": [2, 2.001]})
    assert [row["agrees_with_first"] for row in results] == [True, False]
    assert environment["best_config"] is results[0]


def agreements(body, x, size=64, **more):
    source = f"kernel void k(global float *y, const global float *x) {{ const int i = get_global_id(0); {body} }}"
    with pytest.warns(UserWarning, match="a wrong kernel can win"):
        results, environment = tune_kernel(
            "k", source, size, [np.zeros(size, np.float32), x], {"block_size_x": [4], "F": [0, 1, 2]}, **more
        )
    assert environment["best_config"]["agrees_with_first"]
    return [row["agrees_with_first"] for row in results]


def test_with_no_check_sums_that_cancel_agree_in_any_order():
    x = np.random.default_rng(0).uniform(-1, 1, (4, 1024)).astype(np.float32)
    x += np.float32(1e-4) - x.mean(axis=1, keepdims=True)
    body = "float s = 0; for (int j = F / 2; j < 1024; j++) s += x[i * 1024 + (F ? 1023 - j : j)]; y[i] = s;"
    assert agreements(body, x, 4) == [True, True, False]


@pytest.mark.parametrize("where", ["true", "i > 60"])
def test_with_no_check_a_first_config_that_writes_nan_sets_no_standard(where):
    assert agreements(f"y[i] = F == 0 && {where} ? NAN : x[i];", X) == [False, True, True]


def test_an_answer_of_none_throughout_is_no_answer():
    assert agreements("y[i] = x[i] + F / 2;", X, answer=[None, None]) == [True, True, False]


def test_the_best_config_is_the_tables_winner(tmp_path, monkeypatch):
    """The confirmation is made to choose the config that the search found slowest."""
    monkeypatch.setattr(confirmation, "choose_winner", lambda outcomes, _: next(iter(reversed(outcomes))))
    source = SOURCE.replace("F *", "2 *").replace("{", "{ volatile int delay = 0; while (delay < F) delay++;")
    _, environment = tune_kernel(
        "k", source, 64, [0 * X, X], {"block_size_x": [8], "F": [5000, 0]}, answer=[2 * X, None]
    )
    assert environment["best_config"]["F"] == Table.load(table_path(tmp_path)).entries[0]["config"]["F"] == 5000


@pytest.mark.parametrize(
    ("verify", "message"),
    [
        (lambda want, got: True, "leaves out the first half"),
        (lambda want, got: np.isclose(want[0][0], got[0][0]), "leaves out the first half"),
        (lambda want, got: not got[0].any(), "does nothing"),
    ],
)
def test_a_verify_that_cannot_fail_is_refused(verify, message):
    with pytest.raises(InputError, match=message):
        tune(answer=[2 * X, None], verify=verify)


def test_a_verify_may_skip_a_border_but_not_nan():
    source = SOURCE.replace("F *", "(F && get_global_id(0) == 9 ? NAN : 2) *")
    verify = lambda want, got: not (abs(want[0] - got[0])[4:-4] > 1e-3).any()  # noqa: E731
    with pytest.warns(UserWarning, match="has NaN, which verify does not notice"):
        results, _ = tune_kernel(
            "k", source, 64, [0 * X, X], {"block_size_x": [8], "F": [1, 0]}, answer=[2 * X, None], verify=verify
        )
    assert ["__error__" in row for row in results] == [True, False]


def test_the_usual_atol_does_not_hide_small_answers_and_one_array_twice_is_two_buffers():
    small = X * np.float32(1e-9)
    with pytest.warns(UserWarning, match="1 config was wrong"):
        _, environment = tune_kernel(
            "k", SLOW_WHEN_RIGHT, 64, [small, small], {"block_size_x": [8], "F": [3, 2]}, answer=[2 * small, small]
        )
    assert environment["best_config"]["F"] == 2


@pytest.mark.filterwarnings("ignore:nothing uses")
def test_an_unfinished_cache_file_guides_the_search(tmp_path):
    space = {"block_size_x": [8], "F": [2], **BOWL.parameters}
    rows = [{"block_size_x": 8, "F": 2, **config, "time": bowl(config)} for config in BOWL]
    (tmp_path / "old.json").write_text(json.dumps({"cache": dict(enumerate(rows))})[:-2] + ",\n")
    search = {"strategy": "genetic_algorithm", "strategy_options": {"max_fevals": 2}}
    results, _ = tune(space, answer=[2 * X, None], cache="old", **search, quiet=True)
    assert [bowl(row) for row in results] == [45 - 5, 1]


def test_a_config_launches_the_kernel_that_it_names_and_keep_data_is_passed_on(tmp_path, capsys):
    source = SOURCE.replace("k(", "twice(").replace("F", "2") + SOURCE.replace("k(", "thrice(").replace("F", "3")
    source, space = source.replace("kernel ", "__kernel "), {"block_size_x": [8], "kernel": ["thrice", "twice"]}
    with pytest.warns(UserWarning, match="1 config was wrong.*kernel=thrice"):
        _, environment = tune_kernel("kernel", source, 64, [0 * X, X], space, answer=[2 * X, None], keep_data=False)
    assert environment["best_config"]["kernel"] == "twice"
    assert capsys.readouterr().out.count("block_size_x=8, kernel=twice, time=") == 2
    assert not (tmp_path / "results" / "data").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"space": {"time": [1]}}, "the name 'time' is taken"),
        ({"space": {"grid_size_x": [1]}}, "the name 'grid_size_x' is taken"),
        ({"block_size_names": "F"}, "give a list of up to three names"),
        ({"space": {"F": ["oops"]}, "grid_div_x": ["F"]}, "'F' becomes 'oops', which cannot be worked out"),
    ],
)
def test_mistakes_are_named(more, message):
    with pytest.raises(InputError, match=message):
        tune(answer=[2 * X, None], **more)


def test_integers_may_be_off_by_an_atol_and_block_sizes_may_be_in_capitals():
    source = "kernel void k(global uchar *y) { y[get_global_id(0)] = 10 * get_local_size(0) + OFF; }"
    space, zeros = {"BLOCK_SIZE_X": [8], "OFF": [-1, 2]}, np.zeros(64, np.uint8)
    with pytest.warns(UserWarning, match="1 config was wrong.*OFF=2"):
        _, environment = tune_kernel("k", source, 64, [zeros], space, answer=[zeros + 80], atol=1, quiet=True)
    assert environment["best_config"]["OFF"] == -1


def test_a_script_with_verify_resumes(tmp_path):
    for _ in range(2):
        tune({"block_size_x": [8], "F": [2]}, answer=[2 * X, None], verify=lambda want, got: want[0] == got[0])
    assert len(searched(tmp_path)) == 1


def test_a_scripts_own_observer_is_called_around_launches():
    class Turns:
        count = 0

        def after_finish(self):
            self.count += 1

        def get_results(self):
            count, self.count = self.count, 0
            return {"turns": count}

    results, _ = tune({"block_size_x": [8], "F": [2]}, answer=[2 * X, None], observers=[Turns()], quiet=True)
    assert results[0]["turns"] == 7


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"lang": "CUDA"}, "lang='CUDA'"),
        ({"cmem_args": {"a": X}}, "cmem_args="),
        ({"simulation_mode": True}, "simulation_mode="),
        ({"strategy": "pso", "strategy_options": {"popsize": 5}}, "popsize"),
        ({"observers": [object()]}, "observers: object"),
        ({"restrictions": [5]}, "a int"),
        ({"space": {"nvml_gr_clock": [900]}}, "nvml_gr_clock"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(more, name):
    with pytest.raises(InputError, match=f"{name} is not supported"):
        tune(answer=[2 * X, None], **more)
