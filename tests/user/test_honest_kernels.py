import warnings

import numpy as np
import pytest

import tuner
from tests.conftest import skip_slow_builds
from tests.helpers import cli, table_path
from tests.user.honest_kernels import CORPUS


def assert_unblamed(name, folder, device):
    honest = CORPUS[name]()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the check|the expected")
        call = honest.call(range(len(honest.bodies)))
        result = tuner.tune_kernel(**call, sampler="exhaustive", dir=folder, device=str(device))
    assert list(result.trials.evidence) == [""] * len(honest.bodies)
    return result


@pytest.mark.parametrize("name", CORPUS)
@pytest.mark.full_only(name=list(CORPUS)[1::2])
def test_no_right_config_is_blamed(name, tmp_path, device, full):
    skip_slow_builds(device, full)
    assert_unblamed(name, tmp_path, device)


def test_verify_takes_the_same_closer_look(tmp_path, intel):
    assert_unblamed("a cross-entropy", tmp_path, intel)
    assert "wrong" not in cli("verify", table_path(tmp_path), "--no-sanitize").stdout


def test_a_scalar_argument_has_a_rounding_of_its_own(tmp_path):
    source = "kernel void k(global float *y, float step) { y[get_global_id(0)] = sin(step * get_global_id(0)); }"
    args = [tuner.Out(shape=[4096], dtype=np.float32), np.float32(1.1)]
    want = np.sin(1.1 * np.arange(4096))
    result = tuner.tune_kernel(source, "k", args, expected=[want], space={}, global_size=4096, dir=tmp_path)
    assert list(result.trials.evidence) == [""]


@pytest.mark.filterwarnings("ignore:event times")
@pytest.mark.parametrize("name", CORPUS)
def test_nor_on_rusticl(name, tmp_path, request, full):
    if not full and name not in ("positive sums", "daily interest"):
        pytest.skip("rusticl runs this with --full")
    assert_unblamed(name, tmp_path, request.getfixturevalue("rusticl"))


@pytest.mark.parametrize("name", CORPUS)
def test_nor_by_oclgrind(name, tmp_path, oclgrind, intel, full):
    """Each variant is tuned alone, so that it is the winner."""
    if not full and name != "signed sums":
        pytest.skip("Oclgrind runs this with --full")
    honest = CORPUS[name]()
    for variant in range(len(honest.bodies)):
        result = tuner.tune_kernel(**honest.call([variant]), dir=tmp_path / str(variant), device=str(intel))
        assert list(result.trials.evidence) == [""]
        assert "under Oclgrind" not in result.best.unexamined
