"""How the keywords of the Python functions, and the flags of `tuner run`, reach the typed values."""

import dataclasses
import inspect

import pytest

import tuner
from tuner.api.requests import CampaignRequest, KernelRequest
from tuner.cli import run
from tuner.compat import kernel_tuner
from tuner.core.campaign import Settings
from tuner.runtime.protocol.deadlines import Deadlines

SETTINGS = {field.name for field in dataclasses.fields(Settings)}


def with_defaults(function, **given):
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items()} | given


def test_each_keyword_of_tune_and_each_flag_of_run_has_a_field():
    from_python = CampaignRequest.from_keywords(with_defaults(tuner.tune, campaign="demo"))
    from_flags = CampaignRequest.from_keywords(run._as_keywords(with_defaults(run.run, campaign="demo")))
    assert from_python.overrides.keys() <= SETTINGS
    assert from_flags.overrides.keys() <= SETTINGS
    assert from_python.load_campaign().settings == from_flags.load_campaign().settings


def test_the_flags_and_the_keywords_make_the_same_values():
    shared = {"campaign": "net.onnx", "device": "gpu", "at": ["adb://"], "wait": "5s", "top": 3, "math": "tf32"}
    keywords = with_defaults(tuner.tune, **shared, dims={"batch": "2"}, shape={"x": "1x3"}, input={"y": "y.npy"})
    flags = with_defaults(run.run, **shared, dim=["batch=2"], shape=["x=1x3"], input=["y=y.npy"])

    from_python = CampaignRequest.from_keywords(keywords)
    from_flags = CampaignRequest.from_keywords(run._as_keywords(flags))
    for value in ("input", "model", "placement", "callbacks"):
        assert getattr(from_python, value) == getattr(from_flags, value)
    assert from_flags.model.shapes == {"x": "1x3"}
    assert from_flags.placement.remote.wait_s == 5


def test_the_keywords_of_tune_kernel_reach_their_values():
    given = {"source": "text", "space": {"A": [1]}, "rtol": 0.5, "time": "2m", "device": 1, "keep_data": False}
    request = KernelRequest.from_keywords(with_defaults(tuner.tune_kernel, **given, rules=None))
    assert (request.call.tolerance.rtol, request.call.sizes, request.call.rules) == (0.5, {}, ())
    assert request.settings == Settings(time=120)
    assert (request.placement.device, request.storage.keep_data) == (1, False)


def test_a_keyword_without_a_field_is_never_dropped():
    with pytest.raises(tuner.InputError, match="unknown setting 'colour'"):
        KernelRequest.from_keywords({"source": "text", "space": {}, "colour": "red"})


@pytest.mark.parametrize(
    "function", [tuner.tune_kernel, tuner.run_kernel, kernel_tuner.tune_kernel, kernel_tuner.run_kernel]
)
def test_a_launch_has_one_default_deadline(function):
    assert with_defaults(function)["timeout"] == Settings().timeout == Deadlines().run_s == 30
